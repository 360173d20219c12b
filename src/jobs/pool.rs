//! Shared counters for the resources that jobs use, such as memory and slots.
//!
//! A [`Claim`] travels with the data that it accounts for. So the amount is released when the data
//! is dropped, on whichever thread that happens.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// A shared counter with a soft limit. Claiming always succeeds, so a caller that is able to wait
/// checks [`Self::is_used_up`] first. Clones share the counter.
#[derive(Clone)]
pub struct Pool {
    used: Arc<AtomicU64>,
    pub limit: u64,
}

/// An amount that counts as used in a pool until this value is dropped.
pub struct Claim {
    pool: Pool,
    amount: u64,
}

/// The claims that a try holds from its start until its result has been written.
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
