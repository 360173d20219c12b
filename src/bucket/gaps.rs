//! Counts gaps, so that the outlet can report where records were dropped.
//!
//! A *gap* is a run of consecutive records of one key that were dropped. A gap is *open* until the
//! next record of that key is admitted. It is then *closed*: attached to that record, which carries
//! the count to the output.

use foldhash::HashMap;

use crate::input::{Gap, Key, KeyRule, Segment};

/// A gap stores its key's text for the mark, truncated to this many bytes.
const LONGEST_NAME: usize = 256;
/// The table of gaps may have one entry for this many bytes of `--max-memory`. This keeps the table
/// to a small share of the memory.
const MEMORY_PER_GAP: u64 = 4096;

pub struct Gaps {
    /// Finds the text of a record's key. `None` if the run has no keys.
    key_rule: Option<KeyRule>,
    /// For each key, the number of records dropped since a record of that key was last admitted.
    /// Once the map has `max_open` entries, the drops of further keys are counted together under
    /// `Key::NONE`.
    open: HashMap<Key, Gap>,
    max_open: usize,
}

impl Gaps {
    pub fn new(key_rule: Option<KeyRule>, max_memory: u64) -> Self {
        Self {
            key_rule,
            open: HashMap::default(),
            max_open: (max_memory / MEMORY_PER_GAP) as usize,
        }
    }

    /// Adds the records of `dropped` to their key's count of consecutive drops. If a gap of earlier
    /// drops is attached to `dropped`, those drops are added too.
    pub(super) fn add_dropped(&mut self, dropped: &mut Segment) {
        let earlier = dropped.take_gap().map_or(0, |gap| gap.count);
        self.open_for(dropped).count += earlier + dropped.counted().records;
    }

    /// Detaches the gap, if any, from a segment that will never be written. The gap's drops are
    /// then reported at the end of the output instead.
    pub(super) fn reopen(&mut self, unsent: &mut Segment) {
        if let Some(gap) = unsent.take_gap() {
            self.open_for(unsent).count += gap.count;
        }
    }

    /// Attaches a gap to `next` if the preceding records of its key were dropped. The outlet
    /// reports the gap when it sends `next`.
    #[inline]
    pub(super) fn close(&mut self, next: &mut Segment) {
        if let Some(mut gap) = self.open.remove(&next.key) {
            gap.count += next.gap().map_or(0, |own| own.count);
            next.details_mut().gap = Some(gap);
        }
    }

    /// Removes and returns the gaps that no admitted record has followed, sorted by key.
    pub(super) fn take_open(&mut self) -> Vec<Gap> {
        let mut gaps: Vec<_> = self.open.drain().map(|(_, gap)| gap).collect();
        gaps.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        gaps
    }

    /// Returns the gap that counts the current drops of `segment`'s key, and creates the gap if
    /// necessary.
    fn open_for(&mut self, segment: &Segment) -> &mut Gap {
        if self.open.len() >= self.max_open && !self.open.contains_key(&segment.key) {
            return self.open.entry(Key::NONE).or_default();
        }
        self.open.entry(segment.key).or_insert_with(|| {
            let name = self.key_rule.as_mut().map_or(&[][..], |rule| rule.key_of(segment));
            Gap { count: 0, key: name[..name.len().min(LONGEST_NAME)].into() }
        })
    }
}
