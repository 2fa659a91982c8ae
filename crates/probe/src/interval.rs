//! The range that repeated measurements of one quantity cover.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

/// A value's interval, or the reason that it has none.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Uncertainty {
    Within(Interval),
    Absent { absent: String },
}

impl Interval {
    pub fn at(value: f64) -> Self {
        Self {
            low: value,
            high: value,
        }
    }

    /// Returns the least interval that holds every value, or `None` if there is no value.
    pub fn over(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values = values.into_iter();
        let first = Self::at(values.next()?);
        Some(values.fold(first, Self::including))
    }

    pub fn including(self, value: f64) -> Self {
        Self {
            low: self.low.min(value),
            high: self.high.max(value),
        }
    }

    /// Applies a function that only rises or only falls.
    pub fn map(self, function: impl Fn(f64) -> f64) -> Self {
        Self::at(function(self.low)).including(function(self.high))
    }

    pub fn contains(self, value: f64) -> bool {
        (self.low..=self.high).contains(&value)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.low <= other.high && other.low <= self.high
    }
}
