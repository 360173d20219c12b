//! The queue that holds the parked records of one key.

use std::collections::LinkedList;

use crate::input::{Role, Segment, Size};
use crate::pace::Time;

/// The index in `Queue::lists` of the records that the outlet has put back for another try.
const RETRIES: usize = 0;
/// The index in `Queue::lists` of the records that eviction has skipped, because they are exempt or
/// the rate already lets them leave.
const SPARED: usize = 1;
/// The index in `Queue::lists` of the ordinary waiting records, which `drop-oldest` may evict.
const EVICTABLE: usize = 2;

/// The parked records of one key, in the order in which they leave.
pub struct Queue {
    /// The segments, in three lists by priority: `RETRIES`, `SPARED` and `EVICTABLE`. Linked lists
    /// are used because a `VecDeque` keeps unused capacity, which would add up over a million short
    /// queues.
    lists: [LinkedList<Segment>; 3],
    /// The total size of the paced records in the `SPARED` list. The rate already lets these
    /// records leave, so they do not count against the capacity.
    spared_level: Size,
    /// The time at which this queue last went from empty to holding records. It is the arrival time
    /// of the first of those records.
    pub waiting_since: Time,
    /// This queue's sort key in the priority queue of lanes, or `None` while the lane is not in it.
    pub position: Option<Position>,
}

/// The sort key of the priority queue of lanes, which decides which key sends next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The time at which the key's own rate lets the first record of the queue leave.
    pub due: Time,
    /// The insertion order, which breaks ties. Keys that may send at the same time are thus served
    /// round-robin.
    pub sequence: u64,
}

impl Queue {
    pub fn new(waiting_since: Time) -> Self {
        Self { lists: Default::default(), spared_level: Size::ZERO, waiting_since, position: None }
    }

    /// Adds `segment` to the back of the queue. A retry is the exception: it goes ahead of all
    /// records that have not been tried yet.
    #[inline]
    pub fn push(&mut self, segment: Segment) {
        let list = if segment.role == Role::Retry { RETRIES } else { EVICTABLE };
        self.lists[list].push_back(segment);
    }

    /// Returns the segment that leaves next.
    #[inline]
    pub fn front(&self) -> Option<&Segment> {
        self.lists[self.front_index()].front()
    }

    pub fn front_mut(&mut self) -> Option<&mut Segment> {
        self.lists[self.front_index()].front_mut()
    }

    /// Removes and returns the first `size` records and bytes of the segment that leaves next.
    #[inline]
    pub fn pop_front(&mut self, size: Size) -> Segment {
        let list = self.front_index();
        let segment = self.pop(list, size);
        if list == SPARED && segment.role == Role::Paced {
            self.spared_level -= size;
        }
        segment
    }

    /// Returns the next candidate for eviction: the oldest segment that eviction has not already
    /// skipped.
    pub fn oldest_evictable(&mut self) -> Option<&mut Segment> {
        self.lists[EVICTABLE].front_mut()
    }

    /// Removes and returns the first `size` records and bytes of the oldest evictable segment.
    pub fn pop_evictable(&mut self, size: Size) -> Segment {
        self.pop(EVICTABLE, size)
    }

    /// Puts back a segment that [`Self::pop_evictable`] returned. The segment keeps its place in
    /// the order, and is protected from eviction.
    pub fn push_spared(&mut self, segment: Segment) {
        if segment.role == Role::Paced {
            self.spared_level += segment.size();
        }
        self.lists[SPARED].push_back(segment);
    }

    /// Returns the total size of the paced records that [`Self::push_spared`] has protected from
    /// eviction.
    pub fn spared_level(&self) -> Size {
        self.spared_level
    }

    /// Returns the index of the list from which the next record leaves.
    #[inline]
    fn front_index(&self) -> usize {
        self.lists[..EVICTABLE].iter().position(|list| !list.is_empty()).unwrap_or(EVICTABLE)
    }

    #[inline]
    fn pop(&mut self, list: usize, size: Size) -> Segment {
        let list = &mut self.lists[list];
        match list.front_mut() {
            Some(first) if first.size() != size => first.split_front(size),
            _ => list.pop_front().expect("the caller has seen the segment"),
        }
    }
}
