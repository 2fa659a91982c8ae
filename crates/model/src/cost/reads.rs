//! What a page costs when it is not in PostgreSQL's buffers, and what a spill costs on storage.
//!
//! ```text
//! reads = pages past the buffers · kernel
//!       + pages from storage · (storage + page bytes · (η_dm − η_mem))
//! ```
//!
//! `kernel` and `storage` are the measured costs of a read from the kernel's cache and from
//! storage. Until storage is measured, a read pays only for its bounce. Each table and index pays
//! for its own reads, so a cached table's cost does not follow the bounces of other reads. Many
//! probes read each page from storage only once.

use super::table::LARGEST;
use super::{Charge, Formula, Memory, PriceTable, Prices};
use crate::{Setting, Units};

/// Linux starts to write dirty pages at this share of the memory that it can cache with, by default.
const DIRTY_BACKGROUND_RATIO: f64 = 0.1;
/// A statement may ask for a page many times, and only the first of them can miss.
const ACCESSES_TO_A_READ: f64 = 20.0;
/// Fewer accesses than this say nothing of how a relation is used.
const LEAST_ACCESSES: f64 = 1000.0;
/// The read costs are those of a page of this size.
const MEASURED_PAGE_BYTES: f64 = 8192.0;

/// What the measurement of the cost units found for a page. All are 0 if storage was not probed.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct ReadCosts {
    /// `seq_page_cost` and `random_page_cost` in the buffers, in multiples of a tuple's time.
    pub in_buffers: [f32; 2],
    /// The planner cost that a read from the kernel's cache adds.
    pub kernel_cache: f32,
    /// The planner cost that a read from storage adds, in order and at random.
    pub storage: [f32; 2],
}

/// The shares of one table's or one index's pages that a statement finds missing.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Residency {
    pub past_buffers: f64,
    /// The kernel's cache lacks these too.
    pub from_storage: f64,
    /// Whether it is larger than the buffers, so that a page misses them again at each visit.
    pub overflows_buffers: bool,
}

/// Some pages of one table or index that a scan asks for.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub visits: f64,
    pub distinct_pages: f64,
    pub page_bytes: f64,
    /// The share of them that the kernel reads ahead.
    pub in_order: f64,
}

impl ReadCosts {
    pub(super) fn is_valid(&self) -> bool {
        let [sequential, random] = self.storage;
        let is_a_unit = |cost: f32| Setting::SeqPageCost.range().contains(&cost.into());
        (self.in_buffers == [0.0; 2] || self.in_buffers.into_iter().all(is_a_unit))
            && [self.kernel_cache, sequential, random]
                .iter()
                .all(|cost| (0.0..=LARGEST).contains(cost))
    }

    pub(super) fn scaled(self, factor: f64) -> Self {
        let scale = |cost: f32| (cost * factor as f32).min(LARGEST);
        Self {
            kernel_cache: scale(self.kernel_cache),
            storage: self.storage.map(scale),
            ..self
        }
    }
}

impl Residency {
    /// The most that a relation's own reads allow either share to be. Where only its recent part is
    /// used, most of its pages can be absent and hardly any is ever missed.
    pub fn most_for(accesses: f64, hits: f64) -> f64 {
        match accesses < LEAST_ACCESSES {
            true => 1.0,
            false => (ACCESSES_TO_A_READ * (1.0 - hits / accesses)).clamp(0.0, 1.0),
        }
    }
}

impl Prices {
    /// Whether a page that is not in the buffers costs more, so that residency must be looked up.
    pub fn charges_reads(&self) -> bool {
        self.read_costs()
            .is_some_and(|(costs, bounce)| costs.storage != [0.0; 2] || bounce > 0.0)
    }

    /// The cost of reading a page from storage, in order and at random, if that has been measured.
    pub fn page_reads(&self) -> Option<[f64; 2]> {
        let (costs, _) = self.read_costs().filter(|it| it.0.storage != [0.0; 2])?;
        Some(
            costs
                .storage
                .map(|cost| f64::from(cost + costs.kernel_cache)),
        )
    }

    /// What bouncing adds to that now.
    pub fn page_bounce(&self) -> f64 {
        self.read_costs()
            .map_or(0.0, |(_, bounce)| bounce * MEASURED_PAGE_BYTES)
    }

    /// The units to plan with beside these prices. The measured page costs hold the whole server's
    /// share of reads, which each relation's own share replaces.
    pub fn units_beside(&self, mut units: Units) -> Units {
        if let Some((costs, _)) = self.read_costs().filter(|it| it.0.in_buffers != [0.0; 2]) {
            let pages = [Setting::SeqPageCost, Setting::RandomPageCost];
            for (page, cost) in pages.into_iter().zip(costs.in_buffers) {
                units[page] = units[page].map(|_| cost.into());
            }
        }
        units
    }

    /// Prices that give the same plan whatever is in memory at the moment.
    pub fn without_residency(self) -> Self {
        self.with_table(|table| PriceTable {
            reads: None,
            ..table
        })
    }

    pub(super) fn reading(&self, residency: Residency, pages: Reading) -> Charge {
        let Some((costs, bounce)) = self.read_costs() else {
            return Charge::default();
        };
        let copied = match residency.overflows_buffers {
            true => pages.visits,
            false => pages.distinct_pages,
        };
        let [sequential, random] = costs.storage.map(f64::from);
        let read = random + (sequential - random) * pages.in_order + bounce * pages.page_bytes;
        Charge {
            datamovecost: copied * residency.past_buffers * f64::from(costs.kernel_cache)
                + pages.distinct_pages * residency.from_storage * read,
            ..Charge::default()
        }
    }

    /// The write and the read of the part of a temporary file that the kernel does not hold back.
    pub(super) fn spilling(&self, bytes: f64, memory: Memory) -> Charge {
        let Some((costs, bounce)) = self.read_costs() else {
            return Charge::default();
        };
        let written = (bytes - DIRTY_BACKGROUND_RATIO * memory.cache_bytes).max(0.0);
        let [sequential, _] = costs.storage.map(f64::from);
        Charge {
            // A bounced read is copied twice, and a write once.
            datamovecost: written * (2.0 * sequential / MEASURED_PAGE_BYTES + 1.5 * bounce),
            ..Charge::default()
        }
    }

    /// Also returns the cost of bouncing a byte, which is the part of `eta_dm` that memory lacks.
    fn read_costs(&self) -> Option<(ReadCosts, f64)> {
        match &self.formula {
            Formula::Table(table) if self.eta_dm > 0.0 => {
                Some((table.reads?, (self.eta_dm - table.memory_eta_dm).max(0.0)))
            }
            _ => None,
        }
    }
}
