//! The guard's table under many tenants, many clients and many statements.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cvmtune_testkit::Cluster;

use crate::common::table::{Figure, Target};
use crate::common::{in_turns, pgbench};

const TENANTS: usize = 300;
const STATEMENTS: usize = 5000;
const MOST_WAIT: Duration = Duration::from_secs(300);
/// Stock walks the index on `due` to a late queue. The table is synthetic.
const TICKETS: &str = "
    CREATE TABLE ticket AS SELECT g AS id, g / 3000 AS queue, g AS due FROM generate_series(0, 149999) g;
    CREATE INDEX ON ticket (due); CREATE INDEX ON ticket (queue); ANALYZE ticket";

pub fn next_tickets(schema: &str) -> String {
    format!("SELECT id FROM {schema}.ticket WHERE queue = 48 ORDER BY due LIMIT 10")
}

fn start(setting: (&str, &str)) -> Cluster {
    let builder = Cluster::builder()
        .with_extension()
        .setting("autovacuum", "off");
    let server = builder
        .setting("max_connections", "220")
        .setting(setting.0, setting.1)
        .start();
    server.psql(TICKETS);
    server
}

pub fn figures() -> Result<Vec<Figure>> {
    let server = start(("shared_preload_libraries", "cvmtune"));
    for (name, value) in [
        ("mode", "guarded"),
        ("trial_delay", "0"),
        ("replay_cpu_share", "1"),
    ] {
        server.set(&format!("cvmtune.{name}"), value);
    }
    server.reload();
    server.psql("CREATE EXTENSION cvmtune");
    let mut figures = of_clients(&server)?;
    figures.extend(crate::watching::figures(&server)?);
    figures.push(of_tenants(&server)?);
    figures.push(of_a_full_table(&server)?);
    server.assert_no_crash();
    Ok(figures)
}

/// Runs the statements in turn until none is left without a verdict, and counts the adopted ones.
pub fn adopted_among(server: &Cluster, statements: &[String]) -> Result<f64> {
    let (mut client, started) = (server.connect(), Instant::now());
    client.batch_execute("SELECT cvmtune.reset()")?;
    let open = "SELECT learning + trying + waiting FROM cvmtune.guard";
    while {
        (statements.iter()).try_for_each(|sql| client.batch_execute(sql))?;
        server.psql(open) != "0" && started.elapsed() < MOST_WAIT
    } {}
    println!(
        "{} statements were settled after {:.0?}",
        statements.len(),
        started.elapsed()
    );
    Ok(server.psql("SELECT adopted FROM cvmtune.guard").parse()?)
}

fn of_tenants(server: &Cluster) -> Result<Figure> {
    let schemas = (0..TENANTS).map(|tenant| format!("tenant{tenant}"));
    let create =
        |schema| format!("CREATE SCHEMA {schema} CREATE VIEW ticket AS TABLE public.ticket;");
    server.psql(&String::from_iter(schemas.clone().map(create)));
    Ok(Figure {
        name: "Tenants with a winner, with a schema each".into(),
        unit: "tenants",
        ours: adopted_among(server, &Vec::from_iter(schemas.map(|it| next_tickets(&it))))?,
        peer: Some(("all", TENANTS as f64)),
        target: Target::RatioAtLeast(1.0),
    })
}

fn of_clients(server: &Cluster) -> Result<Vec<Figure>> {
    let sql = next_tickets("public");
    ensure!(
        adopted_among(server, std::slice::from_ref(&sql))? == 1.0,
        "no winner"
    );
    let settings = server.psql("SELECT settings FROM cvmtune.statements WHERE winners > 0");
    let by_hand = start(("shared_preload_libraries", ""));
    for (name, value) in settings.split(", ").filter_map(|it| it.split_once(" = ")) {
        by_hand.set(name, value);
    }
    by_hand.reload();
    let explain = format!("EXPLAIN (COSTS OFF) {sql}");
    ensure!(
        server.psql(&explain) == by_hand.psql(&explain),
        "{settings} give another plan by hand"
    );
    let script = server.directory().join("winner.sql");
    std::fs::write(&script, sql)?;
    let figure = |(protocol, goal)| {
        let [[ours, peer]] = in_turns(11, |side| {
            let options = [
                "--client=64",
                "--jobs=2",
                "--time=2",
                "--protocol",
                protocol,
                "--file",
            ];
            Ok([pgbench::per_second(
                [server, &by_hand][side]
                    .pgbench()
                    .args(options)
                    .arg(&script),
            )?])
        })?;
        Ok(Figure {
            name: format!("A winner at 64 clients, {protocol}"),
            unit: "tps",
            ours,
            peer: Some(("by hand, without cvmtune", peer)),
            target: Target::RatioAtLeast(goal),
        })
    };
    [("prepared", 0.97), ("simple", 0.8)]
        .into_iter()
        .map(figure)
        .collect()
}

/// Only a call that needs the lock exclusively can wait for a reader, so that is what is timed.
fn of_a_full_table(server: &Cluster) -> Result<Figure> {
    server.set("cvmtune.max_trials", "0");
    server.reload();
    let mut client = server.connect();
    client.batch_execute("SELECT cvmtune.reset(); SET cvmtune.sample_min_time = 1")?;
    let statement = |number: usize| {
        let terms = (0..13).map(|bit| {
            if number >> bit & 1 == 0 {
                " + due"
            } else {
                " - due"
            }
        });
        format!(
            "SELECT pg_sleep(0.001), id{} FROM ticket LIMIT 1",
            String::from_iter(terms)
        )
    };
    for step in [
        "SELECT cvmtune.search(queryid) FROM cvmtune.statements",
        "SET cvmtune.mode = off",
    ] {
        (0..STATEMENTS).try_for_each(|number| client.batch_execute(&statement(number)))?;
        client.batch_execute(step)?;
    }
    println!(
        "Statements with a text, and evictions: {}",
        server.psql(
            "SELECT (SELECT count(query) FROM cvmtune.statements), evictions FROM cvmtune.guard"
        )
    );
    let [[ours, peer]] = in_turns(3, |side| {
        let (is_done, mut reader) = (AtomicBool::new(side == 1), server.connect());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    reader.batch_execute("SELECT count(*) FROM cvmtune.statements")?;
                }
                anyhow::Ok(())
            });
            let time = |_| {
                let started = Instant::now();
                client
                    .batch_execute("SELECT cvmtune.search(0)")
                    .map(|()| started.elapsed())
            };
            let times = (0..5000).map(time).collect::<Result<Vec<_>, _>>();
            is_done.store(true, Relaxed);
            let mut times = times?;
            times.sort();
            Ok([times[times.len() * 99 / 100].as_secs_f64() * 1e3])
        })
    })?;
    Ok(Figure {
        name: "A call that locks the full table while a view is read, 99th percentile".into(),
        unit: "ms",
        ours,
        peer: Some(("with no reader", peer)),
        target: Target::AtMost(1.0),
    })
}
