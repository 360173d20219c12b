//! Describes where in a record the timestamp stands, and searches only there.

use std::ops::Range;

use regex_automata::meta::Regex;
use regex_automata::{Anchored, Input};

/// The text that is searched for a timestamp: a whole record, or the record's `--time-field`.
#[derive(Clone, Copy)]
pub struct SearchText<'a> {
    pub text: &'a [u8],
    /// A timestamp must start in the first `width` bytes of `text`, but may extend beyond them.
    pub width: usize,
    /// Whether the record is empty or indented, like most lines of a stack trace.
    pub is_indented: bool,
}

impl SearchText<'_> {
    /// Returns whether the record looks like a log entry: it is unindented, and contains a digit.
    pub fn may_be_entry(&self) -> bool {
        !self.is_indented && self.text.iter().any(u8::is_ascii_digit)
    }
}

/// The place of a log's timestamps within its records.
#[derive(Clone, PartialEq, Eq)]
pub enum Place {
    /// At the start of the record, after an optional `[`.
    LineStart,
    /// At the start of the space-separated column with this index, counted from 0.
    Column(usize),
    /// Directly after this JSON or logfmt key, such as `"time":"` or ` ts=`.
    AfterKey(Vec<u8>),
    /// Anywhere in an unindented record.
    MidLine,
    /// Anywhere in any record, indented or not.
    Anywhere,
}

impl Place {
    /// Returns the byte range of each match of `regex` that stands in this place in `record`.
    pub fn matches(&self, regex: &Regex, record: SearchText) -> impl Iterator<Item = Range<usize>> {
        let SearchText { text, width, is_indented } = record;
        let only_at = |start| Input::new(text).range(start..).anchored(Anchored::Yes);
        let input = match self {
            Self::Anywhere => Input::new(text),
            // A date in an indented record is part of a stack trace, so nothing is searched.
            _ if is_indented => only_at(text.len()),
            Self::LineStart => only_at(line_start(text)),
            Self::Column(index) => only_at(column_starts(text).nth(*index).unwrap_or(text.len())),
            Self::AfterKey(_) | Self::MidLine => Input::new(text),
        };
        let spans = regex.find_iter(input).map(|found| found.range());
        spans.take_while(move |span| span.start < width).filter(move |span| {
            let before = &text[..span.start];
            let splits_a_number =
                before.last().is_some_and(u8::is_ascii_digit) && text[span.start].is_ascii_digit();
            match self {
                Self::AfterKey(key) => before.ends_with(key),
                _ => !splits_a_number,
            }
        })
    }
}

/// Returns the offset at which `text` starts, after an optional byte-order mark and `[`.
pub fn line_start(text: &[u8]) -> usize {
    let rest = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    text.len() - rest.strip_prefix(b"[").unwrap_or(rest).len()
}

/// Returns the offset of each space-separated column in `text`.
pub fn column_starts(text: &[u8]) -> impl Iterator<Item = usize> {
    (0..text.len()).filter(|&at| text[at] != b' ' && (at == 0 || text[at - 1] == b' '))
}
