//! Reads the timestamps of a log, for `--replay`.
//!
//! A *timestamp* is the time that is written in a record. Its format and its *place* (the start of
//! the line, mid-line, or a field) are chosen once, from a *sample* of the first records. A later
//! record that contradicts the choice is an error, so that a log is never silently misread.

mod advice;
mod calendar;
mod choose;
mod format;
mod place;
#[cfg(test)]
mod tests;

use anyhow::{Error, Result, anyhow, bail};
use regex::bytes::Regex;

use self::advice::advise;
pub use self::calendar::{Calendar, LogTime, MAX_DISORDER_S, SECOND};
use self::choose::{Scope, choose};
use self::format::Format;
pub use self::format::TimeFormat;
use self::place::{Place, SearchText};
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
    place: Place,
    /// Matches a record that has a time such as `09:00:00`, in any format, where the timestamp
    /// should be. If `format` cannot read such a record, the log has changed its format.
    any_clock: Regex,
    calendar: Calendar,
    previous: Option<ParsedMinute>,
}

/// A cache of the last timestamp that was fully parsed. `before` and `after` hold the text on each
/// side of its seconds. If the next timestamp has the same text there, it is in the same minute,
/// and only its seconds need parsing.
struct ParsedMinute {
    before: Vec<u8>,
    after: Vec<u8>,
    /// The start of the minute, in nanoseconds since 1970, or 0 if the timestamp is a plain number.
    start_ns: i64,
}

impl TimestampReader {
    /// Creates a reader for the timestamps in `records`, which are the log's first records (at
    /// least one). `may_grow` means that the caller can try again with more records. If `records`
    /// have no clear timestamps, returns `None` if `may_grow` is true, and fails otherwise.
    pub fn from_sample(
        settings: &TimestampSettings,
        records: &[&Segment],
        may_grow: bool,
        mut calendar: Calendar,
    ) -> Result<Option<Self>> {
        let mut fields = vec![settings.field.clone(); records.len()];
        let sample: Vec<SearchText> = records
            .iter()
            .zip(&mut fields)
            .map(|(record, field)| search_text(field, record))
            .collect();
        let scope = match &settings.field {
            None => Scope::Record,
            Some(field) if field.splits_at_blanks() => Scope::FromColumn,
            Some(_) => Scope::Value,
        };
        let Some(chosen) = choose(&sample, scope, settings.format.as_ref())? else {
            return if may_grow { Ok(None) } else { Err(refusal(settings, records, &sample)?) };
        };
        let any_clock = chosen.any_clock(&sample);
        calendar.preview(chosen.found.into_iter().filter_map(|found| found?.minute));
        Ok(Some(Self {
            field: settings.field.clone(),
            format: chosen.format,
            place: chosen.place,
            any_clock,
            calendar,
            previous: None,
        }))
    }

    /// Returns the timestamp of the next record, or `None` if the record has no timestamp. Fails if
    /// an unindented record has an unreadable time where its timestamp should be.
    pub fn read(&mut self, record: &Segment) -> Result<Option<LogTime>> {
        let has_field = self.field.is_some();
        let searched @ SearchText { text, width, is_indented } =
            search_text(&mut self.field, record);
        if width == 0 {
            return Ok(None);
        }
        let mut has_invalid_match = false;
        for found in self.place.matches(&self.format.regex, searched) {
            if let Some(ParsedMinute { before, after, start_ns }) = &self.previous
                && let Some(rest) = text[found.clone()].strip_prefix(&before[..])
                && rest.ends_with(after)
                && let span = (found.start + before.len()..found.end - after.len())
                && let Some(seconds) = self.format.seconds(text, span)
            {
                return Ok(Some(LogTime { ns: start_ns.saturating_add(seconds.ns), ..seconds }));
            }
            if let Some(written) = self.format.parse(text, found.clone()) {
                let start_ns = written.minute.map_or(Ok(0), |it| self.calendar.resolve(&it))?;
                let before = text[found.start..written.seconds_span.start].to_vec();
                let after = text[written.seconds_span.end..found.end].to_vec();
                self.previous = Some(ParsedMinute { before, after, start_ns });
                return Ok(Some(LogTime {
                    ns: start_ns.saturating_add(written.seconds.ns),
                    ..written.seconds
                }));
            }
            has_invalid_match = true;
        }
        if !is_indented && has_field {
            bail!(not_a_time(searched));
        } else if !is_indented && (has_invalid_match || self.any_clock.is_match(text)) {
            bail!("its time is invalid, or not in the format of the log's other timestamps");
        }
        Ok(None)
    }
}

/// Returns the part of `record` to search: its whole text, or the value of `field`.
fn search_text<'a>(field: &'a mut Option<FieldReader>, record: &'a Segment) -> SearchText<'a> {
    let text = record.text();
    // A single space is not an indent, because logs pad ` INFO` to the width of `ERROR`.
    let is_indented =
        text.strip_prefix(b" ").unwrap_or(text).first().is_none_or(u8::is_ascii_whitespace);
    let Some(field) = field else { return SearchText { text, width: text.len(), is_indented } };
    if let Some(layout) = record.layout() {
        field.use_layout(layout);
    }
    let splits_at_blanks = field.splits_at_blanks();
    let (text, width) = match field.key(text).trim_ascii() {
        b"" | b"-" | b"null" => (&[][..], 0),
        // A timestamp such as `Jan 2 09:00:00` spans several columns, so the text to search runs
        // from the start of the field to the end of the record.
        value if splits_at_blanks => {
            (&text[value.as_ptr().addr() - text.as_ptr().addr()..], value.len())
        }
        value => (value, value.len()),
    };
    SearchText { text, width, is_indented }
}

/// Returns the error that refuses a log because no timestamps were found in its first `records`.
/// `sample` holds the searched part of each record.
fn refusal(
    settings: &TimestampSettings,
    records: &[&Segment],
    sample: &[SearchText],
) -> Result<Error> {
    // The message quotes one record. A title or a line of a stack trace would be a poor example.
    let index = sample.iter().position(SearchText::may_be_entry).unwrap_or(0);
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

fn not_a_time(field: SearchText) -> String {
    format!("its --time-field {} is not a readable time", quoted(&field.text[..field.width]))
}
