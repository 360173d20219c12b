//! The processes of the running jobs: starts them, moves their input and output, times them out
//! and reaps them. One thread owns all of this, and it sleeps only in [`Processes::wait`].

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use super::Jobs;
use super::command::CommandLine;
use super::job::{Claims, End, Job, Stop, Try};
use super::pipes::{Feed, Flow, Piping, StdStream, Tap};
use super::results::Outbox;
use crate::input::Key;
use crate::pace::Time;
use crate::sys::{self, Child, Launch, Poller, Reaper, Signal, Spawner, Status};

/// The environment variables that leaky sets for a job.
const TRY: &str = "LEAKY_TRY";
const DROPPED: &str = "LEAKY_DROPPED";
/// The time between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(1);
/// When a process has ended and something else still holds its stdout, such as a `tee`, that is
/// read until it has been quiet for this long, or for the longer time in all.
const QUIET: Duration = Duration::from_secs(1);
const LONGEST_LINGER: Duration = Duration::from_secs(10);
/// What a pipe holds by default.
const READ_SIZE: usize = 64 << 10;
/// A pipe's token is three times the id of its process, plus its descriptor there. Ids start at 1.
const CHILD_ENDED: usize = 0;

pub struct Processes {
    jobs: Arc<Jobs>,
    poller: Poller,
    reaper: Reaper,
    spawner: Spawner,
    pub piping: Piping,
    no_input: File,
    buffer: Vec<u8>,
    last_id: usize,
    by_id: HashMap<usize, Process>,
    /// The ids of those that have not been reaped.
    alive: HashMap<Child, usize>,
    alive_by_key: HashMap<Key, usize>,
    /// Those that have, and whose stdout may still be open.
    exited: BTreeMap<usize, Exited>,
    /// The tokens of the pipes that may have more to read. An event comes only for new data.
    readable: VecDeque<usize>,
    /// Whether any of them can be read without waiting for leaky's own stdout or stderr.
    is_flowing: bool,
    /// When each try runs out of time. All have the same `--timeout`, so the first is the soonest.
    deadlines: BTreeMap<usize, Time>,
    /// The groups that have had SIGTERM, and when each is due its SIGKILL.
    doomed: VecDeque<(Time, Child)>,
}

struct Process {
    job: Job,
    claims: Claims,
    child: Child,
    started_at: Time,
    /// For how long Ctrl-Z has stopped it.
    suspended: Duration,
    stop: Option<Stop>,
    stdin: Option<Feed>,
    stdout: Tap,
    stderr: Tap,
}

struct Exited {
    status: Status,
    duration: Duration,
    quiet_at: Time,
    cut_off_at: Time,
}

impl Processes {
    /// Call this on the main thread, once signals are caught and before other threads start.
    pub fn new(poller: Poller, piping: Piping, jobs: Arc<Jobs>) -> io::Result<Self> {
        let reaper = Reaper::new()?;
        poller.watch_input(&reaper, CHILD_ENDED)?;
        Ok(Self {
            poller,
            reaper,
            spawner: Spawner::new(&[TRY, DROPPED]),
            piping,
            jobs,
            no_input: File::open("/dev/null")?,
            buffer: vec![0; READ_SIZE],
            last_id: 0,
            by_id: HashMap::new(),
            alive: HashMap::new(),
            alive_by_key: HashMap::new(),
            exited: BTreeMap::new(),
            readable: VecDeque::new(),
            is_flowing: false,
            deadlines: BTreeMap::new(),
            doomed: VecDeque::new(),
        })
    }

    /// Raises the limit on open files for so many tries at once. Returns how many it allows.
    pub fn allow(&mut self, tries: u64) -> u64 {
        let each = self.piping.files_per_job();
        let files = self.spawner.allow_files(tries.saturating_mul(each));
        files.checked_div(each).unwrap_or(tries).clamp(1, tries)
    }

    /// The tries whose process has ended, and whose output is still being collected.
    pub fn lingering(&self) -> u64 {
        self.exited.len() as u64
    }

    pub fn alive(&self) -> usize {
        self.alive.len()
    }

    pub fn alive_of(&self, key: Key) -> usize {
        self.alive_by_key.get(&key).copied().unwrap_or(0)
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// Whether anything is left of the groups that have had SIGTERM. These are no children of
    /// ours, so no event tells of their end.
    pub fn has_leftovers(&self) -> bool {
        self.doomed.iter().any(|(_, child)| child.group_exists())
    }

    /// Gives the job back if no process could be started.
    pub fn start(
        &mut self,
        job: Job,
        claims: Claims,
        line: &CommandLine,
    ) -> Result<(), Box<(Job, io::Error)>> {
        if self.last_id == 0 {
            self.reaper.attach();
        }
        self.last_id += 1;
        let started_at = sys::now();
        let (child, stdin, stdout, stderr) = match self.spawn(&job, line) {
            Ok(spawned) => spawned,
            Err(error) => return Err((job, error).into()),
        };
        if let Some(timeout) = self.jobs.settings.timeout {
            self.deadlines.insert(self.last_id, sys::now() + timeout);
        }
        self.alive.insert(child, self.last_id);
        *self.alive_by_key.entry(job.0.key).or_default() += 1;
        let (suspended, stop) = (Duration::ZERO, None);
        let process =
            Process { job, claims, child, started_at, suspended, stop, stdin, stdout, stderr };
        self.by_id.insert(self.last_id, process);
        Ok(())
    }

    /// Sleeps until something happens, or `until` then, and deals with what has.
    /// Returns the tries that are over.
    pub fn wait(&mut self, until: Option<Time>, outbox: &mut Outbox) -> Vec<Try> {
        let wake_at = if self.is_flowing { Some(Time::LONG_AGO) } else { self.next_alarm() };
        let mut has_ended = false;
        for token in self.poller.wait(Time::sooner(until, wake_at)) {
            has_ended |= token == CHILD_ENDED;
            let Some(process) = self.by_id.get_mut(&(token / 3)) else { continue };
            if token % 3 == 0 {
                process.stdin.take_if(Feed::advance);
            } else if process.tap(token).note_event() {
                self.readable.push_back(token);
            }
        }
        self.read_each(until.unwrap_or(Time::NEVER), outbox);
        // A job that has ended in time must not be timed out because we were slow to look.
        let now = sys::now();
        if has_ended || self.deadlines.first_key_value().is_some_and(|(_, &at)| at <= now) {
            for (child, status) in self.reaper.reap() {
                self.note_exit(child, status, outbox);
            }
        }
        self.enforce_deadlines(now);
        self.take_ended(now, outbox)
    }

    /// Sends SIGTERM to every job, and gives up on the output that others still hold.
    pub fn terminate_all(&mut self) {
        for id in self.by_id.keys().copied().collect::<Vec<_>>() {
            if !self.exited.contains_key(&id) || self.by_id[&id].stdout.is_open() {
                self.terminate(id, Stop::EndOfRun);
            }
        }
        // No event will come for those that had exited.
        self.poller.waker().wake();
    }

    /// Stops all jobs for as long as `pause` takes, and gives them that time back.
    pub fn suspend(&mut self, pause: impl FnOnce()) {
        // A job could catch or ignore SIGTSTP.
        for child in self.alive.keys() {
            child.signal(Signal::STOP);
        }
        let stopped_at = sys::now();
        pause();
        let paused = sys::now().since(stopped_at);
        for process in self.by_id.values_mut() {
            process.suspended += paused;
        }
        let lingers =
            self.exited.values_mut().flat_map(|it| [&mut it.quiet_at, &mut it.cut_off_at]);
        let kills = self.doomed.iter_mut().map(|(at, _)| at);
        for at in self.deadlines.values_mut().chain(kills).chain(lingers) {
            *at = *at + paused;
        }
        for child in self.alive.keys() {
            child.signal(Signal::CONT);
        }
    }

    fn spawn(&self, job: &Job, line: &CommandLine) -> io::Result<(Child, Option<Feed>, Tap, Tap)> {
        let token = self.last_id * 3;
        let tap = |stream, passing, tag: &Option<_>| {
            let token = token + stream as usize;
            Tap::open(stream, passing, tag.clone(), &self.jobs.output_memory, &self.poller, token)
        };
        let (stdout, job_stdout) = tap(StdStream::Stdout, self.piping.stdout, &line.stdout_tag)?;
        let (stderr, job_stderr) = tap(StdStream::Stderr, self.piping.stderr, &line.stderr_tag)?;
        let (stdin, job_stdin) = match self.piping.stdin {
            true => Feed::open(job.input(), &self.poller, token)?,
            false => (None, None),
        };
        let streams = [
            job_stdin.as_ref().map_or(self.no_input.as_fd(), AsFd::as_fd),
            job_stdout.as_ref().map_or(sys::stdout(), AsFd::as_fd),
            job_stderr.as_ref().map_or(sys::stderr(), AsFd::as_fd),
        ];
        let (tries, dropped) = (job.history().tries, job.0.gap().map_or(0, |gap| gap.count));
        let variables = format!("{TRY}={tries}\0{DROPPED}={dropped}\0");
        let variables = variables.as_bytes();
        let launch =
            Launch { program: &line.program, arguments: &line.arguments, variables, streams };
        Ok((self.spawner.spawn(&launch)?, stdin, stdout, stderr))
    }

    fn next_alarm(&self) -> Option<Time> {
        let lingering = self.exited.iter().filter(|(id, _)| self.by_id[id].stdout.is_open());
        let lingers = lingering.map(|(_, exited)| exited.quiet_at.min(exited.cut_off_at));
        let timeout = self.deadlines.first_key_value().map(|(_, &at)| at);
        lingers.chain(timeout).chain(self.doomed.front().map(|&(at, _)| at)).min()
    }

    /// Reads once from each pipe in turn, so that a job that floods holds up no other, nor a start
    /// that is due at `until`.
    fn read_each(&mut self, until: Time, outbox: &mut Outbox) {
        let mut held = Vec::new();
        for _ in 0..self.readable.len() {
            let token = self.readable.pop_front().expect("they were counted");
            let Some(process) = self.by_id.get_mut(&(token / 3)) else { continue };
            let tap = process.tap(token);
            let flow = tap.pump(&mut self.buffer, outbox);
            if tap.stream == StdStream::Stdout
                && let Some(exited) = self.exited.get_mut(&(token / 3))
            {
                exited.quiet_at = sys::now() + QUIET;
                if flow == Flow::Held {
                    exited.cut_off_at = sys::now() + LONGEST_LINGER;
                }
            }
            match flow {
                Flow::Data => self.readable.push_back(token),
                Flow::Held => held.push(token),
                Flow::Dry => {}
                Flow::Lost => self.terminate(token / 3, Stop::OutputLost),
            }
            if flow != Flow::Held && sys::now() >= until {
                break;
            }
        }
        self.is_flowing = !self.readable.is_empty();
        for token in held.into_iter().rev() {
            self.readable.push_front(token);
        }
    }

    fn note_exit(&mut self, child: Child, status: Status, outbox: &mut Outbox) {
        // It may be no job, such as a child that a shell started before it became leaky.
        let Some(id) = self.alive.remove(&child) else { return };
        let process = self.by_id.get_mut(&id).expect("it has not been taken");
        self.deadlines.remove(&id);
        if let Entry::Occupied(mut count) = self.alive_by_key.entry(process.job.0.key) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        process.stdin = None;
        // This nearly always finds the end of the pipe, so that the try keeps its slot.
        if process.stdout.drain(&mut self.buffer, outbox) == Flow::Lost {
            process.stop = Some(Stop::OutputLost);
        }
        if process.stop.is_some() && !child.group_exists() {
            self.doomed.retain(|&(_, doomed)| doomed != child);
        }
        let now = sys::now();
        let duration = now.since(process.started_at).saturating_sub(process.suspended);
        let (quiet_at, cut_off_at) = (now + QUIET, now + LONGEST_LINGER);
        self.exited.insert(id, Exited { status, duration, quiet_at, cut_off_at });
    }

    fn enforce_deadlines(&mut self, now: Time) {
        while let Some(late) = self.deadlines.first_entry().filter(|first| *first.get() <= now) {
            let (id, _) = late.remove_entry();
            self.terminate(id, Stop::Timeout);
        }
        while let Some(&(_, child)) = self.doomed.front().filter(|(at, _)| *at <= now) {
            child.signal(Signal::KILL);
            self.doomed.pop_front();
        }
    }

    fn terminate(&mut self, id: usize, stop: Stop) {
        let process = self.by_id.get_mut(&id).expect("the caller has seen it");
        if process.stop.is_some() {
            return;
        }
        if !self.exited.contains_key(&id) {
            process.child.signal(Signal::TERM);
            // A stopped job acts on nothing until it runs again.
            process.child.signal(Signal::CONT);
            self.doomed.push_back((sys::now() + GRACE, process.child));
        }
        process.stop = Some(stop);
    }

    fn take_ended(&mut self, now: Time, outbox: &mut Outbox) -> Vec<Try> {
        let (mut over, mut keeps_successes) = (Vec::new(), false);
        for (&id, exited) in &self.exited {
            let Process { stdout, stop, .. } = self.by_id.get_mut(&id).expect("it is there");
            if stop.is_some() || (now >= exited.quiet_at && !stdout.is_readable()) {
                stdout.hang_up();
            } else if now >= exited.cut_off_at && stdout.is_open() {
                stdout.hang_up();
                *stop = Some(Stop::OutputCutOff);
            }
            if stdout.is_open() {
                // With one slot, results keep their order.
                keeps_successes = self.jobs.settings.slots == 1;
            } else if !keeps_successes || exited.status != Status::Exited(0) {
                over.push(id);
            }
        }
        over.into_iter().map(|id| self.close(id, outbox)).collect()
    }

    fn close(&mut self, id: usize, outbox: &mut Outbox) -> Try {
        let Exited { status, duration, .. } = self.exited.remove(&id).expect("it has exited");
        let mut process = self.by_id.remove(&id).expect("it has not been taken");
        // A child of the job may keep stderr open, so it is not read to its end.
        process.stderr.drain(&mut self.buffer, outbox);
        let (last_line, stderr) = process.stderr.into_parts();
        if !last_line.is_empty() {
            outbox.pass_on(StdStream::Stderr, last_line);
        }
        Try {
            job: process.job,
            claims: process.claims,
            started_at: process.started_at,
            duration,
            end: process.stop.map_or(End::Ran(status), |stop| End::Stopped(stop, status)),
            output: process.stdout.into_parts().0,
            stderr,
        }
    }
}

impl Process {
    fn tap(&mut self, token: usize) -> &mut Tap {
        if token % 3 == StdStream::Stdout as usize { &mut self.stdout } else { &mut self.stderr }
    }
}
