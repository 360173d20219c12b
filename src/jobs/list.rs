//! The job list, which runs on the reader thread and turns records into jobs.
//!
//! The list numbers the records, and leaves out those that need no job: blank lines, CSV titles and
//! headers, and records that `--done` lists. Under `--batch`, it groups the rest into batches.

use std::mem;
use std::ops::Range;

use super::batches::Batcher;
use super::job::{Job, Member, record_numbers};
use super::order::Settled;
use super::resume::{Listed, Repeats};
use super::settings::JobSettings;
use crate::console::Console;
use crate::input::{Role, Segment, Size};
use crate::pace::Time;
use crate::reader::Filter;

pub struct JobList {
    /// The records that earlier runs added to the `--done` list. The list is freed when every entry
    /// has matched an input record, or when the input ends.
    listed: Listed,
    /// The number of records that `--done` has skipped and that no notice has reported yet.
    skipped_as_done: usize,
    /// Detects a record whose text has occurred before. This is `Some` only with `--done` and a
    /// command that uses `{#}`, because `{#}` gives equal records different command lines.
    repeats: Option<Repeats>,
    batcher: Option<Batcher>,
    has_done_list: bool,
    /// The number of the latest record, or 0 before the first record.
    last_number: u64,
    /// Whether `--done` skipped the latest record.
    last_was_done: bool,
    /// With `--keep-order`, tells the results thread which records were skipped or dropped, so that
    /// it does not wait for their output.
    settled: Option<Settled>,
    console: Console,
}

impl JobList {
    /// Creates the job list. A batch may use up to `memory` bytes, and the table that detects
    /// repeated records may use another `memory` bytes.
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
            skipped_as_done: 0,
            repeats: needs_numbers.then(|| Repeats::new(memory)),
            batcher: (settings.batch > 1).then(|| Batcher::new(settings, memory)),
            has_done_list: settings.done.is_some(),
            last_number: 0,
            last_was_done: false,
            settled,
            console,
        }
    }

    /// Numbers `record`, and returns it as a member of a job. Returns `None` if the record must be
    /// skipped because the `--done` list has it.
    fn number_unless_done(&mut self, record: &Segment) -> Option<Member> {
        self.last_number += 1;
        let mut member = Member::whole(record, self.last_number);
        let view = member.record(record);
        member.follows_done = self.last_was_done;
        self.last_was_done = self.listed.cross_off(view);
        if self.last_was_done {
            self.skipped_as_done += 1;
            return None;
        }
        member.is_repeat = self.repeats.as_mut().is_some_and(|it| it.is_repeat(view.text));
        Some(member)
    }

    /// Makes `record` a job and appends it to `jobs`, or with `--batch` adds it to the current
    /// batch.
    fn add_job(&mut self, mut record: Segment, member: Member, now: Time, jobs: &mut Vec<Segment>) {
        if self.has_done_list && record.text().contains(&0) {
            let fault = "it has a NUL byte, which the --done list cannot hold";
            record.details_mut().fault = Some(fault.into());
        }
        if let Some(batcher) = &mut self.batcher {
            if record.role == Role::Exempt {
                // A `--pass` record must neither wait for a batch to fill nor overtake earlier
                // records, so the open batch is closed first.
                batcher.close(now, jobs);
            } else if record.fault().is_none() {
                return batcher.add(record, member, now, jobs);
            }
        }
        jobs.push(Job::new(record, member, Vec::new()).into_segment());
    }

    /// Reports that the records with these `numbers` will produce no output, so that `--keep-order`
    /// does not wait for them.
    fn settle(&self, numbers: Vec<Range<u64>>) {
        if let Some(settled) = self.settled.as_ref().filter(|_| !numbers.is_empty()) {
            settled.skip(numbers);
        }
    }

    /// Tells the user how many records `--done` has skipped, and frees the `--done` entries. Call
    /// this when every entry has matched a record, or when the input has ended.
    fn report_skipped(&mut self) {
        self.listed = Listed::default();
        match mem::take(&mut self.skipped_as_done) {
            0 => {}
            1 => self.console.notice("skipping 1 job that --done lists"),
            count => self.console.notice(&format!("skipping {count} jobs that --done lists")),
        }
    }
}

impl Filter for JobList {
    /// Replaces the records in `segments` with jobs. Returns the total size of the records that get
    /// no job: CSV headers, blank lines and records that the `--done` list has.
    fn filter(&mut self, segments: &mut Vec<Segment>, now: Time, are_last: bool) -> Size {
        let (mut done_numbers, mut skipped) = (Vec::new(), Size::ZERO);
        for record in mem::take(segments) {
            if record.is_preamble() || is_blank(&record) {
                skipped += record.size();
            } else if let Some(member) = self.number_unless_done(&record) {
                self.add_job(record, member, now, segments);
            } else {
                skipped += record.size();
                add_number(&mut done_numbers, self.last_number);
            }
        }
        if let Some(batcher) = &mut self.batcher
            && (are_last || batcher.deadline().is_some_and(|deadline| deadline <= now))
        {
            batcher.close(now, segments);
        }
        for job in segments {
            job.unshare();
            // A job with an invalid record will fail without running its command. It sends no
            // request, so it need not wait for a turn.
            if job.fault().is_some() {
                job.role = Role::Exempt;
            }
        }
        self.settle(done_numbers);
        if are_last || self.skipped_as_done == self.listed.len() {
            self.report_skipped();
        }
        skipped
    }

    fn deadline(&self) -> Option<Time> {
        self.batcher.as_ref()?.deadline()
    }

    fn note_dropped(&mut self, segments: &[Segment]) {
        let mut numbers = Vec::new();
        for number in segments.iter().flat_map(record_numbers) {
            add_number(&mut numbers, number);
        }
        self.settle(numbers);
    }
}

/// Appends `number` to `ranges`, extending the last range if `number` directly follows it.
fn add_number(ranges: &mut Vec<Range<u64>>, number: u64) {
    match ranges.last_mut() {
        Some(last) if last.end == number => last.end += 1,
        _ => ranges.push(number..number + 1),
    }
}

/// Returns whether `record` is a line of only white space, or a CSV row with only empty fields.
fn is_blank(record: &Segment) -> bool {
    let text = record.text();
    let is_space = !text.first().is_some_and(u8::is_ascii_graphic)
        && str::from_utf8(text).is_ok_and(|text| text.trim_start().is_empty());
    record.framing.is_text() && (is_space || record.layout().is_some_and(|it| it.is_blank(text)))
}
