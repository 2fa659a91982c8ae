//! pg_upgrade, from the PostgreSQL that `OLD_PG_CONFIG` names to the one under test.

use super::stage::{CANDIDATE, Heart, STOCK, Stage, usual};
use crate::support;

#[test]
#[ignore = "it needs two majors; make test-upgrade runs it"]
fn the_extension_and_its_settings_come_through_without_the_verdicts() {
    let old_pg_config = std::env::var_os("OLD_PG_CONFIG").expect("OLD_PG_CONFIG");
    let mut old = Stage::start_with(support::preloaded().of_installation(old_pg_config)).unwrap();
    old.adopt(&mut old.session(), &usual());
    old.cluster.psql(
        "CREATE ROLE dba; GRANT EXECUTE ON FUNCTION cvmtune.export_verdicts TO dba;
         ALTER ROLE postgres SET cvmtune.mode = guarded; ALTER DATABASE postgres SET cvmtune.above_cost = 100;
         CREATE VIEW mine AS SELECT state FROM cvmtune.status",
    );
    let exported = old.cluster.psql("SELECT cvmtune.export_verdicts()");
    let old_version = old.cluster.psql("SHOW server_version");

    let builder = crate::planner::session::quiet(support::preloaded()).with_extension();
    let cluster = builder
        .setting("cvmtune.trial_delay", "0")
        .start_as_upgrade_of(&mut old.cluster);
    let new = Stage {
        _heart: Heart::beat_for(&cluster),
        cluster,
    };
    assert!(new.cluster.psql("SHOW server_version") > old_version);
    let kept = "SELECT state, current_setting('cvmtune.mode'), has_function_privilege('dba', 'cvmtune.export_verdicts()', 'EXECUTE'),
                       has_function_privilege('public', 'cvmtune.export_verdicts()', 'EXECUTE') FROM mine";
    assert_eq!(new.cluster.psql(kept), "live|guarded|t|f");

    let mut session = new.session();
    let refusal = session.error(&format!("SELECT cvmtune.import_verdicts('{exported}')"));
    assert!(
        format!("{refusal:?}").contains("whose query ids differ"),
        "{refusal:?}"
    );
    assert_eq!(session.run("ANALYZE").text(&usual()), STOCK);
    new.adopt(&mut session, &usual());
    assert_eq!(session.text(&usual()), CANDIDATE);
    new.cluster.assert_no_crash();
}
