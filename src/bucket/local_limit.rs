//! The overall limit of a run without `--name`, whose rate and quotas no other run shares.

use std::time::Duration;

use anyhow::Result;

use super::account::Account;
use super::settings::BucketSettings;
use crate::pace::{
    Backlog, Costs, Demand, Grant, Limit, Obstacle, Pacer, Quota, Reply, Time, Unit, Usage,
};

pub struct LocalLimit {
    pacer: Pacer,
    /// Whether `--adapt` adjusts this limit's rate.
    adapts: bool,
    account: Account,
    quotas: Vec<(Quota, Usage)>,
    /// The time at which the latest turn was charged to this limit.
    charged_at: Time,
}

impl LocalLimit {
    pub fn new(settings: &BucketSettings) -> Self {
        Self {
            pacer: settings.overall,
            adapts: settings.adapts_overall_rate(),
            account: Account::UNUSED,
            quotas: settings.quotas.iter().map(|rule| (rule.quota, Usage::default())).collect(),
            charged_at: Time::LONG_AGO,
        }
    }

    /// Returns the earliest time at which every quota has room for `costs`, and the index of the
    /// quota that is the last to have room. Returns `None` if there are no quotas.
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

    fn deadline(&mut self, demand: Demand, _: Backlog, costs: &Costs, now: Time) -> Result<Time> {
        let by_rate = self.account.deadline(&self.pacer, demand, now);
        Ok(self.quota_deadline(costs).map_or(by_rate, |(by_quotas, _)| by_quotas.max(by_rate)))
    }

    fn obstacle(&self, costs: &Costs, now: Time) -> Option<Obstacle> {
        match self.quota_deadline(costs) {
            Some((until, index)) if until > now => Some(Obstacle::Quota { index, until }),
            _ => self.account.obstacle(now),
        }
    }

    fn grant(&self, since: Time, now: Time) -> Grant {
        let mut quotas = Costs::default();
        for (room, (quota, usage)) in quotas.0.iter_mut().zip(&self.quotas) {
            *room = quota.room(usage, now);
        }
        Grant { units: self.account.units(&self.pacer, since, now), max_units: u64::MAX, quotas }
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

    fn defer(&mut self, until: Time, now: Time) {
        self.account.defer(until, now);
    }
}
