//! The ways in which a round trip to a store can fail.

use std::io::{self, ErrorKind};

use crate::pace::Rate;

#[derive(Debug)]
pub enum StoreError {
    /// The store is reachable, but it is unknown whether the request was applied.
    Unconfirmed,
    /// The store cannot be used at present, for the given reason. A retry may succeed.
    Outage(String),
    /// The stored state cannot be parsed. The bucket is unusable until someone runs `ctl reset`.
    Damaged,
    /// The request failed for the given reason, such as a wrong password, and a retry cannot help.
    Permanent(String),
    /// The bucket's rate, `known`, counts records and the rate `asked` counts bytes, or vice versa.
    UnitMismatch { known: Rate, asked: Rate },
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        use ErrorKind::*;
        match error.kind() {
            NotFound | PermissionDenied | IsADirectory | NotADirectory | InvalidInput
            | InvalidFilename | ReadOnlyFilesystem => Self::Permanent(error.to_string()),
            _ => Self::Outage(error.to_string()),
        }
    }
}
