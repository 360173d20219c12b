//! Reads the older stored formats: format 1 from leaky 0.1.0, and format 2 from leaky 0.2.0.
//!
//! A type whose name ends in 1 or 2 mirrors the JSON of that format. The old lists of waiting runs
//! are discarded, because those runs cannot use the bucket once it has been converted.

use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::clock::StoreTime;
use super::error::StoreError;
use super::ledger::{LastTurn, Ledger, Request, VERSION};
use super::orders::{Order, Orders};
use super::request::{AdaptPause, Adapted, Answer, Ask, LeaseReport, Need, Refund, RunRequest};
use crate::pace::{Cost, LONGEST_RETRY_AFTER, Quota, Rate, Time, Unit, Usage};

/// Converts `content`, which did not parse as a current ledger, from an older format. Fails if the
/// content is damaged or in a newer format. `modified` is the modification time of a bucket's file.
pub fn decode(content: &[u8], modified: Option<StoreTime>) -> Result<Ledger, StoreError> {
    #[derive(Deserialize)]
    struct Versioned {
        leaky: u32,
    }
    let decoded = match serde_json::Deserializer::from_slice(content).into_iter().next() {
        Some(Ok(Versioned { leaky: 1 })) => format_1(content, modified),
        Some(Ok(Versioned { leaky: 2 })) => format_2(content),
        Some(Ok(Versioned { leaky })) if leaky > VERSION => {
            let cause = format!("its state is in format {leaky}, which needs a newer leaky");
            return Err(StoreError::Permanent(cause));
        }
        _ => return Err(StoreError::Damaged),
    };
    decoded.map_err(|_| StoreError::Damaged)
}

#[derive(Deserialize)]
struct Ledger1 {
    clock: StoreTime,
    rate: Option<Rate>,
    next: (StoreTime, StoreTime),
    last_turn: StoreTime,
    owed: u64,
    turns: u64,
    paused: bool,
    set_rate: Option<Rate>,
    restart: Option<StoreTime>,
}

fn format_1(content: &[u8], modified: Option<StoreTime>) -> serde_json::Result<Ledger> {
    let old: Ledger1 = serde_json::from_slice(content)?;
    // Format 1 stores no rate after `ctl reset`. Substitute an unlimited rate, at which the last
    // turn took no time. The next run then waits only one interval of its own rate.
    let rate = old.rate.unwrap_or(Rate::unlimited(Unit::Records));
    let mut ledger = Ledger {
        epoch: StoreTime::UNIX_EPOCH,
        serial: 1,
        changed_at: old.clock,
        rate: old.rate,
        booked_until: old.next.0,
        last_turn: (old.owed > 0).then_some(LastTurn { at: old.last_turn, units: old.owed, rate }),
        restart: old.restart,
        turns: old.turns,
        orders: Orders {
            pause: old.paused.then_some(StoreTime::NEVER),
            rate: old.set_rate.map(|rate| (rate, StoreTime::NEVER)),
            standing_rate: old.set_rate,
            changed_at: StoreTime(Time(1)),
        },
        ..Ledger::new()
    };
    // In a file, format 1 used a clock that restarts at each boot. The file's modification time is
    // the wall-clock time of the last change, so all times are shifted to match it.
    ledger.rebase(old.clock, modified.unwrap_or(old.clock));
    Ok(ledger)
}

#[derive(Deserialize)]
struct Ledger2 {
    clock: StoreTime,
    serial: u64,
    rate: Option<Rate>,
    booked: StoreTime,
    last_turn: StoreTime,
    owed: Option<Debt2>,
    turns: u64,
    orders: Orders,
    restart: Option<StoreTime>,
    quotas: Vec<(Quota, Usage)>,
    adaptation: Option<Controller2>,
}

#[derive(Deserialize)]
struct Debt2 {
    units: u64,
    rate: Rate,
}

#[derive(Deserialize)]
struct Controller2 {
    rate: f64,
    next: StoreTime,
    estimate: Option<IgnoredAny>,
    pause: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request2 {
    Join(Rate),
    Reserve(Turn2),
    Take(Turn2),
    Leave(IgnoredAny, Vec<Correction2>),
    Order(Order),
    Restore(Box<Ledger2>),
}

#[derive(Deserialize)]
struct Turn2 {
    load: Load2,
    /// The time that an earlier `Reserve` request booked for this turn. `None` except in a `Take`
    /// request.
    slot: Option<StoreTime>,
    /// The round trip to Redis in microseconds. A run with a very short round trip sent zero, and
    /// asked for each turn separately.
    #[serde(default)]
    round_trip_us: u32,
    patience: Option<Duration>,
    #[serde(default)]
    corrections: Vec<Correction2>,
}

#[derive(Deserialize)]
struct Load2 {
    rate: Rate,
    burst: u64,
    first: u64,
    total: u64,
    #[serde(default)]
    needs: Vec<Need>,
    #[serde(default)]
    adapts: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Correction2 {
    Overdraft(Duration),
    Quota { quota: Quota, cost: Cost, by: StoreTime },
    TryReport { reply: serde_json::Value, ended: StoreTime },
    Stretch { from: StoreTime, end: StoreTime },
    Turn(IgnoredAny),
    Probe(IgnoredAny),
}

/// Parses format 2: a ledger, followed in Redis by the requests that were made after it.
fn format_2(content: &[u8]) -> serde_json::Result<Ledger> {
    let mut stream = serde_json::Deserializer::from_slice(content);
    let mut ledger = Ledger2::deserialize(&mut stream)?.migrate();
    for entry in stream.into_iter() {
        let (micros, request): (u64, Request2) = entry?;
        replay(&mut ledger, request, StoreTime::UNIX_EPOCH + Duration::from_micros(micros));
    }
    // Format 2 obeyed a Retry-After header of any length, so apply the current limit.
    if let Some(pause) = &mut ledger.adapted.pause {
        pause.until = pause.until.min(ledger.changed_at + LONGEST_RETRY_AFTER);
    }
    Ok(ledger)
}

impl Ledger2 {
    fn migrate(self) -> Ledger {
        let mut adapted = Adapted::default();
        if let Some(Controller2 { rate, next, estimate, pause }) = self.adaptation {
            adapted.cycle = 1;
            adapted.rate = estimate.and(Rate::new(Unit::Records, 1, (1e9 / rate) as u128).ok());
            adapted.pause = pause.map(|_| AdaptPause { run: 0, until: next, has_probe: false });
        }
        let at = self.last_turn;
        Ledger {
            epoch: StoreTime::UNIX_EPOCH,
            serial: self.serial,
            changed_at: self.clock,
            rate: self.rate,
            booked_until: self.booked,
            last_turn: self.owed.map(|Debt2 { units, rate }| LastTurn { at, units, rate }),
            restart: self.restart,
            turns: self.turns,
            orders: self.orders,
            quotas: self.quotas,
            adapted,
            ..Ledger::new()
        }
    }
}

/// Applies a format 2 `request` by translating it to a current request. The translation may book
/// more time than format 2 did. That is safe, because extra booked time can only delay the next
/// turn.
fn replay(ledger: &mut Ledger, request: Request2, now: StoreTime) {
    match request {
        Request2::Join(rate) => drop(ledger.apply(&run_request(rate, 1, false, None), now)),
        Request2::Reserve(turn) | Request2::Take(turn) => take_turn(ledger, turn, now),
        Request2::Leave(_, corrections) => apply_corrections(ledger, corrections, now),
        Request2::Order(order) => drop(ledger.apply(&Request::Order(order), now)),
        Request2::Restore(seen) => {
            ledger.apply(&Request::Restore(Box::new(seen.migrate())), now);
        }
    }
}

/// Applies a format 2 request for a turn. In format 2, a run with a long round trip to Redis booked
/// time and paid its quota costs in one request. A run with a short round trip booked at most 2 ms.
/// If its turn was not yet due, that run paid its quota costs in a later `Take` request.
fn take_turn(ledger: &mut Ledger, turn: Turn2, now: StoreTime) {
    apply_corrections(ledger, turn.corrections, now);
    let Load2 { rate, burst, first, total, needs, adapts } = turn.load;
    let is_near = turn.round_trip_us == 0;
    let near_limit = ledger.rate_for(rate).amount_in(Duration::from_millis(2)).max(burst);
    let ask = Ask {
        first,
        max_units: if is_near { total.min(near_limit) } else { total },
        needs,
        waiting_since: None,
        round_trip: Duration::from_micros(turn.round_trip_us.into()),
        grace: Duration::ZERO,
        timeout: turn.patience,
    };
    let before = ledger.clone();
    if let Some(slot) = turn.slot {
        ledger.booked_until = slot.min(now);
    }
    let answer = ledger.apply(&run_request(rate, burst, adapts, Some(ask)), now);
    ledger.runs.0.clear();
    match answer {
        // A `Take` uses time that was reserved earlier, so the end of the schedule does not move.
        _ if turn.slot.is_some() => ledger.booked_until = before.booked_until,
        // For a nearby run whose turn is in the future, only reserve the time. The run's later
        // `Take` request charges the quotas.
        Some(Answer::Granted(lease)) if is_near && lease.start > now => {
            *ledger = Ledger { booked_until: lease.end, restart: None, ..before };
        }
        _ => {}
    }
}

fn run_request(rate: Rate, burst: u64, adapts: bool, ask: Option<Ask>) -> Request {
    let (report, adapted) = (LeaseReport::default(), adapts.then(Adapted::default));
    Request::Run(Box::new(RunRequest { run: 1, rate, burst, report, adapted, ask }))
}

fn apply_corrections(ledger: &mut Ledger, corrections: Vec<Correction2>, now: StoreTime) {
    let mut report = LeaseReport::default();
    for correction in corrections {
        match correction {
            Correction2::Overdraft(time) => {
                report.overdraft = report.overdraft.saturating_add(time)
            }
            Correction2::Stretch { from, end } => {
                report.refunds.push(Refund { from, end, costs: Vec::new(), expires_at: end });
            }
            Correction2::Quota { quota, cost, by } => {
                let costs = vec![(quota, cost)];
                report.refunds.push(Refund { from: by, end: by, costs, expires_at: by });
            }
            Correction2::TryReport { reply, ended } => {
                if let Ok(wait) = Duration::deserialize(&reply["Refusal"]["retry_after"]) {
                    ledger.adapted.pause =
                        Some(AdaptPause { run: 0, until: ended + wait, has_probe: false });
                }
            }
            Correction2::Turn(_) | Correction2::Probe(_) => {}
        }
    }
    ledger.settle(&report, now);
}
