//! Puts the parts together, for each of the three commands.

mod dry_run;
mod files;
mod named;
mod start;
mod supervisor;

use std::path::PathBuf;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use anyhow::{Context, Result};

use self::files::Files;
pub use self::named::{Control, WaitSettings, control, wait};
use self::start::{Engine, Run};
use self::supervisor::Supervisor;
use crate::bucket::{Bucket, BucketSettings, Gaps, LocalLimit, Overflow};
use crate::console::Console;
use crate::exit::Exit;
use crate::input::InputSettings;
use crate::jobs::JobSettings;
use crate::named::{Lessee, Location, Session};
use crate::output::{Stamp, Stamper, StreamSettings};
use crate::pace::Limit;
use crate::report::{Losses, Progress, Reporter, StatsFormat, Subject, Tally, Total};
use crate::screen::Screen;
use crate::sys::{self, Signals};

/// What a run has been asked to do, checked and resolved.
pub struct Settings {
    pub input: InputSettings,
    pub bucket: BucketSettings,
    pub name: Option<Location>,
    pub destination: Destination,
    pub reports: ReportSettings,
    /// How long to go on after a SIGTERM.
    pub drain: Option<Duration>,
    pub max_wait: Option<Duration>,
    pub is_dry_run: bool,
}

pub enum Destination {
    Stdout(StreamSettings),
    Jobs(Box<JobSettings>),
}

pub struct ReportSettings {
    pub stamps: Vec<Stamp>,
    pub dropped: Option<PathBuf>,
    pub stats: Option<StatsFormat>,
    pub progress: bool,
    pub size: Option<Total>,
    pub quiet: bool,
}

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
    // A job finds the count of drops in its environment.
    let shows_gaps = rules.overflow.drops() && (has_marks || has_jobs);
    let gaps = shows_gaps.then(|| Gaps::new(input.key_rule.clone(), rules.max_memory));
    let console = Console::new(reports.quiet, screen);
    let engine = Engine::new(destination, is_dry_run, input.framing, &mut files, &mut rules)?;
    let (clock, wakers) = engine.clock_and_wakers();
    let limit = overall_limit(&rules, name, wakers.writer.clone(), &console)?;
    let stamper = Stamper::new(reports.stamps, &clock);
    let (inlet, bucket) = Bucket::new(rules.clone(), limit, gaps, clock, wakers);

    // Up to here nothing has been read, so a signal could simply kill us.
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
    let exit = supervisor.oversee(&parts, drain);
    // Freeing millions of keys one by one would only delay the end.
    std::mem::forget(parts);
    Ok(exit)
}

/// `None` unless it is asked for and stderr is a terminal.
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

fn overall_limit(
    settings: &BucketSettings,
    name: Option<Location>,
    writer: Waker,
    console: &Console,
) -> Result<Box<dyn Limit>> {
    let Some(name) = name else { return Ok(Box::new(LocalLimit::new(settings))) };
    let quotas = settings.quotas.iter().map(|rule| rule.quota).collect();
    let mut lessee = Lessee::new(settings.overall, quotas, settings.adapts && !settings.has_keys());
    lessee.drops = settings.overflow != Overflow::Block;
    Ok(Box::new(Session::new(name, lessee, console.clone()).start(writer)?))
}
