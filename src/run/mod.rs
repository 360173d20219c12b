//! Puts the parts together, for each of the three commands.

mod files;
mod named;
mod supervisor;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};

use self::files::Files;
pub use self::named::{WaitSettings, control, wait};
use self::supervisor::{Event, Messenger, Supervisor};
use crate::bucket::{Bucket, Rules};
use crate::console::Console;
use crate::exit::Exit;
use crate::intake::{Input, Intake, JobList, KeyRule, Source};
use crate::outlet::{DoneList, JobSettings, Jobs, Outlet, Pool, Stamp, Stamper, Stream, Writer};
use crate::report::{Losses, Progress, Reporter, StatsFormat};
use crate::store::{Location, Named};
use crate::sys::{Crew, Signals};

pub struct Settings {
    pub rules: Rules,
    pub sources: Vec<Source>,
    pub key_rule: Option<KeyRule>,
    pub destination: Destination,
    pub name: Option<Location>,
    pub stamps: Vec<Stamp>,
    pub dropped: Option<PathBuf>,
    pub stats: Option<StatsFormat>,
    pub progress: bool,
    pub quiet: bool,
}

pub enum Destination {
    Stdout { write_ahead: bool },
    Jobs(JobSettings),
}

pub fn throttle(settings: Settings) -> Result<Exit> {
    let Settings { mut rules, sources, key_rule, destination, name, stamps, dropped, .. } =
        settings;
    let mut files = Files::inspect(&sources)?;
    let (progress, bar) =
        settings.progress.then(|| Progress::new(files.input_length())).flatten().unzip();
    let console = Console::new(settings.quiet, bar);

    let dropped =
        dropped.as_deref().map(|path| anyhow::Ok((files.append_to("--dropped", path)?, path)));
    let dropped = dropped.transpose()?;
    let (done, job_list) = match &destination {
        Destination::Jobs(jobs) => {
            open_job_list(jobs, &mut files, &mut rules).map(|(done, list)| (done, Some(list)))?
        }
        Destination::Stdout { .. } => (None, None),
    };

    let bucket = Arc::new(Bucket::new(rules));
    let mut named = name
        .zip(rules.overall_pacer())
        .map(|(name, pacer)| Named::new(name, pacer, console.clone()));
    if let Some(named) = &mut named {
        // What is admitted depends on it, from the first record on.
        named.refresh()?;
        bucket.follow(named.sighting());
    }

    let signals = Signals::catch().context("cannot set up signal handling")?;
    let losses = Arc::new(Losses::new(dropped, rules.framing, signals.bell())?);
    let reporter =
        Reporter::new(bucket.clone(), losses.clone(), console.clone(), progress, settings.stats);
    let supervisor = Supervisor::new(signals, reporter);
    let stamper = Stamper::new(stamps);
    let (outlet, pool): (Box<dyn Outlet>, _) = match destination {
        Destination::Stdout { write_ahead } => {
            (Box::new(Stream::new(bucket.clone(), &console, stamper, write_ahead)), None)
        }
        Destination::Jobs(jobs) => {
            let messenger = supervisor.messenger();
            let on_failure = move |error| messenger.send(Event::OutletEnded(Err(error)));
            let pool = Arc::new(Pool::new(
                bucket.clone(),
                console.clone(),
                jobs.retries,
                done,
                on_failure,
            )?);
            (Box::new(Jobs::new(jobs.command, pool.clone(), stamper)?), Some(pool))
        }
    };
    let intake = Intake::new(
        bucket.clone(),
        Input::new(sources, &rules),
        key_rule,
        job_list,
        losses.clone(),
    );
    let writer = Writer::new(bucket.clone(), outlet, named);
    let crew = start(intake, writer, bucket.clone(), supervisor.messenger());
    let crew = crew.context("cannot start a thread")?;
    let exit = supervisor.oversee(&bucket, &crew, pool.as_deref(), losses);
    // Freeing millions of keys one by one would only delay the end.
    std::mem::forget(bucket);
    Ok(exit)
}

/// The list of what is done stays in memory, so the bucket gets that much less.
fn open_job_list(
    jobs: &JobSettings,
    files: &mut Files,
    rules: &mut Rules,
) -> Result<(Option<DoneList>, JobList)> {
    let Some(path) = &jobs.done else { return Ok((None, JobList::new(Vec::new()))) };
    let (done, entries) = DoneList::open(
        files.append_to("--done", path)?,
        path,
        rules.framing,
        rules.max_memory / 2,
    )?;
    rules.max_memory = rules.max_memory.saturating_sub(size_of_val(&entries[..]) as u64).max(1);
    Ok((Some(done), JobList::new(entries)))
}

/// The writer comes first: if either thread cannot be started, nothing has been read yet.
fn start(
    intake: Intake,
    writer: Writer,
    bucket: Arc<Bucket>,
    messenger: Messenger,
) -> std::io::Result<Crew> {
    let (crew, from_writer) = (Crew::default(), messenger.clone());
    crew.spawn(move || from_writer.send(Event::OutletEnded(writer.run())))?;
    crew.spawn(move || {
        messenger.send(Event::IntakeEnded(intake.run()));
        bucket.end_input();
    })?;
    Ok(crew)
}
