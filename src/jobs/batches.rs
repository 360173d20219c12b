//! `--batch`: groups records into batches before they enter the bucket. Each batch is one job.
//!
//! One batch at a time is *open*, and collects records. It closes when it has the requested number
//! of records, when the next record does not fit, or at its deadline.

use std::sync::Arc;
use std::time::Duration;

use super::command::{ArgumentSpace, Command};
use super::job::{Job, Member};
use super::settings::JobSettings;
use crate::input::{Measure, QuotaRule, Segment};
use crate::pace::{Cost, Demand, Pacer, Schedule, Time};

/// How long a partly filled batch waits for more records before it becomes a job. The batch waits
/// longer if the rate would not let the job start yet.
const TIME_TO_FILL: Duration = Duration::from_secs(1);

/// Collects records into batches.
pub struct Batcher {
    command: Arc<Command>,
    max_records: usize,
    /// The most bytes that the records of one batch may add to the job's command line.
    max_space: ArgumentSpace,
    /// The memory, in bytes, that one batch may take.
    max_memory: u64,
    quotas: Vec<QuotaRule>,
    /// Predicts, together with `schedule`, when the rate will let the next job start. A batch can
    /// keep filling until then. This is a copy of the run's pacer, so the prediction ignores
    /// quotas, pauses and `-j`.
    pacer: Pacer,
    schedule: Schedule,
    open: Option<OpenBatch>,
    /// A reusable buffer for measuring a record's arguments.
    scratch: Vec<u8>,
}

/// The batch that is currently collecting records.
struct OpenBatch {
    /// The batch's first record. The batch's job takes its key and other metadata from this record.
    first: Segment,
    /// The bytes of all records so far, including their endings.
    bytes: Vec<u8>,
    members: Vec<Member>,
    space: ArgumentSpace,
    /// The total cost of the records so far, with one entry for each quota.
    costs: Vec<Cost>,
    /// When the batch closes even if it is not full.
    deadline: Time,
}

impl Batcher {
    pub fn new(settings: &JobSettings, max_memory: u64) -> Self {
        Self {
            command: settings.command.clone(),
            max_records: settings.batch,
            max_space: settings.command.space_for_records(),
            max_memory,
            quotas: settings.quotas.clone(),
            pacer: settings.pacer,
            schedule: Schedule::UNUSED,
            open: None,
            scratch: Vec::new(),
        }
    }

    /// Returns when the caller must close the open batch, or `None` if no batch is open.
    pub fn deadline(&self) -> Option<Time> {
        self.open.as_ref().map(|open| open.deadline)
    }

    /// Adds the record in `segment` to the open batch, and appends any completed batch to `jobs`.
    /// If the record cannot be a command-line argument, it becomes a job of its own. Only that job
    /// then fails, and not a whole batch.
    pub fn add(
        &mut self,
        mut segment: Segment,
        member: Member,
        now: Time,
        jobs: &mut Vec<Segment>,
    ) {
        let space = match self.command.space_of(member.record(&segment), &mut self.scratch) {
            Ok(space) => space,
            Err(cause) => {
                segment.details_mut().fault = Some(cause.into());
                return jobs.push(Job::new(segment, member, Vec::new()).into_segment());
            }
        };
        if !self.fits(&segment, space) {
            self.close(now, jobs);
        }
        let open = self.open.get_or_insert_with(|| OpenBatch {
            first: segment.clone(),
            bytes: Vec::new(),
            members: Vec::new(),
            space: ArgumentSpace::default(),
            costs: vec![Cost::ZERO; self.quotas.len()],
            deadline: self
                .pacer
                .deadline(self.schedule, Demand::single(1, now), now)
                .max(now + TIME_TO_FILL),
        });
        // The previous record may have been the last of its file and lack a line ending. Add that
        // ending, so that the two records stay separate.
        open.bytes.extend(segment.framing.missing_ending(open.bytes.last().copied()));
        let range = open.bytes.len()..open.bytes.len() + segment.bytes().len();
        open.bytes.extend_from_slice(segment.bytes());
        open.members.push(Member { range, ..member });
        open.space.all += space.all;
        open.space.lists += space.lists;
        for (sum, &cost) in open.costs.iter_mut().zip(segment.costs()) {
            *sum = *sum + cost;
        }
        if open.members.len() == self.max_records {
            self.close(now, jobs);
        }
    }

    /// Turns the batch that is being filled, if there is one, into a job, and appends it to `jobs`.
    pub fn close(&mut self, now: Time, jobs: &mut Vec<Segment>) {
        if let Some(OpenBatch { mut first, bytes, mut members, costs, .. }) = self.open.take() {
            // `schedule` predicts when the next job can start. Charge this batch to `schedule` only
            // if the rate lets the batch start now. A batch that comes sooner may be dropped, and
            // charging dropped batches would push the prediction ever further into the future.
            if self.pacer.is_due(self.schedule, 1, now, now) {
                self.pacer.charge(&mut self.schedule, 1, now, now);
            }
            first.replace_record(bytes.into());
            first.arrived = now;
            first.details_mut().costs = costs.into();
            jobs.push(Job::new(first, members.remove(0), members).into_segment());
        }
    }

    /// Returns whether `record` can join the batch that is being filled. `space` is the record's
    /// size on the command line.
    ///
    /// A batch must fit on one command line and in `max_memory`, and its CSV rows must share one
    /// header. A batch must also cost no more than a whole quota, or it could never start.
    fn fits(&self, record: &Segment, space: ArgumentSpace) -> bool {
        let Some(open) = &self.open else { return true };
        let lacks_ending = record.framing.missing_ending(open.bytes.last().copied()).is_some();
        let bytes = open.bytes.len() + usize::from(lacks_ending) + record.bytes().len();
        let is_affordable = |(index, rule): (usize, &QuotaRule)| match rule.measure {
            Measure::Records => true,
            Measure::Bytes => Cost::whole(bytes as u64) <= rule.quota.amount,
            Measure::Field(_) => open.costs[index] + record.costs()[index] <= rule.quota.amount,
        };
        open.space.all + space.all <= self.max_space.all
            && open.space.lists + space.lists <= self.max_space.lists
            && (bytes + size_of_val(&*open.members)) as u64 <= self.max_memory
            && self.quotas.iter().enumerate().all(is_affordable)
            && open.first.layout().map(Arc::as_ptr) == record.layout().map(Arc::as_ptr)
    }
}
