//! Tracks how much of a rate has been used, by one key or by the whole run.

use std::time::Duration;

use super::budget::allowance;
use crate::input::{Segment, Size};
use crate::pace::{Controller, Demand, Obstacle, Pacer, Reply, Schedule, Time, Unit};

/// How much of its rate one key, or the whole run, has used. The rate itself is a [`Pacer`], which
/// is passed to each method so that millions of accounts can share it.
pub struct Account {
    schedule: Schedule,
    /// The `--adapt` controller, which is created when the first try starts.
    controller: Option<Box<Controller>>,
    /// Whether the turn in progress has charged this account. [`Self::left_late`] clears the flag.
    pub was_charged_this_turn: bool,
}

impl Account {
    pub const UNUSED: Self =
        Self { schedule: Schedule::UNUSED, controller: None, was_charged_this_turn: false };

    /// Returns how many units (records or bytes) may leave at `now`, given that records have been
    /// waiting from the time `since`.
    #[inline]
    pub fn units(&self, pacer: &Pacer, since: Time, now: Time) -> u64 {
        let units = match pacer.rate().is_unlimited() {
            true => u64::MAX,
            false => pacer.allowance(self.schedule, since, now),
        };
        match &self.controller {
            Some(controller) if controller.deadline() > now => 0,
            // While `--adapt` sets the pace, tries start one at a time, whatever the burst.
            Some(controller) if controller.is_paused() || self.adapted(pacer).is_some() => {
                if pacer.rate().unit() == Unit::Records { units.min(1) } else { units }
            }
            _ => units,
        }
    }

    /// Returns the size of the leading records of `segment` that may leave at `now`.
    #[inline(always)]
    pub fn allows(&self, pacer: &Pacer, segment: &Segment, since: Time, now: Time) -> Size {
        if segment.size().records > 1 || self.controller.is_some() {
            return segment.allowed(allowance(self.units(pacer, since, now), pacer));
        }
        // For a single record, `Pacer::is_due` gives the answer without the slow division that
        // counting the allowed units needs.
        let cost = segment.size().get(pacer.rate().unit());
        if pacer.is_due(self.schedule, cost, since, now) { segment.size() } else { Size::ZERO }
    }

    /// Returns the time at which both the rate and `--adapt` let the next record leave.
    pub fn deadline(&self, pacer: &Pacer, demand: Demand, now: Time) -> Time {
        let by_rate = pacer.deadline(self.schedule, demand, now);
        self.controller.as_ref().map_or(by_rate, |controller| controller.deadline().max(by_rate))
    }

    /// Charges the account with `units` that left at `now`, having waited from the time `since`.
    #[inline]
    pub fn charge(&mut self, pacer: &Pacer, units: u64, since: Time, now: Time) {
        if !pacer.rate().is_unlimited() {
            pacer.charge(&mut self.schedule, units, since, now);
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
        controller.record_outcome(reply, started, now, pacer.rate());
        controller.has_just_resumed()
    }

    /// Finishes the current turn, whose records left later than they were charged, by the duration
    /// `by`. Does nothing if the turn did not charge this account.
    pub fn left_late(&mut self, pacer: &Pacer, by: Duration) {
        if std::mem::take(&mut self.was_charged_this_turn) {
            pacer.left_late(&mut self.schedule, by);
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

    /// Returns the pause or the deferral that the server's replies have caused, if one is in force.
    pub fn obstacle(&self, now: Time) -> Option<Obstacle> {
        let controller = self.controller.as_ref()?;
        let pause = controller.next_probe().map(|until| Obstacle::Refused { until });
        pause.or(controller.deferred_until(now).map(|until| Obstacle::Reported { until }))
    }

    /// Returns the time from which this account behaves like an unused one, and can be deleted.
    pub fn forgettable_at(&self, pacer: &Pacer) -> Time {
        match &self.controller {
            Some(controller) if controller.is_worth_keeping() => {
                controller.forgettable_at().max(pacer.forgettable_at(self.schedule))
            }
            _ => pacer.forgettable_at(self.schedule),
        }
    }
}
