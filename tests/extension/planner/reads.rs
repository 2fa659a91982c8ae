//! Each table pays for its own reads.

use std::fs::File;

use cvmtune_model::cost::ReadCosts;
use cvmtune_testkit::{Cluster, skip_even_in_ci};
use rustix::fs::{Advice, FsWord, fadvise};

use super::prices::publish_table;
use super::session::{self, Session};

const TMPFS_MAGIC: FsWord = 0x0102_1994;

/// Drops a table from the kernel's cache. Returns false once the calling test is named as skipped.
pub fn evict(cluster: &Cluster, table: &str) -> bool {
    let path = cluster.psql(&format!("SELECT pg_relation_filepath('{table}')"));
    let file = File::open(cluster.data_dir().join(path)).unwrap();
    if rustix::fs::fstatfs(&file).unwrap().f_type == TMPFS_MAGIC {
        skip_even_in_ci(
            std::thread::current().name().unwrap_or("a test of reads"),
            "the data directory is on a tmpfs, which has no storage to read from",
        );
        return false;
    }
    file.sync_all().unwrap();
    fadvise(&file, 0, None, Advice::DontNeed).unwrap();
    true
}

fn scan_cost(session: &mut Session, table: &str) -> f64 {
    session.plan(&format!("TABLE {table}"))["Total Cost"]
        .as_f64()
        .unwrap()
}

#[test]
fn bounces_raise_the_cost_of_a_cold_table_and_leave_a_cached_one_alone() {
    let Some((mut cluster, _)) = session::start() else {
        return;
    };
    cluster.restart();
    // From PostgreSQL 16 on, loading a table counts as hits alone, which would make it look cached.
    cluster.psql("SELECT pg_stat_reset()");
    let (_publisher, mut session) = publish_table(&cluster, |table| {
        table.reads = Some(ReadCosts {
            in_buffers: [100.0, 400.0],
            kernel_cache: 1.0,
            storage: [8.0, 80.0],
        });
    });
    let pages = session.number("SELECT relpages FROM pg_class WHERE relname = 'a'");
    session.run("SELECT count(pad) FROM b");
    // Those majors also extend a table by pages that nothing has written, and so nothing has cached.
    let path = session.text("SELECT pg_relation_filepath('a')");
    std::fs::read(cluster.data_dir().join(path)).unwrap();
    let [in_the_kernel, cached] = ["a", "b"].map(|table| scan_cost(&mut session, table));
    let added_to_a = |session: &mut Session| (scan_cost(session, "a") - in_the_kernel) / pages;

    if !evict(&cluster, "a") {
        return;
    }
    assert_eq!(added_to_a(&mut session).round(), 8.0);

    session.run("SET cvmtune.eta_dm = 0.001");
    assert_eq!(added_to_a(&mut session).round(), 16.0);
    assert_eq!(scan_cost(&mut session, "b"), cached);

    // The scan brings it into the buffers.
    session.run("SELECT count(pad) FROM a");
    assert_eq!(added_to_a(&mut session).round(), -1.0);
}

#[test]
fn planning_does_not_freeze_the_statistics_that_a_transaction_sees() {
    let Some((cluster, _)) = session::start() else {
        return;
    };
    let (_publisher, mut session) = publish_table(&cluster, |table| {
        table.reads = Some(ReadCosts {
            storage: [8.0, 80.0],
            ..ReadCosts::default()
        });
    });
    session.run("BEGIN; SET LOCAL stats_fetch_consistency = snapshot");
    scan_cost(&mut session, "a");
    assert_eq!(
        session.text("SELECT pg_stat_get_snapshot_timestamp() IS NULL"),
        "t"
    );
}
