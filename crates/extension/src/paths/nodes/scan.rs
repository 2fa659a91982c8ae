//! Wraps a base relation, and the planner's functions that make its paths.

use std::marker::PhantomData;

use pgrx::pg_sys::{self, IndexOptInfo, Oid, PlannerInfo, RTEKind, RangeTblEntry, RelOptInfo};

use super::rel::Rel;
use super::{Candidate, Level, Lists};
use crate::paths::overrides::Override;
use crate::server::list;

pub struct Scan<'hook> {
    root: *mut PlannerInfo,
    entry: *mut RangeTblEntry,
    pub rel: Rel<'hook>,
}

pub enum Source {
    Table,
    /// The relation is a parent of partitions, of inheritance children or of a UNION ALL.
    Children,
    /// The model has no cost term for the relation.
    Other,
}

/// One class of the relation's paths. Only [`Scan::passes`] makes one, so its index is live.
pub struct ScanPass<'hook>(Class, PhantomData<&'hook ()>);

enum Class {
    Sequential,
    /// Index and index-only scans of one index.
    Index(*mut IndexOptInfo),
    Bitmap,
    Tid,
}

impl<'hook> Scan<'hook> {
    /// # Safety
    /// These must be the arguments of a hook call that outlives the result.
    pub unsafe fn new(
        root: *mut PlannerInfo,
        rel: *mut RelOptInfo,
        entry: *mut RangeTblEntry,
    ) -> Self {
        Self {
            root,
            entry,
            // SAFETY: the caller's promise.
            rel: unsafe { Rel::new(rel) },
        }
    }

    pub fn source(&self) -> Source {
        // SAFETY: the hook's arguments.
        let (entry, is_empty) = unsafe { (&*self.entry, pg_sys::is_dummy_rel(self.rel.raw)) };
        let is_plain = entry.rtekind == RTEKind::RTE_RELATION
            && entry.relkind as u8 != pg_sys::RELKIND_FOREIGN_TABLE
            && entry.tablesample.is_null();
        match (is_empty, entry.inh, is_plain) {
            (false, true, _) => Source::Children,
            (false, false, true) => Source::Table,
            _ => Source::Other,
        }
    }

    pub fn level(&self) -> Level<'hook> {
        // SAFETY: the hook's argument.
        unsafe { Level::new(self.root) }
    }

    pub fn table(&self) -> Oid {
        // SAFETY: the hook's argument.
        unsafe { (*self.entry).relid }
    }

    /// Lists one pass for each class of path, in the planner's own order, which breaks ties.
    pub fn passes(&self) -> Vec<ScanPass<'hook>> {
        let indexes = self.indexes().map(Class::Index);
        [Class::Sequential]
            .into_iter()
            .chain(indexes)
            .chain([Class::Bitmap, Class::Tid])
            .map(|class| ScanPass(class, PhantomData))
            .collect()
    }

    /// Makes the best paths of one class, without adding them to the relation.
    pub fn make_paths(&mut self, ScanPass(class, _): ScanPass<'hook>) -> Vec<Candidate<'hook>> {
        let (root, rel, indexes) = (self.root, self.rel.raw, self.indexes());
        // SAFETY: the calls that the planner has just made for this plain table.
        self.rel.collect(Lists::EMPTY, || unsafe {
            match class {
                Class::Sequential => {
                    let lateral = (*rel).lateral_relids;
                    pg_sys::add_path(rel, pg_sys::create_seqscan_path(root, rel, lateral, 0));
                    let most = pg_sys::max_parallel_workers_per_gather;
                    let workers =
                        pg_sys::compute_parallel_worker(rel, (*rel).pages.into(), -1.0, most);
                    if (*rel).consider_parallel && lateral.is_null() && workers > 0 {
                        pg_sys::add_partial_path(
                            rel,
                            pg_sys::create_seqscan_path(root, rel, lateral, workers),
                        );
                    }
                }
                Class::Tid => {
                    pg_sys::create_tidscan_paths(root, rel);
                }
                Class::Index(index) => {
                    let hide = |index: *mut IndexOptInfo| {
                        Override::new(&raw mut (*index).amhasgetbitmap, false)
                    };
                    let _hidden: Vec<_> = indexes.map(hide).collect();
                    super::one_index::create_paths(root, rel, index);
                }
                Class::Bitmap => {
                    let hide = |index: *mut IndexOptInfo| {
                        [
                            &raw mut (*index).amhasgettuple,
                            &raw mut (*index).amcanparallel,
                        ]
                        .map(|ability| Override::new(ability, false))
                    };
                    let _hidden: Vec<_> = indexes.map(hide).collect();
                    pg_sys::create_index_paths(root, rel);
                }
            }
        })
    }

    fn indexes(&self) -> impl Iterator<Item = *mut IndexOptInfo> + use<> {
        // SAFETY: a list that is fixed before any path is made.
        unsafe { list::items((*self.rel.raw).indexlist) }
    }
}
