//! `{:headers}`: refusals and limits that the server reports in its HTTP headers.

use predicates::str::contains;

use crate::harness::*;
use crate::limiter::{Algorithm, Config, Limiter, Style};

/// Returns a sandbox with a script `job` that takes a path for headers and a record. The script
/// writes `first_headers` and then runs `first_ending` on each first try, and succeeds on others.
fn with_job(first_headers: &str, first_ending: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let first_try = format!("printf '{first_headers}' > $1; echo first; {first_ending}");
    sandbox.write("job", format!("if [ $LEAKY_TRY = 1 ]; then {first_try}; else echo again; fi"));
    sandbox
}

const RUN_JOB: &str = "100/s --adapt -- sh job {:headers}";

#[test]
fn the_last_response_decides_whether_a_try_was_refused_even_if_it_exits_0() {
    for (headers, output) in [
        (r"HTTP/2 429\n", "again\n"),
        (r"HTTP/1.1 503 Busy\r\n\r\n", "again\n"),
        (r"HTTP/2 403\nretry-after: 0\n", "again\n"),
        (r"HTTP/2 403\nx-ratelimit-remaining: 0\n", "again\n"),
        (r"HTTP/2 403\nx-ratelimit-remaining: 7\n", "first\n"),
        (r"HTTP/2 404\nretry-after: 5\n", "first\n"),
        (r"HTTP/2 429\n\nHTTP/2 200\n", "first\n"),
        (r"\0\377 not headers", "first\n"),
    ] {
        with_job(headers, "exit 0").run(RUN_JOB, "a\n").success().stdout(output);
    }
}

#[test]
fn stderr_is_searched_only_without_a_status_line() {
    let complaint = "echo rate limit >&2; exit 1";
    with_job(r"HTTP/2 404\n", complaint).run(RUN_JOB, "a\n").code(123);
    with_job("", complaint).run(RUN_JOB, "a\n").success().stdout("again\n");
}

#[test]
fn exit_status_75_a_custom_pattern_and_final_failures_keep_their_meanings() {
    with_job(r"HTTP/2 200\n", "exit 75").run(RUN_JOB, "a\n").success().stdout("again\n");
    let busy = with_job(r"HTTP/2 500\n", "echo busy >&2; exit 1");
    busy.run(&format!("--refused busy {RUN_JOB}"), "a\n").success().stdout("again\n");
    let no_credit = with_job(r"HTTP/2 429\n", "echo insufficient_quota");
    no_credit.run(RUN_JOB, "a\n").code(123).stderr(contains("429"));
}

#[test]
fn only_the_end_of_oversized_headers_is_read() {
    let padding = "head -c 1000000 /dev/zero >> $1";
    with_job(r"HTTP/2 429\n", padding).run(RUN_JOB, "a\n").success().stdout("first\n");
    let then_refusal = format!(r"{padding}; printf '\nHTTP/2 429\n' >> $1");
    with_job("", &then_refusal).run(RUN_JOB, "a\n").success().stdout("again\n");
}

#[test]
fn no_try_starts_while_nothing_remains_for_its_key() {
    let sandbox = with_job(r"HTTP/2 200\nRateLimit: a;r=0;t=3600\n", "echo $2");
    for (options, output) in [
        ("", "first\na\n"),
        ("--name api", "first\na\n"),
        ("--key-field 1", "first\na\nfirst\nb\n"),
    ] {
        let arguments = format!("--max-wait 1min {options} {RUN_JOB}");
        sandbox.run(&arguments, "a\na\nb\n").code(3).stdout(output);
    }
}

#[test]
fn a_reset_more_than_two_days_away_ends_the_run_once_a_record_has_to_wait_for_it() {
    let sandbox = with_job(r"HTTP/2 200\nRateLimit: a;r=0;t=300000\n", "true");
    sandbox.run(RUN_JOB, "a\nb\n").code(123).stdout("first\n").stderr(contains("3 days"));
    sandbox.run(&format!("--name api {RUN_JOB}"), "a\nb\n").code(123).stderr(contains("3 days"));
    sandbox.run(RUN_JOB, "a\n").success().stderr("");
    let keyed = format!("--key-field 1 {RUN_JOB}");
    sandbox.run(&keyed, "a\nb\n").success();
    sandbox.run(&keyed, "a\na\nb\n").code(123).stdout("first\nfirst\n");
    sandbox.run(&format!("-q --max-wait 1min {RUN_JOB}"), "a\nb\n").code(3).stderr("");
}

#[test]
fn the_marker_needs_adapt_and_does_not_stand_for_the_record() {
    leaky("9/s -- echo {:headers}", "a\n").code(2).stderr(contains("--adapt"));
    let dry_run = leaky("9/s --adapt -n2 --dry-run -- echo -D{:headers}", "a\nb\n").success();
    assert!(stdout(&dry_run).ends_with("echo -D/dev/null a b\n"));
}

#[test]
fn the_path_does_not_take_the_place_of_an_inherited_descriptor() {
    let sandbox = with_job(r"HTTP/2 429\n", "echo kept > /dev/fd/10");
    sandbox.script(&format!("echo a | bash -c 'leaky {RUN_JOB} 10>other'")).stdout("again\n");
    assert_eq!(sandbox.read("other"), "kept\n");
}

/// Fetches `count` records from a new server with curl, and checks that each was accepted once.
fn fetch(config: Config, options: &str, query: &str, count: u32) -> Limiter {
    let server = Limiter::with(config);
    let curl = format!("curl -fs -D {{:headers}} '{}/{{}}{query}'", server.url());
    leaky(&format!("{options} --adapt -- {curl}"), seq(1..=count)).success();
    let accepted: String = server.answered(200).iter().map(|hit| hit.path.clone() + "\n").collect();
    assert_eq!(sorted(&accepted), sorted(&seq(1..=count)));
    server
}

#[test]
#[ignore = "needs curl"]
fn a_github_style_api_whose_window_is_partly_used_refuses_nothing() {
    let github = Config::new(Algorithm::FixedWindow, 30, 2.0, Style::GitHub);
    let server = fetch(Config { used_by_others: 20.0, ..github }, "200/s -j8", "", 60);
    assert_eq!(server.answered(403).len(), 0);
}

#[test]
#[ignore = "needs curl"]
fn a_403_with_nothing_remaining_is_tried_again_after_the_reset() {
    let github = Config::new(Algorithm::FixedWindow, 30, 2.0, Style::GitHub);
    let server = fetch(Config { used_by_others: 30.0, ..github }, "200/s", "", 20);
    assert_eq!(server.answered(403).len(), 1);
}

#[test]
#[ignore = "needs curl"]
fn an_llm_style_api_refuses_nothing_for_requests_or_tokens_and_its_529s_are_retried() {
    // The first cost exhausts the requests, and the second the tokens.
    for cost in [100, 1_000] {
        let llm = Config::new(Algorithm::FixedWindow, 15_500, 1.5, Style::Llm { requests: 20.0 });
        let config = Config { random_errors: (0.08, 529), ..llm };
        let server = fetch(config, "100/s -j4", &format!("?cost={cost}"), 35);
        assert_eq!(server.answered(429).len(), 0, "at a cost of {cost}");
        assert!(!server.answered(529).is_empty());
    }
}

#[test]
#[ignore = "needs curl"]
fn a_token_bucket_with_slow_replies_refuses_nothing() {
    for options in ["100/s -j8", "100/s -j8 --name api", "100/s -j8 --key-regex '^()'"] {
        let bucket = Config::new(Algorithm::TokenBucket, 10, 1.0, Style::Ietf);
        let server = fetch(Config { latency: 0.2, ..bucket }, options, "", 22);
        assert_eq!(server.answered(429).len(), 0, "{options}");
    }
}

#[test]
#[ignore = "needs curl"]
fn sporadic_503s_are_tried_again_and_cause_no_pause() {
    let endless = Config::new(Algorithm::FixedWindow, u32::MAX, 1.0, Style::Bare);
    for option in ["", "-D {:headers}"] {
        let server = Limiter::with(Config { random_errors: (0.08, 503), ..endless.clone() });
        let arguments = format!("200/s --adapt -- curl -fsS {option} {}/{{}}", server.url());
        let run = leaky(&arguments, seq(1..=50)).success();
        assert!(!stderr(&run).contains("rate is now"), "{}", stderr(&run));
        assert!(!server.answered(503).is_empty());
        assert_eq!(server.answered(200).len(), 50);
    }
}
