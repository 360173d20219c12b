//! The cost of `--key-rate`, and of a dry run with many keys.

use crate::inputs::Input;
use crate::run::{heading, race, row, shell};

/// Returns 1,000 `--key-rate` options, for the keys `{prefix}000.example` and up.
fn overrides(prefix: &str) -> String {
    (0..1000).map(|number| format!(" --key-rate {prefix}{number:03}.example=1e11/s")).collect()
}

/// Times keyed runs with and without `--key-rate`, at rates that are never reached. The times
/// include parsing the options.
pub fn key_rates() {
    const LINES: u64 = 5_000_000;
    let options = [String::new(), overrides("other"), overrides("web")];
    heading(&["ns a record", "No `--key-rate`", "1,000, for other keys", "1,000, for the hosts"]);
    for (name, input) in [
        ("100-byte lines from 1,000 hosts", Input::log(LINES)),
        ("8-byte lines, each with a new key", Input::short(LINES)),
    ] {
        let run =
            |options| shell(&format!("leaky 1e11/s -q --key-field 1 {options} {input} | cat"));
        let times = race(5, options.iter().map(run));
        let cell =
            |time: &f64| format!("{:.0} ({:.2}x)", time * 1e9 / LINES as f64, time / times[0]);
        row(name, times.iter().map(cell));
    }
}

/// Times a dry run in which every record has a new key, so that all jobs start at one instant of
/// virtual time. The time for each record must not grow with their number.
pub fn dry_runs() {
    heading(&["`1/s --key-field 1 --dry-run -- echo`", "Seconds", "ns a record"]);
    for keys in [80_000, 800_000] {
        let input = Input::short(keys);
        let script = format!("leaky 1/s --key-field 1 --dry-run {input} -- echo 2>/dev/null");
        let seconds = race(5, [shell(&script)])[0];
        let cells = [format!("{seconds:.2}"), format!("{:.0}", seconds * 1e9 / keys as f64)];
        row(&format!("{keys} keys"), cells);
    }
}
