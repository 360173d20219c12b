//! Lays out the records of a turn, with their stamps and marks, for one vectored write.
//!
//! A *part* is the unit in which records are added: a whole segment or, with stamps, a single
//! record.

use std::io::IoSlice;

use super::mark::Mark;
use super::stamp::Stamper;
use crate::bucket::Turn;
use crate::input::{Allowance, Gap, Size};
use crate::pace::{Time, Unit};

/// The approximate size limit of a turn under `-t`. The records are copied into a buffer with their
/// stamps, and this limit keeps that buffer within the CPU cache.
pub const STAMPED_TURN: Size = Size { records: 4096, bytes: 256 << 10 };
/// A record or segment of up to this many bytes is copied into the output buffer. A longer one is
/// written straight from the input buffer, to save the copy.
const MAX_COPIED_BYTES: usize = 4096;

/// The text of one write: the records of a turn, with their stamps and marks.
#[derive(Default)]
pub struct Page {
    stamper: Option<Stamper>,
    mark: Option<Mark>,
    /// The output buffer, which holds the stamps, marks and records in output order. A record or
    /// segment that is longer than `MAX_COPIED_BYTES` is left out.
    text: Vec<u8>,
    /// The byte offset in the output at which each segment ends. With stamps, there is an offset
    /// for each record instead. After a partial write, the offsets show which records were written
    /// whole.
    ends: Vec<usize>,
    /// The delimiter, such as a newline, that the previous record lacked. It is written before any
    /// further output. Only the input's last record can lack a delimiter, but records of other keys
    /// may be sent after that record.
    missing_ending: Option<u8>,
}

impl Page {
    pub fn new(stamper: Option<Stamper>, mark: Option<Mark>) -> Self {
        Self { stamper, mark, ..Self::default() }
    }

    pub fn has_stamps(&self) -> bool {
        self.stamper.is_some()
    }

    /// Returns the slices that make up the output for `turn`, in order.
    pub fn lay_out<'a>(&'a mut self, turn: &'a Turn) -> Vec<IoSlice<'a>> {
        self.text.clear();
        self.ends.clear();
        if let Some(stamper) = &mut self.stamper {
            stamper.start_turn(turn);
        }
        // The records or segments that are too long to copy, each with the offset in `self.text` at
        // which it has to be inserted.
        let mut long_parts: Vec<(usize, &[u8])> = Vec::new();
        let mut uncopied = 0;
        let mut add = |page: &mut Self, part: &'a [u8]| {
            if part.len() <= MAX_COPIED_BYTES {
                page.text.extend_from_slice(part);
            } else {
                long_parts.push((page.text.len(), part));
                uncopied += part.len();
            }
            page.ends.push(page.text.len() + uncopied);
        };
        for segment in &turn.segments {
            self.text.extend(self.missing_ending);
            self.missing_ending = segment.missing_ending();
            if let Some(gap) = segment.gap() {
                self.add_mark(gap, segment.arrived);
            }
            if self.stamper.is_none() {
                add(self, segment.bytes());
                continue;
            }
            for record in segment.records() {
                self.add_stamp(segment.arrived);
                add(self, record);
            }
        }
        let mut pieces = Vec::new();
        let mut start = 0;
        for (at, part) in long_parts {
            pieces.extend((start < at).then(|| IoSlice::new(&self.text[start..at])));
            pieces.push(IoSlice::new(part));
            start = at;
        }
        pieces.extend((start < self.text.len()).then(|| IoSlice::new(&self.text[start..])));
        pieces
    }

    /// Handles a write that failed after `written` bytes. Removes the completely written records
    /// from `turn`, and returns their total size.
    pub fn remove_written(&self, turn: &mut Turn, written: usize) -> Size {
        let mut ends = &self.ends[..];
        let mut sent = Size::ZERO;
        turn.segments.retain_mut(|segment| {
            let whole = if self.stamper.is_some() {
                let own = ends.split_off(..segment.size().records as usize).unwrap_or_default();
                Allowance::records(own.partition_point(|&end| end <= written) as u64)
            } else {
                let start = ends.split_off_first().map_or(0, |end| end - segment.bytes().len());
                Allowance::exactly(Size::at_most(written.saturating_sub(start) as u64, Unit::Bytes))
            };
            let size = segment.allowed(whole);
            sent += size;
            let has_rest = size != segment.size();
            if has_rest && !size.is_zero() {
                segment.split_front(size);
            }
            has_rest
        });
        sent
    }

    /// Returns the marks to write at the end of the output. `gaps` are the drops that came after
    /// the last sent record of their key.
    pub fn last_marks(&mut self, gaps: &[Gap], now: Time) -> &[u8] {
        self.text.clear();
        if let Some(stamper) = &mut self.stamper {
            stamper.start_turn(&Turn::empty(now));
        }
        for gap in gaps {
            self.text.extend(self.missing_ending.take());
            self.add_mark(gap, now);
        }
        &self.text
    }

    fn add_mark(&mut self, gap: &Gap, arrived: Time) {
        self.add_stamp(arrived);
        if let Some(mark) = &self.mark {
            mark.write(gap, &mut self.text);
        }
    }

    #[inline]
    fn add_stamp(&mut self, arrived: Time) {
        if let Some(stamper) = &mut self.stamper {
            self.text.extend_from_slice(stamper.columns(arrived));
        }
    }
}
