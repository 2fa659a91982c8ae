//! A session that plans under `always`, and the synthetic tables that most tests share.

use std::sync::mpsc::{self, Receiver};

use cvmtune_testkit::{Cluster, ClusterBuilder};
use postgres::{Client, Config, NoTls, SimpleQueryMessage};
use serde_json::Value;

use crate::support;

pub const ZERO: &str = "SET cvmtune.eta_dm = 0; SET cvmtune.eta_rmp = 0; SET cvmtune.alpha_rmp = 2;
                        SET cvmtune.cache_budget = '8kB'";
pub const ALWAYS: &str = "SET cvmtune.mode = always; SET cvmtune.above_cost = 0";
pub const PARALLEL: &str = "SET max_parallel_workers_per_gather = 2; SET parallel_setup_cost = 0;
    SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0; SET min_parallel_index_scan_size = 0";
/// A hash join for stock, which a merge join of two index scans replaces under `DEAR_HASHING`.
pub const JOIN: &str = "SELECT sum(a.v), max(b.pad) FROM a JOIN b ON b.id = a.v";
pub const DEAR_HASHING: &str = "SET cvmtune.eta_rmp = 1";

/// No larger than ANALYZE's sample, so that the statistics are the same each time.
pub const TABLES: &str = "
    CREATE TABLE a AS SELECT i id, i * 7919 % 20000 + 1 v, i % 100 g, repeat('x', 60) pad FROM generate_series(1, 20000) i;
    CREATE TABLE b AS SELECT id, v, g, pad FROM a WHERE id <= 10000;
    ALTER TABLE a ADD PRIMARY KEY (id); ALTER TABLE b ADD PRIMARY KEY (id);
    CREATE INDEX a_g ON a (g); ANALYZE a, b";

pub fn quiet(builder: ClusterBuilder) -> ClusterBuilder {
    // Neither may change a plan in mid-test.
    builder
        .setting("autovacuum", "off")
        .setting("max_parallel_workers_per_gather", "0")
        .setting("jit", "off")
}

/// A server with `TABLES`, and a session at zero penalties.
pub fn start() -> Option<(Cluster, Session)> {
    start_with(support::preloaded())
}

pub fn start_with(builder: ClusterBuilder) -> Option<(Cluster, Session)> {
    let cluster = support::start(quiet(builder))?;
    cluster.psql(TABLES);
    let session = Session::always(&cluster);
    Some((cluster, session))
}

pub struct Session(pub Client);

impl Session {
    pub fn always(cluster: &Cluster) -> Self {
        let mut session = Self(cluster.connect());
        session.run(ZERO).run(ALWAYS);
        session
    }

    /// A new session, and the text of each notice that it is sent.
    pub fn with_notices(cluster: &Cluster) -> (Self, Receiver<String>) {
        let (sender, notices) = mpsc::channel();
        let mut config: Config = cluster.dsn().parse().unwrap();
        config.notice_callback(move |notice| _ = sender.send(notice.message().to_owned()));
        (Self(config.connect(NoTls).unwrap()), notices)
    }

    /// Runs `sql` as the session is, and returns the SQL that adopts the last plan which that changed.
    pub fn import_of(&mut self, cluster: &Cluster, sql: &str, times: [u32; 2]) -> Option<String> {
        let known = cluster.log().len();
        self.run("SET log_min_messages = debug1")
            .run(sql)
            .run("RESET log_min_messages");
        cvmtune_testkit::import_of_the_last_plan(&cluster.log()[known..], "postgres", times)
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) -> &mut Self {
        self.lines(sql);
        self
    }

    /// Each row, with `|` between its columns.
    #[track_caller]
    pub fn lines(&mut self, sql: &str) -> Vec<String> {
        let messages = match self.0.simple_query(sql) {
            Ok(messages) => messages,
            Err(error) => panic!("{sql}: {error:?}"),
        };
        let line = |message| match message {
            SimpleQueryMessage::Row(row) => {
                let columns: Vec<_> = (0..row.len()).map(|at| row.get(at).unwrap_or("")).collect();
                Some(columns.join("|"))
            }
            _ => None,
        };
        messages.into_iter().filter_map(line).collect()
    }

    #[track_caller]
    pub fn text(&mut self, sql: &str) -> String {
        self.lines(sql).join("\n")
    }

    #[track_caller]
    pub fn number(&mut self, sql: &str) -> f64 {
        self.text(sql).parse().unwrap()
    }

    #[track_caller]
    pub fn error(&mut self, sql: &str) -> postgres::error::DbError {
        self.0
            .batch_execute(sql)
            .unwrap_err()
            .as_db_error()
            .unwrap()
            .clone()
    }

    #[track_caller]
    pub fn shape(&mut self, query: &str) -> String {
        self.text(&format!("EXPLAIN (COSTS OFF) {query}"))
    }

    /// The root node.
    #[track_caller]
    pub fn plan(&mut self, query: &str) -> Value {
        let plans: Value =
            serde_json::from_str(&self.text(&format!("EXPLAIN (FORMAT JSON) {query}"))).unwrap();
        plans[0]["Plan"].clone()
    }

    pub fn counter(&mut self, name: &str) -> f64 {
        // Reading it is a statement too.
        self.stock(|session| {
            session.number(&format!(
                "SELECT session FROM cvmtune.counters WHERE name = '{name}'"
            ))
        })
    }

    pub fn stock<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let mode = self.text("SHOW cvmtune.mode");
        let result = work(self.run("SET cvmtune.mode = off"));
        self.run(&format!("SET cvmtune.mode = {mode}"));
        result
    }

    #[track_caller]
    pub fn assert_stock_rows(&mut self, query: &str) {
        let sorted = |session: &mut Self| {
            let mut lines = session.lines(query);
            lines.sort();
            lines
        };
        assert!(
            sorted(self) == self.stock(sorted),
            "the rows differ: {query}"
        );
    }

    /// Returns the calibrated plan.
    #[track_caller]
    pub fn assert_new_plan_and_stock_rows(&mut self, query: &str) -> String {
        let calibrated = self.shape(query);
        assert_ne!(calibrated, self.stock(|session| session.shape(query)));
        self.assert_stock_rows(query);
        calibrated
    }

    /// The notes of the calibrated plan.
    #[track_caller]
    pub fn notes(&mut self, query: &str) -> String {
        self.text(&format!("SELECT note FROM cvmtune.explain($q${query}$q$) WHERE plan = 'calibrated' AND note IS NOT NULL"))
    }
}
