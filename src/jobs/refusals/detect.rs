//! Tells a server's refusal from other failures, by a try's exit status and stderr.
//!
//! A *sign* of a refusal is an HTTP status such as 429, a phrase such as "rate limit", or a
//! Retry-After header. A sign counts only in the error message itself, and not in a URL, a stack
//! trace, or a quotation of the job's record.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use memchr::memmem;
use regex::bytes::Regex;

use crate::sys::Status;

/// The exit status by which a job says that it was refused: `EX_TEMPFAIL` of sysexits.h.
const TEMPORARY_FAILURE: Status = Status::Exited(75);
/// A Retry-After of at least this many seconds (31 years) is a Unix time, and not a wait.
const EARLIEST_UNIX_TIME: Duration = Duration::from_secs(1_000_000_000);

/// Matches HTTP statuses and the phrases that report a refusal, each in a named group.
///
/// The alternatives without a name match text that must be skipped, such as URLs. Matches cannot
/// overlap, so a status or a phrase inside skipped text is never found.
static SIGNS: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r#"(?xim-u)
    \b HTTP / [\d.]+ \x20 (?<status_line> \d{3} ) \b

    | \w+ :// [^\s"'<>]*                                     # a URL
    | [\w.~%-]* / [\w.~%/?=&-]*                              # a path
    | [\w-]+ (?-i: \. [a-z][a-z0-9]* )+ \b                   # a file or a host
    | \b x-[\w-]*rate-?limit [\w-]*                          # the name of a header
    | [\w-]* rate-?limit [\w-]* - (limit|remaining|reset|policy|observed) [\w-]*
    | \b rate-?limit (-[\w-]+)? [\\"']* (:|=>)

    | \b ( http | error | err | status | response | returned | occurred | \w*code
            | \w* (http|api|client|server|status|response|overloaded) \w* (error|exception)
            | ServiceUnavailable
        ) [\x20\t:="'(\[]{1,4} (?<status_after_label> [45]\d\d ) ([^\w-]|$)
    | \b (?<status_before_reason> [45]\d\d ) [\x20:]+
        ( (client|server) \x20 error | error \x20 responses | service | overloaded | too \x20 many )
    | ^ (?<status_alone> [45]\d\d ) \r? $

    | (?<phrase>
        too [\x20_-]? many [\x20_-]? requests | throttl | overloaded_error
        | (\b|_) rate [\x20_-]? limit | (\b|_) rate [\x20_-]* exceeded
        | (?-i: RateLimit | RateExceeded ) | resource [\x20_-]* exhausted
        | \( (SlowDown|RequestLimitExceeded|ProvisionedThroughputExceededException|ServiceUnavailable) \)
    )
"#,
    )
});

/// The groups of [`SIGNS`] that capture the three digits of an HTTP status.
const STATUS_GROUPS: [&str; 4] =
    ["status_line", "status_after_label", "status_before_reason", "status_alone"];

/// Matches the frames and source lines of a stack trace. They are removed before the search,
/// because a function may be named `throttle` even though the error is unrelated.
static TRACE: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r#"(?xm-u)
    ^ [\x20|]* File \x20 ".*", \x20 line \x20 \d+ .*         # Python: a frame, and its source
        ( \n ( \x20+ [^\x20|\n] | \x20* \| \x20{5} ) .* )*
    | ^ .* \n [\x20\t]* [~^]* \^ [~^]* \r? $                 # Node: source with a caret under it
    | ^ [\x20\t]+ at \x20 .*                                 # Node, Java, .NET
    | :in \x20 [`'] [^'\n]* '                                # Ruby
    | ^ .* \n \t .* \.go: \d+ .*                             # Go
    | ^ \x20+ \d+ : \x20 \S+ :: \S+ $                        # Rust
    | ^ \# \d+ \x20 .* \( \d+ \) : \x20 .*                   # PHP
"#,
    )
});

/// Matches a word that gives a log line's severity. The group `mild` captures those below an error.
static SEVERITY: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"(?xi-u)
    \b ( (?<mild> \w*warning | warn | notice | info | debug ) | \w*error | \w*exception | fatal ) \b
",
    )
});

static RETRY_AFTER: LazyLock<Regex> =
    LazyLock::new(|| compile(r#"(?i-u)\bretry-after["']?:[ \t"']*([^\r\n"']*)"#));

/// Matches errors that no retry can mend: an exhausted account, or a request that is too large.
///
/// OpenAI and Gemini both say "exceeded your current quota", but only OpenAI's error is permanent.
/// The text after that sentence tells the two apart.
static FINAL_FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    compile(concat!(
        r"(?im-u)insufficient_quota|credit balance is too low|request[ _]too[ _]large",
        r"|exceeded your current quota.*billing details\.(\r?$|.*read the docs)",
    ))
});

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are valid")
}

/// Recognises final failures, which are not retried because another try would fail too.
#[derive(Debug, Default)]
pub struct NoRetry {
    /// The pattern given with `--no-retry`, which replaces [`FINAL_FAILURE`].
    pub custom: Option<Regex>,
}

impl NoRetry {
    pub fn is_final(&self, stderr: &[u8]) -> bool {
        match &self.custom {
            Some(pattern) => pattern.is_match(stderr),
            None => FINAL_FAILURE.is_match(&without_traces(stderr)),
        }
    }
}

#[derive(Debug, Default)]
pub struct RefusalDetector {
    /// The pattern given with `--refused`, which replaces the default signs in stderr.
    pub custom: Option<Regex>,
}

impl RefusalDetector {
    /// Returns whether the try of `record` that failed with `status` was refused.
    pub fn is_refusal(&self, status: Status, stderr: &[u8], record: &[u8]) -> bool {
        if status == TEMPORARY_FAILURE {
            true
        } else if let Some(pattern) = &self.custom {
            pattern.is_match(stderr)
        } else {
            let messages = without_traces(stderr);
            let signs = find_signs(&messages, record);
            // Some servers send a Retry-After with every error, even a 404.
            let retry_after_counts = signs.statuses.last().is_none_or(|&status| status == 403);
            signs.has_phrase
                || signs.statuses.iter().any(|status| [429, 503, 529].contains(status))
                || (retry_after_counts && last_retry_after(&messages, record).is_some())
        }
    }
}

/// Returns the wait that the last Retry-After in `stderr` asks for, unless it is already over.
pub fn retry_after(stderr: &[u8], now: SystemTime) -> Option<Duration> {
    match last_retry_after(&without_traces(stderr), b"")? {
        RetryAfter::Wait(wait) => Some(wait),
        RetryAfter::Until(time) => time.duration_since(now).ok(),
    }
}

fn without_traces(stderr: &[u8]) -> Cow<'_, [u8]> {
    TRACE.replace_all(stderr, b"")
}

#[derive(PartialEq)]
enum RetryAfter {
    Wait(Duration),
    Until(SystemTime),
}

/// Returns the last Retry-After in `messages`, unless it is a quotation from `record`.
fn last_retry_after(messages: &[u8], record: &[u8]) -> Option<RetryAfter> {
    let last = parse_retry_after(&RETRY_AFTER.captures_iter(messages).last()?[1])?;
    let mut in_record =
        RETRY_AFTER.captures_iter(record).filter_map(|it| parse_retry_after(&it[1]));
    in_record.all(|quoted| quoted != last).then_some(last)
}

fn parse_retry_after(value: &[u8]) -> Option<RetryAfter> {
    let value = str::from_utf8(value).ok()?.trim();
    if let Ok(date) = httpdate::parse_http_date(value) {
        return Some(RetryAfter::Until(date));
    }
    let seconds = value.split([' ', ',', '}']).next()?.parse().ok()?;
    let seconds = Duration::try_from_secs_f64(seconds).ok()?;
    if seconds < EARLIEST_UNIX_TIME {
        Some(RetryAfter::Wait(seconds))
    } else {
        SystemTime::UNIX_EPOCH.checked_add(seconds).map(RetryAfter::Until)
    }
}

/// The HTTP statuses and phrases that were found in a try's stderr.
#[derive(Default)]
struct Signs {
    /// All HTTP statuses in order of appearance, including those that are not refusals.
    statuses: Vec<u16>,
    has_phrase: bool,
}

/// Searches `messages` for statuses and phrases, skipping any that also occur in `record`.
///
/// A phrase in a warning, such as "close to the rate limit", counts only if no error follows the
/// warning. Otherwise that error is why the try failed.
fn find_signs(messages: &[u8], record: &[u8]) -> Signs {
    let mut signs = Signs::default();
    let mut warning_has_phrase = false;
    for line in messages.split(|&byte| byte == b'\n') {
        let warning = SEVERITY.captures(line).and_then(|severity| severity.name("mild"));
        let starts_message = line.first().is_some_and(|first| !first.is_ascii_whitespace());
        if starts_message && warning.is_none() {
            warning_has_phrase = false;
        }
        for found in SIGNS.captures_iter(line) {
            if memmem::find(record, found[0].trim_ascii()).is_some() {
                continue;
            }
            if let Some(digits) = STATUS_GROUPS.iter().find_map(|group| found.name(group)) {
                signs.statuses.extend(String::from_utf8_lossy(digits.as_bytes()).parse::<u16>());
            } else if let Some(phrase) = found.name("phrase") {
                if warning.is_some_and(|warning| warning.start() <= phrase.start()) {
                    warning_has_phrase = true;
                } else {
                    signs.has_phrase = true;
                }
            }
        }
    }
    signs.has_phrase |= warning_has_phrase;
    signs
}

#[cfg(test)]
mod tests {
    use super::*;

    const FAILED: Status = Status::Exited(1);

    #[test]
    fn reports_of_common_clients_are_refusals() {
        for stderr in [
            "curl: (22) The requested URL returned error: 429\n",
            "curl: (22) The requested URL returned error: 503",
            "2031-01-02 10:00:00 ERROR 429: (no description).\n",
            "http: warning: HTTP 503 Service Unavailable",
            "gh: API rate limit exceeded for user ID 1. (HTTP 403)",
            "gh: HTTP 429",
            "An error occurred (ThrottlingException) when calling the Query operation",
            "An error occurred (TooManyRequestsException) when calling the Invoke operation",
            "An error occurred (SlowDown) when calling the PutObject operation",
            "An error occurred (RequestLimitExceeded) when calling the RunInstances operation",
            "An error occurred (503) when calling the HeadObject operation",
            "HTTPError: 503 Server Error: for url: https://api.example/1",
            "openai.RateLimitError: slow down",
            "botocore.errorfactory.ThrottlingException: no",
            r#"{"url":"https://api.example/1","status_code":429}"#,
            r#"{"type":"rate_limit_error"}"#,
            "< HTTP/2 429 \r\n",
            "429\n",
            "curl: (22) The requested URL returned error: 529",
            "curl: (22) The requested URL returned error: 403\nRetry-After: 1\n",
            "HTTPError: 429 Client Error:  for url: http://host/a",
            "urllib.error.HTTPError: HTTP Error 529: ",
            "RetryError: (Caused by ResponseError('too many 429 error responses'))",
            "google.api_core.exceptions.ResourceExhausted: 429 Resource has been exhausted",
            "anthropic.OverloadedError: 529 Overloaded (type: overloaded_error)",
            "anthropic.InternalServerError: 503 {}",
            "openai.InternalServerError: Error code: 503",
            "RESOURCE_EXHAUSTED: Quota exceeded",
            "rpc error: code = ResourceExhausted desc = try later",
            "Rate exceeded for stream orders",
            "ShardRateExceeded",
        ] {
            assert!(is_refusal(stderr), "{stderr}");
        }
    }

    #[test]
    fn urls_ids_headers_and_the_record_itself_are_not_reports() {
        let detector = RefusalDetector::default();
        for stderr in [
            "curl: (22) The requested URL returned error: 404",
            "GET https://api.example/status/429?error=503 failed",
            "https://docs.example/rate-limit: ERROR 404: Not Found.",
            "cannot open docs/throttling or throttle.html",
            "curl: (6) Could not resolve host: ratelimit.example",
            "user 429 not found, id=429, order-503, line 429: error 4290, error: 429-7",
            "Length: 503 [text/html]",
            "< HTTP/2 404\n< x-ratelimit-remaining: 4999\n< RateLimit-Reset: 5\n",
            "an inaccurate limit",
            "KeyError: 429",
            "bitrate exceeded",
            "Error 404 {'ratelimit-limit': '100', 'ratelimit': 'a;r=1'}",
            "Error 404 [('RateLimit-Remaining', '9'), ('acme-ratelimit-tokens-reset', '1')]",
            "curl: (22) The requested URL returned error: 404\nRetry-After: \n",
        ] {
            assert!(!is_refusal(stderr), "{stderr}");
        }
        assert!(!detector.is_refusal(FAILED, b"no part 'throttle body'", b"throttle body"));
        assert!(!detector.is_refusal(FAILED, b"429\n", b"429"));
        assert!(detector.is_refusal(FAILED, b"returned error: 429\n", b"429"));
    }

    #[test]
    fn a_retry_after_does_not_count_beside_another_status_or_in_the_record() {
        for status in ["returned error: 404", "< HTTP/1.1 404 Not Found", "HTTP 500", "HTTP/2 200"]
        {
            assert!(!is_refusal(&format!("{status}\nRetry-After: 5\n")), "{status}");
        }
        assert!(is_refusal("Retry-After: 5\n"));
        assert!(is_refusal("< HTTP/2 301\n< HTTP/2 403\n< retry-after: 5\n"));
        let (detector, record) = (RefusalDetector::default(), b"Retry-After: 900000");
        assert!(!detector.is_refusal(FAILED, b"cat: 'Retry-After: 900000': No such file", record));
        assert!(detector.is_refusal(FAILED, b"Retry-After: 2", record));
    }

    fn is_refusal(stderr: &str) -> bool {
        RefusalDetector::default().is_refusal(FAILED, stderr.as_bytes(), b"7")
    }

    #[test]
    fn in_a_trace_only_the_message_counts() {
        for trace in [
            "File \"a.py\", line 9, in rate_limited_get\nMESSAGE",
            "  File \"a.py\", line 9, in f\n    throttle(status=429, h='Retry-After: 5')\nMESSAGE\n",
            "    |   File \"a.py\", line 9, in f\n    |     throttle()\n    | MESSAGE\n",
            "/a.js:3\n  throttle(x);\n  ^\n\nMESSAGE\n    at rateLimitedGet (/a.js:3:3)\n",
            "MESSAGE\n\tat app.RateLimiter.get(RateLimiter.java:9)\n",
            "a.rb:2:in 'throttled': MESSAGE\n\tfrom a.rb:5:in `rate_limited_get'\n",
            "panic: MESSAGE\n\ngoroutine 1:\nmain.(*RateLimiter).Get(0x1)\n\t/a/main.go:9 +0x1d\n",
            "MESSAGE\nstack backtrace:\n   3: app::throttled_get\n",
            "MESSAGE\nStack trace:\n#0 /a.php(3): throttle()\n",
        ] {
            assert!(!is_refusal(&trace.replace("MESSAGE", "KeyError: 2")), "{trace}");
            assert!(is_refusal(&trace.replace("MESSAGE", "Error: rate limit hit")), "{trace}");
        }
    }

    #[test]
    fn words_in_a_warning_count_unless_another_error_follows() {
        for warning in [
            "warning: close to the rate limit\n",
            "2031-01-02 10:00:00,123 INFO throttling to 5/s\n",
            "a.py:3: RateLimitWarning: 9 left\n  check()\n",
        ] {
            assert!(is_refusal(warning), "{warning}");
            assert!(!is_refusal(&format!("{warning}no such user\n")), "{warning}");
        }
        assert!(is_refusal("Error: info lookup was throttled\ngiving up\n"));
        assert!(is_refusal("rate limit exceeded, more info below\nsee the manual\n"));
        assert!(is_refusal("http: warning: HTTP 429 Too Many Requests\njq: error: no input\n"));
    }

    #[test]
    fn an_exhausted_account_and_a_request_that_is_too_large_are_final() {
        let is_final = |stderr: &str| NoRetry::default().is_final(stderr.as_bytes());
        let custom = NoRetry { custom: Some(compile("banned")) };
        let no_quota = "Error code: 429 - You exceeded your current quota, please check your plan \
            and billing details.";
        for stderr in [
            "Error code: 429 - Request too large: limit 300, requested 450",
            r#"HTTP 429 {"code": "insufficient_quota"}"#,
            no_quota,
            &format!("{no_quota} For more information on this error, read the docs: x"),
        ] {
            assert!(is_final(stderr) && !custom.is_final(stderr.as_bytes()), "{stderr}");
        }
        assert!(custom.is_final(b"HTTP 429: banned"));
        assert!(!is_final(&format!("{no_quota} For more information on this error, head to: x")));
        assert!(!is_final(
            "  File \"a.py\", line 9\n    get(or_die='insufficient_quota')\nHTTP 429"
        ));
    }

    #[test]
    fn a_unix_time_that_has_passed_is_a_refusal_with_no_wait() {
        let stderr = "Retry-After: 1000000000";
        assert!(is_refusal(stderr));
        assert_eq!(retry_after(stderr.as_bytes(), SystemTime::now()), None);
    }

    #[test]
    fn a_custom_pattern_replaces_the_default_but_not_exit_status_75() {
        let detector = RefusalDetector { custom: Some(compile("busy")) };
        assert!(detector.is_refusal(FAILED, b"too busy", b"busy"));
        assert!(!detector.is_refusal(FAILED, b"HTTP 429", b""));
        assert!(detector.is_refusal(Status::Exited(75), b"", b""));
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = httpdate::parse_http_date("Sun, 06 Nov 1994 08:49:37 GMT").unwrap();
        for (stderr, seconds) in [
            ("Retry-After: 30\r\n", Some(30.0)),
            ("< retry-after: 1\n< retry-after: 2.5\n", Some(2.5)),
            ("{'Retry-After': '7', 'Age': '0'}", Some(7.0)),
            ("  Retry-After: Sun, 06 Nov 1994 08:51:37 GMT\n", Some(120.0)),
            ("Retry-After: Sun, 06 Nov 1994 08:00:00 GMT", None),
            ("Retry-After: 999999999", Some(999_999_999.0)),
            ("Retry-After: 1000000000", Some(1e9 - 784_111_777.0)),
            ("Retry-After: \n5", None),
            ("Retry-After: -1", None),
            ("Retry-After: inf", None),
        ] {
            let wait = retry_after(stderr.as_bytes(), now);
            assert_eq!(wait.map(|wait| wait.as_secs_f64()), seconds, "{stderr}");
        }
    }
}
