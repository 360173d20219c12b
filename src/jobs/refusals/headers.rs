//! Reads the HTTP headers that a job wrote to `{:headers}`, as `curl -D` writes them.
//!
//! Anything malformed is ignored, so that the result is the same as if it were absent.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

/// The statuses by which a server says that it is overloaded.
pub const UNAVAILABLE: [u16; 2] = [503, 529];
/// A reset header may hold a delay in seconds or a Unix time. A value at least this large (31 years
/// in seconds) is taken to be a Unix time.
const EARLIEST_UNIX_SECONDS: f64 = 1e9;
/// A Unix time at least this large is in milliseconds. In seconds it would be past the year 5000.
const EARLIEST_UNIX_MILLISECONDS: f64 = 1e11;
/// The most limits that are read from one response. Real servers report up to about six.
const MOST_LIMITS: usize = 16;

/// The parts of an HTTP response that concern rate limits.
#[derive(Clone, Debug, PartialEq)]
pub struct Response {
    pub status: u16,
    /// The wait that the Retry-After header asks for. It is zero if the time named has passed.
    pub retry_after: Option<Duration>,
    pub limits: Vec<ReportedLimit>,
}

/// The state of one of the server's limits, as a response reports it.
#[derive(Clone, Debug, PartialEq)]
pub struct ReportedLimit {
    /// The name of the header or IETF policy, in lower case, which identifies the limit.
    pub name: String,
    /// The number of requests or tokens that remain.
    pub remaining: u64,
    /// The time until the limit resets. It is `None` if that is unknown or in the past.
    pub reset: Option<Duration>,
}

impl Response {
    /// Parses the last HTTP response in `text`; any earlier ones, such as redirects, are ignored.
    /// Returns `None` if `text` has no status line. `now` is the time on this machine's clock.
    pub fn parse(text: &[u8], now: SystemTime) -> Option<Self> {
        let text = String::from_utf8_lossy(text);
        let mut status = None;
        let mut headers: BTreeMap<String, String> = BTreeMap::new();
        for line in text.lines().map(str::trim) {
            if let Some(code) = parse_status_line(line) {
                status = Some(code);
                headers.clear();
            } else if let Some((name, value)) = line.split_once(':') {
                let name = name.to_ascii_lowercase();
                match headers.get_mut(&name) {
                    // The `RateLimit` header is a list, which may be spread over several lines.
                    Some(list) if name == "ratelimit" => list.extend([",", value]),
                    _ => _ = headers.insert(name, value.trim().into()),
                }
            }
        }
        let now = server_time(&headers, now);
        let ietf_list = headers.get("ratelimit").map_or("", String::as_str);
        let mut limits: Vec<_> =
            (headers.keys().filter_map(|name| paired_limit(name, &headers, now)))
                .chain(ietf_list.split(',').filter_map(|item| ietf_limit(item, now)))
                .chain(older_ietf_limit(ietf_list, now))
                .take(MOST_LIMITS)
                .collect();
        let retry_after = headers.get("retry-after").and_then(|value| parse_wait(value, now));
        for limit in &mut limits {
            limit.reset.take_if(|reset| reset.is_zero());
            // If the server's limit is used up, wait for its reset or for the Retry-After,
            // whichever is later.
            if limit.remaining == 0 && limit.reset.is_some() {
                limit.reset = limit.reset.max(retry_after);
            }
        }
        Some(Self { status: status?, retry_after, limits })
    }

    pub fn is_refusal(&self) -> bool {
        self.is_rate_limited() || self.is_unavailable()
    }

    /// Returns whether the server refused the request because of a rate limit. That is a 429, or a
    /// 403 that has a Retry-After or reports that nothing remains.
    pub fn is_rate_limited(&self) -> bool {
        let names_limit = self.retry_after.is_some() || self.exhausted_limits().next().is_some();
        self.status == 429 || (self.status == 403 && names_limit)
    }

    /// Returns whether the server says that it is overloaded, with status 503 or 529.
    pub fn is_unavailable(&self) -> bool {
        UNAVAILABLE.contains(&self.status)
    }

    /// Returns the limits of which nothing remains.
    pub fn exhausted_limits(&self) -> impl Iterator<Item = &ReportedLimit> {
        self.limits.iter().filter(|limit| limit.remaining == 0)
    }
}

/// Returns the status code of a line such as `HTTP/1.1 200 OK`.
fn parse_status_line(line: &str) -> Option<u16> {
    let code = line.strip_prefix("HTTP/")?.split_whitespace().nth(1)?;
    code.parse().ok().filter(|code| (100..600).contains(code))
}

/// Returns the current time on the server's clock. A date in `headers`, such as a reset time, must
/// be compared with that clock, because the local clock may differ.
///
/// The Date header is precise only to a second. If the local time `now` falls within that second,
/// this function returns `now`, which is more precise.
fn server_time(headers: &BTreeMap<String, String>, now: SystemTime) -> SystemTime {
    let Some(date) = headers.get("date").and_then(|date| httpdate::parse_http_date(date).ok())
    else {
        return now;
    };
    // A response from a cache keeps its original Date, and Age has the seconds since then.
    let age: u32 = headers.get("age").and_then(|age| age.parse().ok()).unwrap_or(0);
    let date = date + Duration::from_secs(age.into());
    if (date..date + Duration::from_secs(1)).contains(&now) { now } else { date }
}

/// Reads a limit from a pair of headers such as `x-ratelimit-remaining` and `x-ratelimit-reset`.
/// Returns `None` unless `name` is the `remaining` header of such a pair.
fn paired_limit(
    name: &str,
    headers: &BTreeMap<String, String>,
    now: SystemTime,
) -> Option<ReportedLimit> {
    let is_about_limits = name.contains("ratelimit") || name.contains("rate-limit");
    if !is_about_limits || !name.contains("remaining") {
        return None;
    }
    let reset = headers.get(&name.replace("remaining", "reset"));
    Some(ReportedLimit {
        name: name.into(),
        remaining: parse_count(&headers[name])?,
        reset: reset.and_then(|reset| parse_wait(reset, now)),
    })
}

/// Reads a limit from one item of the IETF's `RateLimit` header, such as `"default";r=50;t=30`.
fn ietf_limit(item: &str, now: SystemTime) -> Option<ReportedLimit> {
    let parameter = |key| item.rsplit(';').find_map(|part| part.trim().strip_prefix(key));
    let (policy, _) = item.split_once(';')?;
    Some(ReportedLimit {
        name: if policy.contains('=') { String::new() } else { policy.trim().to_lowercase() },
        remaining: parse_count(parameter("r=")?)?,
        reset: parameter("t=").and_then(|reset| parse_wait(reset, now)),
    })
}

/// Reads the form that `RateLimit` had in the IETF's draft 7: `limit=100, remaining=50, reset=30`.
fn older_ietf_limit(list: &str, now: SystemTime) -> Option<ReportedLimit> {
    let member = |key| list.split(',').find_map(|part| part.trim().strip_prefix(key));
    Some(ReportedLimit {
        name: "ratelimit".into(),
        remaining: parse_count(member("remaining=")?)?,
        reset: member("reset=").and_then(|reset| parse_wait(reset, now)),
    })
}

/// Parses a number that is not negative, and rounds it down.
fn parse_count(text: &str) -> Option<u64> {
    let count: f64 = text.parse().ok()?;
    (count.is_finite() && count >= 0.0).then_some(count as u64)
}

/// Returns the wait from `now` that `text` describes, which is zero for a time in the past.
///
/// `text` is a number of seconds, a duration such as `6m0s`, a Unix time in seconds or
/// milliseconds, an HTTP date, or an RFC 3339 date.
pub fn parse_wait(text: &str, now: SystemTime) -> Option<Duration> {
    let time = if let Ok(number) = text.parse::<f64>() {
        if number < EARLIEST_UNIX_SECONDS {
            return Duration::try_from_secs_f64(number).ok();
        }
        let seconds = if number < EARLIEST_UNIX_MILLISECONDS { number } else { number / 1e3 };
        SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?)?
    } else if let Ok(duration) = humantime::parse_duration(text) {
        return Some(duration);
    } else if let Ok(date) = httpdate::parse_http_date(text) {
        date
    } else {
        let milliseconds = text.parse::<jiff::Timestamp>().ok()?.as_millisecond();
        SystemTime::UNIX_EPOCH + Duration::from_millis(milliseconds.try_into().ok()?)
    };
    Some(time.duration_since(now).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Parses `text` at 2027-01-15T08:00:00Z.
    fn parse(text: &str) -> Option<Response> {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000);
        Response::parse(text.as_bytes(), now)
    }

    /// Returns what remains of each limit in `headers`, with the seconds until its reset.
    fn limits(headers: &str) -> Vec<(u64, Option<f64>)> {
        let response = parse(&format!("HTTP/2 200 \n{headers}\n\n").replace('\n', "\r\n")).unwrap();
        let limits = response.limits.into_iter();
        limits.map(|limit| (limit.remaining, limit.reset.map(|it| it.as_secs_f64()))).collect()
    }

    #[test]
    fn reads_the_limits_of_well_known_servers() {
        let github =
            "x-ratelimit-used: 1\nx-ratelimit-remaining: 59\nx-ratelimit-reset: 1800003600";
        assert_eq!(limits(github), [(59, Some(3_600.0))]);
        let gitlab = "RateLimit-Remaining: 594\nRateLimit-Reset: 1800000060\n\
            RateLimit-ResetTime: Fri, 15 Jan 2027 08:01:00 GMT";
        assert_eq!(limits(gitlab), [(594, Some(60.0))]);
        let openai = "x-ratelimit-remaining-requests: 9\nx-ratelimit-remaining-tokens: 1500\n\
            x-ratelimit-reset-requests: 250ms\nx-ratelimit-reset-tokens: 6m0.5s";
        assert_eq!(limits(openai), [(9, Some(0.25)), (1_500, Some(360.5))]);
        let anthropic = "anthropic-ratelimit-input-tokens-remaining: 8000\n\
            anthropic-ratelimit-input-tokens-reset: 2027-01-15T08:00:12Z";
        assert_eq!(limits(anthropic), [(8_000, Some(12.0))]);
        let ietf = "RateLimit-Policy: \"a\";q=9;w=9\nRateLimit: \"a\";r=5;t=3, \"b\"; t=60; r=0\n\
            RateLimit: \"c\";r=7";
        assert_eq!(limits(ietf), [(5, Some(3.0)), (0, Some(60.0)), (7, None)]);
        assert_eq!(limits("RateLimit: limit=100, remaining=50, reset=5"), [(50, Some(5.0))]);
    }

    #[test]
    fn a_reset_is_measured_on_the_servers_clock() {
        for (date, reset, seconds) in [
            ("Fri, 15 Jan 2027 07:58:00 GMT", 1_799_999_910, Some(30.0)),
            ("Fri, 15 Jan 2027 08:02:00 GMT", 1_800_000_150, Some(30.0)),
            ("Fri, 15 Jan 2027 07:58:00 GMT\nAge: 120", 1_799_999_910, None),
            ("yesterday", 1_800_000_030, Some(30.0)),
        ] {
            let headers = format!("Date: {date}\nRateLimit-Remaining: 0\nRateLimit-Reset: {reset}");
            assert_eq!(limits(&headers), [(0, seconds)], "{date}");
        }
    }

    #[test]
    fn a_reset_that_is_unreadable_or_past_is_ignored() {
        for (reset, seconds) in [
            ("2.5", Some(2.5)),
            ("1800000002000", Some(2.0)),
            ("Fri, 15 Jan 2027 08:00:30 GMT", Some(30.0)),
            ("2027-01-15T09:00:30+01:00", Some(30.0)),
            ("1799999999", None),
            ("0", None),
            ("-5", None),
            ("soon", None),
            ("NaN", None),
            ("1e300", None),
            ("", None),
        ] {
            let headers = format!("X-Rate-Limit-Remaining: 3.0\nX-Rate-Limit-Reset: {reset}");
            assert_eq!(limits(&headers), [(3, seconds)], "{reset}");
        }
    }

    #[test]
    fn a_count_that_is_unreadable_or_not_about_rates_is_ignored() {
        for remaining in ["RateLimit-Remaining: -1", "RateLimit-Remaining: x", "Disk-Remaining: 0"]
        {
            assert_eq!(limits(&format!("{remaining}\nRateLimit-Reset: 5\nDisk-Reset: 5")), []);
        }
    }

    #[test]
    fn only_the_last_response_counts() {
        let text = "HTTP/1.1 301 Moved\nRetry-After: 9\nRateLimit: a;r=0;t=9\n\nHTTP/1.1 404 \n\n";
        assert_eq!(parse(text), Some(Response { status: 404, retry_after: None, limits: vec![] }));
        assert_eq!(parse("Retry-After: 9\nHTTP/1.1 bad\n"), None);
    }
}
