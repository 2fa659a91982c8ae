//! Builds the document that reports an evaluation.

use super::summary::opening;
use super::{Arm, Evaluation, Figures, Measured};
use crate::runner::{Agreement, Failed};
use crate::sources::Skipped;
use cvmtune_report::plot::{Chart, Series};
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

/// The answer, and what a reader must know to trust it.
pub fn summary(evaluation: &Evaluation) -> Vec<Block> {
    const SHOWN_FAILURES: usize = 3;
    let mut blocks = opening(evaluation);
    let failed = &evaluation.failed[..evaluation.failed.len().min(SHOWN_FAILURES)];
    // Where nothing ran, why each statement was skipped is all that there is to say.
    let skipped = if evaluation.queries.is_empty() {
        &evaluation.skipped[..]
    } else {
        &[]
    };
    blocks.extend(left_out("Failed, and in no total", failed, skipped));
    let mut lines = caveats(evaluation);
    lines.push(format!(
        "--details shows every arm's times for {}, and what failed ({}) or was skipped ({}).",
        count(evaluation.queries.len(), "query", "queries"),
        evaluation.failed.len(),
        evaluation
            .skipped
            .iter()
            .map(|it| it.occurrences)
            .sum::<u64>()
    ));
    blocks.push(Block::List(lines));
    blocks
}

/// The whole report, with every table.
pub fn document(evaluation: &Evaluation) -> Vec<Block> {
    let mut blocks = opening(evaluation);
    blocks.extend(tables(evaluation));
    blocks
}

fn tables(evaluation: &Evaluation) -> Vec<Block> {
    let (queries, server) = (&evaluation.queries, &evaluation.server);
    let headline = Block::Paragraph(format!(
        "{} on PostgreSQL {}, database {}; each time is the median of {}.",
        count(queries.len(), "query", "queries"),
        server.version,
        server.database,
        count(evaluation.runs, "run", "runs"),
    ));
    let begun = evaluation.started_at.strftime("%F %R UTC");
    let begun = Block::Note(format!("Begun {begun}."));
    let remarks = Block::List([caveats(evaluation), remarks(evaluation)].concat());
    let title = "Failed, and in no total";
    let [failed, skipped] = left_out(title, &evaluation.failed, &evaluation.skipped);
    if queries.is_empty() {
        let opening = Block::PageOnly(vec![headline, begun]);
        let summary = Block::Summary(vec![remarks]);
        return vec![opening, summary, failed, skipped, settings(evaluation)];
    }
    let medians = |arm: &Arm| {
        let times = queries.iter().filter_map(|query| query.arms.get(arm));
        series(*arm, times.map(|times| times.ms).collect())
    };
    let arms = || evaluation.settings.keys();
    let mut header = vec!["query"];
    header.extend(arms().map(|arm| arm.label()).chain(["notes"]));
    vec![
        Block::Summary(vec![
            headline,
            Block::PageOnly(vec![begun]),
            Block::Heading("Totals".into()),
            totals(evaluation),
            Block::Note(LEGEND.into()),
            remarks,
        ]),
        Block::Heading("Share of queries at or under each latency".into()),
        Block::Chart(Chart::distributions(arms().map(medians).collect())),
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
    // The two arms that search seldom run together, so they share a colour.
    (arm.label(), arm.min(Arm::Guarded) as usize, values_ms)
}

fn details((row, measured): (usize, &Measured)) -> Block {
    let Measured { query, arms, .. } = measured;
    let ran = arms.iter().filter(|(_, times)| times.shared_with.is_none());
    let runs = ran.map(|(&arm, times)| series(arm, times.runs_ms.clone()));
    let mut body = vec![Block::Chart(Chart::strips(runs.collect()))];
    let reason = measured.learning.iter().flat_map(|it| &it.reason);
    body.extend(reason.map(|reason| Block::Paragraph(format!("The guard: {reason}"))));
    body.extend(measured.finding.clone().map(Block::Paragraph));
    for (arm, _) in arms.iter().filter(|(_, times)| times.rows_differ) {
        let text = format!("The rows under {} differ from stock's.", arm.label());
        body.push(Block::Verdict("failed", text));
    }
    let set = |setting| format!("SET {setting};\n");
    let mut sql: String = query.settings.iter().map(set).collect();
    sql += &query.sql;
    for (number, value) in (1..).zip(&query.values) {
        sql += &format!("\n-- ${number} = {}", value.as_deref().unwrap_or("NULL"));
    }
    body.push(Block::Preformatted(sql));
    for (index, plan) in measured.plans.iter().enumerate() {
        let users = arms.iter().filter(|(_, times)| times.plan == index);
        let users: Vec<_> = users.map(|(arm, _)| arm.label()).collect();
        let mut title = format!("The plan of {}", users.join(", "));
        let plan = if let Some(stock) = measured.plans.first().filter(|_| index > 0) {
            title += ", against stock's";
            Block::Difference(stock.clone(), plan.clone())
        } else {
            Block::Preformatted(plan.clone())
        };
        body.extend([Block::Subheading(title), plan]);
    }
    Block::Details {
        row,
        title: query.name.clone(),
        note: count(measured.plans.len(), "plan", "plans"),
        body,
    }
}

fn settings(evaluation: &Evaluation) -> Block {
    let (server, settings) = (&evaluation.server, &evaluation.settings);
    let mut blocks = vec![Block::Heading("Settings".into())];
    if !server.parameters.is_empty() {
        let row = |name: &str, value, source: &str| [name.into(), number(value), source.into()];
        let (parameters, units) = (server.parameters.iter(), server.cost_units.iter());
        let rows = parameters.map(|(name, it)| row(name, it.value, it.source.as_str()));
        let rows = rows.chain(units.map(|(name, &value)| row(name, value, "measured")));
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
        Some(figures) if *arm == Arm::Stock => Some(row(arm.label(), figures)[..2].to_vec()),
        Some(figures) => Some(row(arm.label(), figures)),
        None => (evaluation.unavailable.contains_key(arm))
            .then(|| vec![arm.label().into(), "unavailable".into()]),
    };
    let of_arms = |arms: &[Arm]| arms.iter().filter_map(of_arm).collect::<Vec<_>>();
    let hindsight = [
        ("on other runs", &totals.hindsight),
        ("on the same runs", &totals.hindsight_same_runs),
    ];
    let chosen = |(label, figures): &(&str, &Option<_>)| Some(row(label, figures.as_ref()?));
    let always_on = [
        Arm::Pgtune,
        Arm::WorkMem,
        Arm::Units,
        Arm::Penalties,
        Arm::Both,
    ];
    let hindsight = hindsight.iter().filter_map(chosen).collect();
    let groups = [
        ("Noise floor", of_arms(&[Arm::Stock, Arm::StockAgain])),
        ("Always on", of_arms(&always_on)),
        ("After learning", of_arms(&[Arm::Guarded, Arm::Settings])),
        ("Hindsight, chosen", hindsight),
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
            ("adopted" | "recommended", Some(candidate)) => Some(format!("{verdict} {candidate}")),
            ("stock", _) => Some("kept stock".into()),
            (unsettled, _) => Some(format!("still {unsettled}")),
        }
    });
    let rows = match query.rows {
        Agreement::Agree => None,
        Agreement::Reordered => Some("ties in another order"),
        Agreement::Differ => Some("ROWS DIFFER"),
        Agreement::NotRepeatable => Some("rows not repeatable"),
        Agreement::Unchecked => Some("rows unchecked"),
    };
    let notes: Vec<_> = verdict.into_iter().chain(rows.map(Into::into)).collect();
    let name = [query.query.name.clone()].into_iter();
    name.chain(times).chain([notes.join(", ")]).collect()
}

/// Lists what a reader must know to trust any figure.
fn caveats(evaluation: &Evaluation) -> Vec<String> {
    let Evaluation {
        queries, totals, ..
    } = evaluation;
    let mut remarks = Vec::new();
    if let Some(reason) = &evaluation.stopped {
        remarks.push(format!(
            "Stopped early, with {} not run: {reason}.",
            count(evaluation.not_run.len(), "query", "queries")
        ));
    }
    remarks.extend(rows_remark(queries));
    if totals.arms.values().any(|figures| figures.timeouts > 0) {
        remarks.push(format!(
            "A query that timed out counts as {}, so a total marked ≥ is too low, and savings that involve it are not exact.",
            milliseconds(evaluation.timeout_ms)
        ));
    }
    let mut causes: Vec<(Vec<_>, &String)> = Vec::new();
    for (arm, cause) in &evaluation.unavailable {
        match causes.iter_mut().find(|(_, known)| *known == cause) {
            Some((arms, _)) => arms.push(arm.label()),
            None => causes.push((vec![arm.label()], cause)),
        }
    }
    for (arms, cause) in causes {
        remarks.push(format!("Unavailable ({}): {cause}.", arms.join(", ")));
    }
    remarks
}

/// Explains the tables.
fn remarks(evaluation: &Evaluation) -> Vec<String> {
    let Evaluation {
        queries, totals, ..
    } = evaluation;
    let mut remarks = Vec::new();
    if let Some(cost) = totals.learning.as_ref().filter(|it| it.executions > 0) {
        remarks.push(format!(
            "Learning took {} and {}, which a server spends in the background. The guard adopted a plan for {}.",
            count(cost.executions, "execution", "executions"),
            milliseconds(cost.ms),
            count(cost.adopted, "query", "queries"),
        ));
    }
    let learnings = queries.iter().flat_map(|query| &query.learning);
    let cheap = learnings.filter(|it| it.verdict.is_none() && it.reason.is_none());
    remarks.extend(left_alone(cheap.count()));
    if totals.hindsight_same_runs.is_some() {
        remarks.push("Hindsight takes for each query the fastest of stock, units, penalties and both, which no setting can do. Where it is chosen and scored on the same runs, as in the paper, it counts noise as gain.".into());
    }
    let pgtune = evaluation.settings.get(&Arm::Pgtune);
    if pgtune.is_some_and(|settings| settings.len() == 1) {
        let remark = "pgtune ran without its effective_cache_size; pass the server's --memory.";
        remarks.push(remark.into());
    }
    remarks
}

/// Says how many queries the extension does not plan, if there are any.
pub(crate) fn left_alone(queries: usize) -> Option<String> {
    let queries = (queries > 0).then(|| count(queries, "query", "queries"))?;
    Some(format!(
        "cvmtune leaves {queries} alone, for reading no table, or being under cvmtune.sample_min_time or --above-cost."
    ))
}

/// Lists the queries that failed, under `title`, and those that were skipped.
pub(crate) fn left_out(title: &'static str, failed: &[Failed], skipped: &[Skipped]) -> [Block; 2] {
    let failed = failed.iter().map(|it| format!("{}: {}", it.name, it.error));
    let skipped = skipped.iter().map(Skipped::describe);
    [
        Block::TitledList(title, failed.collect()),
        Block::TitledList("Skipped", skipped.collect()),
    ]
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
