//! Recognises a server's refusals under `--adapt`. A *refusal* is a try that the server turned away
//! because tries are coming too fast, or because it is overloaded.
//!
//! | Module | Its job |
//! |---|---|
//! | `headers` | Parses the HTTP headers that a try wrote to `{:headers}`. |
//! | `stderr` | Searches the stderr of a try that wrote no headers. |
//! | `budget` | Stops tries before a limit that the headers report is exceeded. |
//! | `recent` | Remembers the refusals since the last success. |

mod budget;
mod headers;
mod recent;
mod stderr;
#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

use regex::bytes::Regex;

pub use self::budget::Budgets;
pub use self::headers::Response;
pub use self::recent::RecentRefusals;
pub use self::stderr::NoRetry;
use self::stderr::Signs;
use crate::sys::Status;

/// A job can exit with this status to report that the server refused it. 75 is `EX_TEMPFAIL` in
/// sysexits.h.
const TEMPORARY_FAILURE: Status = Status::Exited(75);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Refusal {
    pub cause: Cause,
    /// How long the server asks the client to wait, if it says so.
    pub wait: Option<Duration>,
}

/// Why a server refused a try.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// Tries are coming too fast, and the server does not say what its limit is.
    RateLimit,
    /// The response's rate-limit headers say that a limit is used up, and when the limit resets.
    ReportedLimit,
    /// The server answered 503 or 529, which may or may not depend on the rate.
    Unavailable,
}

/// The facts about an ended try that [`RefusalDetector`] examines to decide if the server refused
/// it.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub status: Status,
    pub response: Option<&'a Response>,
    pub stderr: &'a [u8],
    /// The job's record. If the record itself contains text such as "rate limit", the same text in
    /// `stderr` is probably an echo, and does not count as a refusal.
    pub record: &'a [u8],
    /// When the try ended. A date in a Retry-After is converted to a wait from this time.
    pub wall_time: SystemTime,
}

#[derive(Debug, Default)]
pub struct RefusalDetector {
    /// The regex given with `--refused`. If it is set, leaky searches stderr for this regex instead
    /// of for status 429 and phrases such as "rate limit".
    pub custom: Option<Regex>,
}

impl RefusalDetector {
    /// Returns the refusal that `evidence` shows, if any.
    pub fn detect(&self, evidence: Evidence) -> Option<Refusal> {
        let Evidence { status, response, stderr, record, wall_time } = evidence;
        if let Some(refusal) = response.and_then(refusal_in_headers) {
            return Some(refusal);
        }
        if status == Status::Exited(0) {
            return None;
        }
        let signs = Signs::find(stderr, record, wall_time);
        let is_declared = status == TEMPORARY_FAILURE
            || self.custom.as_ref().is_some_and(|pattern| pattern.is_match(stderr));
        let uses_signs = self.custom.is_none() && response.is_none();
        let cause = if is_declared || (uses_signs && signs.show_rate_limit()) {
            Cause::RateLimit
        } else if uses_signs && signs.show_unavailable() {
            Cause::Unavailable
        } else {
            return None;
        };
        let wait = response.and_then(|response| response.retry_after).or(signs.retry_after);
        Some(Refusal { cause, wait: wait.filter(|wait| !wait.is_zero()) })
    }
}

fn refusal_in_headers(response: &Response) -> Option<Refusal> {
    let retry_after = response.retry_after.filter(|wait| !wait.is_zero());
    if response.is_unavailable() {
        Some(Refusal { cause: Cause::Unavailable, wait: retry_after })
    } else if !response.is_rate_limited() {
        None
    } else if let Some(reset) = response.exhausted_limits().filter_map(|limit| limit.reset).max() {
        Some(Refusal { cause: Cause::ReportedLimit, wait: Some(reset) })
    } else {
        Some(Refusal { cause: Cause::RateLimit, wait: retry_after })
    }
}
