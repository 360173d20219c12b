//! Stops tries before the server has to refuse them, by the limits that its responses report.
//!
//! A key's *budget* is the number of tries that may still start: what remained of a limit according
//! to the response to the latest try, less the tries that this response may not have counted. When
//! the budget is used up, the key is *deferred*: no try starts until the limit resets or another
//! try's response reports more room. After a reset, the limit is assumed to have as much room as it
//! has been seen to have.
//!
//! Nothing here reads a clock. A try is identified by its start time.

use std::collections::HashMap;
use std::time::Duration;

use super::headers::{ReportedLimit, Response};
use crate::input::Key;
use crate::pace::Time;

/// A reported limit is forgotten this long after its reset, so that hung tries cannot block a key.
const FORGET_AFTER: Duration = Duration::from_secs(60);
/// With each response, the assumed tokens per try shrink to this share, unless tries cost more.
const COST_DECAY: f64 = 0.98;

/// The budgets of all keys.
#[derive(Default)]
pub struct Budgets {
    by_key: HashMap<Key, Budget>,
    /// When `by_key` grows to this length, the budgets that are out of date are removed.
    next_cleanup_at_length: usize,
}

impl Budgets {
    /// Records that a try of `key` starts at `now`. If that changes the time before which no other
    /// try of `key` may start, returns the new time.
    pub fn start_try(&mut self, key: Key, now: Time) -> Option<Time> {
        if self.by_key.len() >= self.next_cleanup_at_length {
            self.by_key.retain(|_, budget| budget.is_in_use(now));
            self.next_cleanup_at_length = 2 * self.by_key.len() + 1;
        }
        let budget = self.by_key.entry(key).or_default();
        budget.running.push(now);
        budget.update_deferral(now)
    }

    /// Records the end of the try of `key` that began at `started`. If that changes the time before
    /// which no try of `key` may start, returns the new time, which is `now` if a deferral is
    /// lifted.
    pub fn end_try(
        &mut self,
        key: Key,
        started: Time,
        response: Option<&Response>,
        now: Time,
    ) -> Option<Time> {
        let budget = self.by_key.get_mut(&key)?;
        budget.running.swap_remove(budget.running.iter().position(|&it| it == started)?);
        budget.record_response(started, response, now);
        budget.update_deferral(now)
    }
}

/// The reported limits of one key, and the tries that count against them.
#[derive(Default)]
struct Budget {
    /// The start times of the key's running tries.
    running: Vec<Time>,
    /// The server's limits, by the name under which it reports them.
    limits: HashMap<String, TrackedLimit>,
    /// The end of the deferral that was last announced to the caller.
    deferred_until: Option<Time>,
}

impl Budget {
    fn is_in_use(&self, now: Time) -> bool {
        !self.running.is_empty() || self.limits.values().any(|limit| limit.is_current(now))
    }

    fn record_response(&mut self, started: Time, response: Option<&Response>, now: Time) {
        let reports = response.map_or(&[][..], |response| &response.limits);
        let is_success = response.is_some_and(|response| response.status < 400);
        self.limits.retain(|name, limit| {
            if reports.iter().any(|report| report.name == *name) {
                return limit.is_current(now);
            }
            // An error may come from a proxy that knows nothing of the limit, but a later success
            // without this limit shows that it no longer applies.
            limit.unreported_tries += 1;
            limit.is_current(now) && !(is_success && started > limit.latest_started)
        });
        for report in reports {
            if report.reset.is_some() && !self.limits.contains_key(&report.name) {
                self.limits.insert(report.name.clone(), TrackedLimit::new(&report.name));
            }
            let Some(limit) = self.limits.get_mut(&report.name) else { continue };
            if response.is_some_and(Response::is_rate_limited) {
                // The assumed room may have caused this refusal, so it has to be learnt again.
                limit.most_remaining = 0;
            }
            limit.record_report(report, started, &self.running, now);
        }
    }

    /// Recomputes the deferral. Returns its end if that has changed, or `now` if it has been lifted.
    fn update_deferral(&mut self, now: Time) -> Option<Time> {
        let deadlines = self.limits.values().map(|limit| limit.deadline(self.running.len()));
        let new = deadlines.max().filter(|&until| until > now);
        let old = std::mem::replace(&mut self.deferred_until, new).filter(|&until| until > now);
        (new != old).then(|| new.unwrap_or(now))
    }
}

/// One limit of the server. Its amounts are requests, or tokens if `counts_tokens` is set.
struct TrackedLimit {
    /// The start time of the latest try whose response reported this limit.
    latest_started: Time,
    /// The amount that remained, according to the response to that latest try.
    remaining: u64,
    /// When the limit resets, according to the response to that latest try.
    resets_at: Time,
    /// The largest amount that any response has reported as remaining since the last refusal.
    most_remaining: u64,
    /// The end time and reported amount of each try that ran at the same time as the latest try.
    /// A try that reported less than `remaining` may have reached the server after the latest one.
    overlapping: Vec<(Time, u64)>,
    /// The number of tries that have ended since the latest report without reporting this limit.
    unreported_tries: usize,
    counts_tokens: bool,
    /// The amount that one try is assumed to use: 1 request, or the most tokens that a try has
    /// used lately.
    cost_per_try: f64,
}

impl TrackedLimit {
    fn new(name: &str) -> Self {
        Self {
            latest_started: Time::LONG_AGO,
            remaining: 0,
            resets_at: Time::LONG_AGO,
            most_remaining: 0,
            overlapping: Vec::new(),
            unreported_tries: 0,
            counts_tokens: name.contains("token"),
            cost_per_try: 1.0,
        }
    }

    fn is_current(&self, now: Time) -> bool {
        now < self.resets_at + FORGET_AFTER
    }

    /// Records the `report` in the response to the try that began at `started`. `running` has the
    /// start times of the tries that have not ended.
    fn record_report(
        &mut self,
        report: &ReportedLimit,
        started: Time,
        running: &[Time],
        now: Time,
    ) {
        self.most_remaining = self.most_remaining.max(report.remaining);
        self.overlapping.push((now, report.remaining));
        if started < self.latest_started {
            return;
        }
        if self.counts_tokens {
            // The server has also counted the tries that started between these two reports.
            let between = running.iter().filter(|it| (self.latest_started..started).contains(it));
            let used = self.remaining.saturating_sub(report.remaining) as f64;
            let cost = used / (1 + between.count()) as f64;
            self.cost_per_try = cost.max(self.cost_per_try * COST_DECAY).max(1.0);
        }
        self.latest_started = started;
        self.remaining = report.remaining;
        self.resets_at = now + report.reset.unwrap_or_default();
        self.unreported_tries = 0;
        self.overlapping.retain(|&(ended, _)| ended > started);
    }

    /// Returns the earliest time at which another try may start, while `running` tries run.
    fn deadline(&self, running: usize) -> Time {
        let tries_in = |amount: u64| (amount as f64 / self.cost_per_try) as usize;
        let overtaken = self.overlapping.iter().filter(|(_, amount)| *amount < self.remaining);
        let uncounted = running + self.unreported_tries + overtaken.count();
        if uncounted < tries_in(self.remaining) {
            Time::LONG_AGO
        } else if running <= tries_in(self.most_remaining) {
            // A limit that has reset has room for one try more than was ever left after a try.
            self.resets_at
        } else {
            self.resets_at + FORGET_AFTER
        }
    }
}

#[cfg(test)]
#[path = "budget_tests.rs"]
mod tests;
