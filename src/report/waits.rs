//! Explains long waits, which a user could otherwise mistake for a hang.

use std::time::Duration;

use humantime::format_duration;

use super::stderr_writer::StderrWriter;
use crate::console::Console;
use crate::pace::{Obstacle, Time};

/// Only a wait that is longer than this gets a notice.
const LONG_WAIT: Duration = Duration::from_secs(10);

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
            // The named bucket announces a pause itself, and waiting for the rate is expected.
            Obstacle::Paused { .. } | Obstacle::Booked { .. } => return,
        };
        if self.needs_notice(obstacle.until(), now) {
            self.announce(&format!("{}; {link}", self.cause(obstacle)), obstacle.until(), now);
        }
    }

    /// Prints a notice if the next record of a replay, which is due at `arrival`, is far away.
    pub fn note_replay(&mut self, arrival: Time, now: Time) {
        if self.needs_notice(arrival, now) {
            self.announce("the log has a gap; its next record comes in", arrival, now);
        }
    }

    /// Returns the message with which `--max-wait` ends the run.
    pub fn explain_stop(&self, obstacle: Option<Obstacle>, next_turn: Time, now: Time) -> String {
        let mut message = String::from("no turn within --max-wait");
        if let Some(obstacle) = obstacle {
            message += &format!(": {}", self.cause(obstacle));
        }
        if next_turn != Time::NEVER {
            message += &format!("; the next is in {}", spell_wait(next_turn.since(now)));
        }
        message
    }

    fn cause(&self, obstacle: Obstacle) -> String {
        match obstacle {
            Obstacle::Quota { index, .. } => format!("the quota {} is used up", self.quotas[index]),
            Obstacle::Refused { .. } => "the server is refusing".into(),
            Obstacle::Reported { .. } => "the server's limit is used up".into(),
            Obstacle::Paused { .. } => "the bucket is paused".into(),
            Obstacle::Booked { .. } => "the shared rate allows none".into(),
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
