//! Builds the document that reports an evaluation.

use super::{Arm, Evaluation, Figures, Measured};
use crate::runner::Agreement;
use cvmtune_report::plot::Series;
use cvmtune_report::text::{at_least, count, milliseconds, number, percent};
use cvmtune_report::{Block, Table};

const TOTALS_HEADER: [&str; 9] = [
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
const LEGEND: &str = "Savings are shares of stock's time; median, deviation and maximum are over the queries' own savings. \
    Slower counts the queries over 10% slower than stock, beyond noise.";

const QUERIES_LEGEND: &str = "* another plan than stock's.  = not run: it has that arm's plan, and shares its times.  ≥ timed out.";

pub fn document(evaluation: &Evaluation) -> Vec<Block> {
    let Evaluation {
        queries, server, ..
    } = evaluation;
    let headline = Block::Paragraph(format!(
        "{} on PostgreSQL {}, database {}; each time is the median of {}.",
        count(queries.len(), "query", "queries"),
        server.version,
        server.database,
        count(evaluation.runs, "run", "runs"),
    ));
    let begun = Block::Note(format!(
        "Begun {}.",
        evaluation.started_at.strftime("%F %R UTC")
    ));
    let remarks = Block::List(remarks(evaluation));
    let failed = evaluation
        .failed
        .iter()
        .map(|failed| format!("{}: {}", failed.name, failed.error));
    let skipped = evaluation.skipped.iter().map(|skipped| skipped.describe());
    let failed = Block::TitledList("Failed, and in no total", failed.collect());
    let skipped = Block::TitledList("Skipped", skipped.collect());
    if queries.is_empty() {
        let opening = Block::PageOnly(vec![headline, begun]);
        return vec![
            opening,
            Block::Summary(vec![remarks]),
            failed,
            skipped,
            settings(evaluation),
        ];
    }
    let medians = |arm: &Arm| {
        let times = queries.iter().filter_map(|query| query.arms.get(arm));
        series(*arm, times.map(|times| times.ms).collect())
    };
    let arms = || evaluation.settings.keys();
    let header: Vec<_> = ["query"]
        .into_iter()
        .chain(arms().map(|arm| arm.label()))
        .chain(["notes"])
        .collect();
    vec![
        Block::Summary(vec![
            headline,
            Block::PageOnly(vec![begun]),
            Block::Heading("Totals".into()),
            totals(evaluation),
            Block::Note(LEGEND.into()),
            remarks,
        ]),
        Block::Heading("Latency distribution".into()),
        Block::Distributions(
            arms().map(medians).collect(),
            "share of queries at or under",
        ),
        failed,
        skipped,
        Block::Heading("Queries".into()),
        Block::Table(Table {
            is_numeric: true,
            is_linked: true,
            ..Table::new(&header, queries.iter().map(query_row))
        }),
        Block::Note(QUERIES_LEGEND.into()),
        Block::Heading("Runs and plans".into()),
        Block::PageOnly(queries.iter().enumerate().map(details).collect()),
        settings(evaluation),
    ]
}

fn series(arm: Arm, values_ms: Vec<f64>) -> Series {
    Series {
        label: arm.label(),
        colour: arm as usize,
        values_ms,
    }
}

fn details((row, measured): (usize, &Measured)) -> Block {
    let Measured { query, arms, .. } = measured;
    let ran = arms.iter().filter(|(_, times)| times.shared_with.is_none());
    let runs = ran.map(|(&arm, times)| series(arm, times.runs_ms.clone()));
    let mut body = vec![Block::Strips(runs.collect())];
    let reason = measured.learning.iter().flat_map(|it| &it.reason);
    body.extend(reason.map(|reason| Block::Paragraph(format!("The guard: {reason}"))));
    for (arm, _) in arms.iter().filter(|(_, times)| times.rows_differ) {
        let text = format!("The rows under {} differ from stock's.", arm.label());
        body.push(Block::Verdict("failed", text));
    }
    let mut sql: String = query
        .settings
        .iter()
        .map(|it| format!("SET {it};\n"))
        .collect();
    sql += &query.sql;
    for (number, value) in (1..).zip(&query.values) {
        sql += &format!("\n-- ${number} = {}", value.as_deref().unwrap_or("NULL"));
    }
    body.push(Block::Preformatted(sql));
    for (index, plan) in measured.plans.iter().enumerate() {
        let users = arms.iter().filter(|(_, times)| times.plan == index);
        let users: Vec<_> = users.map(|(arm, _)| arm.label()).collect();
        let (against, plan) = match measured.plans.first().filter(|_| index > 0) {
            Some(stock) => (
                ", against stock's",
                Block::Difference(stock.clone(), plan.clone()),
            ),
            None => ("", Block::Preformatted(plan.clone())),
        };
        let title = format!("The plan of {}{against}", users.join(", "));
        body.extend([Block::Subheading(title), plan]);
    }
    Block::Details {
        row,
        title: query.name.clone(),
        note: count(measured.plans.len(), "plan", "plans"),
        body,
    }
}

fn settings(
    Evaluation {
        server, settings, ..
    }: &Evaluation,
) -> Block {
    let mut blocks = vec![Block::Heading("Settings".into())];
    if !server.parameters.is_empty() {
        let parameters =
            (server.parameters.iter()).map(|(name, it)| (name, it.value, it.source.as_str()));
        let units = server
            .cost_units
            .iter()
            .map(|(name, &it)| (name, it, "measured"));
        let rows = (parameters.chain(units))
            .map(|(name, value, source)| [name.clone(), number(value), source.into()]);
        blocks.push(Block::table(&["name", "value", "source"], rows));
    }
    for (arm, settings) in settings.iter().filter(|(arm, _)| !arm.is_stock()) {
        blocks.push(Block::Subheading(arm.label().into()));
        blocks.push(Block::Preformatted(settings.join(";\n")));
    }
    Block::PageOnly(blocks)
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

fn totals(evaluation: &Evaluation) -> Block {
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
    let groups = groups.into_iter().filter(|(_, rows)| !rows.is_empty());
    Block::grouped(
        &TOTALS_HEADER,
        groups.map(|(name, rows)| (name.into(), rows)),
    )
}

fn query_row(query: &Measured) -> Vec<String> {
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

/// Lists what a reader must know to trust the totals.
fn remarks(evaluation: &Evaluation) -> Vec<String> {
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
