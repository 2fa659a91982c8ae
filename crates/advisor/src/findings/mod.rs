//! What the daemon's own account says of each link. `doctor` adds what is seen from outside.

mod finding;
pub mod guard;
pub mod machine;
mod pool;
pub mod sources;

use std::time::Duration;

use jiff::Timestamp;

pub use self::finding::{Finding, State};
use crate::Status;
use cvmtune_client::extension;

pub const PRELOAD_FIX: &str =
    "add cvmtune to shared_preload_libraries, keeping what is there, and restart PostgreSQL";
pub const INSTALL_FIX: &str = "install postgresql-N-cvmtune, or `make install`, and preload it";

pub fn of_status(
    status: &Status,
    sweep_period: Duration,
    is_bouncing_forced: bool,
    now: Timestamp,
) -> Vec<Finding> {
    let mut findings = vec![machine::of_platform(&status.platform)];
    findings.extend(sources::of_daemon(status));
    sources::explain_no_bounces(&mut findings, &status.platform, is_bouncing_forced);
    findings.extend(machine::of_profile(status, sweep_period, now));
    findings.extend(machine::of_tuning(status));
    findings.extend(of_extension(status));
    if let Some(extension) = &status.extension {
        findings.extend(guard::examine(extension, status.tasks.contains_key("feed")));
    }
    findings
}

/// None while the connection fails, which is a finding of its own.
fn of_extension(status: &Status) -> Option<Finding> {
    use extension::State as Seen;
    const NAME: &str = "extension";
    const ASK: &str = "`cvmtune doctor --dsn …` says why";
    let Some(extension) = &status.extension else {
        return (!status.tasks.contains_key("postgres")).then(|| Finding {
            state: State::Absent,
            ..Finding::ok(
                NAME,
                "not seen from here without postgres.dsn; `sudo cvmtune doctor` checks it",
            )
        });
    };
    Some(match extension.state {
        Seen::Live => Finding::ok(NAME, "live"),
        Seen::Holding => {
            Finding::failed(NAME, "holding: PostgreSQL does not read the segment", ASK)
        }
        Seen::None => Finding::failed(NAME, "PostgreSQL has no parameters", ASK),
        Seen::NotCreated => Finding::warning(
            NAME,
            "the daemon's database lacks the extension's views",
            "run CREATE EXTENSION cvmtune in it",
        ),
        Seen::NotPreloaded => Finding::failed(NAME, "installed but not preloaded", PRELOAD_FIX),
        Seen::NotInstalled => Finding::failed(NAME, "not installed", INSTALL_FIX),
    })
}

/// Such as `probes, extension`; none if no finding is in that state.
pub fn names_in(findings: &[Finding], state: State) -> Option<String> {
    let found = findings.iter().filter(|finding| finding.state == state);
    let names: Vec<_> = found.map(|finding| finding.name.as_str()).collect();
    (!names.is_empty()).then(|| names.join(", "))
}
