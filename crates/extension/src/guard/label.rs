//! What the executor needs to know of a plan, written into the plan so that every copy has it.
//!
//! A plan has no room for an extension's data. But the plan cache skips a dependency on a cache
//! that does not exist, so a few of those, at the end of the list, hold a word each.

#![allow(unsafe_code)]

use cvmtune_model::guard::{PlanFingerprint, StatementId};
use pgrx::pg_sys::{PlanInvalItem, PlannedStmt};

use super::news;
use crate::planner::Plan;
use crate::server::list;

const NO_CACHE: i32 = i32::from_be_bytes(*b"cvmt");
const WORDS: usize = 7;

#[derive(Clone, Copy)]
pub struct Label {
    pub stock: PlanFingerprint,
    /// The plan's own, unless it is the stock plan.
    pub shape: Option<u32>,
    pub epoch: Option<u32>,
    /// Names the plans that are kept aside for it.
    pub ticket: Option<u32>,
}

impl Label {
    pub fn plain(stock: PlanFingerprint) -> Self {
        Self {
            stock,
            shape: None,
            epoch: None,
            ticket: None,
        }
    }

    pub fn put_on(self, mut plan: Plan, statement: StatementId) -> Plan {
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
        // A verdict is one role's.
        plan.depend_on_role();
        plan.depend_on(news::CACHE, news::hash(statement));
        words
            .into_iter()
            .for_each(|word| plan.depend_on(NO_CACHE, word));
        plan
    }

    /// Every statement passes here, outside any guard: it must neither panic nor raise an error.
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
