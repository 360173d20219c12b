//! The main thread's reports: drop notices, the progress line, the stats, and the final account of
//! the records that were not sent.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::drop_notices::DropNotices;
use super::losses::Losses;
use super::progress::Progress;
use super::stats::{Stats, StatsFormat};
use super::stderr_writer::StderrWriter;
use super::subject::Subject;
use super::tally::{Counts, Tally};
use crate::bucket::Bucket;
use crate::console::Console;
use crate::exit::Exit;
use crate::pace::Time;
use crate::quote::quoted;

/// The most unused `--key-rate` keys that a notice lists by name.
const MAX_KEYS_NAMED: usize = 5;
/// At Ctrl-Z, the longest time that leaky waits for the progress line to be erased before it
/// suspends itself. The wait is limited because stderr may be blocked.
const TIME_TO_HIDE_PROGRESS: Duration = Duration::from_millis(200);

/// Prints the reports of a run. It runs on the main thread, which must stay free to handle signals,
/// so it leaves all writing to a [`StderrWriter`].
pub struct Reporter {
    subject: Subject,
    tally: Arc<Tally>,
    bucket: Arc<Bucket>,
    losses: Arc<Losses>,
    stderr: StderrWriter,
    progress: Option<Progress>,
    /// The format of the stats to print at the end, or `None` without `--stats`.
    stats: Option<StatsFormat>,
    started: Time,
    drop_notices: DropNotices,
    /// The total number of dropped records at the time of the last drop notice.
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

    /// Prints the notices and draws the progress line that are due at `now`. Returns the time at
    /// which the next report is due, if any is scheduled.
    pub fn tick(&mut self, now: Time) -> Option<Time> {
        self.report_saving_failure();
        if self.drop_notices.take_due(now) && self.stderr.is_idle() {
            self.report_new_drops();
        }
        // Drop notices are not needed if the progress line shows the count, or in a dry run, whose
        // summary follows immediately.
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

    /// Erases the progress line until its next redraw, and waits briefly for the erasing to finish.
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

    /// Prints the stats of the run so far, as SIGUSR1 asks.
    pub fn stats_so_far(&mut self) {
        self.print_stats(self.stats.unwrap_or(StatsFormat::Text), &self.tally.counts());
    }

    /// Prints the final reports of a run that ends with `exit`. Calls `when_written` once stderr
    /// has accepted all of them.
    pub fn finish(&mut self, exit: Exit, when_written: impl FnOnce() + Send + 'static) {
        let counts = self.tally.counts();
        if self.progress.is_some() {
            self.stderr.send(|console| console.draw(String::new()));
        }
        self.report_unused_key_rates(exit, &counts);
        self.report_saving_failure();
        self.report_all_drops(&counts);
        self.report_unsent(exit, &counts);
        if let Some(format) = self.stats {
            self.print_stats(format, &counts);
        }
        self.stderr.when_done(when_written);
    }

    fn error(&mut self, message: String) {
        self.stderr.send(move |console| console.error(&message));
    }

    /// Reports, once only, that the `--dropped` file could not be written.
    fn report_saving_failure(&mut self) {
        if let Some(failure) = self.losses.failure()
            && !mem::replace(&mut self.has_reported_saving_failure, true)
        {
            self.error(failure.into());
        }
    }

    /// Names the `--key-rate` keys that no record had, because they are probably misspelled.
    fn report_unused_key_rates(&mut self, exit: Exit, counts: &Counts) {
        // A `--key-rate` key that never appeared suggests a typo only if the run has seen all its
        // input. Endless input such as `tail -f` normally ends with a signal. So a run that a
        // signal stopped has also seen all its input, unless some was left unread.
        let is_live_input_stopped = matches!(exit, Exit::By(_)) && !counts.has_unread_input;
        if counts.read.is_zero() || !(counts.input_has_ended || is_live_input_stopped) {
            return;
        }
        let unused = self.bucket.unused_key_rates();
        let names: Vec<_> = unused.iter().take(MAX_KEYS_NAMED).map(|key| quoted(key)).collect();
        let keys = match (unused.len(), names.join(", ")) {
            (0, _) => return,
            (1, name) => format!("key {name}"),
            (..=MAX_KEYS_NAMED, names) => format!("keys {names}"),
            (count, names) => format!("keys {names} and {} more", count - MAX_KEYS_NAMED),
        };
        self.notice(format!("--key-rate: no record had the {keys}; check the spelling"));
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

    /// Reports the signal that stopped the run, if any, and the records that were left unsent.
    fn report_unsent(&mut self, exit: Exit, counts: &Counts) {
        let (saved, fragment) = (self.losses.where_saved(), self.losses.fragment());
        let has_saving_failed = self.losses.failure().is_some();
        // A broken pipe ends the run silently, unless a record is missing from the --dropped file.
        if exit.is_quiet() && fragment.is_empty() && !has_saving_failed {
            return;
        }
        let unsent = format!("{} unsent{saved}{fragment}", self.subject.count_of(counts.unsent()));
        let mut message = match (exit, counts.unsent()) {
            (Exit::By(signal), 0) => format!("stopped by {}", signal.name()),
            (Exit::By(signal), _) => format!("stopped by {} with {unsent}", signal.name()),
            (_, 0) => return,
            _ => unsent,
        };
        if counts.has_unread_input {
            message += "; more input was not read";
        }
        // Report unsent records as an error, which --quiet does not hide. The exception is a
        // planned stop by --max-wait, provided that saving to the --dropped file has not failed.
        if counts.unsent() > 0 && (!self.is_stop_planned || has_saving_failed) {
            self.error(message);
        } else {
            self.notice(message);
        }
    }

    /// Reports the number of records dropped since the previous drop notice.
    fn report_new_drops(&mut self) {
        let keys = self.losses.take_new_drops();
        let dropped = self.tally.counts().dropped.records;
        let fresh = dropped - mem::replace(&mut self.drops_reported, dropped);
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
