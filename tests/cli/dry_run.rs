use std::thread;

use predicates::str::contains;

use crate::harness::*;

#[test]
fn the_textbook_example_shows_each_departure_and_the_one_rejection() {
    let arrivals = "0 a\n0 b\n0 c\n0 d\n0.99 e\n0.99 f\n0.99 g\n0.99 h\n";
    let run =
        leaky("2/s -c 5 -d --replay --time-field 1 --dry-run -t=elapsed,level --mark", arrivals)
            .success();
    run.stderr(contains("dropped 1, unsent 0")).stderr(contains("peak level 5 (full)")).stdout(
        "0.000000\t3\t0 a\n0.500000\t2\t0 b\n1.000000\t4\t0 c\n1.500000\t3\t0 d\n\
         2.000000\t2\t0.99 e\n2.500000\t1\t0.99 f\n3.000000\t0\t0.99 g\n\
         3.000000\t0\t[leaky: 1 dropped]\n",
    );
}

#[test]
fn whole_seconds_are_spread_and_dates_go_by_the_log() {
    let line = |time: &str| format!("::1 - - [31/Dec/2026:23:59:{time} +0100] GET\n");
    let log = [line("58"), line("58"), "trace\n".into(), line("59"), line("57")].concat();
    let output = stdout(&leaky("unlimited --replay=2 --dry-run -t=elapsed,iso", log).success());
    let stamps: Vec<_> = output.lines().map(|line| &line[..32]).collect();
    let (first, second) =
        ("0.000000\t2026-12-31T22:59:58.000", "0.250000\t2026-12-31T22:59:58.500");
    let third = "0.500000\t2026-12-31T22:59:59.000";
    assert_eq!(stamps, [first, second, second, third, third]);
}

#[test]
fn the_peak_level_is_the_capacity_that_drops_nothing() {
    let log: String = (0..900).map(|n| format!("{}.{n:03} k{}\n", n / 300 * 60, n % 3)).collect();
    for keys in ["", "--key-field 2"] {
        let figures = |options: &str| {
            let options = format!("10/s {keys} --replay --dry-run --stats=json {options}");
            stats(&stderr(&leaky(&options, &*log).success()))
        };
        let enough = figures("")["peak_level"].as_u64().unwrap();
        assert_eq!(figures(&format!("-d -c {enough}"))["dropped"], 0);
        assert_ne!(figures(&format!("-d -c {}", enough - 1))["dropped"], 0);
        assert_eq!(figures("")["peak_rate_in"], 300.0);
    }
}

#[test]
fn the_result_does_not_depend_on_how_the_input_comes() {
    let sandbox = Sandbox::new();
    sandbox.write("list", seq(0..30_000));
    let dry = "leaky 1/h -c 50 --dry-run -t=elapsed,wait,level 2>&1";
    let whole = stdout(&sandbox.script(&format!("{dry} list")).success());
    let paused = format!("(head -c 9 list; sleep 0.2; tail -c +10 list) | {dry}");
    assert!(whole == stdout(&sandbox.script(&paused).success()));
    assert!(whole.contains("107996400.000000\t"));
    leaky("1/52week --dry-run", seq(0..200)).code(1).stderr(contains("hundred years"));
}

#[test]
fn jobs_are_printed_and_nothing_is_changed() {
    let sandbox = Sandbox::new();
    sandbox.write("ok", "b\n");
    let options = "--quota 2/min --name api --done ok --joblog log --dropped lost --dry-run -t";
    let run = sandbox.run(&format!("5/s {options} -- touch"), "a\nb\nit's\n\x1bc\n-rf\n");
    run.code(123)
        .stdout("0.000000\ttouch a\n0.200000\ttouch 'it'\\''s'\n60.600000\ttouch \"$(printf %b '\\0033c')\"\n")
        .stderr(contains("would fail"));
    assert_eq!(stdout(&sandbox.script("ls -A; cat ok")), "ok\nb\n");
}

#[test]
fn a_shell_makes_the_same_jobs_of_what_is_printed() {
    let sandbox = Sandbox::new();
    let printable = "a b\0it's $HOME\0back\\n\0é*\0".as_bytes();
    let unprintable = b"a\tb\0it's\n100%\\c\0end\t\n\n\0\x1b1\xff\xc2\x9b\0";
    sandbox.write("list", [printable, unprintable].concat());
    for command in ["-n 3 -- printf '<%s>' {}", "--stdin -- cat"] {
        let real = sandbox.run(&format!("unlimited -0 list {command}"), "").success();
        let real = real.get_output().stdout.clone();
        sandbox.script(&format!("leaky 1/h -0 --dry-run list {command} | sh")).stdout(real);
    }
}

#[test]
fn a_program_that_is_named_like_shell_syntax_is_quoted() {
    let sandbox = Sandbox::new();
    sandbox.write("show", "#!/bin/sh\necho \"$@\"\n").script("chmod +x show").success();
    for name in ["time", "if", "a=b"] {
        let dry_run = format!("echo x | leaky 1/s --dry-run -- {name} -f time");
        let script = format!("ln -s show {name}; PATH=$PWD:$PATH; {dry_run} | tee line | sh");
        sandbox.script(&script).success().stdout("-f time x\n");
        assert_eq!(sandbox.read("line"), format!("'{name}' -f time x\n"));
    }
}

/// Every arrival is 100 ms from any turn, which a busy machine may still miss. So it gets more tries.
#[test]
fn a_dry_run_sends_and_drops_what_a_real_replay_does() {
    let mut log = String::new();
    for (time, records) in [("0.0", 7), ("0.3", 4), ("0.7", 1), ("0.9", 6)] {
        for number in 0..records {
            let level = if number == 3 { "ERROR" } else { "INFO" };
            log += &format!("{time} k{} {level} {number}\n  trace\n", number % 2);
        }
    }
    let extras = ["", "--key-field 2", "--quota 3/10s -c 0", "--pass ERROR"];
    thread::scope(|scope| {
        for mode in ["block", "drop-newest", "drop-oldest", "fail"] {
            for extra in extras.iter().filter(|it| mode != "block" || !it.contains("quota")) {
                let options =
                    format!(r"5/s -c 2 -q --replay --record-start '^\S' --overflow {mode} {extra}");
                let log = &log;
                scope.spawn(move || {
                    let result = |options: &str| {
                        let run = leaky(options, &**log);
                        (run.get_output().status.code(), sorted(&stdout(&run)).join("\n"))
                    };
                    let dry = result(&format!("{options} --dry-run"));
                    assert!(
                        !dry.1.is_empty() && (0..3).any(|_| result(&options) == dry),
                        "{options}"
                    );
                });
            }
        }
    });
}
