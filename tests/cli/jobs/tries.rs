//! Time-outs, retries, `--halt-after`, `--stdin` and the job log.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use predicates::prelude::*;
use predicates::str::contains;
use serde_json::{Value, json};

use super::{assert_all_gone, job_log};
use crate::harness::*;

#[test]
fn only_the_last_try_writes_to_stdout() {
    let script = r#"printf "{\"id"; [ $LEAKY_TRY = 2 ] && echo "\":\"$1\"}""#;
    leaky(&format!("1e3/s --retries 1 --retry-delay 0 -- sh -c '{script}' _"), "a\n")
        .success()
        .stdout("{\"id\":\"a\"}\n")
        .stderr(contains("{\"id\n"));
    leaky("1e3/s --retries 1 --retry-delay 0 -- sh -c 'echo $LEAKY_TRY; false'", "a\n")
        .code(123)
        .stdout("2\n");
}

#[test]
fn a_retry_waits_longer_each_time_and_holds_up_nothing() {
    let sandbox = Sandbox::new();
    sandbox
        .run("1e3/s --retries 2 --retry-delay 300ms --joblog log -- test a !=", "a\nb\n")
        .code(123);
    let log = job_log(&sandbox.read("log"));
    let tries: Vec<_> = log.iter().map(|entry| json!([entry["record"], entry["try"]])).collect();
    assert_eq!(json!(tries), json!([["a", 1], ["b", 1], ["a", 2], ["a", 3]]));
    let start = |index: usize| log[index]["start"].as_f64().unwrap();
    assert!(start(2) - start(0) > 0.29 && start(3) - start(2) > 0.59, "{log:?}");
}

#[test]
fn a_job_that_runs_too_long_is_ended_with_all_that_it_started() {
    let sandbox = Sandbox::new();
    let script = r#"case $1 in
        pretends) trap "exit 0" TERM; sleep 600 & wait ;;
        ignores) trap "" TERM; sleep 600 ;;
        shields) (trap "" TERM; sleep 600); true ;;
        cleans) (trap "sleep 0.2; touch cleaned; exit" TERM; sleep 600 & wait); true ;;
    esac"#;
    let mut run = sandbox.write("list", "pretends\nignores\nshields\ncleans\nquick\n").start(
        &format!("1e3/s -j5 --timeout 1s --done done --joblog log list -- sh -c '{script}' _ 4<&0"),
    );
    assert_all_gone(&mut run);
    let ended = run.finish();
    assert_eq!(ended.status.code(), Some(123));
    assert_eq!(ended.stderr.matches("timed out").count(), 4, "{}", ended.stderr);
    assert_eq!(sandbox.read("done"), "quick\n");
    assert!(sandbox.path("cleaned").exists());
    let log = job_log(&sandbox.read("log"));
    let killed = log.iter().find(|entry| entry["record"] == "ignores").unwrap();
    assert!(killed["signal"] == 9 && killed["seconds"].as_f64() >= Some(2.0), "{killed}");
}

#[test]
fn a_try_that_timed_out_is_retried() {
    let script = "[ $LEAKY_TRY = 1 ] && sleep 600; echo $1";
    leaky(&format!("9/s --timeout 500ms --retries 9 --retry-delay 0 -- sh -c '{script}' _"), "a\n")
        .success()
        .stdout("a\n");
}

#[test]
fn a_failure_that_no_try_would_mend_is_final() {
    let job = r#"sh -c 'echo "429 $1" >&2; exit 1' _"#;
    for (options, retried) in [("", "busy"), ("--no-retry '^429 b'", "insufficient_quota")] {
        let sandbox = Sandbox::new();
        let options = format!("1e3/s --retries 1 --retry-delay 0 --joblog log {options}");
        sandbox.run(&format!("{options} -- {job}"), "insufficient_quota\nbusy\n").code(123);
        let log = job_log(&sandbox.read("log"));
        let again = log.iter().filter(|entry| entry["try"] == 2).map(|entry| &entry["record"]);
        assert_eq!(again.collect::<Vec<_>>(), [retried]);
    }
    leaky("9/s --no-retry x -- true", "").code(2).stderr(contains("--retries"));
}

#[test]
fn a_job_ends_with_its_process_and_not_with_its_children() {
    let started = Instant::now();
    // Each child lives until the test closes leaky's stdin.
    let mut run = Sandbox::new()
        .write("list", seq(1..=5))
        .start("1e3/s -j2 --joblog log list -- sh -c 'cat <&4 & echo up' 4<&0");
    assert_eq!(run.finish().stdout, "up\n".repeat(5));
    assert!(started.elapsed() < Duration::from_secs(30));
}

#[test]
fn failures_in_a_row_halt_the_run() {
    let sandbox = Sandbox::new();
    let list = "0\n1\n1\n0\n1\n1\n1\n0\n0\n";
    let run = sandbox
        .run("1e3/s --halt-after 3 --dropped lost --stats=json -- sh -c 'exit $1' _", list)
        .code(123)
        .stderr(contains("--halt-after"));
    assert_eq!(stats(&stderr(&run))["sent"], 7);
    assert_eq!(sandbox.read("lost"), "0\n0\n");

    let script = "[ $1 = slow ] && sleep 0.5 && echo finished";
    leaky(&format!("1e3/s -j2 --halt-after 1 -- sh -c '{script}' _"), "slow\nbad\nbad\n")
        .code(123)
        .stdout("finished\n");
}

#[test]
fn a_slow_success_breaks_only_the_row_that_it_is_in() {
    // The first job ends only after the third has started.
    let script = "[ $1 = 3 ] && touch go; [ $1 = 1 ] && until [ -e go ]; do sleep 0.01; done";
    leaky(&format!("10/s -j2 --halt-after 3 -- sh -c '{script}' _"), seq(1..=4))
        .code(123)
        .stderr(contains("--halt-after"));

    let script = "[ $(($1 % 2)) = 0 ] && sleep 1";
    leaky(&format!("1e3/s -j9 --halt-after 2 -- sh -c '{script}' _"), seq(1..=9))
        .code(123)
        .stderr(contains("--halt-after").not());
}

#[test]
fn scattered_failures_that_end_together_are_not_in_a_row() {
    for (options, failure) in
        [("--retries 1 --retry-delay 500ms", "exit 1"), ("-j12 --timeout 1s", "sleep 60")]
    {
        let command = format!("sh -c '[ $(($1 % 3)) = 2 ] || {failure}' _");
        let run = leaky(&format!("1e3/s --halt-after 3 {options} -- {command}"), seq(1..=11));
        run.code(123).stderr(contains("--halt-after").not());
    }
}

#[test]
fn while_records_in_a_row_are_failing_only_their_retries_start() {
    let sandbox = Sandbox::new();
    let options = "100/s --retries 3 --retry-delay 50ms --halt-after 3 --joblog log";
    sandbox.run(&format!("{options} -- false"), seq(1..=200)).code(123);
    assert_eq!(job_log(&sandbox.read("log")).len(), 12);
    let recovers = "sh -c '[ $1 -gt 3 ] || [ $LEAKY_TRY = 3 ] && echo $1' _";
    leaky(&format!("{options} -k -- {recovers}"), seq(1..=9)).success().stdout(seq(1..=9));
}

#[test]
fn past_the_first_few_failures_are_counted() {
    let run = leaky("unlimited -q -j4 -- false", seq(1..=100)).code(123);
    let said = stderr(&run.stderr(contains("(exit status 1): '1'").and(contains("100 failed"))));
    assert!(said.lines().count() < 30, "{said}");
}

#[test]
fn a_record_of_any_size_can_be_a_job_s_stdin() {
    let list = format!("--a\0\n{}\nlast\n", "x".repeat(5 << 20));
    leaky("1e3/s --stdin -- cat", list.trim_end()).success().stdout(list.clone());
    leaky("1e3/s -j2 --stdin -- true", list).success();
    leaky("1e3/s --stdin -- sh -c 'cat; echo $1' _ {}", "\u{feff}a\r\n").success().stdout("a\na\n");
    leaky("1e3/s --chunk 2B --stdin -- wc -c", "a\nb").success().stdout("2\n1\n");
}

#[test]
fn the_log_has_a_line_for_each_try() {
    let sandbox = Sandbox::new();
    let script = r#"printf "first\nlast $1\r\n\n" >&2; [ $1 = k ] && kill $$; [ $1 = a ]"#;
    sandbox
        .write("log", "{\"seq\":0}")
        .run(&format!("1e3/s --joblog log -- sh -c '{script}' _"), "a\n\nb\nk\n-x\n")
        .code(123)
        .stderr(contains("first\nlast b"));
    let log = job_log(&sandbox.read("log"));
    let keys = ["seq", "record", "try", "outcome", "exit", "signal"];
    let rows: Vec<Vec<&Value>> = log[1..].iter().map(|e| keys.map(|key| &e[key]).into()).collect();
    let expected = json!([
        [1, "a", 1, "ok", 0, null],
        [2, "b", 1, "failed", 1, null],
        [3, "k", 1, "failed", null, 15],
        [4, "-x", 1, "failed", null, null],
    ]);
    assert_eq!(json!(rows), expected);
    assert_eq!(log[2]["stderr"], "last b");
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    assert!((0.0..60.0).contains(&(now - log[1]["start"].as_f64().unwrap())));
}
