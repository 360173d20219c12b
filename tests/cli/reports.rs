use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Instant;

use predicates::str::{contains, is_match};
use rustix::process::{Pid, Signal, kill_process_group};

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
fn progress_counts_what_the_rate_counts() {
    let sandbox = Sandbox::new();
    // The short half is read long before the rest, and is next to none of the bytes.
    sandbox.write("in", seq(1..=40) + &format!("{}\n", "x".repeat(100_000)).repeat(40));
    for (arguments, share) in [
        ("leaky 1/h -b 40 -p in", " 50% ["),
        ("leaky 1/h -b 40 -p in -- true", " 50% ["),
        ("cat in | leaky 1/h -b 40 -p -s 160", " 25% ["),
        ("cat in | leaky 1/h -b 40 -p --size 222B", " 50% ["),
    ] {
        let shown = on_terminal(&sandbox, &format!("{arguments} > /dev/null"), Some(share));
        // There is room for the echo of a Ctrl-C, so that the line can still be erased.
        let mut frames = shown.split('\r').filter_map(|frame| frame.strip_suffix("\x1b[K"));
        assert!(frames.all(|frame| frame.len() <= 66), "{shown:?}");
        assert!(shown.rsplit("\x1b[2K").next().unwrap().starts_with("leaky: stopped"), "{shown:?}");
    }
}

#[test]
fn progress_follows_an_order_before_another_record_has_left() {
    for (order, shown) in [("rate 6/h", " sent, 6.0/h"), ("pause", " sent, 0.0/s, paused")] {
        let script = format!(
            "seq 9999 | leaky 50/s -p --name n | (head -20; leaky ctl n {order}; cat) > /dev/null"
        );
        let all = on_terminal(&Sandbox::new(), &script, Some(shown));
        assert_eq!(all.matches("/s, paused").count(), all.matches(" 0.0/s, paused").count());
    }
}

#[test]
fn progress_says_why_nothing_leaves() {
    for (script, reason) in [
        ("seq 9 | leaky 9/s -p --quota 2/h", "quota used up"),
        (
            "leaky wait 9/s --name n; leaky ctl n pause; seq 9 | leaky 9/s -p --name n",
            "0.0/s, paused",
        ),
        ("seq 9 | leaky 9/s -p -- sh -c 'sleep 1'", "slots full, 1 running"),
    ] {
        on_terminal(&Sandbox::new(), script, Some(reason));
    }
}

/// Returns all that `script` writes to a terminal. It gets a Ctrl-C once `until` has shown there.
fn on_terminal(sandbox: &Sandbox, script: &str, until: Option<&str>) -> String {
    let (mut screen, terminal) = terminal(70);
    let mut command = sandbox.shell(script);
    command.env("TERM", "xterm").stdin(Stdio::null()).process_group(0);
    let mut child = command.stdout(terminal.try_clone().unwrap()).stderr(terminal).spawn().unwrap();
    drop(command);
    let (mut shown, mut buffer, started) = (String::new(), [0; 4096], Instant::now());
    let mut is_waiting = true;
    // A terminal that has been closed gives an error, not an end.
    while let Ok(count @ 1..) = screen.read(&mut buffer) {
        shown += str::from_utf8(&buffer[..count]).unwrap();
        if is_waiting
            && (until.is_some_and(|text| shown.contains(text)) || started.elapsed() > PATIENCE)
        {
            is_waiting = false;
            kill_process_group(Pid::from_child(&child), Signal::INT).unwrap();
        }
    }
    let succeeded = child.wait().unwrap().success();
    assert!(until.map_or(succeeded, |text| shown.contains(text)), "{script}: {shown:?}");
    shown
}

#[test]
fn progress_makes_way_for_records_and_messages() {
    for command in ["", "-- echo", "-j2 -- sh -c 'echo $1 >&2' _"] {
        let sandbox = Sandbox::new();
        sandbox.write("in", seq(1001..=1020));
        let shown = on_terminal(&sandbox, &format!("exec leaky 20/s -p in {command}"), None);
        assert!(shown.contains("% [") && shown.contains(" sent, "), "{shown:?}");
        let after_last_erasure =
            |line: &str| line.rsplit("\x1b[2K").next().unwrap().to_owned() + "\n";
        let left: String = shown.lines().map(after_last_erasure).collect();
        assert_eq!(sorted(left.trim_end()), sorted(&seq(1001..=1020)), "{command}");
    }
}

#[test]
fn progress_keeps_to_the_bottom_row_when_a_later_program_may_print() {
    let shown = on_terminal(&Sandbox::new(), "seq 1001 1009 | leaky 20/s -p | cat", None);
    let (region_set, region_ended) = (shown.find("\x1b[1;23r"), shown.find("\x1b[r"));
    assert!(region_set.is_some() && region_set < region_ended, "{shown:?}");
    assert!(shown.contains("\x1b[24;1H") && shown.contains(" sent, "), "{shown:?}");
    // Whatever leaky draws between saving and restoring the cursor is not in the output's rows.
    let drawing = regex::Regex::new(r"\x1b7.*?\x1b8|\x1bD|\x1b\[[AJ]|\r").unwrap();
    assert_eq!(drawing.replace_all(&shown, ""), seq(1001..=1009));
}

#[test]
fn progress_leaves_the_whole_terminal_to_a_pager() {
    let script = "stty -icanon <&2; seq 1001 1009 | leaky 20/s -p | cat";
    let shown = on_terminal(&Sandbox::new(), script, None);
    assert_eq!(shown.replace('\r', ""), seq(1001..=1009));
}

#[test]
fn the_job_log_may_go_to_a_stderr_file_that_is_not_empty() {
    let sandbox = Sandbox::new();
    sandbox.write("log", "x\n").run("100/s --joblog /dev/stderr -- true 2>>log", "a\n").success();
    assert!(sandbox.read("log").starts_with("x\n{"));
}

#[test]
fn only_a_terminal_is_told_to_press_ctrl_c_again() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n").write("job", "echo started >&2; sleep 1");
    let shown = on_terminal(&sandbox, "exec leaky 9/s in -- sh job", Some("started"));
    assert!(shown.contains("Ctrl-C again"), "{shown:?}");
    let ended = sandbox.start("9/s in -- sh job").await_message("started").ctrl_c().finish();
    assert!(ended.stderr.contains("waiting for 1 running job\n"), "{}", ended.stderr);
}

#[test]
fn drop_notices_give_way_only_to_the_progress_line() {
    for (option, has_notice) in [("", true), ("--mark", true), ("-p", false)] {
        let script = format!("(seq 9; sleep 2) | leaky 9/s -d -c 0 {option} > /dev/null");
        let shown = on_terminal(&Sandbox::new(), &script, None);
        assert_eq!(shown.contains("(8 so far)"), has_notice, "{shown:?}");
        assert!(shown.contains("dropped 8 of 9 lines in all"), "{shown:?}");
    }
}

#[test]
fn the_level_is_how_many_records_were_left_waiting() {
    leaky("100/s -c 9 -t=level", "a\nb\nc\n").success().stdout("2\ta\n1\tb\n0\tc\n");
}

#[test]
fn local_stamps_and_formats_go_by_the_time_zone() {
    let script = "echo a | TZ=IST-5:30 leaky 9/s -t='local,%z, %Z,unix,iso'";
    let output = stdout(&Sandbox::new().script(script).success());
    let [local, zone, unix, iso, "a\n"] = output.split('\t').collect::<Vec<_>>()[..] else {
        panic!("{output}")
    };
    assert!(local.ends_with("+05:30") && iso.ends_with('Z') && zone == "+0530, IST", "{output}");
    let micros = |date: &str| date.parse::<jiff::Timestamp>().unwrap().as_microsecond();
    assert_eq!([micros(local), micros(iso)], [unix.replace('.', "").parse::<i64>().unwrap(); 2]);
    leaky("9/s -t=%E", "a\n").code(2).stderr(contains("%E"));
}

#[test]
fn stats_give_the_rates_and_draw_the_run() {
    let stats = stats(&stderr(&leaky("20/s -c 30 -d --stats=json", seq(1..=100))));
    let figure = |key: &str| stats[key].as_f64().unwrap();
    assert_eq!([figure("rate_in"), figure("peak_rate_in")], [100.0; 2]);
    assert!((2.0..=20.01).contains(&figure("rate_out")), "{stats}");
    assert!((figure("rate_out")..=21.0).contains(&figure("peak_rate_out")), "{stats}");
    assert!((0.75..figure("max_wait_s")).contains(&figure("mean_wait_s")), "{stats}");

    let run = leaky("unlimited --replay --dry-run --stats=json", "0.0\n0.0\n0.0\n0.1\n0.2\n");
    let unpaced = crate::harness::stats(&stderr(&run));
    assert_eq!([&unpaced["rate_in"], &unpaced["rate_out"]], [20.0; 2]);

    let text = stderr(&leaky("1/h -c 0 -dq --stats", seq(1..=7)));
    assert!(text.contains("peak level 0 (full)"), "{text}");
    let rows = "in    █   mean 7.0/s, peak 7.0/s\n\
                out   ▂   mean 1.0/s, peak 1.0/s\n\
                drop  ▇   mean 6.0/s, peak 6.0/s\n";
    assert!(text.ends_with(rows), "{text}");
}

#[test]
fn with_batches_the_rates_count_records() {
    let stats = stats(&stderr(&leaky("2/s -n 200 --stats=json -- true", seq(1..=600))));
    assert!((100.0..=401.0).contains(&stats["rate_out"].as_f64().unwrap()), "{stats}");
}

#[test]
fn a_message_does_not_land_inside_a_line_of_a_job() {
    let sandbox = Sandbox::new();
    let job = "printf 'whole\\nhalf ' >&2; until [ -e go ]; do sleep 0.02; done; printf 'a line\\nend' >&2";
    let mut run =
        sandbox.write("job", format!("{job}; exit 1")).start("9/s --joblog log -- sh job");
    run.feed("a\n").await_message("whole").signal(Signal::TERM).await_message("waiting for 1");
    sandbox.write("go", "");
    let stderr = run.finish().stderr;
    let expected = "whole\nleaky: waiting for 1 running job\nhalf a line\nend\nleaky: ";
    assert!(stderr.starts_with(expected), "{stderr}");
}
