//! PostgreSQL's own cost settings, as measured.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut, RangeInclusive};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum Setting {
    SeqPageCost,
    RandomPageCost,
    CpuIndexTupleCost,
    CpuOperatorCost,
    EffectiveCacheSize,
}

impl Setting {
    pub const ALL: [Self; 5] = [
        Self::SeqPageCost,
        Self::RandomPageCost,
        Self::CpuIndexTupleCost,
        Self::CpuOperatorCost,
        Self::EffectiveCacheSize,
    ];

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::SeqPageCost => "seq_page_cost",
            Self::RandomPageCost => "random_page_cost",
            Self::CpuIndexTupleCost => "cpu_index_tuple_cost",
            Self::CpuOperatorCost => "cpu_operator_cost",
            Self::EffectiveCacheSize => "effective_cache_size",
        }
    }

    /// The range in which a measurement is trusted, given that the host controls a guest's clock.
    pub const fn range(self) -> RangeInclusive<f64> {
        match self {
            Self::SeqPageCost | Self::RandomPageCost => 0.5..=1e5,
            Self::CpuIndexTupleCost => 0.02..=50.0,
            Self::CpuOperatorCost => 0.02..=5.0,
            Self::EffectiveCacheSize => 1_048_576.0..=1e13,
        }
    }

    /// Converts a measurement to the setting's own unit: a planner cost, or bytes.
    pub fn anchored(self, measurement: f64, cpu_tuple_cost: f64) -> f64 {
        match self {
            Self::EffectiveCacheSize => measurement,
            _ => measurement * cpu_tuple_cost,
        }
    }
}

/// The measured costs, in multiples of a tuple's time, and the cache size in bytes, where trusted.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(
    feature = "serde",
    serde(from = "BTreeMap<Setting, f64>", into = "BTreeMap<Setting, f64>")
)]
pub struct Units([Option<f64>; Setting::ALL.len()]);

impl Units {
    pub fn iter(&self) -> impl Iterator<Item = (Setting, f64)> + use<> {
        let values = Setting::ALL.into_iter().zip(self.0);
        values.filter_map(|(setting, value)| Some((setting, value?)))
    }

    /// These units, with `others` for those that are absent.
    pub fn or(self, others: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at].or(others.0[at])))
    }

    /// Whether one of these is absent from `others`, or differs from it by more than `ratio`.
    pub fn differ_from(&self, others: &Self, ratio: f64) -> bool {
        self.iter().any(|(setting, own)| {
            others[setting].is_none_or(|other| own > ratio * other || other > ratio * own)
        })
    }
}

/// Collecting leaves out any value that is out of range.
impl FromIterator<(Setting, f64)> for Units {
    fn from_iter<T: IntoIterator<Item = (Setting, f64)>>(values: T) -> Self {
        let mut units = Self::default();
        for (setting, value) in values {
            units[setting] = setting.range().contains(&value).then_some(value);
        }
        units
    }
}

impl From<BTreeMap<Setting, f64>> for Units {
    fn from(values: BTreeMap<Setting, f64>) -> Self {
        values.into_iter().collect()
    }
}

impl From<Units> for BTreeMap<Setting, f64> {
    fn from(units: Units) -> Self {
        units.iter().collect()
    }
}

impl Index<Setting> for Units {
    type Output = Option<f64>;

    fn index(&self, setting: Setting) -> &Option<f64> {
        &self.0[setting as usize]
    }
}

impl IndexMut<Setting> for Units {
    fn index_mut(&mut self, setting: Setting) -> &mut Option<f64> {
        &mut self.0[setting as usize]
    }
}
