//! Fits a price to each access from timings of PostgreSQL's executor, and checks the prices on
//! other timings. A price is what the planner's own cost, under the measured units, leaves out.
//!
//! The prices are fitted at six working sets, by least squares on the relative errors. No price is
//! negative, and none falls as the working set grows. Beyond the largest size that was timed, a
//! price stays constant. A fit passes if three quarters of its checks are good and all are
//! tolerable.
//!
//! # Limits
//!
//! - The operators are timed without parallel workers and JIT, on cached data. No check covers a
//!   read or a spill that reaches storage, `memoize_lookup`, `worker_start`, or the rescan of more
//!   than one row.
//! - Every text key has one price, whatever its length and collation, and only sorts and merge
//!   joins pay it. So a hash join on text takes longer than it is charged.
//! - A sort of many equal keys takes less time than it is charged.
//! - The checks use the measured parameters. Nothing checks the prices that tuned or overridden
//!   ones give.

use std::collections::BTreeMap;

use cvmtune_model::cost::{
    Access, AccessPrices, Curve, Formula, KNOT_BYTES, Price, PriceTable, Prices,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A check is good if its predicted time, over its measured time, is in this range.
const GOOD: std::ops::RangeInclusive<f64> = 0.67..=1.5;
const TOLERABLE: std::ops::RangeInclusive<f64> = 0.4..=2.5;
const LEAST_GOOD_SHARE: f64 = 0.75;
/// Where the timings cannot tell two prices apart, this small weight shares the time between them.
const RIDGE: f64 = 3e-5;
const PASSES: usize = 5_000;

/// One timed query.
pub struct Timing<'a> {
    pub name: &'a str,
    pub measured_ns: f64,
    /// The planner's cost under the measured units, as a time.
    pub units_ns: f64,
    /// What the extension would add to that cost.
    pub penalty: &'a dyn Fn(&Prices) -> f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Fit {
    pub fitted_at: Timestamp,
    /// The time of one cost unit during the fit. Under a load, every time here is longer alike.
    pub cost_unit_ns: f64,
    /// The time that each access adds, at each of the model's working sets.
    pub access_ns: BTreeMap<Access, Curve>,
    pub checks: Vec<Check>,
}

/// A query that the fit did not use.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub measured_ms: f64,
    pub predicted_ms: f64,
    /// The prediction without the fitted prices.
    pub units_alone_ms: f64,
}

impl Check {
    pub fn ratio(&self) -> f64 {
        self.predicted_ms / self.measured_ms
    }

    pub fn is_good(&self) -> bool {
        GOOD.contains(&self.ratio())
    }
}

impl Fit {
    pub fn new(
        fitted_on: &[Timing],
        checked_on: &[Timing],
        cost_unit_ns: f64,
        fitted_at: Timestamp,
    ) -> Self {
        let steps = steps();
        // Each timing is divided by its own time, so that a short query weighs as a long one does.
        let columns: Vec<Vec<f64>> = (steps.iter())
            .map(|&(access, curve)| {
                let prices = in_ns(&[(access, curve)].into());
                let share = |timing: &Timing| (timing.penalty)(&prices) / timing.measured_ns;
                fitted_on.iter().map(share).collect()
            })
            .collect();
        let unexplained = |timing: &Timing| 1.0 - timing.units_ns / timing.measured_ns;
        let heights = least_squares(&columns, fitted_on.iter().map(unexplained).collect());

        let mut access_ns = BTreeMap::<_, Curve>::new();
        for ((access, step), height) in steps.into_iter().zip(heights) {
            let curve = access_ns.entry(access).or_default();
            *curve = Curve::of(|bytes| curve.at(bytes) + height * step.at(bytes));
        }
        let prices = in_ns(&access_ns);
        let check = |timing: &Timing| Check {
            name: timing.name.into(),
            measured_ms: timing.measured_ns / 1e6,
            predicted_ms: (timing.units_ns + (timing.penalty)(&prices)) / 1e6,
            units_alone_ms: timing.units_ns / 1e6,
        };
        Self {
            fitted_at,
            cost_unit_ns,
            access_ns,
            checks: checked_on.iter().map(check).collect(),
        }
    }

    /// Says how many checks are good.
    pub fn score(&self) -> String {
        let (low, high) = (GOOD.start(), GOOD.end());
        let (good, all) = (self.good_checks(), self.checks.len());
        format!("{good} of {all} checks are predicted within {low} to {high} of their time")
    }

    pub fn passes(&self) -> bool {
        let is_tolerable = |check: &Check| TOLERABLE.contains(&check.ratio());
        self.good_checks() as f64 >= LEAST_GOOD_SHARE * self.checks.len().max(1) as f64
            && self.checks.iter().all(is_tolerable)
            && self.cost_unit_ns > 0.0
            && (self.access_ns.values().flat_map(|curve| curve.0)).all(|ns| ns >= 0.0)
    }

    /// Whether an earlier release made it, which had no price for some steps.
    pub fn is_outdated(&self) -> bool {
        self.access_ns.len() < Access::ALL.len()
    }

    fn good_checks(&self) -> usize {
        self.checks.iter().filter(|check| check.is_good()).count()
    }
}

/// The curves whose sums, with no negative weight, are all the prices that rise with the size.
fn steps() -> Vec<(Access, Curve)> {
    let from = |least: f64| Curve::of(|bytes| f64::from(bytes >= least));
    let of_access = |access| KNOT_BYTES.map(|least| (access, from(least)));
    Access::ALL.into_iter().flat_map(of_access).collect()
}

/// Prices under which a penalty comes out in nanoseconds.
fn in_ns(access_ns: &BTreeMap<Access, Curve>) -> Prices {
    let price = |access| Price {
        base: 0.0,
        misses: access_ns.get(&access).copied().unwrap_or_default(),
    };
    let cache_budget_bytes = KNOT_BYTES[0];
    Prices {
        cache_budget_bytes,
        eta_dm: 0.0,
        eta_rmp: 1.0,
        alpha_rmp: 0.0,
        formula: Formula::Table(PriceTable {
            prices: AccessPrices::of(price),
            ..PriceTable::empty(cache_budget_bytes)
        }),
    }
}

/// Finds the weights, none negative, for which the columns' sum is nearest to `rest`. It moves one
/// weight at a time to its best value. A column of zeros gets the weight 0.
fn least_squares(columns: &[Vec<f64>], mut rest: Vec<f64>) -> Vec<f64> {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    // An access's first step covers all its timings. Holding the others back by its measure keeps
    // a step that the timings barely reach from growing huge.
    let ridges: Vec<_> = (columns.chunks(KNOT_BYTES.len()))
        .flat_map(|steps| vec![RIDGE * dot(&steps[0], &steps[0]); steps.len()])
        .collect();
    let mut weights = vec![0.0; columns.len()];
    for _ in 0..PASSES {
        for ((column, ridge), weight) in columns.iter().zip(&ridges).zip(&mut weights) {
            let square = dot(column, column);
            if square > 0.0 {
                let best = (dot(column, &rest) + square * *weight) / (square + ridge);
                let change = best.max(0.0) - *weight;
                *weight += change;
                (rest.iter_mut().zip(column)).for_each(|(rest, part)| *rest -= change * part);
            }
        }
    }
    weights
}

#[cfg(test)]
mod tests {
    use cvmtune_model::cost::{Join, Memory, OuterKeys, Rows};

    use super::*;

    const SIZES: [f64; 5] = [4e3, 2e4, 8e4, 3.2e5, 1.4e6];

    /// Fits synthetic hash joins, whose true times are `truth`'s plus `units_share` of themselves.
    fn fitted(units_share: f64, checks_slowdown: f64) -> (Fit, BTreeMap<Access, Curve>) {
        let truth = BTreeMap::from([
            (Access::HashBuild, Curve([20., 30., 70., 150., 200., 200.])),
            (Access::HashProbe, Curve([10., 10., 90., 240., 300., 300.])),
        ]);
        let join = |outer: f64, inner: f64| {
            let rows = |count| Rows {
                count,
                width_bytes: 4.0,
            };
            let join = Join {
                outer: rows(outer),
                inner: rows(inner),
                rows_out: 0.0,
            };
            move |prices: &Prices| {
                prices
                    .hash_join(join, OuterKeys::default(), (1.0, 1.0), Memory::AMPLE)
                    .total()
            }
        };
        let for_the_fit = SIZES.map(|inner| [join(1.0, inner), join(2e6, inner)]);
        let for_the_check = [5e4, 2e5, 7e5].map(|inner| join(3e5, inner));
        let timing = |penalty, slowdown: f64| {
            let penalty: &dyn Fn(&Prices) -> f64 = penalty;
            let ns = penalty(&in_ns(&truth));
            Timing {
                name: "synthetic",
                measured_ns: ns * 1.5 * slowdown,
                units_ns: ns * 1.5 * units_share,
                penalty,
            }
        };
        let fit = Fit::new(
            &Vec::from_iter(for_the_fit.iter().flatten().map(|it| timing(it, 1.0))),
            &Vec::from_iter(for_the_check.iter().map(|it| timing(it, checks_slowdown))),
            3000.0,
            Timestamp::UNIX_EPOCH,
        );
        (fit, truth)
    }

    #[test]
    fn the_prices_come_back_from_the_times_that_they_would_give() {
        let (fit, truth) = fitted(1.0 / 3.0, 1.0);
        for (access, curve) in truth {
            for bytes in &KNOT_BYTES {
                let (found, real) = (fit.access_ns[&access].at(*bytes), curve.at(*bytes));
                assert!(
                    (found / real - 1.0).abs() < 0.05,
                    "{access:?}: {found} {real}"
                );
            }
        }
        assert_eq!(fit.access_ns[&Access::HeapFetch], Curve::default());
        assert!(fit.passes() && (fit.checks[1].ratio() - 1.0).abs() < 0.02);
    }

    #[test]
    fn work_that_the_units_overcharge_gets_no_negative_price() {
        let (fit, _) = fitted(1.2, 1.0);
        assert!(fit.access_ns.values().all(|ns| *ns == Curve::default()));
    }

    #[test]
    fn prices_fail_on_checks_that_they_do_not_predict_or_on_none() {
        let (mut fit, _) = fitted(1.0 / 3.0, 2.0);
        assert!(!fit.passes() && fit.score().starts_with("0 of 3 checks"));
        fit.checks.clear();
        assert!(!fit.passes());
    }
}
