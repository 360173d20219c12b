//! Runs the real controller and pacer against a simulated server, with endless input. `cargo test
//! simulation -- --nocapture --test-threads=1` prints the results as tables.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use super::server::{Limiter, Scenario, Server, Trouble};
use super::{Controller, Reply};
use crate::pace::{Demand, Pacer, Rate, Schedule, Time, Unit};

#[derive(Clone, Copy, Debug, Default)]
pub struct Score {
    /// The requests accepted, as a percentage of those that the limit allows.
    pub goodput: f64,
    /// The requests refused, apart from random 503s, as a percentage of all requests.
    pub refused: f64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Arrives,
    Answered(Reply),
}

/// Simulates a run that lasts `seconds`. The user's rate is `excess` times the server's limit.
pub fn run(scenario: Scenario, excess: f64, seconds: f64, seed: u64) -> Score {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut server = Server::new(scenario, seconds, random.fork());
    let ceiling = scenario.limit * excess;
    let rate = Rate::new(Unit::Records, (ceiling * 1e3) as u128, 1_000_000_000_000).unwrap();
    let (pacer, mut schedule) = (Pacer::new(rate, 1), Schedule::UNUSED);
    // Choose `-j` as a user would: three times the number of parallel jobs needed to reach the
    // server's limit, and at least 16.
    let slots = (3.0 * scenario.limit * scenario.latency).max(16.0) as usize;
    let mut controller = Controller::new(Time(0));
    let mut running = BinaryHeap::new();
    let (mut now, mut accepted, mut requests) = (Time(0), 0.0, 0.0);
    while now < Time(0) + Duration::from_secs_f64(seconds) {
        let ready = controller.deadline().max(now);
        let turn = pacer.deadline(schedule, Demand::single(1, ready), ready).max(ready);
        let next_step = running.peek().map_or(Time::NEVER, |Reverse((time, _, _))| *time);
        if running.len() < slots && turn < next_step {
            now = turn;
            pacer.charge(&mut schedule, 1, ready, now);
            controller.charge(now);
            // Starting a process and connecting take 10 to 15 ms.
            let way_there = Duration::from_secs_f64(0.010 + 0.005 * random.f64());
            running.push(Reverse((now + way_there, now, Step::Arrives)));
            continue;
        }
        let Reverse((time, started, step)) = running.pop().unwrap();
        now = time;
        match step {
            Step::Arrives => {
                let reply = server.reply(now.since(Time(0)).as_secs_f64());
                requests += 1.0;
                accepted += f64::from(reply == Reply::Success);
                let latency = if reply == Reply::Success {
                    scenario.latency
                } else {
                    scenario.refusal_latency
                };
                let way_back = (latency - 0.0125) * (0.8 + 0.4 * random.f64());
                let answered = now + Duration::from_secs_f64(way_back);
                running.push(Reverse((answered, started, Step::Answered(reply))));
            }
            Step::Answered(reply) => {
                controller.record_outcome(reply, started, now, rate);
            }
        }
    }
    Score {
        goodput: (100.0 * accepted / server.allowed(seconds)).min(100.0),
        refused: 100.0 * server.refused as f64 / requests,
    }
}

/// The lowest goodput and the highest share of refusals that a run of ten minutes may have.
const STRICT: Score = Score { goodput: 90.0, refused: 3.0 };
const LENIENT: Score = Score { goodput: 80.0, refused: 5.0 };
const SEEDS: u64 = 5;

const BUCKET: Scenario = Scenario {
    limiter: Limiter::Bucket(1.0),
    limit: 20.0,
    latency: 0.05,
    refusal_latency: 0.05,
    trouble: Trouble::None,
    retry_after: false,
    limits_with_503: false,
    random_503s: 0.0,
};

fn servers() -> [(&'static str, Scenario, Score); 15] {
    let with = |limiter| Scenario { limiter, ..BUCKET };
    let troubled = |trouble| Scenario { trouble, ..BUCKET };
    let slow = Scenario { latency: 2.0, ..BUCKET };
    [
        ("bucket, 2/s", Scenario { limit: 2.0, ..BUCKET }, STRICT),
        ("bucket, 20/s", BUCKET, STRICT),
        ("bucket, 200/s", Scenario { limit: 200.0, ..BUCKET }, STRICT),
        ("20 per fixed 1 s", with(Limiter::Fixed(1.0)), STRICT),
        ("1,200 per fixed 60 s", with(Limiter::Fixed(60.0)), STRICT),
        ("20 per sliding 1 s", with(Limiter::Sliding(1.0)), LENIENT),
        ("200 per sliding 10 s", with(Limiter::Sliding(10.0)), LENIENT),
        ("1,200 per sliding 60 s", with(Limiter::Sliding(60.0)), LENIENT),
        ("20/s, replies take 2 s", Scenario { refusal_latency: 2.0, ..slow }, LENIENT),
        ("20/s, only successes take 2 s", slow, LENIENT),
        ("20/s, 5/s for the middle third", troubled(Trouble::Quarter), LENIENT),
        ("20/s, down for 30 s", troubled(Trouble::Outage), LENIENT),
        ("20/s, 1% refused at random", troubled(Trouble::Flaky(0.01)), LENIENT),
        ("20/s, no burst", with(Limiter::Bucket(0.0)), LENIENT),
        ("20/s, a burst of 600", with(Limiter::Bucket(30.0)), STRICT),
    ]
}

/// Simulates several seeds, and returns the mean score and the worst value of each figure.
fn mean_and_worst(scenario: Scenario, excess: f64, seconds: f64) -> (Score, Score) {
    let (mut mean, mut worst) = (Score::default(), Score { goodput: 100.0, refused: 0.0 });
    for score in (0..SEEDS).map(|seed| run(scenario, excess, seconds, seed)) {
        mean.goodput += score.goodput / SEEDS as f64;
        mean.refused += score.refused / SEEDS as f64;
        worst.goodput = worst.goodput.min(score.goodput);
        worst.refused = worst.refused.max(score.refused);
    }
    (mean, worst)
}

#[test]
fn every_run_of_ten_minutes_meets_its_target() {
    let mut misses = Vec::new();
    println!("| Server | 600 s, from 5x | from 100x | 60 s, from 5x | from 100x |");
    println!("|---|---|---|---|---|");
    for (retry_after, suffix) in [(false, ""), (true, ", Retry-After")] {
        for (name, scenario, target) in servers() {
            // Skip random refusals that carry a Retry-After. Obeying those headers takes up a sixth
            // of the run, so no controller could reach the required score.
            if retry_after && matches!(scenario.trouble, Trouble::Flaky(_)) {
                continue;
            }
            let target = if retry_after { LENIENT } else { target };
            print!("| {name}{suffix} |");
            for (seconds, excess) in [(600.0, 5.0), (600.0, 100.0), (60.0, 5.0), (60.0, 100.0)] {
                let (mean, worst) =
                    mean_and_worst(Scenario { retry_after, ..scenario }, excess, seconds);
                print!(" {:.0} / {:.1} |", mean.goodput, mean.refused);
                if seconds == 600.0
                    && (worst.goodput < target.goodput || worst.refused > target.refused)
                {
                    misses.push(format!("{name}{suffix}, from {excess}x: {worst:.1?}"));
                }
            }
            println!();
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

#[test]
fn random_503s_cost_little_and_a_limit_is_still_found() {
    // This server's token bucket never runs out, so only the user's rate limits the tries.
    let unlimited = Scenario { limiter: Limiter::Bucket(1e6), ..BUCKET };
    let noisy = |random_503s, scenario| Scenario { random_503s, ..scenario };
    let nginx = Scenario { limiter: Limiter::Bucket(0.3), limits_with_503: true, ..BUCKET };
    let with_wait = |scenario| Scenario { retry_after: true, ..scenario };
    let slow_nginx = Scenario { limiter: Limiter::Bucket(0.5), limit: 4.0, ..nginx };
    let falling = Scenario { limit: 16.0, trouble: Trouble::Quarter, ..BUCKET };
    println!("| Server | Seconds | Goodput % | Refused % |\n|---|---|---|---|");
    for (name, scenario, excess, seconds, least_goodput, most_refused) in [
        ("no limit, 3% 503s", noisy(0.03, unlimited), 1.0, 60.0, 85.0, 0.0),
        ("no limit, 3% 503s", noisy(0.03, unlimited), 1.0, 600.0, 85.0, 0.0),
        ("no limit, 8% 503s", noisy(0.08, unlimited), 1.0, 60.0, 70.0, 0.0),
        ("no limit, 8% 503s", noisy(0.08, unlimited), 1.0, 600.0, 70.0, 0.0),
        ("limit with 503s", nginx, 5.0, 60.0, 95.0, 5.0),
        ("limit with 503s", nginx, 5.0, 600.0, 95.0, 5.0),
        ("limit with 503s, Retry-After", with_wait(nginx), 5.0, 60.0, 90.0, 3.0),
        ("4/s with 503s, Retry-After", with_wait(slow_nginx), 2.5, 60.0, 90.0, 3.0),
        // Waiting a second after every 33rd request leaves at most 61% of 20 requests a second.
        (
            "no limit, 3% 503s, Retry-After",
            with_wait(noisy(0.03, unlimited)),
            1.0,
            600.0,
            40.0,
            0.0,
        ),
        ("limit with 429s, 3% 503s", noisy(0.03, BUCKET), 5.0, 60.0, 85.0, 3.0),
        ("16/s, 4/s for the middle third", falling, 3.0, 60.0, 80.0, 5.0),
    ] {
        let (mean, _) = mean_and_worst(scenario, excess, seconds);
        println!("| {name} | {seconds} | {:.0} | {:.1} |", mean.goodput, mean.refused);
        assert!(mean.goodput >= least_goodput && mean.refused <= most_refused, "{name}: {mean:?}");
    }
}
