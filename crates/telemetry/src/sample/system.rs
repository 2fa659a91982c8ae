//! Steal time, pressure, faults and memory, from procfs.

use std::fmt::Display;
use std::path::Path;

use procfs::{FromRead, FromReadSI, KernelStats, Meminfo, VmStat};

use super::{Cpu, Faults, Memory, Pressure, Reading, Stall, SystemReadings, Unavailable};

impl SystemReadings {
    /// Reads `root/proc`. Each file fails on its own.
    pub fn read(root: &Path) -> Self {
        let proc = root.join("proc");
        Self {
            cpu: cpu(&proc.join("stat")),
            pressure: pressure(&proc.join("pressure")),
            faults: faults(&proc.join("vmstat")),
            memory: memory(&proc.join("meminfo")),
        }
    }
}

pub(super) fn unreadable(path: &Path, error: impl Display) -> Unavailable {
    let error = error.to_string();
    // The procfs crate follows some messages with lines about its own source.
    let error = error.lines().next().unwrap_or_default();
    Unavailable::new(
        format!("cannot read {}: {error}", path.display()),
        "make all of /proc readable; under systemd, remove ProcSubset=pid",
    )
}

fn lacks(path: &Path, field: &str) -> Unavailable {
    Unavailable::without_fix(format!("{} has no {field}", path.display()))
}

fn cpu(path: &Path) -> Reading<Cpu> {
    let stats = KernelStats::from_file(path, procfs::current_system_info())
        .map_err(|error| unreadable(path, error))?;
    let steal = stats
        .total
        .steal_duration()
        .ok_or_else(|| lacks(path, "steal time"))?;
    Ok(Cpu {
        steal_seconds: steal.as_secs_f64(),
    })
}

fn pressure(directory: &Path) -> Reading<Pressure> {
    Ok(Pressure {
        cpu: stall(&directory.join("cpu"))?,
        memory: stall(&directory.join("memory"))?,
        io: stall(&directory.join("io"))?,
    })
}

pub(super) fn stall(path: &Path) -> Reading<Stall> {
    let text = std::fs::read_to_string(path).map_err(|error| {
        Unavailable::new(
            format!(
                "the kernel reports no pressure: cannot read {}: {error}",
                path.display()
            ),
            "boot with psi=1, on a kernel built with CONFIG_PSI",
        )
    })?;
    // By line, since older kernels have no `full` line for the CPU.
    let some = text
        .lines()
        .find(|line| line.starts_with("some "))
        .and_then(|line| procfs::parse_pressure_record(line).ok())
        .filter(|some| some.avg10.is_finite())
        .ok_or_else(|| lacks(path, "valid `some` line"))?;
    // The kernel prints hundredths of a percent; rounding drops the noise of the crate's f32.
    let basis_points = (f64::from(some.avg10) * 100.0).round();
    Ok(Stall {
        recent_ratio: (basis_points / 1e4).clamp(0.0, 1.0),
        total_seconds: some.total as f64 / 1e6,
    })
}

fn faults(path: &Path) -> Reading<Faults> {
    let VmStat(fields) = VmStat::from_file(path).map_err(|error| unreadable(path, error))?;
    let field = |name| {
        let value = fields
            .get(name)
            .and_then(|&value| u64::try_from(value).ok());
        value.ok_or_else(|| lacks(path, name))
    };
    let major = field("pgmajfault")?;
    // `pgfault` counts both minor and major faults.
    Ok(Faults {
        minor: field("pgfault")?.saturating_sub(major),
        major,
    })
}

fn memory(path: &Path) -> Reading<Memory> {
    let info = Meminfo::from_file(path).map_err(|error| unreadable(path, error))?;
    let reserved_bytes = |pages: Option<u64>| pages?.checked_mul(info.hugepagesize?);
    Ok(Memory {
        total_bytes: info.mem_total,
        available_bytes: info
            .mem_available
            .ok_or_else(|| lacks(path, "MemAvailable"))?,
        transparent_huge_bytes: [
            info.anon_hugepages,
            info.shmem_hugepages,
            info.file_huge_pages,
        ]
        .into_iter()
        .flatten()
        .reduce(u64::saturating_add),
        reserved_huge_bytes: reserved_bytes(info.hugepages_total),
        reserved_huge_free_bytes: reserved_bytes(info.hugepages_free),
    })
}
