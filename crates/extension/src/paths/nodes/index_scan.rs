//! What the cost model needs to know of a path through an index or a bitmap.

use cvmtune_model::cost::IndexScan;
use pgrx::pg_sys::{self, IndexOptInfo, NodeTag};

use super::Path;
use crate::server::{self, list};

impl Path<'_> {
    /// Returns `None` unless this is an index scan, an index-only scan or a bitmap heap scan.
    pub fn index_scan(self) -> Option<IndexScan> {
        // SAFETY: a live path, whose tag names its struct, and whose pointers the planner has set.
        unsafe {
            let path = &*self.raw();
            let steps = match path.type_ {
                NodeTag::T_IndexPath => self.raw(),
                NodeTag::T_BitmapHeapPath => {
                    (*self.raw().cast::<pg_sys::BitmapHeapPath>()).bitmapqual
                }
                _ => return None,
            };
            let (mut cost, mut selectivity) = (0.0, 0.0);
            pg_sys::cost_bitmap_tree_node(steps, &mut cost, &mut selectivity);
            let index = first_index(steps)?;
            let skipped_share = match path.pathtype {
                NodeTag::T_IndexOnlyScan => (*path.parent).allvisfrac,
                _ => 0.0,
            };
            // An expression has no column number.
            let column = index
                .indexkeys
                .as_ref()
                .copied()
                .filter(|&number| number > 0);
            let correlation = column.and_then(|column| server::correlation(index.indexoid, column));
            Some(IndexScan {
                index_pages: index.pages.into(),
                selectivity,
                heap_share: 1.0 - skipped_share,
                correlation: correlation.unwrap_or(0.0),
                is_rescanned: self.is_parameterized(),
            })
        }
    }
}

/// # Safety
/// `steps` is an index path, or a tree of them under BitmapAnd and BitmapOr, and outlives `'a`.
unsafe fn first_index<'a>(mut steps: *mut pg_sys::Path) -> Option<&'a IndexOptInfo> {
    // SAFETY: the caller's promise, and each node's tag names its struct.
    unsafe {
        loop {
            let below = match (*steps).type_ {
                NodeTag::T_IndexPath => {
                    return (*steps.cast::<pg_sys::IndexPath>()).indexinfo.as_ref();
                }
                NodeTag::T_BitmapAndPath => (*steps.cast::<pg_sys::BitmapAndPath>()).bitmapquals,
                NodeTag::T_BitmapOrPath => (*steps.cast::<pg_sys::BitmapOrPath>()).bitmapquals,
                _ => return None,
            };
            steps = list::items(below).next()?;
        }
    }
}
