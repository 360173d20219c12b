//! Makes the input into segments, one read at a time.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use indicatif::BinaryBytes;

use super::classifier::Classifier;
use super::csv::{CsvOptions, Layout, RowSplitter};
use super::multiline::MultilineSplitter;
use super::source::{Content, Input, Reached};
use super::splitter::{Cut, Splitter};
use super::{CostReader, Framing, KeyRule, Matcher, ReplaySettings, Segment, Source};
use crate::console::Console;
use crate::pace::Time;
use crate::sys;

/// What a pipe holds, so one read empties it.
const READ_SIZE: u64 = 64 << 10;
/// How long a reader that has to stop may go on, to get to the end of the record in hand.
const TIME_TO_FINISH_RECORD: Duration = Duration::from_millis(20);

pub struct InputSettings {
    pub sources: Vec<Source>,
    pub content: Content,
    pub framing: Framing,
    pub csv: Option<CsvOptions>,
    pub record_start: Option<Matcher>,
    pub key_rule: Option<KeyRule>,
    pub pass: Option<Matcher>,
    pub costs: CostReader,
    /// Whether a CSV row needs its layout further on: for markers, marks or `--dropped`.
    pub keeps_layout: bool,
    pub replay: Option<ReplaySettings>,
    /// Whether to read as if all input were there from the start, as a dry run does.
    pub ignores_pauses: bool,
    /// `--max-memory`, which no record may exceed.
    pub max_memory: u64,
}

impl InputSettings {
    /// What to call a record.
    pub fn noun(&self) -> &'static str {
        if self.record_start.is_some() { "record" } else { self.framing.noun() }
    }
}

pub struct Parser {
    input: Input,
    buffer: Buffer,
    splitter: Splitter,
    classifier: Classifier,
    reached: Reached,
    /// Whether the buffer may hold more whole records.
    has_more: bool,
    /// That of the last CSV rows.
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
            one_by_one: content == Content::JobList || settings.replay.is_some(),
            keeps_layout: settings.keeps_layout,
            console: console.clone(),
            keyless: Some(0),
            last_segment_length: usize::MAX,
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

    /// Reads once, unless the buffer has records left. Returns false if it has given up, after
    /// `timeout` with no input.
    pub fn read(&mut self, timeout: Option<Duration>) -> Result<bool> {
        if self.has_more {
            return Ok(true);
        }
        let quiet = self.splitter.quiet_timeout(sys::now());
        let patience = quiet.into_iter().chain(timeout).min();
        if patience.is_some_and(|time| self.input.stays_quiet(time)) {
            self.reached = if patience == quiet { Reached::Quiet } else { Reached::Middle };
            return Ok(patience != timeout);
        }
        self.reached = self.buffer.fill(&mut self.input)?;
        Ok(true)
    }

    /// Takes whole records out of what has been read. They arrive `now`.
    pub fn parse(&mut self, now: Time) -> Result<Vec<Segment>> {
        let cut = self.splitter.split(&self.buffer.bytes, self.reached);
        let cut = cut.with_context(|| self.input.name().to_owned())?;
        if cut.first_length > self.buffer.longest {
            bail!(
                "a record is longer than --max-memory ({}). Raise that, or pace input that has \
                 no lines by the byte (1MB/s) or with --chunk",
                BinaryBytes(self.buffer.longest as u64)
            );
        }
        Ok(self.take(&cut, now))
    }

    /// At a stop, the whole records that are left in the buffer, and the start of another. With
    /// `finishes_record`, it first reads on to the end of that, as far as that needs no waiting.
    pub fn leftovers(&mut self, finishes_record: bool, now: Time) -> (Vec<Segment>, &[u8]) {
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
        (segments, &self.buffer.bytes)
    }

    pub fn input(&mut self) -> &mut Input {
        &mut self.input
    }

    fn take(&mut self, cut: &Cut, now: Time) -> Vec<Segment> {
        self.has_more = cut.has_more;
        if cut.length == 0 {
            return Vec::new();
        }
        let last_layout = mem::replace(&mut self.layout, cut.layout.clone());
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

/// The bytes that have been read and not yet taken. They start at the start of a record.
struct Buffer {
    bytes: Vec<u8>,
    read_size: usize,
    longest: usize,
    /// The size of the last cut that outgrew its buffer: the next is likely to be like it.
    last_long: usize,
}

impl Buffer {
    fn new(max_memory: u64) -> Self {
        let read_size = (max_memory / 16).clamp(1, READ_SIZE) as usize;
        let longest = max_memory.try_into().unwrap_or(usize::MAX);
        Self { bytes: Vec::with_capacity(read_size), read_size, longest, last_long: 0 }
    }

    /// Adds one read.
    fn fill(&mut self, input: &mut Input) -> Result<Reached> {
        let length = self.bytes.len();
        if length == self.bytes.capacity() {
            let wanted = (length * 2).max(self.last_long).min(self.longest).saturating_sub(length);
            self.bytes.try_reserve_exact(wanted.max(self.read_size)).ok().with_context(|| {
                let length = BinaryBytes(length as u64);
                format!("out of memory {length} into one record, which --max-memory allows")
            })?;
        }
        input.read(&mut self.bytes, self.read_size)
    }

    /// Removes the first `length` bytes. They fill their buffer, so that their length is a fair
    /// estimate of their memory.
    fn cut(&mut self, length: usize) -> Bytes {
        let outgrown = self.bytes.capacity() > self.read_size;
        if !outgrown && length < self.bytes.capacity() / 2 {
            return Bytes::copy_from_slice(self.bytes.drain(..length).as_slice());
        }
        let mut front = mem::replace(&mut self.bytes, Vec::with_capacity(self.read_size));
        self.bytes.extend_from_slice(&front[length..]);
        front.truncate(length);
        if outgrown {
            // Buffers of one size fit the gaps that others have left in the heap.
            self.last_long = length.next_multiple_of(self.read_size);
        }
        front.shrink_to(length.next_multiple_of(self.read_size).min(length + length / 12));
        front.into()
    }
}
