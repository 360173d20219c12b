//! Chooses the format of a log's timestamps, and their place in the record, from a sample.

use std::cmp::Reverse;
use std::ops::Range;

use anyhow::{Result, bail};
use regex::bytes::Regex;

use super::format::{Format, TimeFormat, Written};
use crate::quote::{quoted, shell_word};

/// The date formats that are recognised without `--time-format`, as patterns.
const DATES: [&str; 4] = [
    r"%Y[-/.]%m[-/.]%d(?:[Tt_-]| )%H:%M:%S",
    r"%d(?:[-/]| )%b(?:[-/]| )%Y(?::|,? )%H:%M:%S",
    r"%b %d,? %Y,? %H:%M:%S",
    r"%b %d %H:%M:%S",
];
/// Parts that may follow a time, in this order. The same text could also start the log's message,
/// so a part is read only if every timestamp in the sample has it.
const SUFFIXES: [&str; 4] = [" ?%p", " ?%z", " %Y", " ?%z"];
/// Dates that are ambiguous or rare. A refusal suggests those that fit the sample.
const SUGGESTED_DATES: &str = "%d/%m/%Y|%m/%d/%Y|%d.%m.%Y|%d-%m-%Y|%m-%d-%Y|%d/%m/%y|%m/%d/%y|\
    %y/%m/%d|%d.%m.%y|%d-%b-%y|%F|%Y/%m/%d|%Y%m%d|%y%m%d|%m%d|%m-%d|%m/%d|%d/%m|%d %b";

/// Matches the start of a record, with an optional byte-order mark and `[`.
pub const LINE_START: &str = r"^(?:\xEF\xBB\xBF)?\[?";
/// Matches any position that is not in the middle of a number.
const ANYWHERE: &str = r"(?:\D|\b|^)";
/// Matches a clock time, with up to four numbers or short words in any language as its date.
const ANY_CLOCK: &str = r"(?:(?:(?:(?:[A-Za-z]|[\x80-\xFF]{2,3}){1,4}|\w?\d+)[-/.,\x20]+){0,3}\w?\d+[-T:_,\x20]+)?\d\d?:\d\d:\d\d";

/// Compiles a regular expression that matches a clock time in any format directly after `place`.
pub fn any_clock_after(place: &str) -> Regex {
    Regex::new(&format!("(?-u){place}{ANY_CLOCK}")).expect("the place is a valid expression")
}

/// The part of a record that is searched for a timestamp.
#[derive(Clone, Copy)]
pub struct Haystack<'a> {
    pub text: &'a [u8],
    /// A timestamp must start within this many bytes of `text`, but may extend beyond them.
    pub width: usize,
    /// Whether the record is empty or starts with a blank, like most lines of a stack trace.
    pub is_indented: bool,
}

/// A pattern, and the timestamp that it finds in each record of the sample.
pub struct Candidate {
    pattern: String,
    pub format: Format,
    pub found: Vec<Option<Written>>,
    /// Whether indented records are never searched, because any date in them is part of a trace.
    pub skips_indented: bool,
}

impl Candidate {
    fn new(pattern: String, sample: &[Haystack], skips_indented: bool) -> Result<Self> {
        let format = Format::new(&pattern)?;
        let find = |record: &Haystack| {
            let matches = format.regex.find_iter(record.text);
            matches
                .take_while(|it| {
                    it.start() < record.width && !(skips_indented && record.is_indented)
                })
                .find_map(|found| format.parse(record.text, found))
        };
        let found = sample.iter().map(find).collect();
        Ok(Self { pattern, format, found, skips_indented })
    }

    fn count(&self) -> usize {
        self.found.iter().flatten().count()
    }

    /// Returns the index of the first record that has a timestamp, and the timestamp's position.
    pub fn first(&self) -> Option<(usize, Range<usize>)> {
        self.found
            .iter()
            .enumerate()
            .find_map(|(index, it)| Some((index, it.as_ref()?.span.clone())))
    }

    /// Orders candidates: the best reads the most records, then is leftmost, then is longest.
    fn rank(&self) -> (usize, Reverse<usize>, usize) {
        let span = self.first().unwrap_or_default().1;
        (self.count(), Reverse(span.start), span.len())
    }

    /// Extends the pattern with each of `SUFFIXES` that all of its timestamps have.
    fn with_suffixes(mut self, sample: &[Haystack]) -> Result<Self> {
        if !self.pattern.contains("%H") {
            return Ok(self);
        }
        let starts = |it: &Self| -> Vec<Option<usize>> {
            it.found.iter().map(|found| Some(found.as_ref()?.span.start)).collect()
        };
        self = Self::new(self.pattern, sample, self.skips_indented)?;
        for suffix in SUFFIXES {
            let has = |specifier: &str| self.pattern.contains(specifier);
            if has(&suffix[suffix.len() - 2..]) || (suffix == " %Y" && (has("%y") || !has("%b"))) {
                continue;
            }
            let longer = Self::new(self.pattern.clone() + suffix, sample, self.skips_indented)?;
            if starts(&longer) == starts(&self) {
                self = longer;
            }
        }
        // A zone that touches the time cannot be part of the message, so it always counts.
        let attached_zone = if self.pattern.contains("%z") { "" } else { "%z?" };
        Self::new(self.pattern + attached_zone, sample, self.skips_indented)
    }
}

/// What the command line says about where the timestamps are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Record,
    /// A `--time-field` among columns that blanks separate. A timestamp may span several columns.
    Word,
    /// A `--time-field` whose value contains the whole timestamp.
    Value,
}

/// Returns the candidate that reads `sample` best, or `None` if no candidate qualifies.
pub fn choose(
    sample: &[Haystack],
    scope: Scope,
    stated: Option<&TimeFormat>,
) -> Result<Option<Candidate>> {
    let candidate = |pattern: String| Candidate::new(pattern, sample, false);
    let mut dates = Vec::new();
    if let Some(stated) = stated {
        dates.push(candidate(format!("{ANYWHERE}{}", stated.pattern))?);
    }
    for date in DATES.iter().filter(|_| stated.is_none()) {
        let date = format!("(?:%a,? )?{date}");
        match scope {
            Scope::Record => {
                let at_start = candidate(format!("{LINE_START}{date}"))?;
                dates.extend(mid_line(&date, &at_start, sample)?.into_iter().chain([at_start]));
            }
            Scope::Word => dates.push(candidate(format!("{ANYWHERE}{date}"))?),
            Scope::Value => {
                dates.push(candidate(format!("{ANYWHERE}{}", date.replace("%S", "%f")))?)
            }
        }
    }
    if let Some(best) = dates.into_iter().filter(|it| it.count() > 0).max_by_key(Candidate::rank) {
        return best.with_suffixes(sample).map(Some);
    }
    let number = candidate(match scope {
        Scope::Record => r"^(?:\xEF\xBB\xBF)?%s(?:[,;|\s]|$)".into(),
        Scope::Word => r"^%s(?:\s|$)".into(),
        Scope::Value => "^%s$".into(),
    })?;
    // Without --time-field, the first number must be a Unix time from 2001 to 2065, or start at "0.".
    let plausible = Regex::new(r"(?-u)^\W{0,3}(?:0\.|[12]\d{9}(?:\d{3}){0,3}\b)")?;
    let is_time =
        |(index, _): (usize, _)| scope != Scope::Record || plausible.is_match(sample[index].text);
    Ok((stated.is_none() && number.first().is_some_and(is_time)).then_some(number))
}

/// Returns the candidate that looks for `date` in the middle of the line, if at least half of the
/// unindented records have their first clock time there and in that format.
fn mid_line(date: &str, at_start: &Candidate, sample: &[Haystack]) -> Result<Option<Candidate>> {
    let mut anywhere = Candidate::new(format!("{ANYWHERE}{date}"), sample, true)?;
    if anywhere.count() == at_start.count() {
        return Ok(None);
    }
    let leading_clock = any_clock_after(LINE_START);
    // `key` matches a JSON or logfmt key at the end of a text, such as `"time":"` or `ts=`.
    let key = Regex::new(r#"(?-u)(?:"[\w@]+":\x20?"|\b\w+="?)$"#)?;
    let mut keys = Vec::new();
    for ((found, at_start), record) in anywhere.found.iter_mut().zip(&at_start.found).zip(sample) {
        let before = &record.text[..found.as_ref().map_or(0, |found| found.span.start + 1)];
        found.take_if(|_| at_start.is_some() || leading_clock.is_match(before));
        keys.extend(
            key.find(before)
                .map(|key| key.as_bytes())
                .filter(|key| key.len() < 100 && !keys.contains(key)),
        );
    }
    if anywhere.count() * 2 < sample.iter().filter(|record| !record.is_indented).count() {
        return Ok(None);
    }
    // If one key labels a timestamp in each record, dates under other keys are ignored.
    for key in keys {
        let keyed =
            Candidate::new(format!(r"(?:\W|^){}{date}", str::from_utf8(key)?), sample, true)?;
        if keyed.count() >= anywhere.count() {
            return Ok(Some(keyed));
        }
    }
    Ok(Some(anywhere))
}

/// Returns the error for a sample in which no candidate qualifies. The error quotes `record`, and
/// suggests each `--time-format` that reads the sample best.
pub fn refuse<T>(record: &[u8], cause: &str, sample: &[Haystack]) -> Result<T> {
    let clock = Regex::new(r"(?-u)\d:\d\d")?;
    let has_clock =
        sample.iter().filter(|record| clock.is_match(record.text)).count() * 2 >= sample.len();
    let times = if has_clock {
        [" %R", ", %R", "-%R", "T%R"]
    } else {
        ["", " %H%M%S", "T%H%M%S", "%H%M%S"]
    };
    let dates =
        SUGGESTED_DATES.split('|').flat_map(|date| times.map(|time| format!("{date}{time}")));
    let mut fitting = Vec::new();
    // A short run of digits is more likely an ID than a date, so a format needs a separator.
    for given in dates
        .chain(["%R".into()])
        .filter(|given| given.contains(['/', '.', '-', ' ', 'F', 'R', 'T']))
    {
        let format: TimeFormat = given.parse().map_err(anyhow::Error::msg)?;
        let candidate = Candidate::new(format!("{ANYWHERE}{}", format.pattern), sample, true)?;
        if candidate.count() * 2 >= sample.iter().filter(|it| !it.is_indented).count().max(1) {
            fitting.push((candidate.rank(), given.replace("%R", "%H:%M")));
        }
    }
    // A bare time of day reads more records than a dated format if some records lack the date.
    if fitting.len() > 1 {
        fitting.retain(|(_, given)| given != "%H:%M");
    }
    let best = fitting.iter().map(|(rank, _)| *rank).max();
    let options = fitting.iter().filter(|(rank, _)| Some(*rank) == best);
    let options: Vec<String> =
        options.map(|(_, it)| format!("--time-format {}", shell_word(it.as_bytes()))).collect();
    let advice = match options.is_empty() {
        true => "Give their layout with --time-format, as a strftime format".into(),
        false => format!("Try {}", options.join(" or ")),
    };
    bail!(
        "cannot replay {}: {cause}. {advice}. If the time is a number, or one of several, give \
         its column or its JSON .path with --time-field",
        quoted(record)
    )
}
