//! Detects the layout of a CSV file from its first rows.
//!
//! Each row is parsed once with every possible separator. If the run uses columns by name, the
//! header is the first row in which some separator yields all of those names, and the rows above it
//! are titles. Otherwise the first row that is not empty or a title decides the separator.

use std::cmp::Reverse;

use anyhow::{Result, bail};

use super::layout::{Header, NO_SEPARATOR};
use super::syntax::{Cells, Scanner};
use super::{CsvOptions, Layout};
use crate::exit::Exit;
use crate::input::Framing;
use crate::quote::quoted;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The search for a header ends after this many rows.
const MAX_TITLES: usize = 100;
/// The search for a header also ends after this many bytes of titles.
const MAX_TITLE_BYTES: usize = 1 << 20;
/// The maximum length of a header row. The limit bounds the memory used for column names.
const MAX_HEADER_BYTES: usize = 1 << 20;
/// The maximum number of column names that an error message lists.
const MAX_NAMES_SHOWN: usize = 40;

/// The state of the search for one file's layout. The search resumes when more input arrives.
#[derive(Debug)]
pub struct LayoutDetector {
    candidates: Vec<Candidate>,
    /// The length in bytes of each row that has been skipped as a title.
    title_lengths: Vec<usize>,
    /// The skipped row that looked most like a header. If no header is found, the error lists the
    /// cells of this row.
    best_guess: Option<Header>,
}

/// A separator that the file might use, with the state for parsing rows under that assumption.
#[derive(Debug)]
struct Candidate {
    separator: u8,
    scanner: Scanner,
    cells: Cells,
    /// The current row, parsed with `separator`. `None` until the end of the row has been read.
    parsed: Option<ParsedRow>,
    /// For each row read so far, including the current row, its number of cells under `separator`.
    /// Empty cells at the end of a row are not counted.
    widths: Vec<usize>,
}

/// One row, parsed with one candidate separator.
#[derive(Debug)]
struct ParsedRow {
    separator: u8,
    length: usize,
    has_bad_quote: bool,
    row: Header,
}

impl ParsedRow {
    /// Returns whether `separator` splits the row cleanly into at least two cells.
    fn has_several_cells(&self) -> bool {
        !self.has_bad_quote && self.row.names.len() > 1
    }
}

/// A detected layout, and the length in bytes of each preamble row (the titles and the header).
pub type Detected = (Layout, Vec<usize>);

impl LayoutDetector {
    pub fn new(options: &CsvOptions) -> Self {
        let candidates = candidates(options.separator, options);
        Self { candidates, title_lengths: Vec::new(), best_guess: None }
    }

    /// Continues the search in `bytes`, which holds the file from its first byte. `is_last` means
    /// that `bytes` is the whole file. Returns `None` if more input is needed.
    pub fn detect(
        &mut self,
        bytes: &[u8],
        is_last: bool,
        options: &CsvOptions,
    ) -> Result<Option<Detected>> {
        loop {
            let start: usize = self.title_lengths.iter().sum();
            let is_exhausted = is_last && start == bytes.len();
            if is_exhausted || self.title_lengths.len() >= MAX_TITLES || start > MAX_TITLE_BYTES {
                return self.finish_without_header(is_exhausted, options).map(Some);
            }
            let Some(mut parses) = self.read_row(&bytes[start..], is_last) else {
                return Ok(None);
            };
            let likeliest = &parses[0];
            let length = likeliest.length;
            if length > MAX_HEADER_BYTES && options.expects_header() {
                bail!("it starts with a row of more than 1 MiB, which is too long for a header");
            } else if let Some(separator) = announced_separator(&likeliest.row.text) {
                self.candidates = candidates(options.separator.or(Some(separator)), options);
            } else if likeliest.row.names.iter().any(|name| !name.is_empty()) {
                if let Some(index) = choose(&parses, options)? {
                    let chosen = parses.swap_remove(index);
                    self.check_names(&chosen, options)?;
                    return Ok(Some(self.finish(chosen, options)));
                }
                self.update_best_guess(parses.swap_remove(0).row, options);
            }
            self.title_lengths.push(length);
        }
    }

    /// Parses the first row of `bytes` with every candidate separator. Returns the results with the
    /// most cells first, or `None` if more input is needed.
    fn read_row(&mut self, bytes: &[u8], is_last: bool) -> Option<Vec<ParsedRow>> {
        for candidate in self.candidates.iter_mut().filter(|candidate| candidate.parsed.is_none()) {
            let length = candidate.scanner.row_length(bytes, is_last)?;
            let row = Header::new(&bytes[..length.min(MAX_HEADER_BYTES)], &mut candidate.cells);
            candidate.widths.push(candidate.cells.width(&row.text));
            candidate.parsed = Some(ParsedRow {
                separator: candidate.separator,
                length,
                has_bad_quote: candidate.scanner.has_bad_quote(),
                row,
            });
        }
        let mut parses: Vec<_> =
            self.candidates.iter_mut().filter_map(|candidate| candidate.parsed.take()).collect();
        parses.sort_by_key(|parsed| Reverse((parsed.has_several_cells(), parsed.row.names.len())));
        Some(parses)
    }

    /// Fails if `header`, the first row with all the names in use, is really a data row, or has one
    /// of those names twice.
    ///
    /// Titles are narrower than the header, and a table may have one extra row of headings. So if
    /// two earlier rows are as wide as `header`, the data has already begun.
    fn check_names(&self, header: &ParsedRow, options: &CsvOptions) -> Result<()> {
        if !options.uses_names() {
            return Ok(());
        }
        let candidate = self.candidates.iter().find(|it| it.separator == header.separator);
        if let Some((width, earlier)) = candidate.and_then(|it| it.widths.split_last())
            && earlier.iter().filter(|&earlier| earlier >= width).count() > 1
            && let Some(best_guess) = &self.best_guess
        {
            bail!(
                "{}. Row {} has the names in use, but it is taken for data, because several rows \
                 above it are as wide; if those are titles, remove them",
                missing_columns(best_guess, options),
                self.title_lengths.len() + 1
            );
        }
        for name in options.names() {
            if let [first, second, ..] = header.row.columns_named(name)[..] {
                let (name, first, second) = (quoted(name.as_bytes()), first + 1, second + 1);
                bail!("columns {first} and {second} are both {name}; give the number of one");
            }
        }
        Ok(())
    }

    /// Builds the layout from `parsed`, the row that settled the separator.
    fn finish(&mut self, parsed: ParsedRow, options: &CsvOptions) -> Detected {
        let mut preamble = std::mem::take(&mut self.title_lengths);
        if !options.expects_header() {
            return (Layout::new(parsed.separator, None), preamble);
        }
        preamble.push(parsed.length);
        let is_one_column = parsed.row.names.len() == 1
            && self.candidates.len() > 1
            && options.highest_column() == 0;
        let separator = if is_one_column { NO_SEPARATOR } else { parsed.separator };
        (Layout::new(separator, Some(parsed.row)), preamble)
    }

    /// Makes `row` the best guess if it has more of the required names than the previous guess, or
    /// as many of them and more non-empty cells.
    fn update_best_guess(&mut self, row: Header, options: &CsvOptions) {
        let likeness = |row: &Header| {
            let found = options.names().filter(|name| !row.columns_named(name).is_empty());
            (found.count(), row.names.iter().filter(|name| !name.is_empty()).count())
        };
        if self.best_guess.as_ref().is_none_or(|best_guess| likeness(&row) > likeness(best_guess)) {
            self.best_guess = Some(row);
        }
    }

    /// Ends a search that found no header. This is an error unless the whole file was empty rows.
    /// `is_exhausted` means that the search reached the end of the file.
    fn finish_without_header(
        &mut self,
        is_exhausted: bool,
        options: &CsvOptions,
    ) -> Result<Detected> {
        let Some(best_guess) = &self.best_guess else {
            if !is_exhausted {
                bail!("its first {} rows are empty", self.title_lengths.len());
            }
            let layout = Layout::new(self.candidates[0].separator, None);
            return Ok((layout, std::mem::take(&mut self.title_lengths)));
        };
        bail!(missing_columns(best_guess, options))
    }
}

/// Returns an error message that names the required columns missing from `row`, and lists the
/// columns that `row` has.
fn missing_columns(row: &Header, options: &CsvOptions) -> String {
    let mut missing = list(options.names().filter(|name| row.columns_named(name).is_empty()));
    if missing.is_empty() {
        missing = options.highest_column().to_string();
    }
    let found = list(row.names.iter().map(String::as_str));
    let hint = match str::from_utf8(&row.text) {
        Ok(_) => "",
        Err(_) => ". The file is not UTF-8; save it as CSV UTF-8",
    };
    format!(
        "no header near the start has the column {missing}. The columns found are {found}{hint}"
    )
}

/// Returns a candidate for the `known` separator, or for each of `SEPARATORS` if none is known.
fn candidates(known: Option<u8>, options: &CsvOptions) -> Vec<Candidate> {
    let separators = if known.is_some() { known.as_slice() } else { &SEPARATORS };
    let candidate = |&separator: &u8| Candidate {
        separator,
        scanner: Scanner::for_guess(separator, options.longest_cell),
        cells: Cells::new(separator),
        parsed: None,
        widths: Vec::new(),
    };
    separators.iter().map(candidate).collect()
}

/// Returns the separator that `row` announces, if `row` is a line such as `sep=;`. Programs that
/// export CSV for Excel write such a line first.
#[inline]
pub fn announced_separator(row: &[u8]) -> Option<u8> {
    match Framing::Lines.text(row) {
        &[b's', b'e', b'p', b'=', separator] | &[b'"', b's', b'e', b'p', b'=', separator, b'"'] => {
            Some(separator)
        }
        _ => None,
    }
}

/// Returns the index of the entry in `parses` that has the file's separator, or `None` if the row
/// is a title. `parses` holds one row parsed with each candidate, most cells first.
fn choose(parses: &[ParsedRow], options: &CsvOptions) -> Result<Option<usize>> {
    if options.uses_names() {
        let has_all = |parsed: &ParsedRow| {
            options.names().all(|name| !parsed.row.columns_named(name).is_empty())
        };
        return Ok(parses.iter().position(has_all));
    }
    let highest = options.highest_column();
    // With `--header` and a column number above 1, a row that fills only its first cell is a title.
    // A two-column row is an exception, because its second column may simply be unnamed.
    let names = &parses[0].row.names;
    if options.header && highest > 1 && names.len() != 2 && names[1..].iter().all(String::is_empty)
    {
        return Ok(None);
    }
    if let [first, second, ..] = parses
        && second.has_several_cells()
        && highest > 0
    {
        let [first, second] = [first, second].map(|parsed| parsed.separator.escape_ascii());
        return Err(Exit::Usage.because(format!(
            "its first row has both '{first}' and '{second}'; name the separator, as in -F '{first}'"
        )));
    }
    Ok(Some(0))
}

/// Quotes `names` and joins them with commas, for an error message.
fn list<'a>(mut names: impl Iterator<Item = &'a str>) -> String {
    let shown: Vec<_> =
        names.by_ref().take(MAX_NAMES_SHOWN).map(|name| quoted(name.as_bytes())).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
