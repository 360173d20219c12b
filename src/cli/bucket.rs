//! The options that set how much may wait in the bucket, and what happens when the bucket is full
//! or the run is stopped.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum, ValueHint};

use super::units;
use super::usage::usage;
use crate::bucket::{Capacity, Overflow};
use crate::output::HoldFor;

#[derive(Args)]
#[command(next_help_heading = "The bucket")]
pub struct BucketArgs {
    /// How much may wait: 500, 4MiB or 2s
    ///
    /// The default is one second's worth, at least one record, and at most 4 MiB when blocking.
    /// Blocking with keys, it is all of --max-memory, so that a sorted list runs side by side. A
    /// record that can leave at once takes no room.
    #[arg(short, long, value_name = "N|SIZE|DURATION", value_parser = units::room)]
    pub capacity: Option<Capacity>,

    /// When full: block, drop-newest, drop-oldest or fail
    ///
    /// block, the default, stops reading. drop-newest drops the record that does not fit.
    /// drop-oldest drops the one that has waited longest. fail stops reading, sends what was
    /// accepted and exits 3.
    #[arg(long, value_name = "MODE", hide_possible_values = true, hide_short_help = true)]
    pub overflow: Option<OverflowMode>,

    /// Drop what does not fit, and do not block
    ///
    /// Short for --overflow drop-newest.
    #[arg(short, long)]
    pub drop: bool,

    /// Append records that were read and not sent
    ///
    /// That is overflow, and whatever was waiting when a signal or an error ended the run, with the
    /// jobs that it interrupted. Jobs that failed are not saved; --joblog has those.
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub dropped: Option<PathBuf>,

    /// At SIGTERM, go on for this long to send the rest
    ///
    /// leaky keeps reading and sending at the rate, and exits as usual once the input has ended and
    /// the bucket is empty. After DURATION, or at a second signal, it stops.
    #[arg(long, value_name = "DURATION", value_parser = units::duration, hide_short_help = true)]
    pub drain: Option<Duration>,

    /// Stop if the next turn is further away than this
    ///
    /// When a record is waiting, no job is running and the next turn is more than DURATION away,
    /// leaky reports what is unsent, saves it to --dropped and exits 3. The cause may be a quota,
    /// a pause, a refusal, a retry delay or the rate. With -q, the stop prints nothing.
    #[arg(long, value_name = "DURATION", value_parser = units::duration, hide_short_help = true)]
    pub max_wait: Option<Duration>,

    /// Bound on all that is held
    ///
    /// At this bound the bucket counts as full. A single record that is larger is an error.
    #[arg(long, value_name = "SIZE", value_parser = units::size, default_value = "256MiB", hide_short_help = true)]
    pub max_memory: u64,

    /// Wait for a slow reader, as for xargs
    ///
    /// When stdout is a pipe to xargs or GNU parallel, the next record is held while an earlier
    /// one lies unread, so that a stall is not followed by a clump of jobs (two can still start
    /// together, as xargs reads ahead). This does the same for any
    /// reader, such as a `while read` loop that calls an API. Linux only.
    #[arg(
        long,
        overrides_with = "write_ahead",
        conflicts_with = "command",
        hide_short_help = true
    )]
    pub hold: bool,

    /// Wait for no reader, not even xargs
    #[arg(long, hide_short_help = true)]
    pub write_ahead: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum OverflowMode {
    Block,
    DropNewest,
    DropOldest,
    Fail,
}

pub fn overflow(args: &BucketArgs) -> Result<Overflow> {
    Ok(match (args.overflow, args.drop) {
        (Some(OverflowMode::DropNewest), _) | (None, true) => Overflow::DropNewest,
        (Some(_), true) => {
            return Err(usage("--drop means `--overflow drop-newest`; give only one of them"));
        }
        (None | Some(OverflowMode::Block), false) => Overflow::Block,
        (Some(OverflowMode::DropOldest), false) => Overflow::DropOldest,
        (Some(OverflowMode::Fail), false) => Overflow::Fail,
    })
}

pub fn hold_for(args: &BucketArgs) -> HoldFor {
    match (args.hold, args.write_ahead) {
        (true, _) => HoldFor::Any,
        (_, true) => HoldFor::None,
        _ => HoldFor::JobRunners,
    }
}
