//! `--batch`: groups records into jobs, before they go into the bucket.

use std::sync::Arc;
use std::time::Duration;

use super::JobSettings;
use super::command::{ArgumentSpace, Command};
use crate::input::{Measure, Member, QuotaRule, Segment};
use crate::pace::{Cost, Demand, Pacer, Schedule, Time};

/// How long a batch waits to fill, unless the rate would not let its job start by then.
const TIME_TO_FILL: Duration = Duration::from_secs(1);

pub struct Batcher {
    command: Arc<Command>,
    most_records: usize,
    most_space: ArgumentSpace,
    most_memory: u64,
    quotas: Vec<QuotaRule>,
    /// The turns of the batches so far, as far as the rate alone tells.
    pacer: Pacer,
    schedule: Schedule,
    open: Option<OpenBatch>,
    scratch: Vec<u8>,
}

struct OpenBatch {
    first: Segment,
    bytes: Vec<u8>,
    members: Vec<Member>,
    space: ArgumentSpace,
    costs: Vec<Cost>,
    deadline: Time,
}

impl Batcher {
    pub fn new(settings: &JobSettings, most_memory: u64) -> Self {
        Self {
            command: settings.command.clone(),
            most_records: settings.batch,
            most_space: settings.command.space_for_records(),
            most_memory,
            quotas: settings.quotas.clone(),
            pacer: settings.pacer,
            schedule: Schedule::UNUSED,
            open: None,
            scratch: Vec::new(),
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.open.as_ref().map(|open| open.deadline)
    }

    /// Adds the batches that this closes to `jobs`. A record that cannot be run goes there alone.
    pub fn add(&mut self, mut segment: Segment, now: Time, jobs: &mut Vec<Segment>) {
        let record = segment.as_record();
        let space = match self.command.space_of(record, &mut self.scratch) {
            Ok(space) => space,
            Err(cause) => {
                segment.details_mut().fault = Some(cause.into());
                return jobs.push(segment);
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
        // The last record of a file may lack its ending.
        open.bytes.extend(segment.framing.missing_ending(open.bytes.last().copied()));
        let range = open.bytes.len()..open.bytes.len() + segment.bytes().len();
        open.bytes.extend_from_slice(segment.bytes());
        open.members.push(Member { range, number: record.number, is_repeat: record.is_repeat });
        open.space.all += space.all;
        open.space.lists += space.lists;
        for (sum, &cost) in open.costs.iter_mut().zip(segment.costs()) {
            *sum = *sum + cost;
        }
        if open.members.len() == self.most_records {
            self.close(now, jobs);
        }
    }

    pub fn close(&mut self, now: Time, jobs: &mut Vec<Segment>) {
        if let Some(OpenBatch { mut first, bytes, members, costs, .. }) = self.open.take() {
            // Full batches may come faster than the rate, and be dropped: those build up no debt.
            if self.pacer.is_due(self.schedule, 1, now, now) {
                self.pacer.charge(&mut self.schedule, 1, now, now);
            }
            first.arrived = now;
            first.details_mut().costs = costs.into();
            jobs.push(first.into_batch(bytes, members));
        }
    }

    /// A batch that cost more than a whole quota could never start, and the rows of one have to
    /// share a header.
    fn fits(&self, record: &Segment, space: ArgumentSpace) -> bool {
        let Some(open) = &self.open else { return true };
        let lacks_ending = record.framing.missing_ending(open.bytes.last().copied()).is_some();
        let bytes = open.bytes.len() + usize::from(lacks_ending) + record.bytes().len();
        let is_affordable = |(index, rule): (usize, &QuotaRule)| match rule.measure {
            Measure::Records => true,
            Measure::Bytes => Cost::whole(bytes as u64) <= rule.quota.amount,
            Measure::Field(_) => open.costs[index] + record.costs()[index] <= rule.quota.amount,
        };
        open.space.all + space.all <= self.most_space.all
            && open.space.lists + space.lists <= self.most_space.lists
            && (bytes + size_of_val(&*open.members)) as u64 <= self.most_memory
            && self.quotas.iter().enumerate().all(is_affordable)
            && open.first.layout().map(Arc::as_ptr) == record.layout().map(Arc::as_ptr)
    }
}
