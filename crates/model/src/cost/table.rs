//! What each kind of access costs, by the size of the data that it lands in.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use super::ReadCosts;

/// The working sets at which a price is known. Up to the first, nothing misses.
pub const KNOT_BYTES: [f64; 6] = [
    (256 << 10) as f64,
    (1 << 20) as f64,
    (4 << 20) as f64,
    (16 << 20) as f64,
    (64 << 20) as f64,
    (256 << 20) as f64,
];
/// No machine needs a larger number in a table, and sums of smaller ones stay finite.
pub const LARGEST: f32 = 1e4;

/// One step of an operator's work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum Access {
    /// A cache line's worth of a row goes into a hash table.
    HashBuild,
    HashProbe,
    /// A cache line's worth of a row is written to a temporary file and read back.
    HashSpill,
    IndexDescent,
    /// An index leads to a page of the table.
    HeapFetch,
    /// A bitmap is made and freed.
    BitmapProbe,
    MemoizeLookup,
    /// A nested loop reads an inner row again.
    Rescan,
    SortComparison,
    MergedRow,
    /// A join of any method puts out a row.
    JoinedRow,
    /// A comparison takes this much longer if its keys are text.
    TextComparison,
    /// A scan turns to the next page of the table.
    ScannedPage,
    /// A scan waits for a row that the processor has not fetched ahead.
    WideRow,
    /// A scan steps over one more column of a row.
    Column,
    /// A filter reads a value of variable length.
    VariableValue,
    /// Two parallel workers start and end.
    WorkerStart,
}

impl Access {
    /// The segment has them in this order, so a new one goes at the end.
    pub const ALL: [Self; 17] = [
        Self::HashBuild,
        Self::HashProbe,
        Self::HashSpill,
        Self::IndexDescent,
        Self::HeapFetch,
        Self::BitmapProbe,
        Self::MemoizeLookup,
        Self::Rescan,
        Self::SortComparison,
        Self::MergedRow,
        Self::JoinedRow,
        Self::TextComparison,
        Self::ScannedPage,
        Self::WideRow,
        Self::Column,
        Self::VariableValue,
        Self::WorkerStart,
    ];

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::HashBuild => "hash_build",
            Self::HashProbe => "hash_probe",
            Self::HashSpill => "hash_spill",
            Self::IndexDescent => "index_descent",
            Self::HeapFetch => "heap_fetch",
            Self::BitmapProbe => "bitmap_probe",
            Self::MemoizeLookup => "memoize_lookup",
            Self::Rescan => "rescan",
            Self::SortComparison => "sort_comparison",
            Self::MergedRow => "merged_row",
            Self::JoinedRow => "joined_row",
            Self::TextComparison => "text_comparison",
            Self::ScannedPage => "scanned_page",
            Self::WideRow => "wide_row",
            Self::Column => "column",
            Self::VariableValue => "variable_value",
            Self::WorkerStart => "worker_start",
        }
    }

    /// The loads that wait for memory when all of them miss, assumed until prices are fitted.
    pub const fn random_loads(self) -> f64 {
        match self {
            Self::HashBuild | Self::HashProbe => 1.0,
            // The buffer's descriptor comes first, and then the page.
            Self::IndexDescent | Self::HeapFetch => 2.0,
            _ => 0.0,
        }
    }
}

/// A value at each of [`KNOT_BYTES`], which is linear in the size's logarithm between two of them.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Curve(pub [f32; KNOT_BYTES.len()]);

impl Curve {
    pub fn of(value_at: impl Fn(f64) -> f64) -> Self {
        Self(KNOT_BYTES.map(|bytes| value_at(bytes) as f32))
    }

    pub fn at(&self, bytes: f64) -> f64 {
        let last = KNOT_BYTES.len() - 1;
        // Each knot is four times the one before.
        let place = ((bytes / KNOT_BYTES[0]).max(1.0).log2() / 2.0).min(last as f64);
        let below = (place as usize).min(last - 1);
        let [low, high] = [self.0[below], self.0[below + 1]].map(f64::from);
        low + (high - low) * (place - below as f64)
    }

    pub fn is_valid(&self) -> bool {
        (self.0.iter()).all(|value| (0.0..=LARGEST).contains(value))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Price {
    /// The cost inside the cache that the measured units leave out.
    pub base: f32,
    /// What a larger working set adds, in loads that miss both the cache and the TLB.
    pub misses: Curve,
}

/// A price for each access.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(
    feature = "serde",
    serde(from = "BTreeMap<Access, Price>", into = "BTreeMap<Access, Price>")
)]
pub struct AccessPrices([Price; Access::ALL.len()]);

#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct PriceTable {
    /// The budget that the curves go with. Under any other budget they shift in proportion.
    pub cache_budget_bytes: f64,
    /// The part of `eta_dm` that the measured units and the prices hold already.
    pub included_eta_dm: f64,
    /// The most of `eta_dm` that data in memory pays. The rest is for bouncing a read.
    #[cfg_attr(feature = "serde", serde(default = "PriceTable::all_of_eta_dm"))]
    pub memory_eta_dm: f64,
    /// The share of loads that miss the cache.
    pub miss_shares: Curve,
    pub prices: AccessPrices,
    /// With these, each table and index pays for its own reads.
    #[cfg_attr(
        feature = "serde",
        serde(default, skip_serializing_if = "Option::is_none")
    )]
    pub reads: Option<ReadCosts>,
}

impl PriceTable {
    /// The `memory_eta_dm` of a table that sets no part of `eta_dm` aside for reads.
    pub fn all_of_eta_dm() -> f64 {
        *crate::Name::EtaDm.range().end()
    }

    /// A table that charges nothing.
    pub fn empty(cache_budget_bytes: f64) -> Self {
        Self {
            cache_budget_bytes,
            included_eta_dm: 0.0,
            memory_eta_dm: Self::all_of_eta_dm(),
            miss_shares: Curve::default(),
            prices: AccessPrices::default(),
            reads: None,
        }
    }

    pub fn is_valid(&self) -> bool {
        use crate::Name::{CacheBudgetBytes, EtaDm};
        CacheBudgetBytes.check(self.cache_budget_bytes).is_ok()
            && EtaDm.check(self.included_eta_dm).is_ok()
            && EtaDm.check(self.memory_eta_dm).is_ok()
            && self.reads.is_none_or(|reads| reads.is_valid())
            && self.miss_shares.is_valid()
            && (self.prices.0.iter())
                .all(|price| (0.0..=LARGEST).contains(&price.base) && price.misses.is_valid())
    }

    /// Multiplies what does not follow from the etas.
    pub(super) fn scaled(self, factor: f64) -> Self {
        let scale = |price: Price| Price {
            base: (price.base * factor as f32).min(LARGEST),
            ..price
        };
        Self {
            included_eta_dm: (self.included_eta_dm * factor).min(1.0),
            prices: AccessPrices(self.prices.0.map(scale)),
            reads: self.reads.map(|reads| reads.scaled(factor)),
            ..self
        }
    }
}

impl AccessPrices {
    pub fn of(price: impl FnMut(Access) -> Price) -> Self {
        Self(Access::ALL.map(price))
    }
}

impl From<BTreeMap<Access, Price>> for AccessPrices {
    fn from(prices: BTreeMap<Access, Price>) -> Self {
        Self::of(|access| prices.get(&access).copied().unwrap_or_default())
    }
}

impl From<AccessPrices> for BTreeMap<Access, Price> {
    fn from(prices: AccessPrices) -> Self {
        let all = Access::ALL.into_iter().zip(prices.0);
        all.filter(|(_, price)| *price != Price::default())
            .collect()
    }
}

impl Index<Access> for AccessPrices {
    type Output = Price;

    fn index(&self, access: Access) -> &Price {
        &self.0[access as usize]
    }
}

impl IndexMut<Access> for AccessPrices {
    fn index_mut(&mut self, access: Access) -> &mut Price {
        &mut self.0[access as usize]
    }
}
