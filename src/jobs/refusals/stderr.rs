//! Searches the stderr of a failed try for signs of a refusal, or of a final failure.
//!
//! A *sign* of a refusal is an HTTP status such as 429, a phrase such as "rate limit", or a
//! Retry-After header. A sign counts only in the error message itself, and not in a URL, a stack
//! trace, or a quotation of the job's record.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use memchr::memmem;
use regex::bytes::Regex;

use super::headers::{UNAVAILABLE, parse_wait};

/// Finds HTTP statuses, and phrases such as "rate limit", in a job's stderr. Each is captured by a
/// named group.
///
/// The 429 in `/items/429` must not be taken for an HTTP status. The regex therefore also matches
/// whole URLs, paths and header names, but captures nothing in them. Matches cannot overlap, so the
/// search skips that text.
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
        too [\x20_-]? many [\x20_-]? requests | throttl
        | (\b|_) rate [\x20_-]? limit | (\b|_) rate [\x20_-]* exceeded
        | (?-i: RateLimit | RateExceeded ) | resource [\x20_-]* exhausted
        | \( (SlowDown|RequestLimitExceeded|ProvisionedThroughputExceededException) \)
    )
    | (?<overload_phrase> overloaded_error | \(ServiceUnavailable\) )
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

/// Matches a log level such as `WARN` or `error`. The group `mild` captures the levels that are
/// less severe than an error.
static SEVERITY: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"(?xi-u)
    \b ( (?<mild> \w*warning | warn | notice | info | debug ) | \w*error | \w*exception | fatal ) \b
",
    )
});

static RETRY_AFTER: LazyLock<Regex> =
    LazyLock::new(|| compile(r#"(?i-u)\bretry-after["']?:[ \t"']*([^\r\n"']*)"#));

/// Matches errors that no retry can fix, such as an account with no credit or an oversized request.
///
/// OpenAI says "exceeded your current quota" when an account has no credit, but Gemini uses the
/// same words for a temporary limit. The pattern tells them apart by the text that follows.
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

/// The evidence of a refusal in a try's stderr: HTTP statuses, telltale phrases and Retry-After.
#[derive(Default)]
pub struct Signs {
    /// All HTTP statuses in order of appearance, including those that are not refusals.
    statuses: Vec<u16>,
    /// Whether an error message has a phrase such as "rate limit".
    has_phrase: bool,
    /// Whether stderr names an error that means status 503 or 529, such as `overloaded_error`.
    has_overload_phrase: bool,
    /// The wait that the last Retry-After asks for. It is zero if the time named has passed.
    pub retry_after: Option<Duration>,
}

impl Signs {
    /// Searches `stderr` for evidence of a refusal. Text that also occurs in the job's `record` is
    /// ignored, because the job may have echoed it.
    ///
    /// A warning such as "close to the rate limit" is ignored if an error message follows it,
    /// because that later error is the reason why the try failed.
    pub fn find(stderr: &[u8], record: &[u8], now: SystemTime) -> Self {
        let messages = without_traces(stderr);
        let mut signs = Self::default();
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
                signs.has_overload_phrase |= found.name("overload_phrase").is_some();
                if let Some(digits) = STATUS_GROUPS.iter().find_map(|group| found.name(group)) {
                    signs
                        .statuses
                        .extend(String::from_utf8_lossy(digits.as_bytes()).parse::<u16>());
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
        let is_quoted = |wait: &Duration| retry_afters(record, now).any(|it| it == Some(*wait));
        signs.retry_after =
            retry_afters(&messages, now).last().flatten().filter(|it| !is_quoted(it));
        signs
    }

    /// Returns whether stderr shows that the try hit the server's rate limit.
    pub fn show_rate_limit(&self) -> bool {
        // Some servers send a Retry-After with every error, even a 404. So that header implies a
        // rate limit only if the status is 403 or unknown.
        let retry_after_counts = self.statuses.last().is_none_or(|&status| status == 403);
        self.has_phrase
            || self.statuses.contains(&429)
            || (self.retry_after.is_some() && retry_after_counts)
    }

    /// Returns whether stderr shows that the server is overloaded, with status 503 or 529.
    pub fn show_unavailable(&self) -> bool {
        self.has_overload_phrase || self.statuses.iter().any(|status| UNAVAILABLE.contains(status))
    }
}

fn without_traces(stderr: &[u8]) -> Cow<'_, [u8]> {
    TRACE.replace_all(stderr, b"")
}

/// Returns the wait that each Retry-After in `text` asks for, or `None` if its value is unreadable.
fn retry_afters(text: &[u8], now: SystemTime) -> impl Iterator<Item = Option<Duration>> {
    RETRY_AFTER.captures_iter(text).map(move |found| {
        let value = str::from_utf8(&found[1]).ok()?.trim();
        // A job may print several headers on one line, as in `{retry-after: 30, age: 0}`, and
        // `value` then includes the later headers. So if all of `value` cannot be parsed, try its
        // first word.
        parse_wait(value, now).or_else(|| parse_wait(value.split([' ', ',', '}']).next()?, now))
    })
}
