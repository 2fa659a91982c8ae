//! Fresh, interleaved runs, on which no choice of a plan was made.
//!
//! Stock, stock again, pgtune's settings and the guard take turns in random order, and arms with
//! the same plan share its runs. A time is the fastest of three runs, or of two for `tpch` and
//! `warehouse`. A statement is slower beyond noise if it takes over 1.1 times stock's time, and the
//! comparison rule then finds it slower within ten more rounds.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use cvmtune_report::text;
use postgres::Client;

use crate::common::stage::Stage;
use crate::common::workload::{Statement, Workload};
use crate::common::{analytics, backend, in_turns};

const LIMIT_OF_THE_UNFINISHED: &str = "SET statement_timeout = '6s'";
const PLANNING_ROUNDS: usize = 101;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arm {
    Stock,
    Guarded,
    Pgtune,
    Units,
    UnitsAndPenalties,
}

pub struct Comparison {
    pub verdict: String,
    /// Whether the guard's plan looked slower than stock's, and further runs bore that out.
    pub is_slower: bool,
    /// The time of each arm that was compared.
    pub seconds: BTreeMap<Arm, f64>,
    pub stock_again_seconds: f64,
    /// The guard's time once a recommended winner is accepted.
    pub accepted_seconds: f64,
}

/// An arm's time for a pass of all statements.
pub fn total_seconds(fresh: &[Comparison], arm: Arm) -> f64 {
    fresh.iter().map(|one| one.seconds[&arm]).sum()
}

pub fn stock_again_seconds(fresh: &[Comparison]) -> f64 {
    fresh.iter().map(|one| one.stock_again_seconds).sum()
}

pub struct Runner {
    /// By [`Arm`].
    sessions: [Client; 5],
    runs: usize,
}

impl Runner {
    pub fn new(stage: &Stage, workload: &Workload) -> Result<Self> {
        let mut sessions = [
            stage.session("")?,
            // The stage sets a threshold, which the guard by default does not have.
            stage.session("SET cvmtune.mode = guarded; SET cvmtune.above_cost = 0")?,
            stage.session(&analytics::pgtune_settings())?,
            stage.session(analytics::UNITS_ALONE)?,
            stage.session(analytics::ALWAYS)?,
        ];
        for session in sessions
            .iter_mut()
            .filter(|_| !workload.unfinished.is_empty())
        {
            session.batch_execute(LIMIT_OF_THE_UNFINISHED)?;
        }
        Ok(Self {
            sessions,
            runs: workload.runs,
        })
    }

    pub fn seconds(&mut self, arm: Arm, statement: &Statement) -> Result<f64> {
        analytics::seconds(&mut self.sessions[arm as usize], &statement.sql)
            .with_context(|| statement.name.clone())
    }

    pub fn queryid(&mut self, statement: &Statement) -> Result<i64> {
        self.explained(Arm::Stock, "VERBOSE", statement, "Query Identifier:")
    }

    pub fn verdict(&mut self, statement: &Statement) -> Result<String> {
        let queryid = self.queryid(statement)?;
        let row = self.sessions[Arm::Stock as usize].query_opt(
            "SELECT concat_ws(': ', verdict, CASE verdict WHEN 'adopted' THEN settings ELSE reason END)
             FROM cvmtune.statements WHERE $1 = ANY (queryids)",
            &[&queryid],
        )?;
        Ok(row.map_or("not sampled".into(), |row| row.get(0)))
    }

    /// Times stock twice, the guard and the `peers`.
    pub fn compare(&mut self, statement: &Statement, peers: &[Arm]) -> Result<Comparison> {
        eprintln!("Timing {}", statement.name);
        let arms = [&[Arm::Stock, Arm::Guarded], peers].concat();
        let numbers = Vec::from_iter(arms.iter().chain([&Arm::Stock]).map(|&arm| arm as usize));
        let fastest =
            analytics::fastest_seconds(&mut self.sessions, &numbers, &statement.sql, self.runs)
                .with_context(|| statement.name.clone())?;
        let stock_again_seconds = fastest[arms.len()];
        let seconds = BTreeMap::from_iter(arms.into_iter().zip(fastest));
        let timed = [Arm::Stock, Arm::Guarded].map(|arm| (arm as usize, seconds[&arm]));
        let is_slower = analytics::is_slower(&mut self.sessions, statement, timed)?;
        let (verdict, mut accepted_seconds) = (self.verdict(statement)?, seconds[&Arm::Guarded]);
        if verdict.starts_with("recommended") {
            let queryid = self.queryid(statement)?;
            self.sessions[Arm::Stock as usize].execute("SELECT cvmtune.accept($1)", &[&queryid])?;
            let again = analytics::fastest_runs(
                &mut self.sessions,
                &timed.map(|it| it.0),
                &statement.sql,
                self.runs,
            )?;
            accepted_seconds = seconds[&Arm::Stock] * again[1] / again[0];
        }
        Ok(Comparison {
            is_slower,
            verdict,
            seconds,
            stock_again_seconds,
            accepted_seconds,
        })
    }

    /// Summed over those statements: under the guard, and stock. `None` if there are none.
    pub fn planning_ms_of_stock_verdicts(
        &mut self,
        statements: &[Statement],
    ) -> Result<Option<[f64; 2]>> {
        let mut settled = Vec::new();
        for statement in statements {
            if self.verdict(statement)?.starts_with("stock") {
                settled.push(statement);
            }
        }
        if settled.is_empty() {
            return Ok(None);
        }
        let [both] = in_turns(PLANNING_ROUNDS, |side| {
            let arm = [Arm::Guarded, Arm::Stock][side];
            let each = settled.iter().map(|statement| {
                self.explained::<f64>(arm, "SUMMARY", statement, "Planning Time:")
            });
            Ok([each.sum::<Result<f64>>()?])
        })?;
        Ok(Some(both))
    }

    /// The kernel's word on whether the data was cached.
    pub fn describe_reads(&mut self) -> Result<String> {
        let pid = backend::pid(&mut self.sessions[Arm::Stock as usize])?;
        Ok(match procfs::process::Process::new(pid)?.io() {
            Ok(io) => format!(
                "Stock's runs read {} from storage.",
                text::bytes(io.read_bytes)
            ),
            Err(error) => format!("What reached storage is unknown: {error}"),
        })
    }

    /// The number after `label` in EXPLAIN's output.
    fn explained<T: std::str::FromStr>(
        &mut self,
        arm: Arm,
        options: &str,
        statement: &Statement,
        label: &str,
    ) -> Result<T> {
        let lines = analytics::explain(&mut self.sessions[arm as usize], options, &statement.sql)?;
        (lines.iter())
            .find_map(|line| {
                line.strip_prefix(label)?
                    .split_whitespace()
                    .next()?
                    .parse()
                    .ok()
            })
            .with_context(|| format!("EXPLAIN gave no {label}"))
    }
}
