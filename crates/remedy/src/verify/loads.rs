//! The two synthetic loads. Both run warm, as on a server whose connections live long.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use cvmtune_client::connection::Server;
use cvmtune_model::experiment::schedule;

use super::scratch::Running;
use super::{Arm, while_awake};

/// The two servers, in the order in which they are warmed.
type Sides<'a> = [(Running<'a>, &'a Arm); 2];

const CLIENTS: usize = 8;
const LOOKUP_TURN: Duration = Duration::from_millis(60);
const LOOKUP_TURNS: usize = 12;
const JOIN: &str = "SELECT a.kind, count(*), sum(b.amount) FROM events a JOIN events b ON b.id = a.cause GROUP BY 1";
const JOIN_TURNS: usize = 4;

fn connect_and_warm(sides: &Sides, sql: &str) -> Result<[Server; 2]> {
    let connect = |side: usize| {
        let mut server = sides[side].0.connect()?;
        server.client.batch_execute(sql)?;
        anyhow::Ok(server)
    };
    Ok([connect(0)?, connect(1)?])
}

/// Gives each side its turns, and returns its milliseconds for one statement. `work` returns how
/// many statements it ran.
fn in_turns(
    sides: &Sides,
    turns: usize,
    mut work: impl FnMut(usize) -> Result<u64>,
) -> Result<[f64; 2]> {
    let mut totals = [(Duration::ZERO, 0); 2];
    for side in schedule(sides.len(), turns, || fastrand::u32(..)) {
        let arm = sides[side].1;
        let (took, statements) = while_awake(
            arm.cpus.filter(|_| arm.keeps_awake).into_iter().flatten(),
            || {
                let started = Instant::now();
                work(side).map(|statements| (started.elapsed(), statements))
            },
        )?;
        totals[side] = (totals[side].0 + took, totals[side].1 + statements);
    }
    ensure!(
        totals.iter().all(|total| total.1 > 0),
        "the machine is too busy to run the load"
    );
    Ok(totals.map(|(took, statements)| took.as_secs_f64() * 1e3 / statements as f64))
}

/// The time between two lookups by key, over all clients together.
pub fn lookup_ms(sides: &Sides) -> Result<[f64; 2]> {
    const DONE: usize = 2;
    let accounts = sides[0].0.0.accounts;
    let clients = if sides[0].1.cpus.is_some() {
        1
    } else {
        CLIENTS
    };
    // Every backend reads each page once, or the timed lookups would be filling its page tables.
    let warm_up = format!(
        "SET enable_seqscan = off;
         SELECT sum(balance) FROM accounts WHERE id = ANY (ARRAY(SELECT generate_series(1, {accounts}::int, 50)))"
    );
    let (current_side, lookups) = (AtomicUsize::new(0), [0, 0].map(AtomicU64::new));
    // Unlike a barrier, a channel that closes cannot wait for a client that has failed.
    let (warming, all_warm) = mpsc::channel::<()>();
    let client = |warming: mpsc::Sender<()>| -> Result<()> {
        let mut servers = connect_and_warm(sides, &warm_up)?;
        drop(warming);
        while let side @ ..DONE = current_side.load(Relaxed) {
            let id = fastrand::u64(1..=accounts);
            (servers[side].client)
                .batch_execute(&format!("SELECT balance FROM accounts WHERE id = {id}"))?;
            lookups[side].fetch_add(1, Relaxed);
        }
        Ok(())
    };
    thread::scope(|scope| {
        let spawn = |warming| thread::Builder::new().spawn_scoped(scope, || client(warming));
        let threads: Vec<_> = std::iter::repeat_n(warming, clients).map(spawn).collect();
        let _ = all_warm.recv();
        let ms = in_turns(sides, LOOKUP_TURNS, |side| {
            current_side.store(side, Relaxed);
            let before = lookups[side].load(Relaxed);
            thread::sleep(LOOKUP_TURN);
            Ok(lookups[side].load(Relaxed) - before)
        });
        current_side.store(DONE, Relaxed);
        for thread in threads {
            thread?.join().map_err(|_| anyhow!("a client failed"))??;
        }
        ms
    })
}

/// The time of a hash join, in a backend that has run it before.
pub fn join_ms(sides: &Sides) -> Result<[f64; 2]> {
    let mut servers = connect_and_warm(sides, JOIN)?;
    in_turns(sides, JOIN_TURNS, |side| {
        Ok(servers[side].client.batch_execute(JOIN).map(|()| 1)?)
    })
}
