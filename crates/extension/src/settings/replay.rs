//! The settings of the trials in the background.

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

use super::{replan, unchecked};
use crate::server;

static MAX_STATEMENTS: GucSetting<i32> = GucSetting::<i32>::new(5000);
static SAMPLE_MIN_TIME_MS: GucSetting<i32> = GucSetting::<i32>::new(5);
static CPU_SHARE: GucSetting<f64> = GucSetting::<f64>::new(-1.0);
static NICE: GucSetting<i32> = GucSetting::<i32>::new(10);
pub(super) static MAX_WORK_MEM_KIB: GucSetting<i32> = GucSetting::<i32>::new(0);
static MEMORY_LIMIT_KIB: GucSetting<i32> = GucSetting::<i32>::new(-1);
static TEMP_FILE_LIMIT_KIB: GucSetting<i32> = GucSetting::<i32>::new(1 << 20);

pub(super) fn define() {
    // The server refuses a postmaster setting from a library that is not preloaded.
    if server::is_preloading() {
        GucRegistry::define_int_guc(
            c"cvmtune.max_statements",
            c"How many statements the guard can track.",
            c"Each takes about 3kB of shared memory.",
            &MAX_STATEMENTS,
            32,
            50_000,
            GucContext::Postmaster,
            GucFlags::default(),
        );
    }
    GucRegistry::define_int_guc(
        c"cvmtune.sample_min_time",
        c"A statement whose runs take less on average is not sampled.",
        c"",
        &SAMPLE_MIN_TIME_MS,
        1,
        i32::MAX,
        GucContext::Suset,
        GucFlags::UNIT_MS,
    );
    replan::define_max_work_mem([
        c"cvmtune.max_work_mem",
        c"The work_mem that a plan may get, if that makes it faster.",
        c"Each sort and hash of each session that runs such a plan can take this much. 0 grants none.",
    ]);
    GucRegistry::define_float_guc(
        c"cvmtune.replay_cpu_share",
        c"The share of one core that replays may take.",
        c"-1 allows a twentieth of the machine's cores, from a tenth of one core up to a whole one.",
        &CPU_SHARE,
        -1.0,
        1.0,
        GucContext::Sighup,
        GucFlags::default(),
    );
    GucRegistry::define_int_guc(
        c"cvmtune.replay_nice",
        c"The nice value of a replay's processes.",
        c"On a busy machine, a higher value makes a replay slow to release its locks.",
        &NICE,
        0,
        19,
        GucContext::Sighup,
        GucFlags::default(),
    );
    GucRegistry::define_int_guc(
        c"cvmtune.replay_memory_limit",
        c"The most memory that a replay's processes may have together.",
        c"-1 allows a twentieth of the memory that is available as each run starts.",
        &MEMORY_LIMIT_KIB,
        -1,
        i32::MAX,
        GucContext::Sighup,
        GucFlags::UNIT_KB,
    );
    GucRegistry::define_int_guc(
        c"cvmtune.replay_temp_file_limit",
        c"The most temporary files that a replay's process may have.",
        c"A lower temp_file_limit applies too.",
        &TEMP_FILE_LIMIT_KIB,
        0,
        i32::MAX,
        GucContext::Sighup,
        GucFlags::UNIT_KB,
    );
}

pub fn max_statements() -> usize {
    MAX_STATEMENTS.get() as usize
}

pub fn sample_min_ms() -> f64 {
    unchecked::read(&SAMPLE_MIN_TIME_MS).into()
}

pub fn max_work_mem_kib() -> Option<u32> {
    Some(unchecked::read(&MAX_WORK_MEM_KIB).unsigned_abs()).filter(|&kib| kib > 0)
}

pub fn cpu_share() -> f64 {
    match CPU_SHARE.get() {
        ..0.0 => (server::stopwatch::cores() / 20.0).clamp(0.1, 1.0),
        share => share.max(0.001),
    }
}

pub fn nice() -> i32 {
    unchecked::read(&NICE)
}

pub fn memory_limit_bytes() -> Option<u64> {
    Some(u64::try_from(MEMORY_LIMIT_KIB.get()).ok()? << 10)
}

pub fn temp_file_limit_kib() -> i32 {
    TEMP_FILE_LIMIT_KIB.get()
}
