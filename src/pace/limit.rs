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
    /// Returns the start and end of the record that contains the given offset, where the next record
    /// to leave starts at offset 0. The bucket knows only its first few records. For an offset
    /// beyond those, the result is an empty range at the end of the last known record.
    pub record_at: &'a dyn Fn(u64) -> Range<u64>,
}

impl Backlog<'_> {
    /// A backlog of one record whose size is one unit.
    pub const ONE_UNIT: Self = Self { units: 1, record_at: &|offset| offset.min(1)..1 };
}

/// The most that the overall limit allows to leave in one turn.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    /// The number of records or bytes that the rate allows, in the rate's unit.
    pub units: u64,
    /// A hard limit on the turn, in the rate's unit. Under a byte rate, the last record of a turn
    /// may run past `units`, but never past this limit.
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

    /// Returns the time at which the next record may leave. A time up to `now` means that the
    /// record is due, and `Time::NEVER` means that the writer must wait until it is woken.
    ///
    /// `costs` is what the record uses of each quota. `demand.total` is the amount that one turn
    /// could carry, in the rate's unit.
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

    /// Returns why a record that uses `costs` of the quotas has to wait, or `None` if only the rate
    /// delays the record.
    fn obstacle(&self, costs: &Costs, now: Time) -> Option<Obstacle>;

    /// Returns how much may leave in the turn that is due at `now`. Records have been waiting
    /// without a break from the time `since`.
    fn grant(&self, since: Time, now: Time) -> Grant;

    /// Returns an estimate of how much could leave immediately. Arriving records up to this amount
    /// do not have to wait, so they do not count against the bucket's capacity.
    fn available(&self, now: Time) -> Grant {
        self.grant(now, now)
    }

    /// Charges the rate with `units`, and the quotas with `costs`, for records that left at `now`
    /// and had been waiting from the time `since`.
    fn charge(&mut self, units: u64, costs: &Costs, since: Time, now: Time);

    /// Corrects the most recent charge: its records really left later than the charged time, by the
    /// duration `by`.
    fn left_late(&mut self, by: Duration);

    /// Prevents any record from leaving for one interval of the rate, starting at `now`.
    fn skip_interval(&mut self, now: Time);

    /// Tells the `--adapt` controller how the server replied to the try that started at `started`.
    /// Returns `true` if this reply ends a pause that a refusal had caused.
    fn record_outcome(&mut self, reply: Reply, started: Time, now: Time) -> bool;

    /// Tells the `--adapt` controller to let no try start before `until`, in place of any earlier
    /// deferral. Other runs that share the limit are not affected.
    fn defer(&mut self, until: Time, now: Time);
}
