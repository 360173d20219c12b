//! The states that a run goes through while it gets a lease.
//!
//! ```text
//!        a record is ready            "later"            "too late"
//! Idle ---------------------> Wanting -------> Queued -------------> GivenUp
//!      <---------------------         <-------          (also from Wanting)
//!        nothing left to send         "granted"
//! ```

use super::clock::StoreTime;
use super::sizing::LeaseSize;
use crate::pace::{Costs, Time};

pub enum ClientState {
    /// No record is known to be waiting, so the run asks for no lease.
    Idle,
    /// Records are waiting. The run asks for a lease whenever the leases that it holds do not cover
    /// those records.
    Wanting(Want),
    /// The ledger has answered a request for a lease with `Answer::Later`.
    Queued {
        /// The sizes and costs of the waiting records. `None` if those figures are out of date; the
        /// writer's next `deadline` call supplies new ones.
        want: Option<Want>,
        /// When the ledger first told the run to wait. The run that has waited longest gets the
        /// next lease.
        since: StoreTime,
        /// When the run's next request should reach the store.
        ask_at: StoreTime,
    },
    /// The ledger has answered that no lease would start within the run's `--timeout`.
    GivenUp,
}

/// The records that are waiting to leave, as the writer last described them.
#[derive(Clone, Copy)]
pub struct Want {
    /// The size of the next record, in the rate's unit.
    pub first: u64,
    /// The amount that the next record uses of each quota.
    pub costs: Costs,
    /// The total size of all waiting records, in the rate's unit.
    pub waiting: u64,
    /// The time from which records have been ready to leave without a break.
    pub since: Time,
    /// The size to request for the run's next lease.
    pub next_lease: LeaseSize,
}

impl ClientState {
    pub fn want(&self) -> Option<&Want> {
        match self {
            Self::Wanting(want) | Self::Queued { want: Some(want), .. } => Some(want),
            _ => None,
        }
    }

    pub fn want_mut(&mut self) -> Option<&mut Want> {
        match self {
            Self::Wanting(want) | Self::Queued { want: Some(want), .. } => Some(want),
            _ => None,
        }
    }

    pub fn set_want(&mut self, new: Want) {
        match self {
            Self::Idle | Self::Wanting(_) => *self = Self::Wanting(new),
            Self::Queued { want, .. } => *want = Some(new),
            Self::GivenUp => {}
        }
    }

    /// Discards the [`Want`], so that the run asks for no lease until the next `set_want`. The
    /// records themselves stay in the bucket. If the run is queued for a lease, it keeps its place
    /// ahead of the runs that asked later.
    pub fn forget_want(&mut self) {
        match self {
            Self::Wanting(_) => *self = Self::Idle,
            Self::Queued { want, .. } => *want = None,
            Self::Idle | Self::GivenUp => {}
        }
    }

    /// Returns when the ledger first told the run to wait, or `None` if the run is not queued.
    pub fn waiting_since(&self) -> Option<StoreTime> {
        match *self {
            Self::Queued { since, .. } => Some(since),
            _ => None,
        }
    }

    /// Notes that the ledger, at the time `now`, told the run to ask again at `ask_at`.
    pub fn queue(&mut self, now: StoreTime, ask_at: StoreTime) {
        let since = self.waiting_since().unwrap_or(now);
        *self = Self::Queued { want: self.want().copied(), since, ask_at };
    }

    /// Lets a run that is queued for a lease repeat its request at once, without losing its place.
    pub fn ask_again_now(&mut self) {
        if let Self::Queued { ask_at, .. } = self {
            *ask_at = StoreTime::LONG_AGO;
        }
    }

    /// Notes that the ledger has granted a lease, so that the run is no longer queued.
    pub fn leave_queue(&mut self) {
        // `next_lease` described the lease that has just been granted. The next lease will carry
        // different records, so its size is unknown until the writer calls `deadline` again.
        if let Some(Want { next_lease: size @ LeaseSize::WholeRecords { .. }, .. }) =
            self.want_mut()
        {
            *size = LeaseSize::Unknown;
        }
        *self = self.want().copied().map_or(Self::Idle, Self::Wanting);
    }
}
