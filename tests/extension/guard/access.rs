//! Who may see and change verdicts.

use postgres::error::SqlState;

use super::stage::{CANDIDATE, STOCK, Stage, usual};

#[test]
fn a_role_sees_its_own_rows_and_changes_nothing() {
    let Some(stage) = Stage::start() else { return };
    stage.script(STOCK, "SELECT pg_sleep(0.01)");
    let mut session = stage.session();
    session
        .run("CREATE ROLE ann; CREATE ROLE watcher IN ROLE pg_read_all_stats")
        .run(&usual());
    session.run("SET ROLE ann").run(&usual());
    let roles =
        "SELECT string_agg(userid::regrole::text, ' ' ORDER BY userid) FROM cvmtune.statements";
    assert_eq!(session.text(roles), "ann");
    for sql in [
        "SELECT cvmtune.pin(1)",
        "SELECT cvmtune.unpin(1)",
        "SELECT cvmtune.reset()",
        "SELECT cvmtune.export_verdicts()",
        "SELECT cvmtune.import_verdicts('{}')",
        "SELECT cvmtune.search(1)",
        "SELECT cvmtune.apply(1)",
        "SET cvmtune.trial_delay = 0",
        "SET cvmtune.max_work_mem = '1GB'",
        "SET cvmtune.trial_max_time = '1h'",
    ] {
        assert_eq!(
            session.error(sql).code(),
            &SqlState::INSUFFICIENT_PRIVILEGE,
            "{sql}"
        );
    }
    assert_eq!(session.run("SET ROLE watcher").text(roles), "postgres ann");
    session.run("RESET ROLE; SELECT cvmtune.reset(role => 'ann')");
    assert_eq!(session.text(roles), "postgres");
}

#[test]
fn a_pin_holds_until_it_is_lifted() {
    let Some((stage, mut session)) = Stage::adopted() else {
        return;
    };
    let queryid = stage.latest("queryid");
    assert!(
        session
            .error(&format!("SELECT cvmtune.pin({queryid}, 'best')"))
            .message()
            .contains("'current' or 'stock'")
    );
    assert_eq!(session.text(&format!("SELECT cvmtune.pin({queryid})")), "1");
    stage.script(CANDIDATE, "SELECT 1 / 0");
    session.error(&usual());
    assert_eq!(stage.latest("verdict, pinned"), "adopted|t");

    session.run(&format!("SELECT cvmtune.pin({queryid}, 'Stock')"));
    assert!((0..3).all(|_| session.text(&usual()) == STOCK));
    assert_eq!(
        session.text(&format!("SELECT cvmtune.unpin({queryid})")),
        "1"
    );
    assert_eq!(session.text("SELECT pinned FROM cvmtune.guard"), "0");
}
