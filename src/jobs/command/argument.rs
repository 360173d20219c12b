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

/// One argument of the job's command, parsed into fixed text and markers. The other fields say
/// which guards check the values that replace the markers.
#[derive(Debug)]
pub struct Argument {
    pub pieces: Vec<Piece>,
    /// The interpreter that runs this argument as code, such as `python` for CODE in `python -c
    /// CODE`. If this field is set, a job fails when its record would put a special character, such
    /// as a quote, into the code. The field is always `None` with `--trusted`.
    pub code_for: Option<&'static str>,
    /// Whether to fail a job whose record would turn this argument into an option, as `-rf` would.
    pub guards_options: bool,
    /// Set if this argument is the value of a curl option such as `-d`, where a record like
    /// `@secret` would make curl read a local file.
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

    /// Returns whether `--batch` passes a separate copy of this argument for each record. For the
    /// records `a` and `b`, `{}.txt` becomes `a.txt b.txt`.
    ///
    /// The markers `{:url}`, `{:json}` and `{#}` do not make `--batch` repeat an argument. The
    /// first two become comma-separated lists, and `{#}` is the number of the batch's first record.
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

    /// Replaces this argument's markers with values from `records`, and appends the result and a
    /// NUL to `line`. The values of several records are joined with commas. Returns an error
    /// message if a record lacks a value, or if a guard rejects a value.
    pub fn fill<'a>(
        &self,
        records: impl Iterator<Item = Record<'a>> + Clone,
        line: &mut Vec<u8>,
    ) -> Result<(), String> {
        let begin = line.len();
        // A record at the very start of an argument must not look like an option. For that check,
        // remember the length of the value that starts the argument. The length stays 0 if the
        // argument starts with fixed text.
        let mut leading_value_length = 0;
        // A `:url` value must not change a URL's path, as `..` does in `/a/..`. The check needs the
        // text that follows the value. So collect the byte ranges of the values that are empty or
        // start with a dot, and check them once the argument is complete.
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
            // Check a `:url` value after encoding, because percent-encoding removes its special
            // characters. Check a `:json` value before encoding, because the quotes that JSON adds
            // are harmless and must not fail the job.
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
