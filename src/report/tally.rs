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
    /// The number of failed tries that were retried and counted against `--retries`.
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
    /// The total time for which the outlet delayed records that the rate allowed: the consumer was
    /// not reading, or no job slot was free. A delay that is still going on is not included.
    pub held: Duration,
    /// The time at which the outlet began to delay the next record, which is when the rate would
    /// have let that record leave. `None` while the outlet is ready.
    pub held_since: Option<Time>,
    /// The reason, other than the rate, why the next record cannot leave.
    pub obstacle: Option<Obstacle>,
    /// How many timestamps `--replay` has found, and their range. Records that have been read but
    /// not yet replayed are included.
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

    /// Returns the total time for which records have had to wait for the outlet, including a wait
    /// that is still going on at `now`.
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

    /// Applies `change` to the counts, and records an amount for the `--stats` chart. `direction`
    /// says whether records were read, sent or dropped, `size` says how many, and `at` says when.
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
