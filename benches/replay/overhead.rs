//! What cheap statements pay for the sampling, and for a search beside them.

use anyhow::{Result, ensure};
use cvmtune_testkit::{Cluster, PATIENCE, wait_for};

use crate::common::table::{Figure, Target};
use crate::common::{in_turns, pgbench};
use crate::one_core::on_one_core;
use crate::slow_plans::NESTED_LOOP;

pub fn of_cheap_statements(server: &Cluster) -> Result<Vec<Figure>> {
    let mut session = server.connect();
    let measured = in_turns(101, |side| {
        session.batch_execute(&format!("SET cvmtune.mode = {}", ["guarded", "off"][side]))?;
        let mut run_us = |changes_role: bool| {
            anyhow::Ok(
                session
                    .query_one("SELECT run_us($1)", &[&changes_role])?
                    .get(0),
            )
        };
        Ok([run_us(false)?, run_us(true)?])
    })?;
    let names = [
        "A cheap statement under guarded",
        "The same, with SET ROLE between runs",
    ];
    let figure = |(name, [ours, peer]): (&str, [f64; 2])| Figure {
        name: name.into(),
        unit: "µs",
        ours,
        peer: Some(("off", peer)),
        target: Target::RatioAtMost(1.02),
    };
    Ok(names.into_iter().zip(measured).map(figure).collect())
}

pub fn of_a_search(server: &Cluster) -> Result<Figure> {
    pgbench::initialize(server, 1)?;
    let mut client = server.connect();
    client.batch_execute("SET cvmtune.mode = guarded")?;
    let is_replaying = || server.psql("SELECT trials_running FROM cvmtune.guard") == "1";
    let replayed_seconds = || server.psql("SELECT lost_seconds FROM cvmtune.guard");
    let allow_trials = |count: &str| {
        server.set("cvmtune.max_trials", count);
        server.reload();
        wait_for("the worker", PATIENCE, || {
            (is_replaying() == (count == "1")).then_some(())
        });
    };
    let [[ours, peer]] = in_turns(11, |side| {
        allow_trials("0");
        client.batch_execute("SELECT cvmtune.reset()")?;
        (0..4).try_for_each(|_| client.batch_execute(NESTED_LOOP))?;
        if side == 0 {
            allow_trials("1");
        }
        let before = replayed_seconds();
        // A worker that runs already keeps every core.
        let rate = on_one_core(&[server.postmaster_pid() as i32], || {
            pgbench::selects_per_second(server, &["--time=3"])
        })?;
        ensure!(
            side == 1 || replayed_seconds() != before,
            "no search ran beside pgbench"
        );
        Ok([rate])
    })?;
    Ok(Figure {
        name: "pgbench -S beside a search".into(),
        unit: "tps",
        ours,
        peer: Some(("without", peer)),
        target: Target::RatioAtLeast(0.97),
    })
}
