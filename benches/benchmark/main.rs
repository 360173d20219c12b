//! Runs the release binary beside its peers, and prints the tables of docs/benchmarks.md.
//! `cargo bench -- speed jobs` runs only those sections.

mod adapt;
mod bare;
#[path = "../../tests/support/drip.rs"]
mod drip;
mod fields;
mod inputs;
mod jobs;
mod keys;
#[allow(dead_code, reason = "shared with the tests, which use the rest")]
#[path = "../../tests/support/limiter.rs"]
mod limiter;
mod named;
mod overload;
mod pacing;
mod picture;
mod quotas;
mod replay;
mod run;
#[allow(dead_code, reason = "shared with the tests, which use the rest")]
#[path = "../../tests/support/servers.rs"]
mod servers;
mod speed;

use std::time::Instant;

const SECTIONS: &[(&str, fn())] = &[
    ("pacing", pacing::steady),
    ("cpu", pacing::cpu_share),
    ("stalls", pacing::after_stalls),
    ("busy", pacing::with_busy_cores),
    ("speed", speed::against_peers),
    ("features", speed::features),
    ("fields", fields::costs),
    ("queues", speed::queues),
    ("key-rates", keys::key_rates),
    ("keyed-dry-run", keys::dry_runs),
    ("start-up", speed::start_up),
    ("memory", speed::memory),
    ("jobs", jobs::against_peers),
    ("many-jobs", jobs::at_scale),
    ("named", named::contention),
    ("network", named::across_a_network),
    ("shared-evenness", named::evenness),
    ("quotas", quotas::against_servers),
    ("adapt", adapt::against_nginx),
    ("overload", overload::for_a_minute),
    ("long-overload", overload::for_ten_minutes),
    ("shared-adapt", adapt::under_one_name),
    ("dry-run", replay::dry_runs),
    ("replay", replay::precision),
    ("picture", picture::draw),
];

fn main() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    if let [mode, rate, unit_length, files @ ..] = &words[..]
        && mode == "bare"
    {
        return bare::pace(rate.parse().unwrap(), unit_length.parse().unwrap(), files);
    }
    // `cargo test --all-targets` runs this too, but without the flag.
    if !words.iter().any(|word| word == "--bench") {
        return;
    }
    for &(name, section) in SECTIONS {
        if words.len() == 1 || words.iter().any(|word| word == name) {
            println!("\n## {name}");
            let started = Instant::now();
            section();
            println!("\nThis section took {} s.", started.elapsed().as_secs());
        }
    }
}
