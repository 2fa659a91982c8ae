//! What the hooks on `ExecutorRun` have in common.

#![allow(unsafe_code)]

use pgrx::pg_sys::{self, PlannedStmt, QueryDesc, ScanDirection};

/// `SELECT INTO` and some drivers ask for one row, or for two to be sure that there is one.
pub const MOST_FIRST_ROWS: u64 = 2;

#[cfg(not(feature = "pg18"))]
pub type RunHook = unsafe extern "C-unwind" fn(*mut QueryDesc, ScanDirection::Type, u64, bool);
#[cfg(feature = "pg18")]
pub type RunHook = unsafe extern "C-unwind" fn(*mut QueryDesc, ScanDirection::Type, u64);

// This is declared here because pgrx's declaration would catch its errors.
unsafe extern "C-unwind" {
    pub fn standard_ExecutorRun(
        query: *mut QueryDesc,
        direction: ScanDirection::Type,
        count: u64,
        #[cfg(not(feature = "pg18"))] is_once: bool,
    );
}

/// Whether the statement writes or locks rows.
pub fn writes(plan: &PlannedStmt) -> bool {
    plan.commandType != pg_sys::CmdType::CMD_SELECT
        || plan.hasModifyingCTE
        || !plan.rowMarks.is_null()
}
