//! The measured cost units, in the calibrated planning and nowhere else.

use std::os::unix::fs::{MetadataExt, chown};

use cvmtune_model::Setting;
use cvmtune_segment::Writer;
use cvmtune_testkit::Cluster;

use super::session::{self, Session};
use crate::support;

const QUERY: &str = "EXPLAIN SELECT * FROM a WHERE id < 9000 AND g < 30";

/// A server with synthetic units, and the plans that stock makes with and without them.
fn start() -> Option<(Cluster, Session, [String; 2])> {
    let (cluster, mut session) = session::start()?;
    let mut contents = support::contents(2.0);
    contents.units = Setting::ALL
        .into_iter()
        .zip([14.0, 26.0, 1.0, 0.2, 8_388_608.0])
        .collect();
    Writer::lock(&cluster.segment())
        .unwrap()
        .publish(&contents)
        .unwrap();
    support::wait_for_state(&mut session.0, "live");
    let with_units = cluster.psql(&format!(
        "SET seq_page_cost = 0.14; SET random_page_cost = 0.26; SET cpu_index_tuple_cost = 0.01;
         SET cpu_operator_cost = 0.002; SET effective_cache_size = '8MB'; {QUERY}"
    ));
    let plans = [with_units, cluster.psql(QUERY)];
    assert_ne!(plans[0], plans[1]);
    Some((cluster, session, plans))
}

#[test]
fn they_make_the_calibrated_plan_and_leave_the_settings_as_they_were() {
    let Some((_cluster, mut session, [with_units, stock])) = start() else {
        return;
    };
    assert_eq!(session.text(QUERY), with_units);
    assert_eq!(
        session.text("SHOW random_page_cost; SHOW effective_cache_size"),
        "4\n4GB"
    );
    assert_eq!(
        session.text("SELECT value FROM cvmtune.cost_units WHERE name = 'random_page_cost'"),
        "0.26"
    );
    assert_eq!(session.stock(|session| session.text(QUERY)), stock);
    assert_eq!(session.run("SET cvmtune.units = off").text(QUERY), stock);
}

#[test]
fn nested_planning_sees_the_originals_and_an_error_leaks_none() {
    let Some((cluster, mut session, [_, stock])) = start() else {
        return;
    };
    session.run(&format!(
        "CREATE FUNCTION nested() RETURNS text LANGUAGE plpgsql SET cvmtune.mode = off SET cpu_operator_cost = 0.0025
         AS $$ DECLARE line text; BEGIN EXECUTE '{QUERY}' INTO line; RETURN line; END $$;
         CREATE FUNCTION folded(fails bool) RETURNS text IMMUTABLE LANGUAGE plpgsql SET seq_page_cost = 1 AS $$ BEGIN
             IF fails AND current_setting('random_page_cost') <> '4' THEN RAISE 'in the second planning'; END IF;
             RETURN nested();
         END $$"
    ));
    for fails in [false, true] {
        assert_eq!(
            session.text(&format!("SELECT folded({fails})")),
            stock.lines().next().unwrap()
        );
        assert_eq!(
            session.text("SHOW seq_page_cost; SHOW random_page_cost"),
            "1\n4"
        );
    }
    let log = cluster.log();
    assert!(log.contains("planning failed (P0001)") && !log.contains("in the second planning)"));
}

#[test]
fn one_cost_chosen_for_the_query_keeps_them_all() {
    let Some((cluster, mut session, [with_units, stock])) = start() else {
        return;
    };
    assert_eq!(session.run("SET cpu_tuple_cost = 0.01").text(QUERY), stock);
    assert!(
        session
            .notes("TABLE a")
            .contains("a cost is set for this session")
    );
    assert_eq!(session.run("RESET cpu_tuple_cost").text(QUERY), with_units);
    for scope in ["ROLE", "DATABASE"] {
        session.run(&format!("ALTER {scope} postgres SET random_page_cost = 4"));
        assert_eq!(Session::always(&cluster).text(QUERY), stock);
        session.run(&format!("ALTER {scope} postgres RESET ALL"));
    }

    let space = cluster.directory().join("space");
    std::fs::create_dir(&space).unwrap();
    chown(
        &space,
        Some(cluster.data_dir().metadata().unwrap().uid()),
        None,
    )
    .unwrap();
    session.run(&format!(
        "CREATE TABLESPACE other LOCATION '{}'",
        space.display()
    ));
    assert_eq!(
        session
            .run("ALTER INDEX a_g SET TABLESPACE other")
            .text(QUERY),
        with_units
    );
    assert_eq!(
        session
            .run("ALTER TABLESPACE other SET (seq_page_cost = 1)")
            .text(QUERY),
        stock
    );
    assert!(
        session.notes("TABLE a").contains("a tablespace") && session.notes("TABLE b").is_empty()
    );
}
