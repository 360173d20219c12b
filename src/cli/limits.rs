//! The options that say how much may pass and how much may wait, overall and for each key.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum, ValueHint};

use super::units::{self, Amount};
use super::usage;
use crate::bucket::{Capacity, Overflow};
use crate::input::{Columns, CostReader, Field, FieldReader, KeyPattern, KeyRule, QuotaRule};
use crate::output::HoldFor;
use crate::pace::{MOST_QUOTAS, Pacer, Rate, Unit};
use crate::quote::quoted_name;

#[derive(Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitArgs {
    /// Let this much go at once after quiet time
    ///
    /// A count for a record rate, or a size for a byte rate. The default is one record.
    #[arg(short, long, value_name = "N|SIZE", value_parser = units::positive_amount)]
    pub burst: Option<Amount>,

    /// At most AMOUNT in any WINDOW: 100/2min
    ///
    /// AMOUNT counts records (100/2min), bytes (1GB/day) or the sum of a FIELD
    /// (200000/min:.tokens). Records go at RATE until a quota is used up. Type the server's own
    /// numbers: the window is taken 1% longer, by 50 ms at least and 2 s at most. Quotas cover all
    /// keys together. Give it up to eight times.
    #[arg(long, value_name = "AMOUNT/WINDOW[:FIELD]", value_parser = units::quota)]
    pub quota: Vec<QuotaRule>,

    /// Share the limits with runs of this name
    ///
    /// `leaky ctl` can then pause them or change their rate. A --quota is shared by the runs that
    /// give the same AMOUNT and WINDOW: 1000/min and 999/min are counted apart.
    ///
    /// A word names a file in ~/.local/state/leaky. A path with a / names that file.
    /// redis://host:port/db#word, or rediss:// for TLS, names a key in Redis or Valkey. While
    /// that store is out of reach nothing passes, and after 30 s the run ends with status 1.
    #[arg(long)]
    pub name: Option<OsString>,
}

/// The quotas, each once, and what works out a record's cost to them.
pub fn quotas(args: &LimitArgs, columns: &Columns) -> Result<(Vec<QuotaRule>, CostReader)> {
    let rules = distinct(&args.quota, args.name.is_some())?;
    let costs =
        CostReader::new(&rules, columns).map_err(|cause| usage(format!("--quota: {cause}")))?;
    Ok((rules, costs))
}

/// Leaves out repeats. A named bucket tells quotas apart by their amount and window alone.
pub fn distinct(given: &[QuotaRule], are_shared: bool) -> Result<Vec<QuotaRule>> {
    if given.len() > MOST_QUOTAS {
        return Err(usage(format!("--quota can be given {MOST_QUOTAS} times at most")));
    }
    let mut rules: Vec<QuotaRule> = Vec::new();
    for rule in given {
        match rules.iter().find(|other| other.quota == rule.quota) {
            Some(twin) if twin.measure == rule.measure => {}
            Some(_) if are_shared => {
                return Err(usage(format!(
                    "two of --quota {} would be one and the same under --name; lower one amount by 1",
                    rule.label
                )));
            }
            _ => rules.push(rule.clone()),
        }
    }
    Ok(rules)
}

pub fn pacer(rate: Rate, burst: Option<Amount>) -> Result<Pacer> {
    match (rate.unit(), burst) {
        (_, None) => Ok(Pacer::new(rate, 1)),
        (unit, Some(Amount(amount, given))) if unit == given => Ok(Pacer::new(rate, amount)),
        (Unit::Records, Some(Amount(bytes, _))) => Err(usage(format!(
            "{rate} counts records and --burst {bytes}B counts bytes; they must agree"
        ))),
        (Unit::Bytes, Some(Amount(count, _))) => Err(usage(format!(
            "{rate} counts bytes and --burst {count} counts records; they must agree"
        ))),
    }
}

#[derive(Args)]
#[command(next_help_heading = "The bucket")]
pub struct BucketArgs {
    /// How much may wait: 500, 4MiB or 2s
    ///
    /// The default is one second's worth, at least one record, and at most 4 MiB when blocking.
    /// Blocking with keys, it is all of --max-memory, so that a sorted list runs side by side. A
    /// record that can leave at once takes no room.
    #[arg(short, long, value_name = "N|SIZE|DURATION", value_parser = units::room)]
    pub capacity: Option<Capacity>,

    /// When full: block, drop-newest, drop-oldest or fail
    ///
    /// block, the default, stops reading. drop-newest drops the record that does not fit.
    /// drop-oldest drops the one that has waited longest. fail stops reading, sends what was
    /// accepted and exits 3.
    #[arg(long, value_name = "MODE", hide_possible_values = true, hide_short_help = true)]
    pub overflow: Option<OverflowMode>,

    /// Drop what does not fit, and do not block
    ///
    /// Short for --overflow drop-newest.
    #[arg(short, long)]
    pub drop: bool,

    /// Append records that were read and not sent
    ///
    /// That is overflow, and whatever was waiting when a signal or an error ended the run, with the
    /// jobs that it interrupted. Jobs that failed are not saved; --joblog has those.
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub dropped: Option<PathBuf>,

    /// At SIGTERM, go on for this long to send the rest
    ///
    /// leaky keeps reading and sending at the rate, and exits as usual once the input has ended and
    /// the bucket is empty. After DURATION, or at a second signal, it stops.
    #[arg(long, value_name = "DURATION", value_parser = units::duration, hide_short_help = true)]
    pub drain: Option<Duration>,

    /// Stop if the next turn is further away than this
    ///
    /// When a record is waiting, no job is running and the next turn is more than DURATION away,
    /// leaky reports what is unsent, saves it to --dropped and exits 3. The cause may be a quota,
    /// a pause, a refusal, a retry delay or the rate. With -q, the stop prints nothing.
    #[arg(long, value_name = "DURATION", value_parser = units::duration, hide_short_help = true)]
    pub max_wait: Option<Duration>,

    /// Bound on all that is held
    ///
    /// At this bound the bucket counts as full. A single record that is larger is an error.
    #[arg(long, value_name = "SIZE", value_parser = units::size, default_value = "256MiB", hide_short_help = true)]
    pub max_memory: u64,

    /// Wait for a slow reader, as for xargs
    ///
    /// When stdout is a pipe to xargs or GNU parallel, the next record is held while an earlier
    /// one lies unread, so that a stall is not followed by a clump of jobs (two can still start
    /// together, as xargs reads ahead). This does the same for any
    /// reader, such as a `while read` loop that calls an API. Linux only.
    #[arg(
        long,
        overrides_with = "write_ahead",
        conflicts_with = "command",
        hide_short_help = true
    )]
    pub hold: bool,

    /// Wait for no reader, not even xargs
    #[arg(long, hide_short_help = true)]
    pub write_ahead: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum OverflowMode {
    Block,
    DropNewest,
    DropOldest,
    Fail,
}

pub fn overflow(args: &BucketArgs) -> Result<Overflow> {
    Ok(match (args.overflow, args.drop) {
        (Some(OverflowMode::DropNewest), _) | (None, true) => Overflow::DropNewest,
        (Some(_), true) => {
            return Err(usage("--drop means `--overflow drop-newest`; give only one of them"));
        }
        (None | Some(OverflowMode::Block), false) => Overflow::Block,
        (Some(OverflowMode::DropOldest), false) => Overflow::DropOldest,
        (Some(OverflowMode::Fail), false) => Overflow::Fail,
    })
}

pub fn hold_for(args: &BucketArgs) -> HoldFor {
    match (args.hold, args.write_ahead) {
        (true, _) => HoldFor::Any,
        (_, true) => HoldFor::None,
        _ => HoldFor::JobRunners,
    }
}

#[derive(Args)]
#[command(next_help_heading = "Keys")]
pub struct KeyArgs {
    /// A bucket for each value of FIELD: 3, city, .user.id
    ///
    /// Each key gets its own RATE, burst and capacity. FIELD is a column's number, a column's name
    /// with --csv, or a path into a JSON record. Records that have no key share one bucket.
    #[arg(long, value_name = "FIELD", value_parser = Field::from_str, group = "key")]
    pub key_field: Option<Field>,

    /// A bucket for each match of RE
    ///
    /// The key is the first group that matched, or else the whole match.
    #[arg(long, value_name = "RE", allow_hyphen_values = true, group = "key")]
    pub key_regex: Option<String>,

    /// Cap all keys together
    ///
    /// Keys that are due are served in turn. With --name, this is the rate that is shared.
    #[arg(long, value_name = "RATE", value_parser = units::rate, requires = "key", hide_short_help = true)]
    pub total: Option<Rate>,
}

/// The rate of all keys together.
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
