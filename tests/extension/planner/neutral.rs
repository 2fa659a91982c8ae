//! At zero penalties the passes must give the stock plan, and at any penalties the stock rows.

use cvmtune_client::connection::connect;
use cvmtune_testkit::Cluster;
use cvmtune_workload::tpch;

use super::random;
use super::session::{self, PARALLEL, Session};

const PENALTIES: [&str; 3] = [
    "-c cvmtune.eta_dm=2e-5 -c cvmtune.eta_rmp=0.008",
    "-c cvmtune.eta_dm=0.05 -c cvmtune.eta_rmp=0",
    "-c cvmtune.eta_dm=0 -c cvmtune.eta_rmp=10",
];

/// How the plan differs from stock's, costs included.
fn difference(session: &mut Session, query: &str) -> Option<String> {
    let explain = |session: &mut Session| session.text(&format!("EXPLAIN {query}"));
    let passes = session.counter("passes");
    let (calibrated, stock) = (explain(session), session.stock(explain));
    assert!(
        session.counter("passes") > passes,
        "no pass ran for {query}"
    );
    (calibrated != stock).then(|| format!("{query}\n{calibrated}\nagainst stock's\n{stock}"))
}

#[test]
fn tpch_is_neutral_at_zero_and_gives_the_same_rows_under_penalties() {
    let Some((cluster, mut session)) = session::start() else {
        return;
    };
    tpch::load(
        &mut connect(&cluster.dsn().into()).unwrap().client,
        "tpc h",
        0.02,
    )
    .unwrap();
    session.run("SET search_path = \"tpc h\"");
    assert_eq!(session.text("SELECT count(*) FROM orders"), "30000");
    let queries = tpch::queries(0.02);
    assert_eq!(queries.len(), 22);
    for settings in ["RESET max_parallel_workers_per_gather", PARALLEL] {
        for query in &queries {
            if let Some(difference) = difference(session.run(settings), &query.sql) {
                panic!("Q{}: {difference}", query.number);
            }
        }
    }
    session.run("SET cvmtune.cache_budget = '64kB'");
    for (eta_dm, eta_rmp) in [(2e-4, 0.03), (2e-3, 0.3)] {
        session.run(&format!(
            "SET cvmtune.eta_dm = {eta_dm}; SET cvmtune.eta_rmp = {eta_rmp}"
        ));
        for query in &queries {
            session.assert_stock_rows(&query.sql);
        }
    }
    let changed = session.counter("changed");
    assert!(changed >= 10.0, "only {changed} plans changed");
    assert_eq!(session.counter("fallbacks"), 0.0);

    let refusal = tpch::load(
        &mut connect(&cluster.dsn().into()).unwrap().client,
        "tpc h",
        0.01,
    )
    .unwrap_err();
    assert!(refusal.to_string().contains("drop it, or name another"));
}

/// The random joins whose plan or costs are not stock's, and the passes that ran.
fn random_differences(session: &mut Session, eta: &str) -> (Vec<String>, f64) {
    // Any `eta_rmp` but 0 brings the whole charge for a fragile loop.
    session.run(&format!(
        "SET cvmtune.eta_dm = {eta}; SET cvmtune.eta_rmp = 0"
    ));
    let passes = session.counter("passes");
    let differences = random::seeds(400).filter_map(|seed| {
        let case = random::case(seed);
        let difference = difference(session.run(&case.settings), &case.query);
        session.run("ROLLBACK");
        Some(format!("seed {seed}: {}\n{}", case.settings, difference?))
    });
    (differences.collect(), session.counter("passes") - passes)
}

#[test]
fn random_joins_are_neutral_at_zero() {
    let Some((_cluster, mut session)) = session::start() else {
        return;
    };
    session
        .run(&random::tables())
        .run("VACUUM")
        .run("SET cvmtune.cache_budget = '1kB'");
    let (differences, passes_at_zero) = random_differences(&mut session, "0");
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));

    // A join whose winners cost nothing more needs no pass. This forces them all, and still
    // changes no cost. The planner takes costs within 1% as equal, so order decides a few.
    let (differences, passes) = random_differences(&mut session, "1e-200");
    let seeds = random::seeds(400).end as usize;
    println!(
        "{} of {seeds} differ with every pass forced",
        differences.len()
    );
    assert!(passes > 2.0 * passes_at_zero);
    assert!(
        differences.len() <= seeds / 100,
        "{}",
        differences.join("\n\n")
    );
    assert_eq!(session.counter("fallbacks"), 0.0);
}

#[test]
fn random_joins_give_the_same_rows_under_penalties() {
    let Some((cluster, mut session)) = session::start() else {
        return;
    };
    session.run(&random::tables()).run("VACUUM");
    for seed in random::seeds(400) {
        let case = random::case(seed);
        session.run(&case.settings).run(&random::penalties(seed));
        session.assert_stock_rows(&case.query);
        session.run("ROLLBACK");
    }
    assert!(session.counter("changed") >= 100.0);
    assert!(!cluster.log().contains("using the stock plan"));
}

/// What psql prints for a script in a new database, and the errors.
fn script(cluster: &Cluster, name: &str, options: &str) -> (String, Vec<String>) {
    cluster.psql("DROP DATABASE IF EXISTS script");
    cluster.psql("CREATE DATABASE script");
    let output = (cluster.program("psql").args(["-X", "-d", "script", "-f"]))
        .arg(format!("{}/tests/fixtures/sql/{name}.sql", env!("CARGO_MANIFEST_DIR")))
        .env("PGOPTIONS", format!("-c cvmtune.mode=always -c cvmtune.above_cost=0 -c cvmtune.alpha_rmp=2 -c cvmtune.cache_budget=1kB -c max_parallel_workers_per_gather=2 {options}"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let errors = String::from_utf8(output.stderr).unwrap();
    let errors = errors
        .lines()
        .filter(|line| line.contains("ERROR:"))
        .map(Into::into);
    (String::from_utf8(output.stdout).unwrap(), errors.collect())
}

#[test]
fn the_traps_are_neutral_at_zero() {
    let Some((cluster, _)) = session::start() else {
        return;
    };
    let passes = || cluster.psql("SELECT server FROM cvmtune.counters WHERE name = 'passes'");
    let stock = script(&cluster, "traps", "-c cvmtune.mode=off");
    assert_eq!(passes(), "0");
    assert_eq!(
        script(
            &cluster,
            "traps",
            "-c cvmtune.eta_dm=0 -c cvmtune.eta_rmp=0"
        ),
        stock
    );
    assert_ne!(passes(), "0");
}

#[test]
fn the_scripts_give_the_same_rows_and_errors_under_penalties() {
    let Some((cluster, _)) = session::start() else {
        return;
    };
    for (name, expected_errors) in [("traps", 0), ("scenarios", 1)] {
        let without_plans = |options| {
            let (output, errors) = script(&cluster, name, options);
            // From a plan's heading to the end of its table.
            let before_plan =
                |table: &str| table.split("QUERY PLAN").next().unwrap().trim().to_owned();
            (
                output.split("\n\n").map(before_plan).collect::<Vec<_>>(),
                errors,
            )
        };
        let stock = without_plans("-c cvmtune.mode=off");
        assert_eq!(stock.1.len(), expected_errors, "{:?}", stock.1);
        for options in PENALTIES {
            assert_eq!(without_plans(options), stock, "{name} with {options}");
        }
    }
    cluster.assert_no_crash();
}
