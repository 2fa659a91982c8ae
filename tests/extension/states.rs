//! The views, and the way from none to live to holding and back to none.

use std::fs;
use std::time::Duration;

use cvmtune_segment::{Heartbeat, LIVE_WITHIN};

use crate::support::*;

#[test]
fn the_views_show_nothing_and_then_what_is_published() {
    let Some(cluster) = start(preloaded()) else {
        return;
    };
    let session = &mut cluster.connect();
    wait_for_log(&cluster, "cvmtune: state none", 1);
    let before = status(session);
    assert_eq!((before.state.as_str(), before.age), ("none", None));
    assert!(before.says("does not exist"), "{before:?}");
    assert_eq!(cluster.psql("TABLE cvmtune.parameters"), "");

    publish(&cluster.segment(), 2.2);
    let live = wait_for_state(session, "live");
    assert_eq!(live.reason, None);
    assert!(live.age.unwrap() < LIVE_WITHIN);
    assert_eq!(
        cluster.psql("SELECT name, value, unit, source FROM cvmtune.parameters"),
        "cache_budget_bytes|3145728|bytes|measured\n\
         eta_dm|1.9e-05|cost per byte|adjusted\n\
         eta_rmp|0.0077|cost per access|tuned\n\
         alpha_rmp|2.2|ratio|config\n\
         cost_unit_ns|5000|ns|default"
    );
}

#[test]
fn an_open_transaction_sees_a_new_value_within_two_seconds() {
    let Some(cluster) = start(preloaded()) else {
        return;
    };
    let session = &mut cluster.connect();
    session
        .batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        .unwrap();
    assert_follows_within_two_seconds(&cluster.segment(), session);
}

#[test]
fn a_stopped_heartbeat_is_held_until_max_age_and_across_a_restart() {
    let Some(mut cluster) = start(preloaded()) else {
        return;
    };
    let session = &mut cluster.connect();
    let mut nearly_stale = Heartbeat::now();
    nearly_stale.boot_ns = nearly_stale.boot_ns.saturating_sub(27_000_000_000);
    publish_at(&cluster.segment(), 3.0, nearly_stale);
    let holding = wait_for_state(session, "holding");
    assert!(holding.says("heartbeat has stopped"), "{holding:?}");
    assert!(holding.age.unwrap() >= LIVE_WITHIN);

    cluster.restart();
    let session = &mut cluster.connect();
    wait_for_state(session, "holding");
    assert_eq!(alpha_rmp(session), Some(3.0));

    cluster.set("cvmtune.max_age", "30s");
    cluster.reload();
    assert!(wait_for_state(session, "none").says("cvmtune.max_age"));
    assert_eq!(alpha_rmp(session), None);

    publish(&cluster.segment(), 4.0);
    wait_for_state(session, "live");
    assert_eq!(alpha_rmp(session), Some(4.0));
}

#[test]
fn a_segment_of_an_earlier_boot_is_held_for_a_day() {
    let Some(cluster) = start(preloaded()) else {
        return;
    };
    let session = &mut cluster.connect();
    for (hours, state) in [(23, "holding"), (25, "none"), (0, "holding")] {
        let mut heartbeat = Heartbeat::now();
        heartbeat.boot_id ^= 1;
        heartbeat.unix_seconds -= hours * 3600;
        publish_at(&cluster.segment(), 3.0, heartbeat);
        let age = wait_for_state(session, state).age.unwrap();
        assert_eq!(age.as_secs() / 3600, hours as u64);
        assert!(age >= Duration::from_secs(30));
    }
}

#[test]
fn parameters_that_no_session_saw_live_are_held() {
    let Some(cluster) = start(preloaded()) else {
        return;
    };
    publish(&cluster.segment(), 5.0);
    wait_for_log(&cluster, "cvmtune: state live", 1);
    fs::remove_file(cluster.segment()).unwrap();
    wait_for_log(&cluster, "cvmtune: state holding", 1);

    let session = &mut cluster.connect();
    assert_eq!(status(session).state, "holding");
    assert_eq!(alpha_rmp(session), Some(5.0));
}

#[test]
fn a_reload_moves_the_cluster_to_another_segment() {
    let Some(cluster) = start(preloaded()) else {
        return;
    };
    let other = cluster.directory().join("other/parameters");
    publish(&other, 6.0);
    cluster.set("cvmtune.segment", other.to_str().unwrap());
    cluster.reload();
    wait_for_log(&cluster, "cvmtune: state live", 1);
    assert_eq!(alpha_rmp(&mut cluster.connect()), Some(6.0));
}

#[test]
fn a_later_daemons_segment_with_fields_appended_is_used() {
    let Some(cluster) = start(preloaded()) else {
        return;
    };
    publish(&cluster.segment(), 7.0);
    let mut snapshot = cvmtune_segment::read(&cluster.segment()).unwrap();
    snapshot.contents = contents(8.0);
    // As crates/segment/src/lib.rs documents it, and not by the writer's own code.
    let mut bytes = snapshot.encode();
    bytes.resize(4096, 0xAB);
    bytes[12..16].copy_from_slice(&4096u32.to_le_bytes());
    let sum =
        crc::Crc::<u64>::new(&crc::CRC_64_XZ).checksum(&[&bytes[..16], &bytes[24..]].concat());
    bytes[16..24].copy_from_slice(&sum.to_le_bytes());
    std::fs::write(cluster.segment(), bytes).unwrap();
    let session = &mut cluster.connect();
    wait_for_alpha_rmp(session, 8.0);
}
