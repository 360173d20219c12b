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

/// The longest delay that the output makes up for by running slightly faster. A longer delay is a
/// *stall*: pacing restarts from the current time, and the lost time is not made up.
const STALL: Duration = Duration::from_millis(50);

/// The most accumulated lateness that the output makes up for by running 5% faster than the rate.
///
/// A consumer that is slightly too slow makes every write slightly late. If that lateness could
/// accumulate without limit, the output might exceed the rate for hours after the consumer
/// recovers.
const MAX_LAG: Duration = Duration::from_millis(100);

/// The typical worst delay with which the operating system wakes a sleeping thread.
///
/// After a late write, the pacer catches up by shortening each interval by 5%. At 1,000/s that
/// gains only 50 µs per write, and one late wake-up loses more. To keep the output at the full
/// rate, the pacer may always shorten an interval by up to `WAKE_UP_DELAY`.
const WAKE_UP_DELAY: Duration = Duration::from_micros(200);

/// After a late write, the output catches up at a *peak* rate that is 5% above the requested rate:
/// `peak interval = interval * PEAK_PARTS / SUSTAINED_PARTS`.
const PEAK_PARTS: i128 = 20;
const SUSTAINED_PARTS: i128 = 21;

/// A time or duration in ticks. A tick is a fraction of a nanosecond, chosen for each rate so that
/// intervals are whole numbers of ticks and no rounding error accumulates.
type Ticks = i128;

/// The changing state of one rate limit: two times that must both have passed before the next
/// record or byte may leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Schedule {
    /// When the next record or byte is due on an ideal, evenly spaced schedule. A slightly late
    /// write does not move this time, so the average rate does not drift.
    sustained: Ticks,
    /// The earliest time at which the next record or byte may leave while the output catches up.
    /// This time is counted from the actual writes, and limits the output to 5% above the rate.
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
    /// The size of the first waiting record: 1 under a rate in records, or else its length in
    /// bytes.
    pub first: u64,
    /// The total size of the waiting records, in the rate's unit.
    pub total: u64,
    /// The time from which records have been ready to leave without a break. Earlier time was idle,
    /// and the pacer does not catch up on idle time.
    pub since: Time,
}

impl Demand {
    pub fn single(cost: u64, waiting_since: Time) -> Self {
        Self { first: cost, total: cost, since: waiting_since }
    }
}

/// The pacing rules for one rate and burst. A `Pacer` is immutable; the state that changes is in a
/// [`Schedule`], so all keys can share one `Pacer`.
#[derive(Clone, Copy, Debug)]
pub struct Pacer {
    rate: Rate,
    burst: u64,
    /// The number of units that share one write: 1 up to 1,000/s, and a millisecond's worth above.
    quantum: u64,
    ticks_per_ns: i64,
    interval: Ticks,
    peak_interval: Ticks,
    /// The most idle time that can be saved up and spent on a burst: `(burst - 1) * interval`.
    credit: Ticks,
    /// How far in the past [`Schedule::peak`] may lie. Without this slack, units could never leave
    /// together, as they must in a `--burst` or in one write at a high rate. The slack also makes
    /// up for a thread that wakes up to [`WAKE_UP_DELAY`] late.
    peak_credit: Ticks,
    /// At high rates, `quantum` units share one write. This is how long the first unit waits for
    /// the last: `(quantum - 1) * interval`.
    gathering: Ticks,
    /// If a write is later than this, the output does not catch up. The value is [`STALL`] plus
    /// `gathering`, because the time spent collecting units for one write is not lateness.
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

    /// Returns how many units may leave at `now`. `waiting_since` is when records became ready to
    /// leave. The output does not catch up on the idle time before that.
    pub fn allowance(&self, schedule: Schedule, waiting_since: Time, now: Time) -> u64 {
        let (schedule, now) = (self.current(schedule, waiting_since, now), self.ticks(now));
        if schedule.next() > now {
            return 0;
        } else if now - schedule.sustained < self.interval {
            // One unit may leave, and the second unit's time has not come yet. Returning early in
            // this common case avoids the slow 128-bit divisions below.
            return 1;
        }
        let sustained = (now - schedule.sustained) / self.interval;
        let peak = (now - schedule.peak) / self.peak_interval;
        sustained.min(peak) as u64 + 1
    }

    /// Returns the time of the next write for the waiting records that `demand` describes.
    pub fn deadline(&self, schedule: Schedule, demand: Demand, now: Time) -> Time {
        let mut needed = self.needed_for(demand.first);
        // At high rates, wait until `quantum` units (a millisecond's worth) may leave, so that they
        // share one write. Skip that wait after idle time, so that the first record is not delayed.
        if demand.first < self.quantum && !self.was_idle(schedule, demand.since) {
            needed = needed.max(demand.total.min(self.quantum));
        }
        let schedule = self.current(schedule, demand.since, now);
        self.time(self.advanced(schedule, needed - 1).next())
    }

    /// Advances `schedule` to account for `cost` units that left at `now`.
    #[inline(always)]
    pub fn charge(&self, schedule: &mut Schedule, cost: u64, waiting_since: Time, now: Time) {
        *schedule = self.advanced(self.current(*schedule, waiting_since, now), cost);
    }

    /// Returns whether one record that counts for `cost` units may leave at `now`.
    #[inline(always)]
    pub fn is_due(&self, schedule: Schedule, cost: u64, waiting_since: Time, now: Time) -> bool {
        let current = self.current(schedule, waiting_since, now);
        self.advanced(current, self.needed_for(cost) - 1).next() <= self.ticks(now)
    }

    /// Reports that the latest write happened `delay` later than the time that was passed to
    /// [`Self::charge`]. The output will gradually catch up, unless `delay` is longer than
    /// [`STALL`].
    pub fn left_late(&self, schedule: &mut Schedule, delay: Duration) {
        let late = self.ticks(Time(0) + delay);
        schedule.peak += late;
        if delay > STALL {
            schedule.sustained += late;
        }
    }

    /// Prevents any unit from leaving for one interval from `now`. This also discards any saved-up
    /// `--burst`, and any lateness that the output had yet to make up.
    pub fn skip_interval(&self, schedule: &mut Schedule, now: Time) {
        schedule.sustained = schedule.sustained.max(self.ticks(now) + self.interval);
    }

    /// Returns the time from which `schedule` behaves like [`Schedule::UNUSED`], and so can be
    /// discarded.
    pub fn forgettable_at(&self, schedule: Schedule) -> Time {
        let sustained = schedule.sustained + self.credit + self.gathering;
        self.time(sustained.max(schedule.peak + self.peak_credit))
    }

    /// Builds a [`Schedule`] from its two deadlines, given as clock times. Clock times can be
    /// stored or carried over to another rate, whereas the length of a tick depends on the rate.
    pub fn import(&self, sustained: Time, peak: Time) -> Schedule {
        Schedule { sustained: self.ticks(sustained), peak: self.ticks(peak) }
    }

    pub fn peak_time(&self, schedule: Schedule) -> Time {
        self.time(schedule.peak)
    }

    /// Returns `schedule` with its times moved forward if they are too far behind `now`. Otherwise,
    /// after idle time or a blocked write, all the missed units would leave at once.
    #[inline(always)]
    fn current(&self, schedule: Schedule, waiting_since: Time, now: Time) -> Schedule {
        let now = self.ticks(now);
        let stalled = schedule.next() + self.credit + self.stall < now;
        let earliest = if stalled || self.was_idle(schedule, waiting_since) {
            self.ticks(waiting_since).clamp(now - self.gathering, now)
        } else {
            now - self.max_lag
        };
        Schedule {
            sustained: schedule.sustained.max(earliest - self.credit),
            peak: schedule.peak.max(now - self.peak_credit),
        }
    }

    fn was_idle(&self, schedule: Schedule, waiting_since: Time) -> bool {
        schedule.sustained + self.credit < self.ticks(waiting_since)
    }

    /// Returns how many units must be saved up before a record of `cost` units may leave. No more
    /// than the burst can ever be saved up, so a larger record waits only for a full burst. That
    /// record is still charged in full, which delays the records after it.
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
