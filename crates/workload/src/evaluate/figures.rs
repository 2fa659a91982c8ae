//! Computes the totals from each query's times. A saving is a share of stock's time.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Arm, Measured, Times};
use cvmtune_model::experiment::Rounds;
use cvmtune_model::statistics::{deviation, median};

const REGRESSION_RATIO: f64 = 1.1;
/// Hindsight chooses among these arms. Stock comes first, so it wins a tie.
const CHOICES: [Arm; 4] = [Arm::Stock, Arm::Units, Arm::Penalties, Arm::Both];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub arms: BTreeMap<Arm, Figures>,
    pub learning: Option<LearningCost>,
    /// Each run is scored under the arm that the other runs favour.
    pub hindsight: Option<Figures>,
    /// Each query is scored by its best median, as in the paper, so noise looks like a saving.
    pub hindsight_same_runs: Option<Figures>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    pub total_ms: f64,
    /// How many queries timed out. Each counts as the timeout, so the true total is higher.
    pub timeouts: usize,
    pub saving: f64,
    pub improved_share: f64,
    pub median_saving: f64,
    pub saving_deviation: f64,
    pub maximum_saving: f64,
    pub worst_regression: Option<Regression>,
    /// The queries that the comparison rule finds slower, or that timed out where stock did not.
    pub slower_beyond_noise: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Regression {
    pub query: String,
    pub ratio: f64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LearningCost {
    pub executions: usize,
    pub ms: f64,
    /// How long the same number of executions takes at stock's medians.
    pub stock_ms: f64,
    pub lost_ms: f64,
    pub adopted: usize,
    pub unsettled: usize,
}

impl Totals {
    pub fn of(queries: &[Measured]) -> Self {
        let arms: BTreeSet<_> = queries
            .iter()
            .flat_map(|query| query.arms.keys().copied())
            .collect();
        let of_arm = |&arm: &Arm| {
            Some((
                arm,
                figures(queries, |query| query.arms.get(&arm).cloned())?,
            ))
        };
        let has_choice = CHOICES[1..].iter().any(|arm| arms.contains(arm));
        Self {
            arms: arms.iter().filter_map(of_arm).collect(),
            learning: learning_cost(queries),
            hindsight: figures(queries, held_out).filter(|_| has_choice),
            hindsight_same_runs: figures(queries, |query| {
                best(query, |times| Some(times.ms)).cloned()
            })
            .filter(|_| has_choice),
        }
    }
}

fn best(query: &Measured, score: impl Fn(&Times) -> Option<f64>) -> Option<&Times> {
    let scored = CHOICES
        .iter()
        .filter_map(|arm| query.arms.get(arm))
        .filter(|times| !times.rows_differ)
        .filter_map(|times| Some((score(times)?, times)));
    Some(scored.min_by(|a, b| a.0.total_cmp(&b.0))?.1)
}

fn held_out(query: &Measured) -> Option<Times> {
    let rounds = query.arms.values().map(|times| times.runs_ms.len()).max()?;
    let mut chosen = query.arms.get(&Arm::Stock)?.clone();
    (chosen.runs_ms, chosen.timed_out) = (Vec::new(), false);
    for round in 0..rounds {
        let times = best(query, |times| {
            let others = times
                .runs_ms
                .iter()
                .enumerate()
                .filter(|&(at, _)| at != round);
            if times.timed_out {
                Some(times.ms)
            } else {
                median(others.map(|(_, &ms)| ms))
            }
        })?;
        chosen.timed_out |= times.timed_out;
        chosen.runs_ms.push(if times.timed_out {
            times.ms
        } else {
            *times.runs_ms.get(round)?
        });
    }
    chosen.ms = median(chosen.runs_ms.iter().copied())?;
    Some(chosen)
}

/// Returns `None` unless every query has a time, so that all totals cover the same queries.
fn figures(queries: &[Measured], times_of: impl Fn(&Measured) -> Option<Times>) -> Option<Figures> {
    let (mut total_ms, mut stock_total_ms, mut timeouts) = (0.0, 0.0, 0);
    let (mut savings, mut slower_beyond_noise) = (Vec::new(), Vec::new());
    let mut worst_regression: Option<Regression> = None;
    for query in queries {
        let (stock, times) = (query.arms.get(&Arm::Stock)?, times_of(query)?);
        // A plan that gives other rows has not done the work, so it may lose time but not save any.
        let ms = if times.rows_differ {
            times.ms.max(stock.ms)
        } else {
            times.ms
        };
        total_ms += ms;
        stock_total_ms += stock.ms;
        timeouts += usize::from(times.timed_out);
        let ratio = ms / stock.ms;
        savings.push(1.0 - ratio);
        if ratio > worst_regression.as_ref().map_or(1.0, |worst| worst.ratio) {
            worst_regression = Some(Regression {
                query: query.query.name.clone(),
                ratio,
            });
        }
        let rounds: Rounds = (stock.runs_ms.iter().copied())
            .zip(times.runs_ms.iter().copied())
            .collect();
        // One or two rounds prove nothing, but a regression is better reported than missed.
        let is_slower = rounds.is_slower(1) || rounds.count() < 3 && rounds.looks_slower();
        if ratio > REGRESSION_RATIO && (times.timed_out || is_slower) {
            slower_beyond_noise.push(query.query.name.clone());
        }
    }
    Some(Figures {
        total_ms,
        timeouts,
        saving: 1.0 - total_ms / stock_total_ms,
        improved_share: savings.iter().filter(|&&saving| saving > 0.0).count() as f64
            / savings.len() as f64,
        median_saving: median(savings.iter().copied())?,
        saving_deviation: deviation(&savings)?,
        maximum_saving: savings.iter().copied().reduce(f64::max)?,
        worst_regression,
        slower_beyond_noise,
    })
}

fn learning_cost(queries: &[Measured]) -> Option<LearningCost> {
    let mut cost = LearningCost::default();
    for query in queries {
        let learning = query.learning.as_ref()?;
        if let Some(verdict) = learning.verdict.as_deref() {
            cost.executions += learning.executions;
            cost.ms += learning.ms;
            cost.stock_ms += learning.executions as f64 * query.arms.get(&Arm::Stock)?.ms;
            cost.lost_ms += learning.lost_ms;
            cost.adopted += usize::from(verdict == "adopted");
            cost.unsettled += usize::from(!["adopted", "recommended", "stock"].contains(&verdict));
        }
    }
    (!queries.is_empty()).then_some(cost)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runner::Agreement;
    use crate::sources::Query;

    const TIMEOUT_MS: f64 = 1000.0;

    /// Makes a query with synthetic times.
    fn query(name: &str, stock: &[f64], units: &[f64]) -> Measured {
        let times = |runs: &[f64]| Times {
            ms: median(runs.iter().copied()).unwrap(),
            runs_ms: runs.into(),
            timed_out: runs.contains(&TIMEOUT_MS),
            plan: 0,
            shared_with: None,
            rows_differ: false,
        };
        Measured {
            query: Query {
                name: name.into(),
                ..Query::default()
            },
            row_count: None,
            rows: Agreement::Agree,
            arms: [(Arm::Stock, times(stock)), (Arm::Units, times(units))].into(),
            plans: Vec::new(),
            learning: None,
            generic_plan_ms: None,
            finding: None,
        }
    }

    #[test]
    fn a_timeout_stays_in_the_total_and_hindsight_avoids_it() {
        let totals = Totals::of(&[
            query("faster", &[100.0; 3], &[50.0; 3]),
            query("noisy", &[90.0, 100.0, 150.0], &[80.0, 125.0, 130.0]),
            query("cut off", &[500.0; 3], &[TIMEOUT_MS]),
        ]);
        let units = &totals.arms[&Arm::Units];
        assert_eq!((units.total_ms, units.timeouts), (1175.0, 1));
        assert_eq!(units.saving, 1.0 - 1175.0 / 700.0);
        assert_eq!(
            (
                units.improved_share,
                units.median_saving,
                units.maximum_saving
            ),
            (1.0 / 3.0, -0.25, 0.5)
        );
        assert_eq!(
            units.worst_regression,
            Some(Regression {
                query: "cut off".into(),
                ratio: 2.0
            })
        );
        assert_eq!(units.slower_beyond_noise, ["cut off"]);
        assert_eq!(totals.hindsight_same_runs.unwrap().total_ms, 650.0);
        assert_eq!(totals.hindsight.unwrap().total_ms, 675.0);
    }

    #[test]
    fn a_regression_is_reported_however_few_the_runs() {
        for runs in 1..=5 {
            let totals = Totals::of(&[query("q", &vec![10.0; runs], &vec![30.0; runs])]);
            assert_eq!(totals.arms[&Arm::Units].slower_beyond_noise, ["q"]);
        }
    }

    #[test]
    fn a_plan_whose_rows_differ_saves_nothing_and_can_still_lose() {
        let with_other_rows = |units_ms| {
            let mut query = query("", &[100.0; 3], &[units_ms; 3]);
            query.arms.get_mut(&Arm::Units).unwrap().rows_differ = true;
            Totals::of(&[query])
        };
        let faster = with_other_rows(1.0);
        for figures in [
            &faster.arms[&Arm::Units],
            &faster.hindsight.unwrap(),
            &faster.hindsight_same_runs.unwrap(),
        ] {
            assert_eq!(
                (figures.total_ms, figures.saving, figures.improved_share),
                (100.0, 0.0, 0.0)
            );
            assert_eq!((figures.median_saving, figures.maximum_saving), (0.0, 0.0));
        }
        assert_eq!(with_other_rows(150.0).arms[&Arm::Units].saving, -0.5);
    }

    #[test]
    fn hindsight_gains_from_noise_only_on_the_same_runs() {
        fastrand::seed(1);
        let noise = || [(); 5].map(|()| 80.0 + 40.0 * fastrand::f64());
        let queries: Vec<_> = (0..2000).map(|_| query("", &noise(), &noise())).collect();
        let totals = Totals::of(&queries);
        assert!(totals.hindsight_same_runs.unwrap().saving > 0.03);
        assert!(totals.hindsight.unwrap().saving < 0.01);
    }

    #[test]
    fn what_cannot_be_known_is_absent() {
        assert_eq!(Totals::of(&[query("", &[2.0], &[1.0])]).hindsight, None);
        assert!(Totals::of(&[]).arms.is_empty());
    }
}
