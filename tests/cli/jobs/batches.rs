//! `--batch`.

use predicates::prelude::*;
use predicates::str::contains;

use super::job_log;
use crate::harness::*;

#[test]
fn an_argument_is_repeated_for_each_record_or_is_a_list() {
    let run = |command: &str| leaky(&format!("1e3/s -n2 {command}"), "a b\n\nc,\nd").success();
    run("-- echo").stdout("a b c,\nd\n");
    run("-- echo x/{}.y - {#}:{}").stdout("x/a b.y x/c,.y - 1:a b 2:c,\nx/d.y - 3:d\n");
    run("-- echo page{#} {#}={:url}").stdout("page1 1=a%20b,c%2C\npage3 3=d\n");
    run("-- echo ?ids={:url} [{:json}]")
        .stdout("?ids=a%20b,c%2C [\"a b\",\"c,\"]\n?ids=d [\"d\"]\n");
    run("--stdin -- sh -c 'cat; echo $#' _").stdout("a b\nc,\n0\nd\n0\n");
}

#[test]
fn a_batch_does_not_wait_long_to_fill() {
    let mut run = Sandbox::new().start("1e3/s -n 100 -- echo");
    assert_eq!(run.feed("a\nb\n").line(), "a b\n");
}

#[test]
fn a_batch_fills_until_the_rate_lets_it_start() {
    let log: String = (0..9).map(|number| format!("{}.1\n", number * 25)).collect();
    leaky("1/min -n 100 -d --replay --dry-run -- echo", log)
        .success()
        .stdout("echo 0.1\necho 25.1 50.1\necho 75.1 100.1\necho 125.1 150.1 175.1\necho 200.1\n");
}

#[test]
fn a_batch_stays_within_the_limits_on_arguments() {
    let list = format!("{}\n", "x".repeat(999)).repeat(8000);
    for (argument, between) in [("{}", ' '), ("{:url}", ',')] {
        let run = leaky(&format!("unlimited -n 1000000 -- echo {argument}"), &*list).success();
        assert!(stdout(&run).replace(between, "\n") == list);
        assert!((2..80).contains(&stdout(&run).lines().count()));
    }
}

#[test]
fn the_rate_counts_jobs_and_a_quota_on_a_field_or_bytes_sums_the_batch() {
    leaky("1/h -b 2 --quota 2/h -n 3 -- echo", seq(1..=6)).success().stdout("1 2 3\n4 5 6\n");
    for (quota, jobs) in [("6/300ms:1", "1 2 3\n4\n"), ("4B/300ms", "1 2\n3 4\n")] {
        let run = leaky(&format!("1e3/s -n 9 --quota {quota} --stats=json -- echo"), seq(1..=4));
        assert!(stats(&stderr(&run.success().stdout(jobs)))["elapsed_s"].as_f64() >= Some(0.3));
    }
}

#[test]
fn a_record_that_a_guard_rejects_fails_alone() {
    let run = leaky("1e3/s -n 3 -k --stats=json -- echo", "a\n--help\nb\0\nc\nd\ne\n");
    let figures = stats(&stderr(&run.code(123).stdout("a c d\ne\n")));
    assert_eq!([&figures["sent"], &figures["failed"]], [6, 2]);
}

#[test]
fn a_record_that_is_too_long_for_an_argument_fails_alone() {
    for marker in ["{}", "{:url}"] {
        let input = format!("a\n{}\nb\n", "x".repeat(200_000));
        let run = leaky(&format!("1e3/s -n 3 -- echo {marker}"), input);
        let run = run.code(123).stderr(contains("too long for an argument"));
        assert_eq!(stdout(&run).replace(',', " "), "a b\n");
    }
}

#[test]
fn records_are_counted_and_listed_singly_so_a_resume_may_use_another_size() {
    let sandbox = Sandbox::new();
    let run = sandbox
        .run(
            "1e3/s -n 3 --done ok --joblog log --stats=json -- sh -c '[ \"$*\" != \"4 5 6\" ]' _",
            seq(1..=8),
        )
        .code(123)
        .stderr(contains("'4' and 2 more"));
    assert_eq!(stats(&stderr(&run))["failed"], 3);
    assert_eq!(sandbox.read("ok"), "1\n2\n3\n7\n8\n");
    assert_eq!(job_log(&sandbox.read("log"))[1]["record"], "4\n5\n6");
    sandbox.run("1e3/s -n 2 -k --done ok -- echo", seq(1..=9)).success().stdout("4 5\n6 9\n");
}

#[test]
fn a_batch_that_is_dropped_is_saved_and_counted_by_its_records() {
    let sandbox = Sandbox::new();
    let mut run = sandbox
        .start("1/s -c 0 -d -n 2 -k --dropped lost --stats=json -- sh -c 'echo $LEAKY_DROPPED'");
    assert_eq!(run.feed(seq(1..=6)).line(), "0\n");
    pause(1100);
    let ended = run.feed(seq(7..=8)).end_input().finish();
    assert_eq!([ended.stdout, sandbox.read("lost")], ["4\n".into(), seq(3..=6)]);
    assert_eq!(stats(&ended.stderr)["dropped"], 4);
}

#[test]
fn curl_never_gets_an_argument_for_each_record() {
    let sandbox = Sandbox::new();
    sandbox.write("curl", "").script("chmod +x curl").success();
    let run = |command: &str| sandbox.run(&format!("9/s -n 2 --dry-run -- {command}"), "a\nb\n");
    for wrong in ["-d id={} URL", "URL --json [{}]", "-fo {} URL", "URL -d", "URL/{}", "-f", "{}"] {
        for curl in ["./curl", "nice -n 5 ./curl", "timeout --signal KILL 5 xargs ./curl"] {
            run(&format!("{curl} {wrong}")).code(2).stdout("").stderr(contains("'URL?ids={:url}'"));
        }
    }
    run(r#"sh -c './curl -f "$@"' _"#).code(2).stdout("").stderr(contains("_ 'URL?ids={:url}'"));
    run(r#"sh -c './curl -f "$1"' _ 'URL?ids={:url}'"#).success();
    run(r#"sh -c './curl -fd "$(echo "$@")" URL' _"#).success();
    run("./curl -f 'URL?ids={:url}'").success().stdout("./curl -f 'URL?ids=a,b'\n");
    run("./curl -f --json '[{:json}]' URL").success().stdout(contains(r#"'["a","b"]' URL"#));
    run("./curl -fo page{#} -d ids={:url} URL").success().stdout(contains("page1 -d ids=a,b URL"));
}

#[test]
fn a_url_or_an_assignment_is_never_repeated() {
    let run = |options: &str| leaky(&format!("9/s -n 2 {options}"), "a\nb\n");
    for wrong in [
        r#"-- sh -c 'echo "$1"' _ 'http://host/bulk?ids={}'"#,
        "-- echo --post-data='ids={}'",
        "-- echo s3://bucket/{/}",
        "-- echo {}=1",
        "-- echo 'x={}&all={:url}'",
        "--trusted -- echo ids={}",
    ] {
        run(wrong).code(2).stdout("").stderr(contains("'ids={:url}'").and(contains("the input")));
    }
    run("-I % -- echo ids=%").code(2).stderr(contains("Leave out -I"));
    run("-- echo 'ids={:url}' page={#}").success().stdout("ids=a,b page=1\n");
    leaky("9/s -n 2 -- echo {}", "s3://x/a\nid=b\n").success().stdout("s3://x/a id=b\n");
}

#[test]
fn two_lists_in_one_argument_must_be_separated() {
    let run = |word: &str| leaky(&format!("9/s -n 2 --csv -- echo '{word}'"), "x,y\n1,2\n3,4\n");
    for wrong in ["?pts={x:url},{y:url}", "[{x:json},{y:json}]", "a={x:url}&b={y:url}/{x:url}"] {
        run(wrong).code(2).stdout("").stderr(contains("'?x={x:url}&y={y:url}'"));
    }
    run("?x={x:url}&y={y:url}").success().stdout("?x=1,3&y=2,4\n");
    run("[[{x:json}],[{y:json}]]").success().stdout("[[\"1\",\"3\"],[\"2\",\"4\"]]\n");
}

#[test]
fn a_script_must_be_able_to_read_its_whole_batch() {
    let run = |options: &str| leaky(&format!("9/s -n 2 {options}"), "a\nb\n");
    for wrong in [
        "'echo $1' _",
        "'echo $1'",
        "'echo ${1}' _ x/{}",
        "'echo $0'",
        "'echo $1/$2' _ dir {}",
        r#"'echo $1 | awk "{print \$2}"' _"#,
        "'f() { echo $@; }; f $1' _",
    ] {
        run(&format!("-- sh -c {wrong}")).code(2).stdout("").stderr(contains(r#""$@"' _ {}"#));
        run(&format!("--trusted -- sh -c {wrong}")).success();
    }
    for right in [
        r#"'echo "$@"' _ {}"#,
        "'echo $1 $2' _",
        "'echo $1 $2' _ {} {#}",
        "'echo $0 $1'",
        "'echo $0 $*'",
        "'a=$1; shift; echo $a $1' _",
        "'for x; do all=\"$all $x\"; done; : $1; echo $all' _",
        "'echo $1 | tr , \" \"' _ {:url}",
    ] {
        run(&format!("-- sh -c {right}")).success().stdout("a b\n");
    }
    leaky("9/s -n 3 -- sh -c 'echo $1 $2' _", "").code(2).stderr(contains("none after $2"));
    run("-- sh -c 'echo $1 $2'").code(2).stderr(contains("Put a _"));
    run("-- sh -c 'echo {}'").code(2).stderr(contains(r#""$@"' _ {}"#));
    run(r#"-- sh -c 'echo "$@"'"#).code(2).stdout("").stderr(contains(r#"'echo "$@"' _ '{}'"#));
}

#[test]
fn what_makes_no_sense_for_a_batch_is_refused() {
    for (options, other) in [
        ("--key-field 1 -- echo", "--key-field"),
        ("--tag -- echo", "--tag"),
        ("--trusted -- sh -c {}", "script"),
        ("-- awk {}", "script"),
    ] {
        leaky(&format!("9/s -n 2 {options}"), "")
            .code(2)
            .stderr(contains(other).and(contains("--batch")));
    }
}
