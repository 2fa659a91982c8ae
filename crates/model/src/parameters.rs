//! The values that the daemon publishes and the planner prices with.

use std::fmt;
use std::ops::{Index, IndexMut, RangeInclusive};

/// Nanoseconds in one planner cost unit, until PostgreSQL's own are measured.
pub const DEFAULT_COST_UNIT_NS: f64 = 5_000.0;

/// Where a value came from, from the lowest precedence to the highest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum Source {
    Default,
    /// The value comes from the probes alone.
    Measured,
    /// The value was measured, and then moved by a sampler or clamped to a limit.
    Adjusted,
    Tuned,
    /// The value comes from the daemon's config file.
    Config,
    /// The value comes from a PostgreSQL setting.
    Setting,
}

impl Source {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Measured => "measured",
            Self::Adjusted => "adjusted",
            Self::Tuned => "tuned",
            Self::Config => "config",
            Self::Setting => "setting",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Name {
    CacheBudgetBytes,
    EtaDm,
    EtaRmp,
    AlphaRmp,
    CostUnitNs,
}

impl Name {
    pub const ALL: [Self; 5] = [
        Self::CacheBudgetBytes,
        Self::EtaDm,
        Self::EtaRmp,
        Self::AlphaRmp,
        Self::CostUnitNs,
    ];

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::CacheBudgetBytes => "cache_budget_bytes",
            Self::EtaDm => "eta_dm",
            Self::EtaRmp => "eta_rmp",
            Self::AlphaRmp => "alpha_rmp",
            Self::CostUnitNs => "cost_unit_ns",
        }
    }

    pub const fn unit(self) -> &'static str {
        match self {
            Self::CacheBudgetBytes => "bytes",
            Self::EtaDm => "cost per byte",
            Self::EtaRmp => "cost per access",
            Self::AlphaRmp => "ratio",
            Self::CostUnitNs => "ns",
        }
    }

    /// The values that a user may set. Measured values are clamped to much narrower limits.
    pub const fn range(self) -> RangeInclusive<f64> {
        match self {
            Self::CacheBudgetBytes => 1024.0..=(1u64 << 40) as f64,
            Self::EtaDm => 0.0..=1.0,
            Self::EtaRmp | Self::AlphaRmp => 0.0..=1000.0,
            Self::CostUnitNs => 10.0..=1e7,
        }
    }

    pub fn check(self, value: f64) -> Result<f64, OutOfRange> {
        if self.range().contains(&value) {
            Ok(value)
        } else {
            Err(OutOfRange { name: self, value })
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct OutOfRange {
    pub name: Name,
    pub value: f64,
}

impl fmt::Display for OutOfRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (low, high) = self.name.range().into_inner();
        let name = self.name.as_str();
        write!(
            f,
            "{name} must be from {low} to {high}, not {:?}",
            self.value
        )
    }
}

impl std::error::Error for OutOfRange {}

#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Parameter {
    pub value: f64,
    pub source: Source,
}

impl Parameter {
    pub const fn new(value: f64, source: Source) -> Self {
        Self { value, source }
    }
}

/// A complete set of parameters. A plan is made from one set, never from a mix of two.
#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Parameters {
    /// C: the cache that one backend really gets.
    pub cache_budget_bytes: Parameter,
    /// η_dm: the cost of moving a byte that does not fit the cache.
    pub eta_dm: Parameter,
    /// η_rmp: the cost of translating one random access.
    pub eta_rmp: Parameter,
    /// α_rmp: what a cache miss adds to an access, in translations.
    pub alpha_rmp: Parameter,
    /// U: nanoseconds in one planner cost unit.
    pub cost_unit_ns: Parameter,
}

impl Parameters {
    pub fn iter(&self) -> impl Iterator<Item = (Name, Parameter)> + use<> {
        Name::ALL.map(|name| (name, self[name])).into_iter()
    }

    pub fn check(&self) -> Result<(), OutOfRange> {
        self.iter()
            .try_for_each(|(name, parameter)| name.check(parameter.value).map(drop))
    }
}

impl Index<Name> for Parameters {
    type Output = Parameter;

    fn index(&self, name: Name) -> &Parameter {
        match name {
            Name::CacheBudgetBytes => &self.cache_budget_bytes,
            Name::EtaDm => &self.eta_dm,
            Name::EtaRmp => &self.eta_rmp,
            Name::AlphaRmp => &self.alpha_rmp,
            Name::CostUnitNs => &self.cost_unit_ns,
        }
    }
}

impl IndexMut<Name> for Parameters {
    fn index_mut(&mut self, name: Name) -> &mut Parameter {
        match name {
            Name::CacheBudgetBytes => &mut self.cache_budget_bytes,
            Name::EtaDm => &mut self.eta_dm,
            Name::EtaRmp => &mut self.eta_rmp,
            Name::AlphaRmp => &mut self.alpha_rmp,
            Name::CostUnitNs => &mut self.cost_unit_ns,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_parameter_takes_a_negative_or_non_finite_value() {
        for name in Name::ALL {
            for value in [-1.0, f64::NAN, f64::INFINITY] {
                assert!(name.check(value).is_err(), "{name:?} took {value}");
            }
        }
    }

    #[test]
    fn a_refusal_names_the_range() {
        let refusal = Name::EtaDm.check(2.0).unwrap_err();
        assert_eq!(refusal.to_string(), "eta_dm must be from 0 to 1, not 2.0");
    }
}
