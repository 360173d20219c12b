//! A job, one try of it, and what is left of it in the end.

use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Serialize;

use super::output::Output;
use super::pool::Claim;
use crate::input::{Details, History, Segment};
use crate::pace::Time;
use crate::quote::quoted;
use crate::sys::{self, Status};

/// How much of a record a message quotes.
const LONGEST_NAME: usize = 80;

/// A record, or a batch of them, that has been through the job list. All that is known of it is in
/// its details, so it can go back into the bucket for another turn.
pub struct Job(pub Segment);

/// A try that is over.
pub struct Try {
    pub job: Job,
    pub claims: Claims,
    pub started_at: Time,
    pub duration: Duration,
    pub end: End,
    /// What it wrote to stdout, if that is collected.
    pub output: Output,
    /// The end of its stderr, if that goes through leaky.
    pub stderr: Vec<u8>,
}

/// What a try holds from its start until its result has been dealt with.
pub struct Claims {
    pub _try: Claim,
    pub _memory: Claim,
}

pub enum End {
    /// The process ended by itself.
    Ran(Status),
    /// leaky ended it, so it has not succeeded, whatever its status.
    Stopped(Stop, Status),
    /// No process can be started for this record, for this reason.
    Unusable(String),
}

/// Why leaky ends a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Timeout,
    EndOfRun,
    OutputLost,
    OutputCutOff,
}

/// How a try went, as the job log has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Ok,
    Failed,
    Timeout,
    Refused,
    Interrupted,
}

/// What is to be written for a job.
pub struct JobResult {
    pub receipt: Receipt,
    pub output: Output,
}

/// What has to be known of a job when its output is written.
#[derive(Debug, PartialEq)]
pub struct Receipt {
    /// How many records it stands for: none once it has been counted as failed.
    pub records: u64,
    pub name: String,
    /// What the `--done` list gets.
    pub entries: Vec<u8>,
}

#[derive(Serialize)]
struct LogEntry {
    seq: u64,
    record: String,
    r#try: u32,
    start: f64,
    seconds: f64,
    outcome: Outcome,
    exit: Option<i32>,
    signal: Option<i32>,
    stderr: String,
}

impl Job {
    pub fn count(&self) -> u64 {
        self.0.counted().records
    }

    /// From the number of its first record to that of its last.
    pub fn numbers(&self) -> Range<u64> {
        self.0.number()..self.0.members().next_back().map_or(0, |last| last.number) + 1
    }

    /// Whether the record before it succeeded in an earlier run.
    pub fn follows_done(&self) -> bool {
        self.details().follows_done
    }

    fn details(&self) -> &Details {
        self.0.details.as_ref().expect("the job list numbers every record")
    }

    pub fn history(&self) -> History {
        self.details().history
    }

    pub fn history_mut(&mut self) -> &mut History {
        &mut self.0.details_mut().history
    }

    /// A short quote, for a message.
    pub fn name(&self) -> String {
        let first = short_quote(self.0.members().next().map_or(&[], |first| first.text));
        match self.count() - 1 {
            0 => first,
            others => format!("{first} and {others} more"),
        }
    }

    /// Its records, each with the proper ending and no other.
    pub fn input(&self) -> Vec<u8> {
        let mut input = Vec::with_capacity(self.0.bytes().len() + 1);
        for record in self.0.members() {
            input.extend_from_slice(record.text);
            input.extend(record.framing.delimiter());
        }
        input
    }
}

impl Try {
    /// Why it did not succeed, for a message.
    pub fn cause(&self) -> String {
        match &self.end {
            End::Ran(Status::Exited(code)) => format!("exit status {code}"),
            End::Ran(Status::Signalled(signal)) => format!("ended by {}", signal.name()),
            End::Stopped(Stop::Timeout, _) => "timed out".into(),
            End::Stopped(Stop::EndOfRun, _) => "interrupted".into(),
            End::Stopped(Stop::OutputLost, _) => "its output could not be kept".into(),
            End::Stopped(Stop::OutputCutOff, _) => {
                "its output was cut off, as a background process kept writing".into()
            }
            End::Unusable(cause) => cause.clone(),
        }
    }

    /// Its line for `--joblog`.
    pub fn log_entry(&self, outcome: Outcome) -> Vec<u8> {
        let seconds = |time: Duration| time.as_micros() as f64 / 1e6;
        let start = SystemTime::now() - sys::now().since(self.started_at);
        let texts: Vec<_> = self.job.0.members().map(|record| record.text).collect();
        let mut entry = LogEntry {
            seq: self.job.0.number(),
            record: String::from_utf8_lossy(&texts.join(&b'\n')).into(),
            r#try: self.job.history().tries,
            start: seconds(start.duration_since(UNIX_EPOCH).unwrap_or_default()),
            seconds: seconds(self.duration),
            outcome,
            exit: None,
            signal: None,
            stderr: String::from_utf8_lossy(last_line(&self.stderr)).into(),
        };
        match &self.end {
            End::Ran(status) | End::Stopped(_, status) => match *status {
                Status::Exited(code) => entry.exit = Some(code),
                Status::Signalled(signal) => entry.signal = Some(signal.number()),
            },
            End::Unusable(cause) => entry.stderr = format!("leaky: {cause}"),
        }
        let mut line = serde_json::to_vec(&entry).expect("text and numbers can be written");
        line.push(b'\n');
        line
    }
}

pub fn short_quote(text: &[u8]) -> String {
    let starts_character = |&at: &usize| text.get(at).is_some_and(|byte| byte & 0xc0 != 0x80);
    match (LONGEST_NAME..LONGEST_NAME + 4).find(starts_character) {
        Some(end) => quoted(&[&text[..end], b"..."].concat()),
        None => quoted(text),
    }
}

/// The last that is not blank. A progress meter ends its lines in CR.
fn last_line(text: &[u8]) -> &[u8] {
    text.trim_ascii_end().rsplit(|byte| b"\r\n".contains(byte)).next().unwrap_or_default()
}
