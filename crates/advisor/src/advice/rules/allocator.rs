//! Advises thresholds for glibc's allocator. By default a backend gives a query's memory back to
//! the kernel, and the next query faults every page of it in again.

use cvmtune_report::text::{bytes, nanoseconds, percent};

use super::{Ruling, blocked, drop_in, needs, open, right, server_here, unknown};
use crate::advice::recent::LEAST_SHARE;
use crate::advice::{Basis, Change, Effect, Facts, Gain, Item, Need, Step, Trial, patroni};

/// A backend keeps up to this much free memory.
const TRIM_BYTES: u64 = 64 << 20;
/// Setting either threshold stops glibc from adapting the other, so both are set. These variables
/// leave a `GLIBC_TUNABLES` of the administrator's alone.
pub const VARIABLES: [(&str, u64); 2] = [
    ("MALLOC_TRIM_THRESHOLD_", TRIM_BYTES),
    ("MALLOC_MMAP_THRESHOLD_", TRIM_BYTES / 2),
];
const LEAST_CPU_SECONDS: f64 = 10.0;
/// All backends together may keep one part in this many of the memory.
const MEMORY_PARTS: u64 = 3;

pub fn judge(facts: &Facts) -> Ruling {
    let server = server_here(facts)?;
    let process = facts.process.as_ref().ok_or_else(|| match server {
        Some(_) => needs(Need::Root, "The server's process cannot be seen."),
        None => needs(
            Need::Connection,
            "cvmtune sees no running PostgreSQL here, or more than one.",
        ),
    })?;
    let has_threshold = process.has_trim_threshold.ok_or_else(|| {
        needs(
            Need::Root,
            "This user may not see the server's environment.",
        )
    })?;
    if has_threshold {
        return Ok(right(
            "The server's environment sets glibc's trim threshold.",
        ));
    }
    let touch_ns = (facts.overheads.first_touch_ns)
        .ok_or_else(|| unknown("The first touch of a page could not be timed."))?;
    let mut measured = format!("The first touch of a page takes {}.", nanoseconds(touch_ns));
    let gain = match facts.recent.gain(Item::Allocator, None) {
        Some((gain, true)) => gain,
        Some((gain, false)) => return Ok(right(format!("{measured} {}", gain.text))),
        // Without a daemon, only the totals since the server's start are known.
        None if process.cpu_seconds < LEAST_CPU_SECONDS => {
            return Ok(unknown(
                "The server has done too little work since it started.",
            ));
        }
        None => {
            let share =
                (process.minor_faults as f64 * touch_ns / 1e9 / process.cpu_seconds).min(1.0);
            measured += &format!(
                " At that price, the server's {} page faults since its start took {} of its CPU time.",
                process.minor_faults,
                percent(share)
            );
            if share < LEAST_SHARE {
                return Ok(right(measured));
            }
            Gain::new(
                Basis::Estimated,
                None,
                "At most that share. The faults of new connections stay.",
            )
        }
    };
    let Some(server) = server else {
        return Ok(needs(
            Need::Connection,
            format!(
                "{measured} Whether backends can keep their memory depends on max_connections."
            ),
        ));
    };
    let kept_bytes = server.max_connections.saturating_mul(TRIM_BYTES);
    let kept = format!(
        "Each backend may keep {} after a large query, which is {} at max_connections.",
        bytes(TRIM_BYTES),
        bytes(kept_bytes)
    );
    if kept_bytes > facts.memory_bytes() / MEMORY_PARTS {
        return Ok(blocked(format!(
            "{measured} {kept} That is too much of the memory."
        )));
    }
    let (steps, effect) = match facts.is_under_patroni() {
        true => (
            patronis_steps(process.unit.as_deref()),
            Effect::RestartOfPatroni,
        ),
        false => (steps(process.unit.as_deref()), Effect::Restart),
    };
    let change = Change {
        trial: Some(Trial::Allocator),
        ..Change::new(steps, effect, gain, kept)
    };
    Ok(open(measured, change))
}

fn steps(unit: Option<&str>) -> Vec<Step> {
    let debian_cluster = unit.and_then(|unit| {
        unit.strip_prefix("postgresql@")?
            .strip_suffix(".service")?
            .split_once('-')
    });
    match (unit, debian_cluster) {
        // pg_ctlcluster replaces the unit's environment with that file's.
        (_, Some((major, name))) => {
            let heading = format!("Add to /etc/postgresql/{major}/{name}/environment:");
            [Step::by_hand(heading)]
                .into_iter()
                .chain(assignments(" = ").map(Step::run))
                .collect()
        }
        (Some(unit), None) => vec![
            unit_file(unit),
            Step::by_hand("Run `systemctl daemon-reload` before the restart."),
        ],
        (None, None) => vec![
            Step::by_hand("Start the server with these in its environment:"),
            Step::run(assignments("=").join(" ")),
        ],
    }
}

/// A server that Patroni took over while it ran is still in its old unit, which will not start it again.
fn patronis_steps(unit: Option<&str>) -> Vec<Step> {
    match unit.filter(|unit| patroni::is_its_unit(unit)) {
        Some(unit) => vec![unit_file(unit), patroni::restart(Some(unit))],
        None => vec![
            Step::by_hand("Put these in Patroni's own environment, which the server inherits:"),
            Step::run(assignments("=").join(" ")),
            patroni::restart(None),
        ],
    }
}

fn unit_file(unit: &str) -> Step {
    drop_in(
        &format!("/etc/systemd/system/{unit}.d"),
        Item::Allocator,
        format!("[Service]\nEnvironment={}", assignments("=").join(" ")),
    )
}

fn assignments(between: &str) -> [String; 2] {
    VARIABLES.map(|(name, bytes)| format!("{name}{between}{bytes}"))
}
