//! Builds a timed query together with what the extension would charge its plan.

use std::collections::BTreeMap;

use cvmtune_model::cost::{
    Charge, Columns, IndexScan, Join, Key, Memory, OuterKeys, Prices, Rows, Table,
};

use super::tables::Relation;

const PAGE_BYTES: f64 = 8192.0;
/// The largest hash table fits in this.
const AMPLE_WORK_MEM_MIB: u32 = 96;

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    /// The query is a plain scan, which the units alone predict.
    Reference,
    Fit,
    Check,
}

/// What a plan's charge depends on besides the prices.
#[derive(Clone, Copy)]
pub struct Circumstances {
    pub hash_batches: f64,
    pub memory: Memory,
}

type Charging = Box<dyn Fn(&Prices, Circumstances) -> Charge>;

pub struct Case {
    pub name: String,
    pub used_for: Use,
    pub sql: String,
    /// The `enable_*` settings that are on.
    pub methods: &'static [&'static str],
    pub work_mem_mib: u32,
    /// A node that the plan must have.
    pub node_type: &'static str,
    charge: Charging,
}

impl Case {
    fn new(
        sql: String,
        (methods, node_type): (&'static [&'static str], &'static str),
        charge: impl Fn(&Prices, Circumstances) -> Charge + 'static,
    ) -> Self {
        Self {
            name: sql.clone(),
            used_for: Use::Fit,
            sql,
            methods,
            work_mem_mib: AMPLE_WORK_MEM_MIB,
            node_type,
            charge: Box::new(charge),
        }
    }

    /// A parallel scan of a catalog that is small on every server.
    pub fn of_workers() -> Self {
        let sql = "SELECT FROM pg_catalog.pg_operator WHERE oprkind = '?'";
        Self::new(sql.into(), (&[], "Gather"), |prices, _| {
            prices.worker_start()
        })
    }

    pub fn has_workers(&self) -> bool {
        self.node_type == "Gather"
    }

    pub fn charge(&self, prices: &Prices, hash_batches: f64) -> f64 {
        let memory = Memory {
            work_bytes: f64::from(self.work_mem_mib << 20),
            ..Memory::AMPLE
        };
        (self.charge)(
            prices,
            Circumstances {
                hash_batches,
                memory,
            },
        )
        .total()
    }

    pub fn within_mib(self, work_mem_mib: u32) -> Self {
        Self {
            work_mem_mib,
            ..self
        }
    }

    /// Makes it a check, which `settings show` lists under this name.
    pub fn checking(self, name: &str) -> Self {
        Self {
            name: name.into(),
            used_for: Use::Check,
            ..self
        }
    }
}

/// A scratch table, as one query reads it.
#[derive(Clone, Copy)]
pub struct Scan<'a> {
    relations: &'a BTreeMap<String, Relation>,
    prefix: &'static str,
    table: Table,
    /// The rows that it puts out, and their width.
    out: Rows,
    /// The share of the table that is read before a `LIMIT` ends the query.
    share: f64,
}

impl<'a> Scan<'a> {
    pub fn of(relations: &'a BTreeMap<String, Relation>, prefix: &'static str, rows: u32) -> Self {
        let pages = relations
            .get(&format!("{prefix}_{rows}"))
            .map(|it| it.pages);
        Self {
            relations,
            prefix,
            table: Table {
                pages: pages.unwrap_or_default(),
                tuples: rows.into(),
                page_bytes: PAGE_BYTES,
                ..Table::default()
            },
            out: Rows {
                count: rows.into(),
                width_bytes: 4.0,
            },
            share: 1.0,
        }
    }

    fn name(self) -> String {
        format!("{}_{}", self.prefix, self.table.tuples)
    }

    fn number_of(self, column: &str) -> f64 {
        let table = self.relations.get(&self.name());
        let at = table.and_then(|it| it.columns.iter().position(|name| name == column));
        at.map_or(0.0, |at| at as f64 + 1.0)
    }

    /// This is the last column that is read of each row.
    pub fn up_to(mut self, column: &str) -> Self {
        self.table.columns.needed = self.number_of(column);
        self
    }

    pub fn of_width(mut self, bytes: u32) -> Self {
        self.out.width_bytes = bytes.into();
        self
    }

    pub fn first(mut self, rows: u32) -> Self {
        (self.out.count, self.share) = (rows.into(), f64::from(rows) / self.table.tuples);
        self
    }

    /// A filter on this column passes no row. It reads so many values of variable length.
    pub fn filtered_on(mut self, column: &str, variable: u32) -> Self {
        self.table.columns = Columns {
            filtered: self.number_of(column),
            variable: variable.into(),
            needed: 0.0,
        };
        self.out.count = 0.0;
        self
    }

    fn sequentially(self) -> impl Fn(&Prices) -> Charge + use<> {
        let Self {
            table, out, share, ..
        } = self;
        move |prices| (prices.sequential_scan(table, out.count / share, 1.0)).times(share)
    }

    pub fn alone(self, filter: &str) -> Case {
        let (sql, scan) = (
            format!("SELECT FROM {} WHERE {filter}", self.name()),
            self.sequentially(),
        );
        Case::new(sql, (&[], "Seq Scan"), move |prices, _| scan(prices))
    }

    pub fn sorted_by(self, column: &str, key: Key) -> Case {
        let sql = format!("SELECT key FROM {} ORDER BY {column}", self.name());
        let (scan, rows) = (self.up_to(column).sequentially(), self.out);
        Case::new(sql, (&[], "Sort"), move |prices, now| {
            scan(prices) + prices.sort(rows, key, now.memory)
        })
    }

    /// `rest` follows `ON`, and may end in more clauses.
    pub fn join(self, inner: Self, rest: &str) -> Joining<'a> {
        Joining {
            outer: self,
            inner,
            columns: "",
            rest: rest.into(),
            rows_out: self.out.count,
            keys: OuterKeys::default(),
        }
    }

    fn index(self, column: &str, entries: Entries, keys: OuterKeys) -> IndexScan {
        let index = self.relations.get(&format!("{}_{column}_idx", self.name()));
        let in_order = self.table.pages / self.table.tuples;
        let (rows, scatter, correlation) = match entries {
            Entries::Scattered(rows) => (rows, 1.0, 0.0),
            Entries::InRuns { rows, run } => (rows, in_order + 1.0 / f64::from(run), 0.0),
            Entries::InOrder(rows) => (rows, in_order, 1.0),
        };
        IndexScan {
            index_pages: index.map_or(0.0, |it| it.pages),
            selectivity: f64::from(rows) / self.table.tuples,
            heap_share: 1.0,
            correlation,
            scatter: Some(scatter),
            keys,
            ..IndexScan::default()
        }
    }

    /// One scan through the index, for the values of `column` below `end`.
    pub fn range(self, by: Probe, column: &str, end: u32, entries: Entries) -> Case {
        let sql = format!("SELECT last FROM {} WHERE {column} < {end}", self.name());
        let scan = self.index(column, entries, OuterKeys::default());
        let table = self.up_to("last").table;
        let (plan, charge) = by.plan();
        Case::new(sql, plan, move |prices, _| {
            charge(
                prices,
                table,
                scan,
                (1.0, scan.selectivity * table.tuples),
                1.0,
            )
        })
    }
}

/// How many rows a probe finds, and how they lie in the table.
#[derive(Clone, Copy)]
pub enum Entries {
    Scattered(u32),
    InRuns { rows: u32, run: u32 },
    InOrder(u32),
}

#[derive(Clone, Copy)]
pub enum Probe {
    Index,
    Bitmap,
    /// The probes have so many different keys.
    Memoized(u32),
}

type ProbeCharge = fn(&Prices, Table, IndexScan, (f64, f64), f64) -> Charge;

impl Probe {
    fn plan(self) -> ((&'static [&'static str], &'static str), ProbeCharge) {
        match self {
            Self::Index => (
                (&["nestloop", "indexscan"], "Index Scan"),
                Prices::index_scan,
            ),
            Self::Bitmap => (
                (&["nestloop", "bitmapscan"], "Bitmap Heap Scan"),
                Prices::bitmap_scan,
            ),
            Self::Memoized(_) => (
                (&["nestloop", "indexscan", "memoize"], "Memoize"),
                Prices::index_scan,
            ),
        }
    }
}

/// A join of `o` and `i`, for which no method is chosen yet.
pub struct Joining<'a> {
    outer: Scan<'a>,
    inner: Scan<'a>,
    columns: &'static str,
    rest: String,
    rows_out: f64,
    keys: OuterKeys,
}

impl Joining<'_> {
    pub fn selecting(self, columns: &'static str) -> Self {
        Self { columns, ..self }
    }

    pub fn finding_nothing(self) -> Self {
        Self {
            rows_out: 0.0,
            ..self
        }
    }

    pub fn with_keys(self, keys: OuterKeys) -> Self {
        Self { keys, ..self }
    }

    fn sql(&self, kind: &str) -> String {
        let (outer, inner) = (self.outer.name(), self.inner.name());
        format!(
            "SELECT {} FROM {outer} o {kind} {inner} i ON {}",
            self.columns, self.rest
        )
    }

    fn sides(&self) -> (Join, impl Fn(&Prices) -> Charge + use<>) {
        let join = Join {
            outer: self.outer.out,
            inner: self.inner.out,
            rows_out: self.rows_out,
        };
        let [outer, inner] = [self.outer, self.inner].map(Scan::sequentially);
        (join, move |prices: &Prices| outer(prices) + inner(prices))
    }

    pub fn by_hash(self) -> Case {
        let ((join, scans), keys) = (self.sides(), self.keys);
        Case::new(
            self.sql("JOIN"),
            (&["hashjoin"], "Hash"),
            move |prices, now| {
                scans(prices) + prices.hash_join(join, keys, (1.0, now.hash_batches), now.memory)
            },
        )
    }

    pub fn by_merge(self, key: Key) -> Case {
        let (join, scans) = self.sides();
        Case::new(
            self.sql("JOIN"),
            (&["mergejoin"], "Merge Join"),
            move |prices, now| {
                let [outer, inner] =
                    [join.outer, join.inner].map(|it| prices.sort(it, key, now.memory));
                scans(prices) + prices.merge_join(join, key) + outer + inner
            },
        )
    }

    /// A left join keeps the planner from swapping the sides.
    pub fn by_rescans(self) -> Case {
        let (join, scans) = self.sides();
        let plan = (&["nestloop", "material"][..], "Materialize");
        Case::new(self.sql("LEFT JOIN"), plan, move |prices, _| {
            scans(prices) + prices.nested_loop(join)
        })
    }

    /// A nested loop through the index on the inner table's `column`.
    pub fn by_probes(self, by: Probe, column: &str, entries: Entries) -> Case {
        let (outer, lookups) = (self.outer.sequentially(), self.outer.out.count);
        let table = self.inner.table;
        let scan = self.inner.index(column, entries, self.keys);
        let each = Rows {
            count: scan.selectivity * table.tuples,
            width_bytes: 4.0,
        };
        let join = Join {
            outer: self.outer.out,
            inner: each,
            rows_out: lookups * each.count,
        };
        let (plan, charge) = by.plan();
        Case::new(self.sql("LEFT JOIN"), plan, move |prices, _| {
            let (probes, cache) = match by {
                Probe::Memoized(keys) => (keys.into(), prices.memoize(keys.into(), each, lookups)),
                _ => (lookups, Charge::default()),
            };
            let probe = charge(prices, table, scan, (probes, each.count), 1.0);
            outer(prices) + probe.times(probes) + cache + prices.nested_loop(join)
        })
    }
}
