//! Tells whether an object has been redefined since a sample was taken.
//!
//! A replay runs with the sampled role's rights, so it must not run code which that role has never
//! asked for. An object keeps its id through `CREATE OR REPLACE`, a new policy or a new index, but
//! each of those writes a row to the catalog, and that row names its transaction.

#![allow(unsafe_code)]

use std::ptr::null_mut;

use cvmtune_model::statement::Unseen;
use pgrx::pg_sys::{self, Datum, HeapTuple, Oid, SysCacheIdentifier};

use crate::server::catalog;

/// `pg_depend`, its index on the referenced object, and its columns, which pgrx does not bind.
const DEPEND: u32 = 2608;
const DEPEND_REFERENCE_INDEX: u32 = 2674;
const CLASSID: i32 = 1;
const REFERENCE: [i16; 2] = [4, 5];
const DEPTYPE: i32 = 7;

#[derive(Clone, Copy)]
pub struct Since(pub Unseen);

impl Since {
    pub fn has_changed(self, catalog: Oid, object: Oid) -> bool {
        match catalog {
            _ if catalog::is_built_in(object) => false,
            pg_sys::ProcedureRelationId => {
                let schema = catalog::procedure(object, |it| it.pronamespace);
                self.has_new_row(SysCacheIdentifier::PROCOID, object, schema)
            }
            pg_sys::RelationRelationId => {
                // A plain table's own row holds no code, and changes with each TRUNCATE.
                let has_code = |it: &pg_sys::FormData_pg_class| {
                    (it.relhasrules || it.relrowsecurity).then_some(it.relnamespace)
                };
                let schema = catalog::class(object, has_code).flatten();
                self.has_new_row(SysCacheIdentifier::RELOID, object, schema)
                    || self.has_new_part(catalog, object)
            }
            _ => self.has_new_part(catalog, object),
        }
    }

    fn has_new_row(
        self,
        cache: SysCacheIdentifier::Type,
        object: Oid,
        schema: Option<Oid>,
    ) -> bool {
        let is_new = |cache, id: Oid| {
            catalog::row(cache, [id.into()], |row| self.is_new(row)) != Some(false)
        };
        schema.is_some_and(|schema| {
            is_new(cache, object) || is_new(SysCacheIdentifier::NAMESPACEOID, schema)
        })
    }

    /// A part is a rule, a policy, an index, a constraint, a statistics object or a child table.
    fn has_new_part(self, catalog: Oid, object: Oid) -> bool {
        let mut keys = [pg_sys::ScanKeyData::default(); 2];
        let lock = pg_sys::AccessShareLock as pg_sys::LOCKMODE;
        // SAFETY: the steps of any scan of a catalog. The columns are those of pg_depend.
        unsafe {
            for ((key, column), value) in keys.iter_mut().zip(REFERENCE).zip([catalog, object]) {
                let equal = pg_sys::BTEqualStrategyNumber as u16;
                pg_sys::ScanKeyInit(key, column, equal, pg_sys::F_OIDEQ.into(), value.into());
            }
            let table = pg_sys::table_open(DEPEND.into(), lock);
            let index = DEPEND_REFERENCE_INDEX.into();
            let scan =
                pg_sys::systable_beginscan(table, index, true, null_mut(), 2, keys.as_mut_ptr());
            let column =
                |row, number| pg_sys::SPI_getbinval(row, (*table).rd_att, number, &mut false);
            let is_a_part = |row| {
                column(row, DEPTYPE).value() as u8 != b'n'
                    || column(row, CLASSID) == Datum::from(pg_sys::RelationRelationId)
                        && catalog == pg_sys::RelationRelationId
            };
            let mut rows = std::iter::from_fn(|| {
                Some(pg_sys::systable_getnext(scan)).filter(|row| !row.is_null())
            });
            let has_one = rows.any(|row| self.is_new(row) && is_a_part(row));
            pg_sys::systable_endscan(scan);
            pg_sys::table_close(table, lock);
            has_one
        }
    }

    /// It reads the raw `xmin`, as the database's owner could otherwise freeze a row to hide it.
    fn is_new(self, row: HeapTuple) -> bool {
        // SAFETY: a live row of a catalog.
        let (xmin, next) = unsafe {
            (
                (*(*row).t_data).t_choice.t_heap.t_xmin,
                pg_sys::ReadNextFullTransactionId().value as u32,
            )
        };
        self.0.includes(xmin.into(), next)
    }
}
