//! Runs the calibration queries, which come in pairs that differ in one kind of work.

use std::time::Instant;

use anyhow::{Result, ensure};
use cvmtune_model::experiment::schedule;

use crate::connection::Client;
use crate::timing::{BackendClock, FILTER, MORE_OPERATORS, PLAIN_EXECUTION, longer_filter};

const ROWS: u32 = 300_000;
/// A session cannot change `temp_buffers` once it has used them, so this is enough for the fit too.
pub(super) const SCRATCH_SETTINGS: &str = "SET temp_buffers = '352MB'; SET temp_tablespaces = ''; SET default_tablespace = ''; SET synchronous_commit = off";
pub(super) const GROUPS: usize = 9;
const FETCHES: u32 = 20_000;
/// This multiplier has no factor in common with `ROWS`, so it puts neighbouring keys on distant pages.
pub(super) const SCATTER: u32 = 104_729;

/// The times that one round, or one group of rounds, measured, in nanoseconds, with every page in PostgreSQL's buffers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Round {
    pub tuple_ns: f64,
    pub operator_ns: f64,
    pub index_tuple_ns: f64,
    pub seq_page_ns: f64,
    pub random_page_ns: f64,
}

/// The tables are temporary, so they end with the connection however that ends.
pub fn run(
    client: &mut Client,
    clock: BackendClock,
    deadline: Instant,
    is_enough: impl Fn(&Timings) -> bool,
) -> Result<Timings> {
    let rounds = make_tables(client, deadline)
        .and_then(|()| time_rounds(client, clock, deadline, is_enough));
    let dropped = client.batch_execute(
        "SET statement_timeout = '10s'; DROP TABLE IF EXISTS pg_temp.narrow, pg_temp.wide",
    );
    rounds.and_then(|rounds| Ok(dropped.map(|()| rounds)?))
}

pub(super) fn timeout_at(deadline: Instant) -> String {
    let left = deadline.saturating_duration_since(Instant::now());
    format!("SET statement_timeout = {}", left.as_millis().max(1))
}

fn make_tables(client: &mut Client, deadline: Instant) -> Result<()> {
    for statement in [
        SCRATCH_SETTINGS,
        &format!("CREATE TEMP TABLE narrow AS SELECT a, a AS ordered FROM generate_series(1, {ROWS}) a"),
        &format!(
            "CREATE TEMP TABLE wide AS
             SELECT a, ordered, (a::int8 * {SCATTER} % {ROWS})::int AS scattered, repeat('x', 160) AS pad FROM narrow"
        ),
        "CREATE INDEX ON narrow (ordered)",
        "CREATE INDEX ON wide (ordered)",
        "CREATE INDEX ON wide (scattered)",
        // Most of a real table is all-visible, and tuples on other pages cost more.
        "VACUUM (FREEZE) pg_temp.narrow, pg_temp.wide",
    ] {
        client.batch_execute(&timeout_at(deadline))?;
        client.batch_execute(statement)?;
    }
    Ok(())
}

fn time_rounds(
    client: &mut Client,
    clock: BackendClock,
    deadline: Instant,
    is_enough: impl Fn(&Timings) -> bool,
) -> Result<Timings> {
    let mut run = client.begin("")?;
    run.batch_execute(&format!(
        "{PLAIN_EXECUTION}; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_indexscan = on"
    ))?;
    let sizes = run.query_one("SELECT pg_relation_size('narrow')::float8 / b, pg_relation_size('wide')::float8 / b FROM CAST(current_setting('block_size') AS int) b", &[])?;
    let pages = [sizes.try_get(0)?, sizes.try_get(1)?];

    let scan = |table, filter: &str| ("Seq Scan", format!("SELECT FROM {table} WHERE {filter}"));
    let fetch = |table, key, count| {
        (
            "Index Scan",
            format!("SELECT FROM {table} WHERE {key} <= {count} AND {FILTER}"),
        )
    };
    let queries = [
        scan("narrow", FILTER),
        scan("narrow", &longer_filter()),
        scan("wide", FILTER),
        fetch("narrow", "ordered", ROWS),
        fetch("wide", "ordered", FETCHES),
        fetch("wide", "scattered", FETCHES),
    ];
    let mut timings = Timings {
        rounds_ns: Vec::new(),
        pages,
    };
    while !is_enough(&timings) {
        let mut ns = [0.0; 6];
        for at in schedule(queries.len(), 1, || fastrand::u32(..)) {
            let (node_type, query) = &queries[at];
            run.batch_execute(&format!(
                "{}; SET LOCAL enable_seqscan = {}",
                timeout_at(deadline),
                *node_type == "Seq Scan"
            ))?;
            let timing = clock.time(&mut run, query)?;
            ensure!(
                timing.find(node_type).is_some(),
                "a calibration query ran without its {node_type}"
            );
            ns[at] = timing.ns;
        }
        timings.rounds_ns.push(ns);
    }
    Ok(timings)
}

/// Each round's time for each query.
pub struct Timings {
    rounds_ns: Vec<[f64; 6]>,
    pages: [f64; 2],
}

impl Timings {
    /// Deals the rounds into groups in turn, and solves from each group's fastest times.
    ///
    /// Another process can only add to a time. A unit is a small difference of two times, which one
    /// preemption would swamp, but some run in a group is usually left alone.
    pub fn fastest_of_groups(&self) -> Vec<Round> {
        let fastest = |group| {
            let rounds = self.rounds_ns.iter().copied().skip(group).step_by(GROUPS);
            rounds.reduce(|a, b| std::array::from_fn(|at| a[at].min(b[at])))
        };
        let groups = (0..GROUPS).filter_map(fastest);
        groups.map(|ns| solve(ns, self.pages)).collect()
    }

    /// Under a steady load hardly a run is left alone, so the fastest are flukes. The usual round
    /// is then the one that repeats.
    pub fn each_round(&self) -> Vec<Round> {
        (self.rounds_ns.iter().map(|&ns| solve(ns, self.pages))).collect()
    }
}

/// Solves for the units, taking each query's time as the sum that the planner would cost it by.
fn solve(
    [narrow, longer, wide, indexed, ordered, scattered]: [f64; 6],
    [narrow_pages, wide_pages]: [f64; 2],
) -> Round {
    let (rows, fetches) = (f64::from(ROWS), f64::from(FETCHES));
    let operator_ns = (longer - narrow) / MORE_OPERATORS / rows;
    let seq_page_ns = (wide - narrow) / (wide_pages - narrow_pages);
    Round {
        operator_ns,
        seq_page_ns,
        tuple_ns: (narrow - narrow_pages * seq_page_ns) / rows - operator_ns,
        index_tuple_ns: (indexed - narrow) / rows - operator_ns,
        random_page_ns: (scattered - ordered) / fetches + seq_page_ns * wide_pages / rows,
    }
}

#[cfg(test)]
mod tests {
    use super::{GROUPS, Round, Timings};

    const QUIET_NS: [f64; 6] = [10e6, 30e6, 16e6, 25e6, 3e6, 9e6];
    const PAGES: [f64; 2] = [1500.0, 7500.0];

    /// Synthetic rounds in which each query is left alone once in `period` runs.
    fn timings(rounds: usize, period: usize) -> Timings {
        let round = |round: usize| {
            let is_left_alone = |at: usize| (round / GROUPS + 4 * at).is_multiple_of(period);
            std::array::from_fn(|at| QUIET_NS[at] * if is_left_alone(at) { 1.0 } else { 2.0 })
        };
        Timings {
            rounds_ns: (0..rounds).map(round).collect(),
            pages: PAGES,
        }
    }

    #[test]
    fn a_group_is_right_if_each_query_was_left_alone_once() {
        let quiet = super::solve(QUIET_NS, PAGES);
        assert_eq!(timings(3 * GROUPS, 3).fastest_of_groups(), [quiet; GROUPS]);
    }

    #[test]
    fn under_a_steady_load_most_rounds_are_right_and_no_group_is() {
        let loaded = super::solve(QUIET_NS.map(|ns| 2.0 * ns), PAGES);
        let right = |rounds: Vec<Round>| rounds.iter().filter(|&&it| it == loaded).count();
        let timings = timings(10 * GROUPS, 50);
        assert_eq!(right(timings.fastest_of_groups()), 0);
        assert_eq!(right(timings.each_round()), 9 * GROUPS);
    }

    #[test]
    fn the_units_come_back_from_the_times_that_they_would_give() {
        let (tuple, operator, index_tuple, seq_page, random_page) = (32.0, 6.0, 31.0, 450.0, 800.0);
        let scan = |pages: f64, operators: f64| {
            300_000.0 * (tuple + operators * operator) + pages * seq_page
        };
        let fetch = |rows: f64| rows * (tuple + index_tuple + 2.0 * operator);
        let times = [
            scan(1500.0, 1.0),
            scan(1500.0, 13.0),
            scan(7500.0, 1.0),
            fetch(300_000.0) + 1500.0 * seq_page,
            fetch(20_000.0) + 500.0 * seq_page,
            fetch(20_000.0) + 20_000.0 * random_page,
        ];
        let found = super::solve(times, [1500.0, 7500.0]);
        assert_eq!(
            [
                found.tuple_ns,
                found.operator_ns,
                found.index_tuple_ns,
                found.seq_page_ns,
                found.random_page_ns
            ],
            [tuple, operator, index_tuple, seq_page, random_page]
        );
    }
}
