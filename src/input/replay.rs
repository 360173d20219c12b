//! `--replay`: computes the time at which each record arrives, from the record's timestamp.
//!
//! A record passes through three queues. It is *unparsed* until the format of the timestamps has
//! been chosen, *held* until a later timestamp is seen, and then *scheduled* until it arrives.
//!
//! Records are held so that those which share a timestamp in whole seconds can be spread evenly
//! over that second, instead of arriving as a burst:
//!
//! ```text
//! written   :00 :00 :00 :00                   :02 (none) :01
//! arrives   |---|---|---|---|-----------------|
//!           0  .25 .5  .75  1                 2, all three
//! ```

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use anyhow::{Error, Result};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::segment::Segment;
use super::timestamps::{
    Calendar, LogTime, MAX_DISORDER_S, SECOND, TimestampReader, TimestampSettings,
};
use crate::console::Console;
use crate::pace::Time;
use crate::quote::quoted;
use crate::wake::{Clock, LogClock};

/// The number of records from which the format of the timestamps is chosen.
const SAMPLE_RECORDS: usize = 100;
/// How long a live log may take to complete the sample, or to supply a later timestamp. After this
/// time, the replay goes on with the records that it has.
const LIVE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct ReplaySettings {
    /// The factor by which the replay runs faster than the log.
    pub speed: f64,
    pub timestamps: TimestampSettings,
}

/// What a replay has read so far, for the summary.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TimesRead {
    /// The first and the latest timestamp, in nanoseconds since 1970.
    pub span_ns: Option<(i64, i64)>,
    /// The number of records that were searched for a timestamp.
    pub records: u64,
    /// The number of records in which a timestamp was found.
    pub timestamped: u64,
}

pub struct Replay {
    settings: ReplaySettings,
    /// `None` until the format of the timestamps has been chosen.
    reader: Option<TimestampReader>,
    times_read: TimesRead,
    /// The sample, until `reader` is set. After a `failure`, the records from the bad record on.
    unparsed: Vec<Segment>,
    /// The time after which an incomplete sample is used. It is set by the first record.
    sample_deadline: Option<Time>,
    /// The error for an unreadable timestamp. It is reported once all earlier records have arrived.
    failure: Option<Error>,
    /// The records since the latest timestamp first appeared. Each is paired with the index of the
    /// slot, within that second, in which it will arrive.
    held: Vec<(Segment, i64)>,
    /// The number of `held` records that have the latest timestamp. Each gets a slot of its own.
    slots: i64,
    /// The memory that `held` uses, in bytes.
    held_memory: u64,
    /// Records are not kept waiting in `unparsed` or `held` once they use more bytes than this.
    max_memory: u64,
    /// Whether any timestamp has had a fraction. If so, whole seconds are exact and are not spread.
    has_fractions: bool,
    /// The records whose `arrived` time has been set, in order of arrival.
    scheduled: VecDeque<Segment>,
    /// The arrival time of the last record that was scheduled. Arrival times never decrease.
    last_arrival: Time,
    clock: Clock,
    /// Maps timestamps to arrival times. It starts when the first record is scheduled.
    log_clock: Option<LogClock>,
    /// Receives the notice that the log goes back in time. It is `None` once the notice is given.
    console: Option<Console>,
}

impl Replay {
    pub fn new(settings: ReplaySettings, clock: Clock, max_memory: u64, console: Console) -> Self {
        Self {
            settings,
            reader: None,
            times_read: TimesRead::default(),
            unparsed: Vec::new(),
            sample_deadline: None,
            failure: None,
            held: Vec::new(),
            slots: 0,
            held_memory: 0,
            max_memory,
            has_fractions: false,
            scheduled: VecDeque::new(),
            last_arrival: Time::LONG_AGO,
            clock,
            log_clock: None,
            console: Some(console),
        }
    }

    /// Adds the next records of the log; `are_last` says that the input has ended. Fails if the
    /// sample has no readable timestamps, in which case `take_rest` still returns every record.
    pub fn push(&mut self, mut records: Vec<Segment>, are_last: bool) -> Result<()> {
        if self.reader.is_none() {
            self.unparsed.append(&mut records);
            self.reader = self.choose_reader(are_last)?;
            if self.reader.is_none() && !are_last {
                return Ok(());
            }
            records = mem::take(&mut self.unparsed);
        }
        let mut records = records.into_iter();
        while let Some(record) = records.next() {
            match self.timestamp_of(&record) {
                Ok(timestamp) => self.hold(record, timestamp),
                Err(error) => {
                    let context = format!("cannot replay {}", quoted(record.text()));
                    self.failure = Some(error.context(context));
                    self.unparsed.extend([record].into_iter().chain(records));
                    break;
                }
            }
        }
        if are_last || self.failure.is_some() {
            self.schedule_held_at(self.latest_ns().unwrap_or(0));
        }
        Ok(())
    }

    /// Returns how long the caller may wait for input before it must call `push` and then
    /// `schedule_held`. `None` means that only more input can make progress.
    pub fn read_timeout(&self) -> Option<Duration> {
        if self.reader.is_some() {
            return (!self.held.is_empty()).then_some(LIVE_TIMEOUT);
        }
        let now = self.clock.now();
        self.sample_deadline.filter(|&deadline| deadline > now).map(|deadline| deadline.since(now))
    }

    /// Schedules the held records without waiting for a later timestamp.
    pub fn schedule_held(&mut self) {
        if let Some(latest_ns) = self.latest_ns() {
            self.schedule_held_at(latest_ns);
        }
    }

    pub fn next_arrival(&self) -> Option<Time> {
        self.scheduled.front().map(|record| record.arrived)
    }

    /// Removes and returns the records that have arrived by `now`.
    pub fn take_arrived(&mut self, now: Time) -> Vec<Segment> {
        let count = self.scheduled.iter().take_while(|record| record.arrived <= now).count();
        self.scheduled.drain(..count).collect()
    }

    /// Removes and returns all remaining records when the run stops. They arrive `now`.
    pub fn take_rest(&mut self, now: Time) -> Vec<Segment> {
        let mut rest: Vec<Segment> = self.scheduled.drain(..).collect();
        rest.extend(self.held.drain(..).map(|(record, _)| record));
        rest.append(&mut self.unparsed);
        for record in &mut rest {
            record.arrived = now;
        }
        rest
    }

    /// Whether `push` has met an unreadable timestamp. It must not be called again after that.
    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Returns the error for an unreadable timestamp, if there has been one.
    pub fn check(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    pub fn times_read(&self) -> TimesRead {
        self.times_read
    }

    /// Returns a reader for the timestamps in the sample, or `None` to wait for more records.
    fn choose_reader(&mut self, input_has_ended: bool) -> Result<Option<TimestampReader>> {
        let data = self.unparsed.iter().filter(|record| !record.is_preamble());
        let sample: Vec<&Segment> = data.take(SAMPLE_RECORDS).collect();
        if sample.is_empty() {
            return Ok(None);
        }
        let now = self.clock.now();
        let may_grow = !input_has_ended && sample.len() < SAMPLE_RECORDS;
        let may_wait = now < *self.sample_deadline.get_or_insert(now + LIVE_TIMEOUT)
            && sample.iter().map(|record| record.memory()).sum::<u64>() <= self.max_memory;
        if may_grow && may_wait {
            return Ok(None);
        }
        let calendar = Calendar::new(TimeZone::system(), Timestamp::now());
        TimestampReader::from_sample(&self.settings.timestamps, &sample, may_grow, calendar)
    }

    fn timestamp_of(&mut self, record: &Segment) -> Result<Option<LogTime>> {
        self.times_read.records += 1;
        match &mut self.reader {
            Some(reader) if !record.is_preamble() => reader.read(record),
            _ => Ok(None),
        }
    }

    fn latest_ns(&self) -> Option<i64> {
        self.times_read.span_ns.map(|(_, latest_ns)| latest_ns)
    }

    /// Adds `record` to `held`, after scheduling the records of any earlier timestamp. A record
    /// whose timestamp is missing or out of order shares the slot of the record before it.
    fn hold(&mut self, record: Segment, timestamp: Option<LogTime>) {
        if let Some(LogTime { ns, has_fraction }) = timestamp {
            self.has_fractions |= has_fraction;
            self.times_read.timestamped += 1;
            let (first_ns, latest_ns) = self.times_read.span_ns.unwrap_or((ns, ns));
            self.times_read.span_ns = Some((first_ns, latest_ns.max(ns)));
            if ns > latest_ns {
                self.schedule_held_at(latest_ns);
            }
            if ns >= latest_ns {
                self.slots += 1;
            } else if latest_ns.saturating_sub(ns) > MAX_DISORDER_S * SECOND {
                self.announce_step_back(&record);
            }
        }
        self.held_memory += record.memory();
        self.held.push((record, (self.slots - 1).max(0)));
        if self.has_fractions || self.held_memory > self.max_memory {
            self.schedule_held();
        }
    }

    /// Moves the records in `held` to `scheduled`, starting at the timestamp `start_ns`.
    fn schedule_held_at(&mut self, start_ns: i64) {
        if self.held.is_empty() {
            return;
        }
        let log_clock = *self.log_clock.get_or_insert_with(|| {
            let log_clock =
                LogClock { start: self.clock.now(), start_ns, speed: self.settings.speed };
            self.clock.follow(log_clock);
            log_clock
        });
        let slot_ns = if self.has_fractions { 0 } else { SECOND / self.slots.max(1) };
        for (mut record, slot) in self.held.drain(..) {
            let arrival = log_clock.time_of(start_ns.saturating_add(slot * slot_ns));
            self.last_arrival = self.last_arrival.max(arrival);
            record.arrived = self.last_arrival;
            self.scheduled.push_back(record);
        }
        self.slots = 0;
        self.held_memory = 0;
    }

    /// Warns, once, that the log goes back in time. The usual cause is a glob such as `app.log*`,
    /// which lists the newest file first, so that all the older files arrive as one burst.
    fn announce_step_back(&mut self, record: &Segment) {
        if let Some(console) = self.console.take() {
            console.notice(&format!(
                "the log goes back in time, so records arrive at once from {} on",
                quoted(record.text())
            ));
        }
    }
}
