//! Checks PostgreSQL by inspecting its process, when there is no connection.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use procfs::process::{MMapPath, Process};

use super::Finding;
use super::server::not_preloaded;
use crate::daemon::config::Config;
use cvmtune_telemetry::sample::find_postmaster;

const ASK: &str = "pass --dsn to ask PostgreSQL itself";

pub fn examine(config: &Config, segment: &Path) -> Vec<Finding> {
    let postmaster = match find_postmaster(Path::new("/"), config.postgres.pid_file.as_deref()) {
        Ok(postmaster) => postmaster,
        Err(why) => {
            let fix = why
                .fix
                .map_or(ASK.to_owned(), |fix| format!("{fix}; or {ASK}"));
            // Without a named cluster, this may be a machine that only exports metrics.
            return vec![match &config.postgres.pid_file {
                Some(file) if file.try_exists().is_ok() => {
                    Finding::failed("postgres", why.cause, fix)
                }
                _ => Finding::warning("postgres", why.cause, fix),
            }];
        }
    };
    let mut findings = vec![Finding::ok(
        "postgres",
        format!(
            "postmaster {}; {ASK} for its settings and state",
            postmaster.pid
        ),
    )];
    if let Ok(process) = Process::new(postmaster.pid as i32) {
        findings.push(of_library(&process));
        findings.extend(of_access(&process, segment));
    }
    findings
}

fn of_library(postmaster: &Process) -> Finding {
    let Ok(maps) = postmaster.maps() else {
        return Finding::warning(
            "preload",
            "this user may not see what PostgreSQL has loaded",
            format!("use sudo, or {ASK}"),
        );
    };
    let is_library = |path: &Path| path.to_string_lossy().contains("/cvmtune.so");
    if maps
        .iter()
        .any(|map| matches!(&map.pathname, MMapPath::Path(path) if is_library(path)))
    {
        Finding::ok("preload", "the postmaster has loaded the extension")
    } else {
        // Debian's and PostgreSQL's own packages keep libraries here.
        let library = postmaster
            .exe()
            .map(|exe| exe.with_file_name("../lib/cvmtune.so"));
        not_preloaded(library.is_ok_and(|library| library.exists()))
    }
}

/// Judges access by the mode bits alone, although an ACL can allow more and a sandbox less.
fn of_access(postmaster: &Process, segment: &Path) -> Option<Finding> {
    let user = postmaster.status().ok()?;
    let is_closed = |dir: &&Path| {
        dir.metadata().is_ok_and(|dir| {
            let is_member = dir.gid() == user.egid || user.groups.contains(&dir.gid());
            let search_bit = match (dir.uid() == user.euid, is_member) {
                (true, _) => 0o100,
                (_, true) => 0o010,
                _ => 0o001,
            };
            dir.mode() & search_bit == 0
        })
    };
    Some(match segment.ancestors().skip(1).filter(is_closed).last() {
        None => Finding::ok("segment_access", "PostgreSQL's user can reach the segment"),
        Some(dir) => Finding::failed(
            "segment_access",
            format!("PostgreSQL's user cannot enter {}", dir.display()),
            "run the daemon with --segment in a directory that it can enter, and set cvmtune.segment to the same path",
        ),
    })
}
