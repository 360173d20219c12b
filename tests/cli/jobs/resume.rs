//! `--done`.

use predicates::prelude::*;
use predicates::str::contains;
use rustix::process::Signal;

use crate::harness::*;

#[test]
fn each_entry_skips_one_record_and_nothing_is_erased() {
    let sandbox = Sandbox::new();
    sandbox
        .write("done", "\u{feff}a\r\nb\nb\nc")
        .run("1/day -b 3 --done done -- echo {#} {}", "a\nb\nb\nb\nc\n\na\n")
        .success()
        .stdout("4 b\n6 a\n")
        .stderr(contains("4 jobs"));
    assert_eq!(sandbox.read("done"), "\u{feff}a\r\nb\nb\nc\nb\na\n");
    sandbox.run("1e3/s -0 --done done -- echo", "a\0").code(1).stderr(contains("lines"));

    sandbox.write("one", "a").run("1e3/s --done one -- echo", "a\nb\n").success().stdout("b\n");
    assert_eq!(sandbox.read("one"), "a\nb\n");
}

#[test]
fn equal_records_are_different_jobs_if_the_command_has_their_number() {
    for failing in 1..=3 {
        let sandbox = Sandbox::new();
        let run = |bad| {
            let job = format!("sh -c '[ $1 != {bad} ] && echo $1' _ {{#}}");
            sandbox.run(&format!("1e3/s --done done -- {job}"), "a\na\na\n")
        };
        run(failing).code(123);
        run(0).success().stdout(format!("{failing}\n"));
        run(0).success().stdout("");
        assert_eq!(sorted(&sandbox.read("done"))[0], "a");
        sandbox.run("1e3/s --done done -- echo", "a\na\na\n").success().stdout("");
    }
}

/// Each list holds the exact bytes that leaky 0.3.0 wrote for the input beside it, in a run where
/// the jobs with the numbers in the last column failed.
#[test]
fn lists_with_numbered_repeats_from_version_0_3_0_are_honoured() {
    for (options, input, list, failed) in [
        ("", "a\nb\na\na\nc\t#1\nb\n", "b\na\t#3\nc\t#1\t#5\nb\t#6\n", "1\n4\n"),
        ("-0", "x\ny\0x\ny\0x\ny\0", "x\ny\0x\ny\t#3\0", "2\n"),
        ("--csv", "v\n\"a\nb\"\n\"a\nb\"\n\"a\nb\"\n", "\"a\\nb\"\n\"a\\nb\"\t#3\n", "2\n"),
    ] {
        let record = if options == "--csv" { "{v}" } else { "{}" };
        let arguments = format!("1e3/s {options} --done done -- sh -c 'echo $1' _ {{#}} {record}");
        let sandbox = Sandbox::new();
        sandbox.write("done", list).run(&arguments, input).success().stdout(failed);
        sandbox.run(&arguments, input).success().stdout("");
        assert!(sandbox.read("done").starts_with(list));
    }
}

#[test]
fn the_output_of_a_job_that_will_run_again_goes_to_stderr() {
    let sandbox = Sandbox::new();
    sandbox
        .run("1e3/s --done done -- sh -c 'echo \"<$1>\"; [ $1 = a ]' _", "a\nb\n")
        .code(123)
        .stdout("<a>\n")
        .stderr(contains("<b>\n"));
    assert_eq!(sandbox.read("done"), "a\n");
}

#[test]
fn a_row_of_several_lines_is_one_entry() {
    let sandbox = Sandbox::new();
    for expected in ["1 a\nb\n2 a\n", ""] {
        sandbox
            .run("1e3/s --csv --done done -- echo {#} {x}", "x\n\"a\nb\"\na\n")
            .success()
            .stdout(expected);
    }
    assert_eq!(sandbox.read("done").lines().count(), 2);
}

#[test]
fn a_list_that_is_one_huge_line_is_refused() {
    Sandbox::new()
        .write("done", "x".repeat(2 << 20))
        .run("9/s --max-memory 1MB --done done -- echo", "a\n")
        .code(1)
        .stdout("")
        .stderr(contains("--max-memory"));
}

#[test]
fn half_an_entry_is_taken_back() {
    let sandbox = Sandbox::new();
    // The limit is 512 or 1,024 bytes, by the shell.
    let list = format!("a\n{}\nb\n", "x".repeat(2000));
    sandbox
        .write("list", list)
        .script("ulimit -f 1; leaky 1e3/s --done done list -- true")
        .code(1)
        .stderr(contains("cannot write to --done"));
    assert_eq!(sandbox.read("done"), "a\n");
}

#[test]
fn half_a_result_is_taken_back() {
    let (sandbox, run) = (Sandbox::new(), "leaky 1e3/s --done done list -- seq >> out");
    sandbox.write("list", "3\n2000\n").script(&format!("ulimit -f 1; {run}")).code(1);
    sandbox.script(run).success();
    assert_eq!(sandbox.read("out"), seq(1..=3) + &seq(1..=2000));
}

#[test]
fn a_result_that_cannot_be_listed_is_taken_back() {
    let (sandbox, run) = (Sandbox::new(), "leaky unlimited --done ok list -- echo {#} >> out");
    sandbox.script(&format!("seq -f %050g 40 > list; ulimit -f 1; {run}")).code(1);
    sandbox.script(run).success();
    assert_eq!(sandbox.read("out"), seq(1..=40));
}

#[test]
fn a_stdout_that_a_rerun_would_erase_is_pointed_out() {
    let run =
        |redirection: &str| leaky(&format!("1e3/s -q --done done -- {redirection}"), "a\nb\n");
    assert_eq!(stderr(&run("echo > out").success()).matches(">>").count(), 1);
    for harmless in ["echo >> out", "true > out", "echo > /dev/null", "echo"] {
        run(harmless).success().stderr("");
    }
}

#[test]
fn a_list_serves_one_run_at_a_time() {
    let sandbox = Sandbox::new();
    let mut first = sandbox.start("5/s --done done -- echo");
    first.feed("a\n").line();
    sandbox.run("5/s --done done -- echo", "a\n").code(1).stderr(contains("another run"));
}

#[test]
fn the_list_and_the_log_follow_their_names() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start("1e3/s --done done --joblog log -- true");
    run.feed("a\n");
    eventually(|| sandbox.read("done") == "a\n");
    sandbox.script("printf edited > new; mv new done; mv log log.1").success();
    run.feed("b\n");
    eventually(|| sandbox.read("done") == "edited\nb\n");
    sandbox.run("5/s --done done -- echo", "a\n").code(1).stderr(contains("another run"));
    sandbox.script("rm done").success();
    assert!(run.feed("c\n").end_input().finish().status.success());
    assert_eq!(sandbox.read("done"), "c\n");
    assert_eq!(["log.1", "log"].map(|name| sandbox.read(name).lines().count()), [1, 2]);
}

#[test]
fn the_log_and_the_list_cannot_be_one_file() {
    leaky("5/s --done f --joblog f -- true", "a\n")
        .code(2)
        .stderr(contains("--joblog").and(contains("--done")));
}

/// Runs a list with duplicates, stops it midway, and resumes it. Returns the list and what ran.
fn stop_and_resume(stop: impl FnOnce(&mut Running) -> &mut Running) -> (String, String) {
    let (sandbox, list) = (Sandbox::new(), seq((0..60).map(|number| number % 40)));
    let arguments = "100/s -j4 --done done list -- sh -c 'sleep 0.05; echo $1 >> ran' _";
    let mut run = sandbox.write("list", &list).start(arguments);
    eventually(|| sandbox.read("done").lines().count() >= 10);
    assert!(!stop(&mut run).finish().status.success());
    sandbox.run(arguments, "").success();
    (list, sandbox.read("ran"))
}

#[test]
fn after_ctrl_c_and_a_rerun_each_job_has_run_exactly_once() {
    let (list, ran) = stop_and_resume(Running::ctrl_c);
    assert_eq!(sorted(&ran), sorted(&list));
}

#[test]
fn after_kill_9_and_a_rerun_no_job_is_missing() {
    let (list, ran) = stop_and_resume(|run| run.signal(Signal::KILL));
    let times = |text: &str, job| text.lines().filter(|&line| line == job).count();
    assert!(list.lines().all(|job| times(&ran, job) >= times(&list, job)));
    assert!(ran.lines().count() <= 60 + 4);
}
