//! A server whose replays do not rest, and synthetic data that the planner gets wrong.

use cvmtune_testkit::{Cluster, ClusterBuilder, PATIENCE, wait_for};

use crate::planner::session::Session;
use crate::support::{preloaded, start};

/// The planner takes the three columns to be independent, and so expects one row where there are 1,000.
/// `is_replay` tells a replay by its having no client's text.
const DATA: &str = "
    CREATE TABLE visit AS SELECT g AS id, g % 40 AS a, g % 40 AS b, g % 40 AS c FROM generate_series(1, 40000) g;
    CREATE INDEX ON visit (a, b, c);
    ANALYZE visit;
    CREATE FUNCTION client_text() RETURNS text STABLE LANGUAGE internal AS 'current_query';
    CREATE FUNCTION is_replay() RETURNS bool STABLE RETURN client_text() IS NULL";

/// This condition makes a scan of `visit` slow enough to be sampled.
pub const SLOW: &str = "md5(md5(id::text)) < '001'";

/// Stock joins `from` to itself in a nested loop, a million pairs in all.
pub fn pairs(from: &str, kind: &str) -> String {
    format!(
        "SELECT count(*) FROM {from} v JOIN {from} w ON w.id = v.id + 40
         WHERE v.a = {kind} AND v.b = {kind} AND v.c = {kind} AND w.a = {kind} AND w.b = {kind} AND w.c = {kind}"
    )
}

pub fn loops(session: &mut Session, sql: &str) -> bool {
    session.shape(sql).contains("Nested Loop")
}

pub fn eager(builder: ClusterBuilder) -> ClusterBuilder {
    builder
        .setting("autovacuum", "off")
        .setting("cvmtune.trial_delay", "0")
        .setting("cvmtune.replay_cpu_share", "1")
        .setting("cvmtune.replay_nice", "0")
        .setting("cvmtune.sample_min_time", "1ms")
}

pub struct Stage {
    pub cluster: Cluster,
}

impl Stage {
    pub fn start() -> Option<Self> {
        Self::start_with(eager(preloaded()))
    }

    pub fn start_with(builder: ClusterBuilder) -> Option<Self> {
        let cluster = start(builder)?;
        cluster.psql(DATA);
        Some(Self { cluster })
    }

    pub fn session(&self) -> Session {
        let mut session = Session(self.cluster.connect());
        session.run("SET cvmtune.mode = recommend");
        session
    }

    pub fn guarded(&self) -> Session {
        let mut session = self.session();
        session.run("SET cvmtune.mode = guarded");
        session
    }

    pub fn log_in(&self, user: &str) -> Session {
        let dsn = format!("{} user={user}", self.cluster.dsn());
        let mut session = Session(postgres::Client::connect(&dsn, postgres::NoTls).unwrap());
        session.run("SET cvmtune.mode = recommend");
        session
    }

    /// Reads the statement whose text has `word`.
    pub fn read(&self, columns: &str, word: &str) -> String {
        self.cluster.psql(&format!(
            "SELECT {columns} FROM cvmtune.statements WHERE query LIKE '%{word}%'"
        ))
    }

    /// Has a client run until the statement has a sample or an obstacle.
    #[track_caller]
    pub fn sample(&self, word: &str, mut run: impl FnMut()) {
        wait_for("a sample", PATIENCE, || {
            run();
            (!self.read("1", word).is_empty()).then_some(())
        });
    }

    /// Returns the verdict and its reason, once that is final.
    #[track_caller]
    pub fn settled(&self, word: &str) -> String {
        wait_for("a verdict", PATIENCE, || {
            let is_open = |found: &str| {
                ["trying", "waiting", "learning"]
                    .iter()
                    .any(|it| found.starts_with(it))
            };
            Some(self.read("verdict, reason", word)).filter(|found| !is_open(found))
        })
    }

    /// Forgets all statements, and returns the verdict that this one then gets, with its reason.
    #[track_caller]
    pub fn judge(&self, client: &mut Session, sql: &str) -> String {
        self.cluster.psql("SELECT cvmtune.reset()");
        wait_for("a sample", PATIENCE, || {
            client.run(sql);
            let verdicts = self.read("verdict", "");
            (!verdicts.is_empty() && verdicts != "learning").then_some(())
        });
        self.settled("")
    }

    /// Returns the reason once the statement has a final verdict, which must be this one.
    #[track_caller]
    pub fn expect(&self, word: &str, verdict: &str) -> String {
        let found = self.settled(word);
        let reason = found.strip_prefix(&format!("{verdict}|"));
        reason.unwrap_or_else(|| panic!("{word}: {found}")).into()
    }

    /// Has a client run until the statement has this verdict.
    #[track_caller]
    pub fn run_until(&self, word: &str, verdict: &str, mut run: impl FnMut()) {
        wait_for(verdict, PATIENCE, || {
            run();
            (self.read("verdict", word) == verdict).then_some(())
        });
    }

    /// The events of the one statement that has had a winner, in their order.
    pub fn history(&self) -> String {
        (self.cluster).psql("SELECT string_agg(event, ' ' ORDER BY happened_at) FROM cvmtune.history WHERE settings IS NOT NULL")
    }

    pub fn set(&self, name: &str, value: &str) {
        self.cluster.set(name, value);
        self.cluster.reload();
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.cluster.assert_no_crash();
        }
    }
}
