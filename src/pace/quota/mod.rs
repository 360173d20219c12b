//! Quotas: limits on the total cost of the records in any sliding window of time.
//!
//! Enforcing a quota exactly would need the time of every record in the window. To bound the
//! memory, records that left close together are grouped into a *slice*, which stores only their
//! total cost and the time of the newest. A slice *expires*, or stops counting, when its newest
//! record leaves the window. Older records in the slice thus count for slightly too long, so leaky
//! may wait longer than necessary, but never exceeds the quota.
//!
//! All runs that share a named bucket must compute the same slices, so a change to these rules
//! needs a new version of the stored format.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Cost, Time};

/// The smallest safety margin that is added to a quota's window.
///
/// Network delays vary, so requests can reach a server closer together than they were sent. leaky
/// therefore lengthens a quota's window by 1%, clamped to `LEAST_MARGIN..=MOST_MARGIN`.
const LEAST_MARGIN: Duration = Duration::from_millis(50);
/// The largest margin by which a quota's window is lengthened. With a larger margin, a job that
/// cron starts every day would find yesterday's records still counted against a daily quota.
const MOST_MARGIN: Duration = Duration::from_secs(2);

/// Sets how finely a quota's usage is recorded. To bound memory, the costs of records that leave
/// close together are summed in one slice. A slice is full once its share of the quota's amount and
/// its share of the window add up to `1 / RESOLUTION`. A window then holds at most about `2 *
/// RESOLUTION` slices.
const RESOLUTION: u32 = 32;
const MOST_SLICES: usize = 2 * RESOLUTION as usize + 2;

/// The maximum length, in characters, of one quota's serialized slices. At this length, a named
/// bucket with eight quotas fits in 3 kB.
const STORED_LENGTH: usize = 300;

/// A limit of `amount` on the total cost of the records that leave in any `window` of time. A
/// `Quota` is immutable; a separate [`Usage`] tracks how much has been used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota {
    pub amount: Cost,
    pub window: Duration,
}

/// The costs that have been charged to one quota, grouped into slices that are ordered from oldest
/// to newest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub struct Usage {
    slices: VecDeque<Slice>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Slice {
    newest: Time,
    cost: Cost,
}

impl Quota {
    /// Returns the cost that the quota still allows at `now`.
    pub fn room(&self, usage: &Usage, now: Time) -> Cost {
        let live = usage.slices.iter().rev().take_while(|slice| self.expiry(slice.newest) > now);
        self.amount - live.map(|slice| slice.cost).sum()
    }

    /// Returns the earliest time at which the quota has room for `cost`. The result is `LONG_AGO`
    /// if there is room even before any usage expires, and `NEVER` if `cost` exceeds the whole
    /// quota.
    pub fn deadline(&self, usage: &Usage, cost: Cost) -> Time {
        if cost > self.amount {
            return Time::NEVER;
        }
        let mut total = cost;
        let in_the_way = usage.slices.iter().rev().find(|slice| {
            total = total + slice.cost;
            total > self.amount
        });
        in_the_way.map_or(Time::LONG_AGO, |slice| self.expiry(slice.newest))
    }

    /// Adds `cost` to `usage`, for records that will have left by the time `leaves_by`. The caller
    /// must have checked that the quota has room for `cost` at `now`.
    pub fn charge(&self, usage: &mut Usage, cost: Cost, now: Time, leaves_by: Time) {
        let slices = &mut usage.slices;
        while slices.front().is_some_and(|slice| self.expiry(slice.newest) <= now) {
            slices.pop_front();
        }
        if cost == Cost::ZERO {
            return;
        }
        let mut latest = slices.iter_mut().rev();
        match (latest.next(), latest.next()) {
            (Some(last), _) if last.newest >= leaves_by => last.cost = last.cost + cost,
            (Some(last), Some(before))
                if !self.fills_slice(last.cost, leaves_by.since(before.newest)) =>
            {
                *last = Slice { newest: leaves_by, cost: last.cost + cost };
            }
            _ => slices.push_back(Slice { newest: leaves_by, cost }),
        }
        if slices.len() > MOST_SLICES {
            usage.merge_narrowest();
        }
    }

    /// Removes `cost` from `usage`, for records that were charged but never left. `leaves_by` must
    /// be the time that was passed to [`Self::charge`] for those records.
    pub fn refund(&self, usage: &mut Usage, cost: Cost, now: Time, leaves_by: Time) {
        if self.expiry(leaves_by) > now
            && let Some(slice) = usage.slices.iter_mut().find(|slice| slice.newest >= leaves_by)
        {
            slice.cost = slice.cost - cost;
        }
    }

    /// Returns the time from which nothing in `usage` counts against the quota any more, so that
    /// `usage` can be discarded.
    pub fn forgettable_at(&self, usage: &Usage) -> Time {
        usage.slices.back().map_or(Time::LONG_AGO, |slice| self.expiry(slice.newest))
    }

    /// Returns the time at which a record that left at `time` stops counting against the quota.
    fn expiry(&self, time: Time) -> Time {
        time + self.window + (self.window / 100).clamp(LEAST_MARGIN, MOST_MARGIN)
    }

    /// Returns whether a slice that holds `cost` and covers the duration `span` is full, so that
    /// further records need a new slice. [`RESOLUTION`] gives the formula.
    fn fills_slice(&self, cost: Cost, span: Duration) -> bool {
        let millionths = |part: u128, whole: u128| part.saturating_mul(1_000_000) / whole.max(1);
        let of_window = millionths(span.as_nanos(), self.window.as_nanos());
        millionths(cost.0, self.amount.0).saturating_add(of_window)
            >= 1_000_000 / u128::from(RESOLUTION)
    }
}

impl Usage {
    pub const UNUSED: Self = Self { slices: VecDeque::new() };

    /// Combines two copies of one quota's usage, each of which may be missing some records. Adding
    /// the copies would count most records twice, so the larger total is kept for every period up
    /// to the present. If the copies show 5 and 7 used in the last minute, the result shows 7.
    pub fn merge(&mut self, other: &Self) {
        let mut times: Vec<_> =
            self.slices.iter().chain(&other.slices).map(|it| it.newest).collect();
        times.sort_unstable();
        let (mut merged, mut counted) = (VecDeque::new(), Cost::ZERO);
        for &newest in times.iter().rev() {
            let used = self.used_since(newest).max(other.used_since(newest));
            if used > counted {
                merged.push_front(Slice { newest, cost: used - counted });
                counted = used;
            }
        }
        self.slices = merged;
    }

    fn used_since(&self, time: Time) -> Cost {
        self.slices.iter().filter(|slice| slice.newest >= time).map(|slice| slice.cost).sum()
    }

    /// Converts the times of all slices to another clock, which reads `to` at the moment when the
    /// original clock reads `from`.
    pub fn rebase(&mut self, from: Time, to: Time) {
        for slice in &mut self.slices {
            slice.newest = slice.newest.rebased(from, to);
        }
    }

    /// Returns the usage as it would be after being serialized and read back: times are rounded up
    /// to milliseconds, and slices may be merged.
    pub fn into_stored(self) -> Self {
        Stored::from(self).try_into().expect("what is stored can be read")
    }

    /// Reports that the records charged at the time `at` really left `delay` later, so that they
    /// count against the quota for that much longer.
    pub fn left_late(&mut self, at: Time, delay: Duration) {
        if let Some(slice) = self.slices.back_mut().filter(|slice| slice.newest >= at) {
            slice.newest = slice.newest.max(at + delay);
        }
    }

    /// Saves space by merging the two adjacent slices that together cover the shortest time. The
    /// oldest slice is never chosen, because slices store only their end times, so its length is
    /// unknown.
    fn merge_narrowest(&mut self) {
        let span = |&later: &usize| self.slices[later].newest.since(self.slices[later - 2].newest);
        if let Some(later) = (2..self.slices.len()).min_by_key(span) {
            self.slices[later].cost = self.slices[later].cost + self.slices[later - 1].cost;
            self.slices.remove(later - 1);
        }
    }
}

/// The serialized form of a [`Usage`]: the time of the oldest slice, and a string such as `"0:5
/// 1200:3"`. Each item is one slice: the milliseconds since the previous slice (rounded up), a
/// colon, and the slice's cost.
#[derive(Serialize, Deserialize)]
struct Stored(Time, String);

impl Stored {
    fn of(usage: &Usage) -> Self {
        let oldest = usage.slices.front().map_or(Time(0), |slice| slice.newest);
        let mut time = oldest;
        let words = usage.slices.iter().map(|slice| {
            let gap = slice.newest.since(time).as_nanos().div_ceil(1_000_000) as u64;
            time = time + Duration::from_millis(gap);
            format!("{gap}:{}", slice.cost)
        });
        Self(oldest, words.collect::<Vec<_>>().join(" "))
    }
}

impl From<Usage> for Stored {
    fn from(mut usage: Usage) -> Self {
        loop {
            let stored = Self::of(&usage);
            if stored.1.len() <= STORED_LENGTH {
                return stored;
            }
            usage.merge_narrowest();
        }
    }
}

impl TryFrom<Stored> for Usage {
    type Error = &'static str;

    fn try_from(Stored(mut time, words): Stored) -> Result<Self, Self::Error> {
        let slices = words.split_whitespace().map(|word| {
            let (gap, cost) = word.split_once(':')?;
            time = time + Duration::from_millis(gap.parse().ok()?);
            Some(Slice { newest: time, cost: Cost::parse(cost)? })
        });
        Ok(Self { slices: slices.collect::<Option<_>>().ok_or("a quota's usage is damaged")? })
    }
}

#[cfg(test)]
mod tests;
