//! Times one query under every arm: a warm-up, and then rounds in random order.
//!
//! Each run's rows are fetched as text and compared with stock's, in any order. If stock's own rows
//! vary, the query is not repeatable. Statements inside a function are searched only if the query
//! itself has one plan, and then all get the same settings.

use std::collections::BTreeMap;
use std::time::Duration;

use super::learn::learn;
use super::{Arm, Learning, Measured, Options, Times};
use crate::runner::{Agreement, Digest, Failure, Plan, Planner, Runner};
use crate::sources::Query;
use cvmtune_model::PlanConfig;
use cvmtune_model::experiment::schedule;
use cvmtune_model::statement::LiveCosts;
use cvmtune_model::statistics::median;

/// An arm runs for itself if its planning time differs by more than this share of the query's time.
const NEGLIGIBLE_PLANNING: f64 = 0.01;

struct Lane {
    arm: Arm,
    planner: Planner,
    plan: Plan,
    shared_with: Option<Arm>,
    runs_ms: Vec<f64>,
    timed_out: bool,
    rows: Vec<Digest>,
}

impl Lane {
    fn run(&mut self, runner: &mut Runner, query: &Query, is_timed: bool) -> Result<(), Failure> {
        let run = (runner.run(query, &self.planner, runner.options.timeout))
            .map_err(|failure| failure.under(self.arm.label()))?;
        if is_timed {
            self.runs_ms.push(run.ms);
            self.timed_out = run.rows.is_none();
        }
        self.rows.extend(run.rows);
        Ok(())
    }

    /// The noise floor and the guard never share another arm's runs, as they must really run. More
    /// memory makes the same plan faster.
    fn can_stand_for(&self, arm: Arm, plan: &Plan, stock_ms: f64) -> bool {
        [arm, self.arm]
            .iter()
            .all(|it| ![Arm::StockAgain, Arm::WorkMem].contains(it))
            && !arm.searches()
            && self.shared_with.is_none()
            && self.plan.text == plan.text
            && (self.plan.planning_ms - plan.planning_ms).abs() <= stock_ms * NEGLIGIBLE_PLANNING
    }
}

pub fn measure(
    runner: &mut Runner,
    query: &Query,
    arms: &BTreeMap<Arm, Planner>,
    options: &Options,
    report: &dyn Fn(&str),
) -> Result<Measured, Failure> {
    report("warming");
    let warming = runner.run(query, &Planner::stock(), runner.options.timeout)?;
    let shares_runs = options.shares_runs && !runner.hides_plans(query)?;
    let (mut lanes, mut learning) = (Vec::<Lane>::new(), None);
    for (&arm, &(mut planner)) in arms {
        let under_arm = |failure: Failure| failure.under(arm.label());
        if arm.searches() {
            // The guarded arm comes with the prices and units that its search starts from.
            let live_costs = match planner {
                Planner::Candidate(PlanConfig {
                    prices: Some(prices),
                    units,
                    ..
                }) => Some(LiveCosts { prices, units }),
                _ => None,
            };
            let found =
                learn(runner, query, live_costs.as_ref(), &warming, report).map_err(under_arm)?;
            // Where both arms search, the guard's finding is the one that is reported.
            (planner, learning) = (found.0, learning.or(Some(found.1)));
        }
        let plan = runner.plan(query, &planner).map_err(under_arm)?;
        let twin = lanes
            .iter()
            .find(|lane| shares_runs && lane.can_stand_for(arm, &plan, warming.ms));
        let shared_with = twin.map(|lane| lane.arm);
        let is_warm = arm.is_stock()
            || arm.searches()
            || lanes.iter().any(|lane| lane.plan.text == plan.text);
        let mut lane = Lane {
            arm,
            planner,
            plan,
            shared_with,
            runs_ms: Vec::new(),
            timed_out: false,
            rows: Vec::new(),
        };
        if arm == Arm::Stock {
            lane.rows.extend(warming.rows.clone());
        } else if !is_warm {
            lane.run(runner, query, false)?;
        }
        lanes.push(lane);
    }

    for (turn, at) in schedule(lanes.len(), options.runs, || fastrand::u32(..)).enumerate() {
        report(&format!(
            "run {} of {}",
            turn / lanes.len() + 1,
            options.runs
        ));
        let lane = &mut lanes[at];
        if lane.shared_with.is_none() && !lane.timed_out {
            lane.run(runner, query, true)?;
        }
    }
    // The data may have changed since stock's last run.
    if agreement(&lanes) == Agreement::Differ
        && let Some(stock) = lanes.first_mut()
    {
        stock.run(runner, query, false)?;
    }
    let mut measured = summary(query, &lanes, learning);
    let stock_ms = measured.arms.get(&Arm::Stock).map_or(0.0, |it| it.ms);
    if stock_ms >= runner.server.sample_min_ms {
        report("its finding");
        let costs = arms.get(&Arm::Units).copied().unwrap_or(Planner::stock());
        measured.finding = runner.finding(query, &warming, costs);
    }
    if measured.was_slower_in_the_log()
        && query.logged.is_some_and(|it| it.is_prepared)
        && !query.values.is_empty()
    {
        report("its generic plan");
        measured.generic_plan_ms = generic_plan_ms(runner, query);
    }
    Ok(measured)
}

const GENERIC_RUNS: usize = 3;
const LONGEST_STALL_MS: f64 = 1000.0;

/// A run is cut off at the logged time, which it need not exceed to explain it.
fn generic_plan_ms(runner: &mut Runner, query: &Query) -> Option<f64> {
    let mut generic = query.clone();
    generic
        .settings
        .push("plan_cache_mode = force_generic_plan".into());
    let limit = Duration::try_from_secs_f64(query.logged?.mean_ms / 1e3)
        .ok()?
        .min(runner.options.timeout);
    let mut fastest_ms = f64::INFINITY;
    // A stall of the machine must not pass for a slow plan.
    for _ in 0..GENERIC_RUNS {
        fastest_ms = fastest_ms.min(runner.run(&generic, &Planner::stock(), limit).ok()?.ms);
        if fastest_ms > LONGEST_STALL_MS {
            break;
        }
    }
    Some(fastest_ms)
}

fn rows_of(lanes: &[Lane], is_stock: bool) -> Vec<Digest> {
    let lanes = lanes.iter().filter(|lane| lane.arm.is_stock() == is_stock);
    lanes.flat_map(|lane| lane.rows.clone()).collect()
}

fn agreement(lanes: &[Lane]) -> Agreement {
    let stock = rows_of(lanes, true);
    let is_all_stock = lanes
        .iter()
        .all(|lane| lane.arm.is_stock() || lane.shared_with == Some(Arm::Stock));
    Agreement::of(&stock, &rows_of(lanes, is_all_stock))
}

fn summary(query: &Query, lanes: &[Lane], learning: Option<Learning>) -> Measured {
    let stock_rows = rows_of(lanes, true);
    let (mut plans, mut arms) = (Vec::new(), BTreeMap::new());
    for lane in lanes {
        let plan = (plans.iter().position(|plan| *plan == lane.plan.text)).unwrap_or_else(|| {
            plans.push(lane.plan.text.clone());
            plans.len() - 1
        });
        let ran = lanes
            .iter()
            .find(|other| Some(other.arm) == lane.shared_with)
            .unwrap_or(lane);
        let timeout_ms = ran.runs_ms.last().copied().filter(|_| ran.timed_out);
        let times = |ms| Times {
            ms,
            runs_ms: ran.runs_ms.clone(),
            timed_out: ran.timed_out,
            plan,
            shared_with: lane.shared_with,
            rows_differ: Agreement::of(&stock_rows, &ran.rows) == Agreement::Differ,
        };
        arms.extend(
            timeout_ms
                .or(median(ran.runs_ms.iter().copied()))
                .map(|ms| (lane.arm, times(ms))),
        );
    }
    Measured {
        query: query.clone(),
        row_count: stock_rows.first().map(|rows| rows.rows),
        rows: agreement(lanes),
        arms,
        plans,
        learning,
        generic_plan_ms: None,
        finding: None,
    }
}
