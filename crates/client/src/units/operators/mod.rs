//! Times the executor's operators for the fit. The queries run in a new order each round, on the
//! same clock as the units. A query's time is the geometric mean of its runs.
//!
//! ```text
//! scanned_page, wide_row       scans of a narrow table, and of fact tables with 15 columns
//! column, variable_value       filters on the first column, the last one, two numerics and a text
//! worker_start                 a parallel scan of a small catalog, by its fastest run
//! hash_build, hash_probe       hash tables that one query probes once, and another 200,000 times
//! joined_row                   probes that find nothing, beside probes that find a row
//! hash_spill                   a hash join in batches
//! index_descent, heap_fetch    20,000 index probes that find one row each, and as many that find
//!                              four
//! bitmap_probe                 the same probes, as bitmap scans
//! memoize_lookup               320,000 lookups of 1,000 keys
//! rescan                       nested loops over 4,000 and 320,000 materialized rows
//! sort_comparison, merged_row  sorts of 20,000 to 320,000 rows, and a merge join
//! text_comparison              sorts of short codes, in the database's collation
//! ```
//!
//! Until the fit ends, its transaction holds back `VACUUM`, and keeps any lock that an event
//! trigger takes in it. If PostgreSQL crashes during a fit in the shared buffers, the tables' empty
//! files remain, as they do for any table that was never committed.

mod case;
mod cases;
mod room;
mod tables;

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cvmtune_calibrate::{Fit, Timing};
use cvmtune_model::cost::Prices;
use cvmtune_model::experiment::schedule;
use cvmtune_model::statistics::{geometric_mean, median};
use cvmtune_model::{Setting, Units};
use jiff::Timestamp;

use self::case::{Case, Use};
pub use self::room::Room;
pub use self::tables::Buffers;
use super::FittedPrices;
use super::queries::timeout_at;
use crate::connection::{Client, Server};
use crate::timing::{BackendClock, PLAIN_EXECUTION};

/// Every method that a case does not ask for is off.
const METHODS: [&str; 9] = [
    "hashjoin",
    "mergejoin",
    "nestloop",
    "material",
    "memoize",
    "indexscan",
    "indexonlyscan",
    "bitmapscan",
    "incremental_sort",
];

/// A run that takes this many times its query's median has stalled, and counts for no more.
const STALL_RATIO: f64 = 2.5;

/// The keys of the advisory lock that a fit holds. The first spells "cvmt".
const LOCK_KEYS: &str = "1668705652, 1";

/// Times every case in as many of `rounds` as end by the deadline. The caller must have claimed the
/// backend. `units` must leave storage out, as the scratch data is cached.
pub fn fit_prices(
    server: &mut Server,
    units: Units,
    rounds: RangeInclusive<usize>,
    deadline: Instant,
) -> Result<FittedPrices> {
    let clock = BackendClock::of(server.local_backend_pid()?);
    let client = &mut server.client;
    // Several standbys may measure on one primary, which has been asked for the room of one fit.
    let lock = format!("SELECT pg_try_advisory_lock({LOCK_KEYS})");
    ensure!(
        client.query_one(&lock, &[])?.try_get::<bool>(0)?,
        "another fit is running in this database"
    );
    let fitted = tables::make_temporary(client, deadline).and_then(|()| {
        // The transaction is rolled back, which drops its tables.
        let mut run = client.begin("ISOLATION LEVEL READ COMMITTED")?;
        run.batch_execute(PLAIN_EXECUTION)?;
        run.set_local(&[
            // If this process is stopped, its transaction must not hold back VACUUM for long.
            "idle_in_transaction_session_timeout = '10s'",
            "enable_seqscan = on",
            "enable_sort = on",
            "hash_mem_multiplier = 1",
            "parallel_setup_cost = 0",
            "parallel_tuple_cost = 0",
            "min_parallel_table_scan_size = 0",
        ])?;
        let buffers = tables::make_indexed(&mut run, deadline)?;
        let anchor = "SELECT current_setting('cpu_tuple_cost')::float8";
        let anchor = run.query_one(anchor, &[])?.try_get(0)?;
        for (setting, tuples) in units.iter() {
            if setting != Setting::EffectiveCacheSize {
                let cost = setting.anchored(tuples, anchor);
                run.set_local(&[format!("{} = {cost}", setting.as_str())])?;
            }
        }
        run.set_local(&["effective_cache_size = '4GB'"])?;
        let cases = cases::all(&tables::describe(&mut run)?);
        let runs = time_rounds(&mut run, clock, &cases, rounds, deadline)?;
        // On a busy machine the solving can outlast the limit on an idle transaction.
        drop(run);
        Ok(FittedPrices {
            fit: solve(&cases, &runs)?,
            buffers,
        })
    });
    let dropped = tables::drop_temporary(client);
    let unlocked = client.batch_execute(&format!("SELECT pg_advisory_unlock({LOCK_KEYS})"));
    let fitted = fitted?;
    dropped?;
    unlocked?;
    Ok(fitted)
}

#[derive(Clone, Default)]
struct Runs {
    ns: Vec<f64>,
    cost: f64,
    hash_batches: f64,
}

fn time_rounds(
    run: &mut Client,
    clock: BackendClock,
    cases: &[Case],
    wanted: RangeInclusive<usize>,
    deadline: Instant,
) -> Result<Vec<Runs>> {
    let mut runs = vec![Runs::default(); cases.len()];
    let (mut rounds, mut last_took) = (0, Duration::ZERO);
    'rounds: while rounds < *wanted.end() && Instant::now() + last_took.mul_f64(1.5) < deadline {
        let began = Instant::now();
        for at in schedule(cases.len(), 1, || fastrand::u32(..)) {
            let case = &cases[at];
            let switches = METHODS.map(|method| {
                let is_on = case.methods.contains(&method);
                format!("SET LOCAL enable_{method} = {is_on};")
            });
            run.batch_execute(&format!(
                "{} SET LOCAL work_mem = '{}MB'; SET LOCAL max_parallel_workers_per_gather = {}; {}",
                switches.concat(),
                case.work_mem_mib,
                if case.has_workers() { 2 } else { 0 },
                timeout_at(deadline)
            ))?;
            // The backend sleeps while it waits for its workers.
            let clock = match case.has_workers() {
                true => BackendClock::of(None),
                false => clock,
            };
            // The units' own scans found their table in the cache.
            let warmed = match case.used_for {
                Use::Reference => clock.time(run, &case.sql).map(drop),
                Use::Fit | Use::Check => Ok(()),
            };
            let timing = match warmed.and_then(|()| clock.time(run, &case.sql)) {
                // The deadline has cut this round short, and the earlier ones still count.
                Err(_) if Instant::now() >= deadline => break 'rounds,
                timing => timing?,
            };
            let node = timing
                .find(case.node_type)
                .with_context(|| format!("`{}` ran without a {}", case.sql, case.node_type))?;
            runs[at].hash_batches = node["Hash Batches"].as_f64().unwrap_or(1.0);
            runs[at].cost = (timing.plan["Total Cost"].as_f64()).context("EXPLAIN gave no cost")?;
            runs[at].ns.push(timing.ns);
        }
        (rounds, last_took) = (rounds + 1, began.elapsed());
    }
    ensure!(
        wanted.contains(&rounds),
        "the server was too busy to time each operator {} times",
        wanted.start()
    );
    Ok(runs)
}

/// A core that is shared with another guest has two speeds. A median would jump from one to the
/// other, and might take the slow one for the scan and the fast one for a join.
fn typical(times: &[f64]) -> Option<f64> {
    let longest = STALL_RATIO * median(times.iter().copied())?;
    geometric_mean(times.iter().map(|time| time.min(longest)))
}

/// A plain scan in the same rounds gives the time of a cost unit, so a load that slows every query
/// alike leaves the prices' proportions as they are.
fn solve(cases: &[Case], runs: &[Runs]) -> Result<Fit> {
    let of_use = |wanted| (cases.iter().zip(runs)).filter(move |(case, _)| case.used_for == wanted);
    let unit_ns =
        of_use(Use::Reference).flat_map(|(_, runs)| runs.ns.iter().map(|ns| ns / runs.cost));
    let unit_ns = typical(&Vec::from_iter(unit_ns)).context("no scan was timed")?;
    let [fitted_on, checked_on] = [Use::Fit, Use::Check].map(|wanted| {
        let with_penalty = |(case, runs): (_, _)| {
            let (case, runs): (&Case, &Runs) = (case, runs);
            let penalty = move |prices: &Prices| case.charge(prices, runs.hash_batches);
            (case, runs, penalty)
        };
        Vec::from_iter(of_use(wanted).map(with_penalty))
    });
    let [fitted_on, checked_on] = [&fitted_on, &checked_on].map(|timed| {
        Vec::from_iter(timed.iter().map(|(case, runs, penalty)| {
            Timing {
                name: &case.name,
                measured_ns: match case.has_workers() {
                    // Only the fastest of these runs is free of waits for a core.
                    true => runs.ns.iter().copied().reduce(f64::min),
                    false => typical(&runs.ns),
                }
                .unwrap_or_default(),
                units_ns: runs.cost * unit_ns,
                penalty,
            }
        }))
    });
    ensure!(
        (fitted_on.iter().chain(&checked_on)).all(|timing| timing.measured_ns > 0.0),
        "the server's clock stood still; check the guest's clock source"
    );
    Ok(Fit::new(&fitted_on, &checked_on, unit_ns, Timestamp::now()))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use cvmtune_model::cost::Access;

    use super::*;

    /// The price of an index's descent, in cost units, from synthetic runs of which some took twice as long.
    fn price(slow_scans: usize, slow_joins: usize) -> f64 {
        let cases = cases::all(&BTreeMap::new());
        let runs = cases.iter().map(|case| {
            let (ns, slow) = match case.used_for {
                Use::Reference => (1e7, slow_scans),
                Use::Fit | Use::Check => (5e7, slow_joins),
            };
            Runs {
                ns: Vec::from_iter((0..11).map(|at| if at < slow { 2.0 * ns } else { ns })),
                cost: 3000.0,
                hash_batches: 1.0,
            }
        });
        let fit = solve(&cases, &Vec::from_iter(runs)).unwrap();
        fit.access_ns[&Access::IndexDescent].at(0.0) / fit.cost_unit_ns
    }

    #[test]
    fn a_stall_counts_for_little() {
        assert_eq!(typical(&[4.0, 4.0, 400.0]), typical(&[4.0, 4.0, 10.0]));
    }

    #[test]
    fn one_more_slow_run_of_the_scan_hardly_moves_the_prices() {
        let steady = price(0, 0);
        assert!(steady > 0.0);
        assert!((price(11, 11) / steady - 1.0).abs() < 0.001);
        assert!((price(6, 5) / steady - 1.0).abs() < 0.1);
    }
}
