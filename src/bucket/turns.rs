//! The writer's side: which records leave next.
//!
//! A record leaves when the outlet takes it, its key is due, and the overall limit agrees. Parked
//! records are asked first, by the agenda. Then new ones come out of the channel: they go straight
//! on if they can, in the order of the input, and are parked if not.

use std::mem;
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::Receiver;

use super::limits::{Budget, quota_costs};
use super::{CONSUMER_GRACE, Message, Next, State, Turn};
use crate::input::{Allowance, LaneId, Role, Segment, Size};
use crate::pace::{Costs, Demand, Obstacle, Time};

/// About so many segments of one turn stay in the cache until they are written.
const MOST_SEGMENTS: usize = 1500;
/// With more reads than this in the channel, the writer has to catch up instead.
const FAR_BEHIND: usize = 32;

/// How much the outlet takes in one turn.
#[derive(Clone, Copy, PartialEq)]
pub enum Portion {
    OneRecord,
    /// Up to this, and the rest of the read in which it ends.
    About(Size),
}

/// A turn while it is being filled.
struct Draft<'a> {
    portion: Portion,
    most_segments: usize,
    accepts: &'a dyn Fn(&Segment) -> bool,
    now: Time,
    segments: Vec<Segment>,
    size: Size,
    overall: Overall,
}

/// What the overall limit has said. It is asked once a turn, for the first record that needs it.
#[allow(clippy::large_enum_variant, reason = "there is one at a time, on the stack")]
enum Overall {
    NotAsked,
    Due { budget: Budget, since: Time },
    Later { until: Time, obstacle: Option<Obstacle> },
    Failed(anyhow::Error),
}

/// Why no record of a segment may leave.
#[derive(PartialEq)]
enum Denial {
    /// The outlet does not take this key's record now.
    Declined,
    KeyIsNotDue,
    /// Nor may any other, unless it is exempt.
    TurnIsOver,
}

impl Draft<'_> {
    fn is_full(&self) -> bool {
        match self.portion {
            Portion::OneRecord => self.size.records > 0,
            Portion::About(most) => {
                !self.size.within(most) || self.segments.len() >= self.most_segments
            }
        }
    }
}

impl State {
    /// Lowering the levels and charging the limits are one step, so whichever thread runs first,
    /// the same records fit.
    pub(super) fn take(
        &mut self,
        channel: &Receiver<Message>,
        portion: Portion,
        accepts: &dyn Fn(&Segment) -> bool,
        now: Time,
    ) -> Result<Next> {
        self.outlet_ready_since.get_or_insert(now);
        let mut draft = Draft {
            // A writer that is far behind has to catch up with a reader that never waits.
            most_segments: if channel.len() > FAR_BEHIND { usize::MAX } else { MOST_SEGMENTS },
            portion,
            accepts,
            now,
            segments: Vec::new(),
            size: Size::ZERO,
            overall: Overall::NotAsked,
        };
        let mut may_go_on = self.take_parked(&mut draft);
        while self.wants_input()
            && !draft.is_full()
            && let Ok(message) = channel.try_recv()
        {
            let was_parked = self.take_new(message, &mut may_go_on, &mut draft);
            // Parking is slow, and meanwhile another record may have become due.
            if was_parked {
                break;
            }
        }
        let has_input = self.wants_input() && !channel.is_empty();
        let next_key = self.lanes.agenda().next();
        // The reader of a file is late, not idle, and lateness is made up for.
        let reader_is_late = self.settings.input_is_complete && !self.settings.has_keys();
        if !has_input && next_key.is_none_or(|(due, _)| due > now) && !reader_is_late {
            self.overall_wanted_since = None;
        }

        let Draft { segments, overall, .. } = draft;
        let (until, obstacle) = match overall {
            Overall::Failed(error) => {
                self.unwritten.extend(segments);
                return Err(error);
            }
            Overall::Due { budget, since } => {
                self.charge(&budget, since, now);
                (Some(now), None)
            }
            Overall::Later { until, obstacle } => (Some(until), obstacle),
            Overall::NotAsked if !segments.is_empty() => (None, None),
            Overall::NotAsked => {
                self.limit.idle()?;
                let refusal = next_key.and_then(|(_, id)| self.lanes.table[id].account.refusal());
                (next_key.map(|(due, _)| due), refusal)
            }
        };
        if segments.is_empty() {
            return Ok(Next::Wait { until: if has_input { Some(now) } else { until }, obstacle });
        }
        self.writer_has_records = true;
        Ok(Next::Send(Turn { at: now, level: self.lanes.level.records, segments }))
    }

    /// Ends a turn that left `late` by so much. What is still in it was not sent.
    pub(super) fn finish(&mut self, turn: Turn, late: Duration) {
        self.writer_has_records = false;
        self.unwritten.extend(turn.segments);
        self.limit.left_late(late);
        let Some(pacer) = &self.settings.per_key else { return };
        // The turn's keys are counted, not found by time: on a virtual clock, any number of turns
        // can share one instant.
        for &(_, id) in self.recent.iter().rev().take(mem::take(&mut self.keys_in_turn)) {
            self.lanes.table[id].account.left_late(pacer, late);
        }
        while self.recent.front().is_some_and(|&(at, _)| at + CONSUMER_GRACE < turn.at) {
            self.recent.pop_front();
        }
    }

    /// Whether a new message could give the writer something to do sooner.
    pub(super) fn wants_input(&self) -> bool {
        self.settings.has_keys() || self.lanes.agenda().len() == 0
    }

    /// Lets the keys that are due take turns. Returns whether the limits may allow more.
    fn take_parked(&mut self, draft: &mut Draft) -> bool {
        let (now, sharers) = (draft.now, self.lanes.agenda().len() as u64);
        while !draft.is_full() {
            let Some((due, id)) = self.lanes.agenda().next().filter(|&(due, _)| due <= now) else {
                return true;
            };
            let before = draft.size;
            let denial = self.take_share(id, due, sharers, draft);
            let took_any = draft.size != before;
            if denial == Some(Denial::TurnIsOver) && !took_any {
                break;
            }
            self.lanes.unlist(id);
            match denial {
                Some(Denial::Declined) => self.set_aside.push(id),
                Some(Denial::KeyIsNotDue) => self.lanes.enlist(id, now + Duration::from_nanos(1)),
                Some(Denial::TurnIsOver) | None => self.lanes.enlist(id, now),
            }
        }
        false
    }

    /// Takes from the queue of one lane, up to its part of a turn that has so many `sharers`.
    #[inline]
    fn take_share(
        &mut self,
        id: LaneId,
        due: Time,
        sharers: u64,
        draft: &mut Draft,
    ) -> Option<Denial> {
        let mut taken = 0;
        while !draft.is_full() {
            let share = match &draft.overall {
                _ if sharers == 1 => u64::MAX,
                Overall::Due { budget, .. } => (budget.certain_records() / sharers).max(1),
                _ => 1,
            };
            // The lane cannot be borrowed while the limits are asked, so its queue is taken out.
            let queue = self.lanes.table[id].queue.take().expect("it is on the agenda");
            let verdict = queue.front().and_then(|first| {
                let is_exempt = first.role == Role::Exempt;
                let most = if is_exempt { u64::MAX } else { share.saturating_sub(taken) };
                (most > 0).then(|| self.clear_to_leave(first, most, queue.since, due, draft))
            });
            self.lanes.table[id].queue = Some(queue);
            match verdict? {
                Ok(size) => {
                    taken += size.records;
                    draft.size += size;
                    draft.segments.push(self.lanes.pop_front(id, size));
                }
                Err(denial) => return Some(denial),
            }
        }
        None
    }

    /// Returns whether some of `message` had to be parked.
    fn take_new(&mut self, mut message: Message, may_go_on: &mut bool, draft: &mut Draft) -> bool {
        let mut was_parked = false;
        // What leaves stays where it is, as moving each segment would cost as much as all the rest.
        message.retain_mut(|segment| {
            let mut size = Size::ZERO;
            let is_first_of_key = self.lanes.table[segment.lane].queue.is_none();
            if is_first_of_key && (*may_go_on || segment.role == Role::Exempt) {
                match self.clear_to_leave(
                    segment,
                    u64::MAX,
                    segment.arrived,
                    segment.arrived,
                    draft,
                ) {
                    Ok(cleared) => size = cleared,
                    // A short record must not overtake a long one that waits for the same limit.
                    Err(Denial::TurnIsOver) => *may_go_on = false,
                    Err(Denial::Declined | Denial::KeyIsNotDue) => {}
                }
            }
            let rest = (size != segment.size()).then(|| segment.split_rest(size));
            if !size.is_zero() {
                self.lanes.lower(segment);
                draft.size += size;
            }
            if let Some(rest) = rest {
                self.lanes.park(rest, draft.now);
                was_parked = true;
            }
            !size.is_zero()
        });
        if draft.segments.is_empty() {
            draft.segments = message;
        } else {
            draft.segments.append(&mut message);
        }
        was_parked
    }

    /// How much of `segment` leaves, at `most` so many records. That much is charged for.
    /// Its key has had records from `waiting_since` on, and been due from `due_since` on.
    #[inline(always)]
    fn clear_to_leave(
        &mut self,
        segment: &Segment,
        mut most: u64,
        waiting_since: Time,
        due_since: Time,
        draft: &mut Draft,
    ) -> Result<Size, Denial> {
        if draft.portion == Portion::OneRecord {
            if draft.is_full() {
                return Err(Denial::TurnIsOver);
            } else if !(draft.accepts)(segment) {
                return Err(Denial::Declined);
            }
            most = 1;
        }
        let mut size = segment.allowed(Allowance::records(most));
        if segment.role == Role::Exempt {
            return Ok(size);
        }
        let (now, since) = (draft.now, self.since_outlet_ready(waiting_since));
        if let Some(pacer) = &self.settings.per_key {
            size =
                size.min(self.lanes.table[segment.lane].account.allows(pacer, segment, since, now));
            if size.is_zero() {
                return Err(Denial::KeyIsNotDue);
            }
        }
        if let Overall::NotAsked = draft.overall {
            draft.overall = self.ask_overall(segment, due_since, draft.portion, now);
        }
        let Overall::Due { budget, .. } = &mut draft.overall else {
            return Err(Denial::TurnIsOver);
        };
        size = size.min(budget.allows(segment));
        if size.is_zero() {
            return Err(Denial::TurnIsOver);
        }
        budget.spend(segment, size);
        if let Some(pacer) = &self.settings.per_key {
            let account = &mut self.lanes.table[segment.lane].account;
            if !account.was_charged_this_turn {
                self.recent.push_back((now, segment.lane));
                self.keys_in_turn += 1;
            }
            account.charge(pacer, size.get(pacer.rate().unit()), since, now);
            if self.settings.adapts {
                account.charge_try(now);
            }
        }
        Ok(size)
    }

    #[inline(never)]
    fn ask_overall(
        &mut self,
        segment: &Segment,
        due_since: Time,
        portion: Portion,
        now: Time,
    ) -> Overall {
        // All times count from the first write, however long the first record took to get here.
        let is_first = self.last_charged.is_none() && !self.settings.has_keys();
        let since =
            *self.overall_wanted_since.get_or_insert(if is_first { now } else { due_since });
        let since = self.since_outlet_ready(since);

        let unit = self.limit.pacer().rate().unit();
        let first = segment.first().get(unit);
        let waiting = self.lanes.level.get(unit).max(first);
        let total = match portion {
            Portion::OneRecord => first,
            Portion::About(most) => waiting.min(most.get(unit)).max(first),
        };
        let costs = quota_costs(&self.settings.quotas, segment.first(), Costs::of(segment.costs()));
        match self.limit.deadline(Demand { first, total, since }, waiting, &costs, now) {
            Err(error) => Overall::Failed(error),
            Ok(until) if until > now => {
                Overall::Later { until, obstacle: self.limit.obstacle(&costs, now) }
            }
            Ok(_) => {
                let grant = self.limit.grant(since, now);
                Overall::Due {
                    budget: Budget::new(grant, &self.limit.pacer(), &self.settings.quotas),
                    since,
                }
            }
        }
    }

    fn charge(&mut self, budget: &Budget, since: Time, now: Time) {
        if !budget.spent.is_zero() {
            let units = budget.spent.get(self.limit.pacer().rate().unit());
            let costs = quota_costs(&self.settings.quotas, budget.spent, budget.spent_on_fields);
            self.limit.charge(units, &costs, since, now);
            self.last_charged = Some(now);
        }
    }

    /// No credit is earned while the outlet is not ready.
    #[inline]
    fn since_outlet_ready(&self, since: Time) -> Time {
        self.outlet_ready_since.map_or(since, |outlet_ready_since| since.max(outlet_ready_since))
    }
}
