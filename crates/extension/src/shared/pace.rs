//! Keeps the replays within their share of one core, from one worker to the next, and tells a
//! replay's parallel workers what they must know.

use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use cvmtune_model::statement::Unseen;
use cvmtune_segment::Heartbeat;

#[derive(Default)]
pub struct Pace {
    resume_boot_ns: AtomicU64,
    /// The worker that is replaying, or 0.
    pub worker_pid: AtomicI32,
    /// Whether the DBA has requested a search since it was started.
    pub has_a_request: AtomicBool,
    /// Whether it or one of its parallel workers has reached a volatile function.
    pub has_met_volatile: AtomicBool,
    /// Whether one of them has reached something that is newer than the sample.
    pub has_met_redefinition: AtomicBool,
    /// What the client of the sample that is being replayed had not seen.
    unseen: (AtomicU32, [AtomicU32; 8]),
    pub memory_limit_bytes: AtomicU64,
}

impl Pace {
    pub fn set_unseen(&self, unseen: Unseen) {
        self.unseen.0.store(unseen.from, Relaxed);
        (self.unseen.1.iter().zip(unseen.running)).for_each(|(slot, xid)| slot.store(xid, Relaxed));
    }

    pub fn unseen(&self) -> Unseen {
        Unseen {
            from: self.unseen.0.load(Relaxed),
            running: self.unseen.1.each_ref().map(|slot| slot.load(Relaxed)),
        }
    }

    pub fn rest_left(&self) -> Duration {
        let now_ns = Heartbeat::now().boot_ns;
        Duration::from_nanos(self.resume_boot_ns.load(Relaxed).saturating_sub(now_ns))
    }

    pub fn rest_for(&self, rest: Duration) {
        let resume_ns = Heartbeat::now()
            .boot_ns
            .saturating_add(rest.as_nanos() as u64);
        self.resume_boot_ns.store(resume_ns, Relaxed);
    }
}
