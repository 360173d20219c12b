//! The *framing* of the input: the rule for where one record ends and the next begins.

use std::iter;
use std::num::NonZeroUsize;

use memchr::{memchr, memchr_iter, memrchr};

use super::Size;

pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The block size, in bytes, in which `find_up_to` counts delimiters. Counting the delimiters in a
/// block is many times faster than locating each of them.
const COUNTING_BLOCK: usize = 1024;
/// When `find_up_to` needs at most this many delimiters, it searches for them one by one. For so
/// few, that is faster than counting all the delimiters in a block of bytes.
const MAX_DIRECT_SEARCH: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// Each record ends in a newline. A CR before the newline is not part of the record's text.
    Lines,
    /// Each record is a CSV row. Rows are framed like lines, but may also end in a lone CR.
    Rows,
    /// Each record ends in the given byte, which is not a newline (`-0` or `--delimiter`).
    Delimited(u8),
    /// Each record has the given number of bytes (`--chunk`). The last record may be shorter.
    Chunks(NonZeroUsize),
    /// The input is not divided into records. Each byte counts as one record.
    Stream,
}

/// How a framing marks the end of a record: with a delimiter byte, or by a fixed length.
enum Boundary {
    After(u8),
    Every(usize),
}

impl Framing {
    fn boundary(self) -> Boundary {
        match self {
            Self::Lines | Self::Rows => Boundary::After(b'\n'),
            Self::Delimited(delimiter) => Boundary::After(delimiter),
            Self::Chunks(length) => Boundary::Every(length.get()),
            Self::Stream => Boundary::Every(1),
        }
    }

    pub fn delimiter(self) -> Option<u8> {
        match self.boundary() {
            Boundary::After(delimiter) => Some(delimiter),
            Boundary::Every(_) => None,
        }
    }

    /// Returns the delimiter to append to a record that lacks one. `last` is the record's final
    /// byte. Returns `None` if the record is already terminated or is empty.
    pub fn missing_ending(self, last: Option<u8>) -> Option<u8> {
        match (self, last?) {
            (Self::Rows, b'\r') => None,
            (_, last) => self.delimiter().filter(|&delimiter| delimiter != last),
        }
    }

    /// Returns whether records are lines or CSV rows.
    pub fn is_lines(self) -> bool {
        matches!(self, Self::Lines | Self::Rows)
    }

    /// Returns the word for one record in messages.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Lines => "line",
            Self::Rows => "row",
            Self::Delimited(_) => "record",
            Self::Chunks(_) => "chunk",
            Self::Stream => "byte",
        }
    }

    /// Counts the records and bytes in `bytes`. An unterminated record at the end is counted too.
    pub fn measure(self, bytes: &[u8]) -> Size {
        let records = match self.boundary() {
            Boundary::After(delimiter) => {
                let unfinished = bytes.last().is_some_and(|&last| last != delimiter);
                memchr_iter(delimiter, bytes).count() + usize::from(unfinished)
            }
            Boundary::Every(length) => bytes.len().div_ceil(length),
        };
        Size { records: records as u64, bytes: bytes.len() as u64 }
    }

    /// Returns the offset just past the end of the first record in `bytes`, or `None` if that
    /// record is incomplete. If `bytes` starts in the middle of a record, `before` is the length of
    /// the record's earlier part; otherwise it is 0.
    pub fn end_of_record(self, bytes: &[u8], before: usize) -> Option<usize> {
        match self.boundary() {
            Boundary::After(delimiter) => memchr(delimiter, bytes).map(|at| at + 1),
            Boundary::Every(length) => Some(length - before).filter(|&end| end <= bytes.len()),
        }
    }

    /// Returns the total length of the complete records at the start of `bytes`.
    pub fn complete_records_length(self, bytes: &[u8]) -> usize {
        match self.boundary() {
            Boundary::After(delimiter) => memrchr(delimiter, bytes).map_or(0, |at| at + 1),
            Boundary::Every(length) => bytes.len() - bytes.len() % length,
        }
    }

    pub fn records(self, mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
        iter::from_fn(move || {
            let end = self.end_of_record(bytes, 0).unwrap_or(bytes.len());
            bytes.split_off(..end).filter(|record| !record.is_empty())
        })
    }

    /// Takes as many complete records from the start of `bytes` as fit within `limit`, and returns
    /// their total size.
    pub fn prefix(self, bytes: &[u8], limit: Size) -> Size {
        let bytes = &bytes[..limit.bytes.min(bytes.len() as u64) as usize];
        let (records, end) = match self.boundary() {
            Boundary::After(delimiter) => find_up_to(limit.records, delimiter, bytes),
            Boundary::Every(length) => {
                let records = limit.records.min((bytes.len() / length) as u64);
                (records, records as usize * length)
            }
        };
        Size { records, bytes: end as u64 }
    }

    /// Returns whether records are text, from which line breaks and byte-order marks may be
    /// trimmed. NUL-separated records and chunks are not text: every byte of them is significant.
    pub fn is_text(self) -> bool {
        self.delimiter().is_some_and(|delimiter| delimiter != 0)
    }

    /// Returns `record` without its delimiter, for use as a key or a command's argument. Unless
    /// records are NUL-separated or chunks, surrounding line breaks and a leading byte-order mark
    /// are removed too.
    #[inline(always)]
    pub fn text(self, record: &[u8]) -> &[u8] {
        let mut text = match self.delimiter() {
            Some(delimiter) => record.strip_suffix(&[delimiter]).unwrap_or(record),
            None => record,
        };
        if self.is_text() {
            while let Some(rest) = strip_padding(text) {
                text = rest;
            }
        }
        text
    }
}

/// Removes one line break from either end of `text`, or one byte-order mark from its start. Returns
/// `None` if there is nothing to remove.
#[inline]
fn strip_padding(text: &[u8]) -> Option<&[u8]> {
    match text {
        [rest @ .., b'\r' | b'\n'] | [b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..] => Some(rest),
        _ => text.strip_prefix(BYTE_ORDER_MARK),
    }
}

/// Finds up to `wanted` delimiters from the start of `bytes`. Returns the number found, and the
/// offset just past the last one found.
fn find_up_to(wanted: u64, delimiter: u8, bytes: &[u8]) -> (u64, usize) {
    let mut found = 0;
    if wanted <= MAX_DIRECT_SEARCH {
        let ends = (1..=wanted).zip(memchr_iter(delimiter, bytes));
        return ends.last().map_or((0, 0), |(found, at)| (found, at + 1));
    }
    for (index, block) in bytes.chunks(COUNTING_BLOCK).enumerate() {
        let count = memchr_iter(delimiter, block).count() as u64;
        if found + count >= wanted {
            let last = memchr_iter(delimiter, block).take((wanted - found) as usize).last();
            return (wanted, last.map_or(0, |at| index * COUNTING_BLOCK + at + 1));
        }
        found += count;
    }
    (found, memrchr(delimiter, bytes).map_or(0, |at| at + 1))
}
