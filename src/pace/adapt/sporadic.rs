//! Tells the 503s and 529s of a rate limit from those that a busy server returns at random.
//!
//! Such an *error* counts as a refusal if it is part of a bunch of errors, or if it is the first in
//! a long cycle and the rate has passed the limit last found. Any other error is *sporadic* and
//! leaves the rate alone, except that one counts now and then, to test whether slowing down helps.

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

/// The recent history of a server's 503s and 529s.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ErrorHistory {
    /// The number of recent errors beyond the tolerated share. Each error adds 1, each accepted
    /// try subtracts [`TOLERATED_ERRORS_PER_TRY`], and the sum never falls below zero.
    excess: f64,
}

impl ErrorHistory {
    pub fn record_accepted(&mut self) {
        self.excess = (self.excess - TOLERATED_ERRORS_PER_TRY).max(0.0);
    }

    /// Records an error in `cycle`. Returns `None` if the error is sporadic, and otherwise the
    /// number of recent errors, including this one, that now count as refusals.
    pub fn record_error(&mut self, cycle: &Cycle, is_above_limit: bool) -> Option<u64> {
        self.excess += 1.0;
        let is_bunch = self.excess >= BUNCH_EXCESS;
        let is_first_in_long_cycle =
            !cycle.had_sporadic_error && cycle.accepted >= LONG_CYCLE_TRIES;
        let is_test_due = cycle.accepted >= TRIES_BETWEEN_TESTS
            && cycle.latest.since(cycle.start) >= TIME_BETWEEN_TESTS;
        let is_refusal = is_bunch || (is_above_limit && (is_first_in_long_cycle || is_test_due));
        is_refusal.then(|| std::mem::take(&mut self.excess) as u64)
    }
}
