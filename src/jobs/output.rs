//! Buffers a job's output until it can be written: in memory, or in a temporary file if it is
//! large.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::{env, io, mem};

use anyhow::{Context, Result, anyhow};
use memchr::memchr2_iter;

use super::pool::{Claim, Pool};
use crate::console::Console;
use crate::quote::quoted_name;

/// The most bytes of output that one try keeps in memory. A larger output moves to a temporary
/// file, so that one job cannot use up the memory that all jobs share.
const LARGEST_IN_MEMORY: usize = 1 << 20;
/// Buffered output is read from its temporary file, and prefixed for `--tag`, in pieces of this
/// many bytes.
const PIECE_SIZE: usize = 128 << 10;

pub struct Output {
    storage: Storage,
    /// Counts the in-memory buffer against the jobs' memory limit. The amount is zero once the
    /// output has moved to a file.
    claim: Claim,
    /// The `--tag` prefix. It is inserted when the output is read back, so that the event loop does
    /// not have to do that work.
    tag: Option<Tag>,
}

/// The prefix that `--tag` puts before each line of output.
#[derive(Clone)]
pub struct Tag {
    pub text: Arc<[u8]>,
    /// A second byte that ends a line, besides `\n`. For stderr this is `\r`, which progress meters
    /// write. Stdout has no second line ending, so its value is `\n`.
    pub extra_line_ending: u8,
}

enum Storage {
    Memory(Vec<u8>),
    File(Extent),
}

/// A range of bytes in an unnamed temporary file. The file is deleted when its last extent is
/// dropped.
pub struct Extent {
    pub file: Arc<File>,
    pub start: u64,
    pub end: u64,
}

impl Output {
    /// Returns an empty output that is not meant to be appended to.
    pub fn empty() -> Self {
        Self::new(None, &Pool::new(0))
    }

    /// Returns an empty output whose buffer will be counted in `memory`.
    pub fn new(tag: Option<Tag>, memory: &Pool) -> Self {
        Self { storage: Storage::Memory(Vec::new()), claim: memory.claim(0), tag }
    }

    pub fn in_file(extent: Extent, memory: &Pool) -> Self {
        Self { storage: Storage::File(extent), claim: memory.claim(0), tag: None }
    }

    pub fn len(&self) -> u64 {
        match &self.storage {
            Storage::Memory(bytes) => bytes.len() as u64,
            Storage::File(extent) => extent.end - extent.start,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn is_in_memory(&self) -> bool {
        matches!(self.storage, Storage::Memory(_))
    }

    /// Appends `bytes`. The output first moves to a temporary file if it is too large for memory.
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        if let Storage::Memory(held) = &self.storage
            && !bytes.is_empty()
            && (held.len() + bytes.len() > LARGEST_IN_MEMORY || self.claim.pool().is_used_up())
        {
            let mut extent = Extent::in_new_file()?;
            extent.append(held)?;
            self.storage = Storage::File(extent);
            self.claim = self.claim.pool().claim(0);
        }
        self.store(bytes)
    }

    /// Returns the buffered output followed by `bytes`, and leaves `self` empty. Unlike
    /// [`Self::append`], this never creates a temporary file, because the output is about to be
    /// written.
    pub fn take_with(&mut self, bytes: &[u8]) -> Result<Self> {
        self.store(bytes)?;
        let empty = Self::new(self.tag.clone(), self.claim.pool());
        Ok(mem::replace(self, empty))
    }

    /// Passes the output to the callback `take` in non-empty pieces. With `--tag`, each line gets
    /// its prefix, and an unfinished last line gets a newline.
    pub fn read(&self, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let Some(Tag { text, extra_line_ending }) = &self.tag else {
            return self.read_stored(take);
        };
        let ends_line = |byte: u8| byte == b'\n' || byte == *extra_line_ending;
        let (mut tagged, mut last) = (Vec::new(), b'\n');
        self.read_stored(|piece| {
            let mut start = 0;
            let ends = memchr2_iter(b'\n', *extra_line_ending, piece).map(|at| at + 1);
            for end in ends.chain([piece.len()]) {
                let line = &piece[mem::replace(&mut start, end)..end];
                let Some(&line_end) = line.last() else { break };
                if ends_line(last) && (last, line[0]) != (b'\r', b'\n') {
                    tagged.extend_from_slice(text);
                }
                tagged.extend_from_slice(line);
                last = line_end;
                if tagged.len() >= PIECE_SIZE {
                    take(&tagged)?;
                    tagged.clear();
                }
            }
            Ok(())
        })?;
        if !ends_line(last) {
            tagged.push(b'\n');
        }
        if tagged.is_empty() { Ok(()) } else { take(&tagged) }
    }

    /// Writes the output to stderr. Returns whether the output is empty or ends in a newline.
    pub fn copy_to(&self, console: &Console) -> bool {
        let mut ends_line = true;
        // A read error is ignored, because this copy is only for the user's information.
        let _ = self.read(|piece| {
            console.write(piece);
            ends_line = piece.ends_with(b"\n");
            Ok(())
        });
        ends_line
    }

    /// Returns up to `most` bytes from the start of the output, without tags. The result is empty
    /// if the temporary file cannot be read.
    pub fn start(&self, most: usize) -> Vec<u8> {
        let length = self.len().min(most as u64) as usize;
        match &self.storage {
            Storage::Memory(bytes) => bytes[..length].into(),
            Storage::File(Extent { file, start, .. }) => {
                let mut bytes = vec![0; length];
                file.read_exact_at(&mut bytes, *start).map_or(Vec::new(), |()| bytes)
            }
        }
    }

    fn read_stored(&self, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        match &self.storage {
            Storage::Memory(bytes) if bytes.is_empty() => Ok(()),
            Storage::Memory(bytes) => take(bytes),
            Storage::File(extent) => {
                let mut rest = Extent { file: extent.file.clone(), ..*extent };
                let mut buffer = vec![0; self.len().min(PIECE_SIZE as u64) as usize];
                while rest.start < rest.end {
                    buffer.truncate((rest.end - rest.start) as usize);
                    rest.take_front(&mut buffer)?;
                    take(&buffer)?;
                }
                Ok(())
            }
        }
    }

    fn store(&mut self, bytes: &[u8]) -> Result<()> {
        match &mut self.storage {
            Storage::Memory(held) => {
                let before = held.capacity();
                held.extend_from_slice(bytes);
                self.claim.grow((held.capacity() - before) as u64);
                Ok(())
            }
            Storage::File(extent) => extent.append(bytes),
        }
    }
}

impl Extent {
    pub fn in_new_file() -> Result<Self> {
        Ok(Self { file: tempfile::tempfile().map_err(storage_error)?.into(), start: 0, end: 0 })
    }

    /// Writes `bytes` at the end of the extent, which must be the last extent in its file.
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all_at(bytes, self.end).map_err(storage_error)?;
        self.end += bytes.len() as u64;
        Ok(())
    }

    /// Fills `buffer` from the start of the extent, and removes those bytes from the extent.
    pub fn take_front(&mut self, buffer: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(buffer, self.start).context("cannot read back a job's output")?;
        self.start += buffer.len() as u64;
        Ok(())
    }
}

fn storage_error(error: io::Error) -> anyhow::Error {
    let directory = quoted_name(env::temp_dir());
    anyhow!("cannot keep the output of jobs in {directory}: {error}; set TMPDIR to another place")
}

#[cfg(test)]
impl Output {
    pub fn contents(&self) -> Vec<u8> {
        let mut all = Vec::new();
        self.read(|piece| Ok(io::Write::write_all(&mut all, piece)?)).unwrap();
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_moves_to_a_file_when_memory_is_used_up_and_gives_the_memory_back() {
        let memory = Pool::new(100_000);
        let mut output = Output::new(None, &memory);
        let bytes: Vec<u8> = (0..400_000_u32).map(|number| (number % 251) as u8).collect();
        for piece in bytes.chunks(30_000) {
            output.append(piece).unwrap();
            assert!(memory.used() <= 2 * memory.limit);
        }
        assert_eq!(memory.used(), 0);
        assert!(output.contents() == bytes);
    }
}
