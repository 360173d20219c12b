//! The options that put another clock in the place of the real one.

use std::str::FromStr;

use anyhow::Result;
use clap::Args;

use super::usage::usage;
use crate::input::{Columns, Field, FieldReader, ReplaySettings};

#[derive(Args)]
#[command(next_help_heading = "Time and reports")]
pub struct TimeArgs {
    /// Records arrive at the times written in them
    ///
    /// The times count from the first record, and are divided by SPEED. A record's time is its first
    /// stamp: ISO 8601, the Common Log Format, syslog's, or failing those a number in its first
    /// column. Records that share a whole second are spread over it.
    #[arg(long, value_name = "SPEED", value_parser = speed, conflicts_with = "chunk")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    pub replay: Option<f64>,

    /// Where --replay finds a record's time
    #[arg(long, value_name = "FIELD", value_parser = Field::from_str, requires = "replay", hide_short_help = true)]
    pub time_field: Option<Field>,

    /// Show what would happen, without waiting
    ///
    /// The clock never waits, no job starts, no file is written, and a named bucket is left alone.
    /// Stdout gets the records, or with a command each command line, and stderr the summary of
    /// --stats. Without --replay, all input is there from the start.
    #[arg(long)]
    pub dry_run: bool,
}

impl TimeArgs {
    pub fn replay(&self, columns: &Columns) -> Result<Option<ReplaySettings>> {
        let Some(speed) = self.replay else { return Ok(None) };
        let reader = |field: &Field| {
            FieldReader::new(field.clone(), columns)
                .map_err(|cause| usage(format!("invalid --time-field '{field}': {cause}")))
        };
        Ok(Some(ReplaySettings { speed, field: self.time_field.as_ref().map(reader).transpose()? }))
    }
}

fn speed(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('x').parse().ok();
    number
        .filter(|speed: &f64| speed.is_normal() && *speed > 0.0)
        .ok_or("a speed is a number above 0, such as 10 or 0.5")
}
