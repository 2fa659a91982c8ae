//! Reads the catalog's facts about a plan's tables and indexes, without locking any of them.

#![allow(unsafe_code)]

use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};

use super::list;

/// A relation in a plan's range table, which parsing or planning has therefore locked.
#[derive(Clone, Copy)]
pub struct LockedRelation(Oid);

impl LockedRelation {
    /// # Safety
    /// This transaction holds a lock on the relation.
    pub unsafe fn new(relation: Oid) -> Self {
        Self(relation)
    }

    pub fn oid(self) -> Oid {
        self.0
    }

    pub fn indexes(self) -> Vec<Oid> {
        let no_lock = pg_sys::NoLock as pg_sys::LOCKMODE;
        // SAFETY: the promise made to `new`. The list is the caller's own copy.
        unsafe {
            let opened = pg_sys::relation_open(self.0, no_lock);
            let list = pg_sys::RelationGetIndexList(opened);
            let indexes = list::oids(list);
            pg_sys::list_free(list);
            pg_sys::relation_close(opened, no_lock);
            indexes
        }
    }
}

/// The scans of an index that may miss rows which an exact plan returns.
///
/// PostgreSQL has no flag for that. What all nearest-neighbour indexes have in common is that they
/// can order by an operator (`amcanorderbyop`), so each access method that can is suspect.
#[derive(Clone, Copy, PartialEq)]
pub enum ApproximateScans {
    None,
    /// GiST and SP-GiST find every row that a condition matches, but an operator class of an
    /// extension's decides their order.
    ByDistance,
    /// An extension's access method may also answer a condition, such as a radius, by searching.
    All,
}

impl ApproximateScans {
    pub fn of(index: Oid) -> Self {
        // SAFETY: the tuple is a row of pg_class, and is read before it is released. The routine
        // is null, or lives as long as the current memory context.
        unsafe {
            let row = pg_sys::SearchSysCache1(SysCacheIdentifier::RELOID as i32, index.into());
            if row.is_null() {
                return Self::None;
            }
            let method = (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(row)).relam;
            pg_sys::ReleaseSysCache(row);
            match pg_sys::GetIndexAmRoutineByAmId(method, true).as_ref() {
                Some(routine) if !routine.amcanorderbyop => Self::None,
                Some(_) if u32::from(method) < pg_sys::FirstNormalObjectId => Self::ByDistance,
                _ => Self::All,
            }
        }
    }

    pub fn include(self, is_by_distance: bool) -> bool {
        self == Self::All || self == Self::ByDistance && is_by_distance
    }
}

/// Returns `pg_stats.correlation` for a column of the index's table, if it has been analyzed.
pub fn correlation(index: Oid, column: i32) -> Option<f64> {
    // SAFETY: both lookups read only the catalog's caches. The row is one of pg_statistic, and its
    // numbers are read before the slot and the row are released.
    unsafe {
        let row = pg_sys::SearchSysCache3(
            SysCacheIdentifier::STATRELATTINH as i32,
            pg_sys::IndexGetRelation(index, true).into(),
            column.into(),
            false.into(),
        );
        if row.is_null() {
            return None;
        }
        let mut slot = pg_sys::AttStatsSlot::default();
        let is_found = pg_sys::get_attstatsslot(
            &mut slot,
            row,
            pg_sys::STATISTIC_KIND_CORRELATION as i32,
            Oid::INVALID,
            pg_sys::ATTSTATSSLOT_NUMBERS as i32,
        );
        let correlation = (is_found && slot.nnumbers > 0).then(|| f64::from(*slot.numbers));
        pg_sys::free_attstatsslot(&mut slot);
        pg_sys::ReleaseSysCache(row);
        correlation.filter(|correlation| correlation.is_finite())
    }
}
