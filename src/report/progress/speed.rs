//! Measures the rate that the progress line shows.

use std::collections::VecDeque;
use std::time::Duration;

use crate::input::Size;
use crate::pace::{Time, Unit};

/// The rate is averaged over at least this long, once the run has lasted long enough.
const WINDOW: Duration = Duration::from_secs(3);
/// If leaky's rate limit changes by more than this factor, the measurement of the actual rate
/// restarts, so that the progress line shows the change at once. Smaller changes are ignored,
/// because `--adapt` makes them all the time.
const NOTABLE_CHANGE: f64 = 1.2;

#[derive(Default)]
pub struct Speedometer {
    /// Pairs of a time and the total amount sent by that time, oldest first. A pair is added only
    /// when the total has grown.
    samples: VecDeque<(Time, Size)>,
    /// The total amount sent when it was last observed.
    sent: Size,
    /// The rate limit, in units per second, when the current measurement began.
    limit: Option<f64>,
    /// The rate that the progress line shows until there is enough data to measure one. It is 0 at
    /// the start of a run. After leaky's rate limit has changed, it is the new limit.
    assumed: f64,
}

impl Speedometer {
    /// Adds a measurement taken at `now`. `sent` is the total sent since the run began, and `limit`
    /// is the current rate limit in units per second.
    pub fn observe(&mut self, sent: Size, limit: f64, now: Time) {
        let old_limit = *self.limit.get_or_insert(limit);
        if limit > old_limit * NOTABLE_CHANGE || old_limit > limit * NOTABLE_CHANGE {
            self.restart();
            self.limit = Some(limit);
            self.assumed = if limit.is_finite() { limit } else { 0.0 };
        } else if sent.records > self.sent.records {
            self.samples.push_back((now, sent));
        }
        self.sent = sent;
        while self.samples.len() > 2 && now.since(self.samples[1].0) >= WINDOW {
            self.samples.pop_front();
        }
    }

    /// Discards the measurements so far.
    pub fn restart(&mut self) {
        self.samples.clear();
    }

    /// Returns the measured rate, in `unit`s per second. `limit_unit` says whether the rate limit
    /// counts records or bytes.
    pub fn per_second(&self, unit: Unit, limit_unit: Unit, now: Time) -> f64 {
        if self.samples.len() < 2 {
            return if unit == limit_unit { self.assumed } else { 0.0 };
        }
        let ((start, first), (end, last)) = (self.samples[0], self.samples[self.samples.len() - 1]);
        // Measure the rate up to the last write and not up to `now`, or a low rate would appear to
        // sag between writes. A long stall should still bring the shown rate towards zero. So
        // divide by the time since the last write, once that exceeds the time that the samples
        // cover.
        let span = end.since(start).max(now.since(end));
        (last - first).get(unit) as f64 / span.as_secs_f64()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pace::tests::ms;

    #[test]
    fn a_new_limit_shows_at_once_and_is_then_measured() {
        let mut speed = Speedometer::default();
        let mut observe = |records, limit, at| {
            speed.observe(Size { records, bytes: 0 }, limit, ms(at));
            speed.per_second(Unit::Records, Unit::Records, ms(at))
        };
        assert_eq!([observe(1, 100.0, 0), observe(101, 100.0, 1000)], [0.0, 100.0]);
        assert_eq!([observe(150, 2.0, 1500), observe(151, 2.0, 2000)], [2.0, 2.0]);
        assert_eq!(observe(152, 2.0, 3000), 1.0);
        assert_eq!(observe(152, 0.0, 3100), 0.0);
    }
}
