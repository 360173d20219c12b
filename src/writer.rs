//! The writer thread: takes records from the bucket as the limits allow, and gives them to an
//! *outlet*, which is stdout or the job runner.
//!
//! Before each turn the writer checks three things, in this order: that the bucket has a record,
//! that the outlet is ready, and that the limits allow the record. The limits come last because
//! they are charged for the turn, and a turn must start at the time for which it was charged.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::bucket::{Bucket, CONSUMER_GRACE, Contents, NextTurn, Portion, Turn};
use crate::exit::Exit;
use crate::input::{Segment, Size};
use crate::pace::{Lateness, MaxWait, Obstacle, Time, excessive_wait};
use crate::report::{Direction, Tally, WaitCause, WaitNotices};
use crate::sys;

/// How long sending a turn may take when nothing blocks it; starting a process takes about this
/// long. If a send takes longer, the extra time counts as a delay caused by the outlet.
const MAX_UNBLOCKED_SEND_TIME: Duration = Duration::from_millis(2);

/// Where records go: to stdout, or to jobs.
pub trait Outlet: Send {
    /// Handles events since the last call, such as finished jobs, without blocking. Returns `true`
    /// if the outlet still has work, so that the run must continue even with an empty bucket.
    fn poll(&mut self, _now: Time) -> Result<bool> {
        Ok(false)
    }

    /// Returns whether any job is running. `--max-wait` never stops a run that has running jobs.
    fn has_running_jobs(&self) -> bool {
        false
    }

    /// Returns the time at which the earliest retry delay ends, if a job is waiting for one.
    fn next_retry(&self) -> Option<Time> {
        None
    }

    /// Returns whether the outlet can take a turn now. The writer asks only while the bucket has
    /// records.
    fn readiness(&mut self, now: Time) -> Result<Readiness>;

    /// Returns whether the outlet would take this particular record now. [`Bucket::take`] calls
    /// this method with the bucket locked, so the method must not block.
    fn accepts(&self, _record: &Segment) -> bool {
        true
    }

    /// Sends the records of `turn`. Each record that is sent completely must be counted and removed
    /// from `turn`, even if the call then fails.
    fn send(&mut self, turn: &mut Turn) -> Result<()>;

    /// Sleeps until the time `until`, or indefinitely if it is `None`. Returns early when the
    /// bucket wakes the writer, or when there is an event for `poll` to handle.
    fn wait(&mut self, until: Option<Time>);

    /// Finishes the output. It is called when all records have been sent, or the bucket has been
    /// stopped.
    fn end(&mut self) -> Result<()> {
        Ok(())
    }

    /// Waits for any jobs that are still running. It is the last call on an outlet, and is made
    /// even after a failure.
    /// `exit` is the status with which the writer ended.
    fn wind_up(&mut self, _exit: Exit) {}
}

/// Whether the outlet can take a turn.
#[derive(Clone, Copy)]
pub enum Readiness {
    Ready(Portion),
    /// The outlet is busy. The writer must ask again at this time, or when it is woken.
    Later(Option<Time>),
    /// A slow consumer has just emptied the pipe. The next record must wait a full interval, or the
    /// consumer would get it right after the previous record.
    CaughtUp,
}

/// What the writer has to do next.
pub enum Task {
    /// Give the turn to the outlet, and then pass it to [`Writer::finish`].
    Send(Turn),
    /// Sleep until this time, or until woken.
    Wait(Option<Time>),
    End,
}

pub struct Writer {
    bucket: Arc<Bucket>,
    tally: Arc<Tally>,
    notices: WaitNotices,
    max_wait: Option<MaxWait>,
    /// Whether the writer is *held*: a record is waiting and the outlet is not ready for it.
    is_held: bool,
    /// The figures of the turn in progress, which go into the stats when the turn finishes.
    turn_stats: TurnStats,
}

/// The size of one turn, and how long its records had waited in the bucket when the turn started.
#[derive(Default)]
struct TurnStats {
    size: Size,
    longest_wait: Duration,
    /// The sum of the waits of all the records, in seconds.
    total_wait: f64,
}

impl TurnStats {
    fn of(turn: &Turn) -> Self {
        let mut turn_stats = Self::default();
        for together in turn.segments.chunk_by(|one, next| one.arrived == next.arrived) {
            let size: Size = together.iter().map(Segment::counted).sum();
            let wait = turn.at.since(together[0].arrived);
            turn_stats.size += size;
            turn_stats.longest_wait = turn_stats.longest_wait.max(wait);
            turn_stats.total_wait += wait.as_secs_f64() * size.records as f64;
        }
        turn_stats
    }
}

impl Writer {
    pub fn new(bucket: Arc<Bucket>, tally: Arc<Tally>, notices: WaitNotices) -> Self {
        Self {
            bucket,
            tally,
            notices,
            max_wait: None,
            is_held: false,
            turn_stats: TurnStats::default(),
        }
    }

    /// Makes the writer stop the run instead of waiting longer than `longest` for a turn.
    pub fn with_max_wait(self, longest: Option<Duration>) -> Self {
        Self { max_wait: longest.map(MaxWait::new), ..self }
    }

    /// Runs the writer's loop on the real clock, until all input has been sent, the bucket is
    /// stopped, or something fails.
    pub fn run(&mut self, outlet: &mut dyn Outlet) -> Result<()> {
        sys::sharpen_timers();
        let mut lateness = Lateness::new(MAX_UNBLOCKED_SEND_TIME);
        loop {
            match self.next_task(outlet)? {
                Task::End => return outlet.end(),
                Task::Wait(until) => outlet.wait(until),
                Task::Send(mut turn) => {
                    let sent = outlet.send(&mut turn);
                    let late = lateness.of(sys::now().since(turn.at));
                    self.finish(turn, late);
                    sent?;
                }
            }
        }
    }

    /// Decides what the writer does next. It leaves all sleeping to the caller, so it also works on
    /// a virtual clock.
    pub fn next_task(&mut self, outlet: &mut dyn Outlet) -> Result<Task> {
        let now = self.bucket.clock().now();
        let is_busy = outlet.poll(now)?;
        match self.bucket.contents()? {
            Contents::Records => {}
            Contents::Ended if is_busy => return self.plan_wait(outlet, None, None, now),
            Contents::Nothing => return self.plan_wait(outlet, None, None, now),
            Contents::Ended | Contents::Stopped => return Ok(Task::End),
        }
        let portion = match outlet.readiness(now)? {
            Readiness::Ready(portion) => portion,
            Readiness::Later(until) => {
                self.end_wait();
                let due = self.bucket.note_outlet_not_ready()?;
                if !self.is_held && due.is_some() {
                    self.is_held = true;
                    self.tally.update(|counts| counts.held_since = due);
                }
                return Ok(Task::Wait(until));
            }
            Readiness::CaughtUp => {
                self.end_hold();
                self.bucket.skip_interval();
                return Ok(Task::Wait(Some(now)));
            }
        };
        self.end_hold();
        match self.bucket.take(portion, &|record| outlet.accepts(record))? {
            NextTurn::Send(turn) => {
                self.end_wait();
                self.turn_stats = TurnStats::of(&turn);
                Ok(Task::Send(turn))
            }
            NextTurn::Wait { until, obstacle } => {
                self.tally.update(|counts| counts.obstacle = obstacle);
                self.plan_wait(outlet, until, obstacle, now)
            }
        }
    }

    /// Returns a [`Task::Wait`] that lasts until the time `until`, or until a wake-up if `until` is
    /// `None`. Prints a notice if the wait is long. If the wait exceeds `--max-wait`, stops the
    /// bucket and fails instead.
    fn plan_wait(
        &mut self,
        outlet: &mut dyn Outlet,
        until: Option<Time>,
        obstacle: Option<Obstacle>,
        now: Time,
    ) -> Result<Task> {
        if let Some(max_wait) = &mut self.max_wait {
            if let Some((next_turn, cause)) = next_turn(&self.bucket, outlet, until, obstacle, now)
                && !outlet.has_running_jobs()
            {
                match max_wait.check(next_turn, now) {
                    None => {}
                    Some(wait) if now < wait.stop_at => return Ok(Task::Wait(Some(wait.stop_at))),
                    Some(wait) => {
                        self.bucket.stop();
                        outlet.end()?;
                        let message = self.notices.explain_stop(cause, wait.length);
                        return Err(Exit::WaitTooLong.because(message));
                    }
                }
            } else {
                max_wait.reset();
            }
        }
        if let Some(Obstacle::Reported { until } | Obstacle::Refused { until }) = obstacle
            && !outlet.has_running_jobs()
            && let Some(message) = excessive_wait(until.since(now))
        {
            self.bucket.stop();
            outlet.end()?;
            return Err(Exit::JobsFailed.because(message));
        }
        // The server may have reported that its rate limit is used up. Do not announce that wait
        // while a job is running, because the reply to that job may allow more requests and end the
        // wait.
        let may_end_early =
            matches!(obstacle, Some(Obstacle::Reported { .. })) && outlet.has_running_jobs();
        if let Some(obstacle) = obstacle.filter(|_| !may_end_early) {
            self.notices.note(obstacle, now);
        }
        Ok(Task::Wait(until))
    }

    /// Tells `--max-wait` that the writer is no longer waiting for a turn.
    fn end_wait(&mut self) {
        if let Some(max_wait) = &mut self.max_wait {
            max_wait.reset();
        }
    }

    /// Finishes a turn, and adds it to the stats if it was sent completely. `late` is how long
    /// after `turn.at` the send completed. Any records that are still in the turn were not sent.
    pub fn finish(&mut self, turn: Turn, late: Duration) {
        if turn.segments.is_empty() {
            let TurnStats { size, longest_wait, total_wait } = self.turn_stats;
            self.tally.record(Direction::Out, size, turn.at, |counts| {
                counts.obstacle = None;
                counts.max_wait = counts.max_wait.max(longest_wait + late);
                counts.total_wait += total_wait + late.as_secs_f64() * size.records as f64;
                counts.waits += size.records;
                // Count a blocked write as time spent waiting for the consumer. Ignore a delay of
                // up to `CONSUMER_GRACE`, which the kernel's scheduling alone can cause.
                counts.held += if late > CONSUMER_GRACE { late } else { Duration::ZERO };
            });
        }
        self.bucket.finish(turn, late);
    }

    /// If the writer has been waiting for the outlet to become ready, ends that wait and adds its
    /// length to the stats.
    fn end_hold(&mut self) {
        if std::mem::take(&mut self.is_held) {
            let now = self.bucket.clock().now();
            self.tally.update(|counts| {
                counts.held = counts.held_at(now);
                counts.held_since = None;
            });
        }
    }
}

/// Returns the earliest time at which any waiting record could have a turn, and the cause of its
/// wait. Returns `None` if no record is waiting. A record may wait in the bucket, for a retry, or
/// for room in the key table. `until` and `obstacle` come from [`Bucket::take`].
fn next_turn(
    bucket: &Bucket,
    outlet: &dyn Outlet,
    until: Option<Time>,
    obstacle: Option<Obstacle>,
    now: Time,
) -> Option<(Time, WaitCause)> {
    let in_bucket = match until {
        // `NEVER` means that this run has no lease from its named bucket yet, so the time of its
        // turn is unknown. Use the earliest possible time: the end of the obstacle if there is one,
        // and otherwise now.
        Some(Time::NEVER) => Some(obstacle.map_or(now, Obstacle::until)),
        until => until,
    };
    let waits = [
        (in_bucket, obstacle.map_or(WaitCause::Rate, WaitCause::Obstacle)),
        (outlet.next_retry(), WaitCause::RetryDelay),
        (bucket.next_room_for_key(), WaitCause::FullKeyTable),
    ];
    waits.into_iter().filter_map(|(at, cause)| Some((at?, cause))).min_by_key(|&(at, _)| at)
}
