//! Reads the catalog's facts about a plan's tables, indexes and functions, without locking any of them.

#![allow(unsafe_code)]

use std::ffi::CStr;

use cvmtune_model::cost::OuterKeys;
use cvmtune_model::search::hazard::Function;
use pgrx::pg_sys::{self, Datum, HeapTuple, Oid, SysCacheIdentifier};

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
        let Some(method) = class(index, |class| class.relam) else {
            return Self::None;
        };
        // SAFETY: the routine is null, or lives as long as the current memory context.
        match unsafe { pg_sys::GetIndexAmRoutineByAmId(method, true).as_ref() } {
            Some(routine) if !routine.amcanorderbyop => Self::None,
            Some(_) if is_built_in(method) => Self::ByDistance,
            _ => Self::All,
        }
    }

    pub fn include(self, is_by_distance: bool) -> bool {
        self == Self::All || self == Self::ByDistance && is_by_distance
    }
}

/// Shows `hash` what makes an index equal to another: its table, keys, order and predicate.
pub fn definition(index: Oid, mut hash: impl FnMut(&[u8])) -> Option<()> {
    let cache = SysCacheIdentifier::INDEXRELID;
    // SAFETY: the cache's own struct and columns. Each of those is null or of variable length.
    row(cache, [index.into()], |row| unsafe {
        let form = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_index>(row);
        hash(&u32::from(form.indrelid).to_le_bytes());
        hash(&[form.indnkeyatts as u8, form.indisunique.into()]);
        let bytes = |column: u32| {
            let mut is_null = false;
            let value = pg_sys::SysCacheGetAttr(cache as i32, row, column as i16, &mut is_null);
            <&[u8] as pgrx::FromDatum>::from_datum(value, is_null).unwrap_or_default()
        };
        let vectors = [
            pg_sys::Anum_pg_index_indkey,
            pg_sys::Anum_pg_index_indcollation,
            pg_sys::Anum_pg_index_indclass,
            pg_sys::Anum_pg_index_indoption,
        ];
        vectors.into_iter().map(bytes).for_each(&mut hash);
        for tree in [
            pg_sys::Anum_pg_index_indexprs,
            pg_sys::Anum_pg_index_indpred,
        ] {
            let mut words = bytes(tree).split(|&byte| byte == b' ');
            while let Some(word) = words.next() {
                // It says where the expression stood in the command's text.
                match word {
                    b":location" => _ = words.next(),
                    _ => hash(word),
                }
            }
        }
    })
}

pub fn is_built_in(object: Oid) -> bool {
    u32::from(object) < pg_sys::FirstNormalObjectId
}

/// Shows `read` a row of a catalog's cache, which must have this many keys.
pub fn row<const KEYS: usize, T>(
    cache: SysCacheIdentifier::Type,
    keys: [Datum; KEYS],
    read: impl FnOnce(HeapTuple) -> T,
) -> Option<T> {
    let key = |at: usize| keys.get(at).copied().unwrap_or(Datum::null());
    // SAFETY: the row is released after it has been read.
    unsafe {
        let row = pg_sys::SearchSysCache(cache as i32, key(0), key(1), key(2), key(3));
        (!row.is_null()).then(|| {
            let found = read(row);
            pg_sys::ReleaseSysCache(row);
            found
        })
    }
}

/// # Safety
/// `Form` is the struct of the cache's catalog.
unsafe fn form<const KEYS: usize, Form, T>(
    cache: SysCacheIdentifier::Type,
    keys: [Datum; KEYS],
    read: impl FnOnce(&Form) -> T,
) -> Option<T> {
    row(cache, keys, |row| {
        // SAFETY: the caller's promise.
        read(unsafe { &*pg_sys::heap_tuple_get_struct::<Form>(row) })
    })
}

pub fn class<T>(relation: Oid, read: impl FnOnce(&pg_sys::FormData_pg_class) -> T) -> Option<T> {
    // SAFETY: the cache's own struct.
    unsafe { form(SysCacheIdentifier::RELOID, [relation.into()], read) }
}

pub fn procedure<T>(function: Oid, read: impl FnOnce(&pg_sys::FormData_pg_proc) -> T) -> Option<T> {
    // SAFETY: as above.
    unsafe { form(SysCacheIdentifier::PROCOID, [function.into()], read) }
}

pub fn function(function: Oid) -> Function {
    let name = procedure(function, |it| {
        // SAFETY: a name ends in a zero.
        unsafe { CStr::from_ptr(it.proname.data.as_ptr()) }
            .to_string_lossy()
            .into_owned()
    });
    Function {
        name: name.unwrap_or_default(),
        is_built_in: is_built_in(function),
    }
}

pub fn operator_name(operator: Oid) -> String {
    // SAFETY: it returns null or a string.
    let name = unsafe {
        pg_sys::get_opname(operator)
            .as_ref()
            .map(|it| CStr::from_ptr(it))
    };
    name.unwrap_or_default().to_string_lossy().into()
}

pub fn is_not_null(relation: Oid, column: i16) -> bool {
    let read = |attribute: &pg_sys::FormData_pg_attribute| attribute.attnotnull;
    // SAFETY: as above.
    unsafe {
        form(
            SysCacheIdentifier::ATTNUM,
            [relation.into(), column.into()],
            read,
        ) == Some(true)
    }
}

pub fn is_partial(index: Oid) -> bool {
    // SAFETY: a row of pg_index, which has this column.
    let read = |row| unsafe {
        !pg_sys::heap_attisnull(
            row,
            pg_sys::Anum_pg_index_indpred as i32,
            std::ptr::null_mut(),
        )
    };
    row(SysCacheIdentifier::INDEXRELID, [index.into()], read) == Some(true)
}

/// The index's columns, if no two rows of its table can have the same values in them.
pub fn unique_columns(index: Oid) -> Option<Vec<i16>> {
    let read = |it: &pg_sys::FormData_pg_index| {
        // SAFETY: the key columns follow in the row.
        let columns = unsafe { it.indkey.values.as_slice(it.indnkeyatts as usize) };
        // An expression has the number 0.
        (it.indisunique && it.indisvalid && !columns.contains(&0)).then(|| columns.into())
    };
    // SAFETY: as above.
    unsafe { form(SysCacheIdentifier::INDEXRELID, [index.into()], read) }?
        .filter(|_| !is_partial(index))
}

/// Returns a column's `n_distinct` and `null_frac`, if it has been analyzed.
pub fn distinctness(relation: Oid, column: i16, with_children: bool) -> Option<(f32, f32)> {
    let keys = [relation.into(), column.into(), with_children.into()];
    let read = |it: &pg_sys::FormData_pg_statistic| (it.stadistinct, it.stanullfrac);
    // SAFETY: as above.
    unsafe { form(SysCacheIdentifier::STATRELATTINH, keys, read) }
}

pub fn has_variable_length(relation: Oid, column: i16) -> bool {
    let read = |attribute: &pg_sys::FormData_pg_attribute| attribute.attlen < 0;
    // SAFETY: as above.
    unsafe {
        form(
            SysCacheIdentifier::ATTNUM,
            [relation.into(), column.into()],
            read,
        ) == Some(true)
    }
}

/// Returns what `pg_stats` says of a column's order and its most common values.
pub fn keys(table: Oid, column: i16) -> OuterKeys {
    // SAFETY: the row is one of pg_statistic, and its numbers are read before the slot is released.
    let numbers = |row, kind: u32| unsafe {
        let mut slot = pg_sys::AttStatsSlot::default();
        let wanted = pg_sys::ATTSTATSSLOT_NUMBERS as i32;
        pg_sys::get_attstatsslot(&mut slot, row, kind as i32, Oid::INVALID, wanted);
        let each = (0..slot.nnumbers as usize).map(|at| f64::from(*slot.numbers.add(at)));
        let numbers = Vec::from_iter(each.filter(|number| number.is_finite()));
        pg_sys::free_attstatsslot(&mut slot);
        numbers
    };
    let read = |row| {
        let frequencies = numbers(row, pg_sys::STATISTIC_KIND_MCV);
        let correlation = numbers(row, pg_sys::STATISTIC_KIND_CORRELATION);
        OuterKeys {
            common: frequencies.len() as f64,
            common_share: frequencies.iter().sum(),
            correlation: correlation.first().map_or(0.0, |it| it.clamp(-1.0, 1.0)),
            run_share: 0.0,
        }
    };
    let keys = [table.into(), column.into(), false.into()];
    row(SysCacheIdentifier::STATRELATTINH, keys, read).unwrap_or_default()
}
