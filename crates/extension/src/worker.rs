//! The background worker that looks at the segment each second. It spares backends the file, and
//! makes sure that there are parameters to hold even if no session asked while the daemon lived.
//! It also saves the guard's verdicts.

// For the exported name alone.
#![allow(unsafe_code)]

use std::time::Duration;

use pgrx::bgworkers::{BackgroundWorker, BackgroundWorkerBuilder, SignalWakeFlags};
use pgrx::{log, pg_guard, pg_sys};

use crate::feed::{self, LOOK_INTERVAL};
use crate::{guard, server, settings, shared};

pub fn register() {
    // With no database connection it starts with the postmaster, on a standby too.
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
    loop {
        if BackgroundWorker::sighup_received() {
            server::reload_settings();
        }
        let path = settings::segment();
        mirror.refresh(&path, LOOK_INTERVAL);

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

        // The latch rounds down to milliseconds.
        let pause = mirror.due_in(LOOK_INTERVAL) + Duration::from_millis(1);
        if !BackgroundWorker::wait_latch(Some(pause)) {
            verdicts.save();
            return server::exit_for_restart();
        }
    }
}
