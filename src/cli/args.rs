//! The arguments as clap sees them. The help, the man page and the completions come from here.
//! Each group of options has a file of its own, with its checks.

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

pub const USAGE: &str = "\
leaky [OPTIONS] RATE [FILE]...
       leaky [OPTIONS] RATE [FILE]... -- COMMAND [ARG]...
       leaky wait RATE --name NAME [--timeout DURATION]
       leaky ctl NAME status|pause|resume|reset|rate RATE";

/// Pace lines, bytes or jobs at an even rate
///
/// leaky reads records into a bucket and lets them out at a fixed, even rate. The first leaves at
/// once. It never bursts to catch up, and never loses a record without saying so.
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

#[derive(Args)]
pub struct Throttle {
    /// How fast: 10/s, 100/min, 1/3s, 64kB/s, unlimited
    ///
    /// With no period, a rate is per second. 1M and 1Mb are refused, as each has two readings.
    #[arg(value_parser = units::rate, required_unless_present = "generate")]
    pub rate: Option<Rate>,

    /// Input, in order; - or none is stdin
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub files: Vec<PathBuf>,

    /// Start this once for each record
    ///
    /// Each {} in an argument is replaced by the record; see MARKERS. With no marker, the record is
    /// appended. No shell is involved. Blank lines are skipped, and CRLF and a byte-order mark are
    /// removed.
    #[arg(last = true, value_hint = ValueHint::CommandName)]
    pub command: Vec<OsString>,

    /// Print the man page or shell completions
    ///
    /// They go to stdout, for you to save where man or your shell looks for them.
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

#[derive(Clone, Copy, ValueEnum)]
pub enum Document {
    Man,
    Bash,
    Zsh,
    Fish,
}
