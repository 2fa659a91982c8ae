//! Applies advised changes, and reverts them. Each first checks all that it can, so that a refusal
//! leaves nothing half done.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use cvmtune_advisor::advice::{Advice, AdviceState, Change, Item, Step, steps_after_removing};
use cvmtune_client::connection::Server;
use cvmtune_client::settings::advised::{self, Reverted};
use cvmtune_telemetry::platform::InitramfsTools;
use serde::Serialize;

use crate::drop_ins;

const CONNECT: &str = "it includes a setting of the server's, so pass --dsn";

pub struct Target<'a> {
    /// This is `/` outside tests.
    pub root: &'a Path,
    /// The folder of the settings backup.
    pub state_dir: &'a Path,
    pub server: Option<&'a mut Server>,
    pub is_dry_run: bool,
}

/// One thing that a revert did, or would do.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Undone {
    RemovedFile {
        item: Item,
        path: String,
    },
    Statement {
        item: Item,
        statement: String,
    },
    /// Someone else has changed the setting since, and their value stays.
    LeftAlone {
        item: Item,
        setting: &'static str,
    },
}

fn change_to_apply(advice: &Advice) -> Result<&Change> {
    let change = match (advice.state, &advice.change) {
        (AdviceState::Open | AdviceState::Applied, Some(change)) => change,
        (AdviceState::NoGain, _) => {
            bail!("it gained nothing when it was tried here; `--verify` tries it again")
        }
        _ if advice.needs.is_some() => bail!(
            "it cannot be judged without sudo and --dsn. {}",
            advice.measured
        ),
        _ => bail!("it is not advised. {}", advice.measured),
    };
    if let Some(why) = &change.refusal {
        bail!("{why}; `cvmtune advise` prints the steps to take by hand");
    }
    ensure!(
        change.can_be_applied(),
        "its steps are to be taken by hand; `cvmtune advise` prints them"
    );
    Ok(change)
}

pub fn apply(all: &[&Advice], target: &mut Target) -> Result<()> {
    let mut steps = Vec::new();
    for advice in all {
        let mut check = || -> Result<()> {
            for step in &change_to_apply(advice)?.steps {
                match step {
                    Step::WriteFile { path, .. } if !target.is_dry_run => {
                        drop_ins::check(target.root, path)?
                    }
                    Step::AlterSystem { setting, .. } if !target.is_dry_run => {
                        advised::check(
                            &mut target.server.as_mut().context(CONNECT)?.client,
                            *setting,
                        )?;
                    }
                    _ => {}
                }
                steps.push(step);
            }
            Ok(())
        };
        check().with_context(|| format!("cannot apply {}, so nothing was changed", advice.item))?;
    }
    let has = |item| all.iter().any(|advice| advice.item == item);
    ensure!(
        !(has(Item::HugePages) && has(Item::SharedBuffers)),
        "the count of huge pages follows from shared_buffers, so apply shared_buffers alone, restart, and ask again"
    );
    if target.is_dry_run {
        return Ok(());
    }
    for step in steps {
        let taken = match (step, &mut target.server) {
            (Step::WriteFile { path, text }, _) => drop_ins::write(target.root, path, text),
            (Step::AlterSystem { setting, value }, Some(server)) => {
                advised::apply(&mut server.client, *setting, value, target.state_dir)
            }
            _ => Ok(()),
        };
        taken.context("a step failed; `cvmtune advise --revert` undoes those before it")?;
    }
    Ok(())
}

/// Reverts these items, or all if none is named.
pub fn revert(items: &[Item], target: &mut Target) -> Result<Vec<Undone>> {
    let is_wanted = |item| items.is_empty() || items.contains(&item);
    let mut files = drop_ins::find(target.root);
    files.retain(|_, (item, _)| is_wanted(*item));
    let mut settings = advised::applied(target.state_dir)?;
    settings.retain(|&setting| is_wanted(Item::of_setting(setting)));

    for path in files.keys().filter(|_| !target.is_dry_run) {
        drop_ins::check(target.root, path)?;
    }
    if let Some((path, _)) = files.iter().find(|(_, (item, _))| *item == Item::HugePages) {
        let server = target.server.as_mut().with_context(|| format!(
            "a server with huge_pages = on would not start without the pool, so pass --dsn to check that; or remove {path} yourself, and any copy of it in the initramfs"
        ))?;
        ensure!(
            !advised::may_require_huge_pages(&mut server.client)?,
            "huge_pages is on, or may be after a restart, so without the pool PostgreSQL would not start; first set it to try, and restart"
        );
    }
    let mut undone = Vec::new();
    for setting in settings {
        let item = Item::of_setting(setting);
        let server =
            (target.server.as_mut()).with_context(|| format!("cannot revert {item}: {CONNECT}"))?;
        undone.push(
            match advised::revert(
                &mut server.client,
                setting,
                target.state_dir,
                target.is_dry_run,
            )? {
                Reverted::By { statement } => Undone::Statement { item, statement },
                Reverted::LeftAlone => Undone::LeftAlone {
                    item,
                    setting: setting.as_str(),
                },
            },
        );
    }
    for (path, (item, _)) in files {
        if !target.is_dry_run {
            drop_ins::remove(target.root, &path)?;
        }
        undone.push(Undone::RemovedFile { item, path });
    }
    Ok(undone)
}

/// What the administrator must do for a revert to take effect.
pub fn left_to_do(undone: &[Undone], root: &Path) -> Vec<Step> {
    let paths = undone.iter().filter_map(|it| match it {
        Undone::RemovedFile { path, .. } => Some(path.as_str()),
        Undone::Statement { .. } | Undone::LeftAlone { .. } => None,
    });
    steps_after_removing(&Vec::from_iter(paths), InitramfsTools::find(root))
}
