//! Chooses the format of a log's timestamps, and their place in the record, from a sample: the
//! log's first records.
//!
//! A *candidate* is one format in one place. Each candidate is applied to the whole sample, and the
//! candidate that finds a timestamp in the most records is chosen.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::LazyLock;

use anyhow::Result;
use regex::bytes::Regex;

use super::format::{Format, TimeFormat, Written};
use super::place::{Place, SearchText, column_starts, line_start};

/// The date formats that are recognised without `--time-format`. Each is a regular expression in
/// which a strftime specifier stands for a part of the timestamp.
const DATES: [&str; 4] = [
    r"%Y[-/.]%m[-/.]%d(?:[Tt_-]| )%H:%M:%S",
    r"%d(?:[-/]| )%b(?:[-/]| )%Y(?::|,? )%H:%M:%S",
    r"%b %d,? %Y,? %H:%M:%S",
    r"%b %d %H:%M:%S",
];
/// The parts that may follow a time: AM or PM, a zone, a year, and a zone after the year. A log
/// message can look like such a part: `-12 degrees` starts like a zone. So a part joins the format
/// only if it follows every timestamp in the log's first records (for AM or PM, most of them).
const SUFFIXES: [&str; 4] = [" ?%p", " ?%z", " %Y", " ?%z"];

/// A regular expression for a time such as `09:00:00`, after an optional date in any language.
const ANY_CLOCK: &str = r"(?x:
    (?:
        (?: (?: (?:[A-Za-z]|[\x80-\xFF]{2,3}){1,4} | \w?\d+ ) [-/.,\x20]+ ){0,3}  # words or numbers
        \w?\d+ [-T:_,\x20]+                                                   # the last number
    )?
    \d\d?:\d\d:\d\d
)";

/// Matches a record that starts with a time, even if leaky cannot read the time's format.
static LEADING_CLOCK: LazyLock<Regex> =
    LazyLock::new(|| constant_regex(&format!(r"^(?:\xEF\xBB\xBF)?\[?{ANY_CLOCK}")));

/// Compiles a regular expression over bytes. Panics if `expression` is invalid.
pub fn constant_regex(expression: &str) -> Regex {
    Regex::new(&format!("(?-u){expression}")).expect("the expression is valid")
}

/// The sort key for choosing among candidate timestamp formats. The format that finds the most
/// timestamps is best. In a tie, the leftmost timestamp wins, and then the longest.
pub type Rank = (usize, Reverse<usize>, usize);

/// One format in one place, which may turn out to describe the log's timestamps.
pub struct Candidate {
    pub format: Format,
    pub place: Place,
    /// The timestamp that was found in each record of the sample.
    pub found: Vec<Option<Written>>,
}

impl Candidate {
    /// Searches each record of `sample` for a timestamp that has this `format` and `place`.
    pub fn new(format: Format, place: Place, sample: &[SearchText]) -> Self {
        let find = |record: &SearchText| {
            place.matches(&format.regex, *record).find_map(|span| format.parse(record.text, span))
        };
        let found = sample.iter().map(find).collect();
        Self { format, place, found }
    }

    fn count(&self) -> usize {
        self.found.iter().flatten().count()
    }

    /// Returns whether at least half of the unindented records in `sample` have a timestamp.
    pub fn is_common_in(&self, sample: &[SearchText]) -> bool {
        is_half_of_unindented(self.count(), sample)
    }

    /// Returns the index of the first record that has a timestamp, and the timestamp's byte range.
    fn first(&self) -> (usize, Range<usize>) {
        let mut found = self.found.iter().enumerate();
        found.find_map(|(index, it)| Some((index, it.as_ref()?.span.clone()))).unwrap_or_default()
    }

    pub fn rank(&self) -> Rank {
        let (_, span) = self.first();
        (self.count(), Reverse(span.start), span.len())
    }

    /// Returns a regular expression for noticing that the log has changed its timestamp format. The
    /// expression matches a time in any format, even one that leaky cannot read. The time must be
    /// in the same space-separated column as the first timestamp of `sample`.
    pub fn any_clock(&self, sample: &[SearchText]) -> Regex {
        let (index, span) = self.first();
        let text = sample[index].text;
        if span.start <= line_start(text) {
            return LEADING_CLOCK.clone();
        }
        // The limit of 50 columns keeps the compiled expression small.
        let column = column_starts(&text[..=span.start]).skip(1).count().min(50);
        constant_regex(&format!(r"^\x20?(?:\S+\x20+){{{column}}}\S*?{ANY_CLOCK}"))
    }

    /// Returns whether the only date in `sample` belongs to a title line, such as `Log created
    /// 2027-01-02 09:00:00`. The line counts as a title if a later log entry has no time in the
    /// same space-separated column.
    pub fn is_only_a_header(&self, sample: &[SearchText]) -> bool {
        if self.count() != 1 {
            return false;
        }
        let any_clock = self.any_clock(sample);
        let later = &sample[self.first().0 + 1..];
        later.iter().any(|record| record.may_be_entry() && !any_clock.is_match(record.text))
    }

    /// Extends the format with the `SUFFIXES` that the timestamps in `sample` have, such as a zone.
    fn with_suffixes(mut self, sample: &[SearchText]) -> Result<Self> {
        // Nothing can be appended to a `--time-format` that has no time or ends in literal text.
        let ends_in_specifier = constant_regex(r"%.(?:\)\?)?$");
        if !self.format.has("%H") || !ends_in_specifier.is_match(self.format.pattern.as_bytes()) {
            return Ok(self);
        }
        let extend = |it: &Self, suffix: &str| -> Result<Self> {
            let format = Format::new(it.format.pattern.clone() + suffix)?;
            Ok(Self::new(format, it.place.clone(), sample))
        };
        let starts = |it: &Self| -> Vec<Option<usize>> {
            it.found.iter().map(|found| Some(found.as_ref()?.span.start)).collect()
        };
        for suffix in SUFFIXES {
            let has = |specifier| self.format.has(specifier);
            if has(&suffix[suffix.len() - 2..]) || (suffix == " %Y" && (has("%y") || !has("%b"))) {
                continue;
            }
            let longer = extend(&self, suffix)?;
            if starts(&longer) == starts(&self) {
                self = longer;
            } else if suffix.ends_with("%p") && longer.count() * 2 > self.count() {
                // Most of the sampled timestamps have AM or PM, but some do not. Ignoring PM would
                // make a time wrong by 12 hours, so add AM/PM to the format as an optional part.
                self = extend(&self, "(?: ?%p)?")?;
            }
        }
        // A zone with no space before it, as in `09:00:00Z`, cannot be the start of the log
        // message. So the format accepts such a zone even if only some timestamps have one.
        if self.format.has("%z") { Ok(self) } else { extend(&self, "%z?") }
    }
}

/// Returns whether `count` is at least half the number of unindented records in `sample`.
pub fn is_half_of_unindented(count: usize, sample: &[SearchText]) -> bool {
    count * 2 >= sample.iter().filter(|record| !record.is_indented).count().max(1)
}

/// The part of each record that is searched for a timestamp.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// There is no `--time-field`, so the whole record is searched.
    Record,
    /// `--time-field` is a space-separated column. The timestamp may continue in later columns.
    FromColumn,
    /// `--time-field` is a field, such as a JSON value, that contains the whole timestamp.
    Value,
}

/// Returns the format and place that fit `sample` best, or `None` if it has no clear timestamps.
/// If the user `stated` a `--time-format`, no other format is tried.
pub fn choose(
    sample: &[SearchText],
    scope: Scope,
    stated: Option<&TimeFormat>,
) -> Result<Option<Candidate>> {
    let mut dates = Vec::new();
    if let Some(stated) = stated {
        dates.push(anywhere(&stated.pattern, sample)?);
    } else {
        for date in DATES.map(|date| format!("(?:%a,? )?{date}")) {
            match scope {
                Scope::Record => {
                    let format = Format::new(date)?;
                    dates.extend(mid_line(&format, sample));
                    dates.push(Candidate::new(format, Place::LineStart, sample));
                    dates.retain(|it| !it.is_only_a_header(sample));
                }
                Scope::FromColumn => dates.push(anywhere(&date, sample)?),
                // Inside one field, the comma in `09:00:00,5` cannot separate two columns. `%f`
                // always reads such a comma as a decimal point.
                Scope::Value => dates.push(anywhere(&date.replace("%S", "%f"), sample)?),
            }
        }
    }
    match dates.into_iter().filter(|it| it.count() > 0).max_by_key(Candidate::rank) {
        Some(best) => best.with_suffixes(sample).map(Some),
        None if stated.is_none() => number(sample, scope),
        None => Ok(None),
    }
}

fn anywhere(pattern: &str, sample: &[SearchText]) -> Result<Candidate> {
    Ok(Candidate::new(Format::new(pattern.into())?, Place::Anywhere, sample))
}

/// Returns a candidate that reads plain numbers as times, if `sample` has such numbers.
fn number(sample: &[SearchText], scope: Scope) -> Result<Option<Candidate>> {
    let first_column = |number: &str| format!(r"^(?:\xEF\xBB\xBF)?{number}(?:[,;|\s]|$)");
    let pattern = match scope {
        // Numbers in the first column may be ids and not times. They count as times in two cases:
        // the first number starts with `0.`, like the stamps of `-t`, or the numbers are recent
        // Unix times (`%@`).
        Scope::Record => {
            let (index, _) = anywhere(&first_column("%s"), sample)?.first();
            first_column(if sample[index].text.starts_with(b"0.") { "%s" } else { "%@" })
        }
        Scope::FromColumn => r"^%s(?:\s|$)".into(),
        Scope::Value => "^%s$".into(),
    };
    Ok(Some(anywhere(&pattern, sample)?).filter(|it| it.count() > 0))
}

/// Returns a candidate that reads `format` in the middle of the line, if at least half of the
/// unindented records have their timestamp there.
fn mid_line(format: &Format, sample: &[SearchText]) -> Option<Candidate> {
    // Matches text that ends in a day number. In `02 Jan 27 09:00:00`, 27 is the year, so `Jan 27
    // 09:00:00` must not be read as 27 January.
    static DAY_NUMBER: LazyLock<Regex> =
        LazyLock::new(|| constant_regex(r"(?:^|[\x20\[])[0-3]?\d\x20$"));
    let candidate_in = |place| Candidate::new(format.clone(), place, sample);
    let unrestricted = candidate_in(Place::MidLine);
    let mut places = Vec::new();
    for (record, found) in sample.iter().zip(&unrestricted.found) {
        let Some(found) = found else { continue };
        let before = &record.text[..found.span.start];
        let is_mid_line = before.len() > line_start(before);
        // If the line starts with another time, this date is only a part of the message.
        if is_mid_line
            && !LEADING_CLOCK.is_match(before)
            && (format.has("%Y") || !DAY_NUMBER.is_match(before))
        {
            places.push(place_after(before));
        }
    }
    if !is_half_of_unindented(places.len(), sample) {
        return None;
    }
    // Dates inside messages and stack traces are not timestamps. To skip them, prefer to search
    // only after one JSON or logfmt key, or only in one column. Use that restricted search if it
    // misses no date, or if the unrestricted search finds dates that are out of order.
    let is_in_order = unrestricted.found.iter().flatten().is_sorted_by_key(|it| &it.minute);
    places.dedup();
    let restricted = places.into_iter().flatten().map(candidate_in).max_by_key(Candidate::rank);
    let restricted = restricted.filter(|it| {
        it.count() >= unrestricted.count() || (!is_in_order && it.is_common_in(sample))
    });
    restricted.or(Some(unrestricted))
}

/// Returns the place of a timestamp, given the text `before` it in the record. The place is either
/// a JSON or logfmt key, or a space-separated column. Returns `None` if neither applies, as in an
/// access log's `[02/Jan/2027`.
fn place_after(before: &[u8]) -> Option<Place> {
    static KEY: LazyLock<Regex> =
        LazyLock::new(|| constant_regex(r#"(?:"[\w@]{1,40}":\x20?"|(?:^|\W)\w{1,40}="?)$"#));
    match KEY.find(before) {
        Some(key) => Some(Place::AfterKey(key.as_bytes().into())),
        None => before.ends_with(b" ").then(|| Place::Column(column_starts(before).count())),
    }
}
