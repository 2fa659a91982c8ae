//! What this machine is: its confidential technology, its hardware, its settings and its free memory.

mod capture;
mod confinement;
mod cpu;
mod crypt;
mod detection;
mod dump;
mod hardware;
mod initramfs;
mod kernel;
mod release;
mod settings;
mod verdict;

pub use capture::{
    CaptureFiles, capture_files, detect_capture, detect_capture_files, save_capture,
};
pub use confinement::Confinement;
pub use crypt::{CryptFlag, CryptVolume};
pub use cvmtune_memory::{
    CgroupLimits, cgroup_limits, memory_headroom_bytes, memory_headroom_of_bytes,
};
pub use detection::{Certainty, Detection, Evidence, Technology};
pub use hardware::Hardware;
pub(crate) use hardware::parse_cpu_list;
pub use initramfs::InitramfsTools;
pub use release::{KernelRelease, Version};
pub use settings::{HugePagePool, KernelSettings};

/// Detects this machine's technology. It never fails: an unreadable source is just no evidence.
pub fn detect_here() -> Detection {
    let Some(cpu) = cpu::Cpu::here() else {
        return verdict::without_cpuid();
    };
    verdict::decide(cpu, &kernel::Kernel::here(cpu))
}

pub fn is_bouncing(technology: Technology) -> bool {
    technology.is_confidential() || is_bouncing_forced()
}

/// Whether the kernel was booted to bounce all DMA, as a confidential VM's does anyway.
fn is_bouncing_forced() -> bool {
    let forces = |word: &String| {
        word.starts_with("swiotlb=") && word.trim().split(['=', ',']).any(|part| part == "force")
    };
    procfs::cmdline().is_ok_and(|words| words.iter().any(forces))
}
