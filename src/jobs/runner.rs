//! The loop, as the writer's outlet: starts a try for each turn, and has those that end judged.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};

use super::job::{Claims, End, Job, Try, short_quote};
use super::judge::Judge;
use super::output::Output;
use super::pipes::{Passing, Piping};
use super::pool::Pool;
use super::processes::Processes;
use super::results::{Outbox, Report};
use super::{JobSettings, Jobs};
use crate::bucket::{Portion, Turn};
use crate::console::Console;
use crate::input::{Role, Segment};
use crate::output::Stamper;
use crate::pace::Time;
use crate::quote::escaped;
use crate::sys::{self, Poller};
use crate::writer::{Outlet, Readiness};

/// How many tries may hold no slot while their output is still being collected.
const MOST_LINGERING: u64 = 1024;
const SPARE_RESULTS: u64 = 4;
/// What a running try takes beside its record and its output.
const TRY_MEMORY: u64 = 1 << 10;
/// After the system has refused a process, how long it takes until more are tried again.
const SHORTAGE: Duration = Duration::from_secs(5);
/// The longest that running jobs go unwatched while many others are started.
const BETWEEN_LOOKS: Duration = Duration::from_millis(5);

/// What the main thread asks of the loop.
pub enum JobRequest {
    Terminate,
    /// The loop stops all jobs and says so. It lets them go on when the receiver is dropped.
    Suspend(Sender<()>),
}

pub struct Runner {
    jobs: Arc<Jobs>,
    requests: Receiver<JobRequest>,
    processes: Processes,
    judge: Judge,
    outbox: Outbox,
    stamper: Option<Stamper>,
    /// How many tries the limit on open files allows.
    most_tries: u64,
    /// Fewer than that, and until when, as the system has refused a process.
    shortage: Option<(u64, Time)>,
    /// Whether records may have their first try. If not, only retries start.
    takes_new: bool,
    running_records: u64,
    last_look: Time,
    has_noted_blanks: bool,
    has_noted_files: bool,
}

fn piping(settings: &JobSettings, console: &Console) -> Piping {
    let may_retry = settings.detector.is_some() || settings.retry.retries > 0;
    let may_run_again = may_retry || settings.done.is_some();
    let takes_turns =
        settings.slots > 1 || settings.keep_order || console.beside_stdout().has_progress();
    let has_tag = settings.command.has_tag();
    let stdout = if (may_run_again || takes_turns) && !settings.line_buffer {
        Passing::AtEnd
    } else if has_tag || settings.line_buffer {
        Passing::ByLine
    } else {
        Passing::Direct
    };
    let stderr = if has_tag {
        Passing::ByLine
    } else if may_retry || settings.log.is_some() || console.has_progress() {
        Passing::AtOnce
    } else {
        Passing::Direct
    };
    Piping { stdin: settings.stdin, stdout, stderr }
}

impl Runner {
    pub(super) fn new(
        jobs: Arc<Jobs>,
        stamper: Option<Stamper>,
        poller: Poller,
        requests: Receiver<JobRequest>,
    ) -> io::Result<Self> {
        let piping = piping(&jobs.settings, &jobs.host.console);
        let mut processes = Processes::new(poller, piping, jobs.clone())?;
        let slots = jobs.settings.slots as u64;
        Ok(Self {
            most_tries: processes.allow(slots.saturating_add(MOST_LINGERING)),
            processes,
            judge: Judge::new(piping, jobs.clone()),
            outbox: Outbox::new(jobs.clone()),
            jobs,
            requests,
            stamper,
            shortage: None,
            takes_new: true,
            running_records: 0,
            last_look: Time::LONG_AGO,
            has_noted_blanks: false,
            has_noted_files: false,
        })
    }

    fn announce(&mut self, job: &Job, turn: &Turn) {
        let mut stamped = Vec::new();
        if let Some(stamper) = &mut self.stamper {
            stamper.start_turn(turn);
            for record in job.0.members() {
                stamped.extend_from_slice(stamper.columns(job.0.arrived));
                stamped.extend_from_slice(escaped(record.text).as_bytes());
                stamped.push(b'\n');
            }
            self.outbox.write(stamped);
        }
        // A space at the end of a line is unseen, but may as well be part of a file's name.
        if !self.has_noted_blanks
            && let Some(record) =
                job.0.members().find(|&record| self.jobs.settings.command.keeps_blank(record))
        {
            self.has_noted_blanks = true;
            self.outbox.notice(format!(
                "{} starts or ends with a blank, which stays in the argument, in all such lines",
                short_quote(record.text)
            ));
        }
    }

    /// Gives the job back if the system would not start it.
    fn start(&mut self, job: Job) -> Result<(), Box<(Job, io::Error)>> {
        match self.jobs.settings.command.fill(&job.0) {
            Ok(line) => {
                let (records, claims) = (job.count(), self.claims(&job));
                self.processes.start(job, claims, &line)?;
                self.running_records += records;
            }
            Err(cause) => self.reject(job, cause),
        }
        Ok(())
    }

    fn claims(&self, job: &Job) -> Claims {
        let settings = &self.jobs.settings;
        let copies = u64::from(settings.stdin) + 2 * u64::from(settings.command.has_tag());
        let input = copies * job.0.size().bytes;
        let tail = self.processes.piping.tail_memory();
        Claims {
            _try: self.jobs.tries.claim(1),
            _memory: self.jobs.memory.claim(TRY_MEMORY + tail + job.0.memory() + input),
        }
    }

    /// Fails a job for which no process can ever be started.
    fn reject(&mut self, job: Job, cause: String) {
        let ended = Try {
            claims: self.claims(&job),
            job,
            started_at: sys::now(),
            duration: Duration::ZERO,
            end: End::Unusable(cause),
            output: Output::new(&self.jobs.output_memory),
            stderr: Vec::new(),
        };
        self.judge.conclude(ended, &mut self.outbox);
    }

    /// Runs fewer jobs for a while, so that they have room to start processes of their own.
    fn note_shortage(&mut self, running: u64, error: &io::Error, now: Time) {
        let fewer = (running * 3 / 4).max(1);
        if self.shortage.replace((fewer, now + SHORTAGE)).is_none() {
            let message =
                format!("cannot start more jobs: {error}; running {fewer} at once for now");
            self.outbox.notice(message);
        }
    }

    /// Sleeps until then at most, and deals with all that has happened to the processes.
    fn watch(&mut self, until: Option<Time>) {
        let alive = self.processes.alive();
        for ended in self.processes.wait(until, &mut self.outbox) {
            self.running_records -= ended.job.count();
            self.judge.conclude(ended, &mut self.outbox);
        }
        if self.jobs.settings.slots_per_key.is_some() && self.processes.alive() < alive {
            self.jobs.host.bucket.reconsider();
        }
        for request in self.requests.try_iter() {
            match request {
                JobRequest::Terminate => self.processes.terminate_all(),
                JobRequest::Suspend(main) => {
                    self.processes.suspend(|| while main.send(()).is_ok() {})
                }
            }
        }
        self.last_look = sys::now();
    }

    fn update_tally(&self) {
        self.jobs.host.tally.update(|counts| {
            counts.running = self.running_records;
            counts.awaiting_retry = self.judge.retries.records;
        });
    }
}

impl Outlet for Runner {
    fn poll(&mut self, now: Time) -> Result<bool> {
        if now.since(self.last_look) > BETWEEN_LOOKS && !self.processes.is_empty() {
            self.watch(Some(now));
        }
        let is_busy = self.jobs.tries.used() > 0 || self.judge.retries.records > 0;
        // With nothing under way the next record starts regardless: others may be waiting for it.
        let takes_new = !is_busy || !(self.jobs.memory.is_used_up() || self.judge.may_halt());
        if !mem::replace(&mut self.takes_new, takes_new) && takes_new {
            self.jobs.host.bucket.reconsider();
        }
        self.judge.retries.put_back_due(&self.jobs.host.bucket, takes_new, now);
        self.update_tally();
        Ok(is_busy)
    }

    fn readiness(&mut self, now: Time) -> Result<Readiness> {
        let tries = self.jobs.tries.used();
        let JobSettings { slots, ref done, .. } = self.jobs.settings;
        // A result holds its slot until it is written. Where neither a resume nor the order of
        // messages depends on that, a few do not, which keeps short jobs from waiting for it.
        let spare = if slots > 1 && done.is_none() { SPARE_RESULTS } else { 0 };
        let has_slot = self.processes.alive() < slots
            && (tries - self.processes.lingering()).saturating_sub(spare) < slots as u64;
        let has_files = tries < self.most_tries;
        if has_slot && !has_files && !mem::replace(&mut self.has_noted_files, true) {
            self.outbox.notice(format!(
                "the limit on open files (ulimit -Hn) allows only {tries} jobs at once"
            ));
        }
        let is_short = self.shortage.is_some_and(|(most, until)| tries >= most && now < until);
        Ok(if has_slot && has_files && !is_short && !self.outbox.is_closed() {
            Readiness::Ready(Portion::OneRecord)
        } else {
            Readiness::Later(None)
        })
    }

    fn accepts(&self, record: &Segment) -> bool {
        let has_slot = |most: NonZeroUsize| self.processes.alive_of(record.key) < most.get();
        (self.takes_new || record.role == Role::Retry)
            && self.jobs.settings.slots_per_key.is_none_or(has_slot)
    }

    fn send(&mut self, turn: &mut Turn) -> Result<()> {
        let mut job = Job(turn.segments.remove(0));
        self.judge.retries.note_turn(&job);
        self.announce(&job, turn);
        let (size, before) = (job.0.counted(), job.history());
        job.history_mut().tries += 1;
        self.judge.note_start(&job);
        // Asked before the start, since a try that is done meanwhile gives back what was lacking.
        let running = self.jobs.tries.used();
        if let Err(failure) = self.start(job) {
            let (mut job, error) = *failure;
            if sys::is_shortage(&error) && running > 0 {
                *job.history_mut() = before;
                self.note_shortage(running, &error, turn.at);
                self.judge.postpone(job, turn.at);
                return Ok(());
            }
            match self.jobs.settings.command.cannot_start(&job.0, error) {
                Ok(cause) => self.reject(job, cause),
                Err(fatal) => {
                    *job.history_mut() = before;
                    turn.segments.push(job.0);
                    return Err(fatal);
                }
            }
        }
        self.jobs.host.tally.update(|counts| match before.tries {
            0 => counts.sent += size,
            _ => counts.retried += u64::from(!before.was_refused),
        });
        Ok(())
    }

    fn wait(&mut self, until: Option<Time>) {
        self.watch(Time::sooner(until, self.judge.retries.next_due()));
    }

    /// Lets the running jobs end, and waits until their results have been written.
    fn wind_up(&mut self) {
        self.jobs.host.bucket.stop();
        while !self.processes.is_empty() {
            self.watch(None);
            self.update_tally();
        }
        self.judge.abandon_retries(&mut self.outbox);
        self.update_tally();
        let finishing = Pool::new(1);
        self.outbox.send(Report::Finish(finishing.claim(1)));
        while finishing.is_used_up() {
            self.watch(None);
        }
        while self.processes.has_leftovers() {
            self.watch(Some(sys::now() + BETWEEN_LOOKS));
        }
    }
}
