//! The jobs that are waiting for another try.
//!
//! Such a job first waits here, either for a delay or for other jobs to start. It is then put back
//! into the bucket, ahead of the new jobs of its key, and waits there for a turn like any job.

use std::collections::{BTreeMap, HashMap};
use std::mem;

use super::job::Job;
use super::pool::{Claim, Pool};
use crate::bucket::Bucket;
use crate::input::{Key, Role};
use crate::pace::Time;

pub struct Retries {
    /// The jobs that wait for a delay, ordered by when the delay ends and then by job number.
    delayed: BTreeMap<(Time, u64), Job>,
    /// For each key, the refused jobs that wait until some new jobs have started. Without that
    /// wait, one bad record could be retried over and over while other records never start.
    yielding: HashMap<Key, Vec<Yielding>>,
    /// The total number of records in the jobs that wait for a retry. This includes retries that
    /// have already been put back into the bucket.
    pub records: u64,
    /// Reserves memory for the jobs that wait for a retry, including those already back in the
    /// bucket.
    memory: Claim,
}

struct Yielding {
    job: Job,
    /// The number of new jobs with the same key that must still start before `job` is retried.
    starts_left: u64,
}

impl Retries {
    pub fn new(memory: &Pool) -> Self {
        Self {
            delayed: BTreeMap::new(),
            yielding: HashMap::new(),
            records: 0,
            memory: memory.claim(0),
        }
    }

    /// Holds `job` until the time `due`.
    pub fn add_at(&mut self, due: Time, job: Job) {
        self.count(&job);
        self.delayed.insert((due, job.number()), job);
    }

    /// Holds `job` back until `starts` new jobs with the same key have started. `job` is released
    /// earlier if its key has no new job that can start.
    pub fn add_after_starts(&mut self, starts: u64, job: Job) {
        self.count(&job);
        self.yielding.entry(job.key()).or_default().push(Yielding { job, starts_left: starts });
    }

    /// Returns when the first retry delay ends, if any job is waiting for a delay.
    pub fn next_due(&self) -> Option<Time> {
        self.delayed.first_key_value().map(|(&(due, _), _)| due)
    }

    /// Puts each job whose wait is over back into `bucket`.
    pub fn put_back_due(&mut self, bucket: &Bucket, new_jobs_may_start: bool, now: Time) {
        while let Some(due) = self.delayed.first_entry().filter(|first| first.key().0 <= now) {
            bucket.put_back(due.remove().into_segment());
        }
        self.yielding.retain(|&key, jobs| {
            let new_job_will_start = new_jobs_may_start && bucket.has_waiting(key);
            for due in jobs.extract_if(.., |it| it.starts_left == 0 || !new_job_will_start) {
                bucket.put_back(due.job.into_segment());
            }
            !jobs.is_empty()
        });
    }

    /// Notes that the bucket has given a turn to `job`, which may be a new job or a retry.
    pub fn note_turn(&mut self, job: &Job) {
        if job.segment().role == Role::Retry {
            self.records -= job.record_count();
            self.memory.shrink(job.segment().memory());
        } else if let Some(jobs) = self.yielding.get_mut(&job.key()) {
            for job in jobs {
                job.starts_left = job.starts_left.saturating_sub(1);
            }
        }
    }

    /// Removes and returns the jobs that have not been put back into the bucket yet.
    pub fn abandon(&mut self) -> Vec<Job> {
        self.records = 0;
        let yielding = self.yielding.drain().flat_map(|(_, jobs)| jobs).map(|it| it.job);
        mem::take(&mut self.delayed).into_values().chain(yielding).collect()
    }

    fn count(&mut self, job: &Job) {
        self.records += job.record_count();
        self.memory.grow(job.segment().memory());
    }
}
