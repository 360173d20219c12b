//! Random options, stalls and faults. In every run, each record that was read is accounted for
//! exactly once and whole, order holds, and the process ends. `STRESS_RUNS=20000` makes it a long
//! test, and `STRESS_SEED` is the seed of the first run.

mod format;
mod play;
mod scenario;
mod slow_dropped;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;
use std::{env, panic, thread};

use self::format::{Format, Found, HEADER, Record};
use self::play::{Played, play};
use self::scenario::{Fault, Scenario, Source};
use crate::harness::*;

/// A run mostly sleeps, so this many go side by side.
const THREADS: u64 = 4;
/// After this, `--record-start` takes half a trace for a whole one.
const QUIET: Duration = Duration::from_millis(100);

#[test]
fn every_record_is_accounted_for_exactly_once() {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, runs) = (setting("STRESS_SEED", 0), setting("STRESS_RUNS", 160));
    let fails = |&seed: &u64| {
        let scenario = Scenario::new(seed);
        let outcome = panic::catch_unwind(|| check(&scenario));
        outcome.inspect_err(|_| eprintln!("seed {seed}: {scenario:?}")).is_err()
    };
    let failed: Vec<u64> = thread::scope(|scope| {
        let seeds = |lane| (first + lane..first + runs).step_by(THREADS as usize);
        let start = |lane| scope.spawn(move || seeds(lane).filter(fails).collect::<Vec<_>>());
        let threads: Vec<_> = (0..THREADS).map(start).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

/// The counts of the last summary, in either format.
struct Figures {
    read: usize,
    sent: usize,
    dropped: usize,
}

impl Figures {
    fn of(stderr: &str) -> Self {
        let text = stderr.lines().rfind(|line| line.starts_with("leaky: read "));
        let [read, sent, dropped] = ["read", "sent", "dropped"].map(|name| match text {
            Some(text) => number_after(&format!(" {name} "), text).unwrap(),
            None => stats(stderr)[name].as_u64().unwrap() as usize,
        });
        Self { read, sent, dropped }
    }
}

fn number_after(words: &str, text: &str) -> Option<usize> {
    text.split_once(words)?.1.split([' ', ',']).next()?.parse().ok()
}

fn check(scenario: &Scenario) {
    let mut records = scenario.records();
    let (total, header) = (records.len(), scenario.format.is_csv().then_some(HEADER));
    let halves = match scenario.source {
        Source::Pipe | Source::FileAsStdin => vec![&records[..]],
        Source::TwoFiles | Source::FileThenPipe => {
            vec![&records[..total / 2], &records[total / 2..]]
        }
    };
    let items = halves.iter().map(|half| header.into_iter().chain(half.iter().map(|it| &*it.text)));
    let parts: Vec<String> = items.clone().map(Iterator::collect).collect();
    let run = play(scenario, &parts);
    let was_killed_at_start = run.exit.is_none() && run.stderr.is_empty() && run.stdout.is_empty();
    if was_killed_at_start && matches!(scenario.fault, Fault::Terminate | Fault::AskForStats) {
        return assert_eq!(run.taken, 0);
    } else if scenario.format == Format::Traces && run.longest_quiet >= QUIET {
        return;
    }
    if scenario.fault.is_harmless() {
        let has_overflowed = scenario.has("--overflow fail") && run.exit == Some(3);
        assert!(run.exit == Some(0) || has_overflowed, "{:?}: {}", run.exit, run.stderr);
    }
    if scenario.format == Format::Bytes {
        return check_bytes(scenario, &run, &parts.concat());
    }

    let figures = Figures::of(&run.stderr);
    let fragment = number_after("cut off after ", &run.stderr);
    let read: Vec<_> =
        items.flatten().take(figures.read - usize::from(fragment.is_some())).collect();
    assert_eq!(read.len() + usize::from(fragment.is_some()), figures.read, "{}", run.stderr);
    let headers = read.iter().filter(|&&item| item == HEADER).count();
    let (count, length) = (read.len() - headers, read.concat().len() + fragment.unwrap_or(0));
    records.truncate(count);
    if run.taken > 0 {
        let taken = run.taken + if parts.len() > 1 { parts[0].len() } else { 0 };
        let untaken = length.checked_sub(taken).expect("what was read has vanished");
        // When a run stops between two lines of a trace, nothing shows that more were to come.
        if untaken > 0 {
            assert!(scenario.format == Format::Traces && run.exit != Some(0), "{}", run.stderr);
            let last = &mut records.last_mut().unwrap().text;
            last.truncate(last.len() - untaken);
            assert!(last.ends_with('\n'));
        }
    }
    assert!(run.exit != Some(0) || count == total || scenario.fault == Fault::CloseOutput);
    check_records(scenario, &run, &figures, &records, headers);
}

fn check_bytes(scenario: &Scenario, run: &Played, input: &str) {
    let Figures { read, sent, .. } = Figures::of(&run.stderr);
    assert!(input[..sent].starts_with(&run.stdout), "{}", run.stderr);
    assert!(sent == run.stdout.len() || scenario.fault == Fault::CloseOutput, "{}", run.stderr);
    assert!(input[sent..read] == run.lost, "{}", run.stderr);
    assert!(run.exit != Some(0) || sent == input.len());
}

/// `records` are those that were read, beside so many `headers`.
fn check_records(
    scenario: &Scenario,
    run: &Played,
    figures: &Figures,
    records: &[Record],
    headers: usize,
) {
    let (stderr, has_jobs) = (&run.stderr, scenario.has("-j3"));
    let received = Found::parse(&run.stdout, scenario.stamps, scenario.format, records);
    let lost = Found::parse(&run.lost, 0, scenario.format, records);
    assert!(!lost.is_cut_short, "the --dropped file ends in part of a record");
    assert!(!received.is_cut_short || !scenario.fault.is_harmless(), "stdout is cut short");
    assert!(headers == 0 || lost.numbers.is_empty() || run.lost.starts_with(HEADER));

    let mut open: BTreeSet<_> = (0..records.len()).collect();
    for number in received.numbers.iter().chain(&lost.numbers) {
        assert!(open.remove(number), "record {number} is there twice: {stderr}");
    }
    // What is still open was sent, into an output that then failed.
    let output_failed =
        scenario.fault == Fault::CloseOutput || (has_jobs && scenario.fault == Fault::FullOutput);
    assert!(open.is_empty() || output_failed, "records {open:?} are missing: {stderr}");
    let sent = received.numbers.len() + received.headers + open.len();
    // Headers look alike, and a job that is interrupted has been sent and is saved as well.
    let unseen = if output_failed { headers + if has_jobs { 3 } else { 0 } } else { 0 };
    assert!((sent..=sent + unseen).contains(&figures.sent), "{sent} came: {stderr}");

    assert!(received.marked <= figures.dropped, "{} were marked: {stderr}", received.marked);
    if run.exit == Some(0) && !output_failed {
        assert_eq!(lost.numbers.len(), figures.dropped, "{stderr}");
        assert!(lost.numbers.is_empty() || scenario.has("--overflow drop"), "{stderr}");
        assert!(has_jobs || received.headers == headers);
        assert!(!scenario.has("--mark") || received.marked == figures.dropped, "{stderr}");
        let lost_error = lost.numbers.iter().find(|&&number| records[number].is_error);
        assert!(!scenario.has("--pass") || lost_error.is_none(), "{lost_error:?} had to pass");
    }

    let mut latest = HashMap::new();
    for &number in received.numbers.iter().filter(|_| !has_jobs || scenario.has("-k ")) {
        let lane = scenario.has("--key").then_some(records[number].key);
        assert!(latest.insert(lane, number) < Some(number), "record {number} is out of order");
    }
}
