//! The arguments as clap sees them. The help, the man page and the completions come from here.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};

use super::notes::{LONG_NOTES, SHORT_NOTES, USAGE};
use super::units::{self, Amount};
use crate::bucket::Room;
use crate::outlet::Stamp;
use crate::pace::Rate;
use crate::report::StatsFormat;

/// Pace lines, bytes or jobs at an even rate
///
/// leaky reads records into a bucket and lets them out at a fixed, even rate. The first leaves at
/// once. It never bursts to catch up, and never loses a record without saying so.
#[derive(Parser)]
#[command(
    name = "leaky",
    version,
    override_usage = USAGE,
    after_help = SHORT_NOTES,
    after_long_help = LONG_NOTES,
    max_term_width = 100,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    disable_help_subcommand = true,
    args_override_self = true
)]
pub struct Cli {
    #[command(subcommand)]
    pub subcommand: Option<Shared>,
    #[command(flatten)]
    pub throttle: Throttle,
}

#[derive(Args)]
pub struct Throttle {
    /// How fast: 10/s, 100/min, 1/3s, 64kB/s
    #[arg(value_parser = units::rate, required_unless_present = "generate")]
    pub rate: Option<Rate>,

    /// Input, in order; - or none is stdin
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub files: Vec<PathBuf>,

    /// Start this once for each record
    ///
    /// Each {} in an argument is replaced by the record. With none, the record is appended. No
    /// shell is involved. Blank lines are skipped, and CRLF and a byte-order mark are removed.
    #[arg(last = true, value_hint = ValueHint::CommandName)]
    pub command: Vec<OsString>,

    /// Let this much leave at once after quiet time
    ///
    /// A count for a record rate, or a size for a byte rate. The default is one record.
    #[arg(short, long, value_name = "N|SIZE", value_parser = units::positive_amount)]
    pub burst: Option<Amount>,

    /// Share the rate with all runs of this name
    ///
    /// A word names a file in ~/.local/state/leaky. A path with a / names that file.
    /// redis://host:port/db#word, or rediss:// for TLS, names a key in Redis or Valkey.
    #[arg(long)]
    pub name: Option<OsString>,

    /// Do not wait for a slow reader
    ///
    /// Up to 1,000 records a second into a pipe, the next record is held while an earlier one lies
    /// unread, so that xargs does not start a clump of jobs after a stall. Turn that off for a
    /// reader that only looks now and then.
    #[arg(long)]
    pub write_ahead: bool,

    /// Print the man page or shell completions
    ///
    /// They go to stdout, for you to save where man or your shell looks for them.
    #[arg(long, value_name = "WHAT", exclusive = true, hide_short_help = true)]
    pub generate: Option<Document>,

    /// Records end in NUL
    #[arg(short = '0', long, help_heading = "Records", group = "framing")]
    pub null: bool,

    /// Records are chunks of this size
    #[arg(long, value_name = "SIZE", value_parser = units::size, help_heading = "Records", group = "framing")]
    pub chunk: Option<u64>,

    /// Keep lines whole under a byte rate
    ///
    /// Each line costs its length, and leaves once the one before it has been paid for. Dropping,
    /// timestamps, keys and a command imply this.
    #[arg(long, help_heading = "Records", group = "framing")]
    pub lines: bool,

    /// How much may wait: 500, 4MiB or 2s
    ///
    /// The default is one second's worth, at least one record, and at most 4 MiB when blocking. A
    /// record that can leave at once takes no room.
    #[arg(short, long, value_name = "N|SIZE|DURATION", value_parser = units::room, help_heading = "The bucket")]
    pub capacity: Option<Room>,

    /// block (default), drop-newest, drop-oldest or fail
    #[arg(long, value_name = "MODE", hide_possible_values = true, help_heading = "The bucket")]
    #[arg(long_help = "What to do with a record that does not fit.\n\n\
        block, the default, stops reading. drop-newest drops that record. drop-oldest drops the one \
        that has waited longest. fail stops reading, sends what was accepted and exits 3.")]
    pub overflow: Option<OverflowMode>,

    /// Short for --overflow drop-newest
    #[arg(short, long, help_heading = "The bucket")]
    pub drop: bool,

    /// Append records that were read and not sent
    ///
    /// That is overflow, and whatever was waiting at a signal or a failure.
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = "The bucket")]
    pub dropped: Option<PathBuf>,

    /// Bound on all that is held
    ///
    /// At this bound the bucket counts as full. A single record that is larger is an error.
    #[arg(long, value_name = "SIZE", value_parser = units::size, default_value = "256MiB", help_heading = "The bucket")]
    pub max_memory: u64,

    /// A bucket for each value of field N
    ///
    /// Each key gets its own RATE, burst and capacity. Fields count from 1, and are split on
    /// blanks. Records that have no key share one bucket.
    #[arg(long, value_name = "N", value_parser = units::ordinal, help_heading = "Keys", group = "key")]
    pub key_field: Option<NonZeroUsize>,

    /// Split fields on this; \t is a tab
    #[arg(
        short = 'F',
        long,
        value_name = "TEXT",
        requires = "key_field",
        conflicts_with = "key_regex"
    )]
    #[arg(allow_hyphen_values = true, help_heading = "Keys")]
    pub field_separator: Option<OsString>,

    /// A bucket for each match of RE
    ///
    /// The key is the first group, or else the whole match.
    #[arg(
        long,
        value_name = "RE",
        allow_hyphen_values = true,
        help_heading = "Keys",
        group = "key"
    )]
    pub key_regex: Option<String>,

    /// Cap all keys together
    ///
    /// Keys that are due are served in turn. With --name, this is the rate that is shared.
    #[arg(long, value_name = "RATE", value_parser = units::rate, requires = "key", help_heading = "Keys")]
    pub total: Option<Rate>,

    /// How many jobs run at once [default: 1]
    ///
    /// Above 1, each job's stdout is written in one piece when it ends.
    #[arg(short, long, value_name = "N", value_parser = units::ordinal, requires = "command", help_heading = "Jobs")]
    pub jobs: Option<NonZeroUsize>,

    /// The marker to use in place of {}
    #[arg(short = 'I', long, value_name = "TEXT", requires = "command", help_heading = "Jobs")]
    pub replace: Option<OsString>,

    /// Start a failed job again, up to N times
    ///
    /// Each try takes a turn.
    #[arg(long, value_name = "N", requires = "command", help_heading = "Jobs")]
    pub retries: Option<u16>,

    /// List jobs that succeed, and skip those listed
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "command", help_heading = "Jobs")]
    pub done: Option<PathBuf>,

    /// Put the time before each record
    ///
    /// One tab-ended column for each KIND; the default is elapsed. With a command, a line goes to
    /// stderr as each job starts.
    #[arg(short, long, value_name = "KIND", help_heading = "Reports")]
    #[arg(num_args = 0..=1, require_equals = true, value_delimiter = ',', default_missing_value = "elapsed")]
    pub timestamp: Vec<Stamp>,

    /// Print a summary on stderr at the end
    #[arg(long, value_name = "FORMAT", help_heading = "Reports")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "text")]
    pub stats: Option<StatsFormat>,

    /// Show progress, if stderr is a terminal
    #[arg(short, long, help_heading = "Reports")]
    pub progress: bool,

    /// Turn notices off, but not errors
    #[arg(short, long, help_heading = "Reports")]
    pub quiet: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum OverflowMode {
    Block,
    DropNewest,
    DropOldest,
    Fail,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Document {
    Man,
    Bash,
    Zsh,
    Fish,
}

#[derive(Subcommand)]
pub enum Shared {
    /// Take one turn from a named bucket
    Wait {
        /// What the turn costs: 10/s is a tenth of a second
        #[arg(value_parser = units::rate)]
        rate: Rate,

        /// The bucket: a word, a path or a Redis URL
        #[arg(long)]
        name: OsString,

        /// Exit 3 at once, using no turn, if it is further away than this
        #[arg(long, value_name = "DURATION", value_parser = units::duration)]
        timeout: Option<Duration>,

        /// Let this many turns go at once after quiet time
        #[arg(short, long, value_name = "N", value_parser = units::positive_amount)]
        burst: Option<Amount>,

        /// Turn notices off, but not errors
        #[arg(short, long)]
        quiet: bool,
    },

    /// Steer a named bucket
    #[command(disable_help_subcommand = true, arg_required_else_help = false)]
    Ctl {
        /// The bucket: a word, a path or a Redis URL
        name: OsString,

        #[command(subcommand)]
        action: Action,
    },
}

#[derive(Subcommand)]
pub enum Action {
    /// Show its state
    Status {
        /// As one line of JSON
        #[arg(long)]
        json: bool,
    },
    /// Let nothing through
    Pause,
    /// End a pause
    Resume,
    /// End a pause and a set rate, and mend damaged state
    Reset,
    /// Replace the rate of every run
    Rate {
        /// The new rate
        #[arg(value_parser = units::rate)]
        rate: Rate,
    },
}
