//! What this machine is: its confidential technology, its hardware and its free memory.

mod capture;
mod cpu;
mod detection;
mod dump;
mod hardware;
mod kernel;
mod memory;
mod verdict;

pub use capture::{detect_capture, save_capture};
pub use detection::{Certainty, Detection, Evidence, Technology};
pub use hardware::Hardware;
pub(crate) use hardware::parse_cpu_list;
pub(crate) use memory::unescape;
pub use memory::{memory_headroom_bytes, memory_headroom_of_bytes};

/// Detects this machine's technology. It never fails: an unreadable source is just no evidence.
pub fn detect_here() -> Detection {
    let Some(cpu) = cpu::Cpu::here() else {
        return verdict::without_cpuid();
    };
    verdict::decide(cpu, &kernel::Kernel::here(cpu))
}

/// Whether the kernel was booted to bounce all DMA, as a confidential VM's does anyway.
pub fn is_bouncing_forced() -> bool {
    let forces = |word: &String| {
        word.starts_with("swiotlb=") && word.trim().split(['=', ',']).any(|part| part == "force")
    };
    procfs::cmdline().is_ok_and(|words| words.iter().any(forces))
}
