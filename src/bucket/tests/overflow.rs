use proptest::prelude::*;

use super::*;

fn bounded(overflow: Overflow, capacity: u64) -> Rules {
    Rules { overflow, room: Some(Room::Amount(capacity, Unit::Records)), ..rules(per_second(2)) }
}

#[test]
fn the_reference_example() {
    let mut run = Run::new(bounded(Overflow::DropNewest, 5));
    run.read(ms(0), &lines("r", 1..=4)).read(ms(999), &lines("r", 5..=8)).finish();
    assert_eq!(run.records(), ["r1", "r2", "r3", "r4", "r5", "r6", "r7"]);
    assert_eq!(run.milliseconds(), [0, 500, 1000, 1500, 2000, 2500, 3000]);
    assert_eq!(texts(&run.lost), ["r8"]);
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
        let mut run = Run::new(Rules { pacer, ..bounded(Overflow::DropNewest, capacity) });
        assert_eq!(run.read(ms(0), &lines("", 0..10)).finish().milliseconds(), expected);
    }
}

#[test]
fn the_latest_wins_even_behind_a_blocked_write() {
    let mut run = Run::new(bounded(Overflow::DropOldest, 1));
    run.slow_writes = [Duration::ZERO, SECOND * 5].into();
    run.read(ms(0), &lines("", 0..100)).read(ms(1000), &lines("", 100..200)).finish();
    assert_eq!(run.records(), ["0", "99", "199"]);
}

#[test]
fn a_record_takes_room_until_it_is_written() {
    let mut run = Run::new(bounded(Overflow::DropNewest, 2));
    run.slow_writes = [Duration::ZERO, SECOND * 5].into();
    run.read(ms(0), "a\nb\n").read(ms(2000), "c\nd\n").finish();
    assert_eq!(run.records(), ["a", "b", "c"]);
}

#[test]
fn nothing_can_leave_at_once_while_the_output_is_blocked() {
    let mut run = Run::new(bounded(Overflow::DropNewest, 0));
    run.slow_writes = [SECOND * 5].into();
    run.read(ms(0), "a\n").read(ms(2000), "b\n").read(ms(6000), "c\n").finish();
    assert_eq!(run.records(), ["a", "c"]);
}

#[test]
fn a_time_as_capacity_bounds_the_delay() {
    let mut run =
        Run::new(Rules { room: Some(Room::Time(SECOND * 2)), ..bounded(Overflow::DropNewest, 0) });
    run.read(ms(0), &lines("", 0..100)).finish();
    assert_eq!(run.state.counts(run.now).max_wait, SECOND * 2);
}

#[test]
fn a_short_line_fits_where_a_long_one_did_not() {
    let room = Some(Room::Amount(6, Unit::Bytes));
    let mut run = Run::new(Rules { room, ..bounded(Overflow::DropNewest, 0) });
    run.read(ms(0), "first\nabc\nlong\nd\ne\n").finish();
    assert_eq!(run.records(), ["first", "abc", "d"]);
}

#[test]
fn at_the_memory_bound_the_bucket_is_full() {
    for overflow in [Overflow::DropNewest, Overflow::DropOldest] {
        let mut run = Run::new(Rules { max_memory: 64 << 10, ..bounded(overflow, 1 << 40) });
        for number in 0..10_000 {
            run.read(ms(0), &format!("{number:099}\n"));
        }
        let kept = run.finish().sent.len();
        assert!((200..64 * 1024 / 100).contains(&kept), "{kept}");
    }
}

#[test]
fn a_trickle_keeps_its_order_past_the_slots_of_the_channel() {
    let mut run = Run::new(bounded(Overflow::Fail, 1000));
    for number in 0..1000 {
        run.read(ms(number), &lines("", [number]));
    }
    assert_eq!(run.finish().records(), lines("", 0..1000).lines().collect::<Vec<_>>());
}

fn any_rules() -> impl Strategy<Value = Rules> {
    let bytes = (10..5000u64, 1..60u64)
        .prop_map(|(rate, burst)| Pacer::new(per(rate, Unit::Bytes, SECOND), burst));
    let records =
        (arbitrary::rate(), arbitrary::burst()).prop_map(|(rate, burst)| Pacer::new(rate, burst));
    (prop_oneof![records, bytes], arbitrary::overflow(), arbitrary::room())
        .prop_map(|(pacer, overflow, room)| Rules { pacer, overflow, room, ..rules(pacer.rate()) })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_record_is_sent_or_dropped_or_unsent(
        rules in any_rules(), keyed in any::<bool>(), max_memory in prop_oneof![Just(1 << 28), 100..5000u64],
        reads in arbitrary::reads(), late_wake_ups in arbitrary::delays(), stop_after in arbitrary::delay(),
    ) {
        let scope = if keyed { Scope::EachKey { total: None } } else { Scope::Everything };
        let mut run = Run { late_wake_ups, ..Run::new(Rules { scope, max_memory, ..rules }) };
        let mut read = Vec::new();
        for (at, text) in &reads {
            read.extend(text.lines().filter(|_| !run.overflowed));
            run.read(*at, text);
        }
        run.run_until(run.now + stop_after);
        let (counts, unsent) = (run.state.final_counts(run.now), run.state.take_unsent());
        let (dropped, unsent) = (texts(&run.lost), texts(&unsent));
        prop_assert_eq!(
            [counts.read.records, counts.sent.records, counts.dropped.records, counts.unsent],
            [read.len(), run.sent.len(), dropped.len(), unsent.len()].map(|count| count as u64)
        );
        prop_assert!(rules.overflow.drops() || dropped.is_empty());
        let mut accounted: Vec<_> = dropped.iter().chain(&unsent).map(|text| &**text).chain(run.records()).collect();
        accounted.sort_unstable();
        read.sort_unstable();
        prop_assert_eq!(accounted, read);
    }

    #[test]
    fn the_result_depends_neither_on_the_reads_nor_on_when_the_writer_looks(
        rules in any_rules(), reads in arbitrary::reads(), lines_per_read in 1..8usize, eager in any::<bool>(),
    ) {
        // Room comes free with a write. Where the moment of that depends on what is waiting, it
        // races with the next read: in shared writes, and when evicting changes the first record.
        let eager = eager && rules.pacer.rate().quantum() == 1 && !rules.input_can_move_deadline();
        let (mut whole, mut split) = (Run::new(rules), Run::new(rules));
        for (at, text) in &reads {
            whole.read(*at, text);
            for piece in text.split_inclusive('\n').collect::<Vec<_>>().chunks(lines_per_read) {
                split.read(*at, &piece.concat());
                if eager {
                    split.run_until(*at);
                }
            }
        }
        prop_assert_eq!(whole.finish().records(), split.finish().records());
        if rules.pacer.rate().quantum() == 1 {
            prop_assert_eq!(whole.sent, split.sent);
        }
    }
}
