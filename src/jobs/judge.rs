//! Decides what becomes of a job after each try, and whether the run goes on.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::halt::Streaks;
use super::job::{Claims, End, Job, JobResult, Outcome, Receipt, Stop, Try};
use super::output::Output;
use super::pipes::{Passing, Piping};
use super::refusals::{MOST_STRIKES, Refusals, Verdict, retry_after};
use super::results::{Fate, Outbox, Report};
use super::retries::Retries;
use super::{Jobs, resume};
use crate::exit::{Exit, output_error};
use crate::input::{Key, Role};
use crate::pace::{LONGEST_RETRY_AFTER, Rate, Reply, Time, Unit};
use crate::report::spell_rate;
use crate::sys::{self, Status};

/// The time between two counts of the refusals doubles from the first of these to the second.
const FIRST_SILENCE: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_secs(600);
const LONGEST_ERROR_BODY: usize = 4 << 10;

pub struct Judge {
    jobs: Arc<Jobs>,
    pub retries: Retries,
    refusals: Refusals,
    /// When the refusals are next counted on stderr, and the time from then to the count after.
    next_count_at: Time,
    silence: Duration,
    streaks: Option<Streaks>,
    /// The position in `streaks` of each job that has started and not ended, by its number.
    positions: HashMap<u64, u64>,
    owns_stdout: bool,
}

impl Judge {
    pub fn new(piping: Piping, jobs: Arc<Jobs>) -> Self {
        Self {
            retries: Retries::new(&jobs.memory),
            streaks: jobs.settings.halt_after.map(Streaks::new),
            jobs,
            refusals: Refusals::default(),
            next_count_at: Time::LONG_AGO,
            silence: FIRST_SILENCE,
            positions: HashMap::new(),
            owns_stdout: piping.stdout != Passing::Direct,
        }
    }

    pub fn conclude(&mut self, mut ended: Try, outbox: &mut Outbox) {
        let outcome = self.outcome(&ended);
        if self.jobs.settings.log.is_some() {
            // It does not wait for stderr, so a blocked one cannot hide a time-out.
            self.jobs.report(Report::Log(ended.log_entry(outcome)));
        }
        let gives_way_to = self.adapt(&mut ended, outcome, outbox);
        let history = ended.job.history();
        let back_off = self.jobs.settings.retry.back_off(history.retries);
        let fate = match outcome {
            Outcome::Ok => Fate::Succeeded,
            // A job that writes straight to stdout is the first to find it closed.
            _ if !self.owns_stdout && sys::reader_has_gone(sys::stdout()) => {
                self.jobs.fail(output_error(io::ErrorKind::BrokenPipe.into()));
                Fate::Unfinished("stdout was closed".into())
            }
            Outcome::Interrupted => Fate::Unfinished(ended.cause()),
            Outcome::Refused if history.strikes < MOST_STRIKES => Fate::Refused,
            Outcome::Refused => {
                Fate::Failed(format!("refused {MOST_STRIKES} times while others succeeded"))
            }
            Outcome::Failed | Outcome::Timeout if back_off.is_some() && !self.is_final(&ended) => {
                let (cause, next, most) =
                    (ended.cause(), history.retries + 1, self.jobs.settings.retry.retries);
                Fate::Retried(format!("{cause}; retry {next} of {most} to come"))
            }
            Outcome::Failed | Outcome::Timeout => Fate::Failed(ended.cause()),
        };

        let Try { mut job, claims, output, stderr, .. } = ended;
        // Handing a try to another thread takes a fifth of the time of a short job.
        let settings = &self.jobs.settings;
        let leaves_trace = settings.log.is_some() || settings.done.is_some() || settings.keep_order;
        if leaves_trace || fate != Fate::Succeeded || !output.is_empty() || !stderr.is_empty() {
            outbox.send(self.report(&job, fate.clone(), output, Some(claims)));
        }
        self.count_failures(&job, &fate, outbox);
        match fate {
            Fate::Succeeded | Fate::Failed(_) => {}
            Fate::Refused => self.retries.after(gives_way_to, job),
            Fate::Retried(_) => {
                job.history_mut().retries += 1;
                self.retries.at(sys::now() + back_off.unwrap_or_default(), job);
            }
            Fate::Unfinished(_) => self.jobs.keep_unsent(job.0),
        }
    }

    /// Whether new jobs have to wait, to see if the retries will bring on `--halt-after`.
    pub fn may_halt(&self) -> bool {
        self.streaks.as_ref().is_some_and(Streaks::may_halt)
    }

    pub fn note_start(&mut self, job: &Job) {
        if let Some(streaks) = &mut self.streaks {
            self.positions
                .entry(job.0.number())
                .or_insert_with(|| streaks.add_job(job.follows_done()));
        }
    }

    /// Gives `job` another turn, as the system had no room for the try that was charged `then`.
    pub fn postpone(&mut self, job: Job, then: Time) {
        if self.jobs.settings.detector.is_some() {
            // It may have been a probe, which would be waited for.
            self.jobs.host.bucket.record_outcome(job.0.key, Reply::Failure, then);
        }
        self.retries.at(then, job);
    }

    /// Names the retries that will not come, and keeps them with all else that was not sent.
    pub fn abandon_retries(&mut self, outbox: &mut Outbox) {
        let in_bucket = self.jobs.host.bucket.take_unsent().map(Job);
        for job in self.retries.abandon().into_iter().chain(in_bucket) {
            if job.history().tries > 0 {
                let fate = Fate::Unfinished("it was to be tried again".into());
                outbox.send(self.report(&job, fate, Output::new(&self.jobs.output_memory), None));
            }
            self.jobs.keep_unsent(job.0);
        }
    }

    fn outcome(&self, ended: &Try) -> Outcome {
        let is_refusal = |status| {
            let detector = self.jobs.settings.detector.as_ref();
            detector.is_some_and(|it| it.is_refusal(status, &ended.stderr, ended.job.0.text()))
                && !self.is_final(ended)
        };
        match ended.end {
            End::Ran(Status::Exited(0)) => Outcome::Ok,
            End::Ran(status) if is_refusal(status) => Outcome::Refused,
            End::Ran(_) | End::Unusable(_) | End::Stopped(Stop::OutputCutOff, _) => Outcome::Failed,
            End::Stopped(Stop::Timeout, _) => Outcome::Timeout,
            End::Stopped(Stop::EndOfRun | Stop::OutputLost, _) => Outcome::Interrupted,
        }
    }

    fn is_final(&self, ended: &Try) -> bool {
        let no_retry = &self.jobs.settings.no_retry;
        // With --fail-with-body, curl puts the server's explanation on stdout.
        let body_is_final = || no_retry.is_final(&ended.output.start(LONGEST_ERROR_BODY));
        matches!(ended.end, End::Unusable(_))
            || no_retry.is_final(&ended.stderr)
            || (no_retry.custom.is_none() && body_is_final())
    }

    fn report(&self, job: &Job, fate: Fate, output: Output, claims: Option<Claims>) -> Report {
        let is_listed = self.jobs.settings.done.is_some() && fate == Fate::Succeeded;
        let entries = if is_listed { resume::entries(job) } else { Vec::new() };
        let receipt = Receipt { records: job.count(), name: job.name(), entries };
        Report::Ended(Box::new((fate, JobResult { receipt, output })), job.numbers(), claims)
    }

    /// Under `--adapt`, tells the limits how a try ended, and keeps the account of refusals.
    /// Returns how many new jobs are to start before a refused one is tried again.
    fn adapt(&mut self, ended: &mut Try, outcome: Outcome, outbox: &mut Outbox) -> u64 {
        if self.jobs.settings.detector.is_none() {
            return 0;
        }
        let Try { job, started_at, stderr, .. } = ended;
        let (key, number, now) = (job.0.key, job.0.number(), sys::now());
        job.history_mut().was_refused = outcome == Outcome::Refused;
        let verdict = match outcome {
            Outcome::Refused => {
                self.jobs.host.tally.update(|counts| counts.refused += 1);
                let mut wait = retry_after(stderr, SystemTime::now());
                // The limits are not told of it, as a named bucket would make other runs wait too.
                if let Some(long) = wait.take_if(|wait| *wait > LONGEST_RETRY_AFTER) {
                    let days = long.as_secs() / 86_400;
                    outbox.halt(Exit::JobsFailed.because(format!(
                        "the server asks for a wait of {days} days or more, so no more jobs are started"
                    )));
                }
                let strikes = &mut job.history_mut().strikes;
                let verdict = self.refusals.judge((key, number), strikes, wait, now);
                if self.refusals.is_hopeless(now) {
                    let message = "the server has refused for an hour, so no more jobs are started";
                    outbox.halt(Exit::JobsFailed.because(message));
                }
                verdict
            }
            // It took no turn, so it must not be taken for a probe.
            _ if job.0.role == Role::Exempt => return 0,
            Outcome::Ok => {
                self.refusals.note_success(key);
                Verdict { reply: Reply::Success, gives_way_to: 0 }
            }
            _ => Verdict { reply: Reply::Failure, gives_way_to: 0 },
        };
        if let Some(rate) = self.jobs.host.bucket.record_outcome(key, verdict.reply, *started_at) {
            self.count_refusals(rate, key, now, outbox);
        }
        verdict.gives_way_to
    }

    /// Called when a pause ends, with the rate from now on.
    fn count_refusals(&mut self, rate: Rate, key: Key, now: Time, outbox: &mut Outbox) {
        let refused = self.jobs.host.tally.counts().refused;
        if refused == 0 || now < self.next_count_at {
            return;
        }
        self.next_count_at = now + self.silence;
        self.silence = (self.silence * 2).min(LONGEST_SILENCE);
        let tries = if refused == 1 { "try" } else { "tries" };
        let whose = if key == Key::NONE { "the" } else { "the latest key's" };
        let rate = spell_rate(1.0 / rate.time_for(1).as_secs_f64(), Unit::Records);
        outbox.notice(format!("{refused} {tries} refused so far; {whose} rate is now {rate}"));
    }

    fn count_failures(&mut self, job: &Job, fate: &Fate, outbox: &mut Outbox) {
        let (Some(streaks), Some(most)) = (&mut self.streaks, self.jobs.settings.halt_after) else {
            return;
        };
        let position = self.positions[&job.0.number()];
        match fate {
            Fate::Refused | Fate::Unfinished(_) => return,
            Fate::Retried(_) => return streaks.note_failed_try(position),
            Fate::Succeeded => streaks.note_success(position),
            Fate::Failed(_) => {
                if streaks.note_failure(position) {
                    let jobs = if most.get() == 1 { "job has" } else { "jobs in a row have" };
                    let message =
                        format!("{most} {jobs} failed, so no more are started (--halt-after)");
                    outbox.halt(Exit::JobsFailed.because(message));
                }
            }
        }
        self.positions.remove(&job.0.number());
    }
}
