//! `cvmtune.explain`.

use postgres::error::SqlState;

use super::random;
use super::session::{self, DEAR_HASHING, JOIN, Session};

#[test]
fn it_shows_both_plans_and_the_terms_of_each_node() {
    let Some((_cluster, mut session)) = session::start() else {
        return;
    };
    session
        .run(DEAR_HASHING)
        .run("SET cvmtune.eta_dm = 1e-4; SET cvmtune.mode = off");
    let joins = session.text(&format!(
        "SELECT plan, operation, accesses FROM cvmtune.explain('{JOIN}') WHERE depth = 1"
    ));
    // There are 20,000 probes, and 10,000 rows that each fill 1.75 cache lines in the hash table.
    assert_eq!(joins, "stock|  Hash Join|37500\ncalibrated|  Merge Join|0");
    assert_eq!(
        session.notes(JOIN),
        "not in use: cvmtune.mode is not always"
    );

    let is_consistent = session.text(
        "SELECT c.working_set = pg_relation_size('a') AND c.overflow = c.working_set / 8192 - 1.25
                AND abs(c.total_cost - s.total_cost - c.datamovecost) < 0.011 AND c.datamovecost > 100 AND c.rmptcost = 0
         FROM cvmtune.explain('TABLE a') s, cvmtune.explain('TABLE a') c WHERE s.plan = 'stock' AND c.plan = 'calibrated'",
    );
    assert_eq!(is_consistent, "t");
}

#[test]
fn every_priced_node_of_a_random_join_has_its_terms() {
    let Some((_cluster, mut session)) = session::start() else {
        return;
    };
    session.run(&random::tables());
    for seed in random::seeds(150) {
        let case = random::case(seed);
        let missing = session.run(&case.settings).run(&random::penalties(seed)).text(&format!(
            "SELECT plan, node, operation, note FROM cvmtune.explain($q${}$q$)
             WHERE note ~ 'not charged' OR plan = 'stock' AND datamovecost IS NULL AND operation ~ 'Join|Loop|Seq Scan'",
            case.query
        ));
        assert_eq!(missing, "", "seed {seed}: {}", case.query);
        session.run("ROLLBACK");
    }
}

#[test]
fn it_executes_nothing_and_checks_privileges() {
    let Some((_cluster, mut session)) = session::start() else {
        return;
    };
    session
        .run("PREPARE q AS DELETE FROM a")
        .notes("WITH d AS (DELETE FROM a RETURNING *) SELECT * FROM d;");
    for text in [
        "SELECT 1; DELETE FROM a",
        "ANALYZE DELETE FROM a",
        "(ANALYZE) DELETE FROM a",
        "EXPLAIN ANALYZE DELETE FROM a",
        "EXECUTE q",
        "DROP TABLE a",
        "",
    ] {
        let refusal = session.error(&format!("SELECT * FROM cvmtune.explain('{text}')"));
        assert!(
            [SqlState::INVALID_PARAMETER_VALUE, SqlState::SYNTAX_ERROR].contains(refusal.code()),
            "{refusal}"
        );
    }
    assert_eq!(session.text("SELECT count(*) FROM a"), "20000");

    session
        .run("CREATE ROLE app; GRANT SELECT (id) ON a TO app; SET ROLE app")
        .notes("SELECT id FROM a");
    for text in ["SELECT v FROM a", "DELETE FROM a", JOIN] {
        assert_eq!(
            *session
                .error(&format!("SELECT * FROM cvmtune.explain('{text}')"))
                .code(),
            SqlState::INSUFFICIENT_PRIVILEGE
        );
    }
}

#[test]
fn names_come_back_whole_in_any_encoding() {
    let Some((cluster, mut session)) = session::start() else {
        return;
    };
    session.run("CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0");
    let dsn = cluster.dsn().replace("dbname=postgres", "dbname=latin");
    let mut latin = Session(postgres::Client::connect(&dsn, postgres::NoTls).unwrap());
    latin.run("CREATE EXTENSION cvmtune").run(session::ZERO);
    for session in [&mut session, &mut latin] {
        let shown = session
            .run("CREATE TABLE \"café\" (x int)")
            .text("SELECT operation, working_set FROM cvmtune.explain('TABLE \"café\"') LIMIT 1");
        assert_eq!(shown, "Seq Scan on café|81920");
    }
}
