//! leaky's ends of the pipes for a running job's stdin, stdout and stderr. All are non-blocking.

use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::Result;

use super::outbox::{Outbox, StdStream};
use super::output::{Output, Tag};
use super::pool::Pool;
use super::settings::JobSettings;
use crate::console::Console;
use crate::sys::{PipeSize, Poller};

/// The number of bytes kept from the end of a job's stderr, for the policy and the job log.
const STDERR_TAIL: usize = 8 << 10;
/// The ratio of a job's output so far to the size that leaky gives its pipe. For example, the pipe
/// grows to 1 MiB after 64 MiB of output. A large pipe is faster, but not every job can have one,
/// because Linux limits the total size of a user's pipes.
const OUTPUT_PER_PIPE_BYTE: u64 = 64;

/// Says which of a job's streams go through a pipe to leaky. Output is collected through pipes and
/// not files, because a job that opens /dev/stdout would truncate a file.
#[derive(Clone, Copy)]
pub struct Piping {
    pub stdin: bool,
    pub stdout: Passing,
    pub stderr: Passing,
}

/// How a job's output reaches leaky's own stdout or stderr.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Passing {
    /// The job inherits leaky's stream and writes to it directly.
    Direct,
    /// leaky passes on each line when the line is complete.
    ByLine,
    /// leaky buffers all the output until the try has ended.
    AtEnd,
}

/// The result of reading from a job's pipe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReadOutcome {
    /// Some bytes were read, and the pipe may hold more.
    Data,
    /// The pipe is empty or closed.
    Empty,
    /// The pipe was not read, because too much output is waiting for leaky's own stdout or stderr.
    Blocked,
    /// The bytes that were read could not be stored, which ends the run.
    Lost,
}

/// leaky's end of a job's stdout or stderr.
pub struct OutputPipe {
    pub stream: StdStream,
    passing: Passing,
    /// The pipe's read end. It is `None` once closed, or if the job inherited leaky's own stream.
    pipe: Option<PipeReader>,
    pipe_size: PipeSize,
    /// Whether the pipe may have unread data. A poller event sets this flag, and a read that finds
    /// the pipe empty clears it.
    is_readable: bool,
    bytes_read: u64,
    /// The output that has been read and not yet passed to the outbox.
    output: Output,
    /// The last `STDERR_TAIL` bytes that were read. Always empty for stdout.
    tail: Vec<u8>,
}

/// leaky's end of a job's stdin, kept for as long as some of the input is still to be written.
pub struct InputPipe {
    pipe: PipeWriter,
    bytes: Vec<u8>,
    written: usize,
}

impl Piping {
    /// Chooses how to connect each stream of a job. Output is buffered only if an option needs
    /// that.
    pub fn choose(settings: &JobSettings, console: &Console) -> Self {
        let may_retry = settings.detector.is_some() || settings.retry.retries > 0;
        let may_run_again = may_retry || settings.done.is_some();
        let output_could_interleave =
            settings.slots > 1 || settings.keep_order || console.beside_stdout().has_progress();
        let has_tag = settings.command.has_tag();
        let stdout = if (may_run_again || output_could_interleave) && !settings.line_buffer {
            Passing::AtEnd
        } else if has_tag || settings.line_buffer {
            Passing::ByLine
        } else {
            Passing::Direct
        };
        // Programs such as curl write one line of stderr in several pieces. Passing on whole lines
        // keeps leaky's own messages from landing between those pieces.
        let stderr = if has_tag || may_retry || settings.log.is_some() || console.has_progress() {
            Passing::ByLine
        } else {
            Passing::Direct
        };
        Self { stdin: settings.stdin, stdout, stderr }
    }

    /// Returns the bytes of memory that each try uses to remember the last part of its stderr.
    pub fn tail_memory(self) -> u64 {
        if self.stderr == Passing::Direct { 0 } else { STDERR_TAIL as u64 }
    }

    /// Returns the maximum number of files that leaky has open for one try: its pipes, and a
    /// temporary file for each stream that is buffered.
    pub fn files_per_try(self) -> u64 {
        let files = |passing| match passing {
            Passing::Direct => 0,
            Passing::ByLine | Passing::AtEnd => 2,
        };
        u64::from(self.stdin) + files(self.stdout) + files(self.stderr)
    }
}

/// Returns a second byte that ends a line of `stream`, besides `\n`. For stderr this is `\r`, which
/// progress meters write. Stdout has no second line ending, so the result is `\n`.
fn extra_line_ending(stream: StdStream) -> u8 {
    match stream {
        StdStream::Stdout => b'\n',
        StdStream::Stderr => b'\r',
    }
}

impl OutputPipe {
    /// Creates the pipe, and registers it with `poller` as `token`. Returns leaky's end and the
    /// job's end. With `Passing::Direct` there is no pipe, and the job's end is `None`.
    pub fn open(
        stream: StdStream,
        passing: Passing,
        tag: Option<Arc<[u8]>>,
        memory: &Pool,
        poller: &Poller,
        token: usize,
    ) -> io::Result<(Self, Option<PipeWriter>)> {
        let (pipe, job_end) = (passing != Passing::Direct).then(io::pipe).transpose()?.unzip();
        if let Some(pipe) = &pipe {
            poller.watch_input(pipe, token)?;
        }
        let extra_line_ending = extra_line_ending(stream);
        let our_end = Self {
            stream,
            passing,
            pipe,
            pipe_size: PipeSize::default(),
            is_readable: false,
            bytes_read: 0,
            output: Output::new(tag.map(|text| Tag { text, extra_line_ending }), memory),
            tail: Vec::new(),
        };
        Ok((our_end, job_end))
    }

    pub fn is_open(&self) -> bool {
        self.pipe.is_some()
    }

    pub fn close(&mut self) {
        self.pipe = None;
    }

    pub fn is_readable(&self) -> bool {
        self.is_readable
    }

    /// Notes that the pipe has data to read. Returns false if that was already known.
    pub fn mark_readable(&mut self) -> bool {
        !std::mem::replace(&mut self.is_readable, true)
    }

    /// Reads from the pipe once, unless too much output is already queued for leaky's own stream.
    pub fn read_once(&mut self, buffer: &mut [u8], outbox: &mut Outbox) -> ReadOutcome {
        if self.passing != Passing::AtEnd && outbox.is_full(self.stream) {
            return ReadOutcome::Blocked;
        }
        // Treat the pipe as readable until a read finds it empty. A short read does not prove that,
        // because a pipe in `O_DIRECT` mode returns only one packet for each read.
        let outcome = self.read(buffer, outbox);
        self.is_readable = outcome == ReadOutcome::Data;
        outcome
    }

    /// Reads the data that is in the pipe now, and then reads once more to detect the end of the
    /// stream. The amount is bounded, so this returns even if a background process keeps writing.
    pub fn drain(&mut self, buffer: &mut [u8], outbox: &mut Outbox) -> ReadOutcome {
        let unread = self.pipe.as_ref().and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok());
        let last = self.bytes_read + unread.unwrap_or(0);
        loop {
            let outcome = self.read(buffer, outbox);
            if outcome != ReadOutcome::Data || self.bytes_read > last {
                return outcome;
            }
        }
    }

    /// Returns the output that is still buffered, and the last [`STDERR_TAIL`] bytes that were
    /// read. The second part is empty for stdout.
    pub fn into_parts(self) -> (Output, Vec<u8>) {
        (self.output, self.tail)
    }

    fn read(&mut self, buffer: &mut [u8], outbox: &mut Outbox) -> ReadOutcome {
        let Some(pipe) = &mut self.pipe else { return ReadOutcome::Empty };
        let count = match pipe.read(buffer) {
            Ok(count @ 1..) => count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return ReadOutcome::Empty,
            _ => {
                self.pipe = None;
                return ReadOutcome::Empty;
            }
        };
        self.bytes_read += count as u64;
        if count == buffer.len() {
            self.pipe_size.fit(pipe.as_fd(), self.bytes_read / OUTPUT_PER_PIPE_BYTE);
        }
        if let Err(error) = self.keep(&buffer[..count], outbox) {
            outbox.halt(error);
            self.pipe = None;
            return ReadOutcome::Lost;
        }
        ReadOutcome::Data
    }

    /// Handles `bytes` that were just read. With line buffering, complete lines are sent to the
    /// outbox. All other bytes are buffered.
    fn keep(&mut self, bytes: &[u8], outbox: &mut Outbox) -> Result<()> {
        if self.stream == StdStream::Stderr {
            let fresh = &bytes[bytes.len().saturating_sub(STDERR_TAIL)..];
            self.tail.drain(..(self.tail.len() + fresh.len()).saturating_sub(STDERR_TAIL));
            self.tail.extend_from_slice(fresh);
        }
        let ready = match self.passing {
            Passing::AtEnd => 0,
            Passing::ByLine => memchr::memrchr2(b'\n', extra_line_ending(self.stream), bytes)
                .map_or(0, |at| at + 1),
            Passing::Direct => bytes.len(),
        };
        if ready > 0 {
            outbox.pass_on(self.stream, self.output.take_with(&bytes[..ready])?);
        }
        self.output.append(&bytes[ready..])
    }
}

impl InputPipe {
    /// Creates a pipe for a job's stdin, and writes as much of `bytes` as fits. Returns the pair
    /// (leaky's end, the job's end). leaky's end is `None` if all of `bytes` has been written.
    pub fn open(
        bytes: Vec<u8>,
        poller: &Poller,
        token: usize,
    ) -> io::Result<(Option<Self>, Option<PipeReader>)> {
        let (job_end, pipe) = io::pipe()?;
        poller.watch_output(&pipe, token)?;
        let mut our_end = Some(Self { pipe, bytes, written: 0 });
        our_end.take_if(Self::write_more);
        Ok((our_end, Some(job_end)))
    }

    /// Writes as much as the pipe takes. Returns true if all input is written or the job has closed
    /// its stdin.
    pub fn write_more(&mut self) -> bool {
        while self.written < self.bytes.len() {
            match self.pipe.write(&self.bytes[self.written..]) {
                Ok(count) => self.written += count,
                Err(error) => return error.kind() != ErrorKind::WouldBlock,
            }
        }
        true
    }
}
