//! Converts between records and the amounts that limits count: units of a rate, and costs to quotas.

use crate::input::{Allowance, QuotaRule, Segment, Size};
use crate::pace::{Cost, Costs, Grant, MAX_AMOUNT, Pacer, Unit};

/// Converts `units`, the records or bytes that the rate allows now, into an [`Allowance`].
///
/// Under a byte rate, a record that is longer than `--burst` must still be able to leave. The
/// allowance therefore lets a record run past `units`, if at least `--burst` of those bytes are
/// still unused where the record starts.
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

/// Returns how much of each quota a group of records uses. `size` gives the cost for a quota that
/// counts records or bytes. `field_costs` gives the cost for a quota that sums a field.
pub fn quota_costs(rules: &[QuotaRule], size: Size, mut field_costs: Costs) -> Costs {
    for (cost, rule) in field_costs.0.iter_mut().zip(rules) {
        if let Some(unit) = rule.unit() {
            *cost = Cost::whole(size.get(unit));
        }
    }
    field_costs
}

/// How much the overall limit lets one turn send, and how much the turn has taken so far.
pub struct Budget {
    /// The records or bytes that the overall rate still lets this turn send.
    rate: Allowance,
    /// The records and bytes that the quotas and `Grant::max_units` still let this turn send. A
    /// long record may exceed the `rate` allowance, but no record may exceed `hard_limit`.
    hard_limit: Size,
    /// How much room each quota had left when the turn started. Only the quotas that add up a field
    /// of the records use this.
    field_room: Costs,
    /// The total size of the records that the turn has taken so far.
    pub spent: Size,
    /// For each quota that sums a field, the cost of the records that the turn has taken so far.
    pub spent_on_fields: Costs,
}

impl Budget {
    pub fn new(grant: Grant, pacer: &Pacer, rules: &[QuotaRule]) -> Self {
        let mut hard_limit = Size::at_most(grant.max_units, pacer.rate().unit());
        for (rule, room) in rules.iter().zip(grant.quotas.0) {
            if let Some(unit) = rule.unit() {
                hard_limit = hard_limit.min(Size::at_most(room.floor(), unit));
            }
        }
        let (rate, field_room) = (allowance(grant.units, pacer), grant.quotas);
        Self { rate, hard_limit, field_room, spent: Size::ZERO, spent_on_fields: Costs::default() }
    }

    /// Returns the size of the leading records of `segment` that fit in the rest of the budget.
    #[inline(always)]
    pub fn allows(&self, segment: &Segment) -> Size {
        for (index, &cost) in segment.costs().iter().enumerate() {
            if self.spent_on_fields.0[index] + cost > self.field_room.0[index] {
                return Size::ZERO;
            }
        }
        let by_rate = segment.allowed(self.rate);
        match by_rate.within(self.hard_limit) {
            true => by_rate,
            false => segment.allowed(Allowance::exactly(self.hard_limit)),
        }
    }

    /// Deducts the first `size` records and bytes of `segment` from the budget.
    #[inline]
    pub fn spend(&mut self, segment: &Segment, size: Size) {
        self.rate = self.rate.after(size);
        self.hard_limit -= size;
        self.spent += size;
        self.spent_on_fields += segment.costs();
    }

    /// Returns how many more records are certain to fit in the budget. Returns 0 if the rate or a
    /// quota counts bytes or sums a field, because the answer then depends on the records.
    pub fn certain_records(&self) -> u64 {
        let limit = self.rate.limit.min(self.hard_limit);
        let counts_only_records =
            limit.bytes > MAX_AMOUNT && self.spent_on_fields == Costs::default();
        if counts_only_records { limit.records } else { 0 }
    }

    /// Estimates how many records and bytes fit in the budget. For a quota that sums a field, each
    /// record is assumed to have the average cost, `field_costs / records`.
    pub fn estimate(&self, records: u64, field_costs: &Costs) -> Allowance {
        let mut limit = self.rate.limit.min(self.hard_limit);
        for (room, sum) in
            self.field_room.0.iter().zip(field_costs.0).filter(|(_, sum)| *sum > Cost::ZERO)
        {
            limit.records = limit.records.min(room.times(records).how_many(sum));
        }
        let has_byte_quota = self.hard_limit.bytes < u64::MAX;
        let starts_before = match has_byte_quota {
            true => self.rate.starts_before.min(self.hard_limit.bytes.min(1)),
            false => self.rate.starts_before,
        };
        Allowance { limit, starts_before }
    }
}
