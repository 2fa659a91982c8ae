//! Why a sweep gave no result.

use bytesize::ByteSize;

const MORE_MEMORY: &str = "raise the probes' memory limit and, if it is lower, the cgroup's";

#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    #[error(
        "the probes may use {}, but need at least {} to get past the caches; {MORE_MEMORY}",
        ByteSize(*allowed_bytes), ByteSize(*needed_bytes)
    )]
    TooLittleMemory {
        allowed_bytes: u64,
        needed_bytes: u64,
    },
    #[error(
        "a chase over {} still hit a cache, so DRAM was not measured; the probes need {}: \
         {MORE_MEMORY}",
        ByteSize(*largest_bytes), ByteSize(*needed_bytes)
    )]
    DramNotReached {
        largest_bytes: u64,
        needed_bytes: u64,
    },
    #[error(
        "cannot map {} for the probes: {cause}; lower their memory limit, or raise `ulimit -v`",
        ByteSize(*bytes)
    )]
    Map { bytes: u64, cause: std::io::Error },
    #[error(
        "the probes had too little undisturbed CPU time in {seconds} s; run them when the \
         machine is quieter, or raise the cgroup's CPU quota"
    )]
    Starved { seconds: u64 },
}
