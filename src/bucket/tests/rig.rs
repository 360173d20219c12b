//! Runs the real reader, bucket and writer on one thread and a virtual clock, as a dry run does.
//! The input and the outlet are fakes, and the test chooses when each read and each wake-up happens.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Wake, Waker};

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender, unbounded};

use super::*;
use crate::bucket::{Bucket, BucketSettings, Gaps, KeyRate, LocalLimit, Portion, Turn, Wakers};
use crate::console::Console;
use crate::input::{QuotaRule, Role, Size};
use crate::pace::Limit;
use crate::reader::{Arrival, Filter, Leftovers, Reader, RecordSource, Step};
use crate::report::{Losses, Tally, WaitNotices};
use crate::sys::MainWaker;
use crate::wake::{Clock, VirtualTime, WakeFlag};
use crate::writer::{Outlet, Readiness, Task, Writer};

/// To what the rate applies.
#[derive(Clone, Copy, Debug)]
pub enum Scope {
    Everything,
    EachKey { total: Option<Rate> },
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub pacer: Pacer,
    pub scope: Scope,
    pub framing: Framing,
    pub overflow: Overflow,
    pub room: Option<Capacity>,
    pub max_memory: u64,
    pub input_is_complete: bool,
    /// Whether some records pass, and gaps are noted.
    pub is_log: bool,
}

impl Setup {
    /// Turns the lines of `text` into segments in this framing, which arrive at `now`.
    fn segments(&self, text: &str, now: Time) -> Vec<Segment> {
        let framing = self.framing;
        let framed = |line: &str| match (framing, line.strip_suffix('\n')) {
            (Framing::Delimited(0), Some(text)) => format!("{text}\0"),
            (Framing::Chunks(length), Some(text)) => format!("{text:.<0$.0$}", length.get()),
            _ => line.into(),
        };
        let records: Vec<_> = text.split_inclusive('\n').map(framed).collect();
        let key = |record: &str| match self.scope {
            Scope::Everything => Key::NONE,
            Scope::EachKey { .. } => Key::of(key_of(record).as_bytes()),
        };
        let role = |record: &str| {
            if self.is_log && passes(record) { Role::Exempt } else { Role::Paced }
        };
        let groups = records.chunk_by(|one, next| key(one) == key(next) && role(one) == role(next));
        let segment = |group: &[String]| {
            let count = framing.measure(group.concat().as_bytes()).records;
            let mut segment = Segment::new(group.concat().into(), count, framing, now);
            segment.key = key(&group[0]);
            segment.role = role(&group[0]);
            segment
        };
        groups.map(segment).collect()
    }
}

#[derive(Default)]
pub struct FakeOutlet {
    /// How many more records it takes, one at a time, if it is like jobs.
    pub slots: Option<u64>,
    /// Until when its reader is behind.
    pub behind_until: Option<Time>,
    pub declined: Option<Key>,
}

impl Outlet for FakeOutlet {
    fn readiness(&mut self, now: Time) -> Result<Readiness> {
        Ok(match (self.behind_until, self.slots) {
            (Some(until), _) if now < until => Readiness::Later(Some(until)),
            (Some(_), _) => {
                self.behind_until = None;
                Readiness::CaughtUp
            }
            (None, Some(0)) => Readiness::Later(None),
            (None, Some(_)) => Readiness::Ready(Portion::OneRecord),
            (None, None) => Readiness::Ready(Portion::About(Size::UNLIMITED)),
        })
    }

    fn send(&mut self, turn: &mut Turn) -> Result<()> {
        self.slots = self.slots.map(|slots| slots - 1);
        turn.segments.clear();
        Ok(())
    }

    fn accepts(&self, record: &Segment) -> bool {
        self.declined != Some(record.key)
    }

    fn wait(&mut self, _: Option<Time>) {
        unreachable!("the rig keeps the time")
    }
}

/// In a log, about one record in five.
pub fn passes(record: &str) -> bool {
    matches!(record.as_bytes().get(6), Some(b'3' | b'4'))
}

/// Gives the reader one read for each text that the test queues. An empty text ends the input.
struct FakeInput {
    setup: Setup,
    reads: Receiver<String>,
    has_ended: bool,
}

impl RecordSource for FakeInput {
    fn next(&mut self, clock: &Clock, _: Option<Time>) -> Result<Arrival> {
        let Ok(text) = self.reads.try_recv() else { return Ok(Arrival::Later(Time::NEVER)) };
        self.has_ended = text.is_empty();
        Ok(Arrival::Now(self.setup.segments(&text, clock.now())))
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn fit_pipe(&mut self, _: u64) {}

    fn leftovers(&mut self, _: bool, _: Time) -> Leftovers {
        Leftovers::default()
    }
}

/// Copies the records that the reader reads, and those that it reports as dropped, to the test.
struct Observer {
    read: Sender<Vec<String>>,
    dropped: Sender<Vec<Segment>>,
}

impl Filter for Observer {
    fn filter(&mut self, segments: &mut Vec<Segment>, _: Time, _: bool) -> Size {
        self.read.send(texts(segments)).unwrap();
        Size::ZERO
    }

    fn note_dropped(&mut self, segments: &[Segment]) {
        self.dropped.send(segments.to_vec()).unwrap();
    }
}

pub struct Rig {
    setup: Setup,
    pub now: Time,
    /// `None` once the reader has ended.
    reader: Option<Reader>,
    /// The reads that the reader has not made yet.
    pub unread: Sender<String>,
    /// The deadline of the reader's sleep, if it has one.
    reader_wakes_at: Option<Time>,
    observed: (Receiver<Vec<String>>, Receiver<Vec<Segment>>),
    pub offered: Vec<String>,
    pub lost: Vec<Segment>,
    pub bucket: Arc<Bucket>,
    pub tally: Arc<Tally>,
    time: Arc<VirtualTime>,
    writer: Writer,
    writer_woken: Arc<WakeFlag>,
    pub outlet: FakeOutlet,
    /// When the writer wakes, if it is asleep with a deadline or in a write.
    wakes_at: Option<Time>,
    /// How late it is at each coming wake-up, and how long each coming write blocks.
    pub late_wake_ups: VecDeque<Duration>,
    pub slow_writes: VecDeque<Duration>,
    writing: Option<Turn>,
    /// Whether it has been woken by news, and is yet to run.
    is_waking: bool,
    has_finished: bool,
    pub sent: Vec<(Time, String)>,
    /// For each record sent how many were dropped just before it.
    pub gaps: Vec<u64>,
    pub writes: usize,
    pub wake_ups: usize,
}

impl Rig {
    pub fn new(setup: Setup) -> Self {
        Self::with_quotas(setup, &[])
    }

    pub fn with_key_rates(setup: Setup, rates: &[(&str, Rate)]) -> Self {
        let option = |&(key, rate): &(&str, Rate)| KeyRate { key: key.as_bytes().into(), rate };
        Self::with_rules(setup, &[], rates.iter().map(option).collect())
    }

    pub fn with_quotas(setup: Setup, quotas: &[QuotaRule]) -> Self {
        Self::with_rules(setup, quotas, Vec::new())
    }

    fn with_rules(setup: Setup, quotas: &[QuotaRule], key_rates: Vec<KeyRate>) -> Self {
        let Setup { pacer, overflow, max_memory, input_is_complete, .. } = setup;
        let (overall, per_key) = match setup.scope {
            Scope::Everything => (pacer, None),
            Scope::EachKey { total } => {
                (Pacer::new(total.unwrap_or(Rate::unlimited(pacer.rate().unit())), 1), Some(pacer))
            }
        };
        let settings = BucketSettings {
            overall,
            per_key,
            key_rates,
            quotas: quotas.into(),
            adapts: false,
            is_replay: false,
            overflow,
            capacity: setup.room,
            max_memory,
            input_is_complete,
        };
        let (time, writer_woken) = (VirtualTime::new(), Arc::<WakeFlag>::default());
        let limit = Box::new(LocalLimit::new(&settings));
        let gaps = setup.is_log.then(|| Gaps::new(None, max_memory));
        let wakers = Wakers { reader: Waker::noop().clone(), writer: writer_woken.clone().into() };
        let (inlet, bucket) =
            Bucket::new(settings.clone(), limit, gaps, Clock::Virtual(time.clone()), wakers);
        let tally = Arc::new(Tally::new(pacer.rate().unit()));
        let notices = WaitNotices::new(Console::new(true, None), vec![String::new(); quotas.len()]);
        let mut writer = Writer::new(bucket.clone(), tally.clone(), notices);
        assert!(matches!(writer.next_task(&mut FakeOutlet::default()), Ok(Task::Wait(None))));
        let (unread, reads) = unbounded();
        let ((read, observed_reads), (dropped, observed_drops)) = (unbounded(), unbounded());
        let input = Box::new(FakeInput { setup, reads, has_ended: false });
        let observer = Box::new(Observer { read, dropped });
        let losses = Arc::new(Losses::new(None, setup.framing, MainWaker::unconnected()).unwrap());
        let reader =
            Reader::new(input, Some(observer), inlet, &settings, None, tally.clone(), losses);
        Self {
            writer,
            now: ms(0),
            reader: Some(reader),
            unread,
            reader_wakes_at: None,
            observed: (observed_reads, observed_drops),
            offered: Vec::new(),
            lost: Vec::new(),
            outlet: FakeOutlet::default(),
            wakes_at: None,
            late_wake_ups: VecDeque::new(),
            slow_writes: VecDeque::new(),
            writing: None,
            is_waking: false,
            has_finished: false,
            sent: Vec::new(),
            gaps: Vec::new(),
            writes: 0,
            wake_ups: 0,
            setup,
            bucket,
            tally,
            time,
            writer_woken,
        }
    }

    pub fn with_delays(
        self,
        late_wake_ups: VecDeque<Duration>,
        slow_writes: VecDeque<Duration>,
    ) -> Self {
        Self { late_wake_ups, slow_writes, ..self }
    }

    /// One read. The writer does not get to run between reads of the same moment, unless told to.
    pub fn read(&mut self, at: Time, text: &str) -> &mut Self {
        if at > self.now {
            self.run_until(at);
        }
        // This fails once the reader has ended, as it does at an overflow under `Fail`.
        let _ = self.unread.send(text.into());
        self.run_reader();
        self.hear_news();
        self
    }

    pub fn read_all(&mut self, reads: &[(Time, String)]) -> &mut Self {
        self.read_in_pieces(reads, usize::MAX, false)
    }

    /// An `eager` writer runs after each piece.
    pub fn read_in_pieces(
        &mut self,
        reads: &[(Time, String)],
        lines: usize,
        eager: bool,
    ) -> &mut Self {
        for (at, text) in reads {
            for piece in text.split_inclusive('\n').collect::<Vec<_>>().chunks(lines) {
                self.read(*at, &piece.concat());
                if eager {
                    self.run_until(*at);
                }
            }
        }
        self
    }

    pub fn free_slots(&mut self, at: Time, slots: u64) -> &mut Self {
        self.run_until(at).outlet.slots = Some(slots);
        self.writer_woken.wake_by_ref();
        self
    }

    pub fn put_back(&mut self, at: Time, record: &str) -> &mut Self {
        let segment = self.run_until(at).setup.segments(record, at).remove(0);
        self.bucket.put_back(segment);
        self.writer_woken.wake_by_ref();
        self
    }

    /// As `ctl rate` does.
    pub fn steer(&mut self, at: Time, rate: Rate) -> &mut Self {
        let pacer = self.run_until(at).setup.pacer.at(rate);
        let mut state = self.bucket.lock();
        let mut limit =
            LocalLimit::new(&BucketSettings { overall: pacer, ..state.settings.clone() });
        limit.skip_interval(at);
        state.overall.limit = Box::new(limit);
        drop(state);
        self.writer_woken.wake_by_ref();
        self
    }

    pub fn run_until(&mut self, end: Time) -> &mut Self {
        loop {
            self.run_reader();
            self.hear_news();
            let next = self.wakes_at.into_iter().chain(self.reader_wakes_at).min();
            let Some(time) = next.filter(|time| *time <= end) else { break };
            self.set_time(time);
            self.wake_ups += 1;
            if self.wakes_at.take_if(|wakes_at| *wakes_at == time).is_some() {
                self.run_writer();
            }
        }
        if end < Time::NEVER {
            self.set_time(end);
        }
        self
    }

    pub fn finish(&mut self) -> &mut Self {
        let _ = self.unread.send(String::new());
        assert!(self.run_until(Time::NEVER).has_finished, "the run hangs");
        self
    }

    pub fn stop(&mut self) -> &mut Self {
        self.bucket.stop();
        self.finish()
    }

    fn set_time(&mut self, now: Time) {
        self.now = now;
        self.time.set(now);
    }

    fn run_reader(&mut self) {
        self.reader_wakes_at = None;
        while let Some(reader) = &mut self.reader {
            match reader.step() {
                Ok(Step::Continue) => {}
                Ok(Step::Wait(until)) => {
                    self.reader_wakes_at = until.filter(|&time| time < Time::NEVER);
                    break;
                }
                Ok(Step::End) | Err(_) => self.reader.take().unwrap().finish().close(),
            }
        }
        self.offered.extend(self.observed.0.try_iter().flatten());
        self.lost.extend(self.observed.1.try_iter().flatten());
    }

    fn hear_news(&mut self) {
        if self.writing.is_none() && !self.has_finished && self.writer_woken.take() {
            match (self.wakes_at, std::mem::replace(&mut self.is_waking, true)) {
                (None, _) => self.sleep_until(self.now),
                (Some(_), false) => self.wakes_at = Some(self.now),
                (Some(_), true) => {}
            }
        }
    }

    fn run_writer(&mut self) {
        let now = self.now;
        self.is_waking = false;
        if let Some(mut turn) = self.writing.take() {
            self.sent.extend(texts(&turn.segments).into_iter().map(|text| (now, text)));
            for segment in &turn.segments {
                self.gaps.push(segment.gap().map_or(0, |gap| gap.count));
                self.gaps.resize(self.gaps.len() + segment.size().records as usize - 1, 0);
            }
            self.writes += 1;
            self.outlet.send(&mut turn).unwrap();
            let late = now.since(turn.at);
            self.writer.finish(turn, late);
        }
        match self.writer.next_task(&mut self.outlet).unwrap() {
            Task::Send(turn) => {
                self.writing = Some(turn);
                self.wakes_at = Some(now + self.slow_writes.pop_front().unwrap_or_default());
            }
            Task::Wait(Some(deadline)) if deadline <= now => self.wakes_at = Some(now),
            Task::Wait(Some(deadline)) => self.sleep_until(deadline),
            Task::Wait(None) => {}
            Task::End => self.has_finished = true,
        }
    }

    fn sleep_until(&mut self, time: Time) {
        self.wakes_at = Some(time + self.late_wake_ups.pop_front().unwrap_or_default());
    }

    pub fn dropped_at_the_end(&self) -> u64 {
        self.bucket.take_gaps().iter().map(|gap| gap.count).sum()
    }

    pub fn milliseconds(&self) -> Vec<i64> {
        self.sent.iter().map(|(time, _)| time.0 / 1_000_000).collect()
    }

    pub fn records(&self) -> Vec<&str> {
        self.sent.iter().map(|(_, text)| &**text).collect()
    }

    pub fn times_of(&self, wanted: impl Fn(&str) -> bool) -> Vec<Time> {
        self.sent.iter().filter(|(_, text)| wanted(text)).map(|&(time, _)| time).collect()
    }
}
