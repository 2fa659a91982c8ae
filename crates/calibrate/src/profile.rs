//! The machine profile: the versioned record that `calibrate` prints and the daemon stores.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cvmtune_model::cost::Curve;
use cvmtune_model::{DEFAULT_COST_UNIT_NS, Name, Parameter, Parameters, Source};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::counter_factor::CounterState;
use super::level::{Adjustment, Level};
use super::{FitLevel, parameter_intervals, steady};
use cvmtune_probe::{Interval, Overhead, Sweep, Uncertainty};
use cvmtune_telemetry::platform::Hardware;

const VERSION: u64 = 1;
const SWEEPS_IN_MEDIAN: usize = 5;
pub(super) const DEFAULT_UNIT: Parameter = Parameter::new(DEFAULT_COST_UNIT_NS, Source::Default);

const METHODS: [(&str, &str); 15] = [
    (
        "cache_budget_bytes",
        "the knee of a random pointer chase, at most one reported L3",
    ),
    (
        "cache_latency_ns",
        "the chase's last plateau before the knee",
    ),
    ("dram_latency_ns", "the chase at its largest sizes"),
    (
        "translation_ns",
        "the larger of small against huge pages, and many pages against few",
    ),
    (
        "bandwidth_bytes_per_second",
        "one thread reading memory in order",
    ),
    ("copy_bytes_per_second", "one thread copying memory"),
    ("host_trap_ns", "a CPUID instruction that the host answers"),
    (
        "wakeup_ns",
        "a byte sent to a thread that sleeps on another vCPU",
    ),
    (
        "awake_wakeup_ns",
        "the same to a thread that polls, so that its vCPU never halts",
    ),
    ("first_touch_ns", "the first write to a small page"),
    ("clock_read_ns", "one call of clock_gettime"),
    ("eta_dm", "ns to stream a byte / cost_unit_ns"),
    ("eta_rmp", "translation_ns / cost_unit_ns"),
    (
        "alpha_rmp",
        "(dram_latency_ns - cache_latency_ns - translation_in_curve_ns) / translation_ns",
    ),
    ("cost_unit_ns", "a typical time a tuple / cpu_tuple_cost"),
];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub version: u64,
    pub measured_at: Timestamp,
    /// Whether the sweep ran under CPU pressure. If so, the next sweep replaces it.
    #[serde(default)]
    pub provisional: bool,
    pub hardware: Hardware,
    pub l3_reported_bytes: Option<u64>,
    /// The median of `recent_levels`, or an earlier one that is still within their interval.
    #[serde(flatten)]
    pub level: Level,
    pub eta_dm: f64,
    pub eta_rmp: f64,
    pub alpha_rmp: f64,
    pub cost_unit_ns: f64,
    /// The interval of each of the parameters. A profile by an earlier release has none.
    #[serde(default)]
    pub parameter_intervals: BTreeMap<String, Uncertainty>,
    /// For each value above, whether it was measured, held to a limit or assumed.
    pub sources: BTreeMap<String, Source>,
    /// For each value above, how it is found.
    pub methods: BTreeMap<String, String>,
    /// The levels of the latest sweeps, oldest first.
    pub recent_levels: Vec<Level>,
    /// These three are the default cluster's [`References`].
    pub counters: Option<CounterState>,
    pub fit_level: Option<FitLevel>,
    /// While the cache budget is tuned or set, the budget that was published before.
    pub overridden_budget_bytes: Option<f64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub clusters: BTreeMap<String, References>,
    /// The latest sweep.
    pub sweep: Sweep,
}

/// What one cluster's parameters are relative to. It is stored, so that a restart does not move them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct References {
    counters: Option<CounterState>,
    fit_level: Option<FitLevel>,
    overridden_budget_bytes: Option<f64>,
}

impl Profile {
    /// The largest profile file that is read.
    pub const LIMIT_BYTES: u64 = 1 << 20;

    /// The profile after `sweep`, carrying on the history of `previous` from the same hardware.
    pub fn new(
        sweep: Sweep,
        hardware: Hardware,
        l3_reported_bytes: Option<u64>,
        measured_at: Timestamp,
        previous: Option<&Self>,
    ) -> Result<Self> {
        let previous =
            previous.filter(|previous| previous.hardware.difference(&hardware).is_none());
        let latest = Level::of_sweep(&sweep, l3_reported_bytes)
            .context("the sweep's timings are not physical; check the guest's clock source")?;
        let history = previous.filter(|previous| !previous.provisional);
        let mut recent_levels = history.map_or(Vec::new(), |it| it.recent_levels.clone());
        recent_levels.push(latest);
        recent_levels.drain(..recent_levels.len().saturating_sub(SWEEPS_IN_MEDIAN));
        let before = history.map(Self::unclamped_level);
        let level = steady::level(&recent_levels, before).unwrap_or(latest);

        let parameters = level.parameters(DEFAULT_UNIT, Adjustment::NONE);
        let source = |name: &str| {
            let parameter = Name::ALL.into_iter().find(|known| known.as_str() == name);
            parameter.map_or(Source::Measured, |name| parameters[name].source)
        };
        let is_absent = |name: &str| {
            Overhead::ALL.into_iter().any(|overhead| {
                name.strip_suffix("_ns") == Some(overhead.as_str())
                    && level.overheads.ns(overhead).is_none()
            })
        };
        let mut profile = Self {
            version: VERSION,
            measured_at,
            provisional: false,
            hardware,
            l3_reported_bytes,
            level: Level {
                cache_budget_bytes: parameters.cache_budget_bytes.value as u64,
                ..level
            },
            eta_dm: parameters.eta_dm.value,
            eta_rmp: parameters.eta_rmp.value,
            alpha_rmp: parameters.alpha_rmp.value,
            cost_unit_ns: parameters.cost_unit_ns.value,
            sources: (METHODS.into_iter())
                .filter(|(name, _)| !is_absent(name))
                .map(|(name, _)| (name.to_owned(), source(name)))
                .collect(),
            methods: METHODS
                .map(|(name, method)| (name.to_owned(), method.to_owned()))
                .into(),
            recent_levels,
            counters: previous.and_then(|previous| previous.counters),
            fit_level: previous.and_then(|previous| previous.fit_level),
            overridden_budget_bytes: previous.and_then(|it| it.overridden_budget_bytes),
            clusters: previous.map(|it| it.clusters.clone()).unwrap_or_default(),
            sweep,
            parameter_intervals: BTreeMap::new(),
        };
        profile.parameter_intervals = parameter_intervals(Some(&profile), &parameters);
        Ok(profile)
    }

    pub fn parse(json: &str) -> Result<Self> {
        const FIX: &str = "`cvmtune calibrate --json` writes one";
        let value: serde_json::Value =
            serde_json::from_str(json).with_context(|| format!("it is not a profile ({FIX})"))?;
        match value.get("version").and_then(serde_json::Value::as_u64) {
            Some(VERSION) => {}
            Some(other) => bail!(
                "it is a version {other} profile and this cvmtune reads version {VERSION}; upgrade cvmtune"
            ),
            None => bail!("it has no version, so it is not a profile ({FIX})"),
        }
        let profile: Self = serde_json::from_value(value)
            .with_context(|| format!("the profile is incomplete ({FIX})"))?;
        ensure!(
            profile.level.is_physical()
                && profile.recent_levels.iter().all(Level::is_physical)
                && (profile
                    .clusters
                    .values()
                    .map(|it| it.counters)
                    .chain([profile.counters]))
                .flatten()
                .all(|state| state.is_physical()),
            "the profile holds a measurement that is zero or negative ({FIX})"
        );
        for (name, value) in [
            (Name::EtaDm, profile.eta_dm),
            (Name::EtaRmp, profile.eta_rmp),
            (Name::AlphaRmp, profile.alpha_rmp),
            (Name::CostUnitNs, profile.cost_unit_ns),
        ] {
            (name.check(value)).with_context(|| format!("the profile is damaged ({FIX})"))?;
        }
        Ok(profile)
    }

    /// The profile with a named cluster's references in place of the default cluster's.
    pub fn of_cluster(&self, name: Option<&str>) -> Self {
        let mut seen = self.clone();
        if let Some(name) = name {
            seen.set_references(self.clusters.get(name).copied().unwrap_or_default());
        }
        seen
    }

    /// Takes back the references from what [`Self::of_cluster`] gave, and returns whether they differ.
    pub fn keep_references(&mut self, name: Option<&str>, seen: &Self) -> bool {
        let new = seen.references();
        let old = match name {
            Some(name) => self.clusters.insert(name.into(), new).unwrap_or_default(),
            None => self.set_references(new),
        };
        old != new
    }

    fn references(&self) -> References {
        References {
            counters: self.counters,
            fit_level: self.fit_level,
            overridden_budget_bytes: self.overridden_budget_bytes,
        }
    }

    /// Returns the earlier ones.
    fn set_references(&mut self, new: References) -> References {
        let old = self.references();
        (self.counters, self.fit_level, self.overridden_budget_bytes) =
            (new.counters, new.fit_level, new.overridden_budget_bytes);
        old
    }

    /// The parameters that the probes alone give, before any sampler or override.
    pub fn parameters(&self) -> Parameters {
        self.unclamped_level()
            .parameters(DEFAULT_UNIT, Adjustment::NONE)
    }

    /// Whether the guest got huge pages, and they surely left at least half of the translation time.
    pub fn has_small_host_pages(&self) -> bool {
        self.leaves_half(|left, whole| left.low >= whole.high / 2.0)
    }

    /// The same anywhere within the intervals, so that noise cannot promise what another sweep denies.
    pub fn may_have_small_host_pages(&self) -> bool {
        self.leaves_half(|left, whole| left.high >= whole.low / 2.0)
    }

    fn leaves_half(&self, test: fn(Interval, Interval) -> bool) -> bool {
        let spread = self.level.spread();
        self.sweep.huge_pages
            && self.level.translation_in_curve_ns.is_some()
            && test(spread.translation_in_curve_ns, spread.translation_ns)
    }

    /// What huge pages take off a TLB miss. It is absent without intervals, or without huge pages to try.
    pub fn huge_page_saving_ns(&self) -> Option<Interval> {
        let intervals = self.level.intervals.filter(|_| self.sweep.huge_pages)?;
        let (small, huge) = (intervals.translation_ns, intervals.translation_in_curve_ns);
        Some(Interval {
            low: small.low - huge.high,
            high: small.high - huge.low,
        })
    }

    pub(super) fn miss_shares(&self) -> Option<Curve> {
        (self.level.miss_shares).or_else(|| Level::of_sweep(&self.sweep, None)?.miss_shares)
    }

    pub(super) fn unclamped_level(&self) -> Level {
        let Some(intervals) = self.level.intervals else {
            return Level::median(&self.recent_levels).unwrap_or(self.level);
        };
        // Only the budget is stored within its limits, and only they take it out of its interval.
        let Interval { low, high } = intervals.cache_budget_bytes;
        Level {
            cache_budget_bytes: self
                .level
                .cache_budget_bytes
                .min(high as u64)
                .max(low as u64),
            ..self.level
        }
    }

    /// The time since the measurement, or `None` if the clock has been set back past it.
    pub fn age(&self, now: Timestamp) -> Option<Duration> {
        now.duration_since(self.measured_at).try_into().ok()
    }
}
