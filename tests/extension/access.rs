//! Who may see and set what.

use cvmtune_testkit::Cluster;
use postgres::Client;
use postgres::error::SqlState;

use crate::support::*;

#[track_caller]
fn refusal(session: &mut Client, sql: &str) -> SqlState {
    let error = session.batch_execute(sql).unwrap_err();
    error.code().unwrap().clone()
}

fn ordinary_session(cluster: &Cluster) -> Client {
    let mut session = cluster.connect();
    let sql = "CREATE ROLE app; SET SESSION AUTHORIZATION app";
    session.batch_execute(sql).unwrap();
    session
}

#[test]
fn an_ordinary_role_reads_the_views_but_not_the_path() {
    let Some(cluster) = start(preloaded()) else {
        return;
    };
    let session = &mut ordinary_session(&cluster);
    assert!(!status(session).reason.unwrap().contains('/'));
    for sql in ["SHOW cvmtune.segment", "SET cvmtune.max_age = 0"] {
        assert_eq!(refusal(session, sql), SqlState::INSUFFICIENT_PRIVILEGE);
    }
    publish(&cluster.segment(), 8.0);
    wait_for_alpha_rmp(session, 8.0);
}

#[test]
fn an_ordinary_role_cannot_choose_the_file_before_or_after_loading() {
    let Some(cluster) = start(Cluster::builder()) else {
        return;
    };
    let other = cluster.directory().join("other/parameters");
    publish(&other, 9.0);
    let session = &mut ordinary_session(&cluster);
    let set = format!("SET cvmtune.segment = '{}'", other.display());
    session.batch_execute(&set).unwrap();
    assert_eq!(alpha_rmp(session), None);
    assert_eq!(refusal(session, &set), SqlState::INSUFFICIENT_PRIVILEGE);
}

#[test]
fn no_session_moves_the_shared_segment_or_misspells_a_setting() {
    let Some(cluster) = start(preloaded()) else {
        return;
    };
    let session = &mut cluster.connect();
    for (sql, code) in [
        (
            "SET cvmtune.segment = 'x'",
            SqlState::CANT_CHANGE_RUNTIME_PARAM,
        ),
        (
            "SET cvmtune.max_age = -1",
            SqlState::INVALID_PARAMETER_VALUE,
        ),
        ("SET cvmtune.maxage = 1", SqlState::INVALID_NAME),
    ] {
        assert_eq!(refusal(session, sql), code);
    }
    let defaults = "SELECT boot_val FROM pg_settings \
        WHERE name IN ('cvmtune.max_age', 'cvmtune.segment') ORDER BY name";
    assert_eq!(cluster.psql(defaults), "86400\n/run/cvmtune/parameters");
}

#[test]
fn it_leaves_no_schema_behind_and_settles_in_no_one_else_s() {
    let Some(cluster) = start(preloaded()) else {
        return;
    };
    cluster
        .psql("DROP EXTENSION cvmtune; CREATE ROLE app; CREATE SCHEMA cvmtune AUTHORIZATION app");
    let code = refusal(&mut cluster.connect(), "CREATE EXTENSION cvmtune");
    assert_eq!(code, SqlState::DUPLICATE_SCHEMA);
}
