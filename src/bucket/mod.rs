//! The bucket: a bounded channel from the reader to the writer, and one lock over their shared state.
//!
//! ```text
//!          Inlet::send                                  Bucket::take
//! reader --> overflow.rs ---> channel of segments ---> turns.rs --> writer
//!                |                                     |     ^
//!                v                               parks v     |
//!             evict.rs <---- lanes.rs: a level and a queue for each key
//! ```
//!
//! Terms used throughout this module:
//!
//! - A *lane* holds everything that is known about one key. A run without keys has one lane.
//! - A *paced* record is an ordinary one, which needs a turn and may be dropped. An *exempt* record
//!   (a `--pass` match or a CSV header) needs no turn and is never dropped.
//! - A *retry* is a record that the outlet has put back for another try. It needs a turn, but is
//!   never dropped, and does not count in the level.
//! - A record waits in the channel until it leaves, or until it is *parked*: moved to the queue of
//!   its lane, so that other keys can pass it or so that it can be evicted.
//! - A key's *level* is the total size of its paced records, in the channel and in its queue.
//! - A *turn* is the records that the outlet is given at one time.
//!
//! The lock is never held across I/O, and nothing in this module sleeps. The reader and the writer
//! are told when to call again, and are woken if they should call sooner.

mod account;
mod budget;
mod evict;
mod gaps;
mod key_rates;
mod keys;
mod lanes;
mod local_limit;
mod overflow;
mod queue;
mod room;
mod settings;
mod state;
#[cfg(test)]
mod tests;
mod turns;

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::Sender;

pub use self::gaps::Gaps;
pub use self::key_rates::KeyRate;
pub use self::local_limit::LocalLimit;
pub use self::room::Room;
pub use self::settings::{BucketSettings, Capacity, Overflow};
use self::state::{Message, State};
pub use self::turns::{CONSUMER_GRACE, NextTurn, Portion, Turn};
use crate::exit::Exit;
use crate::input::{Gap, Key, Role, Segment};
use crate::pace::{Limit, Rate, Reply, Time};
use crate::wake::Clock;

/// The number of messages that the channel holds. A message is the records of one read. The channel
/// fills before `--capacity` is reached only if the input comes in many small reads.
const CHANNEL_SIZE: usize = 1024;
/// The number of messages that the channel holds if the run has keys and uses `--overflow block`.
/// The writer then moves records to per-key queues as fast as they come, so a longer channel would
/// only cause CPU cache misses.
const SHORT_CHANNEL_SIZE: usize = 8;

/// The writer's end of the bucket, which the main thread also uses to stop a run.
pub struct Bucket {
    state: Mutex<State>,
    clock: Clock,
    wakers: Wakers,
}

/// The handles by which the bucket interrupts the sleep of each thread.
pub struct Wakers {
    pub reader: Waker,
    pub writer: Waker,
}

/// The reader's end of the bucket.
pub struct Inlet {
    bucket: Arc<Bucket>,
    sender: Sender<Message>,
    /// Whether `send` blocks when the channel is full. Otherwise `send` makes room by moving the
    /// oldest message to the queues of its lanes.
    blocks_when_full: bool,
}

/// The records that [`Inlet::send`] hands back to the reader.
#[derive(Default)]
pub struct Rejected {
    /// Records that the overflow mode has dropped.
    pub dropped: Vec<Segment>,
    /// Records that the reader must send again once [`Inlet::room`] allows it.
    pub deferred: Vec<Segment>,
}

/// Whether the bucket has anything for the writer.
#[derive(Debug, PartialEq, Eq)]
pub enum Contents {
    Records,
    /// The bucket is empty. The writer will be woken when a record arrives.
    Nothing,
    /// The bucket is empty, and the input has ended.
    Ended,
    Stopped,
}

/// How full the bucket is and has been, for the progress line and the stats.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Occupancy {
    /// The largest number of records that any one key has had waiting. Records beyond the key's
    /// capacity are not counted.
    pub peak_level: u64,
    /// Whether any record has found the bucket full.
    pub was_full: bool,
    /// How full the bucket is now, from 0 to 1.
    pub fill: f64,
}

impl Inlet {
    pub fn clock(&self) -> &Clock {
        &self.bucket.clock
    }

    pub fn now(&self) -> Time {
        self.bucket.clock.now()
    }

    /// Returns whether the reader may send more. The reader calls this before each `send`.
    pub fn room(&self) -> Room {
        let mut state = self.bucket.lock();
        let room = state.room_to_send(self.now());
        state.threads.reader_is_asleep = room == Room::Later(None);
        let retry_at = if let Room::Later(at) = room { at } else { None };
        let has_changed = mem::replace(&mut state.threads.reader_retries_at, retry_at) != retry_at;
        drop(state);
        if has_changed {
            // The reader has started, extended or ended a wait for room in the key table. Wake the
            // writer, because the writer checks that wait against `--max-wait`.
            self.bucket.wakers.writer.wake_by_ref();
        }
        room
    }

    /// Offers the segments of one read to the bucket, and returns the records that it does not keep.
    /// Fails if the bucket overflows under `Overflow::Fail`.
    pub fn send(&self, read: Vec<Segment>) -> Result<Rejected> {
        if read.is_empty() {
            return Ok(Rejected::default());
        }
        let mut state = self.bucket.lock();
        if state.threads.is_stopped {
            state.unsent.unadmitted.extend(read);
            return Ok(Rejected::default());
        }
        let (now, insertions_before) = (self.now(), state.lanes.insertions);
        let admission = state.admit(read, now);
        // Wake the writer if a record may now leave before the writer's sleep ends. That can happen
        // if a lane has a new deadline, or if eviction has put a cheaper record first in its lane.
        let mut writer_needs_wakeup = state.lanes.insertions != insertions_before
            || state.settings.eviction_changes_deadline();
        if !admission.admitted.is_empty() {
            if !self.blocks_when_full && self.sender.is_full() {
                state.park_message(now);
            }
            // Release the lock before sending. A send blocks while the channel is full, and the
            // writer needs the lock to take a message out.
            drop(state);
            self.sender.send(admission.admitted).expect("the bucket keeps the receiver");
            state = self.bucket.lock();
            writer_needs_wakeup |= state.channel_may_go_first();
        }
        let wakes_writer = writer_needs_wakeup && mem::take(&mut state.threads.writer_is_asleep);
        drop(state);
        if wakes_writer {
            self.bucket.wakers.writer.wake_by_ref();
        }
        if !admission.overflowed.is_empty() {
            self.keep_unsent(admission.overflowed);
            return Err(Exit::OverLimit
                .because("the bucket overflowed, so no more is read (--overflow fail)"));
        }
        Ok(Rejected { dropped: admission.dropped, deferred: admission.deferred })
    }

    /// Marks the keys of `segments` as seen, so that their `--key-rate` options are not reported as
    /// unused. Only records that may never reach [`Self::send`] need this call.
    pub fn note_keys(&self, segments: &[Segment]) {
        let rates = &mut self.bucket.lock().lanes.table.rates;
        for segment in segments {
            rates.note_key(segment.key);
        }
    }

    /// Makes [`Self::room`] tell the reader to wait until the bucket is empty. This call itself
    /// does not block.
    pub fn block_until_empty(&self) {
        self.bucket.lock().backpressure.needs_empty_bucket = true;
    }

    /// Stores records that were read and will not be sent, for [`Bucket::take_unsent`] to return.
    pub fn keep_unsent(&self, segments: impl IntoIterator<Item = Segment>) {
        self.bucket.lock().unsent.unadmitted.extend(segments);
    }

    /// Tells the writer that no more records will arrive.
    pub fn close(self) {
        self.bucket.lock().threads.is_closed = true;
        self.bucket.wakers.writer.wake_by_ref();
    }
}

impl Bucket {
    /// Creates an empty bucket, and returns the reader's end and the writer's end.
    pub fn new(
        settings: BucketSettings,
        limit: Box<dyn Limit>,
        gaps: Option<Gaps>,
        clock: Clock,
        wakers: Wakers,
    ) -> (Inlet, Arc<Self>) {
        // On a virtual clock one thread is both reader and writer, so a blocking send would deadlock.
        let blocks_when_full = settings.lets_channel_block() && matches!(clock, Clock::Real);
        let is_short = blocks_when_full && settings.has_keys();
        let size = if is_short { SHORT_CHANNEL_SIZE } else { CHANNEL_SIZE };
        let (sender, receiver) = crossbeam_channel::bounded(size);
        let state = Mutex::new(State::new(settings, receiver, limit, gaps));
        let bucket = Arc::new(Self { state, clock, wakers });
        (Inlet { bucket: bucket.clone(), sender, blocks_when_full }, bucket)
    }

    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// Returns whether the bucket has records. If it has none, the writer is marked as asleep, so
    /// that the next record to arrive wakes it.
    pub fn contents(&self) -> Result<Contents> {
        let mut state = self.lock();
        if state.threads.is_stopped {
            return Ok(Contents::Stopped);
        } else if !state.lanes.is_empty() {
            return Ok(Contents::Records);
        }
        state.overall.limit.idle()?;
        state.threads.writer_is_asleep = true;
        Ok(if state.threads.is_closed { Contents::Ended } else { Contents::Nothing })
    }

    /// Takes the records that may leave now, or returns how long to wait for them.
    ///
    /// If the outlet takes one record per turn, the callback `accepts` can decline a record. That
    /// record's key is then skipped until [`Self::reconsider`] is called, and the other keys go
    /// ahead.
    pub fn take(&self, portion: Portion, accepts: &dyn Fn(&Segment) -> bool) -> Result<NextTurn> {
        let mut state = self.lock();
        let now = self.clock.now();
        if state.threads.is_stopped {
            return Ok(NextTurn::Wait { until: Some(now), obstacle: None });
        }
        let next = state.take(portion, accepts, now)?;
        state.threads.writer_is_asleep = matches!(next, NextTurn::Wait { .. });
        if state.threads.reader_is_asleep && state.has_drained() {
            state.threads.reader_is_asleep = false;
            drop(state);
            self.wakers.reader.wake_by_ref();
        }
        Ok(next)
    }

    /// Finishes a turn. `late` is how long after `turn.at` the write completed. Any records that
    /// are still in the turn are kept as unsent.
    pub fn finish(&self, turn: Turn, late: Duration) {
        self.lock().finish(turn, late);
    }

    /// Notes that the outlet is not ready for a turn; the writer calls this instead of
    /// [`Self::take`]. Returns an estimate of when the next record would leave if the outlet were
    /// ready.
    pub fn note_outlet_not_ready(&self) -> Result<Option<Time>> {
        let mut state = self.lock();
        let now = self.clock.now();
        state.outlet.ready_since = None;
        state.threads.writer_is_asleep = true;
        state.overall.limit.idle()?;
        while state.channel_may_go_first() && state.park_message(now) {}
        let Some((key_due, _)) = state.lanes.by_deadline().next() else { return Ok(None) };
        let interval = state.overall.limit.pacer().rate().time_for(1);
        let overall_due = state.overall.last_charged.map_or(now, |at| at + interval);
        Ok(Some(key_due.max(overall_due).max(now)))
    }

    /// Makes the next record wait one full interval from now. The writer calls this when a slow
    /// consumer has finally emptied the pipe. Without the wait, the consumer would get the next
    /// record right after the previous one.
    pub fn skip_interval(&self) {
        let state = &mut *self.lock();
        let now = self.clock.now();
        state.outlet.ready_since = Some(now);
        state.overall.limit.skip_interval(now);
        for (_, id) in state.outlet.recent_charges.drain(..) {
            if let Some((account, pacer)) = state.lanes.table.account_mut(id) {
                account.skip_interval(pacer, now);
            }
        }
    }

    /// Queues a record for another try, ahead of the waiting records of its key. This does not wake
    /// the writer, so only the writer's thread may call it.
    pub fn put_back(&self, mut record: Segment) {
        let mut state = self.lock();
        record.role = Role::Retry;
        record.arrived = self.clock.now();
        record.lane = state.lanes.table.find_or_add(record.key);
        state.lanes.add_to_totals(&record);
        state.lanes.park(record, self.clock.now());
    }

    /// Returns whether the bucket holds a record of `key` that is waiting for its first try.
    pub fn has_waiting(&self, key: Key) -> bool {
        let table = &self.lock().lanes.table;
        table.find(key).is_some_and(|id| !table[id].level.is_zero())
    }

    /// Lets [`Self::take`] offer again the records that the outlet has declined. This does not wake
    /// the writer, so only the writer's thread may call it.
    pub fn reconsider(&self) {
        let mut state = self.lock();
        for id in mem::take(&mut state.outlet.declined) {
            state.lanes.reschedule(id, self.clock.now());
        }
    }

    /// Tells `--adapt` how the server replied to a try. `key` is the key of the try's record, and
    /// `started` is when the try started. Returns the newly adapted rate if this reply ends the
    /// pause that an earlier refusal began.
    pub fn record_outcome(&self, key: Key, reply: Reply, started: Time) -> Option<Rate> {
        let state = &mut *self.lock();
        let now = self.clock.now();
        if !state.settings.has_keys() {
            let has_resumed = state.overall.limit.record_outcome(reply, started, now);
            return has_resumed.then(|| state.overall.limit.pacer().rate());
        }
        let id = state.lanes.table.find_or_add(key);
        let (account, pacer) = state.lanes.table.account_mut(id)?;
        let has_resumed = account.record_outcome(pacer, reply, started, now);
        let rate = account.adapted(pacer).unwrap_or(*pacer).rate();
        state.lanes.reschedule(id, now);
        has_resumed.then_some(rate)
    }

    /// Under `--adapt`, lets no try of `key` start before `until`. Each call replaces the key's
    /// previous `until`, so a time in the past cancels the wait.
    pub fn defer(&self, key: Key, until: Time) {
        let state = &mut *self.lock();
        let now = self.clock.now();
        if !state.settings.has_keys() {
            return state.overall.limit.defer(until, now);
        }
        let id = state.lanes.table.find_or_add(key);
        if let Some((account, _)) = state.lanes.table.account_mut(id) {
            account.defer(until, now);
            state.lanes.reschedule(id, now);
        }
    }

    /// Returns the earliest time at which the full key table may have room for a new key. Returns
    /// `None` unless the reader is waiting for such room.
    pub fn next_room_for_key(&self) -> Option<Time> {
        self.lock().threads.reader_retries_at
    }

    /// Returns the overall rate in force, which `ctl rate` and `--adapt` can change.
    pub fn overall_rate(&self) -> Rate {
        self.lock().overall.limit.pacer().rate()
    }

    /// Returns the keys of the `--key-rate` options that have not appeared in the input.
    pub fn unused_key_rates(&self) -> Vec<Box<[u8]>> {
        let state = self.lock();
        let keys = state.settings.key_rates.iter().map(|option| &option.key);
        keys.filter(|key| state.lanes.table.rates.is_unused(Key::of(key))).cloned().collect()
    }

    pub fn occupancy(&self) -> Occupancy {
        let state = self.lock();
        let share = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
        let mut fill = share(state.lanes.memory(), state.max_memory);
        if !state.settings.has_keys() {
            let (level, capacity) = (state.lanes.level, state.default_capacity().limit);
            fill = fill.max(share(level.records, capacity.records));
            fill = fill.max(share(level.bytes, capacity.bytes));
        }
        let peaks = &state.peaks;
        Occupancy { peak_level: peaks.level, was_full: peaks.was_full, fill: fill.min(1.0) }
    }

    /// Stops the bucket: no more turns are given, and both threads are woken so that they can end.
    pub fn stop(&self) {
        let mut state = self.lock();
        state.threads.is_stopped = true;
        // Take one message out of the channel, in case the reader is blocked because the channel is
        // full.
        state.park_message(self.clock.now());
        drop(state);
        self.wakers.reader.wake_by_ref();
        self.wakers.writer.wake_by_ref();
    }

    pub fn is_stopped(&self) -> bool {
        self.lock().threads.is_stopped
    }

    /// Returns whether the writer has taken a turn and not finished it, so that the turn's records
    /// may still be sent.
    pub fn writer_has_records(&self) -> bool {
        self.lock().threads.writer_has_records
    }

    /// Empties a stopped bucket, and returns its exempt records so that they can still be written.
    /// The other records are kept as unsent. The caller must call [`Self::finish`] afterwards.
    pub fn take_exempt(&self) -> VecDeque<Segment> {
        let state = &mut *self.lock();
        let mut exempt = VecDeque::new();
        for mut segment in state.lanes.drain().chain(state.channel.try_iter().flatten()) {
            if segment.role == Role::Exempt {
                exempt.push_back(segment);
                continue;
            }
            if let Some(gaps) = &mut state.gaps {
                gaps.reopen(&mut segment);
            }
            state.unsent.unwritten.push_back(segment);
        }
        state.threads.writer_has_records = true;
        exempt
    }

    /// Removes and returns the gaps that belong at the end of the output. These count the records
    /// that were dropped after the last sent record of their key.
    pub fn take_gaps(&self) -> Vec<Gap> {
        self.lock().gaps.as_mut().map(Gaps::take_open).unwrap_or_default()
    }

    /// Empties a stopped bucket, and returns all records that were read and neither sent nor
    /// dropped. The records of each key come in the order of the input.
    pub fn take_unsent(&self) -> impl Iterator<Item = Segment> + use<> {
        let mut state = self.lock();
        let unsent = mem::take(&mut state.unsent);
        let in_channel: Vec<Message> = state.channel.try_iter().collect();
        let in_bucket = state.lanes.drain().chain(in_channel.into_iter().flatten());
        unsent.unwritten.into_iter().chain(in_bucket).chain(unsent.unadmitted)
    }

    /// Takes the overall limit out of the bucket, so that the caller can drop it without holding
    /// the bucket's lock. Dropping a named bucket's limit returns its leases to the store, which
    /// can block. A placeholder limit stays in the bucket.
    pub fn take_limit(&self) -> Box<dyn Limit> {
        let state = &mut *self.lock();
        mem::replace(&mut state.overall.limit, Box::new(LocalLimit::new(&state.settings)))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }
}
