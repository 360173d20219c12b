//! Runs in which each key has its own rate and capacity.

use proptest::prelude::*;

use super::*;

#[test]
fn a_list_sorted_by_host_runs_all_hosts_side_by_side() {
    let mut rig = Rig::new(keyed(per_second(5), None));
    rig.read(ms(0), &sorted_by_host(4, 15)).finish();
    for host in ["k0", "k1", "k2", "k3"] {
        assert_eq!(
            rig.times_of(|text| key_of(text) == host),
            (0..15).map(|k| ms(200 * k)).collect::<Vec<_>>()
        );
    }
}

#[test]
fn a_flooding_host_costs_the_quiet_ones_nothing() {
    for (room, max_memory) in
        [(None, 1 << 28), (Some(Capacity::Amount(1 << 30, Unit::Records)), 1 << 16)]
    {
        let overflow = Overflow::DropNewest;
        let mut rig = Rig::new(Setup { overflow, room, max_memory, ..keyed(per_second(5), None) });
        for tick in 0..19 {
            rig.read(
                ms(tick * 100),
                &(lines("noisy ", 0..1000) + &format!("quiet{} line\n", tick % 3)),
            );
        }
        assert_eq!(rig.finish().times_of(|text| text.starts_with("quiet")).len(), 19);
        assert!(texts(&rig.lost).iter().all(|text| text.starts_with("noisy")));
    }
}

#[test]
fn records_that_need_not_wait_keep_the_order_of_the_input() {
    let mut rig = Rig::new(keyed(per_second(1_000_000_000), None));
    rig.late_wake_ups = [Duration::from_micros(20)].into();
    let text: String =
        (0..500).map(|number| format!("k{} {number}\n", number * number % 7)).collect();
    assert_eq!(rig.read(ms(0), &text).finish().records(), text.lines().collect::<Vec<_>>());
}

#[test]
fn a_key_is_forgotten_only_once_it_owes_nothing() {
    let mut rig = Rig::new(Setup { max_memory: 1 << 16, ..keyed(per_second(1), None) });
    for number in 0..3000 {
        rig.read(ms(0), &format!("k{} again\n", number % 1000));
    }
    rig.finish();
    assert!(rig.now > ms(3000), "a thousand keys do not fit at once");
    for key in (0..1000).step_by(37).map(|key| format!("k{key}")) {
        let times = rig.times_of(|text| key_of(text) == key);
        assert!(times.len() == 3 && times.windows(2).all(|pair| pair[1].since(pair[0]) >= SECOND));
    }
}

/// Returns a rig whose key table is full of keys that it has to remember for an hour.
fn with_full_key_table() -> Rig {
    let hourly = per(1, Unit::Records, SECOND * 3600);
    let pacer = Pacer::new(hourly, 2);
    let mut rig = Rig::new(Setup { pacer, max_memory: 1 << 16, ..keyed(hourly, None) });
    rig.read(ms(0), &lines("k", 0..1000));
    rig
}

#[test]
fn a_full_key_table_does_not_delay_the_end_of_the_input() {
    assert_eq!(with_full_key_table().finish().now, ms(0));
}

#[test]
fn a_full_key_table_delays_only_the_records_of_new_keys() {
    let mut rig = with_full_key_table();
    rig.read(ms(1000), "k1\n").read(ms(2000), "new 1\nk2\nnew 2\n").finish();
    assert_eq!(rig.records()[1000..], ["k1", "k2", "new 1", "new 2"]);
    assert_eq!(rig.milliseconds()[1000..], [1000, 2000, 3_600_000, 3_600_000]);
}

#[test]
fn each_key_has_its_own_capacity_and_burst() {
    let (pacer, room) = (Pacer::new(per_second(2), 2), Some(Capacity::Amount(1, Unit::Records)));
    let mut rig = Rig::new(Setup {
        pacer,
        room,
        overflow: Overflow::DropOldest,
        ..keyed(pacer.rate(), None)
    });
    rig.read(ms(0), &sorted_by_host(2, 9)).finish();
    assert_eq!(rig.milliseconds(), [0, 0, 0, 0, 500, 500]);
    assert_eq!(rig.records()[4..], ["k0 8", "k1 8"]);
}

#[test]
fn keys_that_are_due_take_no_room_while_the_outlet_is_busy() {
    let room = Some(Capacity::Amount(0, Unit::Records));
    let mut rig =
        Rig::new(Setup { room, overflow: Overflow::DropNewest, ..keyed(per_second(1), None) });
    rig.outlet.slots = Some(1);
    rig.read(ms(0), &sorted_by_host(12, 2)).free_slots(ms(5000), 11).finish();
    assert_eq!(rig.records(), (0..12).map(|host| format!("k{host} 0")).collect::<Vec<_>>());
}

#[test]
fn at_the_memory_bound_the_oldest_of_all_keys_go() {
    let setup = keyed(per_second(1), Some(per_second(10)));
    let mut rig = Rig::new(Setup { overflow: Overflow::DropOldest, max_memory: 1 << 20, ..setup });
    for read in 0..200 {
        rig.read(ms(0), &lines("", read * 100..(read + 1) * 100));
    }
    let kept = rig.finish().sent.len() as u64;
    assert!((500..5000).contains(&kept), "{kept}");
    assert_eq!(rig.records()[1..].join("\n") + "\n", lines("", 20_001 - kept..20_000));
}

#[test]
fn a_reader_that_has_filled_the_memory_sleeps_until_a_record_leaves() {
    let hourly = per(1, Unit::Records, SECOND * 3600);
    let mut rig = Rig::new(Setup { max_memory: 1 << 20, ..keyed(hourly, Some(hourly)) });
    for read in 0..200 {
        rig.read(ms(0), &lines("", read * 100..(read + 1) * 100));
    }
    let wake_ups = rig.run_until(ms(1000)).wake_ups;
    assert!(!rig.unread.is_empty());
    assert_eq!(rig.run_until(ms(3_599_000)).wake_ups, wake_ups);
}

/// This test would take minutes if finishing a turn scanned all earlier turns with the same time.
#[test]
fn many_keys_can_take_their_turns_at_one_instant() {
    let mut rig = Rig::new(keyed(per_second(1), None));
    rig.outlet.slots = Some(u64::MAX);
    rig.read(ms(0), &lines("", 0..80_000)).finish();
    assert_eq!((rig.sent.len(), rig.now), (80_000, ms(0)));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn each_key_keeps_its_order_and_its_rate_and_all_keep_the_total(
        rate in arbitrary::rate(), total in prop::option::of(arbitrary::rate()), burst in arbitrary::burst(),
        overflow in arbitrary::overflow(), room in arbitrary::room(), reads in arbitrary::reads(),
        late_wake_ups in arbitrary::delays(), slow_writes in arbitrary::delays(),
    ) {
        let pacer = Pacer::new(rate, burst);
        let setup = Setup { pacer, overflow, room, ..keyed(rate, total) };
        let mut rig = Rig::new(setup).with_delays(late_wake_ups, slow_writes);
        for (at, text) in &reads {
            rig.read(*at, text);
        }
        rig.finish();
        for key in ["k0", "k1", "k2", "k3"] {
            prop_assert!(rig.records().iter().filter(|text| key_of(text) == key).is_sorted());
            assert_paced(&rig.times_of(|text| key_of(text) == key), pacer);
        }
        if let Some(total) = total.map(|total| Pacer::new(total, 1)) {
            assert_paced(&rig.times_of(|_| true), total);
        }
    }

    #[test]
    fn under_a_total_no_key_starves(rate in 100..100_000u64, total in 1..100u64, hosts in 2..8u64, joins_at in 0..100u64) {
        let mut rig = Rig::new(keyed(per_second(rate), Some(per_second(total))));
        rig.read(ms(0), &sorted_by_host(hosts, 40)).read(ms(joins_at), "late 0\n").finish();
        let records = rig.records();
        let turns_before = rig.sent.iter().filter(|(time, _)| *time <= ms(joins_at)).count();
        prop_assert!(records.iter().position(|&text| text == "late 0").unwrap() <= turns_before + hosts as usize);
        for round in records.iter().filter(|&&text| text != "late 0").collect::<Vec<_>>().windows(hosts as usize + 1) {
            assert!((0..hosts).all(|host| round.iter().any(|text| key_of(text) == format!("k{host}"))));
        }
    }
}

#[test]
fn a_key_that_the_outlet_declines_delays_no_other() {
    let mut rig = Rig::new(keyed(per_second(10), Some(per_second(20))));
    rig.outlet.slots = Some(9);
    rig.outlet.declined = Some(Key::of(b"k0"));
    rig.read(ms(0), &sorted_by_host(2, 2)).run_until(ms(1000)).outlet.declined = None;
    rig.bucket.reconsider();
    assert_eq!(rig.free_slots(ms(1000), 9).finish().records(), ["k1 0", "k1 1", "k0 0", "k0 1"]);
    assert_eq!(rig.milliseconds(), [0, 100, 1000, 1100]);
}

#[test]
fn the_first_record_of_a_key_is_not_dropped_for_the_total() {
    let (room, overflow) = (Some(Capacity::Amount(0, Unit::Records)), Overflow::DropNewest);
    let mut rig = Rig::new(Setup { room, overflow, ..keyed(per_second(1), Some(per_second(100))) });
    assert_eq!(rig.read(ms(0), "db 1\ndb 2\ndisk 1\n").finish().records(), ["db 1", "disk 1"]);
}
