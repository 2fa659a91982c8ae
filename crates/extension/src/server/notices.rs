//! Keeping notices from the client.
//!
//! `client_min_messages` would not do: INFO ignores it, and a user's function can see and set it.
//! So the server's table of functions for talking to the client is replaced for a while.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr::null;

/// The protocol's NoticeResponse, which carries every message below ERROR.
const NOTICE: c_char = b'N' as c_char;

type PutMessage = unsafe extern "C-unwind" fn(c_char, *const c_char, usize) -> c_int;

/// `PQcommMethods` of `libpq/libpq.h`, which pgrx does not bind. It is the same from 15 to 18.
#[repr(C)]
#[derive(Clone, Copy)]
struct Methods {
    before: [*const c_void; 4],
    put_message: PutMessage,
    after: *const c_void,
}

unsafe extern "C" {
    static mut PqCommMethods: *const Methods;
}

thread_local! {
    /// The server's own table, while it is replaced.
    static ORIGINAL: Cell<*const Methods> = const { Cell::new(null()) };
    static REPLACEMENT: Cell<Methods> = const {
        Cell::new(Methods { before: [null(); 4], put_message, after: null() })
    };
}

/// Until this is dropped, the client is sent no notice. Errors and the server's log are unchanged.
pub struct MutedNotices(());

impl MutedNotices {
    /// Mutes notices, or returns `None` if they are muted already.
    pub fn new() -> Option<Self> {
        // SAFETY: the global always points to a static table, and a server process has one thread,
        // whose thread-locals last as long as it does.
        ORIGINAL.get().is_null().then(|| unsafe {
            ORIGINAL.set(PqCommMethods);
            REPLACEMENT.set(Methods {
                put_message,
                ..*PqCommMethods
            });
            PqCommMethods = REPLACEMENT.with(Cell::as_ptr);
            Self(())
        })
    }
}

impl Drop for MutedNotices {
    fn drop(&mut self) {
        // SAFETY: the table that `new` found there.
        unsafe { PqCommMethods = ORIGINAL.replace(null()) }
    }
}

unsafe extern "C-unwind" fn put_message(kind: c_char, body: *const c_char, length: usize) -> c_int {
    if kind == NOTICE {
        return 0;
    }
    // SAFETY: this is installed only while `ORIGINAL` is set, and has no destructor to jump over.
    unsafe { ((*ORIGINAL.get()).put_message)(kind, body, length) }
}
