//! How the guard watches a winner: when it turns slow, under a peak, and beside a busy neighbour.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cvmtune_testkit::Cluster;

use crate::common::pgbench;
use crate::common::table::{Figure, Target};
use crate::crowds::{adopted_among, next_tickets};

const CLIENTS: u32 = 8;
const BETWEEN_ARRIVALS: Duration = Duration::from_millis(300);
const PEAK: [&str; 3] = ["--client=200", "--jobs=2", "--time=600"];
const RUNS: u32 = 300;
/// A nested loop wins while two jobs have failed. The tables are synthetic.
const JOBS: &str = "
    CREATE TABLE job AS SELECT g AS id, jsonb_build_object('failed', g < 3) AS state FROM generate_series(1, 20000) g;
    CREATE TABLE alert AS SELECT g % 10000 AS job FROM generate_series(1, 400000) g;
    ANALYZE job, alert";
const UNALERTED: &str = "SELECT count(*) FROM job WHERE state ->> 'failed' = 'true' AND NOT EXISTS (SELECT FROM alert WHERE job = id)";

pub fn figures(server: &Cluster) -> Result<Vec<Figure>> {
    Ok(vec![
        of_an_incident(server)?,
        of_the_saving(server)?,
        of_a_peak(server)?,
    ])
}

fn adopt(server: &Cluster, sql: &str) -> Result<()> {
    ensure!(
        adopted_among(server, &[sql.into()])? == 1.0,
        "no winner for {sql}"
    );
    Ok(())
}

fn of_an_incident(server: &Cluster) -> Result<Figure> {
    server.psql(JOBS);
    adopt(server, UNALERTED)?;
    server.psql(r#"UPDATE job SET state = '{"failed": true}' WHERE id BETWEEN 15001 AND 15600"#);
    let seconds = std::thread::scope(|scope| {
        let arrive = |number| {
            scope.spawn(move || {
                let mut client = server.connect();
                std::thread::sleep(BETWEEN_ARRIVALS * number);
                let started = Instant::now();
                client
                    .batch_execute(UNALERTED)
                    .map(|()| started.elapsed().as_secs_f64())
            })
        };
        let clients = Vec::from_iter((0..CLIENTS).map(arrive));
        (clients.into_iter().flat_map(|it| it.join())).collect::<Result<Vec<_>, _>>()
    })?;
    println!("The clients of the winner that had turned slow took {seconds:.2?} s");
    Ok(Figure {
        name: "Runs of a winner that has turned slow, as 8 clients arrive".into(),
        unit: "runs",
        ours: seconds.iter().filter(|&&it| it > seconds[0] / 4.0).count() as f64,
        peer: Some(("already running", 1.0)),
        target: Target::RatioAtMost(1.0),
    })
}

fn of_the_saving(server: &Cluster) -> Result<Figure> {
    let (sql, is_done) = (next_tickets("public"), AtomicBool::new(false));
    let mut client = server.connect();
    let mut time = |mode: &str| {
        client.batch_execute(&format!("SET cvmtune.mode = {mode}"))?;
        let started = Instant::now();
        (0..RUNS).try_for_each(|_| client.batch_execute(&sql))?;
        anyhow::Ok(started.elapsed().as_secs_f64())
    };
    let reported =
        || server.psql("SELECT coalesce(sum(saved_ms), 0) / 1e3 FROM cvmtune.statements");
    let mut measure = || {
        adopt(server, &sql)?;
        let known: f64 = reported().parse()?;
        let measured = time("off")? - time("guarded")?;
        anyhow::Ok((reported().parse::<f64>()? - known, measured))
    };
    let (ours, measured) = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                std::hint::spin_loop()
            }
        });
        let both = measure();
        is_done.store(true, Relaxed);
        both
    })?;
    Ok(Figure {
        name: "The reported saving, beside a busy neighbour".into(),
        unit: "s",
        ours,
        peer: Some(("measured by the client", measured)),
        target: Target::Within(0.2),
    })
}

fn of_a_peak(server: &Cluster) -> Result<Figure> {
    let (sql, script) = (next_tickets("public"), server.directory().join("peak.sql"));
    adopt(server, &sql)?;
    std::fs::write(&script, sql)?;
    let rate = pgbench::per_second(server.pgbench().args(PEAK).arg("--file").arg(&script))?;
    println!("The peak ran at {rate:.0} tps");
    let losses = "SELECT count(*) FROM cvmtune.history WHERE event IN ('suspended', 'withdrawn')";
    Ok(Figure {
        name: "Winners suspended or withdrawn in ten minutes at 200 connections".into(),
        unit: "times",
        ours: server.psql(losses).parse()?,
        peer: None,
        target: Target::AtMost(0.0),
    })
}
