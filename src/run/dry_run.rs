//! `--dry-run`: runs the real reader, bucket and writer on one thread and a virtual clock.
//!
//! The reader and the writer take steps in turn. When both would sleep, the clock jumps to the
//! earlier of their deadlines, so the run takes no real time.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::supervisor::{Event, Messenger};
use crate::bucket::{Bucket, Portion, Turn, Wakers};
use crate::console::Console;
use crate::exit::output_error;
use crate::input::{Segment, Size};
use crate::jobs::ShellLines;
use crate::output::{Page, STAMPED_TURN};
use crate::pace::Time;
use crate::reader::{Reader, Step};
use crate::report::Tally;
use crate::sys;
use crate::wake::{VirtualTime, WakeFlag};
use crate::writer::{Outlet, Readiness, Task, Writer};

/// The output buffer is written to stdout once it holds this many bytes.
const FLUSH_BYTES: usize = 64 << 10;
/// A dry run fails when its clock reaches this age, well before a [`Time`] would overflow.
const CENTURY: Duration = Duration::from_secs(100 * 31_557_600);

/// Flags that record whether the bucket has asked to wake the reader or the writer.
#[derive(Default)]
pub struct WakeUps {
    reader: Arc<WakeFlag>,
    writer: Arc<WakeFlag>,
}

impl WakeUps {
    pub fn wakers(&self) -> Wakers {
        Wakers { reader: self.reader.clone().into(), writer: self.writer.clone().into() }
    }
}

pub struct DryRun {
    time: Arc<VirtualTime>,
    wake_ups: WakeUps,
    writer: Writer,
    printer: Printer,
    /// The time at which the writer has to run next, or `None` if it waits only for a wake-up.
    due: Option<Time>,
    /// The writer's result, once the writer has finished.
    end: Option<Result<()>>,
}

impl DryRun {
    pub fn new(
        time: Arc<VirtualTime>,
        wake_ups: WakeUps,
        writer: Writer,
        printer: Printer,
    ) -> Self {
        Self { due: Some(time.now()), time, wake_ups, writer, printer, end: None }
    }

    /// Plays the whole run, and sends the results of the reader and the writer to the supervisor.
    pub fn run(mut self, mut reader: Reader, messenger: &Messenger) {
        let read = self.read(&mut reader);
        reader.finish().close();
        let written = loop {
            match self.end.take() {
                Some(result) => break result,
                None => self.advance(None),
            }
        };
        // Send `ReaderEnded` only after the writer has finished too, because both run on this
        // thread. After a signal, the supervisor interrupts this thread only until it gets that
        // event. If the event were sent earlier, nothing could interrupt a blocked write to stdout.
        messenger.send(Event::ReaderEnded, read);
        messenger.send(Event::WriterEnded, written);
        messenger.tell(Event::WriterCleanedUp);
    }

    /// Runs the reader to its end. After each step of the reader, the writer sends every record
    /// that is due.
    fn read(&mut self, reader: &mut Reader) -> Result<()> {
        loop {
            match reader.step()? {
                Step::Continue => self.advance(Some(self.time.now())),
                Step::Wait(until) => self.advance(until),
                Step::End => return Ok(()),
            }
        }
    }

    /// Runs the writer until it would have to sleep. Returns whether the writer has finished.
    fn write(&mut self) -> Result<bool> {
        loop {
            match self.writer.next_task(&mut self.printer)? {
                Task::Send(mut turn) => {
                    let sent = self.printer.send(&mut turn);
                    self.writer.finish(turn, Duration::ZERO);
                    sent?;
                }
                Task::Wait(until) => {
                    self.due = until;
                    return Ok(false);
                }
                Task::End => return self.printer.end().map(|()| true),
            }
        }
    }

    fn fail(&mut self, error: anyhow::Error) {
        self.printer.bucket.stop();
        self.end = Some(Err(error));
    }

    /// Simulates the reader's sleep: runs the writer and advances the virtual clock, until the
    /// clock reaches `time` or the bucket wakes the reader.
    fn advance(&mut self, time: Option<Time>) {
        while self.end.is_none() {
            let now = self.time.now();
            if self.wake_ups.writer.take() || self.due.is_some_and(|due| due <= now) {
                match self.write() {
                    Ok(false) => continue,
                    Ok(true) => self.end = Some(Ok(())),
                    Err(error) => self.fail(error),
                }
            } else if self.wake_ups.reader.take() || time.is_some_and(|time| time <= now) {
                return;
            } else if let Some(next) =
                Time::sooner(self.due, time).filter(|it| *it < Time(0) + CENTURY)
            {
                self.time.set(next);
            } else {
                self.fail(anyhow!("this would take more than a hundred years"));
            }
        }
    }
}

/// The outlet of a dry run. It prints each record to stdout, or with a command, the command line
/// that would run. Its output is buffered, because there is no real pacing to preserve.
pub struct Printer {
    bucket: Arc<Bucket>,
    tally: Arc<Tally>,
    console: Console,
    page: Page,
    commands: Option<ShellLines>,
    buffer: Vec<u8>,
}

impl Printer {
    pub fn new(
        bucket: Arc<Bucket>,
        tally: Arc<Tally>,
        console: Console,
        page: Page,
        commands: Option<ShellLines>,
    ) -> Self {
        Self { bucket, tally, console, page, commands, buffer: Vec::new() }
    }

    fn flush(&mut self) -> Result<()> {
        let written = sys::write_all(sys::stdout(), &self.buffer);
        self.buffer.clear();
        written.map_err(output_error)
    }
}

impl Outlet for Printer {
    fn readiness(&mut self, _: Time) -> Result<Readiness> {
        Ok(Readiness::Ready(match self.commands {
            Some(_) => Portion::OneRecord,
            None => Portion::About(STAMPED_TURN),
        }))
    }

    fn send(&mut self, turn: &mut Turn) -> Result<()> {
        let size: Size = turn.segments.iter().map(Segment::counted).sum();
        if let Some(commands) = &self.commands {
            match commands.line_for(turn.segments.remove(0)) {
                Ok(line) => turn.segments.push(line),
                Err(failure) => {
                    self.console.error(&failure);
                    self.tally.update(|counts| counts.failed += size.records);
                }
            }
        }
        for piece in self.page.lay_out(turn) {
            self.buffer.extend_from_slice(&piece);
        }
        turn.segments.clear();
        self.tally.update(|counts| counts.sent += size);
        if self.buffer.len() >= FLUSH_BYTES { self.flush() } else { Ok(()) }
    }

    fn wait(&mut self, _: Option<Time>) {
        unreachable!("a dry run moves the clock instead")
    }

    fn end(&mut self) -> Result<()> {
        // A real run that is stopped still writes its exempt records, so the dry run must too.
        if self.bucket.is_stopped() && self.commands.is_none() {
            let mut turn = Turn::empty(self.bucket.clock().now());
            turn.segments.extend(self.bucket.take_exempt());
            let sent = self.send(&mut turn);
            self.bucket.finish(turn, Duration::ZERO);
            sent?;
        }
        let marks = self.page.last_marks(&self.bucket.take_gaps(), self.bucket.clock().now());
        self.buffer.extend_from_slice(marks);
        self.flush()
    }
}
