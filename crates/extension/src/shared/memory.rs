//! Arrays in shared memory, and the locks on them.

#![allow(unsafe_code)]

use std::ffi::CStr;

use cvmtune_model::statement::Memory;
use pgrx::pg_sys::{self, LWLock, LWLockMode};

/// Holds a lock until it is dropped.
pub struct Locked(*mut LWLock);

impl Locked {
    /// # Safety
    /// `lock` is in shared memory. Nothing may raise an error under it, which would release it.
    pub unsafe fn new(lock: *mut LWLock, mode: LWLockMode::Type) -> Self {
        // SAFETY: the caller's promise.
        unsafe { pg_sys::LWLockAcquire(lock, mode) };
        Self(lock)
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        // SAFETY: we hold the lock.
        unsafe { pg_sys::LWLockRelease(self.0) }
    }
}

/// Only the postmaster may use it, from `shmem_startup_hook`.
pub struct SharedMemory;

impl Memory for SharedMemory {
    fn array<T>(&mut self, name: &CStr, count: usize, value: impl Fn() -> T) -> &'static mut [T] {
        // SAFETY: the server returns aligned memory of this size that stays mapped, or raises an error.
        unsafe {
            let first = pg_sys::ShmemInitStruct(name.as_ptr(), count * size_of::<T>(), &mut false)
                .cast::<T>();
            (0..count).for_each(|at| first.add(at).write(value()));
            std::slice::from_raw_parts_mut(first, count)
        }
    }
}
