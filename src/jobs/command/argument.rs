//! One argument of a job's command: its template, the guards that apply to it, and how it is
//! filled in with the values of a job's records.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use super::guards;
use super::local_files::CurlValue;
use super::template::{Encoding, Marker, Piece};
use crate::input::Record;

/// More than any system allows, so that there is no use in copying a longer value.
const LONGEST_VALUE: usize = 2 << 20;

#[derive(Debug)]
pub struct Argument {
    pub pieces: Vec<Piece>,
    /// The program that would run this word as code, if records are to be checked for that.
    pub code_for: Option<&'static str>,
    /// Whether a record that starts this word must not look like an option.
    pub guards_options: bool,
    /// Set if this argument holds the value of a curl option that a record must not turn into the
    /// name of a local file.
    pub curl_value: Option<CurlValue>,
}

impl Argument {
    pub fn new(pieces: Vec<Piece>) -> Self {
        Self { pieces, code_for: None, guards_options: false, curl_value: None }
    }

    pub fn markers(&self) -> impl Iterator<Item = &Marker> {
        self.pieces.iter().filter_map(Piece::marker)
    }

    pub fn has_marker(&self) -> bool {
        self.markers().next().is_some()
    }

    /// Whether a batch has it once for each record. If not, each marker in it becomes a list,
    /// but for `{#}`: as in `-o page{#}`, that is the number of the first record.
    pub fn is_repeated(&self) -> bool {
        self.markers().any(|marker| !marker.becomes_list() && !marker.is_number())
    }

    /// Returns the argument with a harmless value, `0`, in place of each marker.
    pub fn with_placeholders(&self) -> OsString {
        let parts = self.pieces.iter().flat_map(|piece| piece.text().unwrap_or(b"0"));
        OsString::from_vec(parts.copied().collect())
    }

    /// Returns the number of bytes of fixed text, without the markers.
    pub fn text_length(&self) -> usize {
        self.pieces.iter().filter_map(Piece::text).map(<[u8]>::len).sum()
    }

    /// Adds one argument, and its NUL, to `line`.
    pub fn fill<'a>(
        &self,
        records: impl Iterator<Item = Record<'a>> + Clone,
        line: &mut Vec<u8>,
    ) -> Result<(), String> {
        let begin = line.len();
        // The length of the value that the word starts with, if it does.
        let mut leading = 0;
        let mut doubtful = Vec::new();
        for piece in &self.pieces {
            let marker = match piece {
                Piece::Marker(marker) => marker,
                Piece::Text(text) => {
                    line.extend_from_slice(text);
                    continue;
                }
            };
            for (index, record) in records.clone().enumerate() {
                if index > 0 && !marker.becomes_list() {
                    break;
                } else if index > 0 {
                    line.push(b',');
                }
                let start = line.len() - begin;
                self.append_value(marker, record, line)?;
                let word = &line[begin..];
                if start == 0 {
                    leading = word.len();
                }
                if marker.encoding == Encoding::Url && matches!(word[start..], [] | [b'.', ..]) {
                    doubtful.push(start..word.len());
                }
            }
        }
        let word = &line[begin..];
        for value in doubtful {
            guards::check_path_segment(word, value)?;
        }
        if self.guards_options {
            guards::check_not_option(&word[..leading], word)?;
        }
        if let Some(value) = self.curl_value {
            value.check(word)?;
        }
        if word.contains(&0) {
            return Err("it has a NUL byte, which an argument cannot hold".into());
        }
        line.push(0);
        Ok(())
    }

    fn append_value(
        &self,
        marker: &Marker,
        record: Record,
        word: &mut Vec<u8>,
    ) -> Result<(), String> {
        let value = marker.value(record)?;
        if value.len() > LONGEST_VALUE {
            return Err(too_long(&value));
        }
        let encoded = marker.encoding.encode(&value)?;
        if let Some(program) = self.code_for {
            // A URL's encoding leaves nothing special. JSON's does, such as `$` for Perl.
            let exposed = if marker.encoding == Encoding::Url { &encoded } else { &value };
            guards::check_not_code(exposed, program)?;
        }
        word.extend_from_slice(&encoded);
        Ok(())
    }
}

pub fn too_long(value: &[u8]) -> String {
    format!("at {} bytes, it is too long for an argument; --stdin takes any size", value.len())
}
