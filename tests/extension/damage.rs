//! Nothing that happens to the segment may crash or stall a backend.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::Stdio;
use std::time::SystemTime;

use cvmtune_segment::Writer;
use cvmtune_testkit::{ChildGuard, Cluster, ClusterBuilder, PATIENCE, wait_for};
use postgres::Client;
use rustix::fs::{CWD, Mode, mkfifoat};

use crate::support::*;

/// Divides by zero, which aborts pgbench, unless a whole set is there.
const SCRIPT: &str = "SELECT 1 / (count(*) = 5)::int \
    FROM cvmtune.parameters, cvmtune.status WHERE state <> 'none';";

/// A part of the reason that `cvmtune.status` must give, and the damage that causes it.
type Damage = (&'static str, fn(&Path));
const DAMAGE: [Damage; 9] = [
    ("cut short", |path| open(path).set_len(0).unwrap()),
    ("does not exist", |path| fs::remove_file(path).unwrap()),
    ("not a cvmtune segment", |path| write_noise(path, 0)),
    ("checksum", |path| write_noise(path, 24)),
    ("a FIFO", |path| {
        mkfifoat(CWD, vacate(path), Mode::empty()).unwrap();
        set_mode(path, 0o644);
    }),
    ("a symbolic link", |path| {
        let decoy = path.with_file_name("decoy");
        publish(&decoy, 999.0);
        symlink(decoy, vacate(path)).unwrap();
    }),
    ("a directory", |path| {
        fs::create_dir(vacate(path)).unwrap();
        set_mode(path, 0o755);
    }),
    ("over the limit", |path| {
        open(path).set_len(1 << 32).unwrap()
    }),
    ("others can write", |path| set_mode(path, 0o666)),
];

fn open(path: &Path) -> File {
    File::options().write(true).open(path).unwrap()
}

fn vacate(path: &Path) -> &Path {
    fs::remove_file(path).unwrap();
    path
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn write_noise(path: &Path, from: u64) {
    let mut noise = vec![0; (path.metadata().unwrap().len() - from) as usize];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    open(path).write_all_at(&noise, from).unwrap();
}

/// A client that met an error is gone, and one that is stuck begins no new query.
fn wait_for_every_client_to_query(session: &mut Client) {
    let sql = "SELECT count(*) FROM pg_stat_activity \
        WHERE application_name = 'pgbench' AND query LIKE '%cvmtune.parameters%' AND query_start > $1";
    let since = SystemTime::now();
    wait_for("pgbench's four clients", PATIENCE, || {
        let clients: i64 = session.query_one(sql, &[&since]).unwrap().get(0);
        (clients == 4).then_some(())
    });
}

fn survives_damage_under_pgbench(builder: ClusterBuilder) {
    let Some(cluster) = start(builder) else {
        return;
    };
    let session = &mut cluster.connect();
    session
        .batch_execute("SET statement_timeout = '60s'")
        .unwrap();
    let mut writer = Writer::lock(&cluster.segment()).unwrap();
    let mut value = 1.0;
    writer.publish(&contents(value)).unwrap();
    wait_for_state(session, "live");

    let script = cluster.directory().join("views.sql");
    fs::write(&script, SCRIPT).unwrap();
    let mut command = cluster.pgbench();
    command.args([
        "--no-vacuum",
        "--client=4",
        "--rate=400",
        "--time=3600",
        "--file",
    ]);
    let mut pgbench = ChildGuard::spawn(command.arg(script).stdout(Stdio::null()));
    // Twice, so that each has read the segment once before any damage.
    wait_for_every_client_to_query(session);
    wait_for_every_client_to_query(session);

    for (reason, damage) in DAMAGE {
        damage(&cluster.segment());
        let damaged = wait_for(reason, PATIENCE, || {
            Some(status(session)).filter(|status| status.says(reason))
        });
        assert_eq!(damaged.state, "holding", "{reason}");
        wait_for_every_client_to_query(session);
        assert_eq!(alpha_rmp(session), Some(value), "{reason}");

        value += 1.0;
        writer.publish(&contents(value)).unwrap();
        wait_for_alpha_rmp(session, value);
        assert_eq!(status(session).state, "live", "{reason}");
    }

    assert!(pgbench.is_running());
    assert!(!cluster.log().contains("ERROR"));
    cluster.assert_no_crash();
}

#[test]
fn with_preloading() {
    survives_damage_under_pgbench(preloaded());
}

#[test]
fn with_preloading_but_no_worker() {
    survives_damage_under_pgbench(preloaded().setting("max_worker_processes", "0"));
}

#[test]
fn without_preloading() {
    survives_damage_under_pgbench(Cluster::builder());
}
