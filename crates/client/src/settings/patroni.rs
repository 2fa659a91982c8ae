//! Sets the cost units through Patroni's dynamic configuration, so that every member gets them.
//!
//! `patronictl` does the writing, as only it knows each kind of store and its credentials.
//! The original values are kept in that configuration too, so any member can revert after a failover.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use cvmtune_files::input;
use cvmtune_model::Setting;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Change, Reverted, server};
use crate::connection::{Client, Server};

const CONFIG_LIMIT_BYTES: u64 = 1 << 20;
const DEFAULT_LOOP_WAIT_SECONDS: u16 = 10;

const VERSION: u64 = 1;

/// What cvmtune keeps under its own key, which Patroni ignores.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Backup {
    version: u64,
    /// A list, because `patronictl` would merge a map, and take a null in it for a removal.
    originals: Vec<Original>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Original {
    setting: Setting,
    /// Null stands for a setting that Patroni did not have.
    before: Value,
    written: Value,
}

/// The part of a member's file, or of the dynamic configuration, that matters here.
#[derive(Deserialize)]
struct Configuration {
    loop_wait: Option<u16>,
    postgresql: Option<Postgresql>,
    cvmtune: Option<Value>,
}

#[derive(Deserialize)]
struct Postgresql {
    parameters: Option<BTreeMap<String, Value>>,
}

impl Configuration {
    fn originals(&self) -> Result<Vec<Original>> {
        let Some(stored) = &self.cvmtune else {
            return Ok(Vec::new());
        };
        let backup = Backup::deserialize(stored)
            .ok()
            .filter(|backup| backup.version == VERSION);
        let cause = "the key cvmtune in Patroni's configuration is damaged, or from a later release; upgrade cvmtune, or remove the key";
        Ok(backup.context(cause)?.originals)
    }

    /// Each member looks at the configuration once in `loop_wait`.
    fn patience(&self) -> Duration {
        2 * Duration::from_secs(self.loop_wait.unwrap_or(DEFAULT_LOOP_WAIT_SECONDS).into())
            + server::RELOAD_TIMEOUT
    }

    fn value(&self, setting: Setting) -> Value {
        let parameters = self
            .postgresql
            .as_ref()
            .and_then(|it| it.parameters.as_ref());
        parameters
            .and_then(|all| all.get(setting.as_str()))
            .cloned()
            .unwrap_or_default()
    }
}

struct Patronictl<'a> {
    config_file: &'a Path,
    /// Patroni makes its scope the server's `cluster_name`, so another cluster's file edits nothing.
    scope: String,
}

impl<'a> Patronictl<'a> {
    fn new(client: &mut Client, config_file: &'a Path) -> Result<Self> {
        let scope: String = client
            .begin_read()?
            .query_one("SELECT current_setting('cluster_name')", &[])?
            .try_get(0)?;
        ensure!(
            !scope.is_empty(),
            "this server has no cluster_name, so Patroni does not manage it; leave --patroni out"
        );
        Ok(Self { config_file, scope })
    }

    fn run(&self, arguments: &[&str], input: Stdio) -> Result<Vec<u8>> {
        let mut command = Command::new("patronictl");
        command
            .arg("--config-file")
            .arg(self.config_file)
            .args(arguments)
            .args(["--", &self.scope]);
        let output = command
            .stdin(input)
            .output()
            .context("cannot run patronictl; put it on the PATH")?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "patronictl failed for the cluster {}; check that {} is its file. It said: {}",
            self.scope,
            self.config_file.display(),
            complaint.lines().last().unwrap_or_default()
        );
        Ok(output.stdout)
    }

    fn read(&self) -> Result<Configuration> {
        serde_yaml_ng::from_slice(&self.run(&["show-config"], Stdio::null())?)
            .context("`patronictl show-config` did not print a configuration")
    }

    /// Writes all the values at once. JSON is YAML, and null removes a key.
    fn write(&self, values: &BTreeMap<Setting, Value>, originals: Vec<Original>) -> Result<()> {
        let backup = (!originals.is_empty()).then_some(Backup {
            version: VERSION,
            originals,
        });
        let mut file = tempfile::tempfile()?;
        write!(
            file,
            "{}",
            json!({"postgresql": {"parameters": values}, "cvmtune": backup})
        )?;
        file.rewind()?;
        self.run(
            &["edit-config", "--force", "--quiet", "--apply", "-"],
            file.into(),
        )
        .map(drop)
    }
}

/// Makes all of the changes or none, and waits until this member has them.
pub fn apply(client: &mut Client, config_file: &Path, changes: &[Change]) -> Result<()> {
    let patronictl = Patronictl::new(client, config_file)?;
    check_not_overridden(client, config_file, changes)?;
    let now = patronictl.read()?;
    let wanted = BTreeMap::from_iter(
        changes
            .iter()
            .map(|change| (change.setting, json!(change.to))),
    );
    let kept = now.originals()?;
    let original = |(&setting, written): (&Setting, &Value)| {
        // What someone else has set since is what a revert must bring back.
        let known = kept
            .iter()
            .find(|it| it.setting == setting && it.written == now.value(setting));
        Original {
            setting,
            before: known.map_or(now.value(setting), |it| it.before.clone()),
            written: written.clone(),
        }
    };
    let untouched = kept
        .iter()
        .filter(|it| !wanted.contains_key(&it.setting))
        .cloned();
    patronictl.write(
        &wanted,
        wanted.iter().map(original).chain(untouched).collect(),
    )?;

    if let Err(error) = server::confirm(client, changes, now.patience()) {
        let undoing = wanted.keys().map(|&setting| (setting, now.value(setting)));
        patronictl.write(&undoing.collect(), kept).context(
            "the new values did not take effect here, and are still in Patroni's configuration; run `cvmtune settings revert --patroni`",
        )?;
        return Err(error.context("Patroni's configuration is as it was"));
    }
    Ok(())
}

/// Logs in to each member as `server` has, and returns a sentence for each that lacks the changes.
pub fn unconfirmed(
    server: &mut Server,
    config_file: &Path,
    changes: &[Change],
) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Member {
        member: String,
        #[serde(default)]
        host: String,
    }
    let patronictl = Patronictl::new(&mut server.client, config_file)?;
    let members: Vec<Member> =
        serde_json::from_slice(&patronictl.run(&["list", "--format", "json"], Stdio::null())?)
            .context("`patronictl list` did not print the members")?;
    let deadline = Instant::now() + patronictl.read()?.patience();
    let lack = |Member { member, host }| {
        let (host, port) = host.rsplit_once(':').unwrap_or((&host, "5432"));
        let confirm = || {
            ensure!(!host.is_empty(), "Patroni has no address for it");
            let client = &mut server.connect_to(host, port)?.client;
            server::confirm(
                client,
                changes,
                deadline.saturating_duration_since(Instant::now()),
            )
        };
        Some(format!(
            "the new costs are not confirmed on the member {member}: {:#}",
            confirm().err()?
        ))
    };
    Ok(members.into_iter().filter_map(lack).collect())
}

/// The settings that someone else has changed in Patroni's configuration since cvmtune did.
pub(super) fn others_changes(client: &mut Client, config_file: &Path) -> Result<BTreeSet<Setting>> {
    let now = Patronictl::new(client, config_file)?.read()?;
    let changed = now
        .originals()?
        .into_iter()
        .filter(|it| it.written != now.value(it.setting));
    Ok(changed.map(|it| it.setting).collect())
}

/// ALTER SYSTEM and a member's own file both override the dynamic configuration.
fn check_not_overridden(client: &mut Client, config_file: &Path, changes: &[Change]) -> Result<()> {
    let altered = server::altered(client)
        .context("this role needs EXECUTE on pg_show_all_file_settings()")?;
    // patronictl reports a file that it cannot use.
    let local = input::read_text(config_file, CONFIG_LIMIT_BYTES).ok();
    let local = local.and_then(|text| serde_yaml_ng::from_str::<Configuration>(&text).ok());
    for Change { setting, .. } in changes {
        let name = setting.as_str();
        if altered.contains_key(setting) {
            bail!(
                "no setting is changed, because ALTER SYSTEM overrides Patroni's {name} on this member; run ALTER SYSTEM RESET {name}"
            );
        }
        if local
            .as_ref()
            .is_some_and(|local| !local.value(*setting).is_null())
        {
            bail!(
                "no setting is changed, because {} sets {name} for this member; take it out there, and reload Patroni",
                config_file.display()
            );
        }
    }
    Ok(())
}

pub fn revert(client: &mut Client, config_file: &Path, is_dry_run: bool) -> Result<Reverted> {
    let patronictl = Patronictl::new(client, config_file)?;
    let now = patronictl.read()?;
    let mut originals = now.originals()?;
    originals.retain(|it| it.before != now.value(it.setting));
    let (ours, others): (Vec<_>, Vec<_>) =
        (originals.into_iter()).partition(|it| it.written == now.value(it.setting));
    let wanted = BTreeMap::from_iter(ours.into_iter().map(|it| (it.setting, it.before)));
    if !is_dry_run && now.cvmtune.is_some() {
        server::check_no_edit_waits(client)?;
        patronictl.write(&wanted, Vec::new())?;
    }
    let text = |value: &Value| match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    };
    let change = |(&setting, before)| Change {
        setting,
        from: text(&now.value(setting)),
        to: text(before),
    };
    Ok(Reverted {
        changes: wanted.iter().map(change).collect(),
        left_alone: others.iter().map(|it| it.setting).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../../../tests/fixtures/formats/patroni-backup-v1.yml");

    #[test]
    fn the_first_version_opens_and_a_later_one_is_refused() {
        let open = |text: &str| {
            serde_yaml_ng::from_str::<Configuration>(text)
                .unwrap()
                .originals()
        };
        let originals = open(SAMPLE)
            .unwrap()
            .into_iter()
            .map(|it| (it.setting, it.before));
        assert_eq!(
            Vec::from_iter(originals),
            [
                (Setting::SeqPageCost, Value::Null),
                (Setting::RandomPageCost, json!(3.5))
            ]
        );
        assert!(open(&SAMPLE.replace("version: 1", "version: 2")).is_err());
    }
}
