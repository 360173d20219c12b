//! Estimates a server's limit from the tries that it accepted in one cycle.
//!
//! The parent module defines *cycle*, *pause* and *plateau*. All rates are in tries per second.
//! The *idle time* of a cycle is the gap before the probe that ended it. The server became ready
//! at some unknown moment within that gap.

use std::time::Duration;

use crate::pace::Time;

/// Each refusal in a cycle lengthens the next plateau by this many successes, which keeps
/// refusals to a small share of all tries.
const SUCCESSES_PER_REFUSAL: f64 = 14.0;
/// Each second of a cycle's idle time lengthens the next plateau by this many seconds, which keeps
/// pauses to a small share of the run.
const SECONDS_PER_IDLE_SECOND: f64 = 22.0;
/// If the estimated limit is uncertain by this fraction, the plateau is halved, so that the
/// estimate is tested again sooner.
const HALVING_UNCERTAINTY: f64 = 0.13;
/// The first estimate of the limit is assumed to have miscounted by this many successes.
const FIRST_MISCOUNT: f64 = 30.0;
/// Later estimates are assumed to have miscounted by at least this many successes, because two
/// estimates from few tries may agree by chance.
const LATER_MISCOUNT: f64 = 3.0;

/// The share of a cycle's idle time in which the server is assumed to have been exhausted. It is
/// under half, because an estimate that is too high is corrected sooner than one that is too low.
const EXHAUSTED_SHARE_OF_IDLE: f64 = 0.35;
/// The most seconds that count as a cycle's idle time. A longer gap implies a server with a long
/// window, against which too high a rate costs few refusals.
const LONGEST_IDLE: f64 = 5.0;
/// How far the estimated limit is moved from the measured rate (0) toward the refused rate (1).
/// A server that allows no burst forfeits whatever the slow start of a cycle left unused, so the
/// measured rate understates its limit.
const WEIGHT_OF_REFUSED_RATE: f64 = 0.4;
/// The lowest limit that the first cycle can yield, in tries per second, as it may be very short.
const FIRST_GUESS: f64 = 2.0;

/// A cycle's measured rate counts as sustained if the server accepted at least this many tries.
const SUSTAINED_TRIES: u64 = 50;
/// The first cycle must also last this long for its rate to count as sustained, because the
/// server may have begun with a large burst saved up.
const SUSTAINED_FIRST_CYCLE: Duration = Duration::from_secs(10);
/// The remembered peak rate decays by a factor of e in this many seconds.
const PEAK_DECAY_SECONDS: f64 = 60.0;

/// What is known about a server's limit at the end of a cycle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    /// The rate at which the server accepted tries during the cycle.
    pub measured: f64,
    /// The best guess at the server's limit. The next cycle starts just under this rate.
    pub limit: f64,
    /// The number of successes over which the next cycle's rate rises to `limit`.
    pub plateau: f64,
    /// The number of accepted tries in all cycles so far.
    total_accepted: f64,
    /// The highest rate that the server has sustained lately, decaying with time.
    peak: f64,
}

/// Counts the tries from the end of one pause to the end of the next.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cycle {
    pub start: Time,
    /// The latest start time among the tries that have ended.
    pub latest: Time,
    /// The total time in which no try started for reasons other than refusals.
    pub lulls: Duration,
    pub accepted: u64,
    pub refused: u64,
    /// Whether a 503 or 529 in this cycle was judged sporadic, and so caused no pause.
    pub had_sporadic_error: bool,
}

impl Cycle {
    pub fn new(start: Time) -> Self {
        Self { start, latest: start, ..Self::default() }
    }

    /// Estimates the limit from this cycle, which was refused at `rate` and ends at `now`.
    pub fn estimate(&self, previous: Option<Estimate>, rate: f64, now: Time) -> Estimate {
        let busy = self.latest.since(self.start + self.lulls).as_secs_f64() + 1.0 / rate;
        let exhausted = EXHAUSTED_SHARE_OF_IDLE * self.idle_seconds(now);
        // The extra success is the probe that ended the cycle.
        let measured = ((self.accepted + 1) as f64 / (busy + exhausted)).min(rate);
        let limit = if self.had_sporadic_error {
            // Tries went on despite errors, so the server had no unused capacity to allow for.
            measured
        } else {
            let weighted = measured * (rate / measured).min(1.5).powf(WEIGHT_OF_REFUSED_RATE);
            // A single slow cycle may be an outage or a stray refusal, so the limit falls no
            // lower than the previous cycle's measured rate.
            weighted.max(previous.map_or(FIRST_GUESS, |previous| previous.measured).min(rate))
        };
        self.estimate_with_limit(measured, limit, previous, now)
    }

    /// Completes an estimate whose `limit` is given, by choosing the length of the next plateau.
    pub fn estimate_with_limit(
        &self,
        measured: f64,
        limit: f64,
        previous: Option<Estimate>,
        now: Time,
    ) -> Estimate {
        let full_plateau = SUCCESSES_PER_REFUSAL * self.refused as f64
            + SECONDS_PER_IDLE_SECOND * self.idle_seconds(now) * limit;
        let total_accepted =
            previous.map_or(0.0, |previous| previous.total_accepted) + (self.accepted + 1) as f64;
        let uncertainty = previous.map_or(FIRST_MISCOUNT / total_accepted, |previous| {
            (limit / previous.limit).ln().abs().max(LATER_MISCOUNT / total_accepted)
        });
        let confidence = 1.0 / (1.0 + (uncertainty / HALVING_UNCERTAINTY).powi(2));
        // A limit that has just fallen is likely to recover, and a shorter plateau notices sooner.
        let peak = self.peak(measured, previous, now);
        let share_of_peak = limit / peak.max(limit);
        let plateau = (full_plateau * confidence * share_of_peak.powi(2)).max(1.0);
        Estimate { measured, limit, plateau, total_accepted, peak }
    }

    /// Returns the new value of [`Estimate::peak`], given this cycle's `measured` rate.
    fn peak(&self, measured: f64, previous: Option<Estimate>, now: Time) -> f64 {
        let duration = now.since(self.start);
        let decay = (-duration.as_secs_f64() / PEAK_DECAY_SECONDS).exp();
        let remembered = previous.map_or(0.0, |previous| previous.peak * decay);
        let is_sustained = self.accepted >= SUSTAINED_TRIES
            && (previous.is_some() || duration >= SUSTAINED_FIRST_CYCLE);
        if is_sustained { remembered.max(measured) } else { remembered }
    }

    fn idle_seconds(&self, now: Time) -> f64 {
        now.since(self.latest).as_secs_f64().min(LONGEST_IDLE)
    }
}
