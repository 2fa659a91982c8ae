//! Cost settings that the worker proves on half of each workload, timed on the half that it has never seen.

#[path = "../common/mod.rs"]
mod common;

use std::time::{Duration, Instant};

use anyhow::Result;
use common::analytics;
use common::stage::Stage;
use common::table::{self, Figure, Target};
use common::workload::{self, JOINS, STAR, Statement, TPCH, UNCACHED, WAREHOUSE, Workload};
use cvmtune_client::connection::connect;
use cvmtune_client::settings::{self, worker};
use cvmtune_model::proof::{Progress, Request, Stage as ProofStage};
use cvmtune_telemetry::platform::Hardware;
use cvmtune_workload::proof::{CostProof, report};

const DEFAULT_COSTS: &str = "SET cvmtune.mode = off; SET seq_page_cost = 1; SET random_page_cost = 4; SET cpu_index_tuple_cost = 0.005;
                             SET cpu_operator_cost = 0.0025; SET effective_cache_size = '4GB'";

fn main() -> Result<()> {
    workload::run_each(&[JOINS, UNCACHED, STAR, TPCH, WAREHOUSE], run)
}

fn run(workload: &Workload, scale: f64) -> Result<()> {
    let stage = Stage::set(workload, scale)?;
    // The delay holds the search back, so that no statement has a winner but those of the proof.
    for (name, value) in [
        ("mode", "recommend"),
        ("above_cost", "0"),
        ("trial_delay", "1d"),
    ] {
        stage.cluster.set(&format!("cvmtune.{name}"), value);
    }
    stage.cluster.reload();
    let [seen, unseen] =
        [0, 1].map(|first| Vec::from_iter(stage.statements.iter().skip(first).step_by(2)));
    let (progress, pass_seconds) = prove_and_apply(&stage, &seen)?;
    println!("{}", report::lines(&CostProof::from(&progress)).join("\n"));

    let pgtune = format!("{DEFAULT_COSTS}; {}", analytics::pgtune_settings());
    let mut sessions = [
        stage.session(DEFAULT_COSTS)?,
        stage.session("")?,
        stage.session(&pgtune)?,
    ];
    let (mut totals, mut worst, mut slower) = ([0.0; 3], 0.0_f64, 0.0);
    for statement in unseen {
        let seconds =
            analytics::fastest_seconds(&mut sessions, &[0, 1, 2], &statement.sql, workload.runs)?;
        eprintln!("{}: {seconds:.3?}", statement.name);
        worst = worst.max(seconds[1] / seconds[0]);
        (totals.iter_mut().zip(seconds)).for_each(|(total, seconds)| *total += seconds);
    }
    for statement in seen {
        if analytics::plan(&mut sessions[0], &statement.sql)?
            != analytics::plan(&mut sessions[1], &statement.sql)?
        {
            let seconds =
                analytics::fastest_runs(&mut sessions, &[0, 1], &statement.sql, workload.runs)?;
            slower += f64::from(analytics::is_slower(
                &mut sessions,
                statement,
                [(0, seconds[0]), (1, seconds[1])],
            )?);
        }
    }
    let figure = |name: &str, unit, ours, peer, target| Figure {
        name: name.into(),
        unit,
        ours,
        peer,
        target,
    };
    let [stock, fed, pgtune] = totals;
    table::print(&[
        figure(
            "Unseen statements",
            "s",
            fed,
            Some(("stock", stock)),
            Target::RatioAtMost(1.0),
        ),
        figure(
            "Unseen statements",
            "s",
            fed,
            Some(("pgtune", pgtune)),
            Target::RatioAtMost(1.0),
        ),
        figure(
            "Seen statements left over 10% slower",
            "",
            slower,
            None,
            Target::AtMost(0.0),
        ),
        figure(
            "The proof's replays",
            "s",
            progress.replay_ms / 1e3,
            Some(("a pass", pass_seconds)),
            Target::RatioAtMost(3.0),
        ),
    ]);
    println!("The worst unseen statement took {worst:.2} of stock's time.");
    stage.cluster.assert_no_crash();
    Ok(())
}

/// Does what `cvmtune settings apply` does. It also returns the time of one pass of the statements.
fn prove_and_apply(stage: &Stage, statements: &[&Statement]) -> Result<(Progress, f64)> {
    let (measured, mut session) = (stage.measure_units()?, stage.session("")?);
    let mut pass = || {
        let began = Instant::now();
        statements
            .iter()
            .try_for_each(|it| session.batch_execute(&it.sql))?;
        anyhow::Ok(began.elapsed().as_secs_f64())
    };
    let mut pass_seconds = pass()?;
    let client = &mut connect(&stage.cluster.dsn().into())?.client;
    let in_force = settings::in_force(client)?;
    let candidates = settings::candidates(
        measured.units(),
        &in_force,
        Some(Hardware::here().memory_bytes),
        &Default::default(),
    );
    let request = Request {
        count_seconds: (2.0 * pass_seconds) as u16 + 2,
        budget_seconds: 900,
        is_awaited: true,
        ..Request::default()
    };
    let proof = worker::request(client, &candidates, request)?;
    let progress = loop {
        let progress = worker::progress(client)?;
        match progress.stage {
            ProofStage::Counting => pass_seconds = pass_seconds.min(pass()?),
            _ if progress.is_under_way() => std::thread::sleep(Duration::from_millis(200)),
            _ => break progress,
        }
    };
    if let Some((_, costs, _)) = progress
        .chosen()
        .filter(|_| progress.stage == ProofStage::Proved)
    {
        worker::protect(client, proof)?;
        let changes = settings::changes(costs.units, &in_force);
        settings::apply(client, &changes, &stage.cluster.directory().join("state"))?;
        changes
            .iter()
            .for_each(|change| println!("{}", change.statement()));
    }
    Ok((progress, pass_seconds))
}
