//! Letting this session's private guard reach its verdict on one query.

use super::Learning;
use crate::workload::runner::{Failure, Planning, Runner};
use crate::workload::sources::Query;

/// About twice what two close candidates take.
const MOST_EXECUTIONS: usize = 80;
/// A trial that fails or times out counts against its candidate, and there are two of those.
const MOST_UNFINISHED: usize = 4;

/// The runs and the lost time of all bands. The first moves only if the guard has counted a run.
fn account(runner: &mut Runner) -> Result<(f64, f64), Failure> {
    runner.ask(|client| {
        let sql = "SELECT coalesce(sum(runs + trials), 0)::float8, coalesce(sum(lost_ms), 0) FROM cvmtune.bands";
        let row = client.query_one(sql, &[])?;
        Ok((row.try_get(0)?, row.try_get(1)?))
    })
}

/// Takes the verdict of the band that was used last.
pub fn read_verdict(runner: &mut Runner, learning: &mut Learning) -> Result<(), Failure> {
    runner.ask(|client| {
        let sql = "SELECT verdict, candidate, reason FROM cvmtune.bands ORDER BY last_used DESC NULLS LAST LIMIT 1";
        if let Some(row) = client.query_opt(sql, &[])? {
            (learning.verdict, learning.candidate, learning.reason) = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
        }
        Ok(())
    })
}

pub fn learn(
    runner: &mut Runner,
    query: &Query,
    guarded: &Planning,
    report: &dyn Fn(&str),
) -> Result<Learning, Failure> {
    let (runs_before, lost_ms_before) = account(runner)?;
    let (mut learning, mut unfinished) = (Learning::default(), 0);
    while learning.executions < MOST_EXECUTIONS && unfinished < MOST_UNFINISHED {
        learning.executions += 1;
        report(&format!(
            "the guard learns, execution {}",
            learning.executions
        ));
        let started = std::time::Instant::now();
        match runner.run(query, guarded, runner.options.timeout) {
            Ok(run) => {
                learning.ms += run.ms;
                unfinished += usize::from(run.rows.is_none());
            }
            Err(Failure::Query(_)) => {
                learning.ms += started.elapsed().as_secs_f64() * 1e3;
                unfinished += 1;
            }
            Err(stop) => return Err(stop),
        }
        let (runs, lost_ms) = account(runner)?;
        if runs == runs_before {
            break;
        }
        learning.lost_ms = (lost_ms - lost_ms_before).max(0.0);
        read_verdict(runner, &mut learning)?;
        if !matches!(learning.verdict.as_deref(), Some("learning" | "trying")) {
            break;
        }
    }
    Ok(learning)
}
