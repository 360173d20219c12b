//! Tells the user what is happening: drop notices, progress and stats.

mod drop_notices;
mod dropped_file;
mod drops_by_key;
mod losses;
mod progress;
mod stats;
mod stderr_writer;
mod tally;
mod traffic;
mod waits;

use std::sync::Arc;
use std::time::Duration;

use indicatif::{BinaryBytes, HumanCount};

use self::drop_notices::DropNotices;
pub use self::losses::Losses;
pub use self::progress::{Progress, Total};
use self::stats::Stats;
pub use self::stats::StatsFormat;
pub use self::stderr_writer::StderrWriter;
pub use self::tally::{Counts, Tally};
pub use self::traffic::Direction;
use self::traffic::Traffic;
pub use self::waits::WaitNotices;
use crate::bucket::Bucket;
use crate::console::Console;
use crate::exit::Exit;
use crate::pace::{Time, Unit};

/// The longest that Ctrl-Z waits for the progress line to be removed, as stderr may be blocked.
const TIME_TO_HIDE_PROGRESS: Duration = Duration::from_millis(200);

/// What the reports are about.
#[derive(Clone, Copy)]
pub struct Subject {
    /// What to call a record.
    pub noun: &'static str,
    /// What the rate counts.
    pub unit: Unit,
    pub has_jobs: bool,
    pub is_dry_run: bool,
}

impl Subject {
    /// Such as "1 line" or "12 chunks".
    fn count_of(self, records: u64) -> String {
        format!("{records} {}{}", self.noun, if records == 1 { "" } else { "s" })
    }
}

/// A measured rate, as people would say it.
pub fn spell_rate(per_second: f64, unit: Unit) -> String {
    match (unit, per_second) {
        (Unit::Bytes, _) => format!("{}/s", BinaryBytes(per_second as u64)),
        (_, 100.0..) => format!("{}/s", HumanCount(per_second.round() as u64)),
        (_, 0.0 | 0.5..) => format!("{per_second:.1}/s"),
        (_, 0.01..) => format!("{:.1}/min", per_second * 60.0),
        _ => format!("{:.1}/h", per_second * 3600.0),
    }
}

/// Runs on the main thread, and never blocks it.
pub struct Reporter {
    subject: Subject,
    tally: Arc<Tally>,
    bucket: Arc<Bucket>,
    losses: Arc<Losses>,
    stderr: StderrWriter,
    progress: Option<Progress>,
    stats: Option<StatsFormat>,
    started: Time,
    drop_notices: DropNotices,
    drops_reported: u64,
    has_reported_saving_failure: bool,
    /// Whether `--max-wait` has stopped the run, so that the user expects unsent records.
    is_stop_planned: bool,
}

impl Reporter {
    pub fn new(
        subject: Subject,
        tally: Arc<Tally>,
        bucket: Arc<Bucket>,
        losses: Arc<Losses>,
        console: Console,
        progress: Option<Progress>,
        stats: Option<StatsFormat>,
    ) -> Self {
        let (stderr, started) = (StderrWriter::new(console), bucket.clock().now());
        Self {
            subject,
            tally,
            bucket,
            losses,
            stderr,
            progress,
            stats,
            started,
            drop_notices: DropNotices::new(),
            drops_reported: 0,
            has_reported_saving_failure: false,
            is_stop_planned: false,
        }
    }

    /// Does what is due, and returns when to be called again at the latest.
    pub fn tick(&mut self, now: Time) -> Option<Time> {
        self.report_saving_failure();
        if self.drop_notices.take_due(now) && self.stderr.is_idle() {
            self.report_drops();
        }
        let are_drops_shown = self.subject.is_dry_run || self.progress.is_some();
        if self.losses.has_new_drops() && !are_drops_shown {
            self.drop_notices.note_drops(now);
        }
        let draw_at = self.progress.as_mut().map(|progress| {
            let (counts, fill) = (self.tally.counts(), self.bucket.occupancy().fill);
            let limit = self.bucket.overall_rate();
            if let Some(frame) = progress.frame(&counts, fill, limit, self.subject, now)
                && self.stderr.is_idle()
            {
                self.stderr.send(move |console| console.draw(frame));
            }
            progress.next_frame_at()
        });
        Time::sooner(self.drop_notices.next_at(), draw_at)
    }

    pub fn notice(&mut self, message: String) {
        self.stderr.send(move |console| console.notice(&message));
    }

    pub fn failure(&mut self, error: anyhow::Error) {
        self.stderr.send(move |console| console.failure(&error));
    }

    /// Reports why `--max-wait` is stopping the run.
    pub fn planned_stop(&mut self, reason: String) {
        self.is_stop_planned = true;
        self.notice(reason);
    }

    /// Removes the progress line until the next frame, and waits briefly for that to be done.
    pub fn hide_progress(&mut self) {
        if self.progress.is_some() {
            let (done, is_done) = crossbeam_channel::bounded::<()>(0);
            self.stderr.send(move |console| {
                console.draw(String::new());
                drop(done);
            });
            let _ = is_done.recv_timeout(TIME_TO_HIDE_PROGRESS);
        }
    }

    pub fn stats_so_far(&mut self) {
        self.print_stats(self.stats.unwrap_or(StatsFormat::Text), &self.tally.counts());
    }

    /// Says how the run ended, and then calls `said`.
    pub fn finish(&mut self, exit: Exit, said: impl FnOnce() + Send + 'static) {
        let (subject, counts) = (self.subject, &self.tally.counts());
        if self.progress.is_some() {
            self.stderr.send(|console| console.draw(String::new()));
        }
        self.report_saving_failure();
        self.report_all_drops(counts);
        let (saved, fragment) = (self.losses.where_saved(), self.losses.fragment());
        let unsent = format!("{} unsent", subject.count_of(counts.unsent()));
        let lost = match exit {
            _ if exit.is_quiet() && fragment.is_empty() => None,
            Exit::By(signal) if counts.unsent() == 0 => {
                Some(format!("stopped by {}", signal.name()))
            }
            Exit::By(signal) => Some(format!("stopped by {} with {unsent}", signal.name())),
            _ => (counts.unsent() > 0).then_some(unsent),
        };
        let unread = if counts.has_unread_input { "; more input was not read" } else { "" };
        match lost {
            Some(lost) if counts.unsent() > 0 => {
                let message = format!("{lost}{saved}{fragment}{unread}");
                // `--quiet` hides a loss only if the user asked for it.
                if self.is_stop_planned { self.notice(message) } else { self.error(message) }
            }
            Some(nothing_lost) => self.notice(nothing_lost + unread),
            None => {}
        }
        if let Some(format) = self.stats {
            self.print_stats(format, counts);
        }
        self.stderr.when_done(said);
    }

    fn error(&mut self, message: String) {
        self.stderr.send(move |console| console.error(&message));
    }

    /// Reports, once only, that the `--dropped` file could not be written.
    fn report_saving_failure(&mut self) {
        if let Some(failure) = self.losses.failure()
            && !std::mem::replace(&mut self.has_reported_saving_failure, true)
        {
            self.error(failure.into());
        }
    }

    /// Reports the number of records dropped in the whole run, and how many were not saved.
    fn report_all_drops(&mut self, counts: &Counts) {
        let dropped = counts.dropped.records;
        if dropped > 0 {
            let read = self.subject.count_of(counts.read.records);
            let (saved, keys) = (self.losses.where_saved(), self.losses.worst_keys());
            self.notice(format!("dropped {dropped} of {read} in all{saved}{keys}"));
        }
        if let unsaved @ 1.. = self.losses.unsaved_drops(dropped) {
            self.error(format!("{} dropped and not saved", self.subject.count_of(unsaved)));
        }
    }

    fn report_drops(&mut self) {
        let keys = self.losses.take_new_drops();
        let dropped = self.tally.counts().dropped.records;
        let fresh = dropped - std::mem::replace(&mut self.drops_reported, dropped);
        if fresh > 0 {
            let fresh = self.subject.count_of(fresh);
            self.notice(format!("dropped {fresh} ({dropped} so far){keys}"));
        }
    }

    fn print_stats(&mut self, format: StatsFormat, counts: &Counts) {
        let now = self.bucket.clock().now();
        let stats = Stats::new(
            self.subject,
            counts,
            self.tally.traffic(),
            self.bucket.occupancy(),
            self.started,
            now,
        );
        let text = stats.render(format, self.subject);
        self.stderr.send(move |console| console.write(text.as_bytes()));
    }
}
