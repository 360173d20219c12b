//! `--max-wait`: decides when the next turn is too far away for the run to wait for it.
//!
//! A *wait* begins when a record is waiting for a turn and no job is running, and ends at the next
//! turn. Its length is measured from its beginning, so a turn that keeps being postponed, as by
//! other runs on a named bucket, cannot extend the wait for ever.

use std::time::Duration;

use super::Time;

/// `--max-wait` stops the run only after the writer has waited this long. That gives the reader
/// thread time to deliver a record with another key, which might be able to leave at once.
const GRACE_PERIOD: Duration = Duration::from_millis(100);

pub struct MaxWait {
    longest: Duration,
    /// When the writer began to wait for the next turn, or `None` if it is not waiting.
    waiting_since: Option<Time>,
}

/// A wait that is longer than `--max-wait` allows.
#[derive(Debug, PartialEq)]
pub struct LongWait {
    /// How long the whole wait would last, or `None` if no end is known.
    pub length: Option<Duration>,
    /// The time at which to stop the run, unless a turn has come by then.
    pub stop_at: Time,
}

impl MaxWait {
    pub fn new(longest: Duration) -> Self {
        Self { longest, waiting_since: None }
    }

    /// Checks whether waiting until `next_turn` would exceed `--max-wait`, and returns the details
    /// if so. The wait is measured from the first call after [`Self::reset`].
    pub fn check(&mut self, next_turn: Time, now: Time) -> Option<LongWait> {
        let since = *self.waiting_since.get_or_insert(now);
        if next_turn <= now || next_turn.since(since) <= self.longest {
            return None;
        }
        Some(LongWait {
            length: (next_turn != Time::NEVER).then(|| next_turn.since(since)),
            stop_at: since + GRACE_PERIOD.min(self.longest),
        })
    }

    /// Ends the current wait, because a turn was taken, a job is running, or no record is waiting.
    pub fn reset(&mut self) {
        self.waiting_since = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pace::tests::ms;

    #[test]
    fn a_wait_is_measured_from_its_beginning() {
        let mut max_wait = MaxWait::new(Duration::from_secs(1));
        let too_long = LongWait { length: Some(Duration::from_millis(1001)), stop_at: ms(100) };
        assert_eq!(max_wait.check(ms(1000), ms(0)), None);
        assert_eq!(max_wait.check(ms(1001), ms(900)), Some(too_long));
        max_wait.reset();
        assert_eq!(max_wait.check(ms(1900), ms(900)), None);
    }

    #[test]
    fn a_turn_that_is_due_is_never_too_late() {
        let mut max_wait = MaxWait::new(Duration::ZERO);
        assert_eq!(max_wait.check(ms(0), ms(0)), None);
        assert_eq!(max_wait.check(ms(5), ms(5)), None);
        assert_eq!(max_wait.check(ms(6), ms(5)).unwrap().stop_at, ms(0));
    }
}
