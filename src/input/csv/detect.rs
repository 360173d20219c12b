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
/// The maximum number of title rows, which are rows above the header. The search for the header
/// gives up after skipping this many rows.
const MAX_TITLES: usize = 100;
/// The search for the header gives up once the skipped title rows total more than this many bytes.
const MAX_TITLE_BYTES: usize = 1 << 20;
/// The maximum length of a header row. The limit bounds the memory used for column names.
const MAX_HEADER_BYTES: usize = 1 << 20;
/// The maximum number of column names that an error message lists.
const MAX_NAMES_SHOWN: usize = 40;

/// Finds the separator and the header of one CSV file, from input that may arrive in pieces.
#[derive(Debug)]
pub struct LayoutDetector {
    candidates: Vec<Candidate>,
    /// The length in bytes of each row that has been skipped as a title, that is, a row above the
    /// header.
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
    /// The number of cells that `separator` yields in each row read so far, including the current
    /// row. Empty cells at the end of a row are not counted.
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
    /// Returns whether the row has at least two cells and no quoting error, which suggests that
    /// `separator` is the right one.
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

    /// Looks for the file's separator and header in `bytes`, which holds the file from its first
    /// byte. `is_last` means that `bytes` is the whole file. Returns `None` if more input is
    /// needed; the next call then resumes the search.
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

    /// Parses the first row of `bytes` once for each candidate separator. The results are sorted by
    /// their number of cells, highest first. Returns `None` if more input is needed.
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

    /// Checks that `header` is really the header row, given that it contains every column name that
    /// the command line uses. Fails if one of those names occurs twice, or if the row is a data
    /// row.
    ///
    /// A data row can contain the column names by chance. Such a row is recognised by the rows
    /// above it. Title rows have fewer cells than the header, except for at most one row of group
    /// headings. So if two earlier rows have at least as many cells as `header`, then `header` is a
    /// data row.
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

    /// Builds the file's layout from `parsed`, which is the header row or, in a file without a
    /// header, the first data row.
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

    /// Remembers `row` if it looks more like a header than `self.best_guess` does. The row with
    /// more of the required column names wins. In a tie, the row with more non-empty cells wins.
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

/// Builds the error message for a file with no suitable header. The message lists the required
/// columns that `row` lacks, and then the columns that `row` has.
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

/// Returns the separators to try: only the `known` separator if there is one, and otherwise all of
/// `SEPARATORS`.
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

/// Chooses the file's separator, and returns its index in `parses`. Each entry of `parses` is the
/// same row, split at a different separator; the entry with the most cells comes first. Returns
/// `None` if the row is only a title above the header.
fn choose(parses: &[ParsedRow], options: &CsvOptions) -> Result<Option<usize>> {
    if options.uses_names() {
        let has_all = |parsed: &ParsedRow| {
            options.names().all(|name| !parsed.row.columns_named(name).is_empty())
        };
        return Ok(parses.iter().position(has_all));
    }
    let highest = options.highest_column();
    // Skip a title such as `Sales report,,,`. If the run uses column 2 or higher, a row with text
    // in only its first cell cannot be the header. The exception is a row of exactly two cells,
    // which may be a header whose second column is unnamed.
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
