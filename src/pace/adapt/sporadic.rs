//! Tells the 503s and 529s of a rate limit from those that a busy server returns at random.
//!
//! Such an *error* counts as a refusal if it is part of a cluster of errors, or if it is the first in
//! a long cycle and the rate has passed the limit last found. Any other error is *sporadic* and
//! leaves the rate alone, except that one counts now and then, to test whether slowing down helps.
//!
//! An error with a Retry-After stops all tries anyway, so ignoring it would gain little. It counts
//! as a refusal, until several such errors below the limit show that slowing down does not help.

use std::time::Duration;

use super::cycle::Cycle;

/// Up to this share of tries can fail with a 503 or 529 and still be treated as random errors. A
/// higher share suggests a rate limit.
const TOLERATED_ERRORS_PER_TRY: f64 = 0.15;
/// A cluster of 503s or 529s is treated as a rate limit when [`ErrorHistory::excess`] reaches this
/// value. Four errors in a row are enough.
const CLUSTER_THRESHOLD: f64 = 3.5;
/// If a server accepts this many tries without a 503 or 529, it is probably not failing at random.
/// Its next 503 or 529 then counts as a refusal, provided that the rate is above the server's
/// estimated limit.
const LONG_CYCLE_TRIES: u64 = 60;
/// A server whose limit is just below the user's rate returns 503 or 529 so rarely that the errors
/// look random. To detect such a server, the controller slows down as a test: after this many
/// accepted tries in a cycle, it treats even an isolated error as a refusal.
const TRIES_BETWEEN_TESTS: u64 = 300;
/// The controller sometimes slows down after an isolated 503, to test whether a rate limit caused
/// the error. Such tests are at least this far apart, so that the rate has time to recover between
/// them.
const TIME_BETWEEN_TESTS: Duration = Duration::from_secs(15);
/// A 503 or 529 with a Retry-After normally lowers the rate. After this many such slowdowns have
/// not helped, the header no longer counts as evidence of a rate limit.
const MOST_FUTILE_SLOWDOWNS: u8 = 3;

/// The recent history of a server's 503s and 529s.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ErrorHistory {
    /// A score that rises when 503s and 529s come close together. Each error adds 1, each accepted
    /// try subtracts [`TOLERATED_ERRORS_PER_TRY`], and the score never falls below zero.
    excess: f64,
    /// The number of slowdowns that did not help. A slowdown counts if a 503 or 529 with a
    /// Retry-After caused it while the rate was already below the server's estimated limit.
    /// Evidence of a real rate limit resets the count.
    futile_slowdowns: u8,
}

impl ErrorHistory {
    pub fn record_accepted(&mut self) {
        self.excess = (self.excess - TOLERATED_ERRORS_PER_TRY).max(0.0);
    }

    /// Records a 503 or 529 in `cycle`. Returns `None` if the error looks random. If it looks like
    /// a rate limit, returns how many recent errors, including this one, count as refusals.
    pub fn record_error(
        &mut self,
        cycle: &Cycle,
        is_above_limit: bool,
        has_retry_after: bool,
    ) -> Option<u64> {
        self.excess += 1.0;
        let is_cluster = self.excess >= CLUSTER_THRESHOLD;
        let is_first_in_long_cycle =
            !cycle.had_sporadic_error && cycle.accepted >= LONG_CYCLE_TRIES;
        let is_test_due = cycle.accepted >= TRIES_BETWEEN_TESTS
            && cycle.latest.since(cycle.start) >= TIME_BETWEEN_TESTS;
        let shows_limit = is_cluster || (is_above_limit && is_first_in_long_cycle);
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
