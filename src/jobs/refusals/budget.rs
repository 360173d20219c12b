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

/// A limit from the server's headers is forgotten this long after its reset time. Otherwise a key
/// could wait forever for a hung try to report the limit's new state.
const FORGET_AFTER: Duration = Duration::from_secs(60);
/// For a limit on tokens, leaky assumes that each try costs as much as the most expensive recent
/// try. Each response multiplies that estimate by this factor, so that an old maximum fades.
const COST_DECAY: f64 = 0.98;

/// Tracks, for each key, how many more tries the server's rate-limit headers allow.
#[derive(Default)]
pub struct Budgets {
    by_key: HashMap<Key, Budget>,
    /// When `by_key` grows to this length, the budgets that are out of date are removed.
    next_cleanup_at_length: usize,
}

impl Budgets {
    /// Records that a try starts at `now` for a job with this `key`. If that changes how long the
    /// key must wait for the server's limit, returns the new end of the wait.
    pub fn start_try(&mut self, key: Key, now: Time) -> Option<Time> {
        if self.by_key.len() >= self.next_cleanup_at_length {
            self.by_key.retain(|_, budget| budget.is_in_use(now));
            self.next_cleanup_at_length = 2 * self.by_key.len() + 1;
        }
        let budget = self.by_key.entry(key).or_default();
        budget.running.push(now);
        budget.update_deferral(now)
    }

    /// Records the `response` to the try that began at `started`. If that changes how long `key`
    /// must wait for the server's limit, returns the new end of the wait, or `now` if the wait is
    /// over.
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

/// The limits that the server's headers have reported for one key, and that key's running tries.
#[derive(Default)]
struct Budget {
    /// The start times of the key's running tries.
    running: Vec<Time>,
    /// The server's limits, by the name under which it reports them.
    limits: HashMap<String, TrackedLimit>,
    /// The time until which the key must wait, as last returned to the caller.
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
            // This response does not mention the limit. If it is an error, it may come from a
            // proxy, so keep the limit. If it is a success and newer than the last report, drop the
            // limit.
            limit.unreported_tries += 1;
            limit.is_current(now) && !(is_success && started > limit.latest_started)
        });
        for report in reports {
            if report.reset.is_some() && !self.limits.contains_key(&report.name) {
                self.limits.insert(report.name.clone(), TrackedLimit::new(&report.name));
            }
            let Some(limit) = self.limits.get_mut(&report.name) else { continue };
            if response.is_some_and(Response::is_rate_limited) {
                // `most_remaining` decides how many tries start after a reset. The server has
                // refused a try, so that figure may be too high, and is measured afresh.
                limit.most_remaining = 0;
            }
            limit.record_report(report, started, &self.running, now);
        }
    }

    /// Recomputes how long the key must wait. Returns the new end of the wait, `now` if the wait is
    /// over, or `None` if nothing has changed.
    fn update_deferral(&mut self, now: Time) -> Option<Time> {
        let deadlines = self.limits.values().map(|limit| limit.deadline(self.running.len()));
        let new = deadlines.max().filter(|&until| until > now);
        let old = std::mem::replace(&mut self.deferred_until, new).filter(|&until| until > now);
        (new != old).then(|| new.unwrap_or(now))
    }
}

/// One limit that the server reports in its headers. Amounts are numbers of requests, or of tokens
/// (as on an LLM API) if `counts_tokens` is set.
struct TrackedLimit {
    /// The start time of the latest try whose response reported this limit.
    latest_started: Time,
    /// The requests or tokens that remain, according to the try that began at `latest_started`.
    remaining: u64,
    /// When the limit resets, according to the try that began at `latest_started`.
    resets_at: Time,
    /// The highest `remaining` that the server has reported since its last refusal. This estimates
    /// how much the limit allows after a reset.
    most_remaining: u64,
    /// Requests can reach the server out of order, so `remaining` may not account for every earlier
    /// try. This holds the end time and the reported remainder of each try that overlapped the
    /// latest try. A try with a lower remainder probably reached the server later.
    overlapping: Vec<(Time, u64)>,
    /// The number of tries that ended after the latest report, with no header for this limit. Each
    /// is assumed to have used some of the limit.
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

    /// Updates the limit from `report`, which came in the response to the try that began at
    /// `started`. `running` holds the start times of the tries that are still running.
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
            // Estimate the tokens per try from the drop in `remaining`. That drop includes the
            // running tries that started between the previous reporting try and this one.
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

    /// Returns the earliest time at which this limit allows another try. `running` is the number of
    /// tries that are running now.
    fn deadline(&self, running: usize) -> Time {
        let tries_in = |amount: u64| (amount as f64 / self.cost_per_try) as usize;
        let overtaken = self.overlapping.iter().filter(|(_, amount)| *amount < self.remaining);
        let uncounted = running + self.unreported_tries + overtaken.count();
        if uncounted < tries_in(self.remaining) {
            Time::LONG_AGO
        } else if running <= tries_in(self.most_remaining) {
            // The limit is used up, but will have room once it resets. If a response ever said that
            // 9 requests remain, the limit is at least 10, so a try can join 9 running tries.
            self.resets_at
        } else {
            self.resets_at + FORGET_AFTER
        }
    }
}

#[cfg(test)]
#[path = "budget_tests.rs"]
mod tests;
