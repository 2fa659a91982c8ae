//! Passive measurement: counters, bounce buffers and procfs. `docs/measuring.md` says what each
//! source needs, and each module gives its method.

mod bounce_log;
mod counters;
mod device_name;
mod disks;
mod kernel;
mod perf;
mod postmaster;
mod reading;
mod refusal;
mod retry;
mod server_process;
mod server_usage;
mod swiotlb;
mod system;
mod unavailable;
mod usage;

pub use bounce_log::BounceLog;
pub use counters::{Counted, PidFiles, ProcessCounters, Tallies, count_known_loop};
pub use disks::Disks;
pub use kernel::{KernelOptions, KernelSampler};
pub use postmaster::{Postmaster, find_postmaster, postmasters};
pub use reading::*;
pub use server_process::ServerProcess;
pub use swiotlb::{Format, Tracer};
pub use unavailable::{Fix, Unavailable};
pub use usage::{Family, Usage, ids_in};
