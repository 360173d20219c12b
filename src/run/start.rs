//! Starts the threads of a run. Which threads there are depends on whether the run writes to
//! stdout, starts jobs, or is a dry run.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::dry_run::{DryRun, Printer, WakeUps};
use super::files::Files;
use super::settings::Destination;
use super::supervisor::{Event, Messenger, Parts, Supervisor};
use crate::bucket::{Bucket, BucketSettings, Inlet, Wakers};
use crate::console::Console;
use crate::exit::Exit;
use crate::input::{Framing, InputSettings, Parser, Replay};
use crate::jobs::{Host, JobFiles, JobSettings, Jobs, ShellLines};
use crate::output::{Page, Stamper, Stream, StreamSettings};
use crate::reader::{Filter, Reader, RecordSource, ReplaySource};
use crate::report::{Losses, Tally, WaitNotices};
use crate::sys::{self, Poller, Threads};
use crate::wake::{Clock, Sleeper, VirtualTime};
use crate::writer::{Outlet, Writer};

/// The parts that every kind of run has, built but not yet started.
pub struct Run {
    pub input: InputSettings,
    pub rules: BucketSettings,
    pub inlet: Inlet,
    pub bucket: Arc<Bucket>,
    pub console: Console,
    pub tally: Arc<Tally>,
    pub losses: Arc<Losses>,
    pub stamper: Option<Stamper>,
    pub supervisor: Supervisor,
}

/// The parts that differ between a run to stdout, a run of jobs and a dry run. The reader thread
/// sleeps on the `reader` field, and the writer thread on `writer`. An `Engine` is built before the
/// bucket, because the bucket needs handles to wake both threads.
pub enum Engine {
    Stdout { settings: StreamSettings, reader: Sleeper, writer: Sleeper },
    Jobs { settings: Box<JobSettings>, files: Box<JobFiles>, reader: Sleeper, writer: Poller },
    Dry { destination: Destination, time: Arc<VirtualTime>, wake_ups: WakeUps },
}

impl Engine {
    /// Builds the engine for `destination`. For jobs, this also opens the `--done` list and the job
    /// log, and lowers `rules.max_memory` to leave memory for the running jobs.
    pub fn new(
        destination: Destination,
        is_dry_run: bool,
        framing: Framing,
        files: &mut Files,
        rules: &mut BucketSettings,
    ) -> Result<Self> {
        let reader = Sleeper::default();
        Ok(match destination {
            _ if is_dry_run => {
                Self::Dry { destination, time: VirtualTime::new(), wake_ups: WakeUps::default() }
            }
            Destination::Stdout(settings) => {
                Self::Stdout { settings, reader, writer: Sleeper::default() }
            }
            Destination::Jobs(settings) => {
                let open = |option, path: &Path| files.append_to(option, path);
                let files =
                    Box::new(JobFiles::open(&settings, framing, rules.max_memory / 2, open)?);
                // The `--done` list stays in memory, so it counts against `--max-memory`. The
                // bucket and the running jobs each get half of the remainder.
                rules.max_memory = (rules.max_memory.saturating_sub(files.memory()) / 2).max(1);
                let writer = Poller::new().context("cannot set up the running of jobs")?;
                Self::Jobs { settings, files, reader, writer }
            }
        })
    }

    /// Returns the clock that the bucket reads, and the wakers with which it wakes both threads.
    pub fn clock_and_wakers(&self) -> (Clock, Wakers) {
        match self {
            Self::Stdout { reader, writer, .. } => {
                (Clock::Real, Wakers { reader: reader.waker(), writer: writer.waker() })
            }
            Self::Jobs { reader, writer, .. } => {
                (Clock::Real, Wakers { reader: reader.waker(), writer: writer.waker() })
            }
            Self::Dry { time, wake_ups, .. } => (Clock::Virtual(time.clone()), wake_ups.wakers()),
        }
    }
}

impl Run {
    /// Starts the threads. Returns the supervisor, and the parts that it has to watch.
    pub fn start(self, engine: Engine, max_wait: Option<Duration>) -> Result<(Supervisor, Parts)> {
        let Self { input, rules, inlet, bucket, console, tally, losses, stamper, supervisor } =
            self;
        let (framing, messenger) = (input.framing, supervisor.messenger());
        // A dry run does not really wait, so its notices about long waits go to a quiet console.
        let is_dry = matches!(engine, Engine::Dry { .. });
        let wait_notices = || {
            let labels = rules.quotas.iter().map(|rule| rule.label.clone()).collect();
            WaitNotices::new(
                if is_dry { Console::new(true, None) } else { console.clone() },
                labels,
            )
        };
        let writer =
            Writer::new(bucket.clone(), tally.clone(), wait_notices()).with_max_wait(max_wait);
        let reader_with = |filter: Option<Box<dyn Filter>>| {
            let (replay, key_rule) = (input.replay.clone(), input.key_rule.clone());
            let parser = Parser::new(input, &console);
            let source: Box<dyn RecordSource> = match replay {
                None => Box::new(parser),
                Some(settings) => {
                    let (clock, memory) = (bucket.clock().clone(), rules.max_memory / 16);
                    let replay = Replay::new(settings, clock, memory, console.clone());
                    Box::new(ReplaySource::new(parser, replay, wait_notices(), tally.clone()))
                }
            };
            Reader::new(source, filter, inlet, &rules, key_rule, tally.clone(), losses.clone())
        };
        let mut parts = Parts {
            bucket: bucket.clone(),
            reader: Threads::default(),
            writer: Threads::default(),
            jobs: None,
            losses: losses.clone(),
            tally: tally.clone(),
        };
        match engine {
            Engine::Stdout { settings, reader, writer: sleeper } => {
                let rate = rules.output_rate();
                let stream = Stream::new(
                    settings,
                    stamper,
                    bucket.clone(),
                    rate,
                    sleeper,
                    tally.clone(),
                    &console,
                );
                start_reader(reader_with(None), reader, &parts, messenger.clone())?;
                start_writer(writer, Box::new(stream), &parts, messenger);
            }
            Engine::Jobs { settings, files, reader, writer: poller } => {
                let from_jobs = messenger.clone();
                let host = Host {
                    bucket: bucket.clone(),
                    console: console.clone(),
                    tally: tally.clone(),
                    memory: rules.max_memory,
                    on_error: Box::new(move |error| from_jobs.send(Event::WriterEnded, Err(error))),
                };
                let (jobs, runner, list) = Jobs::start(*settings, *files, stamper, poller, host)?;
                parts.jobs = Some(jobs);
                start_reader(reader_with(Some(Box::new(list))), reader, &parts, messenger.clone())?;
                start_writer(writer, Box::new(runner), &parts, messenger);
            }
            Engine::Dry { destination, time, wake_ups } => {
                let (mark, commands, reader) = match destination {
                    Destination::Stdout(settings) => (settings.mark, None, reader_with(None)),
                    Destination::Jobs(settings) => {
                        let (lines, list) = ShellLines::open(
                            &settings,
                            framing,
                            rules.max_memory / 2,
                            console.clone(),
                        )?;
                        (None, Some(lines), reader_with(Some(Box::new(list))))
                    }
                };
                let printer = Printer::new(
                    bucket.clone(),
                    tally.clone(),
                    console.clone(),
                    Page::new(stamper, mark),
                    commands,
                );
                let dry_run = DryRun::new(time, wake_ups, writer, printer);
                parts
                    .reader
                    .spawn(move || dry_run.run(reader, &messenger))
                    .context("cannot start a thread")?;
            }
        }
        Ok((supervisor, parts))
    }
}

fn start_reader(
    mut reader: Reader,
    sleeper: Sleeper,
    parts: &Parts,
    messenger: Messenger,
) -> Result<()> {
    let read = move || {
        sys::sharpen_timers();
        let result = reader.run(|until| sleeper.sleep(until));
        let inlet = reader.finish();
        // Report the result before closing the inlet. Closing lets the writer finish, and the run
        // could then end without the supervisor having seen the reader's error.
        messenger.send(Event::ReaderEnded, result);
        inlet.close();
    };
    parts.reader.spawn(read).context("cannot start a thread")
}

fn start_writer(
    mut writer: Writer,
    mut outlet: Box<dyn Outlet>,
    parts: &Parts,
    messenger: Messenger,
) {
    let (bucket, has_jobs, from_writer) =
        (parts.bucket.clone(), parts.jobs.is_some(), messenger.clone());
    let started = parts.writer.spawn(move || {
        let result = writer.run(&mut *outlet);
        let exit = result.as_ref().err().map_or(Exit::Success, Exit::of);
        from_writer.send(Event::WriterEnded, result);
        let from_limit = from_writer.clone();
        // Dropping the overall limit can block, because a named bucket then returns its unused
        // leases to the store. In a run with jobs, another thread drops the limit, so that this
        // thread can keep watching the jobs.
        let release = move || {
            drop(bucket.take_limit());
            from_limit.tell(Event::WriterCleanedUp);
        };
        if has_jobs {
            let _ = Threads::default().spawn(release);
            outlet.wind_up(exit);
            from_writer.tell(Event::JobsEnded);
        } else {
            release();
        }
    });
    // If the writer thread could not start, send the events of a writer that started and failed.
    // The supervisor then shuts down as usual, and reports any records that the reader has already
    // read.
    if started.is_err() {
        messenger.send(Event::WriterEnded, started.context("cannot start a thread"));
        messenger.tell(Event::WriterCleanedUp);
        messenger.tell(Event::JobsEnded);
    }
}
