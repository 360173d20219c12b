//! Everyday tasks, each in one command against a server, stopped by Ctrl-C and resumed.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::harness::*;
use crate::http::{self, Reply};

/// Starts a server that maps each request's target and body to a status and a body. Returns its URL.
fn serve(answer: impl Fn(&str, &str) -> (u16, String) + Send + Sync + 'static) -> String {
    http::serve(move |request| {
        let (status, body) = answer(&request.target, &request.body);
        Reply::new(status, body)
    })
}

/// Runs until `ok` lists so many records, and then stops by Ctrl-C.
fn interrupt_after(records: usize, sandbox: &Sandbox, arguments: &str) {
    let mut run = sandbox.start(arguments);
    eventually(|| sandbox.read("ok").lines().count() >= records);
    assert!(run.ctrl_c().finish().by(Signal::INT));
}

#[test]
#[ignore = "needs curl"]
fn ids_go_to_a_bulk_api_a_hundred_at_a_time() {
    for request in ["'URL/?ids={:url}'", "--json '[{:json}]' URL/"] {
        let times = Arc::new(Mutex::new(Vec::new()));
        let seen = times.clone();
        let url = serve(move |target, body| {
            let ids: Vec<String> = match target.strip_prefix("/?ids=") {
                Some(list) => list.split(',').map(Into::into).collect(),
                None => serde_json::from_str(body).unwrap(),
            };
            let mut times = seen.lock().unwrap();
            times.push(Instant::now());
            let recent = times.iter().filter(|time| time.elapsed().as_secs() < 1).count();
            (if ids.len() > 100 || recent > 20 { 429 } else { 200 }, ids.join("\n") + "\n")
        });
        let sandbox = Sandbox::new();
        let request = request.replace("URL", &url);
        let arguments = format!("10/s -n 100 --done ok ids -- curl -fsS {request} >> out");
        interrupt_after(500, sandbox.write("ids", seq(1..=3000)), &arguments);
        sandbox.run(&arguments, "").success();
        assert!(sandbox.read("out") == seq(1..=3000));
        assert_eq!(times.lock().unwrap().len(), 30);
    }
}

#[test]
#[ignore = "needs curl"]
fn a_csv_export_gets_the_answer_as_a_further_column() {
    let url = serve(|target, _| {
        let number: u64 = target.strip_prefix("/St%2C%20").unwrap().parse().unwrap();
        pause(number % 4 * 20);
        (if number.is_multiple_of(7) { 404 } else { 200 }, format!("zip{number}"))
    });
    let rows: String = (1..=60).map(|id| format!("{id},\"St, {id}\"\r\n")).collect();
    let sandbox = Sandbox::new();
    let arguments = format!(
        "30/s -j8 -k --csv --tag='{{}},' --done ok export -- curl -fsS {url}/{{city:url}} >> out"
    );
    interrupt_after(15, sandbox.write("export", format!("\u{feff}id,city\r\n{rows}")), &arguments);
    sandbox.run(&arguments, "").code(123);
    let found = (1..=60).filter(|id| id % 7 != 0);
    let expected: String = found.map(|id| format!("{id},\"St, {id}\",zip{id}\n")).collect();
    assert_eq!(sandbox.read("out"), expected);
}

#[test]
#[ignore = "needs curl"]
fn answers_stand_beside_their_ids_and_an_exhausted_account_stops_the_run() {
    let credit = Arc::new(AtomicUsize::new(40));
    let left = credit.clone();
    let url =
        serve(move |_, body| match left.fetch_update(SeqCst, SeqCst, |it| it.checked_sub(1)) {
            Ok(_) => (200, body.to_uppercase()),
            Err(_) => (429, r#"{"error":{"code":"insufficient_quota"}}"#.into()),
        });
    let prompts: String =
        (1..=60).map(|id| format!("{{\"id\":{id},\"text\":\"q{id}\"}}\n")).collect();
    let sandbox = Sandbox::new();
    let arguments = format!(
        r"30/s -j4 --json --tag='{{.id}}\t' --adapt --retries 3 --halt-after 3 --done ok prompts \
          -- curl -sS --fail-with-body --json {{.text:json}} {url} >> out"
    );
    interrupt_after(10, sandbox.write("prompts", prompts), &arguments);
    let started = Instant::now();
    sandbox.run(&arguments, "").code(123).stderr(predicates::str::contains("--halt-after"));
    assert!(started.elapsed() < Duration::from_secs(20));
    credit.store(20, SeqCst);
    sandbox.run(&arguments, "").success();
    let expected: String = (1..=60).map(|id| format!("{id}\t\"Q{id}\"\n")).collect();
    assert_eq!(sorted(&sandbox.read("out")), sorted(&expected));
}

#[test]
#[ignore = "needs curl"]
fn a_crawl_is_polite_to_each_host_and_a_slow_one_slows_no_other() {
    let (is_slow, most_open) = (Arc::new(AtomicBool::new(true)), Arc::new(AtomicUsize::new(0)));
    let (mut urls, mut pages) = (String::new(), String::new());
    for host in 0..12 {
        let (is_slow, most_open, open) = (is_slow.clone(), most_open.clone(), AtomicUsize::new(0));
        let url = serve(move |target, _| {
            most_open.fetch_max(open.fetch_add(1, SeqCst) + 1, SeqCst);
            pause(50);
            eventually(|| host > 0 || !is_slow.load(SeqCst));
            open.fetch_sub(1, SeqCst);
            (200, format!("{host}{target}\n"))
        });
        for page in 0..if host == 0 { 30 } else { 6 } {
            urls += &format!("{url}/{page}\n");
            pages += &format!("{host}/{page}\n");
        }
    }
    let sandbox = Sandbox::new();
    let arguments =
        "50/s --key-regex '//([^/]+)' --jobs-per-key 2 -j16 --done ok urls -- curl -gfsS >> out";
    let mut run = sandbox.write("urls", urls).start(arguments);
    eventually(|| sandbox.read("ok").lines().count() == 11 * 6);
    run.ctrl_c().await_message("waiting for 2 running jobs");
    is_slow.store(false, SeqCst);
    run.finish();
    sandbox.run(arguments, "").success();
    assert_eq!(sorted(&sandbox.read("out")), sorted(&pages));
    assert_eq!(most_open.load(SeqCst), 2);
}

#[test]
#[ignore = "needs curl"]
fn the_progress_of_long_jobs_can_be_told_apart_while_they_run() {
    let is_slow = Arc::new(AtomicBool::new(true));
    let waits = is_slow.clone();
    let url = serve(move |target, _| {
        eventually(|| !waits.load(SeqCst));
        (200, target.into())
    });
    let sandbox = Sandbox::new();
    let arguments = format!("9/s -j4 --tag --done ok list -- curl -f {url}/{{}} >> out");
    let mut run = sandbox.write("list", seq(1..=6)).start(&arguments);
    for number in 1..=4 {
        // A line of curl's meter.
        run.await_message(&format!("{number}\t  0 "));
    }
    run.ctrl_c().await_message("waiting for 4");
    is_slow.store(false, SeqCst);
    run.finish();
    sandbox.run(&arguments, "").success();
    let expected: String = (1..=6).map(|number| format!("{number}\t/{number}\n")).collect();
    assert_eq!(sorted(&sandbox.read("out")), sorted(&expected));
}
