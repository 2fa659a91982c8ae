//! A relation's two lists of paths.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, List, RelOptInfo};

use super::Path;
use crate::server::list;

#[derive(Clone, Copy, PartialEq)]
pub struct Rel(pub(super) *mut RelOptInfo);

#[derive(Clone, Copy)]
pub struct Candidate {
    pub path: Path,
    pub is_partial: bool,
}

/// Valid until a path is added to the relation that holds them.
#[derive(Clone, Copy)]
pub struct Lists {
    pub(super) complete: *mut List,
    pub(super) partial: *mut List,
}

impl Rel {
    pub fn lists(self) -> Lists {
        // SAFETY: a live relation.
        unsafe {
            Lists {
                complete: (*self.0).pathlist,
                partial: (*self.0).partial_pathlist,
            }
        }
    }

    pub fn replace_lists(self, lists: Lists) -> Lists {
        let earlier = self.lists();
        // SAFETY: a live relation.
        unsafe {
            ((*self.0).pathlist, (*self.0).partial_pathlist) = (lists.complete, lists.partial)
        };
        earlier
    }

    /// Lets the planner keep or free the path, and free those that it beats.
    pub fn add(self, Candidate { path, is_partial }: Candidate) {
        // SAFETY: a path of this relation that is in none of its lists.
        unsafe {
            if is_partial {
                pg_sys::add_partial_path(self.0, path.0);
            } else {
                pg_sys::add_path(self.0, path.0);
            }
        }
    }

    /// The paths that `make` adds to `rivals`, or that it leaves of them. The relation keeps its own.
    pub fn collect(self, rivals: Lists, make: impl FnOnce()) -> Vec<Candidate> {
        let own = self.replace_lists(rivals);
        make();
        self.replace_lists(own).into_vec()
    }
}

impl Candidate {
    pub fn discard(self) {
        self.path.free();
    }
}

impl Lists {
    pub const EMPTY: Self = Self {
        complete: null_mut(),
        partial: null_mut(),
    };

    pub fn iter(self) -> impl Iterator<Item = Candidate> + Clone {
        let each = |paths, is_partial| {
            // SAFETY: a list of paths.
            unsafe { list::items(paths) }.map(move |path| Candidate {
                path: Path(path),
                is_partial,
            })
        };
        each(self.complete, false).chain(each(self.partial, true))
    }

    pub fn paths(self) -> impl Iterator<Item = Path> + Clone {
        self.iter().map(|candidate| candidate.path)
    }

    pub fn has_complete_path(self) -> bool {
        !self.complete.is_null()
    }

    /// Rivals that let a pass skip a hopeless path before it is made.
    pub fn shadows(self) -> Self {
        self.map(|path| Some(path.shadow()))
    }

    pub fn copies_of_joins(self) -> Self {
        self.map(Path::copy_of_join)
    }

    /// Frees the lists, which no relation may hold, and leaves the paths.
    pub fn into_vec(self) -> Vec<Candidate> {
        let candidates = self.iter().collect();
        // SAFETY: lists that nothing else points to.
        unsafe {
            pg_sys::list_free(self.complete);
            pg_sys::list_free(self.partial);
        }
        candidates
    }

    pub fn discard(self) {
        self.into_vec().into_iter().for_each(Candidate::discard);
    }

    fn map(self, make: impl Fn(Path) -> Option<Path>) -> Self {
        // SAFETY: reads one list of paths, and builds another.
        let each = |paths| unsafe {
            let made = list::items(paths).filter_map(|path| make(Path(path)));
            made.fold(null_mut(), |list, path| {
                pg_sys::lappend(list, path.0.cast())
            })
        };
        Self {
            complete: each(self.complete),
            partial: each(self.partial),
        }
    }
}
