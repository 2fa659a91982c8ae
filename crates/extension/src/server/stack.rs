//! Keeps our frames from using up the stack that a recursion needs.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pgrx::pg_sys;

/// Our frames stay within the first so many parts of `max_stack_depth`.
const PARTS: usize = 16;

static BASE: AtomicUsize = AtomicUsize::new(0);

/// Call it as the library is loaded. A forked process has its parent's addresses.
pub fn note_base() {
    BASE.store(here(), Relaxed);
}

/// Whether a hook should pass the call on without a frame of its own. It neither panics nor raises.
pub fn is_deep() -> bool {
    // SAFETY: a plain global, in kB.
    let most_bytes = unsafe { pg_sys::max_stack_depth } as usize * 1024;
    BASE.load(Relaxed).saturating_sub(here()) > most_bytes / PARTS
}

/// A caller that took the address of a local itself could make no tail call.
#[inline(never)]
fn here() -> usize {
    let local = 0_u8;
    std::hint::black_box(&raw const local).addr()
}
