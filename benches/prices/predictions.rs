//! The extension's own cost of a join, as a time, beside the time that the join takes.

use anyhow::{Context, Result};
use cvmtune_report::text::{self, number};
use postgres::Client;

use crate::common::analytics;
use crate::common::stage::Stage;
use crate::common::table::{self, Figure, Target};

const SIZES: [u32; 4] = [2_500, 45_000, 500_000, 2_000_000];
const KEYS: [&str; 3] = ["bigint", "timestamp", "text"];
pub const INDEX_PROBES: &str = "nestloop indexscan";
const METHODS: [&str; 3] = ["hashjoin", "mergejoin", INDEX_PROBES];
const RUNS: usize = 3;
const GOOD: std::ops::RangeInclusive<f64> = 0.67..=1.5;

pub fn run(stage: &Stage) -> Result<()> {
    let (mut rows, mut good) = (Vec::new(), [0.0; 2]);
    for methods in METHODS {
        let mut sessions = [session(stage, methods)?];
        let mut units_alone = session(stage, methods)?;
        units_alone.batch_execute("SET cvmtune.penalty_scale = 0")?;
        for (size, key) in SIZES
            .into_iter()
            .flat_map(|size| KEYS.map(|key| (size, key)))
        {
            let sql = join(size, key);
            let [seconds] = analytics::fastest_seconds(&mut sessions, &sql, RUNS)?;
            let ratios = [
                predicted_seconds(&mut sessions[0], &sql)? / seconds,
                predicted_seconds(&mut units_alone, &sql)? / seconds,
            ];
            for (good, ratio) in good.iter_mut().zip(ratios) {
                *good += f64::from(GOOD.contains(&ratio));
            }
            let [fitted, alone] = ratios.map(|ratio| format!("{ratio:.2}"));
            rows.push([
                methods.into(),
                size.to_string(),
                key.into(),
                number(seconds),
                fitted,
                alone,
            ]);
        }
    }
    let figure = |name: &str, ours| Figure {
        name: format!("Predicted within 0.67 to 1.5, {name}"),
        unit: "joins",
        ours,
        peer: Some(("all", rows.len() as f64)),
        target: Target::RatioAtLeast(0.9),
    };
    let figures = [
        figure("with the prices", good[0]),
        figure("units alone", good[1]),
    ];
    let header = [
        "method",
        "rows",
        "key",
        "measured s",
        "predicted over that",
        "by units alone",
    ];
    println!("\n{}", text::table(&header, rows));
    table::print(&figures);
    Ok(())
}

pub fn join(size: u32, key: &str) -> String {
    format!("SELECT sum(amount) FROM picks_{size} LEFT JOIN items_{size} USING (as_{key})")
}

/// A session under `always`, in which only these methods are on.
pub fn session(stage: &Stage, methods: &str) -> Result<Client> {
    let all = [
        "hashjoin",
        "mergejoin",
        "nestloop",
        "indexscan",
        "bitmapscan",
        "memoize",
    ];
    let switches = all.map(|method| format!("SET enable_{method} = {};", methods.contains(method)));
    stage.session(&format!("{} SET cvmtune.mode = always", switches.concat()))
}

pub fn predicted_seconds(session: &mut Client, sql: &str) -> Result<f64> {
    let plan = analytics::explain(session, "COSTS", sql)?;
    let cost = (plan.first())
        .and_then(|line| {
            line.split_once("..")?
                .1
                .split_once(' ')?
                .0
                .parse::<f64>()
                .ok()
        })
        .context("EXPLAIN gave no cost")?;
    let unit = "SELECT value FROM cvmtune.parameters WHERE name = 'cost_unit_ns'";
    Ok(cost * session.query_one(unit, &[])?.get::<_, f64>(0) / 1e9)
}
