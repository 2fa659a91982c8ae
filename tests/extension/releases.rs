//! The SQL objects of each release, on this release's library.

use std::path::Path;

use cvmtune_testkit::Cluster;

use crate::guard::stage::{CANDIDATE, STOCK, Stage, usual};
use crate::planner::session::Session;

/// Each object of the extension, with its definition and its privileges.
const OBJECTS: &str = "
    SELECT pg_describe_object(classid, objid, 0), CASE classid
        WHEN 'pg_proc'::regclass THEN (SELECT concat(pg_get_functiondef(oid), proacl) FROM pg_proc WHERE oid = objid)
        WHEN 'pg_class'::regclass THEN (SELECT concat(pg_get_viewdef(oid), relacl) FROM pg_class WHERE oid = objid) END
    FROM pg_depend WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'cvmtune') ORDER BY 1";

#[test]
fn a_released_script_is_never_edited() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("crates/extension/sql");
    for (name, released) in [
        ("cvmtune--0.1.0.sql", 0xA989_EF7C),
        ("cvmtune--0.1.0--0.2.0.sql", 0xAFD0_88F0),
    ] {
        let script = std::fs::read(folder.join(name)).unwrap();
        let checksum = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC).checksum(&script);
        assert_eq!(
            checksum, released,
            "put the change to {name} in an upgrade script"
        );
    }
}

fn version(cluster: &Cluster) -> String {
    cluster.psql("SELECT extversion FROM pg_extension WHERE extname = 'cvmtune'")
}

/// Calls every function of 0.1.0 and reads every view, and leaves the usual query adopted.
fn use_the_objects_of_0_1_0(stage: &Stage) {
    let (mut dba, mut client) = (Session(stage.cluster.connect()), stage.session());
    dba.run("SELECT cvmtune.reset(); SET cvmtune.mode = always");
    assert_eq!(dba.text(&usual()), CANDIDATE);
    let plan = dba.text("SELECT cvmtune.last_plan()");
    dba.run("SET cvmtune.mode = off");
    assert_eq!(
        dba.text(&format!("SELECT cvmtune.adopt('{plan}', 1e6, 1e5)")),
        "t"
    );
    let exported = dba.text("SELECT cvmtune.export_verdicts()");
    let (import, explain) = (
        format!("SELECT cvmtune.import_verdicts('{exported}')"),
        format!(
            "SELECT count(DISTINCT plan), bool_and(total_cost > 0) FROM cvmtune.explain('{}')",
            usual()
        ),
    );
    for (sql, expected) in [
        (
            "SELECT state, reason IS NULL, age < '1 min' FROM cvmtune.status",
            "live|t|t",
        ),
        (
            "SELECT value, unit, source FROM cvmtune.parameters WHERE name = 'alpha_rmp'",
            "2|ratio|config",
        ),
        (
            "SELECT value FROM cvmtune.cost_units WHERE name = 'seq_page_cost'",
            "0.14",
        ),
        (
            "SELECT session, server > 0 FROM cvmtune.counters WHERE name = 'changed'",
            "1|t",
        ),
        (&explain, "2|t"),
        (
            "SELECT verdict, candidate, stock_ms, bands FROM cvmtune.queries",
            "adopted|tuned|1000000|1",
        ),
        ("SELECT adopted, pinned FROM cvmtune.guard", "1|0"),
        (
            "SELECT cvmtune.pin(queryid, 'stock') FROM cvmtune.bands",
            "1",
        ),
    ] {
        assert_eq!(dba.text(sql), expected, "{sql}");
    }
    assert_eq!(client.text(&usual()), STOCK);
    for sql in [
        "SELECT cvmtune.unpin(queryid) FROM cvmtune.bands",
        &import,
        "SELECT cvmtune.reset()",
        &import,
    ] {
        assert_eq!(dba.text(sql), "1", "{sql}");
    }
    assert_eq!(client.text(&usual()), CANDIDATE);
}

#[test]
fn the_objects_of_0_1_0_work_before_and_after_the_update() {
    let Some(stage) = Stage::start() else {
        return;
    };
    let cluster = &stage.cluster;
    assert_eq!(version(cluster), env!("CARGO_PKG_VERSION"));
    let fresh = cluster.psql(OBJECTS);
    cluster.psql(
        "DROP EXTENSION cvmtune; CREATE EXTENSION cvmtune VERSION '0.1.0';
         CREATE VIEW mine AS SELECT verdict FROM cvmtune.queries",
    );
    assert_eq!(version(cluster), "0.1.0");
    use_the_objects_of_0_1_0(&stage);

    cluster.psql("ALTER EXTENSION cvmtune UPDATE");
    assert_eq!(version(cluster), env!("CARGO_PKG_VERSION"));
    assert_eq!(cluster.psql(OBJECTS), fresh);
    assert_eq!(cluster.psql("TABLE mine"), "adopted");
    use_the_objects_of_0_1_0(&stage);
    cluster.assert_no_crash();
}
