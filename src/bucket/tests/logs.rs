//! Exempt records and gaps in the drop modes.

use std::collections::HashMap;

use proptest::prelude::*;

use super::fakes::passes;
use super::*;

fn log() -> impl Strategy<Value = Setup> {
    let modes = prop::sample::select(&[Overflow::DropNewest, Overflow::DropOldest][..]);
    (arbitrary::setup(arbitrary::rate()), modes).prop_map(|(setup, overflow)| Setup {
        overflow,
        is_log: true,
        ..setup
    })
}

/// Maps each record that was sent to the number of records that were dropped just before it.
fn marked(rig: &Rig) -> HashMap<&str, u64> {
    rig.records().into_iter().zip(rig.gaps.iter().copied()).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn all_that_pass_arrive_in_their_places_and_each_gap_is_exact(
        setup in log(), reads in arbitrary::reads(),
        late_wake_ups in arbitrary::delays(), slow_writes in arbitrary::delays(),
    ) {
        let mut rig = Rig::new(setup).with_delays(late_wake_ups, slow_writes);
        rig.read_all(&reads).finish();
        let lane = |record| if matches!(setup.scope, Scope::Everything) { "" } else { key_of(record) };
        let (sent, mut missing) = (marked(&rig), HashMap::new());
        for record in &rig.offered {
            match sent.get(&**record) {
                Some(&gap) => prop_assert_eq!(gap, missing.remove(lane(record)).unwrap_or(0)),
                None => *missing.entry(lane(record)).or_insert(0) += 1,
            }
            prop_assert!(sent.contains_key(&**record) || !passes(record));
        }
        prop_assert_eq!(rig.dropped_at_the_end(), missing.values().sum::<u64>());
        let mut latest = HashMap::new();
        for record in rig.records() {
            prop_assert!(latest.insert(lane(record), &record[3..]) < Some(&record[3..]));
        }
    }

    #[test]
    fn a_log_comes_out_the_same_however_it_is_split_into_reads(
        setup in arbitrary::exact(log()), reads in arbitrary::reads(), lines_per_read in 1..8usize,
    ) {
        let (mut whole, mut split) = (Rig::new(setup), Rig::new(setup));
        whole.read_all(&reads).finish();
        split.read_in_pieces(&reads, lines_per_read, false).finish();
        prop_assert_eq!(marked(&whole), marked(&split));
    }
}
