//! Composes the text of the line that `--progress` draws. Each redrawing of the line is a *frame*.

mod speed;
mod total;

use std::time::Duration;

use indicatif::{BinaryBytes, HumanCount, HumanDuration};

use self::speed::Speedometer;
pub use self::total::Total;
use super::subject::{Subject, spell_rate};
use super::tally::Counts;
use crate::input::Size;
use crate::pace::{Obstacle, Rate, Time, Unit};

const BETWEEN_FRAMES: Duration = Duration::from_millis(125);
/// A wait shorter than this is not mentioned on the progress line, where it would only flicker.
const NOTABLE_WAIT: Duration = Duration::from_millis(100);
/// If a redraw of the progress line is overdue by more than this, the process is assumed to have
/// been suspended, as by Ctrl-Z.
const SUSPENSION: Duration = Duration::from_secs(1);
const BAR_WIDTH: usize = 10;

pub struct Progress {
    total: Total,
    started: Time,
    next_frame_at: Time,
    speed: Speedometer,
}

impl Progress {
    pub fn new(total: Total, now: Time) -> Self {
        // Delay the first drawing of the progress line. A pager in the same pipeline then has time
        // to start, so that `Screen` detects the pager and does not draw over it.
        let next_frame_at = now + BETWEEN_FRAMES;
        Self { total, started: now, next_frame_at, speed: Speedometer::default() }
    }

    pub(super) fn next_frame_at(&self) -> Time {
        self.next_frame_at
    }

    /// Returns the text of the progress line, or `None` if it is too soon to redraw the line.
    /// `fill` is how full the bucket is, from 0 to 1, and `limit` is the current overall rate.
    ///
    /// The most important facts come first in the progress line, because the line is cut to the
    /// width of the terminal.
    pub(super) fn frame(
        &mut self,
        counts: &Counts,
        fill: f64,
        limit: Rate,
        subject: Subject,
        now: Time,
    ) -> Option<String> {
        if now < self.next_frame_at {
            return None;
        }
        // The time for which the process was suspended must not count towards the measured rate.
        if now.since(self.next_frame_at) > SUSPENSION {
            self.speed.restart();
        }
        self.next_frame_at = now + BETWEEN_FRAMES;
        let limit = match counts.obstacle {
            Some(Obstacle::Paused { .. }) => 0.0,
            _ => limit.per_second(),
        };
        self.speed.observe(counts.sent, limit, now);
        let per_second = |unit| self.speed.per_second(unit, subject.unit, now);
        let total = self.total.get(subject.unit, counts, now.since(self.started));
        let (sent, rate) = (counts.sent.get(subject.unit), per_second(subject.unit));
        let rate = spell_rate(rate, subject.unit);
        let mut parts = vec![match subject.unit {
            Unit::Records => format!("{} sent, {rate}", HumanCount(sent)),
            Unit::Bytes => format!("{} sent, {rate}", BinaryBytes(sent)),
        }];
        let obstacle = describe_obstacle(counts, now);
        let time_left = total.filter(|_| obstacle.is_none()).and_then(|(unit, total)| {
            let left = total.saturating_sub(finished(counts, unit));
            Duration::try_from_secs_f64(left as f64 / per_second(unit)).ok()
        });
        parts.extend(obstacle.or(time_left.map(|left| format!("{:#} left", HumanDuration(left)))));
        let is_held = counts.held_since.is_some_and(|since| now.since(since) > NOTABLE_WAIT);
        let holder = if subject.has_jobs { "slots full" } else { "waiting for the consumer" };
        parts.extend(is_held.then(|| holder.into()));
        let tallies = [
            (counts.running, "running"),
            (counts.failed, "failed"),
            (counts.awaiting_retry, "to retry"),
            (counts.skipped.records, "skipped"),
            (counts.dropped.records, "dropped"),
        ];
        let tallies = tallies.into_iter().filter(|&(count, _)| count > 0);
        parts.extend(tallies.map(|(count, what)| format!("{} {what}", HumanCount(count))));
        parts.push(format!("bucket {:.0}%", fill * 100.0));
        let bar = total.map(|(unit, total)| bar(finished(counts, unit), total));
        Some(bar.unwrap_or_default() + &parts.join(", "))
    }
}

/// Returns the amount of input that needs no more work. A job counts only once it has ended and
/// will not be tried again.
fn finished(counts: &Counts, unit: Unit) -> u64 {
    let under_way = Size { records: counts.running + counts.awaiting_retry, bytes: 0 };
    (counts.sent + counts.dropped + counts.skipped - under_way).get(unit)
}

fn bar(done: u64, total: u64) -> String {
    let percent = (u128::from(done) * 100 / u128::from(total.max(1))).min(100) as usize;
    format!("{percent:>3}% [{:BAR_WIDTH$}] ", "=".repeat(percent * BAR_WIDTH / 100))
}

/// Returns the words that say why no record can leave, unless the reason is just the rate.
fn describe_obstacle(counts: &Counts, now: Time) -> Option<String> {
    let wait = |what: &str, until: Time| {
        let left = until.since(now);
        (left > NOTABLE_WAIT).then(|| format!("{what}, next in {:#}", HumanDuration(left)))
    };
    match counts.obstacle? {
        Obstacle::Paused { .. } => Some("paused".into()),
        Obstacle::Booked { .. } => None,
        Obstacle::Quota { until, .. } => wait("quota used up", until),
        Obstacle::Refused { until } => wait("refused", until),
        Obstacle::Reported { until } => wait("server's limit used up", until),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line_after_4_s(total: Total, counts: Counts) -> String {
        let subject =
            Subject { noun: "line", unit: Unit::Records, has_jobs: true, is_dry_run: false };
        let (mut progress, sent) =
            (Progress::new(total, Time(0) - BETWEEN_FRAMES), Size::record(1));
        let limit = Rate::unlimited(Unit::Records);
        for second in 0..4 {
            let now = Time(0) + Duration::from_secs(second);
            progress.frame(&Counts { sent, ..counts }, 0.0, limit, subject, now);
        }
        progress.frame(&counts, 0.5, limit, subject, Time(0) + Duration::from_secs(4)).unwrap()
    }

    #[test]
    fn the_line_counts_what_the_rate_counts_and_says_why_nothing_leaves() {
        let (read, sent) = (Size { records: 80, bytes: 9000 }, Size { records: 41, bytes: 90 });
        let counts = Counts {
            read,
            sent,
            running: 1,
            failed: 2,
            input_has_ended: true,
            ..Counts::default()
        };
        assert_eq!(
            line_after_4_s(Total::Unknown, counts),
            " 50% [=====     ] 41 sent, 10.0/s, 4s left, 1 running, 2 failed, bucket 50%"
        );
        assert!(line_after_4_s(Total::Given(Unit::Bytes, 900), counts).starts_with(" 10%"));
        let until = Time(0) + Duration::from_secs(34);
        for (counts, reason) in [
            (Counts { held_since: Some(Time(0)), ..counts }, "slots full"),
            (Counts { obstacle: Some(Obstacle::Paused { until }), ..counts }, "paused"),
            (
                Counts { obstacle: Some(Obstacle::Quota { index: 0, until }), ..counts },
                "next in 30s",
            ),
            (Counts { obstacle: Some(Obstacle::Refused { until }), ..counts }, "refused"),
        ] {
            assert!(line_after_4_s(Total::Unknown, counts).contains(reason), "{reason}");
        }
    }
}
