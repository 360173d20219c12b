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

/// leaky forgets a server's rate limit this long after the limit was due to reset. A key may be
/// waiting for a running try to bring fresh rate-limit headers, and would otherwise wait forever if
/// that try hangs.
const FORGET_AFTER: Duration = Duration::from_secs(60);
/// Some servers limit tokens, as LLM APIs do. leaky then assumes that each try uses as many tokens
/// as the most expensive recent try. Each response multiplies that estimate by this factor, so that
/// one expensive try is gradually forgotten.
const COST_DECAY: f64 = 0.98;

/// Tracks, for each key, how many more tries the server's rate-limit headers allow.
#[derive(Default)]
pub struct Budgets {
    by_key: HashMap<Key, Budget>,
    /// When `by_key` grows to this length, the budgets that are out of date are removed.
    next_cleanup_at_length: usize,
}

impl Budgets {
    /// Notes that a try starts at `now` for a job with this `key`. If that changes how long the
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

    /// Records the `response` to the try that began at `started`. If the response changes how long
    /// `key` must wait for the server's rate limit, returns the new end of the wait. That is `now`
    /// if the key need no longer wait.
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
            // This response has no header for this server limit. A success that is newer than the
            // limit's last report shows that the limit no longer applies, so forget the limit. An
            // error shows nothing, because it may come from a proxy.
            limit.unreported_tries += 1;
            limit.is_current(now) && !(is_success && started > limit.latest_started)
        });
        for report in reports {
            if report.reset.is_some() && !self.limits.contains_key(&report.name) {
                self.limits.insert(report.name.clone(), TrackedLimit::new(&report.name));
            }
            let Some(limit) = self.limits.get_mut(&report.name) else { continue };
            if response.is_some_and(Response::is_rate_limited) {
                // The server has refused a try, so it may have lowered its limit. Discard
                // `most_remaining`, our estimate of that limit, so that not too many tries start
                // when the limit resets.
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
    /// The start time of the newest try whose response had headers for this server limit.
    latest_started: Time,
    /// The requests or tokens that the server still allows, according to the newest try's response.
    remaining: u64,
    /// When the server will reset this limit, according to the newest try's response.
    resets_at: Time,
    /// An estimate of how many requests or tokens the server allows after a reset. This is the
    /// highest `remaining` that the server has reported since it last refused a try.
    most_remaining: u64,
    /// The tries that ran at the same time as the newest try, each as its end time and the
    /// `remaining` that it reported. Requests can reach the server out of order. If the newest try
    /// reported 5 remaining and an older try reported 4, the older try arrived later, and the 5
    /// does not count it.
    overlapping: Vec<(Time, u64)>,
    /// The number of tries that have ended without headers for this server limit, since the last
    /// try that had such headers. leaky assumes that the server counted each of them.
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
            // Estimate the tokens per try from the fall in `remaining` since the previous report.
            // This try shares that fall with the running tries that started since the previous
            // report's try. For example, a fall of 900 with two such tries gives 300 each.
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
            // The server's limit is used up, but after the reset it has room for the running tries
            // and one more. For example, a response with 9 requests remaining shows that the server
            // allows at least 10, so a new try can join 9 running tries.
            self.resets_at
        } else {
            self.resets_at + FORGET_AFTER
        }
    }
}

#[cfg(test)]
#[path = "budget_tests.rs"]
mod tests;
