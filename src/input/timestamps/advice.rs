//! Suggests a `--time-format` for a log that is refused.

use anyhow::{Error, Result};

use super::choose::{Candidate, Rank, constant_regex, is_half_of_unindented};
use super::format::{Format, TimeFormat};
use super::place::{Place, SearchText};
use crate::quote::shell_word;

/// The date formats that leaky may suggest when it finds no timestamps in a log, separated by `|`.
/// These formats are too ambiguous or too rare to be read without `--time-format`.
const DATES: &str = "%d/%m/%Y|%m/%d/%Y|%d.%m.%Y|%d-%m-%Y|%m-%d-%Y|%F|%Y/%m/%d|%d/%m/%y|%m/%d/%y|\
    %y/%m/%d|%d.%m.%y|%d-%b-%y|%d %b %y|%Y%m%d|%y%m%d|%m%d|%m-%d|%m/%d|%d/%m|%d %b|%b %d";
/// The texts that may stand between a date and its time.
const SEPARATORS: [&str; 7] = [" ", " - ", ", ", ",", ";", "-", "T"];
/// The formats to suggest for a log whose times have no colon, or that has only dates. They are
/// separated by `|`.
const WITHOUT_CLOCK: &str = "%d/%m/%Y|%m/%d/%Y|%d.%m.%Y|%F|%F %H.%M.%S|%F-%H.%M.%S|%y%m%d %H%M%S|\
    %Y%m%d %H%M%S|%Y%m%dT%H%M%S|%Y%m%d%H%M%S";

/// Returns advice for a log in which leaky found no timestamps. The advice lists the
/// `--time-format` values that fit `sample`, the log's first records. If no known format fits, the
/// advice is a general hint.
pub fn advise(sample: &[SearchText]) -> Result<String> {
    let count_matches = |expression: &str| {
        let regex = constant_regex(expression);
        sample.iter().filter(|record| regex.is_match(record.text)).count()
    };
    let with_times = |date| SEPARATORS.map(|separator| format!("{date}{separator}%H:%M"));
    let mut dates = Vec::new();
    // Compiling every combination of date and separator would be slow. So the dates are tried alone
    // first, and only the dates that occur in the log are combined with a time.
    for date in DATES.split('|') {
        dates.extend(rank(date, sample)?.map(|_| date));
    }
    let mut best = best_formats(dates.into_iter().flat_map(with_times), sample)?;
    // A format with no `%H:%M` is not suggested if the log's dates are followed by a time, because
    // the format would ignore that time.
    let dated_times = count_matches(r"\d[-/.]\w+[-/.]\d+\D{1,4}\d\d?:\d\d");
    if best.is_empty() && !is_half_of_unindented(dated_times, sample) {
        best = best_formats(WITHOUT_CLOCK.split('|').map(String::from), sample)?;
    }
    // `%H:%M` alone is not suggested if any time in the log follows something like a date, because
    // the format would ignore that date.
    if best.is_empty() && dated_times + count_matches(r"\d[-/.]\d\d\D{1,4}\d\d?:\d\d") == 0 {
        best = best_formats(["%H:%M".into()].into_iter(), sample)?;
    }
    if best.is_empty() {
        return Ok("Give the timestamps' layout with --time-format, as a strftime format".into());
    }
    Ok(format!("Try --time-format {}", best.join(" or --time-format ")))
}

/// Returns the format that fits `sample` best, quoted for a shell. If several `formats` fit equally
/// well, as day-first and month-first dates often do, all of them are returned.
fn best_formats(
    formats: impl Iterator<Item = String>,
    sample: &[SearchText],
) -> Result<Vec<String>> {
    let mut ranked = Vec::new();
    for given in formats {
        ranked.extend(rank(&given, sample)?.map(|rank| (rank, shell_word(given.as_bytes()))));
    }
    let best = ranked.iter().map(|(rank, _)| *rank).max();
    Ok(ranked.into_iter().filter(|(rank, _)| Some(*rank) == best).map(|(_, it)| it).collect())
}

/// Returns how well the strftime format `given` fits the records in `sample`, or `None` if it finds
/// a timestamp in fewer than half of the unindented records.
fn rank(given: &str, sample: &[SearchText]) -> Result<Option<Rank>> {
    let format: TimeFormat = given.parse().map_err(Error::msg)?;
    let candidate = Candidate::new(Format::new(format.pattern)?, Place::MidLine, sample);
    let fits = candidate.is_common_in(sample) && !candidate.is_only_a_header(sample);
    Ok(fits.then(|| candidate.rank()))
}
