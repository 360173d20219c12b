//! The options for logs: records that bypass the limits (`--pass`), records of several lines
//! (`--record-start`), and notes in the output where records were dropped (`--mark`).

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
    /// Never limit or drop a record that matches RE
    ///
    /// A matching record uses neither a turn nor capacity, but keeps its place among the records of
    /// its key. If --max-memory is reached, leaky stops reading instead of dropping it. Repeat the
    /// option to give several patterns.
    #[arg(long, value_name = "RE", allow_hyphen_values = true)]
    pub pass: Vec<String>,

    /// Start a record of several lines at each match of RE
    ///
    /// A stack trace is then kept or dropped as a whole. A record ends at the next line that
    /// matches, or after 100 ms without input.
    #[arg(long, value_name = "RE", allow_hyphen_values = true, conflicts_with_all = ["csv", "chunk"])]
    #[arg(hide_short_help = true)]
    pub record_start: Option<String>,

    /// Show in the output where records were dropped
    ///
    /// leaky writes TEXT in place of the dropped records, and fills in {count}, {key} and
    /// {key:json}. The default looks like "[leaky: 12 dropped]", or is a JSON object with --json.
    /// Jobs find the count in LEAKY_DROPPED instead.
    #[arg(long, value_name = "TEXT", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "", conflicts_with = "chunk")]
    pub mark: Option<OsString>,
}

impl LogArgs {
    /// Returns whether these options require the input to be split into records.
    pub fn needs_records(&self) -> bool {
        !self.pass.is_empty() || self.record_start.is_some()
    }

    /// Returns one matcher for all `--pass` patterns, or `None` if there are none.
    pub fn pass(&self) -> Result<Option<Matcher>> {
        // Compile each pattern separately first, so that an error quotes the pattern that the user
        // typed and not the combined one.
        for pattern in &self.pass {
            matcher("--pass", pattern, false)?;
        }
        let (any, is_multiline) =
            (format!("(?:{})", self.pass.join(")|(?:")), self.record_start.is_some());
        (!self.pass.is_empty()).then(|| matcher("--pass", &any, is_multiline)).transpose()
    }

    pub fn record_start(&self) -> Result<Option<Matcher>> {
        self.record_start
            .as_ref()
            .map(|pattern| matcher("--record-start", pattern, false))
            .transpose()
    }

    /// Returns the format of `--mark`, or `None` without that option. `default` is the text to use
    /// if the option has no value.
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

/// Compiles the `pattern` of `option`. `is_multiline` is true if a record can have several lines.
fn matcher(option: &str, pattern: &str, is_multiline: bool) -> Result<Matcher> {
    Matcher::new(pattern, is_multiline)
        .map_err(|error| usage(format!("invalid {option} {}: {error}", quoted_name(pattern))))
}
