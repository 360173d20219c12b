//! Runs that share a byte rate and send lines of uneven lengths, and runs that wake up late.

use proptest::prelude::*;

use super::*;
use crate::pace::tests::seeded;

/// The round trip to a bucket in a file.
const IN_FILE: Duration = Duration::ZERO;

fn bytes_per_second(bytes: u64) -> Rate {
    per(bytes, Unit::Bytes, SECOND)
}

fn sending(rate: Rate, round_trip: Duration, lines: &[u64]) -> Run {
    Run::new(rate, round_trip).with(|run| run.lines = lines.to_vec())
}

#[test]
fn runs_do_not_send_their_long_lines_together() {
    let rate = bytes_per_second(1000);
    let mut network = Network::new([(); 4].map(|()| sending(rate, IN_FILE, &[2, 1000])));
    let (used, _) = network.run_until(ms(40_000)).shares(rate, ms(0), ms(40_000));
    assert!(network.lead(rate) <= MS && used > 0.97, "{:?}, {used}", network.lead(rate));
}

#[test]
fn uneven_lines_reach_97_percent_of_a_byte_rate() {
    let mut random = fastrand::Rng::with_seed(1);
    let scattered: Vec<_> = (0..997).map(|_| random.u64(2..=1000)).collect();
    let rarely_long: Vec<_> = [vec![80; 40], vec![4000]].concat();
    for (bytes, seconds) in [(10_000, 20), (100_000, 4), (1_000_000, 2), (10_000_000, 1)] {
        for (shape, lines) in [&scattered[..], &[2, 1000], &rarely_long].into_iter().enumerate() {
            for distances in [&[IN_FILE][..], &[NEAR, 30 * MS], &[30 * MS]] {
                for runs in [2, 8, 32] {
                    let (rate, end) = (bytes_per_second(bytes), ms(1000 + 1000 * seconds));
                    let run = |&round_trip| sending(rate, round_trip, lines);
                    let mut network = Network::new(distances.iter().cycle().take(runs).map(run));
                    let (used, least) = network.run_until(end).shares(rate, ms(1000), end);
                    let case = format!("{runs} runs at {rate}, {distances:?}, shape {shape}");
                    // One long line can be a third of what a run gets to send in this time.
                    assert!(used >= 0.97 && least > 0.4, "{case}: {used}, {least}");
                }
            }
        }
    }
}

/// With keys or a command, the run knows the size of only its next line when it asks for a lease.
#[test]
fn far_runs_keep_most_of_the_rate_when_they_see_few_lines() {
    let (rate, mut random) = (bytes_per_second(100_000), fastrand::Rng::with_seed(1));
    let lines: Vec<_> = (0..997).map(|_| random.u64(2..=1000)).collect();
    for (runs, read_size, expected) in [(1, 64 << 10, 0.99), (1, 1, 0.99), (2, 1, 0.9)] {
        let run = |_| sending(rate, 30 * MS, &lines).with(|run| run.read_size = read_size);
        let mut network = Network::new((0..runs).map(run));
        let (used, _) = network.run_until(ms(5000)).shares(rate, ms(1000), ms(5000));
        assert!(used > expected, "{runs} runs that read {read_size} bytes at a time: {used}");
    }
}

/// On a busy core, a few wake-ups in a hundred are late by some milliseconds.
#[test]
fn late_runs_rarely_leave_a_gap_of_less_than_half_an_interval() {
    let (rate, mut random) = (per_second(500), fastrand::Rng::with_seed(1));
    let mut network = Network::new([(); 3].map(|()| Run::new(rate, IN_FILE)));
    let mut delay = || if random.u8(..100) < 2 { random.u64(500..4000) } else { 50 };
    network.jitter = (0..9973).map(|_| Duration::from_micros(delay())).collect();
    let (used, _) = network.run_until(ms(20_000)).shares(rate, ms(0), ms(20_000));
    let times = network.times();
    let short_gaps = times.windows(2).filter(|pair| pair[1].since(pair[0]) < MS).count();
    assert!(short_gaps * 200 < times.len() && used > 0.95, "{short_gaps} short gaps, {used}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, ..seeded() })]

    /// The pacer itself may put a millisecond's worth of bytes into one write, and a late run may
    /// crowd the next run by half the time of a line, but by at least 1 ms and at most 20 ms.
    #[test]
    fn the_merged_output_is_never_more_than_one_write_ahead(
        runs in prop::collection::vec(
            (0..100u32, any::<bool>(), prop::collection::vec(prop_oneof![1..100u64, 1..4000u64], 1..9)),
            2..=32,
        ),
        is_in_redis: bool, sees_one_line: bool,
        bytes in prop_oneof![1000..20_000u64, 20_000..3_000_000u64],
        delays in prop::collection::vec(0..500u64, 1..30),
    ) {
        let rate = bytes_per_second(bytes);
        let mut network = Network::new(runs.iter().map(|(milliseconds, is_far, lines)| {
            let in_redis = if *is_far { *milliseconds * MS } else { NEAR };
            sending(rate, if is_in_redis { in_redis } else { IN_FILE }, lines)
                .with(|run| run.read_size = if sees_one_line { 1 } else { run.read_size })
        }));
        network.jitter = delays.into_iter().map(Duration::from_micros).collect();
        let longest = runs.iter().flat_map(|run| run.2.clone()).max().unwrap();
        let crowding = (rate.time_for(longest) / 2).clamp(MS, 20 * MS);
        let lead = network.run_until(ms(2000)).lead(rate);
        prop_assert!(lead <= MS + crowding, "{lead:?}");
        prop_assert!(!network.merged().is_empty());
    }
}
