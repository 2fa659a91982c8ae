//! Safe faces for the few server calls that pgrx does not wrap.

#![allow(unsafe_code)]

pub mod errors;
pub mod list;
pub mod shared;

use std::ffi::CStr;
use std::time::Duration;

use pgrx::pg_sys;

/// True only inside `_PG_init`, when `shared_preload_libraries` is what loads us.
pub fn is_preloading() -> bool {
    // SAFETY: a plain flag, and a server process has one thread.
    unsafe { pg_sys::process_shared_preload_libraries_in_progress }
}

/// Makes a misspelt setting an error, where it would be taken as a placeholder.
pub fn reserve_setting_prefix(prefix: &CStr) {
    // SAFETY: the server copies the string.
    unsafe { pg_sys::MarkGUCPrefixReserved(prefix.as_ptr()) }
}

/// For a background worker's main loop. A backend does this by itself.
pub fn reload_settings() {
    // SAFETY: needs no transaction, and only logs the errors that it finds in the file.
    unsafe { pg_sys::ProcessConfigFile(pg_sys::GucContext::PGC_SIGHUP) }
}

/// Ends a background worker, which the postmaster starts again unless it is shutting down.
pub fn exit_for_restart() {
    // SAFETY: the ordinary way out of a server process. Status 1 does not count as a crash.
    unsafe { pg_sys::proc_exit(1) }
}

pub fn statement_timeout() -> Option<Duration> {
    // SAFETY: a plain global.
    let milliseconds = u64::try_from(unsafe { pg_sys::StatementTimeout }).ok()?;
    (milliseconds > 0).then(|| Duration::from_millis(milliseconds))
}

pub fn is_in_parallel_mode() -> bool {
    // SAFETY: it only reads the transaction's state.
    unsafe { pg_sys::IsInParallelMode() }
}
