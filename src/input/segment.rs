//! The one form in which records travel, from the read to the outlet.

use std::iter;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::csv::Layout;
use super::{Allowance, Framing, Key, Size};
use crate::pace::{Cost, Time};

/// What a segment costs beside its bytes: itself, its links in a queue, and the allocator's headers.
const OVERHEAD: u64 = 160;
/// A segment of this length fills nearly all of the buffer that it was read into.
const TOO_LONG_TO_COPY: usize = 1 << 20;
/// A flood evicts all but its last few records, and up to this many are found from the end.
const FOUND_FROM_THE_END: u64 = 16;

/// Consecutive records that share all that is known of them. A read of plain lines is one segment,
/// and handling it as one is what makes the bucket fast.
///
/// The framing tells the records of a segment apart. One that it cannot, such as a stack trace, is a
/// segment of its own.
#[derive(Clone, Debug)]
pub struct Segment {
    bytes: Bytes,
    records: u64,
    memory: u64,
    has_own_buffer: bool,
    pub framing: Framing,
    pub arrived: Time,
    pub key: Key,
    /// The bucket sets it, and it holds only while the segment is in there.
    pub lane: LaneId,
    pub role: Role,
    pub details: Option<Box<Details>>,
}

/// Where the bucket keeps what it knows of a key.
pub type LaneId = u32;

/// How the bucket treats a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It takes room and a turn, and may be dropped.
    Paced,
    /// A `--pass` record or a CSV header. It takes no room and no turn and is never dropped, but
    /// keeps its place among the records of its key.
    Exempt,
    /// A job's record that has come back for another turn. It takes no room and is never dropped.
    Retry,
}

/// What only some options need to know.
#[derive(Clone, Debug, Default)]
pub struct Details {
    /// What the record's fields cost each quota.
    pub costs: Box<[Cost]>,
    /// Why the record can never be sent.
    pub fault: Option<Box<str>>,
    /// For a CSV row, the layout of its file.
    pub layout: Option<Arc<Layout>>,
    /// Whether it is a title or the header of a CSV file.
    pub is_preamble: bool,
    /// Whether it must not overtake any record that was read before it. A row would come out under
    /// another file's header, and a short chunk would shift all that followed it.
    pub keeps_its_place: bool,
    /// The records of its key that were dropped just before it.
    pub gap: Option<Gap>,
    /// For a job, the record's place in the input, from 1.
    pub number: u64,
    /// For a job, whether the record before it succeeded in an earlier run.
    pub follows_done: bool,
    /// For the one record that stands for several in a job, those.
    pub members: Vec<Member>,
    /// For a job, whether the `--done` list needs its number to tell it from an equal record.
    pub is_repeat: bool,
}

/// One of the records of a job that has several.
#[derive(Clone, Debug)]
pub struct Member {
    pub range: Range<usize>,
    pub number: u64,
    pub is_repeat: bool,
}

/// A record as a command and the `--done` list see it.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// Without its ending.
    pub text: &'a [u8],
    pub number: u64,
    pub is_repeat: bool,
    pub framing: Framing,
    pub layout: Option<&'a Arc<Layout>>,
}

/// Records of one key that were dropped in a row.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gap {
    pub count: u64,
    /// The key as text. Empty if they had none.
    pub key: Box<[u8]>,
}

impl Segment {
    /// So many `records` with no key, of which nothing more is known.
    #[inline]
    pub fn new(bytes: Bytes, records: u64, framing: Framing, arrived: Time) -> Self {
        let memory = bytes.len() as u64 + OVERHEAD;
        let (key, role) = (Key::NONE, Role::Paced);
        Self {
            bytes,
            records,
            memory,
            has_own_buffer: false,
            framing,
            arrived,
            key,
            lane: 0,
            role,
            details: None,
        }
    }

    #[inline]
    pub fn set_details(&mut self, details: Box<Details>) {
        self.details = Some(details);
        self.memory = self.weigh();
    }

    /// Makes the first record of a job stand for all its `members`, which are in `bytes`.
    pub fn into_batch(mut self, bytes: Vec<u8>, members: Vec<Member>) -> Self {
        self.bytes = bytes.into();
        self.details_mut().members = members;
        self.weighed()
    }

    /// The records of a job.
    pub fn members(&self) -> impl DoubleEndedIterator<Item = Record<'_>> + Clone {
        let members = self.details.as_ref().map_or(&[][..], |details| &details.members);
        let whole = self.as_record();
        (0..members.len().max(1)).map(move |index| match members.get(index) {
            Some(member) => Record {
                text: self.framing.text(&self.bytes[member.range.clone()]),
                number: member.number,
                is_repeat: member.is_repeat,
                ..whole
            },
            None => whole,
        })
    }

    #[inline]
    pub fn as_record(&self) -> Record<'_> {
        Record {
            text: self.text(),
            number: self.number(),
            is_repeat: self.details.as_ref().is_some_and(|details| details.is_repeat),
            framing: self.framing,
            layout: self.layout(),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The first record without its ending, as a key or an argument.
    pub fn text(&self) -> &[u8] {
        self.framing.text(&self.bytes[..self.first().bytes as usize])
    }

    pub fn records(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = self.bytes();
        iter::from_fn(move || {
            let end = if self.records > 1 { self.framing.end_of_record(rest, 0) } else { None };
            rest.split_off(..end.unwrap_or(rest.len())).filter(|record| !record.is_empty())
        })
    }

    #[inline]
    pub fn size(&self) -> Size {
        Size { records: self.records, bytes: self.bytes.len() as u64 }
    }

    /// What it counts for in the stats.
    pub fn counted(&self) -> Size {
        match &self.details {
            Some(details) if !details.members.is_empty() => {
                details.members.iter().map(|member| Size::record(member.range.len())).sum()
            }
            _ => self.size(),
        }
    }

    /// The size of the first record.
    #[inline]
    pub fn first(&self) -> Size {
        if self.records == 1 { self.size() } else { self.record_at(0) }
    }

    /// An estimate of the memory that dropping it would free. It does not fall as records are
    /// split off the front, since their buffer lives on.
    #[inline]
    pub fn memory(&self) -> u64 {
        self.memory
    }

    /// Empty unless a quota adds up a field.
    #[inline]
    pub fn costs(&self) -> &[Cost] {
        self.details.as_ref().map_or(&[], |details| &details.costs)
    }

    pub fn fault(&self) -> Option<&str> {
        self.details.as_ref()?.fault.as_deref()
    }

    pub fn layout(&self) -> Option<&Arc<Layout>> {
        self.details.as_ref()?.layout.as_ref()
    }

    /// For a job, its place in the input.
    pub fn number(&self) -> u64 {
        self.details.as_ref().map_or(0, |details| details.number)
    }

    pub fn is_preamble(&self) -> bool {
        self.details.as_ref().is_some_and(|details| details.is_preamble)
    }

    pub fn gap(&self) -> Option<&Gap> {
        self.details.as_ref()?.gap.as_ref()
    }

    pub fn take_gap(&mut self) -> Option<Gap> {
        self.details.as_mut()?.gap.take()
    }

    pub fn details_mut(&mut self) -> &mut Details {
        self.details.get_or_insert_default()
    }

    /// The delimiter that the last record lacks, as the last of the input may.
    #[inline]
    pub fn missing_ending(&self) -> Option<u8> {
        self.framing.missing_ending(self.bytes.last().copied())
    }

    /// The leading records that `allowance` covers.
    #[inline(always)]
    pub fn allowed(&self, allowance: Allowance) -> Size {
        match self.records {
            1 if self.bytes.len() as u64 <= allowance.longest() => self.size(),
            1 => Size::ZERO,
            _ => self.allowed_of_several(allowance),
        }
    }

    fn allowed_of_several(&self, allowance: Allowance) -> Size {
        let whole = self.prefix(allowance.limit);
        let next_may_run_over = allowance.after(whole).longest() == u64::MAX;
        if next_may_run_over && whole != self.size() {
            whole + self.record_at(whole.bytes)
        } else {
            whole
        }
    }

    /// The leading records that are each longer than `length`.
    pub fn leading_longer_than(&self, length: u64) -> Size {
        let sizes = self.records().map(|record| Size::record(record.len()));
        sizes.take_while(|size| size.bytes > length).sum()
    }

    /// Removes the leading records of this size, which are not all of them. The rest keeps
    /// the buffer alive, and so goes on counting for all of the memory.
    pub fn split_front(&mut self, size: Size) -> Self {
        let front = Self {
            bytes: self.bytes.split_to(size.bytes as usize),
            records: size.records,
            memory: 0,
            has_own_buffer: false,
            details: self.details.clone(),
            ..*self
        };
        self.records -= size.records;
        self.take_gap();
        front
    }

    /// Keeps the leading records of this size, which may be none, and returns the others.
    #[inline]
    pub fn split_rest(&mut self, size: Size) -> Self {
        let front = match size.is_zero() {
            true => Self::new(Bytes::new(), 0, self.framing, self.arrived),
            false => self.split_front(size),
        };
        std::mem::replace(self, front)
    }

    /// Gives it a buffer of its own. A short segment that waits must not keep a whole read alive.
    pub fn unshare(&mut self) {
        if !self.has_own_buffer && self.bytes.len() < TOO_LONG_TO_COPY {
            self.bytes = Bytes::copy_from_slice(&self.bytes);
            self.has_own_buffer = true;
            self.memory = self.weigh();
        }
    }

    /// Lets it count for the memory of what it now holds. A front that was split off counts for none.
    pub fn weighed(mut self) -> Self {
        self.memory = self.weigh();
        self
    }

    #[inline]
    fn weigh(&self) -> u64 {
        let own = self.bytes.len() as u64 + OVERHEAD;
        let Some(details) = &self.details else { return own };
        let lists = size_of_val(&*details.costs) + size_of_val(&*details.members);
        own + (size_of::<Details>() + lists) as u64
    }

    fn record_at(&self, offset: u64) -> Size {
        let rest = &self.bytes[offset as usize..];
        Size::record(self.framing.end_of_record(rest, 0).unwrap_or(rest.len()))
    }

    /// The leading records that are within `limit`.
    fn prefix(&self, limit: Size) -> Size {
        let surplus = self.size() - limit;
        if surplus == Size::ZERO {
            return self.size();
        } else if limit.is_zero() {
            return Size::ZERO;
        } else if surplus.bytes > 0 || surplus.records > FOUND_FROM_THE_END {
            return self.framing.prefix(&self.bytes, limit);
        }
        let mut end = self.bytes.len();
        for _ in 0..surplus.records {
            end = self.framing.finished(&self.bytes[..end - 1]);
        }
        Size { records: limit.records, bytes: end as u64 }
    }
}
