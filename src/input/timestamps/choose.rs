//! Chooses the format of a log's timestamps, and their place in the record, from a sample.
//!
//! A *candidate* is one format in one place. Each candidate is applied to the whole sample, and the
//! candidate that reads the most records is chosen.

use std::cmp::Reverse;
use std::ops::Range;

use anyhow::Result;
use regex::bytes::Regex;

use super::format::{Format, TimeFormat, Written};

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

/// Matches the start of a record, with an optional byte-order mark and `[`.
pub const LINE_START: &str = r"^(?:\xEF\xBB\xBF)?\[?";
/// Matches any position that is not in the middle of a number.
pub const ANYWHERE: &str = r"(?:\D|\b|^)";
/// Matches a clock time, with up to four numbers or short words in any language as its date.
const ANY_CLOCK: &str = r"(?x:
    (?:
        (?: (?: (?:[A-Za-z]|[\x80-\xFF]{2,3}){1,4} | \w?\d+ ) [-/.,\x20]+ ){0,3}  # words or numbers
        \w?\d+ [-T:_,\x20]+                                                   # the last number
    )?
    \d\d?:\d\d:\d\d
)";

/// Compiles a regular expression that matches a clock time in any format directly after `place`.
pub fn any_clock_after(place: &str) -> Regex {
    constant_regex(&format!("{place}{ANY_CLOCK}"))
}

/// Compiles a regular expression over bytes that does not depend on the user's input.
pub fn constant_regex(expression: &str) -> Regex {
    Regex::new(&format!("(?-u){expression}")).expect("the expression is valid")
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

/// Orders candidates: the best reads the most records, then is leftmost, then is longest.
pub type Rank = (usize, Reverse<usize>, usize);

/// A pattern, and the timestamp that it finds in each record of the sample.
pub struct Candidate {
    pattern: String,
    pub format: Format,
    pub found: Vec<Option<Written>>,
    /// Whether indented records are never searched, because any date in them is part of a trace.
    pub skips_indented: bool,
}

impl Candidate {
    /// Compiles `pattern`, and applies it to each record of `sample`.
    pub fn new(pattern: String, sample: &[Haystack], skips_indented: bool) -> Result<Self> {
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

    /// Returns whether at least half of the unindented records in `sample` have a timestamp.
    pub fn reads_half_of(&self, sample: &[Haystack]) -> bool {
        self.count() * 2 >= sample.iter().filter(|record| !record.is_indented).count().max(1)
    }

    /// Returns the index of the first record that has a timestamp, and the timestamp's position.
    pub fn first(&self) -> Option<(usize, Range<usize>)> {
        self.found
            .iter()
            .enumerate()
            .find_map(|(index, it)| Some((index, it.as_ref()?.span.clone())))
    }

    pub fn rank(&self) -> Rank {
        let span = self.first().unwrap_or_default().1;
        (self.count(), Reverse(span.start), span.len())
    }

    /// Extends the pattern with each of `SUFFIXES` that all of its timestamps have.
    fn with_suffixes(mut self, sample: &[Haystack]) -> Result<Self> {
        let ends_in_field = constant_regex(r"%.(?:\)\?)?$").is_match(self.pattern.as_bytes());
        if !self.pattern.contains("%H") || !ends_in_field {
            return Ok(self);
        }
        let starts = |it: &Self| -> Vec<Option<usize>> {
            it.found.iter().map(|found| Some(found.as_ref()?.span.start)).collect()
        };
        // `mid_line` may have discarded some matches, which the comparison below needs.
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
    /// There is no `--time-field`, so the whole record is searched.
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
    let anywhere = |pattern: &str| Candidate::new(format!("{ANYWHERE}{pattern}"), sample, false);
    let mut dates = Vec::new();
    if let Some(stated) = stated {
        dates.push(anywhere(&stated.pattern)?);
    } else {
        for date in DATES.map(|date| format!("(?:%a,? )?{date}")) {
            match scope {
                Scope::Record => {
                    let at_start = Candidate::new(format!("{LINE_START}{date}"), sample, false)?;
                    dates.extend(mid_line(&date, &at_start, sample)?);
                    dates.push(at_start);
                }
                Scope::Word => dates.push(anywhere(&date)?),
                // A comma inside a value cannot start another column, so it is a decimal comma.
                Scope::Value => dates.push(anywhere(&date.replace("%S", "%f"))?),
            }
        }
    }
    match dates.into_iter().filter(|it| it.count() > 0).max_by_key(Candidate::rank) {
        Some(best) => best.with_suffixes(sample).map(Some),
        None if stated.is_none() => number(sample, scope),
        None => Ok(None),
    }
}

/// Returns the candidate that reads plain numbers as times, if `sample` has such numbers.
/// Without `--time-field`, they must be Unix times, or seconds of which the first starts with `0.`.
fn number(sample: &[Haystack], scope: Scope) -> Result<Option<Candidate>> {
    let first_column = |number: &str| format!(r"^(?:\xEF\xBB\xBF)?{number}(?:[,;|\s]|$)");
    let any = Candidate::new(first_column("%s"), sample, false)?;
    let pattern = match scope {
        Scope::Record
            if any.first().is_some_and(|(index, _)| sample[index].text.starts_with(b"0.")) =>
        {
            any.pattern
        }
        Scope::Record => first_column("%@"),
        Scope::Word => r"^%s(?:\s|$)".into(),
        Scope::Value => "^%s$".into(),
    };
    Ok(Some(Candidate::new(pattern, sample, false)?).filter(|it| it.count() > 0))
}

/// Returns the candidate that looks for `date` in the middle of the line, if at least half of the
/// unindented records have their first clock time there and in that format.
fn mid_line(date: &str, at_start: &Candidate, sample: &[Haystack]) -> Result<Option<Candidate>> {
    let mut anywhere = Candidate::new(format!("{ANYWHERE}{date}"), sample, true)?;
    if anywhere.count() == at_start.count() {
        return Ok(None);
    }
    let leading_clock = any_clock_after(LINE_START);
    // After a day number, `Jan 27 09:00:00` may be the end of `02 Jan 27 09:00:00`, in 2027.
    let day_number = constant_regex(r"(?:^|[\x20\[])[0-3]?\d\x20$");
    // A key labels a value in JSON or logfmt, as `"time":"` and `ts=` do.
    let key = constant_regex(r#"(?:"[\w@]{1,40}":\x20?"|\b\w{1,40}="?)$"#);
    let mut keys = Vec::new();
    for (index, record) in sample.iter().enumerate() {
        let Some(found) = &anywhere.found[index] else { continue };
        // The match includes the one character before the date.
        let before = &record.text[..=found.span.start];
        let is_ambiguous = !date.contains("%Y") && day_number.is_match(before);
        if at_start.found[index].is_some() || leading_clock.is_match(before) || is_ambiguous {
            anywhere.found[index] = None;
        } else if let Some(key) = key.find(before).filter(|key| !keys.contains(&key.as_bytes())) {
            keys.push(key.as_bytes());
        }
    }
    if !anywhere.reads_half_of(sample) {
        return Ok(None);
    }
    // If one key labels a timestamp in each record, dates under other keys are ignored.
    for key in keys {
        let pattern = format!(r"(?:\W|^){}{date}", str::from_utf8(key)?);
        let keyed = Candidate::new(pattern, sample, true)?;
        if keyed.count() >= anywhere.count() {
            return Ok(Some(keyed));
        }
    }
    Ok(Some(anywhere))
}
