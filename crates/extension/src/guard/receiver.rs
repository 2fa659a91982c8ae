//! Stands between the executor and the client, to learn how long a slow reader held a run up.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::time::Duration;

use pgrx::pg_sys::{CommandDest, DestReceiver, TupleDesc, TupleTableSlot};
use rustix::time::{ClockId, clock_gettime};

const CLOCKS: [ClockId; 2] = [ClockId::Monotonic, ClockId::ThreadCPUTime];

#[repr(C)]
pub struct Timed {
    face: DestReceiver,
    inner: *mut DestReceiver,
    /// By the coarse clock, which is cheap enough to read for every row.
    sending: Duration,
    /// The time, and this process's CPU time, at the start.
    began: [Duration; 2],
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
            sending: Duration::ZERO,
            began: CLOCKS.map(now),
        })
    }

    /// Sending counts as a wait only as far as the process was off its CPU.
    pub fn stalled(&self) -> Duration {
        let [wall, cpu] = [0, 1].map(|at| now(CLOCKS[at]).saturating_sub(self.began[at]));
        self.sending.min(wall.saturating_sub(cpu))
    }
}

fn now(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

unsafe extern "C-unwind" fn receive(slot: *mut TupleTableSlot, face: *mut DestReceiver) -> bool {
    let (timed, before) = (face.cast::<Timed>(), now(ClockId::MonotonicCoarse));
    // SAFETY: the face is the first field of a `Timed`, and an error jumps over no destructor.
    unsafe {
        let inner = (*timed).inner;
        let goes_on = (*inner)
            .receiveSlot
            .is_some_and(|receive| receive(slot, inner));
        let took = now(ClockId::MonotonicCoarse).saturating_sub(before);
        (*timed).sending = (*timed).sending.saturating_add(took);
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
