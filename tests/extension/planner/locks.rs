//! No mode takes a lock that stock does not.
//!
//! `pg_locks` shows the locks that are kept. For one that is taken and given back, another session
//! holds every table that stock leaves alone, so that asking for it fails.

use cvmtune_client::connection::connect;
use cvmtune_model::Setting;
use cvmtune_segment::Writer;
use cvmtune_testkit::{Cluster, PATIENCE, import_of_the_last_plan, wait_for};
use cvmtune_workload::tpch;

use super::random;
use super::session::{self, Session};
use crate::support;

const SCRIPTS: [&str; 2] = ["traps", "scenarios"];

struct Comparison {
    session: Session,
    blocker: Session,
    pid: String,
    cluster: Cluster,
}

impl Comparison {
    /// With synthetic units, which make the extension look at each table's tablespace.
    fn start() -> Option<Self> {
        let (cluster, mut session) = session::start()?;
        let mut contents = support::contents(2.0);
        let units = [14.0, 26.0, 1.0, 0.2, 8e6];
        contents.units = Setting::ALL.into_iter().zip(units).collect();
        let mut writer = Writer::lock(&cluster.segment()).unwrap();
        writer.publish(&contents).unwrap();
        support::wait_for_state(&mut session.0, "live");
        session.run(
            "CREATE TABLE bystander (id int PRIMARY KEY); SET lock_timeout = '5s';
             SET log_min_messages = debug1; SET cvmtune.eta_dm = 1e-3; SET cvmtune.eta_rmp = 0.05",
        );
        let mut blocker = Session(cluster.connect());
        blocker.run("SET cvmtune.mode = off");
        Some(Self {
            pid: session.text("SELECT pg_backend_pid()"),
            session,
            blocker,
            cluster,
        })
    }

    /// Those that the session holds once it has run `sql` in this mode.
    fn locks(&mut self, mode: &str, sql: &str) -> Vec<String> {
        self.session
            .run(&format!("BEGIN; SET LOCAL cvmtune.mode = {mode}; {sql}"));
        let locks = self.blocker.lines(&format!(
            "SELECT relation::regclass, locktype, mode FROM pg_locks WHERE pid = {} ORDER BY 1, 2, 3",
            self.pid
        ));
        self.session.run("ROLLBACK");
        locks
    }

    fn block_all_but(&mut self, locks: &[String]) {
        let tables = self.blocker.lines(
            "SELECT oid::regclass FROM pg_class WHERE relkind IN ('r', 'p', 'v') AND oid >= 16384
             AND relnamespace <> 'cvmtune'::regnamespace",
        );
        let is_free = |table: &&String| {
            !locks
                .iter()
                .any(|lock| lock.starts_with(&format!("{table}|")))
        };
        let free = tables.iter().filter(is_free);
        let lock = |table| format!("LOCK ONLY {table};");
        self.blocker
            .run(&format!("BEGIN; {}", free.map(lock).collect::<String>()));
    }

    #[track_caller]
    fn compare(&mut self, sql: &str) {
        let stock = self.locks("off", sql);
        self.block_all_but(&stock);
        for mode in ["observe", "always", "guarded"] {
            let known = self.cluster.log().len();
            assert_eq!(self.locks(mode, sql), stock, "under {mode}: {sql}");
            // Any plan that `always` has just changed becomes the winner that `guarded` plans.
            let import = import_of_the_last_plan(
                &self.cluster.log()[known..],
                "postgres",
                [1_000_000, 100_000],
            );
            self.session.run(&import.unwrap_or_default());
        }
        self.blocker.run("ROLLBACK");
    }

    /// With a table that it only names.
    #[track_caller]
    fn compare_query(&mut self, query: &str) {
        let query = query.trim_end().trim_end_matches(';');
        self.compare(&format!("SELECT 'bystander'::regclass, q FROM ({query}) q"));
    }

    fn assert_has_run_winners(&mut self) {
        let runs = self.session.number("SELECT sum(runs) FROM cvmtune.bands");
        assert!(self.session.counter("changed") > 0.0 && runs > 0.0);
    }
}

#[test]
fn a_table_that_is_only_named_is_not_waited_for() {
    let Some(mut comparison) = Comparison::start() else {
        return;
    };
    let query = "SELECT count(*) FROM a WHERE tableoid <> 'bystander'::regclass";
    wait_for("an observation", PATIENCE, || {
        comparison.compare(query);
        (comparison.session.counter("observed") > 0.0).then_some(())
    });
    comparison.blocker.run("BEGIN; LOCK bystander");
    assert_eq!(comparison.session.notes(query), "");
}

#[test]
fn statements_that_write_or_lock_rows() {
    let Some(mut comparison) = Comparison::start() else {
        return;
    };
    for sql in [
        "UPDATE a SET g = 0 FROM b WHERE a.v = b.id AND b.g = 1 AND a.tableoid <> 'bystander'::regclass",
        "DELETE FROM b WHERE g = 1",
        "INSERT INTO b SELECT * FROM a WHERE g = 1 ON CONFLICT (id) DO UPDATE SET g = excluded.g",
        "MERGE INTO b USING a ON a.id = b.id AND a.g = 1 WHEN MATCHED THEN DELETE",
        "SELECT FROM a JOIN b ON b.id = a.v WHERE a.g = 1 FOR UPDATE OF a",
    ] {
        comparison.compare(sql);
    }
}

#[test]
fn tpch() {
    let Some(mut comparison) = Comparison::start() else {
        return;
    };
    let mut server = connect(&comparison.cluster.dsn().into()).unwrap();
    tpch::load(&mut server.client, "tpch", 0.01).unwrap();
    comparison.session.run("SET search_path = tpch, public");
    for query in tpch::queries(0.01) {
        comparison.compare_query(&query.sql);
    }
    comparison.assert_has_run_winners();
}

#[test]
fn random_joins() {
    let Some(mut comparison) = Comparison::start() else {
        return;
    };
    comparison.blocker.run(&random::tables());
    for seed in random::seeds(400) {
        let case = random::case(seed);
        let settings = case.settings.trim_start_matches("BEGIN;");
        // Planning takes every lock, and a tenth of them are run as well.
        let verb = if seed % 10 == 0 { "" } else { "EXPLAIN" };
        comparison.compare(&format!(
            "{settings} {verb} SELECT 'bystander'::regclass, q FROM ({}) q",
            case.query
        ));
    }
    comparison.assert_has_run_winners();
}

#[test]
fn the_scripts_queries() {
    for name in SCRIPTS {
        let Some(mut comparison) = Comparison::start() else {
            return;
        };
        let path = format!(
            "{}/tests/fixtures/sql/{name}.sql",
            env!("CARGO_MANIFEST_DIR")
        );
        let mut psql = comparison.cluster.program("psql");
        assert!(
            psql.args(["-X", "-f", &path])
                .output()
                .unwrap()
                .status
                .success()
        );
        let script = std::fs::read_to_string(path).unwrap();
        let queries: Vec<_> = (script.split(";\n"))
            .filter_map(|statement| {
                let lines = statement.lines().filter(|line| !line.starts_with("--"));
                let statement = lines.collect::<Vec<_>>().join("\n");
                let query = statement.trim().trim_start_matches("EXPLAIN ");
                query.starts_with("SELECT").then(|| query.to_owned())
            })
            .filter(|query| comparison.blocker.0.batch_execute(query).is_ok())
            .collect();
        assert!(queries.len() >= 4, "{queries:?}");
        for query in queries {
            comparison.compare(&query);
        }
    }
}
