//! Decides how large a lease to ask for, and how much quota to have charged for it.

use super::request::Need;
use crate::pace::{Cost, Costs, Quota};

/// What a run has seen of its own records. It is used to predict the records that come next.
#[derive(Default)]
pub struct RecordHistory {
    /// The size, in the rate's unit, and the quota costs of the record that was last first in line.
    last: Option<(u64, Costs)>,
    /// Whether two records have ever differed in size or costs.
    pub records_vary: bool,
    /// For each quota, the highest cost of any record since `forget_costs` was last called.
    max_recent_costs: Costs,
}

impl RecordHistory {
    /// Notes that the next record to leave has this `size` and these `costs`.
    pub fn note(&mut self, size: u64, costs: &Costs) {
        let last = self.last.replace((size, *costs));
        self.records_vary |= last.is_some_and(|last| last != (size, *costs));
        for (highest, cost) in self.max_recent_costs.0.iter_mut().zip(costs.0) {
            *highest = cost.max(*highest);
        }
    }

    /// Returns the size of the record that was last passed to `note`.
    pub fn last_size(&self) -> u64 {
        self.last.map_or(1, |(size, _)| size)
    }

    pub fn forget_costs(&mut self) {
        self.max_recent_costs = Costs::default();
    }

    /// Returns what to charge to each of `quotas` for a lease whose first record has `first_costs`.
    /// The costs of the later records are unknown, so each is charged the highest recent cost.
    pub fn needs(&self, quotas: &[Quota], first_costs: &Costs) -> Vec<Need> {
        let need = |(index, &quota): (usize, &Quota)| {
            let first: Cost = first_costs.0[index];
            Need { quota, first, later: first.max(self.max_recent_costs.0[index]) }
        };
        quotas.iter().enumerate().map(need).collect()
    }
}
