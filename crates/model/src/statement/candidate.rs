//! The plans that the guard tries, and how it recognises one again.

use super::{Reason, RunTimes};
use crate::cost::Prices;
use crate::{Name, PlanConfig, Units};

/// Stock costs within this factor of a band's first are in the band.
const BAND_RADIUS: f64 = std::f64::consts::SQRT_2;

/// The prices and the cost units in force at some moment.
#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct LiveCosts {
    pub prices: Prices,
    pub units: Units,
}

/// What the guard keeps of a plan in order to recognise it.
#[derive(Debug, Clone, Copy)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct PlanFingerprint {
    /// A hash of the plan's nodes, tables and indexes.
    pub shape: u32,
    /// The same with each index's definition in place of its object id, or 0 if that is not known.
    #[cfg_attr(feature = "serde", serde(default))]
    pub lasting_shape: u32,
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
    /// The background search found it.
    Searched,
    /// The statement is planned with the costs that the server had before a change.
    Kept,
}

/// A planner configuration, and the plan that it produced.
#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Candidate {
    pub kind: Kind,
    #[cfg_attr(
        feature = "serde",
        serde(rename = "recipe", deserialize_with = "PlanConfig::read_stored")
    )]
    pub config: PlanConfig,
    pub plan: PlanFingerprint,
    /// The time that it adds to a client's planning. This is added to the time of each run.
    pub extra_planning_ms: f64,
    /// A hash of what the stock plan computed when this one was judged safe. It runs for no other.
    #[cfg_attr(
        feature = "serde",
        serde(default, skip_serializing_if = "Option::is_none")
    )]
    pub stock_expressions: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Winner {
    pub candidate: Candidate,
    /// Its time at the verdict.
    pub ms: f64,
}

/// What a search has found.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Outcome {
    pub winner: Option<Winner>,
    /// The sample that the times are of.
    pub sample: usize,
    /// Stock's time, or its limit if it did not finish. It is absent if stock never had to run.
    pub stock_ms: Option<f64>,
    pub reason: Reason,
}

/// What checking a winner again has found.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Check {
    /// What speaks against the winner, if anything does.
    pub objection: Option<Reason>,
    /// The last round on the last sample that was run. A run that was cut off counts until then.
    pub times: RunTimes,
}

/// The slowest runs among the samples of a check.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Slowest {
    pub clients_ms: f64,
    /// The winner's in the replays. It is absent if no sample could be given the winner.
    pub replayed_ms: Option<f64>,
}

impl Outcome {
    pub fn without_a_winner(sample: usize, reason: Reason) -> Self {
        Self {
            winner: None,
            sample,
            stock_ms: None,
            reason,
        }
    }
}

impl Candidate {
    /// Whether it has the plan cache make custom plans in place of the generic one.
    pub fn is_custom(&self) -> bool {
        self.config.disabled.contains(crate::Feature::GenericPlan)
    }
}

impl Kind {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Units => "units",
            Self::Penalties => "penalties",
            Self::UnitsAndPenalties => "units+penalties",
            Self::Tuned => "tuned",
            Self::Searched => "searched",
            Self::Kept => "kept",
        }
    }
}

impl LiveCosts {
    /// Whether any value has doubled or halved. Units that have newly been measured count too.
    pub fn has_moved_from(&self, earlier: &Self) -> bool {
        let mut prices = named(&self.prices).into_iter().zip(named(&earlier.prices));
        prices.any(|((_, now), (_, then))| differ_twofold(now, then))
            || (self.units.iter()).any(|(setting, now)| {
                earlier.units[setting].is_none_or(|then| differ_twofold(now, then))
            })
    }
}

/// Each server learns a stored plan's lasting shape for itself, so that is left out.
impl PartialEq for PlanFingerprint {
    fn eq(&self, other: &Self) -> bool {
        (self.shape, self.cost) == (other.shape, other.cost)
    }
}

impl PlanFingerprint {
    pub const fn new(shape: u32, cost: f64) -> Self {
        Self {
            shape,
            lasting_shape: 0,
            cost,
        }
    }

    pub fn is_the_plan_of(&self, other: &Self) -> bool {
        self.shape == other.shape
            || self.lasting_shape != 0 && self.lasting_shape == other.lasting_shape
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.is_the_plan_of(other) && self.cost_factor(other) <= BAND_RADIUS
    }

    /// The larger of the two costs, divided by the smaller. A cost under 1 counts as 1.
    pub fn cost_factor(&self, other: &Self) -> f64 {
        let (one, other) = (self.cost.max(1.0), other.cost.max(1.0));
        one.max(other) / one.min(other)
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
