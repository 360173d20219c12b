//! Splits CSV input into rows, and classifies each row as data, blank or preamble.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;

use super::detect::{LayoutDetector, announced_separator};
use super::syntax::Scanner;
use super::{CsvOptions, Layout};
use crate::console::Console;
use crate::input::framing::BYTE_ORDER_MARK;
use crate::input::{Columns, Field, FieldReader, Framing};
use crate::quote::quoted;

const MAX_WARNINGS: u32 = 5;
/// A row whose first non-empty cell is one of these words is probably a row of totals.
const TOTAL_LABELS: [&str; 5] = ["total", "totals", "subtotal", "grand total", "sum"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    /// The length of the row in bytes, including its line ending.
    pub length: usize,
    pub kind: RowKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowKind {
    Data,
    /// A row with only empty cells. It is paced like any other record, but starts no job.
    Blank,
    /// The header row, or a title row above the header. It does not count against the rate, and
    /// starts no job.
    Preamble,
}

pub struct RowSplitter {
    options: CsvOptions,
    stage: FileStage,
    warnings: RowWarnings,
}

/// Whether the layout of the current file is still being detected, or is already known.
enum FileStage {
    Detecting(LayoutDetector),
    Splitting {
        layout: Arc<Layout>,
        /// The lengths in bytes of the file's first rows, up to and including the header. Detection
        /// has already parsed these rows, and `next_row` removes each length as it returns the row.
        preamble: VecDeque<usize>,
        scanner: Scanner,
    },
}

impl RowSplitter {
    /// Creates a splitter that prints warnings about suspicious rows to `console`.
    pub fn new(options: CsvOptions, console: Console) -> Self {
        let stage = FileStage::Detecting(LayoutDetector::new(&options));
        let warnings = RowWarnings::new(&options, console);
        Self { options, stage, warnings }
    }

    /// Forgets the current layout, so that the next row is treated as the start of a new file.
    pub fn start_file(&mut self) {
        self.stage = FileStage::Detecting(LayoutDetector::new(&self.options));
    }

    /// Returns the separator and header of the current file, or `None` while they are still being
    /// detected. They apply to the row that `next_row` returned last.
    pub fn layout(&self) -> Option<&Arc<Layout>> {
        match &self.stage {
            FileStage::Detecting(_) => None,
            FileStage::Splitting { layout, .. } => Some(layout),
        }
    }

    /// Returns the first row of `bytes`, or `None` if that row is incomplete. After `None`, the
    /// next call must pass the same bytes with more input appended. `ends_file` means that the file
    /// ends where `bytes` ends.
    #[inline]
    pub fn next_row(&mut self, bytes: &[u8], ends_file: bool) -> Result<Option<Row>> {
        loop {
            match &mut self.stage {
                FileStage::Detecting(detector) => {
                    let Some((layout, preamble)) =
                        detector.detect(bytes, ends_file, &self.options)?
                    else {
                        return Ok(None);
                    };
                    self.stage = FileStage::Splitting {
                        scanner: Scanner::new(layout.separator, self.options.longest_cell),
                        layout: layout.into(),
                        preamble: preamble.into(),
                    };
                }
                FileStage::Splitting { layout, preamble, scanner } => {
                    if let Some(length) = preamble.pop_front() {
                        return Ok(Some(Row { length, kind: RowKind::Preamble }));
                    }
                    let Some(length) = scanner.row_length(bytes, ends_file) else {
                        return Ok(None);
                    };
                    let row = &bytes[..length];
                    let text = Framing::Lines.text(row);
                    let kind = if layout.is_repeated_header(text) {
                        RowKind::Preamble
                    } else if starts_another_file(row, layout, &self.options) {
                        self.start_file();
                        continue;
                    } else if !scanner.has_bad_quote() && layout.is_blank(text) {
                        RowKind::Blank
                    } else {
                        self.warnings.check(text, layout, scanner.has_bad_quote());
                        RowKind::Data
                    };
                    return Ok(Some(Row { length, kind }));
                }
            }
        }
    }
}

/// Returns whether `row` starts another CSV file within the same stream, as after `cat a.csv b.csv`
/// or in a `--dropped` file.
///
/// A data row may contain column names by chance, so only three kinds of row start a new file: a
/// `sep=` line, a header with a byte-order mark, and a header with exactly the same columns as the
/// current header.
#[inline]
fn starts_another_file(row: &[u8], layout: &Layout, options: &CsvOptions) -> bool {
    let Some(header) = &layout.header else { return false };
    let as_header = || {
        let (layout, _) = LayoutDetector::new(options).detect(row, true, options).ok()??;
        layout.header
    };
    if announced_separator(row).is_some() {
        true
    } else if row.starts_with(BYTE_ORDER_MARK) {
        as_header().is_some()
    } else {
        header.names.len() > 1
            && layout.header_filter.may_match(row)
            && as_header().is_some_and(|other| other.has_same_names(header))
    }
}

/// Prints a warning for each of the first few rows that are malformed or may not be data.
struct RowWarnings {
    console: Console,
    /// A reader for each column that the command line refers to. If all of these columns are empty
    /// in a row, leaky warns that the row still starts a job. `None` if the run starts no jobs.
    job_fields: Option<Vec<FieldReader>>,
    /// The number of warnings printed so far, at most `MAX_WARNINGS`.
    count: u32,
}

impl RowWarnings {
    fn new(options: &CsvOptions, console: Console) -> Self {
        let reader = |field: &Field| FieldReader::new(field.clone(), &Columns::Csv).ok();
        let job_fields =
            options.starts_jobs.then(|| options.fields.iter().filter_map(reader).collect());
        Self { console, job_fields, count: 0 }
    }

    #[inline]
    fn check(&mut self, row: &[u8], layout: &Arc<Layout>, has_bad_quote: bool) {
        let warning = match &mut self.job_fields {
            _ if self.count == MAX_WARNINGS => None,
            _ if has_bad_quote => Some("has a quote that is not closed, or not doubled"),
            Some(fields) => warning_for_row(row, layout, fields),
            None => None,
        };
        if let Some(warning) = warning {
            self.count += 1;
            let last =
                if self.count == MAX_WARNINGS { "; no more rows are pointed out" } else { "" };
            self.console.notice(&format!("the row {} {warning}{last}", quoted(row)));
        }
    }
}

/// Returns a warning if `row` looks like a spreadsheet's row of totals or of units. Such a row
/// cannot be told from data with certainty, so it still gets a job.
fn warning_for_row(
    row: &[u8],
    layout: &Arc<Layout>,
    fields: &mut [FieldReader],
) -> Option<&'static str> {
    let mut cells = row.split(|byte| b",;\t|\":".contains(byte)).map(<[u8]>::trim_ascii);
    let label = cells.find(|cell| !cell.is_empty())?;
    let is_empty = |field: &mut FieldReader| {
        field.use_layout(layout);
        field.key(row).is_empty()
    };
    if TOTAL_LABELS.iter().any(|word| label.eq_ignore_ascii_case(word.as_bytes())) {
        Some("looks like a total, and gets a job as any other row does")
    } else if !fields.is_empty() && fields.iter_mut().all(is_empty) {
        Some("has nothing in the columns in use, and still gets a job")
    } else {
        None
    }
}
