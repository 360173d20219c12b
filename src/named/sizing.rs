//! Decides how large a lease to ask for, and how much quota to have charged for it.
//!
//! Under a byte rate, a record may only use a lease that has room for all of its bytes. If a lease
//! ends in the middle of a record, the rest of that lease is wasted. So wherever that waste would
//! matter, the run asks for a lease that ends exactly where one of its waiting records ends.
//!
//! The bucket knows the sizes of only its first few waiting records. A *blind* lease extends past
//! those records, and so may end in the middle of a record.

use std::ops::Range;

use super::request::Need;
use crate::pace::{Backlog, Cost, Costs, Quota};

/// Under a byte rate, a lease that ends in the middle of a record wastes up to one record's time.
/// If a lease holds at least this many records, the waste is under 2%. The run then does not try to
/// make its leases end where a record ends.
const MANY_RECORDS: u64 = 64;
/// A run may ask for a lease before it knows the sizes of its next records, which can waste up to
/// one record's time. The run always takes that risk if its longest recent record fills at most
/// this fraction of a lease.
const MIN_BLIND_LOSS: f64 = 1.0 / 32.0;
/// If the run's longest recent record fills more than this fraction of a lease, the run learns the
/// sizes of its next records before it asks for a lease. A lease of a guessed size might be too
/// small for any record.
const MAX_BLIND_LOSS: f64 = 0.5;

/// The size to request for the run's next lease.
#[derive(Clone, Copy)]
pub enum LeaseSize {
    /// The lease need not end at the end of a record, so the ledger chooses its size.
    Any,
    /// The lease must end exactly at the end of a record. All sizes are in bytes.
    WholeRecords {
        /// The smallest useful lease: the size of one record, or of a group of records that the
        /// ledger must not split. This value is sent as `Ask::first`.
        min_units: u64,
        /// The total size of the records that the lease should carry.
        max_units: u64,
        /// If `min_units` is a group of records, the total size of all but the last record. The
        /// last record is due once these bytes have had their time at the rate. Zero if `min_units`
        /// is a single record.
        before_last: u64,
    },
    /// The run does not yet know the sizes of the records that the lease would carry, so it delays
    /// its request.
    Unknown,
}

/// The facts about a run and its bucket that determine a [`LeaseSize`]. Sizes are in the rate's
/// unit.
pub struct LeaseLimits {
    /// The size of the largest lease that the ledger is expected to grant.
    pub offered: u64,
    /// The size of the largest lease that the run wants.
    pub wanted: u64,
    /// How many units one run may send during the longest round trip to the store, if all runs
    /// share the rate equally. The formula is `rate * longest round trip / number of runs`.
    pub per_round_trip: u64,
    /// Whether no other run is using the bucket.
    pub is_alone: bool,
    /// Whether the run may describe a group of records to the ledger as one large record, so that
    /// the lease fits the group exactly. This is `false` with a quota, because the group's total
    /// cost is unknown. It is also `false` with `--burst`, because the ledger would delay the lease
    /// until the whole group could leave at once.
    pub may_group_records: bool,
}

/// The sizes and quota costs of a run's recent records, from which the run predicts the next
/// records.
#[derive(Default)]
pub struct RecordHistory {
    /// The size and the quota costs of the record that was last passed to `note`.
    last: Option<(u64, Costs)>,
    /// Whether two records have ever differed in size.
    sizes_vary: bool,
    /// Whether two records have ever differed in their cost to a quota.
    pub costs_vary: bool,
    /// The size of the longest recent record. The value shrinks by 1/16 with every granted lease,
    /// so that a single very long record is eventually forgotten.
    max_recent_size: u64,
    /// The bucket knows the sizes of only its first few waiting records. This field estimates their
    /// total size in bytes. It holds the highest end offset of any record that `next_lease_size`
    /// has looked up.
    max_known_total: u64,
    /// For each quota, the highest cost of any record since `forget_costs` was last called.
    max_recent_costs: Costs,
}

impl RecordHistory {
    /// Notes that the next record to leave has this `size` and these `costs`.
    pub fn note(&mut self, size: u64, costs: &Costs) {
        if let Some((last_size, last_costs)) = self.last.replace((size, *costs)) {
            self.sizes_vary |= last_size != size;
            self.costs_vary |= last_costs != *costs;
        }
        self.max_recent_size = self.max_recent_size.max(size);
        for (highest, cost) in self.max_recent_costs.0.iter_mut().zip(costs.0) {
            *highest = cost.max(*highest);
        }
    }

    /// Returns the size of the record that was last passed to `note`.
    pub fn last_size(&self) -> u64 {
        self.last.map_or(1, |(size, _)| size)
    }

    /// Lowers the estimate of the longest record, so that one outlier is eventually forgotten.
    pub fn decay_size(&mut self) {
        self.max_recent_size -= self.max_recent_size / 16;
    }

    pub fn forget_costs(&mut self) {
        self.max_recent_costs = Costs::default();
    }

    /// Returns the costs that the ledger should charge to each of `quotas` for a lease. The lease's
    /// first record costs `first_costs`. The later records' costs are unknown, so each is assumed
    /// to cost as much as the costliest recent record.
    pub fn needs(&self, quotas: &[Quota], first_costs: &Costs) -> Vec<Need> {
        let need = |(index, &quota): (usize, &Quota)| {
            let first: Cost = first_costs.0[index];
            Need { quota, first, later: first.max(self.max_recent_costs.0[index]) }
        };
        quotas.iter().enumerate().map(need).collect()
    }

    /// Returns whether every record is one unit long, as under a rate that counts records. Every
    /// lease then ends at the end of a record.
    pub fn has_unit_records(&self) -> bool {
        !self.sizes_vary && self.last_size() == 1
    }

    /// Chooses the size of the run's next lease. `backlog` describes the waiting records, and
    /// `held` yields the number of units left in each lease that the run already holds.
    pub fn next_lease_size(
        &mut self,
        backlog: Backlog,
        held: impl Iterator<Item = u64>,
        limits: LeaseLimits,
    ) -> LeaseSize {
        if self.max_recent_size <= limits.offered / MANY_RECORDS {
            return LeaseSize::Any;
        }
        // Find the records that the new lease would carry, by skipping those that fit in the leases
        // already held. The new lease starts with the record `first`. A lease of the usual size
        // would end inside the record `last`.
        let mut start = 0;
        for units in held {
            start = self.record_at(backlog, start + units).start;
        }
        let first = self.record_at(backlog, start);
        let last = self.record_at(backlog, start + limits.offered.min(limits.wanted));
        self.max_recent_size = self.max_recent_size.max(last.end - last.start);
        if self.sizes_vary {
            self.max_known_total = self.max_known_total.max(last.end);
        }

        let is_beyond_known_records = last.is_empty() && last.start < backlog.units;
        if is_beyond_known_records && self.should_lease_blindly(&limits) {
            return LeaseSize::Any;
        } else if first.is_empty() {
            return LeaseSize::Unknown;
        }
        if limits.may_group_records {
            let units = last.end - start;
            let before_last = last.start - start;
            LeaseSize::WholeRecords { min_units: units, max_units: units, before_last }
        } else {
            // The ledger's usual lease ends in the middle of the record `last`, so ask for a lease
            // that ends just before that record. The lease always includes the record `first`.
            let (min_units, max_units) = (first.end - start, last.start.max(first.end) - start);
            LeaseSize::WholeRecords { min_units, max_units, before_last: 0 }
        }
    }

    /// Returns whether to ask for a lease now, although the sizes of the next records are unknown.
    /// Asking now can waste one record's time per lease. Waiting to learn the sizes can leave the
    /// run without a lease for a round trip. The run picks the choice that it expects to waste less
    /// time.
    fn should_lease_blindly(&self, limits: &LeaseLimits) -> bool {
        let loss_if_blind = self.max_recent_size as f64 / limits.offered as f64;
        let loss_if_waiting =
            limits.per_round_trip as f64 / (2 * self.max_known_total.max(1)) as f64;
        // If no other run uses the bucket, each lease starts where the previous lease ends. A
        // record can span two such leases, so a lease that ends in mid-record wastes nothing.
        let acceptable = if limits.is_alone { MAX_BLIND_LOSS } else { loss_if_waiting };
        loss_if_blind <= acceptable.clamp(MIN_BLIND_LOSS, MAX_BLIND_LOSS)
    }

    /// Returns the byte range of the record at `offset` in `backlog`, or an empty range if that
    /// record's size is unknown. If all records so far have had the same size, as with `--chunk`,
    /// unknown records are assumed to have that size too.
    fn record_at(&self, backlog: Backlog, offset: u64) -> Range<u64> {
        let known = (backlog.record_at)(offset);
        if self.sizes_vary || !known.is_empty() {
            return known;
        }
        let start = offset - (offset - known.end) % self.last_size();
        start.min(backlog.units)..(start + self.last_size()).min(backlog.units)
    }
}
