//! Estimates a server's limit from the tries that it accepted in one cycle.
//!
//! The parent module defines *cycle*, *pause* and *plateau*. All rates are in tries per second.
//! The *idle time* of a cycle is the gap before the probe that ended it. The server became ready
//! at some unknown moment within that gap.

use std::time::Duration;

use crate::pace::Time;

/// Keeps refusals to a small share of all tries. After a pause, the rate stays below the server's
/// estimated limit for this many successful tries per refusal in the previous cycle.
const SUCCESSES_PER_REFUSAL: f64 = 14.0;
/// Keeps pauses to a small share of the run. If leaky waited 1 s before the successful probe, the
/// rate then stays below the server's estimated limit for this many extra seconds.
const SECONDS_PER_IDLE_SECOND: f64 = 22.0;
/// When the controller is unsure of the server's limit, it tries higher rates sooner. If the
/// estimate is uncertain by this fraction (13%), the rate stays below the estimate for half the
/// usual time.
const HALVING_UNCERTAINTY: f64 = 0.13;
/// Sets how far the first estimate of the server's limit is trusted. Its relative uncertainty is
/// `FIRST_MISCOUNT / accepted tries`, such as 10% after 300 tries.
const FIRST_MISCOUNT: f64 = 30.0;
/// Two estimates of the server's limit can agree by chance if they come from few tries. So even
/// estimates that agree count as uncertain, by at least 10% after 30 tries and 1% after 300. The
/// formula is `LATER_MISCOUNT / accepted tries`.
const LATER_MISCOUNT: f64 = 3.0;

/// Between the last refused try and the successful probe, the server began to accept tries again,
/// but leaky cannot see when. The controller assumes that the server was still refusing for this
/// share of that wait. A share under half overestimates the server's limit, which the next refusal
/// soon corrects.
const EXHAUSTED_SHARE_OF_IDLE: f64 = 0.35;
/// A long wait before the successful probe lowers the estimate of the server's limit, but only this
/// many seconds of the wait count. A longer wait suggests that the server counts requests over a
/// long window. Overestimating such a server's limit causes few extra refusals.
const LONGEST_IDLE: f64 = 5.0;
/// The server's limit is estimated to lie between two rates: the cycle's average rate, and the rate
/// at which the server refused. A weight of 0 picks the average, and 1 picks the refused rate. The
/// average alone would be too low for a server that allows no bursts, because each cycle starts
/// below the server's limit.
const WEIGHT_OF_REFUSED_RATE: f64 = 0.4;
/// The first refusal may come after too few tries to measure the server's limit. The first estimate
/// of that limit is therefore raised to this many tries per second, unless the server refused an
/// even lower rate.
const FIRST_GUESS: f64 = 2.0;

/// A cycle needs this many accepted tries before its rate can count as the server's recent best
/// rate, [`Estimate::peak`].
const SUSTAINED_TRIES: u64 = 50;
/// The first cycle must last this long before its rate can count as the server's recent best rate.
/// A shorter cycle may show only the burst that the server allows at the start.
const SUSTAINED_FIRST_CYCLE: Duration = Duration::from_secs(10);
/// The server's best rate, [`Estimate::peak`], is gradually forgotten: it falls by a factor of e
/// (to 37%) in this many seconds.
const PEAK_DECAY_SECONDS: f64 = 60.0;

/// What is known about a server's limit at the end of a cycle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    /// The rate at which the server accepted tries during the cycle.
    pub measured: f64,
    /// The best guess at the server's limit. The next cycle starts just under this rate.
    pub limit: f64,
    /// The number of successful tries that the next cycle takes to raise its rate to `limit`.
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
    /// The total time in which leaky started no tries for reasons of its own, such as a lack of
    /// input. This time is left out when the server's rate is measured.
    pub lulls: Duration,
    pub accepted: u64,
    pub refused: u64,
    /// Whether this cycle had a 503 or 529 that the controller took for a random error and ignored.
    pub had_sporadic_error: bool,
}

impl Cycle {
    pub fn new(start: Time) -> Self {
        Self { start, latest: start, ..Self::default() }
    }

    /// Estimates the server's limit from this cycle, which ends at `now`. `rate` is the rate, in
    /// tries per second, at which the server began to refuse.
    pub fn estimate(&self, previous: Option<Estimate>, rate: f64, now: Time) -> Estimate {
        let busy = self.latest.since(self.start + self.lulls).as_secs_f64() + 1.0 / rate;
        let exhausted = EXHAUSTED_SHARE_OF_IDLE * self.idle_seconds(now);
        // Add 1 for the successful probe that ended the cycle, which `accepted` does not include.
        let measured = ((self.accepted + 1) as f64 / (busy + exhausted)).min(rate);
        let limit = if self.had_sporadic_error {
            // The server's limit is normally estimated above the measured rate, because a cycle
            // leaves some server capacity unused. This cycle kept sending while the server returned
            // 503s, so it left no capacity unused.
            measured
        } else {
            let weighted = measured * (rate / measured).min(1.5).powf(WEIGHT_OF_REFUSED_RATE);
            // An outage or a stray refusal can make one cycle measure a low rate. So do not let the
            // estimate of the server's limit fall below the rate that the previous cycle measured.
            weighted.max(previous.map_or(FIRST_GUESS, |previous| previous.measured).min(rate))
        };
        self.estimate_with_limit(measured, limit, previous, now)
    }

    /// Builds an [`Estimate`] in which the server's limit is `limit` tries per second. Also chooses
    /// the `plateau`: the number of successful tries over which the next cycle raises its rate to
    /// `limit`.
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
        // If the server's limit has recently fallen, it is likely to rise again. Shorten the time
        // spent below the estimated limit, so that the controller tries a higher rate sooner.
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

    /// Returns how many seconds before `now` the last try started, not counting the successful
    /// probe. The result is capped at [`LONGEST_IDLE`].
    fn idle_seconds(&self, now: Time) -> f64 {
        now.since(self.latest).as_secs_f64().min(LONGEST_IDLE)
    }
}
