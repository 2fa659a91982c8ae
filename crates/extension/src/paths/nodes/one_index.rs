//! Making the paths of one index, at a cost that does not grow with the table's other indexes.
//!
//! The planner walks `indexlist`, so the list is cut to one index. But estimates find statistics
//! through the whole list, so it is restored as soon as the first path is costed. By then the walk
//! holds its own pointer to the short list.

use std::cell::Cell;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, IndexOptInfo, IndexPath, List, PlannerInfo, RelOptInfo};

use crate::paths::overrides::Override;

thread_local! {
    static PUT_ASIDE: Cell<(*mut List, pg_sys::amcostestimate_function)> = const { Cell::new((null_mut(), None)) };
}

/// # Safety
/// `index` is one of `rel`'s, in a call of the scan hook.
pub unsafe fn create_paths(root: *mut PlannerInfo, rel: *mut RelOptInfo, index: *mut IndexOptInfo) {
    // SAFETY: the caller's promise. The thread-local outlives the call, as does each field.
    unsafe {
        let aside = ((*rel).indexlist, *estimator_of(index));
        let _aside = Override::new(PUT_ASIDE.with(Cell::as_ptr), aside);
        let _list = Override::new(
            &raw mut (*rel).indexlist,
            pg_sys::lappend(null_mut(), index.cast()),
        );
        let _estimator = Override::new(estimator_of(index), Some(estimate));
        pg_sys::create_index_paths(root, rel);
    }
}

/// Returns the `amcostestimate` field, which some releases' headers declare without a signature.
unsafe fn estimator_of(index: *mut IndexOptInfo) -> *mut pg_sys::amcostestimate_function {
    // SAFETY: the caller passes a live index.
    unsafe { (&raw mut (*index).amcostestimate).cast() }
}

#[allow(clippy::too_many_arguments)]
unsafe extern "C-unwind" fn estimate(
    root: *mut PlannerInfo,
    path: *mut IndexPath,
    loops: f64,
    startup: *mut f64,
    total: *mut f64,
    selectivity: *mut f64,
    correlation: *mut f64,
    pages: *mut f64,
) {
    let (list, estimator) = PUT_ASIDE.get();
    // SAFETY: only `create_paths` installs this, and the frame has no destructor to jump over.
    unsafe {
        let index = (*path).indexinfo;
        ((*(*index).rel).indexlist, *estimator_of(index)) = (list, estimator);
        if let Some(estimator) = estimator {
            estimator(
                root,
                path,
                loops,
                startup,
                total,
                selectivity,
                correlation,
                pages,
            );
        }
    }
}
