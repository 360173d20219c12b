//! Where the reader gets its records from: the parsed input, or a replay of it.

use anyhow::Result;

use crate::input::{Parser, Segment};
use crate::pace::Time;
use crate::wake::Clock;

/// A stream of records, in the order of the input.
pub trait RecordSource: Send {
    /// Returns the next records, or the time at which to ask again. The call may block while it
    /// waits for input, but not past `deadline`.
    fn next(&mut self, clock: &Clock, deadline: Option<Time>) -> Result<Arrival>;

    /// Returns whether `next` has handed out the last record.
    fn has_ended(&self) -> bool;

    /// Asks for the input pipe to hold at least `bytes`, so that a fast producer is not stalled.
    fn fit_pipe(&mut self, bytes: u64);

    /// Returns the input that was read but not yet returned by `next`. The reader calls this once,
    /// as it ends. If `complete_record` is set, a partly read record is first read to its end,
    /// provided that the read does not block.
    fn leftovers(&mut self, complete_record: bool, now: Time) -> Leftovers;
}

/// The records that a source has ready, or the time at which it will have more.
pub enum Arrival {
    /// These records have arrived. The list is empty if a read gave no whole record.
    Now(Vec<Segment>),
    /// No record arrives before this time.
    Later(Time),
}

/// What a source still holds when the reader ends.
#[derive(Default)]
pub struct Leftovers {
    /// The complete records that were read and not passed on to the reader.
    pub segments: Vec<Segment>,
    /// The start of a record whose end has not been read.
    pub fragment: Vec<u8>,
    /// Whether more input could have been read without waiting.
    pub has_unread_input: bool,
}

/// Without `--replay`, a record arrives as soon as it has been read.
impl RecordSource for Parser {
    fn next(&mut self, clock: &Clock, deadline: Option<Time>) -> Result<Arrival> {
        self.read(deadline.map(|deadline| deadline.since(clock.now())))?;
        self.parse(clock.now()).map(Arrival::Now)
    }

    fn has_ended(&self) -> bool {
        Parser::has_ended(self)
    }

    fn fit_pipe(&mut self, bytes: u64) {
        self.input().fit_pipe(bytes);
    }

    fn leftovers(&mut self, complete_record: bool, now: Time) -> Leftovers {
        let (segments, fragment) = Parser::leftovers(self, complete_record, now);
        Leftovers { segments, fragment, has_unread_input: self.input().has_unread() }
    }
}
