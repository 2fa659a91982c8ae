//! `cvmtune settings measure` and `show`.

use std::path::PathBuf;

use anyhow::Result;

use super::report::Report;
use super::{Place, Target};
use crate::cli::output::Output;
use cvmtune_client::connection::{Dsn, Server};
use cvmtune_client::settings::proved::Proved;
use cvmtune_client::settings::{in_force, worker};
use cvmtune_client::units::{self, Identity, Measurement};

/// Measure the planner's cost settings and the cost of each step of a join, and store both
///
/// Keeps one backend busy for up to 90 s, with under 512 MiB of memory, and changes no setting.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cvmtune settings measure --dsn 'dbname=app'
  sudo cvmtune settings measure --dsn 'dbname=app user=tuner' --scratch-dir /var/lib/postgresql
  cvmtune settings measure --dsn 'dbname=app' --import primary-units.json")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    how: How,
    /// Measure only the cost units, in 10 to 30 s, and keep any prices that were fitted before
    #[arg(long, conflicts_with = "import")]
    no_fit: bool,
    /// Replace the stored units even if they were measured on another cluster
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, clap::Args)]
pub struct How {
    /// A folder on the same disk as the data, in which to time reads. Without it, the page costs assume that all data is cached
    #[arg(long, value_name = "DIR")]
    scratch_dir: Option<PathBuf>,
    /// If the server is a standby, which cannot create the test tables, measure on this primary instead
    #[arg(long, value_name = "DSN")]
    primary_dsn: Option<Dsn>,
    /// Take the units from a primary's units.json instead of measuring
    #[arg(long, value_name = "FILE", conflicts_with_all = ["scratch_dir", "primary_dsn"])]
    import: Option<PathBuf>,
}

/// Print the stored units and prices, and how well they predict PostgreSQL
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cvmtune settings show
  cvmtune settings show --dsn 'dbname=app'    # beside the server's settings")]
pub struct ShowArgs {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    output: Output,
}

impl How {
    pub fn measure(
        &self,
        place: &Place,
        server: &mut Server,
        fits_prices: bool,
    ) -> Result<Measurement> {
        if let Some(file) = &self.import {
            let mut imported = Measurement::read(file)?.into_imported();
            imported.cluster = Identity::of(server);
            return Ok(imported);
        }
        let previous = Measurement::load(&place.state_dir)?;
        let configured = place.config.chosen();
        let scratch_dir = self
            .scratch_dir
            .as_ref()
            .or(configured.scratch_dir.as_ref());
        let primary = self
            .primary_dsn
            .as_ref()
            .or(configured.primary_dsn.as_ref());
        let seconds = if fits_prices { 90 } else { 30 };
        let spinner = indicatif::ProgressBar::new_spinner()
            .with_message(format!("Measuring, for up to {seconds} s"));
        spinner.enable_steady_tick(std::time::Duration::from_millis(250));
        let measured = units::measure_or_import(
            server,
            primary,
            units::Extras {
                scratch_dir: scratch_dir.map(PathBuf::as_path),
                fits_prices,
                is_unattended: false,
            },
            previous.as_ref(),
        );
        spinner.finish_and_clear();
        measured
    }
}

pub fn run(args: &Args) -> Result<()> {
    let place = args.target.place_to_write()?;
    let mut server = place.connect()?;
    if !args.replace {
        place.check_measures_own_cluster(&mut server, "pass --replace")?;
    }
    let measurement = args.how.measure(
        &place,
        &mut server,
        !args.no_fit && place.config.settings.fit_prices,
    )?;
    let saved = measurement.save(&place.state_dir);
    let stored_in = matches!(saved, Ok(true)).then(|| Measurement::path(&place.state_dir));
    // Also after a failure to store it, which should not cost the result.
    args.output.print(
        &Report::new(measurement, Some(&in_force(&mut server.client)?), stored_in),
        Report::describe,
    )?;
    if !saved? {
        eprintln!(
            "The stored measurement has more usable settings than this one, so it is kept, with its \
             prices. `cvmtune settings show` shows what is in force."
        );
    }
    Ok(())
}

pub fn show(args: &ShowArgs) -> Result<()> {
    let place = args.target.place()?;
    let path = Measurement::path(&place.state_dir);
    let measurement = Measurement::read(&path)?;
    let (mut proved, mut server) = (Proved::load(&place.state_dir)?, None);
    if args.target.dsn.is_some() {
        let client = &mut place.connect()?.client;
        // Without the extension or the right to ask it, the stored figures are the latest.
        let progress = proved
            .in_force
            .as_ref()
            .and_then(|_| worker::progress(client).ok());
        proved.follow(server.insert(in_force(client)?), progress.as_ref());
    }
    args.output.print(
        &Report::new(measurement, server.as_ref(), Some(path)).with(proved),
        Report::describe,
    )
}
