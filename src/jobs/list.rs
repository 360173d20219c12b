//! The reader's part of running jobs: numbers the records, and leaves out those that need no job.

use std::mem;
use std::ops::Range;

use super::batches::Batcher;
use super::order::Settled;
use super::resume::{Listed, Repeats};
use super::settings::JobSettings;
use crate::console::Console;
use crate::input::{Role, Segment, Size};
use crate::pace::Time;
use crate::reader::Filter;

pub struct JobList {
    listed: Listed,
    /// How many of those have been found.
    found: usize,
    repeats: Option<Repeats>,
    batcher: Option<Batcher>,
    lists_done: bool,
    last_number: u64,
    last_was_done: bool,
    /// Under `--keep-order`, who has to be told of the records for which no job will run.
    settled: Option<Settled>,
    console: Console,
}

impl JobList {
    /// `memory` is what one batch may take, and what finding repeats may.
    pub fn new(
        settings: &JobSettings,
        listed: Listed,
        memory: u64,
        settled: Option<Settled>,
        console: Console,
    ) -> Self {
        let needs_numbers = settings.done.is_some() && settings.command.uses_number();
        Self {
            listed,
            found: 0,
            repeats: needs_numbers.then(|| Repeats::new(memory)),
            batcher: (settings.batch > 1).then(|| Batcher::new(settings, memory)),
            lists_done: settings.done.is_some(),
            last_number: 0,
            last_was_done: false,
            settled,
            console,
        }
    }

    /// Returns whether `record` is still to be done.
    fn number(&mut self, record: &mut Segment) -> bool {
        self.last_number += 1;
        let details = record.details_mut();
        details.number = self.last_number;
        details.follows_done = self.last_was_done;
        self.last_was_done = self.listed.cross_off(record.as_record());
        if self.last_was_done {
            self.found += 1;
        } else if let Some(repeats) = &mut self.repeats {
            record.details_mut().is_repeat = repeats.is_repeat(record.text());
        }
        !self.last_was_done
    }

    fn add_job(&mut self, mut record: Segment, now: Time, jobs: &mut Vec<Segment>) {
        if self.lists_done && record.text().contains(&0) {
            let fault = "it has a NUL byte, which the --done list cannot hold";
            record.details_mut().fault = Some(fault.into());
        }
        match &mut self.batcher {
            Some(batcher) if record.role == Role::Exempt => {
                // A `--pass` record does not wait, and keeps its place.
                batcher.close(now, jobs);
                jobs.push(record);
            }
            Some(batcher) if record.fault().is_none() => batcher.add(record, now, jobs),
            _ => jobs.push(record),
        }
    }

    fn settle(&self, numbers: Vec<Range<u64>>) {
        if let Some(settled) = self.settled.as_ref().filter(|_| !numbers.is_empty()) {
            settled.skip(numbers);
        }
    }

    /// Says how many jobs were done already. Call this once no more can be found.
    fn report_skipped(&mut self) {
        self.listed = Listed::default();
        match mem::take(&mut self.found) {
            0 => {}
            1 => self.console.notice("skipping 1 job that --done lists"),
            count => self.console.notice(&format!("skipping {count} jobs that --done lists")),
        }
    }
}

impl Filter for JobList {
    /// Removes titles, headers, blank lines and finished jobs.
    fn filter(&mut self, segments: &mut Vec<Segment>, now: Time, are_last: bool) -> Size {
        let (mut finished, mut skipped) = (Vec::new(), Size::ZERO);
        for mut record in mem::take(segments) {
            if record.is_preamble() || is_blank(&record) {
                skipped += record.size();
            } else if !self.number(&mut record) {
                skipped += record.size();
                add(&mut finished, record.number());
            } else {
                self.add_job(record, now, segments);
            }
        }
        if let Some(batcher) = &mut self.batcher
            && (are_last || batcher.deadline().is_some_and(|deadline| deadline <= now))
        {
            batcher.close(now, segments);
        }
        for job in segments {
            job.unshare();
            // One that can never be run takes no turn, and fails instead.
            if job.fault().is_some() {
                job.role = Role::Exempt;
            }
        }
        self.settle(finished);
        if are_last || self.found == self.listed.len() {
            self.report_skipped();
        }
        skipped
    }

    fn deadline(&self) -> Option<Time> {
        self.batcher.as_ref()?.deadline()
    }

    fn note_dropped(&mut self, segments: &[Segment]) {
        let mut numbers = Vec::new();
        for record in segments.iter().flat_map(Segment::members) {
            add(&mut numbers, record.number);
        }
        self.settle(numbers);
    }
}

fn add(ranges: &mut Vec<Range<u64>>, number: u64) {
    match ranges.last_mut() {
        Some(last) if last.end == number => last.end += 1,
        _ => ranges.push(number..number + 1),
    }
}

fn is_blank(record: &Segment) -> bool {
    let text = record.text();
    let is_space = !text.first().is_some_and(u8::is_ascii_graphic)
        && str::from_utf8(text).is_ok_and(|text| text.trim_start().is_empty());
    record.framing.is_text() && (is_space || record.layout().is_some_and(|it| it.is_blank(text)))
}
