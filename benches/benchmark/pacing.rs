//! Rate error, burst and CPU while the rate is the limit.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{hint, thread};

use rustix::process::{Pid, Signal, kill_process};

use crate::drip;
use crate::inputs::Input;
use crate::run::{Observed, heading, median, observe, output, row};

const SECONDS: u64 = 2;
const ROUNDS: usize = 3;

#[derive(Clone, Copy)]
enum Pace {
    Lines(u64),
    Bytes(u64),
}

use Pace::{Bytes, Lines};

const PACES: [Pace; 10] = [
    Lines(10),
    Lines(100),
    Lines(1_000),
    Lines(10_000),
    Lines(100_000),
    Lines(1_000_000),
    Bytes(300),
    Bytes(100_000),
    Bytes(10_000_000),
    Bytes(500_000_000),
];

struct Trial {
    name: String,
    rate: f64,
    unit_length: u64,
    input: Input,
    leaky: String,
    pv: String,
    /// `None` for a rate of lines, since cstream paces only bytes.
    cstream: Option<String>,
    bare: String,
}

impl Trial {
    fn new(pace: Pace) -> Self {
        let (rate, unit_length, suffix, flag) = match pace {
            Lines(rate) => (rate, 8, "", "l"),
            Bytes(rate) => (rate, 1, "B", ""),
        };
        let input = match pace {
            Lines(_) => Input::short(rate * SECONDS + 1),
            Bytes(_) => {
                Input::of((0..rate * SECONDS / 100).map(|_| &[b'.'; 100][..]).chain([&b"."[..]]))
            }
        };
        Self {
            name: format!("{rate} {}/s", if unit_length == 1 { "B" } else { "lines" }),
            rate: rate as f64,
            unit_length,
            input,
            leaky: format!("leaky {rate}{suffix}/s"),
            pv: format!("pv -q{flag} -L {rate}"),
            cstream: (unit_length == 1).then(|| format!("cstream -t {rate} -i")),
            bare: format!("\"$BARE\" bare {rate} {unit_length}"),
        }
    }

    fn run(&self, tool: &str) -> Observed {
        observe(&format!("exec {tool} {}", self.input), self.unit_length, |_| {})
    }

    /// Returns the runs of each tool. The tools take turns, so that a noisy period affects all
    /// alike.
    fn rounds<const N: usize>(&self, tools: [Option<&String>; N]) -> [Vec<Observed>; N] {
        let mut runs = tools.map(|_| Vec::new());
        for _ in 0..ROUNDS {
            for (tool, runs) in tools.iter().zip(&mut runs) {
                runs.extend(tool.map(|tool| self.run(tool)));
            }
        }
        runs
    }

    fn error(&self, runs: &[Observed]) -> String {
        let errors = runs.iter().map(|run| (drip::rate(&run.arrivals) / self.rate - 1.0).abs());
        // A tool that sent everything in one write has no measurable rate.
        Some(median(errors))
            .filter(|error| error.is_finite())
            .map_or("-".into(), |error| format!("{:.3}", 100.0 * error))
    }

    fn cpu(&self, runs: &[Observed]) -> String {
        format!("{:.0}", 1000.0 * median(runs.iter().map(|run| run.cpu_seconds)))
    }

    fn burst(&self, runs: &[Observed]) -> String {
        milliseconds(median(runs.iter().map(|run| drip::burst(&run.arrivals, self.rate))))
    }
}

fn milliseconds(seconds: f64) -> String {
    format!("{:.*}", if seconds < 0.01 { 2 } else { 0 }, seconds * 1000.0)
}

pub fn steady() {
    let figures = ["Error %", "Burst ms", "CPU ms"]
        .map(|figure| format!("{figure}: leaky | pv | cstream | bare"));
    let columns = ["Rate"].into_iter().chain(figures.iter().flat_map(|figure| figure.split(" | ")));
    heading(&columns.collect::<Vec<_>>());
    for trial in PACES.into_iter().map(Trial::new) {
        let tools =
            [Some(&trial.leaky), Some(&trial.pv), trial.cstream.as_ref(), Some(&trial.bare)];
        let runs = trial.rounds(tools);
        let cells = [Trial::error, Trial::burst, Trial::cpu].map(|figure| {
            runs.iter()
                .map(|runs| if runs.is_empty() { String::new() } else { figure(&trial, runs) })
                .collect::<Vec<_>>()
        });
        row(&trial.name, cells.concat());
    }
}

/// Shows what even output costs in CPU time, and how `--chunk` trades the one for the other.
pub fn cpu_share() {
    const RUN_SECONDS: u64 = 5;
    let input = Input::of((0..5 * RUN_SECONDS).map(|_| vec![b'.'; 1_000_000]));
    heading(&["5 MB a second", "% of a core"]);
    for tool in ["leaky 5MB/s", "leaky 5MB/s --chunk 500kB", "pv -q -L 5000000"] {
        let run = observe(&format!("exec {tool} {input}"), 1, |_| {});
        let share = 100.0 * run.cpu_seconds / RUN_SECONDS as f64;
        row(&format!("`{tool}`"), [format!("{share:.2}")]);
    }
}

pub fn after_stalls() {
    heading(&[
        "Rate",
        "Burst ms after an idle producer: leaky",
        "pv",
        "after SIGSTOP: leaky",
        "pv",
    ]);
    for trial in [Lines(10), Lines(1_000), Lines(1_000_000), Bytes(300), Bytes(500_000_000)]
        .into_iter()
        .map(Trial::new)
    {
        let input = &trial.input;
        let idle =
            |tool| observe(&format!("(sleep 2; cat {input}) | {tool}"), trial.unit_length, |_| {});
        let stopped = |tool| {
            observe(&format!("exec {tool} {input}"), trial.unit_length, |child| {
                let pid = Pid::from_child(child);
                thread::spawn(move || {
                    for (after, signal) in [(500, Signal::STOP), (2000, Signal::CONT)] {
                        thread::sleep(Duration::from_millis(after));
                        kill_process(pid, signal).unwrap();
                    }
                });
            })
        };
        let runs = [idle(&trial.leaky), idle(&trial.pv), stopped(&trial.leaky), stopped(&trial.pv)];
        row(&trial.name, runs.map(|run| trial.burst(&[run])));
    }
}

pub fn with_busy_cores() {
    heading(&[
        "Rate",
        "Error %: leaky",
        "bare",
        "Burst ms by write times",
        "as read: leaky",
        "bare",
    ]);
    let trials =
        [Lines(10), Lines(100), Lines(1_000), Lines(100_000), Lines(1_000_000)].map(Trial::new);
    let finished = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while !finished.load(Ordering::Relaxed) {
                    hint::black_box(());
                }
            });
        }
        for trial in &trials {
            let [leaky, bare] = trial.rounds([Some(&trial.leaky), Some(&trial.bare)]);
            let stamps =
                (0..ROUNDS).map(|_| output(&format!("{} -t {}", trial.leaky, trial.input)));
            let written =
                median(stamps.map(|stamps| drip::burst(&drip::stamped(&stamps), trial.rate)));
            let errors = [trial.error(&leaky), trial.error(&bare)];
            row(
                &trial.name,
                errors.into_iter().chain([
                    milliseconds(written),
                    trial.burst(&leaky),
                    trial.burst(&bare),
                ]),
            );
        }
        finished.store(true, Ordering::Relaxed);
    });
}
