//! Eviction under `drop-oldest`: drops the oldest waiting records until the rest fit.
//!
//! Every arriving record has been admitted by the time eviction starts. If a key is then over its
//! capacity, eviction walks the key's queue from the oldest record on. It *spares* records that are
//! exempt or already due, since those do not count against the capacity, and drops the others until
//! the key fits. The newest record always stays. For `seq 9` at `1/s -c 2`:
//!
//! ```text
//! 1          2 3 4 5 6 7    8 9
//! spared     dropped        wait for their turns
//! ```
//!
//! The reader evicts, because the writer may be blocked in a write for any length of time.

use std::cmp::Reverse;

use super::state::{Message, State};
use crate::input::{Allowance, LaneId, Role, Segment, Size};
use crate::pace::{Time, Unit};

/// How many lanes at the head of the schedule are searched for a record to evict for memory.
const MAX_LANES_SEARCHED: usize = 64;

impl State {
    /// Evicts records into `dropped`, until the `overfull` lanes are within their capacities and
    /// the bucket is within its memory. If that takes any eviction, `admitted` is parked and emptied.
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
        // Records can be evicted only from a queue, so park the whole channel and then this read.
        let lanes_of_read = admitted.iter().map(|segment| segment.lane).collect();
        while self.park_message(now) {}
        for segment in admitted.drain(..) {
            self.lanes.park(segment, now);
        }
        let default_capacity = self.default_capacity();
        for id in overfull {
            let capacity = self.capacity(id, default_capacity).limit;
            while self.evict_oldest(id, capacity, 1, dropped, now) {}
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
        // The keys that have just received records lose theirs first, starting with the fullest key.
        // Each keeps its newest record.
        lanes_of_read.sort_by_key(|&id| Reverse(self.level(id).bytes));
        for id in lanes_of_read {
            while self.is_over_memory() && self.evict_oldest(id, Size::ZERO, 1, dropped, now) {}
        }
        // If that is not enough, the keys at the head of the schedule lose all their records. This
        // includes records that are due under their key's rate and wait only for `--total`.
        while self.is_over_memory() && self.lanes.level.records > 1 {
            let mut candidates = self.lanes.schedule().take(MAX_LANES_SEARCHED);
            let Some((_, id)) = candidates.find(|&(_, id)| !self.level(id).is_zero()) else {
                break;
            };
            drop(candidates);
            let has_evicted = self.evict_oldest(id, Size::ZERO, 0, dropped, now)
                || self.evict_front(id, dropped, now);
            if !has_evicted {
                break;
            }
        }
    }

    /// Evicts the oldest waiting records of a lane, from one segment, to bring the lane down towards
    /// `capacity`. The newest `keep` records are never evicted. Returns whether any record was.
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
            // Records that could leave right now are not waiting, so spare them and check again.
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
            self.drop_segment(evicted, dropped);
            if let (Some(gaps), Some(next)) =
                (&mut self.gaps, self.lanes.queue(id).oldest_evictable())
            {
                gaps.close(next);
            }
            // The lane's new first record may be shorter, and so be due sooner.
            self.lanes.reschedule(id, now);
            return true;
        }
    }

    /// Evicts the segment at the front of a lane's queue, even if the segment has been spared.
    /// Returns `false`, and evicts nothing, if that segment is exempt or a retry.
    fn evict_front(&mut self, id: LaneId, dropped: &mut Vec<Segment>, now: Time) -> bool {
        let first = self.lanes.queue(id).front().filter(|first| first.role == Role::Paced);
        let Some(size) = first.map(Segment::size) else { return false };
        let evicted = self.lanes.pop_front(id, size);
        self.drop_segment(evicted, dropped);
        if let (Some(gaps), Some(next)) = (&mut self.gaps, self.lanes.queue(id).front_mut()) {
            gaps.close(next);
        }
        self.lanes.reschedule(id, now);
        true
    }

    fn is_over_memory(&self) -> bool {
        self.lanes.memory() > self.max_memory
    }
}

/// Returns how much to evict from `level` so that the rest fits in `capacity`, while leaving at
/// least `keep` records. Records are evicted whole, so an excess in bytes is rounded up.
fn excess(level: Size, capacity: Size, keep: u64) -> Allowance {
    let mut excess = match level - capacity {
        Size { records, bytes: 0 } => Allowance::records(records),
        Size { bytes, .. } => Allowance::allowing_overrun(Size::at_most(bytes, Unit::Bytes)),
    };
    excess.limit.records = excess.limit.records.min(level.records - keep);
    excess
}
