//! Tests of what counts as a refusal or a final failure, for tries that wrote no headers.

use super::*;

const FAILED: Status = Status::Exited(1);

impl RefusalDetector {
    fn cause(&self, status: Status, stderr: &[u8], record: &[u8]) -> Option<Cause> {
        let wall_time = SystemTime::now();
        let evidence = Evidence { status, response: None, stderr, record, wall_time };
        self.detect(evidence).map(|refusal| refusal.cause)
    }

    fn is_refusal(&self, status: Status, stderr: &[u8], record: &[u8]) -> bool {
        self.cause(status, stderr, record).is_some()
    }
}

fn retry_after(stderr: &[u8], now: SystemTime) -> Option<Duration> {
    Signs::find(stderr, b"", now).retry_after.filter(|wait| !wait.is_zero())
}

#[test]
fn a_503_or_529_is_a_rate_limit_only_if_the_message_says_so() {
    for (stderr, cause) in [
        ("curl: (22) The requested URL returned error: 503", Cause::Unavailable),
        ("Error code: 529 - {'type': 'overloaded_error'}\nRetry-After: 1", Cause::Unavailable),
        ("HTTP 503: rate limit exceeded", Cause::RateLimit),
    ] {
        assert_eq!(RefusalDetector::default().cause(FAILED, stderr.as_bytes(), b""), Some(cause));
    }
}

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
    for status in ["returned error: 404", "< HTTP/1.1 404 Not Found", "HTTP 500", "HTTP/2 200"] {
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
    let custom = NoRetry { custom: Some(Regex::new("banned").unwrap()) };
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
    assert!(!is_final("  File \"a.py\", line 9\n    get(or_die='insufficient_quota')\nHTTP 429"));
}

#[test]
fn a_unix_time_that_has_passed_is_a_refusal_with_no_wait() {
    let stderr = "Retry-After: 1000000000";
    assert!(is_refusal(stderr));
    assert_eq!(retry_after(stderr.as_bytes(), SystemTime::now()), None);
}

#[test]
fn a_custom_pattern_replaces_the_default_but_not_exit_status_75() {
    let detector = RefusalDetector { custom: Some(Regex::new("busy").unwrap()) };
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
