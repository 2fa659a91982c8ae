//! The helper: a process that reads the kernel's counters and sends a line of JSON an interval.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::mpsc;

use super::child;
use crate::sample::{Event, KernelOptions, KernelReadings, KernelSampler, Unavailable};

const SILENCE_LIMIT: Duration = Duration::from_secs(60);
const RESTART_DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Orders {
    pub interval: Duration,
    pub options: KernelOptions,
}

/// Keeps a helper running and passes its readings on, until it is dropped.
pub(super) async fn supervise(orders: Orders, readings: mpsc::Sender<KernelReadings>) {
    loop {
        let Err(error) = relay(&orders, &readings).await;
        let _ = readings.send(nothing_read(&error)).await;
        tokio::time::sleep(RESTART_DELAY).await;
    }
}

async fn relay(
    orders: &Orders,
    readings: &mpsc::Sender<KernelReadings>,
) -> Result<std::convert::Infallible> {
    let mut helper = child::command("helper")
        .arg(serde_json::to_string(orders)?)
        .spawn()?;
    let mut lines = BufReader::new(helper.stdout.take().context("it has no pipe")?).lines();
    loop {
        let line = tokio::time::timeout(SILENCE_LIMIT, lines.next_line())
            .await
            .context("it fell silent")?;
        let Some(line) = line? else {
            bail!("{}", helper.wait().await?);
        };
        readings.send(serde_json::from_str(&line)?).await?;
    }
}

fn nothing_read(error: &anyhow::Error) -> KernelReadings {
    let why = Unavailable {
        cause: format!("the helper process stopped ({error:#})"),
        fix: Some("wait: the daemon starts it again".into()),
    };
    let counts = || Event::ALL.map(|event| (event, Err(why.clone()))).into();
    KernelReadings {
        interval_seconds: RESTART_DELAY.as_secs_f64(),
        machine: counts(),
        postgres: counts(),
        bounces: Err(why.clone()),
        pool: Err(why.clone()),
    }
}

/// The child's side.
pub fn serve(orders: &str) -> Result<()> {
    child::adopt(c"cvmtune-helper");
    let Orders { interval, options } = serde_json::from_str(orders)?;
    let mut sampler = KernelSampler::new(options);
    // A short first interval, so that the sources' states are known at once.
    let mut next_interval = interval.min(Duration::from_millis(100));
    loop {
        let mut line = serde_json::to_vec(&sampler.sample(next_interval))?;
        line.push(b'\n');
        std::io::stdout().write_all(&line)?;
        next_interval = interval;
    }
}
