//! Time and memory while the rate is never reached.

use std::process::Command;

use tempfile::TempDir;

use crate::inputs::Input;
use crate::run::{LEAKY, cost, heading, median, observe, on_terminal, output, race, row, shell};

/// `unlimited` would skip the pacer, so these rates are merely never reached.
const FEATURES: &[(&str, &str)] = &[
    ("plain lines", "1e11/s"),
    ("plain bytes", "900GB/s"),
    ("`-t`", "1e11/s -t"),
    ("`-t=iso`", "1e11/s -t=iso"),
    ("`-t=local`", "1e11/s -t=local"),
    ("`--stats`", "1e11/s --stats"),
    ("`--progress`", "1e11/s -p"),
    ("`--name`", "1e11/s --name \"$BUCKET\""),
    ("`--quota`", "1e11/s --quota 1e12/min"),
    ("`--pass`", "1e11/s --pass ERROR"),
    ("`--record-start`", "1e11/s --record-start '^[w0-9]'"),
    ("`--key-field`", "1e11/s --key-field 1"),
    ("`--key-regex`", "1e11/s --key-regex '//([^/]+)'"),
    ("`--key-field -t --name`", "1e11/s --key-field 1 --total 1e11/s -t --name \"$BUCKET\""),
    ("flood, `-d`", "1000/s -c 5 -dq"),
    ("flood, `drop-oldest`", "1000/s -c 5 -q --overflow drop-oldest"),
    ("flood, `-d --mark --pass`", "1000/s -c 5 -dq --mark --pass ERROR"),
    ("flood, `-d --key-regex`", "1000/s -c 5 -dq --key-regex '//([^/]+)'"),
];

type Maker = fn(u64) -> Input;

/// A name, the usual number of lines, and how to make them.
const SHAPES: [(&str, u64, Maker); 3] = [
    ("8 B", 20_000_000, Input::short),
    ("100 B", 5_000_000, Input::log),
    ("1 MB", 500, Input::long),
];

fn from_file(tool: &str, input: &Input) -> Command {
    shell(&format!("{tool} {input} | cat"))
}

fn from_pipe(tool: &str, input: &Input) -> Command {
    shell(&format!("cat {input} | {tool} | cat"))
}

type Feed = fn(&str, &Input) -> Command;

const FEEDS: [(&str, Feed); 2] = [("file", from_file), ("pipe", from_pipe)];

fn seconds(time: &f64) -> String {
    format!("{time:.3}")
}

pub fn against_peers() {
    heading(&["Seconds", "leaky, lines", "`pv -l`", "leaky, bytes", "`pv -L`", "`cat`"]);
    for (shape, lines, make) in SHAPES {
        let input = make(lines);
        for (source, feed) in FEEDS {
            let tools =
                ["leaky 1e11/s", "pv -ql -L 1000G", "leaky 900GB/s", "pv -q -L 1000G", "cat"];
            let times = race(7, tools.map(|tool| feed(tool, &input)));
            row(&format!("{lines} lines of {shape}, {source}"), times.iter().map(seconds));
        }
    }
    let input = Input::log(1_000_000);
    heading(&["Seconds", "`leaky -t`", "`ts`", "`ts -s %.s`"]);
    let times =
        race(3, ["leaky 1e11/s -t <", "ts <", "ts -s %.s <"].map(|tool| from_file(tool, &input)));
    row("1000000 lines of 100 B, file", times.iter().map(seconds));
}

pub fn features() {
    let home = TempDir::new().unwrap();
    // The larger input is read only once and only from a file, since it takes minutes.
    for (times, rounds, feeds) in [(1, 3, &FEEDS[..]), (10, 1, &FEEDS[..1])] {
        let (mut names, mut columns) = (vec![format!("Seconds, {times}x the input")], Vec::new());
        for (shape, lines, make) in SHAPES {
            let input = make(lines / 2 * times);
            for (source, feed) in feeds {
                names.push(format!("{shape}, {source}"));
                let commands = FEATURES.iter().map(|(_, options)| {
                    let mut command = on_terminal(feed(&format!("leaky {options}"), &input));
                    command.env("BUCKET", home.path().join("bucket"));
                    command
                });
                columns.push(race(rounds, commands));
            }
        }
        heading(&names.iter().map(String::as_str).collect::<Vec<_>>());
        for (index, (name, _)) in FEATURES.iter().enumerate() {
            row(
                name,
                columns
                    .iter()
                    .map(|times| format!("{:.2} ({:.1}x)", times[index], times[index] / times[0])),
            );
        }
    }
}

/// What a record costs when it has to queue for its key, as these rates are reached.
pub fn queues() {
    const LINES: u64 = 2_000_000;
    let mixed = Input::log(LINES);
    let sorted =
        Input::of((0..LINES).map(|n| format!("{:-<99}\n", format!("web{:03} ", n * 1000 / LINES))));
    heading(&["1,000 keys, 100-byte lines", "CPU, ns a record"]);
    for (name, options, input) in [
        ("no record waits", "1e11/s", &mixed),
        ("all wait for their key", "2000/s", &mixed),
        ("all wait for `--total`", "1e11/s --total 3e6/s", &mixed),
        ("sorted by key", "2000/s", &sorted),
        ("sorted by key, `-c 5`", "3e6/s -c 5", &sorted),
    ] {
        let run = |_| observe(&format!("exec leaky {options} --key-field 1 {input}"), 100, |_| {});
        let cpu = median((0..3).map(run).map(|run| run.cpu_seconds));
        row(name, [format!("{:.0}", cpu * 1e9 / LINES as f64)]);
    }
}

pub fn start_up() {
    let home = TempDir::new().unwrap();
    std::fs::write(home.path().join("line"), "one line\n").unwrap();
    let cat = output("command -v cat");
    let commands = [
        &[cat.trim(), "line"][..],
        &[LEAKY, "10/s", "line"],
        &[LEAKY, "wait", "1e9/s", "--name", "./bucket"],
    ];
    let commands = commands.map(|words| {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(&home).env_remove("LD_LIBRARY_PATH");
        command
    });
    let times = race(1000, commands);
    heading(&["", "`cat`, one line", "leaky, one line", "`leaky wait`, free file bucket"]);
    row("ms", times.iter().map(|time| format!("{:.2} ({:.2}x)", time * 1000.0, time / times[0])));
}

pub fn memory() {
    heading(&["Run", "Seconds", "Peak MiB"]);
    for (shape, lines, make) in SHAPES {
        let input = make(lines);
        let name = format!("{lines} lines of {shape}, consumer 0.5 s late");
        row(&name, cost(&format!("leaky 1e11/s {input}"), "(sleep 0.5; cat)"));
    }
    for options in ["1/h", "1/h --total 1e6/s", "100/s --max-memory 32MiB"] {
        for keys in [200_000, 2_000_000] {
            let input = Input::short(keys);
            row(
                &format!("{keys} keys at `{options}`"),
                cost(&format!("leaky {options} --key-field 1 {input}"), "cat"),
            );
        }
    }
}
