//! Without `shared_preload_libraries`, each backend reads the segment for itself.

use cvmtune_testkit::Cluster;

use crate::support::*;

#[test]
fn create_extension_is_enough() {
    let Some(cluster) = start(Cluster::builder()) else {
        return;
    };
    let session = &mut cluster.connect();
    assert_eq!(status(session).state, "none");
    assert_follows_within_two_seconds(&cluster.segment(), session);
    cluster.assert_no_crash();
}

#[test]
fn a_superuser_can_load_it_and_set_the_segment_for_one_session() {
    let Some(cluster) = start(Cluster::builder()) else {
        return;
    };
    let other = cluster.directory().join("other/parameters");
    publish(&other, 7.0);
    let session = &mut cluster.connect();
    session.batch_execute("LOAD 'cvmtune'").unwrap();
    assert_eq!(alpha_rmp(session), None);
    let set = "SELECT set_config('cvmtune.segment', $1, false)";
    session.execute(set, &[&other.to_str()]).unwrap();
    assert_eq!(alpha_rmp(session), Some(7.0));
    assert_eq!(alpha_rmp(&mut cluster.connect()), None);

    for path in ["", ".", &"long".repeat(2000)] {
        session.execute(set, &[&path]).unwrap();
        assert_eq!(status(session).state, "holding");
    }
    cluster.assert_no_crash();
}

#[test]
fn parallel_queries_work_once_it_is_loaded() {
    let Some(cluster) = start(Cluster::builder()) else {
        return;
    };
    publish(&cluster.segment(), 7.0);
    let plan = cluster.psql(
        "CREATE TABLE numbers AS SELECT generate_series(1, 10000) AS n; ANALYZE numbers;
         SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
         SET min_parallel_table_scan_size = 0;
         EXPLAIN ANALYZE SELECT count(*) FROM numbers
         WHERE n > (SELECT value FROM cvmtune.parameters WHERE name = 'alpha_rmp')",
    );
    assert!(plan.contains("Workers Launched: 2"), "{plan}");
    cluster.assert_no_crash();
}
