use std::time::{Duration, Instant};

use predicates::str::contains;
use rustix::process::Signal;

use crate::drip::stamped;
use crate::harness::*;

#[test]
fn records_arrive_no_earlier_than_their_stamps_say() {
    let log = "2027-01-02 09:00:00,000 a\n  trace\n2027-01-02 09:00:02,000 b\n\
               2027-01-02 09:00:01,000 late\n2027-01-02 09:00:03,500 c\n";
    let started = Instant::now();
    leaky("unlimited --replay=10", log).success().stdout(log).stderr("");
    assert!(started.elapsed() >= Duration::from_millis(350));
}

#[test]
fn a_log_that_goes_far_back_is_pointed_out_once() {
    let notice = "leaky: the log goes back in time, so records arrive at once from '1 old' on\n";
    leaky("unlimited --replay --time-field 1", "9000 new\n1 old\n2 old\n").success().stderr(notice);
}

#[test]
fn a_log_that_stops_having_timestamps_is_pointed_out() {
    let access = "::1 - - [02/Jan/2027:10:00:00 +0000] GET\n";
    let log = "2027-01-02 09:00:00 a\n".repeat(100) + &access.repeat(1000);
    let notices = stderr(&leaky("unlimited --replay --dry-run", log).success());
    assert!(notices.contains("1000 records in a row have no timestamp"), "{notices}");
}

#[test]
fn the_output_of_timestamps_can_be_replayed() {
    let first = stdout(&leaky("10/s -t", seq(1..=4)));
    let second = stdout(&leaky("unlimited --replay=0.5 -t", first).success());
    assert!(stamped(&second)[3].0 > 0.5, "{second}");
}

#[test]
fn a_live_log_does_not_hold_its_last_second_back() {
    let mut run = Sandbox::new().start("unlimited --replay");
    assert_eq!(run.feed("Jan  2 09:00:00 a\n").line(), "Jan  2 09:00:00 a\n");
}

#[test]
fn a_long_gap_is_announced_and_what_lies_behind_it_is_saved_at_a_stop() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start("unlimited --replay --dropped rest");
    assert_eq!(run.feed("0.0 a\n600.0 b\n").line(), "0.0 a\n");
    assert!(run.await_message("comes in 10m").signal(Signal::TERM).finish().by(Signal::TERM));
    assert_eq!(sandbox.read("rest"), "600.0 b\n");
}

#[test]
fn a_time_or_a_speed_that_cannot_be_read_is_shown() {
    leaky("9/s --replay", "no time\n".repeat(500)).code(1).stdout("").stderr(contains("'no time'"));
    leaky("9/s --replay", "no time\n").code(1).stdout("");
    let run = leaky("99/s --replay --time-field 2", "a 0.0\nb soon\nc 0.1\n");
    run.code(1).stdout("a 0.0\n").stderr(contains("'soon'"));
    leaky("9/s --replay --time-field 2", "b soon\n").code(1).stderr(contains("'soon'"));
    for speed in ["0", "-2", "fast", "inf"] {
        leaky(&format!("9/s --replay={speed}"), "").code(2).stderr(contains(speed));
    }
    leaky("9/s --replay 10", "").code(2).stderr(contains("--replay=10"));
    leaky("9/s --replay", "").success();
}

#[test]
fn an_unreadable_time_ends_the_run_after_the_records_before_it() {
    let good = "Sep 30 23:59:58 a\n".repeat(150);
    let log = format!("{good}Okt  1 00:00:05 b\nOkt  1 00:00:06 c\n");
    let sandbox = Sandbox::new();
    let run = sandbox.run("unlimited --replay=100 --dropped rest", &*log);
    run.code(1).stdout(good).stderr(contains("'Okt  1 00:00:05 b'"));
    assert_eq!(sandbox.read("rest"), "Okt  1 00:00:05 b\nOkt  1 00:00:06 c\n");
    leaky("unlimited --replay --dry-run -- echo", log).code(1);
}

#[test]
fn a_live_log_that_is_never_quiet_starts_before_the_sample_is_full() {
    let script = "for n in $(seq 99); do echo 0.$n; sleep 0.3; done | leaky unlimited --replay";
    let started = Instant::now();
    assert_eq!(Sandbox::new().start_script(script).line(), "0.1\n");
    assert!(started.elapsed() < Duration::from_secs(25));
}

#[test]
fn a_stamp_format_may_start_with_text_and_follows_the_posix_locale() {
    let script = "echo 1798880400 | TZ=UTC0 leaky 9/s --replay --dry-run -t='[%T] %c|%x'";
    let stamped = "[09:00:00] Sat Jan  2 09:00:00 2027|01/02/27\t1798880400\n";
    Sandbox::new().script(script).success().stdout(stamped);
}

#[test]
fn the_summary_says_which_times_were_read() {
    let log = "2027-01-02 09:00:00 a\n".repeat(1993) + "  trace\n2027-01-02 10:00:00 b\n";
    let line = "time: 2027-01-02 09:00:00 to 10:00:00, in 1,994 of 1,995 records\n";
    leaky("unlimited --replay --dry-run", &*log).stderr(contains(line));
    let figures = stats(&stderr(&leaky("unlimited --replay --dry-run --stats=json", log)));
    assert_eq!(figures["timestamped"], 1994);
}

#[test]
fn lines_that_end_in_a_lone_cr_are_replayed_one_by_one() {
    let run = leaky("unlimited --replay --dry-run -t", "0.0 a\r2.5 b\r");
    run.success().stdout("0.000000\t0.0 a\n2.500000\t2.5 b\n");
}
