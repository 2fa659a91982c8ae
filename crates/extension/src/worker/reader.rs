//! The background worker, which reads the segment each second, saves the guard's verdicts and
//! starts the replays.
//!
//! Backends then need not open the file, and the last parameters are kept even if no session asked
//! for them while the daemon ran.

// The only `unsafe` here is the entry point's `no_mangle`.
#![allow(unsafe_code)]

use std::time::Duration;

use pgrx::bgworkers::{BackgroundWorker, BackgroundWorkerBuilder, SignalWakeFlags};
use pgrx::{log, pg_guard, pg_sys};

use crate::feed::{self, POLL_INTERVAL};
use crate::{guard, replay, server, settings, shared};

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
    let mut verdicts = guard::file::Saver::default();
    let mut replays = replay::Launcher::default();
    loop {
        if BackgroundWorker::sighup_received() {
            server::reload_settings();
        }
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

        guard::note_recovery();
        verdicts.save_if_due();
        replays.start_if_due();

        // The latch rounds down to milliseconds.
        let pause = mirror.due_in(POLL_INTERVAL) + Duration::from_millis(1);
        if !BackgroundWorker::wait_latch(Some(pause)) {
            verdicts.save();
            return server::exit_for_restart();
        }
    }
}
