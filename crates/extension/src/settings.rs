//! Every `cvmtune.*` setting.

use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

use crate::server;

static SEGMENT: GucSetting<Option<CString>> =
    GucSetting::<Option<CString>>::new(Some(c"/run/cvmtune/parameters"));
static MAX_AGE_SECONDS: GucSetting<i32> = GucSetting::<i32>::new(24 * 60 * 60);

pub fn define() {
    GucRegistry::define_string_guc(
        c"cvmtune.segment",
        c"The file in which the cvmtune daemon publishes its parameters.",
        c"The same path as the daemon's --segment.",
        &SEGMENT,
        // It makes the server open a file, so it is never an ordinary role's to set. With
        // preloading the cluster shares one copy, so it is not a session's either.
        if server::is_preloading() {
            GucContext::Sighup
        } else {
            GucContext::Suset
        },
        GucFlags::SUPERUSER_ONLY,
    );
    GucRegistry::define_int_guc(
        c"cvmtune.max_age",
        c"How long the last valid parameters are held after the daemon's last heartbeat.",
        c"0 uses parameters only while they are live.",
        &MAX_AGE_SECONDS,
        0,
        i32::MAX,
        GucContext::Suset,
        GucFlags::UNIT_S,
    );
    server::reserve_setting_prefix(c"cvmtune");
}

pub fn segment() -> PathBuf {
    OsString::from_vec(SEGMENT.get().unwrap_or_default().into_bytes()).into()
}

pub fn max_age() -> Duration {
    Duration::from_secs(MAX_AGE_SECONDS.get().unsigned_abs().into())
}
