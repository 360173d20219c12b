//! Finds the value at a path such as `.user.id` in a JSON record.
//!
//! The search runs inside serde_json's parser, as a set of visitors. Values that are not on the
//! path are checked and skipped, so no tree is built and nothing is allocated.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use memchr::memmem;
use regex::bytes::Regex;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// A path to a value in JSON, such as `.user.id`, `.items.0`, `.items[0]` or `."log.level"`. A lone
/// `.` means the whole record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JsonPath {
    /// The path as the user typed it, for messages.
    text: String,
    steps: Vec<PathStep>,
}

/// One component of a path. It selects `key` in an object, or the element at `index` in an array.
/// `index` is set only if `key` is a number.
#[derive(Clone, Debug, PartialEq, Eq)]
struct PathStep {
    key: String,
    index: Option<usize>,
}

impl FromStr for JsonPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut steps, mut rest) = (Vec::new(), if text == "." { "" } else { text });
        while !rest.is_empty() {
            let (key, after) = first_key(rest)
                .ok_or(r#"a path is written like .user.id, .items.0 or ."log.level""#)?;
            steps.push(PathStep { key: key.into(), index: key.parse().ok() });
            rest = after;
        }
        Ok(Self { text: text.into(), steps })
    }
}

/// Splits a path into its first key and the rest of the path.
fn first_key(path: &str) -> Option<(&str, &str)> {
    let undotted = path.strip_prefix('.');
    if let Some(bracketed) = undotted.unwrap_or(path).strip_prefix('[') {
        let (key, rest) = bracketed.split_once(']')?;
        let is_index = key.parse::<usize>().is_ok();
        Some((if is_index { key } else { key.strip_prefix('"')?.strip_suffix('"')? }, rest))
    } else if let Some(quoted) = undotted?.strip_prefix('"') {
        quoted.split_once('"')
    } else {
        let bare = undotted?;
        let (key, rest) = bare.split_at(bare.find(['.', '[', '"', '|']).unwrap_or(bare.len()));
        (!key.is_empty()).then_some((key, rest))
    }
}

impl fmt::Display for JsonPath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl JsonPath {
    /// Returns the JSON text of the value at this path, or `None` if `record` has no such value.
    /// Fails unless the whole record is valid JSON, so that a truncated record is noticed.
    pub fn find<'a>(&self, record: &'a [u8]) -> serde_json::Result<Option<&'a str>> {
        self.find_strictly(record).or_else(|error| {
            let standard = replace_non_finite(record).ok_or(error)?;
            let found = self.find_strictly(&standard)?;
            // `value` points into `standard`, a copy of the record in which digits replace `NaN`
            // and `Infinity`. The user should get the original text, so return the same byte range
            // of `record`.
            Ok(found.and_then(|value| {
                let start = value.as_ptr().addr() - standard.as_ptr().addr();
                str::from_utf8(&record[start..][..value.len()]).ok()
            }))
        })
    }

    /// Does the same as [`Self::find`], but rejects `NaN` and `Infinity`.
    fn find_strictly<'a>(&self, record: &'a [u8]) -> serde_json::Result<Option<&'a str>> {
        let mut parser = serde_json::Deserializer::from_slice(record);
        let value = FindPath(&self.steps).deserialize(&mut parser)?;
        parser.end()?;
        Ok(value.map(RawValue::get))
    }
}

/// Returns a copy of `record` in which each `NaN` and `Infinity` is overwritten with digits, or
/// `None` if `record` contains neither word.
///
/// Python writes `NaN` and `Infinity` as numbers, but serde_json rejects them as invalid JSON. The
/// returned copy has the same length as `record`, so each value is at the same offset in both.
fn replace_non_finite(record: &[u8]) -> Option<Vec<u8>> {
    // The pattern also matches whole JSON strings, so that a `NaN` inside a string is skipped.
    static STRING_OR_WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?s-u)"(?:[^"\\]|\\.)*"?|NaN|Infinity"#).unwrap());

    if memmem::find(record, b"NaN").is_none() && memmem::find(record, b"Infinity").is_none() {
        return None;
    }
    let mut copy = record.to_vec();
    for found in STRING_OR_WORD.find_iter(record) {
        if !found.as_bytes().starts_with(b"\"") {
            copy[found.range()].fill(b'1');
        }
    }
    Some(copy)
}

/// If `written` is a JSON string, returns its contents without quotes and escapes, using
/// `unescaped` as a buffer. Returns any other JSON value unchanged.
#[inline]
pub fn unquoted<'a>(written: &'a str, unescaped: &'a mut Vec<u8>) -> serde_json::Result<&'a [u8]> {
    match written.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        None => Ok(written.as_bytes()),
        Some(contents) if !contents.contains('\\') => Ok(contents.as_bytes()),
        Some(_) => {
            serde_json::Deserializer::from_str(written).deserialize_bytes(Unescape(unescaped))?;
            Ok(unescaped)
        }
    }
}

/// A visitor that copies a JSON string into a buffer as UTF-8.
///
/// An unpaired surrogate cannot be encoded in UTF-8, so it becomes U+FFFD. JavaScript produces
/// unpaired surrogates when it truncates a string in the middle of an emoji.
struct Unescape<'a>(&'a mut Vec<u8>);

impl Visitor<'_> for Unescape<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, mut bytes: &[u8]) -> Result<(), E> {
        const SURROGATE_LENGTH: usize = 3;
        self.0.clear();
        while let Err(error) = str::from_utf8(bytes) {
            self.0.extend_from_slice(&bytes[..error.valid_up_to()]);
            self.0.extend_from_slice("\u{fffd}".as_bytes());
            bytes = bytes.get(error.valid_up_to() + SURROGATE_LENGTH..).unwrap_or_default();
        }
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}

/// Parses one JSON value, follows the path into the value, and returns the JSON text found there,
/// if any.
struct FindPath<'p>(&'p [PathStep]);

impl<'de> DeserializeSeed<'de> for FindPath<'_> {
    type Value = Option<&'de RawValue>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        match self.0 {
            [] => <&RawValue>::deserialize(parser).map(Some),
            [step, rest @ ..] => parser.deserialize_any(FindChild { step, rest }),
        }
    }
}

/// A serde visitor that follows a JSON path one level down. It selects the child that `step` names
/// in an object or array, and follows the `rest` of the path from that child. Other JSON values
/// have no children, and yield `None`.
struct FindChild<'p> {
    step: &'p PathStep,
    rest: &'p [PathStep],
}

impl<'de> Visitor<'de> for FindChild<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    /// Searches an object. If a key occurs twice, the last value is used, as in jq.
    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(is_wanted) = object.next_key_seed(KeyEquals(&self.step.key))? {
            if is_wanted {
                found = object.next_value_seed(FindPath(self.rest))?;
            } else {
                object.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Self::Value, A::Error> {
        for _ in 0..self.step.index.unwrap_or(usize::MAX) {
            if array.next_element::<IgnoredAny>()?.is_none() {
                return Ok(None);
            }
        }
        let found = array.next_element_seed(FindPath(self.rest))?.flatten();
        IgnoredAny.visit_seq(array)?;
        Ok(found)
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_str<E>(self, _: &str) -> Result<Self::Value, E> {
        Ok(None)
    }
}

/// Parses an object's key, and returns whether it equals the wanted key. The keys are compared as
/// bytes, which avoids a copy and a UTF-8 check.
struct KeyEquals<'p>(&'p str);

impl<'de> DeserializeSeed<'de> for KeyEquals<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<bool, D::Error> {
        parser.deserialize_bytes(self)
    }
}

impl Visitor<'_> for KeyEquals<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_bytes<E>(self, key: &[u8]) -> Result<bool, E> {
        Ok(key == self.0.as_bytes())
    }
}
