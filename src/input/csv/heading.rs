//! Writes CSV headers to the `--dropped` file, so that the same command can read the file back.

use std::io::{self, Write};
use std::sync::Arc;

use super::Layout;
use crate::input::framing::BYTE_ORDER_MARK;

/// Writes CSV headers to the `--dropped` file: one above the first row, and another whenever the
/// rows come from an input file with a different header.
pub struct Heading {
    is_file_empty: bool,
    /// The header that was written last, without its line ending. Empty before the first header.
    current: Vec<u8>,
}

impl Heading {
    pub fn new(is_file_empty: bool) -> Self {
        Self { is_file_empty, current: Vec::new() }
    }

    /// Writes the header of `layout` to `out`, unless that header was the last one written. Call
    /// this before each row.
    ///
    /// A header that is not the first line of the file gets a byte-order mark, which distinguishes
    /// it from a data row when the file is read back.
    pub fn write_above_row(
        &mut self,
        layout: Option<&Arc<Layout>>,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let is_first_line = std::mem::take(&mut self.is_file_empty);
        match layout.and_then(|layout| layout.header()) {
            Some(header) if header != self.current => {
                self.current = header.into();
                let mark = if is_first_line { &[] } else { BYTE_ORDER_MARK };
                out.write_all(&[mark, header, b"\n"].concat())
            }
            _ => Ok(()),
        }
    }
}
