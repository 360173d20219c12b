//! The words and units in which reports count records and rates.

use indicatif::{BinaryBytes, HumanCount};

use crate::pace::Unit;

/// The properties of a run that decide how its reports are worded.
#[derive(Clone, Copy)]
pub struct Subject {
    /// The singular word for one record in messages, such as "line" or "chunk".
    pub noun: &'static str,
    /// Whether the rate counts records or bytes.
    pub unit: Unit,
    pub has_jobs: bool,
    pub is_dry_run: bool,
}

impl Subject {
    /// Formats a number of records with its noun, such as "1 line" or "12 chunks".
    pub(super) fn count_of(self, records: u64) -> String {
        format!("{records} {}{}", self.noun, if records == 1 { "" } else { "s" })
    }
}

/// Formats a measured rate for people to read, such as "1.50 MiB/s", "19.9/s" or "6.0/h".
pub fn spell_rate(per_second: f64, unit: Unit) -> String {
    match (unit, per_second) {
        (Unit::Bytes, _) => format!("{}/s", BinaryBytes(per_second as u64)),
        (_, 100.0..) => format!("{}/s", HumanCount(per_second.round() as u64)),
        (_, 0.0 | 0.5..) => format!("{per_second:.1}/s"),
        (_, 0.01..) => format!("{:.1}/min", per_second * 60.0),
        _ => format!("{:.1}/h", per_second * 3600.0),
    }
}
