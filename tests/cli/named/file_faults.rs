//! Faults and features that are specific to a bucket in a file.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::time::SystemTime;

use super::*;

#[test]
fn the_default_file_is_private_and_needs_only_a_home() {
    let bucket = Bucket::in_file();
    bucket
        .sandbox
        .script("XDG_RUNTIME_DIR=/a XDG_STATE_HOME=/b TMPDIR=/c leaky wait 1/h --name quota")
        .success();
    bucket.wait("1/h --timeout 0").code(3);
    assert_eq!(fs::metadata(bucket.sandbox.path(FILE)).unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn a_lock_that_is_never_released_is_got_round() {
    let bucket = Bucket::in_file();
    bucket.wait("100/s").success();
    let held = File::open(bucket.sandbox.path(FILE)).unwrap();
    held.lock().unwrap();
    let mut runs = [(); 3].map(|()| bucket.start("100/s", "a\n"));
    assert!(runs.iter_mut().all(|run| run.finish().status.success()));
    assert_eq!(bucket.status()["turns"], 4);
}

#[test]
fn a_file_that_is_emptied_or_removed_midway_frees_no_turn() {
    for damage in [": >", "rm"] {
        let bucket = Bucket::in_file();
        let mut run = bucket.start("1/h", "a\nb\n");
        run.line();
        bucket.sandbox.script(&format!("{damage} {FILE}")).success();
        eventually(|| !bucket.sandbox.read(FILE).is_empty());
        bucket.wait("1/h --timeout 0").code(3);
        assert_eq!(run.unread(), 0);
    }
}

#[test]
fn a_file_that_is_not_a_bucket_is_left_alone() {
    let sandbox = Sandbox::new();
    sandbox
        .write("notes", "mine\n")
        .run("ctl ./notes reset", "")
        .code(1)
        .stderr(contains("not a bucket"));
    sandbox.run("wait 5/s --name /dev/null", "").code(1);
    assert_eq!(sandbox.read("notes"), "mine\n");
}

#[test]
fn time_that_the_machine_was_off_counts() {
    let bucket = Bucket::in_file();
    let day = Duration::from_secs(86_400);
    bucket.wait("1/day").success();
    bucket.wait("1/day --timeout 0").code(3);
    let mut state: Value = serde_json::from_str(&bucket.sandbox.read(FILE)).unwrap();
    let written = Duration::from_nanos(state["clock"].as_u64().unwrap());
    assert!(SystemTime::UNIX_EPOCH.elapsed().unwrap().abs_diff(written) < PATIENCE);
    for time in ["/clock", "/booked", "/last_turn/at"] {
        let time = state.pointer_mut(time).unwrap();
        *time = (time.as_u64().unwrap() - day.as_nanos() as u64).into();
    }
    let state = state.to_string().replace(r#""leaky":3,"#, "").replacen('{', r#"{"leaky":3,"#, 1);
    bucket.overwrite(&state);
    bucket.wait("1/day --timeout 0").success();
}

#[test]
fn a_format_1_file_counts_from_when_it_was_written() {
    let bucket = Bucket::in_file();
    for (hours_ago, code) in [(23, 3), (25, 0)] {
        bucket.overwrite(&format_1(5_000_000_000, 86_400, "false", "null"));
        let file = File::options().write(true).open(bucket.sandbox.path(FILE)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(3600 * hours_ago)).unwrap();
        bucket.wait("1/day --timeout 0").code(code);
    }
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs unshare and time namespaces"]
fn a_container_with_another_monotonic_clock_sees_the_same_bucket() {
    let bucket = Bucket::in_file();
    let elsewhere = "unshare --user --map-current-user --time --monotonic 7200 --boottime 7200";
    if !bucket.sandbox.script(&format!("{elsewhere} true")).get_output().status.success() {
        return eprintln!("skipped: this machine allows no time namespace");
    }
    bucket.wait("1/h").success();
    bucket.sandbox.script(&format!("{elsewhere} leaky wait 1/h --name quota --timeout 0")).code(3);
}

#[test]
fn a_file_in_a_directory_that_the_group_may_write_to_is_the_groups_too() {
    let sandbox = Sandbox::new();
    for (directory, expected) in [(775, 0o664), (755, 0o644)] {
        let wait = format!("leaky wait 5/s --name {directory}/b");
        sandbox.script(&format!("umask 022; mkdir -m {directory} {directory}; {wait}")).success();
        let mode =
            fs::metadata(sandbox.path(&format!("{directory}/b"))).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, expected);
    }
}

#[test]
fn a_new_file_is_never_created_through_a_link() {
    let sandbox = Sandbox::new();
    sandbox.script("mkdir -m 775 shared; ln -s $PWD/other shared/b").success();
    sandbox.run("wait 1/s --name shared/b", "").code(1).stderr(contains("symbolic link"));
    assert!(!sandbox.path("other").exists());
    sandbox.write("other", "").run("wait 1/s --name shared/b", "").success();
}

#[test]
fn a_message_has_the_command_for_this_very_bucket() {
    let sandbox = Sandbox::new();
    for name in ["api", r"'it'\''s $(mine)'"] {
        sandbox.run(&format!("wait 5/s --name {name}"), "").success();
        sandbox.run(&format!("ctl {name} pause"), "").success();
        let message =
            stderr(&sandbox.run(&format!("wait 5/s -q --timeout 0 --name {name}"), "").code(3));
        sandbox.script(message.split('`').nth(1).unwrap()).success();
        sandbox.run(&format!("wait 5/s --name {name}"), "").success().stderr("");
        sandbox
            .run(&format!("1kB/s --name {name}"), "")
            .stderr(contains(format!("ctl {name} reset")));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_blocking_run_with_nothing_to_send_does_not_wake() {
    let mut run = Sandbox::new().start("100/s --name quota");
    run.feed("a\nb\n").line();
    run.line();
    pause(500);
    let before = run.figure("voluntary_ctxt_switches", true);
    pause(500);
    assert!(run.figure("voluntary_ctxt_switches", true) <= before + 1);
}
