//! Converts between records and the amounts that limits count: units of a rate, and costs to quotas.

use crate::input::{Allowance, QuotaRule, Segment, Size};
use crate::pace::{Cost, Costs, Grant, MAX_AMOUNT, Pacer, Unit};

/// Converts `units` of a pacer's rate into an allowance of records. Under a byte rate, a record
/// that is longer than the allowance may still leave if the whole burst is available when the
/// record starts. Otherwise a record longer than the burst could never leave.
#[inline]
pub fn allowance(units: u64, pacer: &Pacer) -> Allowance {
    match pacer.rate().unit() {
        Unit::Records => Allowance::records(units),
        Unit::Bytes => Allowance {
            limit: Size::at_most(units, Unit::Bytes),
            starts_before: units.saturating_sub(pacer.burst() - 1),
        },
    }
}

/// Returns the cost to each quota of records with this total `size`. `fields` holds their costs to
/// the quotas on fields, and this function fills in the quotas on records and on bytes.
pub fn quota_costs(rules: &[QuotaRule], size: Size, mut fields: Costs) -> Costs {
    for (cost, rule) in fields.0.iter_mut().zip(rules) {
        if let Some(unit) = rule.unit() {
            *cost = Cost::whole(size.get(unit));
        }
    }
    fields
}

/// The amount that the overall limit has granted to one turn, and the part that has been spent.
pub struct Budget {
    /// The amount that the rate still allows.
    rate: Allowance,
    /// The records and bytes that may still leave under the hard limits: the quotas on records and
    /// on bytes, and `Grant::max_units`.
    quotas: Size,
    /// The room in each quota at the start of the turn. Only the entries of quotas on fields are
    /// used.
    fields: Costs,
    /// The total size of the records that have been deducted.
    pub spent: Size,
    /// The total cost of the deducted records to each quota on a field.
    pub spent_on_fields: Costs,
}

impl Budget {
    pub fn new(grant: Grant, pacer: &Pacer, rules: &[QuotaRule]) -> Self {
        let mut quotas = Size::at_most(grant.max_units, pacer.rate().unit());
        for (rule, room) in rules.iter().zip(grant.quotas.0) {
            if let Some(unit) = rule.unit() {
                quotas = quotas.min(Size::at_most(room.floor(), unit));
            }
        }
        let (rate, fields) = (allowance(grant.units, pacer), grant.quotas);
        Self { rate, quotas, fields, spent: Size::ZERO, spent_on_fields: Costs::default() }
    }

    /// Returns the size of the leading records of `segment` that fit in the rest of the budget.
    #[inline(always)]
    pub fn allows(&self, segment: &Segment) -> Size {
        for (index, &cost) in segment.costs().iter().enumerate() {
            if self.spent_on_fields.0[index] + cost > self.fields.0[index] {
                return Size::ZERO;
            }
        }
        let by_rate = segment.allowed(self.rate);
        match by_rate.within(self.quotas) {
            true => by_rate,
            false => segment.allowed(Allowance::exactly(self.quotas)),
        }
    }

    /// Deducts the leading records of `segment`, which have this `size`, from the budget.
    #[inline]
    pub fn spend(&mut self, segment: &Segment, size: Size) {
        self.rate = self.rate.after(size);
        self.quotas -= size;
        self.spent += size;
        self.spent_on_fields += segment.costs();
    }

    /// Returns how many more records are sure to fit, whatever their lengths and costs. That is 0
    /// if any limit counts bytes or fields.
    pub fn certain_records(&self) -> u64 {
        let limit = self.rate.limit.min(self.quotas);
        let counts_only_records =
            limit.bytes > MAX_AMOUNT && self.spent_on_fields == Costs::default();
        if counts_only_records { limit.records } else { 0 }
    }

    /// Estimates the amount that fits in the budget. A quota on a field is converted to records by
    /// an average cost of `fields / records`.
    pub fn estimate(&self, records: u64, fields: &Costs) -> Allowance {
        let mut limit = self.rate.limit.min(self.quotas);
        for (room, sum) in self.fields.0.iter().zip(fields.0).filter(|(_, sum)| *sum > Cost::ZERO) {
            limit.records = limit.records.min(room.times(records).how_many(sum));
        }
        let has_byte_quota = self.quotas.bytes < u64::MAX;
        let starts_before = match has_byte_quota {
            true => self.rate.starts_before.min(self.quotas.bytes.min(1)),
            false => self.rate.starts_before,
        };
        Allowance { limit, starts_before }
    }
}
