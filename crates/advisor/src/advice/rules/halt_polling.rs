//! Advises that an idle vCPU poll for a moment before it halts, with Linux's cpuidle-haltpoll.

use cvmtune_report::text::{nanoseconds, number, percent};
use cvmtune_telemetry::platform::KernelSettings;

use super::flaws::{Exposure, TDX_HALT};
use super::{Judged, Ruling, blocked, drop_in, not_applicable, open, right, unknown};
use crate::advice::{Basis, Change, Effect, Facts, Gain, Item, Step, Trial};

/// The driver and its governor have this name.
const HALTPOLL: &str = "haltpoll";
const PARAMETER: &str = "/sys/module/haltpoll/parameters/guest_halt_poll_ns";
/// This is the kernel's own default.
const POLL_NS: u64 = 200_000;
/// The gain is given for a statement of this length, which is typical of a lookup by key.
const STATEMENT_NS: f64 = 40e3;
const LEAST_SPEEDUP: f64 = 1.1;
/// A guest that is idle for less of its time seldom halts.
const LEAST_IDLE_SHARE: f64 = 0.1;

pub fn judge(facts: &Facts) -> Ruling {
    let kernel = &facts.kernel;
    let is_in_use = kernel.cpuidle_driver.as_deref() == Some(HALTPOLL);
    if kernel.command_line.iter().any(|word| word == "idle=poll") {
        return Ok(right("With idle=poll, no vCPU halts."));
    }
    let exposure = TDX_HALT
        .exposure(kernel.release.as_ref())
        .filter(|_| facts.is_tdx);
    // The driver halts in the unsafe way under any governor, and however briefly it polls.
    let is_applied = facts.has_drop_in(Item::HaltPolling);
    if let Some(exposure) = &exposure
        && (is_in_use || is_applied && !kernel.is_cpuidle_off)
    {
        return Ok(exposed(exposure, is_in_use, is_applied));
    }
    if let Some(why) = obstacle(kernel, is_in_use) {
        return Ok(not_applicable(why));
    }
    if let Some(ns) = kernel.guest_halt_poll_ns.filter(|&ns| is_in_use && ns > 0) {
        let time = nanoseconds(ns as f64);
        return Ok(right(format!(
            "An idle vCPU polls for up to {time} before it halts."
        )));
    }
    if let Some(share) = kernel.idle_share.filter(|&share| share < LEAST_IDLE_SHARE) {
        return Ok(not_applicable(format!(
            "The vCPUs are idle only {} of the time.",
            percent(share)
        )));
    }
    let overheads = facts.overheads;
    let (Some(halted_ns), Some(awake_ns), Some(speedup)) = (
        overheads.wakeup_ns,
        overheads.awake_wakeup_ns,
        overheads.speedup_from_staying_awake(STATEMENT_NS),
    ) else {
        return Ok(unknown(
            "The wake-up probe needs two vCPUs that are free for half a second.",
        ));
    };
    let mut measured = format!(
        "Waking a thread on an idle vCPU takes {}, and {} if that vCPU does not halt.",
        nanoseconds(halted_ns),
        nanoseconds(awake_ns)
    );
    // The share that wake-ups really take is steadier than one run of the probe.
    if speedup < LEAST_SPEEDUP && !facts.recent.costly.contains(&Item::HaltPolling) {
        return Ok(right(measured));
    }
    if let Some(exposure) = exposure {
        return Ok(blocked(format!("{measured} {}", exposure.text)));
    }
    if kernel.guest_halt_poll_ns == Some(0) {
        measured += " Someone has set guest_halt_poll_ns to 0, and may have had a reason.";
    }
    let gain = format!(
        "By the probe, one client on another vCPU would run statements of {} up to {} times as fast. \
         Long statements and busy vCPUs gain nothing.",
        nanoseconds(STATEMENT_NS),
        number(speedup)
    );
    let gain = Gain::new(Basis::Estimated, Some(speedup), gain);
    let risk = "Polling uses the host's CPU while the guest is idle. That slows its neighbours, and uses up a burstable VM's credits.";
    let change = Change {
        trial: Some(Trial::StayingAwake),
        ..Change::new(steps(kernel, is_in_use), Effect::Boot, gain, risk)
    };
    Ok(open(measured, change))
}

fn exposed(exposure: &Exposure, is_in_use: bool, is_applied: bool) -> Judged {
    let found = match is_in_use {
        true => "The guest idles through the haltpoll driver.",
        false => "cvmtune's files switch halt polling on at the next boot.",
    };
    let measured = format!("{found} {}", exposure.text);
    if !exposure.is_known {
        return unknown(measured);
    }
    let mut steps = vec![Step::by_hand(
        "Boot a fixed kernel, or do without the driver until then.",
    )];
    steps.push(match is_applied {
        true => Step::run("cvmtune advise --revert halt_polling"),
        // This also stops a driver that is built in, and that the host asks for.
        false => Step::boot_with("cpuidle.off=1"),
    });
    let effect = if is_in_use {
        Effect::Boot
    } else {
        Effect::AtOnce
    };
    let risk = "Waking an idle vCPU takes longer without polling.";
    open(measured, Change::withdrawal(steps, effect, risk))
}

/// Why the guest would not poll, even with the driver.
fn obstacle(kernel: &KernelSettings, is_in_use: bool) -> Option<String> {
    let governors = &kernel.available_cpuidle_governors;
    // An old kernel does not list its governors.
    let has_governor = kernel.guest_halt_poll_ns.is_some()
        && (governors.is_empty() || governors.iter().any(|it| it == HALTPOLL));
    // The driver switches to its own governor as it loads, unless one is pinned.
    let governor = match is_in_use {
        true => &kernel.cpuidle_governor,
        false => &kernel.pinned_cpuidle_governor,
    };
    let chooses_idling = kernel.command_line.iter().any(|it| it.starts_with("idle="));
    if !is_in_use && kernel.hypervisor.as_deref() != Some("KVMKVMKVM") {
        Some("Halt polling works only in a guest of KVM.".into())
    } else if kernel.is_cpuidle_off {
        Some("cpuidle.off keeps the haltpoll driver from loading.".into())
    } else if !has_governor {
        Some("The kernel lacks the haltpoll governor, which does the polling.".into())
    } else if let Some(governor) = governor.as_ref().filter(|it| *it != HALTPOLL) {
        Some(format!(
            "The idle governor is set to {governor}, and halt polling needs its own."
        ))
    } else if is_in_use {
        None
    } else if chooses_idling {
        Some("The kernel's command line chooses how to idle.".into())
    } else {
        let driver = kernel.cpuidle_driver.as_ref()?;
        Some(format!(
            "The guest idles through {driver}, and only one such driver can be in use."
        ))
    }
}

/// Without `force`, the driver loads only where the host says that the vCPUs have cores of their own.
fn steps(kernel: &KernelSettings, is_in_use: bool) -> Vec<Step> {
    let file = |folder, text: &str| drop_in(folder, Item::HaltPolling, text);
    let mut steps = match (is_in_use, kernel.has_haltpoll_driver) {
        (true, _) => Vec::new(),
        (false, true) => vec![Step::boot_with("cpuidle_haltpoll.force=1")],
        (false, false) => vec![
            file("/etc/modules-load.d", "cpuidle_haltpoll"),
            file("/etc/modprobe.d", "options cpuidle_haltpoll force=1"),
            Step::by_hand("To do without a boot, run `modprobe cpuidle_haltpoll force=1`."),
        ],
    };
    if kernel.guest_halt_poll_ns == Some(0) {
        steps.push(file(
            "/etc/tmpfiles.d",
            &format!("w {PARAMETER} - - - - {POLL_NS}"),
        ));
        steps.extend(is_in_use.then(|| {
            Step::by_hand(format!(
                "To do without a boot, write {POLL_NS} to that parameter."
            ))
        }));
    }
    steps
}
