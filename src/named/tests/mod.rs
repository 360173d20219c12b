//! The rules for sharing a bucket, on virtual time.

mod adapting;
mod formats;
mod network;
mod refunds;
mod sharing;
mod steering;
mod uneven;

use std::time::Duration;

use self::network::{Network, Run};
use super::clock::{ClockReading, StoreTime};
use super::error::StoreError;
use super::format::{decode, encode};
use super::ledger::{Ledger, Request};
use super::status::BucketStatus;
use super::store::RoundTrip;
use super::*;
use crate::pace::tests::{SECOND, ms, per, per_second};
use crate::pace::{Cost, Pacer, Quota, Rate, Time, Unit};

const MS: Duration = Duration::from_millis(1);
const NEAR: Duration = Duration::from_micros(100);

fn hourly() -> Rate {
    per(1, Unit::Records, SECOND * 3600)
}

/// Returns what `ctl status --json` would print for `ledger` at the time `now`.
fn status(ledger: &Ledger, now: StoreTime) -> serde_json::Value {
    let mut ledger = ledger.clone();
    ledger.advance_to(now);
    serde_json::to_value(BucketStatus::of(&ledger, now)).unwrap()
}
