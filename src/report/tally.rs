//! The running totals of a run, which all its threads update and the reports read.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use super::traffic::{Direction, Traffic};
use crate::input::{Size, TimesRead};
use crate::pace::{Obstacle, Time, Unit};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub read: Size,
    pub sent: Size,
    pub dropped: Size,
    pub skipped: Size,
    /// The number of records whose job failed on its last try. They are also counted in `sent`.
    pub failed: u64,
    /// The number of tries that used up one of a job's `--retries`.
    pub retried: u64,
    /// The number of tries that the server refused, under `--adapt`.
    pub refused: u64,
    /// The number of records whose job is running. They are also counted in `sent`.
    pub running: u64,
    /// The number of records whose job will be tried again. They are also counted in `sent`.
    pub awaiting_retry: u64,
    /// The longest time that any record waited between being read and being sent.
    pub max_wait: Duration,
    /// The sum, in seconds, of the times that records waited between being read and being sent.
    pub total_wait: f64,
    /// The number of waits that are added up in `total_wait`.
    pub waits: u64,
    /// The total time for which a record was due but the consumer or the job slots were not ready
    /// for it. A hold that is still going on is not included.
    pub held: Duration,
    /// The time at which the current hold began, if a record is due and cannot be delivered.
    pub held_since: Option<Time>,
    /// The reason, other than the rate, why the next record cannot leave.
    pub obstacle: Option<Obstacle>,
    /// The timestamps that `--replay` has found, including those of records that are read ahead.
    pub times_read: TimesRead,
    pub input_has_ended: bool,
    /// Whether the reader thread stopped while more input was available to read.
    pub has_unread_input: bool,
}

impl Counts {
    /// Returns the number of records that were read and have not been sent, dropped or skipped.
    pub fn unsent(&self) -> u64 {
        (self.read - self.sent - self.dropped - self.skipped).records
    }

    /// Returns the total time held up to `now`, including a hold that is still going on.
    pub fn held_at(&self, now: Time) -> Duration {
        self.held + self.held_since.map_or(Duration::ZERO, |since| now.since(since))
    }
}

/// The [`Counts`] and the [`Traffic`] of a run, behind one lock.
pub struct Tally {
    /// Whether the rate counts records or bytes. The traffic is measured in the same unit.
    unit: Unit,
    state: Mutex<(Counts, Traffic)>,
}

impl Tally {
    pub fn new(unit: Unit) -> Self {
        Self { unit, state: Mutex::default() }
    }

    pub fn update(&self, change: impl FnOnce(&mut Counts)) {
        change(&mut self.lock().0);
    }

    /// Like [`Self::update`], and also adds to the traffic: records of the given `size` were read,
    /// sent or dropped, as `direction` says, at the time `at`.
    pub fn record(
        &self,
        direction: Direction,
        size: Size,
        at: Time,
        change: impl FnOnce(&mut Counts),
    ) {
        let (counts, traffic) = &mut *self.lock();
        traffic.add(direction, size, self.unit, at);
        change(counts);
    }

    pub fn counts(&self) -> Counts {
        self.lock().0
    }

    pub fn traffic(&self) -> Traffic {
        self.lock().1.clone()
    }

    fn lock(&self) -> MutexGuard<'_, (Counts, Traffic)> {
        self.state.lock().expect("a panic ends the process")
    }
}
