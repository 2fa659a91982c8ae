//! `cvmtune settings apply` and `revert`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::Target;
use super::measure::How;
use crate::cli::output::Output;
use cvmtune_client::settings::{self, Change, Overrides, patroni};
use cvmtune_client::units::Measurement;
use cvmtune_report::text::printable;
use cvmtune_workload::runner::Interrupt;

/// Set the measured cost settings with ALTER SYSTEM, and reload. If none are stored, measure them first
///
/// This is for a server without the extension. It changes the costs of every query, and nothing
/// checks that the new plans are faster.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cvmtune settings apply --dsn 'dbname=app' --dry-run
  cvmtune settings apply --dsn 'dbname=app' --patroni /etc/patroni/config.yml")]
pub struct Args {
    #[command(flatten)]
    target: Target,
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

/// Restore what ALTER SYSTEM held before cvmtune first changed it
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

#[derive(Serialize)]
struct Report {
    changes: Vec<Change>,
    carried_out: bool,
    /// Why the page costs leave storage out, if they do.
    #[serde(skip_serializing_if = "Option::is_none")]
    cached_only: Option<String>,
    /// Where the new values would not apply, or could do harm.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let place = args.target.place_to_write()?;
    let mut server = place.connect()?;
    if !args.force {
        place.check_units_are_of(&mut server, "pass --force to apply them here too")?;
    }
    let carried_out = !args.dry_run && args.format.is_none();
    if carried_out && args.patroni.is_none() {
        settings::check_alterable(&mut server.client, args.force)?;
    }
    let measurement = match Measurement::load(&place.state_dir)? {
        Some(stored) => stored,
        None => {
            let measured = args.how.measure(&place, &mut server, false)?;
            // A running daemon would publish it, which a dry run must not bring about.
            if carried_out {
                measured.save(&place.state_dir)?;
            }
            measured
        }
    };
    let in_force = settings::in_force(&mut server.client)?;
    in_force.check_anchor()?;
    let changes = settings::changes(measurement.units(), &in_force);
    ensure!(
        !changes.is_empty(),
        "nothing is recommended; run `cvmtune settings measure` when the server is quieter"
    );
    let overrides = Overrides::read(&mut server.client, measurement.units(), &in_force)?;
    let mut warnings = overrides.warnings();
    warnings.extend(settings::approximate_index_warning(&mut server.client)?);
    if !args.output.json {
        eprintln!(
            "These costs can make some queries slower. `cvmtune evaluate` tries them on yours."
        );
    }
    if carried_out {
        if let Some(refusal) = overrides.refusal(args.force) {
            bail!(refusal);
        }
        // A first Ctrl-C then waits for the end of the set.
        Interrupt::default().catch_signals()?;
        match &args.patroni {
            Some(file) => patroni::apply(&mut server.client, file, &changes)?,
            None => settings::apply(&mut server.client, &changes, &place.state_dir)?,
        }
    }
    args.output.print(
        &Report {
            changes,
            carried_out,
            cached_only: measurement.cached_only,
            warnings,
        },
        |report| {
            let (comment, body) = match args.format {
                None if args.patroni.is_some() => (
                    "#",
                    report.for_patroni("Done in Patroni's configuration, and in force on this member. `cvmtune settings revert --patroni FILE` undoes it."),
                ),
                None => (
                    "--",
                    report.statements("Done, and reloaded. `cvmtune settings revert` undoes it."),
                ),
                Some(Format::Conf) => ("#", report.snippet("", " = ")),
                Some(Format::Patroni) => (
                    "#",
                    format!(
                        "postgresql:\n  parameters:\n{}",
                        report.snippet("    ", ": ")
                    ),
                ),
            };
            let cached_only = (report.cached_only.iter())
                .map(|why| format!("Page costs are cached-only, as {why}"));
            let warnings = cached_only.chain(
                report
                    .warnings
                    .iter()
                    .map(|warning| format!("Warning: {warning}")),
            );
            let comments = warnings.map(|warning| format!("{comment} {}.\n", printable(&warning)));
            comments.chain([body]).collect()
        },
    )
}

pub fn revert(args: &RevertArgs) -> Result<()> {
    let place = args.target.place_to_write()?;
    let client = &mut place.connect()?.client;
    let changes = match &args.patroni {
        Some(file) => patroni::revert(client, file, args.dry_run)?,
        None => settings::revert(client, &place.state_dir, args.dry_run)?,
    };
    let report = Report {
        carried_out: !args.dry_run && !changes.is_empty(),
        changes,
        cached_only: None,
        warnings: Vec::new(),
    };
    args.output
        .print(&report, |report| match report.changes[..] {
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
            "{}{comment} {ending}",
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
