//! Determines the key, the role and the quota costs of each record, and merges consecutive records
//! that agree in all three into one segment.
//!
//! When no option distinguishes between records, a whole read becomes one segment without any work
//! per record.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::csv::{Layout, Row, RowKind};
use super::cut::Cut;
use super::{CostReader, Details, Framing, Key, KeyRule, Matcher, Role, Segment};
use crate::console::Console;
use crate::pace::Time;

/// If this many records at the start of the input all lack the key, the key option is probably
/// mistyped, and a warning is printed.
const KEYLESS_WARNING_AT: usize = 20;

pub struct Classifier {
    pub framing: Framing,
    pub key_rule: Option<KeyRule>,
    /// The `--pass` pattern. Records that match it are exempt from the rate and are never dropped.
    pub pass: Option<Matcher>,
    pub costs: CostReader,
    /// Whether every record gets a segment of its own, instead of sharing one with similar
    /// neighbours. Jobs and `--replay` need this, because they track each record separately.
    pub one_record_per_segment: bool,
    /// Whether to store the file's separator and header with each CSV row, so that later stages can
    /// split the row into cells.
    pub keeps_layout: bool,
    pub console: Console,
    /// Counts the records at the start of the input that lack a key, for the warning about a
    /// mistyped key option. Becomes `None` once a record has a key or the warning is printed.
    pub keyless_count: Option<usize>,
    /// The average length in bytes of the segments from the previous read, used to preallocate the
    /// list of segments for the next read.
    pub average_segment_length: usize,
}

/// Consecutive records that are being collected into one segment.
struct Group {
    range: Range<usize>,
    records: u64,
    key: Key,
    role: Role,
    details: Option<Box<Details>>,
    /// Whether this group may merge with a neighbouring group into one segment. A record with
    /// `details` of its own cannot merge. A CSV row with a quoted newline cannot merge either,
    /// because a merged segment is later split into records at each newline.
    can_merge: bool,
}

impl Classifier {
    /// Classifies the complete records in `bytes`, and returns them as segments whose arrival time
    /// is `now`. `cut` describes where the records end.
    pub fn segments(&mut self, bytes: Bytes, cut: &Cut, now: Time) -> Vec<Segment> {
        if let Some(layout) = &cut.layout {
            self.costs.use_layout(layout);
            if let Some(rule) = &mut self.key_rule {
                rule.use_layout(layout);
            }
        }
        if let Some(rows) = &cut.rows {
            return self.group(&bytes, rows.iter().copied(), cut, now);
        }
        let framing = self.framing;
        let may_be_too_long = framing != Framing::Stream && bytes.len() as u64 > self.costs.longest;
        let are_all_alike = self.key_rule.is_none()
            && !self.one_record_per_segment
            && !self.costs.reads_fields
            && !may_be_too_long
            && self.next_candidate(&bytes, 0) == bytes.len();
        if are_all_alike {
            let records = framing.measure(&bytes).records;
            return vec![Segment::new(bytes, records, framing, now)];
        }
        let rows = framing.records(&bytes).map(|it| Row { length: it.len(), kind: RowKind::Data });
        self.group(&bytes, rows, cut, now)
    }

    /// Splits `bytes` into segments. Neighbouring records share a segment if they have the same key
    /// and the same `Role` (paced or exempt). `rows` gives the length of each record.
    fn group(
        &mut self,
        bytes: &Bytes,
        rows: impl Iterator<Item = Row>,
        cut: &Cut,
        now: Time,
    ) -> Vec<Segment> {
        let framing = self.framing;
        let mut segments = Vec::with_capacity(bytes.len() / self.average_segment_length + 1);
        let mut last: Option<Group> = None;
        let finish = |segments: &mut Vec<Segment>, group: &mut Group| {
            segments.push(Segment::new(
                bytes.slice(group.range.clone()),
                group.records,
                framing,
                now,
            ));
            let segment = segments.last_mut().expect("it has just been pushed");
            segment.key = group.key;
            segment.role = group.role;
            if let Some(details) = group.details.take() {
                segment.set_details(details);
            }
        };
        let mut candidate = self.next_candidate(bytes, 0);
        let mut start = 0;
        for row in rows {
            let range = start..start + row.length;
            start = range.end;
            let mut next = self.classify(bytes, range, row.kind, candidate, cut.layout.as_ref());
            if candidate < start {
                candidate = self.next_candidate(bytes, start);
            }
            if cut.rows.is_some() {
                next.can_merge &=
                    framing.end_of_record(&bytes[next.range.clone()], 0) == Some(row.length);
            }
            match &mut last {
                Some(last)
                    if last.can_merge
                        && next.can_merge
                        && last.key == next.key
                        && last.role == next.role =>
                {
                    last.range.end = next.range.end;
                    last.records += 1;
                }
                Some(last) => {
                    finish(&mut segments, last);
                    *last = next;
                }
                None => last = Some(next),
            }
        }
        if let Some(last) = &mut last {
            finish(&mut segments, last);
        }
        self.average_segment_length = bytes.len() / segments.len();
        segments
    }

    /// Finds the key, role and quota costs of the record at `range` in `bytes`, and returns a group
    /// with just that record. The `--pass` pattern cannot match before the offset `candidate`, so a
    /// record that ends earlier is not tested against the pattern.
    #[inline(always)]
    fn classify(
        &mut self,
        bytes: &[u8],
        range: Range<usize>,
        kind: RowKind,
        candidate: usize,
        layout: Option<&Arc<Layout>>,
    ) -> Group {
        let (record, end) = (&bytes[range.clone()], range.end);
        let mut group = Group {
            range,
            records: 1,
            key: Key::NONE,
            role: Role::Paced,
            details: None,
            can_merge: false,
        };
        if kind == RowKind::Preamble {
            group.role = Role::Exempt;
            group.details.get_or_insert_default().is_preamble = true;
            return group;
        }
        let text = self.framing.text(record);
        if let Some(rule) = &mut self.key_rule {
            let key = rule.key(text);
            group.key = Key::of(key);
            if self.keyless_count.is_some() {
                let has_key = !key.is_empty();
                self.warn_if_keyless(has_key);
            }
        }
        if candidate < end && self.pass.as_mut().is_some_and(|pass| pass.is_match(text)) {
            group.role = Role::Exempt;
        }
        if let Err(fault) = self.costs.check_length(record.len()) {
            group.details.get_or_insert_default().fault = Some(fault.into());
        } else if self.costs.reads_fields && group.role == Role::Paced {
            let details = group.details.get_or_insert_default();
            match self.costs.costs(text) {
                Ok(costs) => details.costs = costs,
                Err(fault) => details.fault = Some(fault.into()),
            }
        }
        if self.keeps_layout && layout.is_some() {
            group.details.get_or_insert_default().layout = layout.cloned();
        }
        group.can_merge = group.details.is_none() && !self.one_record_per_segment;
        group
    }

    /// Returns the first offset in `bytes`, from `start` on, at which `--pass` could match. Returns
    /// `bytes.len()` if there is no such offset.
    #[inline]
    fn next_candidate(&self, bytes: &[u8], start: usize) -> usize {
        self.pass.as_ref().map_or(bytes.len(), |pass| pass.next_candidate(bytes, start))
    }

    fn warn_if_keyless(&mut self, has_key: bool) {
        self.keyless_count = self.keyless_count.filter(|_| !has_key).map(|count| count + 1);
        if self.keyless_count == Some(KEYLESS_WARNING_AT) {
            self.keyless_count = None;
            self.console.notice(&format!(
                "none of the first {KEYLESS_WARNING_AT} records has the key, so they share one bucket"
            ));
        }
    }
}
