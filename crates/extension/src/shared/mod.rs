//! Places what the cluster's processes share in PostgreSQL's shared memory.

#![allow(unsafe_code)]

mod epoch;
mod memory;
mod pace;
pub mod tally;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use cvmtune_segment::Mirror;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::{pg_guard, pg_sys};

use self::epoch::Epoch;
pub use self::memory::{Locked, SharedMemory};
use self::pace::Pace;
use self::tally::Tally;

pub struct Shared {
    pub mirror: Mirror,
    pub tally: Tally,
    pub epoch: Epoch,
    pub pace: Pace,
}

type Hook = Option<unsafe extern "C-unwind" fn()>;

static PREVIOUS_REQUEST_HOOK: OnceLock<Hook> = OnceLock::new();
static PREVIOUS_STARTUP_HOOK: OnceLock<Hook> = OnceLock::new();
/// The postmaster sets this at its start and after each crash, and its children inherit it.
static SHARED: AtomicPtr<Shared> = AtomicPtr::new(std::ptr::null_mut());
static RESERVE_MORE: OnceLock<fn()> = OnceLock::new();
static ATTACH_MORE: OnceLock<fn()> = OnceLock::new();

/// Installs the shared memory hooks, which also call the two arguments. It needs preloading.
pub fn request(reserve_more: fn(), attach_more: fn()) {
    RESERVE_MORE.get_or_init(|| reserve_more);
    ATTACH_MORE.get_or_init(|| attach_more);
    // SAFETY: the postmaster has one thread, and calls these hooks only after preloading.
    unsafe {
        PREVIOUS_REQUEST_HOOK.get_or_init(|| pg_sys::shmem_request_hook);
        PREVIOUS_STARTUP_HOOK.get_or_init(|| pg_sys::shmem_startup_hook);
        pg_sys::shmem_request_hook = Some(reserve);
        pg_sys::shmem_startup_hook = Some(attach);
    }
}

/// Returns the shared state, or `None` without preloading.
pub fn get() -> Option<&'static Shared> {
    // SAFETY: null, or initialised by `attach` in memory that stays mapped for as long as a
    // backend or worker lives. It is all atomics, so other processes may write to it.
    unsafe { SHARED.load(Ordering::Relaxed).as_ref() }
}

#[pg_guard]
extern "C-unwind" fn reserve() {
    call(&PREVIOUS_REQUEST_HOOK);
    RESERVE_MORE.get().inspect(|reserve| reserve());
    // SAFETY: this is the hook from which the server allows the call.
    unsafe { pg_sys::RequestAddinShmemSpace(size_of::<Shared>()) }
}

#[pg_guard]
extern "C-unwind" fn attach() {
    call(&PREVIOUS_STARTUP_HOOK);
    let mut found = false;
    // SAFETY: the server returns cache-line aligned memory of this size, or raises an error. On
    // Linux this hook runs before any other process is attached, so it needs no lock.
    unsafe {
        let name = c"cvmtune".as_ptr();
        let shared =
            pg_sys::ShmemInitStruct(name, size_of::<Shared>(), &mut found).cast::<Shared>();
        if !found {
            shared.write(Shared {
                mirror: Mirror::new(),
                tally: Tally::new(),
                epoch: Epoch::new(),
                pace: Pace::default(),
            });
        }
        SHARED.store(shared, Ordering::Relaxed);
    }
    ATTACH_MORE.get().inspect(|attach| attach());
}

fn call(previous: &OnceLock<Hook>) {
    if let Some(&Some(hook)) = previous.get() {
        // SAFETY: another library's hook, called when the server would have called it. The
        // boundary keeps its errors from jumping over Rust frames.
        unsafe { pg_guard_ffi_boundary(|| hook()) }
    }
}
