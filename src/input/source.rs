//! The FILEs, as one stream.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use super::decoder::{Decoder, FormatCheck};
use crate::input::Framing;
use crate::quote::quoted_name;
use crate::sys::{self, Kind, PipeSize};

const FINISHING_READ: usize = 64 << 10;
/// So many are made however busy the machine is.
const LEAST_READS: u32 = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Stdin,
    File(PathBuf),
}

impl Source {
    /// Finds out what it is, and that it can be read, without opening it yet.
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

struct Open {
    source: Source,
    file: Option<File>,
    format_check: FormatCheck,
    decoder: Option<Decoder>,
    pipe: PipeSize,
}

impl Open {
    /// Whether what is read next comes straight from the descriptor.
    fn is_raw(&self) -> bool {
        self.decoder.as_ref().is_none_or(Decoder::is_idle)
    }

    /// Whether the decoder can answer a read by itself.
    fn has_decoded(&self) -> bool {
        self.decoder.as_ref().is_some_and(Decoder::has_text)
    }

    fn read(&mut self, buffer: &mut Vec<u8>, most: usize) -> Result<usize> {
        self.decoder.take_if(|decoder| decoder.is_idle());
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

/// Where a read has got to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reached {
    Middle,
    /// Nothing more has come for a while.
    Quiet,
    /// Of a FILE that another follows.
    EndOfFile,
    EndOfInput,
}

impl Reached {
    pub fn is_end(self) -> bool {
        matches!(self, Self::EndOfFile | Self::EndOfInput)
    }
}

/// What the input is, as far as that decides how it is decoded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// It passes byte for byte.
    Stream,
    /// The same, but it is taken for lines only because some may be dropped under a byte rate.
    PresumedLines,
    /// It passes byte for byte, unless it is UTF-16, in which no header could be found.
    Csv,
    JobList,
}

pub struct Input {
    framing: Framing,
    content: Content,
    /// Whether each read is filled, so that the result does not depend on how the input comes.
    ignores_pauses: bool,
    remaining: std::vec::IntoIter<Source>,
    open: Option<Open>,
    /// The name of the source that was opened last.
    name: String,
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

    /// Appends up to `most` bytes to `buffer`, which has room for some.
    pub fn read(&mut self, buffer: &mut Vec<u8>, most: usize) -> Result<Reached> {
        if sys::is_interrupted() {
            return Err(io::Error::from(io::ErrorKind::Interrupted).into());
        }
        let open = match &mut self.open {
            Some(open) => open,
            None => {
                let Some(source) = self.remaining.next() else { return Ok(Reached::EndOfInput) };
                self.name = source.name();
                self.open.insert(self.start(source)?)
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
        // The last record of one file must not run into the first of the next.
        buffer.extend(self.framing.missing_ending(self.last_byte.take()));
        Ok(Reached::EndOfFile)
    }

    /// Whether there is nothing to read, for all of `time` from now.
    pub fn stays_quiet(&self, time: Duration) -> bool {
        let Some(open) =
            self.open.as_ref().filter(|open| !open.has_decoded() && !self.ignores_pauses)
        else {
            return false;
        };
        let until = sys::now() + time;
        // A signal cuts the wait short.
        while !sys::is_readable(fd_of(&open.file), until.since(sys::now()))
            && !sys::is_interrupted()
        {
            if sys::now() >= until {
                return true;
            }
        }
        false
    }

    /// Whether there is input that could be read at once.
    pub fn has_unread(&self) -> bool {
        let has_bytes = |open: &Open| sys::unread_bytes(fd_of(&open.file)) > 0;
        self.remaining.len() > 0 || self.open.as_ref().is_some_and(has_bytes)
    }

    pub fn fit_pipe(&mut self, bytes: u64) {
        if let Some(Open { file, pipe, .. }) = &mut self.open {
            pipe.fit(fd_of(file), bytes);
        }
    }

    /// Appends what has been read from the source and not yet handed out.
    pub fn flush(&mut self, buffer: &mut Vec<u8>) {
        if let Some(Open { decoder: Some(decoder), .. }) = &mut self.open {
            decoder.hand_out(buffer, usize::MAX);
        }
    }

    /// Reads on to the end of the record in `buffer`, as far as that needs no waiting. No more is
    /// taken from the input than that, as anything beyond it would be the start of another.
    pub fn finish_record(
        &mut self,
        buffer: &mut Vec<u8>,
        framing: Framing,
        patience: Duration,
    ) -> Reached {
        let Some(open) = &self.open else { return Reached::EndOfInput };
        let (fd, is_raw) = (fd_of(&open.file), open.is_raw());
        // Only a file can be given back what was read too much.
        let step = if matches!(Kind::of(fd), Kind::File { .. }) { FINISHING_READ } else { 1 };
        let mut unfinished = buffer.len() - framing.finished(buffer);
        let (until, mut reads) = (sys::now() + patience, 0..);
        while is_raw && sys::is_readable(fd, Duration::ZERO) {
            if unfinished == 0 && sys::unread_bytes(fd) == 0 {
                // Only this shows that a record of several lines is whole.
                return Reached::EndOfInput;
            } else if unfinished == 0 || (reads.next() > Some(LEAST_READS) && sys::now() >= until) {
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

    fn start(&self, source: Source) -> Result<Open> {
        let file = match &source {
            Source::Stdin => None,
            Source::File(path) => {
                Some(sys::open_for_reading(path).with_context(|| source.cannot_read())?)
            }
        };
        let is_job_list = self.content == Content::JobList;
        let is_decoded =
            matches!(self.content, Content::Csv | Content::JobList) && self.framing.is_text();
        Ok(Open {
            source,
            file,
            format_check: FormatCheck::new(self.framing, self.content),
            decoder: is_decoded.then(|| Decoder::new(is_job_list && self.framing.is_lines())),
            pipe: PipeSize::default(),
        })
    }
}
