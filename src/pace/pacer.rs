//! The pacer, which decides when each record or byte may leave.
//!
//! A *unit* is one record or one byte, whichever the rate counts, and the *interval* is the time
//! that one unit takes at the rate. A unit may leave only when two schedules both allow it:
//!
//! - The *sustained* schedule advances by one interval per unit. After a late write it lets the
//!   output catch up, so the average rate does not drift.
//! - The *peak* schedule allows a rate that is 5% higher, counted from the actual writes. It makes
//!   the output catch up gradually instead of in a burst.
//!
//! Each schedule is a generic cell rate algorithm (GCRA): it stores only the earliest time at which
//! the next unit may leave. At 10/s, records are due at 0, 100, 200 and 300 ms. If the second
//! leaves at 130, the sustained schedule still says 200, but the peak interval of 95.2 ms puts the
//! next ones at 225.2, 320.5 and 415.7, and so on until they are on time again.
//!
//! Above 1,000 units a second, a millisecond's worth of units, the *quantum*, shares one write.

use std::time::Duration;

use super::{Rate, Time};

/// A delay longer than this is treated as a stall rather than as jitter: the schedule restarts, and
/// the output does not catch up on the lost time.
const STALL: Duration = Duration::from_millis(50);

/// The furthest that the sustained schedule may fall behind the clock.
///
/// A consumer that is slightly too slow makes every write slightly late. Without this bound, the
/// lateness would accumulate, and the output could run at the peak rate for hours after the
/// consumer recovers.
const MAX_LAG: Duration = Duration::from_millis(100);

/// The typical worst delay with which the operating system wakes a sleeping thread.
///
/// At high rates this delay exceeds the 5% of an interval by which the peak schedule lets the
/// output catch up. The peak schedule then tolerates the excess, because otherwise ordinary wake-up
/// delays would keep the output below the rate.
const WAKE_UP_DELAY: Duration = Duration::from_micros(200);

/// `peak interval = sustained interval * PEAK_PARTS / SUSTAINED_PARTS`, so the peak rate is 5%
/// higher than the sustained rate.
const PEAK_PARTS: i128 = 20;
const SUSTAINED_PARTS: i128 = 21;

/// A time or duration in ticks. A tick is a fraction of a nanosecond, chosen for each rate so that
/// the sustained and the peak interval are both whole numbers, and no rounding error accumulates.
type Ticks = i128;

/// The earliest time at which the next unit may leave, according to the sustained schedule and to
/// the peak schedule. A time in the past means that some of the `--burst` is available.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Schedule {
    sustained: Ticks,
    peak: Ticks,
}

impl Schedule {
    pub const UNUSED: Self = Self { sustained: Ticks::MIN / 4, peak: Ticks::MIN / 4 };

    fn next(self) -> Ticks {
        self.sustained.max(self.peak)
    }
}

/// The records that are waiting for a turn. Amounts are in the rate's unit: records or bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Demand {
    /// The amount that the first waiting record counts for.
    pub first: u64,
    /// The amount that all the waiting records count for together.
    pub total: u64,
    /// The time since which at least one record has been waiting without a break.
    pub since: Time,
}

impl Demand {
    pub fn single(cost: u64, since: Time) -> Self {
        Self { first: cost, total: cost, since }
    }
}

/// The pacing rules for one rate and burst. A `Pacer` is immutable; the state that changes is in a
/// [`Schedule`], so all keys can share one `Pacer`.
#[derive(Clone, Copy, Debug)]
pub struct Pacer {
    rate: Rate,
    burst: u64,
    quantum: u64,
    ticks_per_ns: i64,
    interval: Ticks,
    peak_interval: Ticks,
    /// How far the sustained schedule may lag behind the clock after idle time, which is what
    /// allows a burst: `(burst - 1) * interval`.
    credit: Ticks,
    /// How far the peak schedule may lag behind the clock: enough for the burst, for the other
    /// units of a quantum, and for [`WAKE_UP_DELAY`].
    peak_credit: Ticks,
    /// How long the first unit of a quantum waits for the others that share its write: `(quantum -
    /// 1) * interval`.
    gathering: Ticks,
    /// [`STALL`] in ticks, plus the `gathering` time, which is not lateness.
    stall: Ticks,
    /// [`MAX_LAG`] in ticks.
    max_lag: Ticks,
}

impl Pacer {
    pub fn new(rate: Rate, burst: u64) -> Self {
        let ticks_per_ns = rate.amount as i64 * SUSTAINED_PARTS as i64;
        let ticks = |time: Duration| time.as_nanos() as Ticks * Ticks::from(ticks_per_ns);
        let interval = rate.period_ns as Ticks * SUSTAINED_PARTS;
        let peak_interval = rate.period_ns as Ticks * PEAK_PARTS;
        let quantum = rate.quantum();
        let (extra_burst, others_in_quantum) = (Ticks::from(burst - 1), Ticks::from(quantum - 1));
        let headroom = (interval - peak_interval) * Ticks::from(quantum);
        let wake_up_tolerance = (ticks(WAKE_UP_DELAY) - headroom).max(0);
        Self {
            rate,
            burst,
            quantum,
            ticks_per_ns,
            interval,
            peak_interval,
            credit: extra_burst * interval,
            peak_credit: (extra_burst + others_in_quantum) * peak_interval + wake_up_tolerance,
            gathering: others_in_quantum * interval,
            stall: ticks(STALL) + others_in_quantum * interval,
            max_lag: ticks(MAX_LAG),
        }
    }

    pub fn rate(&self) -> Rate {
        self.rate
    }

    pub fn burst(&self) -> u64 {
        self.burst
    }

    /// Returns a pacer with the same burst and the given `rate`.
    pub fn at(&self, rate: Rate) -> Self {
        Self::new(rate, self.burst)
    }

    /// Returns how many units may leave at `now`. Records have been waiting without a break from
    /// the time `since`.
    pub fn allowance(&self, schedule: Schedule, since: Time, now: Time) -> u64 {
        let (schedule, now) = (self.current(schedule, since, now), self.ticks(now));
        if schedule.next() > now {
            return 0;
        } else if now - schedule.sustained < self.interval {
            // The schedule is less than one interval behind, so exactly one unit is due. This
            // common case avoids the slow 128-bit divisions below.
            return 1;
        }
        let sustained = (now - schedule.sustained) / self.interval;
        let peak = (now - schedule.peak) / self.peak_interval;
        sustained.min(peak) as u64 + 1
    }

    /// Returns the time of the next write for the waiting records that `demand` describes.
    pub fn deadline(&self, schedule: Schedule, demand: Demand, now: Time) -> Time {
        let mut needed = self.needed_for(demand.first);
        // In a steady flow, wait until a whole quantum is due, so that its units share one write.
        // After idle time, skip that wait, so that the first record leaves without delay.
        if demand.first < self.quantum && !self.was_idle(schedule, demand.since) {
            needed = needed.max(demand.total.min(self.quantum));
        }
        let schedule = self.current(schedule, demand.since, now);
        self.time(self.advanced(schedule, needed - 1).next())
    }

    /// Advances `schedule` to account for `cost` units that left at `now`.
    #[inline(always)]
    pub fn charge(&self, schedule: &mut Schedule, cost: u64, since: Time, now: Time) {
        *schedule = self.advanced(self.current(*schedule, since, now), cost);
    }

    /// Returns whether one record that counts for `cost` units may leave at `now`.
    #[inline(always)]
    pub fn is_due(&self, schedule: Schedule, cost: u64, since: Time, now: Time) -> bool {
        let current = self.current(schedule, since, now);
        self.advanced(current, self.needed_for(cost) - 1).next() <= self.ticks(now)
    }

    /// Corrects the most recent charge: its units really left later than the charged time, by the
    /// duration `by`. The output will catch up on that delay unless it is longer than [`STALL`].
    pub fn left_late(&self, schedule: &mut Schedule, by: Duration) {
        let late = self.ticks(Time(0) + by);
        schedule.peak += late;
        if by > STALL {
            schedule.sustained += late;
        }
    }

    /// Prevents any unit from leaving for one interval from `now`. Saved-up burst is lost, and
    /// earlier lateness is not caught up on.
    pub fn skip_interval(&self, schedule: &mut Schedule, now: Time) {
        schedule.sustained = schedule.sustained.max(self.ticks(now) + self.interval);
    }

    /// Returns the time from which `schedule` behaves like [`Schedule::UNUSED`], and so can be
    /// discarded.
    pub fn forgettable_at(&self, schedule: Schedule) -> Time {
        let sustained = schedule.sustained + self.credit + self.gathering;
        self.time(sustained.max(schedule.peak + self.peak_credit))
    }

    /// Builds a schedule from the earliest times at which the sustained and the peak schedule allow
    /// the next unit. Unlike ticks, these times do not depend on the rate.
    pub fn import(&self, sustained: Time, peak: Time) -> Schedule {
        Schedule { sustained: self.ticks(sustained), peak: self.ticks(peak) }
    }

    pub fn peak_time(&self, schedule: Schedule) -> Time {
        self.time(schedule.peak)
    }

    /// Returns `schedule` as it applies at `now`. Both of its times are moved forward as needed, so
    /// that idle time or a stall never lets more than the burst leave at once.
    #[inline(always)]
    fn current(&self, schedule: Schedule, since: Time, now: Time) -> Schedule {
        let now = self.ticks(now);
        let stalled = schedule.next() + self.credit + self.stall < now;
        let earliest = if stalled || self.was_idle(schedule, since) {
            self.ticks(since).clamp(now - self.gathering, now)
        } else {
            now - self.max_lag
        };
        Schedule {
            sustained: schedule.sustained.max(earliest - self.credit),
            peak: schedule.peak.max(now - self.peak_credit),
        }
    }

    fn was_idle(&self, schedule: Schedule, since: Time) -> bool {
        schedule.sustained + self.credit < self.ticks(since)
    }

    /// Returns how many units must be due before a record of `cost` units may leave. A record that
    /// is larger than the burst needs only the full burst; its excess delays the records after it.
    fn needed_for(&self, cost: u64) -> u64 {
        cost.clamp(1, self.burst)
    }

    fn advanced(&self, schedule: Schedule, units: impl Into<Ticks>) -> Schedule {
        let units = units.into();
        Schedule {
            sustained: schedule.sustained + units * self.interval,
            peak: schedule.peak + units * self.peak_interval,
        }
    }

    fn ticks(&self, time: Time) -> Ticks {
        Ticks::from(time.0) * Ticks::from(self.ticks_per_ns)
    }

    /// Converts `ticks` to a time. The result is rounded up, so that a deadline is never early.
    fn time(&self, ticks: Ticks) -> Time {
        let nanos = -(-ticks).div_euclid(self.ticks_per_ns.into());
        Time(nanos.clamp(Time::LONG_AGO.0.into(), Time::NEVER.0.into()) as i64)
    }
}
