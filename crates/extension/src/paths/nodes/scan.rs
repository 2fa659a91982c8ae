//! A base relation, and the planner's ways to make its paths.

use pgrx::pg_sys::{self, IndexOptInfo, Oid, PlannerInfo, RTEKind, RangeTblEntry, RelOptInfo};

use super::Rel;
use crate::paths::overrides::Override;
use crate::server::list;

pub struct Scan {
    root: *mut PlannerInfo,
    entry: *mut RangeTblEntry,
    pub rel: Rel,
}

pub enum Source {
    Table,
    /// Partitions, inheritance or UNION ALL.
    Children,
    /// Nothing that the model prices.
    Other,
}

#[derive(Clone, Copy)]
pub enum ScanPass {
    Sequential,
    /// Index and index-only scans of one index.
    Index(*mut IndexOptInfo),
    Bitmap,
    Tid,
}

impl Scan {
    /// # Safety
    /// The arguments of the hook call that the result lives in.
    pub unsafe fn new(
        root: *mut PlannerInfo,
        rel: *mut RelOptInfo,
        entry: *mut RangeTblEntry,
    ) -> Self {
        Self {
            root,
            entry,
            rel: Rel(rel),
        }
    }

    pub fn source(&self) -> Source {
        // SAFETY: the hook's arguments.
        let (entry, is_empty) = unsafe { (&*self.entry, pg_sys::is_dummy_rel(self.rel.0)) };
        let is_plain = entry.rtekind == RTEKind::RTE_RELATION
            && entry.relkind as u8 != pg_sys::RELKIND_FOREIGN_TABLE
            && entry.tablesample.is_null();
        match (is_empty, entry.inh, is_plain) {
            (false, true, _) => Source::Children,
            (false, false, true) => Source::Table,
            _ => Source::Other,
        }
    }

    /// The table that a base relation of this query level stands for.
    pub fn table_of(&self, rel: Rel) -> Option<Oid> {
        // SAFETY: a base relation's `relid` is its place in its query level's array.
        unsafe {
            let at = (*rel.0).relid as usize;
            let is_ours = at < (*self.root).simple_rel_array_size as usize
                && *(*self.root).simple_rel_array.add(at) == rel.0;
            is_ours.then(|| (**(*self.root).simple_rte_array.add(at)).relid)
        }
    }

    /// In the planner's own order, which breaks ties.
    pub fn passes(&self) -> Vec<ScanPass> {
        let indexes = self.indexes().map(ScanPass::Index);
        [ScanPass::Sequential]
            .into_iter()
            .chain(indexes)
            .chain([ScanPass::Bitmap, ScanPass::Tid])
            .collect()
    }

    pub fn make_paths(&self, pass: ScanPass) {
        let (root, rel) = (self.root, self.rel.0);
        // SAFETY: the calls that the planner has just made for this plain table.
        unsafe {
            match pass {
                ScanPass::Sequential => {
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
                ScanPass::Tid => {
                    pg_sys::create_tidscan_paths(root, rel);
                }
                ScanPass::Index(index) => {
                    let hide = |index: *mut IndexOptInfo| {
                        Override::new(&raw mut (*index).amhasgetbitmap, false)
                    };
                    let _hidden: Vec<_> = self.indexes().map(hide).collect();
                    super::one_index::create_paths(root, rel, index);
                }
                ScanPass::Bitmap => {
                    let hide = |index: *mut IndexOptInfo| {
                        [
                            &raw mut (*index).amhasgettuple,
                            &raw mut (*index).amcanparallel,
                        ]
                        .map(|ability| Override::new(ability, false))
                    };
                    let _hidden: Vec<_> = self.indexes().map(hide).collect();
                    pg_sys::create_index_paths(root, rel);
                }
            }
        }
    }

    fn indexes(&self) -> impl Iterator<Item = *mut IndexOptInfo> {
        // SAFETY: a list that is fixed before any path is made.
        unsafe { list::items((*self.rel.0).indexlist) }
    }
}
