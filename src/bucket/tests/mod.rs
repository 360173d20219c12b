//! Tests of the reader, the bucket and the writer together, on virtual time.

mod arbitrary;
mod fakes;
mod key_rates;
mod keys;
mod logs;
mod overflow;
mod quotas;
mod rig;
mod schedule;

use std::time::Duration;

use self::fakes::{Scope, Setup, key_of, texts};
use self::rig::Rig;
use crate::bucket::{Capacity, Overflow};
use crate::input::{Framing, Key};
use crate::pace::tests::{SECOND, ms, per, per_second, seeded};
use crate::pace::{Pacer, Rate, Time, Unit};

fn setup(rate: Rate) -> Setup {
    Setup {
        pacer: Pacer::new(rate, 1),
        scope: Scope::Everything,
        framing: Framing::Lines,
        overflow: Overflow::Block,
        room: None,
        max_memory: 256 << 20,
        input_is_complete: false,
        is_log: false,
    }
}

fn keyed(rate: Rate, total: Option<Rate>) -> Setup {
    Setup { scope: Scope::EachKey { total }, ..setup(rate) }
}

/// Returns `each` lines for the key `k0`, then for `k1`, and so on.
fn sorted_by_host(hosts: u64, each: u64) -> String {
    (0..hosts).map(|host| lines(&format!("k{host} "), 0..each)).collect()
}

fn lines(prefix: &str, numbers: impl IntoIterator<Item = u64>) -> String {
    numbers.into_iter().map(|number| format!("{prefix}{number}\n")).collect()
}

/// Asserts that no run of consecutive `times` exceeds 1.05 times the pacer's rate, or gets more
/// than 150 ms ahead of the rate itself. The burst, the records that share one write, and the
/// pacer's 0.2 ms allowance for waking up come on top.
fn assert_paced(times: &[Time], pacer: Pacer) {
    let rate = pacer.rate();
    let interval = rate.time_for(1_000_000).as_nanos() as f64 / 1e6;
    let forgiven = (200_000.0 - interval / 21.0).max(0.0);
    for (interval, slack) in [(interval / 1.05, forgiven), (interval, 150e6)] {
        let mut due = f64::MIN;
        let slack = slack + (pacer.burst() + rate.quantum() - 2) as f64 * interval + 1.0;
        for (index, time) in times.iter().map(|time| time.0 as f64).enumerate() {
            assert!(
                time + slack >= due,
                "record {index} at {rate} is {} ns early",
                due - time - slack
            );
            due = due.max(time) + interval;
        }
    }
}
