//! Measures how closely a live replay follows its log, and how fast a dry run is.

use crate::inputs::Input;
use crate::run::{cost, heading, median, observe, race, row, shell};

/// Returns an access log of 100-byte lines from 650 addresses, with `per_second` lines each second.
fn access_log(lines: u64, per_second: u64) -> Input {
    Input::of((0..lines).map(|n| {
        let time = jiff::Timestamp::from_second((1_798_880_400 + n / per_second) as i64).unwrap();
        let (address, time) =
            (format!("10.0.{}.{}", n * 7 % 13, n * 31 % 50), time.strftime("%d/%b/%Y:%T"));
        format!("{:-<99}\n", format!("{address} - - [{time} +0000] \"GET /{n} HTTP/1.1\" 200 "))
    }))
}

pub fn dry_runs() {
    heading(&[
        "`--dry-run`, 100-byte lines",
        "Million lines a second",
        "Peak MiB",
        "At ten times the lines",
        "Peak MiB",
    ]);
    let logs = [1_000_000, 10_000_000].map(|lines| (lines, access_log(lines, 20)));
    for options in [
        "10/s",
        "10/s --replay",
        "10/s --replay --time-format %d/%b/%Y:%T",
        "10/s --replay --time-format %d/%b/%Y:%T --time-field 4",
        "10/s -c 20 -d --replay",
        "1/s -d --key-field 1 --replay",
        "30/s --replay -t",
    ] {
        let cells = logs.iter().flat_map(|(lines, log)| {
            let command = format!("leaky {options} --dry-run {log} 2>/dev/null");
            let seconds = race(3, [shell(&command)])[0];
            let [_, memory] = cost(&format!("sh -c \"exec {command}\""), "cat");
            [format!("{:.1}", *lines as f64 / seconds / 1e6), memory]
        });
        row(&format!("`{options}`"), cells);
    }
}

/// Measures how late each record of a live replay is. `REPLAY_SECONDS` sets the length of the log.
pub fn precision() {
    let seconds: f64 = std::env::var("REPLAY_SECONDS").map_or(60.0, |text| text.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(1);
    let mut timestamps = vec![0.0];
    while let Some(&last) = timestamps.last().filter(|&&last| last < seconds) {
        timestamps.push(last - random.f64().ln() / 50.0);
    }
    let log = Input::of(
        timestamps.iter().map(|timestamp| format!("{:-<99}\n", format!("{timestamp:.6} "))),
    );
    let reads = observe(&format!("exec leaky unlimited --replay {log}"), 100, |_| {}).arrivals;
    let times = reads.iter().flat_map(|&(time, records)| (0..records).map(move |_| time));
    let offsets: Vec<f64> =
        times.zip(&timestamps).map(|(time, timestamp)| (time - timestamp) * 1000.0).collect();
    let tenth = offsets.len() / 10;
    let drift = median(offsets[9 * tenth..].to_vec()) - median(offsets[..tenth].to_vec());
    // Every offset includes the start-up time of the process, so the smallest offset counts as on
    // time.
    let on_time = offsets.iter().copied().fold(f64::MAX, f64::min);
    let mut lateness: Vec<f64> = offsets.iter().map(|offset| offset - on_time).collect();
    lateness.sort_by(f64::total_cmp);
    let within = lateness.partition_point(|&late| late <= 1.0) as f64 / lateness.len() as f64;
    heading(&[
        "Replay, 50 a second at random",
        "Within 1 ms",
        "Median ms",
        "99th percentile ms",
        "Drift ms",
    ]);
    let figures = [lateness[lateness.len() / 2], lateness[lateness.len() * 99 / 100], drift];
    let cells =
        [format!("{:.2}%", within * 100.0)].into_iter().chain(figures.map(|it| format!("{it:.3}")));
    row(&format!("{seconds} s"), cells);
}
