//! The options that give each key, such as a host or a user, a rate of its own.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::str::FromStr;

use anyhow::Result;
use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};

use super::units;
use super::usage::usage;
use crate::bucket::KeyRate;
use crate::input::{Columns, Field, FieldReader, KeyPattern, KeyRule};
use crate::pace::{Rate, Unit};
use crate::quote::{quoted, quoted_name};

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

    /// Give one key its own rate: noisy=2/s
    ///
    /// This rate replaces RATE for that key. Both rates must count records, or both bytes, unless
    /// this one is `unlimited`. Repeat the option for more keys. The last = separates KEY from the
    /// rate.
    ///
    /// A capacity such as `-c 2s` holds two seconds at the key's own rate, and --adapt never goes
    /// above that rate. --total and quotas still apply to the key. If KEY never appears in the
    /// input, a notice says so at the end.
    #[arg(long, value_name = "KEY=RATE", requires = "key", allow_hyphen_values = true)]
    #[arg(value_parser = OsStringValueParser::new().try_map(key_rate))]
    pub key_rate: Vec<KeyRate>,

    /// Limit the rate of all keys together
    ///
    /// Keys whose records are ready take turns. With --name, this is the rate that the runs share.
    #[arg(long, value_name = "RATE", value_parser = units::rate, requires = "key", hide_short_help = true)]
    pub total: Option<Rate>,
}

impl KeyArgs {
    /// Returns the unit, records or bytes, in which `--total` or `--key-rate` is given. Returns
    /// `None` if neither option is given, or if their rates are all `unlimited`.
    pub fn unit(&self) -> Option<Unit> {
        let mut rates = self.total.into_iter().chain(self.key_rate.iter().map(|it| it.rate));
        rates.find(|rate| !rate.is_unlimited()).map(Rate::unit)
    }
}

/// Parses `KEY=RATE`. A key can be any bytes, and can itself contain `=`.
fn key_rate(text: OsString) -> Result<KeyRate, String> {
    let text = text.as_bytes();
    let equals = text.iter().rposition(|&byte| byte == b'=');
    let equals = equals.ok_or("it needs a key and a rate, as in example.org=2/s")?;
    let rate = units::rate(&String::from_utf8_lossy(&text[equals + 1..]))?;
    Ok(KeyRate { key: text[..equals].into(), rate })
}

/// Returns the `--key-rate` options, after checking that each counts the same unit as `rate` and
/// that no key is given twice.
pub fn key_rates(rate: Rate, args: &KeyArgs) -> Result<Vec<KeyRate>> {
    let mut keys = HashSet::new();
    let mut checked = Vec::new();
    for KeyRate { key, rate: own } in &args.key_rate {
        let own = own.preferring(rate.unit());
        if own.unit() != rate.unit() {
            return Err(usage(format!(
                "the --key-rate of {} counts {} and another rate counts {}; they must agree",
                quoted(key),
                own.unit(),
                rate.unit()
            )));
        } else if !keys.insert(key) {
            return Err(usage(format!("--key-rate is given twice for the key {}", quoted(key))));
        }
        checked.push(KeyRate { key: key.clone(), rate: own });
    }
    Ok(checked)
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
