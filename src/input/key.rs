//! Extracts a record's key: the text that selects which per-key rate limit applies to the record.

use std::sync::Arc;

use super::csv::Layout;
use super::pattern::KeyPattern;
use super::{FieldReader, Framing, Segment};

#[derive(Clone, Debug)]
pub enum KeyRule {
    /// The key is the field given with `--key-field`.
    Field(FieldReader),
    /// The key is the text that `--key-regex` matches.
    Pattern(Box<KeyPattern>),
    /// Finds the key of a multi-line record (`--record-start`). `first` searches the record's first
    /// line. If that line has no key, `all` searches the whole record. `first` and `all` are copies
    /// of one rule. The borrow checker needs both, because a returned key borrows the buffer of the
    /// rule that found it.
    Multiline { framing: Framing, first: Box<Self>, all: Box<Self> },
}

impl KeyRule {
    /// Wraps this rule for multi-line records, so that it looks for the key in a record's first
    /// line before the other lines. `framing` says where a line ends.
    pub fn multiline(self, framing: Framing) -> Self {
        Self::Multiline { framing, first: Box::new(self.clone()), all: Box::new(self) }
    }

    /// Returns the key of the record `text`. A record without a key yields the empty key, so all
    /// such records share one limit.
    #[inline]
    pub fn key<'a>(&'a mut self, text: &'a [u8]) -> &'a [u8] {
        match self {
            Self::Field(reader) => reader.key(text),
            Self::Pattern(pattern) => pattern.key(text),
            Self::Multiline { framing, first, all } => match framing.end_of_record(text, 0) {
                None => all.key(text),
                Some(end) => match first.key(framing.text(&text[..end])) {
                    [] => all.key(text),
                    key => key,
                },
            },
        }
    }

    /// Returns the key of the first record in the segment `record`. The segment may come from an
    /// earlier input file, so a CSV row is parsed with the layout that is stored in the segment.
    pub fn key_of<'a>(&'a mut self, record: &'a Segment) -> &'a [u8] {
        if let Some(layout) = record.layout() {
            self.use_layout(layout);
        }
        self.key(record.text())
    }

    /// Sets the CSV layout with which later rows are parsed.
    pub fn use_layout(&mut self, layout: &Arc<Layout>) {
        if let Self::Field(reader) = self {
            reader.use_layout(layout);
        }
    }
}
