//! Tests of the timestamp reader. The local zone is central Europe, and today is 1 June 2027.

use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

use super::*;
use crate::input::{Columns, Framing};
use crate::pace::Time;

fn local_zone() -> TimeZone {
    TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()
}

fn with_format(format: &str) -> TimestampSettings {
    TimestampSettings { field: None, format: Some(format.parse().unwrap()) }
}

fn with_field(field: &str) -> TimestampSettings {
    let field = FieldReader::new(field.parse().unwrap(), &Columns::Blanks).unwrap();
    TimestampSettings { field: Some(field), format: None }
}

fn records(lines: &[impl AsRef<[u8]>]) -> Vec<Segment> {
    let record = |line: &[u8]| [line, b"\n"].concat().into();
    lines.iter().map(|it| Segment::new(record(it.as_ref()), 1, Framing::Lines, Time(0))).collect()
}

/// Returns a reader that has chosen its format from the first 100 `records`.
fn reader(settings: &TimestampSettings, records: &[Segment]) -> Result<TimestampReader> {
    let calendar = Calendar::new(local_zone(), "2027-06-01T12:00:00Z".parse()?);
    let sample: Vec<&Segment> = records.iter().take(100).collect();
    Ok(TimestampReader::from_sample(settings, &sample, false, calendar)?.unwrap())
}

/// Returns the timestamp of each line, in nanoseconds since 1970.
fn read(settings: &TimestampSettings, lines: &[impl AsRef<[u8]>]) -> Result<Vec<Option<i64>>> {
    let records = records(lines);
    let mut reader = reader(settings, &records)?;
    records.iter().map(|record| Ok(reader.read(record)?.map(|time| time.ns))).collect()
}

/// Checks a log. Each line is paired with its time in UTC, or with "" if it has no timestamp.
#[track_caller]
fn check_with(settings: &TimestampSettings, log: &[(&str, &str)]) {
    let lines: Vec<&str> = log.iter().map(|(line, _)| *line).collect();
    let times = read(settings, &lines).unwrap_or_else(|error| panic!("{lines:?}: {error}"));
    for ((line, utc), time) in log.iter().zip(times) {
        let expected = (!utc.is_empty()).then(|| format!("{utc}Z").parse::<Timestamp>().unwrap());
        assert_eq!(
            time.map(|ns| Timestamp::from_nanosecond(ns.into()).unwrap()),
            expected,
            "{line}"
        );
    }
}

#[track_caller]
fn check(log: &[(&str, &str)]) {
    check_with(&TimestampSettings::default(), log);
}

#[track_caller]
fn refusal(settings: &TimestampSettings, lines: &[&str]) -> String {
    read(settings, lines).unwrap_err().to_string()
}

#[test]
fn each_built_in_format_is_read() {
    for case in [
        ("2027-01-02T09:00:07.000001+02:00 host cron[7]: up", "2027-01-02 07:00:07.000001"),
        ("2027/01/02 9:00:07,500 a", "2027-01-02 08:00:07.5"),
        ("2027-01-02 09:00:07:500 a", "2027-01-02 08:00:07.5"),
        ("2027-01-02 09:00:07 PM", "2027-01-02 20:00:07"),
        ("2027-01-02 12:00:07 AM UTC a", "2027-01-02 00:00:07"),
        ("2027-01-02 09:00:07 GMT+5:30 a", "2027-01-02 03:30:07"),
        ("2027-01-02 9:00:07 p.m. a", "2027-01-02 20:00:07"),
        ("2027-01-02 09:00:07 GET /", "2027-01-02 08:00:07"),
        ("\u{feff}2027-01-02 09:00:07 +01 a", "2027-01-02 08:00:07"),
        ("7 2027-01-02T09:00:07-03", "2027-01-02 12:00:07"),
        ("2027-01-02 09:00:07,200,GET", "2027-01-02 08:00:07"),
        ("2027-01-02 09:00:07,7 kg", "2027-01-02 08:00:07"),
        ("2027-01-02 09:00:07,2027-01-03 10:00:00", "2027-01-02 08:00:07"),
        ("Jan 02, 2027 9:00:07\u{202f}PM a", "2027-01-02 20:00:07"),
        ("2016-12-31T23:59:60Z", "2017-01-01 00:00:00"),
        (
            r#"{"a":"12:00:00","t":"2027-01-02T09:00:07.1234567891Z"}"#,
            "2027-01-02 09:00:07.123456789",
        ),
        (
            r#"::1 - - [02/Jan/2027:09:00:07 -0530] "GET /2020-01-01T00:00:00""#,
            "2027-01-02 14:30:07",
        ),
        ("Sat, 02 Jan 2027 09:00:07.500 GMT", "2027-01-02 09:00:07.5"),
        ("02-JAN-2027 09:00:07", "2027-01-02 08:00:07"),
        ("January 2, 2027 9:00:07 PM a", "2027-01-02 20:00:07"),
        ("Jan  2 09:00:07 host sshd[7]: at 2020-01-01 00:00:00", "2027-01-02 08:00:07"),
        ("<13>Mar 12 09:00:07.25 host app: up", "2027-03-12 08:00:07.25"),
        ("[Sun Dec 04 04:47:44.5 2005] a", "2005-12-04 03:47:44.5"),
        ("Sun Dec  4 04:47:44 UTC 2005", "2005-12-04 04:47:44"),
        ("Sun Dec 4 04:47:44 2005 -0700", "2005-12-04 11:47:44"),
        ("0.500012\ta", "1970-01-01 00:00:00.500012"),
        ("1798880400,a", "2027-01-02 09:00:00"),
        ("1798880400000 a", "2027-01-02 09:00:00"),
        ("1798880400000001.5", "2027-01-02 09:00:00.0000015"),
        ("1798880400000000001", "2027-01-02 09:00:00.000000001"),
    ] {
        check(&[case]);
    }
}

#[test]
fn a_stated_format_is_read_with_whatever_else_is_written() {
    for (format, line, utc) in [
        ("%d/%m/%Y %H:%M", "7,1/02/2027 9:00,a", "2027-02-01 08:00:00"),
        ("%m/%d/%Y %H:%M", "01/02/2027 9:00:07.5 PM -0500 a", "2027-01-03 02:00:07.5"),
        ("%D %I:%M %p", "01/02/27 9:00:30 pm", "2027-01-02 20:00:30"),
        ("%y%m%d %H%M%S", "260504 100000 a", "2026-05-04 08:00:00"),
        ("%Y%m%d%H%M%S%3f", "1 20270102090007250", "2027-01-02 08:00:07.25"),
        ("%F %T,%f", "2027-01-02 09:00:07,250,INFO", "2027-01-02 08:00:07.25"),
        ("%FT%T%.f%:z", "2027-01-02T09:00:07+03:00", "2027-01-02 06:00:07"),
        ("%Y.%j %k:%M %Z", "2027.033  9:00 UTC", "2027-02-02 09:00:00"),
        ("%e %B %Y", "on 2 January 2027", "2027-01-01 23:00:00"),
        ("%c", "Sat Jan  2 09:00:07 2027", "2027-01-02 08:00:07"),
        ("%Y年%m月%d日 (%R) 5%%", "2027年1月2日 (09:00) 5%", "2027-01-02 08:00:00"),
        ("audit(%s:", "type=7 msg=audit(1798880400.25:81): a", "2027-01-02 09:00:00.25"),
        ("%d.%m.%Y %R", "31.02.2027 09:00 or 28.02.2027 09:00", "2027-02-28 08:00:00"),
    ] {
        check_with(&with_format(format), &[(line, utc)]);
    }
    for invalid in
        ["", "soon", "%", "%T %", "%Q", "%M:%S", "%Y-%M-%d", "%m %T", "%I:%M", "%R.%f", "%f"]
    {
        assert!(invalid.parse::<TimeFormat>().is_err(), "{invalid}");
    }
}

#[test]
fn only_the_chosen_place_is_read() {
    check(&[
        ("-- Logs begin at Fri 2027-01-01 08:00:00 UTC --", ""),
        ("Jan  2 09:00:00 a", "2027-01-02 08:00:00"),
        ("ValueError: valid until Jan  9 09:00:00", ""),
        ("  42 frames since Jan  2 10:00:00", ""),
        ("Jan  2 09:00:01 b", "2027-01-02 08:00:01"),
    ]);
    check(&[
        ("ERROR 2027-01-02T09:00:00Z a", "2027-01-02 09:00:00"),
        ("  token valid until 2027-01-09T09:00:00Z", ""),
        ("INFO [pool 1] 2027-01-02T18:00:00Z b", "2027-01-02 18:00:00"),
    ]);
    check(&[
        (
            r#"{"msg":"until 2027-01-09T09:00:00Z","time":"2027-01-02T09:00:00Z"}"#,
            "2027-01-02 09:00:00",
        ),
        (r#"{"msg":"b","time":"2027-01-02T09:00:01Z"}"#, "2027-01-02 09:00:01"),
    ]);
    // A clock time in an unknown format starts these lines, so the later date is not their time.
    let klog = ["I0102 09:00:00.000000 until 2027-01-09T09:00:00Z", "I0102 09:00:01.000000 b"];
    assert!(refusal(&TimestampSettings::default(), &klog).contains("'%m%d %H:%M'"));
}

#[test]
fn a_date_in_an_unindented_trace_is_outside_the_timestamps_column() {
    let entry = ("INFO 2027-01-02T09:00:00Z a", "2027-01-02 09:00:00");
    let trace = ("ValueError: expired at 2027-01-09T09:00:00Z", "");
    for entries_before in [1, 100] {
        check(&[vec![entry; entries_before], vec![trace, entry]].concat());
    }
}

#[test]
fn a_padded_level_is_not_an_indent() {
    check(&[
        (" INFO 2027-01-02T09:00:00Z a", "2027-01-02 09:00:00"),
        ("ERROR 2027-01-02T09:00:04Z b", "2027-01-02 09:00:04"),
    ]);
}

#[test]
fn one_dated_header_is_not_the_clock() {
    let hdfs = "081109 203615 148 INFO a";
    for (lines, advice) in [
        (&["Log file created at: 2027/01/02 08:00:00", "I0102 09:00:00.0 a"][..], "'%m%d %H:%M'"),
        (&["2027/01/02 08:00:00 starting", hdfs, hdfs], "'%y%m%d %H%M%S'"),
    ] {
        assert!(refusal(&TimestampSettings::default(), lines).contains(advice), "{lines:?}");
    }
    check(&[("# exported 2027-01-02 08:00:00", ""), ("1798880400 a", "2027-01-02 09:00:00")]);
}

#[test]
fn a_number_that_is_no_unix_time_is_ignored_among_unix_times() {
    check(&[("1798880400 a", "2027-01-02 09:00:00"), ("4155551234 rang", ""), ("500 errors", "")]);
}

#[test]
fn advice_never_leaves_out_a_part_of_the_timestamp() {
    for (line, advice) in [
        ("02 Jan 27 09:00:00 a", "Try --time-format '%d %b %y %H:%M'."),
        ("2027-01-02,09:00:00,a", "Try --time-format %F,%H:%M."),
        ("2027-01-02-15.42.50 a", "Try --time-format %F-%H.%M.%S."),
        ("20270102090000 a", "Try --time-format %Y%m%d%H%M%S."),
        ("7,13/02/2027", "Try --time-format %d/%m/%Y."),
        ("01/02/2027 at 09:00 a", "Give the timestamps' layout"),
        ("[10.30 16:49:06] a", "Give the timestamps' layout"),
    ] {
        let error = refusal(&TimestampSettings::default(), &[line]);
        assert!(error.contains(advice), "{error}");
    }
    let apt = ["Start-Date: 2027-01-02 09:00:00", "Upgrade: a (1:20:30)", "Remove: b (1:20:30)"];
    let error = refusal(&TimestampSettings::default(), &apt);
    assert!(error.contains("Give the timestamps' layout"), "{error}");
}

#[test]
fn pm_is_read_even_if_one_timestamp_is_on_a_24_hour_clock() {
    check(&[
        ("2027-01-02 23:59:00 log opened", "2027-01-02 22:59:00"),
        ("2027-01-02 11:59:58 PM a", "2027-01-02 22:59:58"),
        ("2027-01-02 11:59:59 PM b", "2027-01-02 22:59:59"),
        ("2027-01-03 12:00:01 AM c", "2027-01-02 23:00:01"),
    ]);
}

#[test]
fn text_after_a_blank_counts_only_if_every_timestamp_has_it() {
    check(&[
        ("2027-01-02 09:00:07 -12 degrees", "2027-01-02 08:00:07"),
        ("2027-01-02 09:00:08 PM: suspend", "2027-01-02 08:00:08"),
        ("2027-01-02 09:00:09Z c", "2027-01-02 09:00:09"),
    ]);
    check(&[
        ("Jan  2 09:00:07 2020 bytes", "2027-01-02 08:00:07"),
        ("Jan  2 09:00:08 b", "2027-01-02 08:00:08"),
    ]);
}

#[test]
fn a_z_that_starts_a_word_is_not_a_zone() {
    check(&[
        ("2027-01-02 09:00:07Z a", "2027-01-02 09:00:07"),
        ("2027-01-02 09:00:08Zoe", "2027-01-02 08:00:08"),
    ]);
}

#[test]
fn a_missing_year_or_date_rolls_over() {
    check(&[
        ("Dec 31 23:59:59", "2026-12-31 22:59:59"),
        ("Jan 1 00:00:00", "2026-12-31 23:00:00"),
        ("Dec 31 23:59:58", "2026-12-31 22:59:58"),
        ("Jan 01 00:00:01", "2026-12-31 23:00:01"),
    ]);
    check_with(
        &with_format("%T"),
        &[
            ("23:59:59", "2027-05-31 21:59:59"),
            ("00:00:01", "2027-05-31 22:00:01"),
            ("23:59:58", "2027-05-31 21:59:58"),
            ("17:00:00", "2027-06-01 15:00:00"),
        ],
    );
}

#[test]
fn the_29th_of_february_proves_a_leap_year_in_the_sample_or_later() {
    check(&[
        ("Feb 28 01:00:00", "2024-02-28 00:00:00"),
        ("Feb 29 01:00:00", "2024-02-29 00:00:00"),
    ]);
    let mut lines = vec!["Feb 28 23:59:59"; 100];
    lines.extend(["Feb 29 12:00:00", "Mar  1 00:00:01"]);
    let times = read(&TimestampSettings::default(), &lines).unwrap();
    let since_start = |index: usize| (times[index].unwrap() - times[0].unwrap()) / SECOND;
    assert_eq!([since_start(100), since_start(101)], [43_201, 86_402]);
}

#[test]
fn time_goes_on_when_the_clocks_go_back() {
    check(&[
        ("2026-10-25 02:00:00", "2026-10-25 00:00:00"),
        ("2026-10-25 02:59:59", "2026-10-25 00:59:59"),
        ("2026-10-25 02:00:00", "2026-10-25 01:00:00"),
        ("2026-10-25 02:20:00", "2026-10-25 01:20:00"),
    ]);
    check(&[
        ("2026-10-25 02:10:00 CEST", "2026-10-25 00:10:00"),
        ("2026-10-25 02:40:00 CET", "2026-10-25 01:40:00"),
    ]);
    let new_york = ["2026-11-01 01:59:00 EDT", "2026-11-01 01:00:00 EST"];
    assert!(refusal(&TimestampSettings::default(), &new_york).contains("TZ"));
}

#[test]
fn a_field_holds_a_time_or_nothing() {
    check_with(
        &with_field(".t"),
        &[
            (r#"{"born":"2000-01-01T00:00:00Z","t":1798880400.25}"#, "2027-01-02 09:00:00.25"),
            (r#"{"t":1.7988804005E9}"#, "2027-01-02 09:00:00.5"),
            (r#"{"t":null}"#, ""),
            (r#"{"born":"2000-01-01T00:00:00Z"}"#, ""),
            ("2027-01-02T09:00:00Z is not JSON", ""),
        ],
    );
    check_with(&with_field(".t"), &[(r#"{"t":"2027-01-02 09:00:00,5"}"#, "2027-01-02 08:00:00.5")]);
    for value in ["soon", "2027-01-02", "12,5", "-1", "1e99"] {
        let error = refusal(&with_field("2"), &[&format!("a {value}")]);
        assert!(error.contains(&format!("'{value}'")), "{error}");
    }
}

#[test]
fn a_timestamp_with_blanks_is_read_on_from_its_first_column() {
    for case in [
        ("::1 [02/Jan/2027:09:00:07 -0530] GET", "2027-01-02 14:30:07"),
        ("a 02 Jan 2027 09:00:07 +0200 up", "2027-01-02 07:00:07"),
        ("a Jan  2 09:00:07 up", "2027-01-02 08:00:07"),
    ] {
        check_with(&with_field("2"), &[case]);
    }
    assert!(read(&with_field("2"), &["a b 2027-01-02 09:00:07"]).is_err());
}

#[test]
fn an_unreadable_clock_time_in_the_timestamps_place_is_an_error() {
    for lines in [
        ["Sep 30 23:59:58 a", "Okt  1 00:00:05 b"],
        ["Sep 30 23:59:58 a", "2027-10-01T00:00:05+02:00 b"],
        ["2027-02-28 09:00:00 a", "2027-02-30 09:00:00 b"],
        ["2027-02-28 09:00:00 a", "März  1 09:00:00 b"],
        ["::1 - - [30/Sep/2027:23:59:58 +0200] a", "::1 - - [01/Okt/2027:00:00:05 +0200] b"],
    ] {
        assert!(refusal(&TimestampSettings::default(), &lines).contains("invalid"), "{lines:?}");
    }
    refusal(&with_format("%d/%m/%Y %R"), &["01/12/2027 09:00", "01/13/2027 09:00"]);
}

/// A quadratic search would take hours on these lines.
#[test]
fn a_line_of_a_megabyte_is_searched_in_linear_time() {
    let started = Instant::now();
    for piece in
        ["1", " ", "Jan ", "09:00:", "2027-02-30 09:00:00 and so on, and so on, and so on "]
    {
        let long = format!("x {}", piece.repeat((1 << 20) / piece.len()));
        for settings in [TimestampSettings::default(), with_format("%F %T")] {
            let records = records(&["a 2027-01-02 09:00:00", &long]);
            let mut reader = reader(&settings, &records[..1]).unwrap();
            assert_eq!(reader.read(&records[1]).ok().flatten(), None);
        }
    }
    assert!(started.elapsed() < Duration::from_secs(120));
}

/// Formats for random logs. Each is paired with whether it is read without `--time-format`.
const FORMATS: [(&str, bool); 16] = [
    ("%FT%T%.6f%:z", true),
    ("%F %T,%3f", true),
    ("%F %T:%3f %Z", true),
    ("%Y/%m/%d %-I:%M:%S %p", true),
    ("[%d/%b/%Y:%T %z]", true),
    ("%d %b %Y %T%.3f", true),
    ("%d-%b-%Y %T", true),
    ("[%a %b %d %T%.6f %Y]", true),
    ("%b %e %T", true),
    ("%d/%m/%Y %T", false),
    ("%m/%d/%Y %I:%M:%S %p", false),
    ("%d.%m.%y %T", false),
    ("%y%m%d %H%M%S", false),
    ("I%m%d %T%.6f", false),
    ("%m-%d %T%.3f", false),
    ("%Y%m%d-%T", false),
];

/// Returns the lines of a random log in `format`, and the timestamp of each line.
fn random_log(random: &mut Rng, format: &str) -> (Vec<String>, Vec<Option<i64>>) {
    let zone = match format.ends_with(['z']) || format.contains("%z") {
        true => TimeZone::fixed(Offset::from_seconds(random.i32(-48..=56) * 900).unwrap()),
        false => local_zone(),
    };
    let unit_ns = if format.contains("f") { 1_000_000 } else { SECOND };
    let prefix = random.usize(..4);
    let max_step_s = random.choice([2, 100, 20_000]).unwrap();
    // The log starts between November 2026 and March 2027, so it may cross a year or a clock change.
    let mut ns = random.i64(1_793_500_000..1_806_200_000) * SECOND;
    let (mut lines, mut times) = (Vec::new(), Vec::new());
    for number in 0..random.usize(5..200) {
        ns += random.i64(0..max_step_s * SECOND / unit_ns) * unit_ns;
        let written = |ns: i64, format: &str| {
            let time = Timestamp::from_nanosecond(ns.into()).unwrap();
            time.to_zoned_datetime(zone.clone()).strftime(format).to_string()
        };
        let stray = written(ns + random.i64(-99..99) * 86_400 * SECOND, "%FT%TZ");
        let before = ["", &format!("{number},"), "4711 ", "10.0.0.7 - - "][prefix].to_owned();
        let after = match random.usize(..10) {
            0 if number > 3 => format!("valid until {stray}"),
            1 => format!("{} bytes", random.u32(..3000)),
            _ => "ok".into(),
        };
        lines.push(format!("{before}{} {after}", written(ns, format)));
        times.push(Some(ns));
        let traces =
            ["  at f (a.js:10:20)".into(), format!("\tsince {stray}"), "Traceback:".into()];
        for trace in traces.into_iter().filter(|_| number > 3 && random.usize(..10) == 0) {
            lines.push(trace);
            times.push(None);
        }
    }
    (lines, times)
}

/// Returns the number of random cases to run, which `STRESS_RUNS` overrides.
fn runs(default: u64) -> u64 {
    std::env::var("STRESS_RUNS").map_or(default, |runs| runs.parse().unwrap())
}

#[test]
fn random_logs_are_read_exactly_or_refused() {
    for seed in 0..runs(FORMATS.len() as u64 * 2) {
        let (format, is_built_in) = FORMATS[seed as usize % FORMATS.len()];
        let (lines, times) = random_log(&mut Rng::with_seed(seed), format);
        let context = format!("seed {seed}:\n{}", lines.join("\n"));
        match read(&TimestampSettings::default(), &lines) {
            Ok(read) => assert_eq!(read, times, "{context}"),
            Err(error) => assert!(!is_built_in, "{error}: {context}"),
        }
        if !is_built_in {
            assert_eq!(read(&with_format(format), &lines).unwrap(), times, "{context}");
        }
    }
}

/// Replaces, inserts or removes a few bytes of `text`.
fn mutate(random: &mut Rng, text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    for _ in 0..random.usize(..3) {
        let start = random.usize(..=bytes.len());
        let end = (start + random.usize(..2)).min(bytes.len());
        let byte = random.choice(*b"00112299:.,-+/ %%TZPfsjeE[(\\\xff\0").unwrap();
        bytes.splice(start..end, vec![byte; random.choice([0, 1, 1, 1, 2, 30]).unwrap()]);
    }
    bytes
}

/// Besides looking for panics, this checks that reusing the previous minute changes no result.
#[test]
fn mutated_logs_and_formats_are_handled() {
    for seed in 0..runs(24) {
        let random = &mut Rng::with_seed(seed);
        let format = random
            .choice(
                FORMATS.map(|it| it.0).iter().chain(&["%s", "%s%.3f"]).copied().collect::<Vec<_>>(),
            )
            .unwrap();
        let mut settings =
            if seed % 4 == 0 { with_field("1") } else { TimestampSettings::default() };
        if seed % 3 > 0 {
            let mutated = String::from_utf8_lossy(&mutate(random, format)).parse();
            settings.format = mutated.or(format.parse()).ok();
        }
        let lines = random_log(random, format).0;
        let mutated: Vec<Vec<u8>> =
            lines.iter().flat_map(|it| [it; 5]).map(|it| mutate(random, it)).collect();
        let records = records(&mutated);
        let Ok(mut cached) = reader(&settings, &records) else { continue };
        let mut uncached = reader(&settings, &records).unwrap();
        for (record, line) in records.iter().zip(&mutated) {
            uncached.previous = None;
            let (one, other) = (cached.read(record).ok(), uncached.read(record).ok());
            assert_eq!(one, other, "seed {seed}: {}", line.escape_ascii());
        }
    }
}
