//! Compares two results of `cvmtune evaluate`, pairing their queries by name.

use std::collections::{BTreeMap, BTreeSet};

use super::answer::Answer;
use super::result::{Comparison, Section, TimeRatios};
use super::row::{Row, Side};
use crate::evaluate::{Arm, Evaluation, Measured};
use crate::profile::Stretch;
use cvmtune_report::text::count;
use cvmtune_report::unit::Unit;

type Pair<'a> = [&'a Measured; 2];

pub fn compare(evaluations: [&Evaluation; 2]) -> Comparison {
    let by_name = evaluations.map(|evaluation| {
        evaluation
            .queries
            .iter()
            .map(|query| (&query.query.name, query))
            .collect::<BTreeMap<_, _>>()
    });
    let all: Vec<Pair> = evaluations[0]
        .queries
        .iter()
        .filter_map(|query| Some([query, *by_name[1].get(&query.query.name)?]))
        .collect();
    let arms: BTreeSet<Arm> = evaluations
        .iter()
        .flat_map(|evaluation| evaluation.settings.keys().copied())
        .collect();

    let of_query = |pair: &Pair| {
        let row = |&arm: &Arm| {
            Row::new(
                arm.label(),
                Unit::Seconds,
                pair.map(|query| side(query, arm)),
            )
        };
        Section::new(&pair[0].query.name, arms.iter().map(row))
    };
    let queries: Vec<_> = all.iter().map(of_query).collect();
    let time_ratios = TimeRatios::of(&queries, Arm::Stock.label());

    let has_timed_out = |pair: &Pair| {
        pair.iter()
            .flat_map(|query| query.arms.values())
            .any(|times| times.timed_out)
    };
    let whole: Vec<_> = all
        .iter()
        .copied()
        .filter(|pair| !has_timed_out(pair))
        .collect();
    let total = |&arm: &Arm| {
        Row::new(
            arm.label(),
            Unit::Seconds,
            [0, 1].map(|at| sum(whole.iter().map(|pair| side(pair[at], arm)))),
        )
    };
    let sections = [Section::new("total", arms.iter().map(total))]
        .into_iter()
        .chain(queries)
        .collect();

    let describe = |evaluation: &Evaluation| {
        format!(
            "{}; PostgreSQL {}",
            count(evaluation.queries.len(), "query", "queries"),
            evaluation.server.version
        )
    };
    let mut comparison = Comparison::new(evaluations.map(describe), sections);
    comparison.time_ratios = time_ratios;
    comparison.answer = Answer::new(comparison.row("total", Arm::Stock.label()), []);
    let mut note = |what: &str, names: Vec<&str>| {
        comparison
            .notes
            .extend((!names.is_empty()).then(|| format!("{what}: {}.", names.join(", "))));
    };
    let names_where = |is_so: &dyn Fn(&Pair) -> bool| {
        all.iter()
            .filter(|pair| is_so(pair))
            .map(|pair| pair[0].query.name.as_str())
            .collect()
    };
    let is_alone = |name: &&&String| !by_name.iter().all(|side| side.contains_key(**name));
    note(
        "Left out, as only one file has them",
        by_name
            .iter()
            .flat_map(BTreeMap::keys)
            .filter(is_alone)
            .map(|name| name.as_str())
            .collect(),
    );
    note(
        "Left out of the total, as a run timed out",
        names_where(&has_timed_out),
    );
    note(
        "The text or the values differ",
        names_where(&|[a, b]| (&a.query.sql, &a.query.values) != (&b.query.sql, &b.query.values)),
    );
    note(
        "The stock plans differ",
        names_where(&|[a, b]| a.plans.first() != b.plans.first()),
    );
    comparison
}

fn side(query: &Measured, arm: Arm) -> Option<Side> {
    let times = query.arms.get(&arm).filter(|times| !times.timed_out)?;
    let mut side = Side::of(
        &(1..)
            .zip(times.runs_ms.iter().map(|ms| ms / 1e3))
            .collect::<Vec<_>>(),
        false,
    )?;
    // A spike in a shared run is reported only under the arm that ran it.
    let is_long =
        |run: usize| times.runs_ms.get(run - 1) >= Some(&(Stretch::LEAST_SPIKE_SECONDS * 1e3));
    side.spikes
        .retain(|spike| times.shared_with.is_none() && is_long(spike.run));
    Some(side)
}

/// Adds up the medians, as `evaluate`'s own total does, and also the worst runs.
fn sum(sides: impl Iterator<Item = Option<Side>>) -> Option<Side> {
    let sides = sides.collect::<Option<Vec<_>>>()?;
    Some(Side {
        runs: sides.iter().map(|side| side.runs).min()?,
        median: sides.iter().map(|side| side.median).sum(),
        worst: sides.iter().map(|side| side.worst).sum(),
        spikes: Vec::new(),
    })
}
