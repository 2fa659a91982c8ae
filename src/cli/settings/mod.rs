//! `cvmtune settings`.

mod apply;
mod function_cost;
mod measure;
mod prices;
mod prove;
mod report;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use super::cluster::Choice;
use crate::daemon::config::Config;
use crate::daemon::places::Flags;
use cvmtune_client::connection::{self, Dsn, Server};
use cvmtune_client::units::{Identity, Measurement};

const ADD_A_SECTION: &str =
    "Give this one a section such as [clusters.second] in the config, and pass --cluster second";

/// Measure the planner's cost settings, apply those that prove faster, or revert them
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cvmtune settings measure --dsn 'dbname=app' --scratch-dir /var/lib/postgresql
  cvmtune settings apply --dsn 'dbname=app' queries/ --dry-run
  cvmtune settings revert --dsn 'dbname=app'

Each subcommand has --json.")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Measure(measure::Args),
    Show(measure::ShowArgs),
    Apply(Box<apply::Args>),
    Revert(apply::RevertArgs),
    FunctionCost(function_cost::Args),
}

#[derive(clap::Args)]
struct Target {
    /// The connection string, as psql takes it [default: postgres.dsn in the config, then the PG* variables]
    #[arg(long)]
    dsn: Option<Dsn>,
    /// The config file [default: /etc/cvmtune/cvmtune.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    choice: Choice,
    /// Where the measured units and the settings' backup are kept. Use the daemon's, so that it publishes them [default: as for `run`]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

struct Place {
    config: Config,
    dsn: Dsn,
    state_dir: PathBuf,
}

impl Target {
    fn place(&self) -> Result<Place> {
        self.place_with(Flags::state_dir_of_settings)
    }

    fn place_to_write(&self) -> Result<Place> {
        self.place_with(|flags, config| flags.state_dir_to_write(config, self.dsn.is_some()))
    }

    fn place_with(&self, state_dir: impl Fn(&Flags, &Config) -> Result<PathBuf>) -> Result<Place> {
        let config = self.choice.config(self.config.as_deref())?;
        let flags = Flags {
            state_dir: self.state_dir.clone(),
            ..Flags::default()
        };
        Ok(Place {
            dsn: config.dsn_unless_given(self.dsn.as_ref()),
            state_dir: state_dir(&flags, &config)?,
            config,
        })
    }
}

impl Place {
    fn connect(&self) -> Result<Server> {
        connection::connect(&self.dsn)
    }

    /// Refuses to store units that the daemon would publish to another cluster.
    fn check_measures_own_cluster(&self, server: &mut Server, otherwise: &str) -> Result<()> {
        self.check_units_are_of(server, otherwise)?;
        // The units of release 0.1.0 name no cluster, but the config may. It need not be open to this user.
        let configured = self
            .config
            .chosen()
            .dsn
            .as_ref()
            .filter(|&dsn| *dsn != self.dsn);
        let own = configured.and_then(|dsn| Identity::of(&mut connection::connect(dsn).ok()?));
        if let Some((own, this)) = own
            .zip(Identity::of(server))
            .filter(|(own, this)| !own.is_same_cluster(this))
        {
            let section = self.config.chosen_name().section();
            bail!(
                "the config's [{section}] is another cluster ({own}, not {this}). {ADD_A_SECTION}; or {otherwise}"
            );
        }
        Ok(())
    }

    /// Refuses if the stored units are another cluster's. `otherwise` says how to go ahead anyway.
    fn check_units_are_of(&self, server: &mut Server, otherwise: &str) -> Result<()> {
        // Whatever reads the file next reports a fault in it.
        let stored = Measurement::load(&self.state_dir).ok().flatten();
        let this = Identity::of(server);
        if let Some((other, this)) = stored
            .as_ref()
            .and_then(|it| it.other_cluster(this.as_ref()))
            .zip(this.as_ref())
        {
            bail!(
                "{} holds the units of another cluster ({other}, not {this}). {ADD_A_SECTION}; or {otherwise}",
                Measurement::path(&self.state_dir).display()
            );
        }
        Ok(())
    }
}

/// Does what `cvmtune settings measure` does with no more flags than these, and prints nothing.
pub fn measure_and_store(dsn: Option<Dsn>, config: Option<PathBuf>, choice: Choice) -> Result<()> {
    let place = Target {
        dsn,
        config,
        choice,
        state_dir: None,
    }
    .place_to_write()?;
    super::files::check_state_dir(&place.state_dir).context("cannot store them; use sudo")?;
    let mut server = place.connect()?;
    place.check_measures_own_cluster(&mut server, "run `cvmtune settings measure --replace`")?;
    let fits_prices = place.config.settings.fit_prices;
    let measurement = measure::How::default().measure(&place, &mut server, fits_prices)?;
    measurement.save(&place.state_dir).map(drop)
}

pub fn run(args: &Args) -> Result<ExitCode> {
    match &args.command {
        Command::Measure(args) => measure::run(args),
        Command::Show(args) => measure::show(args),
        Command::Apply(args) => return apply::run(args),
        Command::Revert(args) => apply::revert(args),
        Command::FunctionCost(args) => function_cost::run(args),
    }
    .map(|()| ExitCode::SUCCESS)
}
