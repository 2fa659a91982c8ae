//! Says where PostgreSQL's time goes, by multiplying what the kernel counts by what the probes time.
//!
//! The whole is the time in which a process ran or would have: its CPU time, its waits for a core
//! and for storage, steal, and the wake-ups. Faults, bounces and translation are parts of those.
//! Waits for locks and for clients are not in it.

mod cause;
mod recent;
pub mod report;
#[cfg(test)]
mod tests;

use cvmtune_calibrate::Profile;
use cvmtune_probe::Overheads;
use cvmtune_telemetry::sample::{Reading, Unavailable, Usage};
use serde::{Deserialize, Serialize};

pub use cause::Cause;
pub use recent::Recent;

/// With less of the CPU time seen, the waits of the rest are not guessed at.
const LEAST_SEEN: f64 = 0.05;
/// With this much seen, the wait for a core counts as measured.
const NEARLY_ALL: f64 = 0.9;
/// User and system time each move in ticks of 10 ms, so a brief stretch can seem this much longer.
const ROUNDING_SECONDS: f64 = 0.021;

/// What the kernel counted in one stretch of time.
#[derive(Debug, Clone, PartialEq)]
pub struct Activity {
    pub usage: Usage,
    /// The bytes that the whole machine copied through bounce buffers.
    pub copied_bytes: Reading<f64>,
    pub dtlb_misses: Reading<f64>,
}

/// What one of each counted thing costs, where a probe has timed it.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Costs {
    /// What halting adds to a wake-up.
    pub halt_ns: Option<f64>,
    pub fault_ns: Option<f64>,
    pub bounced_byte_ns: Option<f64>,
    pub dtlb_miss_ns: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Breakdown {
    /// The stretch of the clock that it covers.
    pub seconds: f64,
    /// The whole, summed over all processes.
    pub busy_seconds: f64,
    /// The largest comes first.
    pub shares: Vec<Share>,
    pub absent: Vec<Absent>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub cause: Cause,
    pub share: f64,
    pub is_measured: bool,
    /// How much of `share` the same work would not take at the baseline machine's costs.
    pub over_baseline: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Absent {
    pub cause: Cause,
    pub reason: String,
}

impl Costs {
    pub fn of_overheads(overheads: &Overheads) -> Self {
        let wakeups = overheads.wakeup_ns.zip(overheads.awake_wakeup_ns);
        Self {
            halt_ns: wakeups.map(|(halted, awake)| (halted - awake).max(0.0)),
            fault_ns: overheads.first_touch_ns,
            ..Self::default()
        }
    }

    pub fn of(profile: &Profile) -> Self {
        Self {
            bounced_byte_ns: Some(1e9 / profile.level.copy_bytes_per_second),
            dtlb_miss_ns: Some(profile.level.translation_ns),
            ..Self::of_overheads(&profile.level.overheads)
        }
    }

    /// A plain VM copies nothing through bounce buffers.
    pub fn of_baseline(profile: &Profile) -> Self {
        let mut costs = Self::of(profile);
        if !profile.hardware.technology.is_confidential() {
            costs.bounced_byte_ns = Some(0.0);
        }
        costs
    }
}

impl Activity {
    /// Says that a machine bounces nothing, where it cannot be counted and need not be.
    pub fn without_bounces() -> Reading<f64> {
        Err(Unavailable::without_fix(
            "this machine does not bounce its I/O",
        ))
    }

    /// The kernel's accounts move in ticks, and the scheduler's do not.
    fn cpu_seconds(&self) -> f64 {
        self.usage.cpu_seconds.max(self.usage.seen_cpu_seconds)
    }

    /// Returns the time that one cause took, or the reason that it is unknown.
    pub fn seconds_of(&self, cause: Cause, costs: &Costs) -> Result<f64, String> {
        let (usage, cpu_seconds) = (&self.usage, self.cpu_seconds());
        // It comes from a few looks, which can find more waiting than there was time for.
        let asleep = usage.task_seconds - usage.seen_cpu_seconds - usage.core_wait_seconds;
        let storage_seconds = (usage.storage_wait_seconds)
            .min(usage.most_storage_wait_seconds)
            .min(asleep.max(0.0));
        let priced = |count: f64, ns: Option<f64>, what: &str| {
            let ns = ns.ok_or_else(|| format!("the probes have not timed {what}"))?;
            Ok::<_, String>(count * ns / 1e9)
        };
        let counted = |count: &Reading<f64>| count.clone().map_err(|why| why.cause);
        // The processes that were not seen are taken to be like the others.
        let of_all = |seen: f64| match usage.seen_cpu_seconds / cpu_seconds {
            _ if usage.seen_cpu_seconds >= cpu_seconds => Ok(seen),
            _ if usage.timeslices > 0.0
                && cpu_seconds - usage.seen_cpu_seconds <= ROUNDING_SECONDS =>
            {
                Ok(seen)
            }
            part if part >= LEAST_SEEN => Ok(seen / part),
            _ => {
                Err("the processes end too soon to be seen, or Linux keeps no schedstat".to_owned())
            }
        };
        // What is counted only for the machine is shared out by CPU time.
        let own_part =
            cpu_seconds / (usage.machine_busy_seconds.max(cpu_seconds)).max(f64::MIN_POSITIVE);
        Ok(match cause {
            Cause::Wakeups => {
                // Only an interrupt ends a halt, and the time that it takes passes as idle.
                let halts = of_all(usage.timeslices)?.min(usage.machine_interrupts);
                let what = "a wake-up, which takes two free vCPUs";
                priced(halts, costs.halt_ns, what)?.min(usage.machine_idle_seconds)
            }
            Cause::PageFaults => {
                priced(usage.minor_faults, costs.fault_ns, "a page fault")?.min(cpu_seconds)
            }
            Cause::BounceCopies => {
                let bytes = own_part * counted(&self.copied_bytes)?;
                // The kernel copies, either for a process or while that waits for the interrupt.
                let most = (cpu_seconds - usage.user_seconds).max(0.0) + storage_seconds;
                priced(bytes, costs.bounced_byte_ns, "copying")?.min(most)
            }
            Cause::StorageWait => storage_seconds,
            Cause::Steal if usage.is_steal_reported => own_part * usage.machine_steal_seconds,
            Cause::Steal => return Err("the host has reported none since the boot".into()),
            Cause::CoreWait => of_all(usage.core_wait_seconds)?,
            Cause::Translation => priced(
                counted(&self.dtlb_misses)?,
                costs.dtlb_miss_ns,
                "a TLB miss",
            )?
            .min(cpu_seconds),
        })
    }

    /// Fails if the processes were busy for less than `least_seconds`.
    pub fn break_down(
        &self,
        costs: &Costs,
        baseline: Option<&Costs>,
        least_seconds: f64,
    ) -> Reading<Breakdown> {
        let waited: f64 = Cause::WAITS
            .iter()
            .flat_map(|&it| self.seconds_of(it, costs))
            .sum();
        let busy_seconds = self.cpu_seconds() + waited;
        if !(busy_seconds.is_finite() && busy_seconds > least_seconds) {
            return Err(Unavailable::without_fix(
                "PostgreSQL has done too little work",
            ));
        }
        let (mut shares, mut absent) = (Vec::new(), Vec::new());
        for cause in Cause::ALL {
            let is_priced = !matches!(cause, Cause::StorageWait | Cause::Steal | Cause::CoreWait);
            let at_baseline = baseline
                .filter(|_| is_priced)
                .and_then(|it| self.seconds_of(cause, it).ok());
            match self.seconds_of(cause, costs) {
                Ok(seconds) => shares.push(Share {
                    cause,
                    share: seconds / busy_seconds,
                    is_measured: cause == Cause::CoreWait
                        && self.usage.seen_cpu_seconds >= NEARLY_ALL * self.cpu_seconds(),
                    over_baseline: at_baseline.map(|there| (seconds - there) / busy_seconds),
                }),
                Err(reason) => absent.push(Absent { cause, reason }),
            }
        }
        shares.sort_by(|a, b| b.share.total_cmp(&a.share));
        Ok(Breakdown {
            seconds: self.usage.seconds,
            busy_seconds,
            shares,
            absent,
        })
    }
}

impl Breakdown {
    pub fn share_of(&self, cause: Cause) -> Option<f64> {
        Some(self.shares.iter().find(|it| it.cause == cause)?.share)
    }
}

impl Share {
    pub fn basis(&self) -> &'static str {
        if self.is_measured {
            "measured"
        } else {
            "estimated"
        }
    }
}
