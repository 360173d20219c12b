//! One run's side of a named bucket: when to ask for a lease, and how to handle the answer.
//!
//! The client does no I/O. The writer calls its [`Limit`] methods. The session calls
//! `next_round_trip`, `request` and `receive`, in that order, to exchange messages with the store.
//!
//! A busy run asks for its next lease just as its current lease starts. The other busy runs have
//! booked one lease each by then, so the runs take turns:
//!
//! ```text
//! schedule   |  A  |  B  |  C  |  A  |  B  |  C  |  A  |
//! A asks     '---------------->'---------------->'
//! ```

use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::time::Duration;

use anyhow::Result;

use super::adapt::SharedController;
use super::clock::{StoreClock, StoreTime};
use super::error::StoreError;
use super::leases::{HeldLease, Leases};
use super::ledger::{Ledger, RECOVERY, Request};
use super::request::{Answer, Ask, LeaseReport, RunId, RunRequest};
use super::run_list::LISTED_FOR;
use super::sizing::{LeaseLimits, LeaseSize, RecordHistory};
use super::state::{ClientState, Want};
use super::store::RoundTrip;
use super::view::LedgerView;
use crate::pace::{
    Backlog, Cost, Costs, Demand, Grant, Limit, MAX_AMOUNT, Obstacle, Pacer, Quota, Rate, Reply,
    Time,
};

/// Extra time that a run adds to a lease request when several records are waiting, because more
/// records will probably arrive. Without the extra time, a run whose rate is far above the speed of
/// its input would stop for a new lease after every few reads.
const EXTRA_LEASE_TIME: Duration = Duration::from_micros(100);

/// The options of one run that affect how it uses a named bucket.
pub struct ClientSettings {
    /// The rate and burst from the run's command line.
    pub pacer: Pacer,
    pub quotas: Vec<Quota>,
    /// Whether the run shares an `--adapt` rate and its pauses with the other runs.
    pub adapts: bool,
    /// Whether `--overflow` drops records or fails, instead of blocking the producer. The run then
    /// needs a fresh copy of the ledger to decide whether an arriving record fits, so it polls the
    /// store even when it has nothing to send.
    pub is_nonblocking: bool,
    /// The end of the `--timeout` of `leaky wait`. The run accepts no turn after this time.
    pub gives_up_at: Option<Time>,
}

impl ClientSettings {
    /// Returns the settings of a run that has only a rate and a burst.
    pub fn new(pacer: Pacer) -> Self {
        Self { pacer, quotas: Vec::new(), adapts: false, is_nonblocking: false, gives_up_at: None }
    }
}

pub struct LeaseClient {
    run: RunId,
    pub(super) settings: ClientSettings,
    state: ClientState,
    view: LedgerView,
    leases: Leases,
    history: RecordHistory,
    /// The run's `--adapt` state, or `None` if the run does not share an adapted rate.
    controller: Option<SharedController>,
    /// The run sends no record and asks for no lease before this time, even if it holds a lease.
    /// `skip_interval` and a failed round trip set this time.
    idle_until: Time,
}

impl LeaseClient {
    pub fn new(settings: ClientSettings) -> Self {
        let run = RandomState::new().hash_one(()) as RunId;
        Self {
            run,
            controller: settings.adapts.then(|| SharedController::new(run)),
            settings,
            state: ClientState::Idle,
            view: LedgerView::new(),
            leases: Leases::new(),
            history: RecordHistory::default(),
            idle_until: Time::LONG_AGO,
        }
    }

    /// Returns the run's copy of the ledger, as of the latest round trip.
    pub(super) fn ledger(&self) -> &Ledger {
        &self.view.ledger
    }

    pub(super) fn clock(&self) -> StoreClock {
        self.view.clock
    }

    pub(super) fn has_given_up(&self) -> bool {
        matches!(self.state, ClientState::GivenUp)
    }

    /// Returns whether an outage of the store would affect the run now: a record is waiting, or the
    /// run needs a fresh ledger to decide which records to drop.
    pub(super) fn needs_store(&self) -> bool {
        self.state.want().is_some() || self.settings.is_nonblocking
    }

    /// Returns whether to wake the writer after a poll of the store. The writer must call
    /// `deadline` again if a lease has been cancelled, or if the client needs a new description of
    /// the waiting records.
    pub(super) fn writer_needs_wakeup(&self) -> bool {
        self.state.want().is_none() || self.leases.held.iter().any(|held| held.is_cancelled)
    }

    /// Returns when the session should start its next round trip, either to poll or to send a
    /// request.
    pub(super) fn next_round_trip(&self) -> Time {
        if self.has_urgent_request() {
            return Time::LONG_AGO;
        }
        // A run with a quota polls even while idle. If the store loses its state, the run can then
        // restore the quota usage of other runs as well as its own.
        let needs_polls = self.needs_store()
            || !self.settings.quotas.is_empty()
            || !self.leases.held.is_empty()
            || self.has_report();
        let poll_at = if needs_polls { self.view.next_poll() } else { Time::NEVER };
        // Only one round trip runs at a time, so skip a poll that would delay a request for a
        // lease.
        match self.next_ask() {
            Some(ask_at) if ask_at <= poll_at + self.clock().round_trip() => ask_at,
            _ => poll_at,
        }
    }

    /// Returns the request for a round trip that starts at `now`, or `None` if the round trip only
    /// has to read the ledger.
    pub(super) fn request(&mut self, now: Time) -> Option<Request> {
        let (clock, held_before) = (self.clock(), self.leases.held.len());
        let ready_since = self.state.want().map_or(Time::NEVER, |want| want.since);
        self.leases.release_expired(clock.to_store_time(ready_since), clock.to_store_time(now));
        if self.leases.held.len() < held_before {
            // A lease went unused, perhaps because the writer is blocked in a write. Ask for no new
            // lease until the writer calls `deadline` again. A writer that is not blocked does so
            // at once, because it is woken after this round trip.
            self.state.forget_want();
        }
        let asks = self.next_ask().is_some_and(|ask_at| ask_at <= now);
        let has_request = asks || self.has_report() || self.has_urgent_request();
        has_request.then(|| self.build_request(asks, now))
    }

    /// Returns a request that asks for no lease, but still writes to the store. The write creates
    /// the bucket, so that `leaky ctl` can find it. The write also reveals a read-only Redis
    /// replica, where a poll would succeed.
    pub(super) fn request_without_lease(&mut self, now: Time) -> Request {
        self.build_request(false, now)
    }

    /// Returns a request that carries the run's pending refunds and counts. If `asks` is set, the
    /// request also asks for a lease.
    fn build_request(&mut self, asks: bool, now: Time) -> Request {
        if self.view.must_restore {
            return Request::Restore(Box::new(self.ledger().clone()));
        }
        let (mut report, mut adapted) = (mem::take(&mut self.leases.report), None);
        if !report.refunds.is_empty() {
            // A refund may free the time or quota that this run is waiting for. So if the ledger
            // has told the run to wait for a lease, let the run ask again at once.
            self.state.ask_again_now();
        }
        if let Some(controller) = &mut self.controller {
            adapted = Some(controller.report(self.view.clock, now));
            report.accepted = controller.take_accepted();
        }
        Request::Run(Box::new(RunRequest {
            run: self.run,
            rate: self.settings.pacer.rate(),
            burst: self.settings.pacer.burst(),
            report,
            adapted,
            ask: self.state.want().filter(|_| asks).map(|want| self.ask(want, now)),
        }))
    }

    /// Updates the client with the result of the round trip that carried `request`.
    pub(super) fn receive(
        &mut self,
        request: Option<&Request>,
        trip: RoundTrip,
    ) -> Result<(), StoreError> {
        let (store_time, answered_at) = (trip.clock.store_time, trip.clock.answered_at);
        let is_first_view = self.ledger().is_unused();
        let was_restored = matches!(request, Some(Request::Restore(_)));
        let Some(changes) = self.view.update(trip.ledger, trip.clock, was_restored) else {
            // The store has lost state. The run's next request will restore it.
            self.leases.forfeit_all();
            return Ok(());
        };
        self.ledger().check_unit(self.settings.pacer.rate())?;
        if changes.schedule_restarted {
            self.leases.cancel_all();
            self.leases.release_cancelled();
            // An order may switch the rate between counting records and counting bytes. The
            // client's copy of the record sizes would then be in the wrong unit, so discard that
            // copy. The writer's next `deadline` call supplies new sizes.
            if !is_first_view {
                self.state.forget_want();
            }
        }
        let quota_changed = changes.quotas && !self.settings.quotas.is_empty();
        if was_restored || changes.schedule_restarted || changes.pause || quota_changed {
            // The ledger may have told the run to wait. After a restore, an order, or a change to
            // an `--adapt` pause or a quota, a lease may be available sooner.
            self.state.ask_again_now();
        }
        if let (Some(Request::Run(request)), Some(answer)) = (request, trip.answer)
            && let Some(ask) = &request.ask
        {
            self.receive_answer(ask, answer, store_time);
        }
        let max_rate = self.max_rate();
        if let Some(controller) = &mut self.controller {
            let Ledger { adapted, accepted, .. } = self.view.ledger;
            controller.follow(adapted, accepted, max_rate, answered_at);
        }
        if self.refused_until() > answered_at {
            self.leases.cancel_all();
        }
        Ok(())
    }

    /// Handles the `answer` that the ledger gave to `ask` at the time `now`.
    fn receive_answer(&mut self, ask: &Ask, answer: Answer, now: StoreTime) {
        match answer {
            Answer::Granted(lease) => {
                if lease.units == ask.first && ask.max_units > ask.first {
                    // The lease has room for only one record, although the run asked for more. The
                    // run may have overestimated the quota costs of its next records. Reset that
                    // estimate, so that one costly record does not shrink every later lease.
                    self.history.forget_costs();
                }
                self.history.decay_size();
                self.leases.add(lease);
                self.state.leave_queue();
            }
            // The ledger drops a run from the queue for leases if the run sends nothing for
            // `LISTED_FOR`. So during a long wait, the run repeats its request early to keep its
            // place.
            Answer::Later(ask_at) => self.state.queue(now, ask_at.min(now + LISTED_FOR / 2)),
            Answer::TooLate => self.state = ClientState::GivenUp,
        }
    }

    /// Handles a failed round trip to the store. The store may or may not have applied the request.
    ///
    /// A failed request's refunds are deliberately lost: `build_request` has removed them, and this
    /// method does not put them back. A lost refund only costs some waiting, but a refund that is
    /// applied twice would let the runs exceed their limit.
    pub(super) fn record_failure(&mut self, now: Time) {
        // The store may come back without the quota usage of other runs. Give those runs time to
        // restore their usage before asking for more.
        if !self.settings.quotas.is_empty() {
            self.idle_until = self.idle_until.max(now + RECOVERY);
        }
    }

    /// Releases all leases because the run is ending. Returns a last request that refunds them and
    /// removes the run from the ledger's list, or `None` if there is nothing to tell the store.
    pub(super) fn leave(&mut self, now: Time) -> Option<Request> {
        self.state.forget_want();
        self.leases.end_turn();
        self.leases.cancel_all();
        let is_listed = self.ledger().runs.contains(self.run);
        self.request(now).or_else(|| is_listed.then(|| self.request_without_lease(now)))
    }

    /// Estimates when the rate and any `ctl pause` next allow this run a turn, ignoring quotas.
    pub(super) fn free_at(&self) -> Time {
        self.clock().to_local_time(match (self.ledger().orders.pause, self.leases.held.front()) {
            (Some(until), _) => until,
            (None, Some(held)) => held.lease.unused_from(),
            (None, None) => self.ledger().free_at(self.pacer().rate()),
        })
    }

    /// Returns whether the store must hear from the run at once: to restore lost state, or to tell
    /// other runs about a change under `--adapt`.
    fn has_urgent_request(&self) -> bool {
        self.view.must_restore || self.controller.as_ref().is_some_and(|it| it.has_urgent_report)
    }

    /// Returns whether the run has something to report that is worth a request of its own. A refund
    /// always is, because other runs can use the refunded time. Counts of turns and tries can
    /// travel with the next lease request, unless the run holds no lease and so may never ask
    /// again.
    fn has_report(&self) -> bool {
        let Leases { held, report, .. } = &self.leases;
        !report.refunds.is_empty() || (held.is_empty() && *report != LeaseReport::default())
    }

    /// Returns the time until which the ledger has told the run to wait, or `LONG_AGO` if there is
    /// no such wait. A pending refund cancels the wait, because the refund may free the time or
    /// quota that the run is waiting for.
    fn queued_until(&self) -> Time {
        match self.state {
            ClientState::Queued { ask_at, .. } if self.leases.report.refunds.is_empty() => {
                self.clock().to_local_time(ask_at)
            }
            _ => Time::LONG_AGO,
        }
    }

    /// Returns when to send the next request for a lease, or `None` if no further lease is needed.
    fn next_ask(&self) -> Option<Time> {
        let (want, round_trip) = (self.state.want()?, self.clock().round_trip());
        if matches!(want.next_lease, LeaseSize::Unknown) {
            return None;
        }
        // `arrival` is when the request should reach the store, half a round trip after it is sent.
        let mut arrival = self.held_back_until().max(self.queued_until());
        if let Some(HeldLease { lease, granted_units, .. }) = self.leases.held.back() {
            let has_enough = self.leases.held.len() > 1 || want.waiting <= lease.units;
            // If the held lease is for a single record, ask for the next lease only after that
            // record has left. By then the run knows the next record's quota costs. The held lease
            // also stays refundable, because the run has booked nothing after it. The exception is
            // a run with constant costs whose round trip to the store outlasts the lease.
            let is_single = *granted_units == want.first;
            let can_ask_later =
                self.history.costs_vary || round_trip < lease.end.since(lease.start);
            if has_enough || (is_single && can_ask_later) || self.is_paused_by_refusal() {
                return None;
            }
            arrival = arrival.max(self.clock().to_local_time(lease.start));
        }
        Some(arrival - round_trip / 2)
    }

    /// Describes the lease to ask for, given the records in `want` and the leases already held.
    fn ask(&self, want: &Want, now: Time) -> Ask {
        let mut grace = self.leases.grace();
        let (first, max_units) = match want.next_lease {
            LeaseSize::WholeRecords { min_units, max_units, before_last } => {
                // The ledger assumes that `min_units` is one record, which leaves when the lease
                // starts. If `min_units` is really a group of records, the lease would expire too
                // soon. So add the time until the group's last record is due.
                grace += self.pacer().rate().time_for(before_last);
                (min_units, max_units)
            }
            LeaseSize::Any | LeaseSize::Unknown => (want.first, self.unleased_units(want)),
        };
        Ask {
            first,
            // During an `--adapt` pause, the run needs a lease for just one probe.
            max_units: if self.is_paused_by_refusal() { first } else { max_units },
            needs: self.history.needs(&self.settings.quotas, &want.costs),
            waiting_since: self.state.waiting_since(),
            round_trip: self.clock().round_trip(),
            grace,
            timeout: self.settings.gives_up_at.map(|time| time.since(now)),
        }
    }

    /// Returns the size to request for the next lease: the waiting units that do not fit in the
    /// leases already held, up to `max_lease_units`.
    fn unleased_units(&self, want: &Want) -> u64 {
        let held: u64 = self.leases.units_left().sum();
        let expects_more = want.waiting > want.first;
        let extra = if expects_more { self.pacer().rate().amount_in(EXTRA_LEASE_TIME) } else { 0 };
        let uncovered = want.waiting.saturating_add(extra).saturating_sub(held);
        uncovered.min(self.leases.max_lease_units.unwrap_or(0))
    }

    /// Chooses the size of the run's next lease, given the records in `backlog`.
    fn next_lease_size(&mut self, backlog: Backlog, now: Time) -> LeaseSize {
        if self.history.has_unit_records() {
            return LeaseSize::Any;
        }
        let (pacer, round_trip) = (self.pacer(), self.clock().round_trip());
        let runs = &self.ledger().runs;
        let length = runs.lease_length(self.run, round_trip);
        let (run_count, longest_round_trip) =
            runs.count_and_longest_round_trip(self.run, round_trip);
        let saved_burst = if pacer.burst() > 1 { self.available(now).units } else { 0 };
        let limits = LeaseLimits {
            offered: pacer.rate().amount_in(length).max(saved_burst),
            wanted: self.leases.max_lease_units.unwrap_or(0),
            per_round_trip: pacer.rate().amount_in(longest_round_trip / run_count),
            is_alone: run_count == 1,
            may_group_records: self.settings.quotas.is_empty() && pacer.burst() == 1,
        };
        match self.history.next_lease_size(backlog, self.leases.units_left(), limits) {
            // The run knows the quota costs of only the first waiting record. The new lease would
            // be for a later and longer record, which may cost more. So delay the request until
            // that longer record is first.
            LeaseSize::WholeRecords { min_units, .. }
                if min_units > self.history.last_size() && !self.settings.quotas.is_empty() =>
            {
                LeaseSize::Unknown
            }
            size => size,
        }
    }

    /// Returns the rate that applies unless `--adapt` lowers it: the rate set with `ctl rate`, or
    /// else the rate on the command line.
    fn max_rate(&self) -> Rate {
        self.ledger().rate_for(self.settings.pacer.rate())
    }

    fn is_paused_by_refusal(&self) -> bool {
        self.controller.as_ref().is_some_and(SharedController::is_paused)
    }

    /// Returns the time before which the run must not send even if it holds a lease, for example
    /// because of a Retry-After header.
    fn held_back_until(&self) -> Time {
        self.controller
            .as_ref()
            .map_or(Time::LONG_AGO, SharedController::deadline)
            .max(self.idle_until)
    }

    /// Returns the end of the `--adapt` pause that another run has announced, or `LONG_AGO`.
    fn refused_until(&self) -> Time {
        match self.ledger().adapted.pause {
            Some(pause) if self.controller.is_some() && pause.run != self.run => {
                self.clock().to_local_time(pause.until)
            }
            _ => Time::LONG_AGO,
        }
    }

    /// Finds the quota for which a record with these `costs` must wait longest. Returns `None` if
    /// every quota has room at `now`.
    fn blocking_quota(&self, costs: &Costs, now: Time) -> Option<Obstacle> {
        let room_at = |(&quota, cost): (&Quota, Cost)| self.ledger().quota_deadline(quota, cost);
        let (until, index) =
            self.settings.quotas.iter().zip(costs.0).map(room_at).zip(0..).max()?;
        let until = self.clock().to_local_time(until);
        (until > now).then_some(Obstacle::Quota { index, until })
    }
}

impl Limit for LeaseClient {
    fn pacer(&self) -> Pacer {
        let (own, max_rate) = (&self.settings.pacer, self.max_rate());
        match self.controller.as_ref().and(self.ledger().adapted_below(max_rate)) {
            Some(found) => Pacer::new(found, 1),
            None if max_rate == own.rate() => *own,
            None => own.at(max_rate),
        }
    }

    fn deadline(
        &mut self,
        demand: Demand,
        backlog: Backlog,
        costs: &Costs,
        now: Time,
    ) -> Result<Time> {
        let (first, since, clock) = (demand.first.max(1), demand.since, self.clock());
        self.history.note(first, costs);
        // Quota is charged when a lease is granted, and a run that is killed never refunds it. To
        // limit that loss, a run with a quota starts with a lease for one turn, and asks for larger
        // leases only after using up smaller ones.
        let initial_units = if self.settings.quotas.is_empty() { MAX_AMOUNT } else { demand.total };
        self.leases.max_lease_units.get_or_insert(initial_units);

        let (store_since, store_now) = (clock.to_store_time(since), clock.to_store_time(now));
        let (units, not_before) =
            ((first, demand.total), clock.to_store_time(self.held_back_until()));
        let due = self.leases.deadline(units, costs, store_since, not_before, store_now);
        let (waiting, next_lease) = (backlog.units.max(first), self.next_lease_size(backlog, now));
        self.state.set_want(Want { first, costs: *costs, waiting, since, next_lease });
        Ok(clock.to_local_time(due))
    }

    fn idle(&mut self) -> Result<()> {
        self.leases.end_turn();
        // The writer also calls `idle` when records are waiting but all job slots are busy. That is
        // the likely cause if the run still holds a lease, so such a run keeps its place among the
        // runs that wait for a lease.
        if self.leases.held.is_empty() {
            self.state = ClientState::Idle;
        }
        Ok(())
    }

    fn obstacle(&self, costs: &Costs, now: Time) -> Option<Obstacle> {
        if let Some(until) = self.ledger().orders.pause {
            return Some(Obstacle::Paused { until: self.clock().to_local_time(until) });
        }
        // A quota or the shared rate may look exhausted only because of this run's own leases. So
        // report them as obstacles only if the run holds no lease and the ledger has denied its
        // request.
        let was_denied =
            (self.has_given_up() || self.queued_until() > now) && self.leases.held.is_empty();
        if was_denied && let Some(quota) = self.blocking_quota(costs, now) {
            return Some(quota);
        }
        if let Some(until) =
            self.controller.as_ref().and_then(|controller| controller.deferred_until(now))
        {
            return Some(Obstacle::Reported { until });
        }
        let Some(mut until) = self.controller.as_ref().and_then(SharedController::next_probe)
        else {
            let until = self.free_at().max(self.refused_until());
            return was_denied.then_some(Obstacle::Booked { until });
        };
        if self.ledger().adapted.pause.is_some_and(|pause| !pause.has_probe) {
            until = until.max(self.refused_until());
        }
        Some(Obstacle::Refused { until })
    }

    fn grant(&self, since: Time, now: Time) -> Grant {
        let clock = self.clock();
        let first = self.history.last_size();
        self.leases.grant(first, clock.to_store_time(since), clock.to_store_time(now))
    }

    fn available(&self, now: Time) -> Grant {
        let pacer = self.pacer();
        let free_at = self.free_at().max(self.held_back_until()).max(self.refused_until());
        let units = pacer.allowance(pacer.import(free_at, Time::LONG_AGO), now, now);
        let mut quotas = Costs::default();
        for (index, &quota) in self.settings.quotas.iter().enumerate() {
            let held: Cost = self.leases.held.iter().map(|held| held.lease.costs[index].1).sum();
            let unleased = self.ledger().quota_room(quota, self.clock().to_store_time(now));
            quotas.0[index] = unleased + held;
        }
        Grant { units, max_units: u64::MAX, quotas }
    }

    fn charge(&mut self, units: u64, costs: &Costs, since: Time, now: Time) {
        let (clock, max_rate) = (self.clock(), self.max_rate());
        self.leases.charge(units, costs, clock.to_store_time(since), clock.to_store_time(now));
        if let Some(want) = self.state.want_mut() {
            want.waiting = want.waiting.saturating_sub(units);
            // A request for a lease states the size of the next record, which is unknown until the
            // writer calls `deadline` again. So if no lease or no record is left, ask for nothing
            // until then.
            if want.waiting == 0 || self.leases.held.is_empty() {
                self.state.forget_want();
            }
        }
        if let Some(controller) = &mut self.controller {
            controller.charge(max_rate, now);
        }
    }

    fn left_late(&mut self, by: Duration) {
        self.leases.peak = self.leases.peak + by;
    }

    fn skip_interval(&mut self, now: Time) {
        self.idle_until = self.idle_until.max(now + self.pacer().rate().time_for(1));
    }

    fn record_outcome(&mut self, reply: Reply, started: Time, now: Time) -> bool {
        let max_rate = self.max_rate();
        let Some(controller) = &mut self.controller else { return false };
        let has_resumed = controller.record_outcome(reply, started, max_rate, now);
        if matches!(reply, Reply::Refusal { .. } | Reply::Unavailable { .. })
            && controller.deadline() > now
        {
            self.leases.cancel_all();
        }
        if has_resumed {
            // `pacer` must return the new rate at once, but the store learns the rate only in the
            // next round trip. So update the local copy of the ledger now.
            self.view.ledger.adapted.rate = controller.rate();
        }
        has_resumed
    }

    fn defer(&mut self, until: Time, now: Time) {
        let Some(controller) = &mut self.controller else { return };
        controller.defer(until, now);
        if until > now {
            // This run cannot use its leases before `until`, so refund them for other runs to use.
            self.leases.cancel_all();
        }
    }
}
