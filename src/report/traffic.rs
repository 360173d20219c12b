//! Records how much was read, sent and dropped over time, for the rates and the chart in the stats.
//!
//! The history is kept in a fixed number of *columns*, each of which covers the same length of
//! time, so memory use does not grow with the length of the run.

use std::time::Duration;

use crate::input::Size;
use crate::pace::{Time, Unit};

/// The most bars in a row of the `--stats` chart. At first, each bar (a column) covers one second
/// of the run. Whenever the run outgrows the chart, adjacent columns are merged in pairs.
const COLUMNS: usize = 48;
/// Input that all arrives within this time is treated as arriving at one instant. Even a small file
/// takes several reads, and the time between them would give a meaningless input rate.
const READ_AT_ONCE: Duration = Duration::from_millis(10);
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// The history of the amounts read, sent and dropped, in the unit that the rate counts.
#[derive(Clone, Default)]
pub struct Traffic {
    /// The time at which the first record was read. Seconds are counted from this time.
    origin: Option<Time>,
    /// How many times the chart's columns have been merged in pairs. Each column covers
    /// `2^doublings` seconds.
    doublings: u32,
    /// The history of each [`Direction`], indexed by `direction as usize`.
    series: [Series; 3],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    In,
    Out,
    Dropped,
}

/// The amounts over time for one row of the chart: records read, sent or dropped.
#[derive(Clone)]
struct Series {
    columns: [u64; COLUMNS],
    total: u64,
    records: u64,
    /// The times at which the first and the last record were counted.
    first: Option<Time>,
    last: Time,
    last_amount: u64,
    /// The most recent second in which an amount was added, counted from `Traffic::origin`.
    second: u64,
    /// The amount added during `second`.
    in_second: u64,
    /// The largest amount added during any one second.
    busiest_second: u64,
}

/// The mean rate of a series and its rate in the busiest second, both per second.
#[derive(Clone, Copy)]
pub struct Rates {
    pub mean: f64,
    pub peak: f64,
}

impl Traffic {
    /// Notes that `size` was read, sent or dropped at the time `at`; `direction` says which. The
    /// amount is counted in `unit`. Calls for the same `direction` must come in order of time.
    pub fn add(&mut self, direction: Direction, size: Size, unit: Unit, at: Time) {
        let amount = size.get(unit);
        if amount == 0 {
            return;
        }
        let second = at.since(*self.origin.get_or_insert(at)).as_secs();
        while second >> self.doublings >= COLUMNS as u64 {
            self.doublings += 1;
            for series in &mut self.series {
                series.merge_columns();
            }
        }
        let series = &mut self.series[direction as usize];
        series.columns[(second >> self.doublings) as usize] += amount;
        series.records += size.records;
        series.add(amount, second, at);
    }

    /// Returns the mean and peak rates at which records were read, sent or dropped, as `direction`
    /// says.
    ///
    /// The mean rate divides the number of intervals between records by the time from the first
    /// record to the last. For example, five records span only four intervals:
    ///
    /// ```text
    /// |----|----|----|----|     5 records in 2 s are a rate of 2 a second
    /// ```
    ///
    /// The mean rate of drops is taken over the time during which input arrived. If all records
    /// came at the same moment, the mean is computed as if they had taken one second.
    pub fn rates(&self, direction: Direction, has_jobs: bool) -> Rates {
        let series = &self.series[direction as usize];
        let (total, records) = (series.total as f64, series.records as f64);
        let (amount, span) = match direction {
            Direction::Dropped => (total, self.series[Direction::In as usize].span()),
            // The mean rate leaves out the records of the last job, because N job starts have only
            // N - 1 intervals between them. With `-n`, the last job holds a whole batch of records.
            Direction::Out if has_jobs => (total - series.last_amount as f64, series.span()),
            Direction::In | Direction::Out => (total - total / records, series.span()),
        };
        let is_at_once = span.is_zero() || (direction != Direction::Out && span < READ_AT_ONCE);
        let mean = if is_at_once { total } else { amount / span.as_secs_f64() };
        Rates { mean, peak: mean.max(series.busiest_second as f64) }
    }

    /// Draws one row of the `--stats` chart: the amounts read, sent or dropped, as `direction`
    /// says. Each bar covers an equal period of the run, and all three rows use the same scale. The
    /// lowest bar, `▁`, always means that the amount was zero.
    pub fn draw(&self, direction: Direction) -> String {
        let (all, series) = (&self.series, &self.series[direction as usize]);
        let highest = all.iter().flat_map(|series| series.columns).max().unwrap_or(0).max(1);
        let last_second = all.iter().map(|series| series.second).max().unwrap_or(0);
        let bar = |&amount: &u64| {
            let steps = u128::from(amount) * (BARS.len() as u128 - 1);
            BARS[steps.div_ceil(highest.into()) as usize]
        };
        series.columns[..=(last_second >> self.doublings) as usize].iter().map(bar).collect()
    }
}

impl Series {
    fn add(&mut self, amount: u64, second: u64, at: Time) {
        self.total += amount;
        self.last = at;
        self.last_amount = amount;
        self.first.get_or_insert(at);
        if second > self.second {
            self.second = second;
            self.in_second = 0;
        }
        self.in_second += amount;
        self.busiest_second = self.busiest_second.max(self.in_second);
    }

    fn span(&self) -> Duration {
        self.first.map_or(Duration::ZERO, |first| self.last.since(first))
    }

    fn merge_columns(&mut self) {
        let mut merged = [0; COLUMNS];
        for (index, amount) in self.columns.into_iter().enumerate() {
            merged[index / 2] += amount;
        }
        self.columns = merged;
    }
}

impl Default for Series {
    fn default() -> Self {
        Self {
            columns: [0; COLUMNS],
            total: 0,
            first: None,
            records: 0,
            last: Time::LONG_AGO,
            last_amount: 0,
            second: 0,
            in_second: 0,
            busiest_second: 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pace::tests::ms;

    #[test]
    fn a_long_run_is_drawn_whole_and_keeps_its_busiest_second() {
        let mut traffic = Traffic::default();
        let records = |records| Size { records, bytes: records };
        for second in 0..1000 {
            traffic.add(
                Direction::In,
                records(if second == 500 { 200 } else { 1 }),
                Unit::Records,
                ms(second * 1000),
            );
            traffic.add(
                Direction::Out,
                records(u64::from(second < 100)),
                Unit::Records,
                ms(second * 1000),
            );
        }
        assert_eq!(traffic.draw(Direction::In), format!("{}█{}", "▂".repeat(15), "▂".repeat(16)));
        assert_eq!(traffic.draw(Direction::Out), format!("▂▂▂▂{}", "▁".repeat(28)));
        assert_eq!(
            (traffic.rates(Direction::In, false).peak, traffic.rates(Direction::Out, false).mean),
            (200.0, 1.0)
        );
    }

    #[test]
    fn two_reads_in_a_moment_are_no_high_rate() {
        let mut traffic = Traffic::default();
        for at in [ms(0), ms(1)] {
            traffic.add(Direction::In, Size { records: 20, bytes: 40 }, Unit::Records, at);
        }
        assert_eq!(traffic.rates(Direction::In, false).mean, 40.0);
    }
}
