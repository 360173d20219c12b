//! Runs the real reader, bucket and writer on one thread and a virtual clock, as a dry run does.
//! The input and the outlet are fakes, and the test chooses when each read and each wake-up happens.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};

use super::fakes::{FakeInput, FakeOutlet, Observer, Scope, Setup, texts};
use crate::bucket::{Bucket, BucketSettings, Gaps, KeyRate, LocalLimit, Turn, Wakers};
use crate::console::Console;
use crate::input::{QuotaRule, Segment};
use crate::pace::tests::ms;
use crate::pace::{Limit, Pacer, Rate, Time};
use crate::reader::{Reader, Step};
use crate::report::{Losses, Tally, WaitNotices};
use crate::sys::MainWaker;
use crate::wake::{Clock, VirtualTime, WakeFlag};
use crate::writer::{Outlet, Task, Writer};

pub struct Rig {
    setup: Setup,
    pub now: Time,
    /// The reader, or `None` once it has ended.
    reader: Option<Reader>,
    /// The reads that the reader has not made yet.
    pub unread: Sender<String>,
    /// The deadline of the reader's sleep, if it has one.
    reader_wakes_at: Option<Time>,
    observed_reads: Receiver<Vec<String>>,
    observed_drops: Receiver<Vec<Segment>>,
    /// Every record that the reader has read.
    pub offered: Vec<String>,
    /// The records that the reader has reported as dropped.
    pub lost: Vec<Segment>,
    pub bucket: Arc<Bucket>,
    pub tally: Arc<Tally>,
    time: Arc<VirtualTime>,
    writer: Writer,
    writer_woken: Arc<WakeFlag>,
    pub outlet: FakeOutlet,
    /// The time at which the writer next runs: the end of its sleep, or of its write.
    wakes_at: Option<Time>,
    /// How late each of the writer's coming wake-ups is. Once the list is empty, they are on time.
    pub late_wake_ups: VecDeque<Duration>,
    /// How long each of the coming writes blocks. Once the list is empty, writes take no time.
    pub slow_writes: VecDeque<Duration>,
    /// The turn that is being written.
    writing: Option<Turn>,
    /// Whether the bucket has woken the writer, and the writer has not run since.
    is_waking: bool,
    has_finished: bool,
    /// Each record that was written, with the time at which its write completed.
    pub sent: Vec<(Time, String)>,
    /// For each record in `sent`, the number of records of its key that were dropped just before
    /// it.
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
            observed_reads,
            observed_drops,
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

    /// Offers `text` as one read at the time `at`. The writer does not run between two reads at the
    /// same time, unless the test calls `run_until`.
    pub fn read(&mut self, at: Time, text: &str) -> &mut Self {
        if at > self.now {
            self.run_until(at);
        }
        // The send fails if the reader has ended, as it does after an overflow under `Fail`.
        let _ = self.unread.send(text.into());
        self.run_reader();
        self.handle_writer_wake_up();
        self
    }

    pub fn read_all(&mut self, reads: &[(Time, String)]) -> &mut Self {
        self.read_in_pieces(reads, usize::MAX, false)
    }

    /// Offers `reads`, split into reads of at most `lines` lines. If `eager` is set, the writer
    /// runs after each of them.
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

    /// Changes the overall rate at the time `at`, as `ctl rate` does.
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

    /// Runs the reader and the writer, and moves the clock, up to the time `end`.
    pub fn run_until(&mut self, end: Time) -> &mut Self {
        loop {
            self.run_reader();
            self.handle_writer_wake_up();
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

    /// Ends the input, and runs until the writer has ended.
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
        self.offered.extend(self.observed_reads.try_iter().flatten());
        self.lost.extend(self.observed_drops.try_iter().flatten());
    }

    /// Schedules the writer to run, if the bucket has woken it.
    fn handle_writer_wake_up(&mut self) {
        if self.writing.is_none() && !self.has_finished && self.writer_woken.take() {
            match (self.wakes_at, std::mem::replace(&mut self.is_waking, true)) {
                (None, _) => self.sleep_until(self.now),
                (Some(_), false) => self.wakes_at = Some(self.now),
                (Some(_), true) => {}
            }
        }
    }

    /// Completes the write in progress, if any, and starts the writer's next task.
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
