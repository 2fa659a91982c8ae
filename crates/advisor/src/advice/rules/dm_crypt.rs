//! Advises that dm-crypt bypass its workqueues, where the kernel does that safely.

use cvmtune_report::text::nanoseconds;
use cvmtune_telemetry::platform::CryptFlag::{self, NoReadWorkqueue, NoWriteWorkqueue};
use cvmtune_telemetry::platform::{CryptVolume, Version};

use super::flaws::{CRYPT_TASKLETS, Exposure};
use super::{Judged, Ruling, blocked, needs, not_applicable, open, right, unknown};
use crate::advice::{Basis, Change, Effect, Facts, Gain, Need, Step, initramfs};

const BYPASS: [CryptFlag; 2] = [NoReadWorkqueue, NoWriteWorkqueue];
const CRYPTTAB: &str = "/etc/crypttab";
const FIRST_WITH_FLAGS: Version = [5, 9, 0];

pub fn judge(facts: &Facts) -> Ruling {
    let (volumes, release) = (&facts.kernel.crypt_volumes, facts.kernel.release.as_ref());
    if volumes.is_empty() {
        return Ok(not_applicable("There is no dm-crypt volume."));
    }
    let those =
        |is_so: fn(&CryptVolume) -> bool| Vec::from_iter(volumes.iter().filter(|it| is_so(it)));
    let exposed = those(|it| has(it, NoReadWorkqueue) == Some(true));
    let queued = those(|it| BYPASS.iter().any(|&flag| has(it, flag) == Some(false)));
    let unseen = those(|it| it.flags.is_none());
    let exposure = CRYPT_TASKLETS.exposure(release);
    if let Some(exposure) = exposure.as_ref().filter(|_| !exposed.is_empty()) {
        return Ok(in_use(facts, &exposed, exposure));
    }
    if release.is_some_and(|it| it.upstream < FIRST_WITH_FLAGS && !it.hides_patch_level) {
        return Ok(not_applicable(
            "dm-crypt can bypass its workqueues from Linux 5.9 on.",
        ));
    }
    if queued.is_empty() {
        return Ok(match unseen.is_empty() {
            true => right("No dm-crypt volume uses its workqueues."),
            false => needs(
                Need::Root,
                format!(
                    "Only root can see the flags of {}, with dmsetup.",
                    names(&unseen)
                ),
            ),
        });
    }
    let wakeup = |ns| {
        format!(
            " Each hand-over can cost a wake-up, which takes {} here.",
            nanoseconds(ns)
        )
    };
    let measured = format!(
        "dm-crypt passes the I/O of {} through workqueues.{}",
        names(&queued),
        facts.overheads.wakeup_ns.map(wakeup).unwrap_or_default()
    );
    if let Some(exposure) = exposure {
        return Ok(blocked(format!("{measured} {}", exposure.text)));
    }
    let step = |volume: &&CryptVolume| {
        refresh(volume, &BYPASS).unwrap_or_else(|| {
            Step::by_hand(format!(
                "Add no-read-workqueue,no-write-workqueue to the options of {} in /etc/crypttab.",
                volume.name
            ))
        })
    };
    let mut steps = Vec::from_iter(queued.iter().map(step));
    if effect(&queued) == Effect::Boot {
        steps.extend(initramfs::rebuild_after(
            CRYPTTAB,
            facts.kernel.initramfs_tools,
        ));
    }
    let gain = "On its own machines, not this one, Cloudflare reports twice the throughput of fast disks. No figure for PostgreSQL is known.";
    let risk = "Some workloads get slower, so measure your own. The flags outlast a boot, so take \
        no_read_workqueue off before an older kernel opens the volume: there it can corrupt data.";
    let gain = Gain::new(Basis::Elsewhere, None, gain);
    Ok(open(
        measured,
        Change::new(steps, effect(&queued), gain, risk),
    ))
}

/// Only reads end in the interrupts that lead to the flaw, so `no_write_workqueue` may stay.
fn in_use(facts: &Facts, exposed: &[&CryptVolume], exposure: &Exposure) -> Judged {
    let measured = format!(
        "no_read_workqueue is set for {}. {}",
        names(exposed),
        exposure.text
    );
    if !exposure.is_known {
        return unknown(measured);
    }
    let mut steps = vec![Step::by_hand(
        "Boot a fixed kernel, or take the flag off until then.",
    )];
    steps.extend(exposed.iter().filter_map(|volume| refresh(volume, &[])));
    steps.push(Step::by_hand(
        "Take no-read-workqueue out of /etc/crypttab and the kernel's command line, if it is there.",
    ));
    steps.extend(initramfs::rebuild_after(
        CRYPTTAB,
        facts.kernel.initramfs_tools,
    ));
    let change = Change::withdrawal(steps, effect(exposed), "Reads can get slower.");
    open(measured, change)
}

/// The command that leaves `no_read_workqueue` on only if it is `wanted`. It repeats the volume's
/// other flags, as cryptsetup drops those that it is not given.
fn refresh(volume: &CryptVolume, wanted: &[CryptFlag]) -> Option<Step> {
    let name = shlex::try_quote(&volume.name)
        .ok()
        .filter(|_| volume.is_luks2)?;
    let mut flags = volume.flags.clone()?;
    flags.remove(&NoReadWorkqueue);
    flags.extend(wanted);
    let options = String::from_iter(flags.iter().flat_map(|flag| [" ", flag.option()]));
    Some(Step::run(format!(
        "cryptsetup refresh --persistent{options} -- {name}"
    )))
}

fn effect(volumes: &[&CryptVolume]) -> Effect {
    match volumes.iter().all(|it| it.is_luks2) {
        true => Effect::AtOnce,
        false => Effect::Boot,
    }
}

fn has(volume: &CryptVolume, flag: CryptFlag) -> Option<bool> {
    Some(volume.flags.as_ref()?.contains(&flag))
}

fn names(volumes: &[&CryptVolume]) -> String {
    Vec::from_iter(volumes.iter().map(|it| it.name.as_str())).join(", ")
}
