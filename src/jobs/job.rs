//! A job: a record, or a batch of records, for which the command has to run.

use std::ops::Range;

use crate::input::{Key, Record, Segment};
use crate::quote::quoted;

/// The number of bytes after which a message cuts a quoted record short.
const LONGEST_NAME: usize = 80;

pub struct Job(pub Segment);

impl Job {
    pub fn from_segment(segment: Segment) -> Self {
        Self(segment)
    }

    pub fn segment(&self) -> &Segment {
        &self.0
    }

    pub fn into_segment(self) -> Segment {
        self.0
    }

    pub fn key(&self) -> Key {
        self.0.key
    }

    pub fn records(&self) -> impl DoubleEndedIterator<Item = Record<'_>> + Clone {
        self.0.members()
    }

    pub fn record_count(&self) -> u64 {
        self.0.counted().records
    }

    /// Returns the number of the job's first record, which identifies the job.
    pub fn number(&self) -> u64 {
        self.0.number()
    }

    /// Returns the range from the number of the job's first record to that of its last.
    pub fn numbers(&self) -> Range<u64> {
        self.number()..self.records().next_back().map_or(0, |last| last.number) + 1
    }

    /// Returns whether `--done` skipped the record just before this job.
    pub fn follows_done(&self) -> bool {
        self.0.details.as_ref().is_some_and(|details| details.follows_done)
    }

    /// Returns a short quote of the job's first record, to name the job in a message.
    pub fn name(&self) -> String {
        let first = short_quote(self.records().next().map_or(&[], |first| first.text));
        match self.record_count() - 1 {
            0 => first,
            others => format!("{first} and {others} more"),
        }
    }

    /// Returns the job's stdin under `--stdin`: the text of each record, followed by the delimiter.
    pub fn input(&self) -> Vec<u8> {
        let mut input = Vec::with_capacity(self.segment().bytes().len() + 1);
        for record in self.records() {
            input.extend_from_slice(record.text);
            input.extend(record.framing.delimiter());
        }
        input
    }
}

/// Quotes `text` for a message. A long text is cut short at the start of a UTF-8 character.
pub fn short_quote(text: &[u8]) -> String {
    let starts_character = |&at: &usize| text.get(at).is_some_and(|byte| byte & 0xc0 != 0x80);
    match (LONGEST_NAME..LONGEST_NAME + 4).find(starts_character) {
        Some(end) => quoted(&[&text[..end], b"..."].concat()),
        None => quoted(text),
    }
}
