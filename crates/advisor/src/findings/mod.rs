//! Makes findings from the daemon's own status. `doctor` adds what is seen from outside.

mod finding;
pub mod guard;
pub mod machine;
pub(crate) mod pool;
pub mod prices;
pub mod sources;

use std::time::Duration;

use jiff::Timestamp;

pub use self::finding::{Finding, Severity};
use crate::Status;
use crate::health::Link;
use cvmtune_client::extension;
use cvmtune_report::{Block, Check};

/// Citus must stay first in the list, or the server does not start.
pub const PRELOAD_FIX: &str = "add cvmtune at the end of shared_preload_libraries, keeping the others in their order, and restart PostgreSQL";
pub const CREATE_FIX: &str = "run CREATE EXTENSION cvmtune in it";
pub const INSTALL_FIX: &str = "install the package postgresql-N-cvmtune or cvmtune_N, or run `make install`, and add cvmtune at the end of shared_preload_libraries";

pub fn of_status(
    status: &Status,
    sweep_period: Duration,
    is_bouncing: bool,
    now: Timestamp,
) -> Vec<Finding> {
    let mut findings = vec![machine::of_platform(&status.platform)];
    findings.extend(sources::of_daemon(status));
    sources::explain_no_bounces(&mut findings, is_bouncing);
    findings.extend(machine::of_profile(status, sweep_period, now));
    findings.extend(machine::of_calibration(status));
    findings.extend(of_extension(status));
    if let Some(extension) = &status.extension {
        findings.extend(guard::examine(extension));
    }
    findings.extend(of_named_clusters(status));
    findings
}

/// Sums up each named cluster in one finding.
pub fn of_named_clusters(status: &Status) -> impl Iterator<Item = Finding> {
    status.clusters.iter().map(|(name, status)| {
        let mut own = Vec::from_iter(sources::of_tasks(status, |task| {
            Link::OF_A_CLUSTER.contains(task)
        }));
        own.extend(of_extension(status));
        own.extend(status.extension.iter().flat_map(guard::examine));
        let link = format!("cluster_{name}");
        match worst(&own) {
            None => Finding::ok(link, format!("its segment is {}", status.segment)),
            Some((state, sentence)) => Finding {
                state,
                ..Finding::warning(
                    link,
                    sentence,
                    format!("run `cvmtune doctor --cluster {name}`"),
                )
            },
        }
    })
}

/// Returns `None` while the connection fails, which has a finding of its own.
fn of_extension(status: &Status) -> Option<Finding> {
    use extension::ExtensionState as Seen;
    const NAME: Link = Link::EXTENSION;
    const ASK: &str = "`cvmtune doctor --dsn …` says why";
    let Some(extension) = &status.extension else {
        return (!status.tasks.contains_key(&Link::POSTGRES)).then(|| Finding {
            state: Severity::Absent,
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
            CREATE_FIX,
        ),
        Seen::NotPreloaded => Finding::failed(NAME, "installed but not preloaded", PRELOAD_FIX),
        Seen::NotInstalled => Finding::failed(NAME, "not installed", INSTALL_FIX),
    })
}

/// Returns the worst state that needs attention, and a sentence that names the links in it.
pub fn worst(findings: &[Finding]) -> Option<(Severity, String)> {
    let named = |state, label| {
        let found = findings.iter().filter(|finding| finding.state == state);
        let names: Vec<_> = found.map(|finding| finding.name.as_str()).collect();
        (!names.is_empty()).then(|| (state, format!("{label}: {}.", names.join(", "))))
    };
    named(Severity::Failed, "Failed").or_else(|| named(Severity::Warning, "Worth a look"))
}

pub fn table(findings: &[Finding]) -> Block {
    let check = |finding: &Finding| Check {
        state: finding.state.as_str(),
        name: finding.name.to_string(),
        detail: finding.detail.clone(),
        fix: finding.fix.as_deref().map(Into::into),
    };
    Block::Checks(findings.iter().map(check).collect())
}
