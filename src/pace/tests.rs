use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

pub const SECOND: Duration = Duration::from_secs(1);

/// Returns a property-test configuration with a fixed seed, which writes no regression files.
pub fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

pub fn per(amount: u64, unit: Unit, period: Duration) -> Rate {
    Rate::new(unit, amount.into(), period.as_nanos()).unwrap()
}

pub fn per_second(records: u64) -> Rate {
    per(records, Unit::Records, SECOND)
}

pub fn ms(milliseconds: u64) -> Time {
    Time(0) + Duration::from_millis(milliseconds)
}

#[test]
fn a_rate_is_not_rounded_to_whole_nanoseconds() {
    let (pacer, mut schedule) = (Pacer::new(per_second(300_000_000), 1), Schedule::UNUSED);
    let mut sent = 0;
    for now in (0..=1000).map(ms) {
        let allowed = pacer.allowance(schedule, ms(0), now);
        pacer.charge(&mut schedule, allowed, ms(0), now);
        sent += allowed;
    }
    assert_eq!(sent, 300_000_001);
}

#[test]
fn a_rate_is_shown_as_it_would_be_typed() {
    for (rate, shown) in [
        (per_second(10), "10/s"),
        (per(100, Unit::Records, SECOND * 60), "100/min"),
        (per(1, Unit::Records, SECOND * 7), "1/7s"),
        (per(64_000, Unit::Bytes, SECOND), "64kB/s"),
        (per(8 << 20, Unit::Bytes, SECOND), "8MiB/s"),
        (per(3 << 19, Unit::Bytes, SECOND), "1.5MiB/s"),
        (per(1001, Unit::Bytes, SECOND), "1001B/s"),
        (per(1 << 30, Unit::Bytes, SECOND * 60), "1GiB/min"),
        (per(10, Unit::Records, SECOND * 7), "10/7s"),
    ] {
        assert_eq!(rate.to_string(), shown);
    }
}

#[test]
fn a_delay_that_every_step_shares_is_not_lateness() {
    let mut lateness = Lateness::new(SECOND);
    let usual = Duration::from_millis(8);
    assert_eq!([usual; 3].map(|taken| lateness.of(taken)), [Duration::ZERO; 3]);
    assert!(lateness.of(usual * 10) > usual * 8);
    assert!(lateness.of(usual * 10) > usual * 8);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_turn_is_refused_just_before_its_deadline_and_allowed_at_it(
        amount in 1..1_000_000_000u64, seconds in 1..100_000u32, burst in 1..50u64, cost in 50..5000u64,
    ) {
        let rate = per(amount, Unit::Bytes, SECOND * seconds);
        let (pacer, mut schedule) = (Pacer::new(rate, burst), Schedule::UNUSED);
        pacer.charge(&mut schedule, cost, ms(0), ms(0));
        let deadline = pacer.deadline(schedule, Demand::single(1, ms(0)), ms(0));
        prop_assert_eq!(deadline, ms(0) + rate.time_for(cost - burst + 1));
        prop_assert_eq!(pacer.allowance(schedule, ms(0), Time(deadline.0 - 1)), 0);
        prop_assert!(pacer.allowance(schedule, ms(0), deadline) >= 1);
    }

    #[test]
    fn no_valid_rate_overflows_the_arithmetic(
        amount in any::<u128>(), shift in 0..128u32, period in any::<u128>(), period_shift in 0..128u32,
        burst in 1..=MAX_AMOUNT, now in 0..i64::MAX / 2,
    ) {
        if let Ok(rate) = Rate::new(Unit::Bytes, amount >> shift, period >> period_shift) {
            let (pacer, mut schedule, now) = (Pacer::new(rate, burst), Schedule::UNUSED, Time(now));
            prop_assert_eq!(pacer.allowance(schedule, now, now), burst);
            pacer.charge(&mut schedule, MAX_AMOUNT, now, now);
            prop_assert!(pacer.deadline(schedule, Demand::single(1, now), now) > now);
            prop_assert!(pacer.forgettable_at(schedule) > now);
        }
    }
}
