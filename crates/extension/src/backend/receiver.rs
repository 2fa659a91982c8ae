//! Wraps the client's `DestReceiver`, to measure how long a slow client delayed a run, and to tell
//! the receiver's errors from the plan's.

#![allow(unsafe_code)]

use std::ffi::c_int;

use pgrx::pg_sys::{CommandDest, DestReceiver, TupleDesc, TupleTableSlot};
use rustix::time::ClockId;

use crate::server::stopwatch::now_ms;

#[repr(C)]
pub struct Timed {
    base: DestReceiver,
    inner: *mut DestReceiver,
    /// The time spent sending, by the coarse clock, which is cheap enough to read for each row.
    pub sending_ms: f64,
    /// It stays set if the receiver raises an error, as for a character that the client lacks.
    pub is_sending: bool,
}

impl Timed {
    /// Wraps `inner`, or returns `None` if it fills no client, function's result or new table.
    ///
    /// # Safety
    /// `inner` must outlive the result.
    pub unsafe fn around(inner: *mut DestReceiver) -> Option<Self> {
        // SAFETY: the caller's promise.
        let mydest = unsafe { inner.as_ref() }?.mydest;
        let base = DestReceiver {
            receiveSlot: Some(receive),
            rStartup: Some(start),
            rShutdown: Some(stop),
            rDestroy: None,
            mydest,
        };
        matches!(
            mydest,
            CommandDest::DestRemote
                | CommandDest::DestRemoteExecute
                | CommandDest::DestCopyOut
                | CommandDest::DestTuplestore
                | CommandDest::DestIntoRel
                | CommandDest::DestTransientRel
        )
        .then_some(Self {
            base,
            inner,
            sending_ms: 0.0,
            is_sending: false,
        })
    }
}

unsafe extern "C-unwind" fn receive(slot: *mut TupleTableSlot, base: *mut DestReceiver) -> bool {
    let (timed, before) = (base.cast::<Timed>(), now_ms(ClockId::MonotonicCoarse));
    // SAFETY: `base` is the first field of a `Timed`, and an error jumps over no destructor.
    unsafe {
        let inner = (*timed).inner;
        (*timed).is_sending = true;
        let goes_on = (*inner)
            .receiveSlot
            .is_some_and(|receive| receive(slot, inner));
        (*timed).sending_ms += now_ms(ClockId::MonotonicCoarse) - before;
        (*timed).is_sending = false;
        goes_on
    }
}

unsafe extern "C-unwind" fn start(base: *mut DestReceiver, operation: c_int, columns: TupleDesc) {
    // SAFETY: as above.
    unsafe {
        let timed = base.cast::<Timed>();
        if let Some(start) = (*(*timed).inner).rStartup {
            (*timed).is_sending = true;
            start((*timed).inner, operation, columns);
            (*timed).is_sending = false;
        }
    }
}

unsafe extern "C-unwind" fn stop(base: *mut DestReceiver) {
    // SAFETY: as above.
    unsafe {
        let inner = (*base.cast::<Timed>()).inner;
        if let Some(stop) = (*inner).rShutdown {
            stop(inner);
        }
    }
}
