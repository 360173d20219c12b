//! A rate as an exact fraction of records or bytes per nanosecond, and its spelling in messages.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The largest number of records or bytes that can be paced at once. This bound keeps the pacer's
/// products of amounts and intervals within 128 bits.
pub const MAX_AMOUNT: u64 = 1 << 48;

/// The most bytes that share one write. A larger write takes so long to copy that the consumer is
/// still reading it when the next write is due.
const LARGEST_BYTE_QUANTUM: u64 = 256 << 10;
/// The most bits that a rate's amount and period may have without overflowing the pacer's
/// arithmetic.
const AMOUNT_BITS: u32 = 57;
const PERIOD_BITS: u32 = 72;
/// The highest rate, in units per nanosecond: 10^12 a second.
const MOST_PER_NANOSECOND: u128 = 1_000;
const SECOND_NS: u128 = 1_000_000_000;
const YEAR_NS: u128 = 31_557_600 * SECOND_NS;

/// What a rate counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Records,
    Bytes,
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Records => "records",
            Self::Bytes => "bytes",
        })
    }
}

/// A rate of `amount` units in every `period_ns` nanoseconds. The fraction is in lowest terms, and
/// neither number is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "(Unit, u128, u128)", into = "(Unit, u128, u128)")]
pub struct Rate {
    unit: Unit,
    pub(super) amount: u64,
    pub(super) period_ns: u128,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RateError {
    Zero,
    NoPeriod,
    TooFast,
    TooSlow,
}

impl Rate {
    pub fn new(unit: Unit, amount: u128, period_ns: u128) -> Result<Self, RateError> {
        if amount == 0 {
            return Err(RateError::Zero);
        } else if period_ns == 0 {
            return Err(RateError::NoPeriod);
        } else if amount > period_ns.saturating_mul(MOST_PER_NANOSECOND) {
            return Err(RateError::TooFast);
        } else if period_ns > amount.saturating_mul(YEAR_NS) {
            return Err(RateError::TooSlow);
        }
        let common = gcd(amount, period_ns);
        let (amount, period_ns) = (amount / common, period_ns / common);
        // A rate with very many digits, such as 0.3333333333333333/s, would overflow the pacer's
        // arithmetic. Drop the same number of low bits from the amount and the period until both
        // fit.
        let surplus = |n: u128, bits| (n.ilog2() + 1).saturating_sub(bits);
        let shift = surplus(amount, AMOUNT_BITS).max(surplus(period_ns, PERIOD_BITS));
        Ok(Self { unit, amount: amount.div_ceil(1 << shift) as u64, period_ns: period_ns >> shift })
    }

    /// Returns the rate that `unlimited` stands for: the highest rate, which no pipe can reach.
    pub fn unlimited(unit: Unit) -> Self {
        Self { unit, amount: MOST_PER_NANOSECOND as u64, period_ns: 1 }
    }

    pub fn is_unlimited(self) -> bool {
        self == Self::unlimited(self.unit)
    }

    /// Converts an `unlimited` rate to `unit`, because `unlimited` is valid for both records and
    /// bytes. Any other rate is returned unchanged.
    pub fn preferring(self, unit: Unit) -> Self {
        if self.is_unlimited() { Self::unlimited(unit) } else { self }
    }

    pub fn unit(self) -> Unit {
        self.unit
    }

    /// Returns the number of units per second, which is infinite for an unlimited rate.
    pub fn per_second(self) -> f64 {
        if self.is_unlimited() {
            f64::INFINITY
        } else {
            self.amount as f64 * 1e9 / self.period_ns as f64
        }
    }

    /// Returns how many whole units may leave in `time` at this rate.
    pub fn amount_in(self, time: Duration) -> u64 {
        let amount = time.as_nanos().saturating_mul(self.amount.into()) / self.period_ns;
        amount.min(MAX_AMOUNT.into()) as u64
    }

    /// Returns how long `amount` units take at this rate, rounded up to a nanosecond.
    pub fn time_for(self, amount: u64) -> Duration {
        let nanos = self.period_ns.saturating_mul(amount.into());
        let nanos = nanos.div_ceil(self.amount.into());
        Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
    }

    /// Returns how many units share one write: one at rates up to 1,000 a second, and a
    /// millisecond's worth at higher rates.
    pub fn quantum(self) -> u64 {
        let quantum = (u128::from(self.amount) * 1_000_000).div_ceil(self.period_ns) as u64;
        if self.unit == Unit::Bytes { quantum.min(LARGEST_BYTE_QUANTUM) } else { quantum }
    }
}

fn gcd(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl TryFrom<(Unit, u128, u128)> for Rate {
    type Error = RateError;

    fn try_from((unit, amount, period_ns): (Unit, u128, u128)) -> Result<Self, RateError> {
        Self::new(unit, amount, period_ns)
    }
}

impl From<Rate> for (Unit, u128, u128) {
    fn from(rate: Rate) -> Self {
        (rate.unit, rate.amount.into(), rate.period_ns)
    }
}

/// Formats the rate as it is typed on the command line, using the first of `/s`, `/min`, `/h` and
/// `/day` for which the amount is a whole number.
impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_unlimited() {
            return f.write_str("unlimited");
        }
        let spell = |amount: u128| match self.unit {
            Unit::Records => amount.to_string(),
            Unit::Bytes => spell_size(amount),
        };
        let amount = u128::from(self.amount);
        for (seconds, name) in [(1, "s"), (60, "min"), (3_600, "h"), (86_400, "day")] {
            let scaled = amount * seconds * SECOND_NS;
            if scaled.is_multiple_of(self.period_ns) {
                return write!(f, "{}/{name}", spell(scaled / self.period_ns));
            }
        }
        // None of `/s`, `/min`, `/h` and `/day` gives a whole amount. So try to print the rate as a
        // fraction in lowest terms with its period in seconds, such as `10/7s`.
        let common = gcd(amount * SECOND_NS, self.period_ns);
        let seconds = self.period_ns / common;
        if seconds < 1_000 || amount * SECOND_NS / common < 1_000 {
            write!(f, "{}/{seconds}s", spell(amount * SECOND_NS / common))
        } else {
            let per_second = (amount * SECOND_NS) as f64 / self.period_ns as f64;
            write!(f, "{per_second}{}/s", if self.unit == Unit::Bytes { "B" } else { "" })
        }
    }
}

/// Returns the shortest exact spelling of a size, such as `8MiB`, `64kB`, `1.5MiB` or `1001B`.
fn spell_size(bytes: u128) -> String {
    const UNITS: [(u128, &str); 8] = [
        (1_000_000_000_000, "TB"),
        (1 << 40, "TiB"),
        (1_000_000_000, "GB"),
        (1 << 30, "GiB"),
        (1_000_000, "MB"),
        (1 << 20, "MiB"),
        (1_000, "kB"),
        (1 << 10, "KiB"),
    ];
    let exact =
        UNITS.iter().filter(|(size, _)| bytes >= *size && (bytes * 100).is_multiple_of(*size));
    let spellings =
        exact.map(|(size, name)| format!("{}{name}", (bytes * 100 / size) as f64 / 100.0));
    spellings.chain([format!("{bytes}B")]).min_by_key(String::len).unwrap_or_default()
}

impl fmt::Display for RateError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Zero => "a rate of zero would let nothing through; for no limit, write unlimited",
            Self::NoPeriod => "the period is zero",
            Self::TooFast => "that is faster than the limit of 10^12 a second",
            Self::TooSlow => "that is slower than the limit of one a year",
        })
    }
}
