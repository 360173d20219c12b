//! `--tag`: the text that is put before each line of a job's output.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use anyhow::Result;

use super::checks;
use super::template::{Marker, Piece, Syntax};
use crate::jobs::job::Record;
use crate::quote::escaped;

/// The parsed template of `--tag`.
#[derive(Debug)]
pub struct Tag {
    pieces: Vec<Piece>,
}

impl Tag {
    /// Parses `template`, in which `\t` stands for a tab. Without a template, the tag is the record
    /// followed by a tab.
    pub fn parse(template: Option<&OsStr>, syntax: Syntax) -> Result<Self> {
        let Some(template) = template else {
            let pieces = vec![Piece::Marker(Marker::RECORD), Piece::Text(b"\t".into())];
            return Ok(Self { pieces });
        };
        let mut text = template.as_bytes().to_vec();
        while let Some(at) = memchr::memmem::find(&text, br"\t") {
            text.splice(at..at + 2, *b"\t");
        }
        let tag = Self { pieces: syntax.parse(&text) };
        if tag.markers().next().is_none() {
            checks::reject_field_lookalike(&[template.into()], syntax)?;
        }
        Ok(tag)
    }

    pub fn markers(&self) -> impl Iterator<Item = &Marker> {
        self.pieces.iter().filter_map(Piece::marker)
    }

    /// Returns the tag for `record`, or the reason why a marker has no value. If `for_terminal` is
    /// true, control characters in the values are escaped, so that the terminal cannot act on them.
    pub fn fill(&self, record: Record, for_terminal: bool) -> Result<Arc<[u8]>, String> {
        let mut tag = Vec::new();
        for piece in &self.pieces {
            match piece {
                Piece::Text(text) => tag.extend_from_slice(text),
                Piece::Marker(marker) => {
                    let value = marker.value(record)?;
                    let value = marker.encoding.encode(&value)?;
                    if for_terminal {
                        tag.extend_from_slice(escaped(&value).as_bytes());
                    } else {
                        tag.extend_from_slice(&value);
                    }
                }
            }
        }
        Ok(tag.into())
    }
}
