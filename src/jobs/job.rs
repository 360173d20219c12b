//! A job: a record, or a batch of records, for which the command has to run.
//!
//! A job waits in the bucket as a segment of one record, even if it is a batch. The facts that only
//! jobs need, such as record numbers, travel with that segment as its attachment.

use std::iter;
use std::ops::Range;
use std::sync::Arc;

use crate::input::csv::Layout;
use crate::input::{Attachment, Framing, Key, Segment, Size};
use crate::quote::quoted;

/// A message that quotes a record truncates the record after this many bytes.
const LONGEST_QUOTE: usize = 80;

/// A record, or a batch of records, for which the command runs. A job is stored as a segment so
/// that it can wait in the bucket. The segment's attachment, [`Members`], lists the job's records.
pub struct Job(Segment);

/// The input records that a job consists of.
#[derive(Debug)]
struct Members {
    first: Member,
    /// The records after the first. Empty unless the job is a batch.
    others: Vec<Member>,
}

/// One input record of a job.
#[derive(Debug)]
pub struct Member {
    /// Where the record, including its ending, lies in the bytes of the job's segment.
    pub range: Range<usize>,
    pub number: u64,
    pub is_repeat: bool,
    /// Whether the previous input record was skipped because the `--done` list has it.
    pub follows_done: bool,
}

/// A view of one input record, for filling in the command and for the `--done` list.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// The record without its ending.
    pub text: &'a [u8],
    /// The record's place in the input, counting from 1. This is the value of `{#}`.
    pub number: u64,
    /// Whether an earlier record may have the same text. If so, this record's entry in the `--done`
    /// list includes `number`, to tell the two apart.
    pub is_repeat: bool,
    pub framing: Framing,
    /// For a CSV row, the description of its file's columns. `None` for other records.
    pub layout: Option<&'a Arc<Layout>>,
}

impl Member {
    /// Returns a member that covers all of `segment`, which must hold a single record.
    pub fn whole(segment: &Segment, number: u64) -> Self {
        Self { range: 0..segment.bytes().len(), number, is_repeat: false, follows_done: false }
    }

    /// Returns a view of this record, whose bytes are in `segment`.
    pub fn record<'a>(&self, segment: &'a Segment) -> Record<'a> {
        let (framing, layout) = (segment.framing, segment.layout());
        let text = framing.text(&segment.bytes()[self.range.clone()]);
        Record { text, number: self.number, is_repeat: self.is_repeat, framing, layout }
    }
}

impl Members {
    /// Returns the members that [`Job::new`] attached to `segment`. Panics if `segment` is not a
    /// job.
    fn of(segment: &Segment) -> &Self {
        segment.attachment().expect("the job list has made every record a job")
    }

    fn iter(&self) -> impl Iterator<Item = &Member> + Clone {
        iter::once(&self.first).chain(&self.others)
    }
}

impl Attachment for Members {
    fn input_size(&self) -> Size {
        self.iter().map(|member| Size::record(member.range.len())).sum()
    }

    fn memory(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.others)
    }
}

/// Returns the numbers of the records in `segment`, which must hold a job.
pub fn record_numbers(segment: &Segment) -> impl Iterator<Item = u64> {
    Members::of(segment).iter().map(|member| member.number)
}

impl Job {
    /// Makes a job of the records in `segment`. `others` is empty unless the job is a batch.
    pub fn new(mut segment: Segment, first: Member, others: Vec<Member>) -> Self {
        segment.attach(Members { first, others });
        Self(segment)
    }

    /// Recovers a job from a segment that [`Self::into_segment`] returned.
    pub fn from_segment(segment: Segment) -> Self {
        Self(segment)
    }

    pub fn into_segment(self) -> Segment {
        self.0
    }

    pub fn segment(&self) -> &Segment {
        &self.0
    }

    pub fn key(&self) -> Key {
        self.0.key
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> + Clone {
        Members::of(&self.0).iter().map(|member| member.record(&self.0))
    }

    pub fn first_record(&self) -> Record<'_> {
        Members::of(&self.0).first.record(&self.0)
    }

    pub fn record_count(&self) -> u64 {
        1 + Members::of(&self.0).others.len() as u64
    }

    /// Returns the number of the job's first record, which identifies the job.
    pub fn number(&self) -> u64 {
        Members::of(&self.0).first.number
    }

    /// Returns the range of record numbers that the job spans, such as `4..7` for records 4 to 6.
    pub fn numbers(&self) -> Range<u64> {
        let Members { first, others } = Members::of(&self.0);
        first.number..others.last().unwrap_or(first).number + 1
    }

    /// Returns whether the input record before this job was skipped because the `--done` list has
    /// it.
    pub fn follows_done(&self) -> bool {
        Members::of(&self.0).first.follows_done
    }

    /// Returns a short quote of the job's first record, to name the job in a message.
    pub fn name(&self) -> String {
        let first = short_quote(self.first_record().text);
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
    match (LONGEST_QUOTE..LONGEST_QUOTE + 4).find(starts_character) {
        Some(end) => quoted(&[&text[..end], b"..."].concat()),
        None => quoted(text),
    }
}
