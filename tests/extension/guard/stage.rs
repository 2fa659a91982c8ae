//! A statement that says which plan ran, and does what the test's script gives that plan to do.
//! No search could adopt such a plan, so it is imported as a verdict.

use cvmtune_model::Setting;
use cvmtune_testkit::{Cluster, ClusterBuilder, Publisher};

use crate::planner::session::{self, Session};
use crate::support;

pub const STOCK: &str = "stock";
pub const CANDIDATE: &str = "candidate";

/// Stock reads the heap in order, and the synthetic units prefer the index.
pub fn query(limit: &str) -> String {
    format!("SELECT act((array_agg(id))[1] = min(id)) FROM a WHERE v <= {limit}")
}

pub fn usual() -> String {
    query("2000")
}

const SCRIPT: &str = "
    CREATE INDEX a_v ON a (v); DELETE FROM a WHERE v = 1; ANALYZE a;
    CREATE TABLE script (plan text PRIMARY KEY, action text);
    INSERT INTO script VALUES ('stock', 'SELECT 1'), ('candidate', 'SELECT 1');
    CREATE FUNCTION act(is_in_heap_order bool) RETURNS text LANGUAGE plpgsql AS $$
    DECLARE ran text := CASE WHEN is_in_heap_order THEN 'stock' ELSE 'candidate' END;
    BEGIN
        EXECUTE (SELECT action FROM script WHERE plan = ran);
        RETURN ran;
    END $$;
    GRANT SELECT ON a, script TO PUBLIC";

/// Stands in for the daemon, with units and no penalties, until it is dropped.
pub struct Heart {
    _publisher: Publisher,
}

pub struct Stage {
    pub _heart: Heart,
    pub cluster: Cluster,
}

impl Heart {
    pub fn beat_for(cluster: &Cluster) -> Self {
        let mut contents = support::contents(2.0);
        (
            contents.parameters.eta_dm.value,
            contents.parameters.eta_rmp.value,
        ) = (0.0, 0.0);
        contents.units = Setting::ALL
            .into_iter()
            .zip([14.0, 14.0, 0.1, 0.2, 1e9])
            .collect();
        Self {
            _publisher: Publisher::start(cluster, contents),
        }
    }
}

impl Stage {
    pub fn start() -> Option<Self> {
        Self::start_with(support::preloaded())
    }

    pub fn start_with(builder: ClusterBuilder) -> Option<Self> {
        let builder = session::quiet(builder).setting("cvmtune.above_cost", "100");
        let cluster = support::start(builder.setting("cvmtune.trial_delay", "0"))?;
        cluster.psql(session::TABLES);
        cluster.psql(SCRIPT);
        if discards_caches() {
            // The script's own statements would take far longer than the plan does.
            cluster.psql(
                "GRANT SET ON PARAMETER debug_discard_caches TO PUBLIC;
                 ALTER FUNCTION act SET debug_discard_caches = 0",
            );
        }
        Some(Self {
            _heart: Heart::beat_for(&cluster),
            cluster,
        })
    }

    /// One whose usual query has adopted the candidate.
    pub fn adopted() -> Option<(Self, Session)> {
        let stage = Self::start()?;
        let mut session = stage.session();
        stage.adopt(&mut session, &usual());
        Some((stage, session))
    }

    pub fn session(&self) -> Session {
        guarded(&self.cluster)
    }

    pub fn script(&self, plan: &str, action: &str) -> &Self {
        self.cluster.psql(&format!(
            "UPDATE script SET action = $a${action}$a$ WHERE plan = '{plan}'"
        ));
        self
    }

    /// The times are so long that no run is taken for a regression.
    #[track_caller]
    pub fn adopt(&self, session: &mut Session, sql: &str) {
        self.adopt_at(session, sql, [1_000_000, 100_000]);
    }

    #[track_caller]
    pub fn adopt_at(&self, session: &mut Session, sql: &str, times: [u32; 2]) {
        let import = session
            .run("SET cvmtune.mode = always")
            .import_of(&self.cluster, sql, times);
        assert_eq!(session.text(&import.unwrap()), "1");
        session.run("SET cvmtune.mode = guarded");
    }

    /// Columns of the band that was used last.
    pub fn latest(&self, columns: &str) -> String {
        let mut session = Session(self.cluster.connect());
        session.text(&format!(
            "SELECT {columns} FROM cvmtune.bands ORDER BY last_used DESC LIMIT 1"
        ))
    }
}

/// Whether the sessions under test lose their caches at every chance, which only a server with
/// assertions can do. Loading the data that way would take far longer, and test nothing of ours.
pub fn discards_caches() -> bool {
    std::env::var_os("DISCARD_CACHES").is_some()
}

/// Stretches a time where caches are discarded, as a planning then takes tenths of a second.
pub fn slowed(ms: u32) -> u32 {
    if discards_caches() { 4 * ms } else { ms }
}

/// Whether a plan stays cached between executions. If not, the test says that it is skipped.
pub fn keeps_plans(test_name: &str) -> bool {
    if discards_caches() {
        cvmtune_testkit::skip_even_in_ci(
            test_name,
            "no plan stays cached under debug_discard_caches",
        );
    }
    !discards_caches()
}

pub fn guarded(cluster: &Cluster) -> Session {
    let mut session = Session(cluster.connect());
    session.run("SET cvmtune.mode = guarded");
    if discards_caches() {
        session.run("SET debug_discard_caches = 1");
    }
    session
}
