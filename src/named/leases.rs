//! The leases that a run holds: pacing records within them, and refunding what is not used.

use std::collections::VecDeque;
use std::time::Duration;

use super::clock::StoreTime;
use super::request::{Lease, LeaseReport, Refund};
use super::run_list::SHORTEST_LEASE;
use crate::pace::{Cost, Costs, Demand, Grant, Pacer, Schedule};

/// How long a lease normally stays valid after its last record is due.
const GRACE: Duration = Duration::from_millis(20);
/// The limit to which the grace period grows for a run that keeps missing its leases.
const MAX_GRACE: Duration = Duration::from_secs(2);

pub struct Leases {
    /// The current lease, followed by the next lease if that has already been granted.
    pub held: VecDeque<HeldLease>,
    /// Whether the writer has been told that a turn is due, and has not charged for the turn yet.
    /// Meanwhile, the session's thread must not release the current lease.
    pub is_in_turn: bool,
    /// The pacer's peak schedule, which stops a late run from catching up in a burst. Unlike the
    /// sustained schedule, it is private to the run and carries over from one lease to the next.
    pub peak: StoreTime,
    /// The largest lease to ask for, in the rate's unit. The limit shrinks when a lease goes mostly
    /// unused, as with slow jobs, and grows when one is used up. `None` before the first record.
    pub max_lease_units: Option<u64>,
    /// The lease that was most recently used up. If another record is ready before that lease would
    /// have expired, the lease was too small.
    used_up: Option<HeldLease>,
    pub grace: Duration,
    /// The refunds and counts that will be sent to the store with the next request.
    pub report: LeaseReport,
}

pub struct HeldLease {
    pub lease: Lease,
    pacer: Pacer,
    /// The value of `lease.units` when the lease was granted.
    granted_units: u64,
    /// Whether the lease was granted for exactly one record.
    pub is_single: bool,
    /// Whether the lease must not be used any more, for example because of a new order.
    pub is_cancelled: bool,
}

impl HeldLease {
    /// Returns the pacer's state for the unused part of the lease, given the run's `peak` schedule.
    fn schedule(&self, peak: StoreTime) -> Schedule {
        self.pacer.import(self.lease.unused_from().0, peak.0)
    }

    /// Returns whether enough of each quota remains in the lease for a record with these `costs`.
    fn pays_for(&self, costs: &Costs) -> bool {
        self.lease.costs.iter().zip(costs.0).all(|(&(_, left), cost)| cost <= left)
    }
}

impl Leases {
    pub fn new() -> Self {
        Self {
            held: VecDeque::new(),
            is_in_turn: false,
            peak: StoreTime::LONG_AGO,
            max_lease_units: None,
            used_up: None,
            grace: GRACE,
            report: LeaseReport::default(),
        }
    }

    /// Adds a newly granted `lease`, which was requested for a first record of `first` units.
    pub fn add(&mut self, lease: Lease, first: u64) {
        self.held.push_back(HeldLease {
            pacer: Pacer::new(lease.rate, lease.burst),
            granted_units: lease.units,
            is_single: lease.units == first,
            is_cancelled: false,
            lease,
        });
    }

    /// Releases the leases that the next record cannot use, and returns when the record may leave,
    /// or `NEVER` if no lease remains. The record has `first` units and these `costs`, one turn
    /// could carry `total` units, and records have been ready to leave from the time `since`.
    pub fn deadline(
        &mut self,
        (first, total): (u64, u64),
        costs: &Costs,
        since: StoreTime,
        now: StoreTime,
    ) -> StoreTime {
        self.is_in_turn = false;
        self.release_expired(since, now);
        while self.held.front().is_some_and(|held| !held.pays_for(costs)) {
            self.release(0);
        }
        if let Some(held) = self.used_up.take_if(|held| now <= held.lease.expires_at) {
            let doubled = held.granted_units.saturating_mul(2);
            self.max_lease_units = self.max_lease_units.max(Some(doubled));
        }
        let Some(held) = self.held.front() else { return StoreTime::NEVER };
        let demand = Demand { first, total: total.min(held.lease.units), since: since.0 };
        let due = held.pacer.deadline(held.schedule(self.peak), demand, now.0);
        StoreTime(due).max(held.lease.start)
    }

    /// Returns how much may leave in the turn that is due, whose first record has `first` units.
    pub fn grant(&self, first: u64, since: StoreTime, now: StoreTime) -> Grant {
        let mut grant = Grant { units: 0, quotas: Costs::default() };
        if let Some(held) = self.held.front().filter(|_| self.is_in_turn) {
            let allowed = held.pacer.allowance(held.schedule(self.peak), since.0, now.0);
            grant.units = allowed.min(held.lease.units.max(first));
            for (room, &(_, left)) in grant.quotas.0.iter_mut().zip(&held.lease.costs) {
                *room = left;
            }
        }
        grant
    }

    /// Deducts a turn of `units` and `costs` from the current lease. A lease that has no units left
    /// is released.
    pub fn charge(&mut self, mut units: u64, costs: &Costs, since: StoreTime, now: StoreTime) {
        self.is_in_turn = false;
        self.grace = GRACE;
        let Some(held) = self.held.front_mut() else { return };
        let (pacer, mut schedule) = (held.pacer, held.schedule(self.peak));
        pacer.charge(&mut schedule, units, since.0, now.0);
        self.peak = StoreTime(pacer.peak_time(schedule));
        for ((_, left), cost) in held.lease.costs.iter_mut().zip(costs.0) {
            *left = *left - cost;
        }
        // The ledger has already counted the first turn of each lease.
        self.report.extra_turns += i64::from(held.lease.units < held.granted_units);
        // A record that runs past the end of the current lease takes the rest from the next lease.
        while let Some(held) = self.held.front_mut().filter(|_| units > 0) {
            let paid = units.min(held.lease.units);
            held.lease.units -= paid;
            units -= paid;
            if held.lease.units == 0 {
                self.used_up = self.release(0);
            }
        }
        self.report.overdraft += pacer.rate().time_for(units);
    }

    /// Marks every held lease as cancelled. The next call of `release_expired` refunds them.
    pub fn cancel_all(&mut self) {
        for held in &mut self.held {
            held.is_cancelled = true;
        }
        self.peak = StoreTime::LONG_AGO;
    }

    /// Releases the leases that are cancelled or have expired by `now`, except one that a turn is
    /// using. The run has had a record ready to leave from the time `ready_since`.
    pub fn release_expired(&mut self, ready_since: StoreTime, now: StoreTime) {
        // The later lease is refunded first, because the ledger can take back time only from the
        // end of the booked schedule.
        for index in (usize::from(self.is_in_turn)..self.held.len()).rev() {
            if self.held[index].is_cancelled {
                self.release(index);
            } else if now > self.held[index].lease.expires_at {
                self.release_missed(index, ready_since);
            }
        }
    }

    /// Releases the lease at `index`, whose time has passed, and adjusts later requests so that they
    /// waste less. The run has had a record ready to leave from the time `ready_since`.
    fn release_missed(&mut self, index: usize, ready_since: StoreTime) {
        let Some(HeldLease { lease, granted_units, .. }) = self.release(index) else { return };
        if ready_since <= lease.start && lease.units == granted_units {
            // A record was ready all along, so the run woke up too late to send it.
            self.grace = (2 * self.grace).min(MAX_GRACE);
        } else if lease.units >= granted_units.div_ceil(2) {
            // At least half of the lease went unused, so ask for half as much. A lease below
            // `SHORTEST_LEASE` would save little time, and is worthwhile only to spare a quota.
            let has_quota = !lease.costs.is_empty();
            let minimum = if has_quota { 0 } else { lease.rate.amount_in(SHORTEST_LEASE) };
            self.max_lease_units = Some(minimum.max(granted_units / 2));
        }
    }

    /// Removes and returns the lease at `index`, and adds a refund of its unused part to `report`.
    fn release(&mut self, index: usize) -> Option<HeldLease> {
        let held = self.held.remove(index)?;
        let Lease { units, end, expires_at, ref costs, .. } = held.lease;
        let costs: Vec<_> = costs.iter().copied().filter(|&(_, cost)| cost > Cost::ZERO).collect();
        if units > 0 || !costs.is_empty() {
            let from = held.lease.unused_from();
            self.report.refunds.push(Refund { from, end, costs, expires_at });
        }
        // The ledger counted the lease as one turn, which is wrong if the lease was never used.
        self.report.extra_turns -= i64::from(units == held.granted_units);
        Some(held)
    }
}
