//! Replays a short log in the format of each of many programs. Every log must be read correctly,
//! either with no option or after following the advice in the refusal.

use predicates::str::contains;

use crate::harness::*;

const DRY_RUN: &str = "unlimited --replay --dry-run -t";

/// Logs that need no option. `@` starts a strftime format, which ends at the next `@`.
const AUTOMATIC: [(&str, &str); 23] = [
    ("nginx access", r#"10.0.0.7 - - [@%d/%b/%Y:%T %z@] "GET /a HTTP/1.1" 200 612 "-" "curl/8.5""#),
    ("nginx error", "@%Y/%m/%d %T@ [error] 29#29: *1 open() \"/srv/a\" failed (2: No such file)"),
    ("Apache access", r#"www.example:80 ::1 - ann [@%d/%b/%Y:%T %z@] "GET / HTTP/1.1" 304 -"#),
    ("Apache error", "[@%a %b %d %T%.6f %Y@] [core:error] [pid 812:tid 14] [client ::1:5120] no"),
    ("syslog, journalctl", "@%b %e %T@ web1 sshd[812]: Accepted publickey for ann"),
    ("syslog, RFC 5424", "<34>1 @%FT%T%.3fZ@ web1 su - ID47 - failed"),
    ("journalctl -o short-iso", "@%FT%T%z@ web1 systemd[1]: Started cron.service."),
    ("Python logging", "@%F %T,%3f@ - shop - ERROR - no\nTraceback (most recent call last):"),
    ("log4j", "@%F %T,%3f@ [main] WARN  com.example.Shop - slow\n\tat com.example.Shop.run"),
    ("log4j DATE", "@%d %b %Y %T,%3f@ INFO Shop - up"),
    ("Go log", "@%Y/%m/%d %T@ listening on :8080"),
    ("Go slog", r#"time=@%FT%T%.3f%:z@ level=INFO msg="up""#),
    ("zap console", "@%FT%T%.3f%z@\tINFO\tshop/main.go:21\tup\t{\"port\": 80}"),
    ("Docker", r#"{"log":"up\n","stream":"stdout","time":"@%FT%T%.9fZ@"}"#),
    ("CRI", "@%FT%T%.9fZ@ stdout F up"),
    ("PostgreSQL", "@%F %T%.3f %Z@ [71] LOG:  checkpoint starting: time"),
    ("MariaDB", "@%F %k:%M:%S@ 0 [Note] InnoDB: Buffer pool(s) load completed at 270201  9:00:00"),
    ("Redis", "71:M @%d %b %Y %T%.3f@ * Ready to accept connections tcp"),
    ("Tomcat", "@%d-%b-%Y %T%.3f@ INFO [main] org.apache.catalina.startup.Catalina.start up"),
    ("Tomcat 7", "@%b %d, %Y %-I:%M:%S %p@ org.apache.catalina.startup.Catalina start\nINFO: up"),
    ("IIS", "@%F %T@ 10.0.0.7 GET /a - 80 - ::1 200 0 0 15\n#Date: 2027-01-01 00:00:00"),
    ("dpkg", "@%F %T@ status installed libc6:amd64 2.36-9"),
    ("strace -ttt", "@%s%.6f@ close(3) = 0"),
];

/// Logs that are refused, each with the option that the refusal advises.
const ADVISED: [(&str, &str, &str); 15] = [
    (
        "journalctl -o json",
        r#"{"__REALTIME_TIMESTAMP":"@%s%6f@","MESSAGE":"up"}"#,
        "--time-field .__REALTIME_TIMESTAMP",
    ),
    ("zap JSON", r#"{"level":"info","ts":@%s%.6f@,"msg":"up"}"#, "--time-field .ts"),
    ("klog", "I@%m%d %T%.6f@       1 main.go:21] up", "--time-format '%m%d %H:%M'"),
    ("logcat", "@%m-%d %T%.3f@  1702  2395 D Shop: up", "--time-format '%m-%d %H:%M'"),
    ("strace -tt", "@%T%.6f@ close(3) = 0", "--time-format %H:%M"),
    ("strace -f -tt", "4711 @%T%.6f@ close(3) = 0", "--time-format %H:%M"),
    ("log4j default", "@%T%.3f@ [main] ERROR Shop - no", "--time-format %H:%M"),
    ("old MariaDB", "@%y%m%d %k:%M:%S@ [Note] up", "--time-format '%y%m%d %H:%M'"),
    ("Spark", "@%y/%m/%d %T@ INFO Executor: up", "--time-format '%y/%m/%d %H:%M'"),
    ("Gin", "[GIN] @%Y/%m/%d - %T@ | 200 |", "--time-format '%Y/%m/%d - %H:%M'"),
    ("glog", "I@%Y%m%d %T%.6f@ 71 main.cc:21] up", "--time-format '%Y%m%d %H:%M'"),
    ("HDFS", "@%y%m%d %H%M%S@ 148 INFO dfs.DataNode: up", "--time-format '%y%m%d %H%M%S'"),
    ("US CSV", "7,@%-m/%-d/%Y %-I:%M:%S %p@,9.50", "--time-format '%m/%d/%Y %H:%M'"),
    ("British CSV", "7,@%d/%m/%Y %T@,9.50", "--time-format '%d/%m/%Y %H:%M'"),
    ("German CSV", "7;@%d.%m.%Y %T@;9,50", "--time-format '%d.%m.%Y %H:%M'"),
];

/// The seconds after the first record at which each record of a log is written. The logs start at
/// 11:59:58 on 1 February, so they cross noon and midnight.
const OFFSETS: [i64; 4] = [0, 3, 43_203, 80_000];

fn log_of(template: &str) -> String {
    let [before, format, after] = template.split('@').collect::<Vec<_>>()[..] else { panic!() };
    let record = |offset: i64| {
        let time = jiff::Timestamp::new(1_801_483_198 + offset, 250_000_000).unwrap();
        let time = time.to_zoned_datetime(jiff::tz::TimeZone::UTC);
        format!("{before}{}{after}\n", time.strftime(format))
    };
    OFFSETS.map(record).concat()
}

/// Replays `log` in the zone UTC, and returns the distinct arrival times in seconds.
fn arrivals(options: &str, log: &str) -> Vec<f64> {
    let sandbox = Sandbox::new();
    let run = sandbox.write("log", log).script(&format!("TZ=UTC0 leaky {DRY_RUN} {options} log"));
    let output = stdout(&run.success());
    let mut times: Vec<f64> =
        output.lines().map(|line| line.split('\t').next().unwrap().parse().unwrap()).collect();
    times.dedup();
    times
}

#[test]
fn unambiguous_logs_need_no_option() {
    for (program, template) in AUTOMATIC {
        assert_eq!(arrivals("", &log_of(template)), OFFSETS.map(|it| it as f64), "{program}");
    }
}

#[test]
fn other_logs_are_refused_with_advice_that_works() {
    for (program, template, option) in ADVISED {
        let log = log_of(template);
        let message = stderr(&leaky(DRY_RUN, &*log).code(1).stdout(""));
        let advice = if option.starts_with("--time-field") { "--time-field" } else { option };
        assert!(message.contains(advice), "{program}: {message}");
        assert_eq!(arrivals(option, &log), OFFSETS.map(|it| it as f64), "{program}");
    }
}

#[test]
fn an_ambiguous_date_is_offered_in_both_readings() {
    let log = "id,when\n1,01/02/2027 09:00\n2,01/02/2027 09:30\n";
    let both = "--time-format '%d/%m/%Y %H:%M' or --time-format '%m/%d/%Y %H:%M'";
    leaky(&format!("{DRY_RUN} --csv"), log).code(1).stdout("").stderr(contains(both));
    for field in ["", "--time-field when"] {
        let options = format!("--csv --time-format '%d/%m/%Y %H:%M' {field}");
        assert_eq!(arrivals(&options, log), [0.0, 1800.0]);
    }
}

#[test]
fn every_part_of_a_timestamp_counts() {
    for (log, expected) in [
        ("2026-05-04 11:59:59 PM a\n2026-05-05 12:00:01 AM b\n", 2.0),
        ("2026-05-04 23:59:58 a\n2026-05-05  0:00:01 b\n", 3.0),
        ("2026-05-04 10:00:00:100 a\n2026-05-04 10:00:00:900 b\n", 0.8),
        ("2026-03-29 01:59:59 +01 a\n2026-03-29 03:00:01 +02 b\n", 2.0),
        ("2026-03-29 01:59:59 GMT+1 a\n2026-03-29 03:00:01 GMT+2 b\n", 2.0),
        ("Feb 28 23:59:59 a\nFeb 29 12:00:00 b\n", 43_201.0),
    ] {
        assert_eq!(arrivals("", log), [0.0, expected], "{log}");
    }
    let run = leaky("unlimited --replay --dry-run -t=iso", "[Sun Dec 04 14:47:44 2005] a\n");
    assert!(stdout(&run).starts_with("2005-12-0"));
}

#[test]
fn zone_names_need_the_right_local_zone() {
    let sandbox = Sandbox::new();
    sandbox.write("log", "2026-03-29 01:59:59 CET a\n2026-03-29 03:00:01 CEST b\n");
    let run = |zone: &str| sandbox.script(&format!("TZ={zone} leaky {DRY_RUN} log"));
    run("UTC0").code(1).stderr(contains("Set TZ"));
    run("CET-1CEST,M3.5.0,M10.5.0/3").success().stdout(contains("\n2.000000\t"));
}

#[test]
fn one_date_in_a_message_is_not_the_clock() {
    for line in ["I0102 09:00:00.000000 a\n", "{\"ts\":1798880400}\n"] {
        let log = format!("{} until 2027-01-09T09:00:00Z\n{}", line.trim(), line.repeat(299));
        leaky(DRY_RUN, log).code(1).stdout("").stderr(contains("--time-format"));
    }
}

#[test]
fn a_format_that_is_invalid_or_does_not_fit_is_shown() {
    let run = |format: &str| leaky(&format!("{DRY_RUN} --time-format '{format}'"), "9.30 up\n");
    run("%H.%J").code(2).stderr(contains("'%H.%J'")).stderr(contains("'%J'"));
    run("%H:%M").code(1).stdout("").stderr(contains("'%H:%M'")).stderr(contains("'9.30 up'"));
    run("%H.%M").success();
    leaky("9/s --time-format %T", "").code(2).stderr(contains("--replay"));
}
