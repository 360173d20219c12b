//! Counts gaps, for `--mark` and for a job's environment.
//!
//! A *gap* is a run of consecutive records of one key that were dropped. A gap is *open* until the
//! next record of that key is admitted. It is then *closed*: attached to that record, which carries
//! the count to the output.

use foldhash::HashMap;

use crate::input::{Gap, Key, KeyRule, Segment};

/// The most bytes of a key's text that a gap keeps, which is enough to recognise the key.
const LONGEST_NAME: usize = 256;
/// One open gap is allowed for each this many bytes of `--max-memory`, so that gaps use only a
/// small share of the memory.
const MEMORY_PER_GAP: u64 = 4096;

pub struct Gaps {
    /// Finds the text of a record's key. `None` if the run has no keys.
    key_rule: Option<KeyRule>,
    /// The open gap of each key. Once there are `max_open` entries, all further keys share the
    /// entry of `Key::NONE`.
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

    /// Adds the records of `dropped` to the open gap of their key, together with any gap that was
    /// attached to them.
    pub(super) fn widen(&mut self, dropped: &mut Segment) {
        let earlier = dropped.take_gap().map_or(0, |gap| gap.count);
        self.open_for(dropped).count += earlier + dropped.counted().records;
    }

    /// Reopens the gap that is attached to `unsent`, because that segment will never reach the
    /// output.
    pub(super) fn reopen(&mut self, unsent: &mut Segment) {
        if let Some(gap) = unsent.take_gap() {
            self.open_for(unsent).count += gap.count;
        }
    }

    /// Closes the open gap of the key of `next`, if there is one, by attaching the gap to `next`.
    #[inline]
    pub(super) fn close(&mut self, next: &mut Segment) {
        if let Some(mut gap) = self.open.remove(&next.key) {
            gap.count += next.gap().map_or(0, |own| own.count);
            next.details_mut().gap = Some(gap);
        }
    }

    /// Removes and returns all open gaps, sorted by key.
    pub(super) fn take_open(&mut self) -> Vec<Gap> {
        let mut gaps: Vec<_> = self.open.drain().map(|(_, gap)| gap).collect();
        gaps.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        gaps
    }

    /// Returns the open gap of the key of `segment`, opening a new one if necessary.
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
