//! How a run ends, as a state machine. It is given each event and the time, and says what to do.

use std::time::Duration;

use crate::exit::Exit;
use crate::pace::Time;
use crate::sys::Signal;

/// After stdout closes, how long the run has to end normally. `head` may leave just as it gets our
/// last record.
const TIME_TO_END_UNAIDED: Duration = Duration::from_millis(20);
/// `timeout` signals us and then our process group. That is one request, not two.
const ECHO: Duration = Duration::from_millis(50);
/// A thread that is just about to block can miss an interruption, so it is repeated.
const BETWEEN_INTERRUPTS: Duration = Duration::from_millis(2);
/// A writer that takes longer to stop, with nothing in hand, is in a call to a frozen server.
const TIME_FOR_WRITER: Duration = Duration::from_millis(100);
/// After a second signal, how long jobs have until SIGKILL, and anything blocked has to get done.
const LAST_CHANCE: Duration = Duration::from_secs(1);
/// After a signal, how long a blocked stderr may delay the end.
const TIME_FOR_LAST_WORDS: Duration = Duration::from_millis(40);

/// In the order in which they come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Running,
    /// The bucket is stopped, and the reader and the writer are letting go of their records.
    Stopping {
        since: Time,
    },
    /// Running jobs may finish.
    AwaitingJobs,
    /// Running jobs have had SIGTERM.
    EndingJobs {
        kill_at: Time,
    },
    /// What was not sent goes to the `--dropped` file.
    Saving,
    /// The last messages go to stderr.
    Reporting {
        since: Time,
        exit: Exit,
    },
    Ended(Exit),
}

/// A part that ends says how: `Success` unless it has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A request to stop.
    Signal(Signal),
    StdoutClosed,
    ReaderEnded(Exit),
    /// Nothing more will be sent, as all has been or as sending has failed.
    WriterEnded(Exit),
    /// The writer holds nothing any more: no record, and no part of a named bucket.
    WriterDropped,
    /// No job runs, and all results have been dealt with.
    JobsEnded,
    Saved(Exit),
    Reported,
    /// Time has passed.
    Tick,
}

/// What the other threads are doing.
#[derive(Clone, Copy, Debug)]
pub struct Snapshot {
    pub writer_has_records: bool,
    /// `None` if there is no command.
    pub running_jobs: Option<usize>,
    pub has_failed_jobs: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    StopBucket,
    InterruptReader,
    InterruptWriter,
    /// The writer has not found out for itself, as it had nothing to write.
    SayStdoutClosed,
    SayWaiting {
        jobs: usize,
        after_ctrl_c: bool,
    },
    TerminateJobs,
    /// Breaks off the writing of the jobs' output, if that is blocked.
    InterruptResults,
    /// Answered by `Saved`.
    Save,
    GiveUpSaving,
    /// Answered by `Reported`.
    Report(Exit),
}

/// How each part has ended, if it has.
#[derive(Default)]
struct Ends {
    reader: Option<Exit>,
    writer: Option<Exit>,
    writer_is_dropped: bool,
    jobs: bool,
    saving: Option<Exit>,
    reported: bool,
}

/// `--drain` puts off a SIGTERM, in the hope that the run ends by itself.
#[derive(Clone, Copy)]
enum Drain {
    /// Not asked for, or over.
    Off,
    Allowed(Duration),
    Begun {
        since: Time,
        until: Time,
    },
}

pub struct Shutdown {
    pub phase: Phase,
    ends: Ends,
    drain: Drain,
    /// The first signal to stop, and when it came.
    signal: Option<(Signal, Time)>,
    /// After a second signal, when to stop waiting for whatever is blocked.
    give_up_at: Option<Time>,
    /// Whether running jobs are to be ended, not waited for.
    is_urgent: bool,
    /// When a closed stdout ends the run, unless it has ended by then.
    cut_off_at: Option<Time>,
}

impl Shutdown {
    pub fn new(drain: Option<Duration>) -> Self {
        Self {
            phase: Phase::Running,
            ends: Ends::default(),
            drain: drain.map_or(Drain::Off, Drain::Allowed),
            signal: None,
            give_up_at: None,
            is_urgent: false,
            cut_off_at: None,
        }
    }

    pub fn step(&mut self, event: Event, seen: Snapshot, now: Time) -> Vec<Action> {
        self.note(event, now);
        let mut actions = Vec::new();
        if self.cut_off_at.take_if(|at| *at <= now).is_some() {
            if self.ends.writer.is_none() {
                self.ends.writer = Some(Exit::BrokenPipe);
                actions.push(Action::SayStdoutClosed);
            }
            self.lose_stdout(now);
        }
        if self.drain_ends_at().is_some_and(|at| at <= now) {
            self.stop_for(Signal::TERM, now);
        }
        while let Some(next) = self.next_phase(seen, now, &mut actions) {
            self.phase = next;
        }
        actions
    }

    /// When to send `Tick` if nothing else has happened.
    pub fn tick_at(&self, now: Time) -> Option<Time> {
        let for_phase = match self.phase {
            Phase::Running | Phase::AwaitingJobs => self.cut_off_at,
            Phase::Stopping { .. } | Phase::EndingJobs { .. } => Some(now + BETWEEN_INTERRUPTS),
            Phase::Saving => self.give_up_at,
            Phase::Reporting { since, .. } => self.last_words_end(since),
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
                (Signal::TERM, Drain::Begun { since, .. }) if now.since(since) <= ECHO => {}
                _ => self.stop_for(signal, now),
            },
            Event::StdoutClosed => self.cut_off_at = Some(now + TIME_TO_END_UNAIDED),
            Event::ReaderEnded(exit) => self.ends.reader = Some(exit),
            Event::WriterEnded(exit) => {
                self.ends.writer = first_failure([self.ends.writer, Some(exit)]);
                if exit == Exit::BrokenPipe {
                    self.lose_stdout(now);
                }
            }
            Event::WriterDropped => self.ends.writer_is_dropped = true,
            Event::JobsEnded => self.ends.jobs = true,
            Event::Saved(exit) => self.ends.saving = Some(exit),
            Event::Reported => self.ends.reported = true,
            Event::Tick => {}
        }
    }

    fn stop_for(&mut self, signal: Signal, now: Time) {
        self.drain = Drain::Off;
        let (_, first_at) = *self.signal.get_or_insert((signal, now));
        if now.since(first_at) > ECHO {
            self.give_up_at.get_or_insert(now + LAST_CHANCE);
        }
        let is_gentle = matches!(signal, Signal::INT | Signal::TERM);
        self.is_urgent |= self.give_up_at.is_some() || !is_gentle;
    }

    fn lose_stdout(&mut self, now: Time) {
        // There is nowhere to drain to, and an end by SIGTERM says what is left.
        if let Drain::Begun { .. } = self.drain {
            self.stop_for(Signal::TERM, now);
        }
        // The Ctrl-C that lets jobs finish may well have ended the reader of stdout too.
        self.is_urgent |= self.signal.is_none();
    }

    /// Adds what the present phase calls for to `actions`. Returns the next phase if it is over.
    fn next_phase(
        &mut self,
        seen: Snapshot,
        now: Time,
        actions: &mut Vec<Action>,
    ) -> Option<Phase> {
        let is_out_of_patience = self.give_up_at.is_some_and(|at| now >= at);
        let jobs_have_ended = self.ends.jobs || seen.running_jobs.is_none();
        match self.phase {
            Phase::Running if self.ends.writer.is_none() && self.signal.is_none() => None,
            Phase::Running => {
                actions.push(Action::StopBucket);
                Some(Phase::Stopping { since: now })
            }
            Phase::Stopping { since } => {
                let has_let_go = self.ends.writer_is_dropped
                    || (!seen.writer_has_records && now.since(since) >= TIME_FOR_WRITER);
                if !is_out_of_patience && (self.ends.reader.is_none() || !has_let_go) {
                    actions.push(Action::InterruptReader);
                    if !has_let_go {
                        actions.push(Action::InterruptWriter);
                    }
                    return None;
                }
                if let (Some(jobs @ 1..), false) = (seen.running_jobs, self.is_urgent) {
                    let after_ctrl_c = matches!(self.signal, Some((Signal::INT, _)));
                    actions.push(Action::SayWaiting { jobs, after_ctrl_c });
                }
                Some(Phase::AwaitingJobs)
            }
            Phase::AwaitingJobs if jobs_have_ended => self.save(actions),
            Phase::AwaitingJobs if !self.is_urgent => None,
            Phase::AwaitingJobs => {
                actions.push(Action::TerminateJobs);
                Some(Phase::EndingJobs { kill_at: now + LAST_CHANCE })
            }
            Phase::EndingJobs { kill_at } if jobs_have_ended || now >= kill_at + LAST_CHANCE => {
                // A signal that ended the jobs was not a wish to lose what is left.
                self.give_up_at = None;
                self.save(actions)
            }
            Phase::EndingJobs { kill_at } => {
                if now >= kill_at {
                    actions.push(Action::InterruptResults);
                }
                None
            }
            Phase::Saving if self.ends.saving.is_none() && !is_out_of_patience => None,
            Phase::Saving => {
                if self.ends.saving.is_none() {
                    actions.push(Action::GiveUpSaving);
                }
                let exit = self.exit(seen);
                actions.push(Action::Report(exit));
                Some(Phase::Reporting { since: now, exit })
            }
            Phase::Reporting { since, exit } => {
                let is_late = self.last_words_end(since).is_some_and(|at| now >= at);
                if !self.ends.reported && !is_late {
                    return None;
                }
                Some(Phase::Ended(self.by_signal().unwrap_or(exit)))
            }
            Phase::Ended(_) => None,
        }
    }

    fn save(&self, actions: &mut Vec<Action>) -> Option<Phase> {
        actions.push(Action::Save);
        Some(Phase::Saving)
    }

    fn last_words_end(&self, reporting_since: Time) -> Option<Time> {
        self.signal.map(|(_, at)| at.max(reporting_since) + TIME_FOR_LAST_WORDS)
    }

    fn by_signal(&self) -> Option<Exit> {
        self.signal.map(|(signal, _)| Exit::By(signal))
    }

    fn exit(&self, seen: Snapshot) -> Exit {
        let Ends { reader, writer, saving, .. } = self.ends;
        let jobs = seen.has_failed_jobs.then_some(Exit::JobsFailed);
        first_failure([self.by_signal(), writer, saving, reader, jobs]).unwrap_or(Exit::Success)
    }
}

/// Returns the first failure in `ends`. If there is none, a stop by `--max-wait` outranks `Success`.
/// Returns `None` if no part has ended.
fn first_failure<const N: usize>(ends: [Option<Exit>; N]) -> Option<Exit> {
    ends.into_iter().flatten().min_by_key(|exit| match exit {
        Exit::Success => 2,
        Exit::WaitTooLong => 1,
        _ => 0,
    })
}
