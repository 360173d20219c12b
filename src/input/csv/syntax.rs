//! The quoting rules of CSV: where a row ends, and how a row splits into cells.
//!
//! In a strict parser, a quote that is never closed swallows all the rows after it. This parser
//! treats such a quote as ordinary text, so only one row is damaged. It also tolerates a *stray
//! quote*: a quote inside a quoted cell that should have been doubled, as in `"say "hi" twice"`.

use memchr::{memchr, memchr3};

use crate::input::framing::BYTE_ORDER_MARK;

/// Finds the end of each CSV row, in input that may arrive in pieces.
#[derive(Clone, Debug)]
pub struct Scanner {
    separator: u8,
    /// An opening quote with no closing quote within this many bytes is treated as never closed.
    longest_cell: usize,
    /// Whether a quoted cell may continue after a quote that should have been doubled, as in `"say
    /// "hi" twice"`. If false, such a cell is treated as never closed.
    allows_stray_quotes: bool,
    /// The number of bytes of the current row that have been scanned. When more input arrives,
    /// scanning resumes at this offset.
    scanned: usize,
    /// The state of the quoted cell that was still open when the input ran out. The next call to
    /// `row_length` resumes scanning that cell. `None` outside a quoted cell.
    cell: Option<QuotedCell>,
    has_bad_quote: bool,
}

/// The state of the search for a quoted cell's closing quote.
#[derive(Clone, Copy, Debug)]
struct QuotedCell {
    /// The offset of the cell's opening quote from the start of the row.
    opening: usize,
    /// Whether the cell contains a quote that is not doubled, as `"say "hi" twice"` does.
    has_stray: bool,
    /// Whether the scanner is inside a quoted phrase within the cell. For example, the cell `"say
    /// "hi", then go"` contains the phrase `"hi"`. The next quote then closes the phrase, not the
    /// cell.
    is_in_inner_quotes: bool,
}

impl Scanner {
    pub fn new(separator: u8, longest_cell: usize) -> Self {
        Self {
            separator,
            longest_cell,
            allows_stray_quotes: true,
            scanned: 0,
            cell: None,
            has_bad_quote: false,
        }
    }

    /// Creates a scanner for trying out a separator that may be wrong. If a quoted cell contains an
    /// undoubled quote, this scanner stops searching for the cell's closing quote.
    ///
    /// A wrong separator must not make the scanner wait for more input. For example, if `"a";"b"`
    /// is scanned for commas, the quote after `a` does not seem to end the cell. The normal scanner
    /// could then wait for later rows, to search them for a closing quote.
    pub fn for_guess(separator: u8, longest_cell: usize) -> Self {
        Self { allows_stray_quotes: false, ..Self::new(separator, longest_cell) }
    }

    /// Returns whether the most recently scanned row has a quote that is never closed, or an
    /// undoubled quote inside a quoted cell.
    pub fn has_bad_quote(&self) -> bool {
        self.has_bad_quote
    }

    /// Returns the length of the first row of `bytes`, including its line ending, or `None` if the
    /// row is incomplete. After `None`, the next call must pass the same bytes with more input
    /// appended. `is_last` means that no more input will come.
    #[inline]
    pub fn row_length(&mut self, bytes: &[u8], is_last: bool) -> Option<usize> {
        if self.scanned == 0 {
            self.has_bad_quote = false;
        }
        let length = loop {
            if let Some(cell) = self.cell.take()
                && !self.scan_quoted_cell(cell, bytes, is_last)
            {
                return None;
            }
            let Some(found) = memchr3(b'\n', b'\r', b'"', &bytes[self.scanned..]) else {
                self.scanned = bytes.len();
                if !is_last || bytes.is_empty() {
                    return None;
                }
                break bytes.len();
            };
            let at = self.scanned + found;
            match bytes[at..] {
                [b'"', ..] => {
                    if self.starts_cell(&bytes[..at]) {
                        self.cell = Some(QuotedCell {
                            opening: at,
                            has_stray: false,
                            is_in_inner_quotes: false,
                        });
                    }
                    self.scanned = at + 1;
                }
                [b'\r', b'\n', ..] => break at + 2,
                // The next read may bring the LF of a CRLF.
                [b'\r'] if !is_last => return None,
                _ => break at + 1,
            }
        };
        self.scanned = 0;
        Some(length)
    }

    /// Returns whether a new cell starts right after `before`, the part of the row scanned so far.
    /// Spaces are ignored. A quote opens a quoted cell only at the start of a cell; elsewhere a
    /// quote is ordinary text, as in `5" disk`.
    fn starts_cell(&self, before: &[u8]) -> bool {
        let end = before.iter().rposition(|&byte| byte != b' ' || byte == self.separator);
        end.is_none_or(|end| before[end] == self.separator || before[..=end] == *BYTE_ORDER_MARK)
    }

    /// Advances `self.scanned` past the closing quote of `cell`. If the cell is never closed, moves
    /// back to just after the opening quote, so that the cell is rescanned as plain text. Returns
    /// false if more input is needed to decide.
    #[inline]
    fn scan_quoted_cell(&mut self, mut cell: QuotedCell, bytes: &[u8], is_last: bool) -> bool {
        let limit = cell.opening.saturating_add(self.longest_cell).min(bytes.len());
        let is_closed = loop {
            let Some(found) = memchr(b'"', bytes.get(self.scanned..limit).unwrap_or_default())
            else {
                if is_last || limit < bytes.len() {
                    break false;
                }
                self.scanned = self.scanned.max(limit);
                self.cell = Some(cell);
                return false;
            };
            let at = self.scanned + found;
            let quotes = bytes[at..].iter().take_while(|&&byte| byte == b'"').count();
            let after = &bytes[at + quotes..];
            let ends_cell = match after.iter().find(|&&byte| byte != b' ' || byte == self.separator)
            {
                Some(&next) => next == self.separator || matches!(next, b'\n' | b'\r'),
                None if is_last => true,
                None => {
                    self.scanned = at;
                    self.cell = Some(cell);
                    return false;
                }
            };
            self.scanned = at + quotes;
            if cell.has_stray && self.starts_cell(&bytes[..at]) {
                // This quote follows a separator, so it probably opens the next cell. The current
                // cell is already malformed (it has an undoubled quote), so treat its opening quote
                // as never closed.
                break false;
            } else if quotes % 2 == 0 {
                // Each pair of quotes stands for one literal quote in the cell.
                continue;
            } else if cell.is_in_inner_quotes {
                cell.is_in_inner_quotes = false;
            } else if ends_cell {
                break true;
            } else if !self.allows_stray_quotes || self.starts_cell(&bytes[..at]) {
                break false;
            } else {
                cell.has_stray = true;
                // An undoubled quote usually starts a quoted phrase, as in `say "hi"`, but not when
                // it directly follows a letter or digit, as in `5" disk`.
                cell.is_in_inner_quotes = !bytes[at - 1].is_ascii_alphanumeric();
            }
        };
        if !is_closed {
            self.scanned = cell.opening + 1;
        }
        self.has_bad_quote |= cell.has_stray || !is_closed;
        true
    }
}

/// Splits a CSV row into cells, and removes their quoting.
#[derive(Clone, Debug)]
pub struct Cells {
    separator: u8,
    /// A reusable buffer for the contents of the last quoted cell.
    unquoted: Vec<u8>,
}

impl Cells {
    pub fn new(separator: u8) -> Self {
        Self { separator, unquoted: Vec::new() }
    }

    /// Returns the cell at the zero-based `index` of `row`, which must not include its line ending.
    #[inline]
    pub fn nth<'a>(&'a mut self, index: usize, mut row: &'a [u8]) -> Option<&'a [u8]> {
        for _ in 0..index {
            row = self.split_first(row).1?;
        }
        Some(self.split_first(row).0)
    }

    /// Returns the number of cells in `row`, not counting empty cells at the end.
    pub fn width(&mut self, row: &[u8]) -> usize {
        let (mut count, mut width) = (0, 0);
        self.for_each(row, |cell| {
            count += 1;
            if !cell.trim_ascii().is_empty() {
                width = count;
            }
        });
        width
    }

    pub fn for_each(&mut self, row: &[u8], mut visit: impl FnMut(&[u8])) {
        let mut rest = Some(row);
        while let Some(row) = rest {
            let (cell, after) = self.split_first(row);
            visit(cell);
            rest = after;
        }
    }

    /// Returns the first cell of `row`, and the text after its separator if there is a separator.
    /// Spaces around the cell are removed, because people type rows such as `a, "b"`.
    #[inline]
    fn split_first<'c, 'r: 'c>(&'c mut self, mut row: &'r [u8]) -> (&'c [u8], Option<&'r [u8]>) {
        while self.separator != b' '
            && let [b' ', rest @ ..] = row
        {
            row = rest;
        }
        let Some(mut rest) = row.strip_prefix(b"\"") else {
            return split_unquoted(row, self.separator);
        };
        self.unquoted.clear();
        loop {
            let quote = memchr(b'"', rest).unwrap_or(rest.len());
            self.unquoted.extend_from_slice(&rest[..quote]);
            rest = rest.get(quote + 1..).unwrap_or_default();
            let Some(after_doubled) = rest.strip_prefix(b"\"") else { break };
            self.unquoted.push(b'"');
            rest = after_doubled;
        }
        // Keep any text between the closing quote and the separator, such as the `b` in `"a"b,c`. A
        // well-formed row has no such text.
        let (tail, rest) = split_unquoted(rest, self.separator);
        self.unquoted.extend_from_slice(tail);
        (&self.unquoted, rest)
    }
}

/// Splits `row` at the first `separator`. Returns the text before it, without trailing spaces, and
/// the text after it, or `None` if `row` has no separator.
#[inline]
fn split_unquoted(row: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    let (mut cell, rest) = match memchr(separator, row) {
        Some(end) => (&row[..end], Some(&row[end + 1..])),
        None => (row, None),
    };
    while let [start @ .., b' '] = cell {
        cell = start;
    }
    (cell, rest)
}
