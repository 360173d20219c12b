//! The stamps of `-t`: the tab-terminated columns that are written before each record.

use std::io::Write;
use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::strtime::{BrokenDownTime, Config, PosixCustom};
use jiff::tz::TimeZone;

use crate::bucket::Turn;
use crate::pace::Time;
use crate::wake::Clock;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stamp {
    Elapsed,
    Delta,
    Wait,
    Level,
    Unix,
    Iso,
    Local,
    /// A strftime format, in local time.
    Format(String),
}

impl Stamp {
    pub const NAMED: [(&str, Self); 7] = [
        ("elapsed", Self::Elapsed),
        ("delta", Self::Delta),
        ("wait", Self::Wait),
        ("level", Self::Level),
        ("unix", Self::Unix),
        ("iso", Self::Iso),
        ("local", Self::Local),
    ];

    /// Parses the value of `-t`, a comma-separated list of stamps. A strftime format may itself
    /// contain commas, so a format ends only at the name of another stamp, such as `delta`.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, String> {
        let mut kinds = Vec::new();
        for word in text.split(',') {
            let named = Self::NAMED.into_iter().find(|(name, _)| *name == word);
            match (named, kinds.last_mut()) {
                (Some((_, kind)), _) => kinds.push(kind),
                (None, Some(Self::Format(format))) => *format = format!("{format},{word}"),
                (None, _) if word.contains('%') => kinds.push(Self::Format(word.into())),
                (None, _) => {
                    let names = Self::NAMED.map(|(name, _)| name).join(", ");
                    return Err(format!("a kind is one of {names}, or a format such as %T"));
                }
            }
        }
        for kind in &kinds {
            if let Self::Format(format) = kind {
                strftime(format, Timestamp::UNIX_EPOCH, TimeZone::UTC, &mut Vec::new())
                    .map_err(|error| error.to_string())?;
            }
        }
        Ok(kinds)
    }
}

/// Appends `date` to `out` in `format`, with `%c` and `%x` as in the POSIX locale.
fn strftime(
    format: &str,
    date: Timestamp,
    zone: TimeZone,
    out: &mut Vec<u8>,
) -> Result<(), jiff::Error> {
    let posix = Config::new().custom(PosixCustom::new());
    BrokenDownTime::from(&date.to_zoned_datetime(zone)).format_with_config(&posix, format, out)
}

/// Formats the stamps of each record that leaves.
pub struct Stamper {
    kinds: Vec<Stamp>,
    clock: Clock,
    zone: TimeZone,
    /// When the first record left.
    first: Option<Time>,
    /// When the previous record left.
    previous: Option<Time>,
    /// The monotonic time of the current turn.
    now: Time,
    /// The wall-clock time of the current turn.
    date: Timestamp,
    /// The level of the bucket at the current turn.
    level: u64,
    /// The formatted stamps of the previous record, each followed by a tab.
    columns: Vec<u8>,
    /// The values of the `wait` and `delta` stamps when `columns` was last formatted. The other
    /// stamps are the same for all records of a turn, so `columns` is reused until one of these two
    /// changes.
    shown: Option<(Duration, Duration)>,
    shows_wait: bool,
}

impl Stamper {
    /// Creates a stamper that writes one column for each of `kinds`. Returns `None` if `kinds` is
    /// empty.
    pub fn new(kinds: Vec<Stamp>, clock: &Clock) -> Option<Self> {
        let is_local = kinds.iter().any(|kind| matches!(kind, Stamp::Local | Stamp::Format(_)));
        (!kinds.is_empty()).then(|| Self {
            shows_wait: kinds.contains(&Stamp::Wait),
            kinds,
            clock: clock.clone(),
            zone: if is_local { TimeZone::system() } else { TimeZone::UTC },
            first: None,
            previous: None,
            now: Time::LONG_AGO,
            date: Timestamp::UNIX_EPOCH,
            level: 0,
            columns: Vec::new(),
            shown: None,
        })
    }

    pub fn start_turn(&mut self, turn: &Turn) {
        self.now = turn.at;
        self.date = self.clock.date();
        self.level = turn.level;
        self.shown = None;
    }

    /// Returns the stamps for the next record of the turn. `arrived` is the time at which that
    /// record was read.
    #[inline]
    pub fn columns(&mut self, arrived: Time) -> &[u8] {
        let previous = self.previous.replace(self.now).unwrap_or(self.now);
        let delta = self.now.since(previous);
        let wait = if self.shows_wait { self.now.since(arrived) } else { Duration::ZERO };
        if self.shown.replace((wait, delta)) != Some((wait, delta)) {
            self.format(wait, delta);
        }
        &self.columns
    }

    fn format(&mut self, wait: Duration, delta: Duration) {
        let elapsed = self.now.since(*self.first.get_or_insert(self.now));
        let (date, out) = (self.date, &mut self.columns);
        out.clear();
        for kind in &self.kinds {
            let mut seconds =
                |time: Duration| write!(out, "{}.{:06}\t", time.as_secs(), time.subsec_micros());
            let written = match kind {
                Stamp::Elapsed => seconds(elapsed),
                Stamp::Delta => seconds(delta),
                Stamp::Wait => seconds(wait),
                Stamp::Unix => seconds(date.as_duration().try_into().unwrap_or_default()),
                Stamp::Level => write!(out, "{}\t", self.level),
                Stamp::Iso => write!(out, "{date:.6}\t"),
                Stamp::Local => {
                    write!(out, "{:.6}\t", date.display_with_offset(self.zone.to_offset(date)))
                }
                Stamp::Format(format) => {
                    strftime(format, date, self.zone.clone(), out).expect("the format was checked");
                    out.write_all(b"\t")
                }
            };
            written.expect("writing to memory does not fail");
        }
    }
}
