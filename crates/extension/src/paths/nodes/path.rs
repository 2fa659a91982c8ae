//! A borrowed view of one path.

use std::marker::PhantomData;

use cvmtune_model::cost::{Key, Rows};
use pgrx::pg_sys::{self, NodeTag, Oid};

use super::rel::paths_in;
use crate::server::list;

/// A path that stays allocated during `'a`. So do the paths below it, which belong to relations
/// that the planner has finished.
#[derive(Clone, Copy, PartialEq)]
pub struct Path<'a>(*mut pg_sys::Path, PhantomData<&'a pg_sys::Path>);

/// Where a path or a relation is. It can only be compared, so it may outlive what it names.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Address(pub(super) usize);

#[derive(Clone, Copy)]
pub enum Operator<'a> {
    SeqScan,
    BitmapScan,
    IndexScan { index: Oid, is_index_only: bool },
    NestedLoop { outer: Path<'a>, inner: Path<'a> },
    MergeJoin { outer: Path<'a>, inner: Path<'a> },
    HashJoin { outer: Path<'a>, inner: Path<'a> },
    Materialize,
    Memoize { entries: f64, input: Path<'a> },
    TidScan,
    Append,
    Other,
}

impl<'a> Path<'a> {
    /// # Safety
    /// `raw` is a path that is not freed during `'a`.
    pub(super) unsafe fn new(raw: *mut pg_sys::Path) -> Self {
        Self(raw, PhantomData)
    }

    pub(super) fn raw(self) -> *mut pg_sys::Path {
        self.0
    }

    fn header(&self) -> &pg_sys::Path {
        // SAFETY: a live path, which the planner does not touch while we run.
        unsafe { &*self.0 }
    }

    pub fn operator(self) -> Operator<'a> {
        // SAFETY: the node's tag names its struct, whose pointers the planner has set.
        unsafe {
            let inputs = || {
                let join = &*self.0.cast::<pg_sys::JoinPath>();
                (Self::new(join.outerjoinpath), Self::new(join.innerjoinpath))
            };
            match self.header().type_ {
                NodeTag::T_Path if self.header().pathtype == NodeTag::T_SeqScan => {
                    Operator::SeqScan
                }
                NodeTag::T_BitmapHeapPath => Operator::BitmapScan,
                NodeTag::T_IndexPath => Operator::IndexScan {
                    index: (*(*self.0.cast::<pg_sys::IndexPath>()).indexinfo).indexoid,
                    is_index_only: self.header().pathtype == NodeTag::T_IndexOnlyScan,
                },
                tag @ (NodeTag::T_NestPath | NodeTag::T_MergePath | NodeTag::T_HashPath) => {
                    let (outer, inner) = inputs();
                    match tag {
                        NodeTag::T_NestPath => Operator::NestedLoop { outer, inner },
                        NodeTag::T_MergePath => Operator::MergeJoin { outer, inner },
                        _ => Operator::HashJoin { outer, inner },
                    }
                }
                NodeTag::T_MaterialPath => Operator::Materialize,
                NodeTag::T_MemoizePath => Operator::Memoize {
                    entries: (*self.0.cast::<pg_sys::MemoizePath>()).est_entries.into(),
                    input: Self::new((*self.0.cast::<pg_sys::MemoizePath>()).subpath),
                },
                NodeTag::T_TidPath | NodeTag::T_TidRangePath => Operator::TidScan,
                NodeTag::T_AppendPath => Operator::Append,
                _ => Operator::Other,
            }
        }
    }

    /// The outer and inner input, if this path is a nested loop, merge join or hash join.
    pub fn inputs(self) -> Option<[Self; 2]> {
        match self.join_bytes().map(|_| self.operator())? {
            Operator::NestedLoop { outer, inner }
            | Operator::MergeJoin { outer, inner }
            | Operator::HashJoin { outer, inner } => Some([outer, inner]),
            _ => None,
        }
    }

    /// The scan in whose order the rows come, unless a merge join has sorted them since.
    pub fn driving_scan(mut self) -> Option<Self> {
        while let Some([outer, _]) = self.inputs() {
            self = Some(outer).filter(|_| !self.explicit_sorts()[0])?;
        }
        Some(self)
    }

    /// Whether a merge join sorts its outer and its inner input. Any other path sorts neither.
    pub fn explicit_sorts(self) -> [bool; 2] {
        if self.header().type_ != NodeTag::T_MergePath {
            return [false; 2];
        }
        // SAFETY: the tag names the struct.
        let merge = unsafe { &*self.0.cast::<pg_sys::MergePath>() };
        [merge.outersortkeys, merge.innersortkeys].map(|keys| !keys.is_null())
    }

    /// What a merge join's first clause compares. A full join may have no clause.
    pub fn merge_key(self) -> Key {
        if self.header().type_ != NodeTag::T_MergePath {
            return Key::Other;
        }
        // SAFETY: the tag names the struct, whose list holds clauses that outlive the path.
        let class = unsafe {
            let clauses = (*self.0.cast::<pg_sys::MergePath>()).path_mergeclauses;
            let first = list::items::<pg_sys::RestrictInfo>(clauses).next();
            first.and_then(|clause| (*clause).left_ec.as_ref())
        };
        match class.is_some_and(|class| class.ec_collation != pg_sys::InvalidOid) {
            true => Key::Text,
            false => Key::Other,
        }
    }

    pub fn is_semi_or_anti_join(self) -> bool {
        use pg_sys::JoinType::{JOIN_ANTI, JOIN_SEMI};
        // SAFETY: each kind of join path starts with this struct.
        let kind = || unsafe { (*self.0.cast::<pg_sys::JoinPath>()).jointype };
        self.join_bytes().is_some() && matches!(kind(), JOIN_SEMI | JOIN_ANTI)
    }

    /// The batches that the planner expects of a hash join. Any other path has one.
    pub fn hash_batches(self) -> f64 {
        if self.header().type_ != NodeTag::T_HashPath {
            return 1.0;
        }
        // SAFETY: the tag names the struct.
        unsafe { (*self.0.cast::<pg_sys::HashPath>()).num_batches.into() }
    }

    /// The children of an Append path. Any other path has none.
    pub fn subpaths(self) -> Vec<Self> {
        if self.header().type_ != NodeTag::T_AppendPath {
            return Vec::new();
        }
        // SAFETY: the tag names the struct.
        unsafe {
            list::items((*self.0.cast::<pg_sys::AppendPath>()).subpaths)
                .map(|path| Self::new(path))
                .collect()
        }
    }

    pub fn address(self) -> Address {
        Address(self.0.addr())
    }

    pub fn rel_address(self) -> Address {
        Address(self.header().parent.addr())
    }

    /// Whether its relation lists it. A path that was made for one Append alone is not listed.
    pub fn is_listed(self) -> bool {
        // SAFETY: every path has a relation, and no path is freed during the search.
        unsafe {
            let rel = &*self.header().parent;
            paths_in([rel.pathlist, rel.partial_pathlist]).any(|own| own == self)
        }
    }

    pub fn rows(self) -> Rows {
        // SAFETY: every path has a target.
        let width = unsafe { (*self.header().pathtarget).width };
        Rows {
            count: self.header().rows,
            width_bytes: width.into(),
        }
    }

    pub fn total_cost(self) -> f64 {
        self.header().total_cost
    }

    pub fn is_parameterized(self) -> bool {
        !self.header().param_info.is_null()
    }

    /// The cost from the first row to the last.
    pub fn run_cost(self) -> f64 {
        self.header().total_cost - self.header().startup_cost
    }

    /// The relations whose values the path needs. It may be null, which is the empty set.
    pub(super) fn required_outer(self) -> *mut pg_sys::Bitmapset {
        // SAFETY: the planner has set the pointer, or left it null.
        let parameters = unsafe { self.header().param_info.as_ref() };
        parameters.map_or(std::ptr::null_mut(), |it| it.ppi_req_outer)
    }

    /// Whether this path takes a value from each row of `outer`.
    pub fn depends_on(self, outer: Self) -> bool {
        // SAFETY: every path has a relation, and the function takes null as the empty set.
        unsafe {
            let rel = &*outer.header().parent;
            let mut sets = [rel.relids, rel.top_parent_relids].into_iter();
            self.is_parameterized() && sets.any(|it| pg_sys::bms_overlap(self.required_outer(), it))
        }
    }

    /// Whether this is a join with a condition of its own.
    pub fn has_join_clauses(self) -> bool {
        // SAFETY: each kind of join path starts with this struct.
        let clauses = || unsafe { (*self.0.cast::<pg_sys::JoinPath>()).joinrestrictinfo };
        self.join_bytes().is_some() && !clauses().is_null()
    }

    /// Whether this is a join with a condition that a hash join could apply.
    pub fn has_a_hashable_clause(self) -> bool {
        // SAFETY: a path with clauses is a join, and they are `RestrictInfo`s.
        self.has_join_clauses()
            && unsafe {
                let clauses = (*self.0.cast::<pg_sys::JoinPath>()).joinrestrictinfo;
                list::items::<pg_sys::RestrictInfo>(clauses)
                    .any(|it| (*it).hashjoinoperator != pg_sys::Oid::INVALID)
            }
    }

    pub fn is_parallel_aware(self) -> bool {
        self.header().parallel_aware
    }

    /// How many processes the planner takes to share this path's work.
    pub fn parallel_divisor(self) -> f64 {
        /// The share of its time that the leader spends on each worker.
        const LEADERS_LOSS: f64 = 0.3;
        let workers = f64::from(self.header().parallel_workers);
        // SAFETY: a plain global.
        let leader_helps = unsafe { pg_sys::parallel_leader_participation } || workers == 0.0;
        workers
            + if leader_helps {
                (1.0 - LEADERS_LOSS * workers).max(0.0)
            } else {
                0.0
            }
    }

    pub fn add_cost(self, startup: f64, total: f64) {
        // SAFETY: a live path, with no reference to it held.
        unsafe {
            (*self.0).startup_cost += startup;
            (*self.0).total_cost += total;
        }
    }

    /// Whether one join path is a copy of the other. Addresses are reused, so fields are compared.
    pub fn is_copy_of(self, other: Self) -> bool {
        let key = |path: &Self| {
            let path = path.header();
            (
                path.type_,
                path.startup_cost,
                path.total_cost,
                path.pathkeys,
                path.param_info,
            )
        };
        key(&self) == key(&other) && self.inputs() == other.inputs()
    }

    /// Copies this path, if it is a nested loop, merge join or hash join.
    pub(super) fn copy_of_join(self) -> Option<*mut pg_sys::Path> {
        // SAFETY: the size is that of the struct that the tag names.
        self.join_bytes().map(|bytes| unsafe { self.copy(bytes) })
    }

    /// Copies only the fields that `add_path` compares, tagged so as not to pass for a real path.
    pub(super) fn shadow(self) -> *mut pg_sys::Path {
        // SAFETY: every path starts with this struct, and the copy is retagged as just that.
        unsafe {
            let shadow = self.copy(size_of::<pg_sys::Path>());
            ((*shadow).type_, (*shadow).pathtype) = (NodeTag::T_Path, NodeTag::T_Invalid);
            shadow
        }
    }

    unsafe fn copy(self, bytes: usize) -> *mut pg_sys::Path {
        // SAFETY: the caller promises that the path has this many bytes.
        unsafe {
            let copy = pg_sys::palloc(bytes).cast::<u8>();
            copy.copy_from_nonoverlapping(self.0.cast(), bytes);
            copy.cast()
        }
    }

    fn join_bytes(self) -> Option<usize> {
        match self.header().type_ {
            NodeTag::T_NestPath => Some(size_of::<pg_sys::NestPath>()),
            NodeTag::T_MergePath => Some(size_of::<pg_sys::MergePath>()),
            NodeTag::T_HashPath => Some(size_of::<pg_sys::HashPath>()),
            _ => None,
        }
    }
}
