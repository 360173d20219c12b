//! Extracts the value of a field from a record: a word, a column, a CSV cell or a JSON value.

use std::sync::Arc;

use memchr::memchr2;
use memchr::memmem::Finder;

use super::csv::{Cells, Layout};
use super::field::{Columns, Field};
use super::json::{self, JsonPath};
use crate::quote::quoted;

/// The reason why a record has no value for a field, worded as a clause for an error message, such
/// as "it has no field '3'".
#[derive(Debug, PartialEq, Eq)]
pub struct NoValue(pub String);

/// Extracts one field from each record that it is given.
#[derive(Clone, Debug)]
pub struct FieldReader {
    field: Field,
    method: Method,
}

/// How a field is located in a record. Every `index` is a zero-based column index.
#[derive(Clone, Debug)]
enum Method {
    Blanks {
        index: usize,
    },
    Separator {
        index: usize,
        separator: Box<Finder<'static>>,
    },
    /// The field is a CSV cell. Holds `None` until the file's separator and header are known.
    Csv(Option<CsvColumn>),
    Json {
        path: JsonPath,
        /// A reusable buffer for a string value that contains escapes.
        unescaped: Vec<u8>,
    },
}

/// The position of a field in the rows of one CSV file.
#[derive(Clone, Debug)]
struct CsvColumn {
    layout: Arc<Layout>,
    index: usize,
    cells: Cells,
}

/// The reason why a field was not found in a record. Unlike [`NoValue`], this holds no formatted
/// message, so it is cheap to create for the many records that may lack a key.
enum LookupError {
    Absent,
    NotJson(serde_json::Error),
}

impl FieldReader {
    /// Creates a reader for `field`. `columns` says how records are split into columns. Fails with
    /// a message for the user if the field does not suit that format, such as a JSON path with
    /// `--csv`.
    pub fn new(field: Field, columns: &Columns) -> Result<Self, String> {
        let method = match (&field, columns) {
            (Field::Path(path), Columns::Csv) => {
                return Err(format!("{path} is a path into JSON, and --csv rows have columns"));
            }
            (_, Columns::Csv) => Method::Csv(None),
            (Field::Name(name), _) => {
                return Err(format!(
                    "a column has a name only with --csv; for a value in JSON, write .{name}"
                ));
            }
            (Field::Path(path), _) => Method::Json { path: path.clone(), unescaped: Vec::new() },
            (Field::Column(number), Columns::Blanks) => Method::Blanks { index: number.get() - 1 },
            (Field::Column(number), Columns::Separator(separator)) => Method::Separator {
                index: number.get() - 1,
                separator: Box::new(Finder::new(separator).into_owned()),
            },
        };
        Ok(Self { field, method })
    }

    pub fn field(&self) -> &Field {
        &self.field
    }

    pub fn splits_at_blanks(&self) -> bool {
        match &self.method {
            Method::Blanks { .. } => true,
            Method::Separator { separator, .. } => separator.needle() == b" ",
            Method::Csv(_) | Method::Json { .. } => false,
        }
    }

    /// Sets the CSV layout with which later rows are parsed. This must be called for each file,
    /// because a named column may be at a different position in each.
    pub fn use_layout(&mut self, layout: &Arc<Layout>) {
        if let Method::Csv(column) = &mut self.method
            && !column.as_ref().is_some_and(|column| Arc::ptr_eq(&column.layout, layout))
        {
            *column = layout.index_of(&self.field).map(|index| CsvColumn {
                layout: layout.clone(),
                index,
                cells: layout.cells(),
            });
        }
    }

    /// Returns the field's value in the record `text`, for use as an argument or a cost. `text`
    /// must not include the record's ending.
    ///
    /// A malformed CSV row is an error, because its cells may have shifted to the wrong columns.
    pub fn value<'a>(&'a mut self, text: &'a [u8]) -> Result<&'a [u8], NoValue> {
        if let Method::Csv(Some(CsvColumn { layout, cells, .. })) = &mut self.method {
            layout.check(text, cells).map_err(NoValue)?;
        }
        let is_csv = matches!(self.method, Method::Csv(_));
        let field = &self.field;
        let name = || quoted(field.to_string().as_bytes());
        match self.method.find(text) {
            Ok(cell) if is_csv && str::from_utf8(cell).is_err() => {
                Err(NoValue(format!("its field {} is not UTF-8; save it as CSV UTF-8", name())))
            }
            Ok(value) => Ok(value),
            Err(miss) => Err(NoValue(miss.explain(&name(), field, text))),
        }
    }

    /// Returns the field's value in the record `text` for use as a key, or an empty slice if the
    /// record lacks the field.
    #[inline]
    pub fn key<'a>(&'a mut self, text: &'a [u8]) -> &'a [u8] {
        self.method.find(text).unwrap_or_default()
    }
}

impl Method {
    #[inline]
    fn find<'a>(&'a mut self, text: &'a [u8]) -> Result<&'a [u8], LookupError> {
        let found = match self {
            Self::Blanks { index } => nth_word(*index, text),
            Self::Separator { index, separator } => nth_column(*index, separator, text),
            Self::Csv(column) => {
                column.as_mut().and_then(|column| column.cells.nth(column.index, text))
            }
            Self::Json { path, unescaped } => {
                let written =
                    path.find(text).map_err(LookupError::NotJson)?.ok_or(LookupError::Absent)?;
                Some(json::unquoted(written, unescaped).map_err(LookupError::NotJson)?)
            }
        };
        found.ok_or(LookupError::Absent)
    }
}

/// Returns the word at the zero-based `index` of `text`. Words are separated by runs of spaces and
/// tabs.
#[inline]
fn nth_word(mut index: usize, mut text: &[u8]) -> Option<&[u8]> {
    loop {
        let start = text.iter().position(|byte| !matches!(byte, b' ' | b'\t'))?;
        text = &text[start..];
        let end = memchr2(b' ', b'\t', text).unwrap_or(text.len());
        if index == 0 {
            return Some(&text[..end]);
        }
        text = &text[end..];
        index -= 1;
    }
}

#[inline]
fn nth_column<'a>(index: usize, separator: &Finder, mut text: &'a [u8]) -> Option<&'a [u8]> {
    for _ in 0..index {
        text = &text[separator.find(text)? + separator.needle().len()..];
    }
    Some(&text[..separator.find(text).unwrap_or(text.len())])
}

impl LookupError {
    /// Turns this error into a clause for a message, such as "it has no field '3'". `name` is the
    /// field's name in quotes, and `text` is the record.
    fn explain(self, name: &str, field: &Field, text: &[u8]) -> String {
        let is_path = matches!(field, Field::Path(_));
        let hint = match text.trim_ascii() {
            [b'[', b'{', ..] | b"[" if is_path => "; for an array, pipe it through `jq -c '.[]'`",
            b"{" if is_path => "; for one value a line, pipe it through `jq -c .`",
            _ => "",
        };
        match self {
            Self::Absent => format!("it has no field {name}{hint}"),
            Self::NotJson(_) if str::from_utf8(text).is_err() => {
                format!("it has no field {name}, as it is not UTF-8")
            }
            Self::NotJson(error) => {
                // serde_json sees only this record, so its errors say "line 1". Remove that,
                // because the user would take it for the first line of the file.
                let cause = error.to_string().replace(" at line 1 column ", " at column ");
                format!("it has no field {name}, as it is not JSON ({cause}){hint}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(field: &str, columns: &Columns, text: &str) -> Result<String, String> {
        let mut reader = FieldReader::new(field.parse()?, columns)?;
        let value = reader.value(text.as_bytes()).map_err(|NoValue(cause)| cause)?;
        Ok(String::from_utf8_lossy(value).into())
    }

    fn json(path: &str, text: &str) -> Result<String, String> {
        value(path, &Columns::Blanks, text)
    }

    #[test]
    fn columns_are_split_on_blanks_or_a_separator() {
        let on = |separator: &str| Columns::Separator(separator.into());
        for (field, columns, text, expected) in [
            ("1", Columns::Blanks, "  a b", Some("a")),
            ("2", Columns::Blanks, "a \t b c", Some("b")),
            ("3", Columns::Blanks, "a b ", None),
            ("2", on(","), "a,,c", Some("")),
            ("2", on("::"), "a::b c::d", Some("b c")),
            ("2", on(","), "a", None),
        ] {
            assert_eq!(value(field, &columns, text).ok().as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn a_string_is_unescaped_and_any_other_value_is_as_written() {
        let record = r#" {"s": "a\"\u00e9\n", "n": 1.50, "big": 12345678901234567890123, "z": null,
            "o": {"k": [1, {"0": true}]}, "log.level": "warn", "\u0065": 5, "d": 1, "d": 2} "#;
        for (path, expected) in [
            (".s", "a\"é\n"),
            (".n", "1.50"),
            (".big", "12345678901234567890123"),
            (".z", "null"),
            (".o", r#"{"k": [1, {"0": true}]}"#),
            (".o.k.1.0", "true"),
            (".o.k[0]", "1"),
            (r#"."log.level""#, "warn"),
            (r#".["log.level"]"#, "warn"),
            (".e", "5"),
            (".d", "2"),
        ] {
            assert_eq!(json(path, record).as_deref(), Ok(expected), "{path}");
        }
        assert_eq!(json(".", r#""a b""#).as_deref(), Ok("a b"));
        for path in [".x", ".s.x", ".n.0", ".z.x", ".o.k.2", ".o.k.9", ".o.k.x"] {
            assert_eq!(json(path, record), Err(format!("it has no field '{path}'")));
        }
    }

    #[test]
    fn a_record_that_is_not_all_json_has_no_field() {
        for text in ["", "plain text", r#"{"a": 1, "b": "cut sh"#, r#"{"a": 1} {"a": 2}"#] {
            assert!(json(".a", text).unwrap_err().contains("not JSON"), "{text}");
        }
        assert!(json(".a", r#"[{"a": 1}]"#).unwrap_err().contains("jq -c '.[]'"));
    }

    #[test]
    fn pythons_nan_and_infinity_are_values() {
        let record = r#"{"a": NaN, "b": [-Infinity], "c": "NaN bread"}"#;
        for (path, expected) in [(".a", "NaN"), (".b.0", "-Infinity"), (".c", "NaN bread")] {
            assert_eq!(json(path, record).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn nan_inside_a_key_or_a_string_is_text() {
        let record = r#"{"isNaN": true, "q": "\"NaN\\", "toInfinity": {"NaN": 2}, "v": NaN}"#;
        for (path, expected) in [(".isNaN", "true"), (".toInfinity.NaN", "2"), (".v", "NaN")] {
            assert_eq!(json(path, record).as_deref(), Ok(expected));
        }
        assert!(json(".is111", record).is_err());
    }

    #[test]
    fn deep_nesting_needs_no_stack() {
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        assert_eq!(json(".b", &format!(r#"{{"a": {deep}, "b": 1}}"#)).as_deref(), Ok("1"));
        assert_eq!(json(".0", &deep).as_deref(), Ok(&deep[1..199_999]));
        assert!(json(".a", &deep[..100_000]).unwrap_err().contains("not JSON"));
    }

    #[test]
    fn a_field_that_cannot_be_meant_is_refused() {
        for field in ["", "0", "-1", "..a", ".a.", ".a[]", ".a|length", ".\"a"] {
            assert!(field.parse::<Field>().is_err(), "{field}");
        }
        assert!(value("city", &Columns::Blanks, "").unwrap_err().contains(".city"));
        assert!(value(".city", &Columns::Csv, "").unwrap_err().contains("--csv"));
    }
}
