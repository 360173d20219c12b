use std::io::Read;
use std::process::Stdio;

use predicates::str::{contains, is_match};
use rustix::process::Signal;

use crate::harness::*;
use crate::servers::terminal;

#[test]
fn each_kind_of_timestamp_is_a_column() {
    let run = leaky("10/s --timestamp=elapsed,delta,wait,iso,unix", "a\nb\nc").success();
    let columns = r"(\d\.\d{6}\t){3}\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z\t\d{10}\.\d{6}\t";
    let output =
        stdout(&run.stdout(is_match(format!("^{columns}a\n{columns}b\n{columns}c$")).unwrap()));
    let figures = |line: &str| {
        line.split('\t').take(3).map(|text| text.parse().unwrap()).collect::<Vec<f64>>()
    };
    let [_, b, c] = &output.lines().map(figures).collect::<Vec<_>>()[..] else {
        panic!("{output}")
    };
    assert!(c[0] >= 0.2 && (c[0] - b[0] - c[1]).abs() < 1e-5 && b[2] >= b[0], "{output}");
}

#[test]
fn records_of_one_write_are_no_time_apart() {
    let output = stdout(&leaky("1/h -b 3 -t=delta", seq(1..=3)));
    assert_eq!(output, "0.000000\t1\n0.000000\t2\n0.000000\t3\n");
}

#[test]
fn stats_come_at_the_end_and_on_sigusr1() {
    let run = leaky("50/s -d -c 2 --stats=json", seq(1..=9));
    let figures = stats(&stderr(&run));
    for (key, value) in
        [("read", 9), ("sent", 3), ("dropped", 6), ("bytes_sent", 6), ("peak_level", 2)]
    {
        assert_eq!(figures[key], value, "{key}");
    }
    assert!(
        figures["elapsed_s"].as_f64() >= figures["max_wait_s"].as_f64()
            && figures["max_wait_s"].as_f64() >= Some(0.04)
    );
    leaky("50/s --stats", "a\n").stderr(contains("read 1 line, sent 1"));

    let mut run = Sandbox::new().start("1/h");
    run.feed(seq(1..=3)).line();
    run.signal(Signal::USR1).await_message("read 3 lines");
    assert!(!run.has_ended());
}

#[test]
fn progress_draws_nothing_into_a_pipe() {
    leaky("50/s -p", seq(1..=10)).success().stdout(seq(1..=10)).stderr("");
}

#[test]
fn progress_makes_way_for_records_and_messages() {
    for command in ["", "-- echo", "-j2 -- sh -c 'echo $1 >&2' _"] {
        let (sandbox, (mut screen, terminal)) = (Sandbox::new(), terminal(60));
        let mut leaky = sandbox
            .write("in", seq(1001..=1020))
            .shell(&format!("exec leaky 20/s -p in {command}"));
        leaky
            .env("TERM", "xterm")
            .stdin(Stdio::null())
            .stdout(terminal.try_clone().unwrap())
            .stderr(terminal);
        let mut child = leaky.spawn().unwrap();
        drop(leaky);
        let mut shown = Vec::new();
        // A terminal that has been closed gives an error, not an end.
        let _ = screen.read_to_end(&mut shown);
        assert!(child.wait().unwrap().success());
        let shown = String::from_utf8(shown).unwrap();
        assert!(shown.contains("% [") && shown.contains(" sent, "), "{shown:?}");
        let after_last_erasure =
            |line: &str| line.rsplit("\x1b[2K").next().unwrap().to_owned() + "\n";
        let left: String = shown.lines().map(after_last_erasure).collect();
        assert_eq!(sorted(left.trim_end()), sorted(&seq(1001..=1020)), "{command}");
    }
}
