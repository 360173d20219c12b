//! Many processes on one named bucket.

use std::fs::{self, File};
use std::thread;
use std::time::{Duration, SystemTime};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::drip::{self, Departure};
use crate::inputs::Input;
use crate::run::{heading, output, race, row, shell};
use crate::servers::Server;

/// Left out of the figures, while the processes are starting.
const SETTLING: f64 = 1.0;
const MEASURED: f64 = 8.0;

pub fn contention() {
    let (home, redis) = (TempDir::new().unwrap(), Server::redis(&[]));
    let stores = [
        ("file", format!("{}/", home.path().display())),
        ("Redis", format!("redis://127.0.0.1:{}#", redis.port)),
    ];
    let input = Input::short(10_000_000);
    heading(&[
        "Store, processes, rate",
        "Rate error %",
        "Least share %",
        "Burst ms by write times",
    ]);
    for (store, prefix) in &stores {
        for (processes, rate) in
            [(3, 40), (3, 1000), (32, 40), (32, 1000), (3, 1_000_000), (32, 1_000_000)]
        {
            let runs = contend(
                &format!("{rate}/s --name '{prefix}{processes}-{rate}' {input}"),
                processes,
            );
            let mut merged = runs.concat();
            merged.sort_by(|a, b| a.0.total_cmp(&b.0));
            let error = 100.0 * (drip::rate(&merged) / f64::from(rate) - 1.0).abs();
            let share = 100 * runs.iter().map(Vec::len).min().unwrap() * processes / merged.len();
            let burst = 1000.0 * drip::burst(&merged, rate.into());
            row(
                &format!("{store}, {processes}, {rate}/s"),
                [format!("{error:.3}"), share.to_string(), format!("{burst:.2}")],
            );
        }
    }

    heading(&["Store", "Most lines/s: 3 processes", "32", "Job starts/s", "`ctl rate` delay, ms"]);
    let list = Input::short(2000);
    for (store, prefix) in &stores {
        let unlimited = format!("leaky 1e12/s --name '{prefix}unlimited'");
        let lines = [3, 32].map(|processes| {
            let rate = together(&format!("{unlimited} {input} {input} {input}"), processes) * 3e7;
            format!("{:.0} million", rate / 1e6)
        });
        let starts = together(&format!("{unlimited} -j2 {list} -- true"), 3) * 2000.0;
        let delays = (0..10).map(|round| steering_delay(&format!("'{prefix}steer{round}'"), round));
        let others =
            [starts, 1000.0 * delays.fold(0.0, f64::max)].map(|figure| format!("{figure:.0}"));
        row(store, lines.into_iter().chain(others));
    }
}

/// How many runs of `command` finish in a second, with so many at once.
fn together(command: &str, processes: u32) -> f64 {
    let script = format!("for _ in $(seq {processes}); do {command} & done; wait");
    f64::from(processes) / race(3, [shell(&script)])[0]
}

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

/// When each process's records left.
fn contend(options: &str, processes: usize) -> Vec<Vec<Departure>> {
    let (home, from) = (TempDir::new().unwrap(), now() + SETTLING);
    let paths: Vec<_> = (0..processes).map(|index| home.path().join(index.to_string())).collect();
    let start = |path| {
        let mut command = shell(&format!("exec leaky -t=unix {options} 2>/dev/null"));
        command.stdout(File::create(path).unwrap()).spawn().unwrap()
    };
    let children: Vec<_> = paths.iter().map(start).collect();
    thread::sleep(Duration::from_secs_f64(SETTLING + MEASURED));
    for mut child in children {
        kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
        child.wait().unwrap();
    }
    let measured = |path| {
        let mut departures = drip::stamped(&fs::read_to_string(path).unwrap());
        departures.retain(|(time, _)| (from..from + MEASURED).contains(time));
        departures
    };
    paths.iter().map(measured).collect()
}

fn steering_delay(name: &str, round: u32) -> f64 {
    let pause = 0.3 + f64::from(round) * 0.01;
    let times = output(&format!(
        "seq 2 | leaky 1/h --name {name} -t=unix & sleep {pause}; date +%s.%N; leaky ctl {name} rate 100/s; wait"
    ));
    let times = drip::stamped(&times);
    times[2].0 - times[1].0
}
