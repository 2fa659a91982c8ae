//! The first steps of one of the daemon's processes. Capabilities and names belong to a thread, so
//! these come before any other thread starts.

use anyhow::{Context, Result};
use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, remove_capability_from_bounding_set,
    set_capabilities, set_no_new_privs,
};

/// The capabilities for perf events, tracefs, debugfs and rings over the locked-memory limit.
pub const FOR_SAMPLING: CapabilitySet = CapabilitySet::SYS_ADMIN
    .union(CapabilitySet::PERFMON)
    .union(CapabilitySet::DAC_READ_SEARCH)
    .union(CapabilitySet::IPC_LOCK);

/// Keeps and raises the `wanted` capabilities that the process has, and drops the rest for good.
/// Returns whether it dropped any.
pub fn keep_only(wanted: CapabilitySet) -> Result<bool> {
    let change = || -> rustix::io::Result<bool> {
        let held = capabilities(None)?;
        // Without `no_new_privs`, root's or a file's capabilities would return at the next exec.
        set_no_new_privs(true)?;
        if held.effective.contains(CapabilitySet::SETPCAP) {
            for bit in (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
                match remove_capability_from_bounding_set(bit) {
                    // The bit is past the last capability that this kernel knows.
                    Err(rustix::io::Errno::INVAL) => break,
                    removed => removed?,
                }
            }
        }
        let kept = held.permitted & wanted;
        // The kernel shrinks the ambient set along with these sets.
        let sets = CapabilitySets {
            effective: kept,
            permitted: kept,
            inheritable: held.inheritable & wanted,
        };
        // The systemd units forbid `capset`, but under them there is nothing to change.
        if sets != held {
            set_capabilities(None, sets)?;
        }
        Ok(kept != held.permitted)
    };
    change().context("cannot give up capabilities; allow the capset and prctl system calls")
}

/// Names this child of the daemon, and has it end when the daemon does. If the daemon has died
/// already, the child ends at its first write.
pub fn adopt(name: &std::ffi::CStr) {
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    let _ = rustix::thread::set_name(name);
}
