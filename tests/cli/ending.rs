use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Instant;

use predicates::str::contains;
use rustix::process::Signal;

use crate::harness::*;

#[test]
fn a_closed_stdout_ends_the_run_quietly_when_idle_or_asleep() {
    for input in ["a\n", "a\nb\n"] {
        let mut run = Sandbox::new().start("1/h");
        run.feed(input).line();
        let ended = run.close_stdout().finish();
        assert!(ended.by(Signal::PIPE));
        assert_eq!(ended.stderr, "");
    }
}

#[test]
fn a_signal_stops_the_run_and_accounts_for_what_was_waiting() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let sandbox = Sandbox::new();
        let mut run = sandbox.start("1/h -q --dropped lost");
        run.feed("a\nb\nunfinished").line();
        let ended = run.signal(signal).finish();
        assert!(ended.by(signal) && ended.stderr.contains("2 lines unsent"), "{}", ended.stderr);
        assert!(ended.stderr.contains("cut off after 10 bytes: 'unfinished'"), "{}", ended.stderr);
        assert_eq!(sandbox.read("lost"), "b\n");
    }
}

#[test]
fn a_record_that_was_partly_written_is_saved_whole() {
    for options in ["", "-t"] {
        let (sandbox, long) = (Sandbox::new(), "x".repeat(2_000_000) + "\n");
        let mut run = sandbox
            .write("in", format!("a\n{long}"))
            .start(&format!("100/s in --dropped lost --stats=json {options}"));
        eventually(|| run.unread() > 1000);
        let ended = run.signal(Signal::TERM).finish_unread();
        assert_eq!(stats(&ended.stderr)["sent"], 1);
        assert!(sandbox.read("lost") == long);
    }
}

#[test]
fn a_second_signal_gets_past_a_blocked_dropped_file() {
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(0..500_000)).script("mkfifo lost").success();
    let mut run = sandbox.start("1/h -c 1e6 in --dropped lost 3<>lost");
    run.line();
    eventually(|| {
        run.signal(Signal::TERM);
        pause(200);
        run.has_ended()
    });
    let ended = run.finish();
    assert!(ended.by(Signal::TERM) && ended.stderr.contains("gave up"), "{}", ended.stderr);
    assert!(!ended.stderr.contains("saved in"), "{}", ended.stderr);
}

#[test]
#[cfg(target_os = "linux")]
fn the_stream_goes_on_when_the_dropped_file_cannot_be_written() {
    let mut run = Sandbox::new().start("1/h -c 0 -dq --pass x --dropped /dev/full");
    run.feed(seq(1..=3)).await_message("No space left");
    let ended = run.feed("4\nx\n").end_input().finish();
    assert_eq!((ended.status.code(), &*ended.stdout), (Some(1), "1\nx\n"));
    assert_eq!(ended.stderr.matches("No space left").count(), 1, "{}", ended.stderr);
    assert!(ended.stderr.ends_with("3 lines dropped and not saved\n"), "{}", ended.stderr);
}

#[test]
fn records_saved_before_the_dropped_file_filled_up_are_not_counted_as_lost() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start_script("ulimit -f 1; exec leaky 1/h -c 0 -d --dropped lost");
    run.feed(seq(1..=3));
    eventually(|| sandbox.read("lost") == "2\n3\n");
    let stderr = run.feed(seq(4..=503)).end_input().finish().stderr;
    assert!(stderr.contains("500 lines dropped and not saved"), "{stderr}");
    assert_eq!(sandbox.read("lost"), "2\n3\n");
}

#[test]
fn a_signal_that_was_ignored_at_the_start_stays_ignored() {
    let mut run = Sandbox::new().start_script("trap '' HUP; exec leaky 10/s");
    run.feed(seq(1..=3)).end_input().line();
    let ended = run.signal(Signal::HUP).finish();
    assert!(ended.status.success() && ended.stdout == "2\n3\n");
}

#[test]
#[cfg(target_os = "linux")]
fn a_write_error_is_named() {
    for arguments in ["5/s", "5/s -j2 -- echo"] {
        leaky(&format!("{arguments} > /dev/full"), seq(1..=3))
            .code(1)
            .stderr(contains("No space left"));
    }
    leaky("5/s -c 0 -d --stats 2> /dev/full", seq(1..=3)).success().stdout("1\n");
}

#[test]
fn a_stream_that_is_closed_from_the_start_is_an_error() {
    leaky("5/s >&-", "a\n").code(1).stderr(contains("cannot write to stdout"));
    leaky("5/s <&-", "").code(1).stderr(contains("cannot read stdin"));
    let sandbox = Sandbox::new();
    sandbox.run("5/s -c 0 -d --dropped lost 2>&-", "a\nb\n").success().stdout("a\n");
    assert_eq!(sandbox.read("lost"), "b\n");
}

#[test]
fn a_file_size_limit_is_a_write_error() {
    Sandbox::new()
        .script("ulimit -f 1; seq 9999 | leaky 1e6/s > out")
        .code(1)
        .stderr(contains("too large"));
}

#[test]
fn a_socket_whose_reader_leaves_ends_the_run_as_a_pipe_does() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let sandbox = Sandbox::new();
    let mut leaky = sandbox.shell("exec leaky 1000GB/s /dev/zero");
    let child = leaky.stdout(OwnedFd::from(socket)).stderr(Stdio::piped()).spawn().unwrap();
    listener.accept().unwrap().0.read_exact(&mut [0]).unwrap();
    let ended = child.wait_with_output().unwrap();
    assert_eq!((ended.status.signal(), &*ended.stderr), (Some(Signal::PIPE.as_raw()), &b""[..]));
}

#[test]
fn the_start_of_a_job_list_is_accounted_for_at_a_signal() {
    let mut run = Sandbox::new().start("1/s --dropped lost -- echo");
    let stdin = run.feed("abc").child.stdin.take().unwrap();
    eventually(|| rustix::io::ioctl_fionread(&stdin) == Ok(0));
    assert!(run.signal(Signal::TERM).finish().stderr.contains("cut off after 3 bytes: 'abc'"));
}

#[test]
#[cfg(target_os = "linux")]
fn any_signal_that_would_end_the_run_ends_it_as_a_hangup_does() {
    for signal in [libc::SIGALRM, libc::SIGUSR2, libc::SIGPWR, libc::SIGRTMIN(), libc::SIGRTMAX()] {
        let sandbox = Sandbox::new();
        let job = "trap 'echo ended > log; exit' TERM; echo started >&2; sleep 99 & wait";
        let mut run = sandbox.write("job", job).start("1/h -- sh job");
        run.feed("a\nb\n").await_message("started");
        sandbox.script(&format!("kill -{signal} {}", run.child.id())).success();
        let ended = run.finish();
        assert_eq!(ended.status.signal(), Some(signal));
        assert!(ended.stderr.contains(" unsent"), "{}", ended.stderr);
        assert_eq!(sandbox.read("log"), "ended\n");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_job_ignores_and_blocks_only_the_signals_that_it_would_without_leaky() {
    let show = "grep '^Sig[IB]' /proc/self/status";
    let script = format!("trap '' ALRM HUP 40; {show} >&2; echo x | leaky 9/s --stdin -- {show}");
    let run = Sandbox::new().script(&script).success();
    assert_eq!(stdout(&run), stderr(&run));
}

#[test]
fn with_sigpipe_ignored_a_reader_that_leaves_is_a_write_error() {
    for arguments in ["1/h", "20/s -c 99", "1/h -q -- echo", "20/s -c 99 -j2 -- echo"] {
        let mut run = Sandbox::new().start_script(&format!("trap '' PIPE; exec leaky {arguments}"));
        run.feed(seq(1..=99)).line();
        let ended = run.close_stdout().finish();
        assert_eq!(ended.status.code(), Some(1), "{arguments}");
        assert_eq!(ended.stderr.matches("cannot write to stdout").count(), 1, "{}", ended.stderr);
        assert!(ended.stderr.contains(" lines unsent"), "{}", ended.stderr);
    }
}

#[test]
fn a_drain_lets_the_last_lines_of_a_service_through() {
    for command in ["", "-- echo"] {
        let mut run = Sandbox::new().start(&format!("20/s --drain 1min {command}"));
        run.feed(seq(1..=3)).line();
        run.signal(Signal::TERM);
        pause(300);
        let ended = run.feed(seq(4..=5)).end_input().finish();
        assert!(ended.status.success(), "{}", ended.stderr);
        assert_eq!(ended.stdout, seq(2..=5));
    }
}

#[test]
fn a_drain_that_runs_out_of_time_accounts_for_the_rest() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start("1/h --drain 300ms --dropped lost");
    run.feed(seq(1..=3)).line();
    let started = Instant::now();
    let ended = run.signal(Signal::TERM).finish();
    assert!(started.elapsed().as_millis() >= 300);
    assert!(ended.by(Signal::TERM) && ended.stderr.contains("2 lines unsent"), "{}", ended.stderr);
    assert_eq!(sandbox.read("lost"), seq(2..=3));
}

#[test]
fn the_count_of_unsent_records_says_when_more_input_lay_unread() {
    for more in ["", "7\n"] {
        let mut run = Sandbox::new().start("1/h -c 1");
        run.feed(seq(1..=6)).line();
        let stderr = run.feed(more).signal(Signal::TERM).finish().stderr;
        assert!(stderr.contains("5 lines unsent"), "{stderr}");
        assert_eq!(stderr.contains("more input was not read"), !more.is_empty(), "{stderr}");
    }
}
