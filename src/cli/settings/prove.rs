//! The proof that `cvmtune settings apply` makes before it changes anything.

use std::time::Duration;

use anyhow::{Result, ensure};
use cvmtune_client::connection::Client;
use cvmtune_client::settings::feed::COUNT_SECONDS;
use cvmtune_client::settings::worker;
use cvmtune_model::proof::{Costs, Progress, Request, Stage};
use cvmtune_report::text::count;
use cvmtune_workload::runner::Interrupt;

use crate::cli::workload;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub const HOW_TO_GET_ONE: &str = "no setting is changed, as there is nothing to prove new costs on, and they can make a query many times slower.
  Give the server's log or SQL files with your queries, as in: cvmtune settings apply postgresql.log
  Or create or update the extension in this database, so that its worker proves them on the server's own statements.
  --unproved applies the measured units unchecked";

/// A winner runs in place of one stock plan at one cost. Only the worker can carry it over to new costs.
pub fn check_no_winner_is_lost(client: &mut Client) -> Result<()> {
    let client = &mut client.begin_read()?;
    if client
        .query_one("SELECT to_regclass('cvmtune.guard') IS NULL", &[])?
        .try_get(0)?
    {
        return Ok(());
    }
    let winners: i64 = client
        .query_one(
            "SELECT coalesce(max(adopted), 0)::int8 FROM cvmtune.guard",
            &[],
        )?
        .try_get(0)?;
    ensure!(
        winners == 0,
        "no setting is changed, because the guard has winners for {}, and a proof on files would end them; \
         give no files and no --samples, so that the server's worker makes the proof and keeps them",
        count(winners as usize, "statement", "statements")
    );
    Ok(())
}

/// Waits for the worker's proof. Ctrl-C cancels it.
pub fn by_the_worker(
    client: &mut Client,
    candidates: &[Costs],
    budget: Duration,
    interrupt: &Interrupt,
) -> Result<Progress> {
    let request = Request {
        count_seconds: (budget.as_secs() / 10).clamp(1, COUNT_SECONDS.into()) as u16,
        budget_seconds: budget.as_secs().try_into().unwrap_or(u32::MAX),
        is_awaited: true,
        ..Request::default()
    };
    let (proof, spinner) = (
        worker::request(client, candidates, request)?,
        workload::spinner("Proving"),
    );
    let began = std::time::Instant::now();
    loop {
        let progress = worker::progress(client)?;
        ensure!(
            progress.requested_at_us == proof,
            "no setting is changed, as another proof has begun"
        );
        if !progress.is_under_way() {
            return Ok(progress);
        }
        spinner.set_message(match progress.stage {
            Stage::Proving => format!(
                "the worker has replayed for {:.0} s",
                progress.replay_ms / 1e3
            ),
            _ => format!(
                "counting the server's statements for {} s",
                request.count_seconds
            ),
        });
        if interrupt.has_come() {
            worker::cancel(client)?;
        } else if began.elapsed() > budget + Duration::from_secs(request.count_seconds.into()) {
            worker::cancel(client)?;
            anyhow::bail!(
                "no setting is changed, as the budget is spent; `cvmtune queries` says if the replays are held back, or else raise --budget"
            );
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}
