//! Every run of a winner is watched, and judged by its work.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cvmtune_model::cost::ReadCosts;
use cvmtune_testkit::{PATIENCE, Signal, wait_for};

use super::stage::{Stage, eager};
use crate::planner::prices::publish_table;
use crate::planner::reads::evict;
use crate::planner::session::Session;
use crate::support::preloaded;

/// Stock takes the first rows in the order of `due`. The winner finds the queue's few, and sorts them.
/// Only the winner gets to the last of those and calls `act`, which does what the session's `test.act` says.
const TICKETS: &str = "
    CREATE TABLE ticket AS SELECT g AS id, g / 3000 AS queue, g AS due FROM generate_series(0, 299999) g;
    CREATE INDEX ON ticket (due); CREATE INDEX ON ticket (queue); ANALYZE ticket;
    CREATE FUNCTION doze(float8) RETURNS void STABLE LANGUAGE internal AS 'pg_sleep';
    CREATE FUNCTION act(id int) RETURNS bool STABLE COST 1 LANGUAGE plpgsql AS $$ BEGIN
        IF NOT is_replay() THEN
            CASE current_setting('test.act', true)
            WHEN 'fail' THEN PERFORM 1 / (id - id);
            WHEN 'sleep' THEN PERFORM doze(600);
            WHEN 'spin' THEN WHILE clock_timestamp() < statement_timestamp() + '3 s' LOOP END LOOP;
            ELSE END CASE;
        END IF;
        RETURN true;
    END $$";
const NEXT: &str = "SELECT id FROM ticket WHERE queue = 98 AND (id % 3000 <> 2999 OR act(id)) ORDER BY due LIMIT 12";

fn adopted(run: impl Fn(&mut Session)) -> Option<(Stage, Session)> {
    let stage = Stage::start()?;
    stage.cluster.psql(TICKETS);
    let mut client = stage.guarded();
    let word = "FROM public.ticket";
    wait_for("a winner", PATIENCE, || {
        run(&mut client);
        let verdict = stage.read("verdict, cvmtune.accept(queryid)", word);
        verdict.starts_with("adopted").then_some(())
    });
    Some((stage, client))
}

fn in_batches(client: &mut Session, size: i32) -> Result<usize, postgres::Error> {
    let mut transaction = client.0.transaction()?;
    let (portal, mut count) = (transaction.bind(NEXT, &[])?, 0);
    loop {
        match transaction.query_portal(&portal, size)?.len() {
            0 => return Ok(count),
            rows => count += rows,
        }
    }
}

fn wait_for_history(stage: &Stage, end: &str) {
    wait_for(end, PATIENCE, || {
        stage.history().ends_with(end).then_some(())
    });
}

#[test]
fn a_result_in_batches_is_one_call_and_its_error_withdraws_the_winner() {
    let Some((stage, mut client)) = adopted(|it| assert_eq!(in_batches(it, 7).unwrap(), 12)) else {
        return;
    };
    let calls = || stage.read("calls", "ticket").parse::<u32>().unwrap();
    let known = calls();
    for size in [1, 7, 500] {
        assert_eq!(in_batches(&mut client, size).unwrap(), 12);
    }
    let mut transaction = client.0.transaction().unwrap();
    let abandoned = transaction.bind(NEXT, &[]).unwrap();
    transaction.query_portal(&abandoned, 5).unwrap();
    transaction.commit().unwrap();
    assert_eq!(calls(), known + 4);

    assert!(in_batches(client.run("SET test.act = fail"), 7).is_err());
    assert_eq!(in_batches(&mut client, 7).unwrap(), 12);
    assert!(stage.history().ends_with("withdrawn"));
}

#[test]
fn an_error_of_the_receiver_says_nothing_about_the_winner() {
    let Some((stage, mut client)) = adopted(|it| _ = it.run(NEXT)) else {
        return;
    };
    client.run(&format!("CREATE FUNCTION mistyped() RETURNS SETOF text LANGUAGE plpgsql AS $$ BEGIN RETURN QUERY {NEXT}; END $$"));
    let history = stage.history();
    assert!(client.0.batch_execute("SELECT mistyped()").is_err());
    assert_eq!(stage.history(), history);
}

#[test]
fn a_winner_that_is_slow_only_in_a_client_s_loop_is_withdrawn_and_not_excused() {
    let in_a_loop = format!("DO $$ DECLARE r record; BEGIN FOR r IN {NEXT} LOOP END LOOP; END $$");
    let Some((stage, mut client)) = adopted(|it| _ = it.run(&in_a_loop)) else {
        return;
    };
    client.run("SET test.act = spin").run(&in_a_loop);
    wait_for_history(&stage, "suspended withdrawn");
    assert!(stage.expect("ticket", "stock").contains("for clients"));

    client.run("RESET test.act");
    stage.read("cvmtune.search(queryid)", "FROM public.ticket");
    stage.run_until("FROM public.ticket", "recommended", || {
        _ = client.run(&in_a_loop)
    });
}

#[test]
fn a_slow_winner_is_stopped_while_it_runs_and_a_terminated_run_counts() {
    let Some((stage, mut client)) = adopted(|it| _ = it.run(NEXT)) else {
        return;
    };
    stage.set("cvmtune.max_trials", "0");
    let mut later = stage.guarded();
    later.run(&format!(
        "PREPARE next AS {NEXT}; EXECUTE next; SET test.act = sleep"
    ));
    let pid = client
        .run("SET test.act = sleep")
        .text("SELECT pg_backend_pid()");
    let saved = || {
        stage
            .read("saved_ms", "FROM public.ticket")
            .parse::<f64>()
            .unwrap()
    };
    let known = saved();
    std::thread::scope(|scope| {
        scope.spawn(|| assert!(client.0.batch_execute(NEXT).is_err()));
        wait_for_history(&stage, "suspended");
        assert_eq!(later.lines("EXECUTE next").len(), 12);
        later.run(&format!("SELECT pg_terminate_backend({pid}, 20000)"));
    });
    assert!(saved() < known);
}

#[test]
fn waiting_for_a_core_suspends_no_winner_and_enters_no_figure() {
    let Some((stage, mut client)) = adopted(|it| _ = it.run(NEXT)) else {
        return;
    };
    let pid = client.number("SELECT pg_backend_pid()") as i32;
    // Where the kernel shares a core among sessions, a process's own nice value does nothing.
    _ = std::fs::write(format!("/proc/{pid}/autogroup"), "10");
    let pid = rustix::process::Pid::from_raw(pid);
    let mut one_core = rustix::thread::CpuSet::new();
    one_core.set(rustix::thread::sched_getcpu());
    let mut crowd = Vec::from_iter((0..12).map(|_| stage.session()));
    for pid in (crowd
        .iter_mut()
        .map(|it| it.number("SELECT pg_backend_pid()") as i32))
    .map(rustix::process::Pid::from_raw)
    .chain([pid])
    {
        rustix::thread::sched_setaffinity(pid, &one_core).unwrap();
    }
    rustix::process::setpriority_process(pid, 10).unwrap();
    let stock_ms: f64 = stage
        .read("before_ms", "FROM public.ticket")
        .parse()
        .unwrap();
    let is_crowded = AtomicBool::new(true);
    std::thread::scope(|scope| {
        for busy in &mut crowd {
            let spin = "DO $$ BEGIN WHILE clock_timestamp() < now() + '1 s' LOOP END LOOP; END $$";
            scope.spawn(|| {
                while is_crowded.load(Relaxed) {
                    busy.run(spin);
                }
            });
        }
        let (began, mut delayed) = (Instant::now(), 0);
        while delayed < 5 && began.elapsed() < PATIENCE {
            let started = Instant::now();
            client.run(NEXT);
            delayed += u32::from(started.elapsed().as_secs_f64() > (stock_ms + 10.0) / 1e3);
        }
        is_crowded.store(false, Relaxed);
        assert!(delayed > 0);
    });
    assert!(!stage.history().contains("suspended"));
    assert_eq!(
        stage.read("after_ms < before_ms / 5", "FROM public.ticket"),
        "t"
    );
}

#[test]
fn a_plan_that_only_wins_warm_is_not_adopted() {
    // The index finds a row on every other page, in no order.
    let data = "CREATE TABLE wide AS SELECT (g::int8 * 7919 % 200000)::int AS k, repeat('x', 200) AS pad FROM generate_series(1, 200000) g;
        CREATE INDEX ON wide (k); ANALYZE wide";
    let sql = "SELECT count(pad) FROM wide WHERE md5(md5(k::text)) > '' AND k + 0 < 3000 AND k < (SELECT 3000)";
    for (is_cold, verdict) in [(false, "adopted"), (true, "stock")] {
        let builder = eager(preloaded())
            .setting("shared_buffers", "1MB")
            .setting("max_parallel_workers_per_gather", "0")
            .setting("enable_bitmapscan", "off");
        let Some(mut stage) = Stage::start_with(builder) else {
            return;
        };
        // What the I/O workers of PostgreSQL 18 read for a client is not counted as its reads.
        if stage
            .cluster
            .psql("SELECT current_setting('io_method', true)")
            == "worker"
        {
            stage.cluster.set("io_method", "sync");
            stage.cluster.restart();
        }
        let (_publisher, _) = publish_table(&stage.cluster, |table| {
            table.reads = Some(ReadCosts {
                storage: [1.0, 400.0],
                ..ReadCosts::default()
            });
        });
        stage.cluster.psql(data);
        stage.cluster.psql("CHECKPOINT");
        stage.set("cvmtune.max_trials", "0");
        let mut client = stage.guarded();
        for _ in 0..8 {
            if is_cold && !evict(&stage.cluster, "wide") {
                return;
            }
            client.run(sql);
        }
        stage.set("cvmtune.max_trials", "1");
        let found = stage.settled("wide");
        assert_eq!(found.starts_with("stock"), verdict == "stock", "{found}");
    }
}

#[test]
fn a_restarted_launcher_starts_no_second_worker() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage
        .cluster
        .psql("CREATE FUNCTION doze(float8) RETURNS void STABLE LANGUAGE internal AS 'pg_sleep'");
    let mut client = stage.session();
    for column in ["a", "b"] {
        let sql = format!(
            "SELECT {column}, doze(CASE WHEN is_replay() THEN 600 ELSE 0.1 END) FROM visit WHERE id = 1"
        );
        stage.sample(&format!("{column},"), || _ = client.run(&sql));
    }
    let workers = "SELECT string_agg(pid::text, ' ') FROM pg_stat_activity WHERE backend_type = 'cvmtune replay'";
    let first = wait_for("a worker", PATIENCE, || {
        Some(stage.cluster.psql(workers)).filter(|it| !it.is_empty())
    });
    let starts = || {
        Vec::from_iter(
            (stage.cluster.log().lines())
                .filter(|it| it.contains("cvmtune: state"))
                .map(String::from),
        )
    };
    let launcher = starts()[0]
        .split(['[', ']'])
        .nth(1)
        .unwrap()
        .parse()
        .unwrap();
    rustix::process::kill_process(
        rustix::process::Pid::from_raw(launcher).unwrap(),
        Signal::TERM,
    )
    .unwrap();
    wait_for("a new launcher", PATIENCE, || {
        (starts().len() > 1).then_some(())
    });
    std::thread::sleep(Duration::from_millis(1500));
    assert_eq!(stage.cluster.psql(workers), first);
}
