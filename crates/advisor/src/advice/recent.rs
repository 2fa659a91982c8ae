//! What a running daemon knows of the recent past, and how the advice follows from it.

use std::collections::BTreeSet;

use cvmtune_client::facts::Statistics;
use cvmtune_probe::Interval;
use cvmtune_report::text::percent;
use serde::{Deserialize, Serialize};

use super::{Basis, Gain, Item};
use crate::overhead::{Breakdown, Cause};

/// An item is advised once what it can lower takes this share of the time.
pub(super) const LEAST_SHARE: f64 = 0.03;
/// It then stays until that has fallen to this, so that it does not come and go.
const LEAST_SHARE_TO_STAY: f64 = 0.01;
const LEAST_SPEEDUP: f64 = 1.01;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RecentPast {
    /// The last quarter of an hour or more, once that holds enough work to judge by.
    pub overhead: Option<Breakdown>,
    /// Whether the server has stopped or gone quiet since, so that `overhead` is not of the present.
    pub has_ended: bool,
    /// The items whose causes have reached the least share, and have not faded since.
    pub costly: BTreeSet<Item>,
    /// The server's statistics as they were up to an hour ago.
    pub statistics: Option<Statistics>,
}

impl RecentPast {
    /// The advice goes by at least this much of the clock, and of PostgreSQL's time.
    pub const SECONDS: f64 = 900.0;
    pub const BUSY_SECONDS: f64 = 30.0;

    pub fn take_overhead(&mut self, overhead: Breakdown) {
        let is_costly = |item: &Item| {
            let least = match self.costly.contains(item) {
                true => LEAST_SHARE_TO_STAY,
                false => LEAST_SHARE,
            };
            share_of(*item, &overhead).is_some_and(|share| share >= least)
        };
        self.costly = Item::ALL.into_iter().filter(is_costly).collect();
        (self.overhead, self.has_ended) = (Some(overhead), false);
    }

    /// Returns the gain of an item that can lower nothing but a cause with a known share, and
    /// whether that is worth the change.
    pub(super) fn gain(
        &self,
        item: Item,
        huge_page_saving_ns: Option<Interval>,
    ) -> Option<(Gain, bool)> {
        let (cause, caveat) = match item {
            Item::HaltPolling => (Cause::Wakeups, "Polling saves most of that."),
            Item::Allocator => (
                Cause::PageFaults,
                "Those of new connections and of shared_buffers stay.",
            ),
            Item::DmCrypt => (Cause::StorageWait, "Only the hand-overs in that are saved."),
            Item::HugePages if huge_page_saving_ns.is_some_and(|ns| ns.low <= 0.0) => (
                Cause::PageFaults,
                "Huge pages save those of shared_buffers, and no translation time here.",
            ),
            _ => return None,
        };
        let share = self.overhead.as_ref()?.share_of(cause)?;
        let text = format!(
            "Lately, {} took {} of PostgreSQL's time.",
            cause.label(),
            percent(share)
        );
        Some(match self.costly.contains(&item) {
            true => {
                let speedup = (item == Item::HaltPolling).then_some(1.0 / (1.0 - share));
                (
                    Gain::new(Basis::Estimated, speedup, format!("{text} {caveat}")),
                    true,
                )
            }
            false => (Gain::new(Basis::Estimated, None, text), false),
        })
    }

    /// Whether an item that keeps its rule's own gain has too little to lower.
    pub(super) fn rules_out(&self, item: Item, speedup: Option<f64>) -> bool {
        let Some(overhead) = self
            .overhead
            .as_ref()
            .filter(|_| !self.costly.contains(&item))
        else {
            return false;
        };
        match item {
            // The rule's own figure covers the copies, and the share the reads from storage.
            Item::SharedBuffers => speedup.is_some_and(|it| it < LEAST_SPEEDUP),
            Item::IoMethod => share_of(item, overhead).is_some(),
            _ => false,
        }
    }
}

/// The share of the time that an item can lower, as far as it is known.
pub(super) fn share_of(item: Item, overhead: &Breakdown) -> Option<f64> {
    let lowered = overhead
        .shares
        .iter()
        .filter(|it| it.cause.items().contains(&item));
    lowered.map(|it| it.share).reduce(|sum, share| sum + share)
}
