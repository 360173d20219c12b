//! Starts a command for each record.
//!
//! ```text
//! reader thread     bucket      writer thread                          results thread
//! list.rs ------->  waits  -->  runner.rs -> processes.rs -> judge.rs --> results.rs --> stdout
//!                     ^                                         |
//!                     +--------------- retries.rs <-------------+
//! ```
//!
//! The writer's thread is the one loop that starts, watches and judges all tries, so there are no
//! locks round them. It leaves all writing, which may block, to other threads.

mod batches;
mod command;
mod halt;
mod job;
mod judge;
mod list;
mod order;
mod output;
mod pipes;
mod pool;
mod preview;
mod processes;
mod refusals;
mod results;
mod resume;
mod retries;
mod runner;

use std::mem;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::Sender;

pub use self::command::{
    Command, CommandOptions, FieldSyntax, Syntax, find_program, why_curl_hides_refusals,
};
use self::list::JobList;
use self::order::{ReorderBuffer, Settled};
use self::pool::Pool;
pub use self::preview::ShellLines;
pub use self::refusals::{NoRetry, RefusalDetector};
use self::results::{Report, Results};
pub use self::resume::JobFiles;
pub use self::retries::RetryPolicy;
use self::runner::{JobRequest, Runner};
use crate::bucket::Bucket;
use crate::console::Console;
use crate::exit::Exit;
use crate::input::{QuotaRule, Segment};
use crate::output::Stamper;
use crate::pace::Pacer;
use crate::report::Tally;
use crate::sys::{self, Poller, Threads};

/// Jobs may hold this much however low `--max-memory` is, so that many small ones can run at once.
const LEAST_MEMORY: u64 = 2 << 20;
/// Their output gets one part in this many, and so does the job list. More would save little, as
/// temporary files are in the page cache.
const SHARES: u64 = 8;
/// How long Ctrl-Z waits for the loop, which may be blocked on stderr while no job runs.
const TIME_TO_SUSPEND: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct JobSettings {
    pub command: Arc<Command>,
    /// The most records of one job, the quotas that they have to fit together, and the pace of jobs.
    pub batch: usize,
    pub quotas: Vec<QuotaRule>,
    pub pacer: Pacer,
    pub slots: usize,
    pub slots_per_key: Option<NonZeroUsize>,
    pub stdin: bool,
    pub keep_order: bool,
    pub line_buffer: bool,
    pub timeout: Option<Duration>,
    pub retry: RetryPolicy,
    pub no_retry: NoRetry,
    /// Under `--adapt`.
    pub detector: Option<RefusalDetector>,
    pub halt_after: Option<NonZeroUsize>,
    pub done: Option<PathBuf>,
    pub log: Option<PathBuf>,
}

/// What the jobs need of the rest of the run.
pub struct Host {
    pub bucket: Arc<Bucket>,
    pub console: Console,
    pub tally: Arc<Tally>,
    /// How much the jobs may hold.
    pub memory: u64,
    /// Is told of an error that ends the run.
    pub on_error: Box<dyn Fn(anyhow::Error) + Send + Sync>,
}

/// What all threads share of the jobs, and the main thread's handle on them.
pub struct Jobs {
    settings: JobSettings,
    host: Host,
    /// The tries that have started, and whose results have not been dealt with.
    tries: Pool,
    /// What the records of those and of retries take, and the index of `--keep-order`.
    memory: Pool,
    output_memory: Pool,
    settled: Settled,
    /// The records whose jobs were cut short or never started.
    unsent: Mutex<Vec<Segment>>,
    was_signalled: AtomicBool,
    /// The way to the loop, and to the results thread.
    requests: Sender<JobRequest>,
    waker: Waker,
    reports: Sender<Report>,
    threads: Threads,
}

impl Jobs {
    /// Call this on the main thread, once signals are caught and before other threads start.
    /// The bucket has to wake the writer through `poller`.
    pub fn start(
        settings: JobSettings,
        files: JobFiles,
        stamper: Option<Stamper>,
        poller: Poller,
        host: Host,
    ) -> Result<(Arc<Self>, Runner, JobList)> {
        let (requests, for_loop) = crossbeam_channel::unbounded();
        let (reports, for_results) = crossbeam_channel::unbounded();
        let memory = host.memory.max(LEAST_MEMORY);
        let share = memory / SHARES;
        let jobs = Arc::new(Self {
            settings,
            host,
            tries: Pool::new(u64::MAX),
            memory: Pool::new(memory - 2 * share),
            output_memory: Pool::new(share),
            settled: Settled::default(),
            unsent: Mutex::default(),
            was_signalled: false.into(),
            requests,
            waker: poller.waker(),
            reports,
            threads: Threads::default(),
        });
        let settings = &jobs.settings;
        let JobFiles { done, listed, log } = files;
        let new_order = || ReorderBuffer::new(&jobs.memory, jobs.output_memory.clone());
        let order = settings.keep_order.then(new_order);
        let results = Results::new(jobs.clone(), order, done, listed.len(), log);
        let in_order = settings.keep_order.then(|| jobs.clone());
        let list = JobList::new(settings, listed, share, in_order, jobs.host.console.clone());
        let runner = Runner::new(jobs.clone(), stamper, poller, for_loop)
            .context("cannot set up the running of jobs")?;
        jobs.threads.spawn(move || results.run(&for_results)).context("cannot start a thread")?;
        Ok((jobs, runner, list))
    }

    pub fn running(&self) -> usize {
        self.tries.used() as usize
    }

    /// Notes that a signal ends the run, so that even with stdout closed it does not end quietly.
    pub fn note_signal(&self) {
        self.was_signalled.store(true, Ordering::Relaxed);
    }

    /// Sends SIGTERM to all jobs, and SIGKILL a second later.
    pub fn terminate(&self) {
        self.request(JobRequest::Terminate);
    }

    /// Breaks off the writing of results, if that is blocked. Repeat it until the jobs have ended.
    pub fn interrupt(&self) {
        self.threads.interrupt();
    }

    /// Stops all jobs, and their clocks, for as long as `pause` takes.
    pub fn suspend(&self, pause: impl FnOnce()) {
        let (sender, stopped) = crossbeam_channel::bounded(0);
        self.request(JobRequest::Suspend(sender));
        let _ = stopped.recv_timeout(TIME_TO_SUSPEND);
        pause();
    }

    pub fn take_unsent(&self) -> Vec<Segment> {
        let mut unsent = mem::take(&mut *self.unsent.lock().expect("a panic ends the process"));
        unsent.sort_by_key(Segment::number);
        unsent
    }

    fn keep_unsent(&self, record: Segment) {
        self.unsent.lock().expect("a panic ends the process").push(record);
    }

    fn request(&self, request: JobRequest) {
        // The loop may have ended.
        let _ = self.requests.send(request);
        self.waker.wake_by_ref();
    }

    fn report(&self, report: Report) {
        let _ = self.reports.send(report);
    }

    /// Ends the run. Once this has returned, no more turns are given.
    fn fail(&self, error: anyhow::Error) {
        self.host.bucket.stop();
        (self.host.on_error)(error);
    }

    /// When the reader of stdout leaves, as `head` does, leaky ends as quietly as `cat`.
    fn is_ending_quietly(&self) -> bool {
        Exit::BrokenPipe.is_quiet()
            && !self.was_signalled.load(Ordering::Relaxed)
            && sys::reader_has_gone(sys::stdout())
    }
}
