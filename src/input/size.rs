//! Amounts of input, counted in both records and bytes, and limits on such amounts.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::time::Duration;

use crate::pace::{Rate, Unit};

/// A read or write of at least this many bytes indicates a sustained stream, for which a larger
/// pipe buffer is worthwhile.
const BULK_BYTES: u64 = 32 << 10;

/// An amount of input: a number of records and their total bytes. A `Size` can also serve as a
/// limit, which caps the records and the bytes separately.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub records: u64,
    pub bytes: u64,
}

impl Size {
    pub const ZERO: Self = Self { records: 0, bytes: 0 };
    pub const UNLIMITED: Self = Self { records: u64::MAX, bytes: u64::MAX };

    /// Returns the size of a single record that is `bytes` long.
    pub fn record(bytes: usize) -> Self {
        Self { records: 1, bytes: bytes as u64 }
    }

    /// Returns a limit of `amount` in `unit`, with no limit in the other unit.
    pub fn at_most(amount: u64, unit: Unit) -> Self {
        match unit {
            Unit::Records => Self { records: amount, ..Self::UNLIMITED },
            Unit::Bytes => Self { bytes: amount, ..Self::UNLIMITED },
        }
    }

    pub fn get(self, unit: Unit) -> u64 {
        match unit {
            Unit::Records => self.records,
            Unit::Bytes => self.bytes,
        }
    }

    /// Returns whether `records` or `bytes` is zero. An amount is then empty, and a limit lets no
    /// record through.
    pub fn is_zero(self) -> bool {
        self.records == 0 || self.bytes == 0
    }

    pub fn within(self, limit: Self) -> bool {
        self.records <= limit.records && self.bytes <= limit.bytes
    }

    pub fn min(self, other: Self) -> Self {
        self.zip(other, u64::min)
    }

    /// Estimates how many bytes per millisecond will flow at `rate`, in order to size a pipe's
    /// buffer. `self` is a recent read or write, and supplies the average record length. Returns 0
    /// if `self` is too small, or `rate` too low, for the pipe's size to matter.
    pub fn flow_at(self, rate: Rate) -> u64 {
        if self.bytes < BULK_BYTES || rate.quantum() == 1 {
            return 0;
        }
        let per_unit = self.bytes / self.get(rate.unit());
        per_unit.saturating_mul(rate.amount_in(Duration::from_millis(1)))
    }

    fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            records: combine(self.records, other.records),
            bytes: combine(self.bytes, other.bytes),
        }
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

/// Subtraction saturates at zero, so the remainder of a limit is never negative.
impl Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}

impl AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Size {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::ZERO, Add::add)
    }
}

/// A limit on how many records and bytes may be taken at once. Records are never split, so an
/// allowance can let the last record end beyond the byte limit.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub limit: Size,
    /// A record that starts before this byte offset is allowed whole, even if it ends beyond
    /// `limit.bytes`. Zero means that no record may overrun.
    pub starts_before: u64,
}

impl Allowance {
    pub const NOTHING: Self = Self::allowing_overrun(Size::ZERO);
    pub const UNLIMITED: Self = Self::allowing_overrun(Size::UNLIMITED);

    /// Returns an allowance for `limit` in which the last record may exceed the byte limit. For
    /// example, a limit of 100 bytes admits two records of 60 bytes.
    pub const fn allowing_overrun(limit: Size) -> Self {
        Self { limit, starts_before: limit.bytes }
    }

    /// Returns an allowance for only those records that fit entirely within `limit`.
    pub const fn exactly(limit: Size) -> Self {
        Self { limit, starts_before: 0 }
    }

    /// Returns this allowance, extended to always admit the first record, however long that record
    /// is. Any further records must fit entirely within `self.limit`.
    pub fn or_one_record(self) -> Self {
        Self { limit: self.limit.zip(Size::record(1), u64::max), starts_before: 1 }
    }

    pub fn records(records: u64) -> Self {
        Self::allowing_overrun(Size::at_most(records, Unit::Records))
    }

    /// Returns the allowance that remains after `used` has been taken.
    pub fn after(self, used: Size) -> Self {
        Self {
            limit: self.limit - used,
            starts_before: self.starts_before.saturating_sub(used.bytes),
        }
    }

    /// Returns the maximum length in bytes of the next record that this allowance admits.
    pub fn longest(self) -> u64 {
        match (self.limit.records, self.starts_before) {
            (0, _) => 0,
            (_, 0) => self.limit.bytes,
            _ => u64::MAX,
        }
    }

    /// Estimates how many of the waiting records fit in this allowance, and returns their size.
    /// `level` is the total size of the waiting records. The estimate assumes that they all have
    /// the same length.
    #[inline]
    pub fn part_of(self, level: Size) -> Size {
        if level.within(self.limit) {
            return level;
        } else if self.longest() == 0 {
            return Size::ZERO;
        }
        let length = level.bytes.div_ceil(level.records);
        let by_bytes = (self.limit.bytes / length).max(self.starts_before.div_ceil(length));
        let records = level.records.min(self.limit.records).min(by_bytes);
        Size { records, bytes: level.bytes.min(records * length) }
    }
}
