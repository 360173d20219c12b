//! `--halt-after N`: the run halts once N jobs that were started one after another have all failed.
//!
//! A job's *position* is its place in the order of first starts, and a *streak* is a range of
//! positions whose jobs have all failed. The order in which jobs end does not matter. So time-outs
//! that end together are no streak if a job between them succeeded or is still running, and a slow
//! success does not break a streak that began after it.

use std::num::NonZeroUsize;
use std::ops::Range;

use rangemap::RangeSet;

/// Detects when N jobs in a row have failed, for `--halt-after N`. Jobs are "in a row" if they
/// started one after another, whenever they ended. A job's *position* is the number of jobs that
/// started before it.
pub struct Streaks {
    /// The number of consecutive failed jobs at which the run halts: the value of `--halt-after`.
    limit: u64,
    next_position: u64,
    /// The jobs that have succeeded or have failed their last try, by position in start order.
    ended: RangeSet<u64>,
    /// The jobs that have failed their last try, by position in start order.
    failed: RangeSet<u64>,
    /// The jobs in `failed`, plus the jobs that have failed a try but may still succeed on a retry.
    failing: RangeSet<u64>,
    /// Whether `limit` consecutive jobs have each failed a try and not succeeded since. The run
    /// will then halt unless one of their retries succeeds.
    may_halt: bool,
}

impl Streaks {
    pub fn new(limit: NonZeroUsize) -> Self {
        Self {
            limit: limit.get() as u64,
            next_position: 0,
            ended: RangeSet::new(),
            failed: RangeSet::new(),
            failing: RangeSet::new(),
            may_halt: false,
        }
    }

    /// Registers a job that starts for the first time, and returns its position in start order.
    ///
    /// `follows_done` is true if `--done` skipped the record before this job. The skipped record
    /// counts as a success, because a resumed run repeats only the jobs that failed before. If they
    /// all failed again, they would look consecutive, and `--halt-after` would stop the run.
    pub fn add_job(&mut self, follows_done: bool) -> u64 {
        if follows_done {
            let skipped = self.add_job(false);
            self.note_success(skipped);
        }
        self.next_position += 1;
        self.next_position - 1
    }

    pub fn note_success(&mut self, position: u64) {
        if self.failing.contains(&position) {
            self.failing.remove(position..position + 1);
            self.may_halt = self.may_halt && self.failing.iter().any(|it| self.is_too_long(it));
        }
        self.note_end(position);
    }

    /// Notes that the job at `position` has failed a try and will be retried.
    pub fn note_failed_try(&mut self, position: u64) {
        let streak = insert(&mut self.failing, position);
        self.may_halt |= self.is_too_long(&streak);
    }

    /// Notes that the job at `position` has failed its last try. Returns whether the run halts.
    pub fn note_failure(&mut self, position: u64) -> bool {
        self.note_failed_try(position);
        let streak = insert(&mut self.failed, position);
        self.note_end(position);
        self.is_too_long(&streak)
    }

    /// Returns whether the run will halt unless one of the pending retries succeeds.
    pub fn may_halt(&self) -> bool {
        self.may_halt
    }

    fn is_too_long(&self, streak: &Range<u64>) -> bool {
        streak.end - streak.start >= self.limit
    }

    /// Marks a job as ended, and forgets old failures so that an endless run uses bounded memory.
    fn note_end(&mut self, position: u64) {
        // A failure matters only while it could become part of `limit` failures in a row, and only
        // an unfinished job can lengthen such a row. So forget each failure that is more than
        // `limit` positions away from every unfinished job.
        let ended = insert(&mut self.ended, position);
        let old = ended.start.saturating_add(self.limit)..ended.end.saturating_sub(self.limit);
        if !old.is_empty() {
            self.failed.remove(old.clone());
            self.failing.remove(old);
        }
    }
}

/// Adds `position` to `set`, and returns the whole range that now contains it.
fn insert(set: &mut RangeSet<u64>, position: u64) -> Range<u64> {
    set.insert(position..position + 1);
    set.get(&position).expect("it was just inserted").clone()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn streaks(limit: usize) -> Streaks {
        Streaks::new(NonZeroUsize::new(limit).unwrap())
    }

    proptest! {
        #![proptest_config(crate::pace::tests::seeded())]

        #[test]
        fn the_run_halts_exactly_when_enough_neighbours_have_failed(
            limit in 1..5_usize,
            fails in prop::collection::vec(prop::bool::weighted(0.4), 40),
            order_of_ending in Just((0..40).collect::<Vec<usize>>()).prop_shuffle(),
        ) {
            let mut streaks = streaks(limit);
            let positions: Vec<u64> = fails.iter().map(|_| streaks.add_job(false)).collect();
            let mut has_failed = [false; 40];
            for job in order_of_ending {
                if !fails[job] {
                    streaks.note_success(positions[job]);
                    continue;
                }
                has_failed[job] = true;
                let expected = has_failed.windows(limit).any(|jobs| !jobs.contains(&false));
                prop_assert_eq!(streaks.note_failure(positions[job]), expected);
                if expected {
                    break;
                }
            }
        }
    }

    #[test]
    fn scattered_failures_are_forgotten_even_while_an_early_job_hangs() {
        let mut streaks = streaks(3);
        streaks.add_job(false);
        for _ in 0..1000 {
            let position = streaks.add_job(true);
            assert!(!streaks.note_failure(position));
        }
        assert!(streaks.failed.len() + streaks.failing.len() + streaks.ended.len() < 10);
    }
}
