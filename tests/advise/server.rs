//! Advice on a real server's settings, applied and reverted.

use std::fs;

use cvmtune_testkit::{Cluster, PATIENCE, Pooler, wait_for};

use crate::tool::{Tool, item_in, outcome};

/// A server whose statistics show spills, re-reads and enough work to judge by.
fn busy_server() -> Cluster {
    let cluster = Cluster::builder().setting("shared_buffers", "1MB").start();
    cluster.psql("ALTER SYSTEM SET work_mem = '64kB'");
    cluster.reload();
    cluster.psql(
        "CREATE TABLE t AS SELECT i, repeat('x', 500) AS pad FROM generate_series(1, 4000) i",
    );
    cluster.psql("DO $$ BEGIN FOR turn IN 1..110 LOOP PERFORM max(pad) FROM (SELECT * FROM t ORDER BY -i OFFSET 0) s; END LOOP; END $$");
    std::thread::scope(|scope| {
        (0..11).for_each(|_| _ = scope.spawn(|| cluster.psql("SELECT pg_sleep(1)")));
    });
    let sql = "SELECT sum(active_time) > 11000 AND sum(temp_files) > 100 FROM pg_stat_database";
    wait_for("the statistics", PATIENCE, || {
        (cluster.psql(sql) == "t").then_some(())
    });
    cluster
}

fn auto_conf(cluster: &Cluster) -> String {
    fs::read_to_string(cluster.data_dir().join("postgresql.auto.conf")).unwrap()
}

#[test]
fn settings_are_applied_through_the_backup_and_reverted_to_the_byte() {
    let (mut cluster, tool) = (busy_server(), Tool::new());
    let before = auto_conf(&cluster);
    let printed = tool
        .run("advise --apply WORK_MEM shared_buffers --dry-run", &cluster)
        .unwrap();
    assert!(
        printed.contains("ALTER SYSTEM SET shared_buffers = '128MB';"),
        "{printed}"
    );
    assert_eq!(auto_conf(&cluster), before);
    assert!(!tool.path("state/settings-backup.json").exists());

    let wanted = tool.advice("work_mem", &cluster)["change"]["steps"][0]["value"].clone();
    tool.run("advise --apply work_mem shared_buffers", &cluster)
        .unwrap();
    cluster.reload();
    assert_eq!(cluster.psql("SHOW work_mem"), wanted);
    assert_eq!(cluster.psql("SHOW shared_buffers"), "1MB");
    assert_eq!(tool.advice("shared_buffers", &cluster)["state"], "applied");
    assert!(tool.advice("work_mem", &cluster)["change"].is_null());
    cluster.restart();
    assert_eq!(tool.advice("shared_buffers", &cluster)["state"], "right");

    // The cost units share the backup, and each revert leaves the other's originals in it.
    fs::write(
        tool.path("state/units.json"),
        include_str!("../fixtures/formats/units-v1.json"),
    )
    .unwrap();
    let advised = auto_conf(&cluster);
    tool.run("settings apply --unproved", &cluster).unwrap();
    tool.run("settings revert", &cluster).unwrap();
    assert_eq!(auto_conf(&cluster), advised);

    tool.run(
        "advise --revert work_mem shared_buffers --dry-run",
        &cluster,
    )
    .unwrap();
    assert_eq!(auto_conf(&cluster), advised);
    tool.run("advise --revert work_mem shared_buffers", &cluster)
        .unwrap();
    assert_eq!(auto_conf(&cluster), before);
    assert!(!tool.path("state/settings-backup.json").exists());
    assert_eq!(
        tool.run("advise --revert work_mem", &cluster).unwrap(),
        "Nothing to revert.\n"
    );
}

#[test]
fn a_later_change_by_someone_else_outlives_a_revert() {
    let (cluster, tool) = (busy_server(), Tool::new());
    tool.run("advise --apply work_mem", &cluster).unwrap();
    cluster.psql("ALTER SYSTEM SET work_mem = '77MB'");
    let printed = tool.run("advise --revert work_mem", &cluster).unwrap();
    assert!(
        printed.contains("their value stays") && auto_conf(&cluster).contains("77MB"),
        "{printed}"
    );
}

#[test]
fn a_stored_backup_of_advised_settings_is_reverted() {
    let (cluster, tool) = (Cluster::builder().start(), Tool::new());
    cluster.psql("ALTER SYSTEM SET work_mem = '17MB'");
    let id =
        cluster.psql("SELECT system_identifier || ' on localhost:5432' FROM pg_control_system()");
    let sample = include_str!("../fixtures/formats/settings-backup-v1-advised.json");
    fs::write(
        tool.path("state/settings-backup.json"),
        sample.replace("synthetic", &id),
    )
    .unwrap();
    tool.run("advise --revert work_mem", &cluster).unwrap();
    assert!(auto_conf(&cluster).contains("work_mem = '6MB'"));
}

#[test]
fn a_role_without_grants_gets_advice_and_a_refusal_changes_nothing() {
    let (cluster, tool) = (busy_server(), Tool::new());
    cluster.psql("CREATE ROLE app LOGIN");
    let (dsn, before) = (format!("{} user=app", cluster.dsn()), auto_conf(&cluster));
    let printed = outcome(&mut tool.command("advise --json", &dsn)).unwrap();
    assert_eq!(item_in(&printed, "work_mem")["state"], "open");
    for (words, dsn, cause) in [
        (
            "advise --apply work_mem",
            &dsn,
            "GRANT ALTER SYSTEM ON PARAMETER work_mem TO app",
        ),
        (
            "advise --apply work_mem cost_units",
            &cluster.dsn(),
            "to be taken by hand",
        ),
        (
            "advise --apply work_mem dm-crypt",
            &cluster.dsn(),
            "possible values",
        ),
        (
            "advise --verify work_mem",
            &cluster.dsn(),
            "a scratch cluster cannot show its gain",
        ),
        ("advise --dry-run", &cluster.dsn(), "--apply"),
    ] {
        let complaint = outcome(&mut tool.command(words, dsn)).unwrap_err();
        assert!(complaint.contains(cause), "{complaint}");
    }
    assert_eq!(auto_conf(&cluster), before);

    cluster.psql("ALTER ROLE app SET work_mem = '1GB'");
    let printed = outcome(&mut tool.command("advise --json", &dsn)).unwrap();
    assert_eq!(item_in(&printed, "work_mem")["state"], "unknown");
}

#[test]
fn the_count_of_huge_pages_is_the_servers_own_also_through_a_pooler() {
    let (cluster, tool) = (
        Cluster::builder().setting("huge_pages", "off").start(),
        Tool::new(),
    );
    let needed = cluster.psql("SHOW shared_memory_size_in_huge_pages");
    let Some(pooler) = Pooler::start(&cluster, "pool_mode = transaction") else {
        return;
    };
    let pid_file = cluster.data_dir().join("postmaster.pid");
    fs::write(
        tool.path("config.toml"),
        format!("[postgres]\npid_file = {pid_file:?}"),
    )
    .unwrap();
    let mut unconnected = std::process::Command::new(env!("CARGO_BIN_EXE_cvmtune"));
    unconnected.current_dir(tool.path("")).args([
        "advise",
        "--json",
        "--state-dir",
        "state",
        "--config",
        "config.toml",
    ]);
    for mut command in [tool.command("advise --json", &pooler.dsn()), unconnected] {
        let advice = item_in(&outcome(&mut command).unwrap(), "huge_pages");
        assert!(
            advice["measured"]
                .as_str()
                .unwrap()
                .contains(&format!("needs {needed} huge pages")),
            "{advice}"
        );
    }
}

#[test]
fn a_damaged_file_of_results_is_named_and_kept() {
    let (cluster, tool) = (Cluster::builder().start(), Tool::new());
    fs::write(tool.path("state/verified-advice.json"), r#"{"version": 2}"#).unwrap();
    assert!(
        tool.run("advise", &cluster)
            .unwrap()
            .contains("upgrade cvmtune")
    );
    assert_eq!(
        fs::read_to_string(tool.path("state/verified-advice.json")).unwrap(),
        r#"{"version": 2}"#
    );
}
