//! Keeps a replay's memory far from the point where the kernel would kill something.
//!
//! The timer cancels a run whose processes are over the limit together. One allocation can be larger
//! than that and cannot be cancelled, so the kernel also refuses each process twice the limit.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::CStr;
use std::io::Write;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::settings;

const SHARES_OF_THE_HEADROOM: u64 = 20;
/// A process needs about this much for its caches and a few sorts.
const LEAST_LIMIT_BYTES: u64 = 64 << 20;

static OWN_RLIMIT: OnceLock<Rlimit> = OnceLock::new();
/// What the process had mapped as the run began, besides its own data.
static MAPPED_BYTES: AtomicU64 = AtomicU64::new(0);

/// Rust aborts when an allocation fails, which would restart the cluster. So our own limit yields.
struct Yielding;

#[global_allocator]
static ALLOCATOR: Yielding = Yielding;

// SAFETY: it is the system's allocator, asked twice at most.
unsafe impl GlobalAlloc for Yielding {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unrestricted(|| unsafe { System.alloc(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise, and a failure leaves the block as it was.
        unrestricted(|| unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

fn unrestricted(allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let block = allocate();
    if !block.is_null() {
        return block;
    }
    lift();
    allocate()
}

pub fn limit_bytes() -> u64 {
    let share = || {
        Some(cvmtune_memory::memory_headroom_bytes(Path::new("/")).ok()? / SHARES_OF_THE_HEADROOM)
    };
    (settings::replay::memory_limit_bytes().or_else(share))
        .map_or(LEAST_LIMIT_BYTES, |it| it.max(LEAST_LIMIT_BYTES))
}

/// It neither panics nor raises an error.
pub fn restrict(limit_bytes: u64) {
    let own = *OWN_RLIMIT.get_or_init(|| getrlimit(Resource::Data));
    if let Some([size_bytes, .., data_bytes]) = statm(rustix::process::getpid().as_raw_pid()) {
        MAPPED_BYTES.store(size_bytes.saturating_sub(data_bytes), Relaxed);
        let most = data_bytes.saturating_add(limit_bytes.saturating_mul(2));
        let current = Some(own.current.map_or(most, |own| own.min(most)));
        _ = setrlimit(Resource::Data, Rlimit { current, ..own });
    }
}

pub fn lift() {
    OWN_RLIMIT
        .get()
        .inspect(|&&own| _ = setrlimit(Resource::Data, own));
}

/// Returns freed memory to the kernel, or the next run would start over the limit.
pub fn give_back() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}

/// What a run's processes hold together. A signal handler may call this, once [`restrict`] has run.
pub fn used_bytes(pids: impl Iterator<Item = i32>) -> u64 {
    let (mut processes, mut private, mut mapped) = (0, 0_u64, 0);
    for [size, resident, shared, .., data] in pids.filter_map(statm) {
        processes += 1;
        private = private.saturating_add(resident.saturating_sub(shared));
        mapped = size.saturating_sub(data).max(mapped);
    }
    // Parallel workers keep their hash tables in new shared segments. A lone process maps only libraries.
    let segments = mapped.saturating_sub(MAPPED_BYTES.load(Relaxed));
    private.saturating_add(if processes > 1 { segments } else { 0 })
}

/// The first fields of `/proc/PID/statm`, in bytes. It allocates nothing, and leaves `errno` alone.
fn statm(pid: i32) -> Option<[u64; 6]> {
    let (mut path, mut text) = ([0; 32], [0; 160]);
    write!(&mut path[..], "/proc/{pid}/statm").ok()?;
    let path = CStr::from_bytes_until_nul(&path).ok()?;
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let length = rustix::io::read(&file, &mut text).ok()?;
    let mut words = str::from_utf8(text.get(..length)?).ok()?.split(' ');
    let mut fields = [0; 6];
    for field in &mut fields {
        *field =
            (words.next()?.parse::<u64>().ok()?).saturating_mul(rustix::param::page_size() as u64);
    }
    Some(fields)
}
