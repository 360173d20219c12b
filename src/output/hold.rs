//! Holds records back from a consumer that has stopped reading. Otherwise they would pile up in
//! the pipe, and it would act on all of them at once when it came back.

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

/// Which consumers to wait for. Most do not want it: one that polls would get a fraction of the
/// rate, and one that reads the rest after we have exited would wait for us as we wait for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HoldFor {
    /// xargs and GNU parallel.
    JobRunners,
    Any,
    None,
}

/// What is known of a consumer that may be a job runner.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Consumer {
    Unknown,
    /// It was not one when we looked, but had read nothing, and so may not have started yet.
    NotStarted,
    WantsHolding,
    WantsNone,
}

pub struct Hold {
    consumer: Consumer,
    /// The time and length of each write that the consumer may fairly not have read yet.
    recent: VecDeque<(Time, u64)>,
    written: u64,
    /// When the current hold began, or `None` if records are not being held.
    holding: Option<Time>,
}

impl Hold {
    /// `None` if there will never be a reason to hold.
    pub fn new(hold_for: HoldFor) -> Option<Self> {
        let consumer = match (hold_for, Kind::of(sys::stdout())) {
            (HoldFor::Any, Kind::Pipe { .. }) => Consumer::WantsHolding,
            (HoldFor::JobRunners, Kind::Pipe { .. }) => Consumer::Unknown,
            _ => return None,
        };
        Some(Self { consumer, recent: VecDeque::new(), written: 0, holding: None })
    }

    pub fn note_write(&mut self, bytes: u64) {
        if self.consumer != Consumer::WantsNone {
            self.recent.push_back((sys::now(), bytes));
            self.written += bytes;
        }
    }

    /// `None` if the consumer is keeping up.
    pub fn check(&mut self, now: Time) -> Option<Readiness> {
        let started = match self.holding.take() {
            Some(holding) => holding,
            None => self.must_hold(now).then_some(now)?,
        };
        if sys::unread_in_pipe(sys::stdout()) == 0 {
            return Some(Readiness::CaughtUp);
        }
        self.holding = Some(started);
        // No event says that a pipe has become empty. Poll ever more rarely, in step with the wait.
        let pause = (now.since(started) / 8).clamp(SHORTEST_POLL, LONGEST_POLL);
        Some(Readiness::Later(Some(now + pause)))
    }

    /// Who reads is looked up only once it is behind, so that start-up pays nothing for it.
    fn must_hold(&mut self, now: Time) -> bool {
        if self.consumer == Consumer::WantsNone {
            return false;
        }
        while self.recent.front().is_some_and(|&(at, _)| now.since(at) > CONSUMER_GRACE) {
            self.recent.pop_front();
        }
        let unread = sys::unread_in_pipe(sys::stdout());
        if unread <= self.recent.iter().map(|&(_, bytes)| bytes).sum() {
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

/// GNU parallel is a Perl script, and BusyBox may be called with the name of its tool.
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
