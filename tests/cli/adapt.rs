use std::time::{Duration, Instant, SystemTime};

use predicates::str::contains;
use serde_json::Value;

use crate::harness::*;
use crate::limiter::{ALGORITHMS, Algorithm, Limiter};
use crate::servers::{Server, terminal};

/// Runs `script` for each record, which is `$1`, and logs the tries.
fn adapting(options: &str, script: &str) -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    sandbox.write("job", script);
    (sandbox, format!("{options} --adapt --stats=json --joblog log -- sh job"))
}

fn tries(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.read("log").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn starts(sandbox: &Sandbox) -> Vec<f64> {
    tries(sandbox).iter().map(|entry| entry["start"].as_f64().unwrap()).collect()
}

#[test]
fn a_refused_record_is_tried_again_and_is_no_failure() {
    for (options, refusal) in [
        ("", "exit 75"),
        ("", "echo 'HTTP 429' >&2; exit 1"),
        ("--refused 'too b.sy'", "echo too busy >&2; exit 1"),
    ] {
        let script = format!("echo $1.$LEAKY_TRY; if [ $1.$LEAKY_TRY = 2.1 ]; then {refusal}; fi");
        let (sandbox, arguments) = adapting(&format!("100/s -k --halt-after 1 {options}"), &script);
        let run = sandbox.run(&arguments, seq(1..=3)).success().stdout("1.1\n2.2\n3.1\n");
        let run = run.stderr(contains("1 try refused"));
        let stats = stats(&stderr(&run));
        assert_eq!(["refused", "retried", "failed"].map(|key| &stats[key]), [1, 0, 0]);
        assert_eq!(tries(&sandbox)[1]["outcome"], "refused");
    }
}

#[test]
fn other_failures_are_not_refusals() {
    for (options, script) in [
        ("", "echo 'https://api.example/429: error 404' >&2; exit 22"),
        ("", "echo 'HTTP 429'; exit 1"),
        ("--refused busy", "echo 'HTTP 429' >&2; exit 1"),
    ] {
        let (sandbox, arguments) = adapting(&format!("100/s {options}"), script);
        sandbox.run(&arguments, "a\n").code(123);
        assert_eq!(tries(&sandbox).len(), 1);
    }
    leaky("100/s -- sh -c 'exit 75'", "a\n").code(123).stderr(contains("exit status 75"));
}

#[test]
fn a_pause_lets_only_probes_start_at_doubling_gaps() {
    let (sandbox, arguments) =
        adapting("10/s", "echo >> count; [ $(wc -l < count) -gt 3 ] || exit 75");
    sandbox.run(&arguments, seq(1..=3)).success();
    let starts = starts(&sandbox);
    for (pair, gap) in starts.windows(2).zip([0.3, 0.6, 1.2]) {
        assert!(pair[1] - pair[0] > gap - 0.02, "{starts:?}");
    }
}

#[test]
fn nothing_starts_before_a_retry_after_is_over() {
    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3));
    for value in [&*date, "1"] {
        let script =
            format!("[ -e seen ] && exit; touch seen; echo Retry-After: {value} >&2; exit 75");
        let ((sandbox, arguments), started) = (adapting("100/s", &script), Instant::now());
        sandbox.run(&arguments, seq(1..=2)).success();
        assert!(started.elapsed() > Duration::from_secs(1));
    }
}

#[test]
fn a_long_wait_is_announced_and_its_record_is_saved_at_a_signal() {
    let (sandbox, arguments) = adapting("9/s --dropped rest", "echo Retry-After: 600 >&2; exit 75");
    let mut run = sandbox.start(&arguments);
    run.feed(seq(1..=2)).await_message("next try in 10m").ctrl_c().finish();
    assert_eq!(sandbox.read("rest"), seq(1..=2));
}

#[test]
fn a_wait_of_more_than_two_days_ends_the_run_and_is_not_shared() {
    let (sandbox, arguments) =
        adapting("9/s --name api --dropped rest", "echo Retry-After: 300000 >&2; exit 75");
    sandbox.run(&arguments, seq(1..=2)).code(123).stderr(contains("3 days"));
    assert_eq!(sandbox.read("rest"), seq(1..=2));
    sandbox.run("9/s --name api --adapt -- echo", "a\n").success().stdout("a\n");
}

#[test]
fn a_curl_that_cannot_report_a_refusal_is_bad_usage() {
    // With no input, it is never started.
    let sandbox = Sandbox::new();
    sandbox.write("curl", "").script("chmod +x curl").success();
    for flags in ["-sS", "-fs"] {
        sandbox
            .run(&format!("9/s --adapt -- ./curl {flags}"), "")
            .code(2)
            .stderr(contains("--adapt"));
        sandbox.run(&format!("9/s --adapt --refused x -- ./curl {flags}"), "").success();
    }
    sandbox.run("9/s --adapt -- ./curl -fsS", "").success();
}

#[test]
fn a_record_that_is_always_refused_fails_and_holds_up_no_other() {
    for options in ["100/s", "100/s --key-regex '^()'"] {
        let (sandbox, arguments) = adapting(options, "[ $1 != 20 ] || exit 75; echo $1");
        let run = sandbox.run(&arguments, seq(1..=70)).code(123);
        assert_eq!(stdout(&run), seq((1..=70).filter(|&number| number != 20)));
        run.stderr(contains("(refused 10 times while others succeeded): '20'"));
    }
}

#[test]
fn a_refused_key_slows_no_other_and_does_not_fail_for_their_success() {
    let script = "case $1 in down*) [ -e up ] || exit 75;; *' 40') touch up;; esac; echo $1";
    let (sandbox, arguments) = adapting("100/s -j2 --jobs-per-key 1 --key-field 1", script);
    let input: String = (1..=40).map(|n| format!("fine {n}\n")).collect();
    let run = sandbox.run(&arguments, format!("down 1\ndown 2\n{input}")).success();
    assert!(stdout(&run).starts_with(&input[..input.len() - 8]));
    assert_eq!(sorted(&stdout(&run)).len(), 42);
}

#[test]
fn the_capacity_follows_the_adapted_rate() {
    for keys in ["", "--key-regex '^()'"] {
        let options = format!("1000/s -d {keys}");
        let (sandbox, arguments) = adapting(&options, "[ $LEAKY_TRY$1 != 1first ] || exit 75");
        let mut run = sandbox.start(&arguments);
        run.feed("first\n");
        eventually(|| tries(&sandbox).len() == 2);
        pause(100);
        let stats = stats(&run.feed(seq(1..=500)).end_input().finish().stderr);
        assert!(stats["dropped"].as_u64().unwrap() > 450, "{stats}");
    }
}

#[test]
fn adapting_needs_a_command_and_a_pattern_needs_adapting() {
    leaky("1/s --adapt", "").code(2).stderr(contains("COMMAND"));
    leaky("1/s --refused x -- true", "").code(2).stderr(contains("--adapt"));
    leaky("1/s --adapt --refused '(' -- true", "").code(2).stderr(contains("--refused"));
}

#[test]
#[ignore = "needs curl and wget"]
fn the_default_pattern_knows_what_curl_and_wget_print() {
    let server = Limiter::start(Algorithm::TokenBucket, 1, 1.0);
    for client in ["curl -fsS", "curl -fv", "wget -O-", "wget -nv -O-", "wget -S -O-"] {
        for (path, outcome) in
            [("429", "refused"), ("503", "refused"), ("404/429/rate-limit", "failed")]
        {
            let script = format!("[ $LEAKY_TRY = 2 ] || {client} {}/status/{path}", server.url());
            let (sandbox, arguments) = adapting("100/s", &script);
            sandbox.run(&arguments, "a\n").code(if outcome == "failed" { 123 } else { 0 });
            assert_eq!(tries(&sandbox)[0]["outcome"], outcome, "{script}");
        }
    }
}

#[test]
#[ignore = "needs curl"]
fn curl_can_pass_on_a_retry_after() {
    for option in ["-D {:headers}", r"-w '%{onerror}%{stderr}Retry-After: %header{retry-after}\n'"]
    {
        let server = Limiter::start(Algorithm::FixedWindow, 1, 0.5);
        leaky(&format!("20/s --adapt -- curl -fsS {option} {}/{{}}", server.url()), seq(1..=2))
            .success();
        assert!(server.answered(200)[1].time - server.answered(429)[0].time >= 1.0);
    }
}

#[test]
#[ignore = "needs curl"]
fn one_hosts_refusals_do_not_slow_another() {
    for algorithm in ALGORITHMS {
        let [tight, loose] = [5, 1_000].map(|amount| Limiter::start(algorithm, amount, 1.0));
        let urls = |server: &Limiter, count| -> String {
            (0..count).map(|n| format!("{}/{n}\n", server.url())).collect()
        };
        let arguments = "40/s -j8 --adapt --key-regex '//([^/]+)' -- curl -fsS";
        leaky(arguments, urls(&tight, 12) + &urls(&loose, 40)).success();
        let mut done: Vec<_> = tight.answered(200).into_iter().map(|hit| hit.path).collect();
        done.sort();
        done.dedup();
        assert_eq!((done.len(), tight.answered(200).len()), (12, 12));
        assert!(loose.answered(200)[39].time < tight.answered(200)[11].time);
    }
}

#[test]
#[ignore = "needs nginx and curl"]
fn nginx_gets_every_record_once_and_refuses_few() {
    let nginx = Server::nginx("40r/s", "burst=5 nodelay");
    let url = format!("http://127.0.0.1:{}/limited?{{}}", nginx.port);
    leaky(&format!("200/s -j8 --adapt -- curl -fsS '{url}'"), seq(1..=200)).success();
    let (accepted, refused): (Vec<_>, Vec<_>) =
        nginx.access_log().into_iter().partition(|it| it.status == 200);
    let done: String = accepted.iter().map(|access| format!("{}\n", access.query)).collect();
    assert_eq!(sorted(&done), sorted(&seq(1..=200)));
    assert!((1..30).contains(&refused.len()), "{} refusals", refused.len());
}

#[test]
fn progress_says_why_nothing_leaves() {
    for (options, reason) in [
        ("--quota 1/h -- true", "quota used up, next in"),
        ("--adapt -- sh job", "refused, next in"),
        ("--adapt --key-field 9 -- sh job", "refused, next in"),
    ] {
        let ((mut screen, terminal), sandbox) = (terminal(200), Sandbox::new());
        let mut command = sandbox
            .write("job", "echo Retry-After: 600 >&2; exit 75")
            .write("list", seq(1..=2))
            .shell(&format!("exec leaky 9/s -pq list {options}"));
        let mut child = command.env("TERM", "xterm").stderr(terminal).spawn().unwrap();
        let mut shown = String::new();
        eventually(|| {
            let mut buffer = [0; 1024];
            let count = std::io::Read::read(&mut screen, &mut buffer).unwrap();
            shown += &String::from_utf8_lossy(&buffer[..count]);
            shown.contains(reason)
        });
        child.kill().and(child.wait()).unwrap();
    }
}
