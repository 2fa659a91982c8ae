//! One ordered pair of inputs to a join relation.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, JoinPathExtraData, JoinType, List, PlannerInfo, RelOptInfo};

use super::{Lists, Path, Rel};
use crate::paths::overrides::Override;
use crate::server::list;

pub struct Join {
    root: *mut PlannerInfo,
    extra: *mut JoinPathExtraData,
    kind: JoinType::Type,
    pub rel: Rel,
    pub outer: Rel,
    inner: Rel,
}

/// What a pass hides of the inputs, so that the planner has nothing to make the other classes from.
#[derive(Clone, Copy)]
pub enum Hidden {
    Nothing,
    /// What nested loops take their inner side from, but for this one.
    InnerPathsBut(Option<Path>),
    /// What nested loops and merge joins take their outer side from.
    OuterPaths,
    /// That, and the inner paths from which each worker would build a hash table of its own.
    PrivateHashInputs,
}

/// What the earlier pairs left with the join relation.
pub enum Saved {
    Best(Lists),
    LeftAlone,
}

impl Join {
    /// # Safety
    /// The arguments of the hook call that the result lives in.
    pub unsafe fn new(
        root: *mut PlannerInfo,
        rels: [*mut RelOptInfo; 3],
        kind: JoinType::Type,
        extra: *mut JoinPathExtraData,
    ) -> Self {
        let [rel, outer, inner] = rels.map(Rel);
        Self {
            root,
            extra,
            kind,
            rel,
            outer,
            inner,
        }
    }

    pub fn is_full(&self) -> bool {
        self.kind == JoinType::JOIN_FULL
    }

    pub fn is_inner_made_unique(&self) -> bool {
        self.kind == JoinType::JOIN_UNIQUE_INNER
    }

    pub fn allows_nested_loop(&self) -> bool {
        use JoinType::*;
        matches!(
            self.kind,
            JOIN_INNER | JOIN_LEFT | JOIN_SEMI | JOIN_ANTI | JOIN_UNIQUE_OUTER | JOIN_UNIQUE_INNER
        )
    }

    pub fn has_merge_clauses(&self) -> bool {
        // SAFETY: the hook's argument.
        unsafe { !(*self.extra).mergeclause_list.is_null() }
    }

    pub fn has_partial_inner(&self) -> bool {
        !self.inner.lists().partial.is_null()
    }

    pub fn is_foreign(&self) -> bool {
        // SAFETY: the hook's argument.
        unsafe { !(*self.rel.0).fdwroutine.is_null() }
    }

    /// Whether the planner may keep some pairs of this query level from the hook.
    pub fn may_skip_the_hook(&self) -> bool {
        // SAFETY: the hook's argument.
        cfg!(any(feature = "pg15", feature = "pg16"))
            && unsafe { (*self.root).hasPseudoConstantQuals }
    }

    /// The paths that a nested loop can have on its inner side.
    pub fn inner_paths(&self) -> Vec<Path> {
        // SAFETY: a list of paths.
        unsafe {
            list::items((*self.inner.0).cheapest_parameterized_paths)
                .map(Path)
                .collect()
        }
    }

    pub fn make_paths(&self, hidden: Hidden) {
        let (outer, inner) = (self.outer.0, self.inner.0);
        // SAFETY: the call that the planner has just made. It accepts each of these lists empty,
        // and they are back before anything else reads them.
        unsafe {
            let empty = |field| Some(Override::<*mut List>::new(field, null_mut()));
            let mut only = null_mut();
            let _hidden = match hidden {
                Hidden::Nothing => (None, None, None),
                Hidden::InnerPathsBut(path) => {
                    only = path.map_or(only, |path| pg_sys::lappend(only, path.0.cast()));
                    (
                        Some(Override::new(
                            &raw mut (*inner).cheapest_parameterized_paths,
                            only,
                        )),
                        None,
                        None,
                    )
                }
                Hidden::OuterPaths => (empty(&raw mut (*outer).pathlist), None, None),
                Hidden::PrivateHashInputs => (
                    empty(&raw mut (*outer).pathlist),
                    empty(&raw mut (*inner).pathlist),
                    Some(Override::new(
                        &raw mut (*(*inner).cheapest_total_path).parallel_safe,
                        false,
                    )),
                ),
            };
            let JoinPathExtraData {
                sjinfo,
                restrictlist,
                ..
            } = *self.extra;
            pg_sys::add_paths_to_joinrel(
                self.root,
                self.rel.0,
                outer,
                inner,
                self.kind,
                sjinfo,
                restrictlist,
            );
            pg_sys::list_free(only);
        }
    }

    /// The state lives in the relation, so that it dies with it when GEQO starts its next tour.
    /// `subplan_params` means something only for a subquery. Here it is NIL, two lists of paths,
    /// or one cell to say that the relation is left alone.
    pub fn saved(&self) -> Saved {
        // SAFETY: only `save` sets the field of a join relation.
        let mut cells = unsafe { list::items::<List>((*self.rel.0).subplan_params) };
        match (cells.next(), cells.next()) {
            (Some(complete), Some(partial)) => Saved::Best(Lists { complete, partial }),
            (Some(_), None) => Saved::LeftAlone,
            _ => Saved::Best(Lists::EMPTY),
        }
    }

    pub fn save(&self, saved: Saved) {
        let cells: &[*mut List] = match saved {
            Saved::Best(lists) => &[lists.complete, lists.partial],
            Saved::LeftAlone => &[null_mut()],
        };
        // SAFETY: as above.
        unsafe {
            let field = &raw mut (*self.rel.0).subplan_params;
            pg_sys::list_free(field.replace(null_mut()));
            *field = cells
                .iter()
                .fold(null_mut(), |list, cell| pg_sys::lappend(list, cell.cast()));
        }
    }
}
