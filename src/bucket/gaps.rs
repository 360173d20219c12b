//! Counts the records of a key that are dropped in a row, and tells the record that follows them.

use foldhash::HashMap;

use crate::input::{Gap, Key, KeyRule, Segment};

/// Enough of a key to recognise it by.
const LONGEST_NAME: usize = 256;
/// So that open gaps take a small share of the memory.
const MEMORY_PER_GAP: u64 = 4096;

pub struct Gaps {
    key_rule: Option<KeyRule>,
    /// The gaps that no record has followed yet. When there are too many, further keys share the
    /// one of `Key::NONE`.
    open: HashMap<Key, Gap>,
    most: usize,
}

impl Gaps {
    pub fn new(key_rule: Option<KeyRule>, max_memory: u64) -> Self {
        Self { key_rule, open: HashMap::default(), most: (max_memory / MEMORY_PER_GAP) as usize }
    }

    /// Adds a `dropped` segment, and the gap before it, to the open gap of its key.
    pub(super) fn widen(&mut self, dropped: &mut Segment) {
        let earlier = dropped.take_gap().map_or(0, |gap| gap.count);
        self.open_for(dropped).count += earlier + dropped.counted().records;
    }

    /// Opens the gap before `unsent` again, as that will not be there to show it.
    pub(super) fn reopen(&mut self, unsent: &mut Segment) {
        if let Some(gap) = unsent.take_gap() {
            self.open_for(unsent).count += gap.count;
        }
    }

    /// Closes the open gap of the key of `next`, if there is one, and attaches it to that segment.
    #[inline]
    pub(super) fn close(&mut self, next: &mut Segment) {
        if let Some(mut gap) = self.open.remove(&next.key) {
            gap.count += next.gap().map_or(0, |own| own.count);
            next.details_mut().gap = Some(gap);
        }
    }

    pub(super) fn take_open(&mut self) -> Vec<Gap> {
        let mut gaps: Vec<_> = self.open.drain().map(|(_, gap)| gap).collect();
        gaps.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        gaps
    }

    fn open_for(&mut self, segment: &Segment) -> &mut Gap {
        if self.open.len() >= self.most && !self.open.contains_key(&segment.key) {
            return self.open.entry(Key::NONE).or_default();
        }
        self.open.entry(segment.key).or_insert_with(|| {
            let name = self.key_rule.as_mut().map_or(&[][..], |rule| rule.key_of(segment));
            Gap { count: 0, key: name[..name.len().min(LONGEST_NAME)].into() }
        })
    }
}
