//! The one description of a way to plan a statement.

use crate::Units;
use crate::cost::Prices;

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

impl JoinMethod {
    pub const ALL: [Self; 3] = [Self::Nestloop, Self::Hashjoin, Self::Mergejoin];

    /// The word that follows `enable_` in PostgreSQL's setting.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Nestloop => "nestloop",
            Self::Hashjoin => "hashjoin",
            Self::Mergejoin => "mergejoin",
        }
    }
}

/// Everything that a planning changes from stock. The default changes nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct PlanConfig {
    pub penalties: Option<Prices>,
    pub units: Units,
    /// Unlike a method that a setting switches off, this one adds no `disable_cost` to the plan.
    pub avoided_join: Option<JoinMethod>,
    /// A client sets these for its transaction. The guard's own candidates have none, so a verdict
    /// stores none.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub settings: PlannerSettings,
}

/// Settings that PostgreSQL has without the extension. One that is absent stays as it is.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct PlannerSettings {
    pub random_page_cost: Option<f64>,
    pub effective_cache_mib: Option<u32>,
    /// The other join methods are switched off.
    pub only_join: Option<JoinMethod>,
    pub jit: Option<bool>,
}

impl PlanConfig {
    pub fn calibrated(penalties: Option<Prices>, units: Units) -> Self {
        Self {
            penalties,
            units,
            ..Self::default()
        }
    }

    pub fn with_settings(settings: PlannerSettings) -> Self {
        Self {
            settings,
            ..Self::default()
        }
    }

    /// Whether it takes more than PostgreSQL's own settings.
    pub fn needs_extension(&self) -> bool {
        *self != Self::with_settings(self.settings)
    }
}
