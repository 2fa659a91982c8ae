//! Changing a server's settings, and changing them back.

use std::fs;
use std::time::Duration;

use cvmtune_testkit::{Cluster, PATIENCE, STEPS_OF_A_WRITE, is_installed, killed_at, wait_for};

use crate::tool::{APPLY, Tool, outcome};

pub fn altered(cluster: &Cluster) -> String {
    cluster.psql("SELECT string_agg(name || '=' || setting, ' ' ORDER BY name) FROM pg_file_settings WHERE sourcefile LIKE '%auto.conf'")
}

fn wait_until_shown(cluster: &Cluster, name: &str, value: &str) {
    wait_for("the reload", PATIENCE, || {
        (cluster.psql(&format!("SHOW {name}")) == value).then_some(())
    });
}

#[test]
fn revert_restores_exactly_what_two_applies_replaced() {
    let (cluster, tool) = (
        Cluster::builder().setting("seq_page_cost", "0.9").start(),
        Tool::with_units(),
    );
    cluster.psql("ALTER SYSTEM SET random_page_cost = '1.10'");
    cluster.psql("ALTER SYSTEM SET work_mem = '5MB'");
    cluster.reload();
    let before = altered(&cluster);
    let print =
        |arguments: &[&str]| outcome(tool.command(APPLY, &cluster.dsn()).args(arguments)).unwrap();
    assert!(
        print(&["--dry-run"])
            .starts_with("ALTER SYSTEM SET seq_page_cost = '0.140';  -- was 0.900\n")
    );
    assert!(
        print(&["--format", "conf"])
            .ends_with("cpu_operator_cost = 0.00250\neffective_cache_size = 8192MB\n")
    );
    assert!(
        print(&["--format", "patroni"])
            .starts_with("postgresql:\n  parameters:\n    seq_page_cost: 0.140\n")
    );
    let dry_run = tool
        .command(APPLY, &cluster.dsn())
        .arg("--dry-run")
        .output();
    let caution = String::from_utf8(dry_run.unwrap().stderr).unwrap();
    assert!(caution.contains("some queries slower"), "{caution}");
    assert_eq!(altered(&cluster), before);

    print(&[]);
    print(&[]);
    wait_until_shown(&cluster, "random_page_cost", "0.26");
    assert!(
        outcome(&mut tool.command("revert", &Cluster::builder().start().dsn()))
            .unwrap_err()
            .contains("another cluster's")
    );
    tool.json("revert", &cluster, &[]);
    assert_eq!(altered(&cluster), before);
    wait_until_shown(&cluster, "seq_page_cost", "0.9");
    assert_eq!(tool.json("revert", &cluster, &[])["carried_out"], false);
}

#[test]
fn a_backup_from_a_crash_in_mid_apply_restores_it_too() {
    let (cluster, tool) = (Cluster::builder().start(), Tool::new());
    let id = cluster.psql("SELECT system_identifier FROM pg_control_system()");
    let backup = include_str!("../fixtures/formats/settings-backup-v1.json")
        .replace("synthetic", &format!("{id} on localhost:5432"));
    fs::write(tool.path("settings-backup.json"), backup).unwrap();
    cluster.psql("ALTER SYSTEM SET random_page_cost = '1.10'");
    cluster.psql("ALTER SYSTEM SET seq_page_cost = '0.140'");
    tool.json("revert", &cluster, &[]);
    assert_eq!(altered(&cluster), "random_page_cost=1.10");
}

#[test]
fn a_kill_at_any_step_of_an_apply_or_a_revert_can_be_reverted() {
    if !is_installed("strace") {
        return;
    }
    let (cluster, tool) = (Cluster::builder().start(), Tool::with_units());
    cluster.psql("ALTER SYSTEM SET random_page_cost = '1.10'");
    let session = &mut cluster.connect();
    let others = "SELECT FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
    // The last is each message to the server.
    let applying = STEPS_OF_A_WRITE
        .into_iter()
        .chain(["sendto"])
        .map(|step| (APPLY, step));
    for (subcommand, step) in applying.chain([("revert", "sendto"), ("revert", "/^unlink")]) {
        let mut was_killed = true;
        for nth in 1.. {
            if !was_killed {
                assert!(nth > 2, "{subcommand} never calls {step}");
                break;
            }
            if subcommand == "revert" {
                tool.json(APPLY, &cluster, &[]);
            }
            was_killed = killed_at(step, nth, &tool.command(subcommand, &cluster.dsn()));
            wait_for("its backend to end", PATIENCE, || {
                session.query(others, &[]).unwrap().is_empty().then_some(())
            });
            tool.json("revert", &cluster, &[]);
            assert_eq!(
                altered(&cluster),
                "random_page_cost=1.10",
                "{subcommand} {step} {nth}"
            );
        }
    }
}

#[test]
fn nothing_is_changed_unless_the_backup_is_written_first() {
    let (cluster, tool) = (Cluster::builder().start(), Tool::with_units());
    fs::create_dir(tool.path("settings-backup.json.new")).unwrap();
    assert!(
        outcome(&mut tool.command(APPLY, &cluster.dsn()))
            .unwrap_err()
            .contains("cannot write")
    );
    assert_eq!(altered(&cluster), "");
}

#[test]
fn the_missing_grants_that_it_names_are_enough() {
    let (cluster, tool) = (Cluster::builder().start(), Tool::with_units());
    cluster.psql("CREATE ROLE \"the tuner\" LOGIN");
    let run = |subcommand| {
        outcome(&mut tool.command(
            subcommand,
            &cluster.dsn().replace("user=postgres", "user='the tuner'"),
        ))
    };
    let refusal = run(APPLY).unwrap_err();
    assert_eq!(altered(&cluster), "");
    cluster.psql(refusal.split_once("grants are missing: ").unwrap().1);
    run(APPLY).unwrap();
    assert!(altered(&cluster).contains("seq_page_cost=0.140"));
    run("revert").unwrap();
    assert_eq!(altered(&cluster), "");
}

#[test]
fn patroni_and_a_disabled_alter_system_are_explained() {
    let (cluster, tool) = (Cluster::builder().start(), Tool::with_units());
    let apply = |arguments: &[&str]| outcome(tool.command(APPLY, &cluster.dsn()).args(arguments));
    // Synthetic: the file that Patroni moves a cluster's own config to.
    fs::write(
        cluster.data_dir().join("postgresql.base.conf"),
        "work_mem = 5MB\n",
    )
    .unwrap();
    cluster.set("include", "postgresql.base.conf");
    cluster.reload();
    assert!(apply(&[]).unwrap_err().contains("--patroni"));
    assert_eq!(altered(&cluster), "");
    apply(&["--force"]).unwrap();

    if cluster.psql("SELECT current_setting('server_version_num')::int >= 170000") == "t" {
        cluster.set("allow_alter_system", "off");
        cluster.reload();
        assert!(
            apply(&["--force"])
                .unwrap_err()
                .contains("allow_alter_system is off")
        );
    }
}

#[test]
fn without_the_extension_the_feed_changes_nothing_and_says_how_to_get_a_proof() {
    let (cluster, tool) = (Cluster::builder().start(), Tool::with_units());
    let refusal = tool.feed(&cluster).unwrap_err().to_string();
    assert!(
        refusal.contains("settings apply` with a log") && altered(&cluster).is_empty(),
        "{refusal}"
    );
}

#[test]
fn a_value_set_between_two_applies_is_what_revert_restores() {
    let (cluster, tool) = (Cluster::builder().start(), Tool::with_units());
    tool.json(APPLY, &cluster, &[]);
    cluster.psql("ALTER SYSTEM SET random_page_cost = 2");
    tool.json(APPLY, &cluster, &[]);
    tool.json("revert", &cluster, &[]);
    assert_eq!(altered(&cluster), "random_page_cost=2");
}

#[test]
fn a_config_that_would_not_reload_or_a_hidden_anchor_is_refused() {
    let tool = Tool::with_units();
    for (name, value) in [("include", "missing.conf"), ("no_such_setting", "1")] {
        let cluster = Cluster::builder().start();
        let own_anchor = cluster.dsn() + " options=-ccpu_tuple_cost=1";
        assert!(
            outcome(&mut tool.command(APPLY, &own_anchor))
                .unwrap_err()
                .contains("its own cpu_tuple_cost")
        );
        cluster.set(name, value);
        assert!(
            outcome(&mut tool.command(APPLY, &cluster.dsn()))
                .unwrap_err()
                .contains("a reload would do nothing")
        );
    }
    assert!(!tool.path("settings-backup.json").exists());
}

#[test]
fn revert_leaves_a_setting_that_someone_has_changed_since() {
    let (cluster, tool) = (Cluster::builder().start(), Tool::with_units());
    tool.json(APPLY, &cluster, &[]);
    cluster.psql("ALTER SYSTEM SET effective_cache_size = '3GB'");
    cluster.reload();
    let reverted = tool.json("revert", &cluster, &[]);
    assert_eq!(
        reverted["left_alone"],
        serde_json::json!(["effective_cache_size"])
    );
    assert_eq!(altered(&cluster), "effective_cache_size=3GB");
}

#[test]
fn nothing_reloads_while_an_edit_waits_for_a_reload() {
    let (cluster, tool) = (Cluster::builder().start(), Tool::with_units());
    let append = |name: &str, line: &str| {
        let path = cluster.data_dir().join(name);
        fs::write(&path, fs::read_to_string(&path).unwrap() + line).unwrap();
        // As when a file that was prepared earlier is moved in.
        let file = fs::File::open(&path).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
    };
    let edits: [(&str, &dyn Fn()); 3] = [
        ("pg_hba.conf has changed", &|| {
            append("pg_hba.conf", "local all nobody reject\n")
        }),
        ("postgresql.conf has changed", &|| {
            append("postgresql.conf", "work_mem = 7MB\n")
        }),
        ("work_mem is not as it has written it", &|| {
            _ = cluster.psql("ALTER SYSTEM SET work_mem = '9MB'")
        }),
    ];
    for (cause, edit) in edits {
        tool.json(APPLY, &cluster, &[]);
        // The server gives a file's time in whole seconds.
        std::thread::sleep(Duration::from_millis(1100));
        let loaded_at = || cluster.psql("SELECT pg_conf_load_time()");
        let before = loaded_at();
        edit();
        for subcommand in [APPLY, "revert"] {
            let refusal = outcome(&mut tool.command(subcommand, &cluster.dsn())).unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
        }
        let refusal = tool.feed(&cluster).unwrap_err();
        assert!(refusal.to_string().contains(cause), "{refusal}");
        assert_eq!(loaded_at(), before);
        cluster.reload();
    }
    tool.json("revert", &cluster, &[]);
    assert_eq!(altered(&cluster), "work_mem=9MB");
}
