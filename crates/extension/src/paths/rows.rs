//! Gives a scan or a join the row count that a replay has seen, in place of its estimate.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::CStr;

use cvmtune_model::{RowCounts, Tables};
use pgrx::pg_sys::{
    self, Bitmapset, Path, PlannerInfo, RTEKind, RangeTblEntry, RelOptInfo, RelOptKind,
};

use crate::server::list;

pub struct Corrections {
    counts: RowCounts,
    /// The join hook runs for each pair of inputs, which is too often to look a name up.
    keys: RefCell<HashMap<*mut RangeTblEntry, Keys>>,
}

/// What a count is known by: its tables' names where all are plain ones, or else their aliases.
#[derive(Clone, Copy, Default)]
struct Keys {
    by_name: Option<Tables>,
    by_alias: Option<Tables>,
}

impl Corrections {
    pub fn new(counts: RowCounts) -> Option<Self> {
        (!counts.is_empty()).then(|| Self {
            counts,
            keys: RefCell::default(),
        })
    }

    /// Paths that are made later take their rows from the relation.
    ///
    /// # Safety
    /// These are the arguments of a path hook.
    pub(super) unsafe fn apply(&self, root: *mut PlannerInfo, rel: *mut RelOptInfo) -> Option<()> {
        // SAFETY: the caller's promise. Both lists hold paths.
        unsafe {
            let (kind, estimate) = ((*rel).reloptkind, (*rel).rows);
            let is_plain = [RelOptKind::RELOPT_BASEREL, RelOptKind::RELOPT_JOINREL].contains(&kind);
            // A relation that is proved empty has no rows, and must stay so.
            if !is_plain || estimate < 1.0 {
                return None;
            }
            let all = Vec::from_iter(members(root, (*rel).relids).map(|it| self.keys(it)));
            let count =
                |key: fn(&Keys) -> Option<Tables>| self.counts.of(sum(all.iter().map(key))?);
            let rows = count(|it| it.by_name).or_else(|| count(|it| it.by_alias))?;
            if rows != estimate {
                let paths =
                    [(*rel).pathlist, (*rel).partial_pathlist].map(|it| list::items::<Path>(it));
                for path in paths.into_iter().flatten() {
                    if (*path).param_info.is_null() {
                        (*path).rows = ((*path).rows * rows / estimate).round().max(1.0);
                    }
                }
                (*rel).rows = rows;
            }
            Some(())
        }
    }

    /// # Safety
    /// `member` is from [`members`].
    unsafe fn keys(&self, member: Member) -> Keys {
        // SAFETY: the caller's promise. The lookup reads only the catalog's cache, and gives null or a string.
        let look_up = || unsafe {
            let entry = &*member.0;
            let is_plain = entry.rtekind == RTEKind::RTE_RELATION && !entry.inh;
            let name = is_plain
                .then(|| pg_sys::get_rel_name(entry.relid).as_ref())
                .flatten();
            Keys {
                by_name: name
                    .map(|it| Tables::named(CStr::from_ptr(it).to_bytes().iter().copied())),
                by_alias: aliases(member).map(|all| match entry.rtekind {
                    RTEKind::RTE_SUBQUERY => all.as_a_subquery(),
                    _ => all,
                }),
            }
        };
        *self
            .keys
            .borrow_mut()
            .entry(member.0)
            .or_insert_with(look_up)
    }
}

type Member = (*mut RangeTblEntry, *mut RelOptInfo);

fn sum(all: impl Iterator<Item = Option<Tables>>) -> Option<Tables> {
    all.reduce(|sum, it| Some(sum?.joined_with(it?)))?
}

/// From version 16 on, an outer join is in a relation's set too, and has no relation of its own.
///
/// # Safety
/// `relids` are indexes into the range table of `root`, which has its relations.
unsafe fn members(root: *mut PlannerInfo, relids: *mut Bitmapset) -> impl Iterator<Item = Member> {
    // SAFETY: the caller's promise.
    unsafe {
        let next =
            move |&index: &i32| Some(pg_sys::bms_next_member(relids, index)).filter(|&it| it >= 0);
        let member = move |at: i32| {
            (
                *(*root).simple_rte_array.add(at as usize),
                *(*root).simple_rel_array.add(at as usize),
            )
        };
        (std::iter::successors(next(&-1), next).map(member)).filter(|(_, rel)| !rel.is_null())
    }
}

/// A subquery has the aliases of all that it reads, as the plan may not show its own.
///
/// # Safety
/// As for [`Corrections::keys`].
unsafe fn aliases((entry, rel): Member) -> Option<Tables> {
    // SAFETY: the caller's promise. A subquery is planned before any hook sees its relation.
    unsafe {
        if (*entry).rtekind == RTEKind::RTE_SUBQUERY {
            let root = (*rel).subroot;
            return sum(members(root, root.as_ref()?.all_baserels).map(|it| aliases(it)));
        }
        let alias = CStr::from_ptr((*entry).eref.as_ref()?.aliasname);
        Some(Tables::aliased(alias.to_bytes().iter().copied()))
    }
}
