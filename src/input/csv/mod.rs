//! Reads CSV as people save it: with any of four separators, with titles above the header, and with
//! newlines inside quoted cells.
//!
//! - A *title* is a row above the header. The titles and the header form a file's *preamble*.
//! - A file's *layout* is its separator and its header. Each file has its own.
//! - A *bad quote* is a quote that is never closed, or a quote inside a quoted cell that is not
//!   doubled.
//!
//! `syntax` implements the quoting rules, `detect` finds the layout from the first rows of a file,
//! and `splitter` uses both to return one row at a time.

mod detect;
mod heading;
mod layout;
mod options;
mod splitter;
mod syntax;

pub use self::heading::Heading;
pub use self::layout::Layout;
pub use self::options::CsvOptions;
pub use self::splitter::{Row, RowKind, RowSplitter};
pub(super) use self::syntax::Cells;

#[cfg(test)]
mod tests;
