//! The interface between the bucket and the overall limit: the rate and quotas that apply to all
//! records together, whatever their keys.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;

use super::{Costs, Demand, Pacer, Reply, Time};

/// The records that are waiting in the bucket, measured in the rate's unit.
#[derive(Clone, Copy)]
pub struct Backlog<'a> {
    /// The total size of the waiting records.
    pub units: u64,
    /// Looks up record boundaries. With the waiting records laid end to end from offset 0, this
    /// returns the range of the record that contains the given offset. Only the first few records
    /// are known; past them, the result is an empty range at the end of the last known record.
    pub record_at: &'a dyn Fn(u64) -> Range<u64>,
}

impl Backlog<'_> {
    /// A backlog of one record whose size is one unit.
    pub const ONE_UNIT: Self = Self { units: 1, record_at: &|offset| offset.min(1)..1 };
}

/// How much may be written in one turn, according to the overall rate and quotas.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    /// The number of records or bytes that the rate allows, in the rate's unit.
    pub units: u64,
    /// The most records or bytes that the turn may contain. Records are never split, so under a
    /// byte rate a turn may exceed `units` to finish its last record, but may never exceed this.
    pub max_units: u64,
    /// The amount that each quota still allows.
    pub quotas: Costs,
}

/// A reason, other than this run's own rate, why the next record cannot leave.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    /// `leaky ctl pause` has paused the named bucket up to the time `until`, which may be `NEVER`.
    Paused { until: Time },
    /// The named bucket has no free turn before the time `until`.
    Booked { until: Time },
    /// The `--quota` with this `index` has too little room for the record before the time `until`.
    Quota { index: usize, until: Time },
    /// Under `--adapt`, the server has refused a try, so no job starts before the time `until`.
    Refused { until: Time },
    /// Under `--adapt`, a limit that the server reports in its headers is used up. No job starts
    /// before the time `until`, unless the reply to a running try reports more room.
    Reported { until: Time },
}

impl Obstacle {
    /// Returns the earliest time at which the obstacle can end.
    pub fn until(self) -> Time {
        match self {
            Self::Paused { until }
            | Self::Booked { until }
            | Self::Quota { until, .. }
            | Self::Refused { until }
            | Self::Reported { until } => until,
        }
    }
}

/// The overall limit, which is either private to this run or shared through a named bucket.
///
/// Every method is called while the bucket is locked, so no method may block or do I/O. An
/// implementation that receives new information on another thread wakes the writer, which then
/// calls [`Self::deadline`] again.
pub trait Limit: Send {
    /// Returns the current rate and burst, including any change made by `ctl rate` or `--adapt`.
    fn pacer(&self) -> Pacer;

    /// Returns the time at which the next record may leave. A result at or before `now` means at
    /// once, and `Time::NEVER` means that the writer must wait until it is woken.
    ///
    /// `costs` is the next record's cost for each quota. `demand.total` is the most records or
    /// bytes that the next turn could write.
    fn deadline(
        &mut self,
        demand: Demand,
        backlog: Backlog,
        costs: &Costs,
        now: Time,
    ) -> Result<Time>;

    /// Tells the limit that no record is waiting for a turn. The writer calls this method in place
    /// of [`Self::deadline`].
    fn idle(&mut self) -> Result<()> {
        Ok(())
    }

    /// Returns why the next record has to wait, or `None` if only the rate delays it. `costs` is
    /// that record's cost for each quota.
    fn obstacle(&self, costs: &Costs, now: Time) -> Option<Obstacle>;

    /// Returns how much may be written in a turn at `now`. `waiting_since` is when records became
    /// ready to leave. The output does not catch up on the idle time before that.
    fn grant(&self, waiting_since: Time, now: Time) -> Grant;

    /// Returns an estimate of how much could leave immediately. Arriving records up to this amount
    /// do not have to wait, so they do not count against the bucket's capacity.
    fn available(&self, now: Time) -> Grant {
        self.grant(now, now)
    }

    /// Counts a turn at `now` against the rate and the quotas. The turn wrote `units` records or
    /// bytes, and used `costs` of the quotas. `waiting_since` is when its records became ready to
    /// leave.
    fn charge(&mut self, units: u64, costs: &Costs, waiting_since: Time, now: Time);

    /// Reports that the latest write was `delay` late, compared with the time given to
    /// [`Self::charge`]. The next write is then delayed, so that the two are not too close
    /// together.
    fn left_late(&mut self, delay: Duration);

    /// Prevents any record from leaving for one interval of the rate, starting at `now`.
    fn skip_interval(&mut self, now: Time);

    /// Tells the `--adapt` controller how the server replied to the try that started at `started`.
    /// Returns `true` if this reply ends a pause that a refusal had caused.
    fn record_outcome(&mut self, reply: Reply, started: Time, now: Time) -> bool;

    /// Lets no try start before `until`, because the server's headers report that its limit is used
    /// up. This replaces the time from any earlier call. Other runs on a named bucket are not
    /// affected.
    fn defer(&mut self, until: Time, now: Time);
}
