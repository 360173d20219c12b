//! The syntax of a *field*: a part of a record that serves as a key, as a quota cost, or as the
//! value of a marker in a command.

use std::fmt;
use std::num::NonZeroUsize;
use std::str::FromStr;

use super::json::JsonPath;

/// A reference to one part of a record, as written in `--key-field 3` or in a marker such as
/// `{city}`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field {
    /// A column number such as `3`, counted from 1.
    Column(NonZeroUsize),
    /// The name of a column in a CSV header, such as `city`.
    Name(String),
    /// A path into a JSON record, such as `.user.id`.
    Path(JsonPath),
}

impl FromStr for Field {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let digits = text.trim_start_matches(['+', '-']);
        if text.starts_with('.') {
            text.parse().map(Self::Path)
        } else if digits.bytes().all(|byte| byte.is_ascii_digit()) {
            let column = text.parse().map(Self::Column);
            column.map_err(|_| "a field is a number from 1 up, a name, or a .path".into())
        } else {
            Ok(Self::Name(text.into()))
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Column(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
            Self::Path(path) => path.fmt(f),
        }
    }
}

/// How a record is split into columns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Columns {
    /// Columns are separated by runs of spaces and tabs, as in awk.
    Blanks,
    /// Columns are separated by this exact text, given with `-F`.
    Separator(Vec<u8>),
    Csv,
}
