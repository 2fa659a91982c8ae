//! Safe wrappers for the few server calls that pgrx does not wrap.

#![allow(unsafe_code)]

mod activity;
pub mod catalog;
mod costs;
pub mod errors;
pub mod executor;
pub mod leaves;
pub mod list;
pub mod nodes;
mod notices;
pub mod plan_cache;
pub mod residency;
pub mod session;
pub mod spi;
pub mod stack;
pub mod stopwatch;

use std::ffi::CStr;
use std::time::Duration;

use cvmtune_model::statement::StatementId;
use pgrx::pg_sys;

pub use activity::lock_waits;
pub use catalog::{ApproximateScans, LockedRelation};
pub use costs::{Costs, Replaced};
pub use notices::MutedNotices;

pub const MAJOR: u32 = pg_sys::PG_VERSION_NUM / 10_000;

// `GetUserId` cannot fail, and pgrx's guarded declaration is too slow for a cheap statement.
unsafe extern "C" {
    fn GetUserId() -> pg_sys::Oid;
}

/// Whether `shared_preload_libraries` is loading us. This can be true only inside `_PG_init`.
pub fn is_preloading() -> bool {
    // SAFETY: a plain flag, and a server process has one thread.
    unsafe { pg_sys::process_shared_preload_libraries_in_progress }
}

/// Makes a misspelt setting an error, which the server would otherwise take as a placeholder.
pub fn reserve_setting_prefix(prefix: &CStr) {
    // SAFETY: the server copies the string.
    unsafe { pg_sys::MarkGUCPrefixReserved(prefix.as_ptr()) }
}

/// Reloads the configuration in a background worker. A backend does this by itself.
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

/// Whether this transaction is serializable, or the next one will be.
pub fn is_serializable() -> bool {
    // SAFETY: plain globals.
    let levels = unsafe { [pg_sys::XactIsoLevel, pg_sys::DefaultXactIsoLevel] };
    levels.contains(&(pg_sys::XACT_SERIALIZABLE as i32))
}

/// Whether a backslash escapes a quote in a plain string.
pub fn has_string_escapes() -> bool {
    // SAFETY: a plain global.
    !unsafe { pg_sys::standard_conforming_strings }
}

pub fn is_in_recovery() -> bool {
    // SAFETY: it only reads shared memory.
    unsafe { pg_sys::RecoveryInProgress() }
}

/// The cluster's identifier, which its standbys share. Call it only once shared memory is set up.
pub fn system_identifier() -> String {
    // SAFETY: it only reads the control file's copy.
    unsafe { pg_sys::GetSystemIdentifier() }.to_string()
}

pub fn role() -> u32 {
    // SAFETY: it only reads a global.
    unsafe { GetUserId() }.into()
}

/// A query id as SQL shows it. The server's structs have it unsigned before 18.
pub fn signed(queryid: impl Into<i128>) -> i64 {
    queryid.into() as i64
}

pub fn makes_query_ids() -> bool {
    use pg_sys::ComputeQueryIdType::{COMPUTE_QUERY_ID_OFF, COMPUTE_QUERY_ID_ON};
    // SAFETY: plain globals.
    let (setting, is_wanted) =
        unsafe { (pg_sys::compute_query_id as u32, pg_sys::query_id_enabled) };
    setting == COMPUTE_QUERY_ID_ON || setting != COMPUTE_QUERY_ID_OFF && is_wanted
}

/// Whether the client or the log takes messages of the level `DEBUG1`.
pub fn is_debugging() -> bool {
    // SAFETY: it only reads two settings.
    unsafe { pg_sys::message_level_is_interesting(pg_sys::DEBUG1 as i32) }
}

/// Identifies the query in the current database and role.
pub fn statement_id(queryid: i64, relations: u64) -> StatementId {
    StatementId {
        // SAFETY: a plain global.
        dbid: unsafe { pg_sys::MyDatabaseId }.into(),
        userid: role(),
        queryid,
        relations,
    }
}

/// One statement's part of a source text, or all of that if the server gives no location.
pub fn part_of(source: &CStr, start: i32, length: i32) -> &[u8] {
    let source = source.to_bytes();
    let rest = (source.get(usize::try_from(start).unwrap_or(0)..)).unwrap_or(source);
    let own = usize::try_from(length).ok().filter(|&length| length > 0);
    own.and_then(|length| rest.get(..length)).unwrap_or(rest)
}

/// Returns `text` if the database's encoding allows it, less any character that a cut has split.
/// Another database's text may be in another encoding, and then only its ASCII is kept.
pub fn in_this_encoding(text: &[u8]) -> Vec<u8> {
    // SAFETY: it only reads the bytes that it is given.
    let valid = unsafe {
        let (encoding, length) = (pg_sys::GetDatabaseEncoding(), text.len() as i32);
        pg_sys::pg_encoding_verifymbstr(encoding, text.as_ptr().cast(), length) as usize
    };
    match text.split_at_checked(valid) {
        Some((valid, rest)) if !rest.iter().any(u8::is_ascii) => valid.into(),
        _ => Vec::from_iter(
            text.iter()
                .map(|&byte| if byte.is_ascii() { byte } else { b'?' }),
        ),
    }
}

pub fn may_read_all_stats() -> bool {
    // SAFETY: called from a SQL function, so in a transaction.
    unsafe { pg_sys::has_privs_of_role(role().into(), pg_sys::ROLE_PG_READ_ALL_STATS.into()) }
}

/// Up to `count` of a relation's blocks. They are the same in every backend, so that all plan alike.
fn evenly_spaced(pages: u32, count: u32) -> impl ExactSizeIterator<Item = u32> {
    let count = count.min(pages);
    (0..count)
        .map(move |at| (u64::from(2 * at + 1) * u64::from(pages) / u64::from(2 * count)) as u32)
}

/// Returns a random number. It avoids the generator of `random()`, which a user may have seeded.
pub fn random() -> u32 {
    // SAFETY: each backend seeds this state when it starts.
    unsafe { pg_sys::pg_prng_uint32(&raw mut pg_sys::pg_global_prng_state) }
}
