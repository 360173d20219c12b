//! The options for logs: what always passes, what belongs together, and where there is a cut.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use clap::Args;

use super::usage::usage;
use crate::bucket::Overflow;
use crate::input::{Framing, Matcher};
use crate::output::Mark;
use crate::quote::quoted_name;

#[derive(Args)]
#[command(next_help_heading = "Logs")]
pub struct LogArgs {
    /// Matches take no turn and are never dropped
    ///
    /// A match takes no room either, but keeps its place among the records of its key. At
    /// --max-memory it blocks the producer. Given twice, either pattern is enough.
    #[arg(long, value_name = "RE", allow_hyphen_values = true)]
    pub pass: Vec<String>,

    /// A record is a matching line and those after it
    ///
    /// So a stack trace is kept or dropped whole. A record ends at the next matching line, or
    /// after 100 ms of quiet.
    #[arg(long, value_name = "RE", allow_hyphen_values = true, conflicts_with_all = ["csv", "chunk"])]
    #[arg(hide_short_help = true)]
    pub record_start: Option<String>,

    /// Say in the output where records were dropped
    ///
    /// In TEXT, {count}, {key} and {key:json} are replaced. The default is "[leaky: 12 dropped]", or
    /// with --json an object. A job gets the count in LEAKY_DROPPED instead.
    #[arg(long, value_name = "TEXT", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "", conflicts_with = "chunk")]
    pub mark: Option<OsString>,
}

impl LogArgs {
    pub fn needs_records(&self) -> bool {
        !self.pass.is_empty() || self.record_start.is_some()
    }

    pub fn pass(&self) -> Result<Option<Matcher>> {
        // Each alone first, so that an error quotes the pattern as it was typed.
        for pattern in &self.pass {
            matcher("--pass", pattern, false)?;
        }
        let (any, have_lines) =
            (format!("(?:{})", self.pass.join(")|(?:")), self.record_start.is_some());
        (!self.pass.is_empty()).then(|| matcher("--pass", &any, have_lines)).transpose()
    }

    pub fn record_start(&self) -> Result<Option<Matcher>> {
        self.record_start
            .as_ref()
            .map(|pattern| matcher("--record-start", pattern, false))
            .transpose()
    }

    pub fn mark(
        &self,
        framing: Framing,
        overflow: Overflow,
        has_jobs: bool,
        default: &str,
    ) -> Result<Option<Mark>> {
        let Some(text) = &self.mark else { return Ok(None) };
        let text = if text.is_empty() { default.as_bytes() } else { text.as_bytes() };
        match framing.delimiter() {
            _ if has_jobs => Err(usage(
                "--mark writes among records, not among jobs; a job finds the count in $LEAKY_DROPPED",
            )),
            Some(ending) if overflow.drops() => Ok(Some(Mark::new(text, ending))),
            _ => Err(usage(
                "--mark shows where records were dropped, so it needs -d or `--overflow drop-oldest`",
            )),
        }
    }
}

fn matcher(option: &str, pattern: &str, have_lines: bool) -> Result<Matcher> {
    Matcher::new(pattern, have_lines)
        .map_err(|error| usage(format!("invalid {option} {}: {error}", quoted_name(pattern))))
}
