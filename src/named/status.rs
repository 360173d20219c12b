//! `leaky ctl`: sends an order to a bucket, and formats the state of a bucket for the user.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::clock::StoreTime;
use super::error::StoreError;
use super::ledger::{Ledger, Request};
use super::location::Location;
use super::orders::Order;
use super::store::RoundTrip;
use crate::pace::{Cost, Quota, Rate, Time, Unit};

/// Applies `order`, if there is one, to the bucket at `location`. Returns the status of the bucket
/// afterwards.
pub fn steer(location: &Location, order: Option<Order>) -> Result<BucketStatus> {
    let (mut store, request) = (location.store(), order.map(Request::Order));
    let trip = match store.round_trip(request.as_ref()) {
        // Applying an order twice has the same effect as applying it once, so a retry is safe.
        Err(StoreError::Unconfirmed) => store.round_trip(request.as_ref()),
        trip => trip,
    };
    let status = trip.and_then(|RoundTrip { mut ledger, clock, .. }| {
        let now = clock.store_time;
        ledger.advance_to(now);
        if ledger.is_unused() {
            return Err(StoreError::Permanent(
                "it has never been used; check the name, or start a run with that --name first"
                    .into(),
            ));
        } else if let Some(Order::Rate(rate, _)) = order {
            ledger.check_unit(rate)?;
        }
        Ok(BucketStatus::of(&ledger, now))
    });
    status.map_err(|error| location.fatal(&error))
}

/// The output of `leaky ctl status`. The field names are the keys of `--json`, which are documented
/// in docs/named-buckets.md.
#[derive(Debug, Serialize)]
pub struct BucketStatus {
    paused: bool,
    rate: Option<String>,
    last_rate: Option<String>,
    waiting: usize,
    turns: u64,
    next_turn_s: f64,
    paused_for_s: Option<f64>,
    rate_for_s: Option<f64>,
    quotas: Vec<QuotaStatus>,
    adapted_rate: Option<String>,
    refused_for_s: Option<f64>,
}

#[derive(Debug, Serialize)]
struct QuotaStatus {
    quota: String,
    amount: serde_json::Number,
    window_s: f64,
    used: serde_json::Number,
    room_in_s: f64,
}

impl BucketStatus {
    pub(super) fn of(ledger: &Ledger, now: StoreTime) -> Self {
        let (set_rate, rate_end) = ledger.orders.rate.unzip();
        let free_at =
            set_rate.or(ledger.rate).map_or(ledger.booked_until, |rate| ledger.free_at(rate));
        let room_at = |(quota, cost): (Quota, Cost)| ledger.quota_deadline(quota, cost);
        let first_room =
            ledger.runs.0.iter().map(|run| run.blocked_on_quota.map_or(now, room_at)).min();
        let seconds_left = |end: Option<StoreTime>| {
            end.filter(|&end| now < end && end < StoreTime::NEVER)
                .map(|end| end.since(now).as_secs_f64())
        };
        // Show the rate that `--adapt` has found only while that rate slows the runs. Once it
        // exceeds the runs' own rate, it has no effect.
        let holds_back = |found: &Rate| {
            ledger.rate.is_none_or(|last| {
                last.unit() == Unit::Bytes || found.time_for(1) >= last.time_for(1)
            })
        };
        Self {
            paused: ledger.orders.pause.is_some(),
            rate: set_rate.map(|rate| rate.to_string()),
            last_rate: ledger.rate.map(rounded_rate),
            waiting: ledger.runs.0.len(),
            turns: ledger.turns,
            next_turn_s: free_at.max(first_room.unwrap_or(now)).since(now).as_secs_f64(),
            paused_for_s: seconds_left(ledger.orders.pause),
            rate_for_s: seconds_left(rate_end),
            quotas: ledger.quotas.iter().map(|it| QuotaStatus::of(ledger, it.0, now)).collect(),
            adapted_rate: ledger.adapted.rate.filter(holds_back).map(rounded_rate),
            refused_for_s: seconds_left(ledger.adapted.pause.map(|pause| pause.until)),
        }
    }
}

impl QuotaStatus {
    fn of(ledger: &Ledger, quota: Quota, now: StoreTime) -> Self {
        let blocked = ledger
            .runs
            .0
            .iter()
            .filter_map(|run| run.blocked_on_quota)
            .find(|blocked| blocked.0 == quota);
        let cost = blocked.map_or(Cost::whole(1), |(_, cost)| cost).min(quota.amount);
        let number = |cost: Cost| cost.to_string().parse().expect("a cost is a decimal number");
        Self {
            quota: spell_quota(quota),
            amount: number(quota.amount),
            window_s: quota.window.as_secs_f64(),
            used: number(quota.amount - ledger.quota_room(quota, now)),
            room_in_s: ledger.quota_deadline(quota, cost).since(now).as_secs_f64(),
        }
    }
}

impl fmt::Display for BucketStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let seconds_left =
            |seconds: Option<f64>| seconds.map_or(String::new(), |s| format!(" for {s:.0} s"));
        let state = if self.paused { "paused" } else { "running" };
        writeln!(f, "state      {state}{}", seconds_left(self.paused_for_s))?;
        match (&self.rate, &self.last_rate) {
            (Some(rate), _) => {
                writeln!(f, "rate       {rate}, set by ctl{}", seconds_left(self.rate_for_s))?
            }
            (None, Some(rate)) => writeln!(f, "rate       each run's own, last {rate}")?,
            (None, None) => writeln!(f, "rate       each run's own")?,
        }
        if let Some(rate) = &self.adapted_rate {
            writeln!(f, "adapted    to {rate}")?;
        }
        if self.refused_for_s.is_some() {
            writeln!(f, "refused    runs with --adapt wait{}", seconds_left(self.refused_for_s))?;
        }
        if !self.paused {
            writeln!(f, "next turn  in {:.3} s", self.next_turn_s)?;
        }
        writeln!(f, "waiting    {}\nturns      {}", self.waiting, self.turns)?;
        for QuotaStatus { quota, amount, used, room_in_s, .. } in &self.quotas {
            write!(f, "quota      {quota}: {used} of {amount} used")?;
            if *room_in_s > 0.0 {
                write!(f, ", room in {room_in_s:.3} s")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

/// Formats a quota in the syntax of `--quota`, such as `100/2min`.
pub fn spell_quota(Quota { amount, window }: Quota) -> String {
    let units = [(86_400, "day"), (3_600, "h"), (60, "min"), (1, "s")];
    let is_whole = |seconds| window.subsec_nanos() == 0 && window.as_secs().is_multiple_of(seconds);
    let unit = units.into_iter().find(|&(seconds, _)| is_whole(seconds));
    match unit.map(|(seconds, name)| (window.as_secs() / seconds, name)) {
        Some((1, name)) => format!("{amount}/{name}"),
        Some((count, name)) => format!("{amount}/{count}{name}"),
        None => format!("{amount}/{}s", window.as_secs_f64()),
    }
}

/// Formats `rate`, rounding a fractional rate per second to four significant digits. The rates that
/// `--adapt` finds would otherwise have many digits.
fn rounded_rate(rate: Rate) -> String {
    let exact = rate.to_string();
    match exact.strip_suffix("/s").and_then(|number| number.parse::<f64>().ok()) {
        Some(number) if number.fract() != 0.0 => {
            let decimals = (3.0 - number.log10().floor()).max(0.0) as usize;
            format!("{number:.decimals$}/s")
        }
        _ => exact,
    }
}

/// Returns the time from `now` to `until` as a phrase such as `" for 2m 5s"`, or an empty string if
/// `until` is `NEVER`.
pub fn describe_duration(until: Time, now: Time) -> String {
    if until == Time::NEVER {
        return String::new();
    }
    let length = until.since(now);
    let rounded = match length.as_secs() {
        0 => Duration::from_millis(length.as_millis().max(1) as u64),
        _ => Duration::from_secs(length.as_secs_f64().round() as u64),
    };
    format!(" for {}", humantime::format_duration(rounded))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_is_spelled_over_its_own_window() {
        let spell = |window| spell_quota(Quota { amount: Cost::whole(9), window });
        let windows = [700, 1000, 90_000, 120_000, 86_400_000].map(Duration::from_millis);
        assert_eq!(windows.map(spell), ["9/0.7s", "9/s", "9/90s", "9/2min", "9/day"]);
    }

    #[test]
    fn only_a_rate_with_a_long_fraction_is_rounded() {
        let spell = |interval| rounded_rate(Rate::new(Unit::Records, 1, interval).unwrap());
        let intervals = [108_643_131, 77_123_456_789, 8_000, 7_000_000_000];
        assert_eq!(intervals.map(spell), ["9.204/s", "0.01297/s", "125000/s", "1/7s"]);
    }
}
