//! All that is written on behalf of jobs. Any write may block, so the loop only hands things to
//! the [`Outbox`]. One thread writes stderr, and another the results, the `--done` list and the log.

use std::io::IoSlice;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use crossbeam_channel::Receiver;

use super::Jobs;
use super::job::{Claims, JobResult, Receipt};
use super::order::ReorderBuffer;
use super::output::Output;
use super::pipes::StdStream;
use super::pool::{Claim, Pool};
use super::resume::EntryFile;
use crate::console::Console;
use crate::exit::output_error;
use crate::report::StderrWriter;
use crate::sys::{self, PipeSize};

/// How much may wait for leaky's stdout, and for its stderr, before the jobs have to wait too.
const BACKLOG: u64 = 256 << 10;
/// What a piece costs there beside its bytes.
const PIECE_OVERHEAD: u64 = 256;
/// How many messages of each kind are shown.
const NAMED: u64 = 20;

/// What the results thread is told.
pub enum Report {
    Log(Vec<u8>),
    Lines(Output, Claim),
    /// A try is over, or a job is given up. The numbers are those of its records.
    Ended(Box<(Fate, JobResult)>, Range<u64>, Option<Claims>),
    /// Records have been skipped or dropped, which results may have been waiting for.
    Settled,
    Halt(anyhow::Error),
    /// Nothing follows. The claim is given back when all is done.
    Finish(Claim),
}

/// What becomes of a job after a try. Each text is a cause.
#[derive(Clone, PartialEq)]
pub enum Fate {
    Succeeded,
    Failed(String),
    /// These two are tried again.
    Retried(String),
    Refused,
    /// The end of the run has cut it short.
    Unfinished(String),
}

/// The loop's end. None of this blocks.
pub struct Outbox {
    jobs: Arc<Jobs>,
    stderr: StderrWriter,
    stdout_backlog: Pool,
    stderr_backlog: Pool,
    has_halted: bool,
}

impl Outbox {
    pub fn new(jobs: Arc<Jobs>) -> Self {
        Self {
            stderr: StderrWriter::new(jobs.host.console.clone()),
            jobs,
            stdout_backlog: Pool::new(BACKLOG),
            stderr_backlog: Pool::new(BACKLOG),
            has_halted: false,
        }
    }

    pub fn is_full(&self, stream: StdStream) -> bool {
        match stream {
            StdStream::Stdout => self.stdout_backlog.is_used_up(),
            StdStream::Stderr => self.stderr_backlog.is_used_up(),
        }
    }

    /// Whether it would be wrong to start another job.
    pub fn is_closed(&self) -> bool {
        self.has_halted || self.is_full(StdStream::Stdout) || self.is_full(StdStream::Stderr)
    }

    /// Passes on a part of what a running job has written.
    pub fn pass_on(&mut self, stream: StdStream, output: Output) {
        match stream {
            StdStream::Stdout => {
                let claim = self.stdout_backlog.claim(output.len() + PIECE_OVERHEAD);
                self.jobs.report(Report::Lines(output, claim));
            }
            StdStream::Stderr => self.on_stderr(output.len(), move |console| {
                show(&output, console);
            }),
        }
    }

    pub fn write(&mut self, text: Vec<u8>) {
        if self.jobs.tries.used() == 0 && self.stderr_backlog.used() == 0 {
            // No job needs watching, and this way the text comes before what the next one writes.
            self.jobs.host.console.write(&text);
        } else {
            self.on_stderr(text.len() as u64, move |console| console.write(&text));
        }
    }

    pub fn notice(&mut self, message: String) {
        self.on_stderr(0, move |console| console.notice(&message));
    }

    /// Ends the run with `error`, once what has led to it has been told.
    pub fn halt(&mut self, error: anyhow::Error) {
        self.has_halted = true;
        self.send(Report::Halt(error));
    }

    /// `report` waits for all that has been handed over for stderr.
    pub fn send(&mut self, report: Report) {
        let jobs = self.jobs.clone();
        self.stderr.when_done(move || jobs.report(report));
    }

    fn on_stderr(&mut self, length: u64, write: impl FnOnce(&Console) + Send + 'static) {
        let claim = self.stderr_backlog.claim(length + PIECE_OVERHEAD);
        let waker = self.jobs.waker.clone();
        self.stderr.send(move |console| {
            write(console);
            drop(claim);
            waker.wake();
        });
    }
}

/// How the last result ended. Many servers send JSON with no newline.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Fine,
    JsonInMidLine,
    PointedOut,
}

/// The results thread.
pub struct Results {
    jobs: Arc<Jobs>,
    order: Option<ReorderBuffer>,
    done: Option<EntryFile>,
    log: Option<EntryFile>,
    /// Makes way for output, if the progress line is on the same terminal.
    beside_stdout: Console,
    stdout_size: PipeSize,
    /// To be said at the first output, if stdout does not keep results from run to run.
    warning: Option<String>,
    ending: Ending,
    stdout_has_failed: bool,
    done_list_has_failed: bool,
    /// How many messages of each kind there have been, and the records that are unfinished.
    failures: u64,
    retries: u64,
    cut_short: u64,
    unfinished_records: u64,
}

impl Results {
    pub fn new(
        jobs: Arc<Jobs>,
        order: Option<ReorderBuffer>,
        done: Option<EntryFile>,
        done_before: usize,
        log: Option<EntryFile>,
    ) -> Self {
        let warning = (done.is_some() && sys::is_overwritten_file(sys::stdout())).then(|| {
            let erased = match done_before {
                0 => String::new(),
                count => format!(". It lacks those of the {count} that --done lists; delete the list to redo them"),
            };
            format!("stdout is a file opened with >, so a rerun would erase these results; resume with >> to keep them{erased}")
        });
        Self {
            beside_stdout: jobs.host.console.beside_stdout(),
            jobs,
            order,
            done,
            log,
            stdout_size: PipeSize::default(),
            warning,
            ending: Ending::Fine,
            stdout_has_failed: false,
            done_list_has_failed: false,
            failures: 0,
            retries: 0,
            cut_short: 0,
            unfinished_records: 0,
        }
    }

    /// Each claim is given back only after its work, which may have stopped the run.
    pub fn run(mut self, reports: &Receiver<Report>) {
        for report in reports {
            match report {
                Report::Log(entry) => {
                    self.append_to_log(&entry);
                    continue;
                }
                Report::Lines(output, _claim) => self.write_lines(&output),
                Report::Ended(ended, numbers, _claims) => self.conclude(ended.0, ended.1, numbers),
                Report::Settled => {}
                Report::Halt(error) => self.jobs.fail(error),
                Report::Finish(_claim) => self.finish(),
            }
            self.jobs.waker.wake_by_ref();
            self.deliver_due();
        }
    }

    fn append_to_log(&mut self, entry: &[u8]) {
        if let Some(Err(error)) = self.log.as_mut().map(|log| log.append(entry)) {
            self.log = None;
            self.jobs.fail(error);
        }
    }

    fn write_lines(&mut self, output: &Output) {
        if self.stdout_has_failed {
            self.divert(output);
        } else if let Err(error) = self.write(output, &mut 0) {
            self.jobs.fail(error);
        }
    }

    fn conclude(&mut self, fate: Fate, mut result: JobResult, numbers: Range<u64>) {
        let console = &self.jobs.host.console;
        let name = &result.receipt.name;
        match fate {
            Fate::Succeeded => {}
            Fate::Failed(cause) => {
                self.jobs.host.tally.update(|counts| counts.failed += result.receipt.records);
                result.receipt.records = 0;
                if self.done.is_some() {
                    self.divert(&result.output);
                    result.output = Output::new(&self.jobs.output_memory);
                }
                self.failures += 1;
                if self.failures <= NAMED {
                    console.error(&format!("job failed ({cause}): {name}"));
                } else if self.failures == NAMED + 1 {
                    console.error("more jobs have failed, and are only counted");
                }
            }
            Fate::Refused => return self.divert(&result.output),
            Fate::Retried(cause) => {
                self.divert(&result.output);
                self.retries += 1;
                if self.retries <= NAMED {
                    console.notice(&format!("job failed ({cause}): {name}"));
                } else if self.retries == NAMED + 1 {
                    console.notice("more retries are to come, and are not announced");
                }
                return;
            }
            Fate::Unfinished(cause) => return self.withhold(&result, &cause),
        }
        let is_due = numbers.start <= self.jobs.settled.first_unsettled();
        self.deliver_due();
        match &mut self.order {
            Some(order) if !is_due && !result.output.is_empty() => {
                if let Err(error) = order.push(numbers.start, result) {
                    self.jobs.fail(error);
                }
            }
            _ => self.deliver(&result),
        }
        if self.order.is_some() {
            self.jobs.settled.insert(numbers);
        }
    }

    fn deliver_due(&mut self) {
        while let Some(result) = self.take_waiting(self.jobs.settled.first_unsettled()) {
            self.deliver(&result);
            self.jobs.waker.wake_by_ref();
        }
    }

    fn take_waiting(&mut self, limit: u64) -> Option<JobResult> {
        loop {
            match self.order.as_mut()?.pop_before(limit)? {
                Ok(result) => return Some(result),
                Err(error) => self.jobs.fail(error),
            }
        }
    }

    /// Deals with the results that wait for one that will not come in this run.
    fn finish(&mut self) {
        self.deliver_due();
        while let Some(result) = self.take_waiting(u64::MAX) {
            if self.done.is_some() {
                // Written now, it would come before the result that the resume fills in.
                self.withhold(&result, "its output was waiting for an earlier job, under -k");
            } else {
                self.deliver(&result);
            }
        }
        if self.failures.max(self.cut_short) > NAMED {
            let failed = self.jobs.host.tally.counts().failed;
            self.jobs.host.console.error(&match self.unfinished_records {
                0 => format!("{failed} failed in all"),
                unfinished => format!("{failed} failed in all, of which {unfinished} unfinished"),
            });
        }
    }

    fn deliver(&mut self, result: &JobResult) {
        // A result that cannot be listed would come again on a resume.
        if !self.done_list_has_failed && (!self.stdout_has_failed || result.output.is_empty()) {
            let Err(error) = self.write_and_list(result) else { return };
            self.jobs.fail(error);
        }
        self.withhold(result, "its result could not be written");
    }

    /// A result that stayed in a file, whole or in part, would be there twice after a resume.
    fn write_and_list(&mut self, JobResult { receipt, output }: &JobResult) -> Result<()> {
        if output.is_empty() {
            return self.list(receipt);
        }
        if let Some(warning) = self.warning.take() {
            self.jobs.host.console.error(&warning);
        }
        sys::whole_or_not_at_all(sys::stdout(), |written| {
            self.write(output, written)?;
            self.list(receipt)
        })
    }

    fn list(&mut self, receipt: &Receipt) -> Result<()> {
        let Some(done) = self.done.as_mut().filter(|_| receipt.records > 0) else { return Ok(()) };
        done.append(&receipt.entries).inspect_err(|_| self.done_list_has_failed = true)
    }

    /// Adds to `written` as it goes.
    fn write(&mut self, output: &Output, written: &mut usize) -> Result<()> {
        self.stdout_size.fit(sys::stdout(), output.len());
        let mut last = 0;
        let outcome = output.read(|piece| {
            last = piece[piece.len() - 1];
            let write = || sys::write_counted(sys::stdout(), &mut [IoSlice::new(piece)], written);
            self.beside_stdout.share(Some(&last), write).map_err(output_error)
        });
        self.stdout_has_failed |= outcome.is_err();
        outcome.inspect(|()| self.note_ending(last))
    }

    fn note_ending(&mut self, last: u8) {
        let console = &self.jobs.host.console;
        self.ending = match self.ending {
            Ending::Fine if last == b'}' => Ending::JsonInMidLine,
            Ending::JsonInMidLine => {
                console.notice("outputs end without a newline, so they share a line");
                Ending::PointedOut
            }
            ending => ending,
        };
    }

    /// Counts the job as unfinished, unless it has been counted as failed.
    fn withhold(&mut self, JobResult { receipt, output }: &JobResult, cause: &str) {
        self.divert(output);
        self.jobs.host.tally.update(|counts| counts.failed += receipt.records);
        if receipt.records > 0 && !self.jobs.is_ending_quietly() {
            self.cut_short += 1;
            self.unfinished_records += receipt.records;
            if self.cut_short <= NAMED {
                let message = format!("job unfinished ({cause}): {}", receipt.name);
                self.jobs.host.console.error(&message);
            }
        }
    }

    /// Shows the stdout of a try on stderr, as it is not the record's result.
    fn divert(&self, output: &Output) {
        let console = &self.jobs.host.console;
        if !output.is_empty() && !self.jobs.is_ending_quietly() && !show(output, console) {
            console.write(b"\n");
        }
    }
}

/// Writes `output` to stderr. Returns whether it ended a line.
fn show(output: &Output, console: &Console) -> bool {
    let mut ends_line = true;
    // Only a note for the user is lost if it cannot be read back.
    let _ = output.read(|piece| {
        console.write(piece);
        ends_line = piece.ends_with(b"\n");
        Ok(())
    });
    ends_line
}
