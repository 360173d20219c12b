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
/// The longest time that a run may take to notice an order from `leaky ctl`. Until then, the run
/// keeps sending at the old rate.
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
    /// Repairs a store that has lost state. The run sends its own copy of the ledger, and the store
    /// merges that copy into the stored ledger.
    Restore(Box<Ledger>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// The version of the stored format. This field is the first key in the JSON, so its name also
    /// identifies a file as a leaky bucket.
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
    /// When an order from `leaky ctl` cancelled all leases. The next request for a lease resets
    /// this field to `None`. Until then, `booked_until` still includes the cancelled leases, so use
    /// [`Self::free_at`] instead.
    pub restart: Option<StoreTime>,
    /// The number of turns that all runs have taken, for `ctl status`.
    pub turns: u64,
    pub orders: Orders,
    pub runs: RunList,
    pub quotas: Vec<(Quota, Usage)>,
    /// After the store has lost state, runs need time to send back the quota usage that they
    /// remember. Before this time, the usage may be too low, so a run that has a quota gets no
    /// lease.
    pub quotas_known_at: StoreTime,
    pub adapted: Adapted,
    /// The number of tries, by all runs with `--adapt`, that the server did not refuse.
    pub accepted: u64,
}

/// The last turn of the most recent lease. When an order from `leaky ctl` cancels all leases, the
/// ledger uses this turn to decide how soon the next turn may follow.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastTurn {
    pub at: StoreTime,
    /// The size of the turn in records or bytes. The next turn must wait for the time that this
    /// size takes at `rate`.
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
        let refused_until = self.adapted.pause.map_or(self.changed_at, |pause| pause.until);
        if self.changed_at.max(refused_until) + ADAPTED_FOR <= now {
            self.forget_adapted();
        }
    }

    pub fn is_unused(&self) -> bool {
        self.serial == 0
    }

    /// Returns whether the store has lost state since it returned the earlier ledger `seen`. A
    /// store loses state when its file is deleted, or when Redis restarts from a snapshot.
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

    /// Returns the rate that `--adapt` has found, if that rate is slower than `rate`. Returns
    /// `None` if `rate` counts bytes, because an adapted rate counts tries.
    pub fn adapted_below(&self, rate: Rate) -> Option<Rate> {
        let found = self.adapted.rate.filter(|_| rate.unit() == Unit::Records);
        found.filter(|found| found.time_for(1) > rate.time_for(1))
    }

    /// Returns the earliest time at which a new lease at `rate` could start. That is the end of the
    /// most recent lease, unless an order has cancelled the leases.
    pub fn free_at(&self, rate: Rate) -> StoreTime {
        let Some(restart) = self.restart else { return self.booked_until };
        let Some(last) = self.last_turn.filter(|last| last.rate.unit() == rate.unit()) else {
            return restart;
        };
        // The next turn must wait until the last turn's units have had their time. Compute that
        // time at the old or the new rate, whichever is faster. Otherwise, after a change from
        // 100MB/s to 1kB/s, one earlier 100 kB write would block all runs for 100 seconds.
        let cost = rate.time_for(last.units).min(last.rate.time_for(last.units));
        // Every run notices the order within `ORDER_DELAY` and cancels its leases, so a turn that
        // was booked for a later time never happens.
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
        // A request in the wrong unit changes nothing. The run makes the same check on the ledger
        // that it gets back, and reports the mismatch to the user.
        if self.check_unit(request.rate).is_err() {
            return None;
        }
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
    ///
    /// A lease is booked only if its `start` is within the run's horizon: at most a second after
    /// `earliest`, the time when the answer reaches the run.
    fn lease(&mut self, request: &RunRequest, ask: &Ask, now: StoreTime) -> Answer {
        let (mut rate, mut burst) = (self.rate_for(request.rate), request.burst);
        if self.restart.is_some() {
            self.booked_until = self.free_at(rate);
            self.restart = None;
        }
        if let Some(found) = request.adapted.and(self.adapted_below(rate)) {
            (rate, burst) = (found, 1);
        }
        // The run cannot use a lease before the ledger's answer reaches the run. The answer travels
        // for half a round trip, and another quarter is added as a margin.
        let reply_time = ask.round_trip.saturating_mul(3) / 4;
        let earliest = now + reply_time;
        // The lease occupies the schedule from `booked_from`, and its first record may leave at
        // `start`. The two differ only with `--burst`, which lets a lease occupy past time that no
        // run used.
        let booked_from = self.booked_until.max(earliest - rate.time_for(burst - 1));
        let start = earliest.max(booked_from + rate.time_for(ask.first.min(burst) - 1));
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
        let unblocked_at = self.unblocked_at(&mut run, request, ask, earliest, start);

        // Estimate whether this run would get a lease within its `--timeout`. Assume that every run
        // that has waited longer gets one lease first.
        let length = self.runs.lease_length(run.id, ask.round_trip);
        let runs_ahead = self.runs.competitors_ahead_of(&run).count() as u32;
        let queue_time = length.max(rate.time_for(ask.first)).saturating_mul(runs_ahead);
        let expected_start = start.max(unblocked_at) + queue_time;
        if ask.timeout.is_some_and(|timeout| expected_start > earliest + timeout) {
            self.runs.remove(run.id);
            return Answer::TooLate;
        }
        // A run that is blocked by a pause or a quota is told to ask again, and gets no lease in
        // advance. Such a lease would move `booked_until` past free time that other runs can use.
        let is_blocked = unblocked_at > start || self.orders.pause.is_some();
        let bookable_at = if is_blocked { unblocked_at } else { start - self.runs.horizon(&run) };
        if is_blocked || bookable_at > earliest {
            self.runs.insert(run);
            return Answer::Later(bookable_at - reply_time);
        }

        // Size the lease to last for `length`, or to hold the saved-up `--burst` if that is larger.
        // Then shrink the lease to fit the run's requested maximum and its quotas. The lease always
        // has room for the first record.
        let saved_burst = (rate.amount_in(start.since(booked_from)) + 1).min(burst);
        let units = rate.amount_in(length).max(saved_burst).min(ask.max_units).max(ask.first);
        let later_records = self.later_records(&run, ask, units, start);
        let units = units.min(ask.first.saturating_mul(later_records + 1));
        let end = booked_from + rate.time_for(units);
        // `last_at` is when the lease's last record is due.
        let last_at = if units == ask.first { start } else { start.max(end - rate.time_for(1)) };
        let expires_at = last_at + ask.grace;
        let cost = |need: &Need| (need.quota, need.first + need.later.times(later_records));
        let costs = ask.needs.iter().map(cost).collect();
        let lease = Lease { rate, burst, start, expires_at, units, end, costs };
        self.book(&lease, now);
        // Remember this lease's last record, so that the next turn can be spaced from it if an
        // order cancels all leases. Assume that the last record is as large as the first. Count
        // only the units beyond the burst, because the run waits for the other units before it
        // sends the record.
        let beyond_burst = ask.first.saturating_sub(burst - 1).max(1);
        self.last_turn = Some(LastTurn { at: last_at, units: beyond_burst, rate });

        // Lease lengths depend on the number of runs in `self.runs`. A run that got fewer units
        // than it wanted will soon ask again, so it stays in that list until its lease has expired.
        let listed_until = if ask.max_units > units { expires_at + ask.round_trip } else { start };
        self.runs.remove(run.id);
        if listed_until > now {
            self.runs.insert(ListedRun { waiting_since: None, expires_at: listed_until, ..run });
        }
        Answer::Granted(lease)
    }

    /// Returns when `run` stops being blocked, or `earliest` if nothing blocks it. A run can be
    /// blocked by `ctl pause`, by another run's `--adapt` pause, or by a quota that is still full
    /// at `start`, when the lease would begin. Also notes the cause in `run`.
    fn unblocked_at(
        &self,
        run: &mut ListedRun,
        request: &RunRequest,
        ask: &Ask,
        earliest: StoreTime,
        start: StoreTime,
    ) -> StoreTime {
        let mut unblocked_at = self.orders.pause.unwrap_or(earliest);
        for need in &ask.needs {
            let cost = need.first + self.runs.reserved_for_others(run, need.quota);
            let room_at = self.quota_deadline(need.quota, cost.min(need.quota.amount));
            if room_at > unblocked_at.max(start) {
                unblocked_at = room_at;
                run.blocked_on_quota = Some((need.quota, need.first));
            }
        }
        let pause = request.adapted.and(self.adapted.pause);
        if let Some(pause) = pause.filter(|it| it.run != run.id && it.until > earliest) {
            unblocked_at = unblocked_at.max(pause.until);
            run.waiting_since = None;
        }
        unblocked_at
    }

    /// Reserves the schedule up to the end of `lease`, and charges the quotas for the whole lease.
    fn book(&mut self, lease: &Lease, now: StoreTime) {
        // The ledger does not know when each record will leave, so it charges the quotas as if all
        // left at the latest possible time, `expires_at`. No cost then drops out of a quota's
        // window too early.
        for &(quota, cost) in &lease.costs {
            self.update_usage(quota, |usage| quota.charge(usage, cost, now.0, lease.expires_at.0));
        }
        self.booked_until = lease.end;
        self.rate = Some(lease.rate);
        self.turns = self.turns.saturating_add(1);
    }

    /// Returns how many records after the first fit in a lease of `units`, and also fit in every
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
            // The ledger stores only the end of the booked schedule, so it can take back time only
            // from the latest lease. The unused time of any earlier lease is lost.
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

    /// Merges the `--adapt` state that a run has `reported` into the shared state. If the server
    /// refuses several runs at once, the run whose pause ends last is chosen to send the probes.
    fn merge_adapted(&mut self, reported: Adapted) {
        let shared = &mut self.adapted;
        if reported.cycle > shared.cycle {
            *shared = reported;
        } else if reported.cycle == shared.cycle {
            shared.rate = reported.rate.or(shared.rate);
            if let Some(new) = reported.pause
                && shared.pause.is_none_or(|old| old.run == new.run || old.until < new.until)
            {
                shared.pause = Some(new);
            }
        }
    }

    /// Clears the shared `--adapt` rate and pause. The cycle number is raised so that every run
    /// discards its own copy of that state too.
    fn forget_adapted(&mut self) {
        if self.adapted.rate.is_some() || self.adapted.pause.is_some() {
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

    /// Repairs the ledger after the store has lost state. `seen` is a run's copy from before the
    /// loss. The result has the newer orders and the higher quota usage of the two ledgers, and
    /// allows no turn for [`RECOVERY`].
    fn restore(&mut self, mut seen: Self, now: StoreTime) {
        seen.advance_to(now);
        // The other runs must also notice that the store lost state, and send their copies of the
        // ledger. Change `epoch` to tell them. A lower `serial` is not a reliable sign, because new
        // requests soon raise it again.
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
        // Round the usage after every change, in the same way as storing it would. With Redis, one
        // run may load a stored ledger while another run replays the requests that led to it. Both
        // runs must arrive at the same usage.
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
        let pause = self.adapted.pause.as_mut().map(|pause| &mut pause.until);
        for time in always.into_iter().chain(&mut self.restart).chain(last_turn).chain(pause) {
            *time = time.rebased(from, to);
        }
        for (_, usage) in &mut self.quotas {
            usage.rebase(from.0, to.0);
        }
        self.orders.rebase(from, to);
        self.runs = RunList::default();
    }
}
