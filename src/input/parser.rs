//! Drives the stages of input: reads into a buffer, splits off the complete records, and turns them
//! into segments.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use indicatif::BinaryBytes;

use super::classifier::Classifier;
use super::csv::{CsvOptions, Layout, RowSplitter};
use super::cut::Cut;
use super::format_check::Content;
use super::multiline::MultilineSplitter;
use super::source::{Input, Reached};
use super::splitter::Splitter;
use super::{CostReader, Framing, KeyRule, Matcher, ReplaySettings, Segment, Source};
use crate::console::Console;
use crate::pace::Time;
use crate::sys;

/// The number of bytes requested per read. This is the default capacity of a Linux pipe, so one
/// read empties the pipe.
const READ_SIZE: u64 = 64 << 10;
/// When a run is stopped in the middle of a record, the reader may keep reading for this long to
/// get the rest of that record.
const TIME_TO_FINISH_RECORD: Duration = Duration::from_millis(20);

/// Everything that the command line says about the input.
pub struct InputSettings {
    pub sources: Vec<Source>,
    pub content: Content,
    pub framing: Framing,
    pub csv: Option<CsvOptions>,
    pub record_start: Option<Matcher>,
    pub key_rule: Option<KeyRule>,
    pub pass: Option<Matcher>,
    pub costs: CostReader,
    /// Whether to store the file's separator and header with each CSV row. A command, `--mark`,
    /// `--dropped` and `--time-field` need them after the row has been parsed.
    pub keeps_layout: bool,
    pub replay: Option<ReplaySettings>,
    /// Whether to ignore the timing of the input, as if all of it were available at the start. This
    /// is set for a dry run.
    pub ignores_pauses: bool,
    /// The value of `--max-memory` in bytes. A record longer than this is an error.
    pub max_memory: u64,
}

impl InputSettings {
    /// Returns the word for one record in messages, such as "line" or "row".
    pub fn noun(&self) -> &'static str {
        if self.record_start.is_some() { "record" } else { self.framing.noun() }
    }
}

/// Turns the input into segments. Call `read` and `parse` alternately until `has_ended`.
pub struct Parser {
    input: Input,
    buffer: Buffer,
    splitter: Splitter,
    classifier: Classifier,
    reached: Reached,
    /// Whether `buffer` may still hold complete records, which must be parsed before the next read.
    has_more: bool,
    /// The layout of the most recently parsed CSV rows, kept to detect a change of header.
    layout: Option<Arc<Layout>>,
}

impl Parser {
    pub fn new(settings: InputSettings, console: &Console) -> Self {
        let InputSettings { content, framing, max_memory, .. } = settings;
        let splitter = if let Some(options) = settings.csv {
            let rows = Box::new(RowSplitter::new(options, console.clone()));
            Splitter::Csv { rows, held_back: None }
        } else if let Some(start) = settings.record_start {
            Splitter::Multiline(Box::new(MultilineSplitter::new(start, framing, max_memory)))
        } else {
            Splitter::Plain { framing, searched: 0 }
        };
        let classifier = Classifier {
            framing,
            key_rule: settings.key_rule,
            pass: settings.pass,
            costs: settings.costs,
            one_record_per_segment: content == Content::JobList || settings.replay.is_some(),
            keeps_layout: settings.keeps_layout,
            console: console.clone(),
            keyless_count: Some(0),
            average_segment_length: usize::MAX,
        };
        Self {
            input: Input::new(settings.sources, framing, content, settings.ignores_pauses),
            buffer: Buffer::new(max_memory),
            splitter,
            classifier,
            reached: Reached::Middle,
            has_more: false,
            layout: None,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.reached == Reached::EndOfInput && !self.has_more
    }

    /// Reads once from the input, unless the buffer still holds complete records. Returns false if
    /// `timeout` passed with no input.
    pub fn read(&mut self, timeout: Option<Duration>) -> Result<bool> {
        if self.has_more {
            return Ok(true);
        }
        let quiet = self.splitter.quiet_timeout(sys::now());
        let wait = quiet.into_iter().chain(timeout).min();
        if wait.is_some_and(|time| self.input.stays_quiet(time)) {
            self.reached = if wait == quiet { Reached::Quiet } else { Reached::Middle };
            return Ok(wait != timeout);
        }
        self.reached = self.buffer.fill(&mut self.input)?;
        Ok(true)
    }

    /// Removes the complete records from the buffer, and returns them as segments whose arrival
    /// time is `now`.
    pub fn parse(&mut self, now: Time) -> Result<Vec<Segment>> {
        let cut = self.splitter.split(&self.buffer.bytes, self.reached);
        let cut = cut.with_context(|| self.input.name().to_owned())?;
        if cut.first_length > self.buffer.max_record {
            bail!(
                "a record is longer than --max-memory ({}). Raise that, or pace input that has \
                 no lines by the byte (1MB/s) or with --chunk",
                BinaryBytes(self.buffer.max_record as u64)
            );
        }
        Ok(self.take(&cut, now))
    }

    /// Empties the buffer when the run stops early. Returns the complete records, and the bytes of
    /// any partial record after them. If `finishes_record` is true, first tries to complete the
    /// partial record from input that is already available.
    pub fn leftovers(&mut self, finishes_record: bool, now: Time) -> (Vec<Segment>, Vec<u8>) {
        let (bytes, framing) = (&mut self.buffer.bytes, self.classifier.framing);
        self.input.flush(bytes);
        let reached = match finishes_record && !bytes.is_empty() {
            true => self.input.finish_record(bytes, framing, TIME_TO_FINISH_RECORD),
            false => Reached::Middle,
        };
        let mut segments = Vec::new();
        while !self.buffer.bytes.is_empty()
            && let Ok(cut) = self.splitter.split(&self.buffer.bytes, reached)
            && cut.length > 0
        {
            segments.append(&mut self.take(&cut, now));
        }
        (segments, mem::take(&mut self.buffer.bytes))
    }

    pub fn input(&mut self) -> &mut Input {
        &mut self.input
    }

    /// Removes the records of `cut` from the buffer, and returns them as segments.
    fn take(&mut self, cut: &Cut, now: Time) -> Vec<Segment> {
        self.has_more = cut.has_more;
        if cut.length == 0 {
            return Vec::new();
        }
        let last_layout = mem::replace(&mut self.layout, cut.layout.clone());
        // With keys, a record can overtake earlier records of other keys. Two kinds of record must
        // not overtake, because that would corrupt the output. A short final chunk would misalign
        // the chunks written after it. A new CSV header would end up above rows of the previous
        // file.
        let keeps_its_place = match (self.classifier.framing, last_layout, &cut.layout) {
            (Framing::Chunks(size), ..) => cut.length < size.get(),
            (_, Some(last), Some(layout)) => last.header() != layout.header(),
            _ => false,
        };
        let mut segments = self.classifier.segments(self.buffer.cut(cut.length), cut, now);
        if keeps_its_place && self.classifier.key_rule.is_some() {
            segments[0].details_mut().keeps_its_place = true;
        }
        segments
    }
}

/// The read buffer: bytes that have been read but not yet made into segments. The buffer always
/// starts at the beginning of a record.
struct Buffer {
    bytes: Vec<u8>,
    read_size: usize,
    /// The maximum length of one record, in bytes.
    max_record: usize,
    /// The buffer size, in bytes, that the last long record needed. A record is long if it does not
    /// fit in one read. The next long record probably has a similar length, so the buffer grows
    /// straight to this size.
    last_grown_size: usize,
}

impl Buffer {
    fn new(max_memory: u64) -> Self {
        let read_size = (max_memory / 16).clamp(1, READ_SIZE) as usize;
        let max_record = max_memory.try_into().unwrap_or(usize::MAX);
        Self { bytes: Vec::with_capacity(read_size), read_size, max_record, last_grown_size: 0 }
    }

    /// Appends one read from `input`, first growing the buffer if it is full.
    fn fill(&mut self, input: &mut Input) -> Result<Reached> {
        let length = self.bytes.len();
        if length == self.bytes.capacity() {
            let wanted =
                (length * 2).max(self.last_grown_size).min(self.max_record).saturating_sub(length);
            self.bytes.try_reserve_exact(wanted.max(self.read_size)).ok().with_context(|| {
                let length = BinaryBytes(length as u64);
                format!("out of memory {length} into one record, which --max-memory allows")
            })?;
        }
        input.read(&mut self.bytes, self.read_size)
    }

    /// Removes the first `length` bytes, and returns them in an allocation with little spare
    /// capacity. The bucket estimates the memory of a segment from its length, so spare capacity
    /// would go uncounted.
    fn cut(&mut self, length: usize) -> Bytes {
        let has_grown = self.bytes.capacity() > self.read_size;
        if !has_grown && length < self.bytes.capacity() / 2 {
            return Bytes::copy_from_slice(self.bytes.drain(..length).as_slice());
        }
        let mut front = mem::replace(&mut self.bytes, Vec::with_capacity(self.read_size));
        self.bytes.extend_from_slice(&front[length..]);
        front.truncate(length);
        if has_grown {
            // Round up, so that long records get buffers of equal size. The allocator can then
            // reuse freed buffers instead of fragmenting the heap.
            self.last_grown_size = length.next_multiple_of(self.read_size);
        }
        front.shrink_to(length.next_multiple_of(self.read_size).min(length + length / 12));
        front.into()
    }
}
