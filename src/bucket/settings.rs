//! What the user asked of the bucket, and the bounds that follow from it.

use std::time::Duration;

use crate::input::{Allowance, QuotaRule, Size};
use crate::pace::{Pacer, Rate, Unit};

/// Enough in the channel to keep the writer busy at any rate. With the turn in hand, it is 4 MiB.
pub const BLOCKING_MEMORY: u64 = 3 << 20;
/// Enough input in hand to keep the writer busy while the reader wakes up. At a rate that is never
/// reached that would be everything, so it is at most so many units.
const LEAST_READ_AHEAD: Duration = Duration::from_millis(4);
const LEAST_READ_AHEAD_UNITS: u64 = 256 << 10;

/// What happens to a record that does not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    Block,
    DropNewest,
    DropOldest,
    Fail,
}

impl Overflow {
    pub fn drops(self) -> bool {
        matches!(self, Self::DropNewest | Self::DropOldest)
    }
}

/// How much may wait, as it was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capacity {
    Amount(u64, Unit),
    Time(Duration),
}

#[derive(Clone, Debug)]
pub struct BucketSettings {
    /// For all records together: RATE, or with keys `--total`. It may be unlimited.
    pub overall: Pacer,
    /// With keys, RATE.
    pub per_key: Option<Pacer>,
    pub quotas: Vec<QuotaRule>,
    /// Whether `--adapt` steers RATE.
    pub adapts: bool,
    pub is_replay: bool,
    pub overflow: Overflow,
    pub capacity: Option<Capacity>,
    /// The bucket's share of `--max-memory`.
    pub max_memory: u64,
    /// Whether the input is regular files, whose records are all there from the start.
    pub input_is_complete: bool,
}

impl BucketSettings {
    pub fn has_keys(&self) -> bool {
        self.per_key.is_some()
    }

    /// RATE as it was typed.
    pub fn rate(&self) -> Rate {
        self.per_key.unwrap_or(self.overall).rate()
    }

    /// The rate that bounds the output, or with keys and no total, that of one key.
    pub fn output_rate(&self) -> Rate {
        let overall = self.overall.rate();
        if overall.is_unlimited() { self.rate() } else { overall }
    }

    /// Whether a full channel may block the reader. A capacity that was given, or that a replay is
    /// to find, has to hold also when each line comes in a read of its own.
    pub(super) fn lets_channel_block(&self) -> bool {
        self.overflow == Overflow::Block && self.capacity.is_none() && !self.is_replay
    }

    /// Returns whether the newest record always stays, however small the capacity works out to be.
    /// That is so under `DropOldest`, unless the capacity was given as zero.
    pub(super) fn keeps_newest(&self) -> bool {
        let is_zero =
            matches!(self.capacity, Some(Capacity::Amount(0, _) | Capacity::Time(Duration::ZERO)));
        self.overflow == Overflow::DropOldest && !is_zero
    }

    /// How much of one key may wait while `rate` is in force.
    pub(super) fn capacity_at(&self, rate: Rate) -> Allowance {
        let rate = if rate.is_unlimited() { self.quota_rate().unwrap_or(rate) } else { rate };
        let worth = |time| Allowance::exactly(Size::at_most(rate.amount_in(time), rate.unit()));
        let mut capacity = match self.capacity {
            Some(Capacity::Amount(amount, unit)) => Allowance::exactly(Size::at_most(amount, unit)),
            Some(Capacity::Time(time)) if self.keeps_newest() => worth(time).or_one_record(),
            Some(Capacity::Time(time)) => worth(time),
            // A list that is sorted by key has to be read to its end to run the keys side by side.
            // A replay shows by its level what capacity the log needs.
            None if (self.has_keys() || self.is_replay) && self.overflow == Overflow::Block => {
                Allowance::UNLIMITED
            }
            None => worth(Duration::from_secs(1)).or_one_record(),
        };
        if self.overflow == Overflow::Block && rate.quantum() > 1 {
            let least = rate.amount_in(LEAST_READ_AHEAD).min(LEAST_READ_AHEAD_UNITS);
            match rate.unit() {
                Unit::Records => capacity.limit.records = capacity.limit.records.max(least),
                Unit::Bytes => capacity.limit.bytes = capacity.limit.bytes.max(least),
            }
        }
        capacity
    }

    /// The memory for keys, and for records that have been read and not yet sent.
    pub(super) fn most_memory(&self) -> u64 {
        match (self.capacity, self.has_keys(), self.overflow) {
            (None, false, Overflow::Block) => self.max_memory.min(BLOCKING_MEMORY),
            // Queues that lose records at their own pace leave holes in the heap.
            (_, true, Overflow::DropOldest) => self.max_memory - self.max_memory / 6,
            _ => self.max_memory,
        }
    }

    /// The lowest rate that a quota allows in the long run: of records, or else of bytes.
    fn quota_rate(&self) -> Option<Rate> {
        let rates = self.quotas.iter().filter_map(|rule| {
            let (amount, window) = (rule.quota.amount.floor(), rule.quota.window);
            Rate::new(rule.unit()?, amount.into(), window.as_nanos()).ok()
        });
        rates.max_by_key(|rate| (rate.unit() == Unit::Records, rate.time_for(1 << 10)))
    }
}
