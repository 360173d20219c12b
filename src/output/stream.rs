//! The outlet that writes the records of each turn to stdout.

use std::io::IoSlice;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::hold::{Hold, HoldFor};
use super::mark::Mark;
use super::page::{Page, STAMPED_TURN};
use super::stamp::Stamper;
use crate::bucket::{Bucket, CONSUMER_GRACE, Portion, Turn};
use crate::console::Console;
use crate::exit::output_error;
use crate::input::{Allowance, Segment, Size};
use crate::pace::{Rate, Time};
use crate::report::Tally;
use crate::sys::{self, PipeSize};
use crate::wake::Sleeper;
use crate::writer::{Outlet, Readiness};

/// The approximate size limit of a turn without stamps. It equals the largest pipe buffer.
const PLAIN_TURN: Size = Size { records: u64::MAX, bytes: 1 << 20 };
/// The amount that a pipe is certain to accept without blocking once `poll` reports it writable.
const ONE_PIPE_PAGE: Size = Size { records: u64::MAX, bytes: 4096 };

pub struct StreamSettings {
    pub hold_for: HoldFor,
    pub mark: Option<Mark>,
    /// Whether `--pass` is given.
    pub has_exempt: bool,
}

pub struct Stream {
    bucket: Arc<Bucket>,
    rate: Rate,
    sleeper: Sleeper,
    tally: Arc<Tally>,
    terminal: Console,
    hold: Option<Hold>,
    pipe: PipeSize,
    page: Page,
    /// Whether stdout was full at the last check. No record is stamped until stdout has room again.
    is_blocked: bool,
    /// Whether exempt records or marks may remain to be written after the run is stopped.
    flushes_on_stop: bool,
}

impl Stream {
    pub fn new(
        settings: StreamSettings,
        stamper: Option<Stamper>,
        bucket: Arc<Bucket>,
        rate: Rate,
        sleeper: Sleeper,
        tally: Arc<Tally>,
        console: &Console,
    ) -> Self {
        Self {
            terminal: console.beside_stdout(),
            hold: Hold::new(settings.hold_for),
            pipe: PipeSize::default(),
            flushes_on_stop: settings.has_exempt || settings.mark.is_some(),
            page: Page::new(stamper, settings.mark),
            is_blocked: false,
            bucket,
            rate,
            sleeper,
            tally,
        }
    }

    fn write_last_marks(&mut self) -> Result<()> {
        let marks = self.page.last_marks(&self.bucket.take_gaps(), self.bucket.clock().now());
        Self::write(&self.terminal, vec![IoSlice::new(marks)]).1
    }

    /// After a stop, writes the remaining exempt records and marks, for as long as stdout accepts
    /// them without blocking.
    fn flush_on_stop(&mut self) {
        let has_room = || sys::is_writable(sys::stdout(), Duration::ZERO);
        let mut exempt = self.bucket.take_exempt();
        let mut turn = Turn::empty(self.bucket.clock().now());
        while turn.segments.is_empty() && has_room() {
            let Some(first) = exempt.front_mut() else {
                // A write error is ignored because the run is already stopping.
                let _ = self.write_last_marks();
                break;
            };
            let size = first.allowed(Allowance::exactly(ONE_PIPE_PAGE).or_one_record());
            if size == first.size() {
                turn.segments.extend(exempt.pop_front());
            } else {
                turn.segments.push(first.split_front(size));
            }
            let _ = self.send(&mut turn);
        }
        turn.segments.extend(exempt);
        self.bucket.finish(turn, Duration::ZERO);
    }

    /// Writes `pieces` to stdout. Returns the number of bytes written and whether the write
    /// succeeded. The number is exact even if the write failed partway.
    fn write(terminal: &Console, mut pieces: Vec<IoSlice>) -> (usize, Result<()>) {
        let last = pieces.iter().rev().find_map(|piece| piece.last().copied());
        let mut written = 0;
        let write = || sys::write_counted(sys::stdout(), &mut pieces, &mut written);
        let result = terminal.share(last.as_ref(), write).map_err(output_error);
        (written, result)
    }
}

impl Outlet for Stream {
    fn readiness(&mut self, now: Time) -> Result<Readiness> {
        if let Some(readiness) = self.hold.as_mut().and_then(|hold| hold.check(now)) {
            return Ok(readiness);
        } else if !self.page.has_stamps() {
            return Ok(Readiness::Ready(Portion::About(PLAIN_TURN)));
        } else if std::mem::take(&mut self.is_blocked) {
            sys::await_writable(sys::stdout()).map_err(output_error)?;
            return Ok(Readiness::CaughtUp);
        }
        // A stamp shows when its record was written, but is formatted before the write. If the
        // write then blocked, the stamp would be too early. So wait until stdout has room before
        // starting the turn.
        self.is_blocked = !sys::is_writable(sys::stdout(), CONSUMER_GRACE);
        Ok(match self.is_blocked {
            true => Readiness::Later(Some(now)),
            false => Readiness::Ready(Portion::About(STAMPED_TURN)),
        })
    }

    fn send(&mut self, turn: &mut Turn) -> Result<()> {
        let size: Size = turn.segments.iter().map(Segment::size).sum();
        self.pipe.fit(sys::stdout(), size.flow_at(self.rate));
        let (written, result) = Self::write(&self.terminal, self.page.lay_out(turn));
        let sent = match result {
            Ok(()) => {
                turn.segments.clear();
                size
            }
            Err(_) => self.page.remove_written(turn, written),
        };
        self.tally.update(|counts| counts.sent += sent);
        if let Some(hold) = &mut self.hold {
            hold.note_write(written as u64);
        }
        result
    }

    fn wait(&mut self, until: Option<Time>) {
        self.sleeper.sleep(until);
    }

    fn end(&mut self) -> Result<()> {
        if !self.bucket.is_stopped() {
            return self.write_last_marks();
        } else if self.flushes_on_stop {
            self.flush_on_stop();
        }
        Ok(())
    }
}
