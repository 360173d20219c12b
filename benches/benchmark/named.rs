//! Many processes on one named bucket, on loopback and across a simulated network.

use std::fs::{self, File};
use std::process::Child;
use std::thread;
use std::time::{Duration, SystemTime};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::drip::{self, Departure};
use crate::inputs::Input;
use crate::run::{heading, observe, output, race, row, shell};
use crate::servers::{Proxy, Server};

/// The seconds at the start of a measurement that are ignored, while the processes are starting.
const SETTLING: f64 = 1.0;
const MEASURED: f64 = 8.0;
const SHARING: [&str; 3] = ["Rate error %", "Least share %", "Burst ms by write times"];

pub fn contention() {
    let (home, redis) = (TempDir::new().unwrap(), Server::redis(&[]));
    let stores = [
        ("file", format!("{}/", home.path().display())),
        ("Redis", format!("redis://127.0.0.1:{}#", redis.port)),
    ];
    let input = Input::short(10_000_000);
    heading(&[&["Store, processes, rate"], &SHARING[..]].concat());
    for (store, prefix) in &stores {
        for (processes, rate) in
            [(3, 40), (3, 1000), (32, 40), (32, 1000), (3, 1_000_000), (32, 1_000_000)]
        {
            let names = vec![format!("{prefix}{processes}-{rate}"); processes];
            row(&format!("{store}, {processes}, {rate}/s"), share(&names, rate, &input, SETTLING));
        }
    }

    heading(&[
        "Store",
        "Most lines/s: 3 processes",
        "32",
        "Job starts/s",
        "`ctl rate` delay, ms",
        "`wait`, ms",
    ]);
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
        let wait = format!("leaky wait unlimited --name '{prefix}wait'");
        let wait = race(3, [shell(&format!("for _ in $(seq 1000); do {wait}; done"))])[0];
        row(store, lines.into_iter().chain(others).chain([format!("{wait:.2}")]));
    }
}

pub fn across_a_network() {
    let (home, redis) = (TempDir::new().unwrap(), Server::redis(&[]));
    let proxies = [1, 30, 100].map(|ms| (ms, Proxy::to(redis.port, Duration::from_millis(ms))));
    let name = |port: u16, name: &str| format!("redis://127.0.0.1:{port}#{name}");

    heading(&["Round trip", "% of 50/s", "% of 10000/s", "% of 5MB/s"]);
    for (round_trip, proxy) in &proxies {
        let rates = [("50", 50, 8), ("10000", 10_000, 8), ("5MB", 5_000_000, 1)];
        let cells = rates.map(|(typed, rate, unit_length)| {
            let input = Input::short(3 * rate * unit_length / 8);
            let name = name(proxy.port, &format!("{round_trip}-{typed}"));
            let script = format!("exec leaky {typed}/s --name '{name}' {input}");
            let arrivals = observe(&script, unit_length, |_| ()).arrivals;
            format!("{:.1}", 100.0 * drip::rate(&arrivals) / rate as f64)
        });
        row(&format!("{round_trip} ms"), cells);
    }

    heading(&[&["Processes, rate"], &SHARING[..]].concat());
    let (input, far) = (Input::short(100_000), proxies[1].1.port);
    let mixes = [("1 near and 1 at 30 ms", vec![redis.port, far]), ("32 at 30 ms", vec![far; 32])];
    for (mix, ports) in &mixes {
        for rate in [50, 10_000] {
            let bucket = format!("{}-{rate}", ports.len());
            let names: Vec<_> = ports.iter().map(|&port| name(port, &bucket)).collect();
            row(&format!("{mix}, {rate}/s"), share(&names, rate, &input, 2.0 * SETTLING));
        }
    }
    let file = format!("{}/crowd", home.path().display());
    for (store, name) in [("a file", file), ("Redis", name(redis.port, "crowd"))] {
        let figures = share(&vec![name; 500], 500, &input, 4.0 * SETTLING);
        row(&format!("500 on {store}, 500/s"), figures);
    }
}

/// Measures how even the merged output stays with uneven lines, and on an overloaded core.
pub fn evenness() {
    let (home, redis) = (TempDir::new().unwrap(), Server::redis(&[]));
    let proxy = Proxy::to(redis.port, Duration::from_millis(30));
    let file = format!("{}/", home.path().display());
    let [near, far] = [redis.port, proxy.port].map(|port| format!("redis://127.0.0.1:{port}#"));

    heading(&["Store, processes, rate", "% of the rate", "Most ms ahead, beyond one write"]);
    let mut random = fastrand::Rng::with_seed(1);
    let input = Input::of((0..20_000).map(|_| "-".repeat(random.usize(1..1000)) + "\n"));
    let stores =
        [("file", [&file; 2]), ("Redis", [&near; 2]), ("Redis, half at 30 ms", [&near, &far])];
    for (index, (store, prefixes)) in stores.into_iter().enumerate() {
        for (processes, kilobytes) in [(2, 100), (2, 1000), (32, 100), (32, 1000)] {
            let options = format!("{kilobytes}kB/s --lines {input}");
            let command = |prefix| {
                format!("leaky {options} --name '{prefix}{index}-{processes}-{kilobytes}'")
            };
            let commands = prefixes.iter().cycle().take(processes).map(command);
            let lines = merged(&contend(commands, SETTLING, 4.0, |line| line.len() as u64 + 1));
            let rate = 1000.0 * f64::from(kilobytes);
            let figures = [100.0 * drip::rate(&lines) / rate, 1000.0 * lead(&lines, rate)];
            let case = format!("{store}, {processes}, {kilobytes}kB/s");
            row(&case, figures.map(|figure| format!("{figure:.1}")));
        }
    }

    heading(&["Three at 500/s beside four busy loops", "% of the rate", "% of gaps under 1 ms"]);
    let input = Input::short(10_000);
    for (store, prefix) in [("file", &file), ("Redis", &near)] {
        let busy_loop = |_| shell("exec taskset -c 0 sh -c 'while :; do :; done'").spawn().unwrap();
        let busy_loops: Vec<_> = (0..4).map(busy_loop).collect();
        let command = format!("taskset -c 0 leaky 500/s --name '{prefix}busy' {input}");
        let lines = merged(&contend(vec![command; 3], SETTLING, MEASURED, |_| 1));
        busy_loops.into_iter().for_each(terminate);
        let short_gaps = lines.windows(2).filter(|pair| pair[1].0 - pair[0].0 < 0.001).count();
        let shares = [drip::rate(&lines) / 500.0, short_gaps as f64 / lines.len() as f64];
        row(store, shares.map(|share| format!("{:.2}", 100.0 * share)));
    }
}

/// Returns the most seconds by which `lines` ever ran ahead of `rate`, beyond the largest write.
fn lead(lines: &[Departure], rate: f64) -> f64 {
    let (mut paid_at, mut worst, mut longest_write) = (f64::MIN, 0.0f64, 0.0f64);
    for write in lines.chunk_by(|one, next| one.0 == next.0) {
        let (time, bytes) = (write[0].0, write.iter().map(|line| line.1).sum::<u64>());
        longest_write = longest_write.max(bytes as f64 / rate);
        paid_at = paid_at.max(time) + bytes as f64 / rate;
        worst = worst.max(paid_at - time);
    }
    worst - longest_write
}

fn merged(runs: &[Vec<Departure>]) -> Vec<Departure> {
    let mut merged = runs.concat();
    merged.sort_by(|a, b| a.0.total_cmp(&b.0));
    merged
}

fn terminate(mut child: Child) {
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    child.wait().unwrap();
}

/// Starts one process for each of `names`, which all refer to the same bucket, and returns the
/// figures for the `SHARING` columns.
fn share(names: &[String], rate: u32, input: &Input, settling: f64) -> [String; 3] {
    let commands = names.iter().map(|name| format!("leaky {rate}/s --name '{name}' {input}"));
    let runs = contend(commands, settling, MEASURED, |_| 1);
    let merged = merged(&runs);
    let error = 100.0 * (drip::rate(&merged) / f64::from(rate) - 1.0).abs();
    let share = 100 * runs.iter().map(Vec::len).min().unwrap() * runs.len() / merged.len();
    let burst = 1000.0 * drip::burst(&merged, rate.into());
    [format!("{error:.3}"), share.to_string(), format!("{burst:.2}")]
}

/// Returns how many runs of `command` finish per second when `processes` of them run at once.
fn together(command: &str, processes: u32) -> f64 {
    let script = format!("for _ in $(seq {processes}); do {command} & done; wait");
    f64::from(processes) / race(3, [shell(&script)])[0]
}

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

/// Runs the leaky `commands` side by side, and returns each one's lines that left in the `measured`
/// seconds after the first `settling` seconds. `size` gives the size of a line without its newline.
fn contend(
    commands: impl IntoIterator<Item = String>,
    settling: f64,
    measured: f64,
    size: fn(&str) -> u64,
) -> Vec<Vec<Departure>> {
    let home = TempDir::new().unwrap();
    let start = |(index, command): (usize, String)| {
        let path = home.path().join(index.to_string());
        let mut command = shell(&format!("exec {command} -t=unix 2>/dev/null"));
        (command.stdout(File::create(&path).unwrap()).spawn().unwrap(), path)
    };
    let (children, paths): (Vec<_>, Vec<_>) = commands.into_iter().enumerate().map(start).unzip();
    let from = now() + settling;
    thread::sleep(Duration::from_secs_f64(settling + measured));
    children.into_iter().for_each(terminate);
    let departure = |stamped: &str| {
        let (stamp, line) = stamped.split_once('\t').unwrap();
        (stamp.parse().unwrap(), size(line))
    };
    let departures = |path| {
        let mut departures: Vec<Departure> =
            fs::read_to_string(path).unwrap().lines().map(departure).collect();
        departures.retain(|(time, _)| (from..from + measured).contains(time));
        departures
    };
    paths.iter().map(departures).collect()
}

fn steering_delay(name: &str, round: u32) -> f64 {
    let pause = 0.3 + f64::from(round) * 0.01;
    let times = output(&format!(
        "seq 2 | leaky 1/h --name {name} -t=unix 2>/dev/null & sleep {pause}; date +%s.%N; leaky ctl {name} rate 100/s; wait"
    ));
    let times = drip::stamped(&times);
    times[2].0 - times[1].0
}
