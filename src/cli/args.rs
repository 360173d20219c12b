//! The top level of the clap definition. The doc comments on options, here and in the files of the
//! option groups, are the text of the help and the man page; `help.rs` explains which part goes
//! where.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum, ValueHint};

use super::bucket::BucketArgs;
use super::jobs::JobArgs;
use super::keys::KeyArgs;
use super::limits::LimitArgs;
use super::logs::LogArgs;
use super::named::NamedCommand;
use super::records::RecordArgs;
use super::replay::TimeArgs;
use super::reports::ReportArgs;
use super::units;
use crate::pace::Rate;

/// The four forms of the command line. Later lines are indented to line up after `Usage: `.
pub const USAGE: &str = "\
leaky [OPTIONS] RATE [FILE]...
       leaky [OPTIONS] RATE [FILE]... -- COMMAND [ARG]...
       leaky wait RATE --name NAME [--timeout DURATION]
       leaky ctl NAME status|pause|resume|reset|rate RATE";

/// Pace lines, bytes or jobs at an even rate
///
/// leaky reads records into a bucket and lets them out at a fixed, even rate. The first record
/// leaves at once. leaky never bursts to catch up, and never loses a record without saying so.
#[derive(Parser)]
#[command(
    name = "leaky",
    version,
    override_usage = USAGE,
    max_term_width = 100,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    disable_help_subcommand = true,
    args_override_self = true
)]
pub struct Cli {
    #[command(subcommand)]
    pub subcommand: Option<NamedCommand>,
    #[command(flatten)]
    pub throttle: Throttle,
}

// The arguments of the main form, `leaky RATE`, as opposed to `leaky wait` and `leaky ctl`.
#[derive(Args)]
pub struct Throttle {
    /// How fast: 10/s, 100/min, 1/3s, 64kB/s, unlimited
    ///
    /// A rate without a period is per second. 1M and 1Mb are rejected as ambiguous: write 1000000,
    /// 1MB or 1Mbit.
    #[arg(value_parser = units::rate, required_unless_present = "generate")]
    pub rate: Option<Rate>,

    /// The files to read, in order; - or no FILE means stdin
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub files: Vec<PathBuf>,

    /// The command to start for each record
    ///
    /// Each {} in an argument is replaced by the record; see MARKERS. If the command has no marker,
    /// the record is appended as its last argument. No shell is involved. Blank lines in the input
    /// are skipped, and CRLF and a byte-order mark are removed.
    #[arg(last = true, value_hint = ValueHint::CommandName)]
    pub command: Vec<OsString>,

    /// Print the man page or shell completions
    ///
    /// The text goes to stdout. Save it where man or your shell looks for such files.
    #[arg(long, value_name = "WHAT", exclusive = true, hide_short_help = true)]
    pub generate: Option<Document>,

    #[command(flatten)]
    pub limits: LimitArgs,
    #[command(flatten)]
    pub records: RecordArgs,
    #[command(flatten)]
    pub bucket: BucketArgs,
    #[command(flatten)]
    pub keys: KeyArgs,
    #[command(flatten)]
    pub logs: LogArgs,
    #[command(flatten)]
    pub jobs: JobArgs,
    #[command(flatten)]
    pub time: TimeArgs,
    #[command(flatten)]
    pub reports: ReportArgs,
}

/// A file that `--generate` can print.
#[derive(Clone, Copy, ValueEnum)]
pub enum Document {
    Man,
    Bash,
    Zsh,
    Fish,
}
