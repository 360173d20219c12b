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
/// How long a replay waits for input from a quiet pipe before it goes on with the records that it
/// has. A replay waits for two things: for enough records to choose the timestamp format, and for
/// the remaining records of the log's current second.
const LIVE_TIMEOUT: Duration = Duration::from_secs(1);
/// leaky warns after this many consecutive records with no timestamp. A stack trace is rarely so
/// long, so the input probably joins two logs with different timestamp formats.
const LONGEST_TRACE: u64 = 1000;

#[derive(Clone)]
pub struct ReplaySettings {
    /// The factor by which the replay runs faster than the log.
    pub speed: f64,
    pub timestamps: TimestampSettings,
}

/// What a replay has read so far, for the summary.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TimesRead {
    /// The log's first timestamp and its highest timestamp so far, in nanoseconds since 1970.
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
    records_since_timestamp: u64,
    /// The records whose timestamps have not been read. The log's first records wait here until the
    /// timestamp format is chosen. If a timestamp is unreadable, its record and all later records
    /// stay here.
    unparsed: Vec<Segment>,
    /// The deadline for collecting `SAMPLE_RECORDS` records. After it, the timestamp format is
    /// chosen from the records read so far. `None` until the first record has been read.
    sample_deadline: Option<Time>,
    /// The error for an unreadable timestamp. It is reported after all earlier records have been
    /// replayed.
    failure: Option<Error>,
    /// The records whose timestamps are in the log's current second. They wait here until that
    /// second is complete, so that they can be spread evenly over it. Each record is paired with
    /// its position in the second: with 4 positions, 0 to 3 arrive at 0, 0.25, 0.5 and 0.75 s.
    held: Vec<(Segment, i64)>,
    /// The number of equal steps into which the log's current second is divided. Each `held` record
    /// with a timestamp in that second adds one step.
    positions: i64,
    /// The memory that `held` uses, in bytes.
    held_memory: u64,
    /// The limit, in bytes, on the memory of `unparsed` and of `held`. At the limit, the replay
    /// stops waiting for more records and goes on with those that it has.
    max_memory: u64,
    /// Whether any timestamp so far had a fraction of a second. In such a log, every record arrives
    /// exactly at its timestamp, so records are not spread over a second.
    has_fractions: bool,
    /// The records whose `arrived` time has been set, in order of arrival.
    scheduled: VecDeque<Segment>,
    /// The arrival time of the last record that was scheduled. Arrival times never decrease.
    last_arrival: Time,
    clock: Clock,
    /// Maps timestamps to arrival times. It starts when the first record is scheduled.
    log_clock: Option<LogClock>,
    /// The console for warning that the replay makes a burst that the original traffic did not
    /// have. It is `None` after the first warning, so that a run warns only once.
    console: Option<Console>,
}

impl Replay {
    pub fn new(settings: ReplaySettings, clock: Clock, max_memory: u64, console: Console) -> Self {
        Self {
            settings,
            reader: None,
            times_read: TimesRead::default(),
            records_since_timestamp: 0,
            unparsed: Vec::new(),
            sample_deadline: None,
            failure: None,
            held: Vec::new(),
            positions: 0,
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
    /// log's first records have no readable timestamps. A failure loses no records: `take_rest`
    /// returns them all.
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

    /// Returns how long the caller may wait for input, or `None` if it may wait for ever. After a
    /// timeout, the caller must call `push` and then `schedule_held`, so that a quiet pipe does not
    /// delay the records already read.
    pub fn read_timeout(&self) -> Option<Duration> {
        if self.reader.is_some() {
            return (!self.held.is_empty()).then_some(LIVE_TIMEOUT);
        }
        let now = self.clock.now();
        self.sample_deadline.filter(|&deadline| deadline > now).map(|deadline| deadline.since(now))
    }

    /// Gives arrival times to the `held` records, whose timestamps are all in the same second. Does
    /// not wait to see whether the log has more records in that second.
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

    /// Returns whether a record had an unreadable timestamp. If so, `push` must not be called
    /// again.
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

    /// Chooses the timestamps' format from the log's first records, and returns a reader for it.
    /// Returns `None` if the choice should wait for more records.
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

    /// Adds `record` to `held`, the records of the log's current second. If `timestamp` is after
    /// that second, the records held so far are scheduled first. If `timestamp` is missing or is
    /// before that second, `record` will arrive together with the previous record.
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
                self.positions += 1;
            } else if latest_ns.saturating_sub(ns) > MAX_DISORDER_S * SECOND {
                // The usual cause is a glob such as `app.log*`, which lists the newest file first.
                self.warn_of_burst("the log goes back in time", &record);
            }
        }
        self.records_since_timestamp =
            if timestamp.is_some() { 0 } else { self.records_since_timestamp + 1 };
        if self.records_since_timestamp == LONGEST_TRACE {
            self.warn_of_burst(
                &format!("{LONGEST_TRACE} records in a row have no timestamp"),
                &record,
            );
        }
        self.held_memory += record.memory();
        self.held.push((record, (self.positions - 1).max(0)));
        if self.has_fractions || self.held_memory > self.max_memory {
            self.schedule_held();
        }
    }

    /// Sets the arrival time of each `held` record, and moves it to `scheduled`. `start_ns` is the
    /// timestamp that the records share, in nanoseconds since 1970.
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
        let spacing_ns = if self.has_fractions { 0 } else { SECOND / self.positions.max(1) };
        for (mut record, position) in self.held.drain(..) {
            let arrival = log_clock.time_of(start_ns.saturating_add(position * spacing_ns));
            self.last_arrival = self.last_arrival.max(arrival);
            record.arrived = self.last_arrival;
            self.scheduled.push_back(record);
        }
        self.positions = 0;
        self.held_memory = 0;
    }

    /// Warns that records arrive in a burst that the original traffic did not have, and names the
    /// `cause`. Only the first warning of a run is printed.
    fn warn_of_burst(&mut self, cause: &str, record: &Segment) {
        if let Some(console) = self.console.take() {
            console.notice(&format!(
                "{cause}, so records arrive at once from {} on",
                quoted(record.text())
            ));
        }
    }
}
