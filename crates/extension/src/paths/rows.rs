//! Gives a scan or a join the row count that a replay has seen, in place of its estimate.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::CStr;

use cvmtune_model::{RowCounts, Tables};
use pgrx::pg_sys::{self, Oid, Path, PlannerInfo, RTEKind, RelOptInfo, RelOptKind};

use crate::server::list;

pub struct Corrections {
    counts: RowCounts,
    /// The join hook runs for each pair of inputs, which is too often to look a name up.
    names: RefCell<HashMap<Oid, Option<Tables>>>,
}

impl Corrections {
    pub fn new(counts: RowCounts) -> Option<Self> {
        (!counts.is_empty()).then(|| Self {
            counts,
            names: RefCell::default(),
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
            let rows = self.counts.of(self.tables(root, rel)?)?;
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

    /// Returns `None` where a member is no plain table.
    ///
    /// # Safety
    /// As for [`Self::apply`].
    unsafe fn tables(&self, root: *mut PlannerInfo, rel: *mut RelOptInfo) -> Option<Tables> {
        let (mut tables, mut index) = (Tables::default(), -1);
        // SAFETY: each of a relation's members is an index into the range table.
        unsafe {
            loop {
                index = pg_sys::bms_next_member((*rel).relids, index);
                if index < 0 {
                    return Some(tables);
                }
                let entry = &**(*root).simple_rte_array.add(index as usize);
                tables = match entry.rtekind {
                    // From version 16 on, an outer join is a member too.
                    RTEKind::RTE_JOIN => tables,
                    RTEKind::RTE_RELATION if !entry.inh => {
                        tables.joined_with(self.named(entry.relid)?)
                    }
                    _ => return None,
                };
            }
        }
    }

    fn named(&self, table: Oid) -> Option<Tables> {
        // SAFETY: it reads only the catalog's cache, and gives null or a string.
        let look_up = || unsafe {
            let name = CStr::from_ptr(pg_sys::get_rel_name(table).as_ref()?);
            Some(Tables::named(name.to_bytes().iter().copied()))
        };
        *self.names.borrow_mut().entry(table).or_insert_with(look_up)
    }
}
