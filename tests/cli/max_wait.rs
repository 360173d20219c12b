//! `--max-wait`. Each long wait here is far beyond the harness's patience, so a run that ends at
//! all has stopped early.

use predicates::prelude::*;
use predicates::str::contains;

use crate::harness::*;
use crate::limiter::{Algorithm, Limiter};

#[test]
fn a_far_turn_stops_the_run_and_the_rest_is_saved() {
    for (limit, cause) in [
        ("1/h -b 2", "rate is too low; the wait would last"),
        ("99/s --quota 2/h", "the quota 2/h is used up"),
        ("1/h -b 2 --name n", "rate is too low; the wait would last"),
        ("99/s --quota 2/h --name n", "the quota 2/h is used up"),
        ("1/h -b 2 --key-field 9", "rate is too low; the wait would last"),
    ] {
        for command in ["", "-- echo"] {
            let sandbox = Sandbox::new();
            sandbox
                .run(&format!("{limit} --max-wait 1min --dropped lost {command}"), seq(1..=5))
                .code(3)
                .stdout("1\n2\n")
                .stderr(contains(cause).and(contains("3 lines unsent, saved in")))
                .stderr(contains("waiting").not());
            assert_eq!(sandbox.read("lost"), seq(3..=5), "{limit} {command}");
        }
    }
}

#[test]
fn a_record_that_waits_for_room_in_the_key_table_counts_too() {
    for option in ["", "--dry-run"] {
        let sandbox = Sandbox::new();
        let arguments = format!("1/h --key-field 1 --max-memory 1MB --max-wait 1min {option} in");
        let run = sandbox.write("in", seq(1..=30_000)).run(&arguments, "");
        run.code(3).stderr(contains("no room for another key"));
    }
    let run = leaky("5/s --key-field 1 --max-memory 1MB --max-wait 1min", seq(1..=30_000));
    assert_eq!(stdout(&run.success()).lines().count(), 30_000);
}

#[test]
fn the_stop_names_a_retry_delay() {
    leaky("99/s --retries 1 --retry-delay 1h --max-wait 1min -- false", "a\n")
        .code(3)
        .stderr(contains("a job is waiting for its retry"));
}

#[test]
fn quiet_does_not_hide_unsent_records_that_could_not_be_saved() {
    leaky("1/h --max-wait 1s -q --dropped /dev/full", seq(1..=5))
        .code(1)
        .stderr(contains("No space").and(contains("4 lines unsent")));
}

#[test]
fn short_waits_do_not_add_up() {
    for options in ["", "--name n", "-- echo"] {
        let run = leaky(&format!("5/s --max-wait 900ms {options}"), seq(1..=7));
        run.success().stdout(seq(1..=7)).stderr("");
    }
}

#[test]
fn waiting_for_input_is_not_waiting_for_a_turn() {
    Sandbox::new()
        .script("(echo a; sleep 0.5; echo b) | leaky 1/h --key-field 1 --max-wait 0")
        .success()
        .stdout("a\nb\n");
}

#[test]
fn a_pause_stops_the_run_unless_it_ends_in_time() {
    let script = |pause| {
        format!("leaky wait 99/s --name n; leaky ctl n {pause}; leaky 99/s --name n --max-wait 30s")
    };
    let run = |pause| Sandbox::new().script(&format!("echo a | ({})", script(pause)));
    run("pause").code(3).stdout("").stderr(contains("--max-wait: the bucket is paused"));
    run("pause --for 500ms").success().stdout("a\n");
}

#[test]
fn a_turn_that_another_run_has_taken_counts_too() {
    let script = "leaky wait 1/h --name n; echo a | leaky 1/h --name n --max-wait 1min -q";
    Sandbox::new().script(script).code(3).stdout("").stderr("");
}

#[test]
fn a_dry_run_stops_where_the_real_run_would() {
    leaky("1/s --quota 2/day --max-wait 1h --dry-run -t", seq(1..=5))
        .code(3)
        .stdout("0.000000\t1\n1.000000\t2\n")
        .stderr(contains("--max-wait").and(contains("unsent 3")));
    leaky("1/min --max-wait 1min --dry-run", seq(1..=5)).success().stdout(seq(1..=5));
    for option in ["", "--dry-run"] {
        let run = leaky(&format!("1/h --pass ERROR --max-wait 1s {option}"), "a\nb\nERROR\nc\n");
        run.code(3).stdout("a\nERROR\n").stderr(contains("2 lines unsent"));
    }
}

#[test]
fn the_time_to_book_a_turn_in_a_named_bucket_is_allowed_for() {
    leaky("50/s --name n --max-wait 0", "a\n").success().stdout("a\n");
    leaky("1/s --name n --max-wait 0", "a\nb\n").code(3).stdout("a\n");
}

#[test]
fn a_job_whose_next_try_is_far_away_is_unsent_and_has_not_failed() {
    let refuses_b = "[ $1 = a ] || { echo 'Retry-After: 3600' >&2; exit 75; }";
    for options in [
        "99/s --retries 1 --retry-delay 1h",
        "99/s --retries 1 --retry-delay 0 --quota 2/h",
        "99/s --adapt",
        "99/s --adapt --name n",
        "99/s --adapt --key-field 1",
    ] {
        let sandbox = Sandbox::new();
        let arguments =
            format!("{options} --max-wait 1min -q --dropped lost --stats=json -- sh job");
        let stderr = stderr(&sandbox.write("job", refuses_b).run(&arguments, "a\nb\n").code(3));
        let stats = stats(&stderr);
        assert_eq!([&stats["sent"], &stats["unsent"], &stats["failed"]], [1, 1, 0], "{options}");
        assert!(!stderr.contains("leaky:"), "{options}: {stderr}");
        assert_eq!(sandbox.read("lost"), "b\n");
    }
}

#[test]
fn the_run_does_not_stop_while_a_job_is_running() {
    leaky("1/h -j2 --max-wait 0 -- sh -c 'sleep 0.4; echo $1; echo done >&2' _", "a\nb\n")
        .code(3)
        .stdout("a\n")
        .stderr(predicate::str::starts_with("done\nleaky: no turn within --max-wait"));
}

#[test]
fn a_failed_job_is_named_and_outranks_the_stop() {
    leaky("1/h --max-wait 1s -q -- false", "a\nb\n")
        .code(123)
        .stderr("leaky: job failed (exit status 1): 'a'\n");
}

#[test]
#[ignore = "needs curl"]
fn a_nightly_job_does_what_the_quota_allows_and_exits_silently() {
    let server = Limiter::start(Algorithm::SlidingWindow, 10, 86_400.0);
    let (sandbox, url) = (Sandbox::new(), server.url());
    let nightly = format!(
        "50/s --quota 10/day --name vendor --max-wait 1min -q --done ok ids \
         -- curl -fsS '{url}/{{}}'"
    );
    sandbox.write("ids", seq(1..=25));
    // The second run is on the same day, so it finds the quota used up.
    for _ in 0..2 {
        sandbox.run(&nightly, "").code(3).stdout("").stderr("");
        assert_eq!(sandbox.read("ok"), seq(1..=10));
        assert_eq!((server.answered(200).len(), server.answered(429).len()), (10, 0));
    }
}
