//! The planner's globals that a pass changes. Each change is undone by a destructor.

#![allow(unsafe_code)]

use cvmtune_model::{Disabled, Feature};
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
    _earlier: (Switched, Featured, Override<f64>),
}

/// The settings behind each [`Feature`] that planning reads.
#[derive(Clone, Copy)]
pub struct Features {
    methods: [bool; Feature::ALL.len()],
    workers: i32,
    /// Of joins, and of `FROM` lists.
    collapse_limits: [i32; 2],
}

/// Restores the earlier features when dropped.
pub struct Featured(Features);

fn method_switch(feature: Feature) -> Option<*mut bool> {
    Some(match feature {
        Feature::Nestloop => &raw mut pg_sys::enable_nestloop,
        Feature::Hashjoin => &raw mut pg_sys::enable_hashjoin,
        Feature::Mergejoin => &raw mut pg_sys::enable_mergejoin,
        Feature::Seqscan => &raw mut pg_sys::enable_seqscan,
        Feature::Indexscan => &raw mut pg_sys::enable_indexscan,
        Feature::Bitmapscan => &raw mut pg_sys::enable_bitmapscan,
        Feature::Sort => &raw mut pg_sys::enable_sort,
        Feature::Hashagg => &raw mut pg_sys::enable_hashagg,
        Feature::Material => &raw mut pg_sys::enable_material,
        Feature::Memoize => &raw mut pg_sys::enable_memoize,
        _ => return None,
    })
}

impl Features {
    pub fn now() -> Self {
        // SAFETY: plain globals, and a server process has one thread.
        unsafe {
            Self {
                methods: Feature::ALL.map(|it| method_switch(it).is_some_and(|switch| *switch)),
                workers: pg_sys::max_parallel_workers_per_gather,
                collapse_limits: [pg_sys::join_collapse_limit, pg_sys::from_collapse_limit],
            }
        }
    }

    pub fn disable(disabled: Disabled) -> Featured {
        // A limit of 1 asks for the order in which the statement is written.
        let raise = |limit: i32| match limit {
            1 => 1,
            _ => limit.max(Feature::RAISED_COLLAPSE_LIMIT),
        };
        let none = Self {
            methods: [false; Feature::ALL.len()],
            workers: 0,
            collapse_limits: Self::now().collapse_limits.map(raise),
        };
        none.apply_to(disabled)
    }

    /// Gives the chosen features the settings that they have here.
    pub fn apply_to(self, chosen: Disabled) -> Featured {
        let earlier = Featured(Self::now());
        self.write(chosen.iter());
        earlier
    }

    fn write(self, features: impl IntoIterator<Item = Feature>) {
        for feature in features {
            // SAFETY: as above.
            unsafe {
                match method_switch(feature) {
                    Some(switch) => *switch = self.methods[feature as usize],
                    None if feature == Feature::Workers => {
                        pg_sys::max_parallel_workers_per_gather = self.workers;
                    }
                    None if feature == Feature::CollapseLimits => {
                        [pg_sys::join_collapse_limit, pg_sys::from_collapse_limit] =
                            self.collapse_limits;
                    }
                    None => {}
                }
            }
        }
    }
}

impl Drop for Featured {
    fn drop(&mut self) {
        self.0.write(Feature::ALL);
    }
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
        let setup_cost = &raw mut pg_sys::parallel_setup_cost;
        // SAFETY: a plain global, and a server process has one thread.
        let setup_cost = unsafe { Override::new(setup_cost, *setup_cost) };
        Self {
            _earlier: (
                Switched(Switches::now()),
                Featured(Features::now()),
                setup_cost,
            ),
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

/// PostgreSQL's default for `parallel_setup_cost`.
const STOCK_SETUP_COST: f64 = 1000.0;

/// Raises `parallel_setup_cost` until the result is dropped, unless someone has chosen a value.
pub fn raise_setup_cost(cost: f64) -> Option<Override<f64>> {
    // SAFETY: a plain global, and a server process has one thread.
    unsafe {
        (pg_sys::parallel_setup_cost == STOCK_SETUP_COST && cost > STOCK_SETUP_COST)
            .then(|| Override::new(&raw mut pg_sys::parallel_setup_cost, cost))
    }
}

/// Undoes [`raise_setup_cost`] until the result is dropped.
pub fn lower_setup_cost(raised: f64) -> Option<Override<f64>> {
    // SAFETY: as above.
    unsafe {
        (pg_sys::parallel_setup_cost == raised && raised > STOCK_SETUP_COST)
            .then(|| Override::new(&raw mut pg_sys::parallel_setup_cost, STOCK_SETUP_COST))
    }
}
