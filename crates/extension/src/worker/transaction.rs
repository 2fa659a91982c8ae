//! Runs one step of a replay: after its rest, read-only, and as the sampled backend was.
//!
//! The worker switches to the statement's role if the sampled user may still do so, or if the role
//! came from a `SECURITY DEFINER` function. It rests after each run to keep to
//! `cvmtune.replay_cpu_share`, and a parallel plan counts once for each of its processes, up to the
//! number of cores.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, CString, c_int};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use cvmtune_model::statement::StatementId;
use cvmtune_model::statement::{Obstacle, Replayable, Sample};
#[cfg(not(feature = "pg18"))]
use pgrx::pg_sys::pqsignal;
#[cfg(feature = "pg18")]
use pgrx::pg_sys::pqsignal_be as pqsignal;
use pgrx::pg_sys::{self, BackendState, Oid};

use super::watchdog::{self, Alarm};
use super::{launcher, memory, planning, priority, restrictions};
use crate::server::{self, errors, session};
use crate::{guard, settings, shared, store};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// After giving way, the worker leaves the other process this long to finish.
const REST_AFTER_GIVING_WAY: Duration = Duration::from_secs(1);
/// A step that is disturbed this often ends the job, so that other statements get their turn.
const MOST_TRIES: usize = 20;

/// These hold for a whole replay, whatever the session had set.
const OWN_SETTINGS: [(&CStr, &CStr); 9] = [
    (c"cvmtune.mode", c"off"),
    // A statement without an id stays out of pg_stat_statements.
    (c"compute_query_id", c"off"),
    // A replay's scans must not make an unused index look used.
    (c"track_counts", c"off"),
    (c"lock_timeout", c"1"),
    // A serializable reader can make other transactions fail.
    (c"default_transaction_isolation", c"read committed"),
    (c"exit_on_error", c"off"),
    (c"log_min_error_statement", c"panic"),
    // These would report each replay as a slow statement of the application's.
    (c"log_temp_files", c"-1"),
    (c"auto_explain.log_min_duration", c"-1"),
];

// These are signal handlers, which pgrx's guards must not wrap.
unsafe extern "C-unwind" {
    fn die(signal: c_int);
    fn SignalHandlerForConfigReload(signal: c_int);
}

thread_local! {
    /// The proof that this worker serves, and whether the DBA waits for it.
    static PROOF: Cell<Option<(i64, bool)>> = const { Cell::new(None) };
}

/// Why a job ends early.
#[derive(Clone, Copy)]
pub enum Stop {
    Obstacle(Obstacle),
    /// One step had to give way again and again.
    Disturbed,
    Later,
}

pub enum Stepped<T> {
    Done(T),
    CutOff,
    OutOfMemory,
    /// With the error's SQLSTATE.
    Failed([u8; 5]),
}

/// Whom a step runs as, and with what.
#[derive(Clone, Copy)]
pub struct Identity<'a> {
    pub statement: StatementId,
    pub sample: &'a Sample,
    pub replayable: &'a Replayable,
}

pub fn duration(ms: f64) -> Duration {
    Duration::try_from_secs_f64(ms / 1e3).unwrap_or_default()
}

/// Returns false if another worker is replaying.
pub fn claim_the_turn() -> bool {
    extern "C-unwind" fn release(_code: c_int, _argument: pg_sys::Datum) {
        shared::get().inspect(|shared| shared.pace.worker_pid.store(0, Relaxed));
    }
    // SAFETY: a plain global, and a callback that only stores a number.
    unsafe {
        let claim = |it: &shared::Shared| {
            (it.pace
                .worker_pid
                .compare_exchange(0, pg_sys::MyProcPid, Relaxed, Relaxed))
            .is_ok()
        };
        let is_ours = shared::get().is_some_and(claim);
        if is_ours {
            pg_sys::on_shmem_exit(Some(release), 0.into());
        }
        is_ours
    }
}

/// Connects as `user`, who must still be allowed to. If not, the process ends here.
pub fn connect(statement: StatementId, user: u32) {
    restrictions::begin_step(Default::default());
    restrictions::restrict();
    // SAFETY: the steps by which any worker starts. The handlers are a backend's own.
    unsafe {
        pqsignal(pg_sys::SIGTERM as c_int, Some(die));
        pqsignal(pg_sys::SIGHUP as c_int, Some(SignalHandlerForConfigReload));
        pg_sys::BackgroundWorkerUnblockSignals();
        pg_sys::BackgroundWorkerInitializeConnectionByOid(statement.dbid.into(), user.into(), 0);
        pg_sys::pgstat_report_appname(c"cvmtune".as_ptr());
        pg_sys::StartTransactionCommand();
        for (name, value) in OWN_SETTINGS {
            session::impose(name, value);
        }
        if server::MAJOR >= 17 {
            session::impose(c"transaction_timeout", c"0");
        }
        pg_sys::CommitTransactionCommand();
    }
}

/// From here on, the steps are charged to this proof, and end with it.
pub fn serve_proof(requested_at_us: i64, is_awaited: bool) {
    PROOF.set(Some((requested_at_us, is_awaited)));
}

fn is_awaited(statement: StatementId) -> bool {
    (PROOF.get()).map_or_else(
        || launcher::is_requested(statement),
        |(_, is_awaited)| is_awaited,
    )
}

/// Runs `work` in a transaction that is rolled back, and again if it had to give way or was
/// cancelled. Returns the time that it has taken from the server as well.
pub fn step<T>(
    identity: Identity,
    limit: Duration,
    work: impl Fn() -> T,
) -> Result<(Stepped<T>, f64), Stop> {
    let (pace, mut spent_ms) = (&shared::get().ok_or(Stop::Later)?.pace, 0.0);
    for _ in 0..MOST_TRIES {
        rest(identity.statement)?;
        priority::lower_process();
        while !priority::set_autogroup() {
            pace.rest_for(priority::AUTOGROUP_INTERVAL);
            rest(identity.statement)?;
        }
        pace.memory_limit_bytes
            .store(memory::limit_bytes(), Relaxed);
        let started = Instant::now();
        watchdog::begin_step();
        let (outcome, alarm) = attempt(identity, limit, &work);
        let (took, busy) = (started.elapsed(), duration(watchdog::cost_ms()));
        spent_ms += store::ms(busy);
        store::write(|table| match PROOF.get() {
            Some(_) => table.charge_proof(store::ms(busy)),
            None => table.charge(identity.statement, 0, store::ms(busy)),
        });
        let owed = match is_awaited(identity.statement) {
            true => Duration::ZERO,
            false => busy
                .div_f64(settings::replay::cpu_share())
                .saturating_sub(took),
        };
        pace.rest_for(owed);

        let stepped = match (
            restrictions::obstacle(),
            outcome.as_ref().map_err(String::as_bytes),
            alarm,
        ) {
            (Some(obstacle), ..) => return Err(Stop::Obstacle(obstacle)),
            (_, Err(b"25006"), _) => return Err(Stop::Obstacle(Obstacle::Writes)),
            (_, Err(_), Some(Alarm::Starved)) => break,
            (_, Err(_), Some(Alarm::TimeIsUp)) => Stepped::CutOff,
            (_, Err(_), Some(Alarm::OutOfMemory)) | (_, Err(b"53200"), _) => {
                memory::give_back();
                Stepped::OutOfMemory
            }
            // It gave way, was cancelled, met a lock, or conflicted with recovery.
            (_, Err(_), Some(Alarm::SomeoneWaits))
            | (_, Err([b'5', b'7', ..] | [b'4', b'0', ..] | b"55P03"), _) => {
                pace.rest_for(owed.max(REST_AFTER_GIVING_WAY));
                continue;
            }
            (_, Err(code), _) => Stepped::Failed(code.try_into().unwrap_or(*b"XX000")),
            (_, Ok(_), _) => outcome.map_or(Stepped::CutOff, Stepped::Done),
        };
        return Ok((stepped, spent_ms));
    }
    Err(Stop::Disturbed)
}

fn attempt<T>(
    identity: Identity,
    limit: Duration,
    work: impl Fn() -> T,
) -> (Result<T, String>, Option<Alarm>) {
    planning::name_the_source(identity.statement);
    let activity = CString::new(format!("replaying query {}", identity.statement.queryid));
    let activity = activity.unwrap_or_default();
    // SAFETY: the steps of a backend's main loop. The abort also restores the role and the settings.
    unsafe {
        pg_sys::SetCurrentStatementStartTimestamp();
        pg_sys::pgstat_report_activity(BackendState::STATE_RUNNING, activity.as_ptr());
        let outcome = errors::surviving(|| {
            pg_sys::StartTransactionCommand();
            restrictions::begin_step(identity.sample.measured.unseen);
            shared::get().inspect(|it| memory::restrict(it.pace.memory_limit_bytes.load(Relaxed)));
            watchdog::start(limit, identity.sample.call.writes);
            watchdog::lock_the_database();
            take_on(identity);
            let _costs = guard::planning::keep_costs(identity.statement);
            work()
        });
        pg_sys::InterruptHoldoffCount += 1;
        let alarm = watchdog::stop();
        memory::lift();
        pg_sys::AbortOutOfAnyTransaction();
        pg_sys::LockReleaseAll(pg_sys::USER_LOCKMETHOD as pg_sys::LOCKMETHODID, true);
        pg_sys::InterruptHoldoffCount -= 1;
        pg_sys::pgstat_report_activity(BackendState::STATE_IDLE, std::ptr::null());
        (outcome, alarm)
    }
}

/// Takes the sample's settings and role, and a snapshot.
fn take_on(
    Identity {
        statement,
        sample: Sample { call, .. },
        replayable,
    }: Identity,
) {
    session::impose_locally(c"transaction_read_only", c"on");
    let (user, role) = (Oid::from(call.session_user), Oid::from(statement.userid));
    // SAFETY: called in a transaction, whose end restores the role.
    unsafe {
        #[cfg(feature = "pg15")]
        let may_set_role = pg_sys::is_member_of_role(user, role);
        #[cfg(not(feature = "pg15"))]
        let may_set_role = pg_sys::member_can_set_role(user, role);
        if !(may_set_role || call.is_in_a_definer) {
            restrictions::stop_at(Obstacle::RoleRevoked);
        }
        pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        replayable
            .settings
            .iter()
            .for_each(session::restore_locally);
        for (name, value) in OWN_SETTINGS {
            session::impose_locally(name, value);
        }
        let own_kib = settings::replay::temp_file_limit_kib();
        if !(0..=own_kib).contains(&{ pg_sys::temp_file_limit }) {
            let limit = CString::new(own_kib.to_string()).unwrap_or_default();
            session::impose_locally(c"temp_file_limit", &limit);
        }
        // In a restricted operation nothing can change the role, not even back to the user.
        let restricted =
            pg_sys::SECURITY_LOCAL_USERID_CHANGE | pg_sys::SECURITY_RESTRICTED_OPERATION;
        pg_sys::SetUserIdAndSecContext(role, restricted as c_int);
    }
}

/// Waits until a replay may run again, unless the worker should end.
fn rest(statement: StatementId) -> Result<(), Stop> {
    let pace = &shared::get().ok_or(Stop::Later)?.pace;
    loop {
        // SAFETY: the steps of any worker's wait. A cancel means nothing between two runs.
        unsafe {
            pg_sys::ResetLatch(pg_sys::MyLatch);
            _ = errors::surviving(|| pg_sys::ProcessInterrupts());
            if (&raw mut pg_sys::ConfigReloadPending).replace(0) != 0 {
                server::reload_settings();
            }
            let has_ended = |(proof, _)| store::read(|table| table.is_proving(proof)) != Some(true);
            if launcher::is_stopped()
                || watchdog::is_database_wanted()
                || PROOF.get().is_some_and(has_ended)
            {
                return Err(Stop::Later);
            }
            let is_requested = is_awaited(statement);
            // The DBA waits for something else, and this job starts again after that.
            if !is_requested && pace.has_a_request.swap(false, Relaxed) {
                return Err(Stop::Later);
            }
            let left = launcher::hold(is_requested).map_or(pace.rest_left(), |_| POLL_INTERVAL);
            if left.is_zero() {
                return Ok(());
            }
            let events = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;
            let wait_ms = left.min(POLL_INTERVAL).as_millis() as i64 + 1;
            pg_sys::WaitLatch(
                pg_sys::MyLatch,
                events as c_int,
                wait_ms,
                pg_sys::PG_WAIT_EXTENSION,
            );
        }
    }
}
