//! What the sampler and the replays both know about the executor.

use pgrx::pg_sys::{self, PlannedStmt};

/// `SELECT INTO` and some drivers ask for one row, or for two to be sure that there is one.
pub const MOST_FIRST_ROWS: u64 = 2;

/// Whether the statement writes or locks rows.
pub fn writes(plan: &PlannedStmt) -> bool {
    plan.commandType != pg_sys::CmdType::CMD_SELECT
        || plan.hasModifyingCTE
        || !plan.rowMarks.is_null()
}
