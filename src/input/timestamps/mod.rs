//! Reads the timestamps of a log, for `--replay`.
//!
//! A *timestamp* is the time that is written in a record. Its format and its *place* (the start of
//! the line, mid-line, or a field) are chosen once, from a *sample* of the first records. A later
//! record that contradicts the choice is an error, so that a log is never silently misread.

mod advice;
mod calendar;
mod choose;
mod format;
#[cfg(test)]
mod tests;

use anyhow::{Error, Result, anyhow, bail};
use regex::bytes::Regex;

use self::advice::advise;
pub use self::calendar::{Calendar, LogTime, MAX_DISORDER_S, SECOND};
use self::choose::{Haystack, LINE_START, Scope, any_clock_after, choose};
use self::format::Format;
pub use self::format::TimeFormat;
use super::field_reader::FieldReader;
use super::segment::Segment;
use crate::quote::quoted;

/// The values of `--time-field` and `--time-format`.
#[derive(Clone, Default)]
pub struct TimestampSettings {
    pub field: Option<FieldReader>,
    pub format: Option<TimeFormat>,
}

/// Reads the timestamps of one log, record by record.
pub struct TimestampReader {
    field: Option<FieldReader>,
    format: Format,
    /// Whether indented records are never searched, because any date in them is part of a trace.
    skips_indented: bool,
    /// Matches a record that has a clock time, in any format, in the timestamps' place.
    any_clock: Regex,
    calendar: Calendar,
    previous: Option<ParsedMinute>,
}

/// The text of a timestamp before and after its seconds. A timestamp that has the same text is in
/// the same minute, so only its seconds need parsing, which is several times faster.
struct ParsedMinute {
    before: Vec<u8>,
    after: Vec<u8>,
    /// The start of the minute, in nanoseconds since 1970. It is 0 for a plain number.
    start_ns: i64,
}

impl TimestampReader {
    /// Chooses the format and the place from `records`, which must not be empty. Returns `None` if
    /// nothing qualifies and `may_grow` says that the sample can wait for more records.
    pub fn from_sample(
        settings: &TimestampSettings,
        records: &[&Segment],
        may_grow: bool,
        mut calendar: Calendar,
    ) -> Result<Option<Self>> {
        let mut fields = vec![settings.field.clone(); records.len()];
        let sample: Vec<Haystack> = records
            .iter()
            .zip(&mut fields)
            .map(|(record, field)| haystack(field, record))
            .collect();
        let scope = match &settings.field {
            None => Scope::Record,
            Some(field) if field.splits_at_blanks() => Scope::Word,
            Some(_) => Scope::Value,
        };
        let Some(chosen) = choose(&sample, scope, settings.format.as_ref())? else {
            return if may_grow { Ok(None) } else { Err(refusal(settings, records, &sample)?) };
        };
        // Later records are checked for unreadable times in the column of the first timestamp.
        let (index, span) = chosen.first().unwrap_or_default();
        let before = &sample[index].text[..=span.start];
        let column = before.windows(2).filter(|pair| pair[0] != b' ' && pair[1] == b' ').count();
        let place = match span.start {
            0 => LINE_START.into(),
            _ => format!(r"^(?:\S+\x20+){{{}}}\S*?", column.min(50)),
        };
        calendar.preview(chosen.found.into_iter().filter_map(|found| found?.minute));
        Ok(Some(Self {
            field: settings.field.clone(),
            format: chosen.format,
            skips_indented: chosen.skips_indented,
            any_clock: any_clock_after(&place),
            calendar,
            previous: None,
        }))
    }

    /// Returns the timestamp of the next record, or `None` if the record has no timestamp.
    /// Fails if an unindented record has something unreadable in the timestamps' place.
    pub fn read(&mut self, record: &Segment) -> Result<Option<LogTime>> {
        let has_field = self.field.is_some();
        let haystack @ Haystack { text, width, is_indented } = haystack(&mut self.field, record);
        if width == 0 || (is_indented && self.skips_indented) {
            return Ok(None);
        }
        let mut has_invalid_match = false;
        for found in self.format.regex.find_iter(text).take_while(|found| found.start() < width) {
            if let Some(ParsedMinute { before, after, start_ns }) = &self.previous
                && let Some(rest) = found.as_bytes().strip_prefix(&before[..])
                && rest.ends_with(after)
                && let span = (found.start() + before.len()..found.end() - after.len())
                && let Some(seconds) = self.format.seconds(text, span)
            {
                return Ok(Some(LogTime { ns: start_ns.saturating_add(seconds.ns), ..seconds }));
            }
            if let Some(written) = self.format.parse(text, found) {
                let start_ns = written.minute.map_or(Ok(0), |it| self.calendar.resolve(&it))?;
                let before = text[found.start()..written.seconds_span.start].to_vec();
                let after = text[written.seconds_span.end..found.end()].to_vec();
                self.previous = Some(ParsedMinute { before, after, start_ns });
                return Ok(Some(LogTime {
                    ns: start_ns.saturating_add(written.seconds.ns),
                    ..written.seconds
                }));
            }
            has_invalid_match = true;
        }
        if !is_indented && has_field {
            bail!(not_a_time(haystack));
        } else if !is_indented && (has_invalid_match || self.any_clock.is_match(text)) {
            bail!("its time is invalid, or not in the format of the log's other timestamps");
        }
        Ok(None)
    }
}

/// Returns the part of `record` to search: its whole text, or the value of `field`.
fn haystack<'a>(field: &'a mut Option<FieldReader>, record: &'a Segment) -> Haystack<'a> {
    let text = record.text();
    let is_indented = text.first().is_none_or(u8::is_ascii_whitespace);
    let Some(field) = field else { return Haystack { text, width: text.len(), is_indented } };
    if let Some(layout) = record.layout() {
        field.use_layout(layout);
    }
    let splits_at_blanks = field.splits_at_blanks();
    let (text, width) = match field.key(text).trim_ascii() {
        b"" | b"-" | b"null" => (&[][..], 0),
        // Blanks split a timestamp into several columns, so the search continues after the value.
        value if splits_at_blanks => {
            (&text[value.as_ptr().addr() - text.as_ptr().addr()..], value.len())
        }
        value => (value, value.len()),
    };
    Haystack { text, width, is_indented }
}

/// Returns the error for a `sample` of `records` in which no timestamps were found.
fn refusal(
    settings: &TimestampSettings,
    records: &[&Segment],
    sample: &[Haystack],
) -> Result<Error> {
    // A record with no digits is probably a title or a header, which would be a poor example.
    let is_typical = |it: &Haystack| !it.is_indented && it.text.iter().any(u8::is_ascii_digit);
    let index = sample.iter().position(is_typical).unwrap_or(0);
    let cause = match (&settings.format, &settings.field) {
        (Some(TimeFormat { given, .. }), _) => {
            format!("--time-format {} fits none of the first records", quoted(given.as_bytes()))
        }
        (None, Some(_)) if sample[index].width == 0 => {
            "its --time-field is missing or empty".into()
        }
        (None, Some(_)) => not_a_time(sample[index]),
        (None, None) => "the first records have no timestamps in an unambiguous format".into(),
    };
    Ok(anyhow!(
        "cannot replay {}: {cause}. {}. If the time is a number, give its column or its JSON \
         .path with --time-field",
        quoted(records[index].text()),
        advise(sample)?
    ))
}

fn not_a_time(field: Haystack) -> String {
    format!("its --time-field {} is not a readable time", quoted(&field.text[..field.width]))
}
