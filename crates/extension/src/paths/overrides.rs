//! The planner's globals that a pass changes. Each change is undone by a destructor.

#![allow(unsafe_code)]

use cvmtune_model::JoinMethod;
use pgrx::pg_sys;

#[derive(Clone, Copy)]
pub struct Switches {
    pub nestloop: bool,
    pub mergejoin: bool,
    pub hashjoin: bool,
    pub material: bool,
    pub memoize: bool,
    /// A pass unsets this hook, as another extension expects one call a pair, with nothing hidden.
    pub join_hook: pg_sys::set_join_pathlist_hook_type,
}

/// Restores the earlier switches when dropped.
pub struct Switched(Switches);

/// Restores the switches when dropped. It must outlive any rollback of a function's SET clause,
/// which restores the value that the function found, and that may be a pass's.
pub struct KeepSwitches {
    _earlier: Switched,
}

impl Switches {
    pub fn now() -> Self {
        // SAFETY: plain globals, and a server process has one thread.
        unsafe {
            Self {
                nestloop: pg_sys::enable_nestloop,
                mergejoin: pg_sys::enable_mergejoin,
                hashjoin: pg_sys::enable_hashjoin,
                material: pg_sys::enable_material,
                memoize: pg_sys::enable_memoize,
                join_hook: pg_sys::set_join_pathlist_hook,
            }
        }
    }

    pub fn allows(mut self, method: JoinMethod) -> bool {
        *self.switch(method)
    }

    pub fn with(mut self, method: JoinMethod, is_allowed: bool) -> Self {
        *self.switch(method) = is_allowed;
        self
    }

    fn switch(&mut self, method: JoinMethod) -> &mut bool {
        match method {
            JoinMethod::Nestloop => &mut self.nestloop,
            JoinMethod::Hashjoin => &mut self.hashjoin,
            JoinMethod::Mergejoin => &mut self.mergejoin,
        }
    }

    pub fn apply(self) -> Switched {
        let earlier = Switched(Self::now());
        self.write();
        earlier
    }

    fn write(self) {
        // SAFETY: as above.
        unsafe {
            pg_sys::enable_nestloop = self.nestloop;
            pg_sys::enable_mergejoin = self.mergejoin;
            pg_sys::enable_hashjoin = self.hashjoin;
            pg_sys::enable_material = self.material;
            pg_sys::enable_memoize = self.memoize;
            pg_sys::set_join_pathlist_hook = self.join_hook;
        }
    }
}

impl Drop for Switched {
    fn drop(&mut self) {
        self.0.write();
    }
}

impl KeepSwitches {
    pub fn new() -> Self {
        Self {
            _earlier: Switched(Switches::now()),
        }
    }
}

/// Whether any `enable_*` setting that works through `disable_cost` before PostgreSQL 18 is off.
pub fn is_any_method_disabled() -> bool {
    // SAFETY: as above.
    unsafe {
        !(pg_sys::enable_seqscan
            && pg_sys::enable_indexscan
            && pg_sys::enable_bitmapscan
            && pg_sys::enable_tidscan
            && pg_sys::enable_sort
            && pg_sys::enable_hashagg
            && pg_sys::enable_gathermerge
            && pg_sys::enable_nestloop
            && pg_sys::enable_mergejoin
            && pg_sys::enable_hashjoin)
    }
}

/// Gives a field of a planner's struct another value, until this is dropped.
pub struct Override<T: Copy> {
    field: *mut T,
    earlier: T,
}

impl<T: Copy> Override<T> {
    /// # Safety
    /// `field` must outlive the result.
    pub unsafe fn new(field: *mut T, value: T) -> Self {
        // SAFETY: the caller's promise.
        let earlier = unsafe { field.replace(value) };
        Self { field, earlier }
    }
}

impl<T: Copy> Drop for Override<T> {
    fn drop(&mut self) {
        // SAFETY: the promise made to `new`.
        unsafe { self.field.write(self.earlier) }
    }
}
