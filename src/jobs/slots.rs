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

/// leaky reserves file descriptors for `-j` tries plus this many *lingering* tries. A try lingers
/// if its process has exited but a background process still holds its stdout open.
const MOST_LINGERING: u64 = 1024;
/// An ended try normally keeps its slot until its output has been written. Up to this many ended
/// tries may free their slots early, so that short jobs need not wait for the results thread.
const SPARE_RESULTS: u64 = 4;
/// The estimated memory of a running try in bytes, without its records and its output.
const TRY_MEMORY: u64 = 1 << 10;
/// If the system lacks the resources to start a process, leaky runs fewer jobs at once for this
/// long.
const SHORTAGE_DURATION: Duration = Duration::from_secs(5);

pub struct Slots {
    slots: usize,
    slots_per_key: Option<NonZeroUsize>,
    /// How many ended tries may free their slots before their output is written: [`SPARE_RESULTS`],
    /// or 0 with `-j1` or `--done`.
    spare_results: u64,
    /// Counts the tries that have started and whose results have not been written yet.
    tries: Pool,
    /// The most tries that can exist at once within the system's limit on open files.
    most_tries: u64,
    has_noted_file_limit: bool,
    shortage: Option<Shortage>,
    /// Counts the memory of running tries and of jobs that wait for a retry. With `--keep-order`,
    /// it also counts a small entry for each result that is held back.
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
    /// Creates the slots, and raises the process's limit on open files so that all slots can be
    /// used.
    pub fn new(
        settings: &JobSettings,
        processes: &mut Processes,
        tries: Pool,
        memory: Pool,
    ) -> Self {
        // In two cases, a try must keep its slot until its result is written. With `-j1`, the next
        // job's stderr must not come before leaky's message about this try. With `--done`, a `kill
        // -9` should leave few finished jobs unlisted, because a resumed run repeats them.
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

    /// Returns whether another try may start. Prints a one-time notice if a slot is free but the
    /// limit on open files prevents the start.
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

    /// Reserves a slot and memory for a new try of `job`. Dropping the result releases both.
    pub fn claim(&self, job: &Job) -> Claims {
        let segment = job.segment();
        let copies = self.record_copies * segment.size().bytes;
        Claims {
            _try: self.tries.claim(1),
            _memory: self.memory.claim(self.memory_per_try + segment.memory() + copies),
        }
    }

    /// Temporarily limits the number of tries to three quarters of `running`, because the system
    /// could not start another process. The spare quarter leaves room for the jobs' own child
    /// processes.
    pub fn note_shortage(
        &mut self,
        running: u64,
        error: &io::Error,
        outbox: &mut Outbox,
        now: Time,
    ) {
        let most_tries = (running * 3 / 4).max(1);
        if self.shortage.replace(Shortage { most_tries, until: now + SHORTAGE_DURATION }).is_none()
        {
            outbox.notice(format!(
                "cannot start more jobs: {error}; running {most_tries} at once for now"
            ));
        }
    }
}
