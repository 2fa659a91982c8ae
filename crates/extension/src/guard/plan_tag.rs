//! The plan tag: what the executor must know about a plan, stored in it so that copies keep it.
//!
//! `PlannedStmt` has no field for an extension's data. But the plan cache ignores a dependency on a
//! cache that does not exist, so the tag is a few such dependencies, holding one word each.

#![allow(unsafe_code)]

use cvmtune_model::guard::{PlanFingerprint, StatementId};
use pgrx::pg_sys::{PlanInvalItem, PlannedStmt};

use super::invalidation;
use crate::planner::Plan;
use crate::server::list;

const NO_CACHE: i32 = i32::from_be_bytes(*b"cvmt");
const WORDS: usize = 7;

#[derive(Clone, Copy)]
pub struct PlanTag {
    pub stock: PlanFingerprint,
    /// The shape of this plan, or `None` if it is the stock plan.
    pub shape: Option<u32>,
    pub epoch: Option<u32>,
    /// Identifies the spare plans that may run in this plan's place.
    pub ticket: Option<u32>,
}

impl PlanTag {
    pub fn plain(stock: PlanFingerprint) -> Self {
        Self {
            stock,
            shape: None,
            epoch: None,
            ticket: None,
        }
    }

    pub fn attach_to(self, mut plan: Plan, statement: StatementId) -> Plan {
        let options = [self.shape, self.epoch, self.ticket];
        let present = options
            .iter()
            .rev()
            .fold(0, |bits, option| bits << 1 | u32::from(option.is_some()));
        let [shape, epoch, ticket] = options.map(Option::unwrap_or_default);
        let cost = self.stock.cost.to_bits();
        let words: [u32; WORDS] = [
            self.stock.shape,
            (cost >> 32) as u32,
            cost as u32,
            present,
            shape,
            epoch,
            ticket,
        ];
        // A verdict holds for one role, so another role must plan again.
        plan.depend_on_role();
        plan.depend_on(invalidation::CACHE, invalidation::hash(statement));
        words
            .into_iter()
            .for_each(|word| plan.depend_on(NO_CACHE, word));
        plan
    }

    /// Reads a plan's tag. Every statement calls this unguarded, so it must not panic or raise.
    ///
    /// # Safety
    /// `statement` is a live plan.
    pub unsafe fn of(statement: *const PlannedStmt) -> Option<Self> {
        // SAFETY: the caller's promise, and the list holds nothing else.
        let mut words = unsafe {
            let items = list::items::<PlanInvalItem>((*statement).invalItems);
            items
                .filter(|&item| (*item).cacheId == NO_CACHE)
                .map(|item| (*item).hashValue)
        };
        let (shape, high, low, present) =
            (words.next()?, words.next()?, words.next()?, words.next()?);
        let mut option = |bit: u32| words.next().filter(|_| present >> bit & 1 == 1);
        Some(Self {
            stock: PlanFingerprint {
                shape,
                cost: f64::from_bits(u64::from(high) << 32 | u64::from(low)),
            },
            shape: option(0),
            epoch: option(1),
            ticket: option(2),
        })
    }
}
