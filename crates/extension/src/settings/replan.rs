//! Settings whose change must reach statements that are prepared already. A cached plan never
//! comes back to the planner, so the cache is emptied.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::RangeInclusive;

use cvmtune_model::Disabled;
use pgrx::guc::GucEnum;
use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, pg_guard, pg_sys};

use super::replay::MAX_WORK_MEM_KIB;
use super::{CACHE_BUDGET_KIB, DISABLED, ENABLED, MODE, Mode, NUMBERS, UNITS};

/// A setting's name, summary and details.
type Texts = [&'static CStr; 3];

pub fn define_enabled(texts: Texts) {
    define_bool(texts, &ENABLED, GucContext::Sighup, assign_enabled);
}

pub fn define_units(texts: Texts) {
    define_bool(texts, &UNITS, GucContext::Userset, assign_units);
}

fn define_bool(
    [name, summary, details]: Texts,
    setting: &'static GucSetting<bool>,
    context: GucContext,
    assign: unsafe extern "C-unwind" fn(bool, *mut c_void),
) {
    // SAFETY: the hook is guarded, and cannot fail.
    unsafe {
        GucRegistry::define_bool_guc_with_hooks(
            name,
            summary,
            details,
            setting,
            context,
            GucFlags::default(),
            None,
            Some(assign),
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

pub fn define_disabled([name, summary, details]: Texts) {
    // SAFETY: the hooks are guarded, and raise no error of their own.
    unsafe {
        GucRegistry::define_string_guc_with_hooks(
            name,
            summary,
            details,
            &DISABLED,
            GucContext::Userset,
            GucFlags::default(),
            Some(check_disabled),
            Some(assign_disabled),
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

pub fn define_max_work_mem([name, summary, details]: Texts) {
    // SAFETY: as above.
    unsafe {
        GucRegistry::define_int_guc_with_hooks(
            name,
            summary,
            details,
            &MAX_WORK_MEM_KIB,
            0,
            i32::MAX,
            GucContext::Suset,
            GucFlags::UNIT_KB,
            None,
            Some(assign_max_work_mem),
            None,
        )
    }
}

/// An assign hook is not told its setting, so each index of `NUMBERS` gets a hook of its own.
pub fn define_number<const AT: usize>([name, summary, details]: Texts, range: RangeInclusive<f64>) {
    unsafe extern "C-unwind" fn assign<const AT: usize>(new: f64, _extra: *mut c_void) {
        replan_if(new != NUMBERS[AT].get() && changes_plans());
    }
    GucRegistry::define_float_guc_with_hooks(
        name,
        summary,
        details,
        &NUMBERS[AT],
        *range.start(),
        *range.end(),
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
    let will_change_plans = [Mode::Always, Mode::Guarded, Mode::Recommend]
        .iter()
        .any(|mode| new == mode.to_ordinal());
    replan_if(new != MODE.get().to_ordinal() && (will_change_plans || changes_plans()));
}

#[pg_guard]
unsafe extern "C-unwind" fn assign_cache_budget(new: c_int, _extra: *mut c_void) {
    replan_if(new != CACHE_BUDGET_KIB.get() && changes_plans());
}

#[pg_guard]
unsafe extern "C-unwind" fn assign_max_work_mem(new: c_int, _extra: *mut c_void) {
    replan_if(new != MAX_WORK_MEM_KIB.get() && changes_plans());
}

#[pg_guard]
unsafe extern "C-unwind" fn assign_units(new: bool, _extra: *mut c_void) {
    replan_if(new != UNITS.get() && changes_plans());
}

#[pg_guard]
unsafe extern "C-unwind" fn check_disabled(
    new: *mut *mut c_char,
    _extra: *mut *mut c_void,
    _source: pg_sys::GucSource::Type,
) -> bool {
    const HINT: &CStr = c"List any of nestloop, hashjoin, mergejoin, seqscan, indexscan, bitmapscan, sort, hashagg, material, memoize, workers, jit, subplan_reruns and collapse_limits.";
    // SAFETY: the value is a string, as the default is not null. The server only reads the hint.
    unsafe {
        pg_sys::GUC_check_errhint_string = HINT.as_ptr().cast_mut();
        CStr::from_ptr(*new)
            .to_str()
            .ok()
            .and_then(Disabled::parse)
            .is_some()
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn assign_disabled(_new: *const c_char, _extra: *mut c_void) {
    replan_if(MODE.get() == Mode::Always);
}

fn changes_plans() -> bool {
    matches!(MODE.get(), Mode::Always | Mode::Guarded | Mode::Recommend)
}

fn replan_if(is_needed: bool) {
    if is_needed {
        // SAFETY: it only marks plans, raises no error, and is meant to run outside a transaction too.
        unsafe { pg_sys::ResetPlanCache() }
        crate::server::plan_cache::reconsider_generic_plans();
    }
}
