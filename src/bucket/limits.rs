//! What has been used of the rates and quotas, and how many records the rest is good for.

use std::time::Duration;

use anyhow::Result;

use super::BucketSettings;
use crate::input::{Allowance, QuotaRule, Segment, Size};
use crate::pace::{
    Controller, Cost, Costs, Demand, Grant, Limit, MAX_AMOUNT, Obstacle, Pacer, Quota, Reply,
    Schedule, Time, Unit, Usage,
};

/// What one key, or the whole run, has used of its rate. The rate itself is a [`Pacer`], which all
/// keys share.
pub struct Account {
    schedule: Schedule,
    /// Under `--adapt`, from the first try on.
    controller: Option<Box<Controller>>,
    pub was_charged_this_turn: bool,
}

impl Account {
    pub const UNUSED: Self =
        Self { schedule: Schedule::UNUSED, controller: None, was_charged_this_turn: false };

    /// How many units may leave at `now`, if records have been waiting from `since` on.
    #[inline]
    pub fn units(&self, pacer: &Pacer, since: Time, now: Time) -> u64 {
        let units = match pacer.rate().is_unlimited() {
            true => u64::MAX,
            false => pacer.allowance(self.schedule, since, now),
        };
        match &self.controller {
            Some(controller) if controller.deadline() > now => 0,
            Some(controller) if controller.is_paused() || self.adapted(pacer).is_some() => {
                if pacer.rate().unit() == Unit::Records { units.min(1) } else { units }
            }
            _ => units,
        }
    }

    /// The leading records of `segment` that may leave at `now`.
    #[inline(always)]
    pub fn allows(&self, pacer: &Pacer, segment: &Segment, since: Time, now: Time) -> Size {
        if segment.size().records > 1 || self.controller.is_some() {
            return segment.allowed(allowance(self.units(pacer, since, now), pacer));
        }
        // One record needs only a yes or a no, which takes no division.
        let cost = segment.size().get(pacer.rate().unit());
        if pacer.is_due(self.schedule, cost, since, now) { segment.size() } else { Size::ZERO }
    }

    pub fn deadline(&self, pacer: &Pacer, demand: Demand, now: Time) -> Time {
        let by_rate = pacer.deadline(self.schedule, demand, now);
        self.controller.as_ref().map_or(by_rate, |controller| controller.deadline().max(by_rate))
    }

    #[inline]
    pub fn charge(&mut self, pacer: &Pacer, units: u64, since: Time, now: Time) {
        if !pacer.rate().is_unlimited() {
            pacer.charge(&mut self.schedule, units, since, now);
        }
        self.was_charged_this_turn = true;
    }

    /// Under `--adapt`, records that a try starts at `now`.
    pub fn charge_try(&mut self, now: Time) {
        self.controller.get_or_insert_with(|| Box::new(Controller::new(now))).charge(now);
    }

    /// Records how the try that `started` then ended. Returns whether that has ended a pause.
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

    /// Ends the turn, which really left this much later than it was charged.
    pub fn left_late(&mut self, pacer: &Pacer, by: Duration) {
        if std::mem::take(&mut self.was_charged_this_turn) {
            pacer.left_late(&mut self.schedule, by);
        }
    }

    pub fn skip_interval(&mut self, pacer: &Pacer, now: Time) {
        pacer.skip_interval(&mut self.schedule, now);
    }

    /// The slower pacer that `--adapt` has found, if it has. It counts tries, and so records.
    #[inline]
    pub fn adapted(&self, pacer: &Pacer) -> Option<Pacer> {
        let rate = self.controller.as_ref()?.rate(pacer.rate())?;
        Some(pacer.at(rate))
    }

    pub fn refusal(&self) -> Option<Obstacle> {
        let until = self.controller.as_ref()?.next_probe()?;
        Some(Obstacle::Refused { until })
    }

    /// From when on it is as good as unused.
    pub fn forgettable_at(&self, pacer: &Pacer) -> Time {
        match &self.controller {
            Some(controller) if controller.was_refused() => {
                controller.forgettable_at().max(pacer.forgettable_at(self.schedule))
            }
            _ => pacer.forgettable_at(self.schedule),
        }
    }
}

/// The overall limit of a run that shares it with no other.
pub struct LocalLimit {
    pacer: Pacer,
    adapts: bool,
    account: Account,
    quotas: Vec<(Quota, Usage)>,
    charged_at: Time,
}

impl LocalLimit {
    pub fn new(settings: &BucketSettings) -> Self {
        Self {
            pacer: settings.overall,
            adapts: settings.adapts && !settings.has_keys(),
            account: Account::UNUSED,
            quotas: settings.quotas.iter().map(|rule| (rule.quota, Usage::default())).collect(),
            charged_at: Time::LONG_AGO,
        }
    }

    /// When `costs` fit all quotas, and the index of the one that they fit last.
    fn quota_deadline(&self, costs: &Costs) -> Option<(Time, usize)> {
        let quotas = self.quotas.iter().enumerate();
        quotas.map(|(index, (quota, usage))| (quota.deadline(usage, costs.0[index]), index)).max()
    }
}

impl Limit for LocalLimit {
    fn pacer(&self) -> Pacer {
        let counts_records = self.pacer.rate().unit() == Unit::Records;
        self.account.adapted(&self.pacer).filter(|_| counts_records).unwrap_or(self.pacer)
    }

    fn deadline(&mut self, demand: Demand, _: u64, costs: &Costs, now: Time) -> Result<Time> {
        let by_rate = self.account.deadline(&self.pacer, demand, now);
        Ok(self.quota_deadline(costs).map_or(by_rate, |(by_quotas, _)| by_quotas.max(by_rate)))
    }

    fn obstacle(&self, costs: &Costs, now: Time) -> Option<Obstacle> {
        match self.quota_deadline(costs) {
            Some((until, index)) if until > now => Some(Obstacle::Quota { index, until }),
            _ => self.account.refusal(),
        }
    }

    fn grant(&self, since: Time, now: Time) -> Grant {
        let mut quotas = Costs::default();
        for (room, (quota, usage)) in quotas.0.iter_mut().zip(&self.quotas) {
            *room = quota.room(usage, now);
        }
        Grant { units: self.account.units(&self.pacer, since, now), quotas }
    }

    fn charge(&mut self, units: u64, costs: &Costs, since: Time, now: Time) {
        self.account.charge(&self.pacer, units, since, now);
        if self.adapts {
            self.account.charge_try(now);
        }
        for ((quota, usage), cost) in self.quotas.iter_mut().zip(costs.0) {
            quota.charge(usage, cost, now, now);
        }
        self.charged_at = now;
    }

    fn left_late(&mut self, by: Duration) {
        if self.account.was_charged_this_turn {
            for (_, usage) in &mut self.quotas {
                usage.left_late(self.charged_at, by);
            }
        }
        self.account.left_late(&self.pacer, by);
    }

    fn skip_interval(&mut self, now: Time) {
        self.account.skip_interval(&self.pacer, now);
    }

    fn record_outcome(&mut self, reply: Reply, started: Time, now: Time) -> bool {
        self.account.record_outcome(&self.pacer, reply, started, now)
    }
}

/// What so many `units` of `pacer` are good for. Under a byte rate, a record may run over if all of
/// the burst is there for it.
#[inline]
pub fn allowance(units: u64, pacer: &Pacer) -> Allowance {
    match pacer.rate().unit() {
        Unit::Records => Allowance::records(units),
        Unit::Bytes => Allowance {
            limit: Size::at_most(units, Unit::Bytes),
            starts_before: units.saturating_sub(pacer.burst() - 1),
        },
    }
}

/// What records of this `size`, whose fields add up to `fields`, use of each quota.
pub fn quota_costs(rules: &[QuotaRule], size: Size, mut fields: Costs) -> Costs {
    for (cost, rule) in fields.0.iter_mut().zip(rules) {
        if let Some(unit) = rule.unit() {
            *cost = Cost::whole(size.get(unit));
        }
    }
    fields
}

/// A [`Grant`] in terms of records, and how much of it has been spent.
pub struct Budget {
    rate: Allowance,
    /// What is left of the quotas on records and bytes.
    quotas: Size,
    /// What was left of each quota at first. Only those on fields are looked at.
    fields: Costs,
    pub spent: Size,
    pub spent_on_fields: Costs,
}

impl Budget {
    pub fn new(grant: Grant, pacer: &Pacer, rules: &[QuotaRule]) -> Self {
        let mut quotas = Size::UNLIMITED;
        for (rule, room) in rules.iter().zip(grant.quotas.0) {
            if let Some(unit) = rule.unit() {
                quotas = quotas.min(Size::at_most(room.floor(), unit));
            }
        }
        let (rate, fields) = (allowance(grant.units, pacer), grant.quotas);
        Self { rate, quotas, fields, spent: Size::ZERO, spent_on_fields: Costs::default() }
    }

    /// The leading records of `segment` that fit.
    #[inline(always)]
    pub fn allows(&self, segment: &Segment) -> Size {
        for (index, &cost) in segment.costs().iter().enumerate() {
            if self.spent_on_fields.0[index] + cost > self.fields.0[index] {
                return Size::ZERO;
            }
        }
        let by_rate = segment.allowed(self.rate);
        match by_rate.within(self.quotas) {
            true => by_rate,
            false => segment.allowed(Allowance::exactly(self.quotas)),
        }
    }

    /// Spends it on the leading records of `segment` that have this `size`.
    #[inline]
    pub fn spend(&mut self, segment: &Segment, size: Size) {
        self.rate = self.rate.after(size);
        self.quotas -= size;
        self.spent += size;
        self.spent_on_fields += segment.costs();
    }

    /// How many records fit whatever their lengths and costs.
    pub fn certain_records(&self) -> u64 {
        let limit = self.rate.limit.min(self.quotas);
        let counts_only_records =
            limit.bytes > MAX_AMOUNT && self.spent_on_fields == Costs::default();
        if counts_only_records { limit.records } else { 0 }
    }

    /// About how much fits, of records that are like so many whose fields add up to `fields`.
    pub fn estimate(&self, records: u64, fields: &Costs) -> Allowance {
        let mut limit = self.rate.limit.min(self.quotas);
        for (room, sum) in self.fields.0.iter().zip(fields.0).filter(|(_, sum)| *sum > Cost::ZERO) {
            limit.records = limit.records.min(room.times(records).how_many(sum));
        }
        let has_byte_quota = self.quotas.bytes < u64::MAX;
        let starts_before = match has_byte_quota {
            true => self.rate.starts_before.min(self.quotas.bytes.min(1)),
            false => self.rate.starts_before,
        };
        Allowance { limit, starts_before }
    }
}
