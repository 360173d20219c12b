//! Generators for the property tests.

use std::collections::VecDeque;

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

/// The length in bytes of a record under `Framing::Chunks`. Test lines are padded or cut to this
/// length.
pub const CHUNK: usize = 12;

pub fn rate() -> impl Strategy<Value = Rate> + Clone {
    prop_oneof![1..50u64, 50..2000u64, 2000..200_000u64].prop_map(per_second)
}

pub fn burst() -> impl Strategy<Value = u64> {
    prop_oneof![Just(1), 2..10u64]
}

pub fn delay() -> impl Strategy<Value = Duration> {
    prop_oneof![3 => Just(0), 3 => 0..300u64, 2 => 0..60_000u64, 1 => 0..3_000_000u64]
        .prop_map(Duration::from_micros)
}

pub fn delays() -> impl Strategy<Value = VecDeque<Duration>> {
    vec(delay(), 0..60).prop_map(Into::into)
}

pub fn overflow() -> impl Strategy<Value = Overflow> {
    use Overflow::*;
    prop::sample::select(&[Block, DropNewest, DropOldest, Fail][..])
}

pub fn room() -> impl Strategy<Value = Option<Capacity>> {
    prop::option::of(prop_oneof![
        (0..12u64).prop_map(|records| Capacity::Amount(records, Unit::Records)),
        (0..120u64).prop_map(|bytes| Capacity::Amount(bytes, Unit::Bytes)),
        (0..300u64).prop_map(|time| Capacity::Time(Duration::from_millis(time))),
    ])
}

/// Generates any combination of settings. The rates come from `rates`, and count records or bytes.
pub fn setup(rates: impl Strategy<Value = Rate> + Clone) -> impl Strategy<Value = Setup> {
    let chunks = Framing::Chunks(CHUNK.try_into().unwrap());
    let framing = prop::sample::select(vec![Framing::Lines, Framing::Delimited(0), chunks]);
    let keys = prop::option::of(prop::option::of(rates.clone()));
    let pace = prop_oneof![(Just(Unit::Records), burst()), (Just(Unit::Bytes), 1..60u64)];
    (rates, pace, keys, framing, overflow(), room()).prop_map(
        |(rate, (unit, burst), keys, framing, overflow, room)| {
            let in_unit = |rate: Rate| per(rate.amount_in(SECOND), unit, SECOND);
            let scope = match keys {
                Some(total) => Scope::EachKey { total: total.map(in_unit) },
                None => Scope::Everything,
            };
            let pacer = Pacer::new(in_unit(rate), burst);
            Setup { pacer, scope, framing, overflow, room, ..super::setup(rate) }
        },
    )
}

/// Keeps only the setups whose rate and capacity both count records, because only then is the
/// number of records that fit exact.
pub fn exact(setups: impl Strategy<Value = Setup>) -> impl Strategy<Value = Setup> {
    setups.prop_filter("it counts bytes", |setup| {
        let has_byte_capacity = matches!(setup.room, Some(Capacity::Amount(_, Unit::Bytes)));
        setup.pacer.rate().unit() == Unit::Records && !has_byte_capacity
    })
}

/// Generates a list of reads, each with its time. The lines are numbered, and vary in key and
/// length.
pub fn reads() -> impl Strategy<Value = Vec<(Time, String)>> {
    vec((delay(), vec((0..4u8, 0..25usize), 1..30)), 1..10).prop_map(|reads| {
        let (mut now, mut numbers) = (ms(0), 0..);
        let mut line = |(key, length)| {
            format!("k{key} {:04}{}\n", numbers.next().unwrap(), ".".repeat(length))
        };
        let timed = reads.into_iter().map(|(gap, lines)| {
            now = now + gap;
            (now, lines.into_iter().map(&mut line).collect())
        });
        timed.collect()
    })
}
