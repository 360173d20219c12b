//! State that any release has stored must stay readable. Each file in `tests/cli/named/stored` was
//! written by the release in its name, and the expected figures are what `ctl status` of that
//! release showed.

use serde_json::{Value, json};

use super::*;

const FORMAT_3: &str = r#"{"leaky":3,"epoch":1000000000,"serial":9,"clock":5000000000,"rate":["records",1,100000000],"booked":5100000000,"last_turn":{"at":5000000000,"units":1,"rate":["records",1,100000000]},"restart":null,"turns":7,"orders":{"pause":9223372036854775807,"rate":[["records",1,500000000],9223372036854775807],"standing_rate":["records",1,500000000],"at":4000000000},"runs":[[42,4900000000,6500000000,30000,null]],"quotas":[[{"amount":"100","window":{"secs":60,"nanos":0}},[4000000000,"0:3 1000:4"]]],"quotas_known_at":2000000000,"adapted":{"cycle":2,"rate":["records",1,200000000],"refusal":{"run":42,"until":8000000000,"has_probe":false}},"accepted":5}"#;

fn stored(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/cli/named/stored/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Converts the stored state `name` to the current format, and returns its status at the time of
/// its last change.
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
fn files_of_0_3_0_are_read_whole() {
    for (scenario, turns, waiting, next_turn_s, quotas) in [
        ("orders", 2, 0, 10800.0, json!([["5/day", 2], ["100/h", 7.5]])),
        ("waiters", 1, 2, 3598.0, json!([["1/day", 1]])),
        ("refused", 1, 0, 0.0, json!([])),
        ("refund", 41, 0, 0.0, json!([["100/day", 41]])),
    ] {
        let name = format!("0.3.0-file-{scenario}");
        let content = stored(&name);
        assert_eq!(encode(&decode(&content, None).unwrap()).trim_ascii(), content.trim_ascii());
        let status = migrated(&name, None);
        let shown = json!([status["turns"], status["waiting"], used(&status)]);
        assert_eq!(shown, json!([turns, waiting, quotas]), "{name}");
        assert_eq!(seconds(&status, "next_turn_s"), next_turn_s, "{name}");
    }
    let orders = migrated("0.3.0-file-orders", None);
    assert_eq!(json!([orders["paused"], orders["rate"]]), json!([true, "8/day"]));
    // The Retry-After is an hour, and the other runs wait one second more, for the probe.
    assert_eq!(seconds(&migrated("0.3.0-file-refused", None), "refused_for_s"), 3601.0);
}

/// Runs of different releases may share a journal in Redis, so they must write the same requests
/// and compute the same ledger. Each expected ledger here is the one that 0.3.0 computed from the
/// journal.
#[test]
#[cfg(feature = "redis")]
fn journals_of_0_3_0_replay_to_the_same_ledger() {
    for scenario in ["orders", "waiters", "refused", "refund", "overdraft"] {
        let journal = String::from_utf8(stored(&format!("0.3.0-redis-{scenario}"))).unwrap();
        let (ledger, _) = redis::replay(journal.as_bytes()).unwrap();
        let checkpoint = stored(&format!("0.3.0-redis-{scenario}-checkpoint"));
        assert!(encode(&ledger) == checkpoint, "{scenario}: {ledger:?}");
        for line in journal.lines().skip(1) {
            let entry: (u64, Request) = serde_json::from_str(line).unwrap();
            assert_eq!(serde_json::to_string(&entry).unwrap(), line);
        }
    }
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
