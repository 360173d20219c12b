//! Amounts that count against a quota, such as requests, bytes or tokens, as exact fixed-point
//! numbers.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};

use serde::{Deserialize, Serialize};

use super::MAX_AMOUNT;

const BILLION: u128 = 1_000_000_000;

/// The amount of a quota that a record uses. The value is stored in billionths, so ten costs of 0.1
/// add up to exactly 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cost(pub(super) u128);

impl Cost {
    pub const ZERO: Self = Self(0);

    pub const fn whole(units: u64) -> Self {
        Self(units as u128 * BILLION)
    }

    /// Parses a non-negative decimal number. A huge number is clamped to a value that still exceeds
    /// every quota, and a tiny one is rounded up to one billionth so that it is not free.
    pub fn parse(text: &str) -> Option<Self> {
        let number = text.trim().parse().ok().filter(|n: &f64| n.is_finite() && *n >= 0.0)?;
        let billionths = (number.fract() * BILLION as f64).round() as u128;
        let cost = Self::whole((number as u64).min(2 * MAX_AMOUNT)).0 + billionths;
        Some(Self(cost.max(u128::from(number > 0.0))))
    }

    pub fn times(self, count: u64) -> Self {
        Self(self.0.saturating_mul(count.into()))
    }

    /// Returns `self / each`, rounded down, or `u64::MAX` if `each` is zero.
    pub fn how_many(self, each: Self) -> u64 {
        self.0.checked_div(each.0).map_or(u64::MAX, |count| count.try_into().unwrap_or(u64::MAX))
    }

    /// Returns the cost rounded down to whole units.
    pub fn floor(self) -> u64 {
        (self.0 / BILLION).try_into().unwrap_or(u64::MAX)
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

/// Subtraction saturates: a result that would be negative is zero.
impl Sub for Cost {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.0 / BILLION, self.0 % BILLION) {
            (whole, 0) => write!(f, "{whole}"),
            (whole, part) => write!(f, "{whole}.{}", format!("{part:09}").trim_end_matches('0')),
        }
    }
}

impl From<Cost> for String {
    fn from(cost: Cost) -> Self {
        cost.to_string()
    }
}

impl TryFrom<String> for Cost {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("a cost is a number of at least 0")
    }
}

/// The maximum number of `--quota` options in one run.
pub const MOST_QUOTAS: usize = 8;

/// The cost of some records for each `--quota`, in command-line order. Only a quota that sums a
/// field, such as a token count, uses its entry. The entry is zero for a quota that counts records
/// or bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Costs(pub [Cost; MOST_QUOTAS]);

impl Costs {
    pub fn of(record: &[Cost]) -> Self {
        let mut costs = Self::default();
        costs += record;
        costs
    }
}

impl AddAssign<&[Cost]> for Costs {
    fn add_assign(&mut self, costs: &[Cost]) {
        self.0.iter_mut().zip(costs).for_each(|(sum, &cost)| *sum = *sum + cost);
    }
}

/// Subtraction saturates: a result that would be negative is zero.
impl SubAssign<&[Cost]> for Costs {
    fn sub_assign(&mut self, costs: &[Cost]) {
        self.0.iter_mut().zip(costs).for_each(|(sum, &cost)| *sum = *sum - cost);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fractions_add_up_exactly() {
        let tenths = [Cost::parse("0.1").unwrap(); 10];
        assert_eq!(tenths.into_iter().sum::<Cost>(), Cost::whole(1));
    }

    #[test]
    fn a_cost_is_a_number_of_at_least_zero() {
        let read = |text| Cost::parse(text).map(String::from);
        for (text, cost) in [(" 12 ", "12"), ("1.50", "1.5"), ("2e3", "2000"), ("-0", "0")] {
            assert_eq!(read(text).unwrap(), cost);
        }
        assert_eq!(read("1e-30").unwrap(), "0.000000001");
        assert!(Cost::parse("1e30").unwrap() > Cost::whole(MAX_AMOUNT));
        assert_eq!(["", "-1", "NaN", "inf", "null", "1,5", "3 tokens"].map(Cost::parse), [None; 7]);
    }
}
