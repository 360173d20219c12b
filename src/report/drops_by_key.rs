//! Counts dropped records by key, so that a notice can name the keys that lost the most.

use std::cmp::Reverse;
use std::mem;

use foldhash::HashMap;

use crate::input::{Key, Segment};
use crate::quote::quoted;

/// The largest number of keys that one notice names.
const MAX_KEYS_NAMED: usize = 3;
/// The most keys whose drops are counted, which bounds the memory. Beyond this number, the keys are
/// ranked by their drops, and the counts of the lower half are discarded.
const MAX_KEYS_COUNTED: usize = 4096;
/// The name of a key is truncated to this many bytes.
const MAX_NAME_BYTES: usize = 100;

#[derive(Default)]
pub struct DropsByKey(HashMap<Key, KeyDrops>);

struct KeyDrops {
    name: Vec<u8>,
    total: u64,
    since_last_notice: u64,
}

impl DropsByKey {
    /// Counts the records of `segment` as dropped. If the segment's key is new, `name` is called
    /// to get the key as text.
    pub fn add(&mut self, segment: &Segment, name: impl FnOnce() -> Vec<u8>) {
        if self.0.len() > MAX_KEYS_COUNTED {
            let mut totals: Vec<u64> = self.0.values().map(|key| key.total).collect();
            let median = *totals.select_nth_unstable(MAX_KEYS_COUNTED / 2).1;
            self.0.retain(|_, key| key.total > median);
        }
        let key = self.0.entry(segment.key).or_insert_with(|| {
            let mut name = name();
            name.truncate(MAX_NAME_BYTES);
            name.shrink_to_fit();
            KeyDrops { name, total: 0, since_last_notice: 0 }
        });
        key.total += segment.size().records;
        key.since_last_notice += segment.size().records;
    }

    /// Returns text to append to a notice, which names the keys with the most drops since the
    /// previous call.
    pub fn take_recent_worst(&mut self) -> String {
        name_worst(
            self.0.values_mut().map(|key| (mem::take(&mut key.since_last_notice), &*key.name)),
        )
    }

    /// Returns text to append to a notice, which names the keys with the most drops in the whole
    /// run.
    pub fn overall_worst(&self) -> String {
        name_worst(self.0.values().map(|key| (key.total, &*key.name)))
    }
}

/// Returns a text such as "; most from 'db' (7), 'web' (2)", or "" if no key stands out.
fn name_worst<'a>(counts: impl Iterator<Item = (u64, &'a [u8])>) -> String {
    let mut counts: Vec<_> = counts.filter(|&(count, _)| count > 0).collect();
    counts.sort_unstable_by_key(|&(count, key)| (Reverse(count), key));
    // If many keys have each lost a single record, naming three of them would be arbitrary.
    if counts.len() > MAX_KEYS_NAMED && counts[0].0 == 1 {
        return String::new();
    }
    let mut named = Vec::new();
    for (count, key) in counts.into_iter().take(MAX_KEYS_NAMED) {
        let name = if key.is_empty() { "no key".into() } else { quoted(key) };
        named.push(format!("{name} ({count})"));
    }
    if named.is_empty() { String::new() } else { format!("; most from {}", named.join(", ")) }
}
