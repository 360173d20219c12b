//! The reader's side: which records of a read enter the bucket, and what happens to the rest.
//!
//! ```text
//! room = capacity + what the limit lets leave at once - level
//! ```
//!
//! That is worked out for a record's key when the record arrives. With keys, the limit is the key's
//! own: `--total` and quotas only delay.

use std::cmp::Reverse;

use crossbeam_channel::Receiver;

use super::limits::{Budget, allowance};
use super::settings::BLOCKING_MEMORY;
use super::{Message, Overflow, Room, State};
use crate::input::{Allowance, LaneId, Role, Segment, Size};
use crate::pace::{Time, Unit};

/// How many queues to look through for the oldest record that may be evicted.
const CANDIDATES: usize = 64;
/// So many reads in the channel may be kept alive by the little that was admitted of them.
const FEW_READS: usize = 8;

/// One read on its way in.
pub struct Admission {
    now: Time,
    /// That of a key which has no rate of its own under `--adapt`.
    usual_capacity: Allowance,
    pub admitted: Message,
    /// Dropped, or under `Fail`, not to be sent.
    pub rejected: Vec<Segment>,
    /// Under `Block`, the records of new keys for which the key table has no room yet.
    pub deferred: Vec<Segment>,
    /// The lanes that now have more than their capacity.
    overfull: Vec<LaneId>,
}

/// What a reader has to wait for before it reads on. An empty bucket satisfies all of it.
#[derive(Default)]
pub struct Backpressure {
    overfull: Vec<LaneId>,
    lacks_memory: bool,
    needs_lane: bool,
    pub needs_empty_bucket: bool,
}

impl State {
    /// Raises the levels by what is admitted, and applies the overflow mode to the rest.
    pub(super) fn admit(
        &mut self,
        mut read: Message,
        channel: &Receiver<Message>,
        now: Time,
    ) -> Admission {
        self.forget_idle_keys(now);
        let may_block = self.settings.overflow == Overflow::Block
            || read.iter().any(|segment| segment.role == Role::Exempt);
        let usual_capacity = self.usual_capacity();
        let mut admission = Admission {
            now,
            usual_capacity,
            admitted: Vec::new(),
            rejected: Vec::new(),
            deferred: Vec::new(),
            overfull: Vec::new(),
        };
        match self.settings.overflow {
            // All of it is in memory already. The reader waits before it reads more.
            Overflow::Block => {
                let may_grow = self.lanes.table.may_grow(self.memory_for_keys());
                let deferred = read.extract_if(.., |segment| {
                    let may_add = may_grow || segment.role == Role::Exempt;
                    let table = &mut self.lanes.table;
                    segment.lane = match table.find(segment.key) {
                        Some(id) => id,
                        None if may_add || table.has_vacancy() => table.add(segment.key),
                        None => return true,
                    };
                    self.count_in(segment, &mut admission);
                    false
                });
                admission.deferred = deferred.collect();
                self.backpressure.needs_lane = !admission.deferred.is_empty();
                admission.admitted = read;
                self.backpressure.overfull.append(&mut admission.overfull);
            }
            // All gets in, and then the oldest go. With no capacity, there is nothing older to drop.
            Overflow::DropOldest if self.settings.keeps_newest() => {
                self.admit_each(read, &mut admission, Self::admit_whole);
                self.evict(&mut admission, channel);
            }
            // Under `Fail`, the reader stops at what is rejected, and the writer sends the rest.
            Overflow::DropOldest | Overflow::DropNewest | Overflow::Fail => {
                self.admit_each(read, &mut admission, Self::admit_what_fits);
            }
        }
        if !admission.rejected.is_empty() && channel.len() >= FEW_READS {
            for segment in &mut admission.admitted {
                self.lanes.unshare(segment);
            }
        }
        // At the bound on memory, what is never dropped blocks in any mode.
        self.backpressure.lacks_memory |= may_block && self.lanes.memory() > self.most_memory;
        let is_blocked = self.backpressure.lacks_memory || !self.backpressure.overfull.is_empty();
        self.was_full |= is_blocked || !admission.rejected.is_empty();
        admission
    }

    /// Whether the reader may read on.
    pub(super) fn room_to_read(&mut self, now: Time) -> Room {
        if self.is_stopped {
            return Room::Stopped;
        } else if !self.has_drained() {
            return Room::Later(None);
        }
        if self.backpressure.needs_lane {
            self.forget_idle_keys(now);
            if !self.has_room_for_key() {
                return Room::Later(Some(self.lanes.table.next_useful_sweep));
            }
        }
        self.backpressure = Backpressure::default();
        Room::Now
    }

    /// Whether what held the reader back is over. A level has to fall to three quarters of the
    /// capacity, so that the reader is not woken for every write.
    pub(super) fn has_drained(&mut self) -> bool {
        if self.lanes.is_empty() {
            return true;
        }
        while let Some(&id) = self.backpressure.overfull.last() {
            let capacity = self.capacity(id, self.usual_capacity()).limit;
            let quarter = Size { records: capacity.records.div_ceil(4), bytes: capacity.bytes / 4 };
            if !self.level(id).within(capacity - quarter) {
                return false;
            }
            self.backpressure.overfull.pop();
        }
        let has_memory =
            self.lanes.memory() + self.most_memory.min(BLOCKING_MEMORY) / 4 <= self.most_memory;
        !self.backpressure.needs_empty_bucket && (has_memory || !self.backpressure.lacks_memory)
    }

    /// Gives each segment its lane, and leaves it to `admit` unless it is exempt.
    #[inline(always)]
    fn admit_each(
        &mut self,
        read: Message,
        admission: &mut Admission,
        admit: impl Fn(&mut Self, Segment, &mut Admission),
    ) {
        admission.admitted.reserve(read.len());
        for mut segment in read {
            // The first record that does not fit is the end of the input.
            if self.settings.overflow == Overflow::Fail && !admission.rejected.is_empty() {
                admission.rejected.push(segment);
                continue;
            }
            let is_exempt = segment.role == Role::Exempt;
            segment.lane = match self.lanes.table.find(segment.key) {
                Some(id) => id,
                None if is_exempt || self.has_room_for_key() => self.lanes.table.add(segment.key),
                None => {
                    self.reject(segment, admission);
                    continue;
                }
            };
            if is_exempt {
                self.admit_whole(segment, admission)
            } else {
                admit(self, segment, admission)
            }
        }
    }

    #[inline(always)]
    fn admit_whole(&mut self, mut segment: Segment, admission: &mut Admission) {
        self.count_in(&mut segment, admission);
        admission.admitted.push(segment);
    }

    /// Raises the level by all of `segment`, and notes if that is more than its key has room for.
    #[inline(always)]
    fn count_in(&mut self, segment: &mut Segment, admission: &mut Admission) {
        if let Some(gaps) = &mut self.gaps {
            gaps.close(segment);
        }
        self.lanes.raise(segment);
        let (id, level) = (segment.lane, self.level(segment.lane));
        let capacity = self.capacity(id, admission.usual_capacity);
        // Most records are nowhere near either, and so need no look at the limit.
        let is_notable = level.records > self.peak_level || !level.within(capacity.limit);
        if is_notable && segment.role == Role::Paced {
            let waiting = level - self.sendable(id, None, admission.now).part_of(level);
            let taking_room = capacity.part_of(waiting);
            self.peak_level = self.peak_level.max(taking_room.records);
            if taking_room != waiting && admission.overfull.last() != Some(&id) {
                admission.overfull.push(id);
            }
        }
    }

    /// Lets in the records of `segment` that there is room for, and rejects the others. A record
    /// needs `memory`, and either to be `sendable` at once or `room` to wait in.
    #[inline]
    fn admit_what_fits(&mut self, mut segment: Segment, admission: &mut Admission) {
        let level = self.level(segment.lane);
        let capacity = self.capacity(segment.lane, admission.usual_capacity);
        let mut memory = self.memory_left(level);
        if segment.size().within(memory.limit) && (level + segment.size()).within(capacity.limit) {
            return self.admit_whole(segment, admission);
        }
        let sendable = self.sendable(segment.lane, Some(&segment), admission.now);
        let waiting = level - sendable.part_of(level);
        // A record can use what is sendable only if none waits before it.
        let mut sendable =
            if waiting.is_zero() { sendable.after(level) } else { Allowance::NOTHING };
        let mut room = capacity.after(waiting);
        loop {
            let longest = sendable.longest().max(room.longest()).min(memory.longest());
            let fits = longest > 0 && segment.first().bytes <= longest;
            let mut size = segment.size();
            if fits {
                size = segment.allowed(memory);
                if segment.first().bytes <= sendable.longest() {
                    size = size.min(segment.allowed(sendable));
                } else {
                    size = size.min(segment.allowed(room));
                    room = room.after(size);
                }
                sendable = sendable.after(size);
                memory = memory.after(size);
            } else if longest > 0 && self.settings.overflow != Overflow::Fail {
                // Bytes are what is short, so a later and shorter record may still get in.
                size = segment.leading_longer_than(longest);
            }
            match (fits, size == segment.size()) {
                (true, true) => return self.admit_whole(segment, admission),
                (false, true) => return self.reject(segment, admission),
                (true, false) => self.admit_whole(segment.split_front(size).weighed(), admission),
                (false, false) => self.reject(segment.split_front(size), admission),
            }
        }
    }

    #[inline(always)]
    fn reject(&mut self, mut segment: Segment, admission: &mut Admission) {
        if let Some(gaps) = &mut self.gaps {
            gaps.widen(&mut segment);
        }
        admission.rejected.push(segment);
    }

    /// Drops the oldest records until the rest fit. That is the reader's job, as the writer may be
    /// stuck in a write.
    fn evict(&mut self, admission: &mut Admission, channel: &Receiver<Message>) {
        if admission.overfull.is_empty() && self.lanes.memory() <= self.most_memory {
            return;
        }
        let mut newcomers: Vec<LaneId> =
            admission.admitted.iter().map(|segment| segment.lane).collect();
        for segment in channel.try_iter().flatten().chain(admission.admitted.drain(..)) {
            self.lanes.park(segment, admission.now);
        }
        for id in std::mem::take(&mut admission.overfull) {
            let capacity = self.capacity(id, admission.usual_capacity).limit;
            while self.evict_oldest(id, capacity, 1, admission) {}
        }
        if self.lanes.memory() <= self.most_memory {
            return;
        }
        // For memory, those who have just brought records pay first, from the fullest on.
        newcomers.sort_by_key(|&id| Reverse(self.level(id).bytes));
        for id in newcomers {
            while self.lanes.memory() > self.most_memory
                && self.evict_oldest(id, Size::ZERO, 1, admission)
            {}
        }
        // Then the oldest of any key go, even if only `--total` still holds them back.
        while self.lanes.memory() > self.most_memory && self.lanes.level.records > 1 {
            let has_level = |&(_, id): &(Time, LaneId)| !self.level(id).is_zero();
            let Some((_, id)) = self.lanes.agenda().take(CANDIDATES).find(has_level) else { break };
            if !self.evict_oldest(id, Size::ZERO, 0, admission) && !self.evict_front(id, admission)
            {
                break;
            }
        }
    }

    /// Drops from one segment of a lane, the oldest that is not yet due, towards `capacity`.
    /// The newest records to `keep` stay in any case. Returns whether it has dropped anything.
    fn evict_oldest(
        &mut self,
        id: LaneId,
        capacity: Size,
        keep: u64,
        admission: &mut Admission,
    ) -> bool {
        loop {
            let lane = &self.lanes.table[id];
            let Some(queue) = &lane.queue else { return false };
            let (spared, unspared) = (queue.spared_level, lane.level - queue.spared_level);
            if unspared.within(capacity) || unspared.records <= keep {
                return false;
            }
            let sendable = self.sendable(id, None, admission.now).after(spared);
            let oldest = self.lanes.queue(id).oldest().expect("the level is parked");
            let due =
                if oldest.role == Role::Exempt { oldest.size() } else { oldest.allowed(sendable) };
            if !due.is_zero() {
                self.lanes.spare_oldest(id, due);
                continue;
            }
            let mut excess = match unspared - capacity {
                Size { records, bytes: 0 } => Allowance::records(records),
                Size { bytes, .. } => Allowance::about(Size::at_most(bytes, Unit::Bytes)),
            };
            excess.limit.records = excess.limit.records.min(unspared.records - keep);
            let size = oldest.allowed(excess);
            let evicted = self.lanes.pop_oldest(id, size);
            self.reject(evicted, admission);
            if let (Some(gaps), Some(next)) = (&mut self.gaps, self.lanes.queue(id).oldest()) {
                gaps.close(next);
            }
            // The record that is now first may be due sooner.
            self.lanes.enlist(id, admission.now);
            return true;
        }
    }

    /// Drops the first segment of a lane even if it is due, unless it can never be dropped.
    fn evict_front(&mut self, id: LaneId, admission: &mut Admission) -> bool {
        let first = self.lanes.queue(id).front().filter(|first| first.role == Role::Paced);
        let Some(size) = first.map(Segment::size) else { return false };
        let evicted = self.lanes.pop_front(id, size);
        self.reject(evicted, admission);
        if let (Some(gaps), Some(next)) = (&mut self.gaps, self.lanes.queue(id).front_mut()) {
            gaps.close(next);
        }
        self.lanes.enlist(id, admission.now);
        true
    }

    /// What the limit of a lane lets leave at once. A quota on a field is judged by the records in
    /// the bucket, and the one that is `arriving`.
    #[inline]
    fn sendable(&self, id: LaneId, arriving: Option<&Segment>, now: Time) -> Allowance {
        match &self.settings.per_key {
            Some(pacer) if !pacer.rate().is_unlimited() => {
                allowance(self.lanes.table[id].account.units(pacer, now, now), pacer)
            }
            // A key with no rate of its own goes by the overall limit, but one record always fits.
            Some(_) => self.sendable_overall(arriving, now).or_one_record(),
            None => self.sendable_overall(arriving, now),
        }
    }

    fn sendable_overall(&self, arriving: Option<&Segment>, now: Time) -> Allowance {
        let (mut records, mut costs) = (self.lanes.level.records, self.lanes.field_costs);
        if let Some(segment) = arriving {
            records += segment.size().records;
            costs += segment.costs();
        }
        let grant = self.limit.available(now);
        Budget::new(grant, &self.limit.pacer(), &self.settings.quotas).estimate(records, &costs)
    }

    /// How much of a key may wait, at the rate in force.
    pub(super) fn usual_capacity(&self) -> Allowance {
        let own =
            self.settings.per_key.map(|pacer| pacer.rate()).filter(|rate| !rate.is_unlimited());
        self.settings.capacity_at(own.unwrap_or_else(|| self.limit.pacer().rate()))
    }

    /// The `usual` capacity, unless `--adapt` has given the lane a rate of its own.
    #[inline(always)]
    fn capacity(&self, id: LaneId, usual: Allowance) -> Allowance {
        if self.settings.adapts
            && let Some(pacer) = &self.settings.per_key
            && let Some(adapted) = self.lanes.table[id].account.adapted(pacer)
        {
            return self.settings.capacity_at(adapted.rate());
        }
        usual
    }

    #[inline]
    fn level(&self, id: LaneId) -> Size {
        self.lanes.table[id].level
    }

    /// What the memory has room for, of a key that has this `level`.
    #[inline]
    fn memory_left(&self, level: Size) -> Allowance {
        // A key that floods leaves some to the quiet ones.
        let reserved =
            if self.settings.has_keys() && !level.is_zero() { self.most_memory / 16 } else { 0 };
        let left = self.most_memory.saturating_sub(self.lanes.memory() + reserved);
        let left = Allowance::exactly(Size::at_most(left, Unit::Bytes));
        if self.lanes.is_empty() { left.or_one_record() } else { left }
    }

    /// Keys may take seven eighths of the memory. Where records neither drain nor are evicted to
    /// make room, keys also leave what those take now.
    #[inline]
    fn has_room_for_key(&self) -> bool {
        let table = &self.lanes.table;
        !self.settings.has_keys() || table.has_vacancy() || table.may_grow(self.memory_for_keys())
    }

    #[inline]
    fn memory_for_keys(&self) -> u64 {
        let taken = match self.settings.overflow {
            Overflow::Block | Overflow::DropOldest => 0,
            Overflow::DropNewest | Overflow::Fail => self.lanes.record_memory,
        };
        self.most_memory.saturating_sub(taken.max(self.most_memory / 8))
    }

    fn forget_idle_keys(&mut self, now: Time) {
        let is_full = !self.has_room_for_key();
        if let Some(pacer) = &self.settings.per_key {
            self.lanes.table.sweep(pacer, is_full, now);
        }
    }
}
