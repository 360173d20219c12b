//! A store that keeps the ledger in one Redis key, and uses the Redis server's clock.
//!
//! The key holds a *journal*: a ledger on the first line, and then one line for each later request,
//! with its time. In one round trip, a script appends a request and returns the journal, and the
//! run replays the journal to get the current ledger. Unlike WATCH or a lock, this scheme never
//! makes a distant run retry or wait because of another run.
//!
//! To keep the journal short, runs regularly send a *checkpoint*: a ledger that replaces the lines
//! from which the ledger was computed.

mod address;
mod link;

use std::time::Duration;

use redis::Cmd;

pub use self::address::RedisAddress;
use self::link::Link;
use super::clock::{ClockReading, StoreTime};
use super::error::StoreError;
use super::format;
use super::ledger::{Ledger, RECOVERY, Request, VERSION};
use super::request::Answer;
use super::store::{RoundTrip, Store};

const SCRIPT: &str = include_str!("round_trip.lua");
/// Redis stores a bucket as a ledger followed by a journal of requests. After this many requests, a
/// run shortens the journal by sending a checkpoint: a new ledger that includes those requests. A
/// run also sends a checkpoint when it ends.
const CHECKPOINT_EVERY: usize = 4;
/// How long Redis keeps a key after its last lease and its last order have ended.
const KEPT_FOR: Duration = Duration::from_secs(7 * 86_400 + 3600);
/// The limit on attempts to append one request. Creating or converting a key takes two attempts, so
/// the limit is reached only if an older leaky keeps rewriting the key in its own format.
const MAX_ATTEMPTS: usize = 8;

pub struct RedisStore {
    link: Link,
    key: String,
    /// The checkpoint that includes this run's latest request, or `None` if it has been sent.
    pending_checkpoint: Option<Checkpoint>,
}

/// A ledger that replaces the start of the journal in Redis, so that runs have fewer requests to
/// replay.
struct Checkpoint {
    /// Marks where the checkpoint ends in the journal: the last bytes that `ledger` replaces. The
    /// Lua script searches for these bytes, and keeps any requests that other runs have appended
    /// after them.
    replaced_tail: Vec<u8>,
    ledger: Ledger,
}

impl Store for RedisStore {
    fn round_trip(&mut self, request: Option<&Request>) -> Result<RoundTrip, StoreError> {
        let mut replacement = None;
        for _ in 0..MAX_ATTEMPTS {
            let response = self.link.query(&self.command(replacement.as_ref(), "", request))?;
            let (micros, journal, was_appended): (u64, Vec<u8>, bool) =
                redis::from_redis_value(response.value).map_err(|_| StoreError::Damaged)?;
            let (mut ledger, answer, was_applied) = match replay(&journal) {
                Ok((ledger, answer)) => (ledger, answer.filter(|_| was_appended), was_appended),
                Err(error) => (format::reset_if_damaged(error, request)?, None, false),
            };
            let now = store_time(micros);
            // `leaky ctl` must not create a bucket, because the name may be a typing mistake.
            let is_order_for_unused_bucket =
                ledger.is_unused() && matches!(request, Some(Request::Order(_)));
            if was_applied {
                self.note_checkpoint(&journal, &ledger);
            } else if request.is_some() && !is_order_for_unused_bucket {
                // The Lua script did not append the request, because the key is empty, damaged or
                // in an older format. Try again, and have the script store a current ledger first.
                // An empty key may mean that Redis lost its data. In that case, grant no quota
                // until the other runs have had time to restore their quota usage.
                if ledger.is_unused() {
                    ledger.quotas_known_at = now + RECOVERY;
                }
                replacement = Some(Checkpoint { replaced_tail: journal, ledger });
                continue;
            }
            let (asked_at, answered_at) = (response.asked_at, response.answered_at);
            let clock = ClockReading { store_time: now, asked_at, answered_at };
            return Ok(RoundTrip { ledger, answer, clock });
        }
        Err(StoreError::Outage("an older leaky keeps changing it".into()))
    }
}

impl RedisStore {
    pub fn new(address: RedisAddress) -> Self {
        Self { key: address.key(), link: Link::new(address), pending_checkpoint: None }
    }

    /// Remembers `ledger`, the result of replaying `journal`, as a checkpoint, and sends the
    /// checkpoint if one is due.
    fn note_checkpoint(&mut self, journal: &[u8], ledger: &Ledger) {
        let lines: Vec<_> = journal.split_inclusive(|&byte| byte == b'\n').collect();
        // The checkpoint uses the journal's last line to mark the end of the part that it replaces.
        // That line is unique, because it contains a time in microseconds.
        let requests = lines.len() - 1;
        self.pending_checkpoint =
            Some(Checkpoint { replaced_tail: lines[requests].to_vec(), ledger: ledger.clone() });
        if requests.is_multiple_of(CHECKPOINT_EVERY) {
            self.send_checkpoint();
        }
    }

    fn send_checkpoint(&mut self) {
        let Some(checkpoint) = self.pending_checkpoint.take() else { return };
        let Ledger { orders, quotas, changed_at, booked_until, .. } = &checkpoint.ledger;
        let needed_until = orders.end().unwrap_or(*changed_at).max(*booked_until);
        // When Redis is short of memory, it may evict any key that has an expiry. That would reset
        // the quotas, so a key with quota usage gets no expiry.
        let mut expiry = String::new();
        if quotas.is_empty() && needed_until < StoreTime::NEVER {
            expiry = (needed_until.since(*changed_at) + KEPT_FOR).as_secs().to_string();
        }
        self.link.post(&self.command(Some(&checkpoint), &expiry, None));
    }

    /// Builds the call of `round_trip.lua` that stores `checkpoint` and appends `request`, each if
    /// given. `expiry` is the lifetime of the key in seconds, or empty for no expiry.
    fn command(
        &self,
        checkpoint: Option<&Checkpoint>,
        expiry: &str,
        request: Option<&Request>,
    ) -> Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg(SCRIPT).arg(1).arg(&self.key).arg(format_prefix());
        match checkpoint {
            Some(Checkpoint { replaced_tail, ledger }) => {
                command.arg(replaced_tail).arg(format::encode(ledger))
            }
            None => command.arg("").arg(""),
        };
        let entry = request.map(|it| serde_json::to_vec(it).expect("a request is plain data"));
        command.arg(expiry).arg(entry.unwrap_or_default());
        command
    }
}

impl Drop for RedisStore {
    fn drop(&mut self) {
        self.send_checkpoint();
    }
}

/// Returns the text with which every journal in the current format starts.
fn format_prefix() -> String {
    format!("{{\"leaky\":{VERSION},")
}

/// Applies the requests in `journal` to its first line. Returns the resulting ledger, and the
/// answer to the last request.
pub fn replay(journal: &[u8]) -> Result<(Ledger, Option<Answer>), StoreError> {
    if !journal.starts_with(format_prefix().as_bytes()) {
        return Ok((format::decode(journal, None)?, None));
    }
    let mut lines = journal.split_inclusive(|&byte| byte == b'\n');
    let mut ledger = format::decode(lines.next().unwrap_or_default(), None)?;
    let mut answer = None;
    for line in lines {
        let (micros, request): (u64, Request) =
            serde_json::from_slice(line).map_err(|_| StoreError::Damaged)?;
        answer = ledger.apply(&request, store_time(micros));
    }
    Ok((ledger, answer))
}

fn store_time(micros: u64) -> StoreTime {
    StoreTime::UNIX_EPOCH + Duration::from_micros(micros)
}
