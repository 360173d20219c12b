//! Which records fit, and what each overflow mode does with the rest.

use proptest::prelude::*;

use super::*;

fn bounded(overflow: Overflow, capacity: u64) -> Setup {
    Setup {
        overflow,
        room: Some(Capacity::Amount(capacity, Unit::Records)),
        ..setup(per_second(2))
    }
}

#[test]
fn the_reference_example() {
    let mut rig = Rig::new(bounded(Overflow::DropNewest, 5));
    rig.read(ms(0), &lines("r", 1..=4)).read(ms(999), &lines("r", 5..=8)).finish();
    assert_eq!(rig.records(), ["r1", "r2", "r3", "r4", "r5", "r6", "r7"]);
    assert_eq!(rig.milliseconds(), [0, 500, 1000, 1500, 2000, 2500, 3000]);
    assert_eq!(texts(&rig.lost), ["r8"]);
}

#[test]
fn each_mode_of_nginx_has_its_equivalent() {
    for (capacity, burst, expected) in [
        (0, 1, &[0][..]),
        (5, 1, &[0, 500, 1000, 1500, 2000, 2500]),
        (0, 6, &[0; 6]),
        (3, 3, &[0, 0, 0, 500, 1000, 1500]),
    ] {
        let pacer = Pacer::new(per_second(2), burst);
        let mut rig = Rig::new(Setup { pacer, ..bounded(Overflow::DropNewest, capacity) });
        assert_eq!(rig.read(ms(0), &lines("", 0..10)).finish().milliseconds(), expected);
    }
}

#[test]
fn the_latest_wins_even_behind_a_blocked_write() {
    let mut rig = Rig::new(bounded(Overflow::DropOldest, 1));
    rig.slow_writes = [Duration::ZERO, SECOND * 5].into();
    rig.read(ms(0), &lines("", 0..100)).read(ms(1000), &lines("", 100..200)).finish();
    assert_eq!(
        rig.records(),
        ["0", "99", "100", "199"],
        "the turn of 100 had come when it arrived"
    );
}

#[test]
fn the_latest_wins_if_a_time_as_capacity_is_worth_less_than_a_record() {
    for (millis, expected) in [(100, &["1", "100"][..]), (0, &["1"])] {
        let room = Some(Capacity::Time(Duration::from_millis(millis)));
        let mut rig = Rig::new(Setup { room, ..bounded(Overflow::DropOldest, 0) });
        assert_eq!(rig.read(ms(0), &lines("", 1..=100)).finish().records(), expected);
    }
}

#[test]
fn a_record_takes_room_until_its_turn_comes() {
    let mut rig = Rig::new(bounded(Overflow::DropNewest, 1));
    rig.slow_writes = [SECOND * 5].into();
    rig.read(ms(0), "a\nb\n").read(ms(400), "c\n").read(ms(2000), "d\ne\n").finish();
    assert_eq!(rig.records(), ["a", "b", "d"]);
}

#[test]
fn one_burst_takes_no_room_while_the_output_is_blocked() {
    let mut rig = Rig::new(bounded(Overflow::DropNewest, 0));
    rig.slow_writes = [SECOND * 5].into();
    rig.read(ms(0), "a\n").read(ms(2000), "b\nc\n").read(ms(4000), "d\n").finish();
    assert_eq!(rig.records(), ["a", "b"]);
}

#[test]
fn a_burst_and_the_capacity_add_up_whenever_the_writer_looks() {
    for looks_after in 0..16 {
        let pacer = Pacer::new(per_second(20), 2);
        let mut rig = Rig::new(Setup { pacer, ..bounded(Overflow::DropNewest, 1) });
        for line in 0..4 {
            rig.read(ms(0), &lines("", [line]));
            if looks_after >> line & 1 == 1 {
                rig.run_until(ms(0));
            }
        }
        assert_eq!(rig.finish().records(), ["0", "1", "2"]);
    }
}

#[test]
fn a_capacity_in_time_follows_the_rate_in_force() {
    let dropping = Setup { overflow: Overflow::DropNewest, ..setup(per_second(10)) };
    let mut faster = Rig::new(dropping);
    faster.steer(ms(0), per_second(1000)).read(ms(100), &lines("", 0..500)).finish();
    assert_eq!(faster.sent.len(), 500);

    let room = Some(Capacity::Time(Duration::from_millis(300)));
    let mut slower = Rig::new(Setup { room, pacer: Pacer::new(per_second(1000), 1), ..dropping });
    slower.steer(ms(0), per_second(10)).read(ms(100), &lines("", 0..500)).finish();
    assert_eq!(slower.milliseconds(), [100, 200, 300, 400]);
}

#[test]
fn a_blocked_reader_stops_at_the_capacity() {
    let mut rig = Rig::new(bounded(Overflow::Block, 4));
    for line in 0..100 {
        rig.read(ms(0), &lines("", [line]));
    }
    assert_eq!(rig.run_until(ms(400)).unread.len(), 94);
    assert_eq!((rig.finish().sent.len(), rig.bucket.occupancy().peak_level), (100, 4));
}

#[test]
fn a_time_as_capacity_bounds_the_delay() {
    let mut rig = Rig::new(Setup {
        room: Some(Capacity::Time(SECOND * 2)),
        ..bounded(Overflow::DropNewest, 0)
    });
    rig.read(ms(0), &lines("", 0..100)).finish();
    assert_eq!(rig.tally.counts().max_wait, SECOND * 2);
}

#[test]
fn a_short_line_fits_where_a_long_one_did_not() {
    let room = Some(Capacity::Amount(6, Unit::Bytes));
    let mut rig = Rig::new(Setup { room, ..bounded(Overflow::DropNewest, 0) });
    rig.read(ms(0), "first\nabc\nlong\nd\ne\n").finish();
    assert_eq!(rig.records(), ["first", "abc", "d"]);
}

#[test]
fn at_the_memory_bound_the_bucket_is_full() {
    for overflow in [Overflow::DropNewest, Overflow::DropOldest] {
        let mut rig = Rig::new(Setup { max_memory: 64 << 10, ..bounded(overflow, 1 << 40) });
        for number in 0..10_000 {
            rig.read(ms(0), &format!("{number:099}\n"));
        }
        let kept = rig.finish().sent.len();
        assert!((200..64 * 1024 / 100).contains(&kept), "{kept}");
    }
}

#[test]
fn a_long_record_counts_for_its_memory_when_the_rest_of_its_read_is_dropped() {
    let mut rig = Rig::new(Setup { max_memory: 8 << 20, ..bounded(Overflow::DropNewest, 100) });
    rig.read(ms(0), &lines("", 0..=100));
    // One record has left before each of these reads, so there is room for the long line only.
    for turn in 1..=20 {
        rig.read(ms(500 * turn + 1), &("x".repeat(2 << 20) + "\nshort\n"));
    }
    let long = rig.finish().records().iter().filter(|record| record.len() > 100).count();
    assert_eq!(long, 3);
}

#[test]
fn a_trickle_keeps_its_order_past_the_slots_of_the_channel() {
    let mut rig = Rig::new(Setup { max_memory: 1 << 20, ..bounded(Overflow::Fail, 1000) });
    for number in 0..1000 {
        rig.read(ms(number), &lines("", [number]));
    }
    assert_eq!(rig.finish().records(), lines("", 0..1000).lines().collect::<Vec<_>>());
    assert_eq!(rig.tally.counts().max_wait, ms(499_500).since(ms(999)));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, ..seeded() })]

    #[test]
    fn every_record_is_sent_or_dropped_or_unsent(
        setup in arbitrary::setup(arbitrary::rate()), max_memory in prop_oneof![Just(1 << 28), 100..20_000u64],
        reads in arbitrary::reads(), is_unended in any::<bool>(), late_wake_ups in arbitrary::delays(),
        slow_writes in arbitrary::delays(), stop_after in prop::option::of(arbitrary::delay()),
    ) {
        let mut rig = Rig::new(Setup { max_memory, ..setup }).with_delays(late_wake_ups, slow_writes);
        rig.read_all(&reads);
        if is_unended {
            rig.read(rig.now, "k0 last");
        }
        match stop_after {
            Some(delay) => rig.run_until(rig.now + delay).stop(),
            None => rig.finish(),
        };
        let (dropped, unsent) = (texts(&rig.lost), texts(&rig.bucket.take_unsent().collect::<Vec<_>>()));
        prop_assert!(setup.overflow.drops() || dropped.is_empty());
        prop_assert!(stop_after.is_some() || setup.overflow == Overflow::Fail || unsent.is_empty());
        let mut accounted: Vec<_> = dropped.iter().chain(&unsent).map(|text| &**text).chain(rig.records()).collect();
        let mut read = rig.offered.clone();
        accounted.sort_unstable();
        read.sort_unstable();
        prop_assert_eq!(accounted, read);
    }

    #[test]
    fn the_drops_do_not_depend_on_the_split_into_reads(
        setup in arbitrary::exact(arbitrary::setup(arbitrary::rate())), reads in arbitrary::reads(),
        lines_per_read in 1..8usize,
    ) {
        let (mut whole, mut split) = (Rig::new(setup), Rig::new(setup));
        whole.read_all(&reads).finish();
        split.read_in_pieces(&reads, lines_per_read, false).finish();
        prop_assert_eq!(sorted(texts(&whole.lost)), sorted(texts(&split.lost)));
        prop_assert_eq!(whole.sent.len(), split.sent.len());
    }

    #[test]
    fn in_any_units_a_flood_is_off_by_a_record_at_most_whenever_the_writer_looks(
        setup in arbitrary::setup((1..=1000u64).prop_map(per_second)), lines_per_read in 1..8usize,
    ) {
        let flood = [(ms(0), lines("k0 ", 1000..1100))];
        let (mut lazy, mut eager) = (Rig::new(setup), Rig::new(setup));
        lazy.read_all(&flood).finish();
        eager.read_in_pieces(&flood, lines_per_read, true).finish();
        prop_assert!(lazy.sent.len().abs_diff(eager.sent.len()) <= 1);
    }

    #[test]
    fn up_to_a_thousand_a_second_the_drops_do_not_depend_on_when_the_writer_looks(
        setup in arbitrary::exact(arbitrary::setup((1..=1000u64).prop_map(per_second))),
        reads in arbitrary::reads(), lines_per_read in 1..8usize,
    ) {
        let (mut lazy, mut eager) = (Rig::new(setup), Rig::new(setup));
        lazy.read_all(&reads).finish();
        eager.read_in_pieces(&reads, lines_per_read, true).finish();
        prop_assert_eq!(sorted(texts(&lazy.lost)), sorted(texts(&eager.lost)));
        prop_assert_eq!(sorted(lazy.records()), sorted(eager.records()));
    }
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items
}
