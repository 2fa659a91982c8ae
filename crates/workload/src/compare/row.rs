//! One measure, as each of the two files has it.

use serde::Serialize;

use crate::spikes::spikes;
use cvmtune_model::statistics::median;
use cvmtune_report::unit::Unit;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Row {
    pub measure: String,
    pub unit: Unit,
    pub plain: Option<Side>,
    pub confidential: Option<Side>,
    /// The ratio of the two medians.
    pub ratio: Option<f64>,
    /// The ratio of the two worst runs.
    pub worst_ratio: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Side {
    pub runs: usize,
    pub median: f64,
    pub worst: f64,
    pub spikes: Vec<Spike>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Spike {
    pub run: usize,
    /// The run's value divided by the median of the other runs.
    pub ratio: f64,
}

impl Side {
    pub(super) fn of(runs: &[(usize, f64)], is_higher_better: bool) -> Option<Self> {
        let values = || runs.iter().map(|run| run.1);
        Some(Self {
            runs: runs.len(),
            median: median(values())?,
            worst: values().reduce(if is_higher_better { f64::min } else { f64::max })?,
            spikes: spikes(runs, is_higher_better)
                .into_iter()
                .map(|(run, ratio)| Spike { run, ratio })
                .collect(),
        })
    }
}

impl Row {
    /// Returns `None` if neither side has the measure.
    pub(super) fn new(
        measure: &str,
        unit: Unit,
        [plain, confidential]: [Option<Side>; 2],
    ) -> Option<Self> {
        let ratio = |of: fn(&Side) -> f64| {
            Some(of(confidential.as_ref()?) / of(plain.as_ref()?)).filter(|ratio| ratio.is_finite())
        };
        let (ratio, worst_ratio) = (ratio(|side| side.median), ratio(|side| side.worst));
        (plain.is_some() || confidential.is_some()).then(|| Self {
            measure: measure.into(),
            unit,
            plain,
            confidential,
            ratio,
            worst_ratio,
        })
    }
}
