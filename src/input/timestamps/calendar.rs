//! Converts a written date and time into an instant, and supplies the parts that a log leaves out:
//! the year, the date or the time zone.

use anyhow::{Result, bail};
use jiff::civil::{Date, DateTime, Time, date};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

/// One second, in nanoseconds.
pub const SECOND: i64 = 1_000_000_000;
/// Threads log slightly out of order, so a timestamp may be this many seconds earlier than the
/// previous one. A larger step back means that the log, or the clock, has gone back in time.
pub const MAX_DISORDER_S: i64 = 300;
const DAY_S: i64 = 86_400;

/// A time that was read from a log: either a whole timestamp, or only its seconds part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogTime {
    /// Nanoseconds since 1970 for a whole timestamp, or since the start of the minute for a seconds
    /// part.
    pub ns: i64,
    /// Whether the time is written more precisely than in whole seconds.
    pub has_fraction: bool,
}

/// The date, hour and minute of a timestamp, exactly as the log gives them. The year, the date and
/// the zone may be missing.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct WrittenMinute {
    /// The date, or `None` if the log gives only a time of day. If the log gives no year, the
    /// placeholder year is 2000, in which 29 February is valid.
    date: Option<Date>,
    has_year: bool,
    time: Time,
    /// The written offset from UTC. `None` means local time.
    offset: Option<Offset>,
    /// The written zone name or offset. It is empty if the timestamp has neither.
    zone: String,
}

impl WrittenMinute {
    /// Combines the parsed parts of a timestamp. Returns `None` if the date or the time does not
    /// exist. `is_pm` is `None` if the timestamp has neither AM nor PM.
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

/// Converts the timestamps of one log to instants. A missing year or date is inferred from the
/// previous timestamp, so the timestamps must be passed in the order of the log.
#[derive(Clone)]
pub struct Calendar {
    local: TimeZone,
    /// The latest instant at which the log can start. It supplies the year if the log gives none:
    /// the first timestamp gets the most recent year that puts it before this instant.
    latest_start: Timestamp,
    previous: Option<ResolvedMinute>,
    /// The seconds added to every instant, to hide a change of the assumed year. A log that gives
    /// no years may reach 29 February while the assumed year is not a leap year. The calendar then
    /// moves back to the last leap year, and this shift keeps the instants from jumping back too.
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

    /// Checks the log's first timestamps for a 29 February with no year. If there is one, the whole
    /// log is dated in a leap year, including the records before that day.
    pub fn preview(&mut self, minutes: impl Iterator<Item = WrittenMinute>) {
        let mut trial = self.clone();
        minutes.for_each(|minute| drop(trial.resolve(&minute)));
        self.latest_start -= SignedDuration::from_secs(trial.leap_shift_s);
    }

    /// Returns the instant of `written`, in nanoseconds since 1970. A zone name such as `CET` is
    /// taken to mean the local time zone. Fails if that proves wrong: the log changes its zone name
    /// (to `CEST`, say) at a time when the local UTC offset does not change.
    pub fn resolve(&mut self, written: &WrittenMinute) -> Result<i64> {
        let civil = match written.date {
            Some(date) if written.has_year => date.to_datetime(written.time),
            Some(date) => self.with_year(date.to_datetime(written.time))?,
            None => self.with_date(written.time)?,
        };
        let offset = match (written.offset, written.date) {
            (Some(offset), _) => offset,
            (None, Some(_)) => self.local_offset(civil, &written.zone)?,
            // Without a date, it is unknown whether summer time applied, so the current offset is
            // used.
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

    /// Chooses the year for a timestamp that has none. This is the year of the previous timestamp,
    /// unless the months show that the log has crossed New Year.
    fn with_year(&mut self, written: DateTime) -> Result<DateTime> {
        let latest = Offset::UTC.to_datetime(self.latest_start);
        let mut year = match self.previous.as_ref().map(|previous| previous.civil) {
            None => latest.year() - i16::from(written > latest.with().year(2000).build()?),
            Some(previous) if written.month() - previous.month() < -6 => previous.year() + 1,
            // December directly after January is a step back across New Year, not a gap of 11
            // months.
            Some(previous) if written.month() - previous.month() == 11 => previous.year() - 1,
            Some(previous) => previous.year(),
        };
        // If the date is 29 February and `year` is not a leap year, the last leap year is used.
        while written.with().year(year).build().is_err() && (1900..2200).contains(&year) {
            year -= 1;
            self.leap_shift_s += i64::from(date(year, 1, 1).days_in_year()) * DAY_S;
        }
        Ok(written.with().year(year).build()?)
    }

    /// Chooses the date for a timestamp that has only a time of day. If `time` is up to an hour
    /// before the previous timestamp, the records are merely out of order. If `time` is earlier
    /// still, as with 00:01 after 23:59, midnight has passed.
    fn with_date(&self, time: Time) -> Result<DateTime> {
        let earliest = match &self.previous {
            Some(previous) => previous.civil - SignedDuration::from_hours(1),
            // The first timestamp is assumed to be from the last 24 hours. `latest_start` is 26
            // hours from now, so 50 hours before it is 24 hours ago.
            None => self.local.to_datetime(self.latest_start) - SignedDuration::from_hours(50),
        };
        let day =
            if time < earliest.time() { earliest.date().tomorrow()? } else { earliest.date() };
        Ok(day.to_datetime(time))
    }

    /// Returns the local zone's UTC offset at the wall-clock time `civil`. When summer time ends,
    /// the clocks go back and one hour occurs twice. A `zone` name such as `CEST` or `CET` tells
    /// which occurrence is meant. Without a name, the second occurrence starts when the log's
    /// timestamps jump back.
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
