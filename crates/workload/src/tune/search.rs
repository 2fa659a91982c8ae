//! Searches for parameters on a third of the statements, and judges them on the rest.

use std::collections::BTreeMap;
use std::time::Instant;

use cvmtune_model::Source;
use cvmtune_model::cost::Prices;

use super::Search;
use super::descent::{self, LEAST_GAIN, NAMES};
use super::experiment::{self, Setup};
use crate::runner::Agreement;
use crate::stopwatch::{Case, Halt, Stopwatch};
use cvmtune_model::experiment::Judgement;
use cvmtune_report::text::{milliseconds, percent};

/// A plan is cut off at this many times stock's time, as it has clearly lost by then.
const CUT_OFF_RATIO: f64 = 3.0;

pub fn by_name(mut prices: Prices) -> BTreeMap<String, f64> {
    NAMES
        .map(|name| (name.as_str().into(), *descent::value_of(&mut prices, name)))
        .into()
}

/// Returns the winning prices, if any. The search may take half of the time that is left.
pub fn search(
    stopwatch: &mut Stopwatch,
    statements: &BTreeMap<i64, Vec<Case>>,
    start: Prices,
    search: &mut Search,
    report: &dyn Fn(&str),
) -> Result<Option<Prices>, Halt> {
    let parameters = &stopwatch.runner.server.parameters;
    let is_free = |name: &cvmtune_model::Name| {
        parameters
            .get(name.as_str())
            .is_some_and(|parameter| parameter.source <= Source::Tuned)
    };
    let free: Vec<_> = NAMES.into_iter().filter(is_free).collect();
    if statements.len() < 3 || free.is_empty() {
        search.reason = match free[..] {
            [] => "the config or a setting fixes every parameter".into(),
            _ => "it needs three statements or more above cvmtune.above_cost".into(),
        };
        return Ok(None);
    }
    // A query id is a hash, so this order is as good as a random one.
    let (mut searched, mut judged) = (Vec::new(), Vec::new());
    for (at, cases) in statements.values().enumerate() {
        if at % 3 == 0 {
            &mut searched
        } else {
            &mut judged
        }
        .extend(cases);
    }
    let names = |cases: &[&Case]| cases.iter().map(|case| case.query.name.clone()).collect();
    (search.searched_on, search.judged_on) = (names(&searched), names(&judged));

    let (deadline, now, mut found) = (stopwatch.deadline, Instant::now(), start);
    stopwatch.deadline = deadline.map(|end| now + end.saturating_duration_since(now) / 2);
    report("searching for parameters");
    let descent = descent::descend(&mut found, &free, |prices| {
        searched
            .iter()
            .map(|case| time_ms(stopwatch, case, prices))
            .sum()
    });
    stopwatch.deadline = deadline;
    search.found = by_name(found);
    match descent {
        Err(Halt::OutOfTime) if found != start => {}
        other => other?,
    }
    if found == start {
        search.reason = "no other values were faster on the third that was searched".into();
        return Ok(None);
    }
    report("judging the parameters");
    judge(stopwatch, &judged, [start, found], search)?;
    Ok(search.won.then_some(found))
}

/// Returns `None` for a query that fails whatever the prices are.
fn limit_ms(stopwatch: &mut Stopwatch, case: &Case) -> Result<Option<f64>, Halt> {
    match stopwatch.time_stock(case) {
        Err(Halt::Failed(_)) => Ok(None),
        stock => Ok(Some(stock?.ms * CUT_OFF_RATIO)),
    }
}

fn time_ms(stopwatch: &mut Stopwatch, case: &Case, prices: Prices) -> Result<f64, Halt> {
    let Some(limit_ms) = limit_ms(stopwatch, case)? else {
        return Ok(0.0);
    };
    let planner = stopwatch.calibrated(prices);
    match stopwatch
        .plan(&case.query, &planner)
        .and_then(|plan| stopwatch.time(case, &planner, &plan, limit_ms))
    {
        Err(Halt::Failed(_)) => Ok(limit_ms),
        timing => Ok(timing?.ms),
    }
}

fn judge(
    stopwatch: &mut Stopwatch,
    cases: &[&Case],
    prices: [Prices; 2],
    search: &mut Search,
) -> Result<(), Halt> {
    let [start, found] = prices.map(|prices| stopwatch.calibrated(prices));
    let (mut changed, mut unchanged) = (Vec::new(), Vec::new());
    for &case in cases {
        let is_same =
            stopwatch.plan(&case.query, &start)?.text == stopwatch.plan(&case.query, &found)?.text;
        if is_same {
            &mut unchanged
        } else {
            &mut changed
        }
        .push(case);
    }
    if changed.is_empty() {
        search.reason = "the values found change no plan among the other two thirds".into();
        return Ok(());
    }
    let mut queries = Vec::new();
    for case in changed {
        queries.extend(limit_ms(stopwatch, case)?.map(|limit_ms| (&case.query, limit_ms)));
    }
    let setup = Setup {
        queries: &queries,
        baseline: start,
        baseline_ms: None,
        candidates: &[found],
    };
    let (baseline, mut shown) = experiment::run(stopwatch, &setup)?;
    let shown = shown.pop().unwrap_or_default();
    if let Some(error) = shown.error {
        return Err(Halt::Failed(error));
    }
    let mut totals_ms = [0.0; 2];
    for ((query, _), (before, after)) in queries.iter().zip(baseline.runs.iter().zip(&shown.runs)) {
        let name = &query.name;
        if after.is_cut_off() {
            search.reason = format!("with the values found, {name} is cut off as too slow");
            return Ok(());
        }
        if Agreement::of(&before.rows, &after.rows) == Agreement::Differ {
            search.reason = format!("with the values found, {name} gives other rows");
            return Ok(());
        }
        totals_ms[0] += before.median_ms();
        totals_ms[1] += after.median_ms();
    }
    let unchanged_ms: f64 = unchanged
        .iter()
        .map(|case| time_ms(stopwatch, case, prices[0]))
        .sum::<Result<_, _>>()?;
    let [start_ms, found_ms] = totals_ms.map(|ms| ms + unchanged_ms);
    (search.start_ms, search.found_ms) = (Some(start_ms), Some(found_ms));
    search.won =
        found_ms < start_ms * (1.0 - LEAST_GAIN) && matches!(shown.judgement, Judgement::Faster(_));
    search.reason = format!(
        "the other two thirds took {} against {}",
        milliseconds(found_ms),
        milliseconds(start_ms)
    );
    if !search.won {
        search.reason += &format!(", which is not {} faster beyond noise", percent(LEAST_GAIN));
    }
    Ok(())
}
