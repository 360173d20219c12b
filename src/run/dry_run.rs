//! `--dry-run`: the real reader, bucket and writer, on one thread and a virtual clock. Whenever the
//! reader would wait, the writer runs, and the clock jumps to whichever of them is due next.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;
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
use crate::wake::VirtualTime;
use crate::writer::{Outlet, Readiness, Task, Writer};

const WRITTEN_AT_A_TIME: usize = 64 << 10;
/// Some way short of where a [`Time`] ends.
const CENTURY: Duration = Duration::from_secs(100 * 31_557_600);

/// Whether the bucket has woken the reader, and the writer.
#[derive(Default)]
pub struct WakeUps {
    reader: Arc<Flag>,
    writer: Arc<Flag>,
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Flag {
    fn take(&self) -> bool {
        self.0.load(Ordering::Relaxed) && self.0.swap(false, Ordering::Relaxed)
    }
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
    /// When the writer is due, unless it is woken.
    due: Option<Time>,
    /// How the writer has ended.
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

    pub fn run(mut self, mut reader: Reader, messenger: &Messenger) {
        let read = self.read(&mut reader);
        reader.finish().close();
        let written = loop {
            match self.end.take() {
                Some(result) => break result,
                None => self.advance(None),
            }
        };
        // Only now, as a stop interrupts this thread for as long as it counts as the reader.
        messenger.send(Event::ReaderEnded, read);
        messenger.send(Event::WriterEnded, written);
        messenger.tell(Event::WriterDropped);
    }

    /// Runs the reader to its end. After each of its steps, the writer does all that is due.
    fn read(&mut self, reader: &mut Reader) -> Result<()> {
        loop {
            match reader.step()? {
                Step::Continue => self.advance(Some(self.time.now())),
                Step::Wait(until) => self.advance(until),
                Step::End => return Ok(()),
            }
        }
    }

    /// Lets the writer do all that needs no waiting. Returns whether it has ended.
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

    /// Runs the writer and moves the clock, until `time` or until the bucket wakes the reader.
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

/// Stdout with no pacing to keep, so with a buffer. With a command it gets the command lines.
pub struct Printer {
    bucket: Arc<Bucket>,
    tally: Arc<Tally>,
    console: Console,
    page: Page,
    commands: Option<ShellLines>,
    out: Vec<u8>,
}

impl Printer {
    pub fn new(
        bucket: Arc<Bucket>,
        tally: Arc<Tally>,
        console: Console,
        page: Page,
        commands: Option<ShellLines>,
    ) -> Self {
        Self { bucket, tally, console, page, commands, out: Vec::new() }
    }

    fn flush(&mut self) -> Result<()> {
        let written = sys::write_all(sys::stdout(), &self.out);
        self.out.clear();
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
            self.out.extend_from_slice(&piece);
        }
        turn.segments.clear();
        self.tally.update(|counts| counts.sent += size);
        if self.out.len() >= WRITTEN_AT_A_TIME { self.flush() } else { Ok(()) }
    }

    fn wait(&mut self, _: Option<Time>) {
        unreachable!("a dry run moves the clock instead")
    }

    fn end(&mut self) -> Result<()> {
        let marks = self.page.last_marks(&self.bucket.take_gaps(), self.bucket.clock().now());
        self.out.extend_from_slice(marks);
        self.flush()
    }
}
