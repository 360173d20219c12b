//! The state machine that ends a run in order.
//!
//! [`Shutdown::step`] is given each [`Event`] and the time, and returns the [`Action`]s that the
//! supervisor must perform. It does no I/O and reads no clock, so it is tested on virtual time.

use std::time::Duration;

use crate::exit::Exit;
use crate::pace::Time;
use crate::sys::Signal;

/// After the consumer closes stdout, the run has this long to end normally before it fails with a
/// broken pipe. A consumer such as `head` may exit just as it receives the last record, and that is
/// not a failure.
const CLOSED_STDOUT_GRACE: Duration = Duration::from_millis(20);
/// A second signal normally forces the stop, but is ignored within this time of the first. The
/// `timeout` program signals its child and then the whole process group, so leaky gets the same
/// signal twice.
const DUPLICATE_SIGNAL_WINDOW: Duration = Duration::from_millis(50);
/// The time between the signals that interrupt a stopping thread's system calls. The signal has to
/// be repeated, because it has no effect if it arrives just before the thread blocks.
const BETWEEN_INTERRUPTS: Duration = Duration::from_millis(2);
/// When the run stops, how long to wait for a writer thread that holds no records. A writer that
/// takes longer is waiting for a named bucket's store that does not answer. Leaky can exit without
/// that writer, and lose no record.
const IDLE_WRITER_TIMEOUT: Duration = Duration::from_millis(100);
/// The grace period of a forced stop. Jobs get this long between SIGTERM and SIGKILL. After a
/// second signal, leaky also waits at most this long for its blocked threads.
const FORCED_STOP_GRACE: Duration = Duration::from_secs(1);
/// If saving the unsent records takes this long, a notice explains why leaky has not exited.
const SLOW_SAVE: Duration = Duration::from_secs(2);
/// After a signal, the longest that leaky waits for stderr to accept the final messages. Those
/// messages count the unsent records, so the time must be ample even on an overloaded machine.
const FINAL_REPORT_TIMEOUT: Duration = Duration::from_secs(1);

/// The phases of a run, in the order in which it passes through them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Running,
    /// The bucket gives no more turns, and the reader and writer threads are being interrupted
    /// until they have handed back the records that they hold.
    Stopping {
        since: Time,
    },
    /// The run waits for the running jobs to finish by themselves.
    AwaitingJobs,
    /// The running jobs have been sent SIGTERM, and will be sent SIGKILL at `kill_at`.
    EndingJobs {
        kill_at: Time,
    },
    /// The unsent records are being written to the `--dropped` file. If that is not finished at
    /// `notice_at`, the user is told once.
    Saving {
        notice_at: Option<Time>,
    },
    /// The final messages are being written to stderr.
    Reporting {
        since: Time,
        exit: Exit,
    },
    Ended(Exit),
}

/// Something that has happened in the run. An `Exit` in an event is the status with which that
/// thread or step ended, and is `Success` unless it failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A signal that asks leaky to stop has arrived.
    Signal(Signal),
    StdoutClosed,
    ReaderEnded(Exit),
    /// The writer will send no more records, because all have been sent or it had to stop.
    WriterEnded(Exit),
    /// The writer thread has cleaned up: it has handed back its unsent records, and returned any
    /// lease on a named bucket.
    WriterCleanedUp,
    /// No job is running, and the output of every job has been written or given up.
    JobsEnded,
    Saved(Exit),
    Reported,
    /// Nothing has happened, except that time has passed.
    Tick,
}

/// The state of the other threads at the moment of an event.
#[derive(Clone, Copy, Debug)]
pub struct Snapshot {
    pub writer_has_records: bool,
    /// The number of running jobs, or `None` if the run has no command.
    pub running_jobs: Option<usize>,
    pub has_failed_jobs: bool,
}

/// Something that the supervisor must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    StopBucket,
    InterruptReader,
    InterruptWriter,
    /// Report that stdout was closed. The writer has not noticed, because it had nothing to write.
    SayStdoutClosed,
    SayWaiting {
        jobs: usize,
        after_ctrl_c: bool,
    },
    TerminateJobs,
    /// Interrupt the thread that writes the jobs' output, in case it is blocked.
    InterruptJobOutput,
    /// Write the unsent records to the `--dropped` file, and then send [`Event::Saved`].
    Save,
    SayStillSaving,
    GiveUpSaving,
    /// Print the final messages, and then send [`Event::Reported`].
    Report(Exit),
}

/// The parts of the run that have ended so far, with their exit statuses.
#[derive(Default)]
struct Outcomes {
    reader: Option<Exit>,
    writer: Option<Exit>,
    writer_has_cleaned_up: bool,
    jobs: bool,
    saving: Option<Exit>,
    reported: bool,
}

/// The state of `--drain`, which postpones the stop at a SIGTERM so that the run can finish.
#[derive(Clone, Copy)]
enum Drain {
    /// `--drain` was not given, or the drain has ended.
    Off,
    /// No SIGTERM has arrived yet. When one does, the run may continue for this long.
    Allowed(Duration),
    /// A SIGTERM arrived at `since`, and takes effect at `until`.
    Begun { since: Time, until: Time },
}

pub struct Shutdown {
    pub phase: Phase,
    outcomes: Outcomes,
    drain: Drain,
    /// The first signal that stopped the run, and the time at which it arrived.
    signal: Option<(Signal, Time)>,
    /// The time at which to stop waiting for blocked threads. A second signal sets it.
    give_up_at: Option<Time>,
    /// Whether running jobs are to be terminated instead of being allowed to finish.
    must_end_jobs: bool,
    /// The time at which a closed stdout counts as a broken pipe, unless the run has ended by then.
    broken_pipe_at: Option<Time>,
}

impl Shutdown {
    pub fn new(drain: Option<Duration>) -> Self {
        Self {
            phase: Phase::Running,
            outcomes: Outcomes::default(),
            drain: drain.map_or(Drain::Off, Drain::Allowed),
            signal: None,
            give_up_at: None,
            must_end_jobs: false,
            broken_pipe_at: None,
        }
    }

    /// Processes `event`, which happened at `now`, and advances through as many phases as possible.
    /// Returns the actions to perform, in order.
    pub fn step(&mut self, event: Event, snapshot: Snapshot, now: Time) -> Vec<Action> {
        self.note(event, now);
        let mut actions = Vec::new();
        if self.broken_pipe_at.take_if(|at| *at <= now).is_some() {
            if self.outcomes.writer.is_none() {
                self.outcomes.writer = Some(Exit::BrokenPipe);
                actions.push(Action::SayStdoutClosed);
            }
            self.note_broken_pipe(now);
        }
        if self.drain_ends_at().is_some_and(|at| at <= now) {
            self.stop_for(Signal::TERM, now);
        }
        while let Some(next) = self.next_phase(snapshot, now, &mut actions) {
            self.phase = next;
        }
        actions
    }

    /// Returns the time at which the supervisor must send [`Event::Tick`] if no other event comes.
    pub fn tick_at(&self, now: Time) -> Option<Time> {
        let for_phase = match self.phase {
            Phase::Running | Phase::AwaitingJobs => self.broken_pipe_at,
            Phase::Stopping { .. } | Phase::EndingJobs { .. } => Some(now + BETWEEN_INTERRUPTS),
            Phase::Saving { notice_at } => Time::sooner(notice_at, self.give_up_at),
            Phase::Reporting { since, .. } => self.report_deadline(since),
            Phase::Ended(_) => return None,
        };
        Time::sooner(for_phase, self.drain_ends_at())
    }

    fn drain_ends_at(&self) -> Option<Time> {
        match self.drain {
            Drain::Begun { until, .. } => Some(until),
            Drain::Off | Drain::Allowed(_) => None,
        }
    }

    fn note(&mut self, event: Event, now: Time) {
        match event {
            Event::Signal(signal) => match (signal, self.drain) {
                (Signal::TERM, Drain::Allowed(longest)) => {
                    self.drain = Drain::Begun { since: now, until: now + longest };
                }
                (Signal::TERM, Drain::Begun { since, .. })
                    if now.since(since) <= DUPLICATE_SIGNAL_WINDOW => {}
                _ => self.stop_for(signal, now),
            },
            Event::StdoutClosed => self.broken_pipe_at = Some(now + CLOSED_STDOUT_GRACE),
            Event::ReaderEnded(exit) => self.outcomes.reader = Some(exit),
            Event::WriterEnded(exit) => {
                self.outcomes.writer = most_serious([self.outcomes.writer, Some(exit)]);
                if exit == Exit::BrokenPipe {
                    self.note_broken_pipe(now);
                }
            }
            Event::WriterCleanedUp => self.outcomes.writer_has_cleaned_up = true,
            Event::JobsEnded => self.outcomes.jobs = true,
            Event::Saved(exit) => self.outcomes.saving = Some(exit),
            Event::Reported => self.outcomes.reported = true,
            Event::Tick => {}
        }
    }

    /// Begins to stop the run because of `signal`, or hurries the stop if this is a second signal.
    fn stop_for(&mut self, signal: Signal, now: Time) {
        self.drain = Drain::Off;
        let (_, first_at) = *self.signal.get_or_insert((signal, now));
        if now.since(first_at) > DUPLICATE_SIGNAL_WINDOW {
            self.give_up_at.get_or_insert(now + FORCED_STOP_GRACE);
        }
        let lets_jobs_finish = matches!(signal, Signal::INT | Signal::TERM);
        self.must_end_jobs |= self.give_up_at.is_some() || !lets_jobs_finish;
    }

    fn note_broken_pipe(&mut self, now: Time) {
        // If `--drain` is postponing a SIGTERM, act on that signal now, because nothing more can be
        // written. Ending by the signal reports the unsent records, whereas a broken pipe would end
        // the run silently.
        if let Drain::Begun { .. } = self.drain {
            self.stop_for(Signal::TERM, now);
        }
        // A broken pipe terminates the running jobs, unless a signal came first. Ctrl-C is meant to
        // let the jobs finish, but it also kills the consumer and so breaks the pipe.
        self.must_end_jobs |= self.signal.is_none();
    }

    /// Adds the actions that the current phase needs to `actions`. Returns the next phase, or
    /// `None` if the current phase continues.
    fn next_phase(
        &mut self,
        snapshot: Snapshot,
        now: Time,
        actions: &mut Vec<Action>,
    ) -> Option<Phase> {
        let is_time_to_give_up = self.give_up_at.is_some_and(|at| now >= at);
        let jobs_have_ended = self.outcomes.jobs || snapshot.running_jobs.is_none();
        match self.phase {
            Phase::Running if self.outcomes.writer.is_none() && self.signal.is_none() => None,
            Phase::Running => {
                actions.push(Action::StopBucket);
                Some(Phase::Stopping { since: now })
            }
            Phase::Stopping { since } => {
                let is_writer_done = self.outcomes.writer_has_cleaned_up
                    || (!snapshot.writer_has_records && now.since(since) >= IDLE_WRITER_TIMEOUT);
                if !is_time_to_give_up && (self.outcomes.reader.is_none() || !is_writer_done) {
                    actions.push(Action::InterruptReader);
                    if !is_writer_done {
                        actions.push(Action::InterruptWriter);
                    }
                    return None;
                }
                if let (Some(jobs @ 1..), false) = (snapshot.running_jobs, self.must_end_jobs) {
                    let after_ctrl_c = matches!(self.signal, Some((Signal::INT, _)));
                    actions.push(Action::SayWaiting { jobs, after_ctrl_c });
                }
                Some(Phase::AwaitingJobs)
            }
            Phase::AwaitingJobs if jobs_have_ended => Self::save(now, actions),
            Phase::AwaitingJobs if !self.must_end_jobs => None,
            Phase::AwaitingJobs => {
                actions.push(Action::TerminateJobs);
                Some(Phase::EndingJobs { kill_at: now + FORCED_STOP_GRACE })
            }
            Phase::EndingJobs { kill_at }
                if jobs_have_ended || now >= kill_at + FORCED_STOP_GRACE =>
            {
                // A second signal sets `give_up_at`, after which leaky stops waiting for blocked
                // threads. Clear that deadline: the user sent the signal to end the jobs, and still
                // wants the unsent records saved. A third signal sets the deadline again.
                self.give_up_at = None;
                Self::save(now, actions)
            }
            Phase::EndingJobs { kill_at } => {
                if now >= kill_at {
                    actions.push(Action::InterruptJobOutput);
                }
                None
            }
            Phase::Saving { notice_at }
                if self.outcomes.saving.is_none() && !is_time_to_give_up =>
            {
                if notice_at.is_none_or(|at| now < at) {
                    return None;
                }
                actions.push(Action::SayStillSaving);
                Some(Phase::Saving { notice_at: None })
            }
            Phase::Saving { .. } => {
                if self.outcomes.saving.is_none() {
                    actions.push(Action::GiveUpSaving);
                }
                let exit = self.exit(snapshot);
                actions.push(Action::Report(exit));
                Some(Phase::Reporting { since: now, exit })
            }
            Phase::Reporting { since, exit } => {
                let is_late = self.report_deadline(since).is_some_and(|at| now >= at);
                if !self.outcomes.reported && !is_late {
                    return None;
                }
                Some(Phase::Ended(self.by_signal().unwrap_or(exit)))
            }
            Phase::Ended(_) => None,
        }
    }

    fn save(now: Time, actions: &mut Vec<Action>) -> Option<Phase> {
        actions.push(Action::Save);
        Some(Phase::Saving { notice_at: Some(now + SLOW_SAVE) })
    }

    /// Returns the time at which to exit even if stderr has not accepted the final messages.
    /// Returns `None` if no signal has arrived, because leaky then waits indefinitely.
    fn report_deadline(&self, reporting_since: Time) -> Option<Time> {
        self.signal.map(|(_, at)| at.max(reporting_since) + FINAL_REPORT_TIMEOUT)
    }

    fn by_signal(&self) -> Option<Exit> {
        self.signal.map(|(signal, _)| Exit::By(signal))
    }

    fn exit(&self, snapshot: Snapshot) -> Exit {
        let Outcomes { reader, writer, saving, .. } = self.outcomes;
        let jobs = snapshot.has_failed_jobs.then_some(Exit::JobsFailed);
        most_serious([self.by_signal(), writer, saving, reader, jobs]).unwrap_or(Exit::Success)
    }
}

/// Returns the most serious exit status in `ends`: the first failure, or else a stop by
/// `--max-wait`, or else `Success`. Returns `None` if all of `ends` are `None`.
fn most_serious<const N: usize>(ends: [Option<Exit>; N]) -> Option<Exit> {
    ends.into_iter().flatten().min_by_key(|exit| match exit {
        Exit::Success => 2,
        Exit::WaitTooLong => 1,
        _ => 0,
    })
}
