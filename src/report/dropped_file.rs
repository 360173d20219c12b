//! The `--dropped` file. It holds only whole records, as half of one would look like another.

use std::fs::File;
use std::io;
use std::path::Path;

use crate::input::csv::Heading;
use crate::input::{Framing, Segment};
use crate::sys::{self, AppendFile};

/// Records are written in groups of about this size, each whole or not at all.
const GROUP: usize = 64 << 10;

pub struct DroppedFile {
    file: AppendFile,
    framing: Framing,
    heading: Heading,
    /// The input's last chunk, if it is short. It would shift all that followed it, so it waits.
    short_chunk: Vec<u8>,
}

impl DroppedFile {
    pub fn new(file: File, path: &Path, framing: Framing) -> io::Result<Self> {
        let file = AppendFile::new(file, path);
        let heading = prepare(&file, framing)?;
        Ok(Self { file, framing, heading, short_chunk: Vec::new() })
    }

    pub fn save(&mut self, segments: impl IntoIterator<Item = Segment>) -> io::Result<()> {
        let mut segments = segments.into_iter().peekable();
        if segments.peek().is_some() && self.file.follow()? {
            self.heading = prepare(&self.file, self.framing)?;
        }
        let mut group = Vec::new();
        for segment in segments.filter(|segment| !segment.is_preamble()) {
            // CSV rows go under the header of their file, so that the same command can read them back.
            self.heading.write_above_row(segment.layout(), &mut group)?;
            let mut bytes = segment.bytes();
            if let Framing::Chunks(size) = self.framing {
                let short = bytes.split_off(bytes.len() / size * size.get()..);
                self.short_chunk.extend(short.unwrap_or_default());
            }
            group.extend_from_slice(bytes);
            group.extend(segment.missing_ending());
            if group.len() >= GROUP {
                self.file.append(&group)?;
                group.clear();
            }
        }
        self.file.append(&group)
    }

    /// Saves what has waited to be last.
    pub fn finish(&mut self) -> io::Result<()> {
        self.file.append(&self.short_chunk)
    }
}

/// What is in `file` already must not run into our first record.
fn prepare(file: &AppendFile, framing: Framing) -> io::Result<Heading> {
    if let Some(ending) = framing.delimiter() {
        file.end_last_entry(ending)?;
    }
    Ok(Heading::new(sys::last_byte(file.file()).is_none()))
}
