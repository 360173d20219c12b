//! The contents of the bucket: each key's level and queue, their totals, and the *schedule*.
//!
//! The schedule is a priority queue of the lanes that have parked records, ordered by the time at
//! which each lane's first record is due under its key's rate.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::iter;

use super::keys::KeyTable;
use super::queue::{Position, Queue};
use crate::input::{LaneId, Role, Segment, Size};
use crate::pace::{Costs, Demand, Time, Unit};

/// The estimated bytes of memory for one queue, including its entry in the schedule.
const QUEUE_MEMORY: u64 = 176;

/// A segment is included in the levels and totals here from [`Self::count_in`] until
/// [`Self::count_out`], whether the segment is in the channel or in a queue.
pub struct Lanes {
    pub table: KeyTable,
    /// One entry for each lane that has a queue, except lanes that the outlet has declined.
    schedule: BTreeMap<Position, LaneId>,
    /// The sequence number of the latest schedule entry. It grows whenever a lane is rescheduled.
    pub sequence: u64,
    /// The sum of the levels of all lanes.
    pub level: Size,
    /// For each quota on a field, the sum of that field over the records in `level`.
    pub field_costs: Costs,
    /// The estimated bytes of memory for all records in the bucket, plus `QUEUE_MEMORY` for each
    /// lane whose level is not zero. It is zero exactly when the bucket is empty.
    pub record_memory: u64,
}

impl Lanes {
    pub fn new(table: KeyTable) -> Self {
        Self {
            table,
            schedule: BTreeMap::new(),
            sequence: 0,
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
    pub fn count_in(&mut self, segment: &Segment) {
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
    pub fn count_out(&mut self, segment: &Segment) {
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

    /// Copies a segment that is in the bucket out of its read buffer, and updates the memory total.
    pub fn unshare(&mut self, segment: &mut Segment) {
        self.record_memory -= segment.memory();
        segment.unshare();
        self.record_memory += segment.memory();
    }

    /// Adds `segment`, which has already been counted in, to the queue of its lane.
    pub fn park(&mut self, mut segment: Segment, now: Time) {
        let id = segment.lane;
        // With keys, one waiting record would keep the whole buffer of its read alive long after
        // the other records had left. Without keys, the records of a read leave together.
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
        self.count_out(&segment);
        segment
    }

    /// Takes a lane's oldest evictable records, up to `size`, out of its queue and out of the bucket.
    pub fn pop_evictable(&mut self, id: LaneId, size: Size) -> Segment {
        let segment = self.queue(id).pop_evictable(size);
        self.count_out(&segment);
        segment
    }

    /// Protects a lane's oldest evictable records, up to `size`, from eviction.
    pub fn spare(&mut self, id: LaneId, size: Size) {
        let mut segment = self.queue(id).pop_evictable(size);
        // The rest of the read may be evicted, so these records must not keep its buffer alive.
        self.unshare(&mut segment);
        self.queue(id).push_spared(segment);
    }

    /// Returns the scheduled lanes with the time at which each is due, earliest first.
    #[inline]
    pub fn schedule(&self) -> impl ExactSizeIterator<Item = (Time, LaneId)> {
        self.schedule.iter().map(|(position, &id)| (position.due, id))
    }

    /// Schedules a lane for the time at which its first record is due, but not before `earliest`.
    /// A lane that is already scheduled for an earlier time stays there. An empty queue is deleted.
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
        self.sequence += 1;
        let position = Position { due, sequence: self.sequence };
        if let Some(previous) = self.queue(id).position.replace(position) {
            self.schedule.remove(&previous);
        }
        self.schedule.insert(position, id);
    }

    /// Removes a lane from the schedule, if it is there. The lane keeps its queue.
    #[inline]
    pub fn unschedule(&mut self, id: LaneId) {
        let Some(position) = self.queue(id).position.take() else { return };
        // The lane is nearly always the first entry, which can be removed without a search.
        if let Some(first) = self.schedule.first_entry().filter(|first| *first.key() == position) {
            first.remove();
        } else {
            self.schedule.remove(&position);
        }
    }

    /// Takes all parked segments, oldest first, at the end of a run. The totals are left as they
    /// were. The queues are merged lazily, because collecting their segments into one list would
    /// need 50% more memory.
    pub fn drain(&mut self) -> impl Iterator<Item = Segment> + use<> {
        self.schedule.clear();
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
