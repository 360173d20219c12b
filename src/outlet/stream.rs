//! Writes records to stdout.

use std::io::{IoSlice, IsTerminal};
use std::sync::Arc;

use anyhow::Result;

use super::hold::Hold;
use super::{Outlet, Stamper};
use crate::bucket::{Allowance, Batch, Bucket, READER_GRACE, Size, Turn};
use crate::console::Console;
use crate::exit::output_error;
use crate::pace::{Rate, Unit};
use crate::sys::{self, Kind};

/// The most that Linux lets a pipe hold, by default.
const LARGEST_WRITE: u64 = 1 << 20;
/// Stamped records are copied, and this much stays in the cache.
const LARGEST_STAMPED_WRITE: Size = Size { records: 4096, bytes: 256 << 10 };
const USUAL_PIPE_SIZE: u64 = 64 << 10;

pub struct Stream {
    bucket: Arc<Bucket>,
    /// Has no progress line unless stdout is a terminal.
    terminal: Console,
    rate: Rate,
    hold: Option<Hold>,
    pipe_size: Option<u64>,
    stamper: Option<Stamper>,
    stamped: Vec<u8>,
    /// Where each record ends in `stamped`.
    ends: Vec<usize>,
}

impl Stream {
    pub fn new(
        bucket: Arc<Bucket>,
        console: &Console,
        stamper: Option<Stamper>,
        write_ahead: bool,
    ) -> Self {
        let rules = bucket.rules();
        let rate = rules.overall_pacer().unwrap_or(rules.pacer).rate();
        let is_pipe = matches!(Kind::of(sys::stdout()), Kind::Pipe { .. });
        let holds = is_pipe && !write_ahead && rate.unit() == Unit::Records && rate.quantum() == 1;
        let shares_terminal = console.has_progress() && sys::stdout().is_terminal();
        Self {
            terminal: if shares_terminal { console.clone() } else { Console::default() },
            rate,
            hold: holds.then(|| Hold::new(rate, console.clone())),
            pipe_size: is_pipe.then_some(USUAL_PIPE_SIZE),
            stamper,
            stamped: Vec::new(),
            ends: Vec::new(),
            bucket,
        }
    }

    /// A write that does not fit the pipe sleeps and wakes every 64 KiB, at three times the cost.
    /// The pipe only grows to about a millisecond's worth, as what lies in it is no longer paced.
    fn fit_pipe_to(&mut self, turn: Size) {
        let Some(size) =
            self.pipe_size.filter(|_| turn.records > 1 && turn.bytes > USUAL_PIPE_SIZE / 2)
        else {
            return;
        };
        let bytes_per_unit = turn.bytes / turn.get(self.rate.unit());
        let wanted = bytes_per_unit.saturating_mul(self.rate.quantum()).min(LARGEST_WRITE);
        if wanted > size && self.rate.quantum() > 1 {
            sys::grow_pipe(sys::stdout(), wanted as usize);
            self.pipe_size = Some(wanted.next_power_of_two());
        }
    }
}

impl Outlet for Stream {
    fn most(&self) -> Allowance {
        Allowance::about(match self.stamper {
            Some(_) => LARGEST_STAMPED_WRITE,
            None => Size::at_most(LARGEST_WRITE, Unit::Bytes),
        })
    }

    fn was_ready(&mut self) -> Result<bool> {
        if self.hold.as_mut().is_some_and(|hold| hold.waited_for_reader(&self.bucket)) {
            return Ok(false);
        }
        // A stamp says when its record left, so it must not be made before a write that blocks.
        if self.stamper.is_some() && !sys::is_writable(sys::stdout(), READER_GRACE) {
            self.bucket.hold();
            sys::await_writable(sys::stdout()).map_err(output_error)?;
            self.bucket.release();
            return Ok(false);
        }
        Ok(true)
    }

    fn send(&mut self, turn: &Turn, sent: &mut u64) -> Result<()> {
        self.fit_pipe_to(turn.size);
        let mut pieces: Vec<_> = match &mut self.stamper {
            None => turn.parts.iter().map(|part| IoSlice::new(part.bytes())).collect(),
            Some(stamper) => {
                self.stamped.clear();
                self.ends.clear();
                stamper.stamp(&turn.parts, turn.at, |columns, record| {
                    self.stamped.extend_from_slice(columns);
                    self.stamped.extend_from_slice(record);
                    self.ends.push(self.stamped.len());
                });
                vec![IoSlice::new(&self.stamped)]
            }
        };
        let last = turn.parts.last().and_then(|part| part.bytes().last());
        let mut written = 0;
        let result = self
            .terminal
            .share(last, || sys::write_counted(sys::stdout(), &mut pieces, &mut written));
        *sent = match self.stamper {
            None => whole_records(&turn.parts, written as u64),
            Some(_) => self.ends.partition_point(|&end| end <= written) as u64,
        };
        if let Some(hold) = &mut self.hold {
            hold.note_write(written as u64);
        }
        result.map_err(output_error)
    }
}

/// How many records lie wholly within the first `bytes` of `parts`.
fn whole_records(parts: &[Batch], mut bytes: u64) -> u64 {
    let mut records = 0;
    for part in parts {
        records += part.prefix(Size::at_most(bytes, Unit::Bytes)).records;
        bytes = bytes.saturating_sub(part.size().bytes);
    }
    records
}
