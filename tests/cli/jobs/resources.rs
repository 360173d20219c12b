//! Open files, processes, memory and slots that run short.

use predicates::prelude::*;
use predicates::str::contains;

use crate::harness::*;

/// Each job prints its record's worth of bytes, and waits until the test closes leaky's stdin.
const WAITING_JOB: &str = "sh -c 'head -c $1 /dev/zero; echo >> up; read x <&4; true' _ 4<&0";

#[test]
fn the_soft_limit_on_files_is_raised_for_leaky_and_not_for_its_jobs() {
    let sandbox = Sandbox::new();
    let job = "sh -c 'ulimit -Sn >> up; read x <&4; true' 4<&0";
    let mut run = sandbox
        .write("list", seq(1..=100))
        .start_script(&format!("ulimit -Sn 64; exec leaky unlimited -j100 list -- {job}"));
    eventually(|| sandbox.read("up") == "64\n".repeat(100));
    assert!(run.end_input().finish().status.success());
}

#[test]
fn at_the_hard_limit_fewer_jobs_run_and_no_output_is_lost() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.write("list", "70000\n".repeat(90)).start_script(&format!(
        "ulimit -n 64; exec leaky unlimited -j90 --max-memory 1MB list -- {WAITING_JOB}"
    ));
    let ended = run.await_message("open files").end_input().finish();
    assert!(ended.status.success(), "{}", ended.stderr);
    assert_eq!(ended.stdout.len(), 90 * 70_000);
}

#[test]
#[cfg(target_os = "linux")]
fn the_output_of_many_running_jobs_stays_near_the_memory_bound() {
    let sandbox = Sandbox::new();
    let mut run = sandbox
        .write("list", "400000\n".repeat(150))
        .start(&format!("unlimited -j150 --max-memory 4MiB list -- {WAITING_JOB}"));
    eventually(|| sandbox.read("up").len() == 150);
    assert!(run.figure("RssAnon:", false) < 8 << 10);
    assert_eq!(run.end_input().finish().stdout.len(), 150 * 400_000);
}

#[test]
fn output_that_cannot_be_kept_ends_the_run_and_its_job_is_not_done() {
    let sandbox = Sandbox::new();
    sandbox
        .script(
            "echo 3000000 | TMPDIR=none leaky 9/s --done done --dropped lost -- head /dev/zero -c",
        )
        .code(1)
        .stdout("")
        .stderr(
            contains("TMPDIR")
                .and(contains("unfinished (its output could not be kept): '3000000'")),
        );
    assert_eq!([sandbox.read("done"), sandbox.read("lost")], ["", "3000000\n"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_job_has_the_timer_slack_and_the_signals_that_leaky_was_given() {
    let show = "sh -c 'cat /proc/self/timerslack_ns; grep -E \"Sig(Ign|Blk)\" /proc/self/status'";
    let sandbox = Sandbox::new();
    let direct = stdout(&sandbox.script(&format!("trap '' HUP; {show}")));
    sandbox.script(&format!("trap '' HUP; echo a | leaky 9/s -- {show}")).stdout(direct);
}

/// Linux shares the processor among sessions first, so `nice` holds only within one.
#[test]
#[cfg(target_os = "linux")]
fn a_job_stays_in_the_session_and_has_no_terminal() {
    let (_screen, terminal) = crate::servers::terminal(80);
    let sandbox = Sandbox::new();
    // The session and the controlling terminal.
    sandbox.write("list", "a\n").write("show", "cut -d ' ' -f 6,7 /proc/self/stat");
    let script = "exec setsid -wc sh -c 'sh show; leaky 9/s list -- sh show'";
    let output = sandbox.shell(script).stdin(terminal).output().unwrap();
    let shown = String::from_utf8(output.stdout).unwrap();
    let [session, terminal, job_session, job_terminal] =
        shown.split_whitespace().collect::<Vec<_>>().try_into().unwrap();
    assert_ne!(terminal, "0");
    assert_eq!([job_session, job_terminal], [session, "0"]);
}

#[test]
fn a_key_that_has_all_its_jobs_running_delays_no_other() {
    let sandbox = Sandbox::new();
    let job = r#"sh -c 'echo "$1" >> up; case $1 in slow*) read x <&4; esac; echo "$1"' _ 4<&0"#;
    let list = ["slow\n".repeat(6), "quick\n".repeat(6)].concat();
    let mut run = sandbox
        .write("list", list)
        .start(&format!("unlimited --key-field 1 --jobs-per-key 2 -j3 list -- {job}"));
    assert_eq!([(); 6].map(|()| run.line()), ["quick\n"; 6]);
    eventually(|| sandbox.read("up").matches("slow").count() == 2);
    assert_eq!(run.end_input().finish().stdout, "slow\n".repeat(6));
    leaky("9/s --jobs-per-key 2 -- true", "").code(2).stderr(contains("--key-field"));
}

#[test]
fn a_job_whose_output_cannot_be_kept_is_ended() {
    Sandbox::new()
        .script("echo a | TMPDIR=none leaky 9/s -j2 -- sh -c 'yes; sleep 600'")
        .code(1)
        .stderr(contains("TMPDIR"));
}

#[test]
#[cfg(target_os = "linux")]
fn the_records_of_running_jobs_and_retries_count_toward_the_memory_bound() {
    for job in ["-- sh -c 'read x <&4' 4<&0", "--retries 1 --retry-delay 1h -- false"] {
        let sandbox = Sandbox::new();
        sandbox.write("list", format!("{}\n", "x".repeat(1 << 20)).repeat(60));
        let run = sandbox.start(&format!("unlimited -j64 --max-memory 16MiB --stdin list {job}"));
        pause(1000);
        assert!(run.figure("RssAnon:", false) < 24 << 10, "{job}");
    }
}
