//! The sources and the daemon's tasks.

use super::{Finding, State};
use crate::platform::Detection;
use crate::publish::Status;
use crate::publish::health::Health;
use crate::report::text;
use crate::sample::Pool;

const SLOT_BYTES: u64 = 2048;
const NEARLY_FULL: f64 = 0.8;

pub fn of_daemon(status: &Status) -> Vec<Finding> {
    let sources = status.sources.iter().map(|(name, health)| {
        let mut finding = of_source(name, health, status.pool);
        if name == "probes" && status.parameters.is_none() {
            finding.state = State::Failed;
        }
        finding
    });
    let broken_tasks = status.tasks.iter().filter_map(|(name, health)| {
        Some(Finding::unavailable(
            &format!("daemon_{name}"),
            health.why_not.as_ref()?,
        ))
    });
    sources.chain(broken_tasks).collect()
}

/// On a plain VM a tracepoint that works can still have nothing to report.
pub fn explain_no_bounces(findings: &mut [Finding], platform: &Detection, is_forced: bool) {
    if !is_forced
        && !platform.technology.is_confidential()
        && let Some(finding) = (findings.iter_mut())
            .find(|finding| finding.name == "swiotlb_bounces" && finding.state == State::Ok)
    {
        finding.detail = "traced, but expect none: a plain VM booted without swiotlb=force".into();
    }
}

pub fn of_source(name: &str, health: &Health, pool: Option<Pool>) -> Finding {
    match (&health.why_not, pool) {
        (Some(why), _) => Finding::unavailable(name, why),
        (None, Some(pool)) if name == "swiotlb_pool" => of_pool(name, pool),
        (None, _) => Finding::ok(name, "working"),
    }
}

fn of_pool(name: &str, pool: Pool) -> Finding {
    let usage = format!(
        "a peak of {} of {} in use",
        text::bytes(pool.peak_used_bytes),
        text::bytes(pool.size_bytes)
    );
    if (pool.peak_used_bytes as f64) < NEARLY_FULL * pool.size_bytes as f64 {
        return Finding::ok(name, usage);
    }
    // A full pool hides the real demand, so leave more room than doubling would.
    let slots = (pool.peak_used_bytes / SLOT_BYTES * 4).next_power_of_two();
    Finding::warning(
        name,
        format!("nearly full: {usage}; a full pool shows as I/O errors"),
        format!(
            "boot with swiotlb={slots} ({}) on the kernel's command line, keeping `,force` if it is there",
            text::bytes(slots.saturating_mul(SLOT_BYTES))
        ),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nearly_full_pool_gets_a_boot_value_in_slots() {
        let at = |mebibytes: u64| {
            of_pool(
                "pool",
                Pool {
                    size_bytes: 64 << 20,
                    used_bytes: 0,
                    peak_used_bytes: mebibytes << 20,
                },
            )
        };
        assert_eq!(at(51).state, State::Ok);
        assert_eq!(at(52).state, State::Warning);
        assert!(
            at(52)
                .fix
                .unwrap()
                .starts_with("boot with swiotlb=131072 (256.0 MiB)")
        );
    }
}
