//! One argument of a job's command: its template, the guards that apply to it, and how it is
//! filled in with the values of a job's records.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use super::guards;
use super::local_files::CurlValue;
use super::template::{Encoding, Marker, Piece};
use crate::jobs::job::Record;

/// The longest value, in bytes, that is copied into an argument. No system accepts an argument this
/// long, so a longer value fails at once, without being encoded and copied.
const LONGEST_VALUE: usize = 2 << 20;

/// A parsed word of the command. The guards are off until `Command::new` enables them.
#[derive(Debug)]
pub struct Argument {
    pub pieces: Vec<Piece>,
    /// The name of the program that runs this argument as code, if there is one and `--trusted` is
    /// off. Values in the argument may then contain only harmless characters.
    pub code_for: Option<&'static str>,
    /// Whether a value at the start of this argument is rejected if it looks like an option.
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

    /// Returns whether a batch repeats this argument for each record, which it does if the argument
    /// has a marker without `:url` or `:json`. `{#}` does not count: in `-o page{#}`, it is the
    /// number of the batch's first record.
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

    /// Appends this argument to `line` with a terminating NUL. The values of several `records` are
    /// joined with commas. Returns an error message if a value is missing or a guard rejects it.
    pub fn fill<'a>(
        &self,
        records: impl Iterator<Item = Record<'a>> + Clone,
        line: &mut Vec<u8>,
    ) -> Result<(), String> {
        let begin = line.len();
        // The length of the marker's value at the start of the argument, or 0 if fixed text comes
        // first.
        let mut leading_value_length = 0;
        // The positions of `:url` values that are empty or start with a dot. Whether such a value
        // changes the URL's path depends on the text after it, so it is checked at the end.
        let mut path_candidates = Vec::new();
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
                let filled = &line[begin..];
                if start == 0 {
                    leading_value_length = filled.len();
                }
                if marker.encoding == Encoding::Url && matches!(filled[start..], [] | [b'.', ..]) {
                    path_candidates.push(start..filled.len());
                }
            }
        }
        let filled = &line[begin..];
        for value in path_candidates {
            guards::check_path_segment(filled, value)?;
        }
        if self.guards_options {
            guards::check_not_option(&filled[..leading_value_length], filled)?;
        }
        if let Some(value) = self.curl_value {
            value.check(filled)?;
        }
        if filled.contains(&0) {
            return Err("it has a NUL byte, which an argument cannot hold".into());
        }
        line.push(0);
        Ok(())
    }

    /// Appends the encoded value of `marker` for `record` to `output`.
    fn append_value(
        &self,
        marker: &Marker,
        record: Record,
        output: &mut Vec<u8>,
    ) -> Result<(), String> {
        let value = marker.value(record)?;
        if value.len() > LONGEST_VALUE {
            return Err(too_long(&value));
        }
        let encoded = marker.encoding.encode(&value)?;
        if let Some(program) = self.code_for {
            // Percent-encoding removes every special character, so the encoded value is what
            // matters. A JSON string may still contain code, such as `$x` for Perl, and its own
            // quotes are harmless, so the original value is checked.
            let exposed = if marker.encoding == Encoding::Url { &encoded } else { &value };
            guards::check_not_code(exposed, program)?;
        }
        output.extend_from_slice(&encoded);
        Ok(())
    }
}

/// Returns the error message for a `value` that exceeds the system's limit on an argument.
pub fn too_long(value: &[u8]) -> String {
    format!("at {} bytes, it is too long for an argument; --stdin takes any size", value.len())
}
