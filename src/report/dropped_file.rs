//! The `--dropped` file, to which dropped and unsent records are appended.
//!
//! The file holds only whole records, because a partial record would look like a different one.
//!
//! The file may be a slow pipe, so the reader thread may be blocked on it when a stop interrupts
//! that thread. An interruption is not an error: the unwritten bytes stay in the buffer, and
//! [`DroppedFile::finish`] writes them later, on a thread that is never interrupted.

use std::fs::File;
use std::io::{self, ErrorKind, IoSlice};
use std::mem;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::input::csv::Heading;
use crate::input::{Framing, Segment};
use crate::sys::{self, AppendFile};

/// The buffer is written to the file once it holds this many bytes.
const FLUSH_BYTES: usize = 64 << 10;

pub struct DroppedFile {
    file: AppendFile,
    framing: Framing,
    heading: Heading,
    /// Bytes that have not been written yet. They always end at the end of a record.
    buffer: Vec<u8>,
    /// The number of records that were added to `buffer` since it was last empty.
    buffered_records: u64,
    /// The number of records written so far. The main thread reads it even while a write blocks.
    saved_records: Arc<AtomicU64>,
    /// Under `--chunk`, the input's final chunk, if it is shorter than the others. It is saved
    /// last. Chunks have no delimiter, so a short one in the middle of the file would misalign all
    /// later chunks when the file is read back.
    short_chunk: Vec<u8>,
}

impl DroppedFile {
    /// Wraps `file`, which is `path` opened for appending. Each record that is written is counted
    /// in `saved_records`.
    pub fn new(
        file: File,
        path: &Path,
        framing: Framing,
        saved_records: Arc<AtomicU64>,
    ) -> io::Result<Self> {
        let file = AppendFile::new(file, path);
        Ok(Self {
            heading: prepare_for_appending(&file, framing)?,
            file,
            framing,
            buffer: Vec::new(),
            buffered_records: 0,
            saved_records,
            short_chunk: Vec::new(),
        })
    }

    /// Appends the records of `segments`. If the file has been rotated, they go to the new file.
    pub fn save(&mut self, segments: impl IntoIterator<Item = Segment>) -> io::Result<()> {
        let mut segments = segments.into_iter().peekable();
        if segments.peek().is_some() && self.buffer.is_empty() && self.file.follow()? {
            self.heading = prepare_for_appending(&self.file, self.framing)?;
        }
        for segment in segments.filter(|segment| !segment.is_preamble()) {
            self.add_to_buffer(&segment)?;
            if self.buffer.len() >= FLUSH_BYTES {
                self.flush()?;
            }
        }
        self.flush()
    }

    /// Writes all remaining bytes. No record may be saved afterwards.
    pub fn finish(&mut self) -> io::Result<()> {
        self.buffered_records += u64::from(!self.short_chunk.is_empty());
        self.buffer.append(&mut self.short_chunk);
        self.flush()
    }

    fn add_to_buffer(&mut self, segment: &Segment) -> io::Result<()> {
        // A saved CSV row needs the header of its input file above it, so that leaky can read the
        // row back with the same options. Write that header unless it is already the latest one
        // saved.
        self.heading.write_above_row(segment.layout(), &mut self.buffer)?;
        let (mut bytes, mut records) = (segment.bytes(), segment.counted().records);
        if let Framing::Chunks(size) = self.framing {
            let (full_chunks, short_chunk) = bytes.split_at(bytes.len() / size * size.get());
            self.short_chunk.extend_from_slice(short_chunk);
            records -= u64::from(!short_chunk.is_empty());
            bytes = full_chunks;
        }
        self.buffer.extend_from_slice(bytes);
        self.buffer.extend(segment.missing_ending());
        self.buffered_records += records;
        Ok(())
    }

    /// Writes the buffer to the file. If a signal interrupts the write, the unwritten bytes stay in
    /// the buffer. If the write fails, a regular file is truncated to its previous length, so that
    /// it does not end in half a record.
    fn flush(&mut self) -> io::Result<()> {
        if sys::is_interrupted() {
            return Ok(());
        }
        let fd = self.file.file().as_fd();
        sys::whole_or_not_at_all(fd, |written| {
            let result = sys::write_counted(fd, &mut [IoSlice::new(&self.buffer)], written);
            self.buffer.drain(..*written);
            match result {
                Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
                result => result,
            }
        })?;
        if self.buffer.is_empty() {
            self.saved_records.fetch_add(mem::take(&mut self.buffered_records), Ordering::Relaxed);
        }
        Ok(())
    }
}

/// Prepares an existing `file` for more records. If its last record lacks a delimiter, adds one, so
/// that the next record is not joined to it. The returned `Heading` tracks whether the next CSV row
/// needs a header above it.
fn prepare_for_appending(file: &AppendFile, framing: Framing) -> io::Result<Heading> {
    if let Some(ending) = framing.delimiter() {
        file.end_last_entry(ending)?;
    }
    Ok(Heading::new(sys::last_byte(file.file()).is_none()))
}
