//! Parsers for the rates, quotas, sizes and durations on the command line. Each returns a message
//! for the user on failure. Text with two possible meanings, such as `1M`, is an error.

use std::num::NonZeroUsize;
use std::time::Duration;

use crate::bucket::Capacity;
use crate::input::{Measure, QuotaRule};
use crate::pace::{Cost, MAX_AMOUNT, Quota, Rate, RateError, Unit};

/// The maximum duration on the command line. A longer duration is reduced to this value, so that
/// adding a duration to a time cannot overflow.
const CENTURY: Duration = Duration::from_secs(100 * 31_557_600);
/// The longest window of a quota: a leap year.
const LONGEST_WINDOW: Duration = Duration::from_secs(366 * 86_400);
/// The shortest duration, in nanoseconds, that may be rounded up to a whole nanosecond. A shorter
/// duration with a fraction, such as `1.5ns`, is an error. Rounding therefore never changes a
/// duration by more than a millionth.
const ROUNDABLE_NS: u128 = 1_000_000;

/// A count of records or a size in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Amount(pub u64, pub Unit);

/// An exact number: `numerator / denominator`.
#[derive(Clone, Copy)]
struct Fraction {
    numerator: u128,
    denominator: u128,
}

/// Parses a rate such as `10/s`, `1/3s`, `64kB/s`, `10Mbps` or `unlimited`.
pub fn rate(text: &str) -> Result<Rate, String> {
    if text.trim().eq_ignore_ascii_case("unlimited") {
        return Ok(Rate::unlimited(Unit::Records));
    }
    let (amount, period) = match text.split_once('/') {
        Some((amount, period)) => (amount, Some(period)),
        None => (text, None),
    };
    let (number, suffix) = split_number(amount)?;
    let (suffix, period) = match (period, &*suffix.to_ascii_lowercase()) {
        (Some(period), _) => (suffix.to_owned(), period),
        (None, "hz" | "rps") => (String::new(), "s"),
        (None, "rpm") => (String::new(), "min"),
        (None, lower) if lower.ends_with("bps") => {
            (suffix[..suffix.len() - "ps".len()].replace('b', "bit"), "s")
        }
        (None, _) if is_time_unit(suffix) => {
            return Err(format!("that is a time; for one record every {text}, write 1/{text}"));
        }
        (None, _) => (suffix.to_owned(), "s"),
    };
    let (amount, unit) = scaled(number, &suffix)?;
    let rate = match amount.denominator.checked_mul(period_ns(period)?) {
        Some(period_ns) => Rate::new(unit, amount.numerator, period_ns),
        None => Err(RateError::TooSlow),
    };
    rate.map_err(|error| error.to_string())
}

/// Parses a quota, written as `AMOUNT/WINDOW[:FIELD]`.
pub fn quota(text: &str) -> Result<QuotaRule, String> {
    let (label, field) = match text.split_once(':') {
        Some((label, field)) => (label.trim(), Some(field.trim())),
        None => (text.trim(), None),
    };
    let (amount, window) =
        label.split_once('/').ok_or("a quota needs an amount and a window, as in 100/2min")?;
    let (amount, measure) = match field {
        Some("") => return Err("a field has to follow the colon".into()),
        Some(field) => (field_amount(amount.trim())?, Measure::Field(field.parse()?)),
        None => match positive_amount(amount)? {
            Amount(count, Unit::Records) => (Cost::whole(count), Measure::Records),
            Amount(size, Unit::Bytes) => (Cost::whole(size), Measure::Bytes),
        },
    };
    match capped(period_ns(window)?) {
        Duration::ZERO => Err("the window is zero".into()),
        window if window > LONGEST_WINDOW => Err("the window can be a year at most".into()),
        window => Ok(QuotaRule { quota: Quota { amount, window }, measure, label: label.into() }),
    }
}

/// Parses the amount of a quota that sums a field, such as the `200k` in `200k/min:.tokens`. The
/// amount may be a fraction. It is a plain number and not a size, so `k` means a thousand and `M` a
/// million.
fn field_amount(text: &str) -> Result<Cost, String> {
    match Cost::parse(&text.replace(['k', 'K'], "e3").replace('M', "e6")) {
        Some(Cost::ZERO) => Err("a quota of zero would let nothing through".into()),
        Some(sum) if sum <= Cost::whole(MAX_AMOUNT) => Ok(sum),
        _ => positive_amount(text).map(|Amount(amount, _)| Cost::whole(amount)),
    }
}

/// Parses a capacity: a count of records, a size, or a duration.
pub fn capacity(text: &str) -> Result<Capacity, String> {
    let (_, suffix) = split_number(text)?;
    if is_time_unit(split_word(suffix).0) {
        duration(text).map(Capacity::Time)
    } else {
        amount(text).map(|Amount(amount, unit)| Capacity::Amount(amount, unit))
    }
}

/// Parses a size in bytes. A number without a unit counts bytes.
pub fn size(text: &str) -> Result<u64, String> {
    positive_amount(text).map(|Amount(size, _)| size)
}

/// Parses a whole number that is at least 1.
pub fn positive_count(text: &str) -> Result<NonZeroUsize, String> {
    text.trim().parse().map_err(|_| "it must be a whole number, from 1 up".into())
}

/// Parses a count of records or a size, which must be at least 1.
pub fn positive_amount(text: &str) -> Result<Amount, String> {
    match amount(text)? {
        Amount(0, _) => Err("it must be at least 1".into()),
        amount => Ok(amount),
    }
}

/// Parses a count of records or a size, which may be 0.
fn amount(text: &str) -> Result<Amount, String> {
    let (number, suffix) = split_number(text)?;
    let (Fraction { numerator, denominator }, unit) = scaled(number, suffix)?;
    // An amount with a prefix such as `k` or `Ki` is rounded down, so `0.1KiB` becomes 102 bytes.
    // Without a prefix, a fraction such as `1.5` or `1.5B` is an error.
    let has_prefix = numerator > number.numerator;
    if numerator % denominator != 0 && (!has_prefix || numerator < denominator) {
        Err("it is not a whole number".into())
    } else if numerator / denominator > MAX_AMOUNT.into() {
        Err("it is out of range; the most is 256TiB, or as many records".into())
    } else {
        Ok(Amount((numerator / denominator) as u64, unit))
    }
}

/// Multiplies `number` by the unit `suffix`, such as `kB`, `MiB` or `Mbit`. Returns the amount, and
/// whether it counts records or bytes.
fn scaled(number: Fraction, suffix: &str) -> Result<(Fraction, Unit), String> {
    let lower = suffix.to_ascii_lowercase();
    if matches!(&*lower, "" | "r") {
        return Ok((number, Unit::Records));
    }
    let power = ["k", "m", "g", "t"].iter().position(|letter| lower.starts_with(letter));
    let (prefix_length, multiplier) = match power {
        Some(power) if lower[1..].starts_with('i') => (2, 1024u128.pow(power as u32 + 1)),
        Some(power) => (1, 1000u128.pow(power as u32 + 1)),
        None => (0, 1),
    };
    let (prefix, unit) = suffix.split_at(prefix_length);
    let units_per_byte = match &lower[prefix_length..] {
        "" => {
            let letter = prefix[..1].to_uppercase();
            return Err(format!(
                "{prefix} has several readings; write a count in digits, or a size in {letter}B or {letter}iB"
            ));
        }
        // `Mb` is rejected as ambiguous, because a lowercase `b` after a capital often means bits.
        // An all-lowercase `mb` is accepted as bytes, because that user is evidently ignoring case.
        "b" if unit == "b" && prefix.starts_with(char::is_uppercase) => {
            return Err(format!("{suffix} could be bits or bytes; write {prefix}bit or {prefix}B"));
        }
        "b" => 1,
        "bit" => 8,
        _ => {
            return Err(format!(
                "'{suffix}' is not a unit; records need none, and bytes are B, kB, MiB, Mbit or the like"
            ));
        }
    };
    Ok((
        Fraction {
            numerator: number.numerator * multiplier,
            denominator: number.denominator * units_per_byte,
        },
        Unit::Bytes,
    ))
}

/// Parses a duration such as `500ms`, `0.333h` or `1h30m`. A number without a unit is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let is_bare = split_number(text)?.1.is_empty();
    let unit = if is_bare { "s" } else { "" };
    nanoseconds(&format!("{text}{unit}")).map(capped)
}

/// Converts `nanoseconds` to a duration of at most [`CENTURY`].
fn capped(nanoseconds: u128) -> Duration {
    Duration::from_nanos(nanoseconds.min(CENTURY.as_nanos()) as u64)
}

/// Parses the period after a rate's slash into nanoseconds. A bare unit such as `min` means `1min`.
fn period_ns(text: &str) -> Result<u128, String> {
    let text = text.trim();
    let count = if text.starts_with(char::is_alphabetic) { "1" } else { "" };
    nanoseconds(&format!("{count}{text}"))
}

/// Parses a duration with one or more terms, such as `1h30m`, into nanoseconds. The `humantime`
/// crate is used only to look up each unit. Its own parser rejects values such as `0.333h`, and
/// panics on some large sums.
fn nanoseconds(mut text: &str) -> Result<u128, String> {
    let mut sum = 0u128;
    loop {
        let (Fraction { numerator, denominator }, after) = split_number(text)?;
        let (unit, rest) = split_word(after);
        let numerator = numerator * time_unit(unit)?.as_nanos();
        if numerator % denominator != 0 && numerator / denominator < ROUNDABLE_NS {
            return Err("a time cannot be finer than a nanosecond".into());
        }
        sum = sum.saturating_add(numerator.div_ceil(denominator));
        if rest.is_empty() {
            return Ok(sum);
        }
        text = rest;
    }
}

/// Returns the length of the unit `name`, such as `ms` or `hour`.
fn time_unit(name: &str) -> Result<Duration, String> {
    match name {
        "" => Err("the time has no unit, such as s, min or h".into()),
        "M" => Err("M could be a minute or a month; write min or month".into()),
        _ => humantime::parse_duration(&format!("1{}", name.to_lowercase()))
            .map_err(|_| format!("'{name}' is not a unit of time, such as ms, s, min, h or day")),
    }
}

fn is_time_unit(name: &str) -> bool {
    name.chars().all(char::is_alphabetic) && time_unit(name).is_ok()
}

/// Splits `text` after its leading letters.
fn split_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_alphabetic()).unwrap_or(text.len()))
}

/// Splits `text` into its leading number and what follows.
fn split_number(text: &str) -> Result<(Fraction, &str), String> {
    let text = text.trim();
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit() || ".eE+-".contains(c));
    let number: f64 = match text[..text.len() - rest.len()].parse() {
        _ if text.is_empty() => return Err("a number is missing".into()),
        _ if text.starts_with('-') => return Err("it cannot be negative".into()),
        _ if rest.starts_with(',') => {
            return Err("a comma could separate thousands or decimals; write 1000 or 1.5".into());
        }
        Ok(number) => number,
        Err(_) => return Err(format!("'{text}' is not a number")),
    };
    // Limit the number's range, so that multiplying it by any unit, such as `TiB`, cannot overflow
    // a `u128`.
    if number != 0.0 && !(1e-18..=1e20).contains(&number) {
        return Err("the number is out of range".into());
    }
    // Convert through decimal text to get an exact fraction. An `f64` prints as the shortest
    // decimal that parses back to it, so 0.1 becomes exactly 1/10.
    let decimal = number.to_string();
    let (whole, places) = decimal.split_once('.').unwrap_or((&decimal, ""));
    let numerator =
        format!("{whole}{places}").parse().expect("these are at most 21 significant digits");
    Ok((Fraction { numerator, denominator: 10u128.pow(places.len() as u32) }, rest.trim_start()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::pace::Pacer;
    use crate::pace::tests::{SECOND, per, seeded};

    #[test]
    fn rates_are_read_as_they_are_documented() {
        use Unit::{Bytes, Records};
        for (spellings, amount, unit, seconds) in [
            ("10|10/s|10/SEC|10 / s| 10/second\r\n|10r/s|10rps|10Hz|600rpm", 10, Records, 1),
            ("0.5/s|.5|1/2s|30/min|5e-1|0.50", 1, Records, 2),
            ("100/min|100/m|100/MIN", 100, Records, 60),
            ("5000/hour|5000/h", 5000, Records, 3600),
            ("1/day|1/24h", 1, Records, 86_400),
            ("5/15s|1/3s|1/3 s", 1, Records, 3),
            ("1/500ms|1/0.5s|1/.5s", 2, Records, 1),
            ("1/1h30m|1/1h 30m", 1, Records, 5400),
            ("1/0.333h|1/19.98min|1/19m 58.8s", 5, Records, 5994),
            ("1e6/s|1E+6", 1_000_000, Records, 1),
            ("1e12|unlimited|Unlimited", 1_000_000_000_000, Records, 1),
            ("1/year", 1, Records, 31_557_600),
            ("960B/s|960B", 960, Bytes, 1),
            ("64kB/s|64KB/s|64kb/s|64 kB", 64_000, Bytes, 1),
            ("1.5MiB/s|1.5mib/s", 3 << 19, Bytes, 1),
            ("1mb/s|1MBps", 1_000_000, Bytes, 1),
            ("1GB/min", 1_000_000_000, Bytes, 60),
            ("10Mbit/s|10Mbps|10 mbps", 1_250_000, Bytes, 1),
            ("1bps", 1, Bytes, 8),
        ] {
            for text in spellings.split('|') {
                assert_eq!(rate(text), Ok(per(amount, unit, SECOND * seconds)), "{text}");
            }
        }
    }

    #[test]
    fn a_rate_with_all_the_digits_of_a_float_is_taken() {
        let time = rate("0.33333333333333331482961625624739").unwrap().time_for(1000);
        assert!(time.abs_diff(SECOND * 3000) < Duration::from_micros(1));
    }

    #[test]
    fn a_bad_rate_is_told_its_cause() {
        for (text, cause) in [
            ("1M", "MB or MiB"),
            ("10k/s", "in digits"),
            ("1Mb/s", "Mbit or MB"),
            ("100/M", "min or month"),
            ("500ms", "1/500ms"),
            ("1,000/s", "comma"),
            ("0.0B/s", "zero"),
            ("-1/s", "negative"),
            ("1/0s", "period is zero"),
            ("1/5", "no unit"),
            ("1/1 5s", "no unit"),
            ("nan", "not a number"),
            ("inf", "not a number"),
            ("1/", "missing"),
            ("1.1e12", "10^12"),
            ("1e999999999999", "out of range"),
            ("1/2years", "year"),
            ("1/18446744073709551615s1000ms", "year"),
            ("1/1.5ns", "nanosecond"),
            ("5 apples/s", "'apples'"),
            ("77mHz", "'mHz'"),
        ] {
            let error = rate(text).expect_err(text);
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn a_quota_keeps_its_own_amount_and_window() {
        let field = |name: &str| Measure::Field(name.parse().unwrap());
        for (text, amount, seconds, measure) in [
            ("100/2min", "100", 120, Measure::Records),
            ("1GB/day", "1000000000", 86_400, Measure::Bytes),
            ("200k/min:.tokens", "200000", 60, field(".tokens")),
            ("1.5M/min:3", "1500000", 60, field("3")),
            ("2.50/day: cost: USD", "2.5", 86_400, field("cost: USD")),
            ("1KiB/s:size", "1024", 1, field("size")),
        ] {
            let rule = quota(text).unwrap();
            assert_eq!(rule.quota.amount.to_string(), amount);
            assert_eq!((rule.quota.window.as_secs(), rule.measure), (seconds, measure));
        }
    }

    #[test]
    fn a_bad_quota_is_told_its_cause() {
        for (text, cause) in [
            ("100", "a window"),
            ("0/s", "at least 1"),
            ("0/s:1", "zero"),
            ("1.5/s", "whole"),
            ("5/0s", "zero"),
            ("5/60", "no unit"),
            ("5/M", "a minute or a month"),
            ("5/2years", "a year"),
            ("5/s:", "a field"),
            ("10,000/min:.tokens", "comma"),
            ("1e30/min:.tokens", "out of range"),
        ] {
            let error = quota(text).expect_err(text);
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn a_capacity_is_a_count_a_size_or_a_time() {
        assert_eq!(capacity("0"), Ok(Capacity::Amount(0, Unit::Records)));
        assert_eq!(capacity("500"), Ok(Capacity::Amount(500, Unit::Records)));
        assert_eq!(capacity("4MiB"), Ok(Capacity::Amount(4 << 20, Unit::Bytes)));
        assert_eq!(capacity("2s"), Ok(Capacity::Time(SECOND * 2)));
        assert_eq!(capacity("5m"), Ok(Capacity::Time(SECOND * 300)));
        assert_eq!(capacity("1m30s"), Ok(Capacity::Time(SECOND * 90)));
        assert!(capacity("1.5").is_err() && capacity("1M").is_err());
    }

    #[test]
    fn a_time_may_have_any_fraction_and_any_length() {
        assert_eq!(duration("0.001day"), Ok(Duration::from_millis(86_400)));
        assert_eq!(duration("1e-3s"), Ok(Duration::from_millis(1)));
        assert_eq!(duration("0.3333333333333333s"), Ok(Duration::from_nanos(333_333_334)));
        assert_eq!(duration("18446744073709551615s1000ms"), Ok(CENTURY));
    }

    #[test]
    fn only_a_number_that_stands_alone_is_seconds() {
        assert_eq!(duration("0"), Ok(Duration::ZERO));
        assert_eq!(duration("2.5"), Ok(Duration::from_millis(2500)));
        assert!(duration("1h30").is_err() && duration("1h5M").is_err());
    }

    fn parses_or_refuses(text: &str) {
        if let Ok(rate) = rate(text) {
            assert!(rate.time_for(1) <= SECOND * 31_557_601, "{text}");
            let most = Pacer::new(rate, MAX_AMOUNT).rate().amount_in(SECOND);
            assert!(most <= 1_000_000_000_001, "{text}");
        }
        assert!(size(text).ok().is_none_or(|size| (1..=MAX_AMOUNT).contains(&size)), "{text}");
        for error in [capacity(text).err(), duration(text).err(), quota(text).err()] {
            assert_ne!(error.as_deref(), Some(""), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, ..seeded() })]

        #[test]
        fn no_text_makes_a_parser_panic(text in any::<String>()) {
            parses_or_refuses(&text);
        }

        #[test]
        fn no_near_miss_makes_a_parser_panic_or_overflow(
            text in "([0-9]{1,25}|[.,e/: -]|e-?[0-9]{1,3}|[kKmMGTİ]i?|B|b|bit|ps|[nµ]?s|h|year|1e20|1.2345678901234567e-18){1,7}",
        ) {
            parses_or_refuses(&text);
        }

        #[test]
        fn a_rate_that_is_shown_reads_back(amount in 1..1_000_000u64, seconds in 1..100u32) {
            let original = per(amount, Unit::Bytes, SECOND * seconds);
            let time = rate(&original.to_string()).unwrap().time_for(amount);
            prop_assert!(time.abs_diff(SECOND * seconds) < Duration::from_micros(1));
        }
    }
}
