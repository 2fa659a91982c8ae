//! The owners of paths: a relation, lists that no relation holds, and a single path.

use std::marker::PhantomData;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, List, NodeTag, RelOptInfo};

use super::Path;
use crate::server::list;

/// The relation that the hook was called for. It owns the paths in its two lists.
pub struct Rel<'hook> {
    pub(super) raw: *mut RelOptInfo,
    hook: PhantomData<&'hook ()>,
}

/// A list of complete paths and one of partial paths, which no relation holds.
pub struct Lists<'hook> {
    raw: [*mut List; 2],
    hook: PhantomData<&'hook ()>,
}

/// A path that is in no list.
pub struct Candidate<'hook> {
    path: Path<'hook>,
    pub is_partial: bool,
}

impl<'hook> Rel<'hook> {
    /// # Safety
    /// `raw` is the hook's argument, and the call has no other `Rel`.
    pub(super) unsafe fn new(raw: *mut RelOptInfo) -> Self {
        Self {
            raw,
            hook: PhantomData,
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = Path<'_>> + Clone {
        // SAFETY: changing the relation's lists takes `&mut self`.
        unsafe { paths_in(self.raw_lists()) }
    }

    pub fn has_complete_path(&self) -> bool {
        let [complete, _] = self.raw_lists();
        !complete.is_null()
    }

    pub fn replace_lists(&mut self, lists: Lists<'hook>) -> Lists<'hook> {
        let earlier = self.raw_lists();
        // SAFETY: a live relation, which no longer holds the earlier lists.
        unsafe {
            [(*self.raw).pathlist, (*self.raw).partial_pathlist] = lists.into_raw();
            Lists::from_raw(earlier)
        }
    }

    /// Lets the planner keep or free the path, and free those that it beats.
    pub fn add(&mut self, Candidate { path, is_partial }: Candidate<'hook>) {
        // SAFETY: the path is in no list, and nothing borrows it or the relation's paths.
        unsafe {
            if is_partial {
                pg_sys::add_partial_path(self.raw, path.raw());
            } else {
                pg_sys::add_path(self.raw, path.raw());
            }
        }
    }

    /// Runs `make` with `rivals` in place of the relation's paths, and returns the survivors.
    pub(super) fn collect(
        &mut self,
        rivals: Lists<'hook>,
        make: impl FnOnce(),
    ) -> Vec<Candidate<'hook>> {
        let own = self.replace_lists(rivals);
        make();
        self.replace_lists(own).into_vec()
    }

    /// Stand-ins for the relation's paths, which let a pass skip a path that would lose to them.
    pub(super) fn shadows(&self) -> Lists<'hook> {
        self.copies(|path| Some(path.shadow()))
    }

    pub(super) fn copies_of_joins(&self) -> Lists<'hook> {
        self.copies(|path| path.copy_of_join())
    }

    /// `copy` must return a newly allocated path.
    fn copies(&self, copy: impl Fn(Path) -> Option<*mut pg_sys::Path>) -> Lists<'hook> {
        // SAFETY: reads the relation's lists, and builds new lists of new paths.
        unsafe {
            Lists::from_raw(self.raw_lists().map(|paths| {
                list::items(paths)
                    .filter_map(|path| copy(Path::new(path)))
                    .fold(null_mut(), |list, path| pg_sys::lappend(list, path.cast()))
            }))
        }
    }

    fn raw_lists(&self) -> [*mut List; 2] {
        // SAFETY: a live relation.
        unsafe { [(*self.raw).pathlist, (*self.raw).partial_pathlist] }
    }
}

impl<'hook> Lists<'hook> {
    pub const EMPTY: Self = Self {
        raw: [null_mut(); 2],
        hook: PhantomData,
    };

    /// # Safety
    /// Nothing else may own the lists or their paths.
    pub(super) unsafe fn from_raw(raw: [*mut List; 2]) -> Self {
        Self {
            raw,
            hook: PhantomData,
        }
    }

    pub(super) fn into_raw(self) -> [*mut List; 2] {
        self.raw
    }

    /// Frees the lists, and hands over their paths.
    pub fn into_vec(self) -> Vec<Candidate<'hook>> {
        let [complete, partial] = self.raw;
        // SAFETY: `self` owned the lists and the paths, and a path is in one list once.
        unsafe {
            let each = |paths, is_partial| {
                list::items(paths).map(move |path| Candidate {
                    path: Path::new(path),
                    is_partial,
                })
            };
            let candidates = each(complete, false).chain(each(partial, true)).collect();
            pg_sys::list_free(complete);
            pg_sys::list_free(partial);
            candidates
        }
    }

    pub fn discard(self) {
        self.into_vec().into_iter().for_each(Candidate::discard);
    }
}

impl Candidate<'_> {
    pub fn path(&self) -> Path<'_> {
        self.path
    }

    pub fn discard(self) {
        let path = self.path.raw();
        // SAFETY: `self` owned the path, which is an allocation of its own. A bitmap path may
        // point to an index path of the same relation, so those are kept, as `add_path` keeps them.
        unsafe {
            if (*path).type_ != NodeTag::T_IndexPath {
                pg_sys::pfree(path.cast());
            }
        }
    }
}

/// # Safety
/// Both are lists of paths, and neither they nor their paths are changed or freed during `'a`.
pub(super) unsafe fn paths_in<'a>(
    [complete, partial]: [*mut List; 2],
) -> impl Iterator<Item = Path<'a>> + Clone {
    // SAFETY: the caller's promise.
    unsafe { (list::items(complete).chain(list::items(partial))).map(|path| Path::new(path)) }
}
