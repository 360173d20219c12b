//! Tracks how much of a rate has been used, by one key or by the whole run.

use std::time::Duration;

use super::budget::allowance;
use crate::input::{Segment, Size};
use crate::pace::{Controller, Demand, Obstacle, Pacer, Reply, Schedule, Time, Unit};

/// Tracks how much of a rate has been used, by one key or by the whole run. The rate itself is not
/// stored here. Each method takes the rate as a [`Pacer`], so that millions of keys can share one
/// copy.
pub struct Account {
    schedule: Schedule,
    /// The `--adapt` controller, which is created when the first try starts.
    controller: Option<Box<Controller>>,
    /// Whether the current turn has charged this account. The flag is cleared when the turn
    /// finishes.
    pub was_charged_this_turn: bool,
}

impl Account {
    pub const UNUSED: Self =
        Self { schedule: Schedule::UNUSED, controller: None, was_charged_this_turn: false };

    /// Returns how many units (records or bytes) the rate lets leave at `now`. `waiting_since` is
    /// the time at which the records began to wait.
    #[inline]
    pub fn units(&self, pacer: &Pacer, waiting_since: Time, now: Time) -> u64 {
        let units = match pacer.rate().is_unlimited() {
            true => u64::MAX,
            false => pacer.allowance(self.schedule, waiting_since, now),
        };
        match &self.controller {
            Some(controller) if controller.deadline() > now => 0,
            // After the server has refused a try, `--adapt` starts tries one at a time, even if
            // `--burst` would allow several at once.
            Some(controller) if controller.is_paused() || self.adapted(pacer).is_some() => {
                if pacer.rate().unit() == Unit::Records { units.min(1) } else { units }
            }
            _ => units,
        }
    }

    /// Returns the size of the leading records of `segment` that may leave at `now`.
    #[inline(always)]
    pub fn allows(&self, pacer: &Pacer, segment: &Segment, waiting_since: Time, now: Time) -> Size {
        if segment.size().records > 1 || self.controller.is_some() {
            return segment.allowed(allowance(self.units(pacer, waiting_since, now), pacer));
        }
        // Computing how many records may leave takes a slow division. A single record needs only a
        // yes or a no, which `Pacer::is_due` finds without dividing.
        let cost = segment.size().get(pacer.rate().unit());
        if pacer.is_due(self.schedule, cost, waiting_since, now) {
            segment.size()
        } else {
            Size::ZERO
        }
    }

    /// Returns the time at which both the rate and `--adapt` let the next record leave.
    pub fn deadline(&self, pacer: &Pacer, demand: Demand, now: Time) -> Time {
        let by_rate = pacer.deadline(self.schedule, demand, now);
        self.controller.as_ref().map_or(by_rate, |controller| controller.deadline().max(by_rate))
    }

    /// Notes that `units` records or bytes left at `now`, which delays the next turn.
    /// `waiting_since` is the time at which the records began to wait.
    #[inline]
    pub fn charge(&mut self, pacer: &Pacer, units: u64, waiting_since: Time, now: Time) {
        if !pacer.rate().is_unlimited() {
            pacer.charge(&mut self.schedule, units, waiting_since, now);
        }
        self.was_charged_this_turn = true;
    }

    /// Tells the `--adapt` controller that a try starts at `now`.
    pub fn charge_try(&mut self, now: Time) {
        self.controller.get_or_insert_with(|| Box::new(Controller::new(now))).charge(now);
    }

    /// Tells the `--adapt` controller how the server replied to the try that started at `started`.
    /// Returns whether the reply ends a pause.
    pub fn record_outcome(
        &mut self,
        pacer: &Pacer,
        reply: Reply,
        started: Time,
        now: Time,
    ) -> bool {
        let controller = self.controller.get_or_insert_with(|| Box::new(Controller::new(started)));
        controller.record_outcome(reply, started, now, pacer.rate())
    }

    /// Tells the rate that the turn's write completed `delay` after the turn was charged, so that a
    /// slow write is not followed too closely by the next write. Does nothing unless the current
    /// turn charged this account.
    pub fn left_late(&mut self, pacer: &Pacer, delay: Duration) {
        if std::mem::take(&mut self.was_charged_this_turn) {
            pacer.left_late(&mut self.schedule, delay);
        }
    }

    /// Prevents any record from leaving for one interval of the rate, starting at `now`.
    pub fn skip_interval(&mut self, pacer: &Pacer, now: Time) {
        pacer.skip_interval(&mut self.schedule, now);
    }

    /// Returns a pacer for the lower rate that `--adapt` has found, or `None` if the rate has not
    /// been lowered. The adapted rate counts tries, so its unit is always records.
    #[inline]
    pub fn adapted(&self, pacer: &Pacer) -> Option<Pacer> {
        let rate = self.controller.as_ref()?.rate(pacer.rate())?;
        Some(pacer.at(rate))
    }

    /// Tells the `--adapt` controller to let no try start before `until`.
    pub fn defer(&mut self, until: Time, now: Time) {
        self.controller.get_or_insert_with(|| Box::new(Controller::new(now))).defer(until);
    }

    /// Returns why `--adapt` is holding back all tries, or `None` if it is not. Either the server
    /// has refused a try, or the server has reported that its own rate limit is used up.
    pub fn obstacle(&self, now: Time) -> Option<Obstacle> {
        let controller = self.controller.as_ref()?;
        let pause = controller.next_probe().map(|until| Obstacle::Refused { until });
        pause.or(controller.deferred_until(now).map(|until| Obstacle::Reported { until }))
    }

    /// Returns the time at which this account can be deleted, because its past charges no longer
    /// delay any record.
    pub fn forgettable_at(&self, pacer: &Pacer) -> Time {
        match &self.controller {
            Some(controller) if controller.is_worth_keeping() => {
                controller.forgettable_at().max(pacer.forgettable_at(self.schedule))
            }
            _ => pacer.forgettable_at(self.schedule),
        }
    }
}
