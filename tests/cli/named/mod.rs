//! Named buckets. The tests in this file run on both stores.

mod file_faults;
mod names;
#[cfg(feature = "redis")]
mod network;
#[cfg(feature = "redis")]
mod redis_faults;

use std::time::{Duration, Instant};

use predicates::prelude::*;
use predicates::str::contains;
use rustix::process::Signal;
use serde_json::Value;

use crate::drip::{self, Departure, stamped};
use crate::harness::*;
use crate::servers::Server;

struct Bucket {
    sandbox: Sandbox,
    name: String,
    redis: Option<Server>,
}

const FILE: &str = ".local/state/leaky/quota";

impl Bucket {
    fn in_file() -> Self {
        Self { sandbox: Sandbox::new(), name: "quota".into(), redis: None }
    }

    fn in_redis() -> Self {
        let redis = Server::redis(&[]);
        Self {
            name: format!("redis://127.0.0.1:{}#quota", redis.port),
            redis: Some(redis),
            ..Self::in_file()
        }
    }

    fn server(&self) -> &Server {
        self.redis.as_ref().unwrap()
    }

    fn start(&self, arguments: &str, input: &str) -> Running {
        let mut run = self.sandbox.start(&format!("--name {} {arguments}", self.name));
        run.feed(input).end_input();
        run
    }

    fn run(&self, arguments: &str, input: &str) -> assert_cmd::assert::Assert {
        self.sandbox.run(&format!("--name {} {arguments}", self.name), input)
    }

    fn wait(&self, arguments: &str) -> assert_cmd::assert::Assert {
        self.sandbox.run(&format!("wait {arguments} --name {}", self.name), "")
    }

    fn ctl(&self, order: &str) -> assert_cmd::assert::Assert {
        self.sandbox.run(&format!("ctl {} {order}", self.name), "")
    }

    fn status(&self) -> Value {
        serde_json::from_str(&stdout(&self.ctl("status --json").success())).unwrap()
    }

    fn content(&self) -> String {
        match &self.redis {
            Some(redis) => redis.cli("get leaky:quota"),
            None => self.sandbox.read(FILE),
        }
    }

    fn overwrite(&self, content: &str) {
        self.sandbox.write("content", content);
        let script = match &self.redis {
            Some(redis) => format!("redis-cli -p {} -x set leaky:quota < content", redis.port),
            None => format!("mkdir -p $(dirname {FILE}); cat content > {FILE}"),
        };
        self.sandbox.script(&script).success();
    }
}

/// Checks that the merged stamped `outputs` never burst above `rate`, and returns their departures.
/// The bound is generous, because stamps bunch a little on a busy machine.
fn assert_paced(outputs: &[String], rate: f64) -> Vec<Departure> {
    let mut merged = stamped(&outputs.concat());
    merged.sort_by(|a, b| a.0.total_cmp(&b.0));
    assert!(drip::burst(&merged, rate) < 0.15, "{merged:?}");
    merged
}

macro_rules! for_both_stores {
    ($($test:ident),* $(,)?) => {
        mod file {
            $(#[test] fn $test() { super::$test(&$crate::named::Bucket::in_file()) })*
        }
        #[cfg(feature = "redis")]
        mod redis {
            $(#[test] #[ignore = "needs redis-server"] fn $test() { super::$test(&$crate::named::Bucket::in_redis()) })*
        }
    };
}

// These modules use `for_both_stores!`, so they must be declared after it.
mod limits;
mod orders;

for_both_stores!(
    runs_share_one_rate_and_all_get_turns,
    a_byte_rate_and_a_burst_are_shared,
    long_lines_of_different_runs_do_not_leave_together,
    wait_takes_one_turn_or_none,
    an_interrupted_wait_costs_nothing,
    ctl_reaches_a_run_that_is_asleep,
    drops_go_by_the_shared_schedule,
    a_killed_or_stopped_run_holds_nobody_up,
    damaged_state_lets_nothing_pass_until_it_is_reset,
    state_from_a_later_clock_neither_wedges_nor_bursts,
    units_and_versions_do_not_mix,
    format_1_opens_with_its_orders_and_what_it_owes,
    what_the_releases_stored_becomes_format_3,
    an_order_can_be_given_for_a_time,
    capacity_follows_the_rate_in_force,
    a_run_that_drops_knows_of_a_resume,
    a_hundred_busy_runs_all_get_turns,
);

fn runs_share_one_rate_and_all_get_turns(bucket: &Bucket) {
    let mut runs = ["", "-d -c 99", "-- true"]
        .map(|options| bucket.start(&format!("40/s -t=unix {options}"), &seq(0..20)));
    let outputs = runs.each_mut().map(Running::finish).map(|ended| ended.stdout + &ended.stderr);
    assert_eq!(assert_paced(&outputs, 40.0).len(), 60);
    let spans = outputs.map(|output| stamped(&output)).map(|times| (times[0].0, times[19].0));
    assert!(spans.iter().all(|(first, _)| spans.iter().all(|(_, last)| first < last)), "{spans:?}");
}

fn a_byte_rate_and_a_burst_are_shared(bucket: &Bucket) {
    let (started, input) = (Instant::now(), seq(1000..3000));
    let mut runs =
        ["", "--lines"].map(|options| bucket.start(&format!("40kB/s -b 4kB {options}"), &input));
    assert!(runs.iter_mut().all(|run| run.finish().stdout == input));
    assert!(started.elapsed() >= Duration::from_millis(399));
}

fn long_lines_of_different_runs_do_not_leave_together(bucket: &Bucket) {
    let (started, input) = (Instant::now(), format!("a\n{}\n", "b".repeat(999)));
    let mut runs = [(); 4].map(|()| bucket.start("2500B/s --lines", &input));
    assert!(runs.iter_mut().all(|run| run.finish().stdout == input));
    // The last long line may leave only once the other three have been paid for, at 0.4 s each.
    assert!(started.elapsed() >= Duration::from_millis(1200));
}

fn wait_takes_one_turn_or_none(bucket: &Bucket) {
    bucket.ctl("status").code(1).stderr(contains("never been used"));
    bucket.ctl("pause").code(1);
    let started = Instant::now();
    for _ in 0..3 {
        bucket.wait("10/s").success().stderr("");
    }
    assert!(started.elapsed() >= Duration::from_millis(200));
    bucket.wait("1/h --timeout 1min").success();
    bucket.wait("1/h --timeout 0 -q").code(3).stderr("");
    bucket.wait("1/h --timeout 50min").code(3);
    assert_eq!([&bucket.status()["turns"], &bucket.status()["waiting"]], [4, 0]);
}

fn an_interrupted_wait_costs_nothing(bucket: &Bucket) {
    bucket.wait("1/h").success();
    for signal in [Signal::INT, Signal::KILL] {
        let mut wait = bucket.sandbox.start(&format!("wait 1/h --name {}", bucket.name));
        eventually(|| bucket.status()["waiting"] == 1);
        assert!(wait.signal(signal).finish().by(signal));
        eventually(|| bucket.status()["waiting"] == 0);
    }
    assert!(bucket.status()["next_turn_s"].as_f64() <= Some(3600.0));
}

fn ctl_reaches_a_run_that_is_asleep(bucket: &Bucket) {
    let mut run = bucket.start("1/h -t=unix --write-ahead", &seq(0..20));
    let first = run.line();
    bucket.ctl("pause").success();
    bucket.ctl("rate 20/s").success();
    bucket
        .wait("1/h --timeout 1day")
        .code(3)
        .stderr(contains("paused").and(contains("set to 20/s")));
    pause(400);
    assert_eq!(run.unread(), 0);
    bucket.ctl("resume").success();
    assert_eq!(assert_paced(&[first, run.finish().stdout], 20.0).len(), 20);
    bucket.ctl("reset").success();
    bucket.wait("1/h --timeout 0").code(3).stderr(contains("set to").not());
}

fn drops_go_by_the_shared_schedule(bucket: &Bucket) {
    bucket.run("1/h -b 3 -c 0 -dq", "a\nb\n").success().stdout("a\nb\n");
    bucket.run("1/h -b 3 -c 0 -dq", "c\nd\n").success().stdout("c\n");
    let mut run = bucket.sandbox.start(&format!("1/h -c 0 -d --name {}", bucket.name));
    run.feed("e\n").await_message("dropped 1 line");
    bucket.ctl("rate 100/s").success();
    eventually(|| run.feed("f\n").unread() > 0);
}

fn a_killed_or_stopped_run_holds_nobody_up(bucket: &Bucket) {
    let mut victims = Vec::new();
    for (round, signal) in [Signal::KILL, Signal::STOP].repeat(3).into_iter().enumerate() {
        let mut victim = bucket.start("1000/s --write-ahead", &seq(0..5000));
        victim.line();
        pause(round as u64 * 3);
        victim.signal(signal);
        victims.push(victim);
        bucket.run("1000/s", &seq(0..20)).success().stdout(seq(0..20));
    }
}

fn damaged_state_lets_nothing_pass_until_it_is_reset(bucket: &Bucket) {
    for content in ["\u{1}garbage", r#"{"leaky":1,"clock":12"#] {
        bucket.overwrite(content);
        let mut run = bucket.start("100/s", "a\n");
        run.await_message("damaged").await_message("quota");
        bucket.wait("100/s --timeout 0").code(1);
        assert_eq!((run.unread(), bucket.content().as_str()), (0, content));
        bucket.ctl("reset").success();
        assert_eq!(run.finish().stdout, "a\n");
    }
}

fn state_from_a_later_clock_neither_wedges_nor_bursts(bucket: &Bucket) {
    bucket.overwrite(&format!(
        r#"{{"leaky":2,"clock":{0},"serial":1,"rate":null,"booked":{1},"taken":[{1},{1}],"last_turn":{0},{2}}}{3}"#,
        4_000_000_000_000_000_000u64,
        4_000_000_000_300_000_000u64,
        r#""owed":null,"turns":1,"orders":{"at":0},"queue":[],"quotas":[],"adaptation":null"#,
        '\n'
    ));
    let started = Instant::now();
    bucket.run("10/s", &seq(0..3)).success().stdout(seq(0..3));
    assert!(started.elapsed() >= Duration::from_millis(500));
}

fn units_and_versions_do_not_mix(bucket: &Bucket) {
    bucket.wait("5/s").success();
    bucket.run("1kB/s", "a").code(2).stdout("").stderr(contains("counts records"));
    bucket.ctl("rate 1kB/s").code(2);
    bucket.overwrite(r#"{"leaky":99}"#);
    bucket.wait("5/s").code(1).stderr(contains("newer"));
    bucket.ctl("reset").code(1);
    assert_eq!(bucket.content(), r#"{"leaky":99}"#);
}

/// Returns what version 0.1.0 stored after one turn at the time `clock`, at a rate of one turn per
/// `seconds`.
fn format_1(clock: u64, seconds: u64, paused: &str, set_rate: &str) -> String {
    let period = seconds * 1_000_000_000;
    let next = [clock + period, clock + period / 21 * 20];
    format!(
        r#"{{"leaky":1,"clock":{clock},"rate":["records",1,{period}],"next":{next:?},"last_turn":{clock},"owed":1,"turns":1,"paused":{paused},"set_rate":{set_rate},"restart":null,"line":[]}}"#
    ) + "\n"
}

fn format_1_opens_with_its_orders_and_what_it_owes(bucket: &Bucket) {
    let unix_time = std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    let clock = if bucket.redis.is_some() { unix_time } else { 5_000_000_000 };
    bucket.overwrite(&format_1(clock, 3600, "true", r#"["records",1,3600000000000]"#));
    for _ in ["before it is migrated", "and after"] {
        let status = bucket.status();
        assert!(status["paused"] == true && status["rate"] == "1/h" && status["turns"] == 1);
        assert!((3500.0..=3600.0).contains(&status["next_turn_s"].as_f64().unwrap()), "{status}");
        let mut wait = bucket.sandbox.start(&format!("wait 1/s --name {}", bucket.name));
        wait.await_message("is paused");
    }
    bucket.ctl("resume").success();
    bucket.wait("100/s --timeout 50min").code(3);
    bucket.ctl("reset").success();
    bucket.wait("100/s --timeout 10s").success();
}

/// The booked turns and the quota usage in these files expire as real time passes, so only the unit
/// tests check them.
fn what_the_releases_stored_becomes_format_3(bucket: &Bucket) {
    let stored = match bucket.redis {
        Some(_) => [
            include_str!("stored/0.1.0-redis"),
            include_str!("stored/0.2.0-redis"),
            include_str!("stored/0.3.0-redis-orders"),
        ],
        None => [
            include_str!("stored/0.1.0-file"),
            include_str!("stored/0.2.0-file"),
            include_str!("stored/0.3.0-file-orders"),
        ],
    };
    for (content, turns) in stored.into_iter().zip([1, 4, 2]) {
        bucket.overwrite(content);
        assert_eq!(bucket.status()["paused"], true);
        bucket.ctl("resume").success();
        assert!(bucket.content().starts_with(r#"{"leaky":3,"#));
        let status = bucket.status();
        assert!(status["paused"] == false && status["rate"].is_string(), "{status}");
        assert_eq!(status["turns"], turns);
    }
}

fn an_order_can_be_given_for_a_time(bucket: &Bucket) {
    bucket.wait("100/s").success();
    bucket.ctl("rate 1/h --for 1h").success();
    bucket.ctl("status").stdout(contains("1/h, set by ctl for 3"));
    let started = Instant::now();
    bucket.ctl("pause --for 300ms").success();
    bucket.ctl("rate 1/h --for 500ms").success();
    bucket.run("100/s -q", "a\nb\n").success().stdout("a\nb\n");
    assert!(started.elapsed() >= Duration::from_millis(500));
    assert!(bucket.status()["paused"] == false && bucket.status()["rate"].is_null());
}

fn capacity_follows_the_rate_in_force(bucket: &Bucket) {
    let steered = |options: &str, rate: &str| {
        let mut run = bucket.sandbox.start(&format!("{options} -d --name {}", bucket.name));
        run.feed("first\n").line();
        bucket.ctl(&format!("rate {rate}")).success();
        run.await_message(&format!("set to {rate}"));
        pause(200);
        run.feed(seq(0..500)).end_input().finish().stdout
    };
    assert_eq!(steered("10/s", "1000/s"), seq(0..500));
    assert_eq!(steered("1000/s -c 300ms", "10/s"), seq(0..4));
}

fn a_run_that_drops_knows_of_a_resume(bucket: &Bucket) {
    bucket.wait("10/s").success();
    bucket.ctl("pause").success();
    let mut run = bucket.sandbox.start(&format!("10/s -d -c 0 --name {}", bucket.name));
    run.feed("a\n").await_message("dropped 1 line");
    bucket.ctl("resume").success();
    pause(1000);
    assert_eq!(run.feed("b\n").end_input().finish().stdout, "b\n");
}

fn a_hundred_busy_runs_all_get_turns(bucket: &Bucket) {
    bucket.sandbox.write("input", seq(0..9999));
    let start = |_| bucket.sandbox.start(&format!("50/s --name {} input", bucket.name));
    let runs: Vec<_> = (0..100).map(start).collect();
    eventually(|| runs.iter().all(|run| run.unread() > 0));
    bucket.ctl("pause").success();
    bucket.wait("50/s --timeout 1s").code(3);
}
