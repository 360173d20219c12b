//! The `--dropped` file is a pipe with a slow consumer, and the run is stopped in every way.
//! Each time, stdout and the pipe together must hold exactly the records that were read.

use std::fs::File;
use std::io::Read;
use std::thread;

use rustix::io::ioctl_fionread;
use rustix::process::Signal;

use crate::harness::*;

/// The input is several times larger than a pipe's buffer, so saving it has to block.
const RECORDS: u32 = 60_000;

#[derive(Clone, Copy, Debug)]
enum Stop {
    Signal(Signal),
    StdoutCloses,
    /// The options end the run, with no help from the test.
    ByItself,
}

#[test]
fn a_slow_dropped_pipe_gets_every_record_at_every_kind_of_stop() {
    let signals = [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT, Signal::ALARM];
    let mut cases = vec![("1000/s -c 2 --overflow fail".to_owned(), Stop::ByItself)];
    for mode in ["1/h -c 9 -d", "1/h -c 9 --overflow drop-oldest", "1/h -c 1e5"] {
        cases.extend(signals.map(|signal| (mode.to_owned(), Stop::Signal(signal))));
        cases.push((mode.to_owned(), Stop::StdoutCloses));
        cases.push((format!("{mode} --max-wait 1s"), Stop::ByItself));
        cases.push((format!("{mode} --drain 60ms"), Stop::Signal(Signal::TERM)));
    }
    thread::scope(|scope| {
        for share in cases.chunks(cases.len().div_ceil(4)) {
            scope.spawn(move || {
                for (options, stop) in share {
                    check(options, "", *stop);
                    // With `-j2`, a job's output appears only once the job has ended.
                    check(options, "-j2 -- echo", *stop);
                }
            });
        }
    });
}

fn check(options: &str, command: &str, stop: Stop) {
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(1..=RECORDS)).script("mkfifo lost").success();
    let mut run = sandbox.start_script(&format!(
        "ulimit -c 0; exec leaky {options} --dropped lost --stats=json in {command}"
    ));
    let pipe = File::open(sandbox.path("lost")).unwrap();
    let first_line = run.line();
    if options.contains("-c 9") {
        // In a drop mode, the stop has to find the reader thread blocked on the pipe.
        eventually(|| ioctl_fionread(&pipe).unwrap() > 0);
    }
    match stop {
        Stop::Signal(signal) => run.signal(signal),
        Stop::StdoutCloses => run.close_stdout(),
        Stop::ByItself => &mut run,
    };
    pause(100);
    let lost = read_slowly(pipe);
    let Ended { stdout, stderr, .. } = run.finish();

    let context = format!("{options} {command}, {stop:?}: {stderr}");
    let read = stats(&stderr)["read"].as_u64().unwrap() as u32;
    assert!(read > 1000 && lost.ends_with('\n'), "{context}");
    let all = [first_line, stdout, lost].concat();
    let mut numbers: Vec<u32> = all.lines().map(|line| line.parse().unwrap()).collect();
    numbers.sort_unstable();
    assert!(numbers.iter().copied().eq(1..=read), "{} records came; {context}", numbers.len());
}

fn read_slowly(mut pipe: File) -> String {
    let (mut all, mut buffer) = (Vec::new(), [0; 9000]);
    while let count @ 1.. = pipe.read(&mut buffer).unwrap() {
        all.extend(&buffer[..count]);
        pause(1);
    }
    String::from_utf8(all).unwrap()
}
