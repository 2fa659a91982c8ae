//! A client runs each statement until it is sampled, and then waits for the search to settle them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::common::stage::Stage;
use crate::fresh::{Arm, Comparison, Runner};

/// A statement that is not sampled by then is too fast for the guard.
const MOST_EXECUTIONS: usize = 25;
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct Learning {
    /// These two are the guard's own account.
    pub trials: i64,
    pub replay_seconds: f64,
    /// For each statement, the replays' time when its winner was first seen in force.
    adopted_after_seconds: Vec<Option<f64>>,
}

impl Learning {
    /// The replays' time until half of the final saving was in force.
    pub fn seconds_to_half(&self, fresh: &[Comparison]) -> Option<f64> {
        let saving = |it: &Comparison| it.seconds[&Arm::Stock] - it.seconds[&Arm::Guarded];
        let adopted = (self.adopted_after_seconds.iter().zip(fresh))
            .filter_map(|(at, it)| Some(((*at)?, saving(it))));
        let mut adopted = Vec::from_iter(adopted);
        adopted.sort_by(|one, other| one.0.total_cmp(&other.0));
        let mut left = adopted.iter().map(|it| it.1).sum::<f64>() / 2.0;
        adopted.into_iter().find_map(|(at, saving)| {
            left -= saving;
            (left <= 0.0).then_some(at)
        })
    }
}

/// Trials are stopped before this, and after it.
pub fn learn(stage: &Stage, runner: &mut Runner) -> Result<Learning> {
    let set = |name: &str, value: &str| {
        stage.cluster.set(name, value);
        stage.cluster.reload();
    };
    // The search gets a whole core only so that the benchmark ends sooner.
    set("cvmtune.replay_cpu_share", "1");
    for statement in &stage.statements {
        for _ in 0..MOST_EXECUTIONS {
            runner.seconds(Arm::Guarded, statement)?;
            if runner.verdict(statement)?.starts_with("waiting") {
                break;
            }
        }
    }
    set("cvmtune.max_trials", "1");
    let (started, mut observer) = (Instant::now(), stage.cluster.connect());
    let (mut last, mut adopted) = (-1, HashMap::new());
    while last != 0 {
        std::thread::sleep(POLL_INTERVAL);
        let row = observer.query_one(
            "SELECT waiting + trying, lost_seconds, ARRAY(SELECT unnest(queryids) FROM cvmtune.statements WHERE verdict = 'adopted')
             FROM cvmtune.guard",
            &[],
        )?;
        for queryid in row.get::<_, Vec<i64>>(2) {
            adopted.entry(queryid).or_insert(row.get::<_, f64>(1));
        }
        let left: i64 = row.get(0);
        if left != std::mem::replace(&mut last, left) {
            eprintln!("{left} statements are left after {:.0?}", started.elapsed());
        }
    }
    set("cvmtune.max_trials", "0");
    let totals = observer.query_one("SELECT trials, lost_seconds FROM cvmtune.guard", &[])?;
    let adopted_after = |statement| Ok(adopted.get(&runner.queryid(statement)?).copied());
    Ok(Learning {
        trials: totals.get(0),
        replay_seconds: totals.get(1),
        adopted_after_seconds: stage
            .statements
            .iter()
            .map(adopted_after)
            .collect::<Result<_>>()?,
    })
}
