//! The costs take effect as a whole set, or none of them does.

use std::fs;

use cvmtune_testkit::{Cluster, is_installed, killed_at};

use crate::apply::altered;
use crate::tool::{APPLY, Tool, outcome};

fn started_with(argument: &str) -> Cluster {
    let mut cluster = Cluster::builder().start();
    cluster.stop();
    cluster.resume_with(&["-c", argument]);
    cluster
}

#[track_caller]
fn assert_both_refuse(cluster: &Cluster, arguments: &[&str], cause: &str) {
    let tool = Tool::with_units();
    let refusal = outcome(tool.command(APPLY, &cluster.dsn()).args(arguments)).unwrap_err();
    assert!(refusal.contains(cause), "{refusal}");
    assert!(tool.feed(cluster).unwrap().refusal.unwrap().contains(cause));
    let dry_run = tool.json(APPLY, cluster, &["--dry-run"]);
    assert!(dry_run["warnings"][0].as_str().unwrap().contains(cause));
    assert_eq!(altered(cluster), "");
}

#[test]
fn a_setting_on_the_servers_command_line_stops_the_whole_set() {
    for (name, value) in [("random_page_cost", "2"), ("effective_cache_size", "1GB")] {
        let cluster = started_with(&format!("{name}={value}"));
        assert_both_refuse(&cluster, &["--force"], &format!("command line sets {name}"));
    }
}

#[test]
fn an_anchor_on_the_command_line_is_the_servers_own() {
    let cluster = started_with("cpu_tuple_cost=0.02");
    Tool::with_units().json(APPLY, &cluster, &[]);
    assert_eq!(cluster.psql("SHOW random_page_cost"), "0.52");
}

#[test]
fn a_value_of_the_connections_own_hides_what_would_take_effect() {
    let cluster = Cluster::builder().start();
    cluster.psql("ALTER ROLE postgres SET cpu_operator_cost = 1");
    assert_both_refuse(&cluster, &["--force"], "hides the server's value");
}

#[test]
fn one_page_cost_set_elsewhere_is_refused_with_the_statement_that_removes_it() {
    let cluster = Cluster::builder().start();
    cluster.psql("CREATE ROLE \"the app\"");
    for (scope, setting) in [
        ("ROLE \"the app\"", "random_page_cost = 1.1"),
        ("ROLE \"the app\" IN DATABASE postgres", "seq_page_cost = 2"),
        ("DATABASE template1", "random_page_cost = 1.1"),
        ("TABLESPACE pg_default", "(random_page_cost = 1.1)"),
    ] {
        cluster.psql(&format!("ALTER {scope} SET {setting}"));
        assert_both_refuse(&cluster, &[], &format!("{scope} sets"));
        let tool = Tool::with_units();
        let forced = tool.json(APPLY, &cluster, &["--force"]);
        tool.json("revert", &cluster, &[]);
        let warning = forced["warnings"][0].as_str().unwrap();
        cluster.psql(warning.split_once("or run ").unwrap().1);
    }
    cluster.psql("ALTER TABLESPACE pg_default SET (seq_page_cost = 1, random_page_cost = 2)");
    let applied = Tool::with_units().json(APPLY, &cluster, &[]);
    assert!(applied["carried_out"] == true && applied["warnings"].is_null());
}

#[test]
fn a_set_that_fails_half_way_is_taken_back() {
    let (cluster, tool) = (Cluster::builder().start(), Tool::with_units());
    cluster.psql("ALTER SYSTEM SET random_page_cost = '1.10'");
    // Synthetic: the server writes the settings, and then cannot be told to reload.
    cluster.psql(
        "CREATE SEQUENCE public.reloads;
         ALTER FUNCTION pg_reload_conf RENAME TO real_reload;
         CREATE FUNCTION pg_catalog.pg_reload_conf() RETURNS bool LANGUAGE sql
             AS $$ SELECT 1 / (nextval('public.reloads') - 1) > 0 AND real_reload() $$",
    );
    let refusal = outcome(&mut tool.command(APPLY, &cluster.dsn())).unwrap_err();
    assert!(refusal.contains("no setting is changed"), "{refusal}");
    assert_eq!(altered(&cluster), "random_page_cost=1.10");
}

#[test]
fn a_reload_that_changes_nothing_is_not_reported_as_done() {
    let (cluster, tool) = (Cluster::builder().start(), Tool::with_units());
    // Synthetic: the reload is lost.
    cluster.psql(
        "CREATE OR REPLACE FUNCTION pg_catalog.pg_reload_conf() RETURNS bool LANGUAGE sql AS 'SELECT true'",
    );
    let refusal = outcome(&mut tool.command(APPLY, &cluster.dsn())).unwrap_err();
    assert!(refusal.contains("did not take effect"), "{refusal}");
    assert_eq!(altered(&cluster), "");
}

#[test]
fn the_feed_takes_back_the_part_of_a_set_that_a_kill_left() {
    if !is_installed("strace") {
        return;
    }
    let (cluster, tool) = (Cluster::builder().start(), Tool::with_units());
    let apply = tool.command(APPLY, &cluster.dsn());
    (1..)
        .take_while(|&nth| killed_at("sendto", nth, &apply))
        .find(|_| !altered(&cluster).is_empty())
        .unwrap();
    assert_eq!(altered(&cluster), "seq_page_cost=0.140");
    assert!(fs::exists(tool.path("settings-backup.json")).unwrap());
    assert!(tool.feed(&cluster).is_err());
    assert_eq!(altered(&cluster), "");
}
