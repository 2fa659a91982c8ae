//! Letting this session's private guard reach its verdict on one query.

use std::time::{Instant, SystemTime};

use super::Learning;
use crate::runner::{Failure, Planner, Runner};
use crate::sources::Query;

/// About twice what two close candidates take.
const MOST_EXECUTIONS: usize = 80;
/// A trial that fails or times out counts against its candidate, and there are two of those.
const MOST_UNFINISHED: usize = 4;

/// A query's functions may run statements that have bands too. The least settled speaks for all.
const VERDICT: &str = "
    SELECT verdict, candidate, reason, (SELECT coalesce(sum(lost_ms), 0) FROM cvmtune.bands)
    FROM cvmtune.bands WHERE last_used > $1
    ORDER BY verdict IN ('learning', 'trying') DESC, verdict = 'adopted' DESC, stock_cost DESC LIMIT 1";

/// The guard's table as it was before this query.
pub struct Learner {
    last_used: SystemTime,
    lost_ms: f64,
    pub learning: Learning,
}

impl Learner {
    pub fn new(runner: &mut Runner) -> Result<Self, Failure> {
        runner.ask(|client| {
            let sql = "SELECT coalesce(max(last_used), 'epoch'), coalesce(sum(lost_ms), 0) FROM cvmtune.bands";
            let row = client.query_one(sql, &[])?;
            Ok(Self { last_used: row.try_get(0)?, lost_ms: row.try_get(1)?, learning: Learning::default() })
        })
    }

    pub fn read_verdict(&mut self, runner: &mut Runner) -> Result<(), Failure> {
        runner.ask(|client| {
            if let Some(row) = client.query_opt(VERDICT, &[&self.last_used])? {
                self.learning.verdict = row.try_get(0)?;
                self.learning.candidate = row.try_get(1)?;
                self.learning.reason = row.try_get(2)?;
                self.learning.lost_ms = (row.try_get::<f64>(3)? - self.lost_ms).max(0.0);
            }
            Ok(())
        })
    }

    pub fn learn(
        &mut self,
        runner: &mut Runner,
        query: &Query,
        guarded: &Planner,
        report: &dyn Fn(&str),
    ) -> Result<(), Failure> {
        let mut unfinished = 0;
        for execution in 1..=MOST_EXECUTIONS {
            report(&format!("the guard learns, execution {execution}"));
            let started = Instant::now();
            let (ms, has_finished) = match runner.run(query, guarded, runner.options.timeout) {
                Ok(run) => (run.ms, run.rows.is_some()),
                Err(Failure::Query(_)) => (started.elapsed().as_secs_f64() * 1e3, false),
                Err(stop) => return Err(stop),
            };
            self.learning.executions = execution;
            self.learning.ms += ms;
            unfinished += usize::from(!has_finished);
            self.read_verdict(runner)?;
            if unfinished == MOST_UNFINISHED
                || !matches!(
                    self.learning.verdict.as_deref(),
                    Some("learning" | "trying")
                )
            {
                break;
            }
        }
        Ok(())
    }
}
