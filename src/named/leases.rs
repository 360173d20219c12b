//! The leases that a run holds: pacing records within them, and refunding what is not used.
//!
//! Two rules keep the combined output of all runs even. A record may leave only if the lease has
//! room for the whole record. And a run that is late may use the schedule only up to a small
//! *tolerance* past the end of its lease, because that time belongs to the next run.

use std::collections::VecDeque;
use std::time::Duration;

use super::clock::StoreTime;
use super::request::{Lease, LeaseReport, Refund};
use super::run_list::SHORTEST_LEASE;
use crate::pace::{Cost, Costs, Demand, Grant, Pacer, Schedule};

/// The bounds on the tolerance for lateness, which is normally half the time of one record.
const MIN_TOLERANCE: Duration = Duration::from_millis(1);
const MAX_TOLERANCE: Duration = Duration::from_millis(20);
/// The limit to which the tolerance grows for a run that keeps missing its leases.
const MAX_OVERLOAD_TOLERANCE: Duration = Duration::from_secs(2);
/// A lease that takes no longer than this at its rate is too small to crowd another run, and may be
/// used until it expires. Such leases are typical when the rate is far above the input's.
const NEGLIGIBLE_LEASE: Duration = Duration::from_micros(250);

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
    /// The number of leases that the run has missed by waking up late, since its last punctual
    /// turn.
    missed_leases: u32,
    /// The refunds and counts that will be sent to the store with the next request.
    pub report: LeaseReport,
}

pub struct HeldLease {
    pub lease: Lease,
    pacer: Pacer,
    /// The value of `lease.units` when the lease was granted.
    pub granted_units: u64,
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
            missed_leases: 0,
            report: LeaseReport::default(),
        }
    }

    pub fn add(&mut self, lease: Lease) {
        self.held.push_back(HeldLease {
            pacer: Pacer::new(lease.rate, lease.burst),
            granted_units: lease.units,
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
        while let Some(held) = self.held.front() {
            if !held.pays_for(costs) {
                self.release(0);
            } else if first > self.unbroken_stretch().0 {
                // The record is too long. If two leases adjoin, the later one is refunded first, so
                // that the ledger can take back both.
                self.used_up = self.release(usize::from(self.next_lease_adjoins()));
            } else if first > self.units_in_time(self.tolerance(first), now) {
                self.release_missed(0, since);
            } else {
                break;
            }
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
        let mut grant = Grant { units: 0, max_units: 0, quotas: Costs::default() };
        if let Some(held) = self.held.front().filter(|_| self.is_in_turn) {
            let allowed = held.pacer.allowance(held.schedule(self.peak), since.0, now.0);
            grant.units = allowed.min(held.lease.units.max(first));
            grant.max_units = self.units_in_time(self.tolerance(first), now);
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
        if self.missed_leases > 0 && units <= self.units_in_time(self.usual_tolerance(units), now) {
            self.missed_leases = 0;
        }
        let Some(held) = self.held.front_mut() else { return };
        let (pacer, mut schedule) = (held.pacer, held.schedule(self.peak));
        pacer.charge(&mut schedule, units, since.0, now.0);
        self.peak = StoreTime(pacer.peak_time(schedule));
        for ((_, left), cost) in held.lease.costs.iter_mut().zip(costs.0) {
            *left = *left - cost;
        }
        // The ledger has already counted the first turn of each lease.
        self.report.extra_turns += i64::from(held.lease.units < held.granted_units);
        // If the next lease adjoins the current one, the last record may take units from both.
        while let Some(held) = self.held.front_mut().filter(|_| units > 0) {
            let paid = units.min(held.lease.units);
            held.lease.units -= paid;
            units -= paid;
            if held.lease.units == 0 {
                self.used_up = self.release(0);
            }
        }
    }

    /// Returns the number of unused units in each held lease, starting with the current lease.
    pub fn units_left(&self) -> impl Iterator<Item = u64> {
        self.held.iter().map(|held| held.lease.units)
    }

    /// Returns how long a new lease should stay valid after its last record is due. That period has
    /// to cover the largest tolerance that the run may apply.
    pub fn grace(&self) -> Duration {
        MAX_TOLERANCE.max(self.overload_tolerance())
    }

    /// Returns how late a record of `units` may finish after the end of the run's leases.
    fn tolerance(&self, units: u64) -> Duration {
        self.usual_tolerance(units).max(self.overload_tolerance())
    }

    /// Returns half the time that `units` take at the current lease's rate, within fixed bounds.
    fn usual_tolerance(&self, units: u64) -> Duration {
        let time = self.held.front().map_or(Duration::ZERO, |held| held.lease.rate.time_for(units));
        (time / 2).clamp(MIN_TOLERANCE, MAX_TOLERANCE)
    }

    /// Returns the tolerance for a run that keeps missing its leases, which on an overloaded
    /// machine might otherwise never get a turn. It starts at the second miss and doubles with each
    /// miss.
    fn overload_tolerance(&self) -> Duration {
        let Some(doublings) = self.missed_leases.checked_sub(2) else { return Duration::ZERO };
        MAX_TOLERANCE.saturating_mul(2u32.saturating_pow(doublings)).min(MAX_OVERLOAD_TOLERANCE)
    }

    /// Returns whether the run holds a second lease that starts exactly where the current one ends.
    fn next_lease_adjoins(&self) -> bool {
        let (Some(current), Some(next)) = (self.held.front(), self.held.get(1)) else {
            return false;
        };
        !next.is_cancelled && next.lease.unused_from() == current.lease.end
    }

    /// Returns the unused units and the end of the current lease, including the next lease if the
    /// two adjoin. The run must hold at least one lease.
    fn unbroken_stretch(&self) -> (u64, StoreTime) {
        let last = usize::from(self.next_lease_adjoins());
        (self.units_left().take(last + 1).sum(), self.held[last].lease.end)
    }

    /// Returns how many leased units can leave at `now` and still be paid for by the end of the
    /// run's unbroken stretch of the schedule plus `tolerance`.
    fn units_in_time(&self, tolerance: Duration, now: StoreTime) -> u64 {
        let Some(HeldLease { lease, granted_units, .. }) = self.held.front() else { return 0 };
        let (units, end) = self.unbroken_stretch();
        if lease.rate.time_for(*granted_units) <= NEGLIGIBLE_LEASE {
            return units;
        }
        // A burst, or a write that groups several units, leaves when its last unit is due. The
        // earlier units of such a write are behind their own times on the schedule by design.
        let grouped = lease.rate.time_for((lease.burst - 1) + (lease.rate.quantum() - 1));
        units.min(lease.rate.amount_in((end + grouped + tolerance).since(now)))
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

    /// Releases the lease at `index`, whose time has passed, and adjusts later requests so that
    /// they waste less. The run has had a record ready to leave from the time `ready_since`.
    fn release_missed(&mut self, index: usize, ready_since: StoreTime) {
        let Some(HeldLease { lease, granted_units, .. }) = self.release(index) else { return };
        if ready_since <= lease.start && lease.units == granted_units {
            // A record was ready all along, so the run woke up too late to send it.
            self.missed_leases = self.missed_leases.saturating_add(1);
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
