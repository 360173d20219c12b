//! Appends entries to a file, such as the `--done` list, without ever leaving half an entry in it.
//! The file is reopened by its path after log rotation.

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use super::io::{Kind, last_byte, whole_or_not_at_all, write_counted};

pub struct AppendFile {
    file: File,
    path: PathBuf,
    /// The type and identity of `file`. It is compared with the file at `path` to detect rotation.
    kind: Kind,
}

impl AppendFile {
    /// Wraps `file`, which must have been opened from `path` for appending.
    pub fn new(file: File, path: &Path) -> Self {
        Self { kind: Kind::of(&file), file, path: path.into() }
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Reopens or creates the file at `path` if the open file has been renamed, replaced or
    /// removed. Returns whether it did so. Call this before each append. Pipes and devices are
    /// never reopened.
    pub fn follow(&mut self) -> io::Result<bool> {
        let is_file = matches!(self.kind, Kind::File { .. });
        if !is_file || Kind::at(&self.path).is_ok_and(|there| there.is_same_as(self.kind)) {
            return Ok(false);
        }
        self.file = File::options().read(true).append(true).create(true).open(&self.path)?;
        self.kind = Kind::of(&self.file);
        Ok(true)
    }

    /// Appends `ending` unless the file is empty or already ends with that byte, so that the next
    /// entry does not join the last entry.
    pub fn end_last_entry(&self, ending: u8) -> io::Result<()> {
        match last_byte(&self.file) {
            Some(last) if last != ending => self.append(&[ending]),
            _ => Ok(()),
        }
    }

    /// Appends `entries`. If the write fails midway, the file is truncated to its previous length.
    pub fn append(&self, entries: &[u8]) -> io::Result<()> {
        let fd = self.file.as_fd();
        whole_or_not_at_all(fd, |written| write_counted(fd, &mut [IoSlice::new(entries)], written))
    }
}
