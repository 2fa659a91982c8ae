//! What the sampler and the replays both know about the executor.

use cvmtune_model::statement::Unseen;
use pgrx::pg_sys::{self, PlannedStmt};

/// `SELECT INTO` and some drivers ask for one row, or for two to be sure that there is one.
pub const MOST_FIRST_ROWS: u64 = 2;

/// A limit that no result reaches. Unlike 0, it leaves the workers out as any limit does.
pub const ALL_IN_BATCHES: u64 = u64::MAX - 1;

/// Whether the statement writes or locks rows.
pub fn writes(plan: &PlannedStmt) -> bool {
    plan.commandType != pg_sys::CmdType::CMD_SELECT
        || plan.hasModifyingCTE
        || !plan.rowMarks.is_null()
}

/// The time in which this process has compiled the plan, since the executor began to run it.
///
/// # Safety
/// `query` has been started and not ended.
#[allow(unsafe_code)]
pub unsafe fn jit_ms(query: &pg_sys::QueryDesc) -> f64 {
    // SAFETY: the caller's promise, and the context is null without JIT.
    let Some(pg_sys::JitContext { instr, .. }) = (unsafe { (*query.estate).es_jit.as_ref() })
    else {
        return 0.0;
    };
    #[cfg(feature = "pg15")]
    let ms = |time: pg_sys::instr_time| time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6;
    #[cfg(not(feature = "pg15"))]
    let ms = |time: pg_sys::instr_time| time.ticks as f64 / 1e6;
    ms(instr.inlining_counter) + ms(instr.optimization_counter) + ms(instr.emission_counter)
}

/// # Safety
/// As for [`jit_ms`].
#[allow(unsafe_code)]
pub unsafe fn unseen(query: &pg_sys::QueryDesc) -> Unseen {
    // SAFETY: the caller's promise. A snapshot has this many ids in each array.
    unsafe {
        let Some(snapshot) = query.snapshot.as_ref() else {
            return Unseen::default();
        };
        let top = (0..snapshot.xcnt as usize).map(|at| *snapshot.xip.add(at));
        let below = (0..snapshot.subxcnt as usize).map(|at| *snapshot.subxip.add(at));
        match snapshot.suboverflowed {
            true => Unseen::new(snapshot.xmin.into(), Vec::new()),
            false => Unseen::new(
                snapshot.xmax.into(),
                top.chain(below).map(u32::from).collect(),
            ),
        }
    }
}
