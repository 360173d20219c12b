//! The *segment*: the form in which records travel from the reader, through the bucket, to the
//! outlet.

use std::any::Any;
use std::fmt::Debug;
use std::num::NonZeroUsize;
use std::sync::Arc;

use bytes::Bytes;

use super::csv::Layout;
use super::{Allowance, Framing, Key, Size};
use crate::pace::{Cost, Time};

/// The estimated bytes that a segment uses besides its records: the struct itself, its links in a
/// queue, and the allocator's headers.
const OVERHEAD: u64 = 160;
/// A waiting segment is normally copied, so that the larger read buffer around it can be freed. A
/// segment of at least this many bytes is not copied, because it fills nearly all of its buffer.
const TOO_LONG_TO_COPY: usize = 1 << 20;
/// `Segment::prefix` finds the split point by stepping back from the segment's end if at most this
/// many records lie after that point. This is faster than counting records from the start. The case
/// is common when `drop-oldest` evicts all but the newest few records.
const MAX_BACKWARD_STEPS: u64 = 16;

/// Consecutive records that have the same key, role and details. A whole read of plain lines is one
/// segment, and handling it as a unit is what makes the bucket fast.
///
/// A segment does not store where its records end, but searches for the delimiter when needed. A
/// record that contains the delimiter, such as a stack trace, is therefore always a segment of its
/// own.
#[derive(Clone, Debug)]
pub struct Segment {
    bytes: Bytes,
    /// The number of records in `bytes`.
    records: u64,
    /// The estimated memory use of the segment, in bytes.
    memory: u64,
    /// Whether `bytes` has been copied out of the read buffer that it shared with other segments.
    has_own_buffer: bool,
    pub framing: Framing,
    /// When the records arrived, on the bucket's clock. Their wait is measured from this time.
    pub arrived: Time,
    pub key: Key,
    /// The index of the lane, the bucket's state for `key`. The bucket sets this index, which is
    /// valid only while the segment is in the bucket.
    pub lane: LaneId,
    pub role: Role,
    /// Extra facts that only some options need, such as quota costs. They are boxed, and `None` for
    /// plain records, to keep segments small.
    pub details: Option<Box<Details>>,
}

/// The index of a lane, which holds the bucket's state for one key.
pub type LaneId = u32;

/// How the bucket treats a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// An ordinary record. It counts against the capacity, waits for a turn, and may be dropped.
    Paced,
    /// A `--pass` record or a CSV header. It does not count against the capacity or the rate, and
    /// is never dropped. It still keeps its place among the records of its key.
    Exempt,
    /// The record of a job that has returned to the bucket to be tried again. It does not count
    /// against the capacity, and is never dropped.
    Retry,
}

/// Facts about a record that only some options need.
#[derive(Clone, Debug, Default)]
pub struct Details {
    /// The record's cost for each quota, as read from its fields. Empty unless a quota sums a
    /// field.
    pub costs: Box<[Cost]>,
    /// Why the record can never be sent, such as a cost that exceeds a whole quota. The text is a
    /// clause for an error message. `None` for a valid record.
    pub fault: Option<Box<str>>,
    /// For a CSV row, the layout of its file.
    pub layout: Option<Arc<Layout>>,
    /// Whether the record is a title line or the header row of a CSV file.
    pub is_preamble: bool,
    /// Whether the record has to wait until all earlier records have left, whatever their keys.
    /// Otherwise a CSV row could come out under the next file's header, or a short chunk could
    /// misalign the chunks after it.
    pub keeps_its_place: bool,
    /// The records with the same key that were dropped just before this segment.
    pub gap: Option<Gap>,
    /// Data that the job code has attached to the record, such as the members of a batch. The
    /// bucket carries the data along unchanged.
    pub attachment: Option<Arc<dyn Attachment>>,
}

/// Data that travels through the bucket with a record, and whose type the bucket does not know. The
/// job code attaches the members of a batch in this way, and gets them back by downcasting.
pub trait Attachment: Any + Debug + Send + Sync {
    /// Returns the total size of the input records that the carrying record stands for. For a
    /// batch, this is the size of all its members.
    fn input_size(&self) -> Size;

    /// Returns the number of bytes of memory that the attachment uses.
    fn memory(&self) -> usize;
}

/// Consecutive records of one key that were dropped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gap {
    pub count: u64,
    /// The text of the dropped records' key, or empty if they had no key.
    pub key: Box<[u8]>,
}

impl Segment {
    /// Creates a segment of `records` ordinary records, with no key and no details.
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
        self.memory = self.estimate_memory();
    }

    /// Attaches `attachment`, replacing any earlier one, and adds it to the memory estimate.
    pub fn attach(&mut self, attachment: impl Attachment) {
        self.details_mut().attachment = Some(Arc::new(attachment));
        self.memory = self.estimate_memory();
    }

    /// Returns the attachment, if there is one and it has the type `T`.
    pub fn attachment<T: Attachment>(&self) -> Option<&T> {
        let attachment: &dyn Any = self.details.as_ref()?.attachment.as_deref()?;
        attachment.downcast_ref()
    }

    /// Replaces the content of a segment that holds one record. The new `bytes` also count as one
    /// record, even if they contain delimiters.
    pub fn replace_record(&mut self, bytes: Bytes) {
        self.bytes = bytes;
        self.memory = self.estimate_memory();
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Returns the first record without its ending, as it is used for a key or an argument.
    pub fn text(&self) -> &[u8] {
        self.framing.text(&self.bytes[..self.first().bytes as usize])
    }

    /// Returns each record, including its ending.
    pub fn records(&self) -> impl Iterator<Item = &[u8]> {
        // A lone record may contain delimiters, as a stack trace does. Treat the whole segment as
        // one fixed-size chunk, so that the record is not split at them.
        let framing = match NonZeroUsize::new(self.bytes.len()) {
            Some(length) if self.records == 1 => Framing::Chunks(length),
            _ => self.framing,
        };
        framing.records(&self.bytes)
    }

    #[inline]
    pub fn size(&self) -> Size {
        Size { records: self.records, bytes: self.bytes.len() as u64 }
    }

    /// Returns the size to report for this segment in the stats. This equals [`Self::size`], except
    /// that a batch, which is stored as one record, counts as all the input records in it.
    pub fn counted(&self) -> Size {
        let attachment = self.details.as_ref().and_then(|details| details.attachment.as_ref());
        attachment.map_or(self.size(), |attachment| attachment.input_size())
    }

    /// Returns the size of the first record.
    #[inline]
    pub fn first(&self) -> Size {
        if self.records == 1 { self.size() } else { self.record_at(0) }
    }

    /// Returns the estimated memory that the segment keeps allocated, in bytes. Splitting records
    /// off the front does not lower the estimate, because their buffer stays allocated.
    #[inline]
    pub fn memory(&self) -> u64 {
        self.memory
    }

    /// Returns the record's cost for each quota. The slice is empty unless a quota sums a field.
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

    /// Returns the delimiter if the last record does not end in it, as can happen at the end of a
    /// file.
    #[inline]
    pub fn missing_ending(&self) -> Option<u8> {
        self.framing.missing_ending(self.bytes.last().copied())
    }

    /// Returns the total size of the records, from the start of the segment, that fit in
    /// `allowance`.
    #[inline(always)]
    pub fn allowed(&self, allowance: Allowance) -> Size {
        match self.records {
            1 if self.bytes.len() as u64 <= allowance.longest() => self.size(),
            1 => Size::ZERO,
            _ => self.allowed_of_several(allowance),
        }
    }

    /// Implements [`Self::allowed`] for a segment of several records. Counts the leading records
    /// that fit entirely in `allowance`. Adds one more record if `allowance` lets the last record
    /// end beyond its byte limit.
    fn allowed_of_several(&self, allowance: Allowance) -> Size {
        let whole = self.prefix(allowance.limit);
        let next_may_run_over = allowance.after(whole).longest() == u64::MAX;
        if next_may_run_over && whole != self.size() {
            whole + self.record_at(whole.bytes)
        } else {
            whole
        }
    }

    /// Returns the total size of the leading records that are each longer than `length` bytes.
    pub fn leading_longer_than(&self, length: u64) -> Size {
        let sizes = self.records().map(|record| Size::record(record.len()));
        sizes.take_while(|size| size.bytes > length).sum()
    }

    /// Removes the first `size` records and returns them as a new segment. At least one record must
    /// remain. Both segments share one buffer, whose memory must be counted only once. So `self`
    /// keeps its whole memory estimate, and the new segment's estimate is 0.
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

    /// Shortens this segment to its first `size` records, which may be none, and returns the other
    /// records as a new segment.
    #[inline]
    pub fn split_rest(&mut self, size: Size) -> Self {
        let front = match size.is_zero() {
            true => Self::new(Bytes::new(), 0, self.framing, self.arrived),
            false => self.split_front(size),
        };
        std::mem::replace(self, front)
    }

    /// Copies the records into a buffer of their own, so that a short segment that has to wait does
    /// not keep a whole read buffer alive.
    pub fn unshare(&mut self) {
        if !self.has_own_buffer && self.bytes.len() < TOO_LONG_TO_COPY {
            self.bytes = Bytes::copy_from_slice(&self.bytes);
            self.has_own_buffer = true;
            self.memory = self.estimate_memory();
        }
    }

    /// Returns the segment with its memory estimate recomputed from its length. Call this before
    /// queueing a segment that [`Self::split_front`] returned, because such a segment's estimate is
    /// 0.
    pub fn with_memory_recomputed(mut self) -> Self {
        self.memory = self.estimate_memory();
        self
    }

    #[inline]
    fn estimate_memory(&self) -> u64 {
        let own = self.bytes.len() as u64 + OVERHEAD;
        let Some(details) = &self.details else { return own };
        let attached = details.attachment.as_ref().map_or(0, |attachment| attachment.memory());
        own + (size_of::<Details>() + size_of_val(&*details.costs) + attached) as u64
    }

    /// Returns the size of the record that starts at the byte `offset`.
    fn record_at(&self, offset: u64) -> Size {
        let rest = &self.bytes[offset as usize..];
        Size::record(self.framing.end_of_record(rest, 0).unwrap_or(rest.len()))
    }

    /// Returns the size of the leading records that fit within `limit`.
    fn prefix(&self, limit: Size) -> Size {
        let surplus = self.size() - limit;
        if surplus == Size::ZERO {
            return self.size();
        } else if limit.is_zero() {
            return Size::ZERO;
        } else if surplus.bytes > 0 || surplus.records > MAX_BACKWARD_STEPS {
            return self.framing.prefix(&self.bytes, limit);
        }
        // Only a few records are over the limit, so it is faster to step back over those.
        let mut end = self.bytes.len();
        for _ in 0..surplus.records {
            end = self.framing.complete_records_length(&self.bytes[..end - 1]);
        }
        Size { records: limit.records, bytes: end as u64 }
    }
}
