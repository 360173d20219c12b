//! The leases that a run holds: pacing records within them, and refunding what is not used.
//!
//! Two rules keep the combined output of all runs even. A record may leave only if the lease has
//! room for the whole record. And a run that wakes up late may overrun the end of its lease only by
//! a small *tolerance*, because the time after a lease belongs to another run.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use super::clock::StoreTime;
use super::request::{Lease, LeaseReport, Refund};
use super::run_list::SHORTEST_LEASE;
use crate::pace::{Cost, Costs, Demand, Grant, Pacer, Schedule};

/// A run that wakes up late may overrun the end of its lease a little. This tolerance is half the
/// time that one record takes, such as 5 ms at 100/s. These two constants are the smallest and
/// largest tolerance.
const MIN_TOLERANCE: Duration = Duration::from_millis(1);
const MAX_TOLERANCE: Duration = Duration::from_millis(20);
/// On an overloaded machine, a run may wake up too late for every lease. Such a run may overrun its
/// leases by more and more, up to this limit, so that it still gets turns.
const MAX_OVERLOAD_TOLERANCE: Duration = Duration::from_secs(2);
/// A lease this short holds too few records to cause a noticeable burst. A run that wakes up late
/// may therefore still use all of the lease, until the lease expires. Leases are this short when
/// the rate is far above the speed of the input.
const NEGLIGIBLE_LEASE: Duration = Duration::from_micros(250);

pub struct Leases {
    /// The current lease, followed by the next lease if that has already been granted.
    pub held: VecDeque<HeldLease>,
    /// Whether the writer is between a `deadline` call that allowed a turn and the `charge` call
    /// for that turn. The writer needs the current lease during that time, so the lease is not
    /// released.
    turn_is_due: bool,
    /// The earliest time at which the next record or byte may leave. A run that has fallen behind
    /// schedule may catch up at only 5% above the rate, and this time enforces that cap. The time
    /// carries over from one lease to the next, so a new lease does not start with a burst.
    pub peak: StoreTime,
    /// The largest lease to ask for, in records or bytes, or `None` before the first record. This
    /// size is halved when a lease expires mostly unused, as with slow jobs. It is doubled when a
    /// lease proves too small.
    pub max_lease_units: Option<u64>,
    /// The most recent lease that ran out of units, or had too few left for the next record. If
    /// another record is ready before that lease's expiry, a larger lease would have been useful,
    /// so `max_lease_units` grows.
    last_exhausted: Option<HeldLease>,
    /// The number of leases that went unused because the run woke up too late. The count returns to
    /// zero when the run takes a turn on time.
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
    /// Whether the unused part of the lease may be refunded; see [`Leases::forfeit_all`].
    is_refundable: bool,
}

impl HeldLease {
    /// Returns the [`Schedule`] that decides when the next record may leave under this lease. The
    /// record may leave once the unused part of the lease has begun and the time `peak` has passed;
    /// see [`Leases::peak`].
    fn schedule(&self, peak: StoreTime) -> Schedule {
        self.pacer.import(self.lease.unused_from().0, peak.0)
    }

    /// Returns whether the lease still holds enough of every quota for a record with these `costs`.
    fn has_quota_for(&self, costs: &Costs) -> bool {
        self.lease.costs.iter().zip(costs.0).all(|(&(_, left), cost)| cost <= left)
    }
}

impl Leases {
    pub fn new() -> Self {
        Self {
            held: VecDeque::new(),
            turn_is_due: false,
            peak: StoreTime::LONG_AGO,
            max_lease_units: None,
            last_exhausted: None,
            missed_leases: 0,
            report: LeaseReport::default(),
        }
    }

    pub fn add(&mut self, lease: Lease) {
        self.held.push_back(HeldLease {
            pacer: Pacer::new(lease.rate, lease.burst),
            granted_units: lease.units,
            is_cancelled: false,
            is_refundable: true,
            lease,
        });
    }

    /// Returns when the next record may leave, which is never earlier than `not_before`. Leases
    /// that cannot carry the record are released first, and the result is `NEVER` if no lease
    /// remains.
    ///
    /// The next record has `first` units and uses `costs` of the quotas. One turn could carry
    /// `total` units. Records have been waiting without a break from the time `since`.
    pub fn deadline(
        &mut self,
        (first, total): (u64, u64),
        costs: &Costs,
        since: StoreTime,
        not_before: StoreTime,
        now: StoreTime,
    ) -> StoreTime {
        self.end_turn();
        self.release_expired(since, now);
        self.release_unusable(first, costs, since, now);
        if let Some(held) = self.last_exhausted.take_if(|held| now <= held.lease.expires_at) {
            let doubled = held.granted_units.saturating_mul(2);
            self.max_lease_units = self.max_lease_units.max(Some(doubled));
        }
        let Some(held) = self.held.front() else { return StoreTime::NEVER };
        let demand = Demand { first, total: total.min(held.lease.units), since: since.0 };
        let due = held.pacer.deadline(held.schedule(self.peak), demand, now.0);
        let due = StoreTime(due).max(held.lease.start).max(not_before);
        self.turn_is_due = due <= now;
        due
    }

    /// Notes that the writer has taken or abandoned the turn that `deadline` said was due. The
    /// current lease can then be released again.
    pub fn end_turn(&mut self) {
        self.turn_is_due = false;
    }

    /// Releases the oldest leases until one can carry the next record. That record has `first`
    /// units and uses `costs` of the quotas. It became ready to leave at the time `since`.
    fn release_unusable(&mut self, first: u64, costs: &Costs, since: StoreTime, now: StoreTime) {
        while let Some(held) = self.held.front() {
            if !held.has_quota_for(costs) {
                self.release(0);
            } else if first > self.adjoining_leases().0 {
                // The record has more units than the leases have left.
                self.last_exhausted = self.release(0);
            } else if first > self.units_allowed_at(self.tolerance(first), now) {
                // This run is so far behind schedule that the record would use time that belongs to
                // the next lease.
                self.release_missed(0, since);
            } else {
                break;
            }
        }
    }

    /// Returns how much the writer may send in the turn that `deadline` has just allowed, or an
    /// empty grant if no turn is due. The turn's first record has `first` units.
    pub fn grant(&self, first: u64, since: StoreTime, now: StoreTime) -> Grant {
        let mut grant = Grant { units: 0, max_units: 0, quotas: Costs::default() };
        if let Some(held) = self.held.front().filter(|_| self.turn_is_due) {
            let allowed = held.pacer.allowance(held.schedule(self.peak), since.0, now.0);
            grant.units = allowed.min(held.lease.units.max(first));
            grant.max_units = self.units_allowed_at(self.tolerance(first), now);
            for (room, &(_, left)) in grant.quotas.0.iter_mut().zip(&held.lease.costs) {
                *room = left;
            }
        }
        grant
    }

    /// Deducts a turn of `units` and `costs` from the current lease. A lease that has no units left
    /// is released.
    pub fn charge(&mut self, mut units: u64, costs: &Costs, since: StoreTime, now: StoreTime) {
        self.end_turn();
        if self.missed_leases > 0
            && units <= self.units_allowed_at(self.usual_tolerance(units), now)
        {
            self.missed_leases = 0;
        }
        let Some(held) = self.held.front_mut() else { return };
        let (pacer, mut schedule) = (held.pacer, held.schedule(self.peak));
        pacer.charge(&mut schedule, units, since.0, now.0);
        self.peak = StoreTime(pacer.peak_time(schedule));
        for ((_, left), cost) in held.lease.costs.iter_mut().zip(costs.0) {
            *left = *left - cost;
        }
        // The ledger counts each lease as one turn for `ctl status`, so only a lease's second and
        // later turns are reported.
        self.report.extra_turns += i64::from(held.lease.units < held.granted_units);
        // A record may need more units than the current lease has left. The rest is then taken from
        // the next lease, which starts where the current lease ends.
        while let Some(held) = self.held.front_mut().filter(|_| units > 0) {
            let taken = units.min(held.lease.units);
            held.lease.units -= taken;
            units -= taken;
            if held.lease.units == 0 {
                self.last_exhausted = self.release(0);
            }
        }
    }

    /// Returns the number of unused units in each held lease, starting with the current lease.
    pub fn units_left(&self) -> impl Iterator<Item = u64> {
        self.held.iter().map(|held| held.lease.units)
    }

    /// Returns how long a new lease should stay valid after its last record is due. A run that
    /// wakes up late may still use the lease for up to [`Self::tolerance`], so the result is at
    /// least that long.
    pub fn grace(&self) -> Duration {
        MAX_TOLERANCE.max(self.overload_tolerance())
    }

    /// Returns how long past the end of its lease a run may go if it wakes up late. `units` is the
    /// size of the record to send.
    fn tolerance(&self, units: u64) -> Duration {
        self.usual_tolerance(units).max(self.overload_tolerance())
    }

    /// Returns the normal allowance for overrunning a lease: half the time that `units` take at the
    /// lease's rate, but at least 1 ms and at most 20 ms.
    fn usual_tolerance(&self, units: u64) -> Duration {
        let time = self.held.front().map_or(Duration::ZERO, |held| held.lease.rate.time_for(units));
        (time / 2).clamp(MIN_TOLERANCE, MAX_TOLERANCE)
    }

    /// Returns how far a run that keeps waking up too late may overrun a lease. Without this
    /// allowance, a run on an overloaded machine might never get a turn. The result is zero for up
    /// to one missed lease, 20 ms for two, and doubles with each further miss.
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

    /// Returns the current lease's number of unused units, and its end time. If the next lease
    /// starts exactly where the current lease ends, the two count as one lease. The run must hold a
    /// lease.
    fn adjoining_leases(&self) -> (u64, StoreTime) {
        let last = usize::from(self.next_lease_adjoins());
        (self.units_left().take(last + 1).sum(), self.held[last].lease.end)
    }

    /// Returns how many units may leave at `now` without overrunning the lease by more than
    /// `tolerance`. Sending takes up time at the rate: at 1000 B/s, with 80 ms of the lease left
    /// and a tolerance of 20 ms, at most 100 bytes may leave.
    fn units_allowed_at(&self, tolerance: Duration, now: StoreTime) -> u64 {
        let Some(HeldLease { lease, granted_units, .. }) = self.held.front() else { return 0 };
        let (units, end) = self.adjoining_leases();
        if lease.rate.time_for(*granted_units) <= NEGLIGIBLE_LEASE {
            return units;
        }
        // With `--burst`, or at a high rate, one write carries several units and leaves when the
        // last of them is due. The earlier units are delayed on purpose, so their delay does not
        // count as lateness.
        let grouped = lease.rate.time_for((lease.burst - 1) + (lease.rate.quantum() - 1));
        units.min(lease.rate.amount_in((end + grouped + tolerance).since(now)))
    }

    /// Marks every held lease as cancelled, so that no new turn uses it. The leases stay in `held`
    /// until `release_cancelled` refunds them.
    pub fn cancel_all(&mut self) {
        for held in &mut self.held {
            held.is_cancelled = true;
        }
        self.peak = StoreTime::LONG_AGO;
    }

    /// Cancels every held lease without a refund, and discards the refunds that are still unsent.
    /// A store that has lost state may have no record of these leases, so a refund could give back
    /// time or quota that other runs have used.
    pub fn forfeit_all(&mut self) {
        self.report.refunds.clear();
        for held in &mut self.held {
            held.is_refundable = false;
        }
        self.cancel_all();
        self.release_cancelled();
    }

    /// Releases the leases that are cancelled or have expired by `now`, except a lease that the
    /// writer is using for a turn. `ready_since` is the time from which records have been waiting,
    /// or `NEVER` if none is waiting.
    pub fn release_expired(&mut self, ready_since: StoreTime, now: StoreTime) {
        self.release_cancelled();
        for index in self.releasable().rev() {
            if now > self.held[index].lease.expires_at {
                self.release_missed(index, ready_since);
            }
        }
    }

    /// Releases the cancelled leases, except a lease that the writer is using for a turn.
    pub fn release_cancelled(&mut self) {
        for index in self.releasable().rev() {
            if self.held[index].is_cancelled {
                self.release(index);
            }
        }
    }

    /// Returns the indices in `held` of the leases that the writer is not using for a turn.
    fn releasable(&self) -> Range<usize> {
        usize::from(self.turn_is_due)..self.held.len()
    }

    /// Releases the lease at `index`, which the run did not use up in time. To waste less in
    /// future, the run either tolerates more lateness or asks for smaller leases. `ready_since` is
    /// the time from which records have been waiting.
    fn release_missed(&mut self, index: usize, ready_since: StoreTime) {
        let Some(HeldLease { lease, granted_units, .. }) = self.release(index) else { return };
        if ready_since <= lease.start && lease.units == granted_units {
            // A record was already waiting when the lease started, yet nothing was sent. So the run
            // woke up too late.
            self.missed_leases = self.missed_leases.saturating_add(1);
        } else if lease.units >= granted_units.div_ceil(2) {
            // At least half of the lease went unused, so halve the size of future leases. Stop at
            // `SHORTEST_LEASE`, because shorter leases need more requests and free almost no time.
            // A run with a quota has no such minimum, because even a short lease withholds quota
            // from other runs.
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
        if held.is_refundable && (units > 0 || !costs.is_empty()) {
            let from = held.lease.unused_from();
            self.report.refunds.push(Refund { from, end, costs, expires_at });
            // The ledger can take back time only from the end of the booked schedule, so the
            // latest lease must be refunded first.
            self.report.refunds.sort_by_key(|refund| Reverse(refund.end));
        }
        // The ledger counted this lease as one turn for `ctl status`. Take that turn back if the
        // lease was never used.
        self.report.extra_turns -= i64::from(units == held.granted_units);
        Some(held)
    }
}
