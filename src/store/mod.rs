//! Named buckets: a schedule kept outside the process, for all who use the name.

mod file;
mod ledger;
mod location;
mod named;
#[cfg(feature = "redis")]
mod redis;

use std::fmt;

pub use self::ledger::{Ledger, Order, Status};
pub use self::location::Location;
pub use self::named::{Claim, LOOK_EVERY, Named, steer};
use crate::pace::Time;

/// Given the store's time and its content, which is empty at first, returns new content if any.
type Change<'a> = &'a mut dyn FnMut(Time, &[u8]) -> Result<Option<Vec<u8>>, Fault>;

/// All that a store offers: its clock, and an atomic read and update.
trait Store: Send {
    /// May call `change` several times. Only the last call counts.
    fn update(&mut self, change: Change) -> Result<(), Fault>;
}

#[derive(Debug)]
enum Fault {
    /// The store is out of reach or damaged, and that may pass.
    Outage(String),
    /// Trying again would not help.
    Lasting(String),
    /// The bucket counts records and we count bytes, or the other way round.
    Mismatch(String),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Self::Outage(cause) | Self::Lasting(cause) | Self::Mismatch(cause)) = self;
        f.write_str(cause)
    }
}

#[cfg(test)]
mod tests;
