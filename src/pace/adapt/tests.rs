use super::*;
use crate::pace::tests::{SECOND, ms, per_second};

const REFUSAL: Reply = Reply::Refusal { retry_after: None };

fn retry_after(seconds: u32) -> Reply {
    Reply::Refusal { retry_after: Some(SECOND * seconds) }
}

fn record(controller: &mut Controller, reply: Reply, started: Time) {
    controller.record_outcome(reply, started, started + Duration::from_millis(10), per_second(100));
}

fn refused_with(reply: Reply) -> Controller {
    let mut controller = Controller::new(ms(0));
    record(&mut controller, reply, ms(0));
    controller
}

/// Starts the next try as soon as it is allowed, ends it with `reply`, and returns its start time.
fn next_try(controller: &mut Controller, reply: Reply) -> Time {
    let started = controller.deadline();
    controller.charge(started);
    record(controller, reply, started);
    started
}

#[test]
fn probes_go_at_doubling_gaps_of_up_to_a_minute() {
    let mut controller = refused_with(REFUSAL);
    let starts = [(); 10].map(|()| next_try(&mut controller, REFUSAL));
    let gaps: Vec<_> = starts.windows(2).map(|pair| pair[1].since(pair[0]).as_millis()).collect();
    assert_eq!(gaps, [600, 1_200, 2_400, 4_800, 9_600, 19_200, 38_400, 60_000, 60_000]);
}

#[test]
fn only_the_success_of_a_probe_ends_a_pause() {
    let mut controller = refused_with(REFUSAL);
    record(&mut controller, Reply::Success, ms(5));
    next_try(&mut controller, Reply::Failure);
    assert!(controller.is_paused());
    next_try(&mut controller, Reply::Success);
    assert!(!controller.is_paused());
}

#[test]
fn a_probe_runs_alone_until_it_seems_lost() {
    let mut controller = refused_with(REFUSAL);
    controller.charge(ms(300));
    record(&mut controller, REFUSAL, ms(5));
    assert_eq!(controller.deadline(), ms(60_300));
}

#[test]
fn nothing_starts_before_any_retry_after_is_over() {
    let mut controller = refused_with(retry_after(7));
    assert_eq!(controller.deadline(), ms(7_010));
    next_try(&mut controller, Reply::Success);
    controller.record_outcome(retry_after(90), ms(5), ms(8_000), per_second(100));
    assert_eq!(controller.deadline(), ms(98_000));
    assert_eq!(refused_with(retry_after(0)).deadline(), refused_with(REFUSAL).deadline());
}

#[test]
fn a_retry_after_counts_for_two_days_at_most() {
    assert_eq!(refused_with(retry_after(1_798_900_000)).deadline(), ms(2 * 86_400_000 + 10));
}

#[test]
fn old_refusals_and_other_failures_leave_the_rate_alone() {
    let mut controller = refused_with(REFUSAL);
    next_try(&mut controller, Reply::Success);
    let rate = controller.rate;
    record(&mut controller, REFUSAL, ms(5));
    for _ in 0..100 {
        next_try(&mut controller, Reply::Failure);
    }
    assert_eq!((controller.rate, controller.is_paused()), (rate, false));
}

#[test]
fn without_more_refusals_the_rate_returns_to_the_ceiling() {
    let mut controller = refused_with(REFUSAL);
    next_try(&mut controller, Reply::Success);
    assert!(controller.rate(per_second(100)).is_some());
    while next_try(&mut controller, Reply::Success) < ms(10_000) {}
    assert_eq!(controller.rate(per_second(100)), None);
}

#[test]
fn two_refusals_at_the_very_start_do_not_keep_the_rate_low() {
    let mut controller = refused_with(REFUSAL);
    for reply in [REFUSAL, Reply::Success, REFUSAL, REFUSAL, Reply::Success] {
        next_try(&mut controller, reply);
    }
    while next_try(&mut controller, Reply::Success) < ms(20_000) {}
    assert_eq!(controller.rate(per_second(100)), None);
}

#[test]
fn only_the_reply_that_ends_a_pause_says_so() {
    let mut controller = refused_with(REFUSAL);
    let probe = controller.deadline();
    controller.charge(probe);
    assert!(controller.record_outcome(Reply::Success, probe, probe, per_second(100)));
    assert!(!controller.record_outcome(REFUSAL, ms(1), probe, per_second(100)));
}

#[test]
fn a_single_503_with_a_retry_after_starts_a_pause() {
    let controller = refused_with(Reply::Unavailable { retry_after: Some(SECOND) });
    assert_eq!((controller.deadline(), controller.is_paused()), (ms(1_010), true));
}

#[test]
fn a_single_bare_503_delays_nothing_but_a_bunch_starts_a_pause() {
    let mut controller = refused_with(Reply::Unavailable { retry_after: None });
    assert_eq!((controller.deadline(), controller.is_paused()), (ms(10), false));
    for _ in 0..3 {
        next_try(&mut controller, Reply::Unavailable { retry_after: None });
    }
    assert!(controller.is_paused());
}

#[test]
fn a_deferral_delays_the_next_try_but_does_not_lower_the_rate() {
    let rate_found = |deferral: Duration| {
        let mut controller = Controller::new(ms(0));
        let mut started = ms(0);
        for number in 0..100 {
            if number == 50 {
                controller.defer(started + deferral);
                started = controller.deadline();
            }
            controller.charge(started);
            record(&mut controller, if number < 99 { Reply::Success } else { REFUSAL }, started);
            started = started + Duration::from_millis(100);
        }
        next_try(&mut controller, Reply::Success);
        controller.rate
    };
    assert_eq!(rate_found(SECOND * 8), rate_found(Duration::ZERO));
}
