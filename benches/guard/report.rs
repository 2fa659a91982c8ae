//! A workload's tables: each statement, and then the figures.

use cvmtune_report::text::{self, number};

use crate::common::table::{self, Figure, Target, ratio};
use crate::common::workload::{Statement, Workload};
use crate::fresh::{Arm, Comparison, stock_again_seconds, total_seconds};
use crate::learning::Learning;

pub fn print(
    workload: &Workload,
    statements: &[Statement],
    learning: Option<Learning>,
    fresh: &[Comparison],
    planning_ms: Option<[f64; 2]>,
) {
    let rows = statements.iter().zip(fresh).map(|(statement, one)| {
        let stock = one.seconds[&Arm::Stock];
        [
            statement.name.clone(),
            number(stock),
            ratio(one.stock_again_seconds, stock),
            ratio(one.seconds[&Arm::Pgtune], stock),
            ratio(one.seconds[&Arm::Guarded], stock),
            verdict(one),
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

    let [stock, guarded, pgtune] =
        [Arm::Stock, Arm::Guarded, Arm::Pgtune].map(|arm| total_seconds(fresh, arm));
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
            ("pgtune", pgtune),
            Target::RatioAtMost(if workload.unfinished.is_empty() {
                0.9
            } else {
                0.5
            }),
        ),
        time(
            "Total, with the recommended accepted",
            fresh.iter().map(|one| one.accepted_seconds).sum(),
            ("stock", stock),
            Target::RatioAtMost(workload.guarded_goal),
        ),
        time(
            "The noise: stock again",
            stock_again_seconds(fresh),
            ("stock", stock),
            Target::Within(0.05),
        ),
        slower(fresh),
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
    figures.extend(
        learning
            .as_ref()
            .and_then(|it| it.seconds_to_half(fresh))
            .map(|seconds| {
                time(
                    "Replays until half of the saving",
                    seconds,
                    ("a pass of stock", stock),
                    Target::RatioAtMost(1.5),
                )
            }),
    );
    figures.extend(learning.map(|learning| {
        time(
            &format!("Replays until settled, {} trials", learning.trials),
            learning.replay_seconds,
            ("a pass of stock", stock),
            Target::RatioAtMost(6.0),
        )
    }));
    table::print(&figures);
    if planning_ms.is_none() {
        println!("No planning time: no statement settled on stock.");
    }
}

fn verdict(one: &Comparison) -> String {
    format!(
        "{}{}",
        one.verdict,
        if one.is_slower { ", SLOWER" } else { "" }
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

fn slower(fresh: &[Comparison]) -> Figure {
    Figure {
        name: "Over 10% slower beyond noise".into(),
        unit: "statements",
        ours: fresh.iter().filter(|one| one.is_slower).count() as f64,
        peer: None,
        target: Target::AtMost(0.0),
    }
}
