//! Carries a [`Lessee`]'s requests to the store, sees outages through, and tells the user of orders.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::task::Waker;
use std::time::Duration;
use std::{mem, thread};

use anyhow::{Context, Result, bail};

use super::lessee::{Lessee, POLL_EVERY};
use super::orders::Orders;
use super::status::{lasting, spell_quota};
use super::{Location, Store, StoreError};
use crate::console::Console;
use crate::pace::{Costs, Demand, Grant, Limit, Obstacle, Pacer, Reply, Time};
use crate::sys;

const GIVE_UP_AFTER: Duration = Duration::from_secs(30);
/// How long a run that ends gives the store, beyond two round trips, to take back its leases.
const TIME_TO_LEAVE: Duration = Duration::from_millis(500);

/// One run's dealings with a named bucket.
pub struct Session {
    shared: Arc<SharedLessee>,
    location: Location,
    store: Box<dyn Store>,
    console: Console,
    outage: Option<Outage>,
    has_noted_unshared_quota: bool,
}

pub enum WaitStep {
    Taken,
    /// When to try again, and what is in the way.
    Later(Time, Option<Obstacle>),
    /// Why no turn comes within `--timeout`.
    TooLate(String),
}

#[derive(Clone, Copy)]
struct Outage {
    since: Time,
    retry_at: Time,
}

/// The lock is never held across I/O.
struct SharedLessee {
    state: Mutex<LesseeState>,
    changed: Condvar,
}

struct LesseeState {
    lessee: Lessee,
    /// Until when the session's thread sleeps.
    sleeps_until: Time,
    /// What has ended the session's thread.
    failure: Option<anyhow::Error>,
    is_leaving: bool,
    has_left: bool,
}

impl SharedLessee {
    fn lock(&self) -> MutexGuard<'_, LesseeState> {
        self.state.lock().expect("a panic ends the process")
    }
}

impl Session {
    pub fn new(location: Location, lessee: Lessee, console: Console) -> Self {
        let state = Mutex::new(LesseeState {
            lessee,
            sleeps_until: Time::LONG_AGO,
            failure: None,
            is_leaving: false,
            has_left: false,
        });
        Self {
            shared: Arc::new(SharedLessee { state, changed: Condvar::new() }),
            store: location.store(),
            location,
            console,
            outage: None,
            has_noted_unshared_quota: false,
        }
    }

    /// Hands the session to a thread of its own, which wakes `writer` whenever it has news.
    /// It looks at the bucket first, as what is admitted depends on that from the first record on.
    pub fn start(mut self, writer: Waker) -> Result<NamedLimit> {
        self.round_trip(true)?;
        let shared = self.shared.clone();
        thread::Builder::new().spawn(move || self.run(&writer)).context("cannot start a thread")?;
        Ok(NamedLimit(shared))
    }

    /// Tries to take one turn for `leaky wait`, with no thread.
    pub fn take_turn(&mut self, costs: &Costs, since: Time) -> Result<WaitStep> {
        let shared = self.shared.clone();
        let mut has_asked = false;
        loop {
            let (mut state, now) = (shared.lock(), sys::now());
            let due = state.lessee.deadline(Demand::single(1, since), 1, costs, now)?;
            let (lessee, trip_at) = (&state.lessee, self.next_round_trip(&state.lessee));
            let is_overdue = lessee.gives_up_at.is_some_and(|time| now > time);
            if due <= now {
                return Ok(WaitStep::Taken);
            } else if lessee.has_given_up {
                let (location, cause) = (&self.location, why_no_turn(lessee, costs, now));
                let message = format!("{location} has no turn within --timeout: {cause}");
                return Ok(WaitStep::TooLate(message));
            } else if self.outage.is_some() && is_overdue {
                bail!("{} could not be used within --timeout", self.location);
            } else if has_asked || trip_at > now {
                return Ok(WaitStep::Later(due.min(trip_at), lessee.obstacle(costs, now)));
            }
            drop(state);
            self.round_trip(false)?;
            has_asked = true;
        }
    }

    /// Hands back what was leased and not used. What cannot be handed back lapses by itself.
    pub fn leave(&mut self) {
        let request = self.shared.lock().lessee.leave(sys::now());
        if request.is_some() && self.outage.is_none() {
            let _ = self.store.round_trip(request.as_ref());
        }
    }

    fn run(mut self, writer: &Waker) {
        sys::sharpen_timers();
        let shared = self.shared.clone();
        while self.await_next_round_trip() {
            match self.round_trip(false) {
                Ok(false) => {}
                Ok(true) => writer.wake_by_ref(),
                Err(error) => {
                    shared.lock().failure = Some(error);
                    writer.wake_by_ref();
                    break;
                }
            }
        }
        self.leave();
        drop(self);
        shared.lock().has_left = true;
        shared.changed.notify_all();
    }

    /// Returns false if the run has ended instead.
    fn await_next_round_trip(&self) -> bool {
        let mut state = self.shared.lock();
        while !state.is_leaving {
            let (until, now) = (self.next_round_trip(&state.lessee), sys::now());
            // During an outage, nothing that the writer wants brings the next try forward.
            let is_listening = until > now && self.outage.is_none();
            state.sleeps_until = if is_listening { until } else { Time::LONG_AGO };
            if until <= now {
                return true;
            }
            let woken = self.shared.changed.wait_timeout(state, until.since(now));
            state = woken.expect("a panic ends the process").0;
        }
        false
    }

    fn next_round_trip(&self, lessee: &Lessee) -> Time {
        self.outage.map_or(lessee.next_round_trip(), |outage| outage.retry_at)
    }

    /// Returns whether the writer has to ask again.
    fn round_trip(&mut self, must_write: bool) -> Result<bool> {
        let (shared, now) = (self.shared.clone(), sys::now());
        let mut state = shared.lock();
        let mut request = state.lessee.request(now);
        // A read-only replica answers a read, and that must not end an outage.
        if request.is_none() && (must_write || self.outage.is_some()) {
            request = Some(state.lessee.write(false, now));
        }
        drop(state);
        let trip = self.store.round_trip(request.as_ref());

        let mut state = shared.lock();
        let lessee = &mut state.lessee;
        let known = lessee.seen.orders;
        if let Err(error) = trip.and_then(|trip| lessee.receive(request.as_ref(), trip)) {
            lessee.record_failure(request.as_ref(), sys::now());
            let needs_store = lessee.needs_store();
            drop(state);
            return self.note_failure(error, needs_store).map(|()| true);
        }
        let announcements = self.announcements(lessee, known);
        let notice = self.unshared_quota(lessee);
        let has_news = request.is_some() || !lessee.is_undisturbed();
        drop(state);
        if self.outage.take().is_some() {
            self.console.notice(&format!("{} is back", self.location));
        }
        // Even `--quiet` shows these: a run that is held up for no visible reason looks broken.
        for announcement in announcements {
            self.console.error(&announcement);
        }
        if let Some(notice) = notice {
            self.console.notice(&notice);
        }
        Ok(has_news)
    }

    fn note_failure(&mut self, error: StoreError, needs_store: bool) -> Result<()> {
        match error {
            StoreError::Unconfirmed => return Ok(()),
            StoreError::Outage(_) | StoreError::Damaged => {}
            _ => return Err(error.into_fatal(&self.location)),
        }
        let (cause, now) = (error.describe(&self.location), sys::now());
        let seconds = GIVE_UP_AFTER.as_secs();
        if self.outage.is_none() {
            self.console.error(&format!("{cause}; nothing passes, retrying for {seconds} s"));
        }
        // Time with nothing to send does not count.
        let since = self.outage.filter(|_| needs_store).map_or(now, |outage| outage.since);
        self.outage = Some(Outage { since, retry_at: now + POLL_EVERY });
        if now.since(since) >= GIVE_UP_AFTER {
            bail!("{cause}; gave up after {seconds} s");
        }
        Ok(())
    }

    /// The orders that were not `known`.
    fn announcements(&self, lessee: &Lessee, known: Orders) -> Vec<String> {
        let (orders, mut lines) = (lessee.seen.orders, Vec::new());
        let mut announce = |order: &str, end: Time, undo: &str| {
            let (location, undo) = (&self.location, self.location.ctl(undo));
            let limit = lasting(lessee.ours(end), sys::now());
            lines.push(format!("{location} is {order}{limit}; {undo} ends that"));
        };
        if let Some((rate, end)) = orders.rate.filter(|_| orders.rate != known.rate) {
            announce(&format!("set to {rate}"), end, "reset");
        }
        if let Some(end) = orders.pause.filter(|_| orders.pause != known.pause) {
            announce("paused", end, "resume");
        }
        lines
    }

    /// Says once that another run's quota looks like one of ours, and yet is counted apart.
    fn unshared_quota(&mut self, lessee: &Lessee) -> Option<String> {
        let own = lessee.quotas();
        let mut others = lessee.seen.quotas.iter().filter(|(quota, _)| !own.contains(quota));
        let (ours, theirs) = others.find_map(|&(theirs, _)| {
            Some((*own.iter().find(|ours| ours.window == theirs.window)?, theirs))
        })?;
        if mem::replace(&mut self.has_noted_unshared_quota, true) {
            return None;
        }
        let (location, ours, theirs) = (&self.location, spell_quota(ours), spell_quota(theirs));
        Some(format!(
            "{location} also has the quota {theirs}, which is counted apart from {ours}; \
             to share one, give the same amount and window"
        ))
    }
}

/// What holds a turn back the longest.
fn why_no_turn(lessee: &Lessee, costs: &Costs, now: Time) -> String {
    let free_at = lessee.free_at();
    let (cause, until) = match lessee.obstacle(costs, now) {
        Some(Obstacle::Paused { .. }) => ("it is paused".into(), free_at),
        Some(Obstacle::Quota { index, until }) if until > free_at => {
            (format!("the quota {} is used up", spell_quota(lessee.quotas()[index])), until)
        }
        _ => ("its rate allows none".into(), free_at),
    };
    if until > now && Some(until) > lessee.gives_up_at {
        cause + &lasting(until, now)
    } else {
        "other runs are waiting ahead of this one".into()
    }
}

/// The writer's side of a [`Session`] that has been started. Dropping it ends that session.
pub struct NamedLimit(Arc<SharedLessee>);

impl NamedLimit {
    /// Wakes the session's thread if `change` has given it something to do sooner.
    fn update<T>(&self, change: impl FnOnce(&mut LesseeState) -> T) -> T {
        let mut state = self.0.lock();
        let result = change(&mut state);
        if state.lessee.next_round_trip() < state.sleeps_until {
            state.sleeps_until = Time::LONG_AGO;
            drop(state);
            self.0.changed.notify_all();
        }
        result
    }
}

impl Limit for NamedLimit {
    fn pacer(&self) -> Pacer {
        self.0.lock().lessee.pacer()
    }

    fn deadline(&mut self, demand: Demand, waiting: u64, costs: &Costs, now: Time) -> Result<Time> {
        self.update(|state| match state.failure.take() {
            Some(error) => Err(error),
            None => state.lessee.deadline(demand, waiting, costs, now),
        })
    }

    fn idle(&mut self) -> Result<()> {
        self.update(|state| match state.failure.take() {
            Some(error) => Err(error),
            None => state.lessee.idle(),
        })
    }

    fn obstacle(&self, costs: &Costs, now: Time) -> Option<Obstacle> {
        self.0.lock().lessee.obstacle(costs, now)
    }

    fn grant(&self, since: Time, now: Time) -> Grant {
        self.0.lock().lessee.grant(since, now)
    }

    fn available(&self, now: Time) -> Grant {
        self.0.lock().lessee.available(now)
    }

    fn charge(&mut self, units: u64, costs: &Costs, since: Time, now: Time) {
        self.update(|state| state.lessee.charge(units, costs, since, now));
    }

    fn left_late(&mut self, by: Duration) {
        self.0.lock().lessee.left_late(by);
    }

    fn skip_interval(&mut self, now: Time) {
        self.0.lock().lessee.skip_interval(now);
    }

    fn record_outcome(&mut self, reply: Reply, started: Time, now: Time) -> bool {
        self.update(|state| state.lessee.record_outcome(reply, started, now))
    }
}

impl Drop for NamedLimit {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.is_leaving = true;
        self.0.changed.notify_all();
        let patience = TIME_TO_LEAVE + 2 * state.lessee.round_trip();
        drop(self.0.changed.wait_timeout_while(state, patience, |state| !state.has_left));
    }
}
