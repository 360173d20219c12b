//! The result of splitting the read buffer into records.

use std::sync::Arc;

use super::csv::{Layout, Row};

/// Describes the complete records at the start of the read buffer, which the parser can now cut off
/// and turn into segments.
#[derive(Default)]
pub struct Cut {
    /// The total length of the records in bytes, or zero if no record is complete yet.
    pub length: usize,
    /// The length in bytes of the first record, or of the part read so far if it is incomplete. The
    /// parser checks this against `--max-memory`.
    pub first_length: usize,
    /// The length and kind of each record, for CSV rows and multi-line records. `None` for other
    /// records, whose ends are easy to find again from the delimiter or the chunk size.
    pub rows: Option<Vec<Row>>,
    /// The layout of the CSV file that the rows come from, or `None` if the input is not CSV.
    pub layout: Option<Arc<Layout>>,
    /// Whether the read buffer may hold further complete records after these. If so, the parser
    /// must take those records before it reads more input.
    pub has_more: bool,
}

impl Cut {
    /// Creates a `Cut` that covers `rows`, the complete records at the start of the read buffer
    /// `bytes`.
    pub fn of_rows(rows: Vec<Row>, bytes: &[u8]) -> Self {
        Self {
            length: rows.iter().map(|row| row.length).sum(),
            first_length: rows.first().map_or(bytes.len(), |row| row.length),
            rows: Some(rows),
            ..Self::default()
        }
    }
}
