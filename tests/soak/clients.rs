//! 24 clients of pgbench and 8 of TPC-H, in every mode, which come back after a restart.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cvmtune_testkit::{ChildGuard, Cluster, PATIENCE, wait_for};
use cvmtune_workload::tpch::Query;
use postgres::error::SqlState;
use postgres::{Client, NoTls};

/// Each with its mode, and whether it prepares its statements.
const ANALYSTS: [(&str, bool); 8] = [
    ("guarded", false),
    ("guarded", false),
    ("guarded", true),
    ("guarded", true),
    ("always", false),
    ("always", true),
    ("observe", false),
    ("observe", true),
];
/// Of 12 clients each. The second plans even these cheap statements twice.
const PGBENCHES: [(&str, &str); 2] = [
    ("prepared", "-c cvmtune.mode=guarded"),
    ("simple", "-c cvmtune.mode=always -c cvmtune.above_cost=0"),
];

struct Work {
    dsn: String,
    /// Each gives a digest of a query's rows, and this is stock's.
    checks: Vec<(String, String)>,
    finished: [AtomicU64; ANALYSTS.len()],
    is_over: AtomicBool,
}

pub struct Clients {
    work: Arc<Work>,
    analysts: Vec<JoinHandle<()>>,
    pgbenches: Vec<ChildGuard>,
    /// The server that the pgbenches were started on.
    postmaster_pid: u32,
}

impl Clients {
    pub fn start(cluster: &Cluster, queries: Vec<Query>) -> Self {
        let check = |query: Query| {
            let sql = query.sql.trim().trim_end_matches(';');
            let sql = format!(
                "SELECT md5(coalesce(string_agg(q::text, '' ORDER BY q::text), '')) FROM ({sql}) q"
            );
            let digest = cluster.psql(&format!("SET cvmtune.mode = off; {sql}"));
            (sql, digest)
        };
        let work = Arc::new(Work {
            dsn: cluster.dsn(),
            checks: queries.into_iter().map(check).collect(),
            finished: Default::default(),
            is_over: AtomicBool::new(false),
        });
        let analyst = |number| {
            let work = Arc::clone(&work);
            thread::spawn(move || work.analyse_until_over(number))
        };
        Self {
            analysts: (0..ANALYSTS.len()).map(analyst).collect(),
            pgbenches: pgbenches(cluster),
            postmaster_pid: cluster.postmaster_pid(),
            work,
        }
    }

    /// Until every one of the 32 has begun a new statement. A client that failed never does.
    pub fn wait_for_progress(&mut self, cluster: &Cluster) {
        if cluster.postmaster_pid() != self.postmaster_pid {
            (self.pgbenches, self.postmaster_pid) = (pgbenches(cluster), cluster.postmaster_pid());
        }
        let since = cluster.psql("SELECT now()");
        let sql = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'
                   AND application_name IN ('pgbench', 'analyst') AND query_start > $1::text::timestamptz";
        let session = &mut cluster.connect();
        wait_for("all 32 clients", PATIENCE, || {
            assert!(!self.analysts.iter().any(JoinHandle::is_finished));
            (session.query_one(sql, &[&since]).unwrap().get::<_, i64>(0) == 32).then_some(())
        });
    }

    /// Until each analyst has run all of its queries twice more, and so has filled its caches.
    pub fn wait_until_warm(&self) {
        let goals = self
            .work
            .finished
            .each_ref()
            .map(|count| count.load(Relaxed) + 2 * self.work.checks.len() as u64);
        let is_warm = || {
            self.work
                .finished
                .iter()
                .zip(goals)
                .all(|(count, goal)| count.load(Relaxed) >= goal)
        };
        wait_for("two rounds", 5 * PATIENCE, || is_warm().then_some(()));
    }

    /// Returns how many results were checked.
    pub fn stop(mut self) -> u64 {
        self.work.is_over.store(true, Relaxed);
        self.analysts
            .drain(..)
            .for_each(|analyst| analyst.join().unwrap());
        self.work
            .finished
            .iter()
            .map(|count| count.load(Relaxed))
            .sum()
    }
}

impl Drop for Clients {
    fn drop(&mut self) {
        self.work.is_over.store(true, Relaxed);
    }
}

fn pgbenches(cluster: &Cluster) -> Vec<ChildGuard> {
    let start = |(protocol, options)| {
        let mut pgbench = cluster.pgbench();
        pgbench.args([
            "--no-vacuum",
            "--client=12",
            "--time=999999",
            "--protocol",
            protocol,
        ]);
        ChildGuard::spawn(
            pgbench
                .env("PGOPTIONS", options)
                .stdout(Stdio::null())
                .stderr(Stdio::null()),
        )
    };
    PGBENCHES.map(start).into()
}

impl Work {
    fn analyse_until_over(&self, number: usize) {
        while let Err(error) = self.analyse(number) {
            let is_restart =
                |code| [SqlState::ADMIN_SHUTDOWN, SqlState::CANNOT_CONNECT_NOW].contains(code);
            assert!(error.code().is_none_or(is_restart), "{error:?}");
            if self.is_over.load(Relaxed) {
                return;
            }
            thread::sleep(Duration::from_millis(100));
        }
    }

    fn analyse(&self, number: usize) -> Result<(), postgres::Error> {
        let (mode, prepares) = ANALYSTS[number];
        let mut client = Client::connect(&format!("{} application_name=analyst", self.dsn), NoTls)?;
        client.batch_execute(&format!(
            "SET cvmtune.mode = {mode}; SET cvmtune.above_cost = 0"
        ))?;
        let prepared = self
            .checks
            .iter()
            .map(|(sql, _)| client.prepare(sql))
            .collect::<Result<Vec<_>, _>>()?;
        while !self.is_over.load(Relaxed) {
            let at = (self.finished[number].load(Relaxed) as usize + 3 * number) % prepared.len();
            let (sql, digest) = &self.checks[at];
            let row = if prepares {
                client.query_one(&prepared[at], &[])?
            } else {
                client.query_one(sql, &[])?
            };
            assert_eq!(row.get::<_, &str>(0), digest, "Q{} under {mode}", at + 1);
            self.finished[number].fetch_add(1, Relaxed);
        }
        Ok(())
    }
}
