//! The tables and remarks that the terminal and the HTML report share.

use super::{Arm, Evaluation, Figures, Measured};
use crate::runner::Agreement;
use cvmtune_report::text::{count, milliseconds, percent};

pub const TOTALS_HEADER: [&str; 9] = [
    "",
    "total",
    "saving",
    "improved",
    "median",
    "deviation",
    "maximum",
    "slower",
    "worst regression",
];
pub const LEGEND: &str = "Savings are shares of stock's time; median, deviation and maximum are over the queries' own savings. \
    Slower counts the queries over 10% slower than stock, beyond noise.";

pub fn headline(evaluation: &Evaluation) -> String {
    format!(
        "{} on PostgreSQL {}, database {}; each time is the median of {}.",
        count(evaluation.queries.len(), "query", "queries"),
        evaluation.server.version,
        evaluation.server.database,
        count(evaluation.runs, "run", "runs"),
    )
}

fn at_least(ms: f64, is_cut_off: bool) -> String {
    format!("{}{}", if is_cut_off { "≥ " } else { "" }, milliseconds(ms))
}

fn row(label: &str, figures: &Figures) -> Vec<String> {
    let worst = figures.worst_regression.as_ref();
    vec![
        label.into(),
        at_least(figures.total_ms, figures.timeouts > 0),
        percent(figures.saving),
        percent(figures.improved_share),
        percent(figures.median_saving),
        percent(figures.saving_deviation),
        percent(figures.maximum_saving),
        figures.slower_beyond_noise.len().to_string(),
        worst.map_or("none".into(), |worst| {
            format!("{:.2}× {}", worst.ratio, worst.query)
        }),
    ]
}

/// Groups of rows, each under its name.
pub fn totals(evaluation: &Evaluation) -> Vec<(&'static str, Vec<Vec<String>>)> {
    let totals = &evaluation.totals;
    let of_arm = |arm: &Arm| match totals.arms.get(arm) {
        Some(figures) if *arm == Arm::Stock => {
            Some(row(arm.label(), figures).into_iter().take(2).collect())
        }
        Some(figures) => Some(row(arm.label(), figures)),
        None => evaluation
            .unavailable
            .get(arm)
            .map(|_| vec![arm.label().into(), "unavailable".into()]),
    };
    let of_arms = |arms: &[Arm]| arms.iter().filter_map(of_arm).collect::<Vec<_>>();
    let hindsight = [
        ("on other runs", &totals.hindsight),
        ("on the same runs", &totals.hindsight_same_runs),
    ];
    let groups = [
        ("Noise floor", of_arms(&[Arm::Stock, Arm::StockAgain])),
        (
            "Always on",
            of_arms(&[Arm::Pgtune, Arm::Units, Arm::Penalties, Arm::Both]),
        ),
        ("After learning", of_arms(&[Arm::Guarded])),
        (
            "Hindsight, chosen",
            hindsight
                .iter()
                .filter_map(|(label, figures)| Some(row(label, figures.as_ref()?)))
                .collect(),
        ),
    ];
    groups
        .into_iter()
        .filter(|(_, rows)| !rows.is_empty())
        .collect()
}

pub fn queries_header(evaluation: &Evaluation) -> Vec<&'static str> {
    let arms = evaluation.settings.keys().map(|arm| arm.label());
    ["query"].into_iter().chain(arms).chain(["notes"]).collect()
}

pub fn query_row(query: &Measured) -> Vec<String> {
    let times = query.arms.values().map(|times| {
        let mark = if times.plan == 0 { "" } else { " *" };
        match times.shared_with {
            Some(arm) => format!("= {}{mark}", arm.label()),
            None => at_least(times.ms, times.timed_out) + mark,
        }
    });
    let verdict = query.learning.as_ref().and_then(|learning| {
        let Some(verdict) = learning.verdict.as_deref() else {
            return learning.reason.clone();
        };
        match (verdict, &learning.candidate) {
            ("adopted", Some(candidate)) => Some(format!("adopted {candidate}")),
            ("stock", _) => Some("kept stock".into()),
            (unsettled, _) => Some(format!("still {unsettled}")),
        }
    });
    let rows = match query.rows {
        Agreement::Agree => None,
        Agreement::Differ => Some("ROWS DIFFER"),
        Agreement::NotRepeatable => Some("rows not repeatable"),
        Agreement::Unchecked => Some("rows unchecked"),
    };
    let notes: Vec<_> = verdict.into_iter().chain(rows.map(Into::into)).collect();
    [query.query.name.clone()]
        .into_iter()
        .chain(times)
        .chain([notes.join(", ")])
        .collect()
}

pub const QUERIES_LEGEND: &str = "* another plan than stock's.  = not run: it has that arm's plan, and shares its times.  ≥ timed out.";

/// What a reader must know to trust the totals.
pub fn remarks(evaluation: &Evaluation) -> Vec<String> {
    let mut remarks = Vec::new();
    if let Some(reason) = &evaluation.stopped {
        remarks.push(format!(
            "Stopped early, with {} not run: {reason}.",
            count(evaluation.not_run.len(), "query", "queries")
        ));
    }
    remarks.extend(rows_remark(&evaluation.queries));
    if let Some(cost) = evaluation
        .totals
        .learning
        .as_ref()
        .filter(|cost| cost.executions > 0)
    {
        remarks.push(format!(
            "Learning took {} and {}, against {} for as many under stock; slower trials lost {}. The guard adopted a plan for {}, and left {} unsettled.",
            count(cost.executions, "execution", "executions"),
            milliseconds(cost.ms),
            milliseconds(cost.stock_ms),
            milliseconds(cost.lost_ms),
            count(cost.adopted, "query", "queries"),
            cost.unsettled,
        ));
    }
    let is_left_alone = |query: &&Measured| {
        query
            .learning
            .as_ref()
            .is_some_and(|learning| learning.verdict.is_none() && learning.reason.is_none())
    };
    if let (cheap @ 1.., Some(above_cost)) = (
        evaluation.queries.iter().filter(is_left_alone).count(),
        evaluation.server.above_cost,
    ) {
        remarks.push(format!("cvmtune leaves {} alone, for reading no table or costing under {above_cost} (--above-cost).", count(cheap, "query", "queries")));
    }
    if evaluation
        .totals
        .arms
        .values()
        .any(|figures| figures.timeouts > 0)
    {
        remarks.push(format!(
            "A query that timed out counts as {}, so a total marked ≥ is too low, and savings that involve it are not exact.",
            milliseconds(evaluation.timeout_ms)
        ));
    }
    if evaluation.totals.hindsight_same_runs.is_some() {
        remarks.push("Hindsight is each query's best of stock, units, penalties and both: no setting gives it. Chosen on the same runs, as in the paper, it counts noise as gain.".into());
    }
    if evaluation
        .settings
        .get(&Arm::Pgtune)
        .is_some_and(|settings| settings.len() == 1)
    {
        remarks.push(
            "pgtune ran without its effective_cache_size; pass the server's --memory.".into(),
        );
    }
    let mut causes: Vec<(Vec<_>, &String)> = Vec::new();
    for (arm, cause) in &evaluation.unavailable {
        match causes.iter_mut().find(|(_, known)| *known == cause) {
            Some((arms, _)) => arms.push(arm.label()),
            None => causes.push((vec![arm.label()], cause)),
        }
    }
    remarks.extend(
        causes
            .iter()
            .map(|(arms, cause)| format!("Unavailable ({}): {cause}.", arms.join(", "))),
    );
    remarks
}

fn rows_remark(queries: &[Measured]) -> Option<String> {
    let with = |rows| queries.iter().filter(move |query| query.rows == rows);
    let differing: Vec<_> = with(Agreement::Differ)
        .map(|query| query.query.name.as_str())
        .collect();
    let mut remark = format!(
        "Rows agree for {} of {}.",
        with(Agreement::Agree).count(),
        count(queries.len(), "query", "queries")
    );
    if !differing.is_empty() {
        remark += &format!(
            " They DIFFER for {}, and a plan with other rows counts no saving. Look for an approximate index, or for a LIMIT or an aggregate without a full ORDER BY.",
            differing.join(", ")
        );
    }
    (!queries.is_empty()).then_some(remark)
}

/// The failed and the skipped, each list under its title.
pub fn left_out(evaluation: &Evaluation) -> Vec<(&'static str, Vec<String>)> {
    let failed = evaluation
        .failed
        .iter()
        .map(|failed| format!("{}: {}", failed.name, failed.error));
    let skipped = evaluation.skipped.iter().map(|skipped| skipped.describe());
    let lists: [(_, Vec<_>); 2] = [
        ("Failed, and in no total", failed.collect()),
        ("Skipped", skipped.collect()),
    ];
    lists
        .into_iter()
        .filter(|(_, lines)| !lines.is_empty())
        .collect()
}
