//! Everything that the bucket's lock protects, grouped by purpose.
//!
//! The reader's methods on [`State`] are in `overflow.rs`, `room.rs` and `evict.rs`, and the
//! writer's are in `turns.rs`.

use std::collections::{LinkedList, VecDeque};

use crossbeam_channel::Receiver;

use super::gaps::Gaps;
use super::key_rates::KeyRates;
use super::keys::KeyTable;
use super::lanes::Lanes;
use super::settings::BucketSettings;
use crate::input::{LaneId, Segment};
use crate::pace::{Limit, Time};

/// One message in the channel: the segments that were admitted from one read of the input.
pub type Message = Vec<Segment>;

pub struct State {
    pub settings: BucketSettings,
    /// The most bytes of memory that the bucket's records and keys may use.
    pub max_memory: u64,
    /// The receiving end of the channel. It is behind the bucket's lock, so that receiving a
    /// message and parking its records is one atomic step. Otherwise another thread could look
    /// while the records were neither in the channel nor in a queue.
    pub channel: Receiver<Message>,
    /// The levels and queues. A key's parked records are always older than its records in `channel`.
    pub lanes: Lanes,
    /// Counts each key's consecutive dropped records. `None` unless the outlet reports those
    /// counts, as it does under `--mark`.
    pub gaps: Option<Gaps>,
    pub overall: OverallLimit,
    pub outlet: OutletState,
    pub backpressure: Backpressure,
    pub threads: ThreadState,
    pub unsent: Unsent,
    pub peaks: Peaks,
}

/// The rate and quotas for all keys together, and the times from which the next turn is computed.
/// Only the writer charges turns to this limit.
pub struct OverallLimit {
    pub limit: Box<dyn Limit>,
    /// The start of the current unbroken period in which records are waiting for the overall limit,
    /// or `None` if no record is waiting. The pacer catches up only on delays within this period.
    /// Catching up on the idle time before it would cause a burst.
    pub wanted_since: Option<Time>,
    /// The time of the latest turn that was charged, or `None` before the first.
    pub last_charged: Option<Time>,
}

/// What the bucket knows about the outlet. The pacers use this to avoid a burst after the outlet
/// has stalled: they never send faster to make up for the time of the stall.
pub struct OutletState {
    /// The time since which the outlet has been ready for records, or `None` while it is not ready.
    pub ready_since: Option<Time>,
    /// The lanes whose first record the outlet has declined to take for now. These lanes are
    /// skipped until `Bucket::reconsider` is called.
    pub declined: Vec<LaneId>,
    /// The times and lanes of the sends within the last `CONSUMER_GRACE`, oldest first. If the
    /// consumer turns out to be slow, it reads these records late. Each of these lanes then waits a
    /// full interval from the moment when the consumer has emptied the pipe.
    pub recent_charges: VecDeque<(Time, LaneId)>,
    /// How many entries at the back of `recent_charges` belong to the turn in progress.
    pub charges_in_turn: usize,
}

/// The reasons why the reader must wait before it sends more records. The fields are reset
/// together, once none of the reasons applies any longer.
#[derive(Default)]
pub struct Backpressure {
    /// Under `Overflow::Block`, the lanes whose level is above their capacity.
    pub overfull: Vec<LaneId>,
    /// Whether records that cannot be dropped have taken the bucket past `max_memory`.
    pub needs_memory: bool,
    /// Whether the reader holds a record of a new key, for which the key table has no room.
    pub needs_lane: bool,
    /// Whether the reader holds a record that must not overtake any record in the bucket.
    pub needs_empty_bucket: bool,
}

/// What the reader and the writer are doing. Each thread sets its `is_asleep` flag under the same
/// lock as it decides to sleep. The other thread therefore always knows whether to wake it.
#[derive(Default)]
pub struct ThreadState {
    /// Whether the reader is waiting, with no deadline, for the writer to make room.
    pub reader_is_asleep: bool,
    /// While the reader waits for room in the key table, the time at which it will try again.
    pub reader_retries_at: Option<Time>,
    /// Whether the writer is waiting, and must be woken if a record could leave sooner.
    pub writer_is_asleep: bool,
    /// Whether the writer has taken a turn and not yet finished it.
    pub writer_has_records: bool,
    /// Whether the reader has ended, so that no more records will arrive.
    pub is_closed: bool,
    /// Whether the run is being stopped, so that no more records will leave.
    pub is_stopped: bool,
}

/// Records that were read, are not in the bucket, and will be neither sent nor dropped. They are
/// kept so that the end of the run can report them and save them to the `--dropped` file.
#[derive(Default)]
pub struct Unsent {
    /// Records that left the bucket and were not written. They are older than the bucket's records.
    pub unwritten: LinkedList<Segment>,
    /// Records that never entered the bucket. They are newer than the bucket's records.
    pub unadmitted: Vec<Segment>,
}

/// How full the bucket has been, for the stats. Neither value ever decreases.
#[derive(Default)]
pub struct Peaks {
    /// The largest number of records that any one key has had waiting. Records beyond the key's
    /// capacity are not counted.
    pub level: u64,
    /// Whether any record has found the bucket full.
    pub was_full: bool,
}

impl State {
    pub fn new(
        settings: BucketSettings,
        channel: Receiver<Message>,
        limit: Box<dyn Limit>,
        gaps: Option<Gaps>,
    ) -> Self {
        let rates = KeyRates::new(settings.per_key, &settings.key_rates);
        Self {
            max_memory: settings.memory_bound(),
            lanes: Lanes::new(KeyTable::new(rates)),
            settings,
            channel,
            gaps,
            overall: OverallLimit { limit, wanted_since: None, last_charged: None },
            outlet: OutletState {
                ready_since: Some(Time::LONG_AGO),
                declined: Vec::new(),
                recent_charges: VecDeque::new(),
                charges_in_turn: 0,
            },
            backpressure: Backpressure::default(),
            threads: ThreadState::default(),
            unsent: Unsent::default(),
            peaks: Peaks::default(),
        }
    }

    /// Moves the oldest message from the channel into the queues of its lanes.
    /// Returns `false` if the channel is empty.
    pub fn park_message(&mut self, now: Time) -> bool {
        let Ok(message) = self.channel.try_recv() else { return false };
        for segment in message {
            self.lanes.park(segment, now);
        }
        true
    }

    /// Appends `segment` to `dropped`, and adds its records to their key's count of consecutive
    /// drops.
    #[inline(always)]
    pub fn drop_segment(&mut self, mut segment: Segment, dropped: &mut Vec<Segment>) {
        if let Some(gaps) = &mut self.gaps {
            gaps.add_dropped(&mut segment);
        }
        dropped.push(segment);
    }

    /// Returns whether a record in the channel could leave sooner than the parked records. Without
    /// keys that is impossible while any record is parked, because records leave in order.
    pub fn channel_may_go_first(&self) -> bool {
        self.settings.has_keys() || self.lanes.by_deadline().len() == 0
    }
}
