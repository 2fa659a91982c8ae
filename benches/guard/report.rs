//! A workload's tables: each statement, and then the figures.

use cvmtune_report::text::{self, number};

use crate::common::table::{self, Figure, Target, ratio};
use crate::common::workload::Statement;
use crate::fresh::{Comparison, Pair};
use crate::learning::Learning;

pub fn print_guarded(
    statements: &[Statement],
    learning: &Learning,
    fresh: &[Comparison],
    planning_ms: Option<[f64; 2]>,
) {
    let each = statements.iter().zip(fresh).zip(&learning.executions);
    let rows = each.map(|((statement, one), executions)| {
        let stock = one.guarded.stock_seconds;
        [
            statement.name.clone(),
            number(stock),
            ratio(one.stock_again_seconds, stock),
            ratio(one.pgtune_seconds, stock),
            ratio(one.guarded.seconds, stock),
            executions.len().to_string(),
            verdict(&one.guarded),
        ]
    });
    let header = [
        "statement",
        "stock s",
        "stock again",
        "pgtune",
        "guarded",
        "learnt in",
        "verdict",
    ];
    println!("\n{}", text::table(&header, rows));
    println!(
        "Times are over stock's. Arms with the same plan share its runs, and = is stock's plan."
    );

    let total = |seconds: fn(&Comparison) -> f64| fresh.iter().map(seconds).sum::<f64>();
    let (stock, guarded) = (
        total(|one| one.guarded.stock_seconds),
        total(|one| one.guarded.seconds),
    );
    let mut figures = vec![
        time(
            "Total, guarded",
            guarded,
            ("stock", stock),
            Target::RatioAtMost(0.87),
        ),
        time(
            "Total, guarded",
            guarded,
            ("pgtune", total(|one| one.pgtune_seconds)),
            Target::RatioBelow(1.0),
        ),
        time(
            "The noise: stock again",
            total(|one| one.stock_again_seconds),
            ("stock", stock),
            Target::Within(0.05),
        ),
        slower("guarded", fresh.iter().map(|one| &one.guarded)),
    ];
    figures.extend(planning_ms.map(|[ours, stock]| Figure {
        unit: "ms",
        ..time(
            "Planning, settled stock verdicts",
            ours,
            ("stock", stock),
            Target::RatioAtMost(1.05),
        )
    }));
    table::print(&figures);
    if planning_ms.is_none() {
        println!("No planning time: no statement settled on stock.");
    }

    let executions = || learning.executions.iter().flatten();
    let as_stock: f64 = (learning.executions.iter().zip(fresh))
        .map(|(executions, one)| executions.len() as f64 * one.guarded.stock_seconds)
        .sum();
    println!(
        "\nLearning took {} executions and {} s; as many of stock's fresh runs take {} s.\n\
         By the guard's own count, {} trials lost {} s.",
        executions().count(),
        number(executions().sum()),
        number(as_stock),
        learning.trials,
        number(learning.lost_seconds),
    );
}

pub fn print_tuned(statements: &[Statement], options: &str, fresh: &[Pair]) {
    let rows = statements.iter().zip(fresh).map(|(statement, one)| {
        [
            statement.name.clone(),
            number(one.stock_seconds),
            ratio(one.seconds, one.stock_seconds),
            verdict(one),
        ]
    });
    println!(
        "\n{}",
        text::table(&["statement", "stock s", "tuned", "verdict"], rows)
    );
    println!("A plan that was timed above keeps those runs, with stock's beside them.");
    let total = |seconds: fn(&Pair) -> f64| fresh.iter().map(seconds).sum::<f64>();
    table::print(&[
        time(
            &format!("Total, after tune {options}"),
            total(|one| one.seconds),
            ("stock", total(|one| one.stock_seconds)),
            Target::RatioAtMost(0.82),
        ),
        slower("tuned", fresh.iter()),
    ]);
}

fn verdict(pair: &Pair) -> String {
    format!(
        "{}{}",
        pair.verdict,
        if pair.is_slower { ", SLOWER" } else { "" }
    )
}

fn time(name: &str, ours: f64, peer: (&'static str, f64), target: Target) -> Figure {
    Figure {
        name: name.into(),
        unit: "s",
        ours,
        peer: Some(peer),
        target,
    }
}

fn slower<'a>(arm: &str, pairs: impl Iterator<Item = &'a Pair>) -> Figure {
    Figure {
        name: format!("Over 10% slower beyond noise, {arm}"),
        unit: "statements",
        ours: pairs.filter(|pair| pair.is_slower).count() as f64,
        peer: None,
        target: Target::AtMost(0.0),
    }
}
