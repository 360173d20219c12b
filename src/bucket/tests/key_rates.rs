//! Keys that have a rate of their own.

use proptest::prelude::*;

use super::*;

fn times_of_key(rig: &Rig, key: &str) -> Vec<Time> {
    rig.times_of(|text| key_of(text) == key)
}

#[test]
fn each_key_leaves_at_its_own_rate() {
    let unlimited = Rate::unlimited(Unit::Records);
    let rates = [("k0", per_second(2)), ("k1", per_second(50)), ("k2", unlimited)];
    let mut rig = Rig::with_key_rates(keyed(per_second(10), None), &rates);
    rig.read(ms(0), &sorted_by_host(4, 3)).finish();
    for (key, gap) in [("k0", 500), ("k1", 20), ("k2", 0), ("k3", 100)] {
        assert_eq!(times_of_key(&rig, key), [ms(0), ms(gap), ms(2 * gap)], "{key}");
    }
}

#[test]
fn a_capacity_in_time_follows_the_rate_of_the_key_and_a_count_does_not() {
    let (time, count) = (Capacity::Time(SECOND * 2), Capacity::Amount(3, Unit::Records));
    for (room, expected) in [(None, [3, 11]), (Some(time), [5, 21]), (Some(count), [4, 4])] {
        for overflow in [Overflow::DropNewest, Overflow::DropOldest] {
            let setup = Setup { room, overflow, ..keyed(per_second(10), None) };
            let mut rig = Rig::with_key_rates(setup, &[("k0", per_second(2))]);
            rig.read(ms(0), &sorted_by_host(2, 100)).finish();
            assert_eq!(["k0", "k1"].map(|key| times_of_key(&rig, key).len()), expected);
        }
    }
}

#[test]
fn the_total_delays_an_unlimited_key_and_drops_none_of_its_records() {
    let (room, overflow) = (Some(Capacity::Amount(0, Unit::Records)), Overflow::DropNewest);
    let setup = Setup { room, overflow, ..keyed(per_second(1), Some(per_second(10))) };
    let mut rig = Rig::with_key_rates(setup, &[("k0", Rate::unlimited(Unit::Records))]);
    rig.read(ms(0), &sorted_by_host(1, 50)).finish();
    assert_eq!(rig.milliseconds(), (0..50).map(|k| k * 100).collect::<Vec<_>>());
}

#[test]
fn a_slow_key_is_remembered_for_its_own_interval() {
    let setup = Setup { max_memory: 1 << 16, ..keyed(per_second(10), None) };
    let mut rig = Rig::with_key_rates(setup, &[("slow", per(1, Unit::Records, SECOND * 60))]);
    rig.read(ms(0), "slow 1\n");
    // These keys fill the table, so that it is swept several times.
    for read in 1..=5 {
        rig.read(ms(read * 1000), &lines("", read * 500..(read + 1) * 500));
    }
    rig.read(ms(9000), "slow 2\n").finish();
    assert_eq!(times_of_key(&rig, "slow"), [ms(0), ms(60_000)]);
}

#[test]
fn a_key_with_its_own_rate_finds_room_in_a_full_key_table() {
    for overflow in [Overflow::Block, Overflow::DropNewest] {
        let hourly = per(1, Unit::Records, SECOND * 3600);
        let setup = Setup { overflow, max_memory: 1 << 16, ..keyed(hourly, None) };
        let mut rig = Rig::with_key_rates(setup, &[("audit", per_second(1))]);
        for number in 0..500 {
            rig.read(ms(number), &lines("", [number]));
        }
        rig.read(ms(500), &lines("", 500..600))
            .read(ms(1000), "new 1\naudit 1\n")
            .run_until(ms(1000));
        assert_eq!(
            (times_of_key(&rig, "audit"), times_of_key(&rig, "new")),
            (vec![ms(1000)], vec![])
        );
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_key_exceeds_its_rate_and_no_record_goes_missing(
        rates in prop::array::uniform3(arbitrary::rate()), burst in arbitrary::burst(),
        overflow in arbitrary::overflow(), room in arbitrary::room(), reads in arbitrary::reads(),
        late_wake_ups in arbitrary::delays(), slow_writes in arbitrary::delays(),
    ) {
        let [default, first, second] = rates;
        let setup = Setup { pacer: Pacer::new(default, burst), overflow, room, ..keyed(default, None) };
        let mut rig = Rig::with_key_rates(setup, &[("k0", first), ("k1", second)])
            .with_delays(late_wake_ups, slow_writes);
        rig.read_all(&reads).finish();
        for (key, rate) in [("k0", first), ("k1", second), ("k2", default)] {
            assert_paced(&times_of_key(&rig, key), Pacer::new(rate, burst));
        }
        let unsent = texts(&rig.bucket.take_unsent().collect::<Vec<_>>()).len();
        prop_assert_eq!(rig.sent.len() + texts(&rig.lost).len() + unsent, rig.offered.len());
    }
}
