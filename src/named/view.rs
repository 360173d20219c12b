//! A run's local copy of the ledger, which is refreshed by every round trip to the store.

use std::time::Duration;

use super::clock::{ClockReading, StoreClock};
use super::ledger::Ledger;
use super::run_list::MAX_LISTED;
use crate::pace::Time;

/// How often a run reads the ledger to look for new orders.
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How often a run reads the ledger when `MAX_LISTED` or more runs share the bucket. With that many
/// runs, polls at the normal interval would be most of the store's load.
const CROWDED_POLL_INTERVAL: Duration = Duration::from_millis(180);

/// What a run knows about the store as of its latest round trip.
pub struct LedgerView {
    /// The ledger from the latest round trip. If the store loses state, this field keeps the copy
    /// from before the loss.
    pub ledger: Ledger,
    pub clock: StoreClock,
    /// Whether the store has lost state that `ledger` still has. If so, the run's next request
    /// sends `ledger` back to the store.
    pub must_restore: bool,
    /// The local time at which the store last answered.
    answered_at: Time,
}

/// The differences between a newly read ledger and the one that the run had before.
pub struct Changes {
    /// Whether the run's leases are no longer valid, because the orders have changed or the store's
    /// clock has been set back.
    pub schedule_restarted: bool,
    /// Whether the usage of any quota has changed.
    pub quotas: bool,
    /// Whether a pause under `--adapt` has started, changed or ended.
    pub pause: bool,
}

impl LedgerView {
    pub fn new() -> Self {
        Self {
            ledger: Ledger::new(),
            clock: StoreClock::default(),
            must_restore: false,
            answered_at: Time::LONG_AGO,
        }
    }

    /// Replaces the local copy with `ledger`, and returns what has changed. If the store has lost
    /// state, keeps the old copy instead, sets `must_restore` and returns `None`. That check is
    /// skipped if `was_restored` is set, which means that the run has just sent its copy back.
    pub fn update(
        &mut self,
        mut ledger: Ledger,
        reading: ClockReading,
        was_restored: bool,
    ) -> Option<Changes> {
        self.clock.adjust(reading);
        self.answered_at = reading.answered_at;
        ledger.advance_to(reading.store_time);
        self.must_restore = !was_restored && ledger.has_lost(&self.ledger);
        if self.must_restore {
            return None;
        }
        let has_new_orders = ledger.orders.changed_at != self.ledger.orders.changed_at;
        let changes = Changes {
            schedule_restarted: has_new_orders || reading.store_time < self.ledger.changed_at,
            quotas: ledger.quotas != self.ledger.quotas,
            pause: ledger.adapted.pause != self.ledger.adapted.pause,
        };
        self.ledger = ledger;
        Some(changes)
    }

    /// Returns the local time at which the ledger should be read again.
    pub fn next_poll(&self) -> Time {
        let is_crowded = self.ledger.runs.0.len() >= MAX_LISTED;
        self.answered_at + if is_crowded { CROWDED_POLL_INTERVAL } else { POLL_INTERVAL }
    }
}
