//! Works out the key, the role and the costs of each record, where options need them, and puts
//! neighbours that agree in all of that into one segment.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::csv::{Layout, Row, RowKind};
use super::splitter::Cut;
use super::{CostReader, Details, Framing, Key, KeyRule, Matcher, Role, Segment};
use crate::console::Console;
use crate::pace::Time;

/// A key that none of so many first records has is probably mistyped.
const FIRST_RECORDS: usize = 20;

pub struct Classifier {
    pub framing: Framing,
    pub key_rule: Option<KeyRule>,
    /// The records that are exempt.
    pub pass: Option<Matcher>,
    pub costs: CostReader,
    /// Whether each record has to be a segment of its own.
    pub one_by_one: bool,
    /// Whether a CSV row needs its layout further on.
    pub keeps_layout: bool,
    pub console: Console,
    /// How many records have had no key. `None` once that is no longer in question.
    pub keyless: Option<usize>,
    /// The average of the last read, to size the next list by.
    pub last_segment_length: usize,
}

/// Neighbours that will be one segment.
struct Group {
    range: Range<usize>,
    records: u64,
    key: Key,
    role: Role,
    details: Option<Box<Details>>,
    /// Whether the framing would find the end of its last record, so that another may follow.
    is_open: bool,
}

impl Classifier {
    /// `bytes` are those of `cut`.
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
            && !self.one_by_one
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

    fn group(
        &mut self,
        bytes: &Bytes,
        rows: impl Iterator<Item = Row>,
        cut: &Cut,
        now: Time,
    ) -> Vec<Segment> {
        let framing = self.framing;
        let mut segments = Vec::with_capacity(bytes.len() / self.last_segment_length + 1);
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
                next.is_open &=
                    framing.end_of_record(&bytes[next.range.clone()], 0) == Some(row.length);
            }
            match &mut last {
                Some(last)
                    if last.is_open
                        && next.is_open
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
        self.last_segment_length = bytes.len() / segments.len();
        segments
    }

    /// A group of the one record in `range`. No record before the offset `candidate` is exempt.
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
            is_open: false,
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
            if self.keyless.is_some() {
                let has_key = !key.is_empty();
                self.note_key(has_key);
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
        group.is_open = group.details.is_none() && !self.one_by_one;
        group
    }

    /// No record from `start` on that ends at or before this offset matches `--pass`.
    #[inline]
    fn next_candidate(&self, bytes: &[u8], start: usize) -> usize {
        self.pass.as_ref().map_or(bytes.len(), |pass| pass.next_candidate(bytes, start))
    }

    fn note_key(&mut self, has_key: bool) {
        self.keyless = self.keyless.filter(|_| !has_key).map(|count| count + 1);
        if self.keyless == Some(FIRST_RECORDS) {
            self.keyless = None;
            self.console.notice(&format!(
                "none of the first {FIRST_RECORDS} records has the key, so they share one bucket"
            ));
        }
    }
}
