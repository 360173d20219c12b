//! The options that give each key, such as a host or a user, a rate of its own.

use std::str::FromStr;

use anyhow::Result;
use clap::Args;

use super::units;
use super::usage::usage;
use crate::input::{Columns, Field, FieldReader, KeyPattern, KeyRule};
use crate::pace::Rate;
use crate::quote::quoted_name;

#[derive(Args)]
#[command(next_help_heading = "Keys (a separate RATE for each)")]
pub struct KeyArgs {
    /// Limit each value of FIELD: 3, city or .user.id
    ///
    /// The value is the record's key, and each key gets its own RATE, burst and capacity. FIELD is
    /// a column's number, a column's name with --csv, or a path into a JSON record. Records that
    /// have no key share one limit.
    #[arg(long, value_name = "FIELD", value_parser = Field::from_str, group = "key")]
    pub key_field: Option<Field>,

    /// Limit each match of the regular expression RE
    ///
    /// The record's key is the first group that matched, or else the whole match.
    #[arg(long, value_name = "RE", allow_hyphen_values = true, group = "key")]
    pub key_regex: Option<String>,

    /// Limit the rate of all keys together
    ///
    /// Keys whose records are ready take turns. With --name, this is the rate that the runs share.
    #[arg(long, value_name = "RATE", value_parser = units::rate, requires = "key", hide_short_help = true)]
    pub total: Option<Rate>,
}

/// Returns the limit on all keys together: `--total`, or else an unlimited rate in the unit of
/// `rate`. `is_named` is true under `--name`, which requires `--total`.
pub fn total(rate: Rate, args: &KeyArgs, is_named: bool) -> Result<Rate> {
    match args.total.map(|total| total.preferring(rate.unit())) {
        Some(total) if total.unit() != rate.unit() => Err(usage(format!(
            "{rate} counts {} and --total {total} counts {}; they must agree",
            rate.unit(),
            total.unit()
        ))),
        None if is_named => Err(usage(
            "with keys, --name shares only the --total rate, so give one. \
             For a limit on each key that outlasts the run, use `leaky wait RATE --name alert-KEY`",
        )),
        total => Ok(total.unwrap_or(Rate::unlimited(rate.unit()))),
    }
}

/// Returns how to find a record's key, or `None` if the run has no keys.
pub fn key_rule(args: &KeyArgs, columns: &Columns) -> Result<Option<KeyRule>> {
    if let Some(pattern) = &args.key_regex {
        let pattern = KeyPattern::new(pattern).map_err(|error| {
            let pattern = quoted_name(pattern);
            usage(format!("invalid --key-regex {pattern}: {error}"))
        })?;
        return Ok(Some(KeyRule::Pattern(Box::new(pattern))));
    }
    let Some(field) = &args.key_field else { return Ok(None) };
    let reader = FieldReader::new(field.clone(), columns)
        .map_err(|cause| usage(format!("invalid --key-field '{field}': {cause}")))?;
    Ok(Some(KeyRule::Field(reader)))
}
