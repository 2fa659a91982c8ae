//! A workload's tables: each statement, and then the figures.

use cvmtune_report::text::{self, number};

use crate::common::table::{self, Figure, Target, ratio};
use crate::common::workload::{Statement, Workload};
use crate::fresh::{Comparison, Pair};
use crate::learning::Learning;

pub fn print(
    workload: &Workload,
    statements: &[Statement],
    learning: Option<Learning>,
    fresh: &[Comparison],
    planning_ms: Option<[f64; 2]>,
) {
    let rows = statements.iter().zip(fresh).map(|(statement, one)| {
        let stock = one.guarded.stock_seconds;
        [
            statement.name.clone(),
            number(stock),
            ratio(one.stock_again_seconds, stock),
            ratio(one.pgtune_seconds, stock),
            ratio(one.guarded.seconds, stock),
            verdict(&one.guarded),
        ]
    });
    let header = [
        "statement",
        "stock s",
        "stock again",
        "pgtune",
        "guarded",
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
            Target::RatioAtMost(workload.guarded_goal),
        ),
        time(
            "Total, guarded",
            guarded,
            ("pgtune", total(|one| one.pgtune_seconds)),
            Target::RatioAtMost(0.9),
        ),
        time(
            "The noise: stock again",
            total(|one| one.stock_again_seconds),
            ("stock", stock),
            Target::Within(0.05),
        ),
        slower(fresh.iter().map(|one| &one.guarded)),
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
    figures.extend(learning.map(|learning| {
        time(
            &format!("Replays until settled, {} trials", learning.trials),
            learning.replay_seconds,
            ("a pass of stock", stock),
            Target::RatioAtMost(15.0),
        )
    }));
    table::print(&figures);
    if planning_ms.is_none() {
        println!("No planning time: no statement settled on stock.");
    }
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

fn slower<'a>(pairs: impl Iterator<Item = &'a Pair>) -> Figure {
    Figure {
        name: "Over 10% slower beyond noise".into(),
        unit: "statements",
        ours: pairs.filter(|pair| pair.is_slower).count() as f64,
        peer: None,
        target: Target::AtMost(0.0),
    }
}
