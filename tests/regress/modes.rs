//! One run of the suite under each mode.

use std::fs;
use std::path::{Path, PathBuf};

use cvmtune_model::cost::{AccessPrices, Curve, Price, PriceTable};
use cvmtune_model::{Parameter, Parameters, Setting, Source};
use cvmtune_segment::Contents;
use cvmtune_testkit::{Cluster, Publisher, Regression};

use crate::compare::{Comparison, compare};
use crate::exceptions::EXCEPTIONS;

#[test]
#[ignore = "it needs a server with assertions; make test-assert runs it"]
fn under_observe_the_suite_passes() {
    let run = Run::under("observe");
    assert!(
        run.has_passed,
        "{}",
        read(&run.suite.join("regression.diffs"))
    );
    run.assert_counter_reaches("passes", 1_000);
    run.assert_counter_reaches("observed", 10_000);
    run.assert_counter_reaches("would_change", 200);
}

#[test]
#[ignore = "it needs a server with assertions; make test-assert runs it"]
fn under_always_only_plans_and_unordered_rows_differ() {
    let run = Run::under("always");
    let total = run.compare();
    assert!(total.plans > 0 && total.orders > 0, "{total:?}");
    run.assert_counter_reaches("passes", 1_000);
    run.assert_counter_reaches("calibrated", 10_000);
    run.assert_counter_reaches("changed", 200);
}

#[test]
#[ignore = "it needs a server with assertions; make test-assert runs it"]
fn under_guarded_only_plans_and_unordered_rows_differ() {
    let run = Run::under("guarded");
    run.compare();
    run.assert_reaches("count(*) FROM cvmtune.statements", 50);
}

/// Synthetic, and of the size that a machine measures. The cache budget is far smaller, so that
/// the suite's small tables overflow it.
fn contents() -> Contents {
    let measured = |value| Parameter::new(value, Source::Measured);
    Contents {
        parameters: Parameters {
            cache_budget_bytes: measured(65_536.0),
            eta_dm: measured(1.9e-5),
            eta_rmp: measured(0.0077),
            alpha_rmp: measured(1.2),
            cost_unit_ns: measured(3_400.0),
        },
        units: Setting::ALL
            .into_iter()
            .zip([14.0, 26.0, 1.0, 0.2, 4e9])
            .collect(),
        pressure: None,
        table: Some(PriceTable {
            cache_budget_bytes: 3_145_728.0,
            included_eta_dm: 1e-5,
            miss_shares: Curve([0.0, 0.1, 0.5, 0.9, 1.0, 1.0]),
            prices: AccessPrices::of(|access| Price {
                base: 0.005,
                misses: Curve::of(|bytes| access.random_loads() * (bytes / 262_144.0).log2() / 5.0),
            }),
            memory_eta_dm: 1e-5,
            reads: Some(cvmtune_model::cost::ReadCosts {
                in_buffers: [14.0, 26.0],
                kernel_cache: 0.5,
                storage: [8.0, 90.0],
            }),
        }),
        measured_at_unix_seconds: None,
    }
}

struct Run {
    mode: &'static str,
    cluster: Cluster,
    /// The copy that holds the results.
    suite: PathBuf,
    has_passed: bool,
}

impl Run {
    fn under(mode: &'static str) -> Self {
        let cluster = Cluster::builder()
            .with_extension()
            .setting("shared_preload_libraries", "cvmtune")
            .setting("cvmtune.mode", mode)
            .setting("cvmtune.above_cost", "0")
            .setting("cvmtune.trial_delay", "0")
            .setting("cvmtune.sample_min_time", "1ms")
            .setting("cvmtune.debug_observe_all", "on")
            // The guard needs query ids, and the suite expects EXPLAIN not to print them.
            .setting("compute_query_id", "regress")
            // Without it, the suite leaves out two-phase commit.
            .setting("max_prepared_transactions", "2")
            // An ANALYZE at a chance moment would change plans from run to run.
            .setting("autovacuum", "off")
            // The suite raises thousands of errors, which would bury the log.
            .setting("log_min_messages", "log")
            .setting("log_min_error_statement", "panic")
            .start();
        // The suite has a database of its own, and so sees none of the extension's objects.
        cluster.psql("CREATE EXTENSION cvmtune");
        let _publisher = Publisher::start(&cluster, contents());
        assert_eq!(cluster.psql("SHOW debug_assertions"), "on");

        let Regression {
            directory: suite,
            has_passed,
        } = Regression::run_on(&cluster);
        cluster.assert_no_crash();
        assert_eq!(cluster.psql("SELECT state FROM cvmtune.status"), "live");
        Self {
            mode,
            cluster,
            suite,
            has_passed,
        }
    }

    #[track_caller]
    fn assert_counter_reaches(&self, name: &str, least: u64) {
        self.assert_reaches(
            &format!("server FROM cvmtune.counters WHERE name = '{name}'"),
            least,
        );
    }

    #[track_caller]
    fn assert_reaches(&self, what: &str, least: u64) {
        let count: u64 = self
            .cluster
            .psql(&format!("SELECT {what}"))
            .parse()
            .unwrap();
        println!("{}: {what}: {count}", self.mode);
        assert!(count >= least, "{what} is {count}, under {least}");
    }

    /// Fails on any difference that is not allowed, and counts those that are.
    fn compare(&self) -> Comparison {
        let schedule = read(&self.suite.join("parallel_schedule"));
        let groups = schedule
            .lines()
            .filter_map(|line| line.strip_prefix("test:"));
        let tests: Vec<_> = groups.flat_map(str::split_whitespace).collect();
        assert!(tests.len() > 200, "{tests:?}");
        let mut total = Comparison::default();
        for test in &tests {
            let one = self.compare_test(test);
            total
                .faults
                .extend(one.faults.iter().map(|fault| format!("{test}: {fault}")));
            total.plans += one.plans;
            total.orders += one.orders;
            total.excepted += one.excepted;
        }
        assert!(total.faults.is_empty(), "{}", total.faults.join("\n\n"));
        println!("{}: {} scripts: {total:?}", self.mode, tests.len());
        total
    }

    /// The suite has up to eleven right transcripts for a script, and the nearest one counts.
    fn compare_test(&self, test: &str) -> Comparison {
        let script = read(&self.suite.join(format!("sql/{test}.sql")));
        let actual = read(&self.suite.join(format!("results/{test}.out")));
        // EXPLAIN says so when its plan is ours, and plans may differ.
        let is_kept = |line: &&str| !line.starts_with("NOTICE:  cvmtune chose this plan");
        let actual = String::from_iter(actual.split_inclusive('\n').filter(is_kept));
        let exceptions: Vec<_> = EXCEPTIONS.iter().filter(|it| it.test == test).collect();
        let variants = (0..10).map(|number| format!("{test}_{number}"));
        (std::iter::once(test.to_owned()).chain(variants))
            .map(|name| self.suite.join(format!("expected/{name}.out")))
            .filter(|path| path.exists())
            .map(|path| compare(&script, &read(&path), &actual, &exceptions))
            .min_by_key(|comparison| comparison.faults.len())
            .unwrap()
    }
}

/// Some of the suite's files are not UTF-8. A character for each byte loses no difference.
fn read(path: &Path) -> String {
    let bytes = fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    bytes.into_iter().map(char::from).collect()
}
