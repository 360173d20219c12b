//! How much has passed one point of the run in each second, in constant memory.

use std::time::Duration;

use crate::input::Size;
use crate::pace::{Time, Unit};

/// When the run outgrows so many columns, each pair of them becomes one.
const COLUMNS: usize = 48;
/// Input that is all there from the start may still take several reads.
const READ_AT_ONCE: Duration = Duration::from_millis(10);
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// What has come in, gone out and been dropped, in the rate's unit.
#[derive(Clone, Default)]
pub struct Traffic {
    /// The first arrival, from which the seconds count.
    origin: Option<Time>,
    /// A column holds 2 to the power of this many seconds.
    doublings: u32,
    /// One for each [`Direction`].
    series: [Series; 3],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    In,
    Out,
    Dropped,
}

#[derive(Clone)]
struct Series {
    columns: [u64; COLUMNS],
    total: u64,
    first: Option<Time>,
    records: u64,
    last: Time,
    last_amount: u64,
    /// The latest second in which anything passed, and how much has in it.
    second: u64,
    in_second: u64,
    busiest_second: u64,
}

/// Amounts for each second.
#[derive(Clone, Copy)]
pub struct Rates {
    pub mean: f64,
    pub peak: f64,
}

impl Traffic {
    /// For each direction, `at` does not go back.
    pub fn add(&mut self, direction: Direction, size: Size, unit: Unit, at: Time) {
        let amount = size.get(unit);
        if amount == 0 {
            return;
        }
        let second = at.since(*self.origin.get_or_insert(at)).as_secs();
        while second >> self.doublings >= COLUMNS as u64 {
            self.doublings += 1;
            for series in &mut self.series {
                series.halve();
            }
        }
        let series = &mut self.series[direction as usize];
        series.columns[(second >> self.doublings) as usize] += amount;
        series.records += size.records;
        series.add(amount, second, at);
    }

    /// Five records at 2 a second take 2 s, so the mean leaves one record out:
    ///
    /// ```text
    /// |----|----|----|----|     4 in 2 s
    /// ```
    ///
    /// Drops are spread over the time of the input. What passed all at once counts as a second's worth.
    pub fn rates(&self, direction: Direction, has_jobs: bool) -> Rates {
        let series = &self.series[direction as usize];
        let (total, records) = (series.total as f64, series.records as f64);
        let (amount, span) = match direction {
            Direction::Dropped => (total, self.series[Direction::In as usize].span()),
            // All the records of a batch leave together, so the whole last job is left out.
            Direction::Out if has_jobs => (total - series.last_amount as f64, series.span()),
            Direction::In | Direction::Out => (total - total / records, series.span()),
        };
        let is_at_once = span.is_zero() || (direction != Direction::Out && span < READ_AT_ONCE);
        let mean = if is_at_once { total } else { amount / span.as_secs_f64() };
        Rates { mean, peak: mean.max(series.busiest_second as f64) }
    }

    /// One bar for each column. All series are on one scale, and only nothing gets the lowest bar.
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

    fn halve(&mut self) {
        let mut halved = [0; COLUMNS];
        for (index, amount) in self.columns.into_iter().enumerate() {
            halved[index / 2] += amount;
        }
        self.columns = halved;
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
