//! The SQL objects of each release, on this release's library.

use std::path::Path;

use cvmtune_testkit::Cluster;

use crate::guard::stage::{CANDIDATE, Stage, usual};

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

#[test]
fn the_objects_of_each_release_update_to_today_s_and_keep_what_was_built_on_them() {
    let Some((stage, mut client)) = Stage::adopted() else {
        return;
    };
    let cluster = &stage.cluster;
    assert_eq!(version(cluster), env!("CARGO_PKG_VERSION"));
    let fresh = cluster.psql(OBJECTS);
    for (release, view) in [("0.1.0", "bands"), ("0.2.0", "statements")] {
        cluster.psql(&format!(
            "DROP EXTENSION cvmtune CASCADE; CREATE EXTENSION cvmtune VERSION '{release}';
             CREATE VIEW mine AS SELECT verdict, adopted FROM cvmtune.{view}, cvmtune.guard WHERE verdict = 'adopted'"
        ));
        assert_eq!(cluster.psql("TABLE mine"), "adopted|1");
        assert!(
            client
                .error("SELECT cvmtune.last_plan()")
                .message()
                .contains("ALTER EXTENSION")
        );

        cluster.psql("ALTER EXTENSION cvmtune UPDATE");
        assert_eq!(version(cluster), env!("CARGO_PKG_VERSION"));
        assert_eq!(cluster.psql(OBJECTS), fresh);
        assert_eq!(cluster.psql("TABLE mine"), "adopted|1");
        assert_eq!(client.text(&usual()), CANDIDATE);
    }
    cluster.assert_no_crash();
}
