//! Reads the settings that a session has made its own, and makes them in another.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::rc::Rc;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use cvmtune_model::statement::SessionSetting;
use pgrx::pg_sys::{self, GucAction, GucContext, GucSource, config_generic};

use crate::scoped::{Scoped, Slot};

/// These say who runs a statement and in what transaction, which a replay decides for itself.
const NOT_CARRIED: [&[u8]; 8] = [
    b"role",
    b"session_authorization",
    b"transaction_",
    b"default_transaction_",
    b"seed",
    b"client_encoding",
    b"application_name",
    b"cvmtune.mode",
];

thread_local! {
    static SLOT: Slot<Grant> = const { Slot::new(None) };
}
static GRANT: Scoped<Grant> = Scoped::new(&SLOT);

/// The session's `work_mem`, and the one that a running winner has in its place.
struct Grant {
    own_kib: u32,
    raised_kib: u32,
}

/// The record of every setting, also of a custom one such as `app.tenant`.
pub(super) fn setting_records() -> Vec<*mut config_generic> {
    // SAFETY: the server gives an array of this many records.
    unsafe {
        #[cfg(feature = "pg15")]
        let (all, count) = (pg_sys::get_guc_variables(), pg_sys::GetNumConfigOptions());
        #[cfg(not(feature = "pg15"))]
        let (all, count) = {
            let mut count = 0;
            (pg_sys::get_guc_variables(&mut count), count)
        };
        (0..count as usize).map(|at| *all.add(at)).collect()
    }
}

pub fn setting_record(name: &CStr) -> Option<*mut config_generic> {
    // SAFETY: each record is live and has a name.
    let is_it = |record: &*mut config_generic| unsafe { CStr::from_ptr((**record).name) } == name;
    setting_records().into_iter().find(is_it)
}

/// Tells whether one setting has been set at all, even to its default.
pub struct Watched(AtomicPtr<config_generic>);

impl Watched {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    /// The setting must have been defined. Its record then stays where it is.
    pub fn watch(&self, name: &CStr) {
        if let Some(record) = setting_record(name) {
            self.0.store(record, Relaxed);
        }
    }

    pub fn is_set(&self) -> bool {
        // SAFETY: null, or a live record.
        let record = unsafe { self.0.load(Relaxed).as_ref() };
        record.is_some_and(|record| record.source != GucSource::PGC_S_DEFAULT)
    }
}

pub fn work_mem_kib() -> u32 {
    // SAFETY: a plain global.
    unsafe { pg_sys::work_mem }.unsigned_abs()
}

/// Runs `work` with at least this `work_mem`, which parallel workers inherit. After an error, the
/// end of the subtransaction or transaction restores it.
pub fn with_work_mem<T, E>(kib: Option<u32>, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    let Some(kib) = kib.filter(|&kib| kib > work_mem_kib()) else {
        return work();
    };
    let _grant = GRANT.set(Some(Rc::new(Grant {
        own_kib: own_work_mem_kib().unwrap_or_else(work_mem_kib),
        raised_kib: kib,
    })));
    at_work_mem(kib, work)
}

/// Every statement calls this unguarded, so it must neither panic nor raise an error.
pub fn is_work_mem_raised() -> bool {
    GRANT.is_set() && own_work_mem_kib().is_some()
}

/// Runs `work` without a running winner's grant. A plan that is made for one of the winner's
/// functions stays cached, and later runs without that memory.
pub fn with_own_work_mem<T, E>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    match own_work_mem_kib() {
        Some(kib) => at_work_mem(kib, work),
        None => work(),
    }
}

/// Returns `None` without a grant, or where a function has set a value of its own since.
fn own_work_mem_kib() -> Option<u32> {
    let grant = GRANT.get()?;
    (grant.raised_kib == work_mem_kib()).then_some(grant.own_kib)
}

fn at_work_mem<T, E>(kib: u32, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    // SAFETY: the steps by which a function's SET clause is applied and taken back.
    let level = unsafe { pg_sys::NewGUCNestLevel() };
    set(
        c"work_mem",
        &CString::new(kib.to_string()).unwrap_or_default(),
        GucContext::PGC_USERSET,
        GucAction::GUC_ACTION_SAVE,
    );
    // SAFETY: as above.
    work().inspect(|_| unsafe { pg_sys::AtEOXact_GUC(true, level) })
}

/// The settings that do not come from the server's configuration.
pub fn own_settings() -> Vec<SessionSetting> {
    // SAFETY: each record is live and has a name. The value is null, or a string that is copied.
    let read = |record: *mut config_generic| unsafe {
        let (record, name) = (&*record, CStr::from_ptr((*record).name));
        let is_own = record.source > GucSource::PGC_S_ARGV
            && record.source != GucSource::PGC_S_OVERRIDE
            && record.context >= GucContext::PGC_SUSET;
        let is_left_out = |it: &&[u8]| match it.ends_with(b"_") {
            true => name.to_bytes().starts_with(it),
            false => name.to_bytes() == *it,
        };
        if !is_own || NOT_CARRIED.iter().any(is_left_out) {
            return None;
        }
        let value = pg_sys::GetConfigOption(record.name, true, false).as_ref()?;
        Some(SessionSetting {
            name: name.into(),
            value: CStr::from_ptr(value).into(),
            context: record.scontext,
        })
    };
    setting_records().into_iter().filter_map(read).collect()
}

/// Sets it until the transaction ends, with no more rights than it was first set with.
pub fn restore_locally(setting: &SessionSetting) {
    set(
        &setting.name,
        &setting.value,
        setting.context,
        GucAction::GUC_ACTION_LOCAL,
    );
}

/// Sets it until the transaction ends, whatever the role's rights.
pub fn impose_locally(name: &CStr, value: &CStr) {
    set(
        name,
        value,
        GucContext::PGC_SUSET,
        GucAction::GUC_ACTION_LOCAL,
    );
}

/// Sets it for the life of the process, whatever the role's rights.
pub fn impose(name: &CStr, value: &CStr) {
    set(
        name,
        value,
        GucContext::PGC_SUSET,
        GucAction::GUC_ACTION_SET,
    );
}

/// Runs `work` while only the system's own names are visible, so that each other name is qualified.
/// After an error, the end of the subtransaction or transaction restores the path.
pub fn with_qualified_names<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the steps by which a function's SET clause is applied and taken back.
    unsafe {
        let level = pg_sys::NewGUCNestLevel();
        set(
            c"search_path",
            c"pg_catalog, pg_temp",
            GucContext::PGC_USERSET,
            GucAction::GUC_ACTION_SAVE,
        );
        let done = work();
        pg_sys::AtEOXact_GUC(true, level);
        done
    }
}

fn set(name: &CStr, value: &CStr, context: GucContext::Type, action: GucAction::Type) {
    let (name, value, source) = (name.as_ptr(), value.as_ptr(), GucSource::PGC_S_SESSION);
    // SAFETY: the server copies both strings, and raises an error for a bad one.
    unsafe { pg_sys::set_config_option(name, value, context, source, action, true, 0, false) };
}
