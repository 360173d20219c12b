//! Finds the complete records in the read buffer, for plain, CSV and multi-line input.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::Framing;
use super::csv::{Layout, Row, RowSplitter};
use super::cut::Cut;
use super::multiline::MultilineSplitter;
use super::source::Reached;
use crate::pace::Time;

/// One call to `split` returns at most about this many bytes of CSV rows. The search for a missing
/// closing quote can buffer megabytes of rows, and `split` then returns those rows in several
/// pieces.
const MAX_CSV_CUT: usize = 128 << 10;

pub enum Splitter {
    /// Each record ends at a delimiter or after a fixed length, according to `framing`.
    Plain {
        framing: Framing,
        /// The number of bytes of the incomplete last record that have already been searched for
        /// its end, and need not be searched again.
        searched: usize,
    },
    Csv {
        rows: Box<RowSplitter>,
        /// The first row of a new CSV file, saved for the next call to `split`. One call returns
        /// rows of only one file, because all of them are parsed with the same separator and
        /// header.
        held_back: Option<Row>,
    },
    Multiline(Box<MultilineSplitter>),
}

impl Splitter {
    /// Finds the complete records at the start of the read buffer `bytes`. Before the next call,
    /// the caller must remove those records from the buffer, and may append new input.
    pub fn split(&mut self, bytes: &[u8], reached: Reached) -> Result<Cut> {
        match self {
            Self::Plain { framing, searched } => {
                let first_end = framing.end_of_record(&bytes[*searched..], *searched);
                let first_length = first_end.map_or(bytes.len(), |end| *searched + end);
                let length = match first_end {
                    _ if reached == Reached::EndOfInput => bytes.len(),
                    Some(_) => {
                        first_length + framing.complete_records_length(&bytes[first_length..])
                    }
                    None => 0,
                };
                *searched = bytes.len() - length;
                Ok(Cut { length, first_length, ..Cut::default() })
            }
            Self::Csv { rows, held_back } => split_csv(rows, held_back, bytes, reached.is_end()),
            Self::Multiline(splitter) => Ok(splitter.split(bytes, reached)),
        }
    }

    /// Returns how long the input must pause before an unfinished multi-line record counts as
    /// complete, or `None` if there is no such record.
    pub fn quiet_timeout(&mut self, now: Time) -> Option<Duration> {
        let Self::Multiline(splitter) = self else { return None };
        splitter.quiet_timeout(now)
    }
}

/// Collects the complete CSV rows at the start of `bytes`. Stops early at the start of another CSV
/// file, or once the rows total `MAX_CSV_CUT` bytes.
fn split_csv(
    splitter: &mut RowSplitter,
    held_back: &mut Option<Row>,
    bytes: &[u8],
    ends_file: bool,
) -> Result<Cut> {
    let mut rows = Vec::new();
    let mut layout: Option<Arc<Layout>> = None;
    let mut length = 0;
    while length < MAX_CSV_CUT {
        let row = match held_back.take() {
            Some(row) => Some(row),
            None => splitter.next_row(&bytes[length..], ends_file)?,
        };
        let (Some(row), Some(row_layout)) = (row, splitter.layout()) else { break };
        if !Arc::ptr_eq(row_layout, layout.get_or_insert_with(|| row_layout.clone())) {
            *held_back = Some(row);
            break;
        }
        length += row.length;
        rows.push(row);
    }
    let has_more = held_back.is_some() || length >= MAX_CSV_CUT;
    if ends_file && !has_more {
        splitter.start_file();
    }
    Ok(Cut { layout, has_more, ..Cut::of_rows(rows, bytes) })
}
