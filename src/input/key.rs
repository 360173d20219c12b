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
    /// Used with `--record-start`: the key is taken from the first line of the record or, if that
    /// line has none, from the whole record. `first` and `all` are two copies of one rule, because
    /// a returned key borrows its rule's buffer.
    Multiline { framing: Framing, first: Box<Self>, all: Box<Self> },
}

impl KeyRule {
    /// Adapts this rule to records of several lines, whose lines end as `framing` says.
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

    /// Returns the key of the first record in a segment that was read earlier. A CSV row is parsed
    /// with the layout of its own file, which may not be the current file.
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
