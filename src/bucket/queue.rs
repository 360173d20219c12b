//! The queue that holds the parked records of one key.

use std::collections::LinkedList;

use crate::input::{Role, Segment, Size};
use crate::pace::Time;

/// The index of the list of jobs that have come back for another try.
const RETRIES: usize = 0;
/// The index of the list of records that eviction skipped because they are exempt or already due.
const SPARED: usize = 1;
/// The index of the list of all other records, which `drop-oldest` may still evict.
const EVICTABLE: usize = 2;

/// The parked records of one key, in the order in which they leave.
pub struct Queue {
    /// Records leave from the first list that is not empty. The lists are linked because a
    /// `VecDeque` keeps spare capacity, which would add up over a million short queues.
    lists: [LinkedList<Segment>; 3],
    /// The total size of the paced records in the `SPARED` list.
    spared_level: Size,
    /// The arrival time of the record for which this queue was created. The key has had records
    /// waiting ever since, because an empty queue is deleted.
    pub waiting_since: Time,
    /// This queue's entry in `Lanes::schedule`, or `None` while the queue is not scheduled.
    pub position: Option<Position>,
}

/// A queue's position in the schedule. Positions sort by `due`, and then by `sequence`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The time at which the key's own rate lets the first record of the queue leave.
    pub due: Time,
    /// A counter that breaks ties, so that keys that are due together are served round-robin.
    pub sequence: u64,
}

impl Queue {
    pub fn new(waiting_since: Time) -> Self {
        Self { lists: Default::default(), spared_level: Size::ZERO, waiting_since, position: None }
    }

    /// Adds `segment` behind the other records. A retry goes ahead of all but earlier retries.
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

    /// Removes and returns the leading records of [`Self::front`] that have this `size`.
    #[inline]
    pub fn pop_front(&mut self, size: Size) -> Segment {
        let list = self.front_index();
        let segment = self.pop(list, size);
        if list == SPARED && segment.role == Role::Paced {
            self.spared_level -= size;
        }
        segment
    }

    /// Returns the oldest segment that eviction has not spared.
    pub fn oldest_evictable(&mut self) -> Option<&mut Segment> {
        self.lists[EVICTABLE].front_mut()
    }

    /// Removes and returns the leading records of [`Self::oldest_evictable`] that have this `size`.
    pub fn pop_evictable(&mut self, size: Size) -> Segment {
        self.pop(EVICTABLE, size)
    }

    /// Puts a segment from [`Self::pop_evictable`] back in its place, where eviction will skip it.
    pub fn push_spared(&mut self, segment: Segment) {
        if segment.role == Role::Paced {
            self.spared_level += segment.size();
        }
        self.lists[SPARED].push_back(segment);
    }

    /// Returns the total size of the paced records that eviction has spared.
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
