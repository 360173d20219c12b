//! Orders: the pauses and rates that `leaky ctl` sets for all runs of a bucket.
//!
//! Like `ledger.rs`, this file is part of the stored format.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::clock::StoreTime;
use crate::pace::Rate;

/// One command from `leaky ctl`. The `Duration` is the value of `--for`. Without one, the order
/// lasts until `Resume`, `Reset` or a later order replaces it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Pause(Option<Duration>),
    Resume,
    Reset,
    Rate(Rate, Option<Duration>),
}

/// The orders that are currently in force.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orders {
    /// When the pause ends, which may be `NEVER`, or `None` if the bucket is not paused.
    pub pause: Option<StoreTime>,
    /// The rate that was set with `ctl rate`, and the time at which that order ends, which may be
    /// `NEVER`. This rate replaces every run's own rate.
    pub rate: Option<(Rate, StoreTime)>,
    /// The most recent rate that was set without `--for`. This rate applies again when a rate that
    /// was set with `--for` expires.
    pub standing_rate: Option<Rate>,
    /// When the orders last changed. This value increases with every change, even if the store's
    /// clock goes back, so it shows which of two copies of the orders is newer.
    #[serde(rename = "at")]
    pub changed_at: StoreTime,
}

impl Orders {
    /// Applies `order` at the time `now`. Returns whether all leases must be cancelled, which is
    /// the case for a reset and for any order that changes something.
    pub fn apply(&mut self, order: Order, now: StoreTime) -> bool {
        let before = *self;
        let end = |length: Option<Duration>| length.map_or(StoreTime::NEVER, |length| now + length);
        match order {
            Order::Pause(length) => self.pause = Some(end(length)),
            Order::Resume => self.pause = None,
            Order::Reset => *self = Self { changed_at: self.changed_at, ..Self::default() },
            Order::Rate(rate, length) => {
                self.rate = Some((rate, end(length)));
                if length.is_none() {
                    self.standing_rate = Some(rate);
                }
            }
        }
        let changed = order == Order::Reset || *self != before;
        if changed {
            self.mark_changed(now);
        }
        changed
    }

    /// Removes the orders that have expired by `now`. Returns the latest of their expiry times, or
    /// `None` if no order was removed.
    pub fn expire(&mut self, now: StoreTime) -> Option<StoreTime> {
        let pause = self.pause.take_if(|end| *end <= now);
        let rate = self.rate.take_if(|(_, end)| *end <= now).map(|(_, end)| end);
        self.rate = self.rate.or(self.standing_rate.map(|rate| (rate, StoreTime::NEVER)));
        pause.max(rate).inspect(|&end| self.mark_changed(end))
    }

    /// Returns when the last of the current orders expires, or `None` if there are no orders.
    #[cfg(feature = "redis")]
    pub fn end(&self) -> Option<StoreTime> {
        let standing = self.standing_rate.map(|_| StoreTime::NEVER);
        self.pause.max(self.rate.map(|(_, end)| end)).max(standing)
    }

    /// Shifts the ends of the orders, for a clock that has jumped from `from` to `to`.
    pub fn rebase(&mut self, from: StoreTime, to: StoreTime) {
        if let Some(end) = &mut self.pause {
            *end = end.rebased(from, to);
        }
        if let Some((_, end)) = &mut self.rate {
            *end = end.rebased(from, to);
        }
    }

    fn mark_changed(&mut self, now: StoreTime) {
        self.changed_at = now.max(self.changed_at + Duration::from_nanos(1));
    }
}
