//! The settings of a test run, and the fake input and outlet that stand on either side of the bucket.

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};

use crate::bucket::{Capacity, Overflow, Portion, Turn};
use crate::input::{Framing, Key, Role, Segment, Size};
use crate::pace::{Pacer, Rate, Time};
use crate::reader::{Arrival, Filter, Leftovers, RecordSource};
use crate::wake::Clock;
use crate::writer::{Outlet, Readiness};

/// Whether the rate applies to all records together, or to each key.
#[derive(Clone, Copy, Debug)]
pub enum Scope {
    Everything,
    EachKey { total: Option<Rate> },
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub pacer: Pacer,
    pub scope: Scope,
    pub framing: Framing,
    pub overflow: Overflow,
    pub room: Option<Capacity>,
    pub max_memory: u64,
    pub input_is_complete: bool,
    /// Whether records for which [`passes`] is true are exempt, and gaps are counted.
    pub is_log: bool,
}

impl Setup {
    /// Turns the lines of `text` into segments in this framing, which arrive at `now`.
    pub fn segments(&self, text: &str, now: Time) -> Vec<Segment> {
        let framing = self.framing;
        let framed = |line: &str| match (framing, line.strip_suffix('\n')) {
            (Framing::Delimited(0), Some(text)) => format!("{text}\0"),
            (Framing::Chunks(length), Some(text)) => format!("{text:.<0$.0$}", length.get()),
            _ => line.into(),
        };
        let records: Vec<_> = text.split_inclusive('\n').map(framed).collect();
        let key = |record: &str| match self.scope {
            Scope::Everything => Key::NONE,
            Scope::EachKey { .. } => Key::of(key_of(record).as_bytes()),
        };
        let role = |record: &str| {
            if self.is_log && passes(record) { Role::Exempt } else { Role::Paced }
        };
        let groups = records.chunk_by(|one, next| key(one) == key(next) && role(one) == role(next));
        let segment = |group: &[String]| {
            let count = framing.measure(group.concat().as_bytes()).records;
            let mut segment = Segment::new(group.concat().into(), count, framing, now);
            segment.key = key(&group[0]);
            segment.role = role(&group[0]);
            segment
        };
        groups.map(segment).collect()
    }
}

#[derive(Default)]
pub struct FakeOutlet {
    /// If set, the outlet acts like the job runner: it takes one record a turn, and this many more
    /// in all.
    pub slots: Option<u64>,
    /// If set, the outlet acts like a pipe whose consumer does not read before this time.
    pub behind_until: Option<Time>,
    /// A key whose records the outlet does not accept.
    pub declined: Option<Key>,
}

impl Outlet for FakeOutlet {
    fn readiness(&mut self, now: Time) -> Result<Readiness> {
        Ok(match (self.behind_until, self.slots) {
            (Some(until), _) if now < until => Readiness::Later(Some(until)),
            (Some(_), _) => {
                self.behind_until = None;
                Readiness::CaughtUp
            }
            (None, Some(0)) => Readiness::Later(None),
            (None, Some(_)) => Readiness::Ready(Portion::OneRecord),
            (None, None) => Readiness::Ready(Portion::About(Size::UNLIMITED)),
        })
    }

    fn send(&mut self, turn: &mut Turn) -> Result<()> {
        self.slots = self.slots.map(|slots| slots - 1);
        turn.segments.clear();
        Ok(())
    }

    fn accepts(&self, record: &Segment) -> bool {
        self.declined != Some(record.key)
    }

    fn wait(&mut self, _: Option<Time>) {
        unreachable!("the rig keeps the time")
    }
}

/// Returns whether a record from `arbitrary::reads` counts as a `--pass` match. About one in five
/// does.
pub fn passes(record: &str) -> bool {
    matches!(record.as_bytes().get(6), Some(b'3' | b'4'))
}

/// Gives the reader one read for each text that the test queues. An empty text ends the input.
pub struct FakeInput {
    pub setup: Setup,
    pub reads: Receiver<String>,
    pub has_ended: bool,
}

impl RecordSource for FakeInput {
    fn next(&mut self, clock: &Clock, _: Option<Time>) -> Result<Arrival> {
        let Ok(text) = self.reads.try_recv() else { return Ok(Arrival::Later(Time::NEVER)) };
        self.has_ended = text.is_empty();
        Ok(Arrival::Now(self.setup.segments(&text, clock.now())))
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn fit_pipe(&mut self, _: u64) {}

    fn leftovers(&mut self, _: bool, _: Time) -> Leftovers {
        Leftovers::default()
    }
}

/// Copies the records that the reader reads, and those that it reports as dropped, to the test.
pub struct Observer {
    pub read: Sender<Vec<String>>,
    pub dropped: Sender<Vec<Segment>>,
}

impl Filter for Observer {
    fn filter(&mut self, segments: &mut Vec<Segment>, _: Time, _: bool) -> Size {
        self.read.send(texts(segments)).unwrap();
        Size::ZERO
    }

    fn note_dropped(&mut self, segments: &[Segment]) {
        self.dropped.send(segments.to_vec()).unwrap();
    }
}

/// Returns the key of a record, which is its first word.
pub fn key_of(record: &str) -> &str {
    record.split(' ').next().unwrap()
}

/// Returns the text of each record in `segments`, without its delimiter.
pub fn texts(segments: &[Segment]) -> Vec<String> {
    segments
        .iter()
        .flat_map(Segment::records)
        .map(|record| String::from_utf8_lossy(record).trim_end_matches(['\n', '\0']).into())
        .collect()
}
