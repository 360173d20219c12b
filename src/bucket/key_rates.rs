//! The rate of each key: RATE, unless `--key-rate` gives the key a rate of its own.
//!
//! A key's rate is looked up once, when the key gets its lane. The lane then stores a [`RateId`], so
//! the number of `--key-rate` options has no effect on the cost of a record.

use foldhash::HashMap;

use crate::input::Key;
use crate::pace::{Pacer, Rate};

/// One `--key-rate KEY=RATE` option.
#[derive(Clone, Debug)]
pub struct KeyRate {
    /// The text of the key.
    pub key: Box<[u8]>,
    pub rate: Rate,
}

/// Identifies a key's rate: the main RATE argument, or one of the `--key-rate` options. The number
/// is an index into `KeyRates::pacers`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RateId(u32);

impl RateId {
    /// Identifies RATE, which applies to every key that has no `--key-rate`.
    pub const DEFAULT: Self = Self(0);
}

pub struct KeyRates {
    /// The pacer for the main RATE argument, followed by a pacer for each `--key-rate` option.
    /// Empty if the run has no keys.
    pacers: Vec<Pacer>,
    /// The keys that have a `--key-rate`.
    overrides: HashMap<Key, Override>,
}

struct Override {
    rate: RateId,
    /// Whether any record of the input has had this key.
    has_appeared: bool,
}

impl KeyRates {
    /// Creates a pacer for each `--key-rate` in `options`. `default` is the pacer for all other
    /// keys, or `None` if the run has no keys. Every pacer gets the same `--burst` as `default`.
    pub fn new(default: Option<Pacer>, options: &[KeyRate]) -> Self {
        let mut rates = Self { pacers: Vec::new(), overrides: HashMap::default() };
        let Some(default) = default else { return rates };
        rates.pacers.push(default);
        for option in options {
            let rate = RateId(rates.pacers.len() as u32);
            rates.pacers.push(default.at(option.rate));
            rates.overrides.insert(Key::of(&option.key), Override { rate, has_appeared: false });
        }
        rates
    }

    /// Returns the pacer of a rate, or `None` if the run has no keys.
    #[inline(always)]
    pub fn pacer(&self, rate: RateId) -> Option<&Pacer> {
        self.pacers.get(rate.0 as usize)
    }

    /// Notes that `key` has appeared in the input, and returns which rate applies to it.
    #[inline]
    pub fn note_key(&mut self, key: Key) -> RateId {
        let Some(entry) = self.overrides.get_mut(&key) else { return RateId::DEFAULT };
        entry.has_appeared = true;
        entry.rate
    }

    pub fn has_own_rate(&self, key: Key) -> bool {
        self.overrides.contains_key(&key)
    }

    /// Returns whether `key` has a `--key-rate` and has not appeared in the input.
    pub fn is_unused(&self, key: Key) -> bool {
        self.overrides.get(&key).is_some_and(|entry| !entry.has_appeared)
    }
}
