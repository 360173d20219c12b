//! The main command, `leaky RATE`: builds the parts of a run, starts it, and waits for its end.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use anyhow::{Context, Result};

use super::files::Files;
use super::settings::{Destination, ReportSettings, Settings};
use super::start::{Engine, Run};
use super::supervisor::Supervisor;
use crate::bucket::{Bucket, BucketSettings, Gaps, LocalLimit, Overflow};
use crate::console::Console;
use crate::exit::Exit;
use crate::input::InputSettings;
use crate::named::{ClientSettings, LeaseClient, Location, Session};
use crate::output::{Stamper, StreamSettings};
use crate::pace::Limit;
use crate::report::{Losses, Progress, Reporter, Subject, Tally, Total};
use crate::screen::Screen;
use crate::sys::{self, Signals};

/// With `--name`, a smaller `--max-wait` is raised to this value. Even an idle named bucket makes a
/// run wait briefly: it books the turn slightly ahead, so that its reply arrives in time. That
/// short wait must not stop the run.
const TIME_TO_BOOK_A_TURN: Duration = Duration::from_millis(50);

/// Runs `leaky RATE` to its end, and returns how the process should exit.
pub fn throttle(settings: Settings) -> Result<Exit> {
    let Settings {
        input,
        bucket: mut rules,
        name,
        destination,
        mut reports,
        drain,
        max_wait,
        is_dry_run,
    } = settings;
    let mut files = Files::inspect(&input.sources)?;
    rules.input_is_complete = files.input_length().is_some() && !rules.is_replay;
    let (screen, progress) = progress(&mut reports, &input, &files).unzip();
    let dropped = match &reports.dropped {
        Some(path) => Some((files.append_to("--dropped", path)?, path.as_path())),
        None => None,
    };
    let has_jobs = matches!(destination, Destination::Jobs(_));
    let has_marks =
        matches!(destination, Destination::Stdout(StreamSettings { mark: Some(_), .. }));
    // Counting consecutive drops takes work, so the bucket does so only if the counts are shown: by
    // `--mark`, or by `LEAKY_DROPPED` in a job's environment.
    let shows_gaps = rules.overflow.drops() && (has_marks || has_jobs);
    let gaps = shows_gaps.then(|| Gaps::new(input.key_rule.clone(), rules.max_memory));
    let console = Console::new(reports.quiet, screen);
    let engine = Engine::new(destination, is_dry_run, input.framing, &mut files, &mut rules)?;
    let (clock, wakers) = engine.clock_and_wakers();
    let max_wait = max_wait.map(|longest| match name {
        Some(_) => longest.max(TIME_TO_BOOK_A_TURN),
        None => longest,
    });
    let limit = overall_limit(&rules, name, wakers.writer.clone(), &console)?;
    let stamper = Stamper::new(reports.stamps, &clock);
    let (inlet, bucket) = Bucket::new(rules.clone(), limit, gaps, clock, wakers);

    // Install the signal handlers before the first read, so that a signal cannot lose records
    // silently. Until now nothing has been read, so it was harmless for a signal to kill the
    // process.
    let signals = Signals::catch().context("cannot set up signal handling")?;
    if (has_jobs && !is_dry_run) || console.has_progress() {
        // Before Ctrl-Z stops leaky, the jobs must be stopped and the progress line removed.
        signals.catch_suspend().context("cannot set up signal handling")?;
    }
    let losses = Arc::new(Losses::new(dropped, input.framing, signals.waker())?);
    let unit = rules.rate().unit();
    let tally = Arc::new(Tally::new(unit));
    let reporter = Reporter::new(
        Subject { noun: input.noun(), unit, has_jobs, is_dry_run },
        tally.clone(),
        bucket.clone(),
        losses.clone(),
        console.clone(),
        progress,
        reports.stats,
    );
    let supervisor = Supervisor::new(signals, reporter);
    let run = Run { input, rules, inlet, bucket, console, tally, losses, stamper, supervisor };
    let (supervisor, parts) = run.start(engine, max_wait)?;
    let exit = supervisor.supervise(&parts, drain);
    // The process is about to exit, and freeing millions of keys one by one would only delay that.
    std::mem::forget(parts);
    Ok(exit)
}

/// Sets up the progress line. Returns `None` unless `--progress` was given and stderr is a
/// terminal.
fn progress(
    reports: &mut ReportSettings,
    input: &InputSettings,
    files: &Files,
) -> Option<(Screen, Progress)> {
    let screen = reports.progress.then(Screen::of_stderr)??;
    let in_files =
        |length| Total::of_files(input.sources.clone(), length, input.framing.delimiter());
    let total = reports.size.take().or_else(|| files.input_length().map(in_files));
    Some((screen, Progress::new(total.unwrap_or(Total::Unknown), sys::now())))
}

/// Returns the limit on all records together: the named bucket at `name` if there is one, and
/// otherwise a limit private to this run. A named bucket uses `writer` to wake the writer thread.
fn overall_limit(
    settings: &BucketSettings,
    name: Option<Location>,
    writer: Waker,
    console: &Console,
) -> Result<Box<dyn Limit>> {
    let Some(name) = name else { return Ok(Box::new(LocalLimit::new(settings))) };
    let client = LeaseClient::new(ClientSettings {
        quotas: settings.quotas.iter().map(|rule| rule.quota).collect(),
        adapts: settings.adapts_overall_rate(),
        is_nonblocking: settings.overflow != Overflow::Block,
        ..ClientSettings::new(settings.overall)
    });
    Ok(Box::new(Session::new(name, client, console.clone()).start(writer)?))
}
