//! The guard learns as it would from traffic: the statements come round until each is settled.

use anyhow::Result;

use crate::common::stage::Stage;
use crate::fresh::{Arm, Runner};

const MOST_EXECUTIONS: usize = 40;

pub struct Learning {
    /// For each statement, the seconds of each execution.
    pub executions: Vec<Vec<f64>>,
    /// These two are the guard's own account.
    pub trials: i64,
    pub lost_seconds: f64,
}

pub fn learn(stage: &Stage, runner: &mut Runner) -> Result<Learning> {
    let mut executions = vec![Vec::new(); stage.statements.len()];
    let mut unsettled: Vec<_> = stage.statements.iter().enumerate().collect();
    for round in 1..=MOST_EXECUTIONS {
        if unsettled.is_empty() {
            break;
        }
        eprintln!("Learning, round {round}: {} statements", unsettled.len());
        for (index, statement) in std::mem::take(&mut unsettled) {
            executions[index].push(runner.seconds(Arm::Guarded, statement)?);
            if runner.verdict(statement)?.is_open {
                unsettled.push((index, statement));
            }
        }
    }
    let totals = (stage.cluster.connect())
        .query_one("SELECT trials, lost_seconds FROM cvmtune.guard", &[])?;
    Ok(Learning {
        executions,
        trials: totals.get(0),
        lost_seconds: totals.get(1),
    })
}
