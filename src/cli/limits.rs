//! The options that limit how much may leave: `--burst`, `--quota` and `--name`.

use std::ffi::OsString;

use anyhow::Result;
use clap::Args;

use super::units::{self, Amount};
use super::usage::usage;
use crate::input::{Columns, CostReader, QuotaRule};
use crate::pace::{MOST_QUOTAS, Pacer, Rate, Unit};

#[derive(Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitArgs {
    /// Let this much leave at once after idling
    ///
    /// Give a count for a rate in records, or a size for a rate in bytes. The allowance builds up
    /// at RATE while no records arrive. The default is one record.
    #[arg(short, long, value_name = "N|SIZE", value_parser = units::positive_amount)]
    pub burst: Option<Amount>,

    /// At most AMOUNT in any WINDOW: 100/2min
    ///
    /// AMOUNT counts records (100/2min), bytes (1GB/day) or the sum of a FIELD
    /// (200000/min:.tokens). Records leave at RATE until a quota is used up, and then wait. Give
    /// the server's own numbers, because leaky adds a safety margin to WINDOW. The margin is 1%,
    /// but at least 50 ms and at most 2 s. A quota covers all keys together. You can give up to
    /// eight quotas.
    #[arg(long, value_name = "AMOUNT/WINDOW[:FIELD]", value_parser = units::quota)]
    pub quota: Vec<QuotaRule>,

    /// Share the limits with runs of this name
    ///
    /// `leaky ctl NAME` can pause the runs that share NAME, or change their rate. Runs share a
    /// --quota only if they give the same AMOUNT and WINDOW: 1000/min and 999/min are counted
    /// separately.
    ///
    /// NAME also says where the shared state is kept. A plain word means a file in
    /// ~/.local/state/leaky, and a NAME with a / is the file's path. redis://host:port/db#word, or
    /// rediss:// for TLS, means a key in Redis or Valkey. While that server is unreachable no
    /// record leaves, and after 30 s the run ends with status 1.
    #[arg(long)]
    pub name: Option<OsString>,
}

/// Returns the distinct quotas, and a reader that computes a record's cost for each of them.
pub fn quotas(args: &LimitArgs, columns: &Columns) -> Result<(Vec<QuotaRule>, CostReader)> {
    let rules = distinct(&args.quota, args.name.is_some())?;
    let costs =
        CostReader::new(&rules, columns).map_err(|cause| usage(format!("--quota: {cause}")))?;
    Ok((rules, costs))
}

/// Returns the `given` quotas without duplicates. `are_shared` is true under `--name`. Shared
/// quotas must differ in amount or window, because a named bucket identifies a quota by those
/// alone. Giving both `100/min` and `100/min:.tokens` is then an error.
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
                    "two of --quota {} have the same amount and window, so --name cannot tell them apart; lower one amount by 1",
                    rule.label
                )));
            }
            _ => rules.push(rule.clone()),
        }
    }
    Ok(rules)
}

/// Returns the pacer for `rate` and `--burst`, or a usage error if their units differ.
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
