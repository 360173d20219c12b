//! What any version has stored has to stay readable. The files are what 0.1.0 and 0.2.0 wrote, and
//! the figures what `ctl status` of those versions showed.

use serde_json::{Value, json};

use super::*;

const FORMAT_3: &str = r#"{"leaky":3,"epoch":1000000000,"serial":9,"clock":5000000000,"rate":["records",1,100000000],"booked":5100000000,"last_turn":{"at":5000000000,"units":1,"rate":["records",1,100000000]},"restart":null,"turns":7,"orders":{"pause":9223372036854775807,"rate":[["records",1,500000000],9223372036854775807],"standing_rate":["records",1,500000000],"at":4000000000},"runs":[[42,4900000000,6500000000,30000,null]],"quotas":[[{"amount":"100","window":{"secs":60,"nanos":0}},[4000000000,"0:3 1000:4"]]],"quotas_known_at":2000000000,"adapted":{"cycle":2,"rate":["records",1,200000000],"refusal":{"run":42,"until":8000000000,"has_probe":false}},"accepted":5}"#;

fn stored(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/cli/named/stored/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// The status at the time of the last change, after a migration.
fn migrated(name: &str, modified: Option<StoreTime>) -> Value {
    let ledger = decode(&stored(name), modified).unwrap();
    assert!(encode(&ledger).starts_with(b"{\"leaky\":3,"));
    status(&decode(&encode(&ledger), None).unwrap(), ledger.changed_at)
}

fn seconds(status: &Value, key: &str) -> f64 {
    status[key].as_f64().unwrap().round()
}

fn used(status: &Value) -> Value {
    let quotas = status["quotas"].as_array().unwrap().iter();
    quotas.map(|quota| json!([quota["quota"], quota["used"]])).collect()
}

#[test]
fn format_3_is_read_whole() {
    let ledger = decode(FORMAT_3.as_bytes(), Some(StoreTime(ms(77)))).unwrap();
    assert_eq!(String::from_utf8(encode(&ledger)).unwrap().trim_end(), FORMAT_3);
    let status = status(&ledger, StoreTime(ms(5000)));
    assert_eq!(json!([status["adapted_rate"], status["refused_for_s"]]), json!(["5/s", 3.0]));
}

#[test]
fn format_1_keeps_its_orders_and_what_it_owes() {
    for (name, modified) in
        [("0.1.0-file", Some(StoreTime(ms(1_800_000_000_000)))), ("0.1.0-redis", None)]
    {
        let status = migrated(name, modified);
        let shown = json!([status["paused"], status["rate"], status["last_rate"], status["turns"]]);
        assert_eq!(shown, json!([true, "12/day", "1/h", 1]));
        assert_eq!(seconds(&status, "next_turn_s"), 7200.0);
    }
}

#[test]
fn format_2_keeps_its_orders_debts_and_quotas() {
    for name in ["0.2.0-file", "0.2.0-redis"] {
        let status = migrated(name, None);
        let shown = json!([status["paused"], status["rate"], status["last_rate"], status["turns"]]);
        assert_eq!(shown, json!([true, "8/day", "1/h", 4]));
        assert_eq!(
            ["next_turn_s", "rate_for_s"].map(|key| seconds(&status, key)),
            [10800.0, 86400.0]
        );
        assert_eq!(used(&status), json!([["5/day", 4], ["100/h", 13.5]]));

        let ledger = decode(&stored(name), None).unwrap();
        assert_eq!(super::status(&ledger, ledger.changed_at + 86_400 * SECOND)["rate"], "12/day");
    }
}

#[test]
fn a_journal_of_format_2_counts_its_turns_and_refunds() {
    for (name, turns, next_turn_s, quotas) in [
        ("0.2.0-redis-waits", 2, 3600.0, json!([["3/day", 2]])),
        ("0.2.0-redis-turns", 3, 0.0, json!([["5/day", 3]])),
        ("0.2.0-redis-refund", 1, 0.0, json!([["100/day", 8]])),
    ] {
        let status = migrated(name, None);
        assert_eq!((&status["turns"], used(&status)), (&json!(turns), quotas), "{name}");
        assert_eq!(seconds(&status, "next_turn_s"), next_turn_s, "{name}");
    }
}

#[test]
fn format_2_keeps_a_retry_after() {
    for name in ["0.2.0-file-refused", "0.2.0-redis-refused"] {
        let status = migrated(name, None);
        assert!((3598.0..=3600.0).contains(&seconds(&status, "refused_for_s")), "{status}");
        assert_eq!(status["turns"], 1, "{name}");
    }
}

#[test]
fn a_newer_version_is_told_from_damage() {
    for newer in ["{\"leaky\":4}", "{\"leaky\":4}\n[more]\n"] {
        assert!(matches!(decode(newer.as_bytes(), None), Err(StoreError::Permanent(_))));
    }
    for whole in [stored("0.1.0-redis"), stored("0.2.0-file"), FORMAT_3.into()] {
        for length in 1..whole.trim_ascii().len() {
            assert!(matches!(decode(&whole[..length], None), Err(StoreError::Damaged)));
        }
    }
    let journal = stored("0.2.0-redis");
    assert!(matches!(decode(&journal[..journal.len() - 9], None), Err(StoreError::Damaged)));
}
