//! Settings whose change must reach statements that are prepared already. A cached plan never
//! comes back to the planner, so the cache is emptied.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};

use pgrx::guc::GucEnum;
use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, pg_guard, pg_sys};

use super::{CACHE_BUDGET_KIB, ENABLED, MODE, Mode, NUMBERS, UNITS};

/// A setting's name, summary and details.
pub type Texts = [&'static CStr; 3];

pub fn define_enabled([name, summary, details]: Texts) {
    // SAFETY: the hook is guarded, and cannot fail.
    unsafe {
        GucRegistry::define_bool_guc_with_hooks(
            name,
            summary,
            details,
            &ENABLED,
            GucContext::Sighup,
            GucFlags::default(),
            None,
            Some(assign_enabled),
            None,
        )
    }
}

pub fn define_units([name, summary, details]: Texts) {
    // SAFETY: as above.
    unsafe {
        GucRegistry::define_bool_guc_with_hooks(
            name,
            summary,
            details,
            &UNITS,
            GucContext::Userset,
            GucFlags::default(),
            None,
            Some(assign_units),
            None,
        )
    }
}

pub fn define_mode([name, summary, details]: Texts) {
    // SAFETY: as above.
    unsafe {
        GucRegistry::define_enum_guc_with_hooks(
            name,
            summary,
            details,
            &MODE,
            GucContext::Userset,
            GucFlags::default(),
            None,
            Some(assign_mode),
            None,
        )
    }
}

pub fn define_cache_budget([name, summary, details]: Texts, most_kib: i32) {
    // SAFETY: as above.
    unsafe {
        GucRegistry::define_int_guc_with_hooks(
            name,
            summary,
            details,
            &CACHE_BUDGET_KIB,
            -1,
            most_kib,
            GucContext::Userset,
            GucFlags::UNIT_KB,
            None,
            Some(assign_cache_budget),
            None,
        )
    }
}

/// The hook is not told which setting it serves, so each place in `NUMBERS` gets its own.
pub fn define_number<const AT: usize>([name, summary, details]: Texts, most: f64) {
    unsafe extern "C-unwind" fn assign<const AT: usize>(new: f64, _extra: *mut c_void) {
        price_is_assigned(&NUMBERS[AT], new);
    }
    GucRegistry::define_float_guc_with_hooks(
        name,
        summary,
        details,
        &NUMBERS[AT],
        -1.0,
        most,
        GucContext::Userset,
        GucFlags::default(),
        None,
        Some(assign::<AT>),
        None,
    );
}

#[pg_guard]
unsafe extern "C-unwind" fn assign_enabled(new: bool, _extra: *mut c_void) {
    replan_if(new != ENABLED.get());
}

#[pg_guard]
unsafe extern "C-unwind" fn assign_mode(new: c_int, _extra: *mut c_void) {
    replan_if((new == Mode::Always.to_ordinal()) != (MODE.get() == Mode::Always));
}

#[pg_guard]
unsafe extern "C-unwind" fn assign_cache_budget(new: c_int, _extra: *mut c_void) {
    replan_if(new != CACHE_BUDGET_KIB.get() && MODE.get() == Mode::Always);
}

#[pg_guard]
unsafe extern "C-unwind" fn assign_units(new: bool, _extra: *mut c_void) {
    replan_if(new != UNITS.get() && MODE.get() == Mode::Always);
}

fn price_is_assigned(setting: &GucSetting<f64>, new: f64) {
    replan_if(new != setting.get() && MODE.get() == Mode::Always);
}

fn replan_if(is_needed: bool) {
    if is_needed {
        // SAFETY: it only marks plans, raises no error, and is meant to run outside a transaction too.
        unsafe { pg_sys::ResetPlanCache() }
    }
}
