//! `--replay`: gives each record the time at which it arrives, by the stamp that is written in it.
//!
//! Stamps of whole seconds would make a clump of each second, so such records are spread over it:
//!
//! ```text
//! written   :00 :00 :00 :00                   :02 (none) :01
//! arrives   |---|---|---|---|-----------------|
//!           0  .25 .5  .75  1                 2, all three
//! ```

use std::collections::VecDeque;

use anyhow::{Result, bail};

use super::stamps::{LogTime, SECOND, StampReader, is_long_after};
use super::{FieldReader, Segment};
use crate::console::Console;
use crate::pace::Time;
use crate::quote::quoted;
use crate::wake::{Clock, LogClock};

/// Input with no stamp in so many first records is refused.
const FIRST_RECORDS: usize = 100;

#[derive(Clone)]
pub struct ReplaySettings {
    pub speed: f64,
    pub field: Option<FieldReader>,
}

pub struct Replay {
    stamps: StampReader,
    speed: f64,
    clock: Clock,
    /// Known from the first record that is scheduled.
    log_clock: Option<LogClock>,
    /// The latest stamp, in nanoseconds since 1970.
    latest: Option<i64>,
    /// Once a log has shown a fraction, its whole seconds are exact too.
    has_fractions: bool,
    /// Records that wait for a later stamp, each with its place among those that have this one.
    held: Vec<(Segment, i64)>,
    sharers: i64,
    held_memory: u64,
    most_memory: u64,
    /// Records that have their time.
    scheduled: VecDeque<Segment>,
    last_arrival: Time,
    /// Until it has been said that the log goes back in time.
    console: Option<Console>,
}

impl Replay {
    pub fn new(settings: ReplaySettings, clock: Clock, most_memory: u64, console: Console) -> Self {
        Self {
            stamps: StampReader::new(settings.field),
            speed: settings.speed,
            clock,
            log_clock: None,
            latest: None,
            has_fractions: false,
            held: Vec::new(),
            sharers: 0,
            held_memory: 0,
            most_memory,
            scheduled: VecDeque::new(),
            last_arrival: Time::LONG_AGO,
            console: Some(console),
        }
    }

    /// Takes the next records. It keeps them also when it fails.
    pub fn push(&mut self, records: Vec<Segment>) -> Result<()> {
        let mut checked = Ok(());
        for record in records {
            self.hold(record);
            if self.latest.is_none() && checked.is_ok() {
                checked = self.check_start(FIRST_RECORDS);
            }
            if self.has_fractions || self.held_memory > self.most_memory {
                self.schedule_held();
            }
        }
        checked
    }

    /// Whether records are waiting for a later stamp, or else for a pause in the input.
    pub fn is_holding(&self) -> bool {
        self.latest.is_some() && !self.held.is_empty()
    }

    /// Gives the records of the latest stamp their times.
    pub fn schedule_held(&mut self) {
        let Some(latest) = self.latest.filter(|_| !self.held.is_empty()) else { return };
        let log_clock = *self.log_clock.get_or_insert_with(|| {
            let log_clock =
                LogClock { start: self.clock.now(), start_ns: latest, speed: self.speed };
            self.clock.follow(log_clock);
            log_clock
        });
        let apart = if self.has_fractions { 0 } else { SECOND / self.sharers.max(1) };
        for (mut record, place) in self.held.drain(..) {
            let arrival = log_clock.time_of(latest.saturating_add(place * apart));
            self.last_arrival = self.last_arrival.max(arrival);
            record.arrived = self.last_arrival;
            self.scheduled.push_back(record);
        }
        self.sharers = 0;
        self.held_memory = 0;
    }

    pub fn end_input(&mut self) -> Result<()> {
        if self.latest.is_none() {
            self.check_start(1)?;
            self.latest = Some(0);
        }
        self.schedule_held();
        Ok(())
    }

    pub fn next_arrival(&self) -> Option<Time> {
        self.scheduled.front().map(|record| record.arrived)
    }

    /// The records that have arrived by `now`.
    pub fn take_arrived(&mut self, now: Time) -> Vec<Segment> {
        let count = self.scheduled.iter().take_while(|record| record.arrived <= now).count();
        self.scheduled.drain(..count).collect()
    }

    /// At a stop, the records whose time has not come. They arrive `now`.
    pub fn take_rest(&mut self, now: Time) -> Vec<Segment> {
        let held = self.held.drain(..).map(|(record, _)| record);
        let mut rest: Vec<Segment> = self.scheduled.drain(..).chain(held).collect();
        for record in &mut rest {
            record.arrived = now;
        }
        rest
    }

    fn hold(&mut self, mut record: Segment) {
        match self.stamp_of(&record) {
            Ok(Some(stamp)) => {
                self.has_fractions |= stamp.has_fraction;
                if self.latest.is_none_or(|latest| stamp.since_epoch_ns > latest) {
                    self.schedule_held();
                    self.latest = Some(stamp.since_epoch_ns);
                }
                self.note_step_back(stamp, &record);
                self.sharers += i64::from(self.latest == Some(stamp.since_epoch_ns));
            }
            Ok(None) => {}
            Err(error) => {
                record.details_mut().fault = Some(format!("its --time-field {error}").into())
            }
        }
        self.held_memory += record.memory();
        self.held.push((record, (self.sharers - 1).max(0)));
    }

    /// `app.log*` puts the newest file first, and all the others would then look like one flood.
    fn note_step_back(&mut self, stamp: LogTime, record: &Segment) {
        let steps_back = self.latest.is_some_and(|it| is_long_after(it, stamp.since_epoch_ns));
        if let Some(console) = self.console.take_if(|_| steps_back) {
            console.notice(&format!(
                "the log goes back in time, so records arrive at once from {} on",
                quoted(record.text())
            ));
        }
    }

    fn stamp_of(&mut self, record: &Segment) -> Result<Option<LogTime>> {
        if record.is_preamble() {
            return Ok(None);
        } else if let Some(layout) = record.layout() {
            self.stamps.use_layout(layout);
        }
        self.stamps.read(record.text())
    }

    /// Refuses input that has had so many `records`, if none of them has had a stamp.
    fn check_start(&self, records: usize) -> Result<()> {
        let data = self.held.iter().map(|(record, _)| record).filter(|it| !it.is_preamble());
        let data: Vec<&Segment> = data.collect();
        if data.len() < records {
            return Ok(());
        }
        let cause = data.iter().find_map(|record| Some((record.text(), record.fault()?)));
        let (text, cause) = cause.unwrap_or((
            data[0].text(),
            "none of the first records has a time; say where it is with --time-field",
        ));
        bail!("cannot replay {}: {cause}", quoted(text))
    }
}
