//! The parameters in force: the probes' level, moved by the samplers, under tuning and overrides.

use std::collections::BTreeMap;
use std::time::Duration;

use cvmtune_model::cost::{Access, KNOT_BYTES, PriceTable, ReadCosts};
use cvmtune_model::{Name, Parameter, Parameters, Source};

use super::bounce_share::BounceShare;
use super::counter_factor::{CounterFactor, CounterState};
use super::level::Adjustment;
use super::miss_curve::SHARE_DEAD_BAND;
use super::profile::DEFAULT_UNIT;
use super::{Fit, FitLevel, Profile, ReadTimes, Tuned, price_table};
use cvmtune_telemetry::sample::{Counts, DiskTraffic, KernelReadings};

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
    /// With these, each table and index can pay for its own reads.
    pub read_times: Option<ReadTimes>,
    /// The last fit that passed its check.
    pub fit: Option<Fit>,
}

impl Policy {
    fn overridden(&self, name: Name) -> Option<Parameter> {
        let found = self.overrides.iter().find(|(set, _)| *set == name);
        found.map(|&(_, value)| Parameter::new(value, Source::Config))
    }

    fn cost_unit_ns(&self) -> Parameter {
        let measured = (self.measured_cost_unit_ns).map(|ns| Parameter::new(ns, Source::Measured));
        (self.overridden(Name::CostUnitNs).or(measured)).unwrap_or(DEFAULT_UNIT)
    }
}

#[derive(Debug)]
pub struct Live {
    bounces: BounceShare,
    counters: CounterFactor,
    published: Option<Parameters>,
    probed: Option<PriceTable>,
    /// The tuning that `published` was made with. A new one applies at once, even within the dead band.
    tuned: Option<Tuned>,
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
            probed: None,
            tuned: policy.tuned,
        }
    }

    /// `postgres` is the part of the readings that counts this cluster.
    pub fn observe(
        &mut self,
        readings: &KernelReadings,
        postgres: &Counts,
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
            .map_or(0.0, |bounces| bounces.read_bytes(disks));
        self.bounces
            .observe(read_bytes, seconds, policy.bounce_smoothing);
        self.counters.observe(postgres, seconds);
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
                let is_tuned_anew =
                    next[name].source == Source::Tuned && self.tuned != policy.tuned;
                if !is_tuned_anew && !is_worth_a_change(name, published[name], next[name]) {
                    next[name] = published[name];
                }
            }
        }
        (self.published, self.tuned) = (next, policy.tuned);
        next
    }

    /// Returns the table to publish beside the parameters of the last [`Self::update`].
    pub fn table(&mut self, profile: Option<&Profile>, policy: &Policy) -> Option<PriceTable> {
        let (profile, published) = profile.zip(self.published)?;
        let measured = self.measured(profile, policy, 0.0);
        let next = price_table::of_probes(&measured, profile.miss_shares()?);
        let mut probed = self
            .probed
            .filter(|old| is_alike(old, &next))
            .unwrap_or(next);
        // Only an override or a scale of the budget shifts the curves, and a knee that moves does not.
        let scale = policy.tuned.and_then(|it| it.scale(Name::CacheBudgetBytes));
        probed.cache_budget_bytes = match self.is_budget_overridden() {
            true => (profile.overridden_budget_bytes)
                .unwrap_or(self.probed.unwrap_or(next).cache_budget_bytes),
            false => published.cache_budget_bytes.value / scale.unwrap_or(1.0),
        };
        // Like `eta_dm` itself, its part for memory stays within the dead band.
        let memory_eta_dm = match (published.eta_dm.source, self.probed) {
            (Source::Measured, _) => published.eta_dm,
            (_, Some(old)) => {
                let old = Parameter::new(old.memory_eta_dm, measured.eta_dm.source);
                let has_moved = is_worth_a_change(Name::EtaDm, old, measured.eta_dm);
                if has_moved { measured.eta_dm } else { old }
            }
            (_, None) => measured.eta_dm,
        };
        probed.memory_eta_dm = memory_eta_dm.value;
        self.probed = Some(probed);
        let fitted = policy.fit.as_ref().zip(self.fit_level(profile, policy));
        let unit_ns = published.cost_unit_ns.value;
        let own_unit_ns = policy.measured_cost_unit_ns.unwrap_or(DEFAULT_UNIT.value);
        let fitted = fitted
            .map(|(fit, level)| price_table::of_fit(probed, fit, level, own_unit_ns, unit_ns));
        let table = fitted.filter(PriceTable::is_valid).unwrap_or(probed);
        let reads = match policy.read_times {
            Some(times) => Some(times.costs(unit_ns)),
            // Page costs that hold the whole server's reads leave nothing to charge.
            None => (!policy.pages_include_storage).then(ReadCosts::default),
        };
        Some(PriceTable { reads, ..table })
            .filter(PriceTable::is_valid)
            .or(Some(table))
    }

    /// Gives tuned values that an earlier release has stored the scales that they have today.
    pub fn with_scales(&self, mut tuned: Tuned, profile: &Profile, policy: &Policy) -> Tuned {
        let measured = self.measured(profile, policy, 0.0);
        tuned.scale_from(|name| measured[name].value);
        tuned
    }

    /// Notes in the profile what the table is relative to, and returns whether that has changed.
    pub fn note_references(&self, profile: &mut Profile, policy: &Policy) -> bool {
        let before = (profile.fit_level, profile.overridden_budget_bytes);
        profile.fit_level = self.fit_level(profile, policy).or(profile.fit_level);
        profile.overridden_budget_bytes = (self.probed.filter(|_| self.is_budget_overridden()))
            .map(|probed| probed.cache_budget_bytes);
        before != (profile.fit_level, profile.overridden_budget_bytes)
    }

    fn is_budget_overridden(&self) -> bool {
        (self.published).is_some_and(|set| set.cache_budget_bytes.source > Source::Tuned)
    }

    /// The level that the profile holds for the fit in force, or else the level of this moment.
    fn fit_level(&self, profile: &Profile, policy: &Policy) -> Option<FitLevel> {
        let fit = policy.fit.as_ref()?;
        let stored = (profile.fit_level).filter(|level| level.fitted_at == fit.fitted_at);
        // The fit's data was in memory, so none of it was bounced.
        let measured = self.measured(profile, policy, 0.0);
        stored.or(Some(FitLevel::new(fit, &measured)))
    }

    /// The parameters before tuning and overrides.
    fn measured(&self, profile: &Profile, policy: &Policy, bounced_share: f64) -> Parameters {
        let counters = self.counters.state().filter(|_| policy.follow_counters);
        let adjustment = Adjustment {
            bounced_share,
            counter_factor: counters.map_or(1.0, |state| state.factor),
        };
        (profile.unclamped_level()).parameters(policy.cost_unit_ns(), adjustment)
    }

    fn candidate(&self, profile: Option<&Profile>, policy: &Policy) -> Option<Parameters> {
        let overridden = |name| policy.overridden(name);
        let cost_unit_ns = policy.cost_unit_ns();
        let bounced_share = match policy.pages_include_storage || policy.read_times.is_some() {
            true => 0.0,
            false => self.bounced_share(policy),
        };
        let measured = profile.map(|profile| self.measured(profile, policy, bounced_share));
        let tuned = |name| {
            let value = (policy.tuned?).value(name, measured.map(|it| it[name].value))?;
            Some(Parameter::new(value, Source::Tuned))
        };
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

fn is_alike(old: &PriceTable, new: &PriceTable) -> bool {
    let [old, new] = [old, new].map(|table| table.prices[Access::HashProbe].misses);
    (KNOT_BYTES.iter()).all(|&bytes| (old.at(bytes) - new.at(bytes)).abs() < SHARE_DEAD_BAND)
}

fn is_worth_a_change(name: Name, old: Parameter, new: Parameter) -> bool {
    let band = match name {
        Name::CacheBudgetBytes => CACHE_DEAD_BAND_RATIO,
        _ => DEAD_BAND_RATIO,
    };
    match (old.source, new.source) {
        (Source::Measured, Source::Measured | Source::Adjusted)
        | (Source::Adjusted, Source::Adjusted)
        | (Source::Tuned, Source::Tuned) => {
            new.value > old.value * band || old.value > new.value * band
        }
        // An override applies at once, as does the return to the measured level.
        _ => true,
    }
}
