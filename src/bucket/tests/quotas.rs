//! Quotas on records and on bytes.

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::input::{Measure, QuotaRule};
use crate::pace::{Cost, Quota};

fn quota(amount: u64, measure: Measure, seconds: u32) -> QuotaRule {
    let quota = Quota { amount: Cost::whole(amount), window: SECOND * seconds };
    QuotaRule { quota, measure, label: String::new() }
}

#[test]
fn records_go_at_the_rate_until_one_of_the_quotas_is_used_up() {
    let quotas = [quota(2, Measure::Records, 1), quota(10, Measure::Bytes, 10)];
    let mut rig = Rig::with_quotas(setup(per_second(10)), &quotas);
    rig.read(ms(0), &lines("", 1..=6)).finish();
    assert_eq!(rig.milliseconds(), [0, 100, 1_050, 1_150, 2_100, 10_100]);
}

#[test]
fn a_write_that_blocks_counts_from_its_end() {
    let mut rig = Rig::with_quotas(setup(per_second(100)), &[quota(1, Measure::Records, 1)]);
    rig.slow_writes.push_back(SECOND * 5);
    rig.read(ms(0), &lines("", 1..=2)).finish();
    assert_eq!(rig.milliseconds()[1], 6_050);
}

#[test]
fn a_flood_gets_what_the_quota_has_room_for_and_the_capacity() {
    let unlimited = setup(Rate::unlimited(Unit::Records));
    // With an unlimited rate, the default capacity is one second's worth of the quota: 3 records.
    for (room, passed) in [(Some(Capacity::Amount(0, Unit::Records)), 30), (None, 33)] {
        for overflow in [Overflow::DropNewest, Overflow::DropOldest] {
            let setup = Setup { overflow, room, ..unlimited };
            let mut rig = Rig::with_quotas(setup, &[quota(30, Measure::Records, 10)]);
            rig.read(ms(0), &lines("", 0..1_000)).finish();
            assert_eq!((rig.sent.len(), texts(&rig.lost).len()), (passed, 1_000 - passed));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, ..seeded() })]

    #[test]
    fn no_window_of_the_output_holds_more_than_a_quota(
        records in 1..150u64, bytes in 12..900u64, rate in 1..5_000u64, has_keys: bool, drops: bool,
        reads in vec((0..1_500u64, 1..60u64), 1..12), stalls in vec(0..3_000u64, 0..6),
    ) {
        let scope = if has_keys { Scope::EachKey { total: None } } else { Scope::Everything };
        let overflow = if drops { Overflow::DropOldest } else { Overflow::Block };
        let quotas = [quota(records, Measure::Records, 1), quota(bytes, Measure::Bytes, 3)];
        let mut rig = Rig::with_quotas(Setup { scope, overflow, ..setup(per_second(rate)) }, &quotas);
        rig.late_wake_ups = stalls.into_iter().map(Duration::from_millis).collect();
        let mut at = 0;
        for &(gap, count) in &reads {
            at += gap;
            rig.read(ms(at), &(0..count).map(|n| format!("{} {}\n", n % 3, n * n)).collect::<String>());
        }
        rig.finish();
        let offered: u64 = reads.iter().map(|&(_, count)| count).sum();
        prop_assert_eq!(rig.sent.len() + texts(&rig.lost).len(), offered as usize);
        for &(start, _) in &rig.sent {
            let within = |window| rig.sent.iter().filter(move |(time, _)| (start..=start + window).contains(time));
            prop_assert!(within(SECOND).count() as u64 <= records);
            prop_assert!(within(SECOND * 3).map(|(_, text)| text.len() as u64 + 1).sum::<u64>() <= bytes);
        }
    }
}
