//! Keeps a replay's processes behind the clients in the queue for a core.
//!
//! Each of PostgreSQL's processes leads a session. Where the kernel schedules by autogroup, a
//! process's own nice value therefore competes with nothing, and only its group's counts.

use std::cell::Cell;
use std::io::ErrorKind;
use std::time::Duration;

use crate::settings;

/// The kernel changes one autogroup's nice value in this time, on the whole machine.
pub(super) const AUTOGROUP_INTERVAL: Duration = Duration::from_millis(100);

thread_local! {
    static AUTOGROUP_NICE: Cell<i32> = const { Cell::new(0) };
    static HAS_A_PARALLEL_PLAN: Cell<bool> = const { Cell::new(false) };
}

/// Lowers this process's priority, as any process may. It neither panics nor raises an error.
pub(super) fn lower_process() {
    let nice = settings::replay::nice();
    if nice != 0 {
        _ = rustix::process::setpriority_process(None, nice);
    }
}

/// Parallel workers start together, so their autogroups cannot all be lowered. A parallel plan
/// would then beat a serial one by its priority alone, so from now on no run has a lowered one.
pub(super) fn note_parallel_plan() {
    HAS_A_PARALLEL_PLAN.set(true);
}

/// Gives the replay worker's autogroup its nice value. Returns false if it must ask again later.
pub(super) fn set_autogroup() -> bool {
    let nice = match HAS_A_PARALLEL_PLAN.get() {
        true => 0,
        false => settings::replay::nice(),
    };
    let is_put_off = nice != AUTOGROUP_NICE.get()
        && std::fs::write("/proc/self/autogroup", nice.to_string())
            .is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    if !is_put_off {
        AUTOGROUP_NICE.set(nice);
    }
    !is_put_off
}
