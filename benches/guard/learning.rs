//! A client runs each statement until it is sampled, and then waits for the search to settle them.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::common::stage::Stage;
use crate::fresh::{Arm, Runner};

/// A statement that is not sampled by then is too fast for the guard.
const MOST_EXECUTIONS: usize = 25;
const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub struct Learning {
    /// These two are the guard's own account.
    pub trials: i64,
    pub replay_seconds: f64,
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
    let (started, mut last) = (Instant::now(), String::new());
    while last != "0" {
        std::thread::sleep(POLL_INTERVAL);
        let left = (stage.cluster)
            .psql("SELECT count(*) FROM cvmtune.statements WHERE verdict IN ('waiting', 'trying')");
        if left != last {
            eprintln!("{left} statements are left after {:.0?}", started.elapsed());
        }
        last = left;
    }
    set("cvmtune.max_trials", "0");
    let totals = (stage.cluster.connect())
        .query_one("SELECT trials, lost_seconds FROM cvmtune.guard", &[])?;
    Ok(Learning {
        trials: totals.get(0),
        replay_seconds: totals.get(1),
    })
}
