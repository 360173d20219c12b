//! Admission: which arriving records enter the bucket, and what the overflow mode does with the rest.
//!
//! [`State::admit`] shows all four modes. `room.rs` works out what fits, and `evict.rs` removes the
//! oldest records under `drop-oldest`. An exempt record is admitted even if its key has no room.

use std::mem;

use super::settings::Overflow;
use super::state::{Message, State};
use crate::input::{Allowance, LaneId, Role, Segment};
use crate::pace::Time;

/// Once the channel holds this many reads, records that survive a drop are copied out of their
/// read's buffer. Otherwise a single surviving record would keep the whole buffer allocated.
const MAX_READS_KEPT_ALIVE: usize = 8;

/// What happened to the records of one read when they were offered to the bucket. Each record is in
/// exactly one of these lists, unless it has been parked.
#[derive(Default)]
pub struct Admission {
    /// Records that the bucket accepted. The levels already include them, and the caller must put
    /// them into the channel.
    pub admitted: Message,
    /// Records that were dropped: arriving ones, or under `DropOldest` also older ones.
    pub dropped: Vec<Segment>,
    /// Under `--overflow block`, the records whose key is new and does not fit in the key table
    /// yet.
    pub deferred: Vec<Segment>,
    /// Under `--overflow fail`, the first record that did not fit and all the records after it.
    pub overflowed: Vec<Segment>,
}

/// Whether a segment enters the bucket whole, or only as far as its records fit.
#[derive(Clone, Copy, PartialEq)]
enum Admit {
    Whole,
    WhatFits,
}

/// The working state while the records of one read are admitted to the bucket.
struct Intake {
    now: Time,
    /// The capacity of every key whose rate is not set by `--key-rate` or `--adapt`. It is cached
    /// here to avoid computing it for each segment.
    default_capacity: Allowance,
    /// The lanes whose level this read has raised above their capacity.
    overfull: Vec<LaneId>,
    result: Admission,
}

impl State {
    /// Admits the records of one read, and applies the overflow mode to those that do not fit.
    pub fn admit(&mut self, read: Message, now: Time) -> Admission {
        self.forget_idle_keys(now);
        let has_undroppable = self.settings.overflow == Overflow::Block
            || read.iter().any(|segment| segment.role == Role::Exempt);
        let mut intake = Intake {
            now,
            default_capacity: self.default_capacity(),
            overfull: Vec::new(),
            result: Admission::default(),
        };
        match self.settings.overflow {
            // Admit every record, even beyond the capacity, because the records have been read
            // already. The reader then blocks until enough of them have left.
            Overflow::Block => {
                self.admit_all(read, &mut intake);
                self.backpressure.overfull.append(&mut intake.overfull);
                self.backpressure.needs_lane = !intake.result.deferred.is_empty();
            }
            // All records enter, and then the oldest waiting records are evicted until the rest fit.
            Overflow::DropOldest if self.settings.keeps_newest() => {
                self.admit_each(read, &mut intake, Admit::Whole);
                let Admission { admitted, dropped, .. } = &mut intake.result;
                self.evict(mem::take(&mut intake.overfull), admitted, dropped, now);
            }
            // Each record enters if it fits, and is dropped otherwise. `DropOldest` with a capacity
            // of zero does the same, because no older record is ever waiting to be evicted.
            Overflow::DropNewest | Overflow::DropOldest => {
                self.admit_each(read, &mut intake, Admit::WhatFits);
            }
            // Records enter until one does not fit. The reader then ends with an error, and the
            // writer still sends the records that entered.
            Overflow::Fail => {
                self.admit_each(read, &mut intake, Admit::WhatFits);
                intake.result.overflowed = mem::take(&mut intake.result.dropped);
            }
        }
        let mut admission = intake.result;
        if !admission.dropped.is_empty() && self.channel.len() >= MAX_READS_KEPT_ALIVE {
            for segment in &mut admission.admitted {
                self.lanes.unshare(segment);
            }
        }
        // Block the reader if records that cannot be dropped have filled the memory. Exempt records
        // can cause this even under `--drop`.
        self.backpressure.needs_memory |= has_undroppable && self.lanes.memory() > self.max_memory;
        self.peaks.was_full |= self.backpressure.needs_memory
            || !self.backpressure.overfull.is_empty()
            || !admission.dropped.is_empty()
            || !admission.overflowed.is_empty();
        admission
    }

    /// Admits the records of `read` without checking the capacity. If the key table is already
    /// full, records with new keys are handed back for a later attempt. The table is checked only
    /// once per call, so the keys of one read can take it past its memory limit.
    fn admit_all(&mut self, mut read: Message, intake: &mut Intake) {
        let may_grow = self.lanes.table.may_grow(self.memory_for_keys());
        let deferred = read.extract_if(.., |segment| {
            let table = &mut self.lanes.table;
            segment.lane = match table.find(segment.key) {
                Some(id) => id,
                None if may_grow || table.has_vacancy() || table.always_has_room_for(segment) => {
                    table.add(segment.key)
                }
                None => return true,
            };
            self.note_admitted(segment, intake);
            false
        });
        intake.result.deferred = deferred.collect();
        intake.result.admitted = read;
    }

    /// Adds each segment to the lane of its key. The `admit` argument says whether a segment enters
    /// whole, or only as far as it fits. A segment with a new key is dropped if the key table is
    /// full.
    fn admit_each(&mut self, read: Message, intake: &mut Intake, admit: Admit) {
        intake.result.admitted.reserve(read.len());
        for mut segment in read {
            // Under `Fail`, no record may enter after the first one that did not fit.
            if self.settings.overflow == Overflow::Fail && !intake.result.dropped.is_empty() {
                intake.result.dropped.push(segment);
                continue;
            }
            segment.lane = match self.lanes.table.find(segment.key) {
                Some(id) => id,
                None if self.has_room_for_key()
                    || self.lanes.table.always_has_room_for(&segment) =>
                {
                    self.lanes.table.add(segment.key)
                }
                None => {
                    self.drop_segment(segment, &mut intake.result.dropped);
                    continue;
                }
            };
            if admit == Admit::Whole || segment.role == Role::Exempt {
                self.admit_whole(segment, intake);
            } else {
                self.admit_what_fits(segment, intake);
            }
        }
    }

    /// Admits the records of `segment` that fit, and drops the others.
    #[inline(always)]
    fn admit_what_fits(&mut self, mut segment: Segment, intake: &mut Intake) {
        let capacity = self.capacity(segment.lane, intake.default_capacity);
        if self.clearly_fits(&segment, capacity) {
            return self.admit_whole(segment, intake);
        }
        // Each iteration splits some records off the front of `segment`, and either admits or drops
        // them.
        let mut space = self.space_for(&segment, capacity, intake.now);
        loop {
            let fitting = space.reserve(&segment);
            if fitting == segment.size() {
                return self.admit_whole(segment, intake);
            } else if !fitting.is_zero() {
                self.admit_whole(segment.split_front(fitting).with_memory_recomputed(), intake);
                continue;
            }
            // The first record does not fit, but a shorter record after it may. So drop only the
            // leading records that are too long. Under `--overflow fail`, reject all the rest.
            let longest = space.longest_record();
            let may_admit_more = longest > 0 && self.settings.overflow != Overflow::Fail;
            let excess =
                if may_admit_more { segment.leading_longer_than(longest) } else { segment.size() };
            if excess == segment.size() {
                return self.drop_segment(segment, &mut intake.result.dropped);
            }
            self.drop_segment(segment.split_front(excess), &mut intake.result.dropped);
        }
    }

    /// Admits all of `segment`, whether or not it fits.
    #[inline(always)]
    fn admit_whole(&mut self, mut segment: Segment, intake: &mut Intake) {
        self.note_admitted(&mut segment, intake);
        intake.result.admitted.push(segment);
    }

    /// Adds `segment` to its lane's level, and updates the peak level. If the lane's waiting
    /// records now exceed its capacity, adds the lane to `intake.overfull`.
    #[inline(always)]
    fn note_admitted(&mut self, segment: &mut Segment, intake: &mut Intake) {
        if let Some(gaps) = &mut self.gaps {
            gaps.close(segment);
        }
        self.lanes.add_to_totals(segment);
        let (id, level) = (segment.lane, self.level(segment.lane));
        let capacity = self.capacity(id, intake.default_capacity);
        // Working out how many records have to wait is slow. Skip that work if the level is too low
        // to set a new peak or to exceed the capacity, which is the common case.
        let is_high = level.records > self.peaks.level || !level.within(capacity.limit);
        if is_high && segment.role == Role::Paced {
            let waiting = level - self.sendable(id, None, intake.now).part_of(level);
            let within_capacity = capacity.part_of(waiting);
            self.peaks.level = self.peaks.level.max(within_capacity.records);
            if within_capacity != waiting && intake.overfull.last() != Some(&id) {
                intake.overfull.push(id);
            }
        }
    }
}
