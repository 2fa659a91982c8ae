//! The one description of a way to plan a statement.

use crate::cost::Prices;
use crate::{Disabled, Feature, RowCounts, Units};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
    #[cfg_attr(feature = "serde", serde(rename = "penalties"))]
    pub prices: Option<Prices>,
    pub units: Units,
    #[cfg_attr(
        feature = "serde",
        serde(default, skip_serializing_if = "Disabled::is_empty")
    )]
    pub disabled: Disabled,
    /// The `work_mem` that the plan is made and run with.
    #[cfg_attr(
        feature = "serde",
        serde(default, skip_serializing_if = "Option::is_none")
    )]
    pub work_mem_kib: Option<u32>,
    #[cfg_attr(
        feature = "serde",
        serde(default, skip_serializing_if = "RowCounts::is_empty")
    )]
    pub row_counts: RowCounts,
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
    pub work_mem_mib: Option<u16>,
}

impl PlanConfig {
    pub fn calibrated(prices: Option<Prices>, units: Units) -> Self {
        Self {
            prices,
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

    pub fn without(self, features: impl IntoIterator<Item = Feature>) -> Self {
        Self {
            disabled: self.disabled.iter().chain(features).collect(),
            ..self
        }
    }

    /// Reads a stored config. The join method that an earlier release avoided is disabled.
    #[cfg(feature = "serde")]
    pub(crate) fn read_stored<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(serde::Deserialize)]
        struct Stored {
            #[serde(flatten)]
            config: PlanConfig,
            avoided_join: Option<Feature>,
        }
        let stored: Stored = serde::Deserialize::deserialize(from)?;
        Ok(stored.config.without(stored.avoided_join))
    }

    pub fn summary(&self) -> PlanSummary {
        PlanSummary {
            has_units: self.units != Units::default(),
            has_prices: self.prices.is_some(),
            has_row_counts: !self.row_counts.is_empty(),
            work_mem_kib: self.work_mem_kib,
            disabled: self.disabled,
        }
    }

    pub fn describe(&self) -> String {
        self.summary().describe()
    }

    /// Whether its plan is the stock one with a cache over each subquery, which changes no row and no order.
    pub fn only_caches(&self) -> bool {
        *self == Self::default().without([Feature::SubplanReruns, Feature::Jit])
    }

    /// Whether it takes more than PostgreSQL's own settings.
    pub fn needs_extension(&self) -> bool {
        *self != Self::with_settings(self.settings)
    }
}

/// What a config changes, without the measured values.
#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct PlanSummary {
    has_units: bool,
    has_prices: bool,
    has_row_counts: bool,
    work_mem_kib: Option<u32>,
    disabled: Disabled,
}

impl PlanSummary {
    /// Lists the changes, in the words of PostgreSQL's settings where it has them.
    pub fn describe(&self) -> String {
        let own = [
            self.has_units.then(|| "measured units".into()),
            self.has_prices.then(|| "measured prices".into()),
            self.has_row_counts.then(|| "real row counts".into()),
            (self.work_mem_kib).map(|kib| format!("work_mem = {kib}kB")),
        ];
        let disabled = self.disabled.iter().map(|it| it.setting().to_owned());
        Vec::from_iter(own.into_iter().flatten().chain(disabled)).join(", ")
    }
}
