//! The reader thread: gets records from a source, sends them into the bucket, and reports the
//! records that the bucket drops.
//!
//! ```text
//! source --> filter (jobs only) --> pending --> bucket --> dropped records --> counts, --dropped
//! ```
//!
//! The bucket decides what happens on overflow (`bucket/overflow.rs`), and when the reader has to
//! wait. However the reader ends, every byte that it has read is accounted for.

mod replay;
mod source;

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use anyhow::{Result, bail};

pub use self::replay::ReplaySource;
#[cfg(test)]
pub use self::source::Leftovers;
pub use self::source::{Arrival, RecordSource};
use crate::bucket::{BucketSettings, Inlet, Rejected, Room};
use crate::input::{KeyRule, Role, Segment, Size};
use crate::pace::{Rate, Time};
use crate::quote::quoted;
use crate::report::{Direction, Losses, Tally};

/// The most segments that the reader puts into the bucket at once. Admitting this many holds the
/// bucket's lock for about 0.1 ms. Holding the lock longer would delay the writer's turns.
const MAX_SEGMENTS_PER_SEND: usize = 1024;

/// Turns records into jobs before they enter the bucket, for example by grouping them into batches
/// or by skipping those in the `--done` list.
pub trait Filter: Send {
    /// Edits `segments` in place, and returns the total size of the skipped records. The filter may
    /// change a record, skip it, or keep it until a batch is full. `are_last` says that the input
    /// has ended, so the filter must put all records that it has kept into `segments`.
    fn filter(&mut self, segments: &mut Vec<Segment>, now: Time, are_last: bool) -> Size;

    /// Returns the time at which `filter` must be called even if no record has arrived.
    fn deadline(&self) -> Option<Time> {
        None
    }

    /// Tells the filter that the bucket has dropped `segments`.
    fn note_dropped(&mut self, segments: &[Segment]);
}

/// What the caller of [`Reader::step`] does next.
pub enum Step {
    /// Call `step` again.
    Continue,
    /// Sleep until this time, or until the bucket wakes the reader, and then call `step` again.
    Wait(Option<Time>),
    /// Call [`Reader::finish`]: the input has ended, or the bucket has been stopped.
    End,
}

pub struct Reader {
    source: Box<dyn RecordSource>,
    filter: Option<Box<dyn Filter>>,
    /// Records that are waiting to enter the bucket. They have already been counted and filtered.
    pending: VecDeque<Segment>,
    inlet: Inlet,
    /// The rate at which the reader expects to read. At a high rate, the input pipe's buffer is
    /// enlarged.
    read_rate: Rate,
    /// Finds the text of a dropped record's key, for notices. `None` if the run has no keys.
    key_rule: Option<KeyRule>,
    tally: Arc<Tally>,
    losses: Arc<Losses>,
}

impl Reader {
    pub fn new(
        source: Box<dyn RecordSource>,
        filter: Option<Box<dyn Filter>>,
        inlet: Inlet,
        settings: &BucketSettings,
        key_rule: Option<KeyRule>,
        tally: Arc<Tally>,
        losses: Arc<Losses>,
    ) -> Self {
        let rate = settings.output_rate();
        // In a drop mode nothing slows the reader down, so it reads as fast as input comes.
        let read_rate = if settings.overflow.drops() { Rate::unlimited(rate.unit()) } else { rate };
        Self { source, filter, pending: VecDeque::new(), inlet, read_rate, key_rule, tally, losses }
    }

    /// Runs the reader's loop on the real clock. The callback `sleep` must block until the time
    /// that it is given, or until the bucket wakes the reader.
    pub fn run(&mut self, mut sleep: impl FnMut(Option<Time>)) -> Result<()> {
        loop {
            match self.step()? {
                Step::Continue => {}
                Step::Wait(until) => sleep(until),
                Step::End => return Ok(()),
            }
        }
    }

    /// Runs one iteration of the reader's loop: gets records, puts them into the bucket, and
    /// reports any drops. The caller does all sleeping, so this also works on a virtual clock.
    pub fn step(&mut self) -> Result<Step> {
        if self.pending.is_empty() && self.source.has_ended() {
            self.tally.update(|counts| counts.input_has_ended = true);
            return Ok(Step::End);
        }
        match self.inlet.room() {
            Room::Now => {}
            Room::Later(until) => return Ok(Step::Wait(until)),
            Room::Stopped => return Ok(Step::End),
        }
        if self.pending.is_empty() {
            let deadline = self.filter.as_ref().and_then(|filter| filter.deadline());
            match self.source.next(self.inlet.clock(), deadline)? {
                Arrival::Now(segments) => self.receive(segments),
                Arrival::Later(time) => return Ok(Step::Wait(Some(time))),
            }
        }
        let segments = self.take_pending()?;
        let Rejected { dropped, deferred } = self.inlet.send(segments)?;
        for segment in deferred.into_iter().rev() {
            self.pending.push_front(segment);
        }
        self.report_dropped(dropped);
        Ok(Step::Continue)
    }

    /// Ends the reader. Any records that it still holds are stored in the bucket as unsent. Returns
    /// the inlet, which the caller closes after reporting the reader's result.
    pub fn finish(mut self) -> Inlet {
        let mut leftovers = self.source.leftovers(self.losses.are_saved(), self.inlet.now());
        // A partly read record is reported, but not saved to the `--dropped` file. There it would
        // pass for a whole record, and a later run might request half a URL.
        if !leftovers.fragment.is_empty() {
            self.tally.update(|counts| counts.read += Size::record(leftovers.fragment.len()));
            self.losses.note_fragment(&leftovers.fragment);
        }
        self.count_as_read(&leftovers.segments);
        self.apply_filter(&mut leftovers.segments, true);
        self.inlet.keep_unsent(self.pending.into_iter().chain(leftovers.segments));
        self.tally.update(|counts| counts.has_unread_input = leftovers.has_unread_input);
        self.inlet
    }

    /// Counts and filters records that have just arrived, and stores the result in `pending`.
    fn receive(&mut self, mut segments: Vec<Segment>) {
        let size = self.count_as_read(&segments);
        self.source.fit_pipe(size.flow_at(self.read_rate));
        self.apply_filter(&mut segments, self.source.has_ended());
        self.pending = segments.into();
    }

    /// Adds `segments` to the count of records read, and returns their total size.
    fn count_as_read(&self, segments: &[Segment]) -> Size {
        let mut total = Size::ZERO;
        for together in segments.chunk_by(|one, next| one.arrived == next.arrived) {
            let size = together.iter().map(Segment::size).sum();
            self.tally
                .record(Direction::In, size, together[0].arrived, |counts| counts.read += size);
            total += size;
        }
        total
    }

    fn apply_filter(&mut self, segments: &mut Vec<Segment>, are_last: bool) {
        if let Some(filter) = &mut self.filter {
            // Mark the keys as seen before filtering. Otherwise a `--key-rate` would be reported as
            // unused if `--done` skipped all records of its key.
            self.inlet.note_keys(segments);
            let skipped = filter.filter(segments, self.inlet.now(), are_last);
            self.tally.update(|counts| counts.skipped += skipped);
        }
    }

    /// Removes and returns the first segments of `pending` that can enter the bucket together.
    /// Fails if the next record is invalid and can never be sent.
    fn take_pending(&mut self) -> Result<Vec<Segment>> {
        let Some(first) = self.pending.front_mut() else { return Ok(Vec::new()) };
        // An invalid record ends a run that writes to stdout, because skipping the record would
        // lose data. In a run with jobs, only that record's job should fail. The jobs' filter
        // therefore marks invalid records as exempt, which lets them pass this check.
        if let (Some(cause), Role::Paced) = (first.fault(), first.role) {
            bail!("cannot send {}: {cause}", quoted(first.text()));
        }
        // Some records must not overtake the records of other keys on stdout. An example is the
        // first row under a new CSV header. Such a record enters only once the bucket is empty.
        if let Some(details) = &mut first.details
            && mem::take(&mut details.keeps_its_place)
            && self.filter.is_none()
        {
            self.inlet.block_until_empty();
            return Ok(Vec::new());
        }
        // This function checks only the first pending segment for being invalid or having to keep
        // its place in the output. So end the returned list before any later segment of either
        // kind. That segment will be first, and get checked, in the next call.
        let needs_no_check = |segment: &&Segment| {
            segment.details.as_ref().is_none_or(|it| it.fault.is_none() && !it.keeps_its_place)
        };
        let others = self.pending.iter().take(MAX_SEGMENTS_PER_SEND).skip(1);
        let count = 1 + others.take_while(needs_no_check).count();
        if count == self.pending.len() {
            // Converting the `VecDeque` to a `Vec` reuses its allocation, whereas `drain` would
            // copy.
            return Ok(mem::take(&mut self.pending).into());
        }
        Ok(self.pending.drain(..count).collect())
    }

    /// Counts the `dropped` records, asks the main thread to print a notice, and saves the records
    /// to the `--dropped` file.
    fn report_dropped(&mut self, dropped: Vec<Segment>) {
        if dropped.is_empty() {
            return;
        }
        let size: Size = dropped.iter().map(Segment::counted).sum();
        self.tally
            .record(Direction::Dropped, size, self.inlet.now(), |counts| counts.dropped += size);
        if let Some(filter) = &mut self.filter {
            filter.note_dropped(&dropped);
        }
        if let Some(rule) = &mut self.key_rule {
            self.losses.count_by_key(&dropped, |segment| rule.key_of(segment).into());
        }
        self.losses.announce();
        self.losses.save(dropped);
    }
}
