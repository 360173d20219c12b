//! Rates and the pacer: integer arithmetic, with no clock and no I/O.

mod adapt;
mod cost;
mod lateness;
mod limit;
mod max_wait;
mod pacer;
mod quota;
mod rate;
mod time;

pub use adapt::{Controller, LONGEST_RETRY_AFTER, Reply, excessive_wait};
pub use cost::{Cost, Costs, MOST_QUOTAS};
pub use lateness::Lateness;
pub use limit::{Backlog, Grant, Limit, Obstacle};
pub use max_wait::MaxWait;
pub use pacer::{Demand, Pacer, Schedule};
pub use quota::{Quota, Usage};
pub use rate::{MAX_AMOUNT, Rate, RateError, Unit};
pub use time::Time;

#[cfg(test)]
pub mod tests;
