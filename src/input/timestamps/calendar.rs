//! Converts a written date and time into an instant, and supplies the parts that a log leaves out:
//! the year, the date or the time zone.

use anyhow::{Result, bail};
use jiff::civil::{Date, DateTime, Time, date};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

/// One second, in nanoseconds.
pub const SECOND: i64 = 1_000_000_000;
/// The records of a log may be out of order by this many seconds before that counts as a step back.
pub const MAX_DISORDER_S: i64 = 300;
const DAY_S: i64 = 86_400;

/// The value of a timestamp, or of the seconds within a timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogTime {
    /// Nanoseconds since 1970 or, for the seconds alone, since the start of the minute.
    pub ns: i64,
    /// Whether the time is written more precisely than in whole seconds.
    pub has_fraction: bool,
}

/// A valid date and time as it is written, without the seconds.
pub struct WrittenMinute {
    /// The date, in the leap year 2000 unless `has_year`. `None` if only a time of day is written.
    date: Option<Date>,
    has_year: bool,
    time: Time,
    /// The written offset from UTC. `None` means local time.
    offset: Option<Offset>,
    /// The written zone name or offset. It is empty if the timestamp has neither.
    zone: String,
}

impl WrittenMinute {
    /// Returns `None` if there is no such date or time. `is_pm` is `None` on a 24-hour clock.
    pub fn new(
        mut fields: BrokenDownTime,
        is_pm: Option<bool>,
        zone: Option<&str>,
    ) -> Option<Self> {
        let has_year = fields.year().is_some();
        fields.set_year(fields.year().or(Some(2000))).ok()?;
        let has_date = has_year || fields.day().is_some();
        let date = if has_date { Some(fields.to_date().ok()?) } else { None };
        let hour = fields.hour().unwrap_or(0);
        let hour = is_pm.map_or(hour, |is_pm| hour % 12 + 12 * i8::from(is_pm));
        let time = Time::new(hour, fields.minute().unwrap_or(0), 0, 0).ok()?;
        let zone = zone.unwrap_or_default();
        Some(Self { date, has_year, time, offset: parse_offset(zone), zone: zone.into() })
    }
}

/// Parses `Z`, `UTC`, `GMT+1`, `+01`, `+0100` or `+01:00`. Returns `None` for any other zone name.
fn parse_offset(zone: &str) -> Option<Offset> {
    if matches!(zone, "Z" | "z" | "UTC" | "GMT") {
        return Some(Offset::UTC);
    }
    let signed = zone.trim_start_matches(char::is_alphabetic).replace(':', "");
    let number: i32 = signed.parse().ok()?;
    let hhmm = if signed.len() > "+01".len() { number } else { number * 100 };
    Offset::from_seconds(hhmm / 100 * 3600 + hhmm % 100 * 60).ok()
}

/// Resolves the timestamps of one log. Each timestamp is completed from the previous timestamp.
#[derive(Clone)]
pub struct Calendar {
    local: TimeZone,
    /// A log that has no years is assumed to start within the year before this instant.
    latest_start: Timestamp,
    previous: Option<ResolvedMinute>,
    /// Seconds that are added to every result. When a log with no years reaches 29 February, the
    /// calendar moves back to a leap year, and this correction keeps the results continuous.
    leap_shift_s: i64,
}

/// A timestamp with its missing parts filled in.
#[derive(Clone)]
struct ResolvedMinute {
    civil: DateTime,
    offset: Offset,
    /// The written zone name or offset. It is empty if the timestamp has neither.
    zone: String,
    /// Whether `zone` is a name, such as `CET`, that was taken to mean local time.
    has_local_name: bool,
}

impl Calendar {
    pub fn new(local: TimeZone, now: Timestamp) -> Self {
        // A log from a zone that is ahead of the local zone can be up to 26 hours in the future.
        let latest_start = now + SignedDuration::from_hours(26);
        Self { local, latest_start, previous: None, leap_shift_s: 0 }
    }

    /// Looks through the log's first timestamps, so that a 29 February among them selects a leap
    /// year from the first record on.
    pub fn preview(&mut self, minutes: impl Iterator<Item = WrittenMinute>) {
        let mut trial = self.clone();
        minutes.for_each(|minute| drop(trial.resolve(&minute)));
        self.latest_start -= SignedDuration::from_secs(trial.leap_shift_s);
    }

    /// Returns the start of the minute, in nanoseconds since 1970. Fails if the zone names show
    /// that the log was not written in the local zone.
    pub fn resolve(&mut self, written: &WrittenMinute) -> Result<i64> {
        let civil = match written.date {
            Some(date) if written.has_year => date.to_datetime(written.time),
            Some(date) => self.with_year(date.to_datetime(written.time))?,
            None => self.with_date(written.time)?,
        };
        let offset = match (written.offset, written.date) {
            (Some(offset), _) => offset,
            (None, Some(_)) => self.local_offset(civil, &written.zone)?,
            // The date is unknown, so the local zone's clock changes cannot be applied.
            (None, None) => self.local.to_offset(self.latest_start),
        };
        let zone = written.zone.clone();
        let has_local_name = written.offset.is_none() && !zone.is_empty();
        if let Some(previous) = &self.previous
            && (previous.has_local_name || has_local_name)
            && previous.zone != zone
            && previous.offset == offset
        {
            bail!(
                "its zone changes from {} to {}, but the local zone does not change then. Set TZ \
                 to the zone of the log, as in TZ=Europe/Berlin",
                previous.zone,
                zone
            );
        }
        self.previous = Some(ResolvedMinute { civil, offset, zone, has_local_name });
        Ok((offset.to_timestamp(civil)?.as_second() + self.leap_shift_s).saturating_mul(SECOND))
    }

    /// Replaces the year of `written` with the year that follows from the previous timestamp.
    fn with_year(&mut self, written: DateTime) -> Result<DateTime> {
        let latest = Offset::UTC.to_datetime(self.latest_start);
        let mut year = match self.previous.as_ref().map(|previous| previous.civil) {
            None => latest.year() - i16::from(written > latest.with().year(2000).build()?),
            Some(previous) if written.month() - previous.month() < -6 => previous.year() + 1,
            // A record from December was logged just after a record from January.
            Some(previous) if written.month() - previous.month() == 11 => previous.year() - 1,
            Some(previous) => previous.year(),
        };
        // Only 29 February can be missing from a year.
        while written.with().year(year).build().is_err() && (1900..2200).contains(&year) {
            year -= 1;
            self.leap_shift_s += i64::from(date(year, 1, 1).days_in_year()) * DAY_S;
        }
        Ok(written.with().year(year).build()?)
    }

    /// Places a time of day in the 24 hours that start one hour before the previous timestamp.
    fn with_date(&self, time: Time) -> Result<DateTime> {
        let earliest = match &self.previous {
            Some(previous) => previous.civil - SignedDuration::from_hours(1),
            // The first timestamp is placed in the last 24 hours. `latest_start` is now + 26 hours.
            None => self.local.to_datetime(self.latest_start) - SignedDuration::from_hours(50),
        };
        let day =
            if time < earliest.time() { earliest.date().tomorrow()? } else { earliest.date() };
        Ok(day.to_datetime(time))
    }

    /// Returns the local zone's offset at `civil`. When the clocks go back, one hour occurs twice.
    /// Its second pass is recognised by the zone name or, failing that, by a long step back.
    fn local_offset(&self, civil: DateTime, zone: &str) -> Result<Offset> {
        let instants = self.local.to_ambiguous_timestamp(civil);
        let [first, second] = [instants.earlier()?, instants.later()?];
        let [first, second] = [first, second].map(|at| self.local.to_offset_info(at));
        let is_second_pass = if first.abbreviation() == zone || second.abbreviation() == zone {
            second.abbreviation() == zone
        } else {
            self.previous.as_ref().is_some_and(|previous| {
                previous.offset == second.offset()
                    || civil.duration_until(previous.civil).as_secs() > MAX_DISORDER_S
            })
        };
        Ok(if is_second_pass { second.offset() } else { first.offset() })
    }
}
