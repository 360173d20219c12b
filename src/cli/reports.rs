//! The options that control leaky's reports: stamps, the summary, progress and notices.

use clap::Args;

use super::units::{self, Amount};
use crate::output::Stamp;
use crate::report::StatsFormat;

/// The stamps that one `-t` option lists, as in `-t=wait,level`. This alias hides the inner `Vec`
/// from clap's derive macro, which would read `Vec<Vec<Stamp>>` as several arguments for each `-t`.
type Stamps = Vec<Stamp>;

#[derive(Args)]
#[command(next_help_heading = "Time and reports")]
pub struct ReportArgs {
    /// Stamp each record; KIND: wait, level, iso, local, %T
    ///
    /// Each KIND adds a column, which ends in a tab. elapsed, the default, is the seconds since the
    /// first record left. delta is the seconds since the previous record left, and wait is the
    /// seconds since this record was read. level is the number of waiting records. unix, iso (UTC)
    /// and local give the date and time. A KIND that contains % is a strftime format, in local
    /// time. With a command, the stamps go to stderr as each job starts.
    #[arg(short, long, value_name = "KIND", value_parser = Stamp::parse_list)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "elapsed")]
    pub timestamp: Vec<Stamps>,

    /// Print a summary on stderr at the end
    #[arg(long, value_name = "FORMAT")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "text", hide_short_help = true)]
    pub stats: Option<StatsFormat>,

    /// Show progress, if stderr is a terminal
    ///
    /// Progress is in the unit of RATE. It also shows running, failed and skipped jobs, and the
    /// reason for a wait: a pause, a quota, a refusal, the limit of -j, or a slow consumer.
    #[arg(short, long)]
    pub progress: bool,

    /// The total for --progress, when the input is a pipe
    ///
    /// Give a count of records, or a size.
    #[arg(short, long, value_name = "N|SIZE", value_parser = units::positive_amount, hide_short_help = true)]
    pub size: Option<Amount>,

    /// Print errors, but no notices
    #[arg(short, long, hide_short_help = true)]
    pub quiet: bool,
}
