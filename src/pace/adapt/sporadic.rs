//! Tells the 503s and 529s of a rate limit from those that a busy server returns at random.
//!
//! Such an *error* counts as a refusal if it is part of a bunch of errors, or if it is the first in
//! a long cycle and the rate has passed the limit last found. Any other error is *sporadic* and
//! leaves the rate alone, except that one counts now and then, to test whether slowing down helps.
//!
//! An error with a Retry-After stops all tries anyway, so ignoring it would gain little. It counts
//! as a refusal, until several such errors below the limit show that slowing down does not help.

use std::time::Duration;

use super::cycle::Cycle;

/// The share of tries that may end in a 503 or 529 for any length of time without forming a bunch.
const TOLERATED_ERRORS_PER_TRY: f64 = 0.15;
/// The number of errors beyond the tolerated share that make a bunch: four in a row, for example.
const BUNCH_EXCESS: f64 = 3.5;
/// The first error of a cycle counts as a refusal only after this many accepted tries.
const LONG_CYCLE_TRIES: u64 = 60;
/// Once a cycle has this many accepted tries, the next error counts as a test. Otherwise a limit
/// just under RATE would never be found, as its refusals are too far apart to form a bunch.
const TRIES_BETWEEN_TESTS: u64 = 300;
/// A cycle must also last this long before a test, so that a fast run recovers from the last test.
const TIME_BETWEEN_TESTS: Duration = Duration::from_secs(15);
/// After this many [futile slowdowns](ErrorHistory::futile_slowdowns), an error with a Retry-After
/// is judged like any other error.
const MOST_FUTILE_SLOWDOWNS: u8 = 3;

/// The recent history of a server's 503s and 529s.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ErrorHistory {
    /// The number of recent errors beyond the tolerated share. Each error adds 1, each accepted
    /// try subtracts [`TOLERATED_ERRORS_PER_TRY`], and the sum never falls below zero.
    excess: f64,
    /// The number of errors below the limit that counted as refusals only for their Retry-After,
    /// since the last error that showed a real limit.
    futile_slowdowns: u8,
}

impl ErrorHistory {
    pub fn record_accepted(&mut self) {
        self.excess = (self.excess - TOLERATED_ERRORS_PER_TRY).max(0.0);
    }

    /// Records an error in `cycle`. Returns `None` if the error is sporadic, and otherwise the
    /// number of recent errors, including this one, that now count as refusals.
    pub fn record_error(
        &mut self,
        cycle: &Cycle,
        is_above_limit: bool,
        has_retry_after: bool,
    ) -> Option<u64> {
        self.excess += 1.0;
        let is_bunch = self.excess >= BUNCH_EXCESS;
        let is_first_in_long_cycle =
            !cycle.had_sporadic_error && cycle.accepted >= LONG_CYCLE_TRIES;
        let is_test_due = cycle.accepted >= TRIES_BETWEEN_TESTS
            && cycle.latest.since(cycle.start) >= TIME_BETWEEN_TESTS;
        let shows_limit = is_bunch || (is_above_limit && is_first_in_long_cycle);
        let trusts_retry_after = has_retry_after && self.futile_slowdowns < MOST_FUTILE_SLOWDOWNS;
        if shows_limit {
            self.futile_slowdowns = 0;
        } else if trusts_retry_after && !is_above_limit {
            self.futile_slowdowns += 1;
        }
        let is_refusal = shows_limit || trusts_retry_after || (is_above_limit && is_test_due);
        is_refusal.then(|| std::mem::take(&mut self.excess) as u64)
    }
}
