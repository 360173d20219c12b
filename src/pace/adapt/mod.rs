//! The controller of `--adapt`, which finds the rate that a server allows from its refusals.
//!
//! A refusal starts a *pause*, in which only one try runs at a time. Such a try is a *probe*, and
//! the pause ends when a probe succeeds. A *cycle* lasts from the end of one pause to the end of
//! the next. The server was exhausted at both ends of a cycle, so the rate that it accepted in
//! between is its limit, whether it keeps a token bucket or a window.
//!
//! The next cycle starts just under that limit. As in TCP's CUBIC, the rate then levels off at the
//! limit, and climbs ever faster beyond it in case the limit has gone up. The *plateau* is the
//! part of a cycle before the rate reaches the limit, measured in successes:
//!
//! ```text
//! rate                              /|            /|
//! limit - - - - - _.----------''- -  | -  _.----'' |
//!               .'                   |  .'         |
//!               |<-plateau->|       pause
//! ```
//!
//! All rates are in tries per second. The constants were tuned in `simulation`, on other seeds than
//! its tests use.

mod cycle;
mod sporadic;

use std::time::Duration;

use self::cycle::{Cycle, Estimate};
use self::sporadic::ErrorHistory;
use super::{Rate, Time, Unit};

/// After a pause, tries resume this fraction below the server's estimated limit.
const DIP: f64 = 0.04;
/// Sets how fast the rate climbs past the server's estimated limit, to find out whether the server
/// now allows more. If the rate took 100 successes to reach the estimate, it is about 13% above the
/// estimate after 200 successes, and 104% above after 300. The excess grows as a cube.
const CLIMB: f64 = 0.13;
/// These two constants keep the rate from growing far past the server's limit before the first
/// refusal arrives. To grow by a factor of e (2.7), the rate needs at least `CLIMB_SECONDS` seconds
/// plus the time of `CLIMB_REPLIES` server replies.
const CLIMB_SECONDS: f64 = 2.0;
const CLIMB_REPLIES: f64 = 12.0;

/// The wait from a refused try to the first probe, as a multiple of the interval between tries.
const FIRST_GAP_INTERVALS: f64 = 2.5;
/// The shortest wait, in seconds, between the run's first refusal and the first probe. The user's
/// rate may be far above the server's limit, so a wait based on that rate would be too short.
const FIRST_PAUSE_GAP_SECONDS: f64 = 0.3;
/// The wait between probes doubles each time that a probe is refused, up to this maximum.
const LONGEST_GAP: Duration = Duration::from_secs(60);
/// The longest Retry-After that leaky obeys. No real server needs a longer wait, and a mistaken
/// header must not stop a named bucket for years.
pub const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(2 * 86_400);

/// If no try starts for this long although one is allowed to, leaky has probably run out of input.
/// Any further idle time is left out when the server's rate is measured.
const LULL_THRESHOLD: Duration = Duration::from_secs(10);
/// A try may start this late without delaying the next try. Otherwise the operating system's
/// wake-up delays would add up and lower the rate.
const WAKE_UP_DELAY: Duration = Duration::from_micros(200);
/// The lowest rate that the controller chooses: one try a day.
const SLOWEST: f64 = 1.0 / 86_400.0;
/// The highest rate that the controller chooses, which is more tries than any machine can start.
const FASTEST: f64 = 1e6;
/// [`Controller::record_others`] raises the rate once for each try that succeeded in another run.
/// One call raises the rate at most this many times, so that the call stays fast.
const MOST_CLIMB_STEPS: u64 = 10_000;

/// How a try ended, as far as the rate is concerned. `retry_after` is the wait that the server asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reply {
    Success,
    /// The try failed, but not because the rate was too high. Examples are a 404, a refusal that
    /// the record itself caused, and a refusal that the server's rate-limit headers explain. The
    /// try counts as accepted, so that it does not lower the estimate of the server's limit.
    Failure,
    /// The server said that tries are coming too fast, as with a 429.
    Refusal {
        retry_after: Option<Duration>,
    },
    /// The server answered 503 or 529, which may be a rate limit or a random error.
    Unavailable {
        retry_after: Option<Duration>,
    },
}

/// The `--adapt` controller for one server: lowers the rate of tries when the server refuses them,
/// and raises it again as they succeed.
///
/// The pacer enforces the rate that the user gave, and the controller can only delay tries further.
/// The controller delays nothing until the server refuses a try or [`Self::defer`] is called.
/// Callers identify a try by its start time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Controller {
    /// The controller's rate, in tries per second. It has no effect while it is above the user's
    /// rate.
    rate: f64,
    /// The earliest start of the next try, according to `rate`, the pause and any Retry-After.
    next: Time,
    /// The result of the last complete cycle, or `None` during the first cycle.
    estimate: Option<Estimate>,
    cycle: Cycle,
    pause: Option<Pause>,
    errors: ErrorHistory,
    /// No try may start before this time, because the server's headers report that a limit is used
    /// up. [`Self::defer`] sets it, and the start of a try clears it.
    deferred_until: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Pause {
    /// The time from the start of the last refused try to the next probe.
    gap: Duration,
    /// The start time of the probe that is running, if any.
    probe: Option<Time>,
}

impl Controller {
    /// Creates a controller for a server whose first try started at `started`.
    pub fn new(started: Time) -> Self {
        Self {
            rate: FASTEST,
            next: started,
            estimate: None,
            cycle: Cycle::new(started),
            pause: None,
            errors: ErrorHistory::default(),
            deferred_until: None,
        }
    }

    /// Returns the earliest time at which the next try may start. A reply can bring it forward.
    pub fn deadline(&self) -> Time {
        let mut deadline = self.next.max(self.deferred_until.unwrap_or(Time::LONG_AGO));
        if let Some(Pause { probe: Some(started), .. }) = self.pause {
            // The running probe may hang, so the wait for its reply is limited.
            deadline = deadline.max(started + LONGEST_GAP);
        }
        deadline
    }

    /// Notes that a try starts at `now`.
    pub fn charge(&mut self, now: Time) {
        let lull = self.end_lull(now);
        match &mut self.pause {
            Some(pause) => pause.probe = Some(now),
            None => self.cycle.lulls += lull,
        }
        self.next = self.next.max(now - WAKE_UP_DELAY) + interval(self.rate);
    }

    /// Starts a *deferral*: no try starts before `until`, but the rate is not lowered. Each call
    /// replaces the previous deferral, so a time in the past lifts it.
    pub fn defer(&mut self, until: Time) {
        self.deferred_until = Some(until);
    }

    /// Records the server's `reply` to the try that began at `started`, and adjusts the rate.
    /// `ceiling` is the rate that the user gave.
    /// Returns whether the reply ends a pause.
    pub fn record_outcome(
        &mut self,
        reply: Reply,
        started: Time,
        now: Time,
        ceiling: Rate,
    ) -> bool {
        let ceiling = per_second(ceiling);
        match reply {
            Reply::Success if self.is_probe(started) => {
                self.resume(started, now, ceiling);
                return true;
            }
            Reply::Success | Reply::Failure => {
                self.cycle.accepted += 1;
                self.errors.record_accepted();
                let is_probe = self.is_probe(started);
                match &mut self.pause {
                    Some(pause) if is_probe => pause.probe = None,
                    None if reply == Reply::Success => self.climb(now.since(started)),
                    _ => {}
                }
            }
            Reply::Refusal { retry_after } | Reply::Unavailable { retry_after } => {
                let wait = retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER);
                // Do not slow down for a try that began before the current cycle. That try ran at
                // the old rate, which has already been lowered.
                if started >= self.cycle.start && self.count_refusal(reply, started) {
                    self.back_off(started, now, wait, ceiling);
                }
                self.next = self.next.max(now + wait);
            }
        }
        self.cycle.latest = self.cycle.latest.max(started);
        false
    }

    /// Notes that a try starts at `now` without being paced by this controller, as when a named
    /// bucket paces the try. The controller then does not mistake the time for a lack of input.
    pub fn note_activity(&mut self, now: Time) {
        let lull = self.end_lull(now);
        self.cycle.lulls += lull;
        self.next = self.next.max(now);
    }

    /// Notes that other runs on the same named bucket have had `tries` tries accepted. Each
    /// counts as a success that took `reply_time`.
    pub fn record_others(&mut self, tries: u64, reply_time: Duration, now: Time) {
        if self.is_paused() {
            self.cycle.accepted += tries;
            return;
        }
        self.cycle.lulls += now.since(self.next + LULL_THRESHOLD);
        self.next = self.next.max(now);
        self.cycle.latest = now;
        let steps = if self.estimate.is_some() { tries.min(MOST_CLIMB_STEPS) } else { 0 };
        for _ in 0..steps {
            self.cycle.accepted += 1;
            self.climb(reply_time);
        }
        self.cycle.accepted += tries - steps;
    }

    /// Ends any pause and continues at `rate`, because another run on the same named bucket has had
    /// a successful probe and chosen that rate.
    pub fn resume_at(&mut self, rate: Rate, now: Time) {
        let rate = per_second(rate);
        // The other run saw the refusals, and this run may have seen none. Assume the smallest
        // possible pause: one refusal, and the shortest wait before a probe.
        self.cycle.refused = self.cycle.refused.max(1);
        let shortest_gap = interval(rate).mul_f64(FIRST_GAP_INTERVALS);
        self.cycle.latest = self.cycle.latest.min(now - shortest_gap);
        let measured = self.cycle.estimate(self.estimate, self.rate, now).measured;
        let limit = rate / (1.0 - DIP);
        self.start_cycle(self.cycle.estimate_with_limit(measured, limit, self.estimate, now), now);
        self.next = now;
    }

    /// Returns the controller's current rate, or `None` if that is not below `ceiling`.
    pub fn rate(&self, ceiling: Rate) -> Option<Rate> {
        let rate = Rate::new(Unit::Records, 1, interval(self.rate).as_nanos()).ok();
        rate.filter(|_| self.rate < per_second(ceiling))
    }

    /// Returns whether a refusal has paused the tries, so that only probes may start.
    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    /// Returns the end of the [deferral](Self::defer) that is in force at `now`, if any.
    pub fn deferred_until(&self, now: Time) -> Option<Time> {
        self.deferred_until.filter(|&until| until > now)
    }

    /// Returns whether the controller has learnt anything about the server. If it has not, the
    /// caller can drop the controller and create a new one later.
    pub fn is_worth_keeping(&self) -> bool {
        self.is_paused()
            || self.estimate.is_some()
            || self.cycle.had_sporadic_error
            || self.deferred_until.is_some()
    }

    /// Returns when the next probe is due, if the controller is paused and no probe is running.
    pub fn next_probe(&self) -> Option<Time> {
        self.pause.filter(|pause| pause.probe.is_none()).map(|_| self.deadline())
    }

    /// Returns the time after which, if no try starts, the controller is stale and can be dropped.
    pub fn forgettable_at(&self) -> Time {
        self.deadline() + LONGEST_GAP * 10
    }

    fn is_probe(&self, started: Time) -> bool {
        self.pause.and_then(|pause| pause.probe).is_some_and(|probe| started >= probe)
    }

    /// Ends any deferral, because a try starts at `now`. Returns how long leaky was idle by its own
    /// choice before the try, so that the estimate of the server's limit can leave that time out.
    /// After a deferral, all the idle time counts. Otherwise only the part beyond
    /// [`LULL_THRESHOLD`] counts.
    fn end_lull(&mut self, now: Time) -> Duration {
        match self.deferred_until.take() {
            Some(_) => now.since(self.next),
            None => now.since(self.next + LULL_THRESHOLD),
        }
    }

    /// Adds a refused try to the cycle's counts, and returns whether to start or prolong a pause.
    fn count_refusal(&mut self, reply: Reply, started: Time) -> bool {
        if self.is_paused() || matches!(reply, Reply::Refusal { .. }) {
            self.cycle.refused += 1;
            return !self.is_paused() || self.is_probe(started);
        }
        let is_above_limit = self.estimate.is_none_or(|estimate| self.rate > estimate.limit);
        let has_retry_after = matches!(reply, Reply::Unavailable { retry_after: Some(_) });
        let refusals = self.errors.record_error(&self.cycle, is_above_limit, has_retry_after);
        self.cycle.refused += refusals.unwrap_or(0);
        self.cycle.had_sporadic_error |= refusals.is_none();
        refusals.is_some()
    }

    /// Starts a pause, or doubles the time between probes if the controller is already paused.
    /// `wait` is the server's Retry-After, or zero if the server sent none. A Retry-After overrides
    /// the controller's own time for the next probe.
    fn back_off(&mut self, started: Time, now: Time, wait: Duration, ceiling: f64) {
        let gap = match self.pause {
            Some(pause) => pause.gap * 2,
            None => {
                let least = if self.estimate.is_none() { FIRST_PAUSE_GAP_SECONDS } else { 0.0 };
                let seconds = (FIRST_GAP_INTERVALS / self.rate.min(ceiling)).max(least);
                Duration::from_secs_f64(seconds).max(now.since(started))
            }
        };
        let gap = gap.min(LONGEST_GAP);
        self.pause = Some(Pause { gap, probe: None });
        if wait.is_zero() {
            self.next = self.next.max(started + gap);
        }
    }

    /// Raises the rate by one step along the cubic curve, for a success that took `reply_time`.
    fn climb(&mut self, reply_time: Duration) {
        let Some(Estimate { plateau, .. }) = self.estimate else { return };
        // The rate rises slowly near the server's estimated limit, and faster further from it. `x`
        // measures the cycle's progress: -1 at the start, and 0 when the rate reaches the estimate
        // after `plateau` successes. `step` is the fraction by which one success raises the rate
        // along the curve `limit * (1 + height * x^3)`.
        let x = self.cycle.accepted as f64 / plateau - 1.0;
        let height = if x < 0.0 { DIP } else { CLIMB };
        let step = 3.0 * height * x.powi(2) / plateau;
        let growth_seconds = CLIMB_SECONDS + CLIMB_REPLIES * reply_time.as_secs_f64();
        let steepest = (1.0 / (self.rate * growth_seconds)).min(0.5);
        self.rate = (self.rate * (1.0 + step.min(steepest))).min(FASTEST);
    }

    /// Ends the pause and the cycle, because the probe that began at `started` has succeeded.
    fn resume(&mut self, started: Time, now: Time, ceiling: f64) {
        let estimate = self.cycle.estimate(self.estimate, self.rate.min(ceiling), now);
        self.start_cycle(estimate, now);
        self.next = self.next.max(started + interval(self.rate));
    }

    fn start_cycle(&mut self, estimate: Estimate, now: Time) {
        self.rate = (estimate.limit * (1.0 - DIP)).max(SLOWEST);
        self.estimate = Some(estimate);
        self.cycle = Cycle::new(now);
        self.pause = None;
    }
}

/// Returns an error message if `wait`, which the server asked for, exceeds [`LONGEST_RETRY_AFTER`].
/// The run then halts instead of waiting.
pub fn excessive_wait(wait: Duration) -> Option<String> {
    let days = wait.as_secs() / 86_400;
    (wait > LONGEST_RETRY_AFTER).then(|| {
        format!("the server asks for a wait of {days} days or more, so no more jobs are started")
    })
}

fn interval(rate: f64) -> Duration {
    Duration::from_secs_f64(1.0 / rate)
}

/// Converts `rate` to tries per second. A rate in bytes does not limit tries, so it gives [`FASTEST`].
fn per_second(rate: Rate) -> f64 {
    match rate.unit() {
        Unit::Records => (rate.amount as f64 * 1e9 / rate.period_ns as f64).min(FASTEST),
        Unit::Bytes => FASTEST,
    }
}

#[cfg(test)]
mod server;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
