//! The guard's settings.

use std::time::Duration;

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

use super::unchecked;
use crate::server;

pub struct TrialLimits {
    pub is_stopped: bool,
    pub max_time: Duration,
    pub delay: Duration,
    pub reopen_after: Duration,
}

static MAX_VERDICTS: GucSetting<i32> = GucSetting::<i32>::new(6144);
static MAX_TRIALS: GucSetting<i32> = GucSetting::<i32>::new(2);
static TRIAL_MAX_TIME_MS: GucSetting<i32> = GucSetting::<i32>::new(30_000);
static TRIAL_DELAY_SECONDS: GucSetting<i32> = GucSetting::<i32>::new(10 * 60);
static REOPEN_AFTER_SECONDS: GucSetting<i32> = GucSetting::<i32>::new(24 * 60 * 60);

pub(super) fn define() {
    // The server refuses a postmaster setting from a library that is not preloaded.
    if server::is_preloading() {
        GucRegistry::define_int_guc(
            c"cvmtune.max_verdicts",
            c"How many verdicts the guard can keep.",
            c"Each takes about 1kB of shared memory.",
            &MAX_VERDICTS,
            32,
            65_536,
            GucContext::Postmaster,
            GucFlags::default(),
        );
    }
    GucRegistry::define_int_guc(
        c"cvmtune.max_trials",
        c"0 stops all trials, and keeps the verdicts.",
        c"Any other value lets one replay run at a time.",
        &MAX_TRIALS,
        0,
        64,
        GucContext::Sighup,
        GucFlags::default(),
    );
    let times = [
        (
            c"cvmtune.trial_max_time",
            c"A replay is cut off at this time.",
            &TRIAL_MAX_TIME_MS,
            GucFlags::UNIT_MS,
        ),
        (
            c"cvmtune.trial_delay",
            c"How long trials wait after a start or a promotion.",
            &TRIAL_DELAY_SECONDS,
            GucFlags::UNIT_S,
        ),
        (
            c"cvmtune.reopen_after",
            c"How long a statement is left alone after it could not be replayed, or its winner failed.",
            &REOPEN_AFTER_SECONDS,
            GucFlags::UNIT_S,
        ),
    ];
    for (name, summary, setting, unit) in times {
        GucRegistry::define_int_guc(
            name,
            summary,
            c"",
            setting,
            0,
            i32::MAX,
            GucContext::Suset,
            unit,
        );
    }
}

pub fn max_verdicts() -> usize {
    MAX_VERDICTS.get() as usize
}

pub fn trial_limits() -> TrialLimits {
    let count = |setting: &GucSetting<i32>| u64::from(unchecked::read(setting).unsigned_abs());
    TrialLimits {
        is_stopped: count(&MAX_TRIALS) == 0,
        max_time: Duration::from_millis(count(&TRIAL_MAX_TIME_MS)),
        delay: Duration::from_secs(count(&TRIAL_DELAY_SECONDS)),
        reopen_after: Duration::from_secs(count(&REOPEN_AFTER_SECONDS)),
    }
}
