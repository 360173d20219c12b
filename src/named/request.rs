//! The messages between a run and the ledger: what a run requests, and what the ledger answers.
//!
//! Redis stores the requests themselves, so their serialized form is part of the stored format.
//! Values that a later release may tune, such as the allowance for lateness, are fields of a
//! request and not constants of the ledger. Tuning them then needs no new format version.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::clock::StoreTime;
use crate::pace::{Cost, Quota, Rate};

/// A random number that identifies one run among those that share a bucket.
pub type RunId = u32;

/// A request in which a run reports how it used its earlier leases, and may ask for a new lease.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunRequest {
    pub run: RunId,
    /// The rate on the run's command line. An order from `ctl rate` overrides this rate.
    pub rate: Rate,
    /// The run's `--burst`, in the rate's unit.
    pub burst: u64,
    pub report: LeaseReport,
    /// What the run has learned with `--adapt`, or `None` if the run does not use `--adapt`. In
    /// that case the rates and pauses that other runs have found do not apply to this run.
    pub adapted: Option<Adapted>,
    /// The lease that the run wants. `None` removes the run from the ledger's list of active runs.
    pub ask: Option<Ask>,
}

/// The refunds and counts that a run has accumulated since its previous request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LeaseReport {
    pub refunds: Vec<Refund>,
    /// Extra time to book after the most recent lease. This release always sends zero. The field
    /// remains because Redis may hold requests from leaky 0.3.0, which reported here how far a long
    /// record had overrun its lease.
    pub overdraft: Duration,
    /// The number of turns taken minus the number of leases granted. The ledger counts each lease
    /// as one turn, and this value corrects that count for `ctl status`.
    pub extra_turns: i64,
    /// The number of the run's tries that the server did not refuse. Only `--adapt` counts them.
    pub accepted: u64,
}

/// The unused part of a lease, which a run returns to the ledger.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refund {
    /// The time at which the unused part of the lease starts. That part lasts until `end`, the end
    /// of the lease.
    pub from: StoreTime,
    pub end: StoreTime,
    /// The amount of each quota that was charged for the lease but not used.
    pub costs: Vec<(Quota, Cost)>,
    /// The lease's expiry. The ledger recorded the lease's quota costs under this time, and needs
    /// the time to find and reduce them.
    pub expires_at: StoreTime,
}

/// A run's description of the lease that it wants.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ask {
    /// The size of the first record, in the rate's unit. The lease is never smaller than this.
    pub first: u64,
    /// The maximum size of the lease, in the rate's unit. A value below `first` counts as `first`.
    #[serde(rename = "most")]
    pub max_units: u64,
    /// The cost of the records under each of the run's quotas.
    pub needs: Vec<Need>,
    /// When the ledger first told the run to wait for this lease, or `None` on the first attempt.
    #[serde(rename = "since")]
    pub waiting_since: Option<StoreTime>,
    /// The run's usual round trip to the store.
    pub round_trip: Duration,
    /// How long the lease should stay valid after its last record is due, in case the run wakes up
    /// late.
    pub grace: Duration,
    /// The time that remains of the run's `--timeout`, or `None` if the run has no timeout.
    #[serde(rename = "patience")]
    pub timeout: Option<Duration>,
}

/// The amounts to charge to one quota for the records of a lease.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Need {
    pub quota: Quota,
    /// The cost of the lease's first record.
    pub first: Cost,
    /// The estimated cost of each record after the first. Any excess is refunded afterwards.
    pub later: Cost,
}

/// The state that all runs with `--adapt` share: the rate that they have found, and any pause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Adapted {
    /// The number of `--adapt` pauses that have ended. If a run reports a lower number than the
    /// ledger has, the run's state is out of date, and the ledger ignores that state.
    pub cycle: u64,
    /// The rate of tries that the server is believed to accept from all runs together.
    pub rate: Option<Rate>,
    #[serde(rename = "refusal")]
    pub pause: Option<AdaptPause>,
}

/// A pause for all runs that use `--adapt`. The server has refused a try of the run `run`. Before
/// the time `until`, only that run may start tries, to probe whether the server accepts them again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AdaptPause {
    pub run: RunId,
    pub until: StoreTime,
    /// Whether a probe is running. If the probe succeeds, the pause ends before `until`.
    pub has_probe: bool,
}

/// The ledger's answer to an [`Ask`].
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Granted(Lease),
    /// No lease can be booked yet. The run's next request should reach the store at this time.
    Later(StoreTime),
    /// No lease would start within the run's `--timeout`.
    TooLate,
}

/// A stretch of the schedule that is reserved for one run, with quota charged in advance.
///
/// ```text
///                 start                    end
/// schedule   ... ---|-----|-----|-----|-----|--- the next lease ...
/// records           1     2     3     4
///                                     |<- grace ->| expires_at
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub rate: Rate,
    pub burst: u64,
    /// The earliest time at which a record may leave under this lease.
    pub start: StoreTime,
    /// The latest time at which a record may leave under this lease.
    pub expires_at: StoreTime,
    /// The number of records or bytes that the lease still allows. The run counts this down.
    pub units: u64,
    /// The time at which the lease's stretch of the schedule ends and the next lease can start.
    /// This is one interval after the lease's last unit is due.
    pub end: StoreTime,
    /// The amount of each quota that the lease still allows, in the order of the run's `--quota`
    /// options.
    pub costs: Vec<(Quota, Cost)>,
}

impl Lease {
    /// Returns the time at which the unused part of the lease starts. The result can be earlier
    /// than `start`, because with `--burst` a lease includes past time that no run used.
    pub fn unused_from(&self) -> StoreTime {
        self.end - self.rate.time_for(self.units)
    }
}
