//! A replay stays out of everyone's way.

use cvmtune_segment::{Contents, Resource, Writer};
use cvmtune_testkit::{PATIENCE, wait_for};
use procfs::process::Process;

use super::stage::{Stage, pairs};
use crate::planner::session::Session;
use crate::support::contents;

/// A replay of `stuck` runs for as long as the table `gate` has a row.
const STUCK: &str = "
    CREATE TABLE gate AS SELECT 1;
    CREATE FUNCTION stuck(int) RETURNS bool STABLE LANGUAGE plpgsql AS $$ BEGIN
        WHILE pg_catalog.current_setting('cvmtune.mode') = 'off' AND EXISTS (TABLE gate) LOOP END LOOP;
        RETURN true;
    END $$;
    CREATE TABLE many AS SELECT generate_series(1, 10000) AS id";
const RUNS_STUCK: &str = "SELECT count(*) FROM many WHERE stuck(id)";
const WORKER: &str = "FROM pg_stat_activity WHERE backend_type = 'cvmtune replay'";

/// Returns the worker's pid once it is inside `stuck`.
fn wait_until_stuck(stage: &Stage) -> String {
    let sql = format!(
        "SELECT pid {WORKER} AND query ~ '^replaying query' AND clock_timestamp() - xact_start > '0.5 s'"
    );
    wait_for("a replay", PATIENCE, || {
        Some(stage.cluster.psql(&sql)).filter(|pid| !pid.is_empty())
    })
}

#[track_caller]
fn assert_nice(pid: &str, of_the_process: i32, of_its_autogroup: i32) {
    let inherited = rustix::process::getpriority_process(None).unwrap();
    let process = Process::new(pid.parse().unwrap()).unwrap();
    let nice = process.stat().unwrap().nice;
    assert_eq!(nice, i64::from(inherited.max(of_the_process)));
    match process.autogroup() {
        Ok(group) => assert!(
            group.ends_with(&format!(" nice {of_its_autogroup}\n")),
            "{group}"
        ),
        Err(error) => {
            cvmtune_testkit::skip_even_in_ci("the worker's autogroup", &error.to_string())
        }
    }
}

fn start() -> Option<Stage> {
    let stage = Stage::start()?;
    stage.set("cvmtune.trial_max_time", "1h");
    Some(stage)
}

#[test]
fn it_gives_way_to_ddl_and_loses_nothing_by_a_cancel_or_a_termination() {
    let Some(stage) = start() else {
        return;
    };
    stage.set("cvmtune.replay_nice", "1");
    stage.cluster.psql(STUCK);
    let (mut client, mut dba) = (stage.session(), Session(stage.cluster.connect()));
    stage.sample("stuck", || _ = client.run(RUNS_STUCK));
    let pid = wait_until_stuck(&stage);
    assert_nice(&pid, 1, 1);

    dba.run("SET statement_timeout = '30s'");
    for disturbance in [
        "ALTER TABLE many ADD COLUMN more int",
        "CREATE INDEX CONCURRENTLY ON visit (id)",
        &format!("SELECT pg_cancel_backend(pid) {WORKER}"),
    ] {
        dba.run(disturbance);
        assert_eq!(wait_until_stuck(&stage), pid);
    }
    dba.run(&format!("SELECT pg_terminate_backend(pid, 20000) {WORKER}"));
    assert_ne!(wait_until_stuck(&stage), pid);
    dba.run("TRUNCATE gate");
    stage.expect("stuck", "stock");
}

#[test]
fn it_goes_on_while_someone_waits_for_another_s_snapshot() {
    let Some(stage) = start() else {
        return;
    };
    stage.cluster.psql("CREATE TABLE other (id int)");
    std::thread::scope(|scope| {
        let mut old = stage.session();
        old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
        scope.spawn(|| {
            stage
                .cluster
                .psql("CREATE INDEX CONCURRENTLY ON other (id)")
        });
        let waits = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'virtualxid'";
        wait_for("a wait", PATIENCE, || {
            (stage.cluster.psql(waits) == "1").then_some(())
        });
        let mut client = stage.session();
        stage.run_until("visit", "recommended", || {
            _ = client.run(&pairs("visit", "7"))
        });
        old.run("COMMIT");
    });
}

/// Returns a client in which `RUNS_STUCK` has a parallel plan, where one is allowed.
fn start_with_workers() -> Option<(Stage, Session)> {
    let stage = start()?;
    stage.set("cvmtune.replay_nice", "1");
    stage.cluster.psql(STUCK);
    let mut client = stage.session();
    client.run(
        "ALTER FUNCTION stuck PARALLEL SAFE; ALTER TABLE many SET (parallel_workers = 2);
         ANALYZE many; SET parallel_setup_cost = 0",
    );
    Some((stage, client))
}

#[test]
fn a_statement_whose_client_cannot_have_workers_keeps_the_lowered_autogroup() {
    let Some((stage, mut client)) = start_with_workers() else {
        return;
    };
    let through_a_cursor = format!(
        "DO $$ DECLARE total bigint; totals CURSOR FOR {RUNS_STUCK};
         BEGIN OPEN totals; FETCH totals INTO total; END $$"
    );
    stage.sample("stuck", || _ = client.run(&through_a_cursor));
    assert_nice(&wait_until_stuck(&stage), 1, 1);
}

#[test]
fn a_parallel_plan_s_processes_all_have_the_same_priority() {
    let Some((stage, mut client)) = start_with_workers() else {
        return;
    };
    stage.sample("stuck", || _ = client.run(RUNS_STUCK));
    let leader = wait_until_stuck(&stage);
    let helpers = format!("SELECT pid FROM pg_stat_activity WHERE leader_pid = {leader}");
    let nice_of = |pid: &str| Some(Process::new(pid.parse().ok()?).ok()?.stat().ok()?.nice);
    let helpers = wait_for("two lowered parallel workers", PATIENCE, || {
        let pids = stage.cluster.psql(&helpers);
        let lowered = pids.lines().filter(|pid| nice_of(pid) >= Some(1));
        (lowered.count() == 2).then_some(pids)
    });
    for pid in helpers.lines().chain([&*leader]) {
        assert_nice(pid, 1, 0);
    }
}

#[test]
fn a_database_can_be_dropped_under_a_replay_and_the_dba_can_stop_one() {
    let Some(stage) = start() else {
        return;
    };
    let sample_in = |database: &str| {
        stage.cluster.psql("SELECT cvmtune.reset()");
        stage.cluster.psql(&format!("CREATE DATABASE {database}"));
        let dsn = format!("{} dbname={database}", stage.cluster.dsn());
        let mut client = Session(postgres::Client::connect(&dsn, postgres::NoTls).unwrap());
        client.run(STUCK).run("SET cvmtune.mode = recommend");
        stage.sample("stuck", || _ = client.run(RUNS_STUCK));
    };
    sample_in("doomed");
    wait_until_stuck(&stage);
    Session(stage.cluster.connect())
        .run("SET statement_timeout = '30s'")
        .run("DROP DATABASE doomed");

    sample_in("kept");
    wait_until_stuck(&stage);
    stage.set("cvmtune.enabled", "off");
    wait_for("the worker to end", PATIENCE, || {
        stage
            .cluster
            .psql(&format!("SELECT pid {WORKER}"))
            .is_empty()
            .then_some(())
    });
}

#[test]
fn a_worker_gives_back_the_memory_of_each_planning_and_each_run() {
    const TEXT_KIB: u64 = 8 << 10;
    let Some(stage) = Stage::start() else {
        return;
    };
    // Without rests, a search could end between two looks.
    stage.set("cvmtune.replay_cpu_share", "0.5");
    stage.set("cvmtune.trial_delay", "1h");
    // The planner folds the first text, and the executor makes the second before the join starts.
    // Both plans pay for them, so they are made a KiB at a time, which leaves the gain clear.
    let text = |kib: &str| format!("octet_length(repeat(repeat('x', 1024), {kib})) > 0");
    let sql = format!(
        "{} AND {} AND {}",
        pairs("visit", "7"),
        text(&TEXT_KIB.to_string()),
        text(&format!("(SELECT {TEXT_KIB})"))
    );
    let (mut client, mut dba) = (stage.session(), Session(stage.cluster.connect()));
    stage.sample("visit", || _ = client.run(&sql));
    dba.run("ALTER SYSTEM SET cvmtune.trial_delay = 0")
        .run("SELECT pg_reload_conf()");
    let mut peak_kib = None;
    wait_for("a search to begin and end", PATIENCE, || {
        let pid = dba.text(&format!("SELECT coalesce(max(pid), 0) {WORKER}"));
        let status = Process::new(pid.parse().unwrap()).and_then(|it| it.status());
        peak_kib = peak_kib.max(status.ok().and_then(|status| status.rssanon));
        peak_kib.filter(|_| pid == "0")
    });
    stage.expect("visit", "recommended");
    // A search has dozens of steps, and comparing the rows holds two plans at once.
    assert!(peak_kib.unwrap() < 12 * TEXT_KIB, "{peak_kib:?} KiB");
}

#[test]
fn replays_wait_while_the_daemon_reports_pressure() {
    let Some(stage) = Stage::start() else {
        return;
    };
    let mut writer = Writer::lock(&stage.cluster.segment()).unwrap();
    let mut publish = |pressure| {
        writer
            .publish(&Contents {
                pressure,
                ..contents(2.0)
            })
            .unwrap()
    };
    publish(Some(Resource::BouncePool));
    let mut client = stage.session();
    crate::support::wait_for_state(&mut client.0, "live");
    stage.sample("visit", || {
        publish(Some(Resource::BouncePool));
        client.run(&pairs("visit", "7"));
    });
    publish(Some(Resource::BouncePool));
    client.run("SELECT pg_sleep(2.5)");
    assert_eq!(
        stage.read("verdict, replay_ms, reason", "visit"),
        "waiting|0|the daemon reports pressure on the bounce buffer pool"
    );
    publish(None);
    stage.expect("visit", "recommended");
}
