//! How much of each key is in the bucket, the records that are parked for it, and whose turn is next.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, LinkedList};
use std::iter;

use super::keys::KeyTable;
use crate::input::{LaneId, Role, Segment, Size};
use crate::pace::{Costs, Demand, Pacer, Time, Unit};

/// A queue, and its place on the agenda.
const QUEUE_MEMORY: u64 = 176;

/// Parked records. They leave in the order of these lists. Unlike rings, those never grow into new
/// memory, so a million short queues cost just what they hold.
#[derive(Default)]
pub struct Queue {
    retries: LinkedList<Segment>,
    /// Those that an eviction has passed over, as they are exempt or due.
    spared: LinkedList<Segment>,
    others: LinkedList<Segment>,
    /// The part of the level that is in `spared`.
    pub spared_level: Size,
    /// Since when it has had records.
    pub since: Time,
    place: Option<Place>,
}

/// When a queue's first record is due by its key. Among queues that are due, the ticket decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    due: Time,
    ticket: u64,
}

pub struct Lanes {
    pub table: KeyTable,
    /// The rate of each key, if there are keys.
    pacer: Option<Pacer>,
    /// The lanes that have a queue, by when to look at it.
    agenda: BTreeMap<Place, LaneId>,
    /// How many places have been given out.
    pub tickets: u64,
    /// The sums over all lanes: of their levels, and of what those records' fields cost.
    pub level: Size,
    pub field_costs: Costs,
    /// What the records in the bucket take, with a queue for each lane that has a level.
    /// It is zero only if there are none.
    pub record_memory: u64,
}

impl Queue {
    #[inline]
    pub fn front(&self) -> Option<&Segment> {
        self.retries.front().or(self.spared.front()).or(self.others.front())
    }

    pub fn front_mut(&mut self) -> Option<&mut Segment> {
        self.front_list().front_mut()
    }

    #[inline]
    fn front_list(&mut self) -> &mut LinkedList<Segment> {
        if !self.retries.is_empty() {
            &mut self.retries
        } else if !self.spared.is_empty() {
            &mut self.spared
        } else {
            &mut self.others
        }
    }

    /// The oldest segment that an eviction has not passed over.
    pub fn oldest(&mut self) -> Option<&mut Segment> {
        self.others.front_mut()
    }
}

impl Lanes {
    pub fn new(pacer: Option<Pacer>) -> Self {
        Self {
            table: KeyTable::new(),
            pacer,
            agenda: BTreeMap::new(),
            tickets: 0,
            level: Size::ZERO,
            field_costs: Costs::default(),
            record_memory: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.record_memory == 0
    }

    #[inline]
    pub fn memory(&self) -> u64 {
        self.record_memory + self.table.memory()
    }

    /// Counts `segment`, which has its lane, as in the bucket.
    #[inline(always)]
    pub fn raise(&mut self, segment: &Segment) {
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

    /// Counts `segment` as no longer in the bucket.
    #[inline(always)]
    pub fn lower(&mut self, segment: &Segment) {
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

    /// Gives a segment that has been counted a buffer of its own.
    pub fn unshare(&mut self, segment: &mut Segment) {
        self.record_memory -= segment.memory();
        segment.unshare();
        self.record_memory += segment.memory();
    }

    /// Adds a segment that has been counted to the queue of its lane.
    pub fn park(&mut self, mut segment: Segment, now: Time) {
        // Without keys, the records of a read leave together.
        if self.pacer.is_some() {
            self.unshare(&mut segment);
        }
        let id = segment.lane;
        let new = || Box::new(Queue { since: segment.arrived, ..Queue::default() });
        let queue = self.table[id].queue.get_or_insert_with(new);
        let is_first = queue.front().is_none() || segment.role == Role::Retry;
        match segment.role {
            Role::Retry => queue.retries.push_back(segment),
            Role::Paced | Role::Exempt => queue.others.push_back(segment),
        }
        if is_first {
            self.enlist(id, now);
        }
    }

    #[inline]
    pub fn queue(&mut self, id: LaneId) -> &mut Queue {
        self.table[id].queue.as_mut().expect("the caller has seen the queue")
    }

    /// Takes this much of [`Queue::front`] out of the bucket.
    #[inline]
    pub fn pop_front(&mut self, id: LaneId, size: Size) -> Segment {
        let queue = self.queue(id);
        let is_spared = queue.retries.is_empty() && !queue.spared.is_empty();
        let segment = pop(queue.front_list(), size);
        if is_spared && segment.role == Role::Paced {
            queue.spared_level -= size;
        }
        self.lower(&segment);
        segment
    }

    /// Takes this much of [`Queue::oldest`] out of the bucket.
    pub fn pop_oldest(&mut self, id: LaneId, size: Size) -> Segment {
        let segment = pop(&mut self.queue(id).others, size);
        self.lower(&segment);
        segment
    }

    /// Lets evictions pass over this much of [`Queue::oldest`].
    pub fn spare_oldest(&mut self, id: LaneId, size: Size) {
        let mut segment = pop(&mut self.queue(id).others, size);
        self.unshare(&mut segment);
        let queue = self.queue(id);
        if segment.role == Role::Paced {
            queue.spared_level += size;
        }
        queue.spared.push_back(segment);
    }

    /// The lanes on the agenda, the soonest first, and when each is due.
    #[inline]
    pub fn agenda(&self) -> impl ExactSizeIterator<Item = (Time, LaneId)> {
        self.agenda.iter().map(|(place, &id)| (place.due, id))
    }

    /// Puts a lane on the agenda for when its first record is due, and not before `earliest`.
    /// It keeps a sooner place, if it has one. A queue that is empty is removed.
    pub fn enlist(&mut self, id: LaneId, earliest: Time) {
        let lane = &mut self.table[id];
        let Some(queue) = &mut lane.queue else { return };
        let due = match (queue.front(), &self.pacer) {
            (None, _) => {
                self.unlist(id);
                self.table[id].queue = None;
                return;
            }
            // It does not wait for the turns of other keys.
            (Some(first), _) if first.role == Role::Exempt => Time::LONG_AGO,
            (Some(_), None) => earliest,
            (Some(first), Some(pacer)) => {
                let unit = pacer.rate().unit();
                let first = if unit == Unit::Records { 1 } else { first.first().bytes };
                let demand = Demand { first, total: lane.level.get(unit), since: queue.since };
                lane.account.deadline(pacer, demand, earliest).max(earliest)
            }
        };
        if queue.place.is_some_and(|place| place.due <= due) {
            return;
        }
        self.tickets += 1;
        let place = Place { due, ticket: self.tickets };
        if let Some(later) = queue.place.replace(place) {
            self.agenda.remove(&later);
        }
        self.agenda.insert(place, id);
    }

    /// Takes a lane off the agenda.
    #[inline]
    pub fn unlist(&mut self, id: LaneId) {
        let Some(place) = self.queue(id).place.take() else { return };
        // It is nearly always the first, which needs no search.
        if let Some(first) = self.agenda.first_entry().filter(|first| *first.key() == place) {
            first.remove();
        } else {
            self.agenda.remove(&place);
        }
    }

    /// Empties all queues, merged by age. Nothing is counted after this. One list of all their
    /// segments would take half as much memory again.
    pub fn drain(&mut self) -> impl Iterator<Item = Segment> + use<> {
        self.agenda.clear();
        let mut queues: Vec<_> =
            self.table.iter_mut().filter_map(|lane| lane.queue.take()).collect();
        let age = |index: usize, queue: &Queue| Some(Reverse((queue.front()?.arrived, index)));
        let mut oldest_first: BinaryHeap<_> =
            queues.iter().enumerate().filter_map(|(index, queue)| age(index, queue)).collect();
        iter::from_fn(move || {
            let Reverse((_, index)) = oldest_first.pop()?;
            let segment = queues[index].front_list().pop_front();
            oldest_first.extend(age(index, &queues[index]));
            segment
        })
    }
}

/// Removes the leading records of this `size` from the first segment of `list`.
#[inline]
fn pop(list: &mut LinkedList<Segment>, size: Size) -> Segment {
    match list.front_mut() {
        Some(first) if first.size() != size => first.split_front(size),
        _ => list.pop_front().expect("the caller has seen the segment"),
    }
}
