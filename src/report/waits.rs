//! Explains long waits, which a user could otherwise mistake for a hang.

use std::time::Duration;

use humantime::format_duration;

use super::stderr_writer::StderrWriter;
use crate::console::Console;
use crate::pace::{Obstacle, Time};

/// Only a wait that is longer than this gets a notice.
const LONG_WAIT: Duration = Duration::from_secs(10);

/// What a record is waiting for.
#[derive(Clone, Copy)]
pub enum WaitCause {
    Rate,
    Obstacle(Obstacle),
    RetryDelay,
    /// The record has a new key, and the key table is full until an older key can be forgotten.
    FullKeyTable,
}

pub struct WaitNotices {
    /// Notices are written on another thread, so that a blocked stderr cannot stall the caller.
    stderr: StderrWriter,
    /// The value of each `--quota` option, as the user typed it.
    quotas: Vec<String>,
    /// The time at which the most recently announced wait ends.
    announced_until: Time,
}

impl WaitNotices {
    pub fn new(console: Console, quotas: Vec<String>) -> Self {
        Self { stderr: StderrWriter::new(console), quotas, announced_until: Time::LONG_AGO }
    }

    /// Prints a notice if `obstacle` causes a long wait that has not been announced yet.
    pub fn note(&mut self, obstacle: Obstacle, now: Time) {
        let link = match obstacle {
            Obstacle::Quota { .. } | Obstacle::Reported { .. } => "waiting",
            Obstacle::Refused { .. } => "next try in",
            // These waits need no notice here. A named bucket prints its own notice for `leaky ctl
            // pause`, and waiting for a shared rate is normal.
            Obstacle::Paused { .. } | Obstacle::Booked { .. } => return,
        };
        if self.needs_notice(obstacle.until(), now) {
            self.announce(&format!("{}; {link}", self.cause(obstacle)), obstacle.until(), now);
        }
    }

    /// Prints a notice if a replay has to wait a long time for its next record, which arrives at
    /// `arrival`.
    pub fn note_replay(&mut self, arrival: Time, now: Time) {
        if self.needs_notice(arrival, now) {
            self.announce("the log has a gap; its next record comes in", arrival, now);
        }
    }

    /// Returns the message with which `--max-wait` ends the run. `length` is how long the wait
    /// would have lasted, if that is known.
    pub fn explain_stop(&self, cause: WaitCause, length: Option<Duration>) -> String {
        let cause = match cause {
            WaitCause::Rate => "the rate is too low".into(),
            WaitCause::Obstacle(obstacle) => self.cause(obstacle),
            WaitCause::RetryDelay => "a job is waiting for its retry".into(),
            WaitCause::FullKeyTable => "--max-memory has no room for another key".into(),
        };
        let mut message = format!("no turn within --max-wait: {cause}");
        if let Some(length) = length {
            message += &format!("; the wait would last {}", spell_wait(length));
        }
        message
    }

    fn cause(&self, obstacle: Obstacle) -> String {
        match obstacle {
            Obstacle::Quota { index, .. } => format!("the quota {} is used up", self.quotas[index]),
            Obstacle::Refused { .. } => "the server is refusing".into(),
            Obstacle::Reported { .. } => "the server's limit is used up".into(),
            Obstacle::Paused { .. } => "the bucket is paused".into(),
            Obstacle::Booked { .. } => "the shared rate is too low".into(),
        }
    }

    fn needs_notice(&self, until: Time, now: Time) -> bool {
        until > now.max(self.announced_until) + LONG_WAIT
    }

    fn announce(&mut self, text: &str, until: Time, now: Time) {
        self.announced_until = until;
        let notice = format!("{text} {}", spell_wait(until.since(now)));
        self.stderr.send(move |console| console.notice(&notice));
    }
}

/// Formats `wait` in whole seconds, such as "2m 5s", or in milliseconds if it is under a second.
fn spell_wait(wait: Duration) -> String {
    let rounded = match wait.as_secs() {
        0 => Duration::from_millis(wait.as_millis().max(1) as u64),
        _ => Duration::from_secs(wait.as_secs_f64().round() as u64),
    };
    format_duration(rounded).to_string()
}
