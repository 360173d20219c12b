//! The options that apply to jobs, and how the jobs' memory is divided.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::command::Command;
use super::policy::RetryPolicy;
use super::refusals::{NoRetry, RefusalDetector};
use crate::input::QuotaRule;
use crate::pace::Pacer;

/// The minimum memory for jobs, in bytes. It applies however low `--max-memory` is, so that many
/// small jobs can still run at once.
pub const LEAST_MEMORY: u64 = 2 << 20;
/// The jobs' memory is divided into this many equal shares. Buffered output gets one share,
/// [`JobList`](super::list::JobList) gets one, and the jobs' records get the rest. Output needs
/// little, because any excess goes to a temporary file, which the system caches.
pub const MEMORY_SHARES: u64 = 8;

#[derive(Debug)]
pub struct JobSettings {
    pub command: Arc<Command>,
    /// `--batch`: the maximum number of records in one job.
    pub batch: usize,
    /// The run's quotas. A batch never costs more than the whole of any quota.
    pub quotas: Vec<QuotaRule>,
    /// A pacer for the run's rate. `--batch` uses it to predict how long a batch can keep filling.
    pub pacer: Pacer,
    /// `-j`: the maximum number of jobs that run at once.
    pub slots: usize,
    /// `--jobs-per-key`: the maximum number of jobs with the same key that run at once.
    pub slots_per_key: Option<NonZeroUsize>,
    /// `--stdin`: whether each job receives its records on its stdin.
    pub stdin: bool,
    pub keep_order: bool,
    pub line_buffer: bool,
    pub timeout: Option<Duration>,
    pub retry: RetryPolicy,
    pub no_retry: NoRetry,
    /// Recognises a server's refusals. This is `Some` exactly when `--adapt` is given.
    pub detector: Option<RefusalDetector>,
    pub halt_after: Option<NonZeroUsize>,
    /// The path of the `--done` list.
    pub done: Option<PathBuf>,
    /// The path of the `--joblog` file.
    pub log: Option<PathBuf>,
}
