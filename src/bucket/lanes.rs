//! The contents of the bucket: each key's level and queue, and their totals.
//!
//! The lanes that have parked records are also kept in a priority queue. A lane's *deadline* there
//! is the time at which its key's rate lets its first record leave. To *schedule* a lane is to put
//! it into that priority queue.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::iter;

use super::keys::KeyTable;
use super::queue::{Position, Queue};
use crate::input::{LaneId, Role, Segment, Size};
use crate::pace::{Costs, Demand, Time, Unit};

/// The estimated bytes of memory for one lane's queue, including its entry in the priority queue of
/// lanes.
const QUEUE_MEMORY: u64 = 176;

/// The lanes of all keys, and totals over all records in the bucket. The totals include the records
/// that are still in the channel.
pub struct Lanes {
    pub table: KeyTable,
    /// The lanes that have parked records, ordered by the time at which each may next send. A lane
    /// is left out while the outlet declines its first record.
    by_deadline: BTreeMap<Position, LaneId>,
    /// The number of insertions into `by_deadline` so far. Each entry stores this count, to order
    /// lanes that have equal deadlines. A change in the count also tells the reader that it has
    /// added a deadline, and must wake the writer.
    pub insertions: u64,
    /// The sum of the levels of all lanes.
    pub level: Size,
    /// For each quota that sums a field, the total cost of the paced records in the bucket.
    pub field_costs: Costs,
    /// The estimated bytes of memory that the bucket's records use. It includes `QUEUE_MEMORY` for
    /// each lane that has paced records, and is zero only when the bucket is empty.
    pub record_memory: u64,
}

impl Lanes {
    pub fn new(table: KeyTable) -> Self {
        Self {
            table,
            by_deadline: BTreeMap::new(),
            insertions: 0,
            level: Size::ZERO,
            field_costs: Costs::default(),
            record_memory: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.record_memory == 0
    }

    /// Returns the estimated bytes of memory for all records and keys.
    #[inline]
    pub fn memory(&self) -> u64 {
        self.record_memory + self.table.memory()
    }

    /// Adds `segment` to the levels and totals. Its `lane` field must already be set.
    #[inline(always)]
    pub fn add_to_totals(&mut self, segment: &Segment) {
        let lane = &mut self.table[segment.lane];
        self.record_memory += segment.memory();
        if segment.role != Role::Paced {
            lane.unpaced += segment.size().records as u32;
            return;
        }
        if lane.level.is_zero() {
            self.record_memory += QUEUE_MEMORY;
        }
        lane.level += segment.size();
        self.level += segment.size();
        self.field_costs += segment.costs();
    }

    /// Subtracts `segment`, which is leaving the bucket, from the levels and totals.
    #[inline(always)]
    pub fn subtract_from_totals(&mut self, segment: &Segment) {
        let lane = &mut self.table[segment.lane];
        self.record_memory -= segment.memory();
        if segment.role != Role::Paced {
            lane.unpaced -= segment.size().records as u32;
            return;
        }
        lane.level -= segment.size();
        self.level -= segment.size();
        self.field_costs -= segment.costs();
        if lane.level.is_zero() {
            self.record_memory -= QUEUE_MEMORY;
        }
    }

    /// Gives `segment` its own copy of its bytes, so that the input buffer that it shared can be
    /// freed. Updates `record_memory` to match.
    pub fn unshare(&mut self, segment: &mut Segment) {
        self.record_memory -= segment.memory();
        segment.unshare();
        self.record_memory += segment.memory();
    }

    /// Adds `segment` to the queue of its lane. The levels and totals must already include
    /// `segment`.
    pub fn park(&mut self, mut segment: Segment, now: Time) {
        let id = segment.lane;
        // All records of one read share a buffer. With keys, one slow key's record could keep that
        // buffer allocated long after the other records had left, so the record is copied.
        if self.table.pacer(id).is_some() {
            self.unshare(&mut segment);
        }
        let new_queue = || Box::new(Queue::new(segment.arrived));
        let queue = self.table[id].queue.get_or_insert_with(new_queue);
        let may_be_first = queue.front().is_none() || segment.role == Role::Retry;
        queue.push(segment);
        if may_be_first {
            self.reschedule(id, now);
        }
    }

    /// Returns the queue of a lane that is known to have parked records.
    #[inline]
    pub fn queue(&mut self, id: LaneId) -> &mut Queue {
        self.table[id].queue.as_mut().expect("the caller has seen the queue")
    }

    /// Takes the records that leave next, up to `size`, out of a lane's queue and out of the bucket.
    #[inline]
    pub fn pop_front(&mut self, id: LaneId, size: Size) -> Segment {
        let segment = self.queue(id).pop_front(size);
        self.subtract_from_totals(&segment);
        segment
    }

    /// Takes a lane's oldest evictable records, up to `size`, out of its queue and out of the bucket.
    pub fn pop_evictable(&mut self, id: LaneId, size: Size) -> Segment {
        let segment = self.queue(id).pop_evictable(size);
        self.subtract_from_totals(&segment);
        segment
    }

    /// Protects a lane's oldest evictable records, up to `size`, from eviction.
    pub fn spare(&mut self, id: LaneId, size: Size) {
        let mut segment = self.queue(id).pop_evictable(size);
        // These records share a buffer with others that may be evicted. Copy them, so that the
        // eviction frees the buffer.
        self.unshare(&mut segment);
        self.queue(id).push_spared(segment);
    }

    /// Returns the entries of the priority queue of lanes, earliest first. Each is the time at
    /// which a lane may next send, and the lane's id.
    #[inline]
    pub fn by_deadline(&self) -> impl ExactSizeIterator<Item = (Time, LaneId)> {
        self.by_deadline.iter().map(|(position, &id)| (position.due, id))
    }

    /// Updates a lane's entry in the priority queue of lanes. The lane's deadline is the time when
    /// its key's rate lets its first record leave, or `earliest` if that is later. An existing
    /// earlier deadline is kept. A lane with no parked records loses its entry and its queue.
    pub fn reschedule(&mut self, id: LaneId, earliest: Time) {
        let lane = &self.table[id];
        let Some(queue) = &lane.queue else { return };
        let due = match (queue.front(), self.table.pacer(id)) {
            (None, _) => {
                self.unschedule(id);
                self.table[id].queue = None;
                return;
            }
            // An exempt record needs no turn, so it goes ahead of all keys that wait for one.
            (Some(first), _) if first.role == Role::Exempt => Time::LONG_AGO,
            (Some(_), None) => earliest,
            (Some(first), Some(pacer)) => {
                let unit = pacer.rate().unit();
                let first = if unit == Unit::Records { 1 } else { first.first().bytes };
                let (total, since) = (lane.level.get(unit), queue.waiting_since);
                lane.account.deadline(pacer, Demand { first, total, since }, earliest).max(earliest)
            }
        };
        if queue.position.is_some_and(|position| position.due <= due) {
            return;
        }
        self.insertions += 1;
        let position = Position { due, sequence: self.insertions };
        if let Some(previous) = self.queue(id).position.replace(position) {
            self.by_deadline.remove(&previous);
        }
        self.by_deadline.insert(position, id);
    }

    /// Removes a lane from the priority queue of lanes, if it is there. The lane keeps its parked
    /// records.
    #[inline]
    pub fn unschedule(&mut self, id: LaneId) {
        let Some(position) = self.queue(id).position.take() else { return };
        // The lane is nearly always the first entry, which can be removed without a search.
        if let Some(first) = self.by_deadline.first_entry().filter(|first| *first.key() == position)
        {
            first.remove();
        } else {
            self.by_deadline.remove(&position);
        }
    }

    /// Removes and returns all parked segments, oldest first. The levels and totals are not
    /// updated, because this is called only at the end of a run. The iterator merges the queues as
    /// it goes, because collecting all segments into one list would need 50% more memory.
    pub fn drain(&mut self) -> impl Iterator<Item = Segment> + use<> {
        self.by_deadline.clear();
        let mut queues: Vec<_> =
            self.table.iter_mut().filter_map(|lane| lane.queue.take()).collect();
        let age = |index: usize, queue: &Queue| Some(Reverse((queue.front()?.arrived, index)));
        let mut oldest_first: BinaryHeap<_> =
            queues.iter().enumerate().filter_map(|(index, queue)| age(index, queue)).collect();
        iter::from_fn(move || {
            let Reverse((_, index)) = oldest_first.pop()?;
            let queue = &mut queues[index];
            let segment = queue.pop_front(queue.front()?.size());
            oldest_first.extend(age(index, queue));
            Some(segment)
        })
    }
}
