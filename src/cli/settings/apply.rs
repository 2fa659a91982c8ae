//! `cvmtune settings apply` and `revert`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::measure::How;
use super::{Place, Target, prove};
use crate::cli::output::Output;
use crate::cli::workload;
use cvmtune_client::connection::Server;
use cvmtune_client::settings::proved::{Applied, Proved};
use cvmtune_client::settings::{self, Change, InForce, Overrides, Reverted, patroni, worker};
use cvmtune_client::units::Measurement;
use cvmtune_model::Setting;
use cvmtune_report::text::printable;
use cvmtune_telemetry::platform::Hardware;
use cvmtune_workload::proof::{self, CostProof};
use cvmtune_workload::runner::Interrupt;

/// Prove new cost settings on your queries, set them with ALTER SYSTEM, and reload
///
/// It tries the measured units, three steps towards them, and pgtune's settings. It chooses on one
/// half of the statements and confirms on the other. Without a PATH, the extension's worker does that
/// on the server's own statements, and one that would lose keeps its plan. With a log or SQL files,
/// nothing changes if any would lose.
/// If no units are stored, it measures them first.
///
/// A statement from a log or a sample runs only on a login that has no more rights than its own role.
#[derive(clap::Args)]
#[command(mut_arg("above_cost", |it| it.hide(true)))]
#[command(after_help = "Examples:
  cvmtune settings apply --dsn 'dbname=app'
  cvmtune settings apply --dsn 'dbname=app' queries/ --dry-run
  cvmtune settings apply --dsn 'dbname=app user=app' --admin-dsn 'dbname=app user=dba' postgresql.log
  cvmtune settings apply --dsn 'dbname=app' queries/ --patroni /etc/patroni/config.yml")]
pub struct Args {
    #[command(flatten)]
    workload: workload::Args,
    /// Where the measured units and the settings' backup are kept. Use the daemon's, so that it publishes them [default: as for `run`]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The time limit for the proof
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = workload::parse_time)]
    budget: Duration,
    /// Apply the measured units without a proof, although they can make a query many times slower
    #[arg(long, conflicts_with_all = ["paths", "samples"])]
    unproved: bool,
    #[command(flatten)]
    how: How,
    /// Print the statements, and run none
    #[arg(long)]
    dry_run: bool,
    /// Print the settings for postgresql.conf or for Patroni, and change nothing
    #[arg(long)]
    format: Option<Format>,
    /// Set them for every member, through patronictl with this config file
    #[arg(long, value_name = "FILE", conflicts_with = "format")]
    patroni: Option<PathBuf>,
    /// Apply them even if Patroni manages the cluster, if they were measured on another cluster, or if a role, database or tablespace overrides only one of the page costs
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Conf,
    Patroni,
}

/// Restore what ALTER SYSTEM held before cvmtune first changed it, unless someone has changed it since
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cvmtune settings revert --dsn 'dbname=app'
  cvmtune settings revert --dsn 'dbname=app' --patroni /etc/patroni/config.yml")]
pub struct RevertArgs {
    #[command(flatten)]
    target: Target,
    /// Restore Patroni's configuration instead, through patronictl with this config file
    #[arg(long, value_name = "FILE")]
    patroni: Option<PathBuf>,
    /// Print the statements, and run none
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize)]
struct Report {
    changes: Vec<Change>,
    carried_out: bool,
    /// Why the page costs leave storage out, if they do.
    #[serde(skip_serializing_if = "Option::is_none")]
    cached_only: Option<String>,
    /// Where the new values would not apply, or could do harm.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    proof: Option<CostProof>,
    /// What a revert leaves, as someone else has changed it since.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    left_alone: Vec<Setting>,
}

impl Args {
    fn carries_out(&self) -> bool {
        !self.dry_run && self.format.is_none()
    }

    fn has_queries(&self) -> bool {
        self.workload.samples || !self.workload.paths.is_empty()
    }

    /// A proof ends the watch of earlier costs, so a dry run asks the worker for none.
    fn asks_the_worker(&self) -> bool {
        self.carries_out() && !self.has_queries() && !self.unproved
    }

    /// Connects, and refuses whatever would stop the change. A proof can take an hour, in which
    /// anything may happen, so it is called before and after that.
    fn connect(&self, place: &Place) -> Result<(Server, InForce)> {
        let mut server = place.connect()?;
        if !self.force {
            place.check_units_are_of(&mut server, "pass --force to apply them here too")?;
        }
        let client = &mut server.client;
        if self.asks_the_worker() {
            ensure!(worker::is_there(client)?, prove::HOW_TO_GET_ONE);
            worker::check_grants(client)?;
            worker::check_mode(client)?;
        }
        match &self.patroni {
            _ if !self.carries_out() => {}
            Some(_) => settings::check_no_edit_waits(client)?,
            None => settings::check_alterable(client, self.force)?,
        }
        if self.carries_out() && self.has_queries() {
            prove::check_no_winner_is_lost(client)?;
        }
        let in_force = settings::in_force(client)?;
        in_force.check_anchor()?;
        Ok((server, in_force))
    }

    fn measurement(&self, place: &Place, server: &mut Server) -> Result<Measurement> {
        if let Some(stored) = Measurement::load(&place.state_dir)? {
            return Ok(stored);
        }
        let measured = self.how.measure(place, server, false)?;
        // A running daemon would publish it, which a dry run must not bring about.
        if self.carries_out() {
            measured.save(&place.state_dir)?;
        }
        Ok(measured)
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let target = Target {
        dsn: (args.workload.admin_dsn.clone()).or(args.workload.dsn.clone()),
        config: args.workload.config.clone(),
        choice: args.workload.choice.clone(),
        state_dir: args.state_dir.clone(),
    };
    let place = target.place_to_write()?;
    let (mut server, in_force) = args.connect(&place)?;
    let measurement = args.measurement(&place, &mut server)?;
    let (measured, proves) = (
        measurement.units(),
        args.has_queries() || args.asks_the_worker(),
    );
    let overrides = Overrides::read(
        &mut server.client,
        if proves { in_force.units() } else { measured },
        &in_force,
    )?;
    if let Some(refusal) = overrides.refusal(args.force).filter(|_| args.carries_out()) {
        bail!(refusal);
    }
    let mut report = Report {
        warnings: overrides.warnings(),
        cached_only: measurement.cached_only,
        changes: settings::changes(measured, &in_force),
        ..Report::default()
    };
    report
        .warnings
        .extend(settings::approximate_index_warning(&mut server.client)?);
    let memory_bytes = server.is_near.then(|| Hardware::here().memory_bytes);
    let candidates = settings::candidates(measured, &in_force, memory_bytes, &Default::default());

    // A first Ctrl-C ends the proof, but waits for the end of a set of changes.
    let (mut interrupt, mut applied) = (Interrupt::default(), None);
    if proves {
        let (found, proved, progress) = if args.has_queries() {
            // A pool or a role may allow only one connection.
            drop(server);
            let mut runner = args.workload.connect()?;
            let queries = args.workload.read(&mut runner, None)?;
            interrupt = runner.options.interrupt.clone();
            interrupt.catch_signals()?;
            let options = proof::Options {
                candidates: &candidates,
                cpu_tuple_cost: in_force.cpu_tuple_cost,
                budget: args.budget,
            };
            let (found, proved) = proof::prove(
                &mut runner,
                queries,
                &options,
                &workload::spinner("Proving"),
            );
            (found, proved, None)
        } else {
            interrupt.catch_signals()?;
            let progress =
                prove::by_the_worker(&mut server.client, &candidates, args.budget, &interrupt)?;
            drop(server);
            (
                CostProof::from(&progress),
                progress.chosen().map(|it| it.1),
                Some(progress),
            )
        };
        let (proved, coverage) = (
            proved.zip(found.gain).filter(|_| !interrupt.has_come()),
            found.coverage,
        );
        (report.proof, report.changes) = (Some(found), Vec::new());
        let Some((costs, gain)) = proved else {
            args.output
                .print(&report, |it| it.comments("") + "No setting is changed.")?;
            return Ok(if interrupt.has_come() {
                Interrupt::EXIT_CODE.into()
            } else {
                ExitCode::FAILURE
            });
        };
        let now;
        (server, now) = args.connect(&place)?;
        ensure!(
            now.units() == in_force.units(),
            "no setting is changed, because the server's costs changed during the proof; run it again"
        );
        report.changes = settings::changes(costs.units, &in_force);
        applied = Some(Applied::new(
            costs.name,
            report.changes.clone(),
            gain,
            coverage,
        ));
        if let Some(progress) = progress {
            worker::protect(&mut server.client, progress.requested_at_us)?;
            applied = applied.map(|it| it.watched_by(&progress));
        }
    } else {
        interrupt.catch_signals()?;
        if !args.output.json {
            eprintln!(
                "These costs are unproved, and can make some queries slower. With the extension, a log or SQL files, this command proves them first."
            );
        }
    }
    ensure!(
        !report.changes.is_empty(),
        "nothing is recommended; run `cvmtune settings measure` when the server is quieter"
    );
    if args.carries_out() {
        match &args.patroni {
            Some(file) => patroni::apply(&mut server.client, file, &report.changes)?,
            None => settings::apply(&mut server.client, &report.changes, &place.state_dir)?,
        }
        report.carried_out = true;
        let noted = match applied {
            Some(applied) => Proved::applied(applied, measured).save(&place.state_dir),
            None => Proved::forget(&place.state_dir),
        };
        report.warnings.extend(
            noted
                .err()
                .map(|error| format!("`settings show` will not know of this change: {error:#}")),
        );
        if let Some(file) = &args.patroni {
            let lacks = patroni::unconfirmed(&mut server, file, &report.changes);
            report
                .warnings
                .extend(lacks.unwrap_or_else(|error| vec![format!("{error:#}")]));
        }
    }
    args.output.print(&report, |report| match args.format {
        None if args.patroni.is_some() => report.for_patroni(
            "Done in Patroni's configuration, and in force on each member that no warning names. `cvmtune settings revert --patroni FILE` undoes it.",
        ),
        None => report.statements("Done, and reloaded. `cvmtune settings revert` undoes it."),
        Some(Format::Conf) => report.comments("# ") + &report.snippet("", " = "),
        Some(Format::Patroni) => {
            report.comments("# ") + "postgresql:\n  parameters:\n" + &report.snippet("    ", ": ")
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

pub fn revert(args: &RevertArgs) -> Result<()> {
    let place = args.target.place_to_write()?;
    let client = &mut place.connect()?.client;
    let Reverted {
        changes,
        left_alone,
    } = match &args.patroni {
        Some(file) => patroni::revert(client, file, args.dry_run)?,
        None => settings::revert(client, &place.state_dir, args.dry_run)?,
    };
    if !args.dry_run && !changes.is_empty() {
        Proved::forget(&place.state_dir)?;
    }
    let stays = |setting: &Setting| {
        format!(
            "someone has changed {} since, so it stays; check that it suits the other costs",
            setting.as_str()
        )
    };
    let report = Report {
        carried_out: !args.dry_run && !changes.is_empty(),
        changes,
        warnings: left_alone.iter().map(stays).collect(),
        left_alone,
        ..Report::default()
    };
    args.output
        .print(&report, |report| match report.changes[..] {
            [] if !report.left_alone.is_empty() => report.comments("") + "Nothing else is left to revert.",
            [] if args.patroni.is_some() => "Nothing to revert: Patroni's configuration holds no change of cvmtune's.".into(),
            [] => format!(
                "Nothing to revert: {} holds no backup. What was applied with --patroni is reverted with --patroni.",
                place.state_dir.display()
            ),
            _ if args.patroni.is_some() => {
                report.for_patroni("Done. Each member follows within Patroni's loop_wait.")
            }
            _ if place.config.is_feeding() => report.statements(
                "Done, and reloaded. Switch settings.feed off, or the daemon starts again.",
            ),
            _ => report.statements("Done, and reloaded."),
        })
}

impl Report {
    /// The proof and the warnings, each line after `prefix`.
    fn comments(&self, prefix: &str) -> String {
        let cached_only =
            (self.cached_only.iter()).map(|why| format!("Page costs are cached-only, as {why}."));
        let warnings = self
            .warnings
            .iter()
            .map(|warning| format!("Warning: {warning}."));
        (self.proof.iter().flat_map(proof::report::lines))
            .chain(cached_only)
            .chain(warnings)
            .map(|line| format!("{prefix}{}\n", printable(&line)))
            .collect()
    }

    fn statements(&self, done: &str) -> String {
        self.lines("--", done, |change| format!("{};", change.statement()))
    }

    fn for_patroni(&self, done: &str) -> String {
        self.lines("#", done, |change| {
            format!(
                "{}: {}",
                change.setting.as_str(),
                change.to.as_deref().unwrap_or("null")
            )
        })
    }

    fn lines(&self, comment: &str, done: &str, describe: impl Fn(&Change) -> String) -> String {
        let line = |change: &Change| {
            let was = change.from.as_deref().unwrap_or("not set");
            format!("{}  {comment} was {was}\n", describe(change))
        };
        let ending = if self.carried_out {
            done
        } else {
            "A dry run: nothing was changed."
        };
        format!(
            "{}{}{comment} {ending}",
            self.comments(&format!("{comment} ")),
            self.changes.iter().map(line).collect::<String>()
        )
    }

    fn snippet(&self, indent: &str, separator: &str) -> String {
        let line = |change: &Change| {
            Some(format!(
                "{indent}{}{separator}{}\n",
                change.setting.as_str(),
                change.to.as_ref()?
            ))
        };
        self.changes.iter().filter_map(line).collect()
    }
}
