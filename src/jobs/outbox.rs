//! The event loop's way to write without blocking.
//!
//! Any write may block, and the loop has to keep watching its processes. So the loop hands text for
//! stderr to one thread, and sends a [`Report`] to the results thread for everything else. If either
//! thread falls behind, the outbox becomes full and the loop stops reading the jobs' pipes.

use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

use crossbeam_channel::Sender;

use super::output::Output;
use super::policy::Next;
use super::pool::{Claim, Claims, Pool};
use crate::console::Console;
use crate::report::StderrWriter;

/// The most bytes that may be queued for leaky's stdout, and separately for its stderr. Beyond this
/// limit, leaky starts no tries and stops forwarding the jobs' output.
const MAX_BACKLOG: u64 = 256 << 10;
/// The estimated bytes of bookkeeping for each queued piece of output. They count toward
/// [`MAX_BACKLOG`], so that many tiny pieces cannot use unbounded memory.
const PIECE_OVERHEAD: u64 = 256;

/// A function that ends the run with an error. After it returns, the bucket gives no more turns.
pub type FailRun = Arc<dyn Fn(anyhow::Error) + Send + Sync>;

/// One of a job's two output streams. The value is the stream's file descriptor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StdStream {
    Stdout = 1,
    Stderr = 2,
}

/// A message to the results thread. A [`Claim`] in a message keeps memory or a slot reserved until
/// that thread has handled the message.
pub enum Report {
    /// A line for the `--joblog` file.
    Log(Vec<u8>),
    /// Complete lines from the stdout of a running job. The [`Claim`] counts their bytes as queued
    /// until they have been written.
    Lines(Output, Claim),
    /// A try has ended, or a job that was waiting for a retry has been abandoned.
    Try(Box<TryReport>, Option<Claims>),
    /// Records were skipped or dropped, so `--keep-order` may now be able to write later results.
    Settled,
    /// The run has to end with this error.
    Halt(anyhow::Error),
    /// The last message of the run. The results thread drops the [`Claim`] when it has written all
    /// output, and the event loop waits for that.
    Finish(Claim),
}

pub struct TryReport {
    pub next: Next,
    pub result: JobResult,
    /// The numbers of the job's records.
    pub numbers: Range<u64>,
}

/// The stdout of a try, with the details that are needed to report its job as done or as failed.
pub struct JobResult {
    pub receipt: Receipt,
    pub output: Output,
}

/// The details that are needed to report a job as done or as failed. They are kept after the job
/// has ended, because a failed write of its output must still be reported.
#[derive(Debug, PartialEq)]
pub struct Receipt {
    /// How many records the job has. This becomes 0 when the records are counted as failed, so that
    /// they cannot be counted twice.
    pub records: u64,
    /// The job's name in messages.
    pub name: String,
    /// The bytes to append to the `--done` list. Empty unless the job has succeeded.
    pub entries: Vec<u8>,
}

pub struct Outbox {
    console: Console,
    stderr: StderrWriter,
    reports: Sender<Report>,
    /// Wakes the event loop when the stderr backlog shrinks.
    event_loop: Waker,
    /// Counts the tries that have started and whose results have not been written yet.
    tries: Pool,
    stdout_backlog: Pool,
    stderr_backlog: Pool,
    /// Whether an error is ending the run: the policy has halted it, or output could not be stored.
    has_halted: bool,
}

impl Outbox {
    pub fn new(console: Console, reports: Sender<Report>, event_loop: Waker, tries: Pool) -> Self {
        Self {
            stderr: StderrWriter::new(console.clone()),
            console,
            reports,
            event_loop,
            tries,
            stdout_backlog: Pool::new(MAX_BACKLOG),
            stderr_backlog: Pool::new(MAX_BACKLOG),
            has_halted: false,
        }
    }

    pub fn is_full(&self, stream: StdStream) -> bool {
        match stream {
            StdStream::Stdout => self.stdout_backlog.is_used_up(),
            StdStream::Stderr => self.stderr_backlog.is_used_up(),
        }
    }

    /// Returns whether no try may start, because the run is halting or output is backed up.
    pub fn blocks_new_tries(&self) -> bool {
        self.has_halted || self.is_full(StdStream::Stdout) || self.is_full(StdStream::Stderr)
    }

    /// Queues a piece of a running job's output for leaky's own `stream`.
    pub fn pass_on(&mut self, stream: StdStream, output: Output) {
        match stream {
            StdStream::Stdout => {
                let claim = self.stdout_backlog.claim(output.len() + PIECE_OVERHEAD);
                let _ = self.reports.send(Report::Lines(output, claim));
            }
            StdStream::Stderr => self.queue_for_stderr(output.len(), move |console| {
                output.copy_to(console);
            }),
        }
    }

    pub fn write_to_stderr(&mut self, text: Vec<u8>) {
        if self.tries.used() == 0 && self.stderr_backlog.used() == 0 {
            // No job is running, so it does no harm if this write blocks the event loop. Writing
            // directly ensures that `text` appears before any stderr of the next job.
            self.console.write(&text);
        } else {
            self.queue_for_stderr(text.len() as u64, move |console| console.write(&text));
        }
    }

    pub fn notice(&mut self, message: String) {
        self.queue_for_stderr(0, move |console| console.notice(&message));
    }

    /// Sends a line for the `--joblog` file to the results thread at once. The line does not wait
    /// for queued stderr output, so the log stays current even if stderr is blocked.
    pub fn log(&self, entry: Vec<u8>) {
        let _ = self.reports.send(Report::Log(entry));
    }

    /// Stops new tries from starting, and ends the run with `error` once the results thread has
    /// handled all earlier messages.
    pub fn halt(&mut self, error: anyhow::Error) {
        self.has_halted = true;
        self.send(Report::Halt(error));
    }

    /// Sends `report` to the results thread, after everything queued for stderr has been written.
    /// That way a job's own error message comes before leaky's message about the job.
    pub fn send(&mut self, report: Report) {
        let reports = self.reports.clone();
        self.stderr.when_done(move || _ = reports.send(report));
    }

    /// Runs `write` on the stderr thread. `length` bytes count as queued until `write` returns.
    fn queue_for_stderr(&mut self, length: u64, write: impl FnOnce(&Console) + Send + 'static) {
        let claim = self.stderr_backlog.claim(length + PIECE_OVERHEAD);
        let event_loop = self.event_loop.clone();
        self.stderr.send(move |console| {
            write(console);
            drop(claim);
            event_loop.wake();
        });
    }
}
