//! The key table, which maps each key to its *lane*: everything that the bucket knows about the key.
//! A run without keys has a single lane.
//!
//! A key with no records in the bucket must still be remembered until its rate would let a new
//! record leave at once. After that, a *sweep* of the table forgets the key and reuses its lane.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use hashbrown::HashTable;

use super::account::Account;
use super::key_rates::{KeyRates, RateId};
use super::queue::Queue;
use crate::input::{Key, LaneId, Role, Segment, Size};
use crate::pace::{Pacer, Time};
use crate::sys;

/// The estimated bytes of memory for one lane, including its entry in the hash table of keys.
const LANE_MEMORY: u64 = 112;
/// Searching for idle keys to delete is not worthwhile with fewer keys than this, unless the key
/// table is full.
const MIN_KEYS_TO_SWEEP: usize = 4096;
/// Limits the CPU time spent on searching a full key table for idle keys. The pause between two
/// searches is at least this duration for each key: 0.1 s for a million keys.
const SWEEP_PAUSE_PER_LANE: Duration = Duration::from_nanos(100);
/// Freed memory is returned to the system each time the table has grown by this many lanes.
const LANES_PER_MEMORY_RELEASE: usize = 1 << 16;

/// Everything that the bucket knows about one key.
pub struct Lane {
    key: Key,
    /// Which rate the key is paced at.
    pub rate: RateId,
    /// How much of its rate the key has used.
    pub account: Account,
    /// The total size of the key's paced records in the bucket, whether parked or in the channel.
    pub level: Size,
    /// The number of the key's exempt records and retries in the bucket. `level` excludes them.
    pub unpaced: u32,
    /// The key's parked records, or `None` if there are none.
    pub queue: Option<Box<Queue>>,
    /// Whether the lane's key was idle and has been deleted, so that the lane is free for another
    /// key.
    is_vacant: bool,
}

/// All lanes, indexed by [`LaneId`]. A lane keeps its id for as long as it has records, so a segment
/// can carry the id, and the writer never has to look a key up.
pub struct KeyTable {
    lanes: Vec<Lane>,
    /// The ids of the lanes whose keys have been deleted. New keys reuse these lanes.
    vacancies: Vec<LaneId>,
    /// The ids of the occupied lanes, hashed by key.
    index: HashTable<LaneId>,
    pub rates: KeyRates,
    /// When the table grows to this many keys, it is searched for idle keys to delete.
    keys_at_next_sweep: usize,
    /// The earliest time at which a full table is searched again for idle keys to delete.
    pub next_sweep: Time,
}

impl KeyTable {
    pub fn new(rates: KeyRates) -> Self {
        Self {
            lanes: Vec::new(),
            vacancies: Vec::new(),
            index: HashTable::new(),
            rates,
            keys_at_next_sweep: MIN_KEYS_TO_SWEEP,
            next_sweep: Time::LONG_AGO,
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

    /// Returns the rate and burst of a lane's key, or `None` if the run has no keys.
    #[inline(always)]
    pub fn pacer(&self, id: LaneId) -> Option<&Pacer> {
        self.rates.pacer(self[id].rate)
    }

    /// Returns a lane's usage of its rate, and the pacer that defines the rate. Returns `None` if
    /// the run has no keys.
    #[inline(always)]
    pub fn account_mut(&mut self, id: LaneId) -> Option<(&mut Account, &Pacer)> {
        let lane = &mut self.lanes[id as usize];
        Some((&mut lane.account, self.rates.pacer(lane.rate)?))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Lane> {
        self.lanes.iter_mut()
    }

    /// Returns the estimated bytes of memory that the table uses. Vacant lanes count too, because
    /// the table never shrinks.
    #[inline]
    pub fn memory(&self) -> u64 {
        self.lanes.len() as u64 * LANE_MEMORY
    }

    /// Returns whether the key of `segment` gets a lane even if the table is full. Exempt records
    /// and keys named in `--key-rate` always do, so that a flood of other keys cannot shut them
    /// out.
    pub fn always_has_room_for(&self, segment: &Segment) -> bool {
        segment.role == Role::Exempt || self.rates.has_own_rate(segment.key)
    }

    #[inline]
    pub fn has_vacancy(&self) -> bool {
        !self.vacancies.is_empty()
    }

    /// Returns whether one more lane fits within `max_memory` bytes. The first lane always fits.
    #[inline]
    pub fn may_grow(&self, max_memory: u64) -> bool {
        self.lanes.is_empty() || self.memory() + LANE_MEMORY <= max_memory
    }

    /// Deletes the idle keys: those that have no records, and whose rate would let a new record
    /// leave at once.
    ///
    /// Searching for idle keys reads the whole table, so most calls do nothing. The search runs
    /// when the number of keys has doubled since the last search, or when `is_full` is set and the
    /// time `next_sweep` has come.
    pub fn sweep(&mut self, is_full: bool, now: Time) {
        let Some(default) = self.rates.pacer(RateId::DEFAULT) else { return };
        let keys_before = self.index.len();
        if keys_before < self.keys_at_next_sweep && !(is_full && now >= self.next_sweep) {
            return;
        }
        // While searching, also find the earliest time at which any key can be deleted. Start with
        // one interval from now: a key that still has records cannot become idle sooner.
        let mut first_forgettable = now + default.rate().time_for(1);
        for (id, lane) in (0..).zip(&mut self.lanes) {
            let has_records = !lane.level.is_zero() || lane.unpaced > 0;
            if lane.is_vacant || has_records || lane.account.was_charged_this_turn {
                continue;
            }
            let pacer = self.rates.pacer(lane.rate).unwrap_or(default);
            let forgettable_at = lane.account.forgettable_at(pacer);
            first_forgettable = first_forgettable.min(forgettable_at);
            if forgettable_at <= now {
                lane.is_vacant = true;
                self.vacancies.push(id);
            }
        }
        if first_forgettable <= now {
            self.rebuild_index(self.index.capacity());
        }
        self.keys_at_next_sweep =
            (self.index.len() * 2).max(self.lanes.len()).max(MIN_KEYS_TO_SWEEP);
        let pause = (SWEEP_PAUSE_PER_LANE * keys_before as u32).max(Duration::from_millis(1));
        self.next_sweep = first_forgettable.max(now + pause);
    }

    /// Gives a lane to `key`, which must not be in the table, and returns the lane's id.
    pub fn add(&mut self, key: Key) -> LaneId {
        if self.index.len() == self.index.capacity() {
            self.rebuild_index(self.index.len() * 2 + 1);
        }
        let lane = Lane {
            key,
            rate: self.rates.note_key(key),
            account: Account::UNUSED,
            level: Size::ZERO,
            unpaced: 0,
            queue: None,
            is_vacant: false,
        };
        let id = self.vacancies.pop().unwrap_or(self.lanes.len() as LaneId);
        if let Some(vacant) = self.lanes.get_mut(id as usize) {
            *vacant = lane;
        } else {
            self.lanes.push(lane);
            if self.lanes.len().is_multiple_of(LANES_PER_MEMORY_RELEASE) {
                // Sent records leave small free blocks in the heap. The growing `lanes` vector
                // needs one large block, so it cannot reuse them. Return the small blocks to the
                // system, to keep the process within `--max-memory`.
                sys::release_free_memory();
            }
        }
        self.add_to_index(id);
        id
    }

    /// Rebuilds the hash table from keys to lanes, with room for `capacity` keys. Letting the hash
    /// table resize itself would be several times slower, because it would read the lanes in random
    /// order.
    fn rebuild_index(&mut self, capacity: usize) {
        // Free the old index first, so that the two are never in memory together.
        self.index = HashTable::new();
        self.index = HashTable::with_capacity(capacity);
        for id in 0..self.lanes.len() as LaneId {
            if !self[id].is_vacant {
                self.add_to_index(id);
            }
        }
    }

    fn add_to_index(&mut self, id: LaneId) {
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
