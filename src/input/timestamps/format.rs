//! Finds a timestamp of a given layout in a text, and parses its fields.
//!
//! A layout is written as a *pattern*: a regular expression without capture groups, in which a
//! specifier such as `%Y` stands for a field of the timestamp. The built-in formats are patterns,
//! and [`TimeFormat`] translates a `--time-format` into a pattern.

use std::ops::Range;
use std::str::FromStr;
use std::sync::LazyLock;

use jiff::fmt::strtime::BrokenDownTime;
use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input};

use super::calendar::{LogTime, SECOND, WrittenMinute};

/// The regular expression for each strftime specifier, with exactly one capture group.
/// - `%S` matches seconds with an optional fraction.
/// - `%f` is like `%S`, but also accepts a fraction of any length after a comma.
/// - `%s` matches any number.
/// - `%@` is leaky's own specifier. It matches a Unix time from 2001 to 2065, in s, ms, µs or ns.
const SPECIFIERS: [(&str, &str); 12] = [
    ("Y", r"((?:19|20|21)\d\d)"),
    ("yM", r"(\d\d)"),
    ("mdH", r"(\d\d?)"),
    ("j", r"(\d{3})"),
    ("b", r"(?i:(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6})"),
    ("a", r"(?i:(mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6})"),
    ("p", r"(?i:([ap])(?:m\b|\.m\.))"),
    ("S", r"(\d\d(?:\.\d+|,(?:\d{3}){1,3}|:\d{3,})?)"),
    ("f", r"(\d\d(?:[.,:]?\d+)?)"),
    ("s", r"(\d+(?:\.\d+)?(?:[eE]\+?\d\d?)?)"),
    ("@", r"([12]\d{9}(?:\d{3}){0,3}(?:\.\d+)?)"),
    (
        "z",
        r"(?x:( [+-](?:0\d|1[0-4])(?::?(?:00|15|30|45))? | [Zz] | (?:UTC|GMT)(?:[+-]\d\d?(?::?\d\d)?)?
          | [WCE]ES?T | BST | MSK | [IJK]ST | HKT | SGT | (?:[AECMPHN]|AK|A[ECW]|NZ)[SD]T )\b)",
    ),
];

/// A regular expression for a run of spaces, tabs and no-break spaces. Since version 20, Java
/// writes a narrow no-break space (U+202F) before AM and PM.
const BLANKS: &str = r"(?:(?:[\x20\t]|\xC2\xA0|\xE2\x80\xAF)+)";
/// A regular expression for the end of a timestamp, which must not be in the middle of a number.
/// `[Zz]\w` is for a word that starts with Z, as in `09:00:00Zoe`. A match that ended after the `Z`
/// would look like a time in UTC, so the match includes the next letter too.
const END: &str = r"(?:\b|[Zz]\w|\D|$)";

/// The strftime specifiers that are translated into others. For example, `%F` becomes `%Y-%m-%d`.
#[rustfmt::skip]
const SYNONYMS: [(&str, &str); 15] = [
    ("F", "%Y-%m-%d"), ("Dx", "%m/%d/%y"), ("TX", "%H:%M:%S"), ("R", "%H:%M"), ("r", "%H:%M:%S %p"),
    ("c", "%a %b %d %H:%M:%S %Y"), ("e", " ?%d"), ("I", "%H"), ("kl", " ?%H"), ("Bh", "%b"),
    ("A", "%a"), ("P", "%p"), ("Z", "%z"), ("nt", " "), ("%", r"\x25"),
];

/// Returns the value for the specifier `letter`. A key such as `"mdH"` applies to each of its
/// letters.
fn look_up(table: &[(&str, &'static str)], letter: &str) -> Option<&'static str> {
    table.iter().find(|(letters, _)| letters.contains(letter)).map(|(_, meaning)| *meaning)
}

/// Replaces each match of the regular expression `search` in `text`.
fn replace(text: &str, search: &str, with: impl regex::Replacer) -> String {
    regex::Regex::new(search).expect("the expression is a constant").replace_all(text, with).into()
}

/// A valid `--time-format`: the text that the user has `given`, and the equivalent `pattern` for
/// [`Format::new`].
#[derive(Clone, Debug)]
pub struct TimeFormat {
    pub given: String,
    pub pattern: String,
}

impl FromStr for TimeFormat {
    type Err = String;

    fn from_str(given: &str) -> Result<Self, String> {
        let mut unknown = None;
        // The format is translated one token at a time. A token is a literal character, or a
        // specifier with optional flags and an optional fraction: `%d`, `%-d` or `%S%.3f`.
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
        // If the format ends at the minute but the log has seconds, the seconds are read too.
        let pattern = if has("Sf") { pattern } else { pattern.replace("%M", "%M(?::%S)?") };
        // Any run of blanks in the format matches any run of blanks in the record.
        Ok(Self { given: given.into(), pattern: replace(&pattern, r"(\\x20| \??)+", " ") })
    }
}

/// The layout of a timestamp, compiled into a regular expression.
#[derive(Clone)]
pub struct Format {
    /// The source of `regex`, in which specifiers such as `%Y` are not yet expanded.
    pub pattern: String,
    pub regex: Regex,
    /// The specifier that each capture group of `regex` stands for, in order: `b'Y'` for `%Y`.
    letters: Vec<u8>,
    /// Whether the timestamp is a plain number, and not a date or a time of day.
    is_number: bool,
}

/// A timestamp that was found in a record, before its missing year, date or zone is filled in.
pub struct Written {
    /// The byte range of the whole timestamp in the searched text.
    pub span: Range<usize>,
    /// The date and time without the seconds. `None` if the timestamp is a plain number.
    pub minute: Option<WrittenMinute>,
    /// The byte range of the seconds, or of the whole timestamp if that is a plain number. The
    /// range is empty if the timestamp has no seconds.
    pub seconds_span: Range<usize>,
    pub seconds: LogTime,
}

impl Format {
    /// Compiles `pattern`: a regular expression in which a specifier such as `%Y` stands for a part
    /// of the timestamp, and a space stands for one or more blanks.
    pub fn new(pattern: String) -> anyhow::Result<Self> {
        static SPECIFIER_RUN: LazyLock<regex::Regex> = LazyLock::new(|| {
            regex::Regex::new("(?:%[YymdHMS]){2,}|%[A-Za-z@]").expect("the expression is valid")
        });
        let mut letters = Vec::new();
        let spaced = pattern.replace(' ', BLANKS);
        let expanded = SPECIFIER_RUN.replace_all(&spaced, |run: &regex::Captures| {
            letters.extend(run[0].bytes().filter(|&byte| byte != b'%'));
            let groups: String =
                run[0].split('%').skip(1).flat_map(|it| look_up(&SPECIFIERS, it)).collect();
            // Numbers with no separator between them, as in `%y%m%d`, must have their full width.
            if run[0].len() > 2 { groups.replace(r"(\d\d?)", r"(\d\d)") } else { groups }
        });
        let regex = Regex::builder()
            .syntax(syntax::Config::new().unicode(false).utf8(false))
            .build(&format!("{expanded}{END}"))?;
        let is_number = letters.iter().any(|letter| b"s@".contains(letter));
        Ok(Self { pattern, regex, letters, is_number })
    }

    pub fn has(&self, specifier: &str) -> bool {
        self.pattern.contains(specifier)
    }

    /// Parses `text[span]`, which is a match of `self.regex`. Returns `None` if the date or the
    /// time does not exist, like 30 February.
    pub fn parse(&self, text: &[u8], span: Range<usize>) -> Option<Written> {
        let mut groups = self.regex.create_captures();
        // Limit the search to `span`, which lets the regex library use a faster engine.
        self.regex
            .captures(Input::new(text).span(span.clone()).anchored(Anchored::Yes), &mut groups);
        // jiff validates the date and the time. The captured parts are passed to jiff as a strftime
        // format and a text, such as `%Y %b %d ` and `2027 Jan 02 `.
        let (mut layout, mut values) = (Vec::with_capacity(32), Vec::with_capacity(32));
        let (mut seconds_span, mut zone, mut is_pm) = (span.end..span.end, None, None);
        for (&letter, group) in self.letters.iter().zip(groups.iter().skip(1)) {
            match (letter, group) {
                (b'a', _) | (_, None) => {}
                (b'S' | b'f' | b's' | b'@', Some(group)) => seconds_span = group.range(),
                (b'z', Some(group)) => zone = str::from_utf8(&text[group]).ok(),
                (b'p', Some(group)) => is_pm = Some(text[group].eq_ignore_ascii_case(b"p")),
                (_, Some(group)) => {
                    layout.extend([b'%', letter, b' ']);
                    values.extend(text[group].iter().chain(b" "));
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
        Some(Written { span, minute, seconds_span, seconds })
    }

    /// Parses `text[span]` as the seconds within a minute, such as `07.25`. If the format is a
    /// plain number, parses the whole Unix time instead.
    pub fn seconds(&self, text: &[u8], span: Range<usize>) -> Option<LogTime> {
        let (digits, next) = (&text[span.clone()], text.get(span.end));
        if self.is_number {
            return unix_time(digits);
        }
        let (whole, fraction) = digits.split_at_checked(digits.len().min(2))?;
        let fraction = match fraction {
            // In `09:00:00,200,GET`, the 200 is the next column of a CSV row, not a fraction.
            [b',', ..]
                if self.letters.contains(&b'S') && matches!(next, None | Some(b',' | b'.')) =>
            {
                &[]
            }
            [b'.' | b',' | b':', fraction @ ..] | fraction => fraction,
        };
        decimal(whole, fraction, SECOND).filter(|time| whole.len() != 1 && time.ns < 61 * SECOND)
    }
}

/// Parses a Unix time, and infers its unit from the number of digits: up to 11 digits are seconds,
/// 12 to 14 are milliseconds, 15 to 17 are microseconds, and more are nanoseconds.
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

/// Converts the decimal number `whole.fraction` to nanoseconds, where a value of 1 means `unit_ns`
/// nanoseconds. Returns `None` on overflow, or if a byte is not a digit.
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
