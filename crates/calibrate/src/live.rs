//! The parameters in force: the probes' level, moved by the samplers, under tuning and overrides.

use std::collections::BTreeMap;
use std::time::Duration;

use cvmtune_model::{Name, Parameter, Parameters, Source};

use super::bounce_share::{BounceShare, bounced_read_bytes};
use super::counter_factor::{CounterFactor, CounterState};
use super::level::Adjustment;
use super::profile::DEFAULT_UNIT;
use super::{Profile, Tuned};
use cvmtune_telemetry::sample::{DiskTraffic, KernelReadings};

/// A value must move by this ratio before plans see it.
const DEAD_BAND_RATIO: f64 = 1.15;
/// The cache budget's dead band is wider, as the knee moves in whole steps of the curve.
const CACHE_DEAD_BAND_RATIO: f64 = 1.5;

pub type Overrides = Vec<(Name, f64)>;

#[derive(Debug, Clone, PartialEq)]
pub struct Policy {
    pub overrides: Overrides,
    pub tuned: Option<Tuned>,
    /// The rate of bounced reads at which every scanned byte is taken to bounce.
    pub reference_scan_bytes_per_second: f64,
    pub bounce_smoothing: Duration,
    pub follow_counters: bool,
    pub measured_cost_unit_ns: Option<f64>,
    /// Whether the page costs were measured on storage, and so already include bouncing.
    pub pages_include_storage: bool,
}

#[derive(Debug)]
pub struct Live {
    bounces: BounceShare,
    counters: CounterFactor,
    published: Option<Parameters>,
}

impl Live {
    /// `published` is what plans saw before a restart, which the dead band then protects.
    pub fn new(profile: Option<&Profile>, published: Option<Parameters>, policy: &Policy) -> Self {
        let share = (profile.zip(published))
            .map_or(0.0, |(profile, published)| share_behind(published, profile));
        Self {
            bounces: BounceShare::at(share, policy.reference_scan_bytes_per_second),
            counters: CounterFactor::new(profile.and_then(|profile| profile.counters)),
            published,
        }
    }

    pub fn observe(
        &mut self,
        readings: &KernelReadings,
        disks: &BTreeMap<String, DiskTraffic>,
        policy: &Policy,
    ) {
        let seconds = readings.interval_seconds;
        if !(seconds.is_finite() && seconds > 0.0) {
            return;
        }
        let read_bytes = readings
            .bounces
            .as_ref()
            .map_or(0.0, |bounces| bounced_read_bytes(bounces, disks));
        self.bounces
            .observe(read_bytes, seconds, policy.bounce_smoothing);
        self.counters.observe(&readings.postgres, seconds);
    }

    pub fn bounced_share(&self, policy: &Policy) -> f64 {
        self.bounces.share(policy.reference_scan_bytes_per_second)
    }

    pub fn counter_state(&self) -> Option<CounterState> {
        self.counters.state()
    }

    /// Returns the parameters to publish, or `None` while one is not measured, tuned or set.
    pub fn update(&mut self, profile: Option<&Profile>, policy: &Policy) -> Option<Parameters> {
        let mut next = self.candidate(profile, policy);
        if let (Some(next), Some(published)) = (&mut next, self.published)
            && next.cost_unit_ns == published.cost_unit_ns
        {
            for name in Name::ALL {
                if !is_worth_a_change(name, published[name], next[name]) {
                    next[name] = published[name];
                }
            }
        }
        self.published = next;
        next
    }

    fn candidate(&self, profile: Option<&Profile>, policy: &Policy) -> Option<Parameters> {
        let overridden = |name| {
            let found = policy
                .overrides
                .iter()
                .find(|(overridden, _)| *overridden == name);
            found.map(|&(_, value)| Parameter::new(value, Source::Config))
        };
        let cost_unit_ns = overridden(Name::CostUnitNs)
            .or(policy
                .measured_cost_unit_ns
                .map(|ns| Parameter::new(ns, Source::Measured)))
            .unwrap_or(DEFAULT_UNIT);
        let counters = self.counters.state().filter(|_| policy.follow_counters);
        let adjustment = Adjustment {
            bounced_share: if policy.pages_include_storage {
                0.0
            } else {
                self.bounced_share(policy)
            },
            counter_factor: counters.map_or(1.0, |state| state.factor),
        };
        let measured = profile.map(|profile| {
            profile
                .unclamped_level()
                .parameters(cost_unit_ns, adjustment)
        });
        let tuned = |name| Some(Parameter::new(policy.tuned?.value(name)?, Source::Tuned));
        let choose =
            |name| (overridden(name).or(tuned(name))).or(measured.map(|measured| measured[name]));
        Some(Parameters {
            cache_budget_bytes: choose(Name::CacheBudgetBytes)?,
            eta_dm: choose(Name::EtaDm)?,
            eta_rmp: choose(Name::EtaRmp)?,
            alpha_rmp: choose(Name::AlphaRmp)?,
            cost_unit_ns,
        })
    }
}

/// The bounced share that gives the published `eta_dm`, so that a restart in mid-scan keeps it.
fn share_behind(published: Parameters, profile: &Profile) -> f64 {
    if published.eta_dm.source != Source::Adjusted {
        return 0.0;
    }
    let [none, all] = [0.0, 1.0].map(|bounced_share| {
        let adjustment = Adjustment {
            bounced_share,
            ..Adjustment::NONE
        };
        let level = profile.unclamped_level();
        level
            .parameters(published.cost_unit_ns, adjustment)
            .eta_dm
            .value
    });
    (published.eta_dm.value - none) / (all - none)
}

fn is_worth_a_change(name: Name, old: Parameter, new: Parameter) -> bool {
    let band = match name {
        Name::CacheBudgetBytes => CACHE_DEAD_BAND_RATIO,
        _ => DEAD_BAND_RATIO,
    };
    match (old.source, new.source) {
        (Source::Measured, Source::Measured | Source::Adjusted)
        | (Source::Adjusted, Source::Adjusted) => {
            new.value > old.value * band || old.value > new.value * band
        }
        // An override applies at once, as does the return to the measured level.
        _ => true,
    }
}
