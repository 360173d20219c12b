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
