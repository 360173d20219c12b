//! The writer thread: takes records from the bucket as the limits allow, and gives them to an
//! outlet. A turn needs a record, then an outlet that is ready, and then the limits.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::bucket::{Bucket, CONSUMER_GRACE, Contents, Next, Portion, Turn};
use crate::exit::Exit;
use crate::input::{Segment, Size};
use crate::pace::{Lateness, MaxWait, Obstacle, Time};
use crate::report::{Direction, Tally, WaitNotices};
use crate::sys;

/// Starting a process can take this long. A send that takes longer was kept waiting.
const LONGEST_USUAL_SEND: Duration = Duration::from_millis(2);

/// Where records go: to stdout, or to jobs.
pub trait Outlet: Send {
    /// Deals with what has happened since the last call, without blocking.
    /// Returns whether the run has to go on even if the bucket is empty.
    fn poll(&mut self, _now: Time) -> Result<bool> {
        Ok(false)
    }

    /// Whether any job is running. `--max-wait` does not stop the run while one is.
    fn has_running_jobs(&self) -> bool {
        false
    }

    /// Returns the time at which the earliest retry delay ends, if a job is waiting for one.
    fn next_retry(&self) -> Option<Time> {
        None
    }

    /// Asked only while the bucket has records.
    fn readiness(&mut self, now: Time) -> Result<Readiness>;

    /// Whether it would take this record now. See [`Bucket::take`], under whose lock it is asked.
    fn accepts(&self, _record: &Segment) -> bool {
        true
    }

    /// Removes from `turn` the records that leave whole, and counts them, also when it fails.
    fn send(&mut self, turn: &mut Turn) -> Result<()>;

    /// Sleeps until that time at most. It returns early when the bucket wakes the writer, or when
    /// there is something to `poll` for.
    fn wait(&mut self, until: Option<Time>);

    /// Called when all has been sent, or the bucket has been stopped.
    fn end(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called last, also after a failure, on an outlet that may still have jobs running.
    fn wind_up(&mut self) {}
}

#[derive(Clone, Copy)]
pub enum Readiness {
    Ready(Portion),
    /// Ask again at that time, or after a wake-up.
    Later(Option<Time>),
    /// The consumer has only now read what was sent before, so the next record waits an interval.
    CaughtUp,
}

/// What the writer has to do next.
pub enum Task {
    /// Give this to the outlet, and then to [`Writer::finish`].
    Send(Turn),
    Wait(Option<Time>),
    End,
}

pub struct Writer {
    bucket: Arc<Bucket>,
    tally: Arc<Tally>,
    notices: WaitNotices,
    max_wait: Option<MaxWait>,
    /// Whether a record is due and the outlet is not ready for it.
    is_held: bool,
    /// Of the turn under way.
    departure: Departure,
}

/// The records of one turn, and how long they had waited at its start.
#[derive(Default)]
struct Departure {
    size: Size,
    longest_wait: Duration,
    /// In seconds.
    total_wait: f64,
}

impl Departure {
    fn of(turn: &Turn) -> Self {
        let mut departure = Self::default();
        for together in turn.segments.chunk_by(|one, next| one.arrived == next.arrived) {
            let size: Size = together.iter().map(Segment::counted).sum();
            let wait = turn.at.since(together[0].arrived);
            departure.size += size;
            departure.longest_wait = departure.longest_wait.max(wait);
            departure.total_wait += wait.as_secs_f64() * size.records as f64;
        }
        departure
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
            departure: Departure::default(),
        }
    }

    /// Makes the writer stop the run instead of waiting longer than `longest` for a turn.
    pub fn with_max_wait(self, longest: Option<Duration>) -> Self {
        Self { max_wait: longest.map(MaxWait::new), ..self }
    }

    /// Sends until the input has ended, the bucket is stopped, or something fails.
    pub fn run(&mut self, outlet: &mut dyn Outlet) -> Result<()> {
        sys::sharpen_timers();
        let mut lateness = Lateness::new(LONGEST_USUAL_SEND);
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

    /// This never sleeps, so it also runs on virtual time.
    pub fn next_task(&mut self, outlet: &mut dyn Outlet) -> Result<Task> {
        let now = self.bucket.clock().now();
        let is_busy = outlet.poll(now)?;
        match self.bucket.contents()? {
            Contents::Records => {}
            Contents::Ended if is_busy => return self.wait(outlet, None, None, now),
            Contents::Nothing => return self.wait(outlet, None, None, now),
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
            Next::Send(turn) => {
                self.end_wait();
                self.departure = Departure::of(&turn);
                Ok(Task::Send(turn))
            }
            Next::Wait { until, obstacle } => {
                self.tally.update(|counts| counts.obstacle = obstacle);
                self.wait(outlet, until, obstacle, now)
            }
        }
    }

    /// Returns the task of waiting for the bucket's next turn, which is at `until`, or is `None`
    /// if no record in the bucket is waiting for one. Fails if the wait exceeds `--max-wait`.
    fn wait(
        &mut self,
        outlet: &mut dyn Outlet,
        until: Option<Time>,
        obstacle: Option<Obstacle>,
        now: Time,
    ) -> Result<Task> {
        if let Some((stop_at, next_turn)) = self.check_max_wait(outlet, until, obstacle, now) {
            if now < stop_at {
                return Ok(Task::Wait(Some(stop_at)));
            }
            self.bucket.stop();
            outlet.end()?;
            let message = self.notices.explain_stop(obstacle, next_turn, now);
            return Err(Exit::WaitTooLong.because(message));
        }
        if let Some(obstacle) = obstacle {
            self.notices.note(obstacle, now);
        }
        Ok(Task::Wait(until))
    }

    /// If the next turn is beyond `--max-wait`, returns when to stop, and the time of that turn.
    fn check_max_wait(
        &mut self,
        outlet: &dyn Outlet,
        until: Option<Time>,
        obstacle: Option<Obstacle>,
        now: Time,
    ) -> Option<(Time, Time)> {
        let max_wait = self.max_wait.as_mut()?;
        let next_in_bucket = match until {
            // A named bucket gives no time until it has a lease. The obstacle then tells the
            // earliest time for a turn. With no obstacle, the lease may come at any moment.
            Some(Time::NEVER) => Some(obstacle.map_or(now, Obstacle::until)),
            until => until,
        };
        match Time::sooner(next_in_bucket, outlet.next_retry()) {
            Some(next_turn) if !outlet.has_running_jobs() => {
                Some((max_wait.stop_time(next_turn, now)?, next_turn))
            }
            _ => {
                max_wait.reset();
                None
            }
        }
    }

    fn end_wait(&mut self) {
        if let Some(max_wait) = &mut self.max_wait {
            max_wait.reset();
        }
    }

    /// Ends a turn that left `late` by so much. What the outlet has left in it was not sent.
    pub fn finish(&mut self, turn: Turn, late: Duration) {
        if turn.segments.is_empty() {
            let Departure { size, longest_wait, total_wait } = self.departure;
            self.tally.record(Direction::Out, size, turn.at, |counts| {
                counts.obstacle = None;
                counts.max_wait = counts.max_wait.max(longest_wait + late);
                counts.total_wait += total_wait + late.as_secs_f64() * size.records as f64;
                counts.waits += size.records;
                // Less than this may as well be the kernel's scheduling.
                counts.held += if late > CONSUMER_GRACE { late } else { Duration::ZERO };
            });
        }
        self.bucket.finish(turn, late);
    }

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
