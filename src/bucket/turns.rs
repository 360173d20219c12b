//! Chooses the records of the writer's next turn.
//!
//! A record may leave when three things agree: the outlet accepts it, its key's rate allows it, and
//! the overall limit allows it. Parked records are tried first, in the order of their lanes'
//! deadlines. Then new records come out of the channel, in the order of the input: each joins the
//! turn if it may leave, and is parked otherwise.

use std::mem;
use std::time::Duration;

use anyhow::Result;

use super::budget::{Budget, quota_costs};
use super::state::{Message, State};
use crate::input::{Allowance, LaneId, Role, Segment, Size};
use crate::pace::{Backlog, Costs, Demand, Obstacle, Time};

/// How long a record may lie unread in the output pipe before the consumer counts as slow.
pub const CONSUMER_GRACE: Duration = Duration::from_millis(10);

/// The usual limit on the number of segments in one turn. A larger turn would not fit in the CPU
/// cache, and would be slower to write.
const MAX_SEGMENTS_PER_TURN: usize = 1500;
/// If the channel holds more messages than this, the writer is falling behind the reader.
/// `MAX_SEGMENTS_PER_TURN` is then ignored, so that the writer can catch up.
const BACKLOG_READS: usize = 32;

/// How much the outlet takes in one turn.
#[derive(Clone, Copy, PartialEq)]
pub enum Portion {
    OneRecord,
    /// Records up to roughly this size. The size is checked only between messages of the channel,
    /// so a turn can exceed it by one message.
    About(Size),
}

/// What the writer does next.
pub enum NextTurn {
    /// Give the turn to the outlet, and then pass it to `Bucket::finish`.
    Send(Turn),
    /// Sleep until the time `until`, or until the bucket wakes the writer. `obstacle` is the reason
    /// for the wait, if the reason is not simply the rate.
    Wait { until: Option<Time>, obstacle: Option<Obstacle> },
}

/// The records that the outlet is given at one time, such as those of one write.
#[must_use = "a turn has to be finished, or its records are lost"]
pub struct Turn {
    /// The time at which the limits were charged for these records.
    pub at: Time,
    /// The number of paced records that remain in the bucket.
    pub level: u64,
    /// The records to send. The outlet removes each record that it has sent.
    pub segments: Vec<Segment>,
}

impl Turn {
    /// Returns a turn with no records. The outlet uses one to write outside a normal turn, for
    /// example the marks at the end of the output.
    pub fn empty(at: Time) -> Self {
        Self { at, level: 0, segments: Vec::new() }
    }
}

/// A turn that is still being filled.
struct TurnBuilder<'a> {
    portion: Portion,
    max_segments: usize,
    /// Returns whether the outlet would take this record now.
    accepts: &'a dyn Fn(&Segment) -> bool,
    now: Time,
    segments: Vec<Segment>,
    /// The total size of the records that have joined the turn.
    size: Size,
    overall: OverallAnswer,
}

/// Whether the overall limit lets the current turn send records. The limit is asked at most once
/// per turn, and its answer is cached here.
#[allow(clippy::large_enum_variant, reason = "there is one at a time, on the stack")]
enum OverallAnswer {
    NotAsked,
    /// Records may leave now, up to `budget`. `since` is the time at which they began to wait for
    /// the overall limit.
    Due {
        budget: Budget,
        since: Time,
    },
    /// No paced record may leave before the time `until`.
    Later {
        until: Time,
        obstacle: Option<Obstacle>,
    },
    Failed(anyhow::Error),
}

/// Why no record of a segment may join the turn.
#[derive(PartialEq)]
enum Denial {
    /// The outlet does not accept a record of this key now.
    Declined,
    KeyIsNotDue,
    /// The turn is full or the overall limit is used up, so no other key's paced record may join.
    TurnIsOver,
}

/// The times at which a key's records began to wait. A pacer may send slightly faster to make up
/// for delays after these times, but never for the idle time before them.
#[derive(Clone, Copy)]
struct Waiting {
    /// The time since which the key has had records in the bucket.
    since: Time,
    /// The time from which the key's own rate has allowed its first record to leave. After this
    /// time, only the overall limit delays that record.
    due_since: Time,
}

impl TurnBuilder<'_> {
    fn is_full(&self) -> bool {
        match self.portion {
            Portion::OneRecord => self.size.records > 0,
            Portion::About(most) => {
                !self.size.within(most) || self.segments.len() >= self.max_segments
            }
        }
    }
}

impl State {
    /// Takes the records that may leave at `now`, or returns how long the writer must wait.
    ///
    /// Which records get dropped must not depend on whether the reader or the writer runs first.
    /// Taking a record therefore lowers the level and charges the rate in one step, under the lock.
    /// The two changes cancel out in the room for new records: `capacity + what the rate allows now
    /// - level`.
    pub fn take(
        &mut self,
        portion: Portion,
        accepts: &dyn Fn(&Segment) -> bool,
        now: Time,
    ) -> Result<NextTurn> {
        self.outlet.ready_since.get_or_insert(now);
        let has_backlog = self.channel.len() > BACKLOG_READS;
        let mut turn = TurnBuilder {
            portion,
            max_segments: if has_backlog { usize::MAX } else { MAX_SEGMENTS_PER_TURN },
            accepts,
            now,
            segments: Vec::new(),
            size: Size::ZERO,
            overall: OverallAnswer::NotAsked,
        };
        let mut takes_paced = self.take_parked(&mut turn);
        while self.channel_may_go_first()
            && !turn.is_full()
            && let Ok(message) = self.channel.try_recv()
        {
            let has_parked = self.take_new(message, &mut takes_paced, &mut turn);
            // Parking takes time, during which another key's record may have become ready to leave.
            // End the turn, so that such a record is not kept waiting.
            if has_parked {
                break;
            }
        }
        self.complete(turn)
    }

    /// Charges the records of `turn` to the overall limit, and returns them for sending. If `turn`
    /// has no records, returns how long the writer must wait.
    fn complete(&mut self, turn: TurnBuilder) -> Result<NextTurn> {
        let TurnBuilder { segments, overall, now, .. } = turn;
        let has_new_records = self.channel_may_go_first() && !self.channel.is_empty();
        let next_lane = self.lanes.by_deadline().next();
        let is_idle = !has_new_records && next_lane.is_none_or(|(due, _)| due > now);
        // An empty bucket normally means that the producer is idle, and the pacer must not send
        // faster afterwards to make up for that time. With a file as input, it means only that the
        // reader thread is behind, so the pacer may make up for the delay.
        let reader_is_late = self.settings.input_is_complete && !self.settings.has_keys();
        if is_idle && !reader_is_late {
            self.overall.wanted_since = None;
        }
        let (until, obstacle) = match overall {
            OverallAnswer::Failed(error) => {
                self.unsent.unwritten.extend(segments);
                return Err(error);
            }
            OverallAnswer::Due { budget, since } => {
                self.charge_overall(&budget, since, now);
                (Some(now), None)
            }
            OverallAnswer::Later { until, obstacle } => (Some(until), obstacle),
            OverallAnswer::NotAsked if !segments.is_empty() => (None, None),
            OverallAnswer::NotAsked => {
                self.overall.limit.idle()?;
                let obstacle =
                    next_lane.and_then(|(_, id)| self.lanes.table[id].account.obstacle(now));
                (next_lane.map(|(due, _)| due), obstacle)
            }
        };
        if segments.is_empty() {
            let until = if has_new_records { Some(now) } else { until };
            return Ok(NextTurn::Wait { until, obstacle });
        }
        self.threads.writer_has_records = true;
        Ok(NextTurn::Send(Turn { at: now, level: self.lanes.level.records, segments }))
    }

    /// Finishes a turn. `late` is how long after `turn.at` the write completed. Any records that
    /// are still in the turn were not sent.
    pub fn finish(&mut self, turn: Turn, late: Duration) {
        self.threads.writer_has_records = false;
        self.unsent.unwritten.extend(turn.segments);
        self.overall.limit.left_late(late);
        // Tell each lane that sent in this turn how late the write was. Find those lanes by
        // position, as the last `charges_in_turn` entries of `recent_charges`. Their times would
        // not identify them, because several turns can have the same time on a virtual clock.
        let charges = &mut self.outlet.recent_charges;
        for &(_, id) in charges.iter().rev().take(mem::take(&mut self.outlet.charges_in_turn)) {
            if let Some((account, pacer)) = self.lanes.table.account_mut(id) {
                account.left_late(pacer, late);
            }
        }
        while charges.front().is_some_and(|&(at, _)| at + CONSUMER_GRACE < turn.at) {
            charges.pop_front();
        }
    }

    /// Adds parked records to `turn`, going round-robin through the lanes whose rates allow a
    /// record now. Returns whether the turn can take more paced records.
    fn take_parked(&mut self, turn: &mut TurnBuilder) -> bool {
        let (now, lane_count) = (turn.now, self.lanes.by_deadline().len() as u64);
        while !turn.is_full() {
            let Some((due, id)) = self.lanes.by_deadline().next().filter(|&(due, _)| due <= now)
            else {
                return true;
            };
            let size_before = turn.size;
            let denial = self.take_share(id, due, lane_count, turn);
            // If the turn ran out of room before this lane could send anything, the lane stays
            // first in line for the next turn.
            if denial == Some(Denial::TurnIsOver) && turn.size == size_before {
                break;
            }
            self.lanes.unschedule(id);
            match denial {
                Some(Denial::Declined) => self.outlet.declined.push(id),
                // Give the lane a deadline after `now`, or this loop would pick the same lane
                // forever.
                Some(Denial::KeyIsNotDue) => {
                    self.lanes.reschedule(id, now + Duration::from_nanos(1));
                }
                Some(Denial::TurnIsOver) | None => self.lanes.reschedule(id, now),
            }
        }
        false
    }

    /// Adds records from one lane's queue to `turn`. For fairness, each of the `lane_count` lanes
    /// gets a roughly equal share of the records that the overall limit allows. If a record is not
    /// allowed to leave, returns the reason.
    #[inline]
    fn take_share(
        &mut self,
        id: LaneId,
        due_since: Time,
        lane_count: u64,
        turn: &mut TurnBuilder,
    ) -> Option<Denial> {
        let mut taken = 0;
        while !turn.is_full() {
            let share = match &turn.overall {
                _ if lane_count == 1 => u64::MAX,
                OverallAnswer::Due { budget, .. } => (budget.certain_records() / lane_count).max(1),
                _ => 1,
            };
            // Move the queue out of its lane for a moment. `approve_and_charge` needs both `&mut
            // self` and a reference into the queue, which the borrow checker would otherwise
            // reject.
            let queue = self.lanes.table[id].queue.take().expect("a scheduled lane has a queue");
            let waiting = Waiting { since: queue.waiting_since, due_since };
            let approved = queue.front().and_then(|first| {
                let is_exempt = first.role == Role::Exempt;
                let max_records = if is_exempt { u64::MAX } else { share.saturating_sub(taken) };
                (max_records > 0)
                    .then(|| self.approve_and_charge(first, max_records, waiting, turn))
            });
            self.lanes.table[id].queue = Some(queue);
            match approved {
                Some(Ok(size)) => {
                    taken += size.records;
                    turn.size += size;
                    turn.segments.push(self.lanes.pop_front(id, size));
                }
                Some(Err(denial)) => return Some(denial),
                // The lane has no records left, or has had its share of the turn.
                None => break,
            }
        }
        None
    }

    /// Adds the records of `message` to `turn` if they may leave now, and parks them otherwise.
    /// Returns whether any record was parked. `takes_paced` says whether the turn can take more
    /// paced records, and is cleared when the turn runs out of room.
    fn take_new(
        &mut self,
        mut message: Message,
        takes_paced: &mut bool,
        turn: &mut TurnBuilder,
    ) -> bool {
        let mut has_parked = false;
        // Filter `message` in place, so that it keeps only the segments to send and can become the
        // turn's list. Moving each segment to a new list would double the cost of this function.
        message.retain_mut(|segment| {
            let mut leaving = Size::ZERO;
            let is_first_of_key = self.lanes.table[segment.lane].queue.is_none();
            if is_first_of_key && (*takes_paced || segment.role == Role::Exempt) {
                let waiting = Waiting { since: segment.arrived, due_since: segment.arrived };
                match self.approve_and_charge(segment, u64::MAX, waiting, turn) {
                    Ok(size) => leaving = size,
                    // This record does not fit in the turn. Take no more paced records, or a
                    // shorter record behind it could fit and overtake it.
                    Err(Denial::TurnIsOver) => *takes_paced = false,
                    Err(Denial::Declined | Denial::KeyIsNotDue) => {}
                }
            }
            let staying = (leaving != segment.size()).then(|| segment.split_rest(leaving));
            if !leaving.is_zero() {
                self.lanes.subtract_from_totals(segment);
                turn.size += leaving;
            }
            if let Some(staying) = staying {
                self.lanes.park(staying, turn.now);
                has_parked = true;
            }
            !leaving.is_zero()
        });
        if turn.segments.is_empty() {
            turn.segments = message;
        } else {
            turn.segments.append(&mut message);
        }
        has_parked
    }

    /// Decides how many of the first records of `segment` may join `turn`, up to `max_records`, and
    /// returns their size. Charges those records to their key's rate and to the turn's budget.
    #[inline(always)]
    fn approve_and_charge(
        &mut self,
        segment: &Segment,
        mut max_records: u64,
        waiting: Waiting,
        turn: &mut TurnBuilder,
    ) -> Result<Size, Denial> {
        if turn.portion == Portion::OneRecord {
            if turn.is_full() {
                return Err(Denial::TurnIsOver);
            } else if !(turn.accepts)(segment) {
                return Err(Denial::Declined);
            }
            max_records = 1;
        }
        let mut size = segment.allowed(Allowance::records(max_records));
        if segment.role == Role::Exempt {
            return Ok(size);
        }
        let (now, since) = (turn.now, self.since_outlet_ready(waiting.since));
        if let Some((account, pacer)) = self.lanes.table.account_mut(segment.lane) {
            size = size.min(account.allows(pacer, segment, since, now));
            if size.is_zero() {
                return Err(Denial::KeyIsNotDue);
            }
        }
        if let OverallAnswer::NotAsked = turn.overall {
            turn.overall = self.ask_overall(segment, waiting.due_since, turn.portion, now);
        }
        let OverallAnswer::Due { budget, .. } = &mut turn.overall else {
            return Err(Denial::TurnIsOver);
        };
        size = size.min(budget.allows(segment));
        if size.is_zero() {
            return Err(Denial::TurnIsOver);
        }
        budget.spend(segment, size);
        if let Some((account, pacer)) = self.lanes.table.account_mut(segment.lane) {
            if !account.was_charged_this_turn {
                self.outlet.recent_charges.push_back((now, segment.lane));
                self.outlet.charges_in_turn += 1;
            }
            account.charge(pacer, size.get(pacer.rate().unit()), since, now);
            if self.settings.adapts {
                account.charge_try(now);
            }
        }
        Ok(size)
    }

    /// Asks the overall limit whether the first record of `segment` may leave at `now`, and how
    /// much may leave with it. `due_since` is the time from which the key's own rate has allowed
    /// the record.
    #[inline(never)]
    fn ask_overall(
        &mut self,
        segment: &Segment,
        due_since: Time,
        portion: Portion,
        now: Time,
    ) -> OverallAnswer {
        // Pacing starts at the first write. If the first record's wait during start-up counted as a
        // delay, the pacer would catch up by sending the second record early.
        let is_first_turn = self.overall.last_charged.is_none() && !self.settings.has_keys();
        let since =
            *self.overall.wanted_since.get_or_insert(if is_first_turn { now } else { due_since });
        let since = self.since_outlet_ready(since);

        let (limit, quotas) = (&mut self.overall.limit, &self.settings.quotas);
        let unit = limit.pacer().rate().unit();
        let first = segment.first().get(unit);
        let waiting = self.lanes.level.get(unit).max(first);
        let total = match portion {
            Portion::OneRecord => first,
            Portion::About(most) => waiting.min(most.get(unit)).max(first),
        };
        let costs = quota_costs(quotas, segment.first(), Costs::of(segment.costs()));
        let record_at = |offset| {
            let before = segment.allowed(Allowance::exactly(Size::at_most(offset, unit)));
            let through = Allowance::allowing_overrun(Size::at_most(offset + 1, unit));
            before.get(unit)..segment.allowed(through).get(unit)
        };
        let backlog = Backlog { units: waiting, record_at: &record_at };
        match limit.deadline(Demand { first, total, since }, backlog, &costs, now) {
            Err(error) => OverallAnswer::Failed(error),
            Ok(until) if until > now => {
                OverallAnswer::Later { until, obstacle: limit.obstacle(&costs, now) }
            }
            Ok(_) => {
                let budget = Budget::new(limit.grant(since, now), &limit.pacer(), quotas);
                OverallAnswer::Due { budget, since }
            }
        }
    }

    /// Charges the overall limit with the part of `budget` that the turn has spent.
    fn charge_overall(&mut self, budget: &Budget, since: Time, now: Time) {
        if !budget.spent.is_zero() {
            let units = budget.spent.get(self.overall.limit.pacer().rate().unit());
            let costs = quota_costs(&self.settings.quotas, budget.spent, budget.spent_on_fields);
            self.overall.limit.charge(units, &costs, since, now);
            self.overall.last_charged = Some(now);
        }
    }

    /// Returns the later of `since` and the time when the outlet became ready. A pacer makes up
    /// only for delays after the returned time, so a stall of the outlet is not followed by a
    /// burst.
    #[inline]
    fn since_outlet_ready(&self, since: Time) -> Time {
        self.outlet.ready_since.map_or(since, |ready_since| since.max(ready_since))
    }
}
