//! The supervisor, which is the main thread's loop while a run lasts.
//!
//! It passes signals and messages from the other threads to the [`Shutdown`] state machine, and
//! performs the actions that the machine returns. Any work that could block is done on another
//! thread, so that a signal is always handled promptly.

mod phases;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};

pub use self::phases::Event;
use self::phases::{Action, Phase, Shutdown, Snapshot};
use crate::bucket::Bucket;
use crate::exit::{Exit, is_interruption, output_error};
use crate::jobs::Jobs;
use crate::pace::Time;
use crate::report::{Losses, Reporter, Tally};
use crate::sys::{self, MainWaker, Signal, Signals, Threads};

/// An event for the state machine, with the error to print if the event reports a failure.
type Message = (Event, Option<anyhow::Error>);

/// The handle with which other threads send events to the supervisor.
#[derive(Clone)]
pub struct Messenger {
    messages: Sender<Message>,
    waker: MainWaker,
}

impl Messenger {
    /// Tells the supervisor that a thread has ended with `result`. `event` is a constructor such as
    /// `Event::ReaderEnded`, and is called with the exit status for `result`.
    pub fn send(&self, event: impl FnOnce(Exit) -> Event, result: Result<()>) {
        let error = result.err().filter(|error| !is_interruption(error));
        let event = event(error.as_ref().map_or(Exit::Success, Exit::of));
        // Sending fails only after the supervisor has returned, when the event no longer matters.
        let _ = self.messages.send((event, error));
        // A normal end of the input calls for no action until the writer ends too, so it does not
        // need to wake the supervisor.
        if event != Event::ReaderEnded(Exit::Success) {
            self.waker.wake();
        }
    }

    /// Sends an `event` that has no error to print.
    pub fn tell(&self, event: Event) {
        self.send(|_| event, Ok(()));
    }
}

/// The parts of a run that the supervisor inspects and stops.
pub struct Parts {
    pub bucket: Arc<Bucket>,
    pub reader: Threads,
    pub writer: Threads,
    pub jobs: Option<Arc<Jobs>>,
    pub losses: Arc<Losses>,
    pub tally: Arc<Tally>,
}

pub struct Supervisor {
    signals: Signals,
    messenger: Messenger,
    messages: Receiver<Message>,
    reporter: Reporter,
    /// Whether an error from the writer has been printed. Only the first such error is printed,
    /// because a broken stdout would otherwise repeat the same message for every job.
    has_reported_writer: bool,
}

impl Supervisor {
    pub fn new(signals: Signals, reporter: Reporter) -> Self {
        let (sender, messages) = crossbeam_channel::unbounded();
        let messenger = Messenger { messages: sender, waker: signals.waker() };
        Self { signals, messenger, messages, reporter, has_reported_writer: false }
    }

    pub fn messenger(&self) -> Messenger {
        self.messenger.clone()
    }

    /// Supervises the run until it has ended, and returns how the process should exit. `drain` is
    /// how long the run may continue after a SIGTERM.
    pub fn supervise(mut self, parts: &Parts, drain: Option<Duration>) -> Exit {
        let mut shutdown = Shutdown::new(drain);
        let mut watches_stdout = true;
        loop {
            let now = sys::now();
            let is_reporting = matches!(shutdown.phase, Phase::Reporting { .. });
            let report_at = if is_reporting { None } else { self.reporter.tick(now) };
            let timeout = Time::sooner(shutdown.tick_at(now), report_at).map(|at| at.since(now));
            let is_closed = self.signals.wait(watches_stdout, timeout);
            watches_stdout &= !is_closed;
            let mut events = self.take_events(parts.jobs.as_deref());
            events.push(if is_closed { Event::StdoutClosed } else { Event::Tick });
            for event in events {
                for action in shutdown.step(event, snapshot(parts), sys::now()) {
                    self.act(action, parts);
                }
            }
            if let Phase::Ended(exit) = shutdown.phase {
                return exit;
            }
        }
    }

    /// Collects the events that have arrived, and prints their errors. SIGUSR1 and Ctrl-Z do not
    /// end the run, so they are handled here and produce no event.
    fn take_events(&mut self, jobs: Option<&Jobs>) -> Vec<Event> {
        let mut events = Vec::new();
        for signal in self.signals.pending() {
            if signal == Signal::USR1 {
                self.reporter.stats_so_far();
            } else if signal == Signal::TSTP {
                self.reporter.hide_progress();
                match jobs {
                    Some(jobs) => jobs.suspend(sys::stop_self),
                    None => sys::stop_self(),
                }
            } else {
                if let Some(jobs) = jobs {
                    jobs.note_signal();
                }
                events.push(Event::Signal(signal));
            }
        }
        while let Ok((event, error)) = self.messages.try_recv() {
            match (event, error) {
                (Event::WriterEnded(Exit::WaitTooLong), Some(reason)) => {
                    self.reporter.planned_stop(reason.to_string())
                }
                (Event::WriterEnded(_), Some(error)) => self.report_writer(error),
                (_, Some(error)) => self.reporter.failure(error),
                (_, None) => {}
            }
            events.push(event);
        }
        events
    }

    fn report_writer(&mut self, error: anyhow::Error) {
        if !self.has_reported_writer {
            self.has_reported_writer = true;
            self.reporter.failure(error);
        }
    }

    fn act(&mut self, action: Action, parts: &Parts) {
        let jobs = || parts.jobs.as_ref().expect("only a run with a command waits for jobs");
        match action {
            Action::StopBucket => parts.bucket.stop(),
            Action::InterruptReader => parts.reader.interrupt(),
            Action::InterruptWriter => parts.writer.interrupt(),
            Action::SayStdoutClosed => {
                self.report_writer(output_error(io::ErrorKind::BrokenPipe.into()))
            }
            Action::SayWaiting { jobs, after_ctrl_c } => {
                let noun = if jobs == 1 { "job" } else { "jobs" };
                let again = if after_ctrl_c && io::stderr().is_terminal() {
                    "; Ctrl-C again ends it all"
                } else {
                    ""
                };
                self.reporter.notice(format!("waiting for {jobs} running {noun}{again}"));
            }
            Action::TerminateJobs => jobs().terminate(),
            Action::InterruptJobOutput => jobs().interrupt(),
            Action::Save => self.save(parts),
            Action::SayStillSaving => self.reporter.notice(
                "waiting for the --dropped file to accept the records; a second signal gives up"
                    .into(),
            ),
            Action::GiveUpSaving => {
                parts.losses.give_up("gave up waiting for it at a second signal")
            }
            Action::Report(exit) => {
                let messenger = self.messenger();
                self.reporter.finish(exit, move || messenger.tell(Event::Reported));
            }
        }
    }

    /// Saves the unsent records to the `--dropped` file, and then sends [`Event::Saved`].
    fn save(&self, parts: &Parts) {
        if parts.losses.are_saved() {
            let (messenger, losses) = (self.messenger(), parts.losses.clone());
            let of_jobs = parts.jobs.as_deref().map(Jobs::take_unsent).unwrap_or_default();
            let unsent = of_jobs.into_iter().chain(parts.bucket.take_unsent());
            let started = Threads::default().spawn(move || {
                losses.save_unsent(unsent);
                messenger.tell(saved_event(&losses));
            });
            match started {
                Ok(()) => return,
                Err(error) => parts.losses.give_up(&format!("cannot start a thread: {error}")),
            }
        }
        self.messenger.tell(saved_event(&parts.losses));
    }
}

fn saved_event(losses: &Losses) -> Event {
    Event::Saved(if losses.failure().is_some() { Exit::Failure } else { Exit::Success })
}

fn snapshot(parts: &Parts) -> Snapshot {
    Snapshot {
        writer_has_records: parts.bucket.writer_has_records(),
        running_jobs: parts.jobs.as_deref().map(Jobs::running),
        has_failed_jobs: parts.tally.counts().failed > 0,
    }
}

#[cfg(test)]
mod tests;
