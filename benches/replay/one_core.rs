//! Waking a process on another core is slower, and far noisier, than what is measured here.

use anyhow::Result;
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// Keeps this thread, those processes and their new children on one core while it measures.
pub fn on_one_core<T>(pids: &[i32], measure: impl FnOnce() -> Result<T>) -> Result<T> {
    let allow = |cores: &CpuSet| {
        sched_setaffinity(None, cores)?;
        (pids.iter()).try_for_each(|&pid| sched_setaffinity(Pid::from_raw(pid), cores))
    };
    let (everywhere, mut one) = (sched_getaffinity(None)?, CpuSet::new());
    one.set(sched_getcpu());
    allow(&one)?;
    let measured = measure();
    allow(&everywhere)?;
    measured
}
