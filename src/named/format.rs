//! Converts a ledger to and from the text that is stored: one line of JSON.

use super::clock::StoreTime;
use super::error::StoreError;
use super::ledger::{Ledger, Request, VERSION};
use super::legacy;
use super::orders::Order;

/// Serializes `ledger` as one line of JSON, including the final newline.
pub fn encode(ledger: &Ledger) -> Vec<u8> {
    let mut content = serde_json::to_vec(ledger).expect("a ledger is plain data");
    content.push(b'\n');
    content
}

/// Parses stored state in the current format or any older one. Empty `content` is an unused bucket.
/// `modified` is the modification time of the bucket's file, or `None` for a bucket in Redis.
pub fn decode(content: &[u8], modified: Option<StoreTime>) -> Result<Ledger, StoreError> {
    match serde_json::from_slice(content) {
        Ok(ledger @ Ledger { leaky: VERSION, .. }) => Ok(ledger),
        _ if content.is_empty() => Ok(Ledger::new()),
        _ => legacy::decode(content, modified),
    }
}

/// Returns a fresh ledger if `error` says that the stored state is damaged and `request` comes from
/// `ctl reset`. In every other case, returns `error`.
pub fn reset_if_damaged(
    error: StoreError,
    request: Option<&Request>,
) -> Result<Ledger, StoreError> {
    match (error, request) {
        (StoreError::Damaged, Some(Request::Order(Order::Reset))) => {
            Ok(Ledger { serial: 1, ..Ledger::new() })
        }
        (error, _) => Err(error),
    }
}
