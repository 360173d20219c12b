//! Decides whether another try may start, given `-j` and the limits on files, processes and memory.
//!
//! A try holds one of the `-j` *slots* while its process runs, and again while its result waits to
//! be written. In between it may be *lingering*: the process has ended, but a background process
//! still holds its stdout open. A lingering try holds no slot.

use std::num::NonZeroUsize;
use std::time::Duration;
use std::{io, mem};

use super::job::Job;
use super::outbox::Outbox;
use super::pool::{Claims, Pool};
use super::processes::Processes;
use super::settings::JobSettings;
use crate::input::Key;
use crate::pace::Time;

/// The number of lingering tries for which file descriptors are reserved.
const MOST_LINGERING: u64 = 1024;
/// The number of unwritten results that hold no slot, where that is safe. This keeps short jobs
/// from waiting for the results thread.
const SPARE_RESULTS: u64 = 4;
/// The estimated memory of a running try in bytes, without its records and its output.
const TRY_MEMORY: u64 = 1 << 10;
/// How long fewer jobs are run after the system has refused to start a process.
const SHORTAGE: Duration = Duration::from_secs(5);

pub struct Slots {
    slots: usize,
    slots_per_key: Option<NonZeroUsize>,
    /// The number of unwritten results that hold no slot: `SPARE_RESULTS` or 0.
    spare_results: u64,
    /// Counts the tries that have started and whose results have not been written yet.
    tries: Pool,
    /// The maximum of `tries` that the limit on open files allows.
    most_tries: u64,
    has_noted_file_limit: bool,
    shortage: Option<Shortage>,
    /// Counts the memory of the tries, of the jobs that await a retry, and of the index of `-k`.
    memory: Pool,
    /// The bytes that each try uses, whatever the size of its records.
    memory_per_try: u64,
    /// How many extra copies of its records a try keeps: one for `--stdin`, and two for `--tag`.
    record_copies: u64,
}

/// A temporary limit on the number of tries, set when the system refuses to start a process.
struct Shortage {
    most_tries: u64,
    until: Time,
}

impl Slots {
    /// Also raises the limit on open files as far as the slots need.
    pub fn new(
        settings: &JobSettings,
        processes: &mut Processes,
        tries: Pool,
        memory: Pool,
    ) -> Self {
        // With one slot, messages must keep their order. With `--done`, each unwritten result is a
        // job that would run twice after `kill -9`.
        let may_spare = settings.slots > 1 && settings.done.is_none();
        let wanted_tries = (settings.slots as u64).saturating_add(MOST_LINGERING);
        Self {
            slots: settings.slots,
            slots_per_key: settings.slots_per_key,
            spare_results: if may_spare { SPARE_RESULTS } else { 0 },
            tries,
            most_tries: processes.raise_file_limit(wanted_tries),
            has_noted_file_limit: false,
            shortage: None,
            memory,
            memory_per_try: TRY_MEMORY + processes.piping.tail_memory(),
            record_copies: u64::from(settings.stdin) + 2 * u64::from(settings.command.has_tag()),
        }
    }

    /// Returns the number of tries that have started and whose results have not been written yet.
    pub fn tries(&self) -> u64 {
        self.tries.used()
    }

    pub fn is_out_of_memory(&self) -> bool {
        self.memory.is_used_up()
    }

    pub fn has_key_limit(&self) -> bool {
        self.slots_per_key.is_some()
    }

    /// Returns whether `--jobs-per-key` lets another job of `key` start.
    pub fn has_room_for_key(&self, key: Key, processes: &Processes) -> bool {
        self.slots_per_key.is_none_or(|most| processes.alive_with_key(key) < most.get())
    }

    /// Returns whether another try may start. The first time that only the limit on open files
    /// prevents a start, the user is told.
    pub fn has_room(&mut self, processes: &Processes, outbox: &mut Outbox, now: Time) -> bool {
        let tries = self.tries();
        let holding_slots = (tries - processes.lingering()).saturating_sub(self.spare_results);
        let has_slot = processes.alive() < self.slots && holding_slots < self.slots as u64;
        let has_files = tries < self.most_tries;
        if has_slot && !has_files && !mem::replace(&mut self.has_noted_file_limit, true) {
            outbox.notice(format!(
                "the limit on open files (ulimit -Hn) allows only {tries} jobs at once"
            ));
        }
        let is_short =
            self.shortage.as_ref().is_some_and(|it| tries >= it.most_tries && now < it.until);
        has_slot && has_files && !is_short
    }

    /// Counts a new try of `job` and its memory, until the returned claims are dropped.
    pub fn claim(&self, job: &Job) -> Claims {
        let segment = job.segment();
        let copies = self.record_copies * segment.size().bytes;
        Claims {
            _try: self.tries.claim(1),
            _memory: self.memory.claim(self.memory_per_try + segment.memory() + copies),
        }
    }

    /// Lowers the limit for a while, because the system refused a process while `running` tries
    /// were under way. The limit leaves a quarter free, for the processes that jobs start.
    pub fn note_shortage(
        &mut self,
        running: u64,
        error: &io::Error,
        outbox: &mut Outbox,
        now: Time,
    ) {
        let most_tries = (running * 3 / 4).max(1);
        if self.shortage.replace(Shortage { most_tries, until: now + SHORTAGE }).is_none() {
            outbox.notice(format!(
                "cannot start more jobs: {error}; running {most_tries} at once for now"
            ));
        }
    }
}
