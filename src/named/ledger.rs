//! The ledger: the shared state of a named bucket, and the rules by which requests change it.
//!
//! With Redis, every run computes the ledger by replaying the same list of requests, and all runs
//! must get the same result. Changing what [`Ledger::apply`] computes, including any constant that
//! it uses, therefore requires a new version of the stored format.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::clock::StoreTime;
use super::error::StoreError;
use super::orders::{Order, Orders};
use super::request::{Adapted, Answer, Ask, Lease, LeaseReport, Need, RunRequest};
use super::run_list::{LISTED_FOR, ListedRun, RunList, whole_microseconds};
use crate::pace::{Cost, MAX_AMOUNT, Quota, Rate, Unit, Usage};

/// The version of the stored format that this release writes.
pub const VERSION: u32 = 3;
/// After an order, the longest that a run may keep sending at the old rate before it sees the
/// order.
const ORDER_DELAY: Duration = Duration::from_millis(250);
/// After the store has lost its state, no lease starts for this long. That gives every live run
/// time to notice the loss and send back the state that it last saw.
pub const RECOVERY: Duration = Duration::from_secs(1);
/// The rate that `--adapt` has found is forgotten once the bucket has been unused for this long.
const ADAPTED_FOR: Duration = Duration::from_secs(600);

/// A change to a ledger. Stores change their ledgers only by applying requests.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Run(Box<RunRequest>),
    Order(Order),
    /// Merges in the ledger that a run last saw, after the store has lost some or all of its state.
    Restore(Box<Ledger>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// The version of the stored format. As the first key, it also marks a file as leaky's.
    pub leaky: u32,
    /// When the ledger was created or last restored. A run that sees this value change knows that
    /// the store has lost state.
    pub epoch: StoreTime,
    /// The number of requests that have changed the ledger.
    pub serial: u64,
    /// When a request last changed the ledger.
    #[serde(rename = "clock")]
    pub changed_at: StoreTime,
    /// The rate of the most recent lease. Every run that shares the bucket must use a rate with the
    /// same unit, records or bytes.
    pub rate: Option<Rate>,
    /// The end of the most recent lease. The schedule is free from this time on.
    #[serde(rename = "booked")]
    pub booked_until: StoreTime,
    pub last_turn: Option<LastTurn>,
    /// When an order cancelled the booked schedule. While this is `Some`, `booked_until` is out of
    /// date, and the next request for a lease recomputes it with [`Self::free_at`].
    pub restart: Option<StoreTime>,
    /// The number of turns that all runs have taken, for `ctl status`.
    pub turns: u64,
    pub orders: Orders,
    pub runs: RunList,
    pub quotas: Vec<(Quota, Usage)>,
    /// Until this time, runs may still restore quota usage that the store has lost, so a run that
    /// has a quota gets no lease.
    pub quotas_known_at: StoreTime,
    pub adapted: Adapted,
    /// The number of tries, by all runs with `--adapt`, that the server did not refuse.
    pub accepted: u64,
}

/// The last turn that has been booked. After an order, the new schedule starts from this turn.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastTurn {
    pub at: StoreTime,
    /// The records or bytes of this turn that must be paid for, at `rate`, before the next turn.
    pub units: u64,
    pub rate: Rate,
}

impl Ledger {
    /// Returns the ledger of a bucket that has never been used.
    pub fn new() -> Self {
        Self {
            leaky: VERSION,
            epoch: StoreTime::LONG_AGO,
            serial: 0,
            changed_at: StoreTime::LONG_AGO,
            rate: None,
            booked_until: StoreTime::LONG_AGO,
            last_turn: None,
            restart: None,
            turns: 0,
            orders: Orders::default(),
            runs: RunList::default(),
            quotas: Vec::new(),
            quotas_known_at: StoreTime::LONG_AGO,
            adapted: Adapted::default(),
            accepted: 0,
        }
    }

    /// Applies `request` at the time `now`. Returns an answer if the request asks for a lease.
    pub fn apply(&mut self, request: &Request, now: StoreTime) -> Option<Answer> {
        let before = self.clone();
        self.advance_to(now);
        let mut answer = None;
        match request {
            Request::Run(request) => answer = self.serve_run(request, now),
            Request::Order(order) => self.apply_order(*order, now),
            Request::Restore(seen) => self.restore((**seen).clone(), now),
        }
        if *self != before {
            self.serial = self.serial.saturating_add(1);
            self.changed_at = now;
            if self.epoch == StoreTime::LONG_AGO {
                self.epoch = now;
            }
        }
        answer
    }

    /// Removes the orders, listed runs, quota usage and `--adapt` state that have expired by `now`.
    pub fn advance_to(&mut self, now: StoreTime) {
        if now < self.changed_at {
            // The store's clock was set back. Assume that no time has passed since the last change,
            // so that every deadline is as far away as it was then.
            self.rebase(self.changed_at, now);
        }
        self.restart = self.orders.expire(now).or(self.restart);
        self.runs.remove_expired(now);
        self.quotas.retain(|(quota, usage)| quota.forgettable_at(usage) > now.0);
        let refused_until = self.adapted.refusal.map_or(self.changed_at, |refusal| refusal.until);
        if self.changed_at.max(refused_until) + ADAPTED_FOR <= now {
            self.forget_adapted();
        }
    }

    pub fn is_unused(&self) -> bool {
        self.serial == 0
    }

    /// Returns whether this ledger may lack changes that were in `seen`, which was read earlier
    /// from the same store. That happens when a file is deleted or Redis restarts from a snapshot.
    pub fn has_lost(&self, seen: &Self) -> bool {
        let is_older = self.serial < seen.serial || self.orders.changed_at < seen.orders.changed_at;
        !seen.is_unused() && (is_older || self.epoch != seen.epoch)
    }

    /// Fails if the rate `asked` counts bytes and the bucket counts records, or vice versa.
    pub fn check_unit(&self, asked: Rate) -> Result<(), StoreError> {
        let known = [self.rate, self.orders.rate.map(|(rate, _)| rate), self.orders.standing_rate];
        match known.into_iter().flatten().find(|known| !known.is_unlimited()) {
            Some(known) if asked.preferring(known.unit()).unit() != known.unit() => {
                Err(StoreError::UnitMismatch { known, asked })
            }
            _ => Ok(()),
        }
    }

    /// Returns the rate that was set with `ctl rate`, or the run's `own` rate if none is set.
    pub fn rate_for(&self, own: Rate) -> Rate {
        self.orders.rate.map_or(own, |(rate, _)| rate.preferring(own.unit()))
    }

    /// Returns the rate that `--adapt` has found, if `rate` counts records and is faster than that.
    pub fn adapted_below(&self, rate: Rate) -> Option<Rate> {
        let found = self.adapted.rate.filter(|_| rate.unit() == Unit::Records);
        found.filter(|found| found.time_for(1) > rate.time_for(1))
    }

    /// Returns the time from which the schedule is free for a run that sends at `rate`.
    pub fn free_at(&self, rate: Rate) -> StoreTime {
        let Some(restart) = self.restart else { return self.booked_until };
        let Some(last) = self.last_turn.filter(|last| last.rate.unit() == rate.unit()) else {
            return restart;
        };
        // The last turn is paid for at the faster of the old and new rates. At the new rate alone,
        // a change from 100MB/s to 1kB/s would make one millisecond's write block all runs for 100
        // s.
        let cost = rate.time_for(last.units).min(last.rate.time_for(last.units));
        // A turn that was booked for later than this is cancelled when its run sees the order.
        let last_turn_at = last.at.min(restart + ORDER_DELAY);
        restart.max(last_turn_at + cost.max(rate.time_for(1)))
    }

    /// Returns how much of `quota` is unused at the time `at`.
    pub fn quota_room(&self, quota: Quota, at: StoreTime) -> Cost {
        quota.room(self.usage(quota), at.0)
    }

    /// Returns the earliest time at which `quota` has room for `cost`.
    pub fn quota_deadline(&self, quota: Quota, cost: Cost) -> StoreTime {
        StoreTime(quota.deadline(self.usage(quota), cost))
    }

    fn usage(&self, quota: Quota) -> &Usage {
        static UNUSED: Usage = Usage::UNUSED;
        self.quotas.iter().find(|entry| entry.0 == quota).map_or(&UNUSED, |(_, usage)| usage)
    }

    /// Applies a run's report, and then answers its request for a lease, if there is one.
    fn serve_run(&mut self, request: &RunRequest, now: StoreTime) -> Option<Answer> {
        self.check_unit(request.rate).ok()?;
        self.rate.get_or_insert(request.rate);
        self.settle(&request.report, now);
        if let Some(adapted) = request.adapted {
            self.merge_adapted(adapted);
        }
        let Some(ask) = &request.ask else {
            self.runs.remove(request.run);
            return None;
        };
        let is_valid = ask.first > 0 && (1..=MAX_AMOUNT).contains(&request.burst);
        is_valid.then(|| self.lease(request, ask, now))
    }

    /// Books the next free stretch of the schedule for a run, or tells the run when to ask again.
    ///
    /// ```text
    /// now       earliest                  booked_until = start      end
    ///  |-----------|--- other runs' leases ---|===== this lease =====|
    ///   reply_time |<----------- horizon ----------->|
    /// ```
    fn lease(&mut self, request: &RunRequest, ask: &Ask, now: StoreTime) -> Answer {
        let (mut rate, mut burst) = (self.rate_for(request.rate), request.burst);
        if self.restart.is_some() {
            self.booked_until = self.free_at(rate);
            self.restart = None;
        }
        if let Some(found) = request.adapted.and(self.adapted_below(rate)) {
            (rate, burst) = (found, 1);
        }
        // The run cannot use a lease before this answer reaches it. That takes half a round trip,
        // and another quarter is allowed as a margin.
        let reply_time = ask.round_trip.saturating_mul(3) / 4;
        let earliest = now + reply_time;
        // The lease's units are scheduled from `slot`. With a burst, `slot` may lie in the past, in
        // time that no run used. The first record may leave at `start`.
        let slot = self.booked_until.max(earliest - rate.time_for(burst - 1));
        let start = earliest.max(slot + rate.time_for(ask.first.min(burst) - 1));
        if !ask.needs.is_empty() && self.quotas_known_at > now {
            return Answer::Later(self.quotas_known_at);
        }

        let mut run = ListedRun {
            id: request.run,
            waiting_since: Some(ask.waiting_since.map_or(now, |since| since.min(now))),
            expires_at: now + LISTED_FOR,
            round_trip_us: whole_microseconds(ask.round_trip),
            blocked_on_quota: None,
        };
        // `unblocked_at` is when the run is no longer blocked by a pause, a quota or a refusal.
        let mut unblocked_at = self.orders.pause.unwrap_or(earliest);
        for need in &ask.needs {
            let cost = need.first + self.runs.reserved_for_others(&run, need.quota);
            let room_at = self.quota_deadline(need.quota, cost.min(need.quota.amount));
            if room_at > unblocked_at.max(start) {
                unblocked_at = room_at;
                run.blocked_on_quota = Some((need.quota, need.first));
            }
        }
        let refusal = request.adapted.and(self.adapted.refusal);
        if let Some(refusal) = refusal.filter(|it| it.run != run.id && it.until > earliest) {
            unblocked_at = unblocked_at.max(refusal.until);
            run.waiting_since = None;
        }

        let length = self.runs.lease_length(run.id, ask.round_trip);
        let runs_ahead = self.runs.competitors_ahead_of(&run).count() as u32;
        let queue_time = length.max(rate.time_for(ask.first)).saturating_mul(runs_ahead);
        let expected_start = start.max(unblocked_at) + queue_time;
        if ask.timeout.is_some_and(|timeout| expected_start > earliest + timeout) {
            self.runs.remove(run.id);
            return Answer::TooLate;
        }
        // A blocked run is not booked for the time when its block ends. That would move
        // `booked_until` past free time that other runs may be able to use.
        let is_blocked = unblocked_at > start || self.orders.pause.is_some();
        let bookable_at = if is_blocked { unblocked_at } else { start - self.runs.horizon(&run) };
        if is_blocked || bookable_at > earliest {
            self.runs.insert(run);
            return Answer::Later(bookable_at - reply_time);
        }

        let saved_burst = (rate.amount_in(start.since(slot)) + 1).min(burst);
        let units = rate.amount_in(length).max(saved_burst).min(ask.max_units).max(ask.first);
        let later_records = self.later_records(&run, ask, units, start);
        let units = units.min(ask.first.saturating_mul(later_records + 1));
        let end = slot + rate.time_for(units);
        let last_at = if units == ask.first { start } else { start.max(end - rate.time_for(1)) };
        let expires_at = last_at + ask.grace;
        let cost = |need: &Need| (need.quota, need.first + need.later.times(later_records));
        let costs = ask.needs.iter().map(cost).collect();
        let lease = Lease { rate, burst, start, expires_at, units, end, costs };
        self.book(&lease, now);
        let unpaid = ask.first.saturating_sub(burst - 1).max(1);
        self.last_turn = Some(LastTurn { at: last_at, units: unpaid, rate });

        // A run that got less than it wanted will ask again, so it stays listed until then and
        // keeps counting in the length of other runs' leases.
        let listed_until = if ask.max_units > units { expires_at + ask.round_trip } else { start };
        self.runs.remove(run.id);
        if listed_until > now {
            self.runs.insert(ListedRun { waiting_since: None, expires_at: listed_until, ..run });
        }
        Answer::Granted(lease)
    }

    /// Reserves the schedule up to the end of `lease`, and charges the quotas for the whole lease.
    fn book(&mut self, lease: &Lease, now: StoreTime) {
        // No record leaves after `expires_at`. Charging as of that time keeps the cost in the
        // quota's window for at least as long as any of the lease's records is in the window.
        for &(quota, cost) in &lease.costs {
            self.update_usage(quota, |usage| quota.charge(usage, cost, now.0, lease.expires_at.0));
        }
        self.booked_until = lease.end;
        self.rate = Some(lease.rate);
        self.turns = self.turns.saturating_add(1);
    }

    /// Returns how many records can follow the first in a lease of `units` without exceeding any
    /// quota at the time `start`. Every record is assumed to be as large as the first.
    fn later_records(&self, run: &ListedRun, ask: &Ask, units: u64, start: StoreTime) -> u64 {
        let mut records = units.div_ceil(ask.first) - 1;
        for &Need { quota, first, later } in &ask.needs {
            let room = self.quota_room(quota, start) - self.runs.reserved_for_others(run, quota);
            records = records.min((room - first).how_many(later));
        }
        records
    }

    /// Applies a run's `report`: takes back the unused parts of its leases, and updates the counts.
    pub fn settle(&mut self, report: &LeaseReport, now: StoreTime) {
        for refund in &report.refunds {
            // The ledger records only where the booked schedule ends, so it cannot reuse a gap. If
            // another lease has been booked after the refunded one, the unused time is lost.
            if refund.end == self.booked_until {
                self.booked_until = refund.from;
            }
            let charged_at = refund.expires_at;
            for &(quota, cost) in &refund.costs {
                self.update_usage(quota, |usage| quota.refund(usage, cost, now.0, charged_at.0));
            }
        }
        self.booked_until = self.booked_until + report.overdraft;
        self.turns = self.turns.saturating_add_signed(report.extra_turns);
        self.accepted = self.accepted.saturating_add(report.accepted);
    }

    /// Merges the `--adapt` state that a run has `reported` into the shared state. If several runs
    /// are refused in the same cycle, the run with the longest wait becomes the one that probes.
    fn merge_adapted(&mut self, reported: Adapted) {
        let shared = &mut self.adapted;
        if reported.cycle > shared.cycle {
            *shared = reported;
        } else if reported.cycle == shared.cycle {
            shared.rate = reported.rate.or(shared.rate);
            if let Some(new) = reported.refusal
                && shared.refusal.is_none_or(|old| old.run == new.run || old.until < new.until)
            {
                shared.refusal = Some(new);
            }
        }
    }

    /// Clears the `--adapt` state. Starting a new cycle makes every run discard its own copy too.
    fn forget_adapted(&mut self) {
        if self.adapted.rate.is_some() || self.adapted.refusal.is_some() {
            self.adapted = Adapted { cycle: self.adapted.cycle + 1, ..Adapted::default() };
        }
    }

    /// Applies `order`, unless the bucket has never been used or the order's rate has the wrong
    /// unit. `leaky ctl` detects both cases in the ledger that it gets back, and reports them.
    fn apply_order(&mut self, order: Order, now: StoreTime) {
        let has_wrong_unit =
            matches!(order, Order::Rate(rate, _) if self.check_unit(rate).is_err());
        if !has_wrong_unit && !self.is_unused() && self.orders.apply(order, now) {
            self.restart = Some(now);
            if order == Order::Reset {
                self.rate = None;
                self.forget_adapted();
            }
        }
    }

    /// Merges in `seen`, the ledger that a run read before the store lost its state. The result has
    /// the newer orders and the higher usage of the two ledgers, and is closed for [`RECOVERY`].
    fn restore(&mut self, mut seen: Self, now: StoreTime) {
        seen.advance_to(now);
        // Other runs cannot rely on a lower `serial` to notice the loss, because later requests
        // raise the serial again. A new epoch makes each of them restore its own copy too.
        if seen.epoch >= self.epoch {
            self.epoch = now.max(seen.epoch + Duration::from_nanos(1));
        }
        let mut must_restart = self.restart.is_some();
        if seen.orders.changed_at >= self.orders.changed_at {
            self.orders = seen.orders;
            self.booked_until = self.booked_until.max(seen.booked_until);
            must_restart |= seen.restart.is_some();
        } else {
            must_restart = true;
        }
        let recovered_at = now + RECOVERY;
        self.booked_until = self.booked_until.max(recovered_at);
        self.restart = must_restart.then_some(recovered_at);
        if seen.last_turn.map(|last| last.at) > self.last_turn.map(|last| last.at) {
            self.last_turn = seen.last_turn;
        }
        self.serial = self.serial.max(seen.serial);
        self.rate = self.rate.or(seen.rate);
        self.turns = self.turns.max(seen.turns);
        for (quota, seen_usage) in &seen.quotas {
            self.update_usage(*quota, |usage| usage.merge(seen_usage));
        }
        self.quotas_known_at = recovered_at;
        self.merge_adapted(seen.adapted);
        self.accepted = self.accepted.max(seen.accepted);
    }

    fn update_usage(&mut self, quota: Quota, change: impl FnOnce(&mut Usage)) {
        let mut usage = self.usage(quota).clone();
        change(&mut usage);
        // Serializing a `Usage` rounds it. Rounding after every change as well means that a ledger
        // comes out the same whether or not it was stored and reloaded between two requests.
        let usage = usage.into_stored();
        match self.quotas.iter_mut().find(|entry| entry.0 == quota) {
            Some(entry) => entry.1 = usage,
            None => self.quotas.push((quota, usage)),
        }
    }

    /// Shifts every deadline in the ledger, for a clock that has jumped from `from` to `to`.
    pub fn rebase(&mut self, from: StoreTime, to: StoreTime) {
        let always = [&mut self.changed_at, &mut self.booked_until, &mut self.quotas_known_at];
        let last_turn = self.last_turn.as_mut().map(|last| &mut last.at);
        let refusal = self.adapted.refusal.as_mut().map(|refusal| &mut refusal.until);
        for time in always.into_iter().chain(&mut self.restart).chain(last_turn).chain(refusal) {
            *time = time.rebased(from, to);
        }
        for (_, usage) in &mut self.quotas {
            usage.rebase(from.0, to.0);
        }
        self.orders.rebase(from, to);
        self.runs = RunList::default();
    }
}
