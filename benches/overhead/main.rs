//! Adds one cause of overhead at a time, and compares its share with the slowdown that a client sees.

#[path = "../common/mod.rs"]
mod common;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use common::eviction::Eviction;
use common::table::{self, Figure, Target};
use common::{median, turns};
use cvmtune_advisor::advice::ALLOCATOR_VARIABLES;
use cvmtune_advisor::overhead::{Activity, Cause, Costs};
use cvmtune_probe::{Overheads, pin};
use cvmtune_remedy::verify::while_awake;
use cvmtune_telemetry::sample::{Family, Unavailable, Usage};
use cvmtune_testkit::Cluster;

const ROUNDS: usize = 9;
const TURN: Duration = Duration::from_secs(1);
const READ_PERIOD: Duration = Duration::from_millis(20);
const DATA: &str = "
    CREATE TABLE event AS SELECT i AS id, (i * 7919::int8 % 200000)::int AS cause, repeat('x', 100) AS note FROM generate_series(1, 200000) i;
    ALTER TABLE event ADD PRIMARY KEY (id); ANALYZE event; CHECKPOINT";
const LOOKUP: &str = "SELECT cause FROM event WHERE id = 7";
const JOIN: &str =
    "SELECT count(*), max(a.note), max(b.note) FROM event a JOIN event b ON b.id = a.cause";
const PROBES: &str = "SELECT max((SELECT note FROM event WHERE id = (i * 7919::int8 % 200000)::int)) FROM generate_series(1, 1000) i";

/// One statement's time, and what the server's processes did meanwhile.
type Turn = (f64, Usage);

fn main() -> Result<()> {
    let cpus @ [client_cpu, server_cpu] = pin::two_cpus().context("this takes two CPUs")?;
    // The daemon goes by the median of five sweeps too.
    let sweeps = Vec::from_iter((0..5).map(|_| cvmtune_probe::run_overheads().0));
    let costs = Costs::of_overheads(&Overheads::of(|it| {
        cvmtune_model::statistics::median(sweeps.iter().filter_map(|sweep| sweep.ns(it)))
    }));
    let start = |buffers, environment: &[_]| {
        let _pinned = pin::to_cpu(server_cpu)?;
        let settings = [
            ("shared_buffers", buffers),
            ("work_mem", "64MB"),
            ("jit", "off"),
            ("autovacuum", "off"),
            ("max_parallel_workers_per_gather", "0"),
        ];
        let builder = settings
            .into_iter()
            .fold(Cluster::builder(), |all, (name, value)| {
                all.setting(name, value)
            });
        let mut server = builder.start();
        server.psql(DATA);
        server.psql("VACUUM FREEZE event");
        server.stop();
        server.resume_in(environment, &[]);
        anyhow::Ok(server)
    };
    let stock = start("128MB", &[])?;
    let keeping = start(
        "128MB",
        &ALLOCATOR_VARIABLES.map(|(name, bytes)| (name, bytes.to_string())),
    )?;
    let small = start("1MB", &[])?;
    let _pinned = pin::to_cpu(client_cpu)?;

    let figures = [
        judge(
            "A busy neighbour",
            Cause::CoreWait,
            &costs,
            |is_caused| match is_caused {
                true => beside_a_spinner(server_cpu, || run(&keeping, JOIN)),
                false => run(&keeping, JOIN),
            },
        )?,
        judge(
            "Halting",
            Cause::Wakeups,
            &costs,
            |is_caused| match is_caused {
                true => run(&stock, LOOKUP),
                false => while_awake(cpus, || run(&stock, LOOKUP)),
            },
        )?,
        judge(
            "An allocator that returns its memory",
            Cause::PageFaults,
            &costs,
            |is_caused| run(if is_caused { &stock } else { &keeping }, JOIN),
        )?,
        judge(
            "Reads from storage",
            Cause::StorageWait,
            &costs,
            |is_caused| {
                let _eviction = is_caused
                    .then(|| Eviction::start(&small, "public"))
                    .transpose()?;
                run(&small, PROBES)
            },
        )?,
    ];
    table::print(&Vec::from_iter(figures.into_iter().flatten()));
    Ok(())
}

/// The slowdown is the share of a statement's time that it would not take without the cause.
fn judge(
    name: &str,
    cause: Cause,
    costs: &Costs,
    turn: impl Fn(bool) -> Result<Turn>,
) -> Result<[Figure; 2]> {
    eprintln!("{name}, {ROUNDS} rounds");
    let (mut slowdowns, mut usage) = (Vec::new(), Usage::default());
    for _ in 0..ROUNDS {
        let mut pair = [Turn::default(); 2];
        for side in turns(2, 1) {
            pair[side] = turn(side == 1)?;
        }
        slowdowns.push(1.0 - pair[0].0 / pair[1].0);
        usage = usage + pair[1].1;
    }
    let activity = Activity {
        usage,
        copied_bytes: Activity::without_bounces(),
        dtlb_misses: Err(Unavailable::without_fix("this does not count them")),
    };
    let breakdown = activity
        .break_down(costs, None, 1.0)
        .map_err(|why| anyhow!(why.cause))?;
    let shares = breakdown
        .shares
        .iter()
        .map(|it| format!("{} {:.1}%", it.cause.label(), 100.0 * it.share));
    println!("{name}: {}", Vec::from_iter(shares).join(", "));
    let rank = (breakdown.shares.iter().position(|it| it.cause == cause))
        .with_context(|| format!("{:?}", breakdown.absent))?;
    Ok([
        Figure {
            name: format!("{name}: the share of {}", cause.label()),
            unit: "%",
            ours: 100.0 * breakdown.shares[rank].share,
            peer: Some(("slowdown", 100.0 * median(slowdowns))),
            target: Target::Factor(1.5),
        },
        Figure {
            name: format!("{name}: its rank"),
            unit: "",
            ours: (rank + 1) as f64,
            peer: None,
            target: Target::AtMost(1.0),
        },
    ])
}

/// The processes are read on a thread, as a read between two statements would never find one waiting.
fn run(server: &Cluster, sql: &str) -> Result<Turn> {
    let mut client = server.connect();
    (0..3).try_for_each(|_| client.batch_execute(sql))?;
    let mut family = Family::of(Path::new("/"), server.postmaster_pid());
    let mut read = move || {
        family
            .read(Instant::now())
            .map_err(|why| anyhow!(why.cause))
    };
    let (started, first) = (Instant::now(), read()?);
    std::thread::scope(|scope| {
        let reader = scope.spawn(move || {
            loop {
                std::thread::sleep(READ_PERIOD);
                let usage = read()?;
                if started.elapsed() >= TURN {
                    return anyhow::Ok(usage.since(first));
                }
            }
        });
        let mut statements = 0.0;
        while !reader.is_finished() {
            client.batch_execute(sql)?;
            statements += 1.0;
        }
        let seconds = started.elapsed().as_secs_f64() / statements;
        Ok((
            seconds,
            reader.join().map_err(|_| anyhow!("the reader failed"))??,
        ))
    })
}

fn beside_a_spinner(cpu: usize, work: impl FnOnce() -> Result<Turn>) -> Result<Turn> {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let _pinned = pin::to_cpu(cpu);
            while !is_done.load(Relaxed) {
                std::hint::black_box(());
            }
        });
        let turn = work();
        is_done.store(true, Relaxed);
        turn
    })
}
