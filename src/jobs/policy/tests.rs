//! Tests of the retry, refusal and halt rules, on made-up tries and virtual time.

use std::time::UNIX_EPOCH;

use super::*;
use crate::input::{Framing, Key, Segment};
use crate::jobs::job::Member;
use crate::jobs::output::Output;
use crate::jobs::refusals::Response;
use crate::pace::tests::{SECOND, ms};
use crate::sys::Status;

const FAILURE: Ending = Ending::Exited(Status::Exited(1));
const REFUSAL: Reply = Reply::Refusal { retry_after: None };

/// A policy under `--adapt`, with the time and the key that its next try will have.
struct Bench {
    policy: Policy,
    now: Time,
    key: Key,
}

impl Bench {
    /// A `halt_after` of 0 leaves `--halt-after` out.
    fn new(retries: u32, halt_after: usize) -> Self {
        let policy = Policy::new(Rules {
            retry: RetryPolicy { retries, delay: SECOND },
            no_retry: NoRetry::default(),
            detector: Some(RefusalDetector::default()),
            reads_headers: true,
            halt_after: NonZeroUsize::new(halt_after),
        });
        Self { policy, now: ms(0), key: Key::NONE }
    }

    fn job(&self, number: u64) -> Job {
        let mut segment = Segment::new("record\n".into(), 1, Framing::Lines, self.now);
        segment.key = self.key;
        let member = Member::whole(&segment, number);
        Job::new(segment, member, Vec::new())
    }

    fn start(&mut self, jobs: impl IntoIterator<Item = u64>) {
        for job in jobs {
            self.policy.note_turn(&self.job(job));
        }
    }

    fn end(&mut self, job: u64, ending: Ending, stderr: &str) -> Decision {
        self.end_with_headers(job, ending, stderr, "")
    }

    fn end_with_headers(
        &mut self,
        job: u64,
        ending: Ending,
        stderr: &str,
        headers: &str,
    ) -> Decision {
        self.policy.note_start(self.key, self.now);
        let job = self.job(job);
        let ended = Try {
            number: self.policy.note_turn(&job).tries + 1,
            job,
            started_at: self.now,
            duration: Duration::ZERO,
            wall_time: UNIX_EPOCH,
            ending,
            stdout: Output::empty(),
            stderr: stderr.into(),
            response: Response::parse(headers.as_bytes(), UNIX_EPOCH),
        };
        self.policy.decide(&ended, self.now)
    }

    fn succeed(&mut self, job: u64) -> Decision {
        self.end(job, Ending::SUCCESS, "")
    }

    fn fail(&mut self, job: u64) -> Decision {
        self.end(job, FAILURE, "")
    }

    fn refuse(&mut self, job: u64) -> Decision {
        self.end(job, FAILURE, "HTTP/1.1 429")
    }
}

#[test]
fn the_delay_doubles_up_to_a_minute_and_is_never_less_than_was_asked() {
    let delays = |delay| {
        let policy = RetryPolicy { retries: 100, delay: Duration::from_secs(delay) };
        [0, 1, 5, 6, 99, 100].map(|used| policy.back_off(used).map(|delay| delay.as_secs()))
    };
    assert_eq!(delays(1), [Some(1), Some(2), Some(32), Some(60), Some(60), None]);
    assert_eq!(delays(0)[..5], [Some(0); 5]);
    assert_eq!(delays(300)[..5], [Some(300); 5]);
}

#[test]
fn failures_time_outs_and_cut_off_output_use_up_the_retries() {
    let zero = Status::Exited(0);
    for ending in [FAILURE, Ending::TimedOut(zero), Ending::OutputCutOff(zero)] {
        let mut bench = Bench::new(2, 0);
        for (retry, due) in [(1, ms(1000)), (2, ms(2000))] {
            let cause = format!("{}; retry {retry} of 2 to come", ending.cause());
            assert_eq!(bench.end(1, ending.clone(), "").next, Next::Retry { due, cause });
        }
        let last = bench.end(1, ending.clone(), "");
        assert_eq!(last.next, Next::Fail { cause: ending.cause() });
        assert_eq!(last.reply, Some(Reply::Failure));
        assert!(bench.policy.histories.is_empty());
    }
}

#[test]
fn a_final_failure_is_neither_retried_nor_a_refusal() {
    let unusable = Ending::NotStarted("too long".into());
    for (ending, stderr) in [(FAILURE, "HTTP/1.1 429 insufficient_quota"), (unusable, "")] {
        let decision = Bench::new(9, 0).end(1, ending, stderr);
        assert!(matches!(decision.next, Next::Fail { .. }) && !decision.was_refused);
    }
}

#[test]
fn an_interrupted_try_is_not_retried_and_does_not_halt() {
    let decision = Bench::new(9, 1).end(1, Ending::Interrupted(Status::Exited(0)), "");
    assert_eq!(decision.next, Next::Abandon { cause: "interrupted".into() });
    assert_eq!(decision.halt, None);
}

#[test]
fn a_refused_job_runs_again_without_retries_until_it_succeeds() {
    let mut bench = Bench::new(0, 1);
    for after_starts in [0, 1, 1] {
        let next = Next::Requeue { after_starts };
        let expected = Decision {
            next,
            was_refused: true,
            reply: Some(REFUSAL),
            deferred_until: None,
            halt: None,
        };
        assert_eq!(bench.refuse(1), expected);
    }
    let success = bench.succeed(1);
    assert_eq!((success.next, success.reply), (Next::Succeed, Some(Reply::Success)));
    assert!(bench.policy.histories.is_empty());
}

#[test]
fn only_successes_of_its_own_key_make_a_refused_job_fail() {
    for (successful_key, fails) in [(Key(1), true), (Key(2), false)] {
        let mut bench = Bench::new(0, 0);
        for refusal in 1..=STRIKES_TO_FAIL {
            bench.key = Key(1);
            let has_failed = matches!(bench.refuse(1).next, Next::Fail { .. });
            assert_eq!(has_failed, fails && refusal == STRIKES_TO_FAIL);
            bench.key = successful_key;
            bench.succeed(2);
        }
    }
}

#[test]
fn a_suspect_leaves_the_rate_alone_only_while_others_succeed() {
    let mut bench = Bench::new(0, 0);
    for other in 2..=STRIKES_TO_SUSPECT {
        assert_eq!(bench.refuse(1).reply, Some(REFUSAL));
        bench.succeed(other.into());
    }
    assert_eq!(bench.refuse(1).reply, Some(Reply::Failure));
    assert_eq!(bench.refuse(1).reply, Some(REFUSAL));
}

#[test]
fn an_excessive_retry_after_halts_the_run_and_is_kept_from_the_controller() {
    let decision = Bench::new(0, 0).end(1, FAILURE, "HTTP/1.1 429\nRetry-After: 900000");
    assert_eq!(decision.reply, Some(REFUSAL));
    assert!(decision.halt.unwrap().contains("10 days"));
}

#[test]
fn an_hour_of_refusals_halts_the_run_but_an_hour_without_tries_does_not() {
    for (minutes_apart, halts) in [(1, 1), (61, 0)] {
        let mut bench = Bench::new(0, 0);
        let messages = (0..=61).step_by(minutes_apart).filter_map(|minute| {
            bench.now = ms(minute * 60_000);
            bench.refuse(1).halt
        });
        assert_eq!(messages.count(), halts);
    }
}

#[test]
fn a_slow_success_does_not_break_a_later_streak() {
    let mut bench = Bench::new(0, 3);
    bench.start(1..=5);
    let decisions = [bench.fail(2), bench.fail(3), bench.succeed(1), bench.fail(4), bench.fail(5)];
    assert_eq!(decisions.map(|it| it.halt.is_some()), [false, false, false, true, false]);
}

#[test]
fn failures_are_no_streak_while_the_jobs_between_them_run() {
    let mut bench = Bench::new(0, 2);
    bench.start(1..=9);
    assert!([1, 3, 5, 7, 9].into_iter().all(|job| bench.fail(job).halt.is_none()));
}

#[test]
fn new_jobs_wait_while_a_streak_of_retries_is_pending() {
    let mut bench = Bench::new(1, 2);
    bench.fail(1);
    assert!(!bench.policy.may_halt());
    bench.fail(2);
    assert!(bench.policy.may_halt());
    bench.succeed(1);
    assert!(!bench.policy.may_halt());
}

#[test]
fn a_refusal_by_a_reported_limit_defers_the_key_and_leaves_the_rate_unless_it_repeats() {
    let mut bench = Bench::new(0, 0);
    let headers = "HTTP/2 403\nRateLimit: a;r=0;t=30\nRetry-After: 40";
    let first = bench.end_with_headers(1, Ending::SUCCESS, "", headers);
    assert_eq!(first.next, Next::Requeue { after_starts: 0 });
    assert_eq!((first.reply, first.deferred_until), (Some(Reply::Failure), Some(ms(40_000))));
    bench.now = ms(40_000);
    let second = bench.end_with_headers(1, Ending::SUCCESS, "", headers);
    assert_eq!(second.reply, Some(Reply::Refusal { retry_after: Some(SECOND * 40) }));
}

#[test]
fn the_controller_is_told_which_refusals_were_503s() {
    let reply = Some(Reply::Unavailable { retry_after: None });
    assert_eq!(Bench::new(0, 0).end(1, FAILURE, "HTTP 503").reply, reply);
    assert_eq!(Bench::new(0, 0).end_with_headers(1, FAILURE, "", "HTTP/2 529").reply, reply);
}
