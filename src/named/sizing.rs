//! Decides how large a lease to ask for, and how much quota to have charged for it.
//!
//! Under a byte rate, a record may only use a lease that has room for all of its bytes. If a lease
//! ends in the middle of a record, the rest of that lease is wasted. So wherever that waste would
//! matter, the run asks for a lease that ends exactly where one of its waiting records ends.

use std::ops::Range;

use super::request::Need;
use crate::pace::{Backlog, Cost, Costs, Quota};

/// If a lease has room for this many of the run's longest records, less than 2% of the lease can be
/// wasted, and the run does not look for record boundaries.
const MANY_RECORDS: u64 = 64;
/// A run always leases time for records that it cannot see yet if its longest record takes at most
/// this fraction of a lease, because little of the lease can then be wasted.
const MIN_GUESSING_LOSS: f64 = 1.0 / 32.0;
/// A run never leases time for records that it cannot see if one record may take more than this
/// fraction of the lease. The lease might then have no room for any record.
const MAX_GUESSING_LOSS: f64 = 0.5;

/// The size to request for the lease that follows those that the run already holds.
#[derive(Clone, Copy)]
pub enum LeaseSize {
    /// Any size will do, so the ledger decides.
    Any,
    /// A lease for whole records, all measured in the rate's unit.
    WholeRecords {
        /// The smallest lease that the run can use. It is sent to the ledger as the size of the
        /// first record.
        min_units: u64,
        /// The total size of the records.
        max_units: u64,
        /// If `min_units` is a group of records, the total size of all but the last of them.
        /// Otherwise zero.
        before_last: u64,
    },
    /// The records that the lease would cover are not known yet, so the run must not ask for it.
    Unknown,
}

/// The facts about a run and its bucket that determine a [`LeaseSize`]. Sizes are in the rate's
/// unit.
pub struct LeaseLimits {
    /// The size of the largest lease that the ledger is expected to grant.
    pub offered: u64,
    /// The size of the largest lease that the run wants.
    pub wanted: u64,
    /// The amount that the rate allows during the farthest run's round trip to the store, divided
    /// by the number of runs.
    pub per_round_trip: u64,
    /// Whether no other run is using the bucket.
    pub is_alone: bool,
    /// Whether the run may present several records to the ledger as one large first record, which
    /// the ledger never splits. With a quota, the run would have to know all of their costs. With a
    /// burst, the ledger would delay the lease until the burst covered all of the records.
    pub may_group_records: bool,
}

/// What a run has seen of its own records. It is used to predict the records that come next.
#[derive(Default)]
pub struct RecordHistory {
    /// The size, in the rate's unit, and the quota costs that were most recently passed to `note`.
    last: Option<(u64, Costs)>,
    /// Whether two records have ever differed in size.
    sizes_vary: bool,
    /// Whether two records have ever differed in their cost to a quota.
    pub costs_vary: bool,
    /// The size of the longest recent record. The value decays with every lease that is granted.
    max_recent_size: u64,
    /// The largest total size of waiting records whose boundaries the bucket has been able to show
    /// at one time.
    max_visible: u64,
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

    /// Returns what to charge to each of `quotas` for a lease whose first record has `first_costs`.
    /// The costs of the later records are unknown, so each is charged the highest recent cost.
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

    /// Chooses the size of the next lease, for the records in `backlog` that follow those covered
    /// by the run's current leases. `held` yields the number of units left in each current lease.
    pub fn next_lease_size(
        &mut self,
        backlog: Backlog,
        held: impl Iterator<Item = u64>,
        limits: LeaseLimits,
    ) -> LeaseSize {
        if self.max_recent_size <= limits.offered / MANY_RECORDS {
            return LeaseSize::Any;
        }
        // Each held lease covers as many whole records as fit in it. The new lease starts with the
        // record after those, and `last` is the record within which a full-size lease would end.
        let mut start = 0;
        for units in held {
            start = self.record_at(backlog, start + units).start;
        }
        let first = self.record_at(backlog, start);
        let last = self.record_at(backlog, start + limits.offered.min(limits.wanted));
        self.max_recent_size = self.max_recent_size.max(last.end - last.start);
        if self.sizes_vary {
            self.max_visible = self.max_visible.max(last.end);
        }

        let is_out_of_sight = last.is_empty() && last.start < backlog.units;
        if is_out_of_sight && self.should_guess(&limits) {
            return LeaseSize::Any;
        } else if first.is_empty() {
            return LeaseSize::Unknown;
        }
        if limits.may_group_records {
            let units = last.end - start;
            let before_last = last.start - start;
            LeaseSize::WholeRecords { min_units: units, max_units: units, before_last }
        } else {
            // The ledger would not grant all of `last`, so end the lease before that record, unless
            // it is the only record.
            let (min_units, max_units) = (first.end - start, last.start.max(first.end) - start);
            LeaseSize::WholeRecords { min_units, max_units, before_last: 0 }
        }
    }

    /// Returns whether to lease time for records that the bucket cannot show yet, by comparing
    /// rough estimates of the share of the rate that is lost. Guessing wastes up to one record per
    /// lease. Waiting for the records can leave the schedule empty for a round trip each time the
    /// run has sent all visible records.
    fn should_guess(&self, limits: &LeaseLimits) -> bool {
        let loss_by_guessing = self.max_recent_size as f64 / limits.offered as f64;
        let loss_by_waiting = limits.per_round_trip as f64 / (2 * self.max_visible.max(1)) as f64;
        // The leases of a run that is alone adjoin, and a record can span two adjoining leases, so
        // guessing wastes nothing.
        let acceptable = if limits.is_alone { MAX_GUESSING_LOSS } else { loss_by_waiting };
        loss_by_guessing <= acceptable.clamp(MIN_GUESSING_LOSS, MAX_GUESSING_LOSS)
    }

    /// Returns the start and end of the record at `offset` in `backlog`. If all records so far have
    /// had the same size, the records that the bucket cannot show yet are assumed to have that size
    /// too.
    fn record_at(&self, backlog: Backlog, offset: u64) -> Range<u64> {
        let visible = (backlog.record_at)(offset);
        if self.sizes_vary || !visible.is_empty() {
            return visible;
        }
        let start = offset - (offset - visible.end) % self.last_size();
        start.min(backlog.units)..(start + self.last_size()).min(backlog.units)
    }
}
