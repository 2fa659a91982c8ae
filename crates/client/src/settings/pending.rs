//! Finds edits that wait for a reload. Ours would put them in force behind their author's back.
//!
//! The server does not show which rules of `pg_hba.conf` it has loaded, so this goes by the files' times.

use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, bail};

use crate::connection::Client;

/// Each file, with whether this role may ask the server for its time.
const FILES: &str = "
    SELECT path, has_function_privilege('pg_stat_file(text, boolean)', 'EXECUTE')
                 AND (pg_has_role('pg_read_server_files', 'USAGE') OR starts_with(path, current_setting('data_directory') || '/'))
    FROM (SELECT setting FROM pg_settings WHERE name IN ('config_file', 'hba_file', 'ident_file')
          UNION SELECT sourcefile FROM pg_settings UNION SELECT sourcefile FROM pg_show_all_file_settings()) files (path)
    WHERE path IS NOT NULL ORDER BY path";

/// From PostgreSQL 16 on, `pg_hba.conf` can include files. Only a superuser may list them.
const INCLUDED_RULES: &str =
    "SELECT DISTINCT to_jsonb(rules) ->> 'file_name', true FROM pg_hba_file_rules rules
                              WHERE to_jsonb(rules) ->> 'file_name' IS NOT NULL";

/// What ALTER SYSTEM has set or reset, and a reload would change. A value that is only spelled
/// another way passes for a new one.
const ALTERED: &str = "
    SELECT min(name) FROM pg_settings now LEFT JOIN LATERAL (
        SELECT setting FROM pg_show_all_file_settings() file
        WHERE lower(file.name) = lower(now.name) AND file.sourcefile = $1::text ORDER BY seqno DESC LIMIT 1) file ON true
    WHERE name <> ALL ($2::text[]) AND context <> 'postmaster' AND source <> 'command line'
      AND CASE WHEN file.setting IS NULL THEN sourcefile = $1::text
               WHEN vartype = 'bool' THEN file.setting::bool <> reset_val::bool
               ELSE lower(file.setting) NOT IN (lower(reset_val), lower(current_setting(name))) END";

const FIX: &str = "and cvmtune's reload would put that in force too; reload the server yourself, or take the edit back and then reload";

/// The role must have the grants that [`super::server::check_names`] asks for. The settings that
/// are about to be written may be left over from a kill, which the backup deals with.
pub(super) fn check(client: &mut Client, ours: &[&str], is_patronis: bool) -> Result<()> {
    let row = client.query_one(
        "SELECT extract(epoch FROM pg_conf_load_time())::float8, has_table_privilege('pg_hba_file_rules', 'SELECT')
                AND has_function_privilege('pg_hba_file_rules()', 'EXECUTE') AND pg_has_role('pg_read_server_files', 'USAGE')
                AND has_function_privilege('pg_stat_file(text, boolean)', 'EXECUTE'),
                coalesce(inet_server_addr() <<= '127/8' OR inet_server_addr() = '::1', true)",
        &[],
    )?;
    let (loaded_at, is_near): (f64, bool) = (row.try_get(0)?, row.try_get(2)?);
    let mut files = client.query(FILES, &[])?;
    if row.try_get(1)? {
        files.extend(client.query(INCLUDED_RULES, &[])?);
    }
    for file in files {
        let path: &str = file.try_get(0)?;
        // Patroni rewrites that file, also without a reload, and so keeps no edit of anyone else's.
        if is_patronis && path.ends_with("/postgresql.conf") {
            continue;
        }
        let modified_at = match file.try_get(1)? {
            true => {
                let sql = "SELECT extract(epoch FROM greatest(modification, change))::float8 FROM pg_stat_file($1::text, true)";
                client.query_one(sql, &[&path])?.try_get::<Option<f64>>(0)?
            }
            false => Some(modified_here(path).filter(|_| is_near).with_context(|| format!(
                "cannot tell whether {path} has edits that wait for a reload; run this on the server's machine as root, or connect as a superuser"
            ))?),
        };
        // A file that is gone takes its settings with it at the next reload.
        if modified_at.is_some_and(|at| at <= loaded_at) {
            continue;
        }
        if !path.ends_with("/postgresql.auto.conf") {
            bail!("{path} has changed since the server last read it, {FIX}");
        }
        if let Some(name) = client
            .query_one(ALTERED, &[&path, &ours])?
            .try_get::<Option<&str>>(0)?
        {
            bail!(
                "ALTER SYSTEM was run since the last reload, and {name} is not as it has written it, {FIX}"
            );
        }
    }
    Ok(())
}

/// A file that is moved into place keeps its time of modification, and not that of its change.
fn modified_here(path: &str) -> Option<f64> {
    let metadata = std::fs::metadata(path).ok()?;
    Some(metadata.mtime().max(metadata.ctime()) as f64)
}
