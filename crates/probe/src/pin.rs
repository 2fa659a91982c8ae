//! Keeps the thread on one CPU, since a move to another leaves the warmed caches behind.

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// Gives the thread its former CPUs back when dropped.
pub struct Pinned(CpuSet);

/// Pins the thread. Returns `None` if that is refused, which only makes the samples noisier.
pub fn to_current_cpu() -> Option<Pinned> {
    // This fails on a machine with more CPUs than a `CpuSet` holds, so `set` stays in range.
    let former = sched_getaffinity(None).ok()?;
    let mut current = CpuSet::new();
    current.set(sched_getcpu());
    sched_setaffinity(None, &current).ok()?;
    Some(Pinned(former))
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let _ = sched_setaffinity(None, &self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_thread_is_pinned_and_then_set_free() {
        let cpus = || sched_getaffinity(None).unwrap().count();
        let before = cpus();
        let pinned = to_current_cpu().unwrap();
        assert_eq!(cpus(), 1);
        drop(pinned);
        assert_eq!(cpus(), before);
    }
}
