//! Answers what a comparison is made for: how much slower, which costs grew, and what to do.

use cvmtune_advisor::advice::Item;
use cvmtune_advisor::overhead::Cause;
use serde::Serialize;

use super::row::Row;
use cvmtune_report::unit::Unit;

/// A cost that grew by less may be noise, and explains little.
pub(super) const LEAST_GROWTH: f64 = 1.1;
const LEAST_ADDED_SHARE: f64 = 0.05;

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Answer {
    /// The second file's total time over the first's. Two machine profiles have none.
    pub time_ratio: Option<f64>,
    /// How many costs both files have.
    pub costs_compared: usize,
    /// The cost that grew most comes first.
    pub grown: Vec<Grown>,
    /// The costs that are higher, but not known to be so by more than noise.
    pub uncertain: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Grown {
    pub measure: String,
    pub unit: Unit,
    pub plain: f64,
    pub confidential: f64,
    /// The ratio of the costs, which for a rate is the inverse of the values'. It is absent if the
    /// first file has none of the cost at all.
    pub growth: Option<f64>,
    /// The items of `cvmtune advise` that address it.
    pub advice: &'static [Item],
    /// A cause of overhead has its name, and the share of the second file's time that its growth took.
    pub cause: Option<Cause>,
    pub added_share: Option<f64>,
}

impl Answer {
    /// Each cost comes with the advice that addresses it.
    pub(super) fn new(
        time: Option<Row>,
        costs: impl IntoIterator<Item = (Option<Row>, &'static [Item])>,
    ) -> Self {
        let compare = |(row, advice): (Option<Row>, _)| {
            let row = row?;
            let (plain, confidential) = (row.plain?.median, row.confidential?.median);
            let growth = match row.unit {
                Unit::BytesPerSecond => plain / confidential,
                _ => confidential / plain,
            };
            let grown = Grown {
                measure: row.measure,
                unit: row.unit,
                plain,
                confidential,
                growth: growth.is_finite().then_some(growth),
                advice,
                cause: None,
                added_share: None,
            };
            Some((growth, grown))
        };
        let mut costs: Vec<_> = costs.into_iter().filter_map(compare).collect();
        let costs_compared = costs.len();
        costs.retain(|(growth, _)| *growth >= LEAST_GROWTH);
        costs.sort_by(|a, b| b.0.total_cmp(&a.0));
        Self {
            time_ratio: time.and_then(|row| row.ratio),
            costs_compared,
            grown: costs.into_iter().map(|(_, grown)| grown).collect(),
            uncertain: Vec::new(),
        }
    }

    /// Puts the causes of overhead first, by the time that they added to `busy_seconds`.
    pub(super) fn lead_with(&mut self, causes: Vec<(Cause, Row)>, busy_seconds: f64) {
        let mut leading = Vec::new();
        for (cause, row) in causes {
            let (Some(plain), Some(confidential)) = (&row.plain, &row.confidential) else {
                continue;
            };
            let added_share = (confidential.median - plain.median) / busy_seconds;
            let is_faster = self.time_ratio.is_some_and(|ratio| ratio < 0.99);
            let may_be_noise = is_faster || confidential.median <= plain.worst;
            let mut one = Self::new(None, [(Some(row), cause.items())]);
            self.costs_compared += one.costs_compared;
            match one.grown.pop().filter(|_| added_share >= LEAST_ADDED_SHARE) {
                Some(grown) if may_be_noise => self.uncertain.push(grown.measure),
                grown => leading.extend(grown.map(|it| (added_share, cause, it))),
            }
        }
        leading.sort_by(|a, b| b.0.total_cmp(&a.0));
        let named = leading.into_iter().map(|(share, cause, grown)| Grown {
            cause: Some(cause),
            added_share: Some(share),
            ..grown
        });
        self.grown.splice(..0, named);
    }

    /// Takes a measure out of the causes.
    pub(super) fn doubt(&mut self, measure: &str) {
        let doubted = self.grown.extract_if(.., |it| it.measure == measure);
        self.uncertain.extend(doubted.map(|it| it.measure));
    }
}
