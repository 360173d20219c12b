//! The bucket's settings, and the capacity and memory bound that follow from them.

use std::time::Duration;

use super::key_rates::KeyRate;
use crate::input::{Allowance, QuotaRule, Size};
use crate::pace::{Pacer, Rate, Unit};

/// The bucket's memory limit, in bytes, under `--overflow block` with no keys and no `--capacity`.
/// It is enough to keep the writer busy at any rate. The write in progress can hold 1 MiB more,
/// which gives the 4 MiB that the manual states.
pub const BLOCKING_MEMORY: u64 = 3 << 20;
/// At a high rate, the capacity is raised to hold at least this much time's worth of records. The
/// writer then does not run out of records while a blocked reader wakes up.
const MIN_READ_AHEAD: Duration = Duration::from_millis(4);
/// The most records or bytes to which `MIN_READ_AHEAD` can raise the capacity. Without this cap, an
/// unlimited rate would make the capacity unlimited too.
const MAX_READ_AHEAD_UNITS: u64 = 256 << 10;

/// What happens to a record that does not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    /// Stop reading until there is room.
    Block,
    /// Drop the arriving record.
    DropNewest,
    /// Drop the records of the same key that have waited longest.
    DropOldest,
    /// Stop reading, send the records in the bucket, and exit with status 3.
    Fail,
}

impl Overflow {
    pub fn drops(self) -> bool {
        matches!(self, Self::DropNewest | Self::DropOldest)
    }
}

/// The value of `--capacity`: how many records or bytes of one key may wait. A time stands for the
/// amount that the rate sends in that time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capacity {
    Amount(u64, Unit),
    Time(Duration),
}

#[derive(Clone, Debug)]
pub struct BucketSettings {
    /// The rate of all records together: RATE, or `--total` if the run has keys. It may be
    /// unlimited.
    pub overall: Pacer,
    /// The rate of each key, which is RATE. `None` if the run has no keys.
    pub per_key: Option<Pacer>,
    /// The keys that have a rate of their own in place of `per_key`. No key occurs twice.
    pub key_rates: Vec<KeyRate>,
    pub quotas: Vec<QuotaRule>,
    /// Whether `--adapt` was given, so that the server's replies can lower the rate.
    pub adapts: bool,
    pub is_replay: bool,
    pub overflow: Overflow,
    pub capacity: Option<Capacity>,
    /// The bucket's share of `--max-memory`, in bytes.
    pub max_memory: u64,
    /// Whether the input consists of regular files, so that the reader never waits for a producer.
    pub input_is_complete: bool,
}

impl BucketSettings {
    pub fn has_keys(&self) -> bool {
        self.per_key.is_some()
    }

    /// Returns whether `--adapt` adjusts the overall rate. If the run has keys, `--adapt` adjusts
    /// each key's own rate instead.
    pub fn adapts_overall_rate(&self) -> bool {
        self.adapts && !self.has_keys()
    }

    /// Returns RATE as it was given on the command line.
    pub fn rate(&self) -> Rate {
        self.per_key.unwrap_or(self.overall).rate()
    }

    /// Returns the overall rate, or RATE if the run has keys and no `--total`.
    pub fn output_rate(&self) -> Rate {
        let overall = self.overall.rate();
        if overall.is_unlimited() { self.rate() } else { overall }
    }

    /// Returns whether a full channel may block the reader. If each read brings one line, the
    /// channel fills after few records, and so acts as a small, hidden capacity. That must not
    /// override an explicit `--capacity`, or limit a replay, which measures how many records have
    /// to wait.
    pub(super) fn lets_channel_block(&self) -> bool {
        self.overflow == Overflow::Block && self.capacity.is_none() && !self.is_replay
    }

    /// Returns whether a key that is over its capacity keeps its newest record, at the expense of
    /// older records. That is so under `drop-oldest`, unless the user gave a capacity of zero.
    pub(super) fn keeps_newest(&self) -> bool {
        let is_zero =
            matches!(self.capacity, Some(Capacity::Amount(0, _) | Capacity::Time(Duration::ZERO)));
        self.overflow == Overflow::DropOldest && !is_zero
    }

    /// Returns whether evicting a key's first record can change the time of the next turn. That
    /// needs records of different costs, as under a byte rate or a quota.
    pub(super) fn eviction_changes_deadline(&self) -> bool {
        let costs_differ = self.rate().unit() == Unit::Bytes || !self.quotas.is_empty();
        self.overflow == Overflow::DropOldest && costs_differ
    }

    /// Returns the capacity of a key that is paced at `rate`. For example, `-c 5s` at `10/s` is 50
    /// records. If `rate` is unlimited, the average rate of the tightest quota is used in its
    /// place.
    pub(super) fn capacity_at(&self, rate: Rate) -> Allowance {
        let rate = if rate.is_unlimited() { self.quota_rate().unwrap_or(rate) } else { rate };
        let worth = |time| Allowance::exactly(Size::at_most(rate.amount_in(time), rate.unit()));
        let mut capacity = match self.capacity {
            Some(Capacity::Amount(amount, unit)) => Allowance::exactly(Size::at_most(amount, unit)),
            Some(Capacity::Time(time)) if self.keeps_newest() => worth(time).or_one_record(),
            Some(Capacity::Time(time)) => worth(time),
            // The capacity is unlimited by default in two cases. With keys, the input may be sorted
            // by key, and blocking on the first key would hold up all later keys. In a replay, the
            // level must be free to grow, to show what capacity the log needs.
            None if (self.has_keys() || self.is_replay) && self.overflow == Overflow::Block => {
                Allowance::UNLIMITED
            }
            None => worth(Duration::from_secs(1)).or_one_record(),
        };
        if self.overflow == Overflow::Block && rate.quantum() > 1 {
            let least = rate.amount_in(MIN_READ_AHEAD).min(MAX_READ_AHEAD_UNITS);
            match rate.unit() {
                Unit::Records => capacity.limit.records = capacity.limit.records.max(least),
                Unit::Bytes => capacity.limit.bytes = capacity.limit.bytes.max(least),
            }
        }
        capacity
    }

    /// Returns the bytes of memory that the bucket may use for keys and waiting records.
    pub(super) fn memory_bound(&self) -> u64 {
        match (self.capacity, self.has_keys(), self.overflow) {
            (None, false, Overflow::Block) => self.max_memory.min(BLOCKING_MEMORY),
            // Eviction from many queues frees records in no particular order, which fragments the
            // heap, so a sixth of the budget is left as slack.
            (_, true, Overflow::DropOldest) => self.max_memory - self.max_memory / 6,
            _ => self.max_memory,
        }
    }

    /// Returns the average rate (`amount / window`) of the tightest quota. Quotas on records take
    /// precedence over quotas on bytes, and quotas that sum a field are ignored.
    fn quota_rate(&self) -> Option<Rate> {
        let rates = self.quotas.iter().filter_map(|rule| {
            let (amount, window) = (rule.quota.amount.floor(), rule.quota.window);
            Rate::new(rule.unit()?, amount.into(), window.as_nanos()).ok()
        });
        rates.max_by_key(|rate| (rate.unit() == Unit::Records, rate.time_for(1 << 10)))
    }
}
