//! Runs a scenario: feeds leaky, drains it, and brings the fault about.

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::Child;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::{ioctl_fionbio, ioctl_fionread};
use rustix::process::{Pid, Signal, kill_process};

use super::scenario::{Fault, Scenario, Source, Step};
use crate::harness::*;
use crate::servers::terminal;

pub struct Played {
    pub stdout: String,
    pub stderr: String,
    pub lost: String,
    pub exit: Option<i32>,
    /// How many bytes leaky took from stdin.
    pub taken: usize,
    /// No less than the longest time for which the producer left the pipe empty.
    pub longest_quiet: Duration,
}

/// `parts` is the input: for a source of two parts the first and the second, or else only one.
pub fn play(scenario: &Scenario, parts: &[String]) -> Played {
    let sandbox = Sandbox::new();
    let last = parts.last().unwrap();
    sandbox.write("first", &parts[0]).write("last", last);
    let (files, piped) = match scenario.source {
        Source::Pipe => ("", &last[..]),
        Source::FileAsStdin => ("", ""),
        Source::TwoFiles => ("first last", ""),
        Source::FileThenPipe => ("first -", &last[..]),
    };
    let ((pipe, into_stdin), (stdout, into_stdout)) = (io::pipe().unwrap(), io::pipe().unwrap());
    for end in [pipe.as_fd(), into_stdout.as_fd()] {
        ioctl_fionbio(end, scenario.non_blocking).unwrap();
    }
    let mut file = File::open(sandbox.path("last")).unwrap();
    let stdin = if scenario.source == Source::FileAsStdin { file.as_fd() } else { pipe.as_fd() };
    let (stderr, into_stderr) = stderr_for(scenario);
    let is_full = scenario.fault == Fault::FullOutput && cfg!(target_os = "linux");
    let redirection = if is_full { "> /dev/full" } else { "" };
    let (options, command) =
        scenario.options.split_at(scenario.options.find(" -- ").unwrap_or(scenario.options.len()));
    let mut child = sandbox
        .shell(&format!("exec leaky --dropped lost {options} {files} {command} {redirection}"))
        .env("TERM", "xterm")
        .stdin(stdin.try_clone_to_owned().unwrap())
        .stdout(into_stdout)
        .stderr(into_stderr)
        .spawn()
        .unwrap();
    let reads = match scenario.fault {
        Fault::CloseOutput => scenario.fault_after as usize,
        _ => usize::MAX,
    };
    let over = AtomicBool::new(false);
    thread::scope(|scope| {
        let producer = scope.spawn(|| produce(into_stdin, piped, &scenario.producer, &over));
        let consumer = scope.spawn(|| consume(stdout, &scenario.consumer, reads));
        let messages = scope.spawn(|| read_messages(stderr));
        disturb(scenario, &child, &sandbox);
        let has_ended = (0..PATIENCE.as_millis()).any(|_| {
            pause(1);
            child.try_wait().unwrap().is_some()
        });
        over.store(true, Ordering::Relaxed);
        let exit = child.kill().and_then(|()| child.wait()).unwrap().code();
        let stderr = messages.join().unwrap();
        assert!(has_ended, "it did not end: {stderr}");
        let (written, longest_quiet) = producer.join().unwrap();
        let taken = written - ioctl_fionread(&pipe).unwrap() as usize
            + file.stream_position().unwrap() as usize;
        let (stdout, lost) = (consumer.join().unwrap(), sandbox.read("lost"));
        Played { stdout, stderr, lost, exit, taken, longest_quiet }
    })
}

/// Our end and leaky's. Progress only shows on a terminal.
fn stderr_for(scenario: &Scenario) -> (File, OwnedFd) {
    if scenario.has(" -p ") {
        let (screen, terminal) = terminal(100);
        (screen, terminal.into())
    } else {
        let (reader, writer) = io::pipe().unwrap();
        (OwnedFd::from(reader).into(), writer.into())
    }
}

fn disturb(scenario: &Scenario, child: &Child, sandbox: &Sandbox) {
    let signals = match scenario.fault {
        Fault::Stop => &[Signal::STOP, Signal::CONT][..],
        Fault::AskForStats => &[Signal::USR1],
        Fault::Terminate => &[Signal::TERM],
        _ => &[],
    };
    for &signal in signals {
        pause(scenario.fault_after);
        kill_process(Pid::from_child(child), signal).unwrap();
    }
    if scenario.fault == Fault::Steer {
        let rate = if scenario.has("B/s") { "5MB/s" } else { "2000/s" };
        pause(scenario.fault_after);
        // These fail if the bucket is not there yet, which does no harm.
        let _ = sandbox
            .script(&format!("for o in pause 'rate {rate}' resume; do leaky ctl n $o; done"));
    }
}

/// Returns how many bytes went into the pipe before the run was `over`, and the longest quiet.
fn produce(
    mut pipe: PipeWriter,
    input: &str,
    steps: &[Step],
    over: &AtomicBool,
) -> (usize, Duration) {
    ioctl_fionbio(&pipe, true).unwrap();
    let (mut written, mut longest_quiet, mut last_try) = (0, Duration::ZERO, Instant::now());
    for &(length, stall) in steps.iter().cycle() {
        if written == input.len() || over.load(Ordering::Relaxed) {
            break;
        }
        let this_try = Instant::now();
        match pipe.write(&input.as_bytes()[written..input.len().min(written + length)]) {
            Ok(count) => written += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                thread::sleep(Duration::from_micros(200))
            }
            Err(error) => panic!("{error}"),
        }
        (longest_quiet, last_try) = (longest_quiet.max(last_try.elapsed()), this_try);
        pause(stall);
    }
    drop(pipe);
    (written, longest_quiet.max(last_try.elapsed()))
}

fn consume(mut pipe: PipeReader, steps: &[Step], reads: usize) -> String {
    let (mut output, mut buffer) = (Vec::new(), vec![0; 200_000]);
    for &(length, stall) in steps.iter().cycle().take(reads) {
        let count @ 1.. = pipe.read(&mut buffer[..length]).unwrap() else { break };
        output.extend(&buffer[..count]);
        pause(stall);
    }
    String::from_utf8(output).unwrap()
}

/// Each message starts a line, also one that took the place of the progress line.
fn read_messages(mut stderr: File) -> String {
    let mut messages = Vec::new();
    // A terminal that has been closed gives an error, not an end.
    let _ = stderr.read_to_end(&mut messages);
    String::from_utf8_lossy(&messages).replace("\x1b[2K", "\n").replace("\x1b[J", "\n")
}
