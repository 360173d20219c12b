//! Works out how much room the bucket has, and when a blocked reader may continue.
//!
//! ```text
//! room = capacity + sendable - level
//! ```
//!
//! *Sendable* is the amount that the limit would let leave immediately. Those records do not have
//! to wait, so they do not count against the capacity. With keys, all three terms are the key's
//! own: `--total` and quotas delay a key's records, but do not take away its room.

use super::budget::{Budget, allowance};
use super::key_rates::RateId;
use super::settings::{BLOCKING_MEMORY, Overflow};
use super::state::{Backpressure, State};
use crate::input::{Allowance, LaneId, Segment, Size};
use crate::pace::{Time, Unit};

/// Whether the reader may send more records.
#[derive(Debug, PartialEq, Eq)]
pub enum Room {
    Now,
    /// The reader must ask again at this time, or when the bucket wakes it.
    Later(Option<Time>),
    /// The bucket has been stopped, and the reader must end.
    Stopped,
}

/// The room that is left for one key's arriving records. A record fits if there is memory for it,
/// and it can either leave immediately or wait within the key's capacity.
pub struct Space {
    /// How many more records and bytes the rate would let leave immediately.
    sendable: Allowance,
    /// The part of the key's capacity that waiting records have not used.
    capacity: Allowance,
    /// The bytes of memory that the key may still use.
    memory: Allowance,
}

impl Space {
    /// Returns the length in bytes of the longest record that fits, or 0 if no record fits.
    #[inline]
    pub fn longest_record(&self) -> u64 {
        self.sendable.longest().max(self.capacity.longest()).min(self.memory.longest())
    }

    /// Reserves space for the first records of `segment`, and returns their size, which is zero if
    /// no record fits. One call reserves either records that can leave immediately or records that
    /// must wait, never both. A second call may therefore reserve more.
    #[inline]
    pub fn reserve(&mut self, segment: &Segment) -> Size {
        let longest = self.longest_record();
        if longest == 0 || segment.first().bytes > longest {
            return Size::ZERO;
        }
        let has_to_wait = segment.first().bytes > self.sendable.longest();
        let allowance = if has_to_wait { self.capacity } else { self.sendable };
        let size = segment.allowed(allowance).min(segment.allowed(self.memory));
        if has_to_wait {
            self.capacity = self.capacity.after(size);
        }
        // Reduce `sendable` even if these records have to wait: the records behind them cannot
        // overtake them, and so cannot leave immediately either.
        self.sendable = self.sendable.after(size);
        self.memory = self.memory.after(size);
        size
    }
}

impl State {
    /// Returns whether the reader may send more, and if so clears the backpressure.
    pub fn room_to_send(&mut self, now: Time) -> Room {
        if self.threads.is_stopped {
            return Room::Stopped;
        } else if !self.has_drained() {
            return Room::Later(None);
        }
        if self.backpressure.needs_lane {
            self.forget_idle_keys(now);
            if !self.has_room_for_key() {
                return Room::Later(Some(self.lanes.table.next_sweep));
            }
        }
        self.backpressure = Backpressure::default();
        Room::Now
    }

    /// Returns whether enough records have left for a blocked reader to continue. A key that
    /// exceeded its capacity must first drain to three quarters of it, so that the reader is not
    /// woken after every write.
    pub fn has_drained(&mut self) -> bool {
        if self.lanes.is_empty() {
            return true;
        }
        while let Some(&id) = self.backpressure.overfull.last() {
            let capacity = self.capacity(id, self.default_capacity()).limit;
            let quarter = Size { records: capacity.records.div_ceil(4), bytes: capacity.bytes / 4 };
            if !self.level(id).within(capacity - quarter) {
                return false;
            }
            self.backpressure.overfull.pop();
        }
        let headroom = self.max_memory.min(BLOCKING_MEMORY) / 4;
        let lacks_memory =
            self.backpressure.needs_memory && self.lanes.memory() + headroom > self.max_memory;
        !lacks_memory && !self.backpressure.needs_empty_bucket
    }

    /// Returns `true` if all of `segment` certainly fits in `capacity` and in memory. This quick
    /// check ignores that some records could leave immediately, so `false` means only "not sure".
    #[inline]
    pub fn clearly_fits(&self, segment: &Segment, capacity: Allowance) -> bool {
        let level = self.level(segment.lane);
        segment.size().within(self.memory_left(level).limit)
            && (level + segment.size()).within(capacity.limit)
    }

    /// Returns how much room is left for the records of an arriving `segment`. `capacity` is the
    /// capacity of the segment's key.
    #[inline]
    pub fn space_for(&self, segment: &Segment, capacity: Allowance, now: Time) -> Space {
        let level = self.level(segment.lane);
        let sendable = self.sendable(segment.lane, Some(segment), now);
        let waiting = level - sendable.part_of(level);
        Space {
            // A new record cannot leave immediately if an older record of its key has to wait.
            sendable: if waiting.is_zero() { sendable.after(level) } else { Allowance::NOTHING },
            capacity: capacity.after(waiting),
            memory: self.memory_left(level),
        }
    }

    /// Returns how many records and bytes of a lane could leave at `now` without waiting.
    /// `arriving` is the segment that is being admitted to the lane, if any.
    #[inline]
    pub fn sendable(&self, id: LaneId, arriving: Option<&Segment>, now: Time) -> Allowance {
        let lane = &self.lanes.table[id];
        match self.lanes.table.pacer(id) {
            Some(pacer) if !pacer.rate().is_unlimited() || lane.rate != RateId::DEFAULT => {
                allowance(lane.account.units(pacer, now, now), pacer)
            }
            // The key's own rate is unlimited, so only the overall limit can delay its records.
            // Other keys may have used that limit up. Allow at least one record regardless, so that
            // busy keys cannot cause a quiet key's only record to be dropped.
            Some(_) => self.sendable_overall(arriving, now).or_one_record(),
            None => self.sendable_overall(arriving, now),
        }
    }

    /// Returns how many records and bytes the overall limit would let leave immediately. If a quota
    /// sums a field, the result is an estimate: each record is assumed to have the average cost of
    /// the records in the bucket and in `arriving`.
    fn sendable_overall(&self, arriving: Option<&Segment>, now: Time) -> Allowance {
        let (mut records, mut costs) = (self.lanes.level.records, self.lanes.field_costs);
        if let Some(segment) = arriving {
            records += segment.size().records;
            costs += segment.costs();
        }
        let limit = &self.overall.limit;
        Budget::new(limit.available(now), &limit.pacer(), &self.settings.quotas)
            .estimate(records, &costs)
    }

    /// Returns the capacity of a key that has no rate of its own from `--key-rate` or `--adapt`.
    pub fn default_capacity(&self) -> Allowance {
        let key_rate =
            self.settings.per_key.map(|pacer| pacer.rate()).filter(|rate| !rate.is_unlimited());
        self.settings.capacity_at(key_rate.unwrap_or_else(|| self.overall.limit.pacer().rate()))
    }

    /// Returns the capacity of a lane. A capacity such as `-c 5s` depends on the rate, so it is
    /// recomputed for a lane whose rate comes from `--key-rate` or `--adapt`. All other lanes get
    /// `default`.
    #[inline(always)]
    pub fn capacity(&self, id: LaneId, default: Allowance) -> Allowance {
        let lane = &self.lanes.table[id];
        let has_key_rate = lane.rate != RateId::DEFAULT;
        if (has_key_rate || self.settings.adapts)
            && let Some(pacer) = self.lanes.table.pacer(id)
            && let Some(own) = lane.account.adapted(pacer).or(has_key_rate.then_some(*pacer))
        {
            return self.settings.capacity_at(own.rate());
        }
        default
    }

    #[inline]
    pub fn level(&self, id: LaneId) -> Size {
        self.lanes.table[id].level
    }

    /// Returns how many more bytes of memory a key may use, given the key's current `level`. An
    /// empty bucket accepts one record of any length.
    #[inline]
    fn memory_left(&self, level: Size) -> Allowance {
        // A sixteenth of the memory is reserved for keys that have no record in the bucket, so that
        // a flood from one key cannot crowd out the quiet keys.
        let reserved =
            if self.settings.has_keys() && !level.is_zero() { self.max_memory / 16 } else { 0 };
        let left = self.max_memory.saturating_sub(self.lanes.memory() + reserved);
        let left = Allowance::exactly(Size::at_most(left, Unit::Bytes));
        if self.lanes.is_empty() { left.or_one_record() } else { left }
    }

    /// Returns whether the key table can take one more key.
    #[inline]
    pub fn has_room_for_key(&self) -> bool {
        let table = &self.lanes.table;
        !self.settings.has_keys() || table.has_vacancy() || table.may_grow(self.memory_for_keys())
    }

    /// Returns the bytes of memory that the key table may use. At least an eighth of the bucket's
    /// memory is always left for records.
    #[inline]
    pub fn memory_for_keys(&self) -> u64 {
        // Under `Block` and `DropOldest`, the key table may claim memory that records are using,
        // because blocking or eviction will free that memory. The other modes never make records
        // give up memory, so the table gets only what the records leave.
        let for_records = match self.settings.overflow {
            Overflow::Block | Overflow::DropOldest => 0,
            Overflow::DropNewest | Overflow::Fail => self.lanes.record_memory,
        };
        self.max_memory.saturating_sub(for_records.max(self.max_memory / 8))
    }

    /// Deletes idle keys from the key table, if it is time for that periodic clean-up.
    pub fn forget_idle_keys(&mut self, now: Time) {
        let is_full = !self.has_room_for_key();
        self.lanes.table.sweep(is_full, now);
    }
}
