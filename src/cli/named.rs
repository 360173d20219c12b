//! The `wait` and `ctl` commands.

use std::ffi::{OsStr, OsString};
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};

use super::invocation::Invocation;
use super::limits::{distinct, pacer};
use super::units::{self, Amount};
use super::usage::usage;
use crate::input::QuotaRule;
use crate::named::{Location, Order};
use crate::pace::{Cost, Rate, Unit};
use crate::run::{Control, WaitSettings};

#[derive(Subcommand)]
pub enum NamedCommand {
    /// Take one turn from a named bucket
    Wait {
        /// How often turns may be taken: 10/s
        #[arg(value_parser = units::rate)]
        rate: Rate,

        /// The bucket: a word, a path or a Redis URL
        #[arg(long)]
        name: OsString,

        /// Exit 3 at once, using no turn, if it is further away than this
        #[arg(long, value_name = "DURATION", value_parser = units::duration)]
        timeout: Option<Duration>,

        /// Also keep to AMOUNT in any WINDOW: 100/2min
        ///
        /// Without a FIELD, each turn counts as 1. With one, it counts as --cost. No record is
        /// read here, so FIELD is only a label: `--quota 9000/min:.tokens --cost 1200` takes 1200
        /// of the 9000.
        #[arg(long, value_name = "AMOUNT/WINDOW[:FIELD]", value_parser = units::quota)]
        quota: Vec<QuotaRule>,

        /// What this turn uses of each quota that has a FIELD
        #[arg(long, value_name = "N", value_parser = cost)]
        cost: Option<Cost>,

        /// Let this many turns go at once after quiet time
        #[arg(short, long, value_name = "N", value_parser = units::positive_amount)]
        burst: Option<Amount>,

        /// Turn notices off, but not errors
        #[arg(short, long)]
        quiet: bool,
    },

    /// Steer a named bucket
    #[command(disable_help_subcommand = true, arg_required_else_help = false)]
    Ctl {
        /// The bucket: a word, a path or a Redis URL
        name: OsString,

        #[command(subcommand)]
        action: CtlAction,
    },
}

#[derive(Subcommand)]
pub enum CtlAction {
    /// Show its state
    Status {
        /// As one line of JSON
        #[arg(long)]
        json: bool,
    },
    /// Let nothing through
    Pause(Length),
    /// End a pause
    Resume,
    /// End a pause and a set rate, and mend damaged state
    Reset,
    /// Replace the rate of every run
    Rate {
        /// The new rate
        #[arg(value_parser = units::rate)]
        rate: Rate,

        #[command(flatten)]
        length: Length,
    },
}

#[derive(Args)]
pub struct Length {
    /// Lift the order after this long
    ///
    /// After a rate, the one that was last set without --for comes back, or else each run's own.
    /// A pause takes the place of any earlier pause.
    #[arg(long = "for", value_name = "DURATION", value_parser = units::duration)]
    length: Option<Duration>,
}

pub fn resolve(command: NamedCommand) -> Result<Invocation> {
    Ok(match command {
        NamedCommand::Wait { rate, name, timeout, quota, cost, burst, quiet } => {
            if rate.unit() == Unit::Bytes {
                return Err(usage(format!(
                    "a turn has no size, so `wait` cannot take the byte rate {rate}"
                )));
            }
            Invocation::Wait(WaitSettings {
                name: location(&name)?,
                pacer: pacer(rate, burst)?,
                quotas: costs(&quota, cost)?,
                timeout,
                quiet,
            })
        }
        NamedCommand::Ctl { name, action } => {
            Invocation::Control(location(&name)?, control(action))
        }
    })
}

pub fn location(name: &OsStr) -> Result<Location> {
    Location::parse(name).map_err(usage)
}

fn cost(text: &str) -> Result<Cost, &'static str> {
    text.to_owned().try_into()
}

/// Each quota, with what the turn costs it.
fn costs(quotas: &[QuotaRule], cost: Option<Cost>) -> Result<Vec<(QuotaRule, Cost)>> {
    if cost.is_some() && quotas.iter().all(|rule| rule.unit().is_some()) {
        return Err(usage("--cost needs a quota with a field, as in `--quota 9000/min:.tokens`"));
    }
    let priced = distinct(quotas, true)?.into_iter().map(|rule| {
        let label = &rule.label;
        let cost = match (rule.unit(), cost) {
            (Some(Unit::Records), _) => Ok(Cost::whole(1)),
            (Some(Unit::Bytes), _) => Err(format!(
                "a turn has no size; write `--quota {label}:.size`, and give the size as --cost"
            )),
            (None, None) => {
                Err(format!("--quota {label} has a field, so give its value as --cost"))
            }
            (None, Some(cost)) if cost > rule.quota.amount => {
                Err(format!("--cost {cost} is more than the whole of --quota {label}"))
            }
            (None, Some(cost)) => Ok(cost),
        };
        cost.map(|cost| (rule, cost)).map_err(usage)
    });
    priced.collect()
}

fn control(action: CtlAction) -> Control {
    Control::Order(match action {
        CtlAction::Status { json } => return Control::Status { json },
        CtlAction::Pause(Length { length }) => Order::Pause(length),
        CtlAction::Resume => Order::Resume,
        CtlAction::Reset => Order::Reset,
        CtlAction::Rate { rate, length: Length { length } } => Order::Rate(rate, length),
    })
}
