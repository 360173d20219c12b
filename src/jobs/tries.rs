//! A try, which is one run of a job's command: how it ended, and its line in the job log.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Serialize;

use super::job::Job;
use super::output::Output;
use super::refusals::Response;
use crate::pace::Time;
use crate::sys::{self, Status};

/// A try that has ended.
pub struct Try {
    pub job: Job,
    /// Which try of the job this is, counting from 1. The job sees the number as `LEAKY_TRY`.
    pub number: u32,
    /// When the try started, on the monotonic clock.
    pub started_at: Time,
    /// How long the process ran, not counting time for which Ctrl-Z had stopped it.
    pub duration: Duration,
    /// When the try ended, on the wall clock. A date in a server's reply is compared with this.
    pub wall_time: SystemTime,
    pub ending: Ending,
    /// The part of the try's stdout that leaky has buffered and not passed on yet.
    pub stdout: Output,
    /// The last few kilobytes of the try's stderr. Empty if the job wrote directly to our stderr.
    pub stderr: Vec<u8>,
    /// The last HTTP response that the try wrote to `{:headers}`, if any.
    pub response: Option<Response>,
}

/// How a try ended. Only `Exited` with status 0 can be a success.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The process ended without a signal from leaky, and all its output was collected.
    Exited(Status),
    /// leaky terminated the process because it ran for longer than `--timeout`.
    TimedOut(Status),
    /// The process ended, but a background process kept writing to its stdout for too long.
    OutputCutOff(Status),
    /// leaky terminated the process because the run is ending.
    Interrupted(Status),
    /// leaky terminated the process because its output could not be stored.
    OutputLost(Status),
    /// The process failed while it was writing directly to leaky's stdout, which has been closed.
    StdoutClosed(Status),
    /// No process can ever be started for this job. The text gives the reason.
    NotStarted(String),
}

impl Ending {
    pub const SUCCESS: Self = Self::Exited(Status::Exited(0));

    /// Returns the status of the process, or `None` if no process was started.
    pub fn status(&self) -> Option<Status> {
        match *self {
            Self::Exited(status)
            | Self::TimedOut(status)
            | Self::OutputCutOff(status)
            | Self::Interrupted(status)
            | Self::OutputLost(status)
            | Self::StdoutClosed(status) => Some(status),
            Self::NotStarted(_) => None,
        }
    }

    /// Returns whether the try was cut short because the whole run is stopping. The job is then not
    /// at fault.
    pub fn is_interruption(&self) -> bool {
        matches!(self, Self::Interrupted(_) | Self::OutputLost(_) | Self::StdoutClosed(_))
    }

    /// Describes the ending for a message about a try that did not succeed.
    pub fn cause(&self) -> String {
        match self {
            Self::Exited(Status::Exited(code)) => format!("exit status {code}"),
            Self::Exited(Status::Signalled(signal)) => format!("ended by {}", signal.name()),
            Self::TimedOut(_) => "timed out".into(),
            Self::OutputCutOff(_) => {
                "its output was cut off, because a background process kept writing".into()
            }
            Self::Interrupted(_) => "interrupted".into(),
            Self::OutputLost(_) => "its output could not be kept".into(),
            Self::StdoutClosed(_) => "stdout was closed".into(),
            Self::NotStarted(cause) => cause.clone(),
        }
    }
}

/// One line of the `--joblog` file. The manual describes each key.
#[derive(Serialize)]
struct LogEntry {
    seq: u64,
    record: String,
    r#try: u32,
    start: f64,
    seconds: f64,
    outcome: &'static str,
    exit: Option<i32>,
    signal: Option<i32>,
    stderr: String,
}

impl Try {
    /// Returns a try for which no process could be started, for the reason given in `cause`.
    pub fn not_started(job: Job, number: u32, cause: String, now: Time) -> Self {
        Self {
            job,
            number,
            started_at: now,
            duration: Duration::ZERO,
            wall_time: SystemTime::now(),
            ending: Ending::NotStarted(cause),
            stdout: Output::empty(),
            stderr: Vec::new(),
            response: None,
        }
    }

    /// Returns whether the try succeeded: the process exited with status 0, and the `{:headers}`
    /// file, if there is one, shows no refusal.
    pub fn has_succeeded(&self) -> bool {
        self.ending == Ending::SUCCESS && !self.response.as_ref().is_some_and(Response::is_refusal)
    }

    /// Describes why the try did not succeed, for a message.
    pub fn cause(&self) -> String {
        match &self.response {
            Some(response) if self.ending == Ending::SUCCESS => {
                format!("HTTP status {}", response.status)
            }
            _ => self.ending.cause(),
        }
    }

    /// Returns the try's line for `--joblog`, including the newline.
    pub fn log_entry(&self, was_refused: bool) -> Vec<u8> {
        let seconds = |time: Duration| time.as_micros() as f64 / 1e6;
        let start = SystemTime::now() - sys::now().since(self.started_at);
        let texts: Vec<_> = self.job.records().map(|record| record.text).collect();
        let outcome = match &self.ending {
            _ if was_refused => "refused",
            _ if self.has_succeeded() => "ok",
            Ending::TimedOut(_) => "timeout",
            ending if ending.is_interruption() => "interrupted",
            _ => "failed",
        };
        let mut entry = LogEntry {
            seq: self.job.number(),
            record: String::from_utf8_lossy(&texts.join(&b'\n')).into(),
            r#try: self.number,
            start: seconds(start.duration_since(UNIX_EPOCH).unwrap_or_default()),
            seconds: seconds(self.duration),
            outcome,
            exit: None,
            signal: None,
            stderr: String::from_utf8_lossy(last_line(&self.stderr)).into(),
        };
        match self.ending.status() {
            Some(Status::Exited(code)) => entry.exit = Some(code),
            Some(Status::Signalled(signal)) => entry.signal = Some(signal.number()),
            None => entry.stderr = format!("leaky: {}", self.ending.cause()),
        }
        let mut line = serde_json::to_vec(&entry).expect("text and numbers can be written");
        line.push(b'\n');
        line
    }
}

/// Returns the last non-blank line of `text`. CR also ends a line, as in a progress meter.
fn last_line(text: &[u8]) -> &[u8] {
    text.trim_ascii_end().rsplit(|byte| b"\r\n".contains(byte)).next().unwrap_or_default()
}
