//! Runs a command for each record.
//!
//! A *job* is a record, or a batch of records, for which the command has to run. A *try* is one run
//! of a job's command. A job's *result* is the stdout of its last try.
//!
//! ```text
//! reader thread            writer thread                                    results thread
//! list.rs --> bucket --> runner.rs --> processes.rs --> follow_up.rs --> outbox.rs --> results.rs
//!               ^                                        |    (asks policy/)
//!               +-------------- retries.rs <-------------+
//! ```
//!
//! 1. `list.rs` turns records into numbered jobs, which wait in the bucket for their turns.
//! 2. At each turn, `runner.rs` starts a try, and `processes.rs` watches the try until it ends.
//! 3. `policy/` decides what happens next, and `follow_up.rs` carries the decision out.
//! 4. A job that is to be tried again waits in `retries.rs`, and then returns to the bucket.
//! 5. `results.rs` writes the job's result to stdout, and then adds the job to the `--done` list.
//!
//! Steps 2 to 4 are one event loop on the writer thread, so they need no locks. The loop must not
//! block while a try is running, so it then leaves all writing to other threads.

mod batches;
mod command;
mod follow_up;
mod header_file;
mod job;
mod list;
mod order;
mod outbox;
mod output;
mod pipes;
mod policy;
mod pool;
mod preview;
mod processes;
mod refusals;
mod results;
mod resume;
mod retries;
mod runner;
mod settings;
mod slots;
mod tries;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender};

pub use self::command::{
    Command, CommandOptions, FieldSyntax, Syntax, find_program, why_curl_hides_refusals,
};
use self::follow_up::FollowUp;
use self::job::Job;
use self::list::JobList;
use self::order::{ReorderBuffer, Settled};
use self::outbox::{FailRun, Outbox};
use self::pipes::Piping;
pub use self::policy::RetryPolicy;
use self::pool::Pool;
pub use self::preview::ShellLines;
use self::processes::Processes;
pub use self::refusals::{NoRetry, RefusalDetector};
use self::results::{Results, RunLinks};
pub use self::resume::JobFiles;
use self::runner::{Request, Runner};
pub use self::settings::JobSettings;
use self::settings::{LEAST_MEMORY, MEMORY_SHARES};
use self::slots::Slots;
use crate::bucket::Bucket;
use crate::console::Console;
use crate::input::Segment;
use crate::output::Stamper;
use crate::report::Tally;
use crate::sys::{Poller, Threads};

/// On Ctrl-Z, the main thread waits at most this long for the event loop to suspend the jobs. The
/// wait needs a limit because the event loop may be blocked in a write to stderr.
const TIME_TO_SUSPEND: Duration = Duration::from_secs(1);

/// The shared state and the resources that the rest of leaky provides to the job runner.
pub struct Host {
    pub bucket: Arc<Bucket>,
    pub console: Console,
    pub tally: Arc<Tally>,
    /// The number of bytes that the jobs may use for their records and their buffered output.
    pub memory: u64,
    /// Passes an error that ends the run to the main thread.
    pub on_error: Box<dyn Fn(anyhow::Error) + Send + Sync>,
}

/// The main thread's handle for controlling the jobs.
pub struct Jobs {
    /// Counts the tries that have started and whose results have not been written yet.
    tries: Pool,
    /// Receives each job that was interrupted, or never started, because the run ended early.
    unsent: Receiver<Job>,
    /// Whether a signal is ending the run. The results thread reads this flag.
    was_signalled: Arc<AtomicBool>,
    requests: Sender<Request>,
    /// Wakes the event loop, so that it reads `requests`.
    waker: Waker,
    results_thread: Threads,
}

impl Jobs {
    /// Sets up the running of jobs, and starts the results thread. Returns the main thread's
    /// handle, the outlet for the writer thread, and the filter for the reader thread.
    ///
    /// Call `Jobs::start` on the main thread, after installing signal handlers and before starting
    /// other threads. The bucket must use `poller` to wake the writer.
    pub fn start(
        settings: JobSettings,
        files: JobFiles,
        stamper: Option<Stamper>,
        poller: Poller,
        host: Host,
    ) -> Result<(Arc<Self>, Runner, JobList)> {
        let Host { bucket, console, tally, memory, on_error } = host;
        let (request_sender, requests) = crossbeam_channel::unbounded();
        let (report_sender, reports) = crossbeam_channel::unbounded();
        let (unsent_sender, unsent) = crossbeam_channel::unbounded();
        let memory = memory.max(LEAST_MEMORY);
        let share = memory / MEMORY_SHARES;
        let (record_memory, output_memory) = (Pool::new(memory - 2 * share), Pool::new(share));
        let bucket_to_stop = bucket.clone();
        let fail_run: FailRun = Arc::new(move |error| {
            bucket_to_stop.stop();
            on_error(error);
        });
        let jobs = Self {
            tries: Pool::new(u64::MAX),
            unsent,
            was_signalled: Arc::default(),
            requests: request_sender,
            waker: poller.waker(),
            results_thread: Threads::default(),
        };

        let JobFiles { done, listed, log } = files;
        let settled = settings.keep_order.then(|| Settled::new(report_sender.clone()));
        let order =
            settled.clone().map(|it| ReorderBuffer::new(it, &record_memory, &output_memory));
        let links = RunLinks {
            console: console.clone(),
            tally: tally.clone(),
            fail_run: fail_run.clone(),
            event_loop: poller.waker(),
            was_signalled: jobs.was_signalled.clone(),
        };
        let results = Results::new(links, order, done, listed.len(), log);
        let list = JobList::new(&settings, listed, share, settled, console.clone());

        let piping = Piping::choose(&settings, &console);
        let outbox = Outbox::new(console, report_sender, poller.waker(), jobs.tries.clone());
        let mut processes = Processes::new(&settings, piping, poller, output_memory)
            .context("cannot set up the running of jobs")?;
        let slots =
            Slots::new(&settings, &mut processes, jobs.tries.clone(), record_memory.clone());
        let command = settings.command.clone();
        let follow_up =
            FollowUp::new(settings, piping, &record_memory, bucket, tally, unsent_sender, fail_run);
        let runner = Runner::new(command, slots, processes, follow_up, outbox, stamper, requests);

        jobs.results_thread
            .spawn(move || results.run(&reports))
            .context("cannot start a thread")?;
        Ok((Arc::new(jobs), runner, list))
    }

    /// Returns the number of tries that are running or whose results are still to be written.
    pub fn running(&self) -> usize {
        self.tries.used() as usize
    }

    /// Notes that a signal is ending the run, so that leaky names the unfinished jobs even if its
    /// consumer has gone. leaky normally exits silently when it loses its consumer, but Ctrl-C
    /// kills the consumer too.
    pub fn note_signal(&self) {
        self.was_signalled.store(true, Ordering::Relaxed);
    }

    /// Sends SIGTERM to all jobs, and SIGKILL a second later.
    pub fn terminate(&self) {
        self.request(Request::Terminate);
    }

    /// Interrupts the results thread if it is blocked in a write. The thread may block again, so
    /// the caller repeats this until the jobs have ended.
    pub fn interrupt(&self) {
        self.results_thread.interrupt();
    }

    /// Suspends all running jobs for Ctrl-Z, calls `pause`, and resumes the jobs when `pause`
    /// returns.
    pub fn suspend(&self, pause: impl FnOnce()) {
        let (sender, stopped) = crossbeam_channel::bounded(0);
        self.request(Request::Suspend(sender));
        let _ = stopped.recv_timeout(TIME_TO_SUSPEND);
        pause();
    }

    /// Returns the records of the jobs that were interrupted or never started, in input order.
    pub fn take_unsent(&self) -> Vec<Segment> {
        let mut unsent: Vec<Job> = self.unsent.try_iter().collect();
        unsent.sort_by_key(Job::number);
        unsent.into_iter().map(Job::into_segment).collect()
    }

    fn request(&self, request: Request) {
        // Sending fails only if the event loop has ended, and then no job is left to control.
        let _ = self.requests.send(request);
        self.waker.wake_by_ref();
    }
}
