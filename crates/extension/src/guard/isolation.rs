//! Keeps serializable transactions on the stock plan.
//!
//! Their predicate locks cover what a plan reads, so another plan can make transactions fail that
//! never conflicted before. A cached plan does not come back to the planner, and no hook runs as a
//! transaction begins. But every way into that level sets one of two settings.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pgrx::pg_sys::{self, GucEnumAssignHook, config_enum};

use crate::planner::Plan;
use crate::server::session;
use crate::store::invalidation;

const SETTINGS: [&CStr; 2] = [c"transaction_isolation", c"default_transaction_isolation"];
/// No statement has this hash, as theirs are odd.
const CHANGED_PLANS: u32 = 2;

static PREVIOUS: [OnceLock<GucEnumAssignHook>; 2] = [const { OnceLock::new() }; 2];
static HAS_A_CHANGED_PLAN: AtomicBool = AtomicBool::new(false);

pub fn install() {
    let hooks: [GucEnumAssignHook; 2] = [Some(assign::<0>), Some(assign::<1>)];
    for ((name, previous), hook) in SETTINGS.into_iter().zip(&PREVIOUS).zip(hooks) {
        if let Some(record) = session::setting_record(name) {
            // SAFETY: both settings are enums, and a server process has one thread.
            let slot = unsafe { &mut (*record.cast::<config_enum>()).assign_hook };
            previous.get_or_init(|| std::mem::replace(slot, hook));
        }
    }
}

/// Makes a plan that is not stock's leave the plan cache before a serializable transaction.
pub fn keep_out(mut plan: Plan) -> Plan {
    HAS_A_CHANGED_PLAN.store(true, Relaxed);
    plan.depend_on(invalidation::CACHE, CHANGED_PLANS);
    plan
}

unsafe extern "C-unwind" fn assign<const AT: usize>(level: c_int, extra: *mut c_void) {
    // SAFETY: the callbacks only mark entries, and this frame has no destructor to jump over.
    unsafe {
        if level == pg_sys::XACT_SERIALIZABLE as c_int && HAS_A_CHANGED_PLAN.swap(false, Relaxed) {
            pg_sys::CallSyscacheCallbacks(invalidation::CACHE, CHANGED_PLANS);
        }
        if let Some(&Some(previous)) = PREVIOUS[AT].get() {
            previous(level, extra);
        }
    }
}
