//! One run's side of a named bucket: when to ask for a lease, and what to make of the answer.
//! It is given the time, by this process's clock, and does no I/O.
//!
//! A busy run asks for its next lease as its last one starts, and so has one in each round:
//!
//! ```text
//! schedule   |  A  |  B  |  C  |  A  |  B  |  C  |  A  |
//! A asks     '---------------->'---------------->'
//! ```

use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::time::Duration;

use anyhow::Result;

use super::adapt::Adapter;
use super::lease::{HeldLease, Leases};
use super::ledger::{LISTED_FOR, MOST_LISTED, RECOVERY};
use super::request::{Answer, Ask, LeaseReport, Need, Request, RunId, RunRequest};
use super::{Ledger, RoundTrip, StoreError};
use crate::pace::{
    Cost, Costs, Demand, Grant, Limit, MAX_AMOUNT, Obstacle, Pacer, Quota, Reply, Time,
};

/// How often a run looks for new orders.
pub const POLL_EVERY: Duration = Duration::from_millis(100);
/// The same when there are so many runs that their polls are most of the store's work.
const CROWD_POLLS_EVERY: Duration = Duration::from_millis(180);
/// So much of the rate is asked for beyond what waits. At a rate that is never reached, a flow would
/// otherwise stand still for a round trip after every few reads.
const ASKED_AHEAD: Duration = Duration::from_micros(100);

pub struct Lessee {
    run: RunId,
    own: Pacer,
    quotas: Vec<Quota>,
    adapter: Option<Adapter>,
    /// Whether records are dropped by what is known of the bucket, which then has to stay fresh.
    pub drops: bool,
    /// No turn that comes later is asked for.
    pub gives_up_at: Option<Time>,
    pub has_given_up: bool,

    /// `None` before the first round trip.
    clock: Option<StoreClock>,
    /// The ledger as it was last seen, and when that was by our clock.
    pub(super) seen: Ledger,
    seen_at: Time,
    must_restore: bool,

    want: Option<Want>,
    /// The size and costs of the last record, and whether those have ever changed.
    last_record: Option<(u64, Costs)>,
    records_vary: bool,
    /// The highest costs of late. Each record of a lease is charged that, and the rest is refunded.
    dearest: Costs,
    /// Since when we have been told to wait, and until when, by the store's clock.
    waiting_since: Option<Time>,
    ask_at: Time,
    skip_until: Time,
    leases: Leases,
}

/// The record that is next, and all that waits.
#[derive(Clone, Copy)]
struct Want {
    first: u64,
    costs: Costs,
    waiting: u64,
    since: Time,
}

impl Lessee {
    pub fn new(own: Pacer, quotas: Vec<Quota>, adapts: bool) -> Self {
        let run = RandomState::new().hash_one(()) as RunId;
        Self {
            run,
            own,
            quotas,
            adapter: adapts.then(|| Adapter::new(run)),
            drops: false,
            gives_up_at: None,
            has_given_up: false,
            clock: None,
            seen: Ledger::new(),
            seen_at: Time::LONG_AGO,
            must_restore: false,
            want: None,
            last_record: None,
            records_vary: false,
            dearest: Costs::default(),
            waiting_since: None,
            ask_at: Time::LONG_AGO,
            skip_until: Time::LONG_AGO,
            leases: Leases::new(),
        }
    }

    /// Whether the run cannot do without the store.
    pub(super) fn needs_store(&self) -> bool {
        self.want.is_some() || self.drops
    }

    /// Whether the writer can go by what it was last told, after a poll.
    pub(super) fn is_undisturbed(&self) -> bool {
        self.want.is_some() && self.leases.held.iter().all(|held| !held.is_void)
    }

    /// When the next round trip should start.
    pub fn next_round_trip(&self) -> Time {
        if self.must_write() {
            return Time::LONG_AGO;
        }
        // A run with a quota keeps looking, to know what was used if the store should lose that.
        let is_watching = self.needs_store() || !self.quotas.is_empty();
        let polls = is_watching || !self.leases.held.is_empty() || self.has_report();
        let every = if self.seen.runs.len() < MOST_LISTED { POLL_EVERY } else { CROWD_POLLS_EVERY };
        let poll_at = if polls { self.seen_at + every } else { Time::NEVER };
        // Skip the poll if the next request is within one round trip of it.
        match self.next_ask() {
            Some(ask_at) if ask_at <= poll_at + self.round_trip() => ask_at,
            _ => poll_at,
        }
    }

    /// The request for a round trip that starts `now`, or `None` if reading will do.
    pub(super) fn request(&mut self, now: Time) -> Option<Request> {
        let (held, since) = (self.leases.held.len(), self.want.map_or(Time::NEVER, |it| it.since));
        self.leases.release_old(self.theirs(since), self.theirs(now));
        if self.leases.held.len() < held {
            // The writer says so again if it is not stuck.
            self.want = None;
        }
        let asks = self.next_ask().is_some_and(|at| at <= now);
        (asks || self.has_report() || self.must_write()).then(|| self.write(asks, now))
    }

    /// A request that writes to the store, even with nothing to say. That makes the bucket known
    /// to `ctl`, and is refused by a replica.
    pub(super) fn write(&mut self, asks: bool, now: Time) -> Request {
        if self.must_restore {
            return Request::Restore(Box::new(self.seen.clone()));
        }
        let (mut report, mut adapted) = (mem::take(&mut self.leases.report), None);
        if !report.refunds.is_empty() {
            // What we were told to wait for may have been our own.
            self.ask_at = Time::LONG_AGO;
        }
        let store_time = self.theirs(now);
        if let Some(adapter) = &mut self.adapter {
            adapted = Some(adapter.findings(now, store_time));
            report.accepted = adapter.take_accepted();
        }
        Request::Run(Box::new(RunRequest {
            run: self.run,
            rate: self.own.rate(),
            burst: self.own.burst(),
            report,
            adapted,
            ask: self.want.filter(|_| asks).map(|want| self.ask(&want, now)),
        }))
    }

    /// Takes in what came of `request`.
    pub(super) fn receive(
        &mut self,
        request: Option<&Request>,
        trip: RoundTrip,
    ) -> Result<(), StoreError> {
        self.clock.get_or_insert(StoreClock::of(&trip)).adjust(&trip);
        let RoundTrip { mut ledger, answer, now, answered_at, .. } = trip;
        ledger.catch_up(now);
        self.seen_at = answered_at;
        let has_restored = matches!(request, Some(Request::Restore(_)));
        self.must_restore = !has_restored && ledger.has_lost(&self.seen);
        let is_steered = ledger.orders.at != self.seen.orders.at || now < self.seen.clock;
        if self.must_restore || is_steered {
            self.leases.void();
            self.leases.release_old(Time::NEVER, now);
        }
        if self.must_restore {
            // The store may never have heard of those leases, and the refunds would be others'.
            self.leases.report.refunds.clear();
            return Ok(());
        }
        ledger.check_unit(self.own.rate())?;
        // These may let us go sooner than we were told.
        let is_probed = ledger.adapted.refusal != self.seen.adapted.refusal;
        let is_refunded = !self.quotas.is_empty() && ledger.quotas != self.seen.quotas;
        if has_restored || is_steered || is_probed || is_refunded {
            self.ask_at = Time::LONG_AGO;
        }
        // An order can also change what the writer has to count.
        self.want.take_if(|_| is_steered && !self.seen.is_unused());
        self.seen = ledger;

        match (request, answer) {
            (Some(Request::Run(request)), Some(Answer::Granted(lease))) => {
                let (first, most) = request.ask.as_ref().map_or((0, 0), |it| (it.first, it.most));
                if lease.units == first && most > first {
                    // One dear record must not keep all later leases this short.
                    self.dearest = Costs::default();
                }
                self.leases.add(lease, first);
                self.waiting_since = None;
                self.ask_at = Time::LONG_AGO;
            }
            (_, Some(Answer::Later(time))) => {
                self.waiting_since.get_or_insert(now);
                self.ask_at = time.min(now + LISTED_FOR / 2);
            }
            (_, Some(Answer::TooLate)) => self.has_given_up = true,
            _ => {}
        }
        if let Some(adapter) = &mut self.adapter {
            let ceiling = self.seen.rate_for(self.own.rate());
            adapter.follow(self.seen.adapted, self.seen.accepted, ceiling, answered_at);
        }
        if self.refused_until() > answered_at {
            self.leases.void();
        }
        Ok(())
    }

    /// Records that `request` may or may not have been applied. Its refunds are not sent again:
    /// one that is lost costs a little waiting, but one that counts twice passes the limit.
    pub(super) fn record_failure(&mut self, request: Option<&Request>, now: Time) {
        if let Some(Request::Run(request)) = request {
            self.leases.report.overdraft += request.report.overdraft;
        }
        // The store may come back without what another run has used since we last looked.
        if !self.quotas.is_empty() {
            self.skip_until = self.skip_until.max(now + RECOVERY);
        }
    }

    /// Gives up all that is held, and returns what the store should be told of that.
    pub(super) fn leave(&mut self, now: Time) -> Option<Request> {
        self.want = None;
        self.leases.is_in_turn = false;
        self.leases.void();
        let request = self.request(now);
        request.or_else(|| self.seen.lists(self.run).then(|| self.write(false, now)))
    }

    pub(super) fn round_trip(&self) -> Duration {
        self.clock.map_or(Duration::ZERO, |clock| clock.round_trip)
    }

    pub(super) fn quotas(&self) -> &[Quota] {
        &self.quotas
    }

    /// When the schedule is next free for this run, as far as is known here.
    pub(super) fn free_at(&self) -> Time {
        let overdraft = self.leases.report.overdraft;
        self.ours(match (self.seen.orders.pause, self.leases.held.front()) {
            (Some(until), _) => until,
            (None, Some(held)) => held.lease.next(),
            (None, None) => self.seen.free_at(self.pacer().rate()) + overdraft,
        })
    }

    /// A time of the store's, by our clock.
    pub(super) fn ours(&self, time: Time) -> Time {
        self.clock.map_or(time, |clock| time.rebased(clock.theirs, clock.ours))
    }

    /// A time of ours, by the store's clock.
    fn theirs(&self, time: Time) -> Time {
        self.clock.map_or(time, |clock| time.rebased(clock.ours, clock.theirs))
    }

    fn must_write(&self) -> bool {
        self.must_restore || self.adapter.as_ref().is_some_and(|adapter| adapter.has_news)
    }

    /// A mere count of turns can wait for the next request, if one is likely to come.
    fn has_report(&self) -> bool {
        let Leases { held, report, .. } = &self.leases;
        !report.refunds.is_empty() || (held.is_empty() && *report != LeaseReport::default())
    }

    /// Whether the store has told us to wait, and knew of all our refunds when it did.
    fn was_told_to_wait(&self, now: Time) -> bool {
        self.leases.report.refunds.is_empty() && self.ours(self.ask_at) > now
    }

    /// When to send a request for a lease.
    fn next_ask(&self) -> Option<Time> {
        let want = self.want.filter(|_| !self.has_given_up)?;
        let mut arrival = self.held_back_until();
        if self.leases.report.refunds.is_empty() {
            arrival = arrival.max(self.ours(self.ask_at));
        }
        if let Some(HeldLease { lease, is_single, .. }) = self.leases.held.back() {
            // A lease for one record has to fit it. Unless the store is far, there is time to wait
            // until that record is known, and to hand back a turn that we miss.
            let can_wait = self.records_vary || self.round_trip() < lease.end.since(lease.start);
            let is_covered = self.leases.held.len() > 1 || want.waiting <= lease.units;
            if is_covered || (*is_single && can_wait) || self.is_paused() {
                return None;
            }
            arrival = arrival.max(self.ours(lease.start));
        }
        Some(arrival - self.round_trip() / 2)
    }

    fn ask(&self, want: &Want, now: Time) -> Ask {
        let need = |(index, &quota): (usize, &Quota)| {
            let first = want.costs.0[index];
            Need { quota, first, later: first.max(self.dearest.0[index]) }
        };
        let held: u64 = self.leases.held.iter().map(|held| held.lease.units).sum();
        let is_flow = want.waiting > want.first;
        let expected = if is_flow { self.pacer().rate().amount_in(ASKED_AHEAD) } else { 0 };
        let wanted = want.waiting.saturating_add(expected).saturating_sub(held);
        let most = wanted.min(self.leases.appetite.unwrap_or(0));
        Ask {
            first: want.first,
            most: if self.is_paused() { 0 } else { most },
            needs: self.quotas.iter().enumerate().map(need).collect(),
            since: self.waiting_since,
            round_trip: self.round_trip(),
            grace: self.leases.grace,
            patience: self.gives_up_at.map(|time| time.since(now)),
        }
    }

    fn is_paused(&self) -> bool {
        self.adapter.as_ref().is_some_and(Adapter::is_paused)
    }

    /// Until when this run holds itself back, whatever it has leased.
    fn held_back_until(&self) -> Time {
        self.adapter.as_ref().map_or(Time::LONG_AGO, Adapter::deadline).max(self.skip_until)
    }

    /// Until when another run's refusal holds this one back.
    fn refused_until(&self) -> Time {
        match self.seen.adapted.refusal {
            Some(refusal) if self.adapter.is_some() && refusal.run != self.run => {
                self.ours(refusal.until)
            }
            _ => Time::LONG_AGO,
        }
    }
}

impl Limit for Lessee {
    fn pacer(&self) -> Pacer {
        let ceiling = self.seen.rate_for(self.own.rate());
        match self.adapter.as_ref().and(self.seen.adapted_below(ceiling)) {
            Some(found) => Pacer::new(found, 1),
            None if ceiling == self.own.rate() => self.own,
            None => self.own.at(ceiling),
        }
    }

    fn deadline(&mut self, demand: Demand, waiting: u64, costs: &Costs, now: Time) -> Result<Time> {
        let (first, since) = (demand.first.max(1), demand.since);
        self.want = Some(Want { first, costs: *costs, waiting: waiting.max(first), since });
        let last = self.last_record.replace((first, *costs));
        self.records_vary |= last.is_some_and(|last| last != (first, *costs));
        for (dearest, cost) in self.dearest.0.iter_mut().zip(costs.0) {
            *dearest = cost.max(*dearest);
        }
        // A run that is killed keeps what it has leased of a quota, so that starts small.
        let at_first = if self.quotas.is_empty() { MAX_AMOUNT } else { demand.total };
        self.leases.appetite.get_or_insert(at_first);

        let demand = Demand { first, total: demand.total, since: self.theirs(since) };
        let leased = self.leases.deadline(demand, costs, self.theirs(now));
        let due = self.ours(leased).max(self.held_back_until());
        self.leases.is_in_turn = due <= now;
        Ok(due)
    }

    fn idle(&mut self) -> Result<()> {
        self.leases.is_in_turn = false;
        // With a lease in hand, this may only be the moment until a job ends.
        if self.leases.held.is_empty() {
            self.want = None;
            self.waiting_since = None;
            self.ask_at = Time::LONG_AGO;
        }
        Ok(())
    }

    fn obstacle(&self, costs: &Costs, now: Time) -> Option<Obstacle> {
        if let Some(until) = self.seen.orders.pause {
            return Some(Obstacle::Paused { until: self.ours(until) });
        }
        let room_at = |(&quota, cost): (&Quota, Cost)| quota.deadline(self.seen.usage(quota), cost);
        // Until the store has said so, it may only be our own lease that is in the way.
        let is_queued =
            (self.has_given_up || self.was_told_to_wait(now)) && self.leases.held.is_empty();
        if is_queued
            && let Some((until, index)) =
                self.quotas.iter().zip(costs.0).map(room_at).zip(0..).max()
            && self.ours(until) > now
        {
            return Some(Obstacle::Quota { index, until: self.ours(until) });
        }
        let Some(mut until) = self.adapter.as_ref().and_then(Adapter::next_probe) else {
            let until = self.free_at().max(self.refused_until());
            return is_queued.then_some(Obstacle::Booked { until });
        };
        if self.seen.adapted.refusal.is_some_and(|refusal| !refusal.has_probe) {
            until = until.max(self.refused_until());
        }
        Some(Obstacle::Refused { until })
    }

    fn grant(&self, since: Time, now: Time) -> Grant {
        let first = self.last_record.map_or(1, |(first, _)| first);
        self.leases.grant(first, self.theirs(since), self.theirs(now))
    }

    fn available(&self, now: Time) -> Grant {
        let pacer = self.pacer();
        let free_at = self.free_at().max(self.held_back_until()).max(self.refused_until());
        let units = pacer.allowance(pacer.import(free_at, Time::LONG_AGO), now, now);
        let mut quotas = Costs::default();
        for (index, &quota) in self.quotas.iter().enumerate() {
            let held: Cost = self.leases.held.iter().map(|held| held.lease.costs[index].1).sum();
            quotas.0[index] = quota.room(self.seen.usage(quota), self.theirs(now)) + held;
        }
        Grant { units, quotas }
    }

    fn charge(&mut self, units: u64, costs: &Costs, since: Time, now: Time) {
        self.leases.charge(units, costs, self.theirs(since), self.theirs(now));
        if let Some(want) = &mut self.want {
            want.waiting = want.waiting.saturating_sub(units);
        }
        self.want.take_if(|want| want.waiting == 0 || self.leases.held.is_empty());
        if let Some(adapter) = &mut self.adapter {
            adapter.charge(self.seen.rate_for(self.own.rate()), now);
        }
    }

    fn left_late(&mut self, by: Duration) {
        self.leases.peak = self.leases.peak + by;
    }

    fn skip_interval(&mut self, now: Time) {
        self.skip_until = self.skip_until.max(now + self.pacer().rate().time_for(1));
    }

    fn record_outcome(&mut self, reply: Reply, started: Time, now: Time) -> bool {
        let ceiling = self.seen.rate_for(self.own.rate());
        let Some(adapter) = &mut self.adapter else { return false };
        let has_resumed = adapter.record_outcome(reply, started, ceiling, now);
        if matches!(reply, Reply::Refusal { .. }) && adapter.deadline() > now {
            self.leases.void();
        }
        if has_resumed {
            // The store hears of it only with the next round trip.
            self.seen.adapted.rate = adapter.rate();
        }
        has_resumed
    }
}

/// How a store's clock relates to ours, and how far away the store is.
#[derive(Clone, Copy)]
struct StoreClock {
    /// One moment, by our clock and by the store's.
    ours: Time,
    theirs: Time,
    /// The usual one: it falls at once and rises slowly, so a hiccup does not count.
    round_trip: Duration,
}

impl StoreClock {
    fn of(trip: &RoundTrip) -> Self {
        let round_trip = trip.answered_at.since(trip.asked_at);
        Self { ours: trip.asked_at + round_trip / 2, theirs: trip.now, round_trip }
    }

    /// The store read its clock at some time during the trip. After a quick one, take that to be
    /// the middle. A slow one was held up on either leg, so it can only prove us wrong.
    fn adjust(&mut self, trip: &RoundTrip) {
        let (measured, longest_usual) = (Self::of(trip), self.round_trip * 9 / 8);
        if measured.round_trip <= longest_usual {
            *self = measured;
        } else {
            let expected = trip.now.rebased(self.theirs, self.ours);
            self.ours = expected.clamp(trip.asked_at, trip.answered_at);
            self.theirs = trip.now;
            self.round_trip = longest_usual + Duration::from_micros(1);
        }
    }
}
