//! Runs the recipes exactly as the manual prints them, and checks their results.
//!
//! Each example host is replaced by a server on loopback, and `tail -F` by `cat`. A few tests also
//! shrink a quota or an interval, so that they finish quickly.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use predicates::str::contains;
use regex::Regex;

use crate::harness::*;
use crate::http::{Reply, serve};

const RECIPES: &str = include_str!("../../docs/recipes.md");
const LOGS: &str = include_str!("../../docs/logs.md");

const PYTHON_TRACE: &str = "Traceback (most recent call last):
  File \"app.py\", line 3, in <module>
KeyError: 'ann'

During handling of the above exception, another exception occurred:

Traceback (most recent call last):
  File \"app.py\", line 5, in <module>
ValueError: no user
";
const JAVA_TRACE: &str = "java.lang.IllegalStateException: no user
\tat App.main(App.java:5)
Caused by: java.io.IOException: closed
\t... 1 more
";

/// Returns the code block of `page` that contains `text`.
fn block(page: &str, text: &str) -> String {
    let found = page.split("```").skip(1).step_by(2).find(|block| block.contains(text));
    let (_language, code) = found.expect(text).split_once('\n').unwrap();
    code.replace("tail -n0 -F", "cat").replace("tail -F", "cat")
}

/// A fake API that misbehaves according to the words in a request.
///
/// | Word | Reply |
/// |---|---|
/// | `moved` | a redirect to the same target under `/v2` |
/// | `gone` | 404 |
/// | `busy` | 429, the first time |
/// | `flaky` | 500, the first time |
/// | `empty` | 200, with no body |
/// | `long` | 200, with two lines that need quoting in CSV |
/// | none of these | 200, with the request's method, target and body |
struct Api {
    url: String,
    /// The method, target and body of each request received, joined by spaces.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Api {
    fn start() -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let received = requests.clone();
        let url = serve(move |request| {
            let text = format!("{} {} {}", request.method, request.target, request.body);
            let text = text.trim_end();
            let mut received = received.lock().unwrap();
            let is_first = !received.iter().any(|earlier| earlier == text);
            received.push(text.to_owned());
            if text.contains("moved") && !request.target.starts_with("/v2") {
                Reply::new(301, "moved").with_header("Location", &format!("/v2{}", request.target))
            } else if text.contains("gone") {
                Reply::new(404, "no such page")
            } else if text.contains("busy") && is_first {
                Reply::new(429, "later").with_header("Retry-After", "1")
            } else if text.contains("flaky") && is_first {
                Reply::new(500, "oops")
            } else if text.contains("empty") {
                Reply::new(200, "")
            } else if text.contains("long") {
                Reply::new(200, "a, \"b\"\nc\n")
            } else {
                Reply::new(200, text)
            }
        });
        Self { url, requests }
    }

    /// Returns the recipe that contains `text`, with its URLs pointed at this server.
    fn recipe(&self, text: &str) -> String {
        let example_host = Regex::new(r"https://\w+\.example").unwrap();
        let script = example_host.replace_all(&block(RECIPES, text), &self.url).into_owned();
        assert!(!script.replace(&self.url, "").contains("://"), "another host is in {script}");
        script
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

/// Returns 2,000 log entries that start with `prefix`, which is far more than any recipe lets pass.
fn flood(prefix: &str) -> String {
    (0..2000).map(|number| format!("{prefix} request {number}\n")).collect()
}

#[test]
#[ignore = "needs curl"]
fn an_overnight_fetch_gets_each_result_once() {
    let (api, sandbox) = (Api::start(), Sandbox::new());
    sandbox.write("ids.txt", "a b#1\nmoved\nbusy\nflaky\ngone\n");
    for _ in 0..2 {
        sandbox.script(&api.recipe("--halt-after")).code(123).stderr(contains("'gone'"));
        let results = ["GET /a%20b%231", "GET /busy", "GET /flaky", "GET /v2/moved"];
        assert_eq!(sorted(&sandbox.read("out.jsonl")), results);
        assert_eq!(sorted(&sandbox.read("ok.txt")), ["a b#1", "busy", "flaky", "moved"]);
    }
}

#[test]
#[ignore = "needs curl and jq"]
fn prompts_are_charged_for_their_answers_and_sent_unchanged() {
    let (api, sandbox) = (Api::start(), Sandbox::new());
    let prompts = [
        r#"{"messages":["busy"],"max_tokens":100}"#,
        r#"{"messages":["flaky"],"max_completion_tokens":200}"#,
        r#"{"messages":["plain"]}"#,
        r#"{"messages":["moved"]}"#,
    ];
    sandbox.write("prompts.jsonl", prompts.join("\n")).write("auth.txt", "Authorization: x\n");
    sandbox.script(&api.recipe("prompts.jsonl")).code(123);
    let answers: Vec<_> = prompts[..3].iter().map(|body| format!("POST /chat {body}")).collect();
    assert_eq!(sorted(&sandbox.read("answers.json")), answers);
    let charges = sandbox.script("jq .tokens asked.txt | sort -n");
    charges.stdout("103\n203\n4099\n");
}

#[test]
#[ignore = "needs curl"]
fn a_crawl_saves_and_indexes_each_page() {
    let (fast, slow, sandbox) = (Api::start(), Api::start(), Sandbox::new());
    let (a, b) = (&fast.url, &slow.url);
    sandbox.write("urls.txt", format!("{b}/1\n{b}/2\n{a}/x[1-2]\n{a}/gone\n{a}/moved\n"));
    let script = fast.recipe("urls.txt").replace("slow.example", &b["http://".len()..]);
    let started = std::time::Instant::now();
    sandbox.script(&script).code(123);
    assert!(started.elapsed().as_secs() >= 2, "the slow host's rate applies");
    let index = sandbox.read("index.tsv");
    let pages = index.lines().map(|line| line.split_once('\t').unwrap());
    let pages: HashSet<_> =
        pages.map(|(url, file)| format!("{url} {}", sandbox.read(file))).collect();
    let expected = [
        format!("{b}/1 GET /1"),
        format!("{b}/2 GET /2"),
        format!("{a}/x[1-2] GET /x[1-2]"),
        format!("{a}/moved GET /v2/moved"),
    ];
    assert_eq!(pages, expected.into());
}

#[test]
fn a_noisy_host_loses_only_its_own_lines() {
    let sandbox = Sandbox::new();
    let log = flood("09:00 web7") + &flood("09:00 audit") + "09:00 db up\n";
    let run = sandbox.write("hosts.log", &log).script(&block(RECIPES, "hosts.log")).success();
    let cut = sandbox.read("cut.log");
    assert!(cut.lines().count() > 1900 && cut.lines().all(|line| line.contains("web7")));
    assert!(sorted(&(stdout(&run) + &cut)) == sorted(&log));
}

#[test]
#[ignore = "needs curl and jq"]
fn an_added_column_is_valid_csv_whatever_the_export_and_the_answers() {
    let (api, sandbox) = (Api::start(), Sandbox::new());
    sandbox.write(
        "export.csv",
        "id;city;note\r\n1;empty;x\r\n2;long, \"IT\"\r\n3;gone\r\n-x;moved\r\n",
    );
    sandbox.script(&api.recipe("enriched.csv")).code(123).stderr(contains("3;gone"));
    let expected = r#"id,city,country
"1","empty",""
"2","long, ""IT""","a, ""b""
c"
"-x","moved","GET /v2/country?city=moved"
"#;
    assert_eq!(sandbox.read("enriched.csv"), expected);
}

#[test]
#[ignore = "needs curl"]
fn bulk_requests_carry_every_record() {
    let (api, sandbox) = (Api::start(), Sandbox::new());
    sandbox.write("ids.txt", "1\na,b\n").write("events.jsonl", "{}\n[]\n");
    sandbox.script(&api.recipe("/bulk")).success();
    let expected =
        ["GET /bulk?ids=1,a%2Cb", r#"POST /bulk {"ids": ["1","a,b"]}"#, "POST /ingest {}\n[]"];
    assert_eq!(api.requests(), expected);
}

#[test]
#[ignore = "needs curl"]
fn a_redirected_post_is_not_listed_as_done() {
    let (api, sandbox) = (Api::start(), Sandbox::new());
    sandbox.write("ids.txt", "moved\n").write("events.jsonl", "\"moved\"\n");
    sandbox.script(&api.recipe("/bulk")).code(123).stdout("");
    let lists = ["got.txt", "posted.txt", "sent.txt"].map(|list| sandbox.read(list));
    assert_eq!(lists, ["moved\n", "", ""]);
}

#[test]
#[ignore = "needs curl and jq"]
fn a_nightly_run_ends_with_its_quota_and_can_give_up_on_missing_ids() {
    let (api, sandbox) = (Api::start(), Sandbox::new());
    sandbox.script("mkdir sync");
    sandbox.write("sync/ids.txt", "1\ngone\n2\n3\n4\n5\n6\n");
    let nightly = api.recipe("1000/day").replace("1000/day", "3/day");
    sandbox.script(&nightly).code(123).stderr(contains("'gone'"));
    sandbox.script(&format!("cd sync; {}", block(RECIPES, "error: 404"))).success();
    // On the same night, the quota is still used up.
    sandbox.script(&nightly).code(3).stderr("");
    // Another name has a fresh quota, as on the next night.
    sandbox.script(&nightly.replace("vendor", "tomorrow")).code(3).stderr("");
    assert_eq!(sandbox.read("sync/out.jsonl"), "GET /1\nGET /2\nGET /3\nGET /4\nGET /5\n");
    assert_eq!(api.requests().len(), 6);
}

#[test]
fn a_flood_keeps_errors_and_crashes_with_their_traces() {
    let noise = flood("2027-01-02 09:00:00 INFO");
    let kept = [
        format!("2027-01-02 09:00:00 ERROR python\n{PYTHON_TRACE}"),
        format!("2027-01-02 09:00:00 ERROR java\n{JAVA_TRACE}"),
        PYTHON_TRACE.replace("ann", "crash"),
        format!("Exception in thread \"main\" {JAVA_TRACE}"),
    ];
    let sandbox = Sandbox::new();
    sandbox.write("app.log", format!("{noise}{}{noise}", kept.join(&noise)));
    let unit = block(RECIPES, "ExecStart=").replace("/usr/local/bin/app", "cat app.log");
    let service = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    for script in [&block(RECIPES, "leaky 20/s --overflow drop-oldest"), service] {
        let output = stdout(&sandbox.script(script).success());
        assert!(kept.iter().all(|entry| output.contains(entry)), "{output}");
        assert!(output.contains(" dropped]") && output.lines().count() < 2000);
    }
}

#[test]
fn a_json_log_keeps_its_quiet_services_and_its_errors() {
    let noise = "{\"service\":\"web\",\"level\":\"INFO\"}\n".repeat(2000);
    let error = format!("{{\"service\": \"web\", \"level\": \"ERROR\"}}\n{JAVA_TRACE}");
    let quiet = "{\"service\":\"db\",\"level\":\"INFO\"}\n";
    let sandbox = Sandbox::new();
    sandbox.write("log", format!("{noise}{error}{noise}{quiet}"));
    let script = block(LOGS, "app | leaky").replace("app |", "cat log |");
    let output = stdout(&sandbox.script(&script).success());
    assert!(output.contains(&error) && output.contains(quiet), "{output}");
    assert!(output.contains(r#""key":"web""#) && output.lines().count() < 200);
}

#[test]
fn repeated_lines_are_shown_once_and_counted() {
    let sandbox = Sandbox::new();
    sandbox.write("app.log", "Mon 1 disk full\nMon 2 up\nMon 3 disk full\nMon 4 disk full\n");
    let run = sandbox.script(&block(RECIPES, "more: {key}"));
    run.success().stdout("Mon 1 disk full\nMon 2 up\n[2 more: disk full]\n");
}

#[test]
fn a_burst_of_errors_is_reported_after_it_goes_quiet() {
    let sandbox = Sandbox::new();
    sandbox.write("app.log", "ERROR disk 1\nINFO x\nERROR disk 2\nERROR disk 3\nERROR disk $(4)\n");
    let script = block(RECIPES, "./alert").replace("1/min", "1/s").replace("./alert", "echo");
    sandbox.script(&script).success().stdout("ERROR disk 1 (0 more)\nERROR disk $(4) (2 more)\n");
}

#[test]
fn a_limit_can_be_tried_on_an_old_log() {
    let sandbox = Sandbox::new();
    let (error, later) = ("2027-01-02 09:00:00 ERROR x\n", "2027-01-02 10:00:00 INFO y\n");
    sandbox.write("yesterday.log", flood("2027-01-02 09:00:00 INFO") + error + later);
    let run = sandbox.script(&block(RECIPES, "yesterday.log > /dev/null"));
    run.success().stderr(contains("peak level"));
    sandbox.script(&block(RECIPES, "kept.log")).success();
    let kept = sandbox.read("kept.log");
    assert!(kept.ends_with(&format!(" dropped]\n{error}{later}")) && kept.lines().count() < 200);
}

#[test]
#[ignore = "needs curl"]
fn replayed_traffic_has_only_the_gets_with_a_path() {
    let (api, sandbox) = (Api::start(), Sandbox::new());
    let requests = ["GET /a?b[1-2]", "POST /b", "GET 0", "GET /gone", "GET /moved"];
    let log = requests.iter().enumerate().map(|(second, request)| {
        format!("127.0.0.1 - - [02/Jan/2027:09:00:0{second} +0000] \"{request} HTTP/1.1\" 200 5\n")
    });
    sandbox.write("access.log", log.collect::<String>());
    let run = sandbox.script(&api.recipe("access.log")).success();
    assert_eq!(sorted(&stdout(&run)), ["200", "301", "404"]);
    assert_eq!(sorted(&api.requests().join("\n")), ["GET /a?b[1-2]", "GET /gone", "GET /moved"]);
}

#[test]
fn a_backup_is_whole_and_cron_can_change_its_cap() {
    let sandbox = Sandbox::new();
    sandbox.write("data", seq(1..=9999)).script(&block(RECIPES, "backup.tar")).success();
    sandbox.script("tar xOf backup.tar | cmp - data").success();
    let entry = block(RECIPES, "0 8 * * 1-5");
    sandbox.script(entry.split_once("~/.cargo/bin/").unwrap().1).success();
    sandbox.run("ctl backup status", "").stdout(contains("1MiB/s"));
}

#[test]
fn other_streams_pass_unchanged() {
    let sandbox = Sandbox::new();
    sandbox.write("motd.txt", "hello\n").write("events.jsonl", "{}\n");
    let script = block(RECIPES, "motd.txt").replace("./ship", "cat");
    sandbox.script(&script).success().stdout("hello\n{}\n");
}
