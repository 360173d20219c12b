//! Shared counters for the resources that jobs use, such as memory and slots.
//!
//! A [`Claim`] travels with the data that it accounts for. So the amount is released when the data
//! is dropped, on whichever thread that happens.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Counts the use of a resource, such as memory, across threads. Clones share the count. The limit
/// is not enforced: [`Self::claim`] always succeeds, so callers check [`Self::is_used_up`] first.
#[derive(Clone)]
pub struct Pool {
    used: Arc<AtomicU64>,
    pub limit: u64,
}

/// A reservation of part of a [`Pool`]. Dropping the claim returns the amount to the pool.
pub struct Claim {
    pool: Pool,
    amount: u64,
}

/// Reserves a slot and memory for one try, from its start until its output has been written.
pub struct Claims {
    pub _try: Claim,
    pub _memory: Claim,
}

impl Pool {
    pub fn new(limit: u64) -> Self {
        Self { used: Arc::default(), limit }
    }

    pub fn used(&self) -> u64 {
        self.used.load(Ordering::SeqCst)
    }

    pub fn is_used_up(&self) -> bool {
        self.used() >= self.limit
    }

    pub fn claim(&self, amount: u64) -> Claim {
        self.used.fetch_add(amount, Ordering::SeqCst);
        Claim { pool: self.clone(), amount }
    }
}

impl Claim {
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    pub fn grow(&mut self, amount: u64) {
        self.pool.used.fetch_add(amount, Ordering::SeqCst);
        self.amount += amount;
    }

    pub fn shrink(&mut self, amount: u64) {
        self.pool.used.fetch_sub(amount, Ordering::SeqCst);
        self.amount -= amount;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.shrink(self.amount);
    }
}
