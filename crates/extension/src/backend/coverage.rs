//! Counts the CPU time of the sessions under the guard, and how much of it the listed statements take.
//!
//! Reading the CPU clock takes a system call, so quick runs are added up here and reported now and then.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_int;

use pgrx::pg_sys;
use rustix::time::ClockId;

use crate::server::stopwatch::now_ms;
use crate::shared::tally::{self, Counter};

const REPORTING_INTERVAL_MS: f64 = 100.0;

struct Sums {
    quick_runs: Cell<u64>,
    listed_ms: Cell<f64>,
    /// The CPU clock at the last report.
    reported_ms: Cell<Option<f64>>,
    due_wall_ms: Cell<f64>,
}

thread_local! {
    static SUMS: Sums = const {
        Sums {
            quick_runs: Cell::new(0),
            listed_ms: Cell::new(0.0),
            reported_ms: Cell::new(None),
            due_wall_ms: Cell::new(0.0),
        }
    };
}

/// Every statement calls this unguarded, so it must neither panic nor raise an error.
#[inline]
pub fn note_a_quick_run(wall_ms: f64) {
    SUMS.with(|sums| {
        sums.quick_runs.update(|runs| runs + 1);
        if wall_ms >= sums.due_wall_ms.get() {
            sums.due_wall_ms.set(wall_ms + REPORTING_INTERVAL_MS);
            sums.report();
        }
    });
}

pub fn listed_ms() -> f64 {
    SUMS.with(|sums| sums.listed_ms.get())
}

/// `before_ms` is [`listed_ms`] as the run began, so that the statements inside it count once.
pub fn note_a_listed_run(cpu_ms: f64, before_ms: f64) {
    SUMS.with(|sums| {
        let own_ms = (cpu_ms - (sums.listed_ms.get() - before_ms)).max(0.0);
        sums.listed_ms.update(|ms| ms + own_ms);
        sums.report();
        tally::add(Counter::ListedCpuUs, (own_ms * 1e3) as u64);
    });
}

impl Sums {
    #[cold]
    fn report(&self) {
        let cpu_ms = now_ms(ClockId::ThreadCPUTime);
        let earlier_ms = self.reported_ms.replace(Some(cpu_ms));
        if earlier_ms.is_none() {
            // SAFETY: it only notes the callback, which touches nothing but atomics.
            unsafe { pg_sys::on_proc_exit(Some(exiting), 0.into()) }
        }
        tally::add(
            Counter::SessionCpuUs,
            ((cpu_ms - earlier_ms.unwrap_or(0.0)) * 1e3) as u64,
        );
        tally::add(Counter::QuickRuns, self.quick_runs.take());
    }
}

extern "C-unwind" fn exiting(_code: c_int, _argument: pg_sys::Datum) {
    SUMS.with(Sums::report);
}
