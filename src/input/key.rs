//! Finds a record's key.

use std::sync::Arc;

use super::csv::Layout;
use super::pattern::KeyPattern;
use super::{FieldReader, Framing, Segment};

#[derive(Clone, Debug)]
pub enum KeyRule {
    Field(FieldReader),
    Pattern(Box<KeyPattern>),
    /// For records of several lines: the key of the first line, or else that of them all.
    Multiline {
        framing: Framing,
        first: Box<Self>,
        all: Box<Self>,
    },
}

impl KeyRule {
    pub fn multiline(self, framing: Framing) -> Self {
        Self::Multiline { framing, first: Box::new(self.clone()), all: Box::new(self) }
    }

    /// Empty if `text` has none, so that all such records share a bucket.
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

    /// The same for a record that was read earlier, perhaps from another file.
    pub fn key_of<'a>(&'a mut self, record: &'a Segment) -> &'a [u8] {
        if let Some(layout) = record.layout() {
            self.use_layout(layout);
        }
        self.key(record.text())
    }

    /// Says how the CSV rows that follow are laid out.
    pub fn use_layout(&mut self, layout: &Arc<Layout>) {
        if let Self::Field(reader) = self {
            reader.use_layout(layout);
        }
    }
}
