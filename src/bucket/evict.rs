//! Eviction under `drop-oldest`: drops the oldest waiting records until the rest fit.
//!
//! The arriving records have been admitted by the time eviction starts. If a key is then over its
//! capacity, eviction walks the key's queue from the oldest record on. It *spares* records that are
//! exempt or already due, since those do not count against the capacity, and drops the others until
//! the key fits or only its newest record is left. For `seq 9` at `1/s -c 2`:
//!
//! ```text
//! 1          2 3 4 5 6 7    8 9
//! spared     dropped        wait for their turns
//! ```
//!
//! If the bucket is still over its memory limit after that, a key can lose even its newest record.
//!
//! The reader evicts, because the writer may be blocked in a write for any length of time.

use std::cmp::Reverse;

use super::queue::Queue;
use super::state::{Message, State};
use crate::input::{Allowance, LaneId, Role, Segment, Size};
use crate::pace::{Time, Unit};

/// The most lanes that eviction searches for a record to drop when memory is full. The search holds
/// the bucket's lock, so it must be short.
const MAX_LANES_SEARCHED: usize = 64;

/// Tells `evict_oldest` to leave a lane's newest record in place.
const KEEP_NEWEST: u64 = 1;
/// Tells `evict_oldest` that it may evict even a lane's newest record.
const KEEP_NONE: u64 = 0;

impl State {
    /// Drops the oldest records until each lane in `overfull` is within its capacity and the bucket
    /// is within its memory limit. The records are moved to `dropped`.
    ///
    /// `admitted` holds the segments that have just been read. If any record has to be evicted,
    /// these segments are first moved to the queues of their lanes.
    pub fn evict(
        &mut self,
        overfull: Vec<LaneId>,
        admitted: &mut Message,
        dropped: &mut Vec<Segment>,
        now: Time,
    ) {
        if overfull.is_empty() && !self.is_over_memory() {
            return;
        }
        // A record cannot be removed from the middle of the channel. So first move all records to
        // the queues of their lanes, in the order in which they arrived.
        let lanes_of_read = admitted.iter().map(|segment| segment.lane).collect();
        while self.park_message(now) {}
        for segment in admitted.drain(..) {
            self.lanes.park(segment, now);
        }
        let default_capacity = self.default_capacity();
        for id in overfull {
            let capacity = self.capacity(id, default_capacity).limit;
            while self.evict_oldest(id, capacity, KEEP_NEWEST, dropped, now) {}
        }
        if self.is_over_memory() {
            self.evict_for_memory(lanes_of_read, dropped, now);
        }
    }

    /// Evicts records until the bucket is within its memory, or nothing more can be evicted.
    fn evict_for_memory(
        &mut self,
        mut lanes_of_read: Vec<LaneId>,
        dropped: &mut Vec<Segment>,
        now: Time,
    ) {
        // Evict first from the keys that have just received records, starting with the key that
        // holds the most bytes. Each of these keys keeps its newest record.
        lanes_of_read.sort_by_key(|&id| Reverse(self.level(id).bytes));
        for id in lanes_of_read {
            while self.is_over_memory()
                && self.evict_oldest(id, Size::ZERO, KEEP_NEWEST, dropped, now)
            {}
        }
        // If memory is still over the limit, evict whole queues, starting with the key that would
        // send next. This also evicts records that are waiting only for the `--total` rate.
        while self.is_over_memory() && self.lanes.level.records > 1 {
            let mut candidates = self.lanes.by_deadline().take(MAX_LANES_SEARCHED);
            let Some((_, id)) = candidates.find(|&(_, id)| !self.level(id).is_zero()) else {
                break;
            };
            drop(candidates);
            let has_evicted = self.evict_oldest(id, Size::ZERO, KEEP_NONE, dropped, now)
                || self.evict_front(id, dropped, now);
            if !has_evicted {
                break;
            }
        }
    }

    /// Evicts a lane's oldest waiting records if the lane holds more than `capacity`. One call
    /// evicts at most one segment, and never the newest `keep` records. Returns whether any record
    /// was evicted.
    fn evict_oldest(
        &mut self,
        id: LaneId,
        capacity: Size,
        keep: u64,
        dropped: &mut Vec<Segment>,
        now: Time,
    ) -> bool {
        loop {
            let Some(queue) = &self.lanes.table[id].queue else { return false };
            let spared = queue.spared_level();
            let evictable = self.level(id) - spared;
            if evictable.within(capacity) || evictable.records <= keep {
                return false;
            }
            // The capacity limits only records that must wait. So protect the records that the rate
            // would let leave now, and then check the capacity again without them.
            let sendable = self.sendable(id, None, now).after(spared);
            let oldest = self.lanes.queue(id).oldest_evictable().expect("all records are parked");
            let to_spare =
                if oldest.role == Role::Exempt { oldest.size() } else { oldest.allowed(sendable) };
            if !to_spare.is_zero() {
                self.lanes.spare(id, to_spare);
                continue;
            }
            let size = oldest.allowed(excess(evictable, capacity, keep));
            let evicted = self.lanes.pop_evictable(id, size);
            self.drop_evicted(evicted, Queue::oldest_evictable, dropped, now);
            return true;
        }
    }

    /// Evicts the first segment of a lane's queue, even if the key's rate already allows that
    /// segment to leave. Returns `false`, and evicts nothing, if the segment is exempt or a retry.
    fn evict_front(&mut self, id: LaneId, dropped: &mut Vec<Segment>, now: Time) -> bool {
        let first = self.lanes.queue(id).front().filter(|first| first.role == Role::Paced);
        let Some(size) = first.map(Segment::size) else { return false };
        let evicted = self.lanes.pop_front(id, size);
        self.drop_evicted(evicted, Queue::front_mut, dropped, now);
        true
    }

    /// Drops `evicted`, a segment that has been taken out of its lane's queue. The callback
    /// `successor` finds the next segment in that queue. The number of drops is attached to that
    /// next segment, so that the outlet can report the gap.
    fn drop_evicted(
        &mut self,
        evicted: Segment,
        successor: impl FnOnce(&mut Queue) -> Option<&mut Segment>,
        dropped: &mut Vec<Segment>,
        now: Time,
    ) {
        let id = evicted.lane;
        self.drop_segment(evicted, dropped);
        if let (Some(gaps), Some(next)) = (&mut self.gaps, successor(self.lanes.queue(id))) {
            gaps.close(next);
        }
        // Under a byte rate, the lane's new first record may be shorter and so may leave sooner.
        self.lanes.reschedule(id, now);
    }

    fn is_over_memory(&self) -> bool {
        self.lanes.memory() > self.max_memory
    }
}

/// Returns how much to evict from `level` so that the rest fits in `capacity`. At least `keep`
/// records always remain. An excess in bytes is rounded up to whole records.
fn excess(level: Size, capacity: Size, keep: u64) -> Allowance {
    // Subtracting sizes saturates at zero, so `bytes: 0` means that the bytes are within the
    // capacity. Only the number of records can then be too high.
    let mut excess = match level - capacity {
        Size { records, bytes: 0 } => Allowance::records(records),
        Size { bytes, .. } => Allowance::allowing_overrun(Size::at_most(bytes, Unit::Bytes)),
    };
    excess.limit.records = excess.limit.records.min(level.records - keep);
    excess
}
