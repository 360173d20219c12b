//! The processes of the running tries: starts them, moves their input and output, times them out
//! and reaps them. The event loop owns all of this, and sleeps only in [`Processes::wait`].
//!
//! ```text
//! Alive --(time-out, end of run)--> Terminating --(reaped)--> Exited --(stdout closed)--> a Try
//!   +-------------------------(reaped)--------------------------^
//! ```
//!
//! Deadlines and process IDs are found by scanning the one map of processes. That happens only when
//! a process has exited or a deadline has passed, when `waitpid` has to scan all children anyway.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, RawFd};
use std::time::{Duration, SystemTime};

use super::command::CommandLine;
use super::header_file::HeaderFile;
use super::job::Job;
use super::outbox::{Outbox, StdStream};
use super::pipes::{InputPipe, OutputPipe, Piping, ReadOutcome};
use super::pool::{Claims, Pool};
use super::settings::JobSettings;
use super::tries::{Ending, Try};
use crate::input::Key;
use crate::pace::Time;
use crate::sys::{self, Child, Launch, Poller, Reaper, Signal, Spawner, Status};

/// The environment variable that tells a job the number of its try.
const TRY: &str = "LEAKY_TRY";
/// The environment variable that tells a job how many records of its key were dropped before it.
const DROPPED: &str = "LEAKY_DROPPED";
/// The time between SIGTERM and SIGKILL.
const GRACE_PERIOD: Duration = Duration::from_secs(1);
/// After a process has ended, a background process such as `tee` may still hold its stdout. The
/// output counts as complete once that pipe has been quiet for this long.
const QUIET_PERIOD: Duration = Duration::from_secs(1);
/// How long a background process may keep writing to a job's stdout after the job's own process has
/// ended. After this time, leaky closes the pipe and the try fails.
const LONGEST_LINGER: Duration = Duration::from_secs(10);
/// The size of one read from a job's pipe, which is a pipe's default capacity.
const READ_SIZE: usize = 64 << 10;
/// The number of poller tokens for each try: one each for its stdin (0), stdout (1) and stderr (2).
/// A token identifies a pipe: `token = try ID * TOKENS_PER_TRY + stream number`.
const TOKENS_PER_TRY: usize = 3;
/// The poller's token for SIGCHLD. No pipe has this token, because try IDs start at 1.
const CHILD_ENDED: usize = 0;

/// Identifies a running try. IDs increase in the order of starts and are never reused.
type TryId = usize;

pub struct Processes {
    pub piping: Piping,
    timeout: Option<Duration>,
    /// The file descriptor on which each try inherits its `{:headers}` file. It is `None` if the
    /// command has no such marker.
    headers_descriptor: Option<RawFd>,
    /// Whether [`Self::wait`] must return successful tries in the order in which they started. This
    /// is true with `-j1`, where results must be in input order.
    keeps_start_order: bool,
    output_memory: Pool,
    poller: Poller,
    reaper: Reaper,
    spawner: Spawner,
    dev_null: File,
    /// The buffer for all reads from the jobs' pipes.
    buffer: Vec<u8>,
    last_id: TryId,
    /// Every try that has started and has not been returned by `wait` yet.
    running: BTreeMap<TryId, Box<Process>>,
    alive: AliveCount,
    /// When the processes next need to be checked, either for `--timeout` or to stop waiting for an
    /// exited process's stdout. This time may be too early, but is never too late.
    next_deadline: Time,
    /// The poller tokens of the pipes that may have unread data. The poller is edge-triggered and
    /// reports data only once, so a pipe stays in this queue until a read finds it empty.
    readable: VecDeque<usize>,
    /// Whether any pipe in `readable` can be read at once. This is false if all of those pipes must
    /// wait for leaky's own stdout or stderr to catch up.
    can_read_now: bool,
    /// The process groups that were sent SIGTERM, each with the time at which to send SIGKILL,
    /// earliest first. A group stays here after its try has ended, if background processes remain.
    awaiting_sigkill: VecDeque<(Time, Child)>,
}

/// A process that has just been started, with our ends of its pipes.
pub struct Spawned {
    child: Child,
    try_number: u32,
    pub started_at: Time,
    stdin: Option<InputPipe>,
    stdout: OutputPipe,
    stderr: OutputPipe,
    headers: Option<HeaderFile>,
}

struct Process {
    state: State,
    spawned: Spawned,
    job: Job,
    claims: Claims,
    /// The total time for which Ctrl-Z has stopped the process.
    suspended: Duration,
}

enum State {
    /// The process is running, and will be terminated at `timeout_at`, which may be `Time::NEVER`.
    Alive { timeout_at: Time },
    /// leaky has sent SIGTERM to the process. `ending` is the constructor for the reason, such as
    /// `Ending::TimedOut`. It is called with the exit status once the process has exited.
    Terminating { ending: fn(Status) -> Ending },
    /// The process has been reaped, but a background process may still hold its stdout open.
    Exited(Exited),
}

struct Exited {
    ending: Ending,
    duration: Duration,
    /// When leaky stops waiting for a background process to write more to the job's stdout. Each
    /// new output postpones this time.
    quiet_at: Time,
    /// When leaky closes the job's stdout and fails the try, if a background process is still
    /// writing.
    cut_off_at: Time,
}

/// Counts the processes that have not been reaped, in all and for each key.
#[derive(Default)]
struct AliveCount {
    total: usize,
    by_key: HashMap<Key, usize>,
}

impl Processes {
    /// Creates an empty set of processes, whose buffered output will be counted in `output_memory`.
    /// Call this on the main thread before starting other threads: it blocks SIGCHLD, and every
    /// thread must inherit that signal mask.
    pub fn new(
        settings: &JobSettings,
        piping: Piping,
        poller: Poller,
        output_memory: Pool,
    ) -> io::Result<Self> {
        let reaper = Reaper::new()?;
        poller.watch_input(&reaper, CHILD_ENDED)?;
        Ok(Self {
            piping,
            timeout: settings.timeout,
            headers_descriptor: settings.command.headers_descriptor(),
            keeps_start_order: settings.slots == 1,
            output_memory,
            poller,
            reaper,
            spawner: Spawner::new(&[TRY, DROPPED]),
            dev_null: File::open("/dev/null")?,
            buffer: vec![0; READ_SIZE],
            last_id: 0,
            running: BTreeMap::new(),
            alive: AliveCount::default(),
            next_deadline: Time::NEVER,
            readable: VecDeque::new(),
            can_read_now: false,
            awaiting_sigkill: VecDeque::new(),
        })
    }

    /// Raises the limit on open files so that `tries` tries can run at once, if the system allows
    /// it. Returns the number of tries that the new limit permits, from 1 to `tries`.
    pub fn raise_file_limit(&mut self, tries: u64) -> u64 {
        let each = self.piping.files_per_try() + u64::from(self.headers_descriptor.is_some());
        let files = self.spawner.allow_files(tries.saturating_mul(each));
        files.checked_div(each).unwrap_or(tries).clamp(1, tries)
    }

    /// Returns the number of processes that have not been reaped.
    pub fn alive(&self) -> usize {
        self.alive.total
    }

    pub fn alive_with_key(&self, key: Key) -> usize {
        self.alive.by_key.get(&key).copied().unwrap_or(0)
    }

    /// Returns the number of tries whose process has ended but whose output is still being read.
    pub fn lingering(&self) -> u64 {
        (self.running.len() - self.alive.total) as u64
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// Returns whether a terminated job has left background processes that are still running. The
    /// caller must poll, because leaky is not their parent and gets no SIGCHLD when they exit.
    pub fn has_surviving_processes(&self) -> bool {
        self.awaiting_sigkill.iter().any(|(_, child)| child.group_exists())
    }

    /// Starts the process for a try of `job`. The caller passes the result to [`Self::add`] at once.
    pub fn spawn(&mut self, job: &Job, try_number: u32, line: &CommandLine) -> io::Result<Spawned> {
        if self.last_id == 0 {
            self.reaper.attach();
        }
        self.last_id += 1;
        let started_at = sys::now();
        let first_token = self.last_id * TOKENS_PER_TRY;
        let open = |stream, passing, tag: &Option<_>| {
            let (token, memory) = (first_token + stream as usize, &self.output_memory);
            OutputPipe::open(stream, passing, tag.clone(), memory, &self.poller, token)
        };
        let (stdout, job_stdout) = open(StdStream::Stdout, self.piping.stdout, &line.stdout_tag)?;
        let (stderr, job_stderr) = open(StdStream::Stderr, self.piping.stderr, &line.stderr_tag)?;
        let (stdin, job_stdin) = match self.piping.stdin {
            true => InputPipe::open(job.input(), &self.poller, first_token)?,
            false => (None, None),
        };
        let streams = [
            job_stdin.as_ref().map_or(self.dev_null.as_fd(), AsFd::as_fd),
            job_stdout.as_ref().map_or(sys::stdout(), AsFd::as_fd),
            job_stderr.as_ref().map_or(sys::stderr(), AsFd::as_fd),
        ];
        let dropped = job.segment().gap().map_or(0, |gap| gap.count);
        let variables = format!("{TRY}={try_number}\0{DROPPED}={dropped}\0");
        let variables = variables.as_bytes();
        let headers = self.headers_descriptor.map(|_| HeaderFile::new()).transpose()?;
        let extra_file = headers.as_ref().map(AsFd::as_fd).zip(self.headers_descriptor);
        let (program, arguments) = (&line.program, &line.arguments);
        let launch = Launch { program, arguments, variables, streams, extra_file };
        let child = self.spawner.spawn(&launch)?;
        Ok(Spawned { child, try_number, started_at, stdin, stdout, stderr, headers })
    }

    /// Starts watching the process that the last call of [`Self::spawn`] returned.
    pub fn add(&mut self, spawned: Spawned, job: Job, claims: Claims) {
        let timeout_at = self.timeout.map_or(Time::NEVER, |timeout| sys::now() + timeout);
        self.next_deadline = self.next_deadline.min(timeout_at);
        self.alive.add(job.key());
        let state = State::Alive { timeout_at };
        let process = Process { state, spawned, job, claims, suspended: Duration::ZERO };
        self.running.insert(self.last_id, Box::new(process));
    }

    /// Sleeps until an event arrives, or at most until the time `until`. Then services the jobs'
    /// pipes, reaps exited processes and enforces time-outs. Returns the tries that have ended.
    pub fn wait(&mut self, until: Option<Time>, outbox: &mut Outbox) -> Vec<(Try, Claims)> {
        let mut got_sigchld = false;
        for token in self.poller.wait(Time::sooner(until, self.wake_at())) {
            got_sigchld |= token == CHILD_ENDED;
            let Some(process) = self.running.get_mut(&(token / TOKENS_PER_TRY)) else { continue };
            if token % TOKENS_PER_TRY == 0 {
                process.spawned.stdin.take_if(InputPipe::write_more);
            } else if process.pipe(token).mark_readable() {
                self.readable.push_back(token);
            }
        }
        self.read_pipes(until.unwrap_or(Time::NEVER), outbox);

        let now = sys::now();
        let mut ended = Vec::new();
        if got_sigchld || self.next_deadline <= now || self.lingering() > 0 {
            // Reaping comes first, so that a process that ended in time is never timed out.
            for (child, status) in self.reaper.reap() {
                self.note_exit(child, status, outbox);
            }
            ended = self.check_processes(now);
        }
        while let Some(&(_, child)) = self.awaiting_sigkill.front().filter(|(at, _)| *at <= now) {
            child.signal(Signal::KILL);
            self.awaiting_sigkill.pop_front();
        }
        ended.into_iter().map(|id| self.remove(id, outbox)).collect()
    }

    /// Ends all tries because the run is ending. Each running process gets SIGTERM. If a process
    /// has exited but a background process holds its stdout, leaky stops waiting for that output.
    pub fn terminate_all(&mut self) {
        for process in self.running.values_mut() {
            if !matches!(process.state, State::Exited(_)) || process.spawned.stdout.is_open() {
                process.terminate(Ending::Interrupted, &mut self.awaiting_sigkill);
            }
        }
        // The loop above may have ended a try whose process had already exited. No SIGCHLD will
        // arrive for that try, so wake the poller to make `wait` return it.
        self.poller.waker().wake();
    }

    /// Suspends all running jobs for Ctrl-Z, calls `pause`, and then resumes the jobs. Time-outs
    /// and other deadlines are postponed by the time spent suspended.
    pub fn suspend(&mut self, pause: impl FnOnce()) {
        // SIGSTOP is used because a job could catch or ignore SIGTSTP.
        self.signal_alive(Signal::STOP);
        let stopped_at = sys::now();
        pause();
        let paused = sys::now().since(stopped_at);
        for process in self.running.values_mut() {
            process.suspended += paused;
            match &mut process.state {
                State::Alive { timeout_at } => *timeout_at = *timeout_at + paused,
                State::Terminating { .. } => {}
                State::Exited(exited) => {
                    exited.quiet_at = exited.quiet_at + paused;
                    exited.cut_off_at = exited.cut_off_at + paused;
                }
            }
        }
        for (kill_at, _) in &mut self.awaiting_sigkill {
            *kill_at = *kill_at + paused;
        }
        self.signal_alive(Signal::CONT);
    }

    fn signal_alive(&self, signal: Signal) {
        for process in self.running.values() {
            if !matches!(process.state, State::Exited(_)) {
                process.spawned.child.signal(signal);
            }
        }
    }

    /// Returns the time at which [`Self::wait`] must wake up even if no event arrives.
    fn wake_at(&self) -> Option<Time> {
        if self.can_read_now {
            return Some(Time::LONG_AGO);
        }
        let next_kill = self.awaiting_sigkill.front().map(|&(at, _)| at);
        Time::sooner(next_kill, Some(self.next_deadline).filter(|&at| at != Time::NEVER))
    }

    /// Reads once from each readable pipe, stopping early at `until`. That way a job that floods its
    /// pipe delays neither the other jobs nor the next start.
    fn read_pipes(&mut self, until: Time, outbox: &mut Outbox) {
        let mut blocked = Vec::new();
        for _ in 0..self.readable.len() {
            let token = self.readable.pop_front().expect("the loop runs once for each token");
            let Some(process) = self.running.get_mut(&(token / TOKENS_PER_TRY)) else { continue };
            let pipe = process.pipe(token);
            let outcome = pipe.read_once(&mut self.buffer, outbox);
            if pipe.stream == StdStream::Stdout
                && let State::Exited(exited) = &mut process.state
            {
                exited.quiet_at = sys::now() + QUIET_PERIOD;
                // leaky has stopped reading this pipe, because leaky's own stdout is backed up. The
                // job is not to blame for that delay, so postpone cutting off its output.
                if outcome == ReadOutcome::Blocked {
                    exited.cut_off_at = sys::now() + LONGEST_LINGER;
                }
            }
            match outcome {
                ReadOutcome::Data => self.readable.push_back(token),
                ReadOutcome::Blocked => blocked.push(token),
                ReadOutcome::Empty => {}
                ReadOutcome::Lost => {
                    process.terminate(Ending::OutputLost, &mut self.awaiting_sigkill)
                }
            }
            if outcome != ReadOutcome::Blocked && sys::now() >= until {
                break;
            }
        }
        self.can_read_now = !self.readable.is_empty();
        for token in blocked.into_iter().rev() {
            self.readable.push_front(token);
        }
    }

    /// Moves the process `child`, which has just been reaped, to the state `Exited`.
    fn note_exit(&mut self, child: Child, status: Status, outbox: &mut Outbox) {
        // Skip processes that were reaped earlier, because the system may have reused their IDs.
        // `child` may also be no job at all: in `sleep 9 & exec leaky`, leaky inherits `sleep` as a
        // child.
        let Some(process) = self.running.values_mut().find(|process| {
            process.spawned.child == child && !matches!(process.state, State::Exited(_))
        }) else {
            return;
        };
        self.alive.remove(process.job.key());
        process.spawned.stdin = None;
        let mut ending = Ending::Exited(status);
        if let State::Terminating { ending: terminated } = process.state {
            ending = terminated(status);
            if !child.group_exists() {
                self.awaiting_sigkill.retain(|&(_, group)| group != child);
            }
        }
        // Read the rest of stdout now, which nearly always reaches the end of the stream and ends
        // the try. A try whose stdout is still open gives up its slot, so without this read the
        // next job could start before this job's result is written.
        if process.spawned.stdout.drain(&mut self.buffer, outbox) == ReadOutcome::Lost {
            ending = Ending::OutputLost(status);
        }
        let now = sys::now();
        process.state = State::Exited(Exited {
            ending,
            duration: now.since(process.spawned.started_at).saturating_sub(process.suspended),
            quiet_at: now + QUIET_PERIOD,
            cut_off_at: now + LONGEST_LINGER,
        });
    }

    /// Acts on every deadline that has passed, and updates `next_deadline`. Returns the IDs of the
    /// tries that have ended.
    fn check_processes(&mut self, now: Time) -> Vec<TryId> {
        let mut ended = Vec::new();
        let mut earlier_try_lingers = false;
        self.next_deadline = Time::NEVER;
        for (&id, process) in &mut self.running {
            match &mut process.state {
                State::Alive { timeout_at } if *timeout_at <= now => {
                    process.terminate(Ending::TimedOut, &mut self.awaiting_sigkill);
                }
                State::Alive { timeout_at } => {
                    self.next_deadline = self.next_deadline.min(*timeout_at);
                }
                State::Terminating { .. } => {}
                State::Exited(exited) => {
                    exited.close_if_due(&mut process.spawned.stdout, now);
                    let must_keep_order = self.keeps_start_order && earlier_try_lingers;
                    if process.spawned.stdout.is_open() {
                        earlier_try_lingers = true;
                        let deadline = exited.quiet_at.min(exited.cut_off_at);
                        self.next_deadline = self.next_deadline.min(deadline);
                    } else if !must_keep_order || exited.ending != Ending::SUCCESS {
                        ended.push(id);
                    }
                }
            }
        }
        ended
    }

    /// Removes the exited process `id`, and returns its try and its claims.
    fn remove(&mut self, id: TryId, outbox: &mut Outbox) -> (Try, Claims) {
        let Some(Process { state: State::Exited(exited), mut spawned, job, claims, .. }) =
            self.running.remove(&id).map(|process| *process)
        else {
            unreachable!("only the try of an exited process can end");
        };
        // A background process may hold stderr open, so only what is in the pipe now is read.
        spawned.stderr.drain(&mut self.buffer, outbox);
        let (unfinished_line, stderr) = spawned.stderr.into_parts();
        if !unfinished_line.is_empty() {
            outbox.pass_on(StdStream::Stderr, unfinished_line);
        }
        let wall_time = SystemTime::now();
        let ended = Try {
            job,
            number: spawned.try_number,
            started_at: spawned.started_at,
            duration: exited.duration,
            wall_time,
            ending: exited.ending,
            stdout: spawned.stdout.into_parts().0,
            stderr,
            response: spawned.headers.and_then(|file| file.read_response(wall_time)),
        };
        (ended, claims)
    }
}

impl Process {
    /// Returns the stdout or the stderr pipe, whichever has the poller token `token`.
    fn pipe(&mut self, token: usize) -> &mut OutputPipe {
        let is_stdout = token % TOKENS_PER_TRY == StdStream::Stdout as usize;
        if is_stdout { &mut self.spawned.stdout } else { &mut self.spawned.stderr }
    }

    /// Ends the try early, unless leaky has already done so. `ending` gives the reason, such as
    /// `Ending::TimedOut`. A running process gets SIGTERM now, and is queued for SIGKILL.
    fn terminate(
        &mut self,
        ending: fn(Status) -> Ending,
        awaiting_sigkill: &mut VecDeque<(Time, Child)>,
    ) {
        match &mut self.state {
            State::Alive { .. } => {
                let child = self.spawned.child;
                child.signal(Signal::TERM);
                // A stopped process handles SIGTERM only after it has been continued.
                child.signal(Signal::CONT);
                awaiting_sigkill.push_back((sys::now() + GRACE_PERIOD, child));
                self.state = State::Terminating { ending };
            }
            State::Terminating { .. } => {}
            State::Exited(exited) => {
                if let Ending::Exited(status) = exited.ending {
                    exited.ending = ending(status);
                }
            }
        }
    }
}

impl Exited {
    /// Closes `stdout` if leaky should no longer wait for output from the job's background
    /// processes. The wait ends when the pipe has been quiet until `quiet_at`, or at `cut_off_at`
    /// at the latest. If leaky terminated the try, there is no wait.
    fn close_if_due(&mut self, stdout: &mut OutputPipe, now: Time) {
        let Ending::Exited(status) = self.ending else { return stdout.close() };
        if now >= self.quiet_at && !stdout.is_readable() {
            stdout.close();
        } else if now >= self.cut_off_at && stdout.is_open() {
            stdout.close();
            self.ending = Ending::OutputCutOff(status);
        }
    }
}

impl AliveCount {
    fn add(&mut self, key: Key) {
        self.total += 1;
        *self.by_key.entry(key).or_default() += 1;
    }

    fn remove(&mut self, key: Key) {
        self.total -= 1;
        if let Entry::Occupied(mut count) = self.by_key.entry(key) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
