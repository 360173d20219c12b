//! The main thread: watches for the end of a run, brings it about, and settles the exit status.

use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};

use crate::bucket::Bucket;
use crate::exit::{Exit, is_interruption};
use crate::outlet::Pool;
use crate::pace::Time;
use crate::report::{Losses, Reporter};
use crate::sys::{self, Bell, Crew, Signal, Signals};

/// A reader that leaves with our last record, as `head` may, has not cut us short.
const TIME_TO_END_UNAIDED: Duration = Duration::from_millis(20);
/// `timeout` signals us and then our process group. That is one request, not two.
const ECHO: Duration = Duration::from_millis(50);
const BETWEEN_INTERRUPTS: Duration = Duration::from_millis(2);
const BETWEEN_LOOKS_AT_JOBS: Duration = Duration::from_millis(10);
/// From SIGTERM to SIGKILL.
const TIME_FOR_JOBS_TO_END: Duration = Duration::from_secs(1);
/// After a signal, how long a blocked stderr may delay the end.
const TIME_FOR_LAST_WORDS: Duration = Duration::from_millis(40);

pub enum Event {
    IntakeEnded(Result<()>),
    OutletEnded(Result<()>),
}

#[derive(Clone)]
pub struct Messenger {
    events: Sender<Event>,
    bell: Bell,
}

impl Messenger {
    pub fn new(bell: Bell) -> (Self, Receiver<Event>) {
        let (events, receiver) = crossbeam_channel::unbounded();
        (Self { events, bell }, receiver)
    }

    pub fn send(&self, event: Event) {
        // Nobody listens any more once the run has been wound up.
        let _ = self.events.send(event);
        self.bell.ring();
    }
}

pub struct Supervisor {
    signals: Signals,
    events: Receiver<Event>,
    reporter: Reporter,
    intake: Option<Exit>,
    outlet: Option<Exit>,
    /// The first signal to stop, and when it came.
    signal: Option<(Signal, Time)>,
    /// Whether running jobs are to be ended, not waited for.
    urgent: bool,
    stdout_closed_at: Option<Time>,
}

impl Supervisor {
    pub fn new(signals: Signals, events: Receiver<Event>, reporter: Reporter) -> Self {
        Self {
            signals,
            events,
            reporter,
            intake: None,
            outlet: None,
            signal: None,
            urgent: false,
            stdout_closed_at: None,
        }
    }

    pub fn oversee(
        mut self,
        bucket: &Bucket,
        crew: &Crew,
        pool: Option<&Pool>,
        losses: &Losses,
    ) -> Exit {
        while self.outlet.is_none() && self.signal.is_none() {
            self.wait(None);
        }
        bucket.stop();
        // A writer with nothing in hand may be left where it is, even in a call to a frozen server.
        while self.intake.is_none() || bucket.is_in_turn() {
            crew.interrupt();
            self.wait(Some(BETWEEN_INTERRUPTS));
            if self.urgent
                && pool.is_none()
                && self.signal.is_some_and(|(_, at)| sys::now().since(at) > ECHO)
            {
                // A --dropped file can block for good, and then one more signal must be enough.
                self.signals.release();
            }
        }
        if let Some(pool) = pool {
            self.see_jobs_out(pool);
        }

        self.signals.release();
        let (counts, unsent) = bucket.close();
        let saved = self.outcome(losses.save(&unsent));
        let jobs = if counts.failed > 0 { Exit::JobsFailed } else { Exit::Success };
        let by_weight = [
            self.signal.map(|(signal, _)| Exit::By(signal)),
            self.outlet,
            Some(saved),
            self.intake,
        ];
        let exit =
            by_weight.into_iter().flatten().find(|&exit| exit != Exit::Success).unwrap_or(jobs);
        self.reporter.finish(&counts, exit, self.signal.map(|_| TIME_FOR_LAST_WORDS));
        exit
    }

    fn see_jobs_out(&mut self, pool: &Pool) {
        if let (running @ 1.., false) = (pool.running(), self.urgent) {
            let jobs = if running == 1 { "job" } else { "jobs" };
            let again = if self.signal.is_some() { "; Ctrl-C again ends them" } else { "" };
            self.reporter.notice(format!("waiting for {running} running {jobs}{again}"));
        }
        while pool.running() > 0 && !self.urgent {
            self.wait(Some(BETWEEN_LOOKS_AT_JOBS));
        }
        let kill_at = sys::now() + TIME_FOR_JOBS_TO_END;
        pool.signal_jobs(Signal::TERM);
        while pool.running() > 0 {
            pool.abandon_output();
            self.wait(Some(BETWEEN_INTERRUPTS));
            if sys::now() > kill_at {
                pool.signal_jobs(Signal::KILL);
            }
        }
        self.take_news();
    }

    /// Waits for anything to happen, and takes note of it.
    fn wait(&mut self, at_most: Option<Duration>) {
        let now = sys::now();
        let give_up_at =
            self.stdout_closed_at.map(|at| at + TIME_TO_END_UNAIDED).filter(|_| !self.urgent);
        let wake_at = [self.reporter.tick(now), give_up_at, at_most.map(|time| now + time)]
            .into_iter()
            .flatten()
            .min();
        if self.signals.wait(self.stdout_closed_at.is_none(), wake_at.map(|at| at.since(now))) {
            self.stdout_closed_at = Some(sys::now());
        }
        self.take_news();
        if give_up_at.is_some_and(|at| sys::now() >= at) {
            self.outlet_ended(Exit::By(Signal::PIPE));
        }
    }

    fn take_news(&mut self) {
        for signal in self.signals.pending() {
            let now = sys::now();
            if signal == Signal::USR1 {
                self.reporter.stats_so_far();
            } else {
                let (_, first_at) = *self.signal.get_or_insert((signal, now));
                self.urgent |=
                    !matches!(signal, Signal::INT | Signal::TERM) || now.since(first_at) > ECHO;
            }
        }
        while let Ok(event) = self.events.try_recv() {
            match event {
                Event::IntakeEnded(result) => self.intake = Some(self.outcome(result)),
                // One message is enough when every job fails to write.
                Event::OutletEnded(_) if self.outlet.is_some_and(|exit| exit != Exit::Success) => {}
                Event::OutletEnded(result) => {
                    let exit = self.outcome(result);
                    self.outlet_ended(exit);
                }
            }
        }
    }

    fn outlet_ended(&mut self, exit: Exit) {
        self.urgent |= exit == Exit::By(Signal::PIPE);
        if self.outlet.is_none_or(|earlier| earlier == Exit::Success) {
            self.outlet = Some(exit);
        }
    }

    fn outcome(&mut self, result: Result<()>) -> Exit {
        match result {
            Err(error) if !is_interruption(&error) => {
                let exit = Exit::of(&error);
                self.reporter.failure(error);
                exit
            }
            _ => Exit::Success,
        }
    }
}
