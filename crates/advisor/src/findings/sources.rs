//! Makes the findings on the sources and on the daemon's tasks.

use super::pool::of_pool;
use super::{Finding, Severity};
use crate::Status;
use crate::health::{Health, Link};
use cvmtune_telemetry::sample::Pool;

pub fn of_daemon(status: &Status) -> Vec<Finding> {
    let sources = status.sources.iter().map(|(name, health)| {
        let mut finding = of_source(name.clone(), health, status.pool);
        if *name == Link::PROBES && status.parameters.is_none() {
            finding.state = Severity::Failed;
        }
        finding
    });
    sources.chain(of_tasks(status, |_| true)).collect()
}

/// Only a task that does not work has a finding.
pub(super) fn of_tasks(
    status: &Status,
    is_wanted: fn(&Link) -> bool,
) -> impl Iterator<Item = Finding> {
    let wanted = status.tasks.iter().filter(move |(name, _)| is_wanted(name));
    wanted.filter_map(|(name, health)| {
        Some(Finding::unavailable(
            format!("daemon_{name}"),
            health.why_not.as_ref()?,
        ))
    })
}

/// On a plain VM a tracepoint that works can still have nothing to report.
pub fn explain_no_bounces(findings: &mut [Finding], is_bouncing: bool) {
    if !is_bouncing
        && let Some(finding) = (findings.iter_mut())
            .find(|finding| finding.name == Link::SWIOTLB_BOUNCES && finding.state == Severity::Ok)
    {
        finding.detail =
            "traced, but a plain VM uses no bounce buffers unless it boots with swiotlb=force"
                .into();
    }
}

pub fn of_source(name: Link, health: &Health, pool: Option<Pool>) -> Finding {
    match (&health.why_not, pool) {
        (Some(why), _) => Finding::unavailable(name, why),
        (None, Some(pool)) if name == Link::SWIOTLB_POOL => of_pool(pool),
        (None, _) => Finding::ok(name, "working"),
    }
}
