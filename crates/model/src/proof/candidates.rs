//! The cost settings that a proof chooses among.

use crate::{Setting, Units};

pub const MOST_CANDIDATES: usize = STEPS.len() + 1;

/// A step goes this share of the way from the present settings to the measured ones.
const STEPS: [(Choice, f64); 4] = [
    (Choice::Quarter, 0.25),
    (Choice::Half, 0.5),
    (Choice::ThreeQuarters, 0.75),
    (Choice::Measured, 1.0),
];

/// PostgreSQL's defaults with pgtune's `random_page_cost` for solid-state storage, in tuples.
const PGTUNE: [(Setting, f64); 4] = [
    (Setting::SeqPageCost, 100.0),
    (Setting::RandomPageCost, 110.0),
    (Setting::CpuIndexTupleCost, 0.5),
    (Setting::CpuOperatorCost, 0.25),
];
const PGTUNE_CACHE_SHARE: f64 = 0.75;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum Choice {
    Quarter,
    Half,
    ThreeQuarters,
    Measured,
    Pgtune,
}

impl Choice {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Quarter => "the costs a quarter of the way to the measured units",
            Self::Half => "the costs halfway to the measured units",
            Self::ThreeQuarters => "the costs three quarters of the way to the measured units",
            Self::Measured => "the measured units",
            Self::Pgtune => "pgtune's settings",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Costs {
    pub name: Choice,
    /// A setting that is absent stays as it is.
    pub units: Units,
}

/// Of those that give the same plans, the first is kept, so the smallest change comes first.
pub fn candidates(present: Units, measured: Units, memory_bytes: Option<u64>) -> Vec<Costs> {
    let step = |(name, share): (Choice, f64)| {
        let mut units = measured;
        for (setting, target) in measured.iter() {
            // Costs act through their ratios, so a step is a ratio too.
            if let Some(now) = present[setting].filter(|&now| now > 0.0) {
                units[setting] = Some(now * (target / now).powf(share));
            }
        }
        Costs { name, units }
    };
    let cache =
        memory_bytes.map(|all| (Setting::EffectiveCacheSize, all as f64 * PGTUNE_CACHE_SHARE));
    let pgtune = Costs {
        name: Choice::Pgtune,
        units: PGTUNE.into_iter().chain(cache).collect(),
    };
    let steps = (STEPS.into_iter().map(step)).filter(|_| measured != Units::default());
    steps.chain([pgtune]).collect()
}
