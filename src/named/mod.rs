//! Named buckets: one schedule, kept outside the process and shared by all runs that use a name.
//!
//! - A *run* is one leaky process.
//! - The *store* is the file or Redis key that holds the shared state. It also supplies the clock.
//! - The *ledger* is the shared state: how far the schedule is booked, how much of each quota is
//!   used, and the *orders* given with `leaky ctl`.
//! - A *lease* is a stretch of the schedule that is reserved for one run.
//! - A *unit* is whatever the rate counts: a record or a byte.
//!
//! # The life of a lease
//!
//! 1. The writer has a record and calls `Limit::deadline`. The run's `LeaseClient` (`client.rs`)
//!    holds no lease yet, so it notes that it wants one and tells the writer to wait.
//! 2. The [`Session`] thread takes a request from the client and sends it to the store.
//! 3. `Ledger::lease` (`ledger.rs`) either tells the run when to ask again, or books the next free
//!    stretch of the schedule and charges the quotas for the whole stretch.
//! 4. The session hands the lease to the client and wakes the writer. `Leases` (`leases.rs`) paces
//!    the records within the lease, with no further I/O.
//! 5. The lease is released when it is used up, expires, cannot carry the next record, or is
//!    cancelled by an order. Any unused part becomes a *refund*.
//! 6. The refund travels with the run's next request. `Ledger::settle` credits the quotas, and also
//!    frees the unused time unless another lease has been booked after it.
//!
//! The ledger and the client are given the current time and do no I/O, so their tests run on
//! virtual time. docs/internals.md describes the stored format.

mod adapt;
mod client;
mod clock;
mod error;
mod file;
mod format;
mod leases;
mod ledger;
mod legacy;
mod location;
mod orders;
#[cfg(feature = "redis")]
mod redis;
mod request;
mod run_list;
mod session;
mod shared;
mod sizing;
mod state;
mod status;
mod store;
mod view;

pub use self::client::{ClientSettings, LeaseClient};
pub use self::location::Location;
pub use self::orders::Order;
pub use self::session::{Session, WaitStep};
pub use self::status::steer;

#[cfg(test)]
mod tests;
