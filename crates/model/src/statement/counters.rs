//! Numbers that several processes add to under a shared lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

#[derive(Debug, Default)]
pub struct Sum(AtomicU64);

impl Counter {
    pub fn new(count: u64) -> Self {
        Self(count.into())
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn add(&self, more: u64) {
        self.0.fetch_add(more, Relaxed);
    }

    /// It writes nothing in the usual case, which spares the other cores' caches.
    pub fn reset(&self) {
        if self.get() != 0 {
            self.0.store(0, Relaxed);
        }
    }

    /// It stays at 0.
    pub fn decrement(&self) {
        _ = (self.0).fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
    }
}

impl Sum {
    pub fn new(sum: f64) -> Self {
        Self(sum.to_bits().into())
    }

    pub fn get(&self) -> f64 {
        f64::from_bits(self.0.load(Relaxed))
    }

    pub fn add(&self, more: f64) {
        self.update(|sum| sum + more);
    }

    pub fn update(&self, change: impl Fn(f64) -> f64) {
        let change = |bits| Some(change(f64::from_bits(bits)).to_bits());
        _ = self.0.fetch_update(Relaxed, Relaxed, change);
    }
}
