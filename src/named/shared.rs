//! Shares the [`LeaseClient`] between two threads: the writer, which takes turns, and the session's
//! thread, which talks to the store.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;

use super::client::LeaseClient;
use crate::pace::{Backlog, Costs, Demand, Grant, Limit, Obstacle, Pacer, Reply, Time};

/// A run that is ending waits this long, plus two round trips, for its last refunds to reach the
/// store.
const TIME_TO_LEAVE: Duration = Duration::from_millis(500);

/// The [`LeaseClient`] behind a mutex. No thread holds the mutex during I/O, so a slow store never
/// blocks the writer.
pub struct SharedClient {
    state: Mutex<SharedState>,
    /// Signalled when the next round trip must start sooner than planned, and when `is_leaving` or
    /// `has_left` is set.
    pub changed: Condvar,
}

pub struct SharedState {
    pub client: LeaseClient,
    /// When the session's thread will wake up by itself, or `LONG_AGO` if there is no need to
    /// notify that thread of changes.
    pub sleeps_until: Time,
    /// The error that stopped the session's thread. The writer takes the error and ends the run
    /// with it.
    pub failure: Option<anyhow::Error>,
    /// Whether the run is ending, so that the session's thread must send its last request and stop.
    pub is_leaving: bool,
    /// Whether the session's thread has sent its last request and closed the store.
    pub has_left: bool,
}

impl SharedClient {
    pub fn new(client: LeaseClient) -> Self {
        let state = SharedState {
            client,
            sleeps_until: Time::LONG_AGO,
            failure: None,
            is_leaving: false,
            has_left: false,
        };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }

    pub fn lock(&self) -> MutexGuard<'_, SharedState> {
        self.state.lock().expect("a panic ends the process")
    }
}

/// The writer's handle on a named bucket. Dropping the handle refunds the run's leases and stops
/// the session's thread.
pub struct NamedLimit(pub(super) Arc<SharedClient>);

impl NamedLimit {
    /// Calls `change` on the locked state. If the next round trip is then due before the session's
    /// thread would wake up by itself, wakes that thread.
    fn update<T>(&self, change: impl FnOnce(&mut SharedState) -> T) -> T {
        let mut state = self.0.lock();
        let result = change(&mut state);
        if state.client.next_round_trip() < state.sleeps_until {
            state.sleeps_until = Time::LONG_AGO;
            drop(state);
            self.0.changed.notify_all();
        }
        result
    }
}

impl Limit for NamedLimit {
    fn pacer(&self) -> Pacer {
        self.0.lock().client.pacer()
    }

    fn deadline(
        &mut self,
        demand: Demand,
        backlog: Backlog,
        costs: &Costs,
        now: Time,
    ) -> Result<Time> {
        self.update(|state| match state.failure.take() {
            Some(error) => Err(error),
            None => state.client.deadline(demand, backlog, costs, now),
        })
    }

    fn idle(&mut self) -> Result<()> {
        self.update(|state| match state.failure.take() {
            Some(error) => Err(error),
            None => state.client.idle(),
        })
    }

    fn obstacle(&self, costs: &Costs, now: Time) -> Option<Obstacle> {
        self.0.lock().client.obstacle(costs, now)
    }

    fn grant(&self, since: Time, now: Time) -> Grant {
        self.0.lock().client.grant(since, now)
    }

    fn available(&self, now: Time) -> Grant {
        self.0.lock().client.available(now)
    }

    fn charge(&mut self, units: u64, costs: &Costs, since: Time, now: Time) {
        self.update(|state| state.client.charge(units, costs, since, now));
    }

    fn left_late(&mut self, by: Duration) {
        self.0.lock().client.left_late(by);
    }

    fn skip_interval(&mut self, now: Time) {
        self.0.lock().client.skip_interval(now);
    }

    fn record_outcome(&mut self, reply: Reply, started: Time, now: Time) -> bool {
        self.update(|state| state.client.record_outcome(reply, started, now))
    }

    fn defer(&mut self, until: Time, now: Time) {
        self.update(|state| state.client.defer(until, now));
    }
}

impl Drop for NamedLimit {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.is_leaving = true;
        self.0.changed.notify_all();
        let timeout = TIME_TO_LEAVE + 2 * state.client.clock().round_trip();
        drop(self.0.changed.wait_timeout_while(state, timeout, |state| !state.has_left));
    }
}
