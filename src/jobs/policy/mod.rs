//! Decides what happens to a job after each try, and whether the run goes on.
//!
//! The policy is given the time, starts no process and writes nothing, so its rules are tested on
//! made-up tries. `follow_up.rs` carries its decisions out. There are four groups of rules:
//!
//! - **Retries.** A failed try is retried up to `--retries` times, after a delay that doubles. A
//!   *final* failure, which no further try could fix, is never retried.
//! - **Refusals.** Under `--adapt`, a try that the server refused for going too fast is run again
//!   without using up a retry, and the controller is told to slow down. But a server may refuse one
//!   record at any rate, and that record must not slow the others. So a refusal is a *strike*
//!   against the job if it is the job's first, or if another job of the same key has succeeded
//!   since the job's previous refusal. A job with many strikes stops affecting the rate, and
//!   finally fails.
//! - **Reported limits.** If the headers of a reply say how much of a limit remains, the job's key
//!   is *deferred* whenever its tries have used that up (see `refusals/budget.rs`).
//! - **Halting.** The run halts on `--halt-after` (see `halt.rs`), or if the server will not accept
//!   requests for a very long time.

mod halt;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use self::halt::Streaks;
use super::job::Job;
use super::refusals::{
    Budgets, Cause, Evidence, NoRetry, RecentRefusals, Refusal, RefusalDetector,
};
use super::tries::{Ending, Try};
use crate::input::{Key, Role};
use crate::pace::{Reply, Time, excessive_wait};

/// The delay before a retry doubles until it reaches this value.
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);
/// If the server refuses one job this many times while other jobs succeed, leaky blames the job's
/// record and not the rate. Further refusals of that job then normally do not lower the rate.
const STRIKES_TO_SUSPECT: u32 = 3;
/// A job fails after it has been refused this many times while other jobs succeed.
const STRIKES_TO_FAIL: u32 = 10;
/// leaky searches this many bytes at the start of a failed try's stdout for an error that no retry
/// can fix, such as `insufficient_quota`.
const LONGEST_ERROR_BODY: usize = 4 << 10;

/// The values of `--retries` and `--retry-delay`.
#[derive(Clone, Copy, Debug)]
pub struct RetryPolicy {
    pub retries: u32,
    /// The delay before a job's first retry.
    pub delay: Duration,
}

impl RetryPolicy {
    /// Returns the delay before the next retry of a job that has had `used` retries, or `None` if
    /// the job has no retry left.
    fn back_off(self, used: u32) -> Option<Duration> {
        let doubled = self.delay.saturating_mul(2_u32.saturating_pow(used));
        (used < self.retries).then(|| doubled.min(LONGEST_BACK_OFF).max(self.delay))
    }
}

/// The options that the policy follows.
pub struct Rules {
    pub retry: RetryPolicy,
    pub no_retry: NoRetry,
    /// Recognises a server's refusals. This is `Some` exactly when `--adapt` is given.
    pub detector: Option<RefusalDetector>,
    /// Whether the command has `{:headers}`, so that tries can report the server's limits.
    pub reads_headers: bool,
    pub halt_after: Option<NonZeroUsize>,
}

/// Everything that has to be done because a try has ended.
#[derive(Debug, PartialEq)]
pub struct Decision {
    pub next: Next,
    /// Whether the server refused the try. Always false without `--adapt`.
    pub was_refused: bool,
    /// What to report to the `--adapt` controller, if anything.
    pub reply: Option<Reply>,
    /// The time before which no try of the job's key may start, according to the server's
    /// rate-limit headers. This is `None` if that time has not changed.
    pub deferred_until: Option<Time>,
    /// If the run has to halt, the message that says why. This is set at most once in a run.
    pub halt: Option<String>,
}

/// What happens to a job after a try. Each `cause` is a phrase for a message to the user.
#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    Succeed,
    /// The job has failed, and gets no further try.
    Fail {
        cause: String,
    },
    /// The try failed, and the job returns to the bucket at the time `due`.
    Retry {
        due: Time,
        cause: String,
    },
    /// The try was refused. The job returns to the bucket once `after_starts` new jobs of the same
    /// key have started, or earlier if no new job is waiting.
    Requeue {
        after_starts: u64,
    },
    /// The run is ending before the job could finish.
    Abandon {
        cause: String,
    },
}

/// What has happened so far to a job that has started and has not yet succeeded or failed.
#[derive(Clone, Copy, Debug, Default)]
pub struct History {
    /// The number of the job's tries that have ended.
    pub tries: u32,
    /// Whether the server refused the job's latest try.
    pub was_refused: bool,
    /// How many of the job's `--retries` are used up.
    retries: u32,
    /// The number of refusals that suggest that the job's record is at fault. The job's first
    /// refusal always counts. A later refusal counts only if another job of the same key has
    /// succeeded since this job's previous refusal.
    strikes: u32,
    /// The job's position in the order in which jobs first started. Only `--halt-after` uses it.
    position: u64,
}

pub struct Policy {
    rules: Rules,
    /// The history of each job that has started and may get another try, by the job's number.
    histories: HashMap<u64, History>,
    refusals: RecentRefusals,
    budgets: Budgets,
    /// Detects consecutive failed jobs. This is `None` without `--halt-after`.
    streaks: Option<Streaks>,
    /// Whether a decision has already halted the run, so that the user gets only one such message.
    has_halted: bool,
}

impl Policy {
    pub fn new(rules: Rules) -> Self {
        Self {
            histories: HashMap::new(),
            refusals: RecentRefusals::default(),
            budgets: Budgets::default(),
            streaks: rules.halt_after.map(Streaks::new),
            has_halted: false,
            rules,
        }
    }

    /// Notes that `job` has been given a turn, and returns its history before this try.
    pub fn note_turn(&mut self, job: &Job) -> History {
        *self.histories.entry(job.number()).or_insert_with(|| {
            let position = self.streaks.as_mut().map_or(0, |it| it.add_job(job.follows_done()));
            History { position, ..History::default() }
        })
    }

    /// Notes that a try starts at `now` for a job with this `key`. The try may use the last
    /// request that the server's rate-limit headers allow. In that case, returns the time until
    /// which the key's other jobs must wait.
    pub fn note_start(&mut self, key: Key, now: Time) -> Option<Time> {
        if self.rules.reads_headers { self.budgets.start_try(key, now) } else { None }
    }

    /// Decides what follows the try `ended`. [`Self::note_turn`] must have been called for its job.
    pub fn decide(&mut self, ended: &Try, now: Time) -> Decision {
        let number = ended.job.number();
        let mut history = self.histories.remove(&number).expect("the job has had a turn");
        history.tries = ended.number;
        let refusal = self.refusal(ended);
        history.was_refused = refusal.is_some();
        let mut decision = if let Some(refusal) = refusal {
            self.after_refusal(ended, refusal, &mut history, now)
        } else {
            let next = self.after_other_ending(ended, &mut history, now);
            let reply = self.reply_unless_refused(ended);
            Decision { next, was_refused: false, reply, deferred_until: None, halt: None }
        };
        if let Next::Retry { .. } | Next::Requeue { .. } = decision.next {
            self.histories.insert(number, history);
        }
        let key = ended.job.key();
        decision.deferred_until =
            self.budgets.end_try(key, ended.started_at, ended.response.as_ref(), now);
        let too_many_failures = self.update_streaks(&decision.next, history.position);
        decision.halt = decision.halt.or(too_many_failures).filter(|_| !self.has_halted);
        self.has_halted |= decision.halt.is_some();
        decision
    }

    /// Returns whether `job` has had a try and is waiting for another.
    pub fn awaits_retry(&self, job: &Job) -> bool {
        self.histories.get(&job.number()).is_some_and(|history| history.tries > 0)
    }

    /// Returns whether `--halt-after` will halt the run unless a pending retry succeeds. No new job
    /// should start until those retries have ended.
    pub fn may_halt(&self) -> bool {
        self.streaks.as_ref().is_some_and(Streaks::may_halt)
    }

    /// Returns whether `--adapt` is given.
    pub fn adapts(&self) -> bool {
        self.rules.detector.is_some()
    }

    /// Returns the details of the refusal if the server refused the try `ended`. A permanent error,
    /// such as an account with no credit, is not a refusal even if its status is 429.
    fn refusal(&self, ended: &Try) -> Option<Refusal> {
        let Ending::Exited(status) = ended.ending else { return None };
        let refusal = self.rules.detector.as_ref()?.detect(Evidence {
            status,
            response: ended.response.as_ref(),
            stderr: &ended.stderr,
            record: ended.job.segment().text(),
            wall_time: ended.wall_time,
        });
        refusal.filter(|_| !self.is_final(ended))
    }

    /// Returns whether the failed try `ended` shows that no further try could succeed.
    fn is_final(&self, ended: &Try) -> bool {
        let no_retry = &self.rules.no_retry;
        // `curl --fail-with-body` writes the server's explanation to stdout. Only the default
        // pattern is applied there, because `--no-retry` is documented to match stderr.
        let body_is_final = || no_retry.is_final(&ended.stdout.start(LONGEST_ERROR_BODY));
        matches!(ended.ending, Ending::NotStarted(_))
            || no_retry.is_final(&ended.stderr)
            || (no_retry.custom.is_none() && body_is_final())
    }

    /// Applies the refusal rules to a try that the server refused.
    fn after_refusal(
        &mut self,
        ended: &Try,
        refusal: Refusal,
        history: &mut History,
        now: Time,
    ) -> Decision {
        let mut halt = refusal.wait.and_then(excessive_wait);
        // An excessive Retry-After halts this run. Do not pass that wait to the `--adapt`
        // controller, which would make every other run on the same named bucket wait too.
        let retry_after = refusal.wait.filter(|_| halt.is_none());
        let is_strike =
            self.refusals.note_refusal(ended.job.key(), ended.job.number(), retry_after, now);
        history.strikes += u32::from(is_strike);
        if halt.is_none() && self.refusals.is_hopeless(now) {
            halt = Some("the server has refused for an hour, so no more jobs are started".into());
        }

        let reply = match refusal.cause {
            Cause::Unavailable => Reply::Unavailable { retry_after },
            // The key will wait for the reset time in the server's headers, so report a plain
            // failure, which does not lower the rate. The exception is a job that is refused twice
            // with no success in between. Waiting has not helped then, so the next arm lowers the
            // rate.
            Cause::ReportedLimit if is_strike => Reply::Failure,
            Cause::ReportedLimit | Cause::RateLimit => Reply::Refusal { retry_after },
        };
        let blames_record =
            is_strike && history.strikes >= STRIKES_TO_SUSPECT && retry_after.is_none();
        let (reply, after_starts) = if blames_record {
            // The job's record probably caused the refusal, so do not lower the rate. The job may
            // only be unlucky, though: if the server refuses every second try, a job that always
            // waits for one other job is refused every time. To break such a pattern, let 1, 2 or 3
            // new jobs go first, in rotation.
            (Reply::Failure, u64::from(1 + history.strikes % 3))
        } else {
            // If this job was refused twice with no success in between, let one new job go first.
            // Only one try runs at a time after a refusal, so a bad record could otherwise block
            // all other jobs.
            (reply, u64::from(!is_strike))
        };
        let next = if history.strikes < STRIKES_TO_FAIL {
            Next::Requeue { after_starts }
        } else {
            Next::Fail { cause: format!("refused {STRIKES_TO_FAIL} times while others succeeded") }
        };
        Decision { next, was_refused: true, reply: Some(reply), deferred_until: None, halt }
    }

    /// Applies the retry rules to a try that the server did not refuse.
    fn after_other_ending(&self, ended: &Try, history: &mut History, now: Time) -> Next {
        if ended.has_succeeded() {
            return Next::Succeed;
        }
        let cause = ended.cause();
        if ended.ending.is_interruption() {
            return Next::Abandon { cause };
        }
        match self.rules.retry.back_off(history.retries) {
            Some(delay) if !self.is_final(ended) => {
                history.retries += 1;
                let (retry, retries) = (history.retries, self.rules.retry.retries);
                let cause = format!("{cause}; retry {retry} of {retries} to come");
                Next::Retry { due: now + delay, cause }
            }
            _ => Next::Fail { cause },
        }
    }

    /// Returns the reply for the controller about a try that the server did not refuse.
    fn reply_unless_refused(&mut self, ended: &Try) -> Option<Reply> {
        // Do not report an exempt job, such as a `--pass` record, to the `--adapt` controller. Such
        // a job can run during a pause, and the controller would mistake its outcome for the
        // probe's. (`after_refusal` does report an exempt job's refusal, because the Retry-After
        // applies to every job.)
        if !self.adapts() || ended.job.segment().role == Role::Exempt {
            None
        } else if ended.has_succeeded() {
            self.refusals.note_success(ended.job.key());
            Some(Reply::Success)
        } else {
            Some(Reply::Failure)
        }
    }

    /// Records a job's outcome for `--halt-after`, and returns a message if the run has to halt.
    /// `position` is the job's place in start order.
    fn update_streaks(&mut self, next: &Next, position: u64) -> Option<String> {
        let streaks = self.streaks.as_mut()?;
        match next {
            Next::Succeed => streaks.note_success(position),
            Next::Retry { .. } => streaks.note_failed_try(position),
            Next::Requeue { .. } | Next::Abandon { .. } => {}
            Next::Fail { .. } => {
                if streaks.note_failure(position) {
                    let count = self.rules.halt_after?.get();
                    let jobs = if count == 1 { "job has" } else { "jobs in a row have" };
                    return Some(format!(
                        "{count} {jobs} failed, so no more are started (--halt-after)"
                    ));
                }
            }
        }
        None
    }
}
