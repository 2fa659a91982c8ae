//! The daemon's business with PostgreSQL, in a process of its own: a server that hangs holds up
//! nothing else, and nothing of the driver stays in memory.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::child;
use cvmtune_client::connection::{self, Dsn};
use cvmtune_client::settings::feed::{COUNT_SECONDS, Fed, Feed};
use cvmtune_client::units::{self, Identity, Measurement};
use cvmtune_telemetry::platform::Hardware;

const TIMEOUT: Duration = Duration::from_secs(150);

#[derive(Serialize, Deserialize)]
pub struct SettingsJob {
    pub dsn: Dsn,
    pub primary_dsn: Option<Dsn>,
    pub scratch_dir: Option<PathBuf>,
    pub state_dir: PathBuf,
    pub measures: bool,
    pub fits_prices: bool,
    pub feeds: bool,
    pub patroni: Option<PathBuf>,
}

/// What came of each part that was asked for.
#[derive(Serialize, Deserialize)]
pub struct Done {
    pub measured: Option<Result<(), String>>,
    pub fed: Option<Result<Fed, String>>,
}

pub(super) async fn run(settings_job: SettingsJob) -> Result<Done> {
    child::ask(
        "settings-job",
        &settings_job,
        "the conversation with PostgreSQL",
        TIMEOUT,
    )
    .await
}

/// The child's side.
pub fn serve() -> Result<()> {
    child::answer(c"cvmtune-job", |settings_job: SettingsJob| {
        let mut server = connection::connect(&settings_job.dsn)?;
        let as_text = |error| format!("{error:#}");
        let stored = || Measurement::load(&settings_job.state_dir);
        let measured = settings_job.measures.then(|| {
            let found = units::measure_or_import(
                &mut server,
                settings_job.primary_dsn.as_ref(),
                units::Extras {
                    scratch_dir: settings_job.scratch_dir.as_deref(),
                    fits_prices: settings_job.fits_prices,
                    is_unattended: true,
                },
                stored()?.as_ref(),
            )?;
            let found = found.keeping_storage_of(stored()?.as_ref());
            found.save(&settings_job.state_dir)?;
            anyhow::ensure!(found.is_whole(), "an interval was too wide to trust");
            Ok(())
        });
        let fed = settings_job.feeds.then(|| {
            let stored = stored()?;
            if let Some(other) = stored.as_ref().and_then(|it| it.other_cluster(Identity::of(&mut server).as_ref())) {
                anyhow::bail!("the stored units are another cluster's ({other}); run `cvmtune settings measure --replace`");
            }
            let feed = Feed {
                measured: stored.map(|stored| stored.units()).unwrap_or_default(),
                state_dir: &settings_job.state_dir,
                patroni: settings_job.patroni.as_deref(),
                memory_bytes: server.is_near.then(|| Hardware::here().memory_bytes),
                count_seconds: COUNT_SECONDS,
            };
            feed.step(&mut server)
        });
        Ok(Done {
            measured: measured.map(|done| done.map_err(as_text)),
            fed: fed.map(|done| done.map_err(as_text)),
        })
    })
}
