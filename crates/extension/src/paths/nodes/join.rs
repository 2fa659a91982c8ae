//! One ordered pair of inputs to a join relation.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, JoinPathExtraData, JoinType, List, PlannerInfo, RelOptInfo};

use super::rel::{Rel, paths_in};
use super::{Address, Candidate, Level, Lists, Path};
use crate::paths::overrides::Override;
use crate::server::list;

pub struct Join<'hook> {
    root: *mut PlannerInfo,
    extra: *mut JoinPathExtraData,
    kind: JoinType::Type,
    pub rel: Rel<'hook>,
    outer: *mut RelOptInfo,
    inner: *mut RelOptInfo,
}

/// The input paths that a pass hides, so that the planner cannot make paths of other classes.
#[derive(Clone, Copy)]
pub enum Hidden<'a> {
    Nothing,
    /// Hides the paths that a nested loop can have on its inner side, except this one.
    InnerPathsBut(Option<Path<'a>>),
    /// Hides the paths that a nested loop or a merge join can have on its outer side.
    OuterPaths,
    /// Hides the outer paths, and the inner paths from which each worker builds its own table.
    PrivateHashInputs,
}

impl<'hook> Join<'hook> {
    /// # Safety
    /// These must be the arguments of a hook call that outlives the result.
    pub unsafe fn new(
        root: *mut PlannerInfo,
        [rel, outer, inner]: [*mut RelOptInfo; 3],
        kind: JoinType::Type,
        extra: *mut JoinPathExtraData,
    ) -> Self {
        Self {
            root,
            extra,
            kind,
            // SAFETY: the caller's promise.
            rel: unsafe { Rel::new(rel) },
            outer,
            inner,
        }
    }

    pub fn level(&self) -> Level<'hook> {
        // SAFETY: the hook's argument.
        unsafe { Level::new(self.root) }
    }

    pub fn outer_address(&self) -> Address {
        Address(self.outer.addr())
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
        // SAFETY: the hook's argument.
        unsafe { !(*self.inner).partial_pathlist.is_null() }
    }

    pub fn is_foreign(&self) -> bool {
        // SAFETY: the hook's argument.
        unsafe { !(*self.rel.raw).fdwroutine.is_null() }
    }

    /// Whether the planner may skip the hook for some pairs of this query level.
    pub fn may_skip_the_hook(&self) -> bool {
        // SAFETY: the hook's argument.
        cfg!(any(feature = "pg15", feature = "pg16"))
            && unsafe { (*self.root).hasPseudoConstantQuals }
    }

    /// The paths that a nested loop can have on its inner side.
    pub fn inner_paths(&self) -> Vec<Path<'hook>> {
        // SAFETY: the planner has finished the inner relation, so it frees none of its paths.
        unsafe {
            list::items((*self.inner).cheapest_parameterized_paths)
                .map(|path| Path::new(path))
                .collect()
        }
    }

    /// Makes the pair's paths. Returns those that the relation's paths do not beat, and the
    /// surviving shadows of the relation's paths. The relation itself is left unchanged.
    pub fn make_paths(&mut self, hidden: Hidden) -> Vec<Candidate<'hook>> {
        let Self {
            root,
            extra,
            kind,
            outer,
            inner,
            ..
        } = *self;
        let (rel, rivals) = (self.rel.raw, self.rel.shadows());
        // SAFETY: the call that the planner has just made. It accepts each of these lists empty,
        // and they are back before anything else reads them.
        self.rel.collect(rivals, || unsafe {
            let empty = |field| Some(Override::<*mut List>::new(field, null_mut()));
            let mut only = null_mut();
            let _hidden = match hidden {
                Hidden::Nothing => (None, None, None),
                Hidden::InnerPathsBut(path) => {
                    only = path.map_or(only, |path| pg_sys::lappend(only, path.raw().cast()));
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
            } = *extra;
            pg_sys::add_paths_to_joinrel(root, rel, outer, inner, kind, sjinfo, restrictlist);
            pg_sys::list_free(only);
        })
    }

    /// The best paths as the earlier pairs left them.
    pub fn saved(&self) -> impl Iterator<Item = Path<'_>> + Clone {
        // SAFETY: only the relation's state holds them, and changing that takes `&mut self`.
        unsafe { paths_in(self.saved_lists()) }
    }

    pub fn take_saved(&mut self) -> Lists<'hook> {
        let lists = self.saved_lists();
        self.set_state(&[]);
        // SAFETY: the state was their only owner, and has just let go of them.
        unsafe { Lists::from_raw(lists) }
    }

    /// Saves copies of the relation's paths for the next pair.
    pub fn save(&mut self) {
        self.set_state(&self.rel.copies_of_joins().into_raw());
    }

    pub fn is_left_alone(&self) -> bool {
        self.state().count() == 1
    }

    pub fn leave_alone(&mut self) {
        self.set_state(&[null_mut()]);
    }

    fn saved_lists(&self) -> [*mut List; 2] {
        let mut cells = self.state();
        [cells.next(), cells.next()].map(|cell| cell.unwrap_or(null_mut()))
    }

    /// The state lives in the relation, so that it dies with it when GEQO starts its next tour.
    /// `subplan_params` means something only for a subquery. Here it is NIL, two lists of paths,
    /// or one empty cell to say that the relation is left alone.
    fn state(&self) -> impl Iterator<Item = *mut List> {
        // SAFETY: only `set_state` sets the field of a join relation.
        unsafe { list::items((*self.rel.raw).subplan_params) }
    }

    fn set_state(&mut self, cells: &[*mut List]) {
        // SAFETY: only the field points to the list that is freed.
        unsafe {
            let field = &raw mut (*self.rel.raw).subplan_params;
            pg_sys::list_free(field.replace(null_mut()));
            *field = cells
                .iter()
                .fold(null_mut(), |list, cell| pg_sys::lappend(list, cell.cast()));
        }
    }
}
