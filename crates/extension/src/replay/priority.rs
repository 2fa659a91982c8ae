//! Keeps a replay's processes behind the clients in the queue for a core.

use std::cell::Cell;

use crate::settings;

thread_local!(static IS_LOWERED: Cell<bool> = const { Cell::new(false) });

/// Lowers this process's priority, as any process may. It neither panics nor raises an error.
///
/// Each of PostgreSQL's processes leads a session. Where the kernel schedules by autogroup, a
/// process's own nice value therefore competes with nothing, and only its group's counts.
pub(super) fn lower() {
    let nice = settings::replay::nice();
    if nice == 0 || IS_LOWERED.get() {
        return;
    }
    _ = rustix::process::setpriority_process(None, nice);
    // The kernel takes one such write in 100 ms on the whole machine, so the next call tries again.
    let written = std::fs::write("/proc/self/autogroup", nice.to_string());
    IS_LOWERED.set(!written.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock));
}
