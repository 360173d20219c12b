//! A run's connection to a named bucket. The session carries the client's requests to the store,
//! retries during an outage, and tells the user about orders and outages.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;
use std::{mem, thread};

use anyhow::{Context, Result, bail};

use super::client::LeaseClient;
use super::clock::StoreTime;
use super::error::StoreError;
use super::location::Location;
use super::orders::Orders;
use super::shared::{NamedLimit, SharedClient};
use super::status::{describe_duration, spell_quota};
use super::store::Store;
use super::view::POLL_INTERVAL;
use crate::console::Console;
use crate::pace::{Backlog, Costs, Demand, Limit, Obstacle, Time};
use crate::sys;

/// A run that needs the store fails once an outage has lasted this long.
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);

/// Performs the I/O for one [`LeaseClient`]. A normal run calls [`Self::start`], which moves the
/// I/O to a thread. `leaky wait` needs no thread, and calls [`Self::take_turn`] instead.
pub struct Session {
    shared: Arc<SharedClient>,
    location: Location,
    store: Box<dyn Store>,
    console: Console,
    outage: Option<Outage>,
    has_noted_unshared_quota: bool,
}

/// The result of one attempt by `leaky wait` to take a turn.
pub enum WaitStep {
    Taken,
    /// The turn is not due yet. Holds the time at which to call `take_turn` again, and the reason
    /// for the wait if that is not just the rate.
    Later(Time, Option<Obstacle>),
    /// No turn is available within `--timeout`. Holds the message that explains why.
    TooLate(String),
}

/// A series of failed round trips that began at `since`. The next attempt is due at `retry_at`.
#[derive(Clone, Copy)]
struct Outage {
    since: Time,
    retry_at: Time,
}

impl Session {
    pub fn new(location: Location, client: LeaseClient, console: Console) -> Self {
        Self {
            shared: Arc::new(SharedClient::new(client)),
            store: location.store(),
            location,
            console,
            outage: None,
            has_noted_unshared_quota: false,
        }
    }

    /// Moves the session to a new thread, which wakes `writer` whenever the writer's deadline may
    /// have changed. The first round trip happens before this method returns, because a drop mode
    /// needs the ledger to decide whether to drop the very first record.
    pub fn start(mut self, writer: Waker) -> Result<NamedLimit> {
        self.round_trip(true)?;
        let shared = self.shared.clone();
        thread::Builder::new().spawn(move || self.run(&writer)).context("cannot start a thread")?;
        Ok(NamedLimit(shared))
    }

    /// Tries to take one turn with these `costs` for `leaky wait`, which has been waiting from the
    /// time `since`. Makes at most one round trip, on the calling thread.
    pub fn take_turn(&mut self, costs: &Costs, since: Time) -> Result<WaitStep> {
        let shared = self.shared.clone();
        let mut has_asked = false;
        loop {
            let (mut state, now) = (shared.lock(), sys::now());
            let due =
                state.client.deadline(Demand::single(1, since), Backlog::ONE_UNIT, costs, now)?;
            let (client, trip_at) = (&state.client, self.next_round_trip(&state.client));
            let is_overdue = client.settings.gives_up_at.is_some_and(|time| now > time);
            if due <= now {
                return Ok(WaitStep::Taken);
            } else if client.has_given_up() {
                let (location, cause) = (&self.location, why_no_turn(client, costs, now));
                let message = format!("{location} has no turn within --timeout: {cause}");
                return Ok(WaitStep::TooLate(message));
            } else if self.outage.is_some() && is_overdue {
                bail!("{} could not be used within --timeout", self.location);
            } else if has_asked || trip_at > now {
                return Ok(WaitStep::Later(due.min(trip_at), client.obstacle(costs, now)));
            }
            drop(state);
            self.round_trip(false)?;
            has_asked = true;
        }
    }

    /// Refunds the run's unused leases and removes the run from the ledger's list. Errors are
    /// ignored, because leases and list entries expire by themselves.
    pub fn leave(&mut self) {
        let request = self.shared.lock().client.leave(sys::now());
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

    /// Sleeps until the next round trip is due and returns `true`, or returns `false` as soon as
    /// the run is ending.
    fn await_next_round_trip(&self) -> bool {
        let mut state = self.shared.lock();
        while !state.is_leaving {
            let (until, now) = (self.next_round_trip(&state.client), sys::now());
            // During an outage, retries follow a fixed interval, so the writer need not wake this
            // thread.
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

    fn next_round_trip(&self, client: &LeaseClient) -> Time {
        self.outage.map_or(client.next_round_trip(), |outage| outage.retry_at)
    }

    /// Makes one round trip to the store, and passes the result to the client. If `must_write` is
    /// set, sends a request even if reading the ledger would be enough. Returns whether the writer
    /// must be woken.
    fn round_trip(&mut self, must_write: bool) -> Result<bool> {
        let (shared, now) = (self.shared.clone(), sys::now());
        let mut state = shared.lock();
        let mut request = state.client.request(now);
        // A poll succeeds even on a read-only Redis replica, so only a write shows that an outage
        // is over.
        if request.is_none() && (must_write || self.outage.is_some()) {
            request = Some(state.client.request_without_lease(now));
        }
        drop(state);
        let trip = self.store.round_trip(request.as_ref());

        let mut state = shared.lock();
        let client = &mut state.client;
        let old_orders = client.ledger().orders;
        if let Err(error) = trip.and_then(|trip| client.receive(request.as_ref(), trip)) {
            client.record_failure(sys::now());
            let needs_store = client.needs_store();
            drop(state);
            return self.note_failure(error, needs_store).map(|()| true);
        }
        let announcements = self.announcements(client, old_orders);
        let notice = self.unshared_quota_notice(client);
        let must_wake_writer = request.is_some() || client.writer_needs_wakeup();
        drop(state);
        if self.outage.take().is_some() {
            self.console.notice(&format!("{} is back", self.location));
        }
        // Orders are announced even with `--quiet`, because a run that is paused or slowed for no
        // visible reason looks broken.
        for announcement in announcements {
            self.console.error(&announcement);
        }
        if let Some(notice) = notice {
            self.console.notice(&notice);
        }
        Ok(must_wake_writer)
    }

    /// Starts or continues an outage because of `error`. Fails if a retry cannot help, or if the
    /// outage has lasted for `GIVE_UP_AFTER` while the run needed the store.
    fn note_failure(&mut self, error: StoreError, needs_store: bool) -> Result<()> {
        match error {
            StoreError::Unconfirmed => return Ok(()),
            StoreError::Outage(_) | StoreError::Damaged => {}
            _ => return Err(self.location.fatal(&error)),
        }
        let (cause, now) = (self.location.describe(&error), sys::now());
        let seconds = GIVE_UP_AFTER.as_secs();
        if self.outage.is_none() {
            self.console.error(&format!("{cause}; nothing passes, retrying for {seconds} s"));
        }
        // An outage counts toward `GIVE_UP_AFTER` only while the run needs the store, so that an
        // idle run survives an outage of any length.
        let since = self.outage.filter(|_| needs_store).map_or(now, |outage| outage.since);
        self.outage = Some(Outage { since, retry_at: now + POLL_INTERVAL });
        if now.since(since) >= GIVE_UP_AFTER {
            bail!("{cause}; gave up after {seconds} s");
        }
        Ok(())
    }

    /// Returns a message for each order in the client's ledger that differs from `old_orders`.
    fn announcements(&self, client: &LeaseClient, old_orders: Orders) -> Vec<String> {
        let (orders, mut lines) = (client.ledger().orders, Vec::new());
        let mut announce = |order: &str, end: StoreTime, undo: &str| {
            let (location, undo) = (&self.location, self.location.ctl(undo));
            let limit = describe_duration(client.clock().to_local_time(end), sys::now());
            lines.push(format!("{location} is {order}{limit}; {undo} ends that"));
        };
        if let Some((rate, end)) = orders.rate.filter(|_| orders.rate != old_orders.rate) {
            announce(&format!("set to {rate}"), end, "reset");
        }
        if let Some(end) = orders.pause.filter(|_| orders.pause != old_orders.pause) {
            announce("paused", end, "resume");
        }
        lines
    }

    /// Returns a notice, at most once, if this run and another run have quotas with the same window
    /// but different amounts, such as 100/min and 200/min. The user may expect the runs to share
    /// one quota, but the two quotas are counted separately.
    fn unshared_quota_notice(&mut self, client: &LeaseClient) -> Option<String> {
        let own = &client.settings.quotas;
        let mut others = client.ledger().quotas.iter().filter(|(quota, _)| !own.contains(quota));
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

/// Returns the main reason why `leaky wait` gets no turn within its timeout, as part of a message.
fn why_no_turn(client: &LeaseClient, costs: &Costs, now: Time) -> String {
    let free_at = client.free_at();
    let (cause, until) = match client.obstacle(costs, now) {
        Some(Obstacle::Paused { .. }) => ("it is paused".into(), free_at),
        Some(Obstacle::Quota { index, until }) if until > free_at => {
            (format!("the quota {} is used up", spell_quota(client.settings.quotas[index])), until)
        }
        _ => ("its rate allows none".into(), free_at),
    };
    if until > now && Some(until) > client.settings.gives_up_at {
        cause + &describe_duration(until, now)
    } else {
        "other runs are waiting ahead of this one".into()
    }
}
