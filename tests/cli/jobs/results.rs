//! No output is lost, wherever the job or leaky's own streams are slow.

use predicates::str::contains;

use super::job_log;
use crate::harness::*;

#[test]
fn output_that_goes_through_a_child_of_the_job_is_all_collected() {
    let job = "bash -c 'exec > >(sleep 0.0$(($1 % 3)); tee -a log); echo $1' _";
    let run = leaky(&format!("unlimited -j4 --done ok -- {job}"), seq(1..=40)).success();
    assert_eq!(sorted(&stdout(&run)), sorted(&seq(1..=40)));
    // With one slot, they keep their order too.
    leaky(&format!("unlimited --done ok -- {job}"), seq(1..=12)).success().stdout(seq(1..=12));
}

#[test]
fn a_child_that_holds_stdout_holds_no_slot() {
    let script = "if [ $1 = a ]; then (until [ -e b ]; do echo; sleep 0.1; done; echo late) & \
                  else touch b; fi";
    leaky(&format!("9/s --done ok -- sh -c '{script}' _"), "a\nb\n")
        .success()
        .stdout(contains("late"))
        .stderr("");
}

#[test]
fn a_job_whose_output_is_cut_off_has_failed() {
    let sandbox = Sandbox::new();
    sandbox
        .run("9/s --done ok -- sh -c 'while echo more; do sleep 0.1; done &' _", "a\n")
        .code(123)
        .stdout("")
        .stderr(contains("more\nmore\n"))
        .stderr(contains("job failed (its output was cut off"));
    assert_eq!(sandbox.read("ok"), "");
}

#[test]
#[cfg(target_os = "linux")]
fn a_pipe_that_gives_a_packet_at_a_time_is_read_to_its_end() {
    let job = "sh -c 'dd if=/dev/zero bs=512 count=40 oflag=direct'";
    let run = leaky(&format!("unlimited -j2 -- {job}"), seq(1..=2)).success();
    assert_eq!(stdout(&run).len(), 2 * 40 * 512);
}

#[test]
fn a_job_times_out_while_nobody_reads_stderr() {
    let sandbox = Sandbox::new();
    let job = "sh -c 'head -c 3000000 /dev/zero >&2; sleep 600'";
    let _run = sandbox.write("list", "a\n").start_script(&format!(
        "mkfifo fifo; exec leaky 9/s --timeout 200ms --joblog log list -- {job} 2<> fifo"
    ));
    eventually(|| sandbox.read("log").ends_with('\n'));
    assert_eq!(job_log(&sandbox.read("log"))[0]["outcome"], "timeout");
}

#[test]
fn while_nobody_reads_stdout_stderr_flows_and_jobs_time_out() {
    let script = r#"[ $1 = big ] && exec head -c 3000000 /dev/zero
        trap "echo ended >&2; exit" TERM; sleep 600 & wait"#;
    Sandbox::new()
        .start(&format!("9/s -j2 --timeout 2s --joblog log -- sh -c '{script}' _"))
        .feed("big\nslow\n")
        .await_message("ended");
}

#[test]
fn the_count_of_failures_agrees_with_the_stats() {
    let sandbox = Sandbox::new();
    let job = "sh -c '[ $1 -gt 22 ] && echo >> up && sleep 600' _";
    let mut run = sandbox.start(&format!("unlimited -j3 --stats=json -- {job}"));
    run.feed(seq(1..=25));
    eventually(|| sandbox.read("up").len() == 3);
    let said = run.signal(rustix::process::Signal::HUP).finish().stderr;
    assert!(said.contains("25 failed in all, of which 3 unfinished"), "{said}");
    assert_eq!(stats(&said)["failed"], 25);
}

#[test]
fn a_failure_gives_its_reason_before_a_short_quote() {
    let run = leaky("9/s -- false", format!("x{}\n", "é".repeat(500))).code(123);
    run.stderr(format!("leaky: job failed (exit status 1): 'x{}...'\n", "é".repeat(40)));
}
