//! The results thread. It writes the jobs' results, the `--done` list and the job log, and names
//! the jobs that failed.
//!
//! Stdout should get only one result for each job. So the stdout of a try is copied to stderr
//! instead whenever the job will run again, in this run or on a resume. The exception is
//! `--line-buffer`, which writes each line before the outcome of its try is known.

use std::io::IoSlice;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

use anyhow::Result;
use crossbeam_channel::Receiver;

use super::order::ReorderBuffer;
use super::outbox::{FailRun, JobResult, Receipt, Report, TryReport};
use super::output::Output;
use super::policy::Next;
use super::resume::EntryFile;
use crate::console::Console;
use crate::exit::{Exit, output_error};
use crate::report::Tally;
use crate::sys::{self, PipeSize};

/// The most "job failed" messages that a run prints. Messages about retries and about unfinished
/// jobs each have their own limit of the same size.
const MOST_NAMED: u64 = 20;

/// The results thread's connections to the rest of the run.
pub struct RunLinks {
    pub console: Console,
    pub tally: Arc<Tally>,
    pub fail_run: FailRun,
    /// Wakes the event loop when a slot or memory has been freed.
    pub event_loop: Waker,
    /// Whether a signal is ending the run.
    pub was_signalled: Arc<AtomicBool>,
}

/// Tracks whether to warn that the results of several jobs share one line of stdout. That happens
/// because many servers send JSON without a final newline. leaky warns only once.
#[derive(Clone, Copy, PartialEq, Eq)]
enum NewlineWarning {
    NotNeeded,
    /// The last result ended in `}` with no newline. Warn if another result follows.
    DueAtNextResult,
    Given,
}

pub struct Results {
    run: RunLinks,
    /// Holds each result until all earlier jobs have finished. This is `None` without
    /// `--keep-order`.
    order: Option<ReorderBuffer>,
    done: Option<EntryFile>,
    log: Option<EntryFile>,
    /// Clears the progress line before output is written, if stdout is the same terminal.
    beside_stdout: Console,
    stdout_size: PipeSize,
    /// A warning to print before the first result. It is set if stdout was redirected with `>`
    /// under `--done`, because running the same command again would erase the earlier results.
    overwrite_warning: Option<String>,
    newline_warning: NewlineWarning,
    stdout_has_failed: bool,
    done_list_has_failed: bool,
    failed_jobs: u64,
    retries: u64,
    unfinished_jobs: u64,
    unfinished_records: u64,
}

impl Results {
    /// `done_before` is the number of entries that the `--done` list had at the start of the run.
    pub fn new(
        run: RunLinks,
        order: Option<ReorderBuffer>,
        done: Option<EntryFile>,
        done_before: usize,
        log: Option<EntryFile>,
    ) -> Self {
        let rerun_would_erase = done.is_some() && sys::is_overwritten_file(sys::stdout());
        Self {
            beside_stdout: run.console.beside_stdout(),
            run,
            order,
            done,
            log,
            stdout_size: PipeSize::default(),
            overwrite_warning: rerun_would_erase.then(|| overwrite_warning(done_before)),
            newline_warning: NewlineWarning::NotNeeded,
            stdout_has_failed: false,
            done_list_has_failed: false,
            failed_jobs: 0,
            retries: 0,
            unfinished_jobs: 0,
            unfinished_records: 0,
        }
    }

    /// Runs the results thread, which handles `reports` in order. A try's slot is released only
    /// after its report has been handled. If writing the try's output fails, the run therefore
    /// stops before another job takes that slot.
    pub fn run(mut self, reports: &Receiver<Report>) {
        for report in reports {
            match report {
                Report::Log(entry) => {
                    self.append_to_log(&entry);
                    continue;
                }
                Report::Lines(output, _claim) => self.write_lines(&output),
                Report::Try(report, _claims) => self.handle_try(*report),
                Report::Settled => {}
                Report::Halt(error) => self.fail_run(error),
                Report::Finish(_claim) => self.finish(),
            }
            self.run.event_loop.wake_by_ref();
            self.deliver_due();
        }
    }

    fn append_to_log(&mut self, entry: &[u8]) {
        if let Some(Err(error)) = self.log.as_mut().map(|log| log.append(entry)) {
            self.log = None;
            self.fail_run(error);
        }
    }

    fn write_lines(&mut self, output: &Output) {
        if self.stdout_has_failed {
            self.copy_to_stderr(output);
        } else if let Err(error) = self.write(output, &mut 0) {
            self.fail_run(error);
        }
    }

    fn handle_try(&mut self, TryReport { next, mut result, numbers }: TryReport) {
        match next {
            Next::Succeed => {}
            Next::Fail { cause } => self.mark_failed(&mut result, &cause),
            Next::Retry { cause, .. } => return self.announce_retry(&result, &cause),
            Next::Requeue { .. } => return self.copy_to_stderr(&result.output),
            Next::Abandon { cause } => return self.mark_unfinished(&result, &cause),
        }
        let Some(settled) = self.order.as_ref().map(|order| order.settled.clone()) else {
            return self.deliver(&result);
        };
        // Compute `is_due` before writing the buffered results. The reader thread may drop an
        // earlier record between the two steps. In the opposite order, that could make `is_due`
        // true while an earlier result is still buffered, and this result would be written first.
        let is_due = numbers.start <= settled.first_unsettled();
        self.deliver_due();
        if is_due || result.output.is_empty() {
            self.deliver(&result);
        } else if let Some(order) = &mut self.order
            && let Err(error) = order.push(numbers.start, result)
        {
            self.fail_run(error);
        }
        settled.insert(numbers);
    }

    /// Counts a job that has failed its last try, and reports it on stderr. With `--done`, a
    /// resumed run will repeat the job, so the job's output goes to stderr instead of stdout.
    fn mark_failed(&mut self, result: &mut JobResult, cause: &str) {
        self.run.tally.update(|counts| counts.failed += result.receipt.records);
        result.receipt.records = 0;
        if self.done.is_some() {
            self.copy_to_stderr(&result.output);
            result.output = Output::empty();
        }
        self.failed_jobs += 1;
        if self.failed_jobs <= MOST_NAMED {
            self.run.console.error(&format!("job failed ({cause}): {}", result.receipt.name));
        } else if self.failed_jobs == MOST_NAMED + 1 {
            self.run.console.error("more jobs have failed, and are only counted");
        }
    }

    fn announce_retry(&mut self, result: &JobResult, cause: &str) {
        self.copy_to_stderr(&result.output);
        self.retries += 1;
        if self.retries <= MOST_NAMED {
            self.run.console.notice(&format!("job failed ({cause}): {}", result.receipt.name));
        } else if self.retries == MOST_NAMED + 1 {
            self.run.console.notice("more retries are to come, and are not announced");
        }
    }

    /// Copies the output of a job that cannot finish in this run to stderr. The job is also counted
    /// and named as unfinished, unless it has already been counted as failed.
    fn mark_unfinished(&mut self, JobResult { receipt, output }: &JobResult, cause: &str) {
        self.copy_to_stderr(output);
        self.run.tally.update(|counts| counts.failed += receipt.records);
        if receipt.records > 0 && !self.is_ending_quietly() {
            self.unfinished_jobs += 1;
            self.unfinished_records += receipt.records;
            if self.unfinished_jobs <= MOST_NAMED {
                self.run.console.error(&format!("job unfinished ({cause}): {}", receipt.name));
            }
        }
    }

    /// Writes each result that `--keep-order` has held back, if all earlier jobs have now finished.
    fn deliver_due(&mut self) {
        while let Some(result) = self.take_buffered(ReorderBuffer::pop_due) {
            self.deliver(&result);
            self.run.event_loop.wake_by_ref();
        }
    }

    /// Removes the next result from the `--keep-order` buffer by calling `pop`. If a result's
    /// temporary file cannot be read, this fails the run and moves on to the following result.
    fn take_buffered(
        &mut self,
        pop: fn(&mut ReorderBuffer) -> Option<Result<JobResult>>,
    ) -> Option<JobResult> {
        loop {
            match pop(self.order.as_mut()?)? {
                Ok(result) => return Some(result),
                Err(error) => self.fail_run(error),
            }
        }
    }

    /// Ends the run's output: handles the results that `--keep-order` still holds, and prints the
    /// total number of failures if there were too many to name each.
    fn finish(&mut self) {
        self.deliver_due();
        while let Some(result) = self.take_buffered(ReorderBuffer::pop_first) {
            if self.done.is_some() {
                // An earlier job is unfinished, and will run again when the user resumes the run.
                // Writing this result now would put it before that job's result, so this job must
                // run again too.
                self.mark_unfinished(
                    &result,
                    "its output was waiting for an earlier job, under -k",
                );
            } else {
                self.deliver(&result);
            }
        }
        if self.failed_jobs.max(self.unfinished_jobs) > MOST_NAMED {
            let failed = self.run.tally.counts().failed;
            self.run.console.error(&match self.unfinished_records {
                0 => format!("{failed} failed in all"),
                unfinished => format!("{failed} failed in all, of which {unfinished} unfinished"),
            });
        }
    }

    /// Writes `result` to stdout and lists its job as done. If that fails, the job is unfinished.
    fn deliver(&mut self, result: &JobResult) {
        // After a write to the `--done` list has failed, no more results go to stdout. Their jobs
        // could not be listed, so a resumed run would write the same results again.
        if !self.done_list_has_failed && (!self.stdout_has_failed || result.output.is_empty()) {
            let Err(error) = self.write_and_list(result) else { return };
            self.fail_run(error);
        }
        self.mark_unfinished(result, "its result could not be written");
    }

    /// Writes the output, and then appends the job to the `--done` list. If either step fails and
    /// stdout is a file, the output is removed again, so that a resume does not duplicate it.
    fn write_and_list(&mut self, JobResult { receipt, output }: &JobResult) -> Result<()> {
        if output.is_empty() {
            return self.list_as_done(receipt);
        }
        if let Some(warning) = self.overwrite_warning.take() {
            self.run.console.error(&warning);
        }
        sys::whole_or_not_at_all(sys::stdout(), |written| {
            self.write(output, written)?;
            self.list_as_done(receipt)
        })
    }

    fn list_as_done(&mut self, receipt: &Receipt) -> Result<()> {
        let Some(done) = self.done.as_mut().filter(|_| receipt.records > 0) else { return Ok(()) };
        done.append(&receipt.entries).inspect_err(|_| self.done_list_has_failed = true)
    }

    /// Writes `output` to stdout, and adds the bytes written to `written` even if a write fails.
    fn write(&mut self, output: &Output, written: &mut usize) -> Result<()> {
        self.stdout_size.fit(sys::stdout(), output.len());
        let mut last = 0;
        let outcome = output.read(|piece| {
            last = piece[piece.len() - 1];
            let write = || sys::write_counted(sys::stdout(), &mut [IoSlice::new(piece)], written);
            self.beside_stdout.share(Some(&last), write).map_err(output_error)
        });
        self.stdout_has_failed |= outcome.is_err();
        outcome.inspect(|()| self.check_newline(last))
    }

    fn check_newline(&mut self, last_byte: u8) {
        self.newline_warning = match self.newline_warning {
            NewlineWarning::NotNeeded if last_byte == b'}' => NewlineWarning::DueAtNextResult,
            NewlineWarning::DueAtNextResult => {
                self.run.console.notice("outputs end without a newline, so they share a line");
                NewlineWarning::Given
            }
            unchanged => unchanged,
        };
    }

    /// Writes a try's stdout to leaky's stderr, and ends it with a newline. This is for output that
    /// must stay out of stdout, such as the error page of a try that will be repeated.
    fn copy_to_stderr(&self, output: &Output) {
        let console = &self.run.console;
        if !output.is_empty() && !self.is_ending_quietly() && !output.copy_to(console) {
            console.write(b"\n");
        }
    }

    /// Returns whether the run is ending because the consumer closed stdout, as `head` does. In
    /// that case leaky prints nothing, like `cat`.
    fn is_ending_quietly(&self) -> bool {
        Exit::BrokenPipe.is_quiet()
            && !self.run.was_signalled.load(Ordering::Relaxed)
            && sys::reader_has_gone(sys::stdout())
    }

    fn fail_run(&self, error: anyhow::Error) {
        (self.run.fail_run)(error);
    }
}

fn overwrite_warning(done_before: usize) -> String {
    let warning = "stdout is a file opened with >, so a rerun would erase these results; \
                   resume with >> to keep them";
    match done_before {
        0 => warning.into(),
        count => format!(
            "{warning}. It lacks those of the {count} that --done lists; \
             delete the list to redo them"
        ),
    }
}
