//! Runs at any distance from the store keep the shared rate, get equal shares, and stay within
//! quotas.

use proptest::prelude::*;

use super::*;
use crate::pace::tests::seeded;

fn rates() -> [Rate; 3] {
    [per_second(50), per_second(10_000), per(5_000_000, Unit::Bytes, SECOND)]
}

fn network(rate: Rate, round_trips: impl IntoIterator<Item = Duration>) -> Network {
    Network::new(round_trips.into_iter().map(|round_trip| Run::new(rate, round_trip)))
}

#[test]
fn the_rate_holds_at_any_round_trip() {
    for rate in rates() {
        for round_trip in [Duration::ZERO, NEAR, MS, 3 * MS, 30 * MS, 100 * MS, 300 * MS] {
            let mut network = network(rate, [round_trip]);
            let (used, _) = network.run_until(ms(4000)).shares(rate, ms(1000), ms(4000));
            assert!((0.99..1.007).contains(&used), "{rate} at {round_trip:?}: {used}");
            assert!(network.burst(rate) <= MS * 6 / 5, "{rate} at {round_trip:?}");
        }
    }
}

#[test]
fn near_and_far_runs_get_equal_shares() {
    let (far, farther) = (30 * MS, 100 * MS);
    let mixes = [vec![NEAR, far], vec![NEAR, MS, far, farther], vec![far; 32], vec![NEAR; 32]];
    let crowd = [vec![NEAR; 15], vec![farther]].concat();
    for rate in rates() {
        for round_trips in mixes.iter().chain([&crowd]) {
            let mut network = network(rate, round_trips.clone());
            let (used, least) = network.run_until(ms(12_000)).shares(rate, ms(1000), ms(12_000));
            let case = format!("{rate} at {round_trips:?}: {used}, {least}");
            assert!((0.98..1.004).contains(&used) && least > 0.9, "{case}");
            assert!(network.burst(rate) <= MS * 5 / 2, "{case}: {:?}", network.burst(rate));
        }
    }
}

#[test]
fn five_hundred_runs_take_turns_in_order() {
    // A run may book at most one second ahead. Here one turn for every run takes longer than that,
    // so the runs have to queue.
    let rate = per_second(400);
    let mut network = network(rate, [NEAR, 30 * MS].repeat(250));
    let (used, least) = network.run_until(ms(15_000)).shares(rate, ms(1500), ms(15_000));
    assert!(used > 0.98 && least > 0.9, "{used}, {least}");
}

#[test]
fn slow_turns_go_round() {
    let rate = per(1, Unit::Records, SECOND * 3);
    let mut network = network(rate, [NEAR, 100 * MS, NEAR, 30 * MS, 200 * MS]);
    network.run_until(ms(59_000));
    assert!(network.runs.iter().all(|run| (3..=5).contains(&run.sent.len())));
}

#[test]
fn a_run_that_wakes_late_crowds_the_next_by_20_ms_at_most() {
    for late in [4, 19, 60] {
        let rate = per_second(1000);
        let mut network = network(rate, [Duration::ZERO; 8]);
        network.jitter = [vec![Duration::from_micros(30); 5000], vec![late * MS]].concat();
        let (used, least) = network.run_until(ms(8000)).shares(rate, ms(0), ms(8000));
        assert!(used > 0.99 && least > 0.95, "{used}, {least}");
        assert!(network.burst(rate) <= 20 * MS);
    }
}

#[test]
fn one_late_job_does_not_make_the_next_ones_late() {
    let rate = per_second(200);
    let mut network = Network::new([Run::new(rate, NEAR).with(|run| run.job = Some(MS))]);
    network.jitter = [vec![40 * MS], vec![Duration::ZERO; 999]].concat();
    network.jitter.rotate_right(10);
    assert!(network.run_until(ms(1000)).shares(rate, ms(200), ms(1000)).0 > 0.99);
}

#[test]
fn runs_that_always_wake_very_late_still_get_turns() {
    let rate = per_second(100);
    let mut network = network(rate, [NEAR, 30 * MS].repeat(20));
    network.jitter = [130, 210, 170].map(|late| late * MS).into();
    network.run_until(ms(10_000));
    assert!(network.runs.iter().all(|run| run.sent.len() >= 2));
    assert!(network.merged().len() <= 1000);
}

#[test]
fn a_crowd_is_back_in_order_soon_after_an_overload() {
    let rate = per_second(500);
    let mut network = network(rate, [Duration::ZERO; 200]);
    let calm = network.jitter.clone();
    network.run_until(ms(500)).jitter = [300, 1100, 700].map(|late| late * MS).into();
    network.run_until(ms(2500)).jitter = calm;
    let (used, least) = network.run_until(ms(7000)).shares(rate, ms(5000), ms(7000));
    assert!(used > 0.99 && least > 0.75, "{used}, {least}");
}

#[test]
fn a_slow_turn_that_is_late_moves_the_next_by_as_much() {
    let mut network = network(per(1, Unit::Records, 10 * SECOND), [Duration::ZERO]);
    network.run_until(ms(8500)).jitter = vec![3 * SECOND];
    network.run_until(ms(10_500)).jitter = vec![Duration::ZERO];
    let times = network.run_until(ms(30_000)).times();
    assert!(times[1] > ms(11_000) && times[2].since(times[1]) == 10 * SECOND, "{times:?}");
}

#[test]
fn records_longer_than_a_lease_keep_the_rate() {
    let rate = per(1_000_000, Unit::Bytes, SECOND);
    for round_trip in [NEAR, 30 * MS] {
        let run = |record| Run::new(rate, round_trip).with(|run| run.record = record);
        let mut network = Network::new([700, 1300, 90_000].map(run));
        let (used, _) = network.run_until(ms(10_000)).shares(rate, ms(0), ms(10_000));
        assert!((0.96..1.01).contains(&used), "{round_trip:?}: {used}");
    }
}

#[test]
fn a_run_with_slow_jobs_leaves_the_rest_to_others() {
    for (rate, round_trip) in [(50, NEAR), (1000, NEAR), (1000, 30 * MS)] {
        let rate = per_second(rate);
        let slow = Run::new(rate, round_trip).with(|run| run.job = Some(500 * MS));
        let mut network = Network::new([slow, Run::new(rate, NEAR)]);
        let (used, _) = network.run_until(ms(10_000)).shares(rate, ms(4000), ms(10_000));
        assert!(used > 0.95 && network.runs[0].sent.len() > 15, "{rate} {round_trip:?}: {used}");
    }
}

#[test]
fn killed_runs_leave_at_most_a_second_behind() {
    let rate = per_second(10);
    let victim = || Run::new(rate, NEAR).with(|run| run.dies_at = ms(3000));
    let heir = Run::new(rate, NEAR).with(|run| run.ready_at = ms(3000));
    let mut network = Network::new([heir].into_iter().chain((0..100).map(|_| victim())));
    assert!(network.run_until(ms(6000)).runs[0].units_between(ms(3000), ms(6000)) >= 18);
}

#[test]
fn a_killed_run_wastes_no_more_of_a_quota_than_two_leases() {
    let run = || Run::new(per_second(100), NEAR).with_quota(500, 3600 * SECOND, 1);
    let mut network = Network::new([run().with(|run| run.dies_at = ms(1000)), run()]);
    let sent = network.run_until(ms(9000)).fullest(3600 * SECOND);
    assert!((496..=500).contains(&sent), "{sent}");
}

#[test]
fn waiting_is_not_charged_for() {
    let run = |dies_at| Run::new(hourly(), NEAR).with(|run| run.dies_at = dies_at);
    let mut network = Network::new([ms(2000); 10].map(run));
    let status = network.run_until(ms(4000)).status();
    assert!(status["turns"] == 1 && status["waiting"] == 0, "{status}");
    assert_eq!(status["next_turn_s"].as_f64().unwrap().round(), 3596.0);
}

#[test]
fn each_turn_costs_the_interval_of_the_run_that_takes_it() {
    let run = |(rate, ready_at)| {
        let run = Run::new(per_second(rate), Duration::ZERO);
        run.with(|run| (run.left, run.ready_at) = (1, ms(ready_at)))
    };
    let mut network = Network::new([(2, 0), (10, 1), (2, 2)].map(run));
    network.jitter = vec![Duration::ZERO];
    assert_eq!(network.run_until(ms(1000)).times(), [0, 500, 600].map(ms));
}

#[test]
fn a_burst_is_shared() {
    for round_trip in [NEAR, 30 * MS] {
        let pacer = Pacer::new(per_second(10), 5);
        let mut network = Network::new([(); 2].map(|()| Run::bursting(pacer, round_trip)));
        let end = ms(1050) + round_trip * 2;
        network.run_until(end);
        assert_eq!(network.merged().iter().map(|(_, units)| units).sum::<u64>(), 15);
    }
}

#[test]
fn a_quota_is_used_to_the_full_by_all() {
    for round_trips in [[NEAR; 2], [NEAR, 30 * MS], [100 * MS; 2]] {
        let run = |round_trip| Run::new(per_second(100), round_trip).with_quota(20, SECOND, 1);
        let mut network = Network::new(round_trips.map(run));
        let (used, least) = network.run_until(ms(20_500)).shares(per_second(20), ms(0), ms(20_500));
        assert!(used > 0.85 && least > 0.25, "{round_trips:?}: {used}, {least}");
    }
}

#[test]
fn uneven_costs_keep_the_rate() {
    let rate = per_second(200);
    for round_trips in [vec![NEAR], vec![NEAR, NEAR], vec![NEAR, 30 * MS], vec![100 * MS]] {
        let costs = [3, 1, 90, 10, 1, 1, 90, 90, 3, 10].map(Cost::whole);
        let run = |&trip| Run::new(rate, trip).with_quota(200_000, 60 * SECOND, 1);
        let runs = round_trips.iter().map(run).map(|it| it.with(|it| it.next_costs = costs.into()));
        let (used, _) = Network::new(runs).run_until(ms(8000)).shares(rate, ms(3000), ms(8000));
        assert!(used > 0.95, "{round_trips:?}: {used}");
    }
}

#[test]
fn small_records_do_not_starve_a_large_one_of_quota() {
    let run = |cost| Run::new(per_second(100), NEAR).with_quota(100, SECOND, cost);
    let mut network = Network::new([1, 2, 90].map(run));
    assert!(network.run_until(ms(10_000)).runs.iter().all(|run| run.sent.len() >= 4));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

    #[test]
    fn no_window_holds_more_than_a_shared_quota(
        runs in prop::collection::vec((0..100u32, any::<bool>(), 1..40u64, 500..9000u64), 1..8),
        amount in 40..400u64, window in 200..1500u32, rate in 20..3000u64,
        loses_answers: bool, is_lost_at in 300..3000u64,
        delays in prop::collection::vec(prop_oneof![9 => 0..300u64, 1 => 0..200_000u64], 1..30),
    ) {
        let (rate, window) = (per_second(rate), window * MS);
        let mut network = Network::new(runs.iter().map(|&(trip, is_far, cost, dies_at)| {
            Run::new(rate, if is_far { trip * MS } else { NEAR })
                .with_quota(amount, window, cost)
                .with(|run| run.dies_at = ms(dies_at))
        }));
        network.jitter = delays.into_iter().map(Duration::from_micros).collect();
        network.loses_answers = loses_answers;
        // The store may lose its whole state, provided that every run lives long enough to restore
        // its usage.
        if runs.iter().all(|run| run.3 > is_lost_at + 1500) {
            network.run_until(ms(is_lost_at)).ledger = Ledger::new();
        }
        prop_assert!(network.run_until(ms(5000)).fullest(window) <= amount);
        prop_assert!(network.merged().len() as u64 <= rate.amount_in(5 * SECOND) + 1);
    }
}
