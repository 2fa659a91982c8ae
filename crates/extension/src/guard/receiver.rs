//! Stands between the executor and the client, to learn how long a slow reader held a run up.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::time::Duration;

use pgrx::pg_sys::{CommandDest, DestReceiver, TupleDesc, TupleTableSlot};
use rustix::time::{ClockId, clock_gettime};

/// Longer than a tick of the coarse clock, which is cheap enough to read for every row.
const LEAST_STALL: Duration = Duration::from_millis(11);

#[repr(C)]
pub struct Timed {
    face: DestReceiver,
    inner: *mut DestReceiver,
    pub stalled: Duration,
}

impl Timed {
    /// None for a receiver that does not write to the client.
    ///
    /// # Safety
    /// `inner` must outlive the result.
    pub unsafe fn around(inner: *mut DestReceiver) -> Option<Self> {
        // SAFETY: the caller's promise.
        let mydest = unsafe { inner.as_ref() }?.mydest;
        let face = DestReceiver {
            receiveSlot: Some(receive),
            rStartup: Some(start),
            rShutdown: Some(stop),
            rDestroy: None,
            mydest,
        };
        matches!(
            mydest,
            CommandDest::DestRemote | CommandDest::DestRemoteExecute | CommandDest::DestCopyOut
        )
        .then_some(Self {
            face,
            inner,
            stalled: Duration::ZERO,
        })
    }
}

fn coarse_now() -> Duration {
    clock_gettime(ClockId::MonotonicCoarse)
        .try_into()
        .unwrap_or_default()
}

unsafe extern "C-unwind" fn receive(slot: *mut TupleTableSlot, face: *mut DestReceiver) -> bool {
    let (timed, before) = (face.cast::<Timed>(), coarse_now());
    // SAFETY: the face is the first field of a `Timed`, and an error jumps over no destructor.
    unsafe {
        let inner = (*timed).inner;
        let goes_on = (*inner)
            .receiveSlot
            .is_some_and(|receive| receive(slot, inner));
        let took = coarse_now().saturating_sub(before);
        if took >= LEAST_STALL {
            (*timed).stalled = (*timed).stalled.saturating_add(took);
        }
        goes_on
    }
}

unsafe extern "C-unwind" fn start(face: *mut DestReceiver, operation: c_int, columns: TupleDesc) {
    // SAFETY: as above.
    unsafe {
        let inner = (*face.cast::<Timed>()).inner;
        if let Some(start) = (*inner).rStartup {
            start(inner, operation, columns);
        }
    }
}

unsafe extern "C-unwind" fn stop(face: *mut DestReceiver) {
    // SAFETY: as above.
    unsafe {
        let inner = (*face.cast::<Timed>()).inner;
        if let Some(stop) = (*inner).rShutdown {
            stop(inner);
        }
    }
}
