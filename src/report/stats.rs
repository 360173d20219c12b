//! The summary of a run that `--stats` prints at the end, and that SIGUSR1 prints at any time.

use std::time::Duration;

use indicatif::HumanCount;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::subject::{Subject, spell_rate};
use super::tally::Counts;
use super::traffic::{Direction, Traffic};
use crate::bucket::Occupancy;
use crate::input::TimesRead;
use crate::pace::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum StatsFormat {
    Text,
    Json,
}

/// The figures of the summary. The field names are the keys of `--stats=json`, which
/// docs/reports.md describes.
#[derive(Serialize)]
pub struct Stats {
    read: u64,
    sent: u64,
    dropped: u64,
    unsent: u64,
    skipped: u64,
    failed: u64,
    retried: u64,
    refused: u64,
    timestamped: u64,
    bytes_sent: u64,
    elapsed_s: f64,
    peak_level: u64,
    mean_wait_s: f64,
    max_wait_s: f64,
    held_s: f64,
    rate_in: f64,
    peak_rate_in: f64,
    rate_out: f64,
    peak_rate_out: f64,
    #[serde(skip)]
    was_full: bool,
    #[serde(skip)]
    traffic: Traffic,
    #[serde(skip)]
    times_read: TimesRead,
}

impl Stats {
    pub fn new(
        subject: Subject,
        counts: &Counts,
        traffic: Traffic,
        occupancy: Occupancy,
        started: Time,
        now: Time,
    ) -> Self {
        let rounded = |number: f64| (number * 1e6).round() / 1e6;
        let seconds = |time: Duration| rounded(time.as_secs_f64());
        let (incoming, outgoing) = (
            traffic.rates(Direction::In, subject.has_jobs),
            traffic.rates(Direction::Out, subject.has_jobs),
        );
        Self {
            read: counts.read.records,
            sent: counts.sent.records,
            dropped: counts.dropped.records,
            unsent: counts.unsent(),
            skipped: counts.skipped.records,
            failed: counts.failed,
            retried: counts.retried,
            refused: counts.refused,
            timestamped: counts.times_read.timestamped,
            bytes_sent: counts.sent.bytes,
            elapsed_s: seconds(now.since(started)),
            peak_level: occupancy.peak_level,
            mean_wait_s: rounded(counts.total_wait / counts.waits.max(1) as f64),
            max_wait_s: seconds(counts.max_wait),
            held_s: seconds(counts.held_at(now)),
            rate_in: rounded(incoming.mean),
            peak_rate_in: rounded(incoming.peak),
            rate_out: rounded(outgoing.mean),
            peak_rate_out: rounded(outgoing.peak),
            was_full: occupancy.was_full,
            traffic,
            times_read: counts.times_read,
        }
    }

    pub fn render(&self, format: StatsFormat, subject: Subject) -> String {
        match format {
            StatsFormat::Json => {
                serde_json::to_string(self).expect("they are plain numbers") + "\n"
            }
            StatsFormat::Text => self.summary(subject) + &self.log_times() + &self.chart(subject),
        }
    }

    fn summary(&self, subject: Subject) -> String {
        let Self { sent, dropped, unsent, skipped, failed, retried, refused, .. } = self;
        let Self { bytes_sent, peak_level, .. } = self;
        let read = subject.count_of(self.read);
        let mut outcomes = format!("sent {sent}, dropped {dropped}, unsent {unsent}");
        if subject.has_jobs {
            outcomes += &format!(
                ", skipped {skipped}, failed {failed}, retried {retried}, refused {refused}"
            );
        }
        let full = if self.was_full { " (full)" } else { "" };
        let times = [self.elapsed_s, self.mean_wait_s, self.max_wait_s, self.held_s];
        let [elapsed, mean_wait, max_wait, held] = times.map(spell_seconds);
        format!(
            "leaky: read {read}, {outcomes}\n\
             leaky: {bytes_sent} bytes sent in {elapsed}, held {held}\n\
             leaky: peak level {peak_level}{full}, mean wait {mean_wait}, longest wait {max_wait}\n"
        )
    }

    /// Returns the line of the stats that gives the time range of a replayed log, and how many
    /// records had timestamps. Returns "" if `--replay` found no timestamp.
    fn log_times(&self) -> String {
        let TimesRead { span_ns: Some(span_ns), records, timestamped } = self.times_read else {
            return String::new();
        };
        let [first, last] = <[i64; 2]>::from(span_ns).map(|ns| {
            let time = Timestamp::from_nanosecond(ns.into()).expect("an i64 is within range");
            time.to_zoned_datetime(TimeZone::system())
        });
        // Timestamps this close to 1970 are not real dates. They count seconds from the start of a
        // log, as the output of `-t` does, so show them as seconds.
        let span = if last.year() < 1974 {
            let [first, last] = [span_ns.0, span_ns.1].map(|ns| ns as f64 / 1e9);
            format!("{first:.3} to {last:.3} s")
        } else {
            let last_format = if first.date() == last.date() { "%T" } else { "%F %T" };
            format!("{} to {}", first.strftime("%F %T"), last.strftime(last_format))
        };
        let [timestamped, records] = [timestamped, records].map(HumanCount);
        format!("leaky: time: {span}, in {timestamped} of {records} records\n")
    }

    /// Draws one row of bars each for the records read, sent and dropped, with their rates.
    fn chart(&self, subject: Subject) -> String {
        let mut chart = String::new();
        for (name, direction) in
            [("in", Direction::In), ("out", Direction::Out), ("drop", Direction::Dropped)]
        {
            if self.read > 0 && (direction != Direction::Dropped || self.dropped > 0) {
                let (bars, rates) =
                    (self.traffic.draw(direction), self.traffic.rates(direction, subject.has_jobs));
                let [mean, peak] = [rates.mean, rates.peak].map(|it| spell_rate(it, subject.unit));
                // Leave the peak rate out for slow traffic. At one record a minute, for example,
                // the busiest second holds one record, and a peak of 1/s would be misleading.
                let peak = if rates.mean < 1.0 && rates.peak <= 1.0 {
                    String::new()
                } else {
                    format!(", peak {peak}")
                };
                chart += &format!("{name:6}{bars}   mean {mean}{peak}\n");
            }
        }
        chart
    }
}

fn spell_seconds(seconds: f64) -> String {
    if seconds < 120.0 {
        return format!("{seconds:.3} s");
    }
    humantime::format_duration(Duration::from_secs(seconds.round() as u64)).to_string()
}
