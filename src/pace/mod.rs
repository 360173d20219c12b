//! Rates and the pacer: integer arithmetic, with no clock and no I/O.

mod lateness;
mod pacer;
mod rate;
mod time;

pub use lateness::Lateness;
pub use pacer::{Demand, Pacer, STALL, Schedule};
pub use rate::{MAX_AMOUNT, Rate, RateError, Unit};
pub use time::Time;

#[cfg(test)]
pub mod tests;
