//! The store's clock, and the conversion between that clock and this process's clock.
//!
//! Runs may be on different machines, so every time that they share is a [`StoreTime`]. Throughout
//! `named/`, a plain [`Time`] is *local time*: a reading of this process's monotonic clock.

use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::pace::Time;

/// A reading of the store's clock: Unix time on the Redis server, or on the machine that has the
/// bucket's file. The inner `Time` is for the pacer and the quotas, which work on any clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StoreTime(pub Time);

impl StoreTime {
    pub const LONG_AGO: Self = Self(Time::LONG_AGO);
    pub const UNIX_EPOCH: Self = Self(Time(0));
    pub const NEVER: Self = Self(Time::NEVER);

    /// Returns the time from `earlier` to `self`, or zero if `earlier` is the later of the two.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.since(earlier.0)
    }

    /// Adjusts this time for a clock that has jumped from the reading `from` to the reading `to`.
    pub fn rebased(self, from: Self, to: Self) -> Self {
        Self(self.0.rebased(from.0, to.0))
    }
}

impl Add<Duration> for StoreTime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0 + duration)
    }
}

impl Sub<Duration> for StoreTime {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0 - duration)
    }
}

/// One reading of the store's clock, taken between the local times `asked_at` and `answered_at`.
#[derive(Clone, Copy)]
pub struct ClockReading {
    pub store_time: StoreTime,
    pub asked_at: Time,
    pub answered_at: Time,
}

/// An estimate of the offset between the store's clock and the local clock. The default value
/// assumes that the two clocks agree.
#[derive(Clone, Copy, Default)]
pub struct StoreClock {
    /// The local time at the moment when the store's clock read `store_time`.
    local_time: Time,
    store_time: StoreTime,
    /// The usual duration of a round trip, or `None` before the first one. The value falls at once
    /// but rises slowly, so that a single slow round trip has little effect.
    round_trip: Option<Duration>,
}

impl StoreClock {
    /// Uses a new `reading` to update the estimates of the offset between the two clocks and of the
    /// usual round trip.
    pub fn adjust(&mut self, reading: ClockReading) {
        let ClockReading { store_time, asked_at, answered_at } = reading;
        let measured = answered_at.since(asked_at);
        let longest_normal = self.round_trip.map_or(measured, |usual| usual * 9 / 8);
        if measured <= longest_normal {
            // In a normal round trip, the store reads its clock about halfway through.
            self.local_time = asked_at + measured / 2;
            self.round_trip = Some(measured);
        } else {
            // A slow round trip may have been delayed on the way out or on the way back, so the
            // store may not have read its clock halfway through. Keep the old offset between the
            // clocks, and correct it only enough to place the reading within this round trip.
            self.local_time = self.to_local_time(store_time).clamp(asked_at, answered_at);
            self.round_trip = Some(longest_normal + Duration::from_micros(1));
        }
        self.store_time = store_time;
    }

    /// Returns the usual duration of a round trip to the store, or zero before the first one.
    pub fn round_trip(self) -> Duration {
        self.round_trip.unwrap_or_default()
    }

    pub fn to_local_time(self, time: StoreTime) -> Time {
        time.0.rebased(self.store_time.0, self.local_time)
    }

    pub fn to_store_time(self, time: Time) -> StoreTime {
        StoreTime(time.rebased(self.local_time, self.store_time.0))
    }
}
