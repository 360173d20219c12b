//! Points in time as plain numbers, so that the same logic runs on real and on virtual time.

use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A reading of a clock, in nanoseconds. Unlike an `Instant`, a `Time` can be serialized, and can
/// be created from a number, as tests and dry runs do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub i64);

impl Time {
    pub const LONG_AGO: Self = Self(i64::MIN / 2);
    pub const NEVER: Self = Self(i64::MAX);

    /// Returns the time from `earlier` to `self`, or zero if `earlier` is the later of the two.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0).max(0) as u64)
    }

    /// Returns the earlier of two optional deadlines, or `None` if both are `None`.
    pub fn sooner(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        one.into_iter().chain(other).min()
    }

    /// Converts this time to another clock, which reads `to` at the moment when the original clock
    /// reads `from`. `NEVER` and `LONG_AGO` are unchanged.
    pub fn rebased(self, from: Self, to: Self) -> Self {
        if self == Self::NEVER || self == Self::LONG_AGO {
            return self;
        }
        Self(self.0.saturating_add(to.0.saturating_sub(from.0)))
    }
}

fn nanos(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}
