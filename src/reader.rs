//! The reader thread: pours the input into the bucket, and accounts for what does not get in.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::bucket::{BucketSettings, Inlet, Overflow, Room};
use crate::exit::Exit;
use crate::input::{Parser, Replay, Role, Segment, Size};
use crate::pace::{Rate, Time};
use crate::quote::quoted;
use crate::report::{Direction, Losses, Tally, WaitNotices};
use crate::wake::Sleep;

/// The bucket is locked while it takes in so many segments, for about 0.1 ms.
const POURED_AT_A_TIME: usize = 1024;
/// A live log has to stay quiet for this long before a replay lets its last second go.
const REPLAY_QUIET: Duration = Duration::from_secs(1);

/// A step between the input and the bucket, for records that are to start jobs.
pub trait Filter: Send {
    /// Changes, removes or holds back records. It gives up all that it holds if these are the
    /// `last`. Returns the size of those that it has left out for good.
    fn filter(&mut self, segments: &mut Vec<Segment>, now: Time, are_last: bool) -> Size;

    /// When `filter` has to be called even if nothing more has been read.
    fn deadline(&self) -> Option<Time> {
        None
    }

    fn note_dropped(&mut self, segments: &[Segment]);
}

pub struct Reader {
    parser: Parser,
    replay: Option<(Replay, WaitNotices)>,
    filter: Option<Box<dyn Filter>>,
    /// Read, and not yet poured.
    in_hand: VecDeque<Segment>,
    inlet: Inlet,
    overflow: Overflow,
    has_keys: bool,
    /// By which the input pipe is sized.
    rate: Rate,
    tally: Arc<Tally>,
    losses: Arc<Losses>,
}

impl Reader {
    pub fn new(
        parser: Parser,
        replay: Option<(Replay, WaitNotices)>,
        filter: Option<Box<dyn Filter>>,
        inlet: Inlet,
        settings: &BucketSettings,
        tally: Arc<Tally>,
        losses: Arc<Losses>,
    ) -> Self {
        Self {
            parser,
            replay,
            filter,
            in_hand: VecDeque::new(),
            inlet,
            overflow: settings.overflow,
            has_keys: settings.has_keys(),
            rate: settings.output_rate(),
            tally,
            losses,
        }
    }

    /// Reads to the end, says how that went, and closes the bucket.
    /// However it ends, there is an account of every byte that was read.
    pub fn run(mut self, sleep: &mut dyn Sleep, report: impl FnOnce(Result<()>)) {
        let result = self.pour_all(sleep);
        self.keep_leftovers();
        report(result);
        self.inlet.close();
    }

    fn pour_all(&mut self, sleep: &mut dyn Sleep) -> Result<()> {
        while !self.in_hand.is_empty() || !self.has_ended() {
            match self.inlet.room() {
                Room::Stopped => return Ok(()),
                Room::Later(until) => sleep.until(until),
                Room::Now if self.in_hand.is_empty() && self.replay.is_some() => {
                    self.replay(sleep)?
                }
                Room::Now => {
                    if self.in_hand.is_empty() {
                        let (segments, _) = self.read(None)?;
                        self.arrive(segments);
                    }
                    self.pour()?;
                    sleep.for_writer();
                }
            }
        }
        self.tally.update(|counts| counts.input_has_ended = true);
        Ok(())
    }

    /// Whether the last record has arrived.
    fn has_ended(&self) -> bool {
        self.parser.has_ended()
            && self.replay.as_ref().is_none_or(|(it, _)| it.next_arrival().is_none())
    }

    /// The records of one read, and false if that has given up after `timeout` or for the filter.
    fn read(&mut self, timeout: Option<Duration>) -> Result<(Vec<Segment>, bool)> {
        let for_filter = self.filter_deadline().map(|deadline| deadline.since(self.inlet.now()));
        let has_read = self.parser.read(timeout.into_iter().chain(for_filter).min())?;
        Ok((self.parser.parse(self.inlet.now())?, has_read))
    }

    /// Reads on if no record has its time yet, and else waits for the next.
    fn replay(&mut self, sleep: &mut dyn Sleep) -> Result<()> {
        let filter_deadline = self.filter_deadline();
        let Some((replay, notices)) = &mut self.replay else { return Ok(()) };
        if let Some(arrival) = replay.next_arrival() {
            notices.note_replay(arrival, self.inlet.now());
            sleep.until(Time::sooner(Some(arrival), filter_deadline));
            let arrived = replay.take_arrived(self.inlet.now());
            self.arrive(arrived);
            return self.pour();
        }
        let timeout = replay.is_holding().then_some(REPLAY_QUIET);
        let (records, has_read) = self.read(timeout)?;
        let Some((replay, _)) = &mut self.replay else { return Ok(()) };
        replay.push(records)?;
        if self.parser.has_ended() {
            replay.end_input()?;
        } else if !has_read {
            replay.schedule_held();
        }
        // The filter may be due, or be waiting for the end.
        self.arrive(Vec::new());
        Ok(())
    }

    fn filter_deadline(&self) -> Option<Time> {
        self.filter.as_ref()?.deadline()
    }

    fn arrive(&mut self, segments: Vec<Segment>) {
        let (segments, read) = self.count_and_filter(segments, self.has_ended());
        // A reader that drops takes its input as fast as it comes.
        let rate =
            if self.overflow.drops() { Rate::unlimited(self.rate.unit()) } else { self.rate };
        self.parser.input().fit_pipe(read.flow_at(rate));
        self.in_hand = segments.into();
    }

    /// Returns what is left of `segments`, and the size that they had.
    fn count_and_filter(
        &mut self,
        mut segments: Vec<Segment>,
        are_last: bool,
    ) -> (Vec<Segment>, Size) {
        let mut read = Size::ZERO;
        for together in segments.chunk_by(|one, next| one.arrived == next.arrived) {
            let size = together.iter().map(Segment::size).sum();
            self.tally
                .record(Direction::In, size, together[0].arrived, |counts| counts.read += size);
            read += size;
        }
        if let Some(filter) = &mut self.filter {
            let skipped = filter.filter(&mut segments, self.inlet.now(), are_last);
            self.tally.update(|counts| counts.skipped += skipped);
        }
        (segments, read)
    }

    fn pour(&mut self) -> Result<()> {
        let Some(first) = self.in_hand.front_mut() else { return Ok(()) };
        // A stream cannot go on without one of its records. A faulty job has been made exempt, and
        // fails by itself.
        if let (Some(cause), Role::Paced) = (first.fault(), first.role) {
            bail!("cannot send {}: {cause}", quoted(first.text()));
        } else if let Some(details) = &mut first.details
            && mem::take(&mut details.keeps_its_place)
            && self.filter.is_none()
        {
            self.inlet.block_until_empty();
            return Ok(());
        }
        // A faulty record, or one that keeps its place, has to come first in a pour.
        let is_ordinary = |segment: &&Segment| {
            segment.details.as_ref().is_none_or(|it| it.fault.is_none() && !it.keeps_its_place)
        };
        let count =
            1 + self.in_hand.iter().take(POURED_AT_A_TIME).skip(1).take_while(is_ordinary).count();
        let segments: Vec<Segment> = match count == self.in_hand.len() {
            // This needs no copy.
            true => mem::take(&mut self.in_hand).into(),
            false => self.in_hand.drain(..count).collect(),
        };
        let rejected = self.inlet.pour(segments);
        if rejected.is_empty() {
            Ok(())
        } else if self.overflow == Overflow::Fail {
            self.inlet.keep_unsent(rejected);
            Err(Exit::OverLimit
                .because("the bucket overflowed, so no more is read (--overflow fail)"))
        } else {
            self.report_dropped(rejected)
        }
    }

    fn report_dropped(&mut self, dropped: Vec<Segment>) -> Result<()> {
        let size: Size = dropped.iter().map(Segment::counted).sum();
        self.tally
            .record(Direction::Dropped, size, self.inlet.now(), |counts| counts.dropped += size);
        if let Some(filter) = &mut self.filter {
            filter.note_dropped(&dropped);
        }
        if self.has_keys {
            self.losses.count_by_key(&dropped, |segment| self.parser.key_of(segment).into());
        }
        self.losses.announce();
        self.losses.save(dropped)
    }

    /// Puts the whole records that were not poured with the others that are not sent.
    /// Half a URL would look like a whole one, so what cannot be finished is only reported.
    fn keep_leftovers(&mut self) {
        let now = self.inlet.now();
        let mut segments =
            self.replay.as_mut().map(|(it, _)| it.take_rest(now)).unwrap_or_default();
        let (mut whole, fragment) = self.parser.leftovers(self.losses.are_saved(), now);
        segments.append(&mut whole);
        if !fragment.is_empty() {
            self.tally.update(|counts| counts.read += Size::record(fragment.len()));
            self.losses.note_fragment(fragment);
        }
        let (segments, _) = self.count_and_filter(segments, true);
        self.inlet.keep_unsent(self.in_hand.drain(..).chain(segments));
        let has_unread_input = self.parser.input().has_unread();
        self.tally.update(|counts| counts.has_unread_input = has_unread_input);
    }
}
