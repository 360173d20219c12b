//! Gives each key a lane, and forgets the keys that owe nothing. Without keys there is one lane.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use hashbrown::HashTable;

use super::lanes::Queue;
use super::limits::Account;
use crate::input::{Key, LaneId, Size};
use crate::pace::{Pacer, Time};
use crate::sys;

/// A lane, and its share of the index.
const LANE_MEMORY: u64 = 112;
const FIRST_SWEEP_AT: usize = 4096;
/// Many times what sweeping one lane takes, so that a full table is not swept without a break.
const REST_PER_LANE_SWEPT: Duration = Duration::from_nanos(100);

/// What the bucket knows of one key.
pub struct Lane {
    key: Key,
    pub account: Account,
    /// The paced records of this key that are in the bucket, parked or still in the channel.
    pub level: Size,
    /// How many exempt records and retries are.
    pub unpaced: u32,
    pub queue: Option<Box<Queue>>,
    is_vacant: bool,
}

/// A lane keeps its id while it has records, so that only the reader has to look a key up.
pub struct KeyTable {
    lanes: Vec<Lane>,
    vacancies: Vec<LaneId>,
    index: HashTable<LaneId>,
    sweep_at: usize,
    /// When a full table may have room again.
    pub next_useful_sweep: Time,
}

impl KeyTable {
    pub fn new() -> Self {
        Self {
            lanes: Vec::new(),
            vacancies: Vec::new(),
            index: HashTable::new(),
            sweep_at: FIRST_SWEEP_AT,
            next_useful_sweep: Time::LONG_AGO,
        }
    }

    #[inline]
    pub fn find(&self, key: Key) -> Option<LaneId> {
        self.index.find(key.0, |&id| self[id].key == key).copied()
    }

    #[inline]
    pub fn find_or_add(&mut self, key: Key) -> LaneId {
        self.find(key).unwrap_or_else(|| self.add(key))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Lane> {
        self.lanes.iter_mut()
    }

    /// The table never shrinks.
    #[inline]
    pub fn memory(&self) -> u64 {
        self.lanes.len() as u64 * LANE_MEMORY
    }

    #[inline]
    pub fn has_vacancy(&self) -> bool {
        !self.vacancies.is_empty()
    }

    /// Whether a further lane fits, if the table may take `memory`.
    #[inline]
    pub fn may_grow(&self, memory: u64) -> bool {
        self.lanes.is_empty() || self.memory() + LANE_MEMORY <= memory
    }

    /// Now and then, and sooner if the table `is_full`, forgets the keys that owe nothing.
    pub fn sweep(&mut self, pacer: &Pacer, is_full: bool, now: Time) {
        let before = self.index.len();
        if before < self.sweep_at && !(is_full && now >= self.next_useful_sweep) {
            return;
        }
        // A key that has records waiting owes an interval once they have gone.
        let mut soonest = now + pacer.rate().time_for(1);
        for (id, lane) in (0..).zip(&mut self.lanes) {
            let has_records = !lane.level.is_zero() || lane.unpaced > 0;
            if lane.is_vacant || has_records || lane.account.was_charged_this_turn {
                continue;
            }
            let forgettable_at = lane.account.forgettable_at(pacer);
            soonest = soonest.min(forgettable_at);
            if forgettable_at <= now {
                lane.is_vacant = true;
                self.vacancies.push(id);
            }
        }
        if soonest <= now {
            self.reindex(self.index.capacity());
        }
        self.sweep_at = (self.index.len() * 2).max(self.lanes.len()).max(FIRST_SWEEP_AT);
        let rest = (REST_PER_LANE_SWEPT * before as u32).max(Duration::from_millis(1));
        self.next_useful_sweep = soonest.max(now + rest);
    }

    pub fn add(&mut self, key: Key) -> LaneId {
        if self.index.len() == self.index.capacity() {
            self.reindex(self.index.len() * 2 + 1);
        }
        let account = Account::UNUSED;
        let lane =
            Lane { key, account, level: Size::ZERO, unpaced: 0, queue: None, is_vacant: false };
        let id = self.vacancies.pop().unwrap_or(self.lanes.len() as LaneId);
        if let Some(vacant) = self.lanes.get_mut(id as usize) {
            *vacant = lane;
        } else {
            self.lanes.push(lane);
            if self.lanes.len().is_multiple_of(1 << 16) {
                // The table grows into new memory, and cannot use what records have left free.
                sys::release_free_memory();
            }
        }
        self.enter(id);
        id
    }

    /// Walking the lanes in order is several times faster than letting the index look each one up.
    fn reindex(&mut self, capacity: usize) {
        // Freed first, so that two indexes are never held at once.
        self.index = HashTable::new();
        self.index = HashTable::with_capacity(capacity);
        for id in 0..self.lanes.len() as LaneId {
            if !self[id].is_vacant {
                self.enter(id);
            }
        }
    }

    fn enter(&mut self, id: LaneId) {
        let hash = |&id: &LaneId| self.lanes[id as usize].key.0;
        self.index.insert_unique(hash(&id), id, hash);
    }
}

impl Index<LaneId> for KeyTable {
    type Output = Lane;

    #[inline]
    fn index(&self, id: LaneId) -> &Lane {
        &self.lanes[id as usize]
    }
}

impl IndexMut<LaneId> for KeyTable {
    #[inline]
    fn index_mut(&mut self, id: LaneId) -> &mut Lane {
        &mut self.lanes[id as usize]
    }
}
