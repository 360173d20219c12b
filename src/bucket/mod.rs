//! The bucket: a bounded channel from the reader to the writer, and one lock over what both need.
//!
//! ```text
//!            pour                                     take
//! reader --> overflow.rs --> channel of segments --> turns.rs --> writer
//!                 |                                  |    ^
//!                 | evicts                     parks |    |
//!                 +------> lanes.rs: for each key a level and a queue
//! ```
//!
//! Waiting records lie in the channel. They come out early only to be evicted, or to be *parked*
//! in the queue of their key. A key's *level* is the size of its paced records in either place.
//! A *turn* is one write, or the start of one job.
//!
//! The lock owns the levels and the limits. It is never held across I/O, and nothing here sleeps:
//! the reader and the writer are told when to come back, and woken if that changes.

mod gaps;
mod keys;
mod lanes;
mod limits;
mod overflow;
mod settings;
#[cfg(test)]
mod tests;
mod turns;

use std::collections::{LinkedList, VecDeque};
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};

pub use self::gaps::Gaps;
use self::lanes::Lanes;
pub use self::limits::LocalLimit;
use self::overflow::Backpressure;
pub use self::settings::{BucketSettings, Capacity, Overflow};
pub use self::turns::Portion;
use crate::exit::Exit;
use crate::input::{Gap, Key, LaneId, Role, Segment};
use crate::pace::{Limit, Obstacle, Rate, Reply, Time, Unit};
use crate::wake::Clock;

/// How long a record may lie unread in the output pipe before its consumer counts as behind.
pub const CONSUMER_GRACE: Duration = Duration::from_millis(10);

/// A slot of the channel holds one read. The level says what fits; the slots bound a trickle.
const SLOTS: usize = 1024;
/// With keys, the writer empties the channel as fast as it can, so more would only outgrow the cache.
const SLOTS_WHEN_BLOCKING_BY_KEY: usize = 8;

/// The segments of one read.
type Message = Vec<Segment>;

pub struct Bucket {
    state: Mutex<State>,
    /// Used only under the lock, so that taking a message and parking it are one step.
    receiver: Receiver<Message>,
    clock: Clock,
    wakers: Wakers,
}

pub struct Wakers {
    pub reader: Waker,
    pub writer: Waker,
}

/// The reader's end. Closing it is the end of the input.
pub struct Inlet {
    bucket: Arc<Bucket>,
    sender: Sender<Message>,
    /// What to do when the channel is full: wait, or else park its oldest message.
    waits_for_slot: bool,
}

struct State {
    settings: BucketSettings,
    /// The bound on `lanes.memory()`.
    most_memory: u64,
    limit: Box<dyn Limit>,
    lanes: Lanes,
    /// If records are to be told of the drops before them.
    gaps: Option<Gaps>,
    /// The most records of one key that have taken room at one time.
    peak_level: u64,
    was_full: bool,
    backpressure: Backpressure,
    /// The keys whose first record the outlet has declined.
    set_aside: Vec<LaneId>,
    /// The keys of the turns that the consumer may not have read yet, oldest first.
    recent: VecDeque<(Time, LaneId)>,
    /// How many of the last entries of `recent` belong to the turn in progress.
    keys_in_turn: usize,
    /// Since when some record has needed only the overall limit, without a break.
    overall_wanted_since: Option<Time>,
    last_charged: Option<Time>,
    /// `None` while it is not ready.
    outlet_ready_since: Option<Time>,
    /// For the end of a run that was stopped: what left the lanes unsent, and what never got in.
    unwritten: LinkedList<Segment>,
    unadmitted: Vec<Segment>,
    reader_is_asleep: bool,
    writer_is_asleep: bool,
    writer_has_records: bool,
    is_closed: bool,
    is_stopped: bool,
}

/// The records that the bucket did not keep.
#[derive(Default)]
pub struct Rejected {
    pub dropped: Vec<Segment>,
    /// Records that the reader has to send again once there is room.
    pub deferred: Vec<Segment>,
}

/// When the reader may read on.
#[derive(Debug, PartialEq, Eq)]
pub enum Room {
    Now,
    /// Ask again at that time, or after a wake-up.
    Later(Option<Time>),
    Stopped,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Contents {
    Records,
    /// The writer is woken when that changes.
    Nothing,
    /// Nothing, and the input has ended.
    Ended,
    Stopped,
}

/// What the writer does next.
pub enum Next {
    /// Give it to the outlet, and then to [`Bucket::finish`].
    Send(Turn),
    /// Come back at that time, or after a wake-up.
    Wait { until: Option<Time>, obstacle: Option<Obstacle> },
}

/// The records of one write, or of one job. The outlet removes those that it sends.
#[must_use = "a turn has to be finished, or its records are lost"]
pub struct Turn {
    pub at: Time,
    /// How many records it leaves waiting.
    pub level: u64,
    pub segments: Vec<Segment>,
}

impl Turn {
    /// One for what the outlet has to write of its own accord.
    pub fn empty(at: Time) -> Self {
        Self { at, level: 0, segments: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Occupancy {
    /// The most records of one key that have taken room at one time.
    pub peak_level: u64,
    /// Whether a record has ever found no room.
    pub was_full: bool,
    /// How full the bucket is, from 0 to 1.
    pub fill: f64,
}

impl Bucket {
    pub fn new(
        settings: BucketSettings,
        limit: Box<dyn Limit>,
        gaps: Option<Gaps>,
        clock: Clock,
        wakers: Wakers,
    ) -> (Inlet, Arc<Self>) {
        // On virtual time one thread plays both parts, and would wait for itself.
        let waits_for_slot = settings.lets_channel_block() && matches!(clock, Clock::Real);
        let is_short = waits_for_slot && settings.has_keys();
        let (sender, receiver) =
            crossbeam_channel::bounded(if is_short { SLOTS_WHEN_BLOCKING_BY_KEY } else { SLOTS });
        let state = State {
            most_memory: settings.most_memory(),
            lanes: Lanes::new(settings.per_key),
            settings,
            limit,
            gaps,
            peak_level: 0,
            was_full: false,
            backpressure: Backpressure::default(),
            set_aside: Vec::new(),
            recent: VecDeque::new(),
            keys_in_turn: 0,
            overall_wanted_since: None,
            last_charged: None,
            outlet_ready_since: Some(Time::LONG_AGO),
            unwritten: LinkedList::new(),
            unadmitted: Vec::new(),
            reader_is_asleep: false,
            writer_is_asleep: false,
            writer_has_records: false,
            is_closed: false,
            is_stopped: false,
        };
        let bucket = Arc::new(Self { state: Mutex::new(state), receiver, clock, wakers });
        (Inlet { bucket: bucket.clone(), sender, waits_for_slot }, bucket)
    }

    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// Whether the writer has anything to do. If not, it counts as asleep from now on.
    pub fn contents(&self) -> Result<Contents> {
        let mut state = self.lock();
        if state.is_stopped {
            return Ok(Contents::Stopped);
        } else if !state.lanes.is_empty() {
            return Ok(Contents::Records);
        }
        state.limit.idle()?;
        state.writer_is_asleep = true;
        Ok(if state.is_closed { Contents::Ended } else { Contents::Nothing })
    }

    /// Takes what may leave now. With [`Portion::OneRecord`], a key whose first record the outlet
    /// does not `accept` is set aside until [`Self::reconsider`], and delays no other.
    pub fn take(&self, portion: Portion, accepts: &dyn Fn(&Segment) -> bool) -> Result<Next> {
        let mut state = self.lock();
        let now = self.clock.now();
        if state.is_stopped {
            return Ok(Next::Wait { until: Some(now), obstacle: None });
        }
        let next = state.take(&self.receiver, portion, accepts, now)?;
        state.writer_is_asleep = matches!(next, Next::Wait { .. });
        if state.reader_is_asleep && state.has_drained() {
            state.reader_is_asleep = false;
            drop(state);
            self.wakers.reader.wake_by_ref();
        }
        Ok(next)
    }

    /// Ends a turn that left `late` by so much. What is still in it was not sent.
    pub fn finish(&self, turn: Turn, late: Duration) {
        self.lock().finish(turn, late);
    }

    /// Called in place of `take` while the outlet is not ready.
    /// Returns about when a record would leave if it were.
    pub fn note_outlet_not_ready(&self) -> Result<Option<Time>> {
        let mut state = self.lock();
        let now = self.clock.now();
        state.outlet_ready_since = None;
        state.writer_is_asleep = true;
        state.limit.idle()?;
        while state.wants_input() && self.park_message(&mut state) {}
        let Some((by_key, _)) = state.lanes.agenda().next() else { return Ok(None) };
        let interval = state.limit.pacer().rate().time_for(1);
        let overall = state.last_charged.map_or(now, |at| at + interval);
        Ok(Some(by_key.max(overall).max(now)))
    }

    /// Starts a fresh interval, as a slow consumer has only now read the last records.
    pub fn skip_interval(&self) {
        let state = &mut *self.lock();
        let now = self.clock.now();
        state.outlet_ready_since = Some(now);
        state.limit.skip_interval(now);
        if let Some(pacer) = &state.settings.per_key {
            for (_, id) in state.recent.drain(..) {
                state.lanes.table[id].account.skip_interval(pacer, now);
            }
        }
    }

    /// Takes a job's record back for another turn. It goes before those of its key that wait.
    /// This, like the next two, is for the writer's thread.
    pub fn put_back(&self, mut record: Segment) {
        let mut state = self.lock();
        record.role = Role::Retry;
        record.arrived = self.clock.now();
        record.lane = state.lanes.table.find_or_add(record.key);
        state.lanes.raise(&record);
        state.lanes.park(record, self.clock.now());
    }

    /// Whether a record of `key` that has had no turn is in the bucket.
    pub fn has_waiting(&self, key: Key) -> bool {
        let table = &self.lock().lanes.table;
        table.find(key).is_some_and(|id| !table[id].level.is_zero())
    }

    /// Offers the outlet the keys that it has declined once more.
    pub fn reconsider(&self) {
        let mut state = self.lock();
        for id in mem::take(&mut state.set_aside) {
            state.lanes.enlist(id, self.clock.now());
        }
    }

    /// Under `--adapt`, records how the try of `key` that `started` then ended.
    /// If that has ended a pause, returns the rate from now on.
    pub fn record_outcome(&self, key: Key, reply: Reply, started: Time) -> Option<Rate> {
        let state = &mut *self.lock();
        let now = self.clock.now();
        let Some(pacer) = &state.settings.per_key else {
            let has_resumed = state.limit.record_outcome(reply, started, now);
            return has_resumed.then(|| state.limit.pacer().rate());
        };
        let id = state.lanes.table.find_or_add(key);
        let account = &mut state.lanes.table[id].account;
        let has_resumed = account.record_outcome(pacer, reply, started, now);
        let rate = account.adapted(pacer).unwrap_or(*pacer).rate();
        state.lanes.enlist(id, now);
        has_resumed.then_some(rate)
    }

    /// Returns the overall rate in force, which `ctl rate` and `--adapt` can change.
    #[allow(dead_code)]
    pub fn overall_rate(&self) -> Rate {
        self.lock().limit.pacer().rate()
    }

    pub fn occupancy(&self) -> Occupancy {
        let state = self.lock();
        let share = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
        let mut fill = share(state.lanes.memory(), state.most_memory);
        if !state.settings.has_keys() {
            let (level, capacity) = (state.lanes.level, state.usual_capacity().limit);
            fill = fill.max(share(level.records, capacity.records));
            fill = fill.max(share(level.bytes, capacity.bytes));
        }
        Occupancy { peak_level: state.peak_level, was_full: state.was_full, fill: fill.min(1.0) }
    }

    /// From now on no more turns are given, and nobody waits.
    pub fn stop(&self) {
        let mut state = self.lock();
        state.is_stopped = true;
        // The reader may be blocked on the channel.
        self.park_message(&mut state);
        drop(state);
        self.wakers.reader.wake_by_ref();
        self.wakers.writer.wake_by_ref();
    }

    pub fn is_stopped(&self) -> bool {
        self.lock().is_stopped
    }

    /// Whether a turn has been taken and not finished, so that its records may yet be sent.
    pub fn writer_has_records(&self) -> bool {
        self.lock().writer_has_records
    }

    /// Takes the exempt records out of a stopped bucket, as a last turn that has to be finished.
    /// The others will not be sent.
    pub fn take_exempt(&self) -> VecDeque<Segment> {
        let state = &mut *self.lock();
        let mut exempt = VecDeque::new();
        for mut segment in state.lanes.drain().chain(self.receiver.try_iter().flatten()) {
            if segment.role == Role::Exempt {
                exempt.push_back(segment);
                continue;
            }
            if let Some(gaps) = &mut state.gaps {
                gaps.reopen(&mut segment);
            }
            state.unwritten.push_back(segment);
        }
        state.writer_has_records = true;
        exempt
    }

    /// The gaps that no record follows.
    pub fn take_gaps(&self) -> Vec<Gap> {
        self.lock().gaps.as_mut().map(Gaps::take_open).unwrap_or_default()
    }

    /// Empties a stopped bucket of the records that were read and not sent, each key's in order.
    pub fn take_unsent(&self) -> impl Iterator<Item = Segment> + use<> {
        let mut state = self.lock();
        let in_channel: Vec<Message> = self.receiver.try_iter().collect();
        let unwritten = mem::take(&mut state.unwritten).into_iter();
        let admitted = unwritten.chain(state.lanes.drain()).chain(in_channel.into_iter().flatten());
        admitted.chain(mem::take(&mut state.unadmitted))
    }

    /// Swaps the overall limit for one that needs nobody else. Dropping a named one may block.
    pub fn take_limit(&self) -> Box<dyn Limit> {
        let state = &mut *self.lock();
        mem::replace(&mut state.limit, Box::new(LocalLimit::new(&state.settings)))
    }

    /// Moves the oldest message from the channel to the lanes. Returns whether there was one.
    fn park_message(&self, state: &mut State) -> bool {
        let Ok(message) = self.receiver.try_recv() else { return false };
        let now = self.clock.now();
        for segment in message {
            state.lanes.park(segment, now);
        }
        true
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }
}

impl Inlet {
    pub fn now(&self) -> Time {
        self.bucket.clock.now()
    }

    pub fn clock(&self) -> &Clock {
        &self.bucket.clock
    }

    /// Offers segments to the bucket, and returns the records that the overflow mode drops.
    /// Fails if the bucket overflows under `Overflow::Fail`.
    pub fn send(&self, read: Vec<Segment>) -> Result<Rejected> {
        if read.is_empty() {
            return Ok(Rejected::default());
        }
        let bucket = &*self.bucket;
        let mut state = bucket.lock();
        if state.is_stopped {
            state.unadmitted.extend(read);
            return Ok(Rejected::default());
        }
        // A new ticket will show that the agenda has changed.
        let tickets = state.lanes.tickets;
        let admission = state.admit(read, &bucket.receiver, bucket.clock.now());
        let overflow = state.settings.overflow;
        // After an eviction, another record may be first, or one that costs less.
        let costs_differ =
            state.settings.rate().unit() == Unit::Bytes || !state.settings.quotas.is_empty();
        let mut has_news =
            state.lanes.tickets != tickets || (overflow == Overflow::DropOldest && costs_differ);
        if !admission.admitted.is_empty() {
            if !self.waits_for_slot && self.sender.is_full() {
                bucket.park_message(&mut state);
            }
            drop(state);
            self.sender.send(admission.admitted).expect("the bucket keeps the receiver");
            state = bucket.lock();
            has_news |= state.wants_input();
        }
        if has_news && mem::take(&mut state.writer_is_asleep) {
            drop(state);
            bucket.wakers.writer.wake_by_ref();
        } else {
            drop(state);
        }
        if overflow == Overflow::Fail && !admission.rejected.is_empty() {
            self.keep_unsent(admission.rejected);
            return Err(Exit::OverLimit
                .because("the bucket overflowed, so no more is read (--overflow fail)"));
        }
        Ok(Rejected { dropped: admission.rejected, deferred: admission.deferred })
    }

    /// Ask this before each read.
    pub fn room(&self) -> Room {
        let mut state = self.bucket.lock();
        let room = state.room_to_read(self.bucket.clock.now());
        state.reader_is_asleep = room == Room::Later(None);
        room
    }

    /// Lets there be no room until all that has been poured has left.
    pub fn block_until_empty(&self) {
        self.bucket.lock().backpressure.needs_empty_bucket = true;
    }

    /// Keeps records that were read and are not to be sent, with the others that are left at the end.
    pub fn keep_unsent(&self, segments: impl IntoIterator<Item = Segment>) {
        self.bucket.lock().unadmitted.extend(segments);
    }

    pub fn close(self) {
        self.bucket.lock().is_closed = true;
        self.bucket.wakers.writer.wake_by_ref();
    }
}
