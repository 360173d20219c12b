//! The source of records under `--replay`. It reads ahead in the log, and hands each record out at
//! the arrival time that [`Replay`] has worked out from the record's timestamp.

use std::sync::Arc;

use anyhow::Result;

use super::source::{Arrival, Leftovers, RecordSource};
use crate::input::{Parser, Replay};
use crate::pace::Time;
use crate::report::{Tally, WaitNotices};
use crate::wake::Clock;

pub struct ReplaySource {
    parser: Parser,
    replay: Replay,
    /// Prints a notice when the replay has to wait a long time for the log's next record.
    notices: WaitNotices,
    tally: Arc<Tally>,
}

impl ReplaySource {
    pub fn new(parser: Parser, replay: Replay, notices: WaitNotices, tally: Arc<Tally>) -> Self {
        Self { parser, replay, notices, tally }
    }

    /// Reads more of the log, and queues the records in `self.replay` until their arrival times.
    /// The read does not block past `deadline`.
    fn read_ahead(&mut self, clock: &Clock, deadline: Option<Time>) -> Result<()> {
        let until_deadline = deadline.map(|deadline| deadline.since(clock.now()));
        let timeout = self.replay.read_timeout().into_iter().chain(until_deadline).min();
        let has_read = self.parser.read(timeout)?;
        let records = self.parser.parse(clock.now())?;
        self.replay.push(records, self.parser.has_ended())?;
        self.tally.update(|counts| counts.times_read = self.replay.times_read());
        if !has_read {
            self.replay.schedule_held();
        }
        Ok(())
    }
}

impl RecordSource for ReplaySource {
    fn next(&mut self, clock: &Clock, deadline: Option<Time>) -> Result<Arrival> {
        let Some(arrival) = self.replay.next_arrival() else {
            self.replay.check()?;
            self.read_ahead(clock, deadline)?;
            return Ok(Arrival::Now(Vec::new()));
        };
        let now = clock.now();
        let wake_at = arrival.min(deadline.unwrap_or(Time::NEVER));
        if wake_at > now {
            self.notices.note_replay(arrival, now);
            return Ok(Arrival::Later(wake_at));
        }
        Ok(Arrival::Now(self.replay.take_arrived(now)))
    }

    fn has_ended(&self) -> bool {
        self.parser.has_ended() && self.replay.next_arrival().is_none() && !self.replay.has_failed()
    }

    fn fit_pipe(&mut self, bytes: u64) {
        self.parser.fit_pipe(bytes);
    }

    fn leftovers(&mut self, complete_record: bool, now: Time) -> Leftovers {
        let mut leftovers = RecordSource::leftovers(&mut self.parser, complete_record, now);
        // Keep the order of the input: the records queued in `self.replay` go in front of the
        // parser's.
        leftovers.segments.splice(..0, self.replay.take_rest(now));
        leftovers
    }
}
