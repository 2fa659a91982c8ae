//! An evaluation as one page that needs no other file.

use anyhow::Result;
use maud::{Markup, html};

use super::{Arm, Evaluation, Measured, wording};
use cvmtune_report::html::{cells, difference, header, page, table};
use cvmtune_report::plot::{self, Series};
use cvmtune_report::text::{count, number};

fn series(arm: Arm, values_ms: Vec<f64>) -> Series<'static> {
    Series {
        label: arm.label(),
        colour: arm as usize,
        values_ms,
    }
}

pub fn render(evaluation: &Evaluation) -> Result<String> {
    let medians = |&arm: &Arm| {
        series(
            arm,
            evaluation
                .queries
                .iter()
                .filter_map(|query| Some(query.arms.get(&arm)?.ms))
                .collect(),
        )
    };
    let distributions: Vec<_> = evaluation.settings.keys().map(medians).collect();
    let body = html! {
        p.quiet { (wording::headline(evaluation)) " Begun " (evaluation.started_at.strftime("%F %R UTC")) "." }
        h2 { "Totals" }
        div.wide { table.figures {
            (header(&wording::TOTALS_HEADER))
            @for (group, rows) in wording::totals(evaluation) {
                tbody {
                    tr.group { th colspan=(wording::TOTALS_HEADER.len()) { (group) } }
                    @for row in rows { tr { (cells(&row)) } }
                }
            }
        } }
        p.quiet { (wording::LEGEND) }
        ul { @for remark in wording::remarks(evaluation) { li { (remark) } } }
        @if !evaluation.queries.is_empty() {
            h2 { "Latency distribution" }
            (plot::distributions(&distributions, "share of queries at or under")?)
            h2 { "Queries" }
            div.wide { table.figures {
                (header(&wording::queries_header(evaluation)))
                @for (at, query) in evaluation.queries.iter().enumerate() {
                    tr {
                        td { a href={ "#query-" (at) } { (query.query.name) } }
                        (cells(wording::query_row(query).get(1..).unwrap_or_default()))
                    }
                }
            } }
            p.quiet { (wording::QUERIES_LEGEND) }
            h2 { "Runs and plans" }
            @for (at, query) in evaluation.queries.iter().enumerate() { (details(at, query)?) }
        }
        @for (title, lines) in wording::left_out(evaluation) {
            h2 { (title) }
            ul { @for line in lines { li { (line) } } }
        }
        h2 { "Settings" }
        (settings(evaluation))
    };
    Ok(page("cvmtune evaluation", body))
}

fn details(at: usize, measured: &Measured) -> Result<Markup> {
    let query = &measured.query;
    let ran = measured
        .arms
        .iter()
        .filter(|(_, times)| times.shared_with.is_none());
    let runs: Vec<_> = ran
        .map(|(&arm, times)| series(arm, times.runs_ms.clone()))
        .collect();
    let arms_with = |plan| {
        let arms = measured.arms.iter().filter(|(_, times)| times.plan == plan);
        arms.map(|(arm, _)| arm.label())
            .collect::<Vec<_>>()
            .join(", ")
    };
    Ok(html! {
        details {
            summary { (query.name) " " span.quiet { (count(measured.plans.len(), "plan", "plans")) } }
            // A link to the inside opens it.
            div id={ "query-" (at) } { (plot::strips(&runs)?) }
            @if let Some(reason) = measured.learning.as_ref().and_then(|learning| learning.reason.as_ref()) {
                p { "The guard: " (reason) }
            }
            @for (arm, _) in measured.arms.iter().filter(|(_, times)| times.rows_differ) {
                p.bad { "The rows under " (arm.label()) " differ from stock's." }
            }
            pre {
                @for setting in &query.settings { "SET " (setting) ";\n" }
                (query.sql)
                @for (number, value) in (1..).zip(&query.values) {
                    "\n-- $" (number) " = " (value.as_deref().unwrap_or("NULL"))
                }
            }
            @if let Some((stock, others)) = measured.plans.split_first() {
                h3 { "The plan of " (arms_with(0)) }
                pre { (stock) }
                @for (plan, other) in (1..).zip(others) {
                    h3 { "The plan of " (arms_with(plan)) ", against stock's" }
                    (difference(stock, other))
                }
            }
        }
    })
}

fn settings(evaluation: &Evaluation) -> Markup {
    let server = &evaluation.server;
    let parameters = (server.parameters.iter()).map(|(name, parameter)| {
        vec![
            name.clone(),
            number(parameter.value),
            parameter.source.as_str().into(),
        ]
    });
    let units = (server.cost_units.iter())
        .map(|(name, &value)| vec![name.clone(), number(value), "measured".into()]);
    html! {
        @if !server.parameters.is_empty() { (table(&["name", "value", "source"], parameters.chain(units))) }
        dl {
            @for (arm, settings) in evaluation.settings.iter().filter(|(arm, _)| !arm.is_stock()) {
                dt { (arm.label()) }
                dd { code { (settings.join("; ")) } }
            }
        }
    }
}
