use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::pace::MAX_AMOUNT;
use crate::pace::tests::{SECOND, ms, seeded};

const ONE: Cost = Cost::whole(1);

fn quota(amount: u64, seconds: u32) -> Quota {
    Quota { amount: Cost::whole(amount), window: SECOND * seconds }
}

fn through_a_store(usage: &Usage) -> Usage {
    serde_json::from_str(&serde_json::to_string(usage).unwrap()).unwrap()
}

#[test]
fn a_record_waits_for_the_window_and_its_margin() {
    for (seconds, expiry) in [(1, 1_050), (120, 121_200), (86_400, 86_402_000)] {
        let (quota, mut usage) = (quota(2, seconds), Usage::default());
        for now in [ms(0), ms(10)] {
            assert_eq!(quota.deadline(&usage, ONE), Time::LONG_AGO);
            quota.charge(&mut usage, ONE, now, now);
        }
        assert_eq!(quota.deadline(&usage, ONE), ms(expiry));
        assert_eq!(quota.deadline(&usage, Cost::whole(2)), ms(expiry + 10));
        assert_eq!(quota.deadline(&usage, Cost::whole(3)), Time::NEVER);
        assert_eq!(quota.forgettable_at(&usage), ms(expiry + 10));
    }
}

#[test]
fn a_refund_gives_back_only_what_still_counts() {
    let (quota, mut usage) = (quota(10, 1), Usage::default());
    quota.charge(&mut usage, Cost::whole(8), ms(0), ms(100));
    quota.refund(&mut usage, Cost::whole(3), ms(100), ms(100));
    assert_eq!(quota.room(&usage, ms(100)), Cost::whole(5));
    quota.charge(&mut usage, Cost::whole(10), ms(2_000), ms(2_000));
    quota.refund(&mut usage, Cost::whole(5), ms(2_000), ms(100));
    assert_eq!(quota.room(&usage, ms(2_000)), Cost::ZERO);
}

#[test]
fn of_two_views_the_greater_use_counts_at_any_time() {
    let (quota, mut early, mut late) = (quota(10, 1), Usage::default(), Usage::default());
    quota.charge(&mut early, Cost::whole(8), ms(0), ms(0));
    quota.charge(&mut late, Cost::whole(2), ms(0), ms(0));
    quota.charge(&mut late, Cost::whole(3), ms(500), ms(500));
    early.merge(&late);
    assert_eq!([600, 1_100, 1_600].map(|now| quota.room(&early, ms(now)).floor()), [2, 7, 10]);
}

#[test]
fn usage_moves_to_another_clock() {
    let (quota, mut usage) = (quota(1, 1), Usage::default());
    quota.charge(&mut usage, ONE, ms(500), ms(500));
    usage.rebase(ms(600), ms(9_000));
    assert_eq!(quota.deadline(&usage, ONE), ms(9_950));
}

#[test]
fn a_backlog_takes_little_longer_than_with_exact_times() {
    for (amount, speed, stored) in [100, 1_000].into_iter().flat_map(|amount| {
        [1.0, 1.05, 1.2, 2.0, 50.0]
            .into_iter()
            .flat_map(move |speed| [false, true].map(|stored| (amount, speed, stored)))
    }) {
        let (quota, mut usage, mut now) = (quota(amount, 60), Usage::default(), ms(0));
        let gap = quota.window.div_f64(amount as f64 * speed);
        for _ in 0..amount * 5 {
            now = (now + gap).max(quota.deadline(&usage, ONE));
            quota.charge(&mut usage, ONE, now, now);
            usage = if stored { through_a_store(&usage) } else { usage };
        }
        let ideal = quota.window * 4 + gap * amount as u32;
        let ratio = now.since(ms(0)).div_duration_f64(ideal);
        assert!(ratio < 1.035, "{amount} at {speed} times the quota's rate: {ratio}");
    }
}

#[test]
fn eight_quotas_are_stored_in_3_kb() {
    let (quota, mut usage) = (quota(MAX_AMOUNT, 31_000_000), Usage::default());
    let cost = Cost::whole(MAX_AMOUNT / 1_000) + Cost::parse("0.123456789").unwrap();
    for now in (0..999).map(|step| Time(i64::MAX / 2) + quota.window / 1_000 * step) {
        quota.charge(&mut usage, cost, now, now);
    }
    assert!(serde_json::to_string(&vec![(quota, usage); 8]).unwrap().len() < 3_300);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

    /// Each step is a request by some run: after a gap or a stall, it leases a cost for a moment
    /// up to 100 ms ahead, so departures are not in the order of their charges.
    #[test]
    fn no_window_holds_more_than_the_amount(
        amount in 1..400u64, window_ms in 1..20_000u64, largest in 1..3_000u128, stored: bool,
        steps in vec((prop_oneof![40 => 0..30u64, 1 => 0..9_000u64], 0..100u64, 0..=1_000u128), 400),
    ) {
        let quota = Quota { amount: Cost::whole(amount), window: Duration::from_millis(window_ms) };
        let (mut usage, mut now, mut left) = (Usage::default(), ms(0), Vec::new());
        for (gap, ahead, size) in steps {
            let cost = Cost(largest * size * 1_000).min(quota.amount);
            now = now + Duration::from_micros(gap * 997);
            let deadline = quota.deadline(&usage, cost);
            if deadline > now {
                prop_assert!(quota.room(&usage, Time(deadline.0 - 1)) < cost);
                now = deadline;
            }
            prop_assert!(quota.room(&usage, now) >= cost);
            let by = now + Duration::from_millis(ahead);
            quota.charge(&mut usage, cost, now, by);
            left.push((if size % 2 == 0 { now } else { by }, cost));
            usage = if stored { through_a_store(&usage) } else { usage };
            prop_assert!(usage.slices.len() <= MOST_SLICES);
        }
        for &(start, _) in &left {
            let within = left.iter().filter(|(time, _)| (start..quota.expiry(start)).contains(time));
            prop_assert!(within.map(|&(_, cost)| cost).sum::<Cost>() <= quota.amount);
        }
    }
}
