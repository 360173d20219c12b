//! Reads stdin or the input files, one after another, as a single stream of bytes.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use super::decoder::Decoder;
use super::format_check::{Content, FormatCheck};
use crate::input::Framing;
use crate::quote::quoted_name;
use crate::sys::{self, Kind, PipeSize};

/// When a run stops in the middle of a record, the rest of the record is read from a regular file
/// in blocks of this many bytes.
const FINISHING_READ_SIZE: usize = 64 << 10;
/// When a run stops in the middle of a record, the reader tries to read the rest of that record. It
/// may make this many reads even after its time limit has passed, so that a short record is
/// completed on a busy machine too.
const MIN_FINISHING_READS: u32 = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Stdin,
    File(PathBuf),
}

impl Source {
    /// Checks that the source is readable and is not a directory, and returns its file type. The
    /// source is not opened, because opening a named pipe can block.
    pub fn inspect(&self) -> Result<Kind> {
        let inspect = || {
            let kind = match self {
                Self::Stdin => Kind::of(sys::stdin()),
                Self::File(path) => sys::check_readable(path).and_then(|()| Kind::at(path))?,
            };
            match kind {
                Kind::Directory => Err(io::Error::from(io::ErrorKind::IsADirectory)),
                kind => Ok(kind),
            }
        };
        inspect().with_context(|| self.cannot_read())
    }

    pub fn name(&self) -> String {
        match self {
            Self::Stdin => "stdin".into(),
            Self::File(path) => quoted_name(path),
        }
    }

    fn cannot_read(&self) -> String {
        format!("cannot read {}", self.name())
    }
}

/// The source that is currently being read.
struct OpenSource {
    source: Source,
    /// The open file, or `None` for stdin.
    file: Option<File>,
    format_check: FormatCheck,
    decoder: Option<Decoder>,
    pipe: PipeSize,
}

impl OpenSource {
    /// Returns whether the next read comes directly from the file descriptor, with no decoding.
    fn is_raw(&self) -> bool {
        self.decoder.as_ref().is_none_or(Decoder::can_be_bypassed)
    }

    /// Returns whether the decoder holds text or has reached the end of the file. The next read
    /// then returns at once, even if the file descriptor is not readable.
    fn has_buffered_text(&self) -> bool {
        self.decoder.as_ref().is_some_and(Decoder::has_text)
    }

    fn read(&mut self, buffer: &mut Vec<u8>, most: usize) -> Result<usize> {
        self.decoder.take_if(|decoder| decoder.can_be_bypassed());
        let fd = fd_of(&self.file);
        let count = match &mut self.decoder {
            Some(decoder) => decoder.read(fd, buffer, most),
            None => sys::read(fd, buffer, most).map_err(Into::into),
        };
        let count = count.with_context(|| self.source.cannot_read())?;
        self.format_check
            .check(&buffer[buffer.len() - count..])
            .with_context(|| self.source.name())?;
        Ok(count)
    }
}

fn fd_of(file: &Option<File>) -> BorrowedFd<'_> {
    file.as_ref().map_or(sys::stdin(), File::as_fd)
}

/// What the latest read reached: the middle of a file, a pause in the input, or an end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reached {
    /// More input may follow in the current file.
    Middle,
    /// No input has arrived for a while, so an unfinished multi-line record counts as complete.
    Quiet,
    /// The current file has ended, and another file follows it.
    EndOfFile,
    /// The last file has ended.
    EndOfInput,
}

impl Reached {
    pub fn is_end(self) -> bool {
        matches!(self, Self::EndOfFile | Self::EndOfInput)
    }
}

/// All the sources of a run, read in order.
pub struct Input {
    framing: Framing,
    content: Content,
    /// Whether `read` keeps reading through pauses in the input until the buffer is full. A dry run
    /// sets this, so that its result does not depend on the timing of the input.
    ignores_pauses: bool,
    remaining: std::vec::IntoIter<Source>,
    open: Option<OpenSource>,
    /// The name of the most recently opened source, for error messages.
    name: String,
    /// The last byte read from the current source, which shows whether its last record is
    /// terminated.
    last_byte: Option<u8>,
}

impl Input {
    pub fn new(
        sources: Vec<Source>,
        framing: Framing,
        content: Content,
        ignores_pauses: bool,
    ) -> Self {
        let remaining = sources.into_iter();
        Self {
            framing,
            content,
            ignores_pauses,
            remaining,
            open: None,
            name: String::new(),
            last_byte: None,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Reads once, and appends up to `most` bytes to `buffer`, which must have spare capacity.
    /// Opens the next source if none is open.
    pub fn read(&mut self, buffer: &mut Vec<u8>, most: usize) -> Result<Reached> {
        if sys::is_interrupted() {
            return Err(io::Error::from(io::ErrorKind::Interrupted).into());
        }
        let open = match &mut self.open {
            Some(open) => open,
            None => {
                let Some(source) = self.remaining.next() else { return Ok(Reached::EndOfInput) };
                self.name = source.name();
                self.open.insert(self.open_source(source)?)
            }
        };
        let full = buffer.capacity().min(buffer.len() + most);
        if open.read(buffer, most)? > 0 {
            while self.ignores_pauses
                && buffer.len() < full
                && open.read(buffer, full - buffer.len())? > 0
            {}
            self.last_byte = buffer.last().copied();
            return Ok(Reached::Middle);
        }
        self.open = None;
        if self.remaining.len() == 0 {
            return Ok(Reached::EndOfInput);
        }
        // If the file lacks a final delimiter, add one, so that its last record is not joined to
        // the first record of the next file.
        buffer.extend(self.framing.missing_ending(self.last_byte.take()));
        Ok(Reached::EndOfFile)
    }

    /// Waits up to `time` for input. Returns true if none arrived in that time.
    pub fn stays_quiet(&self, time: Duration) -> bool {
        let Some(open) =
            self.open.as_ref().filter(|open| !open.has_buffered_text() && !self.ignores_pauses)
        else {
            return false;
        };
        let until = sys::now() + time;
        // Any signal ends the poll early, so poll again unless the reader has been told to stop.
        while !sys::is_readable(fd_of(&open.file), until.since(sys::now()))
            && !sys::is_interrupted()
        {
            if sys::now() >= until {
                return true;
            }
        }
        false
    }

    /// Returns whether unread input remains: bytes waiting in the current source, or further files.
    pub fn has_unread(&self) -> bool {
        let has_bytes = |open: &OpenSource| sys::unread_bytes(fd_of(&open.file)) > 0;
        self.remaining.len() > 0 || self.open.as_ref().is_some_and(has_bytes)
    }

    /// If the current source is a pipe, tries to enlarge its kernel buffer to hold `bytes`.
    pub fn fit_pipe(&mut self, bytes: u64) {
        if let Some(OpenSource { file, pipe, .. }) = &mut self.open {
            pipe.fit(fd_of(file), bytes);
        }
    }

    /// Appends to `buffer` any text that the decoder still holds.
    pub fn flush(&mut self, buffer: &mut Vec<u8>) {
        if let Some(OpenSource { decoder: Some(decoder), .. }) = &mut self.open {
            decoder.move_text_to(buffer, usize::MAX);
        }
    }

    /// Completes the partial record at the end of `buffer` when the run is stopping. Reads only
    /// input that is already available, for about `time_limit` at most. Stops exactly at the end of
    /// the record, so that the unread input starts with a whole record.
    pub fn finish_record(
        &mut self,
        buffer: &mut Vec<u8>,
        framing: Framing,
        time_limit: Duration,
    ) -> Reached {
        let Some(open) = &self.open else { return Reached::EndOfInput };
        let (fd, is_raw) = (fd_of(&open.file), open.is_raw());
        // No byte after the end of the record may be consumed. A regular file can be read in
        // blocks, because seeking back undoes any excess. A pipe cannot seek, so it is read one
        // byte at a time.
        let step = if matches!(Kind::of(fd), Kind::File { .. }) { FINISHING_READ_SIZE } else { 1 };
        let mut unfinished = buffer.len() - framing.complete_records_length(buffer);
        let (until, mut reads) = (sys::now() + time_limit, 0..);
        while is_raw && sys::is_readable(fd, Duration::ZERO) {
            if unfinished == 0 && sys::unread_bytes(fd) == 0 {
                // A descriptor that is readable but has no bytes has reached the end of the input.
                // Report the end, so that the splitter completes an unfinished multi-line record.
                return Reached::EndOfInput;
            } else if unfinished == 0
                || (reads.next() > Some(MIN_FINISHING_READS) && sys::now() >= until)
            {
                return Reached::Middle;
            }
            let start = buffer.len();
            match buffer.try_reserve(step).map(|()| sys::read(fd, buffer, step)) {
                Ok(Ok(0)) => return Reached::EndOfInput,
                Ok(Ok(count)) => match framing.end_of_record(&buffer[start..], unfinished) {
                    None => unfinished += count,
                    Some(end) => {
                        sys::unread(fd, count - end);
                        buffer.truncate(start + end);
                        unfinished = 0;
                    }
                },
                _ => break,
            }
        }
        if is_raw && unfinished == 0 { Reached::Quiet } else { Reached::Middle }
    }

    fn open_source(&self, source: Source) -> Result<OpenSource> {
        let file = match &source {
            Source::Stdin => None,
            Source::File(path) => {
                Some(sys::open_for_reading(path).with_context(|| source.cannot_read())?)
            }
        };
        let converts_cr = matches!(self.content, Content::JobList | Content::Log);
        let is_decoded = (converts_cr || self.content == Content::Csv) && self.framing.is_text();
        Ok(OpenSource {
            source,
            file,
            format_check: FormatCheck::new(self.framing, self.content),
            decoder: is_decoded.then(|| Decoder::new(converts_cr && self.framing.is_lines())),
            pipe: PipeSize::default(),
        })
    }
}
