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

/// `-t` shows the time that the pacer charged, so this goes by the test's own clock.
#[test]
fn no_record_reaches_the_reader_before_its_time() {
    for (options, rate, length) in [
        ("40/s", 40.0, 1),
        ("40/s --key-field 2", 40.0, 1),
        ("40/s --overflow drop-oldest -c 99", 40.0, 1),
        ("40/s --name n", 40.0, 1),
        ("40/s -j4 -- echo", 40.0, 1),
        ("160B/s --lines", 40.0, 1),
        ("5000/s", 5000.0, 70),
    ] {
        let mut run = Sandbox::new().start(options);
        let (records, started) = (13 * length, Instant::now());
        run.feed(seq(100..100 + records)).end_input();
        for k in 0..records {
            assert_ne!(run.line(), "");
            assert!(started.elapsed().as_secs_f64() >= f64::from(k) / rate, "{options}: {k}");
        }
    }
}

#[test]
fn after_an_idle_producer_the_reader_sees_no_clump() {
    let mut run = Sandbox::new().start("20/s");
    run.feed("0\n").line();
    pause(500);
    let fed = Instant::now();
    run.feed(seq(0..6)).end_input();
    for k in 0..6 {
        assert_eq!(run.line(), seq([k]));
        assert!(fed.elapsed() >= Duration::from_millis(50) * k);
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
        let mut run = after_three_lines("50/s --hold --stats=json");
        eventually(|| run.unread() > 0);
        let switches = run.figure("voluntary_ctxt_switches", true);
        pause(1000);
        assert!(run.unread() <= 6);
        assert!(run.figure("voluntary_ctxt_switches", true) - switches < 200);
        let ended = run.finish();
        assert_eq!(ended.stdout, seq(10..40));
        assert!(stats(&ended.stderr)["held_s"].as_f64() > Some(0.1));
    }

    /// How many of 30 lines have been sent, a second after all slots of xargs have stalled.
    fn sent_to_stalled(options: &str, xargs: &str) -> u64 {
        let sandbox = Sandbox::new();
        sandbox.write("job", "touch stalled; until [ -e go ]; do sleep 0.05; done");
        let mut run = sandbox.write("list", seq(0..30)).start_script(&format!(
            "sh -c 'echo $$ > pid; exec leaky 50/s {options} --stats=json list -' | {xargs} -n1 sh job"
        ));
        eventually(|| sandbox.path("stalled").exists());
        pause(1000);
        sandbox.script("kill -USR1 $(cat pid)").success();
        let sent = stats(&run.await_message("}").stderr())["sent"].as_u64().unwrap();
        sandbox.write("go", "");
        assert!(run.end_input().finish().status.success());
        sent
    }

    #[test]
    fn xargs_is_waited_for_unless_that_is_turned_off() {
        assert!(sent_to_stalled("", "xargs") < 10);
        assert!(sent_to_stalled("--write-ahead", "xargs") > 10);
    }

    #[test]
    fn a_reader_that_polls_gets_the_whole_rate() {
        for options in ["", "-d"] {
            let mut run = Sandbox::new().start(&format!("100/s {options}"));
            for round in 0..4 {
                run.feed(seq(round * 20..(round + 1) * 20));
                eventually(|| run.unread() >= seq(round * 20..(round + 1) * 20).len() as u64);
                (0..20).for_each(|_| _ = run.line());
            }
            assert_eq!(run.end_input().finish().stderr, "");
        }
    }

    #[test]
    fn a_reader_that_dies_during_a_hold_ends_the_run() {
        let mut run = after_three_lines("50/s --hold");
        pause(200);
        assert!(run.close_stdout().finish().by(Signal::PIPE));
    }

    #[test]
    fn a_parent_that_reads_a_few_lines_and_the_rest_at_the_end_is_not_waited_for() {
        for lines_read in 0..=3 {
            let mut run = Sandbox::new().start("50/s");
            run.feed(seq(0..15)).end_input();
            let first: String = (0..lines_read).map(|_| run.line()).collect();
            assert_eq!(first + &run.finish_unread().stdout, seq(0..15));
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
