//! Remembers the refusals since the last success, so that the policy can tell a record that is
//! always refused from a server that refuses everything.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use crate::input::Key;
use crate::pace::Time;

/// The run halts if the server refuses every try for this long. A Retry-After extends the time: if
/// the longest one asked for 10 minutes, the run halts after 70 minutes.
const LONGEST_OUTAGE: Duration = Duration::from_secs(3_600);
/// If this much time passes between two refusals, the second starts a new [`Outage`]. leaky retries
/// a refusing server at least once a minute. A much longer break therefore means that leaky was
/// waiting for something else, such as a quota, and says nothing about the server.
const LONGEST_BREAK: Duration = Duration::from_secs(600);

/// A period in which the server has refused tries and no try has succeeded, for any key.
#[derive(Clone, Copy)]
struct Outage {
    first_refusal: Time,
    last_refusal: Time,
    longest_retry_after: Duration,
}

#[derive(Default)]
pub struct RecentRefusals {
    /// For each key, the numbers of the jobs that have been refused since the key's last success.
    since_success: HashMap<Key, HashSet<u64>>,
    outage: Option<Outage>,
}

impl RecentRefusals {
    pub fn note_success(&mut self, key: Key) {
        self.since_success.remove(&key);
        self.outage = None;
    }

    /// Notes that the job `number` was refused. Returns whether this is the job's first refusal
    /// since the last success of `key`.
    pub fn note_refusal(
        &mut self,
        key: Key,
        number: u64,
        retry_after: Option<Duration>,
        now: Time,
    ) -> bool {
        self.outage.take_if(|it| now > it.last_refusal + it.longest_retry_after + LONGEST_BREAK);
        let outage = self.outage.get_or_insert(Outage {
            first_refusal: now,
            last_refusal: now,
            longest_retry_after: Duration::ZERO,
        });
        outage.last_refusal = now;
        outage.longest_retry_after =
            outage.longest_retry_after.max(retry_after.unwrap_or_default());
        self.since_success.entry(key).or_default().insert(number)
    }

    /// Returns whether the server has refused every try for so long that the run should halt.
    pub fn is_hopeless(&self, now: Time) -> bool {
        self.outage
            .is_some_and(|it| now >= it.first_refusal + it.longest_retry_after + LONGEST_OUTAGE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pace::tests::{SECOND, ms};

    #[test]
    fn an_hour_with_no_success_beyond_the_longest_wait_is_hopeless() {
        let mut refusals = RecentRefusals::default();
        refusals.note_refusal(Key(0), 7, Some(SECOND * 7_200), ms(0));
        refusals.note_refusal(Key(0), 7, Some(SECOND), ms(7_200_000));
        assert!(!refusals.is_hopeless(ms(10_799_999)));
        assert!(refusals.is_hopeless(ms(10_800_000)));
        refusals.note_success(Key(1));
        assert!(!refusals.is_hopeless(ms(10_800_000)));
    }
}
