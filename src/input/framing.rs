//! Where records begin and end.

use std::iter;
use std::num::NonZeroUsize;

use memchr::{memchr, memchr_iter, memrchr};

use super::Size;

pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Counting delimiters is many times faster than finding each, so a search counts whole blocks.
const COUNTING_BLOCK: usize = 1024;
const FOUND_ONE_BY_ONE: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// Records end in a newline, and may have what editors add to a line.
    Lines,
    /// CSV rows. They are framed like lines, except that a row may also end in a lone CR.
    Rows,
    /// Records end in this other byte.
    Delimited(u8),
    Chunks(NonZeroUsize),
    /// No records: each byte stands for itself.
    Stream,
}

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

    /// The delimiter that a record lacks if this is its `last` byte.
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

    /// What to call a record.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Lines => "line",
            Self::Rows => "row",
            Self::Delimited(_) => "record",
            Self::Chunks(_) => "chunk",
            Self::Stream => "byte",
        }
    }

    /// An unfinished record at the end counts as one.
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

    /// Where the record that `bytes` begins or continues ends, if `before` of it came earlier.
    pub fn end_of_record(self, bytes: &[u8], before: usize) -> Option<usize> {
        match self.boundary() {
            Boundary::After(delimiter) => memchr(delimiter, bytes).map(|at| at + 1),
            Boundary::Every(length) => Some(length - before).filter(|&end| end <= bytes.len()),
        }
    }

    /// The length of the finished records at the start of `bytes`.
    pub fn finished(self, bytes: &[u8]) -> usize {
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

    /// The leading finished records that are within `limit`.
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

    /// Whether records are text as people write it, and not exact bytes such as file names.
    pub fn is_text(self) -> bool {
        self.delimiter().is_some_and(|delimiter| delimiter != 0)
    }

    /// A record as a key or an argument: without its ending, or what editors add to a line.
    #[inline(always)]
    pub fn text(self, record: &[u8]) -> &[u8] {
        let mut text = match self.delimiter() {
            Some(delimiter) => record.strip_suffix(&[delimiter]).unwrap_or(record),
            None => record,
        };
        if self.is_text() {
            while let Some(rest) = without_padding(text) {
                text = rest;
            }
        }
        text
    }
}

/// Takes off one line break or byte-order mark, if `text` starts or ends in one.
#[inline]
fn without_padding(text: &[u8]) -> Option<&[u8]> {
    match text {
        [rest @ .., b'\r' | b'\n'] | [b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..] => Some(rest),
        _ => text.strip_prefix(BYTE_ORDER_MARK),
    }
}

/// Finds the first `wanted` delimiters, or all there are. Returns how many, and where they end.
fn find_up_to(wanted: u64, delimiter: u8, bytes: &[u8]) -> (u64, usize) {
    let mut found = 0;
    if wanted <= FOUND_ONE_BY_ONE {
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
