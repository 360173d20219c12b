//! The ledger's list of active runs, and the rules for fair sharing that depend on the list.
//!
//! A run is listed while it *waits* for a lease, and while it holds a lease and is likely to ask
//! for another. Like `ledger.rs`, this file is part of the stored format: changing what it computes
//! requires a new format version.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::clock::StoreTime;
use super::request::RunId;
use crate::pace::{Cost, Quota};

/// The furthest ahead that any lease may start. This limit bounds how much of the schedule stays
/// booked by runs that have been killed.
const HORIZON: Duration = Duration::from_secs(1);
/// The active runs take leases in rotation. One rotation lasts two round trips to the store plus
/// this margin. The margin gives a run on a busy machine time to request its next lease.
const ROUND_MARGIN: Duration = Duration::from_millis(40);
/// The minimum result of [`RunList::lease_length`], however many runs share the bucket.
pub const SHORTEST_LEASE: Duration = Duration::from_millis(2);
/// The maximum number of runs in a [`RunList`]. If more runs are active, the list keeps those that
/// have waited longest.
pub const MAX_LISTED: usize = 64;
/// A waiting run is removed from the list if it sends no request for this long.
pub const LISTED_FOR: Duration = Duration::from_millis(1500);

/// The runs that are using the bucket. Runs that are waiting for a lease come first, ordered by how
/// long they have waited, longest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RunList(pub Vec<ListedRun>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredRun", into = "StoredRun")]
pub struct ListedRun {
    pub id: RunId,
    /// When the run began to wait for a lease, or `None` if the run is not competing for the next
    /// lease. A run stops competing when its request is granted, or when another run's `--adapt`
    /// pause blocks it.
    pub waiting_since: Option<StoreTime>,
    /// When this entry is removed, unless the run renews the entry with another request.
    pub expires_at: StoreTime,
    /// The run's usual round trip to the store, in microseconds.
    pub round_trip_us: u32,
    /// The quota that has too little room for the run's next record, and that record's cost.
    pub blocked_on_quota: Option<(Quota, Cost)>,
}

/// A [`ListedRun`] as it is serialized. A tuple is shorter than an object with field names, which
/// matters because every run reads the whole list on every poll.
type StoredRun = (RunId, Option<StoreTime>, StoreTime, u32, Option<(Quota, Cost)>);

impl From<StoredRun> for ListedRun {
    fn from((id, waiting_since, expires_at, round_trip_us, blocked_on_quota): StoredRun) -> Self {
        Self { id, waiting_since, expires_at, round_trip_us, blocked_on_quota }
    }
}

impl From<ListedRun> for StoredRun {
    fn from(run: ListedRun) -> Self {
        (run.id, run.waiting_since, run.expires_at, run.round_trip_us, run.blocked_on_quota)
    }
}

impl RunList {
    pub fn contains(&self, id: RunId) -> bool {
        self.0.iter().any(|run| run.id == id)
    }

    /// Adds `run` at its place in the waiting order, replacing any earlier entry for the same run.
    pub fn insert(&mut self, run: ListedRun) {
        self.remove(run.id);
        self.0.push(run);
        self.0.sort_by_key(|run| run.waiting_since.unwrap_or(StoreTime::NEVER));
        self.0.truncate(MAX_LISTED);
    }

    pub fn remove(&mut self, id: RunId) {
        self.0.retain(|run| run.id != id);
    }

    pub fn remove_expired(&mut self, now: StoreTime) {
        self.0.retain(|run| run.expires_at > now);
    }

    /// Returns the standard length of a lease for the run `id`, whose round trip to the store takes
    /// `round_trip`. The formula is `(2 * longest round trip + ROUND_MARGIN) / number of runs`.
    ///
    /// All runs get leases of the same length, so a run's share of the rate does not depend on its
    /// round trip to the store. One lease for every run adds up to two of the longest round trips,
    /// plus a margin. That gives even the most distant run time to obtain its next lease.
    pub fn lease_length(&self, id: RunId, round_trip: Duration) -> Duration {
        let (count, longest) = self.count_and_longest_round_trip(id, round_trip);
        ((2 * longest + ROUND_MARGIN) / count).clamp(SHORTEST_LEASE, HORIZON)
    }

    /// Returns the number of runs and the longest round trip among them. The run `id`, with the
    /// given `round_trip`, is included whether or not it is listed.
    pub fn count_and_longest_round_trip(&self, id: RunId, round_trip: Duration) -> (u32, Duration) {
        let (mut count, mut longest_us) = (1, whole_microseconds(round_trip));
        for other in self.0.iter().filter(|run| run.id != id) {
            count += 1;
            longest_us = longest_us.max(other.round_trip_us);
        }
        (count, Duration::from_micros(longest_us.into()))
    }

    /// Returns how far in the future a lease for `run` may start. The run that has waited longest
    /// may book a full `HORIZON` ahead, and so gets the next lease. A run that began to wait 300 ms
    /// later may book 300 ms less far ahead.
    ///
    /// Any run may book a lease that starts at once, so a waiting run that has been killed delays
    /// no other run.
    pub fn horizon(&self, run: &ListedRun) -> Duration {
        let longest_waiter = self.competitors_ahead_of(run).next();
        match (run.waiting_since, longest_waiter.and_then(|other| other.waiting_since)) {
            (Some(start), Some(earliest)) => HORIZON.saturating_sub(start.since(earliest)),
            _ => HORIZON,
        }
    }

    /// Returns the amount of `quota` that `run` must leave unused. If another run has waited longer
    /// and is blocked on that quota, the cost of its next record is reserved. Otherwise a stream of
    /// cheap records could starve a costly record.
    pub fn reserved_for_others(&self, run: &ListedRun, quota: Quota) -> Cost {
        let mut blocked = self.ahead_of(run).filter_map(|other| other.blocked_on_quota);
        blocked.find(|&(other, _)| other == quota).map_or(Cost::ZERO, |(_, cost)| cost)
    }

    /// Returns the runs that have waited longer than `run` and are not blocked on a quota.
    pub fn competitors_ahead_of(&self, run: &ListedRun) -> impl Iterator<Item = &ListedRun> {
        self.ahead_of(run).filter(|other| other.blocked_on_quota.is_none())
    }

    /// Returns the runs that have waited longer than `run`, starting with the longest waiter.
    fn ahead_of(&self, run: &ListedRun) -> impl Iterator<Item = &ListedRun> {
        self.0.iter().take_while(|other| {
            other.id != run.id
                && other.waiting_since.is_some()
                && other.waiting_since <= run.waiting_since
        })
    }
}

/// Converts a round trip to the form in which a [`ListedRun`] stores it.
pub fn whole_microseconds(round_trip: Duration) -> u32 {
    round_trip.as_micros().try_into().unwrap_or(u32::MAX)
}
