//! The background worker, which reads the segment each second, saves the guard's verdicts, starts
//! the replays and watches the running winners.
//!
//! Backends then need not open the file, and the last parameters are kept even if no session asked
//! for them while the daemon ran.

// The only `unsafe` here is the entry point's `no_mangle`.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use pgrx::bgworkers::{BackgroundWorker, BackgroundWorkerBuilder, SignalWakeFlags};
use pgrx::{log, pg_guard, pg_sys};

use super::launcher::Launcher;
use super::overdue::Watch;
use crate::feed::{self, POLL_INTERVAL};
use crate::{server, settings, shared, store};

/// A replay that has ended is followed by the next one within this time, and a slow winner is noticed.
const BUSY_INTERVAL: Duration = Duration::from_millis(20);

pub fn register() {
    // The worker needs no database, so it starts with the postmaster, also on a standby.
    BackgroundWorkerBuilder::new("cvmtune segment reader")
        .set_library("cvmtune")
        .set_function("cvmtune_worker_main")
        .set_restart_time(Some(Duration::from_secs(5)))
        .load();
}

#[pg_guard]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn cvmtune_worker_main(_argument: pg_sys::Datum) {
    BackgroundWorker::attach_signal_handlers(SignalWakeFlags::SIGHUP | SignalWakeFlags::SIGTERM);
    let Some(shared::Shared { mirror, .. }) = shared::get() else {
        return;
    };
    let mut logged_state = "";
    let mut verdicts = store::file::Saver::default();
    let mut replays = Launcher::default();
    let mut winners = Watch::default();
    loop {
        let path = settings::segment();
        mirror.refresh(&path, POLL_INTERVAL);

        let status = feed::status();
        let state = status.state.as_str();
        if state != logged_state {
            let reason = status.reason.map(|why| format!(": {why}"));
            log!(
                "cvmtune: state {state} for {path:?}{}",
                reason.unwrap_or_default()
            );
            logged_state = state;
        }

        store::note_recovery();
        verdicts.save_if_due();
        replays.start_if_due();

        // The latch rounds down to milliseconds.
        let pause = mirror.due_in(POLL_INTERVAL) + Duration::from_millis(1);
        let began = Instant::now();
        while let Some(left) = pause.checked_sub(began.elapsed()) {
            let is_busy = winners.look() || replays.is_busy();
            let wait = if is_busy {
                left.min(BUSY_INTERVAL)
            } else {
                left
            };
            if !BackgroundWorker::wait_latch(Some(wait.max(Duration::from_millis(1)))) {
                verdicts.save();
                return server::exit_for_restart();
            }
            if BackgroundWorker::sighup_received() {
                server::reload_settings();
                break;
            }
            if replays.is_busy() && !replays.is_running() {
                replays.start_if_due();
            }
        }
    }
}
