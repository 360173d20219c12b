//! Runs that find a server's limit together.

use std::cell::Cell;
use std::rc::Rc;

use super::network::Server;
use super::*;
use crate::pace::{Costs, Limit, Reply, Schedule};

/// Returns a server that allows `limit` tries per second with a burst of one second, and a counter
/// of the tries that it has accepted.
fn server(limit: u64) -> (Server, Rc<Cell<u64>>) {
    let (pacer, mut schedule) = (Pacer::new(per_second(limit), limit), Schedule::UNUSED);
    let accepted = Rc::new(Cell::new(0));
    let count = accepted.clone();
    let server = move |now| {
        let accepts = pacer.is_due(schedule, 1, now, now);
        pacer.charge(&mut schedule, accepts.into(), now, now);
        count.set(count.get() + u64::from(accepts));
        if accepts { Reply::Success } else { Reply::Refusal { retry_after: None } }
    };
    (Box::new(server), accepted)
}

#[test]
fn near_and_far_runs_find_the_limit_together() {
    // A run is refused several times while it first searches for the limit. At 5/s there are few
    // tries in total, so those refusals are a larger share.
    for (limit, most_refused) in [(5, 0.045), (20, 0.03), (50, 0.03)] {
        for round_trips in [[0, 0, 0], [0, 30, 30], [100, 100, 100]] {
            let (server, accepted) = server(limit);
            let runs = round_trips.map(|trip| Run::new(per_second(5 * limit), trip * MS));
            let mut network = Network::adapting_to(server, runs);
            let tries = network.run_until(ms(120_000)).merged().len() as f64;
            let goodput = accepted.get() as f64 / (120 * limit) as f64;
            let refused = 1.0 - accepted.get() as f64 / tries;
            let (_, least) = network.shares(per_second(limit), ms(0), ms(120_000));
            let case = format!("{limit}/s at {round_trips:?}: {goodput}, {refused}, {least}");

            assert!(goodput > 0.95 && refused < most_refused && least > 0.9, "{case}");
        }
    }
}

#[test]
fn one_probe_at_a_time_starts_among_all_runs() {
    let runs = [0, 0, 30, 100].map(|trip| Run::new(per_second(20), trip * MS));
    let refuse = |_| Reply::Refusal { retry_after: None };
    let mut network = Network::adapting_to(Box::new(refuse), runs);
    let probes: Vec<_> =
        network.run_until(ms(30_000)).times().into_iter().filter(|&at| at > ms(1000)).collect();
    let gaps: Vec<_> = probes.windows(2).map(|pair| pair[1].since(pair[0])).collect();
    assert!(gaps.len() >= 3 && gaps.windows(2).all(|it| it[1] > it[0].mul_f64(1.7)), "{gaps:?}");
}

#[test]
fn a_retry_after_holds_back_all_runs_and_outlasts_the_one_that_heard_it() {
    let mut replies = [Reply::Refusal { retry_after: Some(30 * SECOND) }].into_iter();
    let server = move |_| replies.next().unwrap_or(Reply::Success);
    let run = |ready_at| Run::new(per_second(20), 30 * MS).with(|run| run.ready_at = ms(ready_at));
    let runs = [run(0).with(|run| run.dies_at = ms(2000)), run(1000), run(5000)];
    let mut network = Network::adapting_to(Box::new(server), runs);
    assert!(network.run_until(ms(10_000)).status()["refused_for_s"].as_f64() > Some(20.0));
    let times = network.run_until(ms(40_000)).times();
    assert!(!times.iter().any(|at| (ms(500)..ms(30_000)).contains(at)), "{times:?}");
    assert!(network.runs[1..].iter().all(|run| run.sent.len() > 5));
}

#[test]
fn a_reset_forgets_the_adapted_rate() {
    let mut replies = [Reply::Refusal { retry_after: None }].into_iter();
    let server = move |_| replies.next().unwrap_or(Reply::Success);
    let runs = [(); 2].map(|()| Run::new(per_second(1000), NEAR));
    let mut network = Network::adapting_to(Box::new(server), runs);
    assert!(network.run_until(ms(1000)).status()["adapted_rate"].is_string());
    network.order(Order::Reset).run_until(ms(2000));
    assert!(network.status()["adapted_rate"].is_null());
    assert!(network.shares(per_second(1000), ms(1500), ms(2000)).0 > 0.95);
}

#[test]
fn a_clock_that_goes_back_does_not_hold_up_a_run_that_adapts() {
    let runs = [Run::new(per_second(100), NEAR)];
    let mut network = Network::adapting_to(Box::new(|_| Reply::Success), runs);
    network.run_until(ms(1000)).store_epoch = ms(5);
    assert!(network.run_until(ms(3000)).shares(per_second(100), ms(1500), ms(3000)).0 > 0.95);
}

/// The notice at the end of an `--adapt` pause states the new rate, so `pacer` must return that
/// rate before the store has been told of it.
#[test]
fn the_rate_that_a_run_has_found_is_its_own_at_once() {
    let mut client = LeaseClient::new(ClientSettings {
        adapts: true,
        ..ClientSettings::new(Pacer::new(per_second(50), 1))
    });
    client.record_outcome(Reply::Refusal { retry_after: None }, ms(0), ms(10));
    client.charge(1, &Costs::default(), ms(5000), ms(5000));
    assert!(client.record_outcome(Reply::Success, ms(5000), ms(5010)));
    assert!(client.pacer().rate().time_for(1) > 20 * MS);
}
