//! Works out the layout of a CSV file from its first rows.

use std::cmp::Reverse;

use anyhow::{Result, bail};

use super::layout::{Header, NO_SEPARATOR};
use super::syntax::{Cells, Scanner};
use super::{CsvOptions, Layout};
use crate::exit::Exit;
use crate::input::Framing;
use crate::quote::quoted;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header has to be within this many rows, and to start within this many bytes.
const MOST_TITLES: usize = 100;
const MOST_TITLE_BYTES: usize = 1 << 20;
/// Only this much of a row is split into names, each of which takes memory.
const LONGEST_HEADER: usize = 1 << 20;
/// Enough of a header's columns to find the one that was meant.
const MOST_NAMES_SHOWN: usize = 40;

/// A search through the first rows of a file, which goes on as more of it is read.
#[derive(Debug)]
pub struct LayoutDetector {
    candidates: Vec<Candidate>,
    /// The lengths of the rows that have been passed over.
    titles: Vec<usize>,
    /// Of those, the one that was most like a header, to show if none is found.
    nearest: Option<Header>,
}

/// One separator that the file may have.
#[derive(Debug)]
struct Candidate {
    separator: u8,
    scanner: Scanner,
    cells: Cells,
    /// The row in hand as this separator splits it, once all of it has been read.
    reading: Option<Reading>,
    /// The width of each row read so far, the current one included, under this separator.
    widths: Vec<usize>,
}

#[derive(Debug)]
struct Reading {
    separator: u8,
    length: usize,
    has_bad_quote: bool,
    row: Header,
}

impl Reading {
    /// Whether its separator really divides the row.
    fn splits(&self) -> bool {
        !self.has_bad_quote && self.row.names.len() > 1
    }
}

/// A layout, and the lengths of the titles and the header that come before the data.
pub type Detected = (Layout, Vec<usize>);

impl LayoutDetector {
    pub fn new(options: &CsvOptions) -> Self {
        let candidates = candidates(options.separator, options);
        Self { candidates, titles: Vec::new(), nearest: None }
    }

    /// `bytes` starts where the file does. `None` if it takes more of it to tell.
    pub fn detect(
        &mut self,
        bytes: &[u8],
        is_last: bool,
        options: &CsvOptions,
    ) -> Result<Option<Detected>> {
        loop {
            let start: usize = self.titles.iter().sum();
            let is_exhausted = is_last && start == bytes.len();
            if is_exhausted || self.titles.len() >= MOST_TITLES || start > MOST_TITLE_BYTES {
                return self.give_up(is_exhausted, options).map(Some);
            }
            let Some(mut readings) = self.read_row(&bytes[start..], is_last) else {
                return Ok(None);
            };
            let likeliest = &readings[0];
            let length = likeliest.length;
            if length > LONGEST_HEADER && options.expects_header() {
                bail!("it starts with a row of more than 1 MiB, which is too long for a header");
            } else if let Some(separator) = announced_separator(&likeliest.row.text) {
                self.candidates = candidates(options.separator.or(Some(separator)), options);
            } else if likeliest.row.names.iter().any(|name| !name.is_empty()) {
                if let Some(index) = choose(&readings, options)? {
                    let chosen = readings.swap_remove(index);
                    self.check_names(&chosen, options)?;
                    return Ok(Some(self.conclude(chosen, options)));
                }
                self.consider_nearest(readings.swap_remove(0).row, options);
            }
            self.titles.push(length);
        }
    }

    /// The row that `bytes` starts with as each separator splits it, the likeliest first.
    fn read_row(&mut self, bytes: &[u8], is_last: bool) -> Option<Vec<Reading>> {
        for candidate in self.candidates.iter_mut().filter(|candidate| candidate.reading.is_none())
        {
            let length = candidate.scanner.row_length(bytes, is_last)?;
            let row = Header::new(&bytes[..length.min(LONGEST_HEADER)], &mut candidate.cells);
            candidate.widths.push(candidate.cells.width(&row.text));
            candidate.reading = Some(Reading {
                separator: candidate.separator,
                length,
                has_bad_quote: candidate.scanner.has_bad_quote(),
                row,
            });
        }
        let mut readings: Vec<_> =
            self.candidates.iter_mut().filter_map(|candidate| candidate.reading.take()).collect();
        readings.sort_by_key(|reading| Reverse((reading.splits(), reading.row.names.len())));
        Some(readings)
    }

    /// Fails if `header`, the first row with all the names in use, is a data row or is ambiguous.
    ///
    /// Titles are narrower than the header, and a table may have one extra row of headings. So if
    /// two earlier rows are as wide as `header`, the table has already begun.
    fn check_names(&self, header: &Reading, options: &CsvOptions) -> Result<()> {
        if options.names().next().is_none() {
            return Ok(());
        }
        let candidate = self.candidates.iter().find(|it| it.separator == header.separator);
        if let Some((width, earlier)) = candidate.and_then(|it| it.widths.split_last())
            && earlier.iter().filter(|&earlier| earlier >= width).count() > 1
            && let Some(nearest) = &self.nearest
        {
            bail!(
                "{}. Row {} has the names in use, but it is taken for data, because several rows \
                 above it are as wide; if those are titles, remove them",
                missing_columns(nearest, options),
                self.titles.len() + 1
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

    fn conclude(&mut self, reading: Reading, options: &CsvOptions) -> Detected {
        let mut preamble = std::mem::take(&mut self.titles);
        if !options.expects_header() {
            return (Layout::new(reading.separator, None), preamble);
        }
        preamble.push(reading.length);
        let is_one_column = reading.row.names.len() == 1
            && self.candidates.len() > 1
            && options.highest_column() == 0;
        let separator = if is_one_column { NO_SEPARATOR } else { reading.separator };
        (Layout::new(separator, Some(reading.row)), preamble)
    }

    fn consider_nearest(&mut self, row: Header, options: &CsvOptions) {
        let likeness = |row: &Header| {
            let found = options.names().filter(|name| !row.columns_named(name).is_empty());
            (found.count(), row.names.iter().filter(|name| !name.is_empty()).count())
        };
        if self.nearest.as_ref().is_none_or(|nearest| likeness(&row) > likeness(nearest)) {
            self.nearest = Some(row);
        }
    }

    fn give_up(&mut self, is_exhausted: bool, options: &CsvOptions) -> Result<Detected> {
        let Some(nearest) = &self.nearest else {
            if !is_exhausted {
                bail!("its first {} rows are empty", self.titles.len());
            }
            let layout = Layout::new(self.candidates[0].separator, None);
            return Ok((layout, std::mem::take(&mut self.titles)));
        };
        bail!(missing_columns(nearest, options))
    }
}

/// Returns a message that names the columns in use that `row` lacks, and lists those it has.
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

fn candidates(known: Option<u8>, options: &CsvOptions) -> Vec<Candidate> {
    let separators = if known.is_some() { known.as_slice() } else { &SEPARATORS };
    let candidate = |&separator: &u8| Candidate {
        separator,
        scanner: Scanner::for_guess(separator, options.longest_cell),
        cells: Cells::new(separator),
        reading: None,
        widths: Vec::new(),
    };
    separators.iter().map(candidate).collect()
}

/// Excel reads a first line such as `sep=;`, so programs that export for it write one.
#[inline]
pub fn announced_separator(row: &[u8]) -> Option<u8> {
    match Framing::Lines.text(row) {
        &[b's', b'e', b'p', b'=', separator] | &[b'"', b's', b'e', b'p', b'=', separator, b'"'] => {
            Some(separator)
        }
        _ => None,
    }
}

/// Which of the readings of a row gives the layout. `None` if the row is a title.
fn choose(readings: &[Reading], options: &CsvOptions) -> Result<Option<usize>> {
    if options.names().next().is_some() {
        let has_all = |reading: &Reading| {
            options.names().all(|name| !reading.row.columns_named(name).is_empty())
        };
        return Ok(readings.iter().position(has_all));
    }
    let highest = options.highest_column();
    // A title fills its first cell only. A header that is to have a second column fills more.
    let names = &readings[0].row.names;
    if options.header && highest > 1 && names.len() != 2 && names[1..].iter().all(String::is_empty)
    {
        return Ok(None);
    }
    if let [first, second, ..] = readings
        && second.splits()
        && highest > 0
    {
        let [first, second] = [first, second].map(|reading| reading.separator.escape_ascii());
        return Err(Exit::Usage.because(format!(
            "its first row has both '{first}' and '{second}'; name the separator, as in -F '{first}'"
        )));
    }
    Ok(Some(0))
}

fn list<'a>(mut names: impl Iterator<Item = &'a str>) -> String {
    let shown: Vec<_> =
        names.by_ref().take(MOST_NAMES_SHOWN).map(|name| quoted(name.as_bytes())).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
