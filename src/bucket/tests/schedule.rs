//! When each record leaves.

use proptest::prelude::*;

use super::*;

fn flood(rate: Rate, records: u64) -> Rig {
    let mut rig = Rig::new(setup(rate));
    rig.read(ms(0), &lines("", 0..records));
    rig
}

#[test]
fn record_k_leaves_at_k_over_the_rate() {
    for (rate, records, gap) in [
        (per_second(2), 6, 500),
        (per(10, Unit::Records, SECOND * 60), 10, 6000),
        (per(1, Unit::Records, SECOND * 2), 3, 2000),
        (per_second(500), 5001, 2),
    ] {
        let mut rig = flood(rate, records);
        assert_eq!(
            rig.finish().milliseconds(),
            (0..records as i64).map(|k| k * gap).collect::<Vec<_>>()
        );
        assert_eq!(rig.writes as u64, records);
        assert_eq!(rig.now, rig.sent.last().unwrap().0, "it ends with the last record");
    }
}

#[test]
fn above_a_thousand_a_second_records_share_writes_and_are_never_early() {
    for (rate, writes) in [(1500, 1501), (100_000, 2001)] {
        let mut rig = flood(per_second(rate), 2 * rate + 1);
        assert_eq!((rig.finish().now, rig.writes), (ms(2000), writes));
        for (k, &(time, _)) in rig.sent.iter().enumerate() {
            assert!(time >= ms(0) + per_second(rate).time_for(k as u64));
        }
    }
}

#[test]
fn an_empty_bucket_earns_no_credit() {
    let mut rig = Rig::new(setup(per_second(5)));
    rig.read(ms(0), "first\n").read(ms(3000), &lines("", 0..4)).finish();
    assert_eq!(rig.milliseconds(), [0, 3000, 3200, 3400, 3600]);
}

#[test]
fn a_slow_read_of_a_file_is_lateness_and_not_an_empty_bucket() {
    let mut rig = Rig::new(Setup { input_is_complete: true, ..setup(per_second(1)) });
    rig.read(ms(0), "a\n").read(ms(1030), "b\nc\n").read(ms(9000), "d\ne\n").finish();
    assert_eq!(rig.milliseconds(), [0, 1030, 2000, 9000, 10_000]);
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
    let mut rig = flood(per(1, Unit::Records, Duration::from_millis(210)), 7);
    rig.late_wake_ups = [Duration::from_millis(30)].into();
    assert_eq!(rig.finish().milliseconds(), [0, 240, 440, 640, 840, 1050, 1260]);
}

#[test]
fn a_burst_is_exactly_its_size_after_quiet_time() {
    let mut rig = Rig::new(Setup { pacer: Pacer::new(per_second(10), 5), ..setup(per_second(10)) });
    rig.read(ms(0), &lines("", 0..5)).read(ms(2000), &lines("", 0..7)).finish();
    assert_eq!(rig.milliseconds(), [0, 0, 0, 0, 0, 2000, 2000, 2000, 2000, 2000, 2100, 2200]);
}

#[test]
fn a_slow_byte_rate_sends_single_bytes() {
    let mut rig =
        Rig::new(Setup { framing: Framing::Stream, ..setup(per(100, Unit::Bytes, SECOND)) });
    rig.read(ms(0), &"x".repeat(100)).finish();
    assert_eq!(rig.milliseconds(), (0..100).map(|k| k * 10).collect::<Vec<_>>());
}

#[test]
fn under_a_byte_rate_a_line_leaves_when_the_one_before_is_paid_for() {
    let rate = per(10, Unit::Bytes, SECOND);
    let text = "123456789\n1\n1234\n1234\n";
    assert_eq!(
        Rig::new(setup(rate)).read(ms(0), text).finish().milliseconds(),
        [0, 1000, 1200, 1700]
    );
    let mut bursting = Rig::new(Setup { pacer: Pacer::new(rate, 15), ..setup(rate) });
    assert_eq!(bursting.read(ms(0), text).finish().milliseconds(), [0, 0, 200, 700]);
}

#[test]
fn after_a_hold_the_next_record_waits_one_interval() {
    let mut rig = flood(per_second(10), 4);
    rig.run_until(ms(150)).outlet.behind_until = Some(ms(2000));
    assert_eq!(rig.finish().milliseconds(), [0, 100, 2100, 2200]);
    assert_eq!(rig.tally.counts().held, Duration::from_millis(1800));
}

#[test]
fn a_job_needs_a_slot_and_then_a_turn() {
    let mut rig = Rig::new(setup(per_second(10)));
    rig.outlet.slots = Some(2);
    rig.read(ms(0), &lines("", 0..4)).free_slots(ms(1000), 2);
    assert_eq!(rig.finish().milliseconds(), [0, 100, 1000, 1100]);
}

#[test]
fn a_record_that_is_put_back_goes_first_and_takes_a_turn() {
    for scope in [Scope::Everything, Scope::EachKey { total: None }] {
        let mut rig = Rig::new(Setup { scope, ..setup(per_second(10)) });
        rig.read(ms(0), &lines("k ", 0..3)).put_back(ms(150), "k again\n").finish();
        assert_eq!(rig.records(), ["k 0", "k 1", "k again", "k 2"]);
        assert_eq!(rig.milliseconds(), [0, 100, 200, 300]);

        let mut idle = Rig::new(Setup { scope, ..setup(per_second(10)) });
        idle.read(ms(0), "k 0\n").put_back(ms(50), "k again\n").finish();
        assert_eq!(idle.milliseconds(), [0, 100]);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_pattern_of_arrivals_and_delays_makes_a_clump(
        rate in arbitrary::rate(), burst in arbitrary::burst(), reads in arbitrary::reads(),
        late_wake_ups in arbitrary::delays(), slow_writes in arbitrary::delays(),
    ) {
        let pacer = Pacer::new(rate, burst);
        let mut rig = Rig::new(Setup { pacer, ..setup(rate) }).with_delays(late_wake_ups, slow_writes);
        for (at, text) in &reads {
            rig.read(*at, text);
        }
        assert_paced(&rig.finish().times_of(|_| true), pacer);
        let all: Vec<_> = reads.iter().flat_map(|(_, text)| text.lines()).collect();
        prop_assert_eq!(rig.records(), all);
    }

    #[test]
    fn each_rate_holds_from_when_it_is_set(
        before in arbitrary::rate(), after in arbitrary::rate(), at in 0..500u64, reads in arbitrary::reads(),
        overflow in arbitrary::overflow(), late_wake_ups in arbitrary::delays(),
    ) {
        let mut rig = Rig::new(Setup { overflow, ..setup(before) }).with_delays(late_wake_ups, [].into());
        let early = reads.partition_point(|(time, _)| *time < ms(at));
        let sent_before = rig.read_all(&reads[..early]).steer(ms(at), after).sent.len();
        let times = rig.read_all(&reads[early..]).finish().times_of(|_| true);
        assert_paced(&times[..sent_before], Pacer::new(before, 1));
        assert_paced(&times[sent_before..], Pacer::new(after, 1));
        prop_assert!(rig.records().iter().map(|text| &text[3..]).is_sorted());
    }

    #[test]
    fn late_wake_ups_make_no_record_early_and_leave_no_drift(
        rate in 1..3000u64, late in prop::collection::vec(0..40_000u64, 0..2), jitter in 0..120u64,
    ) {
        let (rate, records) = (per_second(rate), 2 * rate + 30);
        let mut rig = flood(rate, records);
        let lateness = late.into_iter().chain((0..records).map(|_| jitter));
        rig.late_wake_ups = lateness.map(Duration::from_micros).collect();
        for (k, &(time, _)) in rig.finish().sent.iter().enumerate() {
            prop_assert!(time >= ms(0) + rate.time_for(k as u64));
        }
        prop_assert!(rig.now <= ms(0) + rate.time_for(records - 1) + Duration::from_micros(jitter + 1));
    }
}
