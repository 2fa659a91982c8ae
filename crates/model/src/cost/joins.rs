//! The charges for joins, and for the sorts and caches below them.
//!
//! R is a join's outer input and S its inner one. An entry takes `MAXALIGN(width) + 40` bytes, and
//! HT is the size of all of S's entries. In a parallel hash join that is the whole shared table, as
//! each worker probes all of it.
//!
//! ```text
//!              datamovecost's ws, r    rmptcost's steps                      rmptcost's r
//! Hash join    S, HT                   hash_build for each 64 bytes of S's   HT / batches
//!                                      entries, and at least one an entry;
//!                                      hash_probe for each row of R;
//!                                      hash_spill like hash_build, for both
//!                                      inputs outside the first batch
//! Nested loop  R + S, R                rescan and an in-cache hash_probe     S
//!                                      for each pair of rows
//! Merge join   R + S, the same         merged_row for each input row;        the sorted
//!                                      N log2 N of sort_comparison for an    input's entries
//!                                      input that it sorts
//! Materialize  S, the same
//! Memoize      entries × S, the same   memoize_lookup and hash_probe for     its hash table
//!                                      each row of R; hash_build for each
//!                                      key and row that it keeps
//! ```
//!
//! Every join also pays `joined_row` for each row that it puts out. If a merge join's first key has
//! a collation, its merged rows and comparisons each pay a `text_comparison` too. Its own
//! Materialize has no term, as that holds only one group of equal keys.

use super::{Access, CACHE_LINE_BYTES, Charge, OuterKeys, Prices};

/// The bytes that a hash table or a sort adds to each row.
const ENTRY_BYTES: f64 = 40.0;
/// The bytes that Memoize adds to each key.
const MEMOIZE_ENTRY_BYTES: f64 = 100.0;
const ALIGNMENT_BYTES: f64 = 8.0;
/// The planner says one row whenever it expects next to none, and is then often far off. A loop that
/// repeats a whole scan is charged as if each of its sides had at least this many rows.
const FEWEST_TRUSTED_ROWS: f64 = 4.0;
/// PostgreSQL takes totals within 1% as equal, and then prefers the loop, which starts sooner. A price on
/// the inputs widens that 1%, so such a loop pays this share of its total to lose the tie.
const LOOP_TIE_MARGIN: f64 = 0.02;

/// An intermediate result.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rows {
    pub count: f64,
    pub width_bytes: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Join {
    pub outer: Rows,
    pub inner: Rows,
    pub rows_out: f64,
}

/// What a sort or a merge join compares first.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Key {
    /// The type has a collation.
    Text,
    Other,
}

/// The room that an operator has before it spills, and before its spill reaches storage.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Memory {
    /// `work_mem`.
    pub work_bytes: f64,
    /// `effective_cache_size`.
    pub cache_bytes: f64,
}

impl Memory {
    pub const AMPLE: Self = Self {
        work_bytes: f64::INFINITY,
        cache_bytes: f64::INFINITY,
    };
}

impl Rows {
    pub fn bytes(self) -> f64 {
        self.count * self.width_bytes
    }

    /// A row's size in a hash table or a sort.
    fn entry_bytes(self) -> f64 {
        (self.width_bytes / ALIGNMENT_BYTES).ceil() * ALIGNMENT_BYTES + ENTRY_BYTES
    }

    fn cache_lines(self) -> f64 {
        self.count * (self.entry_bytes() / CACHE_LINE_BYTES).max(1.0)
    }
}

impl Prices {
    pub fn nested_loop(&self, join: Join) -> Charge {
        self.loop_over(join, join.outer.count * join.inner.count)
    }

    /// A semi-join or an anti-join through an index needs only the first row that a probe finds.
    pub fn nested_loop_to_first_match(&self, join: Join) -> Charge {
        self.loop_over(join, join.outer.count)
    }

    fn loop_over(&self, join: Join, pairs: f64) -> Charge {
        let Join { outer, inner, .. } = join;
        self.moving(outer.bytes() + inner.bytes(), outer.bytes())
            + self.pairs(pairs, inner)
            + self.accesses(Access::JoinedRow, join.rows_out, 0.0)
    }

    fn pairs(&self, count: f64, inner: Rows) -> Charge {
        // Each pair pays what a probe of a tiny hash table does, so that no price favours the loop.
        let like_a_probe = Charge {
            accesses: 0.0,
            ..self.accesses(Access::HashProbe, count, 0.0)
        };
        like_a_probe + self.accesses(Access::Rescan, count, inner.bytes())
    }

    /// What a loop adds whose inner side does not depend on the outer row, as its time grows with the
    /// errors of both estimates. `loop_cost` is the part of its cost that grows with them. `total_cost` is
    /// given if a hash join could take its place.
    pub fn fragile_loop(&self, join: Join, loop_cost: f64, total_cost: Option<f64>) -> Charge {
        if self.eta_rmp == 0.0 {
            return Charge::default();
        }
        let fewest = (join.outer.count.min(join.inner.count)).clamp(1.0, FEWEST_TRUSTED_ROWS);
        let pairs = self.pairs(join.outer.count * join.inner.count, join.inner);
        let for_more_rows =
            (loop_cost.max(0.0) + pairs.total()) * (FEWEST_TRUSTED_ROWS / fewest - 1.0);
        Charge {
            rmptcost: for_more_rows + total_cost.unwrap_or_default() * LOOP_TIE_MARGIN,
            ..Charge::default()
        }
    }

    /// A sort below the join is [charged apart](Self::sort).
    pub fn merge_join(&self, join: Join, key: Key) -> Charge {
        let Join { outer, inner, .. } = join;
        let rows_in = outer.count + inner.count;
        self.holding(outer.bytes() + inner.bytes())
            + self.comparisons(Access::MergedRow, key, rows_in, 0.0)
            + self.accesses(Access::JoinedRow, join.rows_out, 0.0)
    }

    pub fn sort(&self, rows: Rows, key: Key, memory: Memory) -> Charge {
        let count = rows.count * rows.count.max(2.0).log2();
        let bytes = rows.count * rows.entry_bytes();
        let in_memory = bytes.min(memory.work_bytes);
        let spilled_share = f64::from(bytes > memory.work_bytes);
        (self.comparisons(Access::SortComparison, key, count, in_memory)
            + self.spill(rows, spilled_share, memory))
        .before_the_first_row()
    }

    fn comparisons(&self, access: Access, key: Key, count: f64, bytes: f64) -> Charge {
        let of_text = if key == Key::Text { count } else { 0.0 };
        self.accesses(access, count, bytes) + self.accesses(Access::TextComparison, of_text, bytes)
    }

    /// `sharers` is the number of workers that share the table, as the planner counts them. With
    /// several `batches`, one is in memory at a time, and the others wait in files.
    pub fn hash_join(
        &self,
        join: Join,
        keys: OuterKeys,
        (sharers, batches): (f64, f64),
        memory: Memory,
    ) -> Charge {
        let Join { outer, inner, .. } = join;
        let table_bytes = inner.count * sharers * inner.entry_bytes();
        let batches = batches.max(1.0);
        let spill = |rows| self.spill(rows, 1.0 - 1.0 / batches, memory);
        let batch_bytes = table_bytes / batches;
        let build = self.moving(inner.bytes(), table_bytes)
            + self.accesses(Access::HashBuild, inner.cache_lines(), batch_bytes)
            + spill(inner);
        let hot = (keys.hot_share(outer.count), 0.0);
        // An estimate of more rows than both inputs have is often far off, so those pay the lower price.
        let found = join.rows_out.min(outer.count + inner.count);
        // The build is a startup cost, or a plan with a LIMIT would escape most of it.
        build.before_the_first_row()
            + self.partly_warm(Access::HashProbe, (outer.count, batch_bytes), hot)
            + spill(outer)
            + self.partly_warm(Access::JoinedRow, (found, batch_bytes), hot)
            + self.accesses(Access::JoinedRow, join.rows_out - found, 0.0)
    }

    fn spill(&self, rows: Rows, share: f64, memory: Memory) -> Charge {
        self.accesses(Access::HashSpill, rows.cache_lines() * share, 0.0)
            + self.spilling(rows.count * rows.entry_bytes() * share, memory)
    }

    pub fn materialize(&self, held: Rows) -> Charge {
        self.holding(held.bytes())
    }

    /// Memoize is a hash table of `entries` keys, each with the rows of one rescan.
    pub fn memoize(&self, entries: f64, each: Rows, lookups: f64) -> Charge {
        let table_bytes = entries * (MEMOIZE_ENTRY_BYTES + each.count * each.entry_bytes());
        self.holding(entries * each.bytes())
            + self.accesses(Access::MemoizeLookup, lookups, 0.0)
            + self.accesses(Access::HashProbe, lookups, table_bytes)
            + self.accesses(Access::HashBuild, entries * (1.0 + each.count), table_bytes)
    }
}
