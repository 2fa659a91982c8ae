//! Implements `cvmtune advise`.

mod apply;
mod facts;
mod verify;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;

use super::cluster::Choice;
use super::output::Output;
use crate::daemon::config::Config;
use crate::daemon::places::Flags;
use cvmtune_advisor::advice::{self, Advice, Item, report};
use cvmtune_advisor::overhead::{self, Breakdown};
use cvmtune_client::connection::{self, Dsn, Server};
use cvmtune_remedy::verify::Reservation;
use cvmtune_report::Block;

/// Say where this machine's overhead is, and what to change about it
///
/// Changes nothing unless --apply or --revert is given. It works without root and without a
/// connection, and says what each would add.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cvmtune advise
  sudo cvmtune advise --dsn 'dbname=app'            include the server's settings and statistics
  sudo cvmtune advise --verify                      measure the gains on scratch clusters
  sudo cvmtune advise --dsn 'dbname=app' --apply huge_pages --dry-run
  sudo cvmtune advise --dsn 'dbname=app' --revert")]
#[command(group = clap::ArgGroup::new("action").args(["verify", "apply", "revert"]))]
pub struct Args {
    /// Also read this server's settings and statistics. Give a connection string, as psql takes it [default: postgres.dsn in the config]
    #[arg(long)]
    dsn: Option<Dsn>,
    /// Measure the gain from these items on scratch clusters, or from every advised item that can be tried. Each loads the machine for a minute or two
    #[arg(long, value_name = "ITEM", num_args = 0.., value_parser = item(), ignore_case = true, hide_possible_values = true)]
    verify: Option<Vec<Item>>,
    /// Make these items' changes, with drop-in files and ALTER SYSTEM. Nothing is restarted
    #[arg(long, value_name = "ITEM", num_args = 1.., value_parser = item(), ignore_case = true)]
    apply: Option<Vec<Item>>,
    /// Undo what --apply did, for these items or for all
    #[arg(long, value_name = "ITEM", num_args = 0.., value_parser = item(), ignore_case = true, hide_possible_values = true)]
    revert: Option<Vec<Item>>,
    /// Print what --apply or --revert would do, and do nothing
    #[arg(long, requires = "action", conflicts_with = "verify")]
    dry_run: bool,
    /// Let --verify reserve huge pages for its trial without asking
    #[arg(long, requires = "verify")]
    yes: bool,
    /// The folder of PostgreSQL's programs, for --verify [default: the running server's, or the newest]
    #[arg(long, value_name = "DIR", requires = "verify")]
    bindir: Option<PathBuf>,
    /// Where --verify makes its scratch clusters
    #[arg(long, value_name = "DIR", default_value = "/var/tmp")]
    scratch_dir: PathBuf,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    output: Output,
}

fn item() -> impl TypedValueParser<Value = Item> {
    PossibleValuesParser::new(Item::ALL.map(Item::as_str)).try_map(|name| {
        let is_named = |item: &Item| item.as_str().eq_ignore_ascii_case(&name);
        Item::ALL
            .into_iter()
            .find(is_named)
            .ok_or("there is no such item")
    })
}

/// What every action starts from.
struct Session {
    config: Config,
    server: Option<Server>,
    /// What went wrong on the way, without ending the command.
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Report {
    kind: &'static str,
    version: u64,
    overhead: Option<Breakdown>,
    overhead_unknown: Option<String>,
    advice: Vec<Advice>,
    notes: Vec<String>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if !args.dry_run
        && let Some(pages) = Reservation::restore_after_kill()?
    {
        eprintln!(
            "A --verify that was killed had left huge pages reserved. vm.nr_hugepages is {pages} again."
        );
    }
    let mut session = Session::open(args)?;
    if let Some(items) = &args.revert {
        return apply::revert(args, items, &mut session).map(|()| ExitCode::SUCCESS);
    }
    let mut facts = facts::gather(&args.flags, &mut session)?;
    if let Some(items) = &args.apply {
        return apply::apply(args, items, &advice::advise(&facts), &mut session)
            .map(|()| ExitCode::SUCCESS);
    }
    let breakdown = facts::overhead(&mut facts);
    // The trials take minutes, and have no use for the real server.
    session.server = None;
    let code = match &args.verify {
        Some(items) => verify::run(args, items, &mut facts, &mut session)?,
        None => ExitCode::SUCCESS,
    };
    let report = Report {
        kind: "advice",
        version: 1,
        overhead: breakdown.clone().ok(),
        overhead_unknown: breakdown.clone().err().map(|why| why.cause),
        advice: advice::advise(&facts),
        notes: session.notes,
    };
    args.output.show(&report, |it| {
        let mut blocks = overhead::report::document(&breakdown);
        blocks.extend(report::document(&it.advice, "--dsn"));
        blocks.push(Block::List(
            [it.notes.clone(), report::next_steps(&it.advice)].concat(),
        ));
        blocks
    })?;
    Ok(code)
}

impl Session {
    fn open(args: &Args) -> Result<Self> {
        let config = args.choice.config(args.flags.config.as_deref())?;
        let mut notes = Vec::new();
        let server = match (&args.dsn, &config.chosen().dsn) {
            (Some(dsn), _) => Some(connection::connect(dsn)?),
            // The config's connection is the daemon's, and may not be open to this user.
            (None, Some(dsn)) => connection::connect(dsn)
                .map_err(|error| {
                    notes.push(format!(
                        "The config's {}.dsn was not used: {error:#}.",
                        config.chosen_name().section()
                    ))
                })
                .ok(),
            (None, None) => None,
        };
        Ok(Self {
            config,
            server,
            notes,
        })
    }
}
