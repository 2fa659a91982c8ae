//! Arrays in shared memory, and the locks on them.

#![allow(unsafe_code)]

use std::ffi::CStr;

use pgrx::pg_sys::{self, LWLock};

/// Holds a lock exclusively until it is dropped.
pub struct Locked(*mut LWLock);

impl Locked {
    /// # Safety
    /// `lock` is in shared memory. Nothing may raise an error under it, which would release it.
    pub unsafe fn new(lock: *mut LWLock) -> Self {
        // SAFETY: the caller's promise.
        unsafe { pg_sys::LWLockAcquire(lock, pg_sys::LWLockMode::LW_EXCLUSIVE) };
        Self(lock)
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        // SAFETY: we hold the lock.
        unsafe { pg_sys::LWLockRelease(self.0) }
    }
}

/// Makes an array that is not written to, so its pages take no memory until they are used.
pub fn allocated<T>(name: &CStr, count: usize) -> *mut T {
    // SAFETY: the server returns aligned memory of this size, or raises an error.
    unsafe { pg_sys::ShmemInitStruct(name.as_ptr(), count * size_of::<T>(), &mut false).cast() }
}

pub fn filled<T>(name: &CStr, count: usize, value: impl Fn() -> T) -> *mut T {
    let first = allocated::<T>(name, count);
    // SAFETY: the array has this many elements.
    (0..count).for_each(|at| unsafe { first.add(at).write(value()) });
    first
}
