//! The result of splitting the read buffer into records.

use std::sync::Arc;

use super::csv::{Layout, Row};

/// A *cut*: the run of complete records at the start of the read buffer that is ready to be removed
/// from the buffer.
#[derive(Default)]
pub struct Cut {
    /// The total length of the records in bytes, or zero if no record is complete yet.
    pub length: usize,
    /// The length in bytes of the first record, or of the part read so far if it is incomplete. The
    /// parser checks this against `--max-memory`.
    pub first_length: usize,
    /// The length and kind of each CSV row or multi-line record. `None` for plain records, whose
    /// boundaries can be found again from the framing.
    pub rows: Option<Vec<Row>>,
    /// The layout of the CSV file that the rows come from, or `None` if the input is not CSV.
    pub layout: Option<Arc<Layout>>,
    /// Whether the buffer may hold more complete records after this cut. If so, the parser splits
    /// again before it reads.
    pub has_more: bool,
}

impl Cut {
    /// Creates a cut of `rows`, which are the first records in the buffer `bytes`.
    pub fn of_rows(rows: Vec<Row>, bytes: &[u8]) -> Self {
        Self {
            length: rows.iter().map(|row| row.length).sum(),
            first_length: rows.first().map_or(bytes.len(), |row| row.length),
            rows: Some(rows),
            ..Self::default()
        }
    }
}
