//! How a plan is made, and how it is known again.

use crate::cost::Prices;
use crate::{Name, Units};

/// Stock costs within this factor of a band's first are in the band.
const BAND_RADIUS: f64 = std::f64::consts::SQRT_2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum JoinMethod {
    Nestloop,
    Hashjoin,
    Mergejoin,
}

/// All that a planning changes from stock.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Recipe {
    pub penalties: Option<Prices>,
    pub units: Units,
    pub avoided_join: Option<JoinMethod>,
}

/// The parameters in force at some moment.
#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Basis {
    pub prices: Prices,
    pub units: Units,
}

/// A plan in brief.
#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Outline {
    /// A hash of its nodes, tables and indexes.
    pub shape: u32,
    pub cost: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum Kind {
    Units,
    Penalties,
    UnitsAndPenalties,
    Tuned,
}

/// A recipe, and the plan that it gave.
#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Candidate {
    pub kind: Kind,
    pub recipe: Recipe,
    pub plan: Outline,
    /// What its planning takes beyond stock's. It counts as part of each run.
    pub extra_planning_ms: f64,
}

impl Kind {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Units => "units",
            Self::Penalties => "penalties",
            Self::UnitsAndPenalties => "units+penalties",
            Self::Tuned => "tuned",
        }
    }
}

impl Basis {
    /// The ones that are mild enough for live traffic.
    pub fn recipes(&self) -> impl Iterator<Item = (Kind, Recipe)> + use<> {
        let alone = Recipe {
            units: self.units,
            ..Recipe::default()
        };
        let both = Recipe {
            penalties: Some(self.prices),
            ..alone
        };
        let has_units = self.units != Units::default();
        let kind = if has_units {
            Kind::UnitsAndPenalties
        } else {
            Kind::Penalties
        };
        has_units
            .then_some((Kind::Units, alone))
            .into_iter()
            .chain([(kind, both)])
    }

    /// By a factor of two in any value. Units that have newly been measured count too.
    pub fn has_moved_from(&self, earlier: &Self) -> bool {
        let mut prices = named(&self.prices).into_iter().zip(named(&earlier.prices));
        prices.any(|((_, now), (_, then))| differ_twofold(now, then))
            || (self.units.iter()).any(|(setting, now)| {
                earlier.units[setting].is_none_or(|then| differ_twofold(now, then))
            })
    }
}

impl Outline {
    pub fn is_like(&self, other: &Self) -> bool {
        self.shape == other.shape && self.cost_factor(other) <= BAND_RADIUS
    }

    /// The larger cost over the smaller.
    pub fn cost_factor(&self, other: &Self) -> f64 {
        self.scale_from(other).max(other.scale_from(self))
    }

    /// Costs under one unit are all alike.
    pub fn scale_from(&self, other: &Self) -> f64 {
        self.cost.max(1.0) / other.cost.max(1.0)
    }
}

pub fn differ_twofold(one: f64, other: f64) -> bool {
    one != other && one.max(other) >= 2.0 * one.min(other)
}

pub fn named(prices: &Prices) -> [(Name, f64); 4] {
    [
        (Name::CacheBudgetBytes, prices.cache_budget_bytes),
        (Name::EtaDm, prices.eta_dm),
        (Name::EtaRmp, prices.eta_rmp),
        (Name::AlphaRmp, prices.alpha_rmp),
    ]
}
