//! Shares the state of `--adapt` between the runs of a named bucket.
//!
//! Each run has its own controller, which is also told about the other runs' accepted tries, and so
//! estimates the rate of all runs together. When the server refuses a try, that run announces a
//! *pause*. The other runs wait while the refused run sends *probes*: single tries that test
//! whether the server accepts again. When a probe succeeds, the run publishes the rate that it has
//! found, and all runs start a new *cycle* at that rate.

use std::time::Duration;

use super::clock::StoreClock;
use super::request::{AdaptPause, Adapted, RunId};
use crate::pace::{Controller, LONGEST_RETRY_AFTER, Rate, Reply, Time, Unit};

/// When the server refuses a run's try, that run tells the other runs to pause. The pause lasts
/// this long past the time of the run's next probe. The run can then start the probe and extend the
/// pause before any other run resumes.
const TIME_TO_PROBE: Duration = Duration::from_secs(1);

/// One run's `--adapt` controller, together with the state that keeps it in step with the
/// controllers of the other runs.
pub struct SharedController {
    run: RunId,
    /// The run's rate controller, or `None` until some run of the bucket has made a try.
    controller: Option<Controller>,
    /// The number of `--adapt` pauses that have ended, as far as this run knows.
    cycle: u64,
    /// Whether this run is responsible for probing in the current pause, because its own try was
    /// refused or it has already sent a probe.
    is_probing: bool,
    /// The local time before which the server's Retry-After headers forbid this run to try again.
    retry_at: Time,
    /// The number of this run's accepted tries that have been reported to the store.
    reported: u64,
    /// The number of this run's accepted tries that have not been reported to the store yet.
    unreported: u64,
    /// The number of other runs' tries that the server has accepted, as last read from the ledger.
    /// `None` until the first read. That read only sets the baseline, so tries from before this run
    /// started are ignored.
    accepted_by_others: Option<u64>,
    /// How long this run's latest accepted try took. Other runs' tries are assumed to take as long.
    reply_time: Duration,
    /// Whether a pause has started, changed or ended, which the other runs must learn at once.
    pub has_urgent_report: bool,
}

impl SharedController {
    pub fn new(run: RunId) -> Self {
        Self {
            run,
            controller: None,
            cycle: 0,
            is_probing: false,
            retry_at: Time::LONG_AGO,
            reported: 0,
            unreported: 0,
            accepted_by_others: None,
            reply_time: Duration::ZERO,
            has_urgent_report: false,
        }
    }

    pub fn is_paused(&self) -> bool {
        self.controller.is_some_and(|controller| controller.is_paused())
    }

    /// Returns the earliest time at which the controller and any Retry-After allow the next try.
    /// The try also needs a lease.
    pub fn deadline(&self) -> Time {
        self.controller.map_or(self.retry_at, |it| it.deadline().max(self.retry_at))
    }

    pub fn rate(&self) -> Option<Rate> {
        self.controller?.rate(Rate::unlimited(Unit::Records))
    }

    pub fn next_probe(&self) -> Option<Time> {
        self.controller?.next_probe()
    }

    /// Lets no try of this run start before `until`. The other runs are not told.
    pub fn defer(&mut self, until: Time, now: Time) {
        self.controller.get_or_insert(Controller::new(now)).defer(until);
    }

    pub fn deferred_until(&self, now: Time) -> Option<Time> {
        self.controller?.deferred_until(now)
    }

    /// Notes that a try starts at `now`.
    ///
    /// The ledger normally enforces the `--adapt` rate for all runs together, by granting fewer
    /// leases. But if `max_rate` counts bytes, the leases count bytes and not tries. Each run's
    /// controller then enforces the `--adapt` rate for that run alone.
    pub fn charge(&mut self, max_rate: Rate, now: Time) {
        let controller = self.controller.get_or_insert(Controller::new(now));
        if controller.is_paused() {
            self.is_probing = true;
            self.has_urgent_report = true;
        }
        if controller.is_paused() || max_rate.unit() == Unit::Bytes {
            controller.charge(now);
        } else {
            controller.note_activity(now);
        }
    }

    /// Records the server's `reply` to the try that began at `started`. Returns whether the reply
    /// ends a pause.
    pub fn record_outcome(
        &mut self,
        reply: Reply,
        started: Time,
        max_rate: Rate,
        now: Time,
    ) -> bool {
        let controller = self.controller.get_or_insert(Controller::new(started));
        let was_paused = controller.is_paused();
        controller.record_outcome(reply, started, now, max_rate);
        match reply {
            Reply::Refusal { retry_after } | Reply::Unavailable { retry_after } => {
                self.is_probing |= controller.is_paused() && !was_paused;
                if let Some(wait) = retry_after {
                    self.retry_at = self.retry_at.max(now + wait.min(LONGEST_RETRY_AFTER));
                }
                self.has_urgent_report = true;
            }
            _ => {
                self.reply_time = now.since(started);
                self.unreported += 1;
            }
        }
        let has_resumed = was_paused && !controller.is_paused();
        self.has_urgent_report |= self.is_probing;
        if has_resumed {
            self.cycle += 1;
            self.is_probing = false;
        }
        has_resumed
    }

    /// Returns the number of this run's tries that the server has accepted since the last call.
    pub fn take_accepted(&mut self) -> u64 {
        self.reported += self.unreported;
        std::mem::take(&mut self.unreported)
    }

    /// Returns this run's rate, cycle and pause, to be sent to the ledger in the next request.
    pub fn report(&mut self, clock: StoreClock, now: Time) -> Adapted {
        self.has_urgent_report = false;
        let probe_at = if self.is_probing { self.deadline() + TIME_TO_PROBE } else { now };
        let until = clock.to_store_time(probe_at.max(self.retry_at));
        let has_probe = self.is_paused() && self.next_probe().is_none();
        Adapted {
            cycle: self.cycle,
            rate: self.rate(),
            pause: (until > clock.to_store_time(now)).then_some(AdaptPause {
                run: self.run,
                until,
                has_probe,
            }),
        }
    }

    /// Updates this run's controller from the ledger. `shared` is the ledger's `--adapt` state, and
    /// `accepted` is the number of tries that the server has accepted from all runs together.
    pub fn follow(&mut self, shared: Adapted, accepted: u64, max_rate: Rate, now: Time) {
        let others = accepted.saturating_sub(self.reported);
        let known = self.accepted_by_others.unwrap_or(others);
        self.accepted_by_others = Some(known.max(others));
        if others > known && max_rate.unit() == Unit::Records {
            let controller = self.controller.get_or_insert(Controller::new(now));
            controller.record_others(others - known, self.reply_time, now);
        }
        if shared.cycle > self.cycle {
            self.cycle = shared.cycle;
            self.is_probing = false;
            match shared.rate {
                Some(rate) => {
                    self.controller.get_or_insert(Controller::new(now)).resume_at(rate, now);
                }
                None => (self.controller, self.retry_at) = (None, Time::LONG_AGO),
            }
        }
        // When another run announces a pause, pause this run's controller too. If the other run is
        // killed, this run then takes over the probing.
        let is_refused = shared.pause.is_some_and(|pause| pause.run != self.run);
        if is_refused && shared.cycle == self.cycle && !self.is_paused() {
            let controller = self.controller.get_or_insert(Controller::new(now));
            controller.record_outcome(Reply::Refusal { retry_after: None }, now, now, max_rate);
        }
    }
}
