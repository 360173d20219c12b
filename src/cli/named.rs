//! The subcommands `leaky wait` and `leaky ctl`, which act on a named bucket.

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
    /// Wait for one turn from a named bucket
    Wait {
        /// How often turns may be taken: 10/s
        #[arg(value_parser = units::rate)]
        rate: Rate,

        /// The bucket: a word, a path or a Redis URL
        #[arg(long)]
        name: OsString,

        /// If the wait would be longer than this, exit 3 at once without using a turn
        #[arg(long, value_name = "DURATION", value_parser = units::duration)]
        timeout: Option<Duration>,

        /// Also allow at most AMOUNT in any WINDOW: 100/2min
        ///
        /// Each turn normally uses 1 of AMOUNT. To use more, add a FIELD to the quota and give the
        /// number as --cost. For example, `--quota 9000/min:.tokens --cost 1200` uses 1200 of the
        /// 9000. The name of the FIELD does not matter, because `leaky wait` reads no record.
        #[arg(long, value_name = "AMOUNT/WINDOW[:FIELD]", value_parser = units::quota)]
        quota: Vec<QuotaRule>,

        /// How much this turn uses of each quota that has a FIELD
        #[arg(long, value_name = "N", value_parser = cost)]
        cost: Option<Cost>,

        /// Allow this many turns at once after idling
        #[arg(short, long, value_name = "N", value_parser = units::positive_amount)]
        burst: Option<Amount>,

        /// Print errors, but no notices
        #[arg(short, long)]
        quiet: bool,
    },

    /// Show, pause or change the rate of a named bucket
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
    /// Show the state of the bucket
    Status {
        /// Print the state as one line of JSON
        #[arg(long)]
        json: bool,
    },
    /// Pause every run that uses the bucket
    Pause(Length),
    /// End a pause
    Resume,
    /// End a pause, restore each run's own rate, and repair damaged state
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
    /// Undo the change after this long
    ///
    /// After a temporary rate, the runs return to the last rate that was set without --for. If
    /// there is none, each run returns to its own RATE. A new pause replaces any earlier pause.
    #[arg(long = "for", value_name = "DURATION", value_parser = units::duration)]
    length: Option<Duration>,
}

/// Validates a subcommand's arguments, and converts them to an [`Invocation`].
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

/// Parses a bucket's name into the file or the Redis key that stores the bucket.
pub fn location(name: &OsStr) -> Result<Location> {
    Location::parse(name).map_err(usage)
}

fn cost(text: &str) -> Result<Cost, &'static str> {
    text.to_owned().try_into()
}

/// Returns each distinct quota, with the amount of it that one `leaky wait` uses. That amount is
/// `cost`, the value of `--cost`, for a quota with a field, and otherwise 1.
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
