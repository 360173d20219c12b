use proptest::prelude::*;

use super::*;

fn flood(rate: Rate, records: u64) -> Run {
    let mut run = Run::new(rules(rate));
    run.read(ms(0), &lines("", 0..records));
    run
}

#[test]
fn record_k_leaves_at_k_over_the_rate() {
    for (rate, records, gap) in [
        (per_second(2), 6, 500),
        (per(10, Unit::Records, SECOND * 60), 10, 6000),
        (per(1, Unit::Records, SECOND * 2), 3, 2000),
        (per_second(500), 5001, 2),
    ] {
        let mut run = flood(rate, records);
        assert_eq!(
            run.finish().milliseconds(),
            (0..records as i64).map(|k| k * gap).collect::<Vec<_>>()
        );
        assert_eq!(run.writes as u64, records);
        assert_eq!(run.now, run.sent.last().unwrap().0, "it ends with the last record");
    }
}

#[test]
fn above_a_thousand_a_second_records_share_writes_and_are_never_early() {
    for (rate, writes) in [(1500, 1501), (100_000, 2001)] {
        let mut run = flood(per_second(rate), 2 * rate + 1);
        assert_eq!((run.finish().now, run.writes), (ms(2000), writes));
        for (k, &(time, _)) in run.sent.iter().enumerate() {
            assert!(time >= ms(0) + per_second(rate).time_for(k as u64));
        }
    }
}

#[test]
fn an_empty_bucket_earns_no_credit() {
    let mut run = Run::new(rules(per_second(5)));
    run.read(ms(0), "first\n").read(ms(3000), &lines("", 0..4)).finish();
    assert_eq!(run.milliseconds(), [0, 3000, 3200, 3400, 3600]);
}

#[test]
fn a_slow_read_of_a_file_is_lateness_and_not_an_empty_bucket() {
    let mut run = Run::new(Rules { input_is_complete: true, ..rules(per_second(1)) });
    run.read(ms(0), "a\n").read(ms(1030), "b\nc\n").read(ms(9000), "d\ne\n").finish();
    assert_eq!(run.milliseconds(), [0, 1030, 2000, 9000, 10_000]);
}

#[test]
fn a_stall_restarts_the_schedule() {
    let mut asleep = flood(per_second(20), 5);
    asleep.late_wake_ups = [Duration::ZERO, SECOND * 3].into();
    assert_eq!(asleep.finish().milliseconds(), [0, 50, 3100, 3150, 3200]);

    let mut blocked = flood(per_second(20), 5);
    blocked.slow_writes = [Duration::ZERO, Duration::ZERO, SECOND * 3].into();
    assert_eq!(blocked.finish().milliseconds(), [0, 50, 3100, 3150, 3200]);
}

#[test]
fn short_lateness_is_repaid_at_five_percent() {
    let mut run = flood(per(1, Unit::Records, Duration::from_millis(210)), 7);
    run.late_wake_ups = [Duration::from_millis(30)].into();
    assert_eq!(run.finish().milliseconds(), [0, 240, 440, 640, 840, 1050, 1260]);
}

#[test]
fn a_burst_is_exactly_its_size_after_quiet_time() {
    let mut run = Run::new(Rules { pacer: Pacer::new(per_second(10), 5), ..rules(per_second(10)) });
    run.read(ms(0), &lines("", 0..5)).read(ms(2000), &lines("", 0..7)).finish();
    assert_eq!(run.milliseconds(), [0, 0, 0, 0, 0, 2000, 2000, 2000, 2000, 2000, 2100, 2200]);
}

#[test]
fn a_slow_byte_rate_sends_single_bytes() {
    let mut run =
        Run::new(Rules { framing: Framing::Stream, ..rules(per(100, Unit::Bytes, SECOND)) });
    run.read(ms(0), &"x".repeat(100)).finish();
    assert_eq!(run.milliseconds(), (0..100).map(|k| k * 10).collect::<Vec<_>>());
}

#[test]
fn under_a_byte_rate_a_line_leaves_when_the_one_before_is_paid_for() {
    let rate = per(10, Unit::Bytes, SECOND);
    let text = "123456789\n1\n1234\n1234\n";
    assert_eq!(
        Run::new(rules(rate)).read(ms(0), text).finish().milliseconds(),
        [0, 1000, 1200, 1700]
    );
    let mut bursting = Run::new(Rules { pacer: Pacer::new(rate, 15), ..rules(rate) });
    assert_eq!(bursting.read(ms(0), text).finish().milliseconds(), [0, 0, 200, 700]);
}

#[test]
fn after_a_hold_the_next_record_waits_one_interval() {
    let mut run = flood(per_second(10), 4);
    run.run_until(ms(150)).state.hold(ms(200));
    run.state.release(ms(2000));
    run.wakes_at = Some(ms(2000));
    assert_eq!(run.finish().milliseconds(), [0, 100, 2100, 2200]);
    assert_eq!(run.state.counts(run.now).held, Duration::from_millis(1800));
}

#[test]
fn a_job_needs_a_slot_and_then_a_turn() {
    let mut run = Run::new(Rules { job_slots: 2.try_into().ok(), ..rules(per_second(10)) });
    run.read(ms(0), &lines("", 0..4)).run_until(ms(1000));
    for _ in 0..2 {
        run.state.end_job(JobEnd::Succeeded, ms(1000));
    }
    run.wakes_at = Some(ms(1000));
    assert_eq!(run.run_until(ms(2000)).milliseconds(), [0, 100, 1000, 1100]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_pattern_of_arrivals_and_delays_makes_a_clump(
        rate in arbitrary::rate(), burst in arbitrary::burst(), reads in arbitrary::reads(),
        late_wake_ups in arbitrary::delays(), slow_writes in arbitrary::delays(),
    ) {
        let pacer = Pacer::new(rate, burst);
        let mut run = Run { late_wake_ups, slow_writes, ..Run::new(Rules { pacer, ..rules(rate) }) };
        for (at, text) in &reads {
            run.read(*at, text);
        }
        assert_paced(&run.finish().times_of(|_| true), pacer);
        let all: Vec<_> = reads.iter().flat_map(|(_, text)| text.lines()).collect();
        prop_assert_eq!(run.records(), all);
    }

    #[test]
    fn late_wake_ups_make_no_record_early_and_leave_no_drift(
        rate in 1..3000u64, late in prop::collection::vec(0..40_000u64, 0..2), jitter in 0..120u64,
    ) {
        let (rate, records) = (per_second(rate), 2 * rate + 30);
        let mut run = flood(rate, records);
        let lateness = late.into_iter().chain((0..records).map(|_| jitter));
        run.late_wake_ups = lateness.map(Duration::from_micros).collect();
        for (k, &(time, _)) in run.finish().sent.iter().enumerate() {
            prop_assert!(time >= ms(0) + rate.time_for(k as u64));
        }
        prop_assert!(run.now <= ms(0) + rate.time_for(records - 1) + Duration::from_micros(jitter + 1));
    }
}
