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
    /// How much input may wait: 500, 4MiB or 2s
    ///
    /// The default is what RATE lets out in one second, but at least one record. In blocking mode,
    /// the default is at most 4 MiB. With keys, blocking mode instead uses all of --max-memory, so
    /// that leaky can read ahead to the other keys of a sorted list. A record that can leave at
    /// once uses no capacity.
    #[arg(short, long, value_name = "N|SIZE|DURATION", value_parser = units::capacity)]
    pub capacity: Option<Capacity>,

    /// When full: block, drop-newest, drop-oldest or fail
    ///
    /// block, the default, stops reading until there is room. drop-newest drops the record that
    /// does not fit. drop-oldest drops the record that has waited longest. fail stops reading,
    /// sends the records that were accepted, and exits 3.
    #[arg(long, value_name = "MODE", hide_possible_values = true, hide_short_help = true)]
    pub overflow: Option<OverflowMode>,

    /// Drop what does not fit, instead of blocking
    ///
    /// Short for --overflow drop-newest.
    #[arg(short, long)]
    pub drop: bool,

    /// Append dropped and unsent records to FILE
    ///
    /// Unsent records are those that were waiting when a signal or an error ended the run, and
    /// those of interrupted jobs. The records of failed jobs are not saved; --joblog lists them.
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub dropped: Option<PathBuf>,

    /// After SIGTERM, keep sending for up to this long
    ///
    /// leaky keeps reading and sending at RATE, and exits as usual once the input has ended and the
    /// bucket is empty. It stops after DURATION, or at a second signal.
    #[arg(long, value_name = "DURATION", value_parser = units::duration, hide_short_help = true)]
    pub drain: Option<Duration>,

    /// Stop if the next turn is further away than this
    ///
    /// leaky stops only if a record is waiting and no job is running. It reports the unsent
    /// records, saves them to --dropped and exits 3. The wait may come from a quota, a pause, a
    /// refusal, a retry delay or the rate. With -q, leaky stops without a message.
    #[arg(long, value_name = "DURATION", value_parser = units::duration, hide_short_help = true)]
    pub max_wait: Option<Duration>,

    /// Limit the memory for records
    ///
    /// At this limit the bucket counts as full. A single record that is larger is an error.
    #[arg(long, value_name = "SIZE", value_parser = units::size, default_value = "256MiB", hide_short_help = true)]
    pub max_memory: u64,

    /// Send a record only when the previous one has been read
    ///
    /// If a program stalls, records collect in the pipe, and the program then handles them in a
    /// burst. leaky prevents that by default when stdout is a pipe to xargs or GNU parallel,
    /// although xargs reads ahead and can still start two jobs together. --hold does the same for
    /// any program, such as a `while read` loop that calls an API. Linux only.
    #[arg(
        long,
        overrides_with = "write_ahead",
        conflicts_with = "command",
        hide_short_help = true
    )]
    pub hold: bool,

    /// Turn --hold off, even for xargs and parallel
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

/// Returns the overflow mode that `--overflow` and `--drop` select, or an error if they conflict.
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

/// Returns the consumers that get a record only after they have read the previous one. The default
/// is job runners such as xargs. `--hold` selects all consumers, and `--write-ahead` selects none.
pub fn hold_for(args: &BucketArgs) -> HoldFor {
    match (args.hold, args.write_ahead) {
        (true, _) => HoldFor::Any,
        (_, true) => HoldFor::None,
        _ => HoldFor::JobRunners,
    }
}
