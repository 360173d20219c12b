//! Quotas and `--adapt`, shared through a name.

use super::*;

for_both_stores!(
    runs_share_a_quota,
    uneven_costs_share_a_quota,
    a_quota_holds_through_kills_and_stops,
    a_quota_outlasts_its_runs,
    wait_takes_quotas_and_a_cost,
    many_quotas_fit_in_the_store,
    a_refusal_pauses_all_runs_that_adapt,
    status_shows_the_quotas,
    wait_says_why_it_has_no_turn,
    a_quota_that_only_looks_shared_gets_a_notice,
);

/// Checks that no half second of `lines` costs more than `amount`, and returns how many there are.
fn assert_within(lines: &str, amount: u64, cost: impl Fn(&str) -> u64) -> usize {
    let times = stamped(lines).into_iter().map(|(time, _)| time);
    let costs: Vec<_> = times.zip(lines.lines().map(cost)).collect();
    for &(from, _) in &costs {
        let window = costs.iter().filter(|(time, _)| (from..from + 0.5).contains(time));
        assert!(window.map(|(_, cost)| cost).sum::<u64>() <= amount, "{lines}");
    }
    costs.len()
}

fn runs_share_a_quota(bucket: &Bucket) {
    let start = |rate| bucket.start(&format!("{rate} --quota 10/700ms -t=unix"), &seq(0..10));
    let outputs =
        ["200/s", "200/s", "unlimited"].map(start).each_mut().map(|run| run.finish().stdout);
    assert_eq!(assert_within(&outputs.concat(), 10, |_| 1), 30);
}

fn uneven_costs_share_a_quota(bucket: &Bucket) {
    let inputs = ["5\n1\n2\n".repeat(10), "90\n0\n40\n".into()];
    let mut runs = inputs.map(|input| bucket.start("5000/s --quota 100/700ms:1 -t=unix", &input));
    let output = runs.each_mut().map(|run| run.finish().stdout).concat();
    let cost = |line: &str| line.split_once('\t').unwrap().1.parse().unwrap();
    assert_eq!(assert_within(&output, 100, cost), 33);
}

fn a_quota_holds_through_kills_and_stops(bucket: &Bucket) {
    let start = |()| bucket.start("200/s --quota 30/500ms -t=unix --write-ahead", &seq(0..50));
    let mut runs = [(); 3].map(start);
    let mut output = runs[0].line() + &runs[1].line();
    runs[0].signal(Signal::KILL);
    runs[1].signal(Signal::STOP);
    pause(700);
    runs[1].signal(Signal::CONT);
    output.extend(runs.iter_mut().map(|run| run.finish().stdout));
    assert!(assert_within(&output, 30, |_| 1) > 100);
}

fn a_quota_outlasts_its_runs(bucket: &Bucket) {
    bucket.run("unlimited --quota 5/day", &seq(0..3)).success().stdout(seq(0..3));
    bucket.run("unlimited --quota 6/day", &seq(0..6)).success().stdout(seq(0..6));
    let mut resumed = bucket.start("unlimited --quota 5/day", &seq(3..9));
    resumed.await_message("the quota 5/day is used up");
    assert_eq!(resumed.signal(Signal::TERM).finish().stdout, seq(3..5));
    bucket.run("1000/s --quota 5/day -c 0 -dq", "a\n").success().stdout("");
}

fn wait_takes_quotas_and_a_cost(bucket: &Bucket) {
    let quotas = "1000/s --quota 3/h --quota 100/h:tokens";
    let wait = |cost| bucket.wait(&format!("{quotas} --cost {cost} --timeout 1min"));
    wait(60.0).success();
    wait(40.5).code(3);
    wait(40.0).success();
    bucket.run("1000/s --quota 3/h", "a\n").success();
    wait(0.0).code(3);
    let mut waiting =
        bucket.sandbox.start(&format!("wait {quotas} --cost 0 --name {}", bucket.name));
    waiting.await_message("the quota 3/h is used up");
}

fn many_quotas_fit_in_the_store(bucket: &Bucket) {
    let start = |run: u32| {
        let quotas = (0..8).map(|quota| format!("--quota {}/h ", 60 + 8 * run + quota));
        bucket.start(&format!("1000/s {}", quotas.collect::<String>()), &seq(0..50))
    };
    assert!([0, 1, 2].map(start).iter_mut().all(|run| run.finish().stdout == seq(0..50)));
    bucket.wait("1000/s --quota 60/h:n --cost 11 --timeout 1min").code(3);
    bucket.wait("1000/s --quota 60/h:n --cost 10 --timeout 1min").success();
}

fn a_refusal_pauses_all_runs_that_adapt(bucket: &Bucket) {
    let job = "[ $1.$LEAKY_TRY != a.1 ] || { echo 'Retry-After: 2' >&2; exit 75; }; echo $1";
    bucket.sandbox.write("job", job);
    let (options, started) = ("100/s --adapt --joblog log -- sh job", Instant::now());
    let mut refused = bucket.start(options, "a\n");
    eventually(|| bucket.sandbox.read("log").contains("refused"));
    pause(700);
    refused.signal(Signal::KILL).finish();
    bucket.wait("100/s --timeout 500ms").success();
    bucket.ctl("status").stdout(contains("runs with --adapt wait for "));

    let mut other = bucket.start(&format!("-t=unix {options}"), &seq(0..4));
    assert_eq!(other.line(), "0\n");
    assert!(started.elapsed() >= Duration::from_secs(2));
    // The second run continues at the adapted rate, which is far below its own rate.
    let times = stamped(&other.finish().stderr);
    assert!(times[3].0 - times[0].0 > 0.2, "{times:?}");
}

#[test]
fn wait_names_what_is_wrong_with_a_cost() {
    for (options, cause) in [
        ("--cost 5", "9000/min:.tokens"),
        ("--quota 9/s:n", "--cost"),
        ("--quota 9/s:n --cost 10", "more than the whole"),
        ("--quota 9/s:n --cost many", "a number"),
        ("--quota 1kB/s", "1kB/s:.size"),
    ] {
        leaky(&format!("wait 5/s --name x {options}"), "").code(2).stderr(contains(cause));
    }
}

fn status_shows_the_quotas(bucket: &Bucket) {
    let mut run = bucket.start("1000/s --quota 2/h --quota 10/120s:1", "1.5\n2\n3\n");
    run.await_message("the quota 2/h is used up");
    eventually(|| bucket.status()["next_turn_s"].as_f64() > Some(3000.0));
    bucket
        .ctl("status")
        .stdout(contains("2/h: 2 of 2 used, room in 3").and(contains("10/2min: 3.5 of 10 used\n")));
    let quota = &bucket.status()["quotas"][1];
    assert!(quota["used"] == 3.5 && quota["amount"] == 10 && quota["window_s"] == 120.0, "{quota}");
}

fn wait_says_why_it_has_no_turn(bucket: &Bucket) {
    let refusal = |options: &str, cause: &str| {
        bucket.wait(&format!("{options} --timeout 0")).code(3).stderr(contains(cause));
    };
    bucket.wait("1/50min --quota 1/10h").success();
    refusal("1/s", "--timeout: its rate allows none for ");
    refusal("1/s --quota 1/10h", "--timeout: the quota 1/10h is used up for 10h");
    bucket.ctl("pause --for 150min").success();
    refusal("1/s", "--timeout: it is paused for 2h");
    bucket.ctl("pause").success();
    refusal("1/s --quota 1/10h", "--timeout: it is paused\n");
}

fn a_quota_that_only_looks_shared_gets_a_notice(bucket: &Bucket) {
    bucket.wait("1000/s --quota 1000/min").success().stderr("");
    bucket.wait("1000/s --quota 1000/60s --quota 5/min --quota 9/h").success().stderr("");
    bucket.wait("1000/s --quota 9/day").success().stderr("");
    let notice = || contains("quota 1000/min, which is counted apart from 999/min").count(1);
    bucket.wait("1000/s --quota 999/min").success().stderr(notice());
    bucket.run("1000/s --quota 999/min", &seq(0..9)).success().stderr(notice());
}
