//! Every `cvmtune.*` setting.

mod guard;
mod replan;
pub mod replay;
mod unchecked;

use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use cvmtune_model::statement::{Consent, LiveCosts};
use cvmtune_model::{DEFAULT_COST_UNIT_NS, Name, Parameter, Parameters, Source, Units};
use cvmtune_model::{Disabled, PlanConfig};
use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, PostgresGucEnum};

pub use self::guard::{max_verdicts, trial_limits};
use crate::server::{self, session};

#[derive(Clone, Copy, PartialEq, PostgresGucEnum)]
pub enum Mode {
    #[name = c"off"]
    Off,
    #[name = c"observe"]
    Observe,
    #[name = c"always"]
    Always,
    #[name = c"guarded"]
    Guarded,
    #[name = c"recommend"]
    Recommend,
}

const ABOVE_COST: usize = 0;
const ETA_DM: usize = 1;
const ETA_RMP: usize = 2;
const ALPHA_RMP: usize = 3;
const PENALTY_SCALE: usize = 4;

static SEGMENT: GucSetting<Option<CString>> =
    GucSetting::<Option<CString>>::new(Some(c"/run/cvmtune/parameters"));
static MAX_AGE_SECONDS: GucSetting<i32> = GucSetting::<i32>::new(24 * 60 * 60);
static ENABLED: GucSetting<bool> = GucSetting::<bool>::new(true);
static UNITS: GucSetting<bool> = GucSetting::<bool>::new(true);
static OBSERVE_ALL: GucSetting<bool> = GucSetting::<bool>::new(false);
static MODE: GucSetting<Mode> = GucSetting::<Mode>::new(Mode::Observe);
static CACHE_BUDGET_KIB: GucSetting<i32> = GucSetting::<i32>::new(-1);
static DISABLED: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(Some(c"none"));
static ABOVE_COST_SETTING: session::Watched = session::Watched::new();
static NUMBERS: [GucSetting<f64>; 5] = [
    GucSetting::<f64>::new(1000.0),
    GucSetting::<f64>::new(-1.0),
    GucSetting::<f64>::new(-1.0),
    GucSetting::<f64>::new(-1.0),
    GucSetting::<f64>::new(1.0),
];

pub fn define() {
    const LIVE: &std::ffi::CStr = c"-1 uses the daemon's live value.";
    let most = |name: Name| *name.range().end();
    replan::define_enabled([
        c"cvmtune.enabled",
        c"Lets cvmtune take part in planning.",
        c"Off overrides every cvmtune.mode, also for statements that are prepared already.",
    ]);
    replan::define_units([
        c"cvmtune.units",
        c"Makes the calibrated plan with the measured cost units.",
        c"Off keeps the server's own cost settings.",
    ]);
    replan::define_mode([
        c"cvmtune.mode",
        c"What cvmtune does with a statement.",
        c"observe lists the plans that would change, recommend tries plans in the background and runs those that are accepted, guarded accepts them by itself, and always runs the calibrated plan.",
    ]);
    replan::define_number::<ABOVE_COST>(
        [
            c"cvmtune.above_cost",
            c"A query whose stock cost is below this keeps its stock plan.",
            c"0 calibrates every query, and -1 none. guarded and recommend heed it only where it is set.",
        ],
        -1.0..=f64::MAX,
    );
    ABOVE_COST_SETTING.watch(c"cvmtune.above_cost");
    replan::define_number::<ETA_DM>(
        [
            c"cvmtune.eta_dm",
            c"The cost of moving a byte that does not fit the cache.",
            LIVE,
        ],
        -1.0..=most(Name::EtaDm),
    );
    replan::define_number::<ETA_RMP>(
        [
            c"cvmtune.eta_rmp",
            c"The cost of translating one random access.",
            LIVE,
        ],
        -1.0..=most(Name::EtaRmp),
    );
    replan::define_number::<ALPHA_RMP>(
        [
            c"cvmtune.alpha_rmp",
            c"What a cache miss adds to a memory access, as a multiple of a TLB miss's cost.",
            LIVE,
        ],
        -1.0..=most(Name::AlphaRmp),
    );
    replan::define_number::<PENALTY_SCALE>(
        [
            c"cvmtune.penalty_scale",
            c"Multiplies both penalties. The modes guarded and recommend ignore it.",
            c"With 0, only the measured cost units apply.",
        ],
        0.0..=1000.0,
    );
    replan::define_disabled([
        c"cvmtune.disable",
        c"Planner features that the calibrated plan avoids. The modes guarded and recommend ignore it.",
        c"A list such as 'nestloop, jit', with which cvmtune tune plans as the guard would.",
    ]);
    guard::define();
    replay::define();
    replan::define_cache_budget(
        [
            c"cvmtune.cache_budget",
            c"The CPU cache that one backend really gets.",
            LIVE,
        ],
        (most(Name::CacheBudgetBytes) / 1024.0) as i32,
    );
    GucRegistry::define_string_guc(
        c"cvmtune.segment",
        c"The file in which the cvmtune daemon publishes its parameters.",
        c"The same path as the daemon's --segment.",
        &SEGMENT,
        // This setting makes the server open a file, so an ordinary role may never set it. With
        // preloading the cluster shares one copy of the file, so no session may.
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
    GucRegistry::define_bool_guc(
        c"cvmtune.debug_observe_all",
        c"Observes without a pause between statements, for testing.",
        c"Under observe, each statement above cvmtune.above_cost is then planned twice.",
        &OBSERVE_ALL,
        GucContext::Suset,
        GucFlags::default(),
    );
    server::reserve_setting_prefix(c"cvmtune");
}

pub fn segment() -> PathBuf {
    OsString::from_vec(SEGMENT.get().unwrap_or_default().into_bytes()).into()
}

pub fn max_age() -> Duration {
    Duration::from_secs(MAX_AGE_SECONDS.get().unsigned_abs().into())
}

pub fn is_enabled() -> bool {
    unchecked::read(&ENABLED)
}

pub fn observes_all() -> bool {
    unchecked::read(&OBSERVE_ALL)
}

pub fn mode() -> Mode {
    if is_enabled() && above_cost().is_finite() {
        unchecked::read(&MODE)
    } else {
        Mode::Off
    }
}

/// Whose acceptance lets a winner run. It is `None` in the modes that run no winners.
pub fn consent() -> Option<Consent> {
    match mode() {
        Mode::Guarded => Some(Consent::Guard),
        Mode::Recommend => Some(Consent::Dba),
        _ => None,
    }
}

/// The guard chooses by time, as the slowest plans have costs that are far too low. But it heeds a
/// threshold that someone has set.
pub fn is_guarded_at(stock_cost: f64) -> bool {
    !ABOVE_COST_SETTING.is_set() || stock_cost >= above_cost()
}

pub fn above_cost() -> f64 {
    unless_negative(unchecked::read(&NUMBERS[ABOVE_COST])).unwrap_or(f64::INFINITY)
}

/// Applies this session's overrides to the daemon's parameters.
pub fn with_overrides(published: Option<(Parameters, Units)>) -> Option<(Parameters, Units)> {
    let (live, units) = published.unzip();
    let choose = |name: Name, setting: f64| {
        let set = unless_negative(setting).map(|value| value.max(*name.range().start()));
        set.map(|value| Parameter::new(value, Source::Setting))
            .or(live.map(|live| live[name]))
    };
    let parameters = Parameters {
        cache_budget_bytes: choose(
            Name::CacheBudgetBytes,
            f64::from(CACHE_BUDGET_KIB.get()) * 1024.0,
        )?,
        eta_dm: choose(Name::EtaDm, NUMBERS[ETA_DM].get())?,
        eta_rmp: choose(Name::EtaRmp, NUMBERS[ETA_RMP].get())?,
        alpha_rmp: choose(Name::AlphaRmp, NUMBERS[ALPHA_RMP].get())?,
        cost_unit_ns: live.map_or(
            Parameter::new(DEFAULT_COST_UNIT_NS, Source::Default),
            |live| live.cost_unit_ns,
        ),
    };
    Some((
        parameters,
        units.filter(|_| UNITS.get()).unwrap_or_default(),
    ))
}

/// The configuration of the calibrated plan, under `observe` and `always`.
pub fn config(live_costs: &LiveCosts) -> PlanConfig {
    let scale = NUMBERS[PENALTY_SCALE].get();
    let prices = (scale > 0.0).then(|| live_costs.prices.scaled(scale));
    PlanConfig {
        prices,
        units: prices.map_or(live_costs.units, |prices| {
            prices.units_beside(live_costs.units)
        }),
        disabled: (DISABLED.get())
            .and_then(|list| Disabled::parse(list.to_str().ok()?))
            .unwrap_or_default(),
        ..PlanConfig::default()
    }
}

fn unless_negative(value: f64) -> Option<f64> {
    (value >= 0.0).then_some(value)
}
