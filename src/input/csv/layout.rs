//! The layout of one CSV file: its separator, and its header if it has one.

use super::syntax::{Cells, Scanner};
use crate::input::{Field, Framing};

/// A placeholder separator for a file with only one column. Its rows are never split, so a cell
/// such as `Washington, DC` needs no quotes.
pub(super) const NO_SEPARATOR: u8 = 0;

#[derive(Debug)]
pub struct Layout {
    pub(super) separator: u8,
    pub(super) header: Option<Header>,
    pub(super) header_filter: HeaderFilter,
}

#[derive(Debug)]
pub(super) struct Header {
    /// The header row exactly as it was read, without its line ending.
    pub text: Vec<u8>,
    /// The column names, trimmed, and with each run of whitespace replaced by one space.
    pub names: Vec<String>,
}

impl Layout {
    pub(super) fn new(separator: u8, header: Option<Header>) -> Self {
        let header_filter = HeaderFilter::of(header.as_ref().map_or(&[], |header| &header.text));
        Self { separator, header, header_filter }
    }

    pub fn separator(&self) -> u8 {
        self.separator
    }

    /// Returns the header row exactly as it was read, without its line ending.
    pub fn header(&self) -> Option<&[u8]> {
        self.header.as_ref().map(|header| &header.text[..])
    }

    /// Returns a parser for the cells of this file's rows.
    pub fn cells(&self) -> Cells {
        Cells::new(self.separator)
    }

    /// Returns the zero-based index of the column that `field` refers to, or `None` if the header
    /// has no such name.
    pub fn index_of(&self, field: &Field) -> Option<usize> {
        let named = |name: &str| self.header.as_ref()?.columns_named(name).first().copied();
        match field {
            Field::Column(number) => {
                // A number such as `2024` may be the name of a column. If the file has fewer than
                // 2024 columns, the number cannot be a position, so try it as a name first.
                let width = self.header.as_ref().map_or(0, |header| header.names.len());
                let as_name = (number.get() > width).then(|| named(&number.to_string())).flatten();
                as_name.or(Some(number.get() - 1))
            }
            Field::Name(name) => named(name),
            Field::Path(_) => None,
        }
    }

    /// Returns whether `row` is an exact copy of the header. This is always false for a file with
    /// one column, where a data cell could equal the column name by chance.
    #[inline]
    pub(super) fn is_repeated_header(&self, row: &[u8]) -> bool {
        self.header.as_ref().is_some_and(|header| header.names.len() > 1 && header.text == row)
    }

    /// Returns whether `row` is an empty line, or contains only separators and empty cells.
    pub fn is_blank(&self, row: &[u8]) -> bool {
        // A row of only separators, blanks and quotes is normally empty, as in `"",""`. The
        // exception is three consecutive quotes: they mean that a cell contains a literal quote.
        row.iter().all(|&byte| byte == self.separator || b" \t\"".contains(&byte))
            && !row.windows(3).any(|three| three == br#"""""#)
    }

    /// Fails if `row` has an unclosed or undoubled quote, or has more cells than the header. Either
    /// fault could shift cells into the wrong columns. The error describes the fault for the user.
    pub fn check(&self, row: &[u8], cells: &mut Cells) -> Result<(), String> {
        let mut scanner = Scanner::new(self.separator, usize::MAX);
        scanner.row_length(row, true);
        if scanner.has_bad_quote() {
            return Err("a quote in it is not closed at the end of its cell; \
                 inside a quoted cell, a quote is written twice"
                .into());
        }
        let Some(Header { names, .. }) = &self.header else { return Ok(()) };
        match cells.width(row) {
            width if width > names.len() => Err(format!(
                "it has {width} cells and the header has {}; a cell that holds '{}' needs quotes",
                names.len(),
                self.separator.escape_ascii()
            )),
            _ => Ok(()),
        }
    }
}

impl Header {
    pub fn new(row: &[u8], cells: &mut Cells) -> Self {
        let (text, mut names) = (Framing::Lines.text(row), Vec::new());
        cells.for_each(text, |cell| names.push(normalize_spaces(&String::from_utf8_lossy(cell))));
        Self { text: text.into(), names }
    }

    /// Returns the indexes of the columns called `name`. Letter case is ignored only if no column
    /// matches exactly.
    pub fn columns_named(&self, name: &str) -> Vec<usize> {
        let matching = |fold: fn(&str) -> String| -> Vec<usize> {
            let name = fold(&normalize_spaces(name));
            (0..self.names.len()).filter(|&index| fold(&self.names[index]) == name).collect()
        };
        let exact = matching(str::to_owned);
        if exact.is_empty() { matching(str::to_lowercase) } else { exact }
    }

    /// Returns whether `other` has the same column names, ignoring their order and letter case.
    pub fn has_same_names(&self, other: &Self) -> bool {
        let sorted = |header: &Self| {
            let mut names: Vec<_> = header.names.iter().map(|name| name.to_lowercase()).collect();
            names.retain(|name| !name.is_empty());
            names.sort_unstable();
            names
        };
        sorted(self) == sorted(other)
    }
}

/// Quickly tests whether a CSV row might be the header of another file, as after `cat a.csv b.csv`.
/// That header has the same column names as the current header, but their order, letter case,
/// quoting or separator may differ.
///
/// Any CSV row could be the header of another file, but comparing the cells of every row with the
/// column names would be too slow. `HeaderFilter` rejects most data rows at their first or second
/// byte.
#[derive(Debug)]
pub(super) struct HeaderFilter {
    /// For each byte value, whether a header row could contain that byte: a character of the known
    /// header in either letter case, a separator, a quote, a space or a line ending.
    may_occur: [bool; 256],
    /// The sum of the byte values of the header's letters and digits, in lower case. Reordering or
    /// quoting the columns does not change the sum.
    checksum: u64,
}

impl HeaderFilter {
    fn of(header: &[u8]) -> Self {
        let mut may_occur = [false; 256];
        for &byte in header.iter().chain(b",;\t|\" \r\n") {
            may_occur[usize::from(byte.to_ascii_lowercase())] = true;
            may_occur[usize::from(byte.to_ascii_uppercase())] = true;
        }
        Self { may_occur, checksum: Self::checksum(header) }
    }

    /// Returns false if `row` certainly does not have the header's column names. If the result is
    /// true, the caller still has to compare the names.
    #[inline]
    pub fn may_match(&self, row: &[u8]) -> bool {
        row.iter().all(|&byte| self.may_occur[usize::from(byte)])
            && Self::checksum(row) == self.checksum
    }

    /// Adds up the byte values of the letters and digits in `text`, in lower case. The result does
    /// not depend on their order.
    fn checksum(text: &[u8]) -> u64 {
        let letters = text.iter().filter(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii());
        letters.map(|letter| u64::from(letter.to_ascii_lowercase())).sum()
    }
}

fn normalize_spaces(name: &str) -> String {
    name.split_whitespace().collect::<Vec<_>>().join(" ")
}
