//! Parses a word of a command into fixed text and *markers*. A marker, such as `{}`, `{/.}` or
//! `{city:url}`, selects a value from the record, and optionally an encoding for that value.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;

use memchr::{memchr, memmem};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::input::{Columns, Field, FieldReader, NoValue};
use crate::jobs::job::Record;

/// The bytes that `:url` percent-encodes: all except the unreserved characters of RFC 3986.
const ENCODED_IN_URL: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The syntax of the markers in a command.
#[derive(Clone, Copy)]
pub enum Syntax<'a> {
    /// The default: markers are written in braces.
    Braces(FieldSyntax<'a>),
    /// The text given with `-I` is the only marker, and stands for the whole record.
    Only(&'a [u8]),
}

/// The input options that decide whether text such as `{2}` or `{city}` is a marker for a field.
/// Braces that name no field stay as they are, as in `awk '{print}'`.
#[derive(Clone, Copy)]
pub struct FieldSyntax<'a> {
    pub columns: &'a Columns,
    /// Whether `--json` is given, which makes a path such as `{.user.id}` a marker.
    pub json: bool,
}

/// A part of a command's argument: fixed text, or a marker.
#[derive(Debug)]
pub enum Piece {
    Text(Vec<u8>),
    Marker(Marker),
}

#[derive(Debug)]
pub struct Marker {
    part: Part,
    pub encoding: Encoding,
}

/// The part of a record that a marker selects.
#[derive(Debug)]
enum Part {
    /// `{}`: the whole record.
    Record,
    /// `{.}`: the record as a path, without its extension.
    WithoutExtension,
    /// `{/}`: the last component of the path.
    Name,
    /// `{//}`: the path without its last component.
    Parent,
    /// `{/.}`: the last component of the path, without its extension.
    NameWithoutExtension,
    /// `{#}`: the record's position in the input, from 1.
    Number,
    /// A column, a CSV cell or a JSON value. The mutex is needed because `FieldReader` reuses
    /// internal buffers, while threads share the command through an immutable reference.
    Field(Mutex<FieldReader>),
}

/// How a marker's value is written: unchanged, percent-encoded (`:url`), or as a JSON string
/// with its quotes (`:json`).
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Plain,
    Url,
    Json,
}

impl Piece {
    pub fn text(&self) -> Option<&[u8]> {
        match self {
            Self::Text(text) => Some(text),
            Self::Marker(_) => None,
        }
    }

    pub fn marker(&self) -> Option<&Marker> {
        match self {
            Self::Marker(marker) => Some(marker),
            Self::Text(_) => None,
        }
    }
}

impl<'a> Syntax<'a> {
    /// Returns the marker for the whole record: `{}`, or the text given with `-I`.
    pub fn record_marker(self) -> &'a [u8] {
        match self {
            Self::Braces(_) => b"{}",
            Self::Only(marker) => marker,
        }
    }

    /// Splits `word` into text and markers.
    pub fn parse(self, word: &[u8]) -> Vec<Piece> {
        let (mut pieces, mut at) = (Vec::new(), 0);
        while at < word.len() {
            if let Some((marker, length)) = self.marker_at(word, at) {
                pieces.push(Piece::Marker(marker));
                at += length;
                continue;
            }
            match pieces.last_mut() {
                Some(Piece::Text(text)) => text.push(word[at]),
                _ => pieces.push(Piece::Text(vec![word[at]])),
            }
            at += 1;
        }
        pieces
    }

    /// Returns the marker that starts at `word[at]` and its length in bytes, if there is one.
    fn marker_at(self, word: &[u8], at: usize) -> Option<(Marker, usize)> {
        match self {
            Self::Only(text) => {
                word[at..].starts_with(text).then_some((Marker::RECORD, text.len()))
            }
            Self::Braces(_) if word[at..].starts_with(b"{}") => Some((Marker::RECORD, 2)),
            Self::Braces(fields) => {
                let inside = braces_at(word, at)?;
                let (name, encoding) = Encoding::split_off(inside);
                let part = Part::named(name).or_else(|| fields.part_named(name))?;
                Some((Marker { part, encoding }, inside.len() + 2))
            }
        }
    }
}

impl FieldSyntax<'_> {
    /// Returns the field that `name`, the text between two braces, selects. Returns `None` if the
    /// braces are fixed text.
    fn part_named(self, name: &[u8]) -> Option<Part> {
        let text = str::from_utf8(name).ok().filter(|text| !text.starts_with([' ', '$', '\'']))?;
        let field = match text.parse().ok()? {
            Field::Path(_) if *self.columns == Columns::Csv => Field::Name(text.into()),
            field => field,
        };
        let is_marker = match &field {
            Field::Column(_) => *self.columns != Columns::Blanks,
            // Braces around a `{` or `"` are part of a JSON body or of code, as in `{"id": {id}}`.
            // They stay as text, and the inner `{id}` is parsed later.
            Field::Name(name) => !name.contains(['{', '"']),
            Field::Path(_) => self.json,
        };
        let reader = FieldReader::new(field, self.columns).ok().filter(|_| is_marker)?;
        Some(Part::Field(reader.into()))
    }
}

/// Returns the text between a `{` at `word[at]` and the next `}`. Returns `None` for braces that
/// belong to another program: a Go template's `{{.}}`, a shell's `${#}` or curl's `%{url}`.
fn braces_at(word: &[u8], at: usize) -> Option<&[u8]> {
    let rest = word[at..].strip_prefix(b"{")?;
    let is_foreign = matches!(word[..at], [.., b'{' | b'$' | b'%']);
    Some(&rest[..memchr(b'}', rest).filter(|_| !is_foreign)?])
}

/// Finds braces in `word` that the user probably meant as a field marker, and returns the text
/// inside them. `{1}` and `{city:url}` are examples. A plain name such as `{city}` counts only in a
/// URL, or if `json` is true.
pub fn field_lookalike(word: &[u8], json: bool) -> Option<&[u8]> {
    (0..word.len()).find_map(|at| {
        let inside = braces_at(word, at)?;
        let (name, encoding) = Encoding::split_off(inside);
        // A number in braces may be a regular expression's repeat count, as in `[0-9]{3}` or
        // `\d{3}`.
        let is_repeat_count = matches!(word[..at], [.., b']' | b')'] | [.., b'\\', _]);
        let is_column = !name.is_empty() && name.iter().all(u8::is_ascii_digit);
        let is_path = matches!(name, [b'.', b'a'..=b'z' | b'A'..=b'Z' | b'_', ..]);
        // Some programs have their own paths in braces, as in `kubectl -o jsonpath={.status}`.
        let is_foreign_path = memmem::find(&word[..at], b"jsonpath").is_some();
        let is_word = name.first().is_some_and(u8::is_ascii_alphabetic)
            && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let is_url = word.starts_with(b"http://") || word.starts_with(b"https://");
        (encoding != Encoding::Plain
            || (is_word && (is_url || json))
            || (is_column && !is_repeat_count)
            || (is_path && !is_foreign_path))
            .then_some(inside)
    })
}

impl Marker {
    pub const RECORD: Self = Self { part: Part::Record, encoding: Encoding::Plain };

    /// Returns whether `--batch` expands this marker to a comma-separated list of the records'
    /// values, as it does for `{:url}` and `{:json}`.
    pub fn becomes_list(&self) -> bool {
        self.encoding != Encoding::Plain
    }

    /// Returns whether this marker is `{#}`, the record's number.
    pub fn is_number(&self) -> bool {
        matches!(self.part, Part::Number)
    }

    /// Returns the field that this marker selects, if it selects a field.
    pub fn field(&self) -> Option<Field> {
        let Part::Field(reader) = &self.part else { return None };
        Some(reader.lock().expect("a panic ends the process").field().clone())
    }

    /// Returns this marker's value for `record`, not yet encoded, or the reason why the record has
    /// no such value.
    pub fn value<'a>(&self, record: Record<'a>) -> Result<Cow<'a, [u8]>, String> {
        let text = record.text;
        Ok(match &self.part {
            Part::Record => text.into(),
            Part::WithoutExtension => without_extension(text).into(),
            Part::Name => name(text).into(),
            Part::Parent => parent(text).into(),
            Part::NameWithoutExtension => without_extension(name(text)).into(),
            Part::Number => record.number.to_string().into_bytes().into(),
            Part::Field(reader) => {
                let mut reader = reader.lock().expect("a panic ends the process");
                if let Some(layout) = record.layout {
                    reader.use_layout(layout);
                }
                reader.value(text).map_err(|NoValue(cause)| cause)?.to_vec().into()
            }
        })
    }
}

impl Part {
    fn named(name: &[u8]) -> Option<Self> {
        Some(match name {
            b"" => Self::Record,
            b"." => Self::WithoutExtension,
            b"/" => Self::Name,
            b"//" => Self::Parent,
            b"/." => Self::NameWithoutExtension,
            b"#" => Self::Number,
            _ => return None,
        })
    }
}

impl Encoding {
    /// Splits the text between a marker's braces, such as `city:url`, into a name and an encoding.
    fn split_off(inside: &[u8]) -> (&[u8], Self) {
        let url = inside.strip_suffix(b":url").map(|name| (name, Self::Url));
        let json = inside.strip_suffix(b":json").map(|name| (name, Self::Json));
        url.or(json).unwrap_or((inside, Self::Plain))
    }

    /// Returns `value` in this encoding. Fails if `:json` is applied to invalid UTF-8.
    pub fn encode(self, value: &[u8]) -> Result<Cow<'_, [u8]>, String> {
        Ok(match self {
            Self::Plain => value.into(),
            Self::Url => percent_encode(value, ENCODED_IN_URL).to_string().into_bytes().into(),
            Self::Json => {
                let text = str::from_utf8(value).or(Err("it is not UTF-8, as :json needs"))?;
                serde_json::to_vec(text).expect("any string can be written").into()
            }
        })
    }
}

fn path(text: &[u8]) -> &Path {
    OsStr::from_bytes(text).as_ref()
}

fn name(text: &[u8]) -> &[u8] {
    path(text).file_name().map_or(text, OsStr::as_bytes)
}

fn parent(text: &[u8]) -> &[u8] {
    match path(text).parent().map_or(text, |parent| parent.as_os_str().as_bytes()) {
        b"" => b".",
        parent => parent,
    }
}

fn without_extension(text: &[u8]) -> &[u8] {
    let rest = path(text).extension().and_then(|extension| text.strip_suffix(extension.as_bytes()));
    rest.and_then(|rest| rest.strip_suffix(b".")).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_taken_apart() {
        for (text, expected) in [
            ("a/b.tar.gz", ["a/b.tar", "b.tar.gz", "a"]),
            ("b", ["b", "b", "."]),
            ("/b.c", ["/b", "b.c", "/"]),
            ("a.d/.profile", ["a.d/.profile", ".profile", "a.d"]),
            ("a/b.d/", ["a/b.d/", "b.d", "a"]),
            ("https://a.example/b.png", ["https://a.example/b", "b.png", "https://a.example"]),
            ("/", ["/", "/", "/"]),
        ] {
            let parts = [without_extension, name, parent].map(|part| part(text.as_bytes()));
            assert_eq!(parts, expected.map(str::as_bytes), "{text}");
        }
    }
}
