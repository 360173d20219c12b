//! Holds records back while the consumer is not reading stdout. Otherwise the records would pile up
//! in the pipe, and the consumer would process them in a burst when it resumed.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use crate::bucket::CONSUMER_GRACE;
use crate::pace::Time;
use crate::sys::{self, Kind};
use crate::writer::Readiness;

const SHORTEST_POLL: Duration = Duration::from_micros(500);
const LONGEST_POLL: Duration = Duration::from_millis(50);

/// Selects the consumers for which leaky *holds*: it stops writing while earlier records lie unread
/// in the pipe. Holding prevents bursts, but harms most consumers. A program that polls its input
/// would get a fraction of the rate. A program that reads only after leaky exits would deadlock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HoldFor {
    /// Hold only if the consumer is a job runner: xargs or GNU parallel.
    JobRunners,
    Any,
    None,
}

/// What is known so far about whether the consumer is a program that needs holding, such as xargs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Consumer {
    Unknown,
    /// The consumer was not xargs or GNU parallel when it was checked, but it had read nothing yet.
    /// It may be a shell that is about to execute one of them, so it is checked again after its
    /// first read.
    NotStarted,
    WantsHolding,
    WantsNone,
}

pub struct Hold {
    consumer: Consumer,
    /// The time and size in bytes of each write within the last `CONSUMER_GRACE`. These bytes may
    /// still be unread in the pipe without the consumer counting as slow.
    recent_writes: VecDeque<(Time, u64)>,
    /// The total number of bytes written to stdout.
    written: u64,
    /// When the current hold began, or `None` if records are not being held.
    holding_since: Option<Time>,
}

impl Hold {
    /// Returns `None` if records are never held, because holding is off or stdout is not a pipe.
    pub fn new(hold_for: HoldFor) -> Option<Self> {
        let consumer = match (hold_for, Kind::of(sys::stdout())) {
            (HoldFor::Any, Kind::Pipe { .. }) => Consumer::WantsHolding,
            (HoldFor::JobRunners, Kind::Pipe { .. }) => Consumer::Unknown,
            _ => return None,
        };
        Some(Self { consumer, recent_writes: VecDeque::new(), written: 0, holding_since: None })
    }

    pub fn note_write(&mut self, bytes: u64) {
        if self.consumer != Consumer::WantsNone {
            self.recent_writes.push_back((sys::now(), bytes));
            self.written += bytes;
        }
    }

    /// Checks whether the writer has to wait for the consumer to read the pipe. Returns `None` if
    /// no hold is needed. During a hold, returns `Later` until the consumer has emptied the pipe,
    /// and then `CaughtUp`.
    pub fn check(&mut self, now: Time) -> Option<Readiness> {
        let started = match self.holding_since.take() {
            Some(since) => since,
            None => self.must_hold(now).then_some(now)?,
        };
        if sys::unread_in_pipe(sys::stdout()) == 0 {
            return Some(Readiness::CaughtUp);
        }
        self.holding_since = Some(started);
        // The system has no event for a pipe becoming empty, so the pipe is polled. The longer the
        // consumer has stalled, the less often it is polled, to save CPU time.
        let pause = (now.since(started) / 8).clamp(SHORTEST_POLL, LONGEST_POLL);
        Some(Readiness::Later(Some(now + pause)))
    }

    /// Returns whether to stop writing until the consumer has emptied the pipe. The consumer must
    /// have fallen behind, and must be a program that `HoldFor` selects. The program is checked
    /// last, because identifying it takes a slow scan of /proc.
    fn must_hold(&mut self, now: Time) -> bool {
        if self.consumer == Consumer::WantsNone {
            return false;
        }
        while self.recent_writes.front().is_some_and(|&(at, _)| now.since(at) > CONSUMER_GRACE) {
            self.recent_writes.pop_front();
        }
        let unread = sys::unread_in_pipe(sys::stdout());
        if unread <= self.recent_writes.iter().map(|&(_, bytes)| bytes).sum() {
            return false;
        }
        let has_read = unread < self.written;
        if self.consumer == Consumer::Unknown || (self.consumer == Consumer::NotStarted && has_read)
        {
            let mut readers = sys::readers_of(Kind::of(sys::stdout()));
            self.consumer = match readers.any(|words| is_job_runner(&words)) {
                true => Consumer::WantsHolding,
                false if has_read => Consumer::WantsNone,
                false => Consumer::NotStarted,
            };
        }
        self.consumer == Consumer::WantsHolding
    }
}

/// Returns whether the command line `words` runs xargs or GNU parallel. A leading `perl` or
/// `busybox` is skipped, because those programs take the real program's name as an argument.
fn is_job_runner(words: &[OsString]) -> bool {
    let names = words.iter().filter_map(|word| Path::new(word).file_name()?.to_str());
    let mut names = names.filter(|name| !name.starts_with('-'));
    let program = names.find(|name| !name.starts_with("perl") && *name != "busybox");
    matches!(program, Some("xargs" | "gxargs" | "parallel"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn job_runners_are_known_by_their_command_lines() {
        for (line, expected) in [
            ("/usr/bin/xargs -n1 curl", true),
            ("busybox xargs", true),
            ("/usr/bin/perl -w /usr/bin/parallel -j4", true),
            ("grep xargs", false),
            ("perl script.pl parallel", false),
            ("sh -c xargs", false),
        ] {
            let words: Vec<OsString> = line.split(' ').map(Into::into).collect();
            assert_eq!(is_job_runner(&words), expected, "{line}");
        }
    }
}
