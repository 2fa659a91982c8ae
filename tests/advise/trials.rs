//! The trials of `--verify` that reserve nothing. They load the machine, so no other test runs beside them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use cvmtune_advisor::advice::{ALLOCATOR_VARIABLES, Load, Trial};
use cvmtune_remedy::verify::{Lab, verify};
use cvmtune_testkit::{Cluster, skip_even_in_ci};
use procfs::process::{Process, all_processes};

/// Runs the trial, and returns what `describe` said meanwhile of each of the scratch servers' processes.
fn seen_during(
    trial: &Trial,
    bindir: &Path,
    describe: fn(&Process) -> Option<String>,
) -> BTreeSet<String> {
    let tool = crate::tool::Tool::new();
    let scratch_dir = tool.path("scratch");
    let lab = Lab {
        bindir: bindir.into(),
        scratch_dir: scratch_dir.clone(),
        trials: 1,
        before_round: &|_| true,
    };
    let servers = || {
        let is_ours = |it: &Process| {
            it.stat().is_ok_and(|it| it.comm == "postgres")
                && it.cwd().is_ok_and(|it| it.starts_with(&scratch_dir))
        };
        Vec::from_iter(all_processes().unwrap().flatten().filter(is_ours))
    };
    let is_done = AtomicBool::new(false);
    let (verified, seen) = std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut seen = BTreeSet::new();
            while !is_done.load(Relaxed) {
                seen.extend(servers().iter().filter_map(describe));
                std::thread::sleep(Duration::from_millis(250));
            }
            seen
        });
        let verified = verify(trial, &lab);
        is_done.store(true, Relaxed);
        (verified.unwrap(), watcher.join().unwrap())
    });
    let loads = Vec::from_iter(verified.outcomes.iter().map(|it| it.load));
    assert_eq!(loads, [Load::Transactional, Load::Analytical]);
    for outcome in verified.outcomes {
        let [low, high] = outcome.interval.unwrap();
        assert!(
            [0.0, low, outcome.speedup, high].is_sorted() && outcome.rounds >= 8,
            "{outcome:?}"
        );
    }
    assert!(servers().is_empty() && fs::read_dir(&scratch_dir).unwrap().count() == 0);
    seen
}

#[test]
fn halt_polling_is_tried_with_the_server_on_one_cpu_and_spinners_of_idle_priority() {
    if cvmtune_probe::pin::two_cpus().is_none() {
        return skip_even_in_ci("the trial of halt polling", "it takes two CPUs");
    }
    let seen = seen_during(
        &Trial::StayingAwake,
        Cluster::builder().start().bin(),
        |server| {
            const SCHED_IDLE: u32 = 5;
            let threads = Process::myself().ok()?.tasks().ok()?.flatten();
            let spinners =
                threads.filter(|it| it.stat().is_ok_and(|it| it.policy == Some(SCHED_IDLE)));
            let cpus = server.status().ok()?.cpus_allowed_list?;
            matches!(cpus[..], [(first, last)] if first == last)
                .then(|| spinners.count().to_string())
        },
    );
    assert!(seen.contains("0") && seen.contains("2"), "{seen:?}");
}

#[test]
fn the_allocator_is_tried_with_its_variables_and_without() {
    let seen = seen_during(
        &Trial::Allocator,
        Cluster::builder().start().bin(),
        |server| {
            let environment = server.environ().ok()?;
            let has = |name: &str| environment.contains_key(std::ffi::OsStr::new(name));
            // A backend overwrites its environment with its title.
            has("PGDATA").then(|| format!("{:?}", ALLOCATOR_VARIABLES.map(|(name, _)| has(name))))
        },
    );
    assert!(
        seen.contains("[true, true]") && seen.contains("[false, false]"),
        "{seen:?}"
    );
}

#[test]
fn io_method_is_tried_with_workers_and_without() {
    let installation = Cluster::builder().start();
    if installation
        .psql("SELECT current_setting('io_method', true)")
        .is_empty()
    {
        return skip_even_in_ci("the trial of io_method", "it is new in PostgreSQL 18");
    }
    let (from, to) = ("worker".into(), "sync".into());
    let seen = seen_during(
        &Trial::IoMethod { from, to },
        installation.bin(),
        |server| {
            let title = |it: &Process| it.cmdline().unwrap_or_default().concat();
            let is_its_worker = |it: Process| {
                it.stat().is_ok_and(|it| it.ppid == server.pid) && title(&it).contains("io worker")
            };
            let options = fs::read_to_string(server.cwd().ok()?.join("postmaster.opts")).ok()?;
            let method = ["worker", "sync"]
                .into_iter()
                .find(|it| options.contains(&format!("io_method={it}")))?;
            let has_workers = all_processes().ok()?.flatten().any(is_its_worker);
            (!title(server).starts_with("postgres: ")).then(|| format!("{method} {has_workers}"))
        },
    );
    assert!(
        seen.contains("worker true") && seen.contains("sync false"),
        "{seen:?}"
    );
}
