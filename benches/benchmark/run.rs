//! Runs shell commands, and times them from outside.

use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Instant;
use std::{env, io, thread};

use wait4::Wait4;

use crate::drip::Departure;
use crate::servers;

pub const LEAKY: &str = env!("CARGO_BIN_EXE_leaky");

/// In `script`, `leaky` is the release binary and `"$BARE" bare` is the bare loop.
pub fn shell(script: &str) -> Command {
    let inherited = env::var_os("PATH").unwrap();
    let path = Path::new(LEAKY)
        .parent()
        .map(Path::to_path_buf)
        .into_iter()
        .chain(env::split_paths(&inherited));
    let mut command = Command::new("bash");
    command.args(["-o", "pipefail", "-c", script]).stdin(Stdio::null());
    command.env("PATH", env::join_paths(path).unwrap()).env("BARE", env::current_exe().unwrap());
    // Cargo sets this variable, which slows the start of every dynamically linked program.
    command.env_remove("LD_LIBRARY_PATH");
    command
}

pub fn output(script: &str) -> String {
    let output = shell(script).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{script} failed");
    String::from_utf8(output.stdout).unwrap()
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Returns the median seconds of each command. The commands take turns, so that a noisy period
/// affects all alike.
pub fn race(rounds: usize, commands: impl IntoIterator<Item = Command>) -> Vec<f64> {
    let mut entries: Vec<_> = commands.into_iter().map(|command| (command, Vec::new())).collect();
    for _ in 0..rounds {
        for (command, times) in &mut entries {
            let started = Instant::now();
            assert!(
                command.stdout(Stdio::null()).status().unwrap().success(),
                "{command:?} failed"
            );
            times.push(started.elapsed().as_secs_f64());
        }
    }
    entries.into_iter().map(|(_, times)| median(times)).collect()
}

/// Puts the stderr of `command` on a terminal, so that `--progress` draws its line.
pub fn on_terminal(mut command: Command) -> Command {
    let (mut screen, terminal) = servers::terminal(100);
    thread::spawn(move || io::copy(&mut screen, &mut io::sink()));
    command.stderr(terminal).env("TERM", "xterm");
    command
}

pub struct Observed {
    pub arrivals: Vec<Departure>,
    pub cpu_seconds: f64,
}

/// Reads the output of `script` as it comes, in units of `unit_length` bytes.
pub fn observe(script: &str, unit_length: u64, at_start: impl FnOnce(&Child)) -> Observed {
    let (mut buffer, mut arrivals, mut bytes) = (vec![1; 1 << 20], Vec::with_capacity(1 << 16), 0);
    let started = Instant::now();
    let mut child = shell(script).stdout(Stdio::piped()).spawn().unwrap();
    let mut output = child.stdout.take().unwrap();
    at_start(&child);
    while let count @ 1.. = output.read(&mut buffer).unwrap() as u64 {
        let units = (bytes + count) / unit_length - bytes / unit_length;
        bytes += count;
        if units > 0 {
            arrivals.push((started.elapsed().as_secs_f64(), units));
        }
    }
    let used = child.wait4().unwrap();
    assert!(used.status.success(), "{script} failed");
    Observed { arrivals, cpu_seconds: (used.rusage.utime + used.rusage.stime).as_secs_f64() }
}

/// The seconds and the peak memory of `command`, with its output going into `reader`.
pub fn cost(command: &str, reader: &str) -> [String; 2] {
    let report =
        output(&format!("{{ env time -f '%e %M' {command} | {reader} >/dev/null; }} 2>&1"));
    let (seconds, kib) = report.trim().split_once(' ').unwrap();
    [seconds.into(), format!("{:.1}", kib.parse::<f64>().unwrap() / 1024.0)]
}

pub fn heading(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

pub fn row(name: &str, cells: impl IntoIterator<Item = String>) {
    println!("| {name} | {} |", cells.into_iter().collect::<Vec<_>>().join(" | "));
}
