//! The options that replace the real clock: `--replay`, its timestamp options, and `--dry-run`.

use std::str::FromStr;

use anyhow::Result;
use clap::Args;

use super::usage::usage;
use crate::input::{Columns, Field, FieldReader, ReplaySettings, TimeFormat, TimestampSettings};

#[derive(Args)]
#[command(next_help_heading = "Time and reports")]
pub struct TimeArgs {
    /// Make each record arrive at its own timestamp
    ///
    /// The first record arrives at once, and a SPEED of 2 replays the rest twice as fast. leaky
    /// detects the format and position of the timestamps from the first 100 records. It recognises
    /// ISO 8601, dates with an English month name, and a Unix time in the first column; other logs
    /// need --time-format or --time-field. Records that share a whole second are spread evenly over
    /// that second.
    #[arg(long, value_name = "SPEED", value_parser = speed, conflicts_with = "chunk")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    pub replay: Option<f64>,

    /// The field that holds the timestamp for --replay
    #[arg(long, value_name = "FIELD", value_parser = Field::from_str, requires = "replay", hide_short_help = true)]
    pub time_field: Option<Field>,

    /// The layout of the timestamps for --replay, as a strftime format
    ///
    /// For example, '%d/%m/%Y %H:%M'. The timestamp is read at --time-field, or else at the first
    /// place in the record where it fits. The year, the date and the seconds may be left out.
    #[arg(long, value_name = "FORMAT", value_parser = TimeFormat::from_str, requires = "replay", hide_short_help = true)]
    pub time_format: Option<TimeFormat>,

    /// Show what would happen, without waiting
    ///
    /// leaky simulates the passing of time. It starts no job, writes no file and leaves a named
    /// bucket alone. Stdout gets the records, or each job's command line. Stderr gets the summary
    /// of --stats. Without --replay, leaky assumes that all input arrives at the start.
    #[arg(long)]
    pub dry_run: bool,
}

impl TimeArgs {
    /// Returns the settings for `--replay`, or `None` if that option is not given.
    pub fn replay(&self, columns: &Columns) -> Result<Option<ReplaySettings>> {
        let Some(speed) = self.replay else { return Ok(None) };
        let reader = |field: &Field| {
            FieldReader::new(field.clone(), columns)
                .map_err(|cause| usage(format!("invalid --time-field '{field}': {cause}")))
        };
        let field = self.time_field.as_ref().map(reader).transpose()?;
        let timestamps = TimestampSettings { field, format: self.time_format.clone() };
        Ok(Some(ReplaySettings { speed, timestamps }))
    }
}

/// Parses the value of `--replay`: a positive number, optionally followed by `x`.
fn speed(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('x').parse().ok();
    number
        .filter(|speed: &f64| speed.is_normal() && *speed > 0.0)
        .ok_or("a speed is a number above 0, such as 10 or 0.5")
}
