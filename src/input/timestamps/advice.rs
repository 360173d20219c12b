//! Suggests a `--time-format` for a log that is refused.

use anyhow::{Error, Result};

use super::choose::{ANYWHERE, Candidate, Haystack, Rank, constant_regex};
use super::format::TimeFormat;
use crate::quote::shell_word;

/// Dates that are too ambiguous or too rare to be read without `--time-format`.
const DATES: &str = "%d/%m/%Y|%m/%d/%Y|%d.%m.%Y|%d-%m-%Y|%m-%d-%Y|%F|%Y/%m/%d|%d/%m/%y|%m/%d/%y|\
    %y/%m/%d|%d.%m.%y|%d-%b-%y|%d %b %y|%Y%m%d|%y%m%d|%m%d|%m-%d|%m/%d|%d/%m|%d %b|%b %d";
/// The texts that may stand between a date and its time.
const SEPARATORS: [&str; 6] = [" ", ", ", ",", ";", "-", "T"];
/// The formats to try on a log that has no clock time such as `09:00`.
const WITHOUT_CLOCK: &str = "%d/%m/%Y|%m/%d/%Y|%d.%m.%Y|%F|%F %H.%M.%S|%F-%H.%M.%S|%y%m%d %H%M%S|\
    %Y%m%d %H%M%S|%Y%m%dT%H%M%S|%Y%m%d%H%M%S";

/// Returns a sentence that names each format that reads `sample` best, or else general advice.
pub fn advise(sample: &[Haystack]) -> Result<String> {
    let any_matches = |expression: &str| {
        let regex = constant_regex(expression);
        sample.iter().any(|record| regex.is_match(record.text))
    };
    let with_times = |date| SEPARATORS.map(|separator| format!("{date}{separator}%H:%M"));
    let mut dates = Vec::new();
    // Compiling a format is slow, so separators are tried only after the dates that fit.
    for date in DATES.split('|') {
        dates.extend(rank(date, sample)?.map(|_| date));
    }
    let mut best = best_formats(dates.into_iter().flat_map(with_times), sample)?;
    // Neither fallback is offered if it would ignore a part of the timestamp: the time or the date.
    if best.is_empty() && !any_matches(r"\d[-/.]\w+[-/.]\d+\D{1,4}\d\d?:\d\d") {
        best = best_formats(WITHOUT_CLOCK.split('|').map(String::from), sample)?;
    }
    if best.is_empty() && !any_matches(r"(?:\d[-/.]\w+[-/.]\d+|\d[-/.]\d\d)\D{1,4}\d\d?:\d\d") {
        best = best_formats(["%H:%M".into()].into_iter(), sample)?;
    }
    if best.is_empty() {
        return Ok("Give the timestamps' layout with --time-format, as a strftime format".into());
    }
    Ok(format!("Try --time-format {}", best.join(" or --time-format ")))
}

/// Returns the `formats` that tie for the best rank on `sample`, quoted for a shell.
fn best_formats(formats: impl Iterator<Item = String>, sample: &[Haystack]) -> Result<Vec<String>> {
    let mut ranked = Vec::new();
    for given in formats {
        ranked.extend(rank(&given, sample)?.map(|rank| (rank, shell_word(given.as_bytes()))));
    }
    let best = ranked.iter().map(|(rank, _)| *rank).max();
    Ok(ranked.into_iter().filter(|(rank, _)| Some(*rank) == best).map(|(_, it)| it).collect())
}

/// Returns the rank of the format `given`, or `None` if it reads under half of the `sample`.
fn rank(given: &str, sample: &[Haystack]) -> Result<Option<Rank>> {
    let format: TimeFormat = given.parse().map_err(Error::msg)?;
    let candidate = Candidate::new(format!("{ANYWHERE}{}", format.pattern), sample, true)?;
    Ok(candidate.reads_half_of(sample).then(|| candidate.rank()))
}
