use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::drip::{self, stamped};
use crate::harness::*;

/// Stamps are rounded to microseconds, and read just after the decision to send.
pub const STAMP_ERROR: f64 = 0.002;

#[test]
fn records_leave_evenly_and_never_early() {
    let output = stdout(&leaky("20/s -t", seq(1..=11)).success().stderr(""));
    assert!(output.starts_with("0.000000\t1\n"));
    for (k, (time, _)) in stamped(&output).into_iter().enumerate() {
        assert!(time >= k as f64 / 20.0 - 1e-9, "{output}");
    }
}

#[test]
fn a_high_rate_and_a_byte_rate_take_their_time() {
    for (rate, input) in [
        ("10000/s", seq(0..=3000)),
        ("10kB/s", "x".repeat(3001)),
        ("100/s --chunk 7", "x".repeat(211)),
    ] {
        let started = Instant::now();
        leaky(rate, &*input).success().stdout(input);
        assert!(started.elapsed() >= Duration::from_millis(300), "{rate}");
    }
}

#[test]
fn the_first_record_leaves_at_once_and_the_run_ends_with_the_last() {
    leaky("1/day", "only\n").success().stdout("only\n");
    leaky("1/day -b 3", seq(1..=3)).success().stdout(seq(1..=3));
}

#[test]
fn neither_an_idle_producer_nor_sigstop_leads_to_a_clump() {
    let mut run = Sandbox::new().start("50/s -t");
    let mut output = run.feed("0\n").line();
    pause(300);
    output += &run.feed(seq(1..30)).end_input().line();
    run.signal(Signal::STOP);
    pause(300);
    output += &run.signal(Signal::CONT).finish().stdout;
    assert_eq!(output.lines().count(), 30);
    assert!(drip::burst(&stamped(&output), 50.0) < STAMP_ERROR, "{output}");
    assert!(drip::rate(&stamped(&output)) < 50.0);
}

#[cfg(target_os = "linux")]
mod slow_reader {
    use super::*;

    fn after_three_lines(arguments: &str) -> Running {
        let mut run = Sandbox::new().start(arguments);
        // One at a time, so that the pipe is seen empty however slow this test is.
        for number in 1..=3 {
            assert_eq!(run.feed(seq([number])).line(), seq([number]));
            pause(30);
        }
        run.feed(seq(10..40)).end_input();
        run
    }

    #[test]
    fn records_are_held_while_earlier_ones_lie_unread() {
        let mut run = after_three_lines("50/s --stats=json");
        eventually(|| run.unread() > 0);
        let switches = run.figure("voluntary_ctxt_switches", true);
        pause(1000);
        assert!(run.unread() <= 6);
        assert!(run.figure("voluntary_ctxt_switches", true) - switches < 200);
        let ended = run.finish();
        assert_eq!(ended.stdout, seq(10..40));
        assert!(stats(&ended.stderr)["held_s"].as_f64() > Some(0.1));
    }

    #[test]
    fn write_ahead_turns_holding_off() {
        assert_eq!(after_three_lines("50/s --write-ahead").finish_unread().stdout, seq(10..40));
    }

    #[test]
    fn a_reader_that_dies_during_a_hold_ends_the_run() {
        let mut run = after_three_lines("50/s");
        pause(200);
        assert!(run.close_stdout().finish().by(Signal::PIPE));
    }

    #[test]
    fn a_long_hold_is_explained_once() {
        let mut run = after_three_lines("50/s");
        let ended = run.await_message("--write-ahead").finish();
        assert_eq!(ended.stderr.lines().count(), 1);
    }

    #[test]
    fn a_parent_that_reads_nothing_or_one_line_until_the_end_is_not_waited_for() {
        for lines_read in 0..=1 {
            let mut run = Sandbox::new().start("50/s");
            run.feed("first\n");
            let first: String = (0..lines_read).map(|_| run.line()).collect();
            let rest = run.feed(seq(1..10)).end_input().finish_unread().stdout;
            assert_eq!(first + &rest, format!("first\n{}", seq(1..10)));
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn nothing_wakes_up_while_nothing_waits() {
    for options in ["", "-d", "--key-field 1", "--name idle", "-- echo"] {
        let sandbox = Sandbox::new();
        let mut run = sandbox.start(&format!("100/s {options}"));
        run.feed("a\n").line();
        eventually(|| {
            let switches =
                || ["voluntary_ctxt", "nonvoluntary_ctxt"].map(|kind| run.figure(kind, true));
            let before = switches();
            pause(300);
            switches() == before
        });
    }
}
