//! Cancels a replay when its time or its memory is up, or when anyone may be waiting for it.
//!
//! A timer looks at what the other processes wait for. It runs in a signal handler, so it takes no
//! lock, and may see a wait that is over or is for someone else. That costs only a repeated run.
//!
//! The waits that count are those for an `ACCESS EXCLUSIVE` lock on one of the database's tables
//! (during a write's replay, for `SHARE` or stronger), for the replay's snapshot, and for a buffer
//! pin. Giving way never uses up a statement's tries.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use pgrx::pg_sys::{self, LOCKTAG, LockAcquireResult, LockTagType, PGPROC};

use super::memory;
use crate::server::stopwatch::{self, Stopwatch, Work};
use crate::{settings, shared, store};

const INTERVAL_MS: c_int = 5;
/// Any id from `USER_TIMEOUT` on asks for a free one, and that constant differs between majors.
const ANY_USER_TIMEOUT: c_int = 31;
/// A run that has worked for less of its time than this says nothing by reaching the wall clock's limit.
const LEAST_WORKING_SHARE: f64 = 0.7;
/// The class of wait events of a process that needs a pinned buffer to itself, as VACUUM does.
const WAIT_BUFFER_PIN: u32 = 0x0400_0000;
pub const WAIT_CLASS_MASK: u32 = 0xFF00_0000;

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
    /// Its time went to waiting for a core.
    Starved,
}

static TIMER: OnceLock<c_int> = OnceLock::new();
/// The bits of two times since the step began: the most work, and the most by the wall clock.
static DEADLINES_MS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
/// The most parallel workers that the step has had.
static WORKERS: AtomicU32 = AtomicU32::new(0);
static ALARM: AtomicU8 = AtomicU8::new(0);
/// The weakest lock on a table that conflicts with the step's own.
static CONFLICTING_MODE: AtomicU32 = AtomicU32::new(pg_sys::AccessExclusiveLock);
static IS_WATCHING: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// It is set only while the timer is stopped.
    static STEP: Cell<Option<Stopwatch>> = const { Cell::new(None) };
}

/// Starts the step's clocks.
pub fn begin_step() {
    stopwatch::cores();
    WORKERS.store(0, SeqCst);
    STEP.set(Some(Stopwatch::exact()));
}

/// Parsing a statement that `writes` locks its table as a write does, which `CREATE INDEX` waits for too.
pub fn start(limit: Duration, writes: bool) {
    let mode = if writes {
        pg_sys::ShareLock
    } else {
        pg_sys::AccessExclusiveLock
    };
    CONFLICTING_MODE.store(mode, SeqCst);
    // SAFETY: a worker's timers are set up before its main function runs.
    unsafe {
        let id = TIMER.get_or_init(|| RegisterTimeout(ANY_USER_TIMEOUT, look));
        ALARM.store(0, SeqCst);
        set_limit(limit);
        IS_WATCHING.store(true, SeqCst);
        enable_timeout_every(*id, pg_sys::GetCurrentTimestamp(), INTERVAL_MS);
    }
}

/// Allows this much work from now. The run holds a snapshot, so the wall clock limits it too.
pub fn set_limit(limit: Duration) {
    if let Some(done) = work() {
        let most_ms = store::ms(settings::trial_limits().max_time);
        let deadlines_ms = [done.ms + store::ms(limit), done.wall_ms + most_ms];
        (DEADLINES_MS.iter().zip(deadlines_ms))
            .for_each(|(slot, ms)| slot.store(ms.to_bits(), SeqCst));
    }
}

pub fn note_workers(workers: u32) {
    WORKERS.fetch_max(workers, SeqCst);
}

/// The step's work so far.
fn work() -> Option<Work> {
    Some(STEP.get()?.work(WORKERS.load(SeqCst), 0.0))
}

/// What the step has taken from the server: its work, on each core that it has used.
pub fn cost_ms() -> f64 {
    let cores = f64::from(1 + WORKERS.load(SeqCst)).min(stopwatch::cores());
    work().map_or(0.0, |work| work.ms * cores)
}

fn time_alarm() -> Option<Alarm> {
    let [most_ms, most_wall_ms] = DEADLINES_MS
        .each_ref()
        .map(|it| f64::from_bits(it.load(SeqCst)));
    match work()? {
        done if done.ms >= most_ms => Some(Alarm::TimeIsUp),
        done if done.wall_ms < most_wall_ms => None,
        done if done.ms >= LEAST_WORKING_SHARE * most_ms => Some(Alarm::TimeIsUp),
        _ => Some(Alarm::Starved),
    }
}

/// Stops the timer, and takes back a cancel that has not yet had its effect.
pub fn stop() -> Option<Alarm> {
    IS_WATCHING.store(false, SeqCst);
    // SAFETY: a registered timer, and a flag that only signal handlers set.
    unsafe {
        disable_timeout(*TIMER.get()?, false);
        (&raw mut pg_sys::QueryCancelPending).write_volatile(0);
    }
    let alarm = ALARM.load(SeqCst);
    [
        Alarm::TimeIsUp,
        Alarm::SomeoneWaits,
        Alarm::OutOfMemory,
        Alarm::Starved,
    ]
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
    if !IS_WATCHING.load(SeqCst) {
        return;
    }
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
        let ours = processes.clone().filter(is_ours);
        let pids = ours
            .clone()
            .map(|it| (&raw const (*it).pid).read_volatile());
        let limit_bytes = shared::get().map_or(0, |it| it.pace.memory_limit_bytes.load(SeqCst));
        let alarm = if is_reloading
            || processes
                .clone()
                .any(|process| may_wait_for(process, ours.clone()))
        {
            Alarm::SomeoneWaits
        } else if memory::used_bytes(pids) > limit_bytes {
            Alarm::OutOfMemory
        } else if let Some(alarm) = time_alarm() {
            alarm
        } else {
            return;
        };
        _ = ALARM.compare_exchange(0, alarm as u8, SeqCst, SeqCst);
        (&raw mut pg_sys::QueryCancelPending).write_volatile(1);
        (&raw mut pg_sys::InterruptPending).write_volatile(1);
    }
}

/// `process` is in the server's array.
pub fn wait_name(process: *const PGPROC) -> Option<&'static CStr> {
    // SAFETY: the array stays mapped, and the names are static strings.
    unsafe {
        let event = (&raw const (*process).wait_event_info).read_volatile();
        let is_built_in =
            [pg_sys::PG_WAIT_IPC, pg_sys::PG_WAIT_TIMEOUT].contains(&(event & WAIT_CLASS_MASK));
        Some(CStr::from_ptr(
            is_built_in.then(|| pgstat_get_wait_event(event).as_ref())??,
        ))
    }
}

/// The first part of each of its virtual transaction ids.
unsafe fn number_of(process: *const PGPROC) -> u32 {
    // SAFETY: as below.
    #[cfg(any(feature = "pg15", feature = "pg16"))]
    let number = unsafe { (&raw const (*process).backendId).read_volatile() };
    // SAFETY: as below.
    #[cfg(not(any(feature = "pg15", feature = "pg16")))]
    let number = unsafe { (&raw const (*process).vxid.procNumber).read_volatile() };
    number as u32
}

/// # Safety
/// `process` is in the server's array. Its owner changes it meanwhile, so each field is read once.
unsafe fn may_wait_for(
    process: *const PGPROC,
    mut ours: impl Iterator<Item = *mut PGPROC>,
) -> bool {
    // SAFETY: the caller's promise. A lock's memory is reused only for another lock.
    unsafe {
        let event = (&raw const (*process).wait_event_info).read_volatile();
        match event & WAIT_CLASS_MASK {
            WAIT_BUFFER_PIN => return true,
            // A standby's recovery waits for old snapshots.
            pg_sys::PG_WAIT_IPC => {
                return wait_name(process)
                    .is_some_and(|it| it.to_bytes().starts_with(b"RecoveryConflict"));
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
            // Shared catalogs have the database 0.
            LockTagType::LOCKTAG_RELATION => {
                mode >= CONFLICTING_MODE.load(SeqCst) && [0, database].contains(&tag.locktag_field1)
            }
            // CREATE INDEX CONCURRENTLY waits for older snapshots in this way.
            LockTagType::LOCKTAG_VIRTUALTRANSACTION => {
                ours.any(|it| number_of(it) == tag.locktag_field1)
            }
            LockTagType::LOCKTAG_OBJECT => {
                (tag.locktag_field2, tag.locktag_field3)
                    == (pg_sys::DatabaseRelationId.into(), database)
            }
            _ => false,
        }
    }
}
