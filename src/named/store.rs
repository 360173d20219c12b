//! The interface to the place where a ledger is kept: a file or a Redis key.

use super::clock::ClockReading;
use super::error::StoreError;
use super::ledger::{Ledger, Request};
use super::request::Answer;

/// Keeps the ledger of one bucket, and applies the requests of all runs one at a time.
pub trait Store: Send {
    /// Applies `request` to the stored ledger and returns the result. If `request` is `None`, only
    /// reads the ledger. A request is applied at most once, even if this method fails.
    fn round_trip(&mut self, request: Option<&Request>) -> Result<RoundTrip, StoreError>;
}

/// The result of one successful exchange with a [`Store`].
pub struct RoundTrip {
    /// The ledger as it was just after the request was applied.
    pub ledger: Ledger,
    /// The answer to the request for a lease, or `None` if no lease was requested.
    pub answer: Option<Answer>,
    pub clock: ClockReading,
}
