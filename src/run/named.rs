//! The two commands that use a named bucket without reading any input: `leaky wait` takes one turn,
//! and `leaky ctl` gives an order or prints the status.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, RecvTimeoutError};

use crate::console::{self, Console};
use crate::exit::Exit;
use crate::input::QuotaRule;
use crate::named::{self, ClientSettings, LeaseClient, Location, Order, Session, WaitStep};
use crate::pace::{Cost, Costs, Pacer, Time};
use crate::report::WaitNotices;
use crate::sys::{self, Signal, Signals, Threads};

/// When a signal stops `leaky wait`, the process tells the named bucket that it no longer wants a
/// turn. This is the longest that it waits for that to finish.
const TIME_TO_LEAVE: Duration = Duration::from_millis(50);

pub struct WaitSettings {
    pub name: Location,
    pub pacer: Pacer,
    /// Each quota, with the amount of it that the turn uses.
    pub quotas: Vec<(QuotaRule, Cost)>,
    pub timeout: Option<Duration>,
    pub quiet: bool,
}

/// The action that `leaky ctl` was asked to perform.
#[derive(Clone, Copy)]
pub enum Control {
    Status { json: bool },
    Order(Order),
}

/// Runs `leaky wait`, which blocks until the named bucket grants one turn. It gives up as soon as
/// it is clear that no turn will come within `--timeout`.
pub fn wait(settings: WaitSettings) -> Result<Exit> {
    let (started, console) = (sys::now(), Console::new(settings.quiet, None));
    let (rules, costs): (Vec<_>, Vec<_>) = settings.quotas.into_iter().unzip();
    let client = LeaseClient::new(ClientSettings {
        quotas: rules.iter().map(|rule| rule.quota).collect(),
        gives_up_at: settings.timeout.map(|timeout| started + timeout),
        ..ClientSettings::new(settings.pacer)
    });
    let mut waiter = Waiter {
        session: Session::new(settings.name, client, console.clone()),
        costs: Costs::of(&costs),
        notices: WaitNotices::new(
            console.clone(),
            rules.into_iter().map(|rule| rule.label).collect(),
        ),
        console,
        started,
    };
    // Make the first request on this thread. If the turn is granted at once, the process can exit
    // without the cost of starting a thread and installing signal handlers.
    let ask_at = match waiter.ask()? {
        Break(exit) => return Ok(exit),
        Continue(time) => time,
    };

    let mut signals = Signals::catch().context("cannot set up signal handling")?;
    let (waker, (cancel, cancelled), (finish, finished)) =
        (signals.waker(), crossbeam_channel::bounded(0), crossbeam_channel::bounded(1));
    Threads::default().spawn(move || {
        let _ = finish.send(waiter.wait_in_queue(ask_at, &cancelled));
        waker.wake();
    })?;
    loop {
        signals.wait(false, None);
        if let Some(signal) = signals.pending().find(|&signal| signal != Signal::USR1) {
            drop(cancel);
            let _ = finished.recv_timeout(TIME_TO_LEAVE);
            return Ok(Exit::By(signal));
        } else if let Ok(result) = finished.try_recv() {
            return result;
        }
    }
}

struct Waiter {
    session: Session,
    costs: Costs,
    notices: WaitNotices,
    console: Console,
    started: Time,
}

impl Waiter {
    /// Asks the named bucket for a turn. Returns `Break` with the exit status if the command is
    /// finished, or `Continue` with the time at which to ask again.
    fn ask(&mut self) -> Result<ControlFlow<Exit, Time>> {
        Ok(match self.session.take_turn(&self.costs, self.started)? {
            WaitStep::Taken => Break(Exit::Success),
            WaitStep::TooLate(why) => {
                self.console.notice(&why);
                Break(Exit::OverLimit)
            }
            WaitStep::Later(time, obstacle) => {
                if let Some(obstacle) = obstacle {
                    self.notices.note(obstacle, sys::now());
                }
                Continue(time)
            }
        })
    }

    /// Asks the named bucket for a turn repeatedly, starting at the time `ask_at`, until the turn
    /// is granted or `--timeout` expires. To cancel the wait, the caller drops the sender of the
    /// `cancelled` channel. This process then gives up its place among the bucket's waiting runs.
    fn wait_in_queue(mut self, mut ask_at: Time, cancelled: &Receiver<()>) -> Result<Exit> {
        sys::sharpen_timers();
        while cancelled.recv_timeout(ask_at.since(sys::now())) == Err(RecvTimeoutError::Timeout) {
            match self.ask()? {
                Continue(time) => ask_at = time,
                Break(exit) => return Ok(exit),
            }
        }
        self.session.leave();
        Ok(Exit::Failure)
    }
}

/// Runs `leaky ctl` on the named bucket at `location`.
pub fn control(location: &Location, control: Control) -> Result<Exit> {
    match control {
        Control::Order(order) => drop(named::steer(location, Some(order))?),
        Control::Status { json } => {
            let status = named::steer(location, None)?;
            let text =
                if json { serde_json::to_string(&status)? + "\n" } else { status.to_string() };
            console::print(&text)?;
        }
    }
    Ok(Exit::Success)
}
