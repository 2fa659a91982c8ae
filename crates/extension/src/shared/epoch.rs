//! Tracks the time since the server started or was promoted, as its caches are cold then.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use cvmtune_segment::Heartbeat;

use crate::server;

pub struct Epoch {
    began_boot_ns: AtomicU64,
    was_in_recovery: AtomicBool,
}

impl Epoch {
    pub fn new() -> Self {
        Self {
            began_boot_ns: AtomicU64::new(Heartbeat::now().boot_ns),
            was_in_recovery: AtomicBool::new(true),
        }
    }

    pub fn age(&self) -> Duration {
        let now_ns = Heartbeat::now().boot_ns;
        if self.was_in_recovery.load(Relaxed) && !server::is_in_recovery() {
            self.began_boot_ns.store(now_ns, Relaxed);
            self.was_in_recovery.store(false, Relaxed);
        }
        Duration::from_nanos(now_ns.saturating_sub(self.began_boot_ns.load(Relaxed)))
    }
}
