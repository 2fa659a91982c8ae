//! Searches for parameters, and proves them as cost settings are proved.

use std::collections::BTreeMap;

use cvmtune_model::cost::Prices;
use cvmtune_model::proof::{Finding, Proof};
use cvmtune_model::{Name, PlanConfig, Source};

use super::Search;
use super::descent::{self, NAMES};
use crate::proof::candidate;
use crate::proof::workload::{Queries, cases};
use crate::runner::Planner;
use crate::sources::Query;
use crate::stopwatch::{Halt, Stopwatch};

pub fn by_name(mut prices: Prices) -> BTreeMap<String, f64> {
    NAMES
        .map(|name| (name.as_str().into(), *descent::value_of(&mut prices, name)))
        .into()
}

/// Returns the winning prices, if any. The descent may take half of the time that is left.
pub fn search(
    stopwatch: &mut Stopwatch,
    queries: &[&Query],
    start: Prices,
    search: &mut Search,
    report: &dyn Fn(&str),
) -> Result<Option<Prices>, Halt> {
    let server = &stopwatch.runner.server;
    let is_free = |name: &Name| {
        (server.parameters.get(name.as_str())).is_some_and(|it| it.source <= Source::Tuned)
    };
    let free: Vec<_> = NAMES.into_iter().filter(is_free).collect();
    if free.is_empty() {
        search.reason = "the config or a setting fixes every parameter".into();
        return Ok(None);
    }
    let units = server.usable_units();
    let planner = |prices| Planner::Fixed(PlanConfig::calibrated(Some(prices), units));
    let (begun, half_of_the_time) = (std::time::Instant::now(), stopwatch.time_left()? / 2);
    let (cases, mut workload) = (
        cases(queries),
        Queries::new(stopwatch, queries, planner(start), report)?,
    );
    let farthest = Vec::from_iter(descent::farthest(start, &free).map(planner));
    let mut proof = Proof::new(&mut workload, &cases, &farthest)?;
    if proof.confirming.is_empty() {
        search.reason = "it needs two statements or more above cvmtune.above_cost".into();
        return Ok(None);
    }
    let names = |half: &[usize]| half.iter().map(|&at| queries[at].name.clone()).collect();
    (search.searched_on, search.judged_on) = (names(&proof.choosing), names(&proof.confirming));

    let (start_ms, mut found) = (proof.choosing_ms()?, start);
    let descent = descent::descend(&mut found, &free, |prices| {
        match begun.elapsed() < half_of_the_time {
            true => Ok(start_ms - proof.screen(&planner(prices))?),
            false => Err(Halt::OutOfTime),
        }
    });
    search.found = by_name(found);
    match descent {
        Err(Halt::OutOfTime) if found != start => {}
        other => other?,
    }
    if found == start {
        search.reason = "no other values were faster on the half that was searched".into();
        return Ok(None);
    }
    for finding in proof.judge(&[planner(found)])? {
        search.reason = format!(
            "with the values found, {}",
            candidate("", finding.clone(), queries).finding
        );
        if let Finding::Proved(gain) | Finding::NoClearGain(gain) = finding {
            search.start_ms = Some(gain.present_ms);
            search.found_ms = Some(gain.present_ms * (1.0 - gain.saving));
        }
        search.won = matches!(finding, Finding::Proved(_));
    }
    Ok(search.won.then_some(found))
}
