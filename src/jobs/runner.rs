//! The event loop for jobs. It is the writer's outlet: it starts a try at each turn, and watches
//! the running processes whenever the writer waits.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};

use super::command::Command;
use super::follow_up::FollowUp;
use super::job::{Job, short_quote};
use super::outbox::{Outbox, Report};
use super::pool::Pool;
use super::processes::Processes;
use super::slots::Slots;
use super::tries::Try;
use crate::bucket::{Portion, Turn};
use crate::exit::Exit;
use crate::input::{Role, Segment};
use crate::output::Stamper;
use crate::pace::Time;
use crate::quote::escaped;
use crate::sys;
use crate::writer::{Outlet, Readiness};

/// The event loop checks its running processes at least this often, even while it is busy starting
/// new ones.
const WATCH_INTERVAL: Duration = Duration::from_millis(5);

/// A request from the main thread to the event loop.
pub enum Request {
    /// Terminate all running jobs.
    Terminate,
    /// Suspend all jobs for Ctrl-Z. The event loop sends on the channel to confirm the suspension,
    /// and resumes the jobs when the main thread drops the receiver.
    Suspend(Sender<()>),
}

pub struct Runner {
    command: Arc<Command>,
    slots: Slots,
    processes: Processes,
    follow_up: FollowUp,
    outbox: Outbox,
    stamper: Option<Stamper>,
    requests: Receiver<Request>,
    /// Whether jobs may have their first try. While this is false, only retries start.
    starts_new_jobs: bool,
    /// The total number of records in the running jobs, for the progress line and the stats.
    running_records: u64,
    /// When the event loop last checked its running processes.
    last_watched: Time,
    /// Whether leaky has printed its one-time notice about whitespace at the start or end of a
    /// record.
    has_noted_blanks: bool,
}

impl Runner {
    pub(super) fn new(
        command: Arc<Command>,
        slots: Slots,
        processes: Processes,
        follow_up: FollowUp,
        outbox: Outbox,
        stamper: Option<Stamper>,
        requests: Receiver<Request>,
    ) -> Self {
        Self {
            command,
            slots,
            processes,
            follow_up,
            outbox,
            stamper,
            requests,
            starts_new_jobs: true,
            running_records: 0,
            last_watched: Time::LONG_AGO,
            has_noted_blanks: false,
        }
    }

    /// Writes the `-t` stamps of `job` to stderr. Also prints a notice for the first record of the
    /// run that starts or ends with whitespace.
    fn announce(&mut self, job: &Job, turn: &Turn) {
        if let Some(stamper) = &mut self.stamper {
            let mut stamped = Vec::new();
            stamper.start_turn(turn);
            for record in job.records() {
                stamped.extend_from_slice(stamper.columns(job.segment().arrived));
                stamped.extend_from_slice(escaped(record.text).as_bytes());
                stamped.push(b'\n');
            }
            self.outbox.write_to_stderr(stamped);
        }
        // Whitespace around a record is invisible and often a mistake. leaky only warns and does
        // not trim the record, because the whitespace could be part of a file name.
        if !self.has_noted_blanks
            && let Some(record) = job.records().find(|&record| self.command.keeps_blank(record))
        {
            self.has_noted_blanks = true;
            self.outbox.notice(format!(
                "{} starts or ends with a blank, which stays in the argument, in all such lines",
                short_quote(record.text)
            ));
        }
    }

    /// Starts a try of `job`, or fails the job if its record cannot be passed to the command.
    /// `number` counts the job's tries from 1. Returns false if the try was postponed because the
    /// system is short of resources.
    ///
    /// An error means that the command cannot be started for any job. `job` is then put back into
    /// `turn`, so that it is reported as unsent.
    fn start(&mut self, job: Job, number: u32, turn: &mut Turn) -> Result<bool> {
        // If the spawn fails for lack of resources, leaky waits for a running try to end, or ends
        // the run if no try is running. So count the running tries before the spawn. A later count
        // could miss a try that ended just after the failure, and end the run needlessly.
        let running = self.slots.tries();
        let claims = self.slots.claim(&job);
        let cause = match self.command.fill(&job) {
            Err(cause) => cause,
            Ok(line) => match self.processes.spawn(&job, number, &line) {
                Ok(spawned) => {
                    self.running_records += job.record_count();
                    self.follow_up.note_start(job.key(), spawned.started_at);
                    self.processes.add(spawned, job, claims);
                    return Ok(true);
                }
                Err(error) if sys::is_shortage(&error) && running > 0 => {
                    self.slots.note_shortage(running, &error, &mut self.outbox, turn.at);
                    self.follow_up.postpone(job, turn.at);
                    return Ok(false);
                }
                Err(error) => match self.command.cannot_start(&job, error) {
                    Ok(cause) => cause,
                    Err(fatal) => {
                        turn.segments.push(job.into_segment());
                        return Err(fatal);
                    }
                },
            },
        };
        let ended = Try::not_started(job, number, cause, sys::now());
        self.follow_up.conclude(ended, claims, &mut self.outbox);
        Ok(true)
    }

    /// Sleeps until an event arrives, or at most until the time `until`. Then handles the tries
    /// that have ended, and the main thread's requests.
    fn watch(&mut self, until: Option<Time>) {
        let alive_before = self.processes.alive();
        for (ended, claims) in self.processes.wait(until, &mut self.outbox) {
            self.running_records -= ended.job.record_count();
            self.follow_up.conclude(ended, claims, &mut self.outbox);
        }
        if self.slots.has_key_limit() && self.processes.alive() < alive_before {
            self.follow_up.bucket.reconsider();
        }
        for request in self.requests.try_iter() {
            match request {
                Request::Terminate => self.processes.terminate_all(),
                Request::Suspend(main) => self.processes.suspend(|| while main.send(()).is_ok() {}),
            }
        }
        self.last_watched = sys::now();
    }

    fn update_tally(&self) {
        self.follow_up.tally.update(|counts| {
            counts.running = self.running_records;
            counts.awaiting_retry = self.follow_up.retries.records;
        });
    }
}

impl Outlet for Runner {
    fn poll(&mut self, now: Time) -> Result<bool> {
        if now.since(self.last_watched) > WATCH_INTERVAL && !self.processes.is_empty() {
            self.watch(Some(now));
        }
        let FollowUp { policy, retries, bucket, .. } = &mut self.follow_up;
        let is_busy = self.slots.tries() > 0 || retries.records > 0;
        // New jobs normally wait while memory is full or `--halt-after` may halt the run. But if no
        // try is running or waiting for a retry, a new job must start. Otherwise `--keep-order`
        // could deadlock, with memory full of results that wait for that very job.
        let starts_new_jobs = !is_busy || !(self.slots.is_out_of_memory() || policy.may_halt());
        if !mem::replace(&mut self.starts_new_jobs, starts_new_jobs) && starts_new_jobs {
            bucket.reconsider();
        }
        retries.put_back_due(bucket, starts_new_jobs, now);
        self.update_tally();
        Ok(is_busy)
    }

    fn has_running_jobs(&self) -> bool {
        self.slots.tries() > 0
    }

    fn next_retry(&self) -> Option<Time> {
        self.follow_up.retries.next_due()
    }

    fn readiness(&mut self, now: Time) -> Result<Readiness> {
        let has_room = self.slots.has_room(&self.processes, &mut self.outbox, now);
        Ok(if has_room && !self.outbox.blocks_new_tries() {
            Readiness::Ready(Portion::OneRecord)
        } else {
            Readiness::Later(None)
        })
    }

    fn accepts(&self, record: &Segment) -> bool {
        (self.starts_new_jobs || record.role == Role::Retry)
            && self.slots.has_room_for_key(record.key, &self.processes)
    }

    fn send(&mut self, turn: &mut Turn) -> Result<()> {
        let job = Job::from_segment(turn.segments.remove(0));
        let history = self.follow_up.note_turn(&job);
        self.announce(&job, turn);
        let size = job.segment().counted();
        if self.start(job, history.tries + 1, turn)? {
            self.follow_up.tally.update(|counts| match history.tries {
                0 => counts.sent += size,
                _ => counts.retried += u64::from(!history.was_refused),
            });
        }
        Ok(())
    }

    fn wait(&mut self, until: Option<Time>) {
        self.watch(Time::sooner(until, self.follow_up.retries.next_due()));
    }

    /// Waits until the running jobs have ended and their results have been written.
    fn wind_up(&mut self, exit: Exit) {
        self.follow_up.bucket.stop();
        while !self.processes.is_empty() {
            self.watch(None);
            self.update_tally();
        }
        self.follow_up.abandon_waiting_jobs(exit, &mut self.outbox);
        self.update_tally();
        let finishing = Pool::new(1);
        self.outbox.send(Report::Finish(finishing.claim(1)));
        while finishing.is_used_up() {
            self.watch(None);
        }
        while self.processes.has_surviving_processes() {
            self.watch(Some(sys::now() + WATCH_INTERVAL));
        }
    }
}
