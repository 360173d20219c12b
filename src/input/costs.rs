//! Computes each record's *cost*, the amount that the record uses of a quota such as `--quota
//! 200k/min:.tokens`. Also detects records that cost more than a whole quota, and so could never be
//! sent.

use std::sync::Arc;

use super::csv::Layout;
use super::{Columns, Field, FieldReader, NoValue};
use crate::pace::{Cost, Quota, Unit};
use crate::quote::quoted;

/// The quantity that a quota limits: records, bytes, or the sum of a numeric field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Measure {
    Records,
    Bytes,
    Field(Field),
}

/// The settings of one `--quota` option.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaRule {
    pub quota: Quota,
    pub measure: Measure,
    /// The quota's `AMOUNT/WINDOW` as the user typed it, for messages.
    pub label: String,
}

impl QuotaRule {
    pub fn field(&self) -> Option<Field> {
        match &self.measure {
            Measure::Field(field) => Some(field.clone()),
            Measure::Records | Measure::Bytes => None,
        }
    }

    /// Returns the unit that the quota counts, or `None` if the quota adds up a field.
    pub fn unit(&self) -> Option<Unit> {
        match self.measure {
            Measure::Records => Some(Unit::Records),
            Measure::Bytes => Some(Unit::Bytes),
            Measure::Field(_) => None,
        }
    }
}

/// Computes the costs of records: how much of each `--quota` a record uses.
pub struct CostReader {
    /// Every quota of the run. A quota that adds up a field is paired with a reader for that field.
    quotas: Vec<(QuotaRule, Option<FieldReader>)>,
    /// The length in bytes of the longest record that can ever be sent. It equals the smallest byte
    /// quota, such as 1000 for `--quota 1kB/min`, or `u64::MAX` if no quota counts bytes.
    pub longest: u64,
    /// Whether any quota adds up a field, so that each record has to be parsed.
    pub reads_fields: bool,
    /// The layout of the current CSV file, or `None` if the input is not CSV.
    layout: Option<Arc<Layout>>,
}

impl CostReader {
    /// Creates a reader for the quotas in `rules`. Fails with a message for the user if a quota's
    /// field does not suit the input format, such as a JSON path with `--csv`.
    pub fn new(rules: &[QuotaRule], columns: &Columns) -> Result<Self, String> {
        let mut quotas = Vec::new();
        for rule in rules {
            let reader = rule.field().map(|field| FieldReader::new(field, columns)).transpose()?;
            quotas.push((rule.clone(), reader));
        }
        let on_bytes = rules.iter().filter(|rule| rule.measure == Measure::Bytes);
        Ok(Self {
            longest: on_bytes.map(|rule| rule.quota.amount.floor()).min().unwrap_or(u64::MAX),
            reads_fields: quotas.iter().any(|(_, reader)| reader.is_some()),
            quotas,
            layout: None,
        })
    }

    pub fn use_layout(&mut self, layout: &Arc<Layout>) {
        self.layout = Some(layout.clone());
        for reader in self.quotas.iter_mut().filter_map(|(_, reader)| reader.as_mut()) {
            reader.use_layout(layout);
        }
    }

    /// Returns the cost of the record `text` for each quota, in order. The cost is zero for a quota
    /// that does not add up a field.
    ///
    /// Fails if the record's cost field is missing, is not a number, or is larger than the quota's
    /// whole amount. The error is a clause for a message, such as "it has no field '3'".
    pub fn costs(&mut self, text: &[u8]) -> Result<Box<[Cost]>, String> {
        // A blank line, or a CSV row of empty cells, costs nothing.
        let is_blank = match &self.layout {
            Some(layout) => layout.is_blank(text),
            None => text.trim_ascii().is_empty(),
        };
        let has_semicolons = self.layout.as_ref().is_some_and(|layout| layout.separator() == b';');
        let costs = self.quotas.iter_mut().map(|(rule, reader)| match reader {
            Some(reader) if !is_blank => field_cost(rule, reader, text, has_semicolons),
            _ => Ok(Cost::ZERO),
        });
        costs.collect()
    }

    /// Fails if a record of `length` bytes could never be sent, as with a 2 kB record under
    /// `--quota 1kB/min`.
    #[inline]
    pub fn check_length(&self, length: usize) -> Result<(), String> {
        if length as u64 > self.longest {
            return Err(format!("its {length} bytes are more than a quota's {}", self.longest));
        }
        Ok(())
    }
}

/// Reads the cost of the record `text` for one quota.
///
/// `has_semicolons` means that the record comes from a semicolon-separated CSV file. Such files are
/// usual in countries where `1.200` means 1200. A cost like `1.200` is then ambiguous, so it is an
/// error.
fn field_cost(
    rule: &QuotaRule,
    reader: &mut FieldReader,
    text: &[u8],
    has_semicolons: bool,
) -> Result<Cost, String> {
    let value = reader.value(text).map_err(|NoValue(cause)| cause)?;
    let problem = match str::from_utf8(value).ok().and_then(Cost::parse) {
        Some(_) if has_semicolons && may_have_thousands_point(value) => format!(
            "is {}, where the point may separate thousands. Write thousands with no separator, \
             and fractions with more or fewer than three decimals",
            quoted(value)
        ),
        Some(cost) if cost <= rule.quota.amount => return Ok(cost),
        Some(_) => format!("is {}, more than all of --quota {}", quoted(value), rule.label),
        None => format!("is {}, and a cost has to be a number of at least 0", quoted(value)),
    };
    Err(format!("its field {} {problem}", quoted(reader.field().to_string().as_bytes())))
}

/// Returns whether the point in `number` could be a thousands separator, as in `1.200`.
fn may_have_thousands_point(number: &[u8]) -> bool {
    let Some(point) = number.iter().position(|&byte| byte == b'.') else { return false };
    let decimals = &number[point + 1..];
    (1..=3).contains(&point)
        && number[0] != b'0'
        && decimals.len() == 3
        && decimals.iter().all(u8::is_ascii_digit)
}
