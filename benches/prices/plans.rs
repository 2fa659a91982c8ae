//! What `always` makes of a workload. No timing chooses a plan here, so every run is a fresh one.

use anyhow::Result;
use cvmtune_model::statistics;
use cvmtune_report::text::{self, number};

use crate::common::analytics::{self, ALWAYS, UNITS_ALONE};
use crate::common::stage::Stage;
use crate::common::table::{self, Figure, Target};
use crate::common::workload::Workload;

const CALIBRATIONS: usize = 5;
const WORST_OVER_STOCK: f64 = 2.0;
/// About what the daemon publishes while the machine reads 200 MiB/s through bounce buffers.
const BOUNCING: &str = "SET cvmtune.mode = always; SET cvmtune.eta_dm = 6e-5";

/// Times only the statements whose plan changes.
pub fn under_the_probes_alone(stage: &Stage, runs: usize) -> Result<()> {
    let mut sessions = [stage.session("")?, stage.session(ALWAYS)?];
    let mut times = Vec::new();
    for statement in &stage.statements {
        let [stock, always] = &mut sessions;
        if analytics::plan(stock, &statement.sql)? != analytics::plan(always, &statement.sql)? {
            times.push(analytics::fastest_seconds(
                &mut sessions,
                &[0, 1],
                &statement.sql,
                runs,
            )?);
        }
    }
    println!(
        "\nWith no units and no fit, the probes' prices change {} plans.",
        times.len()
    );
    if !times.is_empty() {
        table::print(&[
            total(
                "Those statements, always",
                &times,
                1,
                ("stock", 0),
                Target::RatioAtMost(1.0),
            ),
            worst(&times, 1),
        ]);
    }
    Ok(())
}

pub fn under_the_fit(stage: &Stage, workload: &Workload) -> Result<()> {
    let runs = workload.runs;
    let mut sessions = [
        stage.session("")?,
        stage.session(&analytics::pgtune_settings())?,
        stage.session(UNITS_ALONE)?,
        stage.session(ALWAYS)?,
    ];
    let arms @ [stock, pgtune, units, always] = [0, 1, 2, 3];
    let times = (stage.statements.iter())
        .map(|statement| analytics::fastest_seconds(&mut sessions, &arms, &statement.sql, runs))
        .collect::<Result<Vec<_>>>()?;

    let rows = stage
        .statements
        .iter()
        .zip(&times)
        .map(|(statement, seconds)| {
            let over_stock = |arm| table::ratio(seconds[arm], seconds[stock]);
            let [pgtune, units, always] = [pgtune, units, always].map(over_stock);
            [
                statement.name.clone(),
                number(seconds[stock]),
                pgtune,
                units,
                always,
            ]
        });
    let header = ["statement", "stock s", "pgtune", "units alone", "always"];
    println!("\n{}", text::table(&header, rows));
    println!(
        "Times are over stock's. Arms with the same plan share its runs, and = is stock's plan."
    );

    let geometric_mean = |arm: usize| {
        statistics::geometric_mean(times.iter().map(|seconds| seconds[arm])).unwrap_or(f64::NAN)
    };
    let at_most = Target::RatioAtMost;
    let over = |peer, goal| total("Total, always", &times, always, peer, at_most(goal));
    table::print(&[
        over(("units alone", units), 0.97),
        over(("pgtune", pgtune), 0.97),
        over(("stock", stock), if workload.is_cached { 1.0 } else { 0.6 }),
        Figure {
            name: "Geometric mean, always".into(),
            unit: "s",
            ours: geometric_mean(always),
            peer: Some(("units alone", geometric_mean(units))),
            target: at_most(0.93),
        },
        worst(&times, always),
    ]);
    Ok(())
}

/// A cached workload reads nothing, so other tables' bounces must leave its plans and costs alone.
pub fn beside_bounces(stage: &Stage) -> Result<()> {
    let mut sessions = [stage.session(ALWAYS)?, stage.session(BOUNCING)?];
    let mut same = 0.0;
    for statement in &stage.statements {
        let [quiet, bouncing] =
            (sessions.each_mut()).map(|it| analytics::explain(it, "COSTS", &statement.sql));
        same += f64::from(quiet? == bouncing?);
    }
    table::print(&[Figure {
        name: "The same plan and cost while other reads bounce".into(),
        unit: "statements",
        ours: same,
        peer: Some(("all", stage.statements.len() as f64)),
        target: Target::RatioAtLeast(1.0),
    }]);
    Ok(())
}

/// The stage's own calibration is the first. The later ones are timed too, which shows whether the
/// plans that they disagree on differ in speed.
pub fn after_fresh_calibrations(stage: &mut Stage, runs: usize) -> Result<()> {
    let mut plans = [Vec::new(), Vec::new()];
    let mut figures = Vec::new();
    for number in 1..=CALIBRATIONS {
        if number > 1 {
            eprintln!("Calibration {number} of {CALIBRATIONS}");
            stage.start_a_fresh_daemon()?;
            stage.measure()?;
            let mut sessions = [stage.session("")?, stage.session(ALWAYS)?];
            let times = (stage.statements.iter())
                .map(|it| analytics::fastest_seconds(&mut sessions, &[0, 1], &it.sql, runs))
                .collect::<Result<Vec<_>>>()?;
            let name = format!("Total after calibration {number}, always");
            let target = Target::RatioAtMost(1.0);
            figures.extend([
                total(&name, &times, 1, ("stock", 0), target),
                worst(&times, 1),
            ]);
        }
        for (plans, settings) in plans.iter_mut().zip([ALWAYS, UNITS_ALONE]) {
            let mut session = stage.session(settings)?;
            let each = (stage.statements.iter()).map(|it| analytics::plan(&mut session, &it.sql));
            plans.push(each.collect::<Result<Vec<_>>>()?);
        }
    }
    let count = stage.statements.len();
    let figure = |name: &str, plans: &[Vec<String>]| Figure {
        name: format!("The same plan after {CALIBRATIONS} calibrations, {name}"),
        unit: "statements",
        ours: (0..count)
            .filter(|&at| plans.iter().all(|one| one[at] == plans[0][at]))
            .count() as f64,
        peer: Some(("all", count as f64)),
        target: Target::RatioAtLeast(0.9),
    };
    figures.extend([
        figure("always", &plans[0]),
        figure("units alone", &plans[1]),
    ]);
    table::print(&figures);
    Ok(())
}

fn total(
    name: &str,
    times: &[Vec<f64>],
    arm: usize,
    (peer_name, peer): (&'static str, usize),
    target: Target,
) -> Figure {
    let sum = |arm: usize| times.iter().map(|seconds| seconds[arm]).sum();
    Figure {
        name: name.into(),
        unit: "s",
        ours: sum(arm),
        peer: Some((peer_name, sum(peer))),
        target,
    }
}

/// Stock is the first arm.
fn worst(times: &[Vec<f64>], arm: usize) -> Figure {
    let over_stock = |seconds: &&Vec<f64>| seconds[arm] / seconds[0];
    let worst = (times.iter()).max_by(|a, b| over_stock(a).total_cmp(&over_stock(b)));
    let worst = Vec::from_iter(worst.cloned());
    let target = Target::RatioAtMost(WORST_OVER_STOCK);
    total(
        "The worst statement, always",
        &worst,
        arm,
        ("stock", 0),
        target,
    )
}
