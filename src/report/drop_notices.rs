//! Decides when to print a notice about dropped records. The delay between notices doubles each
//! time, so that a flood that lasts for weeks does not fill the log with notices.

use std::time::Duration;

use crate::pace::Time;

const SHORTEST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(3600);
/// After this long without drops, the delay between drop notices is reset to `SHORTEST_DELAY`. If
/// the current delay is longer than this, the drops must pause for that delay instead.
const QUIET_SPELL: Duration = Duration::from_secs(60);

/// Decides when to print notices about drops. The delay between notices doubles while drops go on:
///
/// ```text
/// drops       xxxxxxxxxxxxxxx       a quiet spell       xxxxxxx
/// notices      |  |    |        |                        |  |    |
/// delay, in s 1  2   4      8                           1  2   4
/// ```
pub struct DropNotices {
    /// The time of the last notice.
    last: Option<Time>,
    /// The minimum time between the last notice and the next notice.
    delay: Duration,
    /// The time at which the next notice is due, or `None` if there are no unreported drops.
    next: Option<Time>,
}

impl DropNotices {
    pub fn new() -> Self {
        Self { last: None, delay: SHORTEST_DELAY, next: None }
    }

    pub fn next_at(&self) -> Option<Time> {
        self.next
    }

    /// Notes that there are unreported drops at `now`, and schedules a notice for them.
    pub fn note_drops(&mut self, now: Time) {
        if self.next.is_some() {
            return;
        }
        let soonest = now + SHORTEST_DELAY;
        match self.last {
            Some(last) if now.since(last) < self.delay.max(QUIET_SPELL) => {
                self.next = Some(soonest.max(last + self.delay));
            }
            _ => {
                self.delay = SHORTEST_DELAY;
                self.next = Some(soonest);
            }
        }
    }

    /// Returns whether a notice is due at `now`. If so, the caller must print it, and the delay
    /// before the next notice doubles.
    pub fn take_due(&mut self, now: Time) -> bool {
        let is_due = self.next.is_some_and(|next| next <= now);
        if is_due {
            self.next = None;
            self.last = Some(now);
            self.delay = LONGEST_DELAY.min(self.delay * 2);
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pace::tests::ms;

    /// Simulates a day in which records are dropped in each second for which `drops_at` is true.
    /// Returns the seconds at which notices are printed.
    fn notices(drops_at: impl Fn(u64) -> bool) -> Vec<u64> {
        let mut schedule = DropNotices::new();
        let mut given = Vec::new();
        for second in 0..86_400 {
            if schedule.take_due(ms(second * 1000)) {
                given.push(second);
            }
            if drops_at(second) {
                schedule.note_drops(ms(second * 1000));
            }
        }
        given
    }

    #[test]
    fn delays_double_up_to_an_hour() {
        let given = notices(|_| true);
        assert_eq!(given[..5], [1, 3, 7, 15, 31]);
        assert_eq!(given[11..14], [4095, 4095 + 3600, 4095 + 7200]);
        assert!(notices(|second| second % 10 == 0).len() < 40);
    }

    #[test]
    fn delays_start_afresh_after_a_quiet_spell() {
        assert_eq!(notices(|second| second % 50_000 < 5), [1, 3, 7, 50_001, 50_003, 50_007]);
    }
}
