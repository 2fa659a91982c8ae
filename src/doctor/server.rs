//! PostgreSQL's own account of the extension.

use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;

use super::{Finding, access, guard, is_same_file};
use crate::daemon::places;
use cvmtune_advisor::findings::{CREATE_FIX, PRELOAD_FIX};
use cvmtune_client::connection::{self, Dsn, Server};
use cvmtune_client::extension::{Extension, UNREADABLE_FIX};
use cvmtune_segment::ReadError;

pub fn not_preloaded(is_known_installed: bool) -> Finding {
    let load = format!("{PRELOAD_FIX}; then run CREATE EXTENSION cvmtune");
    if is_known_installed {
        return Finding::failed(
            "preload",
            "the extension is installed but not preloaded",
            load,
        );
    }
    let fix = format!(
        "install the extension (the package postgresql-N-cvmtune or cvmtune_N, or `make install`), {load}"
    );
    Finding::failed("preload", "PostgreSQL has not loaded the extension", fix)
}

/// A stopped server accepts a connection and then says nothing, past any timeout of its own.
const DEADLINE: Duration = Duration::from_secs(15);

pub fn examine(dsn: &Dsn, segment: &Path) -> Vec<Finding> {
    let (sender, answer) = mpsc::channel();
    let (dsn, segment) = (dsn.to_owned(), segment.to_owned());
    std::thread::spawn(move || sender.send(converse(&dsn, &segment)));
    answer.recv_timeout(DEADLINE).unwrap_or_else(|_| {
        let cause = format!("no answer in {} s", DEADLINE.as_secs());
        vec![Finding::failed(
            "postgres",
            cause,
            "check that --dsn names PostgreSQL, and that psql gets through",
        )]
    })
}

fn converse(dsn: &Dsn, segment: &Path) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Err(error) = connection::connect(dsn).and_then(|mut server| {
        // First, as asking may load the library into a backend that lacks it.
        let extension = Extension::read(&mut server.client);
        ask(&mut server, segment, &mut findings)?;
        match extension {
            Ok(extension) => findings.extend(guard::examine(&extension)),
            Err(error) => findings.push(Finding::warning(
                "guard",
                format!("{error:#}"),
                UNREADABLE_FIX,
            )),
        }
        Ok(())
    }) {
        let fix = "check --dsn, such as 'host=/var/run/postgresql user=postgres dbname=app'";
        findings.push(Finding::failed("postgres", format!("{error:#}"), fix));
    }
    findings
}

fn ask(server: &mut Server, segment: &Path, findings: &mut Vec<Finding>) -> Result<()> {
    // pg_settings leaves out what the role may not see, where current_setting would fail.
    let row = server.client.begin_read()?.query_one(
        "SELECT current_setting('server_version'),
                current_database()::text,
                EXISTS (SELECT FROM pg_available_extensions WHERE name = 'cvmtune'),
                EXISTS (SELECT FROM pg_extension WHERE extname = 'cvmtune'),
                EXISTS (SELECT FROM pg_settings WHERE name = 'cvmtune.max_age'),
                (SELECT setting FROM pg_settings WHERE name = 'cvmtune.segment')",
        &[],
    )?;
    let (version, database): (String, String) = (row.try_get(0)?, row.try_get(1)?);
    let (is_installed, is_created, is_preloaded): (bool, bool, bool) =
        (row.try_get(2)?, row.try_get(3)?, row.try_get(4)?);
    let reads: Option<String> = row.try_get(5)?;

    findings.push(Finding::ok("postgres", format!("version {version}")));
    findings.push(if is_preloaded {
        Finding::ok("preload", "the extension is loaded")
    } else {
        not_preloaded(is_installed)
    });
    // Without preloading, reading a view loads the library for good, which a shared backend may not.
    if is_created && !is_preloaded && server.claim_backend().is_err() {
        return Ok(());
    }
    let sql = "SELECT state::text, reason::text FROM cvmtune.status";
    let status = is_created
        .then(|| server.client.begin_read()?.query_one(sql, &[]))
        .transpose()?;
    let is_live = status
        .as_ref()
        .is_some_and(|row| row.try_get(0).is_ok_and(|state: &str| state == "live"));
    // A live server in a container reads the same file by another path.
    let is_wrong = |reads: &String| {
        let reads = Path::new(reads);
        !is_same_file(reads, segment)
            && (!is_live || places::is_another_clusters_segment(reads, segment))
    };
    let wrong_path = reads.filter(is_wrong);
    if let Some(reads) = &wrong_path {
        let literal = segment.display().to_string().replace('\'', "''");
        findings.push(Finding::failed(
            "segment_path",
            format!("PostgreSQL reads {reads}, not {}", segment.display()),
            format!(
                "ALTER SYSTEM SET cvmtune.segment = '{literal}'; then SELECT pg_reload_conf(); if the config has several clusters, first check --cluster"
            ),
        ));
    }
    let Some(row) = status else {
        let cause = format!("database {database} lacks the extension's views");
        findings.push(Finding::warning("extension", cause, CREATE_FIX));
        return Ok(());
    };
    let (state, reason): (String, Option<String>) = (row.try_get(0)?, row.try_get(1)?);
    let is_denied = (reason.as_ref()).is_some_and(|it| it.contains(&ReadError::Denied.to_string()));
    if is_denied
        && wrong_path.is_none()
        && let Some(pid) = server.local_postmaster_pid()?
    {
        findings.extend(access::examine(pid, segment, true));
    }
    findings.push(if is_live {
        Finding::ok("extension", "live")
    } else {
        let cause = format!("{state}: {}", reason.unwrap_or_default());
        Finding::failed(
            "extension",
            cause,
            "fix the first failed link above; PostgreSQL then follows by itself",
        )
    });
    Ok(())
}
