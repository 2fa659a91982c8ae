//! Cancels a replay when its time or its memory is up, or when anyone may be waiting for it.
//!
//! A timer looks at what the other processes wait for. It runs in a signal handler, so it takes no
//! lock, and may see a wait that is over or is for someone else. That costs only a repeated run.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use pgrx::pg_sys::{self, LOCKTAG, LockAcquireResult, LockTagType, PGPROC};

use super::memory;
use crate::shared;

const INTERVAL_MS: c_int = 5;
/// Any id from `USER_TIMEOUT` on asks for a free one, and that constant differs between majors.
const ANY_USER_TIMEOUT: c_int = 31;
const NEVER: u64 = u64::MAX;
/// The class of wait events of a process that needs a pinned buffer to itself, as VACUUM does.
const WAIT_BUFFER_PIN: u32 = 0x0400_0000;
const WAIT_CLASS_MASK: u32 = 0xFF00_0000;

// pgrx does not bind `utils/timeout.h`, and its guards must not run in a signal handler.
unsafe extern "C" {
    fn RegisterTimeout(id: c_int, handler: extern "C" fn()) -> c_int;
    fn enable_timeout_every(id: c_int, first: pg_sys::TimestampTz, interval_ms: c_int);
    fn disable_timeout(id: c_int, keep_indicator: bool);
    fn pgstat_get_wait_event(event: u32) -> *const std::ffi::c_char;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Alarm {
    TimeIsUp = 1,
    SomeoneWaits,
    OutOfMemory,
}

/// The timer's id, and the moment that the deadline counts from.
static TIMER: OnceLock<(c_int, Instant)> = OnceLock::new();
static DEADLINE_NS: AtomicU64 = AtomicU64::new(NEVER);
static ALARM: AtomicU8 = AtomicU8::new(0);
static IS_WATCHING: AtomicBool = AtomicBool::new(false);

pub fn start(limit: Duration) {
    // SAFETY: a worker's timers are set up before its main function runs.
    unsafe {
        let (id, _) =
            TIMER.get_or_init(|| (RegisterTimeout(ANY_USER_TIMEOUT, look), Instant::now()));
        ALARM.store(0, SeqCst);
        set_limit(limit);
        IS_WATCHING.store(true, SeqCst);
        enable_timeout_every(*id, pg_sys::GetCurrentTimestamp(), INTERVAL_MS);
    }
}

/// The limit counts from now.
pub fn set_limit(limit: Duration) {
    let deadline = TIMER
        .get()
        .map(|(_, origin)| origin.elapsed().saturating_add(limit));
    DEADLINE_NS.store(deadline.map_or(NEVER, |it| it.as_nanos() as u64), SeqCst);
}

/// Stops the timer, and takes back a cancel that has not yet had its effect.
pub fn stop() -> Option<Alarm> {
    IS_WATCHING.store(false, SeqCst);
    // SAFETY: a registered timer, and a flag that only signal handlers set.
    unsafe {
        disable_timeout(TIMER.get()?.0, false);
        (&raw mut pg_sys::QueryCancelPending).write_volatile(0);
    }
    let alarm = ALARM.load(SeqCst);
    [Alarm::TimeIsUp, Alarm::SomeoneWaits, Alarm::OutOfMemory]
        .into_iter()
        .find(|&it| it as u8 == alarm)
}

/// Whether a command such as `DROP DATABASE` needs every connection to this database to end.
/// Those commands lock the database first, and then wait five seconds.
pub fn is_database_wanted() -> bool {
    // SAFETY: a session's lock needs no transaction, and this one is released at once.
    unsafe {
        let tag = LOCKTAG {
            locktag_field1: 0,
            locktag_field2: pg_sys::DatabaseRelationId.into(),
            locktag_field3: pg_sys::MyDatabaseId.into(),
            locktag_field4: 0,
            locktag_type: LockTagType::LOCKTAG_OBJECT as u8,
            locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
        };
        let mode = pg_sys::RowExclusiveLock as pg_sys::LOCKMODE;
        pg_sys::LockAcquire(&tag, mode, true, true) == LockAcquireResult::LOCKACQUIRE_NOT_AVAIL
            || !pg_sys::LockRelease(&tag, mode, true)
    }
}

/// Locks the database for this transaction, so that the timer sees such a command wait.
pub fn lock_the_database() {
    let mode = pg_sys::RowExclusiveLock as pg_sys::LOCKMODE;
    // SAFETY: called in a transaction.
    unsafe { pg_sys::LockSharedObject(pg_sys::DatabaseRelationId, pg_sys::MyDatabaseId, 0, mode) }
}

extern "C" fn look() {
    let Some((_, origin)) = TIMER.get().filter(|_| IS_WATCHING.load(SeqCst)) else {
        return;
    };
    // SAFETY: the array of processes stays mapped, and has this length. The two flags are the ones
    // that the server's own handler for a cancel sets.
    unsafe {
        let all = &*pg_sys::ProcGlobal;
        let processes = (0..all.allProcCount as usize).map(|at| all.allProcs.add(at));
        // A reload may have switched the replays off, and is read only between two runs.
        let is_reloading = (&raw const pg_sys::ConfigReloadPending).read_volatile() != 0;
        let is_ours = |&process: &*mut PGPROC| {
            process == pg_sys::MyProc
                || (&raw const (*process).lockGroupLeader).read_volatile() == pg_sys::MyProc
        };
        let pids = processes
            .clone()
            .filter(is_ours)
            .map(|it| (&raw const (*it).pid).read_volatile());
        let limit_bytes = shared::get().map_or(0, |it| it.pace.memory_limit_bytes.load(SeqCst));
        let alarm = if is_reloading || processes.clone().any(|process| may_wait_for_us(process)) {
            Alarm::SomeoneWaits
        } else if memory::used_bytes(pids) > limit_bytes {
            Alarm::OutOfMemory
        } else if origin.elapsed().as_nanos() as u64 >= DEADLINE_NS.load(SeqCst) {
            Alarm::TimeIsUp
        } else {
            return;
        };
        _ = ALARM.compare_exchange(0, alarm as u8, SeqCst, SeqCst);
        (&raw mut pg_sys::QueryCancelPending).write_volatile(1);
        (&raw mut pg_sys::InterruptPending).write_volatile(1);
    }
}

/// # Safety
/// `process` is in the server's array. Its owner changes it meanwhile, so each field is read once.
unsafe fn may_wait_for_us(process: *const PGPROC) -> bool {
    // SAFETY: the caller's promise. A lock's memory is reused only for another lock.
    unsafe {
        let event = (&raw const (*process).wait_event_info).read_volatile();
        match event & WAIT_CLASS_MASK {
            WAIT_BUFFER_PIN => return true,
            // A standby's recovery waits for old snapshots. The names are static strings.
            pg_sys::PG_WAIT_IPC => {
                let name = pgstat_get_wait_event(event)
                    .as_ref()
                    .map(|it| CStr::from_ptr(it));
                return name.is_some_and(|it| it.to_bytes().starts_with(b"RecoveryConflict"));
            }
            pg_sys::PG_WAIT_LOCK => {}
            _ => return false,
        }
        let lock = (&raw const (*process).waitLock).read_volatile();
        if lock.is_null() {
            return false;
        }
        let tag = (&raw const (*lock).tag).read_volatile();
        let mode = (&raw const (*process).waitLockMode).read_volatile() as u32;
        let database = u32::from(pg_sys::MyDatabaseId);
        match tag.locktag_type.into() {
            // Only this mode conflicts with a reader's, and shared catalogs have the database 0.
            LockTagType::LOCKTAG_RELATION => {
                mode == pg_sys::AccessExclusiveLock && [0, database].contains(&tag.locktag_field1)
            }
            // CREATE INDEX CONCURRENTLY waits for older snapshots in this way.
            LockTagType::LOCKTAG_VIRTUALTRANSACTION => {
                let waiter_s = (&raw const (*process).databaseId).read_volatile();
                [0, database].contains(&waiter_s.into())
            }
            LockTagType::LOCKTAG_OBJECT => {
                (tag.locktag_field2, tag.locktag_field3)
                    == (pg_sys::DatabaseRelationId.into(), database)
            }
            _ => false,
        }
    }
}
