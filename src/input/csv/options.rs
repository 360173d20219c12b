//! The command-line settings that decide how CSV is read.

use crate::input::Field;

#[derive(Clone, Debug)]
pub struct CsvOptions {
    /// The separator given with `-F`, or `None` to detect the separator of each file.
    pub separator: Option<u8>,
    /// Whether `--header` was given. Without that option, a file is assumed to have a header only
    /// if the run refers to a column by name.
    pub header: bool,
    /// Every field that the run uses as a key, as a quota cost or in a command's marker.
    pub fields: Vec<Field>,
    /// The maximum number of bytes to search for the closing quote of a quoted cell.
    pub longest_cell: usize,
    /// Whether the run has a command, so that each data row starts a job.
    pub starts_jobs: bool,
}

impl CsvOptions {
    /// Returns the column names that the run uses. The header must contain all of them.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().filter_map(|field| match field {
            Field::Name(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// Returns whether the run uses any column by name.
    pub(super) fn uses_names(&self) -> bool {
        self.names().next().is_some()
    }

    /// Returns the highest column number that the run uses, or 0 if no column is used by number.
    pub(super) fn highest_column(&self) -> usize {
        let numbers = self.fields.iter().filter_map(|field| match field {
            Field::Column(number) => Some(number.get()),
            _ => None,
        });
        numbers.max().unwrap_or(0)
    }

    pub(super) fn expects_header(&self) -> bool {
        self.header || self.uses_names()
    }
}
