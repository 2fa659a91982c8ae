//! The daemon's business with PostgreSQL, in a process of its own: a server that hangs holds up
//! nothing else, and nothing of the driver stays in memory.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::child;
use cvmtune_client::connection::{self, Dsn};
use cvmtune_client::settings::feed::{self, Fed};
use cvmtune_client::units::{self, Measurement};

/// Not an argument, which any user could read, as the DSN may hold a password.
const VARIABLE: &str = "CVMTUNE_ERRAND";
const TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Serialize, Deserialize)]
pub struct Errand {
    pub dsn: Dsn,
    pub primary_dsn: Option<Dsn>,
    pub scratch_dir: Option<PathBuf>,
    pub state_dir: PathBuf,
    pub measures: bool,
    pub feeds: bool,
}

/// What came of each part that was asked for.
#[derive(Serialize, Deserialize)]
pub struct Done {
    pub measured: Option<Result<(), String>>,
    pub fed: Option<Result<Fed, String>>,
}

pub(super) async fn run(errand: Errand) -> Result<Done> {
    let mut command = child::command("errand");
    command.env(VARIABLE, serde_json::to_string(&errand)?);
    child::outcome(command, "the conversation with PostgreSQL", TIMEOUT).await
}

/// The child's side.
pub fn serve() -> Result<()> {
    cvmtune_telemetry::process::adopt(c"cvmtune-errand");
    child::report(|| {
        let errand: Errand = serde_json::from_str(&std::env::var(VARIABLE)?)
            .ok()
            .context("the errand is unreadable")?;
        let mut server = connection::connect(&errand.dsn)?;
        let as_text = |error| format!("{error:#}");
        let stored = || Measurement::load(&errand.state_dir);
        let measured = errand.measures.then(|| {
            let found = units::measure_or_import(
                &mut server,
                errand.primary_dsn.as_ref(),
                errand.scratch_dir.as_deref(),
                stored()?.as_ref(),
            )?;
            let found = found.keeping_storage_of(stored()?.as_ref());
            found.save(&errand.state_dir)?;
            anyhow::ensure!(found.is_whole(), "an interval was too wide to trust");
            Ok(())
        });
        let fed = errand.feeds.then(|| {
            let units = stored()?.map(|stored| stored.units()).unwrap_or_default();
            feed::feed(&mut server.client, units, &errand.state_dir)
        });
        Ok(Done {
            measured: measured.map(|done| done.map_err(as_text)),
            fed: fed.map(|done| done.map_err(as_text)),
        })
    })
}
