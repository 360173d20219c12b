//! Finds a timestamp of a given layout in a text, and parses its fields.
//!
//! A layout is written as a *pattern*: a regular expression without capture groups, in which a
//! specifier such as `%Y` stands for a field of the timestamp. The built-in formats are patterns,
//! and [`TimeFormat`] translates a `--time-format` into a pattern.

use std::ops::Range;
use std::str::FromStr;

use jiff::fmt::strtime::BrokenDownTime;
use regex::bytes::{Match, Regex};

use super::calendar::{LogTime, SECOND, WrittenMinute};

/// The regular expression for each specifier. Each expression has exactly one capture group.
/// `%S` and `%f` both match the seconds with their fraction; after `%f`, a comma is always decimal.
/// `%s` is any number, and `%@` is a Unix time from 2001 to 2065 in s, ms, µs or ns.
const SPECIFIERS: [(&str, &str); 12] = [
    ("Y", r"((?:19|20|21)\d\d)"),
    ("yM", r"(\d\d)"),
    ("mdH", r"(\d\d?)"),
    ("j", r"(\d{3})"),
    ("b", r"(?i:(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6})"),
    ("a", r"(?i:(mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6})"),
    ("p", r"(?i:([ap])(?:m\b|\.m\.))"),
    ("S", r"(\d\d(?:[.,]\d+|:\d{3,})?)"),
    ("f", r"(\d\d(?:[.,:]?\d+)?)"),
    ("s", r"(\d+(?:\.\d+)?(?:[eE]\+?\d\d?)?)"),
    ("@", r"([12]\d{9}(?:\d{3}){0,3}(?:\.\d+)?)"),
    (
        "z",
        r"(?x:( [+-](?:0\d|1[0-4])(?::?(?:00|15|30|45))? | [Zz] | (?:UTC|GMT)(?:[+-]\d\d?(?::?\d\d)?)?
          | [WCE]ES?T | BST | MSK | [IJK]ST | HKT | SGT | (?:[AECMPHN]|AK|A[ECW]|NZ)[SD]T )\b)",
    ),
];

/// The strftime specifiers that are shorthand for others, or that are read in the same way.
#[rustfmt::skip]
const SYNONYMS: [(&str, &str); 15] = [
    ("F", "%Y-%m-%d"), ("Dx", "%m/%d/%y"), ("TX", "%H:%M:%S"), ("R", "%H:%M"), ("r", "%H:%M:%S %p"),
    ("c", "%a %b %d %H:%M:%S %Y"), ("e", " ?%d"), ("I", "%H"), ("kl", " ?%H"), ("Bh", "%b"),
    ("A", "%a"), ("P", "%p"), ("Z", "%z"), ("nt", " "), ("%", r"\x25"),
];

/// Returns the entry for `letter` in a table whose keys are strings of equivalent letters.
fn look_up(table: &[(&str, &'static str)], letter: &str) -> Option<&'static str> {
    table.iter().find(|(letters, _)| letters.contains(letter)).map(|(_, meaning)| *meaning)
}

/// Replaces each match of the regular expression `search` in `text`.
fn replace(text: &str, search: &str, with: impl regex::Replacer) -> String {
    regex::Regex::new(search).expect("the expression is a constant").replace_all(text, with).into()
}

/// A valid `--time-format`: the strftime format as it was `given`, and its translation.
#[derive(Clone, Debug)]
pub struct TimeFormat {
    pub given: String,
    pub pattern: String,
}

impl FromStr for TimeFormat {
    type Err = String;

    fn from_str(given: &str) -> Result<Self, String> {
        let mut unknown = None;
        // A token is a specifier, with any flags and any fraction after it, or a literal character.
        let token = r"%[-_^#:0-9]*([A-Za-z%])([.,:]?%[.0-9]*[fN])?|(?s:.)";
        let pattern = replace(given, token, |token: &regex::Captures| {
            let Some(letter) = token.get(1).map(|letter| letter.as_str()) else {
                unknown = unknown.take().or((&token[0] == "%").then(|| "%".to_owned()));
                return token[0].bytes().map(|byte| format!(r"\x{byte:02x}")).collect();
            };
            let pattern = look_up(&SYNONYMS, letter).map_or(format!("%{letter}"), String::from);
            let is_known = look_up(&SYNONYMS, letter).or(look_up(&SPECIFIERS, letter)).is_some();
            let has_fraction = token.get(2).is_some();
            if !is_known || letter == "f" || (has_fraction && !"STXs".contains(letter)) {
                unknown = Some(token[0].to_owned());
            }
            if has_fraction { pattern.replace("%S", "%f") } else { pattern }
        });
        let has = |letters: &str| letters.chars().any(|it| pattern.contains(&format!("%{it}")));
        let has_date = (has("d") && has("mb")) || (has("j") && has("Yy"));
        if let Some(token) = unknown {
            return Err(format!("leaky cannot read '{}' in a timestamp", token.escape_debug()));
        } else if (has("Yymbdj") && !has_date) || (has("MSf") && !has("H")) || !has("Hdjs") {
            return Err("a format needs a whole date or a time of day, as in '%d/%m/%Y %H:%M', \
                        where %m is the month and %M the minute"
                .into());
        } else if given.contains("%I") && !has("p") {
            return Err("%I is an hour from 1 to 12, so it needs %p for AM and PM".into());
        }
        // Seconds that are written count even if the format leaves them out.
        let pattern = if has("Sf") { pattern } else { pattern.replace("%M", "%M(?::%S)?") };
        // Any run of blanks in the format matches any run of blanks in the record.
        Ok(Self { given: given.into(), pattern: replace(&pattern, r"(\\x20| \??)+", " ") })
    }
}

/// A compiled pattern.
pub struct Format {
    pub regex: Regex,
    /// The specifier's letter for each capture group of `regex`, in order.
    letters: Vec<u8>,
    /// Whether the timestamp is a plain number, and not a date or a time of day.
    is_number: bool,
}

/// A valid timestamp, as it is written in a text.
pub struct Written {
    /// The position of the whole match in the text.
    pub span: Range<usize>,
    /// The date and time without the seconds. `None` if the timestamp is a plain number.
    pub minute: Option<WrittenMinute>,
    /// The position of the seconds or of the plain number. It is empty if there are no seconds.
    pub seconds_span: Range<usize>,
    pub seconds: LogTime,
}

impl Format {
    /// Compiles `pattern`, in which a space stands for one or more blanks. A match never ends in
    /// the middle of a number.
    pub fn new(pattern: &str) -> Result<Self, regex::Error> {
        let pattern = pattern.replace(' ', r"(?:[\x20\t]+)");
        let mut letters = Vec::new();
        let regex = replace(&pattern, "(?:%[YymdHMS]){2,}|%[A-Za-z@]", |run: &regex::Captures| {
            letters.extend(run[0].bytes().filter(|&byte| byte != b'%'));
            let groups: String =
                run[0].split('%').skip(1).flat_map(|it| look_up(&SPECIFIERS, it)).collect();
            // Numbers with no separator between them, as in `%y%m%d`, must have their full width.
            if run[0].len() > 2 { groups.replace(r"(\d\d?)", r"(\d\d)") } else { groups }
        });
        let is_number = letters.iter().any(|letter| b"s@".contains(letter));
        // A `Z` that starts a word is not a zone. The match then includes the next character too, so
        // that matches with the same text always have the same meaning.
        Ok(Self {
            regex: Regex::new(&format!(r"(?-u){regex}(?:\b|[Zz]\w|\D|$)"))?,
            letters,
            is_number,
        })
    }

    /// Parses a match of `self.regex` in `text`. Returns `None` if there is no such date or time.
    pub fn parse(&self, text: &[u8], found: Match) -> Option<Written> {
        let groups = self.regex.captures_at(text, found.start())?;
        // The date and time fields are passed to jiff as a format and a text, such as
        // `%Y %b %d ` and `2027 Jan 02 `.
        let (mut layout, mut values) = (Vec::new(), Vec::new());
        let (mut seconds_span, mut zone, mut is_pm) = (found.end()..found.end(), None, None);
        for (&letter, group) in self.letters.iter().zip(groups.iter().skip(1)) {
            match (letter, group) {
                (b'a', _) | (_, None) => {}
                (b'S' | b'f' | b's' | b'@', Some(group)) => seconds_span = group.range(),
                (b'z', Some(group)) => zone = str::from_utf8(group.as_bytes()).ok(),
                (b'p', Some(group)) => is_pm = Some(group.as_bytes().eq_ignore_ascii_case(b"p")),
                (_, Some(group)) => {
                    layout.extend([b'%', letter, b' ']);
                    values.extend(group.as_bytes().iter().chain(b" "));
                }
            }
        }
        let minute = match self.is_number {
            true => None,
            false => {
                Some(WrittenMinute::new(BrokenDownTime::parse(layout, values).ok()?, is_pm, zone)?)
            }
        };
        let seconds = self.seconds(text, seconds_span.clone())?;
        Some(Written { span: found.range(), minute, seconds_span, seconds })
    }

    /// Parses `text[span]` as the seconds of a minute or, if `is_number`, as a Unix time.
    pub fn seconds(&self, text: &[u8], span: Range<usize>) -> Option<LogTime> {
        let (digits, next) = (&text[span.clone()], text.get(span.end));
        if self.is_number {
            return unix_time(digits);
        }
        let (whole, fraction) = digits.split_at_checked(digits.len().min(2))?;
        let fraction = match fraction {
            // In `09:00:00,200,GET` and `09:00:00,7 kg`, the comma starts the next column.
            [b',', column @ ..]
                if self.letters.contains(&b'S')
                    && (column.len() < 3 || matches!(next, None | Some(b',' | b'.'))) =>
            {
                &[]
            }
            [b'.' | b',' | b':', fraction @ ..] | fraction => fraction,
        };
        decimal(whole, fraction, SECOND).filter(|time| whole.len() != 1 && time.ns < 61 * SECOND)
    }
}

/// Parses a time since 1970, and infers its unit from its length: every date from 1974 to 2262 has
/// at most 10 digits in seconds, 12 or 13 in milliseconds, 15 or 16 in microseconds, and so on.
fn unix_time(number: &[u8]) -> Option<LogTime> {
    let mut parts = number.splitn(2, |&byte| byte == b'.');
    let whole = parts.next().filter(|whole| !whole.is_empty())?;
    let unit_ns = [SECOND, 1_000_000, 1_000, 1][(whole.len().saturating_sub(9) / 3).min(3)];
    decimal(whole, parts.next().unwrap_or_default(), unit_ns).or_else(|| {
        // Java writes large numbers with an exponent, as in 1.7988804005E9.
        let plain = str::from_utf8(number).ok()?.parse::<f64>().ok()?.to_string();
        unix_time(number.iter().any(|byte| b"eE".contains(byte)).then_some(plain.as_bytes())?)
    })
}

/// Returns `whole.fraction × unit_ns`, or `None` on overflow or if a byte is not a digit.
fn decimal(whole: &[u8], fraction: &[u8], unit_ns: i64) -> Option<LogTime> {
    let digit = |byte: &u8| byte.is_ascii_digit().then(|| i64::from(byte - b'0'));
    let mut ns: i64 = 0;
    for byte in whole {
        ns = ns.checked_mul(10)?.checked_add(digit(byte)? * unit_ns)?;
    }
    let mut place_ns = unit_ns;
    for byte in fraction {
        place_ns /= 10;
        ns = ns.checked_add(digit(byte)? * place_ns)?;
    }
    Some(LogTime { ns, has_fraction: unit_ns < SECOND || !fraction.is_empty() })
}
