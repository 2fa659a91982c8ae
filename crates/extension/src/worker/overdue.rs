//! Suspends a winner as soon as one of its runs has done more work than it may.
//!
//! The kernel adds a wait for a core to its statistics only once that is over. So the work of a run
//! that goes on is its CPU time, and the time for which it is seen asleep on its plan's account.

#![allow(unsafe_code)]

use std::collections::HashMap;

use cvmtune_model::statement::Run;
use pgrx::pg_sys::{self, PGPROC};
use rustix::time::ClockId;

use super::watchdog::WAIT_CLASS_MASK;
use crate::server::stopwatch::{cpu_ms_of, now_ms};
use crate::store;
use crate::store::running::{self, Running};

/// After a longer pause, one look says little about the time between.
const LONGEST_PAUSE_MS: f64 = 50.0;

#[derive(Default)]
pub struct Watch {
    looked_at_ms: f64,
    is_looking: bool,
    /// For each fetch by its process and number: its time asleep, or `None` once it has been acted on.
    slept_ms: HashMap<(i32, u64), Option<f64>>,
}

impl Watch {
    /// Returns whether to look again soon.
    pub fn look(&mut self) -> bool {
        let now_ms = now_ms(ClockId::Monotonic);
        let pause_ms =
            (now_ms - std::mem::replace(&mut self.looked_at_ms, now_ms)).min(LONGEST_PAUSE_MS);
        let earlier = std::mem::take(&mut self.slept_ms);
        for (process, number, running) in running::all() {
            // SAFETY: the array of processes stays mapped.
            let pid = unsafe { (&raw const (*process).pid).read_volatile() };
            let slept_ms = match earlier.get(&(pid, number)) {
                None => Some(0.0),
                Some(ms) => ms.map(|ms| ms + f64::from(is_asleep(process, pid)) * pause_ms),
            };
            let is_due = running.run.ms + now_ms - running.began.wall_ms > running.limit_ms;
            let slept_ms =
                slept_ms.filter(|&ms| !(is_due && stop_if_overdue(&running, pid, number, ms)));
            self.slept_ms.insert((pid, number), slept_ms);
        }
        let is_any_running = self.slept_ms.values().any(Option::is_some);
        // After a wake-up it looks once more, so that short runs do not wake it one by one.
        let is_woken = running::set_looking(true) && !self.is_looking;
        self.is_looking = is_any_running || is_woken;
        running::set_looking(self.is_looking);
        self.is_looking
    }
}

fn stop_if_overdue(running: &Running, pid: i32, number: u64, slept_ms: f64) -> bool {
    let cpu_ms = cpu_ms_of(pid).map_or(0.0, |ms| (ms - running.began.cpu_ms).max(0.0));
    let run = Run {
        ms: running.run.ms + cpu_ms + slept_ms,
        cpu_ms: running.run.cpu_ms + cpu_ms,
        ..running.run
    };
    // This process may have waited for a core since it read the slot, and the backend gone on.
    let is_the_same = |(_, its, it): (_, u64, Running)| (its, it.began) == (number, running.began);
    let is_overdue = run.ms > running.limit_ms && running::all().any(is_the_same);
    if is_overdue {
        store::write(|table| table.stop_for(running.statement, &run));
    }
    is_overdue
}

/// Whether it waits for storage or a timer, and not for a lock, its client or a core.
fn is_asleep(process: *const PGPROC, pid: i32) -> bool {
    // SAFETY: the array of processes stays mapped.
    let class =
        unsafe { (&raw const (*process).wait_event_info).read_volatile() } & WAIT_CLASS_MASK;
    let state = || {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        stat.rsplit(|&byte| byte == b')').next()?.get(1).copied()
    };
    match class {
        pg_sys::PG_WAIT_IO => state() == Some(b'D'),
        // This is `pg_sleep`. The class's other waits include one for a spinlock's holder.
        pg_sys::PG_WAIT_TIMEOUT => super::watchdog::wait_name(process) == Some(c"PgSleep"),
        _ => false,
    }
}
