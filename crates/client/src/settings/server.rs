//! Reads and alters the server's settings.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cvmtune_model::{Setting, Units};

use super::Change;
use crate::connection::{Client, Row};

pub(super) const RELOAD_TIMEOUT: Duration = Duration::from_secs(10);

/// A setting's value and bounds, each in the unit that [`Setting::anchored`] gives.
#[derive(Debug, Clone, Copy)]
pub struct Current {
    pub value: f64,
    pub least: f64,
    pub most: f64,
    pub source: Source,
}

/// Where a value comes from, as far as ALTER SYSTEM is concerned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// The default or a configuration file, which ALTER SYSTEM overrides.
    Configuration,
    /// The server's command line, which overrides ALTER SYSTEM.
    CommandLine,
    /// This connection's role, database or options, which hide the server's own value.
    Session,
}

pub struct InForce {
    pub cpu_tuple_cost: f64,
    pub is_anchor_overridden: bool,
    pub settings: BTreeMap<Setting, Current>,
}

impl InForce {
    pub fn units(&self) -> Units {
        let mut units = Units::default();
        for (&setting, current) in &self.settings {
            units[setting] = Some(current.value / setting.anchored(1.0, self.cpu_tuple_cost));
        }
        units
    }

    pub fn check_anchor(&self) -> Result<()> {
        ensure!(
            !self.is_anchor_overridden,
            "this role, database or DSN has its own cpu_tuple_cost, which hides the server's; connect as one that has none"
        );
        Ok(())
    }
}

pub fn in_force(client: &mut Client) -> Result<InForce> {
    let mut transaction = client.begin_read()?;
    let sql = "SELECT setting::float8 * scale, min_val::float8 * scale, least(max_val::numeric, 1e15)::float8 * scale, source
               FROM pg_settings, LATERAL (SELECT coalesce(pg_size_bytes(unit), 1)) s (scale) WHERE name = $1";
    let mut current = |name: &str| {
        let row = transaction.query_one(sql, &[&name])?;
        anyhow::Ok(Current {
            value: row.try_get(0)?,
            least: row.try_get(1)?,
            most: row.try_get(2)?,
            source: match row.try_get(3)? {
                "default" | "configuration file" => Source::Configuration,
                "command line" => Source::CommandLine,
                _ => Source::Session,
            },
        })
    };
    let anchor = current("cpu_tuple_cost")?;
    let settings = Setting::ALL.map(|setting| Ok((setting, current(setting.as_str())?)));
    Ok(InForce {
        cpu_tuple_cost: anchor.value,
        is_anchor_overridden: anchor.source == Source::Session,
        settings: settings.into_iter().collect::<Result<_>>()?,
    })
}

const READING: [&str; 2] = ["pg_show_all_file_settings()", "pg_stat_file(text, boolean)"];

/// Checks every grant before anything is changed, so that a refusal never leaves half of the set.
/// It also refuses while someone's edits wait for a reload.
pub fn check_alterable(client: &mut Client, allows_patroni: bool) -> Result<()> {
    let patroni_fix = "give its config file to `cvmtune settings apply --patroni`, or to the feed as postgres.patroni; or pass --force";
    check_names(
        client,
        &Setting::ALL.map(Setting::as_str),
        "give it the snippet from --format conf",
        (!allows_patroni).then_some(patroni_fix),
    )
}

/// Patroni's reload would put pending edits in force just as ours would.
pub fn check_no_edit_waits(client: &mut Client) -> Result<()> {
    let mut client = client.begin_read()?;
    check_grants(&mut client, &[], &READING)?;
    super::pending::check(&mut client, &Setting::ALL.map(Setting::as_str), true)
}

pub(super) fn check_grants(client: &mut Client, names: &[&str], functions: &[&str]) -> Result<()> {
    let sql = "SELECT ARRAY(SELECT format('GRANT %s TO %I;', what, current_user) FROM (
                   SELECT 'ALTER SYSTEM ON PARAMETER ' || name, has_parameter_privilege(name, 'ALTER SYSTEM') FROM unnest($1::text[]) name
                   UNION ALL SELECT 'EXECUTE ON FUNCTION ' || f, has_function_privilege(f, 'EXECUTE') FROM unnest($2::text[]) f
                   UNION ALL SELECT 'pg_read_all_settings', pg_has_role('pg_read_all_settings', 'USAGE')
               ) needed (what, is_granted) WHERE NOT is_granted)";
    let missing: Vec<String> = client.query_one(sql, &[&names, &functions])?.try_get(0)?;
    ensure!(
        missing.is_empty(),
        "grants are missing: {}",
        missing.join(" ")
    );
    Ok(())
}

/// Each fix is what to do where something else manages the settings. Without one, Patroni is allowed.
pub(super) fn check_names(
    client: &mut Client,
    names: &[&str],
    managed_fix: &str,
    patroni_fix: Option<&str>,
) -> Result<()> {
    let mut client = client.begin_read()?;
    let row = client.query_one(
        "SELECT current_setting('allow_alter_system', true) = 'off' IS TRUE",
        &[],
    )?;
    ensure!(
        !row.try_get::<bool>(0)?,
        "allow_alter_system is off, so something else manages this server's settings; {managed_fix}"
    );
    check_grants(
        &mut client,
        names,
        &[&READING[..], &["pg_reload_conf()"]].concat(),
    )?;

    let row = client.query_one(
        "SELECT EXISTS (SELECT FROM pg_show_all_file_settings() WHERE sourcefile LIKE '%/postgresql.base.conf')
                OR EXISTS (SELECT FROM pg_stat_activity WHERE application_name LIKE 'Patroni%'),
                (SELECT concat_ws(': ', sourcefile, sourceline, error) FROM pg_show_all_file_settings()
                 WHERE error IS NOT NULL AND (name IS NULL OR error LIKE 'unrecognized%') LIMIT 1)",
        &[],
    )?;
    if let Some(fix) = patroni_fix {
        ensure!(
            !row.try_get::<bool>(0)?,
            "Patroni manages this cluster, and ALTER SYSTEM would change one member behind its back; {fix}"
        );
    }
    let mistake: Option<String> = row.try_get(1)?;
    ensure!(
        mistake.is_none(),
        "a reload would do nothing, so first fix {}",
        mistake.unwrap_or_default()
    );
    super::pending::check(&mut client, names, row.try_get(0)?)
}

/// Returns what ALTER SYSTEM has set, exactly as it was written.
pub fn altered(client: &mut Client) -> Result<BTreeMap<Setting, String>> {
    let mut all = altered_by_name(client)?;
    let value = |setting: Setting| Some((setting, all.remove(setting.as_str())?));
    Ok(Setting::ALL.into_iter().filter_map(value).collect())
}

pub(super) fn altered_by_name(client: &mut Client) -> Result<BTreeMap<String, String>> {
    let rows = client.begin_read()?.query("SELECT lower(name), setting FROM pg_show_all_file_settings() WHERE sourcefile LIKE '%/postgresql.auto.conf' ORDER BY seqno", &[])?;
    let pair = |row: &Row| row.try_get(0).ok().zip(row.try_get(1).ok());
    Ok(rows.iter().filter_map(pair).collect())
}

/// A primary and its standbys share an identifier, but each has its own ALTER SYSTEM.
pub fn cluster_id(client: &mut Client) -> Result<String> {
    Ok(client.begin_read()?
        .query_one(
            "SELECT format('%s on %s:%s', system_identifier,
                    CASE WHEN inet_server_addr() <<= '127/8' OR inet_server_addr() = '::1' OR inet_server_addr() IS NULL
                    THEN 'localhost' ELSE host(inet_server_addr()) END, current_setting('port'))
             FROM pg_control_system()",
            &[],
        )?
        .try_get(0)?)
}

/// Writes the changes and then reloads once, so that no query is planned with half of the set.
pub fn alter(client: &mut Client, changes: &[Change]) -> Result<()> {
    run_and_reload(client, changes.iter().map(Change::statement))
}

pub(super) fn run_and_reload(
    client: &mut Client,
    statements: impl IntoIterator<Item = String>,
) -> Result<()> {
    for statement in statements {
        (client.batch_execute(&statement)).with_context(|| format!("{statement} failed"))?;
    }
    Ok(client.batch_execute("SELECT pg_catalog.pg_reload_conf()")?)
}

/// A reload is only a signal, so this waits until the server shows each new value.
pub fn confirm(client: &mut Client, changes: &[Change], timeout: Duration) -> Result<()> {
    let deadline = Instant::now() + timeout;
    loop {
        let in_force = in_force(client)?;
        let Some(missed) = changes
            .iter()
            .find(|it| it.to.is_some() && !it.is_in(&in_force))
        else {
            return Ok(());
        };
        ensure!(
            Instant::now() < deadline,
            "the new {} did not take effect within {} s; see the server's log",
            missed.setting.as_str(),
            timeout.as_secs()
        );
        std::thread::sleep(Duration::from_millis(20));
    }
}
