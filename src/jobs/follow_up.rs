//! Carries out the policy's decision after each try: logs the try, tells the `--adapt` controller,
//! passes the output to the results thread, and queues the job again if it gets another try.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;

use super::job::Job;
use super::outbox::{FailRun, JobResult, Outbox, Receipt, Report, TryReport};
use super::output::Output;
use super::pipes::{Passing, Piping};
use super::policy::{History, Next, Policy, Rules};
use super::pool::{Claims, Pool};
use super::resume;
use super::retries::Retries;
use super::settings::JobSettings;
use super::tries::{Ending, Try};
use crate::bucket::Bucket;
use crate::exit::{Exit, output_error};
use crate::input::Key;
use crate::pace::{Rate, Reply, Time, Unit};
use crate::report::{Tally, spell_rate};
use crate::sys;

/// The minimum time between the first two "N tries refused so far" notices. The interval doubles
/// after each notice, so that a long run prints few of them.
const FIRST_NOTICE_INTERVAL: Duration = Duration::from_secs(10);
const LONGEST_NOTICE_INTERVAL: Duration = Duration::from_secs(600);

pub struct FollowUp {
    pub policy: Policy,
    pub retries: Retries,
    pub bucket: Arc<Bucket>,
    pub tally: Arc<Tally>,
    /// Sends jobs that were interrupted or never started to the main thread, which reports their
    /// records as unsent.
    unsent: Sender<Job>,
    fail_run: FailRun,
    has_job_log: bool,
    has_done_list: bool,
    keeps_order: bool,
    /// Whether jobs write directly to leaky's stdout, with no pipe in between.
    stdout_is_direct: bool,
    /// The earliest time for the next notice about refusals.
    next_notice_at: Time,
    /// The minimum time between the next notice about refusals and the notice after it.
    notice_interval: Duration,
}

impl FollowUp {
    /// Creates the handler for ended tries. The memory of jobs that wait for a retry is counted in
    /// `record_memory`.
    pub fn new(
        settings: JobSettings,
        piping: Piping,
        record_memory: &Pool,
        bucket: Arc<Bucket>,
        tally: Arc<Tally>,
        unsent: Sender<Job>,
        fail_run: FailRun,
    ) -> Self {
        let reads_headers = settings.command.headers_descriptor().is_some();
        let JobSettings { retry, no_retry, detector, halt_after, .. } = settings;
        Self {
            policy: Policy::new(Rules { retry, no_retry, detector, reads_headers, halt_after }),
            retries: Retries::new(record_memory),
            bucket,
            tally,
            unsent,
            fail_run,
            has_job_log: settings.log.is_some(),
            has_done_list: settings.done.is_some(),
            keeps_order: settings.keep_order,
            stdout_is_direct: piping.stdout == Passing::Direct,
            next_notice_at: Time::LONG_AGO,
            notice_interval: FIRST_NOTICE_INTERVAL,
        }
    }

    /// Notes that the bucket has given `job` a turn, and returns the job's history so far.
    pub fn note_turn(&mut self, job: &Job) -> History {
        self.retries.note_turn(job);
        self.policy.note_turn(job)
    }

    /// Notes that a try has started for a job with this `key`. The try may use the last request
    /// that the server's rate-limit headers allow. In that case, the bucket holds back the key's
    /// other jobs.
    pub fn note_start(&mut self, key: Key, started_at: Time) {
        if let Some(until) = self.policy.note_start(key, started_at) {
            self.bucket.defer(key, until);
        }
    }

    /// Handles a try that has ended: asks the policy whether the job is finished or runs again, and
    /// acts on that decision. `claims` reserves the try's slot and memory, and is dropped once the
    /// try's output has been written.
    pub fn conclude(&mut self, mut ended: Try, claims: Claims, outbox: &mut Outbox) {
        self.check_for_closed_stdout(&mut ended);
        let now = sys::now();
        let decision = self.policy.decide(&ended, now);
        if self.has_job_log {
            outbox.log(ended.log_entry(decision.was_refused));
        }
        if decision.was_refused {
            self.tally.update(|counts| counts.refused += 1);
        }
        let Try { job, started_at, stdout, stderr, .. } = ended;
        if let Some(reply) = decision.reply
            && let Some(rate) = self.bucket.record_outcome(job.key(), reply, started_at)
        {
            self.announce_refusals(rate, job.key(), now, outbox);
        }
        if let Some(until) = decision.deferred_until {
            self.bucket.defer(job.key(), until);
        }

        // Skip the report if the job succeeded and the results thread would have nothing to write.
        // Sending the report makes a very short job about 20% slower.
        let is_silent = decision.next == Next::Succeed && stdout.is_empty() && stderr.is_empty();
        if !is_silent || self.has_job_log || self.has_done_list || self.keeps_order {
            outbox.send(self.report(&job, decision.next.clone(), stdout, Some(claims)));
        }
        if let Some(message) = decision.halt {
            outbox.halt(Exit::JobsFailed.because(message));
        }
        match decision.next {
            Next::Succeed | Next::Fail { .. } => {}
            Next::Retry { due, .. } => self.retries.add_at(due, job),
            Next::Requeue { after_starts } => self.retries.add_after_starts(after_starts, job),
            Next::Abandon { .. } => self.keep_unsent(job),
        }
    }

    /// Queues `job` for another turn, because the system was temporarily unable to start a process.
    pub fn postpone(&mut self, job: Job, turn_at: Time) {
        if self.policy.adapts() {
            // The `--adapt` controller may have chosen this try as its probe, and would start no
            // other try until it learns the outcome. The try never started, so report it as failed.
            self.bucket.record_outcome(job.key(), Reply::Failure, turn_at);
        }
        self.retries.add_at(turn_at, job);
    }

    /// Hands all waiting jobs to the main thread as unsent, because the run is ending. A job that
    /// was waiting for a retry is also named on stderr as unfinished, unless `--max-wait` stopped
    /// the run.
    pub fn abandon_waiting_jobs(&mut self, exit: Exit, outbox: &mut Outbox) {
        let in_bucket = self.bucket.take_unsent().map(Job::from_segment);
        for job in self.retries.abandon().into_iter().chain(in_bucket) {
            let awaits_retry = self.policy.awaits_retry(&job);
            if awaits_retry && exit == Exit::WaitTooLong {
                // With `--max-wait`, the user chose to leave this job for a later run, so the job
                // counts as unsent and not as failed. The job's first try added its records to
                // `sent`, so subtract them again.
                self.tally.update(|counts| counts.sent -= job.segment().counted());
            } else if awaits_retry {
                let next = Next::Abandon { cause: "it was to be tried again".into() };
                outbox.send(self.report(&job, next, Output::empty(), None));
            }
            self.keep_unsent(job);
        }
    }

    /// Ends the run if the try `ended` failed after the consumer closed stdout. When jobs write
    /// directly to stdout, such a failure is the only sign that the consumer has gone.
    fn check_for_closed_stdout(&self, ended: &mut Try) {
        if self.stdout_is_direct
            && ended.ending != Ending::SUCCESS
            && let Some(status) = ended.ending.status()
            && sys::reader_has_gone(sys::stdout())
        {
            ended.ending = Ending::StdoutClosed(status);
            (self.fail_run)(output_error(io::ErrorKind::BrokenPipe.into()));
        }
    }

    fn report(&self, job: &Job, next: Next, output: Output, claims: Option<Claims>) -> Report {
        let is_done = self.has_done_list && next == Next::Succeed;
        let entries = if is_done { resume::entries(job) } else { Vec::new() };
        let receipt = Receipt { records: job.record_count(), name: job.name(), entries };
        let result = JobResult { receipt, output };
        Report::Try(Box::new(TryReport { next, result, numbers: job.numbers() }), claims)
    }

    fn keep_unsent(&self, job: Job) {
        // Sending fails only if the main thread has dropped its handle, just before the exit.
        let _ = self.unsent.send(job);
    }

    /// Prints a notice with the number of refused tries, unless one was printed recently. This is
    /// called when `--adapt` ends a pause for `key` and resumes at `rate`.
    fn announce_refusals(&mut self, rate: Rate, key: Key, now: Time, outbox: &mut Outbox) {
        let refused = self.tally.counts().refused;
        if refused == 0 || now < self.next_notice_at {
            return;
        }
        self.next_notice_at = now + self.notice_interval;
        self.notice_interval = (self.notice_interval * 2).min(LONGEST_NOTICE_INTERVAL);
        let tries = if refused == 1 { "try" } else { "tries" };
        let whose = if key == Key::NONE { "the" } else { "the latest key's" };
        let rate = spell_rate(1.0 / rate.time_for(1).as_secs_f64(), Unit::Records);
        outbox.notice(format!("{refused} {tries} refused so far; {whose} rate is now {rate}"));
    }
}
