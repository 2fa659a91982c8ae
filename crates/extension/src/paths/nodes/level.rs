//! What the cost model needs to know of a path's table, its index and the keys that it looks up.

use std::marker::PhantomData;
use std::ptr::null_mut;

use cvmtune_model::cost::{Columns, IndexScan, OuterKeys, Table};
use pgrx::pg_sys::{
    self, Bitmapset, IndexOptInfo, IndexPath, Node, NodeTag, Oid, PlannerInfo, RelOptInfo,
    RestrictInfo,
};

use super::Path;
use crate::paths::lookups::Lookups;
use crate::server::{catalog, leaves, list};

/// The rows of a smaller table are close together in any order.
const LEAST_SAMPLED_PAGES: u32 = 128;

/// The query level that the hook was called for. Its methods take only paths of that level.
#[derive(Clone, Copy)]
pub struct Level<'hook>(*mut PlannerInfo, PhantomData<&'hook ()>);

impl Level<'_> {
    /// # Safety
    /// `root` is the argument of a hook call that outlives the result.
    pub(super) unsafe fn new(root: *mut PlannerInfo) -> Self {
        Self(root, PhantomData)
    }

    /// The table that a path scans, if its relation is a base relation of this query level.
    pub fn table_of(self, path: Path) -> Option<Oid> {
        // SAFETY: every path has a relation.
        let rel = unsafe { (*path.raw()).parent };
        // SAFETY: as above.
        let (found, table) = self.base_rel(unsafe { (*rel).relid } as i32)?;
        (found == rel).then_some(table)
    }

    fn base_rel(self, number: i32) -> Option<(*mut RelOptInfo, Oid)> {
        // SAFETY: both arrays have this size, and a relation has an entry in the range table.
        unsafe {
            let root = &*self.0;
            let at = (0..root.simple_rel_array_size)
                .contains(&number)
                .then_some(number as usize)?;
            let rel = Some(*root.simple_rel_array.add(at)).filter(|rel| !rel.is_null())?;
            Some((rel, (**root.simple_rte_array.add(at)).relid))
        }
    }

    pub fn table(self, scan: Path, lookups: &Lookups) -> Table {
        // SAFETY: every path has a relation.
        let rel = unsafe { &*(*scan.raw()).parent };
        let plain = Table {
            pages: rel.pages.into(),
            tuples: rel.tuples,
            page_bytes: pg_sys::BLCKSZ.into(),
            ..Table::default()
        };
        self.table_of(scan).map_or(plain, |table| Table {
            // SAFETY: a base relation.
            columns: lookups.columns(scan.rel_address(), || unsafe { columns(rel, table) }),
            residency: lookups.residency(table, rel.pages),
            ..plain
        })
    }

    /// Returns `None` unless this is an index scan, an index-only scan or a bitmap heap scan. Until
    /// its `outer` path is known, its keys are taken to come in their table's order.
    pub fn index_scan(
        self,
        scan: Path,
        outer: Option<Path>,
        lookups: &Lookups,
    ) -> Option<IndexScan> {
        // SAFETY: a live path, whose tag names its struct, and whose pointers the planner has set.
        unsafe {
            let path = &*scan.raw();
            let steps = match path.type_ {
                NodeTag::T_IndexPath => scan.raw(),
                NodeTag::T_BitmapHeapPath => {
                    (*scan.raw().cast::<pg_sys::BitmapHeapPath>()).bitmapqual
                }
                _ => return None,
            };
            let (mut cost, mut selectivity) = (0.0, 0.0);
            pg_sys::cost_bitmap_tree_node(steps, &mut cost, &mut selectivity);
            let first = first_index_path(steps)?;
            let index = &*first.indexinfo;
            let skipped_share = match path.pathtype {
                NodeTag::T_IndexOnlyScan => (*path.parent).allvisfrac,
                _ => 0.0,
            };
            // An expression has no column number.
            let column = index.indexkeys.as_ref().filter(|&&number| number > 0);
            let order = (self.table_of(scan).zip(column))
                .map(|(table, &column)| lookups.statistics(table, column as i16).correlation);
            Some(IndexScan {
                index_pages: index.pages.into(),
                index_residency: lookups.residency(index.indexoid, index.pages),
                selectivity,
                heap_share: 1.0 - skipped_share,
                correlation: order.unwrap_or(0.0),
                scatter: scatter(index, lookups),
                keys: (scan
                    .is_parameterized()
                    .then(|| probed_with(first))
                    .flatten())
                .map_or_else(OuterKeys::default, |value| self.keys(value, outer, lookups)),
            })
        }
    }

    /// As the planner does, this takes a scan to run for each row of the smallest relation that it needs.
    pub fn loop_count(self, scan: Path) -> f64 {
        // SAFETY: a live path's set of relations, and then relations of this level.
        unsafe {
            let needed = members(scan.required_outer()).filter_map(|it| self.base_rel(it));
            let rows = needed
                .map(|(rel, _)| (*rel).rows)
                .filter(|&rows| rows >= 1.0);
            rows.reduce(f64::min).unwrap_or(1.0)
        }
    }

    /// The keys with which a hash join probes. With several clauses they count as random.
    pub fn hashed_keys(self, join: Path, outer: Path, lookups: &Lookups) -> OuterKeys {
        // SAFETY: the tag names the struct, whose list holds clauses that outlive the path.
        let value = || unsafe {
            if (*join.raw()).type_ != NodeTag::T_HashPath {
                return None;
            }
            let clauses = (*join.raw().cast::<pg_sys::HashPath>()).path_hashclauses;
            let mut clauses = list::items::<RestrictInfo>(clauses);
            let only = &*clauses.next().filter(|_| clauses.next().is_none())?;
            let is_left = pg_sys::bms_is_subset(only.left_relids, (*(*outer.raw()).parent).relids);
            operand(only, usize::from(!is_left))
        };
        // SAFETY: an operand is an expression.
        value().map_or_else(OuterKeys::default, |it| unsafe {
            self.keys(it, Some(outer), lookups)
        })
    }

    /// # Safety
    /// `value` is an expression of this level.
    unsafe fn keys(
        self,
        mut value: *mut Node,
        outer: Option<Path>,
        lookups: &Lookups,
    ) -> OuterKeys {
        // SAFETY: the caller's promise, and a node's tag names its struct.
        let column = unsafe {
            while (*value).type_ == NodeTag::T_RelabelType {
                value = (*value.cast::<pg_sys::RelabelType>()).arg.cast();
            }
            ((*value).type_ == NodeTag::T_Var).then(|| &*value.cast::<pg_sys::Var>())
        };
        let known = column.and_then(|it| Some((self.base_rel(it.varno)?, it.varattno)));
        let Some(((rel, table), at)) = known else {
            return OuterKeys::default();
        };
        // SAFETY: a base relation, whose indexes the planner has opened.
        let keys = lookups.keys(table, at, || unsafe {
            let mut indexes = list::items::<IndexOptInfo>((*rel).indexlist).map(|it| &*it);
            let leads = |it: &&IndexOptInfo| it.indpred.is_null() && *it.indexkeys == i32::from(at);
            let scatter = indexes.find(leads).and_then(|it| scatter(it, lookups));
            let distinct_share = match catalog::distinctness(table, at, false) {
                Some((count, _)) if count > 0.0 => f64::from(count) / (*rel).tuples.max(1.0),
                Some((share, _)) if share < 0.0 => f64::from(-share),
                _ => 1.0,
            };
            lookups
                .statistics(table, at)
                .with_runs(distinct_share, scatter)
        });
        // SAFETY: every path has a relation.
        let drives = |scan: Path| unsafe { (*scan.raw()).parent } == rel;
        match outer.is_none_or(|outer| outer.driving_scan().is_some_and(drives)) {
            true => keys,
            false => keys.shuffled(),
        }
    }
}

/// # Safety
/// `set` is null or a live set, and stays as it is while the iterator is in use.
unsafe fn members(set: *const Bitmapset) -> impl Iterator<Item = i32> {
    let next = move |&last: &i32| {
        // SAFETY: the caller's promise.
        Some(unsafe { pg_sys::bms_next_member(set, last) }).filter(|&it| it >= 0)
    };
    std::iter::successors(Some(-1), next).skip(1)
}

/// # Safety
/// `rel` is the base relation of this table.
unsafe fn columns(rel: &RelOptInfo, table: Oid) -> Columns {
    // SAFETY: the caller's promise. `attr_needed` has a set for each column from `min_attr` on.
    unsafe {
        let read_by = |expressions: &mut dyn Iterator<Item = *mut Node>| {
            let mut set = null_mut();
            expressions.for_each(|it| pg_sys::pull_varattnos(it, rel.relid, &mut set));
            let numbers = members(set).map(|it| it + pg_sys::FirstLowInvalidHeapAttributeNumber);
            // A whole row has the number 0, and a system column needs no other.
            let own = numbers.filter(|&it| it >= 0).map(|it| it as i16);
            Vec::from_iter(own.map(|it| if it == 0 { rel.max_attr } else { it }))
        };
        let clauses = list::items::<RestrictInfo>(rel.baserestrictinfo);
        let filtered = read_by(&mut clauses.map(|it| (*it).clause.cast()));
        let put_out = read_by(&mut list::items((*rel.reltarget).exprs));
        // The member 0 stands for the query's result, and any other for a join.
        let is_joined_on = |column: &&i16| {
            let needs = (!rel.attr_needed.is_null())
                .then(|| *rel.attr_needed.add((**column - rel.min_attr) as usize));
            needs.is_some_and(|needs| members(needs).any(|it| it > 0))
        };
        // Of a row that finds no partner, nothing is read beyond the join's key.
        let needed = (put_out.iter().filter(is_joined_on).max()).or(put_out.iter().max());
        let is_variable = |column: &&i16| catalog::has_variable_length(table, **column);
        Columns {
            filtered: filtered.iter().max().map_or(0.0, |&it| it.into()),
            variable: filtered.iter().filter(is_variable).count() as f64,
            needed: needed.map_or(0.0, |&it| it.into()),
        }
    }
}

/// # Safety
/// The planner has opened this index, and so has locked it and found its size.
unsafe fn scatter(index: &IndexOptInfo, lookups: &Lookups) -> Option<f64> {
    // SAFETY: the caller's promise.
    unsafe {
        let is_sampled = index.relam == pg_sys::BTREE_AM_OID
            && !index.hypothetical
            && (*index.rel).pages >= LEAST_SAMPLED_PAGES;
        let read = || leaves::heap_blocks(index.indexoid);
        is_sampled.then(|| lookups.scatter(index.indexoid, index.pages, read))?
    }
}

/// The value that the index's first column is compared with, if there is just one.
///
/// # Safety
/// `path` is a live index path.
unsafe fn probed_with(path: &IndexPath) -> Option<*mut Node> {
    // SAFETY: the caller's promise. In an index's own conditions, its column is on the left.
    unsafe {
        let clause = &*list::items::<pg_sys::IndexClause>(path.indexclauses).next()?;
        let condition = list::items::<RestrictInfo>(clause.indexquals).next()?;
        operand(&*condition, 1).filter(|_| clause.indexcol == 0)
    }
}

/// # Safety
/// `condition` is live.
unsafe fn operand(condition: &RestrictInfo, at: usize) -> Option<*mut Node> {
    // SAFETY: the caller's promise, and the node's tag names its struct.
    unsafe {
        let is_an_operator = (*condition.clause).type_ == NodeTag::T_OpExpr;
        let operator = is_an_operator.then(|| &*condition.clause.cast::<pg_sys::OpExpr>())?;
        list::items(operator.args).nth(at)
    }
}

/// # Safety
/// `steps` is an index path, or a tree of them under BitmapAnd and BitmapOr, and outlives `'a`.
unsafe fn first_index_path<'a>(mut steps: *mut pg_sys::Path) -> Option<&'a IndexPath> {
    // SAFETY: the caller's promise, and each node's tag names its struct.
    unsafe {
        loop {
            let below = match (*steps).type_ {
                NodeTag::T_IndexPath => return steps.cast::<IndexPath>().as_ref(),
                NodeTag::T_BitmapAndPath => (*steps.cast::<pg_sys::BitmapAndPath>()).bitmapquals,
                NodeTag::T_BitmapOrPath => (*steps.cast::<pg_sys::BitmapOrPath>()).bitmapquals,
                _ => return None,
            };
            steps = list::items(below).next()?;
        }
    }
}
