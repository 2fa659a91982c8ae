//! Puts the measured cost units in place of the server's while a calibrated plan is made.

use std::sync::OnceLock;

use cvmtune_model::cost::Memory;
use cvmtune_model::{Setting, Units};
use pgrx::pg_sys::{self, GucSource, config_generic};

use super::{LockedRelation, session};

/// The planner's cost settings, in the order of [`Setting::ALL`]. The cache size is in pages.
#[derive(Clone, Copy, PartialEq)]
pub struct Costs([f64; 5]);

/// Restores the earlier costs when dropped.
pub struct Replaced(Costs);

impl Costs {
    pub fn now() -> Self {
        // SAFETY: plain globals, and a server process has one thread.
        Self(unsafe {
            [
                pg_sys::seq_page_cost,
                pg_sys::random_page_cost,
                pg_sys::cpu_index_tuple_cost,
                pg_sys::cpu_operator_cost,
                pg_sys::effective_cache_size.into(),
            ]
        })
    }

    /// Converts `units` to costs. It fails if the user has overridden any, as they form one set.
    pub fn measured(
        units: Units,
        tables: impl IntoIterator<Item = LockedRelation>,
    ) -> Result<Option<Self>, &'static str> {
        if units == Units::default() {
            return Ok(None);
        }
        if is_set_below_the_server(None) {
            return Err(
                "the measured units are left out: a cost is set for this session, role or database",
            );
        }
        if tables.into_iter().any(has_tablespace_costs) {
            return Err("the measured units are left out: a tablespace has costs of its own");
        }
        Ok(Some(Self::now().with(units.iter())))
    }

    /// This session's costs if `units` were the server's.
    pub fn for_the_server(units: Units) -> Self {
        Self::now().with(
            units
                .iter()
                .filter(|&(setting, _)| !is_set_below_the_server(Some(setting))),
        )
    }

    pub fn units(self) -> Units {
        let mut units = Units::default();
        for setting in Setting::ALL {
            units[setting] = Some(self.0[setting as usize] / Self::of_one_unit(setting));
        }
        units
    }

    fn with(mut self, units: impl Iterator<Item = (Setting, f64)>) -> Self {
        for (setting, measured) in units {
            self.0[setting as usize] = measured * Self::of_one_unit(setting);
        }
        let cache_pages = &mut self.0[Setting::EffectiveCacheSize as usize];
        *cache_pages = f64::from(*cache_pages as i32);
        self
    }

    fn of_one_unit(setting: Setting) -> f64 {
        match setting {
            Setting::EffectiveCacheSize => 1.0 / f64::from(pg_sys::BLCKSZ),
            // SAFETY: as above.
            _ => setting.anchored(1.0, unsafe { pg_sys::cpu_tuple_cost }),
        }
    }

    /// The memory that the planning under way may count on.
    pub fn memory() -> Memory {
        Memory {
            work_bytes: f64::from(session::work_mem_kib()) * 1024.0,
            cache_bytes: Self::now().0[Setting::EffectiveCacheSize as usize]
                * f64::from(pg_sys::BLCKSZ),
        }
    }

    /// Returns these costs, but keeps any that a function's SET has changed from `applied`.
    pub fn where_still(self, applied: Self) -> Self {
        let now = Self::now();
        Self(std::array::from_fn(|at| {
            if now.0[at] == applied.0[at] {
                self.0[at]
            } else {
                now.0[at]
            }
        }))
    }

    pub fn apply(self) -> Replaced {
        let earlier = Replaced(Self::now());
        self.write();
        earlier
    }

    fn write(self) {
        let [seq_page, random_page, index_tuple, operator, cache_pages] = self.0;
        // SAFETY: as above.
        unsafe {
            (pg_sys::seq_page_cost, pg_sys::random_page_cost) = (seq_page, random_page);
            (pg_sys::cpu_index_tuple_cost, pg_sys::cpu_operator_cost) = (index_tuple, operator);
            pg_sys::effective_cache_size = cache_pages as i32;
        }
    }
}

impl Drop for Replaced {
    fn drop(&mut self) {
        self.0.write();
    }
}

/// Without a `setting`, it asks about all five and `cpu_tuple_cost`.
fn is_set_below_the_server(setting: Option<Setting>) -> bool {
    /// The addresses of the cost settings' `config_generic` records, which are static.
    static RECORDS: OnceLock<Vec<(Option<Setting>, usize)>> = OnceLock::new();
    let cost = |record: *mut config_generic| {
        // SAFETY: each record has a name.
        let name = unsafe { std::ffi::CStr::from_ptr((*record).name) }.to_bytes();
        let setting = (Setting::ALL.into_iter()).find(|it| it.as_str().as_bytes() == name);
        (setting.is_some() || name == b"cpu_tuple_cost")
            .then(|| (setting, record.expose_provenance()))
    };
    let records = RECORDS.get_or_init(|| {
        session::setting_records()
            .into_iter()
            .filter_map(cost)
            .collect()
    });
    records.iter().any(|&(own, address)| {
        // SAFETY: as above.
        let source =
            unsafe { (*std::ptr::with_exposed_provenance::<config_generic>(address)).source };
        source > GucSource::PGC_S_ARGV && (setting.is_none() || setting == own)
    })
}

fn has_tablespace_costs(table: LockedRelation) -> bool {
    // A tablespace without costs of its own returns the server's, so make those negative.
    let _marked = Costs([-1.0, -1.0, 0.0, 0.0, 1.0]).apply();
    table
        .indexes()
        .into_iter()
        .chain([table.oid()])
        .any(|part| {
            let (mut random, mut sequential) = (0.0, 0.0);
            // SAFETY: both only read the catalog's caches.
            unsafe {
                let tablespace = pg_sys::get_rel_tablespace(part);
                pg_sys::get_tablespace_page_costs(tablespace, &mut random, &mut sequential);
            }
            random >= 0.0 || sequential >= 0.0
        })
}
