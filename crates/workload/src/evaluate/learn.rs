//! Finds the plan that the guard would settle on for one query.

use cvmtune_model::PlanConfig;
use cvmtune_model::statement::{LiveCosts, Obstacle, Reason, Verdict};

use super::Learning;
use crate::replays::Replays;
use crate::runner::{Failure, Planner, Run, Runner};
use crate::sources::Query;
use crate::stopwatch::Stopwatch;

/// `stock` is a run of the stock plan.
pub fn learn(
    runner: &mut Runner,
    query: &Query,
    live_costs: Option<&LiveCosts>,
    stock: &Run,
    report: &dyn Fn(&str),
) -> Result<(Planner, Learning), Failure> {
    let is_sampled = stock.ms >= runner.server.sample_min_ms;
    let hides_plans = is_sampled && runner.hides_plans(query)?;
    let stopwatch = &mut Stopwatch::new(runner, None);
    let plan = stopwatch.plan(query, &Planner::stock())?;
    if !(is_sampled
        && (hides_plans || live_costs.is_none() || stopwatch.runner.server.is_guarded(&plan)))
    {
        return Ok((Planner::stock(), Learning::default()));
    }

    if stopwatch.runner.volatile_queries.contains(&query.name) {
        let learning = Learning {
            verdict: Some(Verdict::Skipped.as_str().into()),
            reason: Some(Obstacle::Volatile.describe()),
            ..Learning::default()
        };
        return Ok((Planner::stock(), learning));
    }

    let report = |candidate: &str| report(&format!("the guard tries {candidate}"));
    let mut replays = Replays::new(stopwatch, query, live_costs, &report);
    replays.has_stock_timed_out = stock.rows.is_none();
    let mut outcome = replays.search()?;
    if hides_plans && outcome.reason == Reason::SamePlan {
        replays.hides_plans = true;
        outcome = replays.search()?;
    }
    let winner = outcome.winner.map(|winner| winner.candidate.config);
    let runs = replays.trials.iter().flat_map(|trial| &trial.run);
    let ms = runs.fold(0.0, |ms, run| ms + run.ms);
    let verdict = match winner {
        None => Verdict::Stock,
        Some(_) if outcome.reason.needs_acceptance() => Verdict::Recommended,
        Some(_) => Verdict::Adopted,
    };
    // The guard leaves a recommendation to the DBA, so it is no part of the promised saving.
    let in_force = winner.filter(|_| verdict == Verdict::Adopted || live_costs.is_none());
    let planner = in_force.map_or(Planner::stock(), |config| {
        Planner::of_candidate(config, live_costs)
    });
    let learning = Learning {
        settings: planner.settings_by_hand(),
        executions: replays.trials.len(),
        ms,
        verdict: Some(verdict.as_str().into()),
        candidate: winner.as_ref().map(PlanConfig::describe),
        reason: Some(outcome.reason.as_str().into()),
        lost_ms: ms,
    };
    Ok((planner, learning))
}
