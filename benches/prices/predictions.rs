//! The extension's own cost of a scan or a join, as a time, beside the time that it takes.

use anyhow::{Context, Result};
use cvmtune_model::statistics::geometric_mean;
use cvmtune_report::text::{self, number};
use postgres::Client;

use crate::common::analytics;
use crate::common::stage::Stage;
use crate::common::table::{self, Figure, Target};

const SIZES: [u32; 4] = [2_500, 45_000, 500_000, 2_000_000];
const WIDE_SIZES: [u32; 2] = [45_000, 2_000_000];
const KEYS: [&str; 3] = ["bigint", "timestamp", "text"];
pub const INDEX_PROBES: &str = "nestloop indexscan";
const METHODS: [&str; 3] = ["hashjoin", "mergejoin", INDEX_PROBES];
const RUNS: usize = 3;
/// A plain scan, like the one that the cost unit is measured on.
const SCAN: &str = "SELECT FROM picks_45000 WHERE as_bigint < 0";
const SCANS_BESIDE_A_RUN: usize = 5;
const GOOD: std::ops::RangeInclusive<f64> = 0.67..=1.5;

/// The methods that are on, the size of the table, a name, and the query.
fn queries() -> Vec<(&'static str, u32, &'static str, String)> {
    let mut queries = Vec::new();
    for methods in METHODS {
        for size in SIZES {
            queries.extend(KEYS.map(|key| (methods, size, key, join(size, key))));
        }
    }
    for size in WIDE_SIZES {
        let scan = |filter| format!("SELECT count(amount) FROM wide_{size} WHERE {filter}");
        let of_items =
            format!("SELECT count(*) FROM wide_{size} JOIN items_45000 ON as_bigint = item");
        let of_parcels = format!(
            "SELECT sum(amount) FROM picks_2500 LEFT JOIN wide_{size} ON parcel = as_bigint"
        );
        queries.extend([
            ("scan", size, "wide, early column", scan("depot = 7")),
            ("scan", size, "wide, numeric", scan("insured > 8000")),
            ("scan", size, "wide, text", scan("remark = 'note '")),
            ("hashjoin", size, "wide outer side", of_items),
            (INDEX_PROBES, size, "wide, in runs", of_parcels),
        ]);
    }
    queries
}

pub fn run(stage: &Stage) -> Result<()> {
    let (mut rows, mut good) = (Vec::new(), [0.0; 3]);
    for (methods, size, name, sql) in queries() {
        let mut priced = session(stage, methods)?;
        let mut units_alone = session(stage, methods)?;
        units_alone.batch_execute("SET cvmtune.penalty_scale = 0")?;
        let (seconds, scans) = time_beside_scans(&mut priced, &sql)?;
        let predicted = predicted_seconds(&mut priced, &sql)?;
        let in_scans = |session: &mut Client| -> Result<f64> {
            Ok(predicted_seconds(session, &sql)? / predicted_seconds(session, SCAN)? / scans)
        };
        let ratios = [
            predicted / seconds,
            in_scans(&mut priced)?,
            in_scans(&mut units_alone)?,
        ];
        for (good, ratio) in good.iter_mut().zip(ratios) {
            *good += f64::from(GOOD.contains(&ratio));
        }
        let [in_seconds, fitted, alone] = ratios.map(|ratio| format!("{ratio:.2}"));
        rows.push([
            methods.into(),
            size.to_string(),
            name.into(),
            number(seconds),
            in_seconds,
            fitted,
            alone,
        ]);
    }
    let figure = |name: &str, ours| Figure {
        name: format!("Predicted within 0.67 to 1.5, {name}"),
        unit: "queries",
        ours,
        peer: Some(("all", rows.len() as f64)),
        target: Target::RatioAtLeast(0.9),
    };
    let figures = [
        figure("in seconds", good[0]),
        figure("in scans", good[1]),
        figure("in scans, by the units alone", good[2]),
    ];
    let header = [
        "method",
        "rows",
        "query",
        "measured s",
        "predicted over that",
        "in scans",
        "by units alone",
    ];
    println!("\n{}", text::table(&header, rows));
    table::print(&figures);
    Ok(())
}

/// Returns the query's fastest time, and how many plain scans take as long at the same moment. A
/// host may have changed its speed since the fit, which only the second figure leaves out.
fn time_beside_scans(session: &mut Client, sql: &str) -> Result<(f64, f64)> {
    let (mut joins, mut scans) = (Vec::new(), Vec::new());
    for run in 0..=RUNS {
        // The join has pushed the scan's table out of the cache.
        analytics::seconds(session, SCAN)?;
        for _ in 0..SCANS_BESIDE_A_RUN {
            scans.push(analytics::seconds(session, SCAN)?);
        }
        if run < RUNS {
            joins.push(analytics::seconds(session, sql)?);
        }
    }
    let fastest = joins.iter().copied().fold(f64::MAX, f64::min);
    let typical = geometric_mean(joins).zip(geometric_mean(scans));
    let (join, scan) = typical.context("nothing was timed")?;
    Ok((fastest, join / scan))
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

pub fn cost(session: &mut Client, sql: &str) -> Result<f64> {
    let plan = analytics::explain(session, "COSTS", sql)?;
    let total = |line: &String| line.split_once("..")?.1.split_once(' ')?.0.parse().ok();
    plan.first().and_then(total).context("EXPLAIN gave no cost")
}

fn predicted_seconds(session: &mut Client, sql: &str) -> Result<f64> {
    let unit = "SELECT value FROM cvmtune.parameters WHERE name = 'cost_unit_ns'";
    Ok(cost(session, sql)? * session.query_one(unit, &[])?.get::<_, f64>(0) / 1e9)
}
