//! `--key-rate`, which gives one key a rate of its own.

use predicates::prelude::*;
use predicates::str::contains;
use rustix::process::Signal;
use serde_json::Value;

use crate::drip::{self, stamped};
use crate::harness::*;
use crate::limiter::{Algorithm, Config, Limiter, Style};
use crate::pacing::STAMP_ERROR;

/// Returns the output of a dry run with stamps, keyed by the first field.
fn dry_run(options: &str, input: &str) -> String {
    stdout(&leaky(&format!("--key-field 1 --dry-run -t {options}"), input).success())
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs curl"]
fn a_crawl_keeps_to_the_stated_rate_of_each_of_three_hosts() {
    let hosts = [(1, 2), (2, 5), (3, 10)].map(|(host, rate)| {
        let config = Config::new(Algorithm::TokenBucket, rate, 1.0, Style::RetryAfter);
        (Limiter::on_host([127, 0, 0, host].into(), config), rate)
    });
    // Each host gets three seconds' worth of URLs, and the list is sorted by host.
    let urls: String = hosts
        .iter()
        .flat_map(|(server, rate)| (0..3 * rate).map(|page| format!("{}/{page}\n", server.url())))
        .collect();
    // A host that was paced at the default of 1/h would keep the run from ending.
    let rates = "--key-rate 127.0.0.1=2/s --key-rate 127.0.0.2=5/s --key-rate 127.0.0.3=10/s";
    leaky(&format!("1/h --key-regex '//([^/:]+)' {rates} -j8 -- curl -fsS"), urls)
        .success()
        .stderr("");
    for (server, rate) in &hosts {
        let accepted = server.answered(200);
        assert_eq!((accepted.len(), server.answered(429).len()), (3 * *rate as usize, 0));
        for (index, hit) in accepted.iter().enumerate() {
            assert!(hit.time >= index as f64 / f64::from(*rate), "{accepted:?}");
        }
    }
    // The last host in the list does not wait for the first.
    assert!(hosts[2].0.answered(200)[0].time < hosts[0].0.answered(200)[5].time);
}

#[test]
fn one_noisy_service_of_a_json_log_gets_a_lower_rate() {
    let line = |service: &str, n: u32| format!("{{\"service\":\"{service}\",\"n\":{n}}}\n");
    let log: String =
        (0..200).flat_map(|n| ["noisy", "audit", "web"].map(|service| line(service, n))).collect();
    let sandbox = Sandbox::new();
    let options = "50/s -d --key-field .service --key-rate noisy=2/s --key-rate audit=unlimited";
    // A file is read in one piece, so exactly one record and one second's worth are kept.
    let run = sandbox.write("log", log).run(&format!("{options} -t log"), "").success();
    let of = |service: &str| -> String {
        stdout(&run).split_inclusive('\n').filter(|line| line.contains(service)).collect()
    };
    assert_eq!(["noisy", "web", "audit"].map(|service| of(service).lines().count()), [3, 51, 200]);
    assert!(drip::burst(&stamped(&of("noisy")), 2.0) < STAMP_ERROR);
    run.stderr(contains("most from 'noisy' (197), 'web' (149)").and(contains("spelling").not()));
}

#[test]
fn a_dry_run_shows_each_rate_and_the_last_equals_sign_splits() {
    let output = dry_run("1/s --key-rate a=b=4/s --key-rate -x=2/s", "a=b\n-x\nc\na=b\n-x\nc\n");
    assert!(output.ends_with("0.250000\ta=b\n0.500000\t-x\n1.000000\tc\n"), "{output}");
}

#[test]
fn a_key_rate_can_count_bytes_and_gives_its_unit_to_unlimited() {
    let input = "a 1\nb 1\na 2\nb 2\n";
    assert!(dry_run("8B/s --key-rate a=4B/s", input).ends_with("0.500000\tb 2\n1.000000\ta 2\n"));
    assert!(dry_run("unlimited --key-rate a=4B/s", input).ends_with("\tb 2\n1.000000\ta 2\n"));
    assert!(dry_run("4B/s --key-rate a=unlimited", input).ends_with("\ta 2\n1.000000\tb 2\n"));
}

#[test]
fn the_burst_applies_to_a_key_with_its_own_rate() {
    let output = dry_run("10/s -b 2 --key-rate a=1/s", "a\na\na\n");
    assert_eq!(output, "0.000000\ta\n0.000000\ta\n1.000000\ta\n");
}

#[test]
fn bad_usage_is_refused_with_its_cause() {
    for (options, cause) in [
        ("--key-field 1 --key-rate a=1/s --key-rate a=1/s", "twice for the key 'a'"),
        ("--key-field 1 --key-rate a=1kB/s", "they must agree"),
        ("--key-field 1 --key-rate 2/s", "needs a key and a rate"),
        ("--key-field 1 --key-rate a=0/s", "--key-rate"),
        ("--key-rate a=1/s", "--key-field"),
    ] {
        leaky(&format!("5/s {options}"), "a\n").code(2).stdout("").stderr(contains(cause));
    }
}

#[test]
fn a_key_that_never_appeared_is_named_at_the_end() {
    let options = "99/s --key-field 1 --key-rate db=5/s --key-rate wbe=5/s";
    let notice = "leaky: --key-rate: no record had the key 'wbe'; check the spelling\n";
    leaky(options, "db 1\nweb 1\n").success().stderr(notice);
    leaky(&format!("{options} -q"), "db 1\n").success().stderr("");
    leaky(options, "").success().stderr("");

    let many: String = (0..9).map(|number| format!(" --key-rate k{number}=5/s")).collect();
    leaky(&format!("99/s --key-field 1 {many}"), "k0\n").stderr(contains("'k5' and 3 more"));

    let mut live = Sandbox::new().start(options);
    assert_eq!(live.feed("db 1\n").line(), "db 1\n");
    assert!(live.signal(Signal::TERM).finish().stderr.contains(notice));
}

#[test]
fn a_key_whose_records_are_all_done_has_still_appeared() {
    let sandbox = Sandbox::new();
    let options = "99/s --key-field 1 --key-rate a=5/s --done ok -- echo";
    sandbox.run(options, "a 1\n").success();
    sandbox.run(options, "a 1\nb 1\n").stdout("b 1\n").stderr(contains("--key-rate").not());
}

#[test]
fn under_adapt_a_key_never_exceeds_its_own_rate() {
    let sandbox = Sandbox::new();
    sandbox.write("job", r#"[ "$1 $LEAKY_TRY" != "slow 1 1" ] || exit 75"#);
    let options = "1000/s -j4 --adapt --key-field 1 --key-rate slow=10/s --joblog log -- sh job";
    let input: String = (0..8).map(|number| format!("slow {number}\n")).collect();
    sandbox.run(options, input).success();
    let start = |line| serde_json::from_str::<Value>(line).unwrap()["start"].as_f64().unwrap();
    let log = sandbox.read("log");
    let mut starts: Vec<f64> = log.lines().map(start).collect();
    starts.sort_by(f64::total_cmp);
    assert_eq!(starts.len(), 9);
    assert!(starts[8] - starts[0] > 0.7, "{log}");
}

#[test]
fn under_a_name_each_run_keeps_its_key_rates_and_shares_the_total() {
    let options = "1/h --key-field 1 --key-rate a=unlimited --total 20/s --name shared -t";
    let output = stdout(&leaky(options, "a\n".repeat(6)).success());
    assert!(output.lines().count() == 6 && drip::burst(&stamped(&output), 20.0) < STAMP_ERROR);
}
