//! Implements `cvmtune advise --apply` and `--revert`.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::{Args, Session};
use cvmtune_advisor::advice::{Advice, Effect, Item, Step, report};
use cvmtune_remedy::apply::{self, Target, Undone};
use cvmtune_report::Block;
use cvmtune_workload::runner::Interrupt;

const DRY_RUN: &str = "A dry run: nothing was changed.";

#[derive(Serialize)]
struct Applied<'a> {
    carried_out: bool,
    advice: Vec<&'a Advice>,
}

#[derive(Serialize)]
struct Reverted {
    carried_out: bool,
    undone: Vec<Undone>,
    left_to_do: Vec<Step>,
}

fn with_target<T>(
    args: &Args,
    session: &mut Session,
    act: impl FnOnce(&mut Target) -> Result<T>,
) -> Result<T> {
    session.notes.iter().for_each(|note| eprintln!("{note}"));
    // A first Ctrl-C then waits for the last step.
    Interrupt::default().catch_signals()?;
    act(&mut Target {
        root: Path::new("/"),
        state_dir: &match session.server {
            Some(_) => args
                .flags
                .state_dir_to_write(&session.config, args.dsn.is_some())?,
            None => args.flags.state_dir_of_settings(&session.config)?,
        },
        server: session.server.as_mut(),
        is_dry_run: args.dry_run,
    })
}

pub fn apply(args: &Args, items: &[Item], all: &[Advice], session: &mut Session) -> Result<()> {
    let advice = Vec::from_iter(all.iter().filter(|advice| items.contains(&advice.item)));
    with_target(args, session, |target| apply::apply(&advice, target))?;
    let applied = Applied {
        carried_out: !args.dry_run,
        advice,
    };
    args.output.show(&applied, |applied| {
        let card = |advice: &&Advice| {
            let change = advice.change.as_ref()?;
            let (done, left): (Vec<_>, Vec<_>) =
                change.steps.iter().partition(|it| it.is_automatic());
            let mut fields = report::steps(if args.dry_run { "Would do" } else { "Done" }, done);
            fields.extend(report::steps("For you", left));
            let effect = match change.takes_effect {
                Effect::Reload => "takes effect with the reload that --apply does",
                effect => effect.needs(),
            };
            Some(Block::Card(format!("{} {effect}", advice.item), fields))
        };
        let ending = match args.dry_run {
            true => DRY_RUN,
            false => "Nothing was restarted. `cvmtune advise --revert` undoes this.",
        };
        applied
            .advice
            .iter()
            .filter_map(card)
            .chain([Block::Paragraph(ending.into())])
            .collect()
    })
}

pub fn revert(args: &Args, items: &[Item], session: &mut Session) -> Result<()> {
    let undone = with_target(args, session, |target| apply::revert(items, target))?;
    let reverted = Reverted {
        carried_out: !args.dry_run && !undone.is_empty(),
        left_to_do: apply::left_to_do(&undone, Path::new("/")),
        undone,
    };
    args.output.show(&reverted, |reverted| {
        let undone = &reverted.undone;
        let line = |step: &Undone| match step {
            Undone::RemovedFile { item, path } => format!("{item}: remove {path}"),
            Undone::Statement { item, statement } => format!("{item}: {statement};"),
            Undone::LeftAlone { item, setting } => {
                format!("{item}: someone else has changed {setting} since, and their value stays")
            }
        };
        let ending = match (undone.is_empty(), args.dry_run) {
            (true, _) => "Nothing to revert.",
            (false, true) => DRY_RUN,
            (false, false) => {
                "Done. A change that needed a restart or a boot stays in effect until the next one."
            }
        };
        let left = report::steps("", &reverted.left_to_do)
            .into_iter()
            .map(|line| line.text);
        vec![
            Block::List(undone.iter().map(line).collect()),
            Block::List(left.chain([ending.into()]).collect()),
        ]
    })
}
