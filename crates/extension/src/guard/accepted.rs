//! Plans a statement under `recommend`: the stock plan, or a winner that the DBA has accepted.
//!
//! The stock plan is always made first, and alone picks the band. The plan that is returned is the
//! plan that runs.

use cvmtune_model::Feature;
use cvmtune_model::guard::{Band, StatementId};

use super::{PlanTag, invalidation, store};
use crate::planner::{self, Plan, Request};
use crate::server;
use crate::server::errors::Raised;
use crate::settings::Scope;
use crate::shared::tally::{self, Counter};

/// The plan cache makes custom plans where the generic one costs more than they do.
const COST_OF_AN_UNWANTED_PLAN: f64 = 1e30;

pub fn plan(request: &Request, statement: StatementId) -> Result<Plan, Raised> {
    let is_adopted = store::with(Scope::Shared, |table| table.is_adopted(statement));
    if is_adopted != Some(true) || server::is_in_parallel_mode() {
        return request.plan_in_place();
    }
    tally::add(Counter::Copied, 1);
    let mut stock = request.plan_a_copy()?;
    let mut tag = PlanTag::plain(stock.fingerprint());
    let winner = store::with(Scope::Shared, |table| {
        table
            .band(statement, &tag.stock)
            .and_then(Band::winner)
            .copied()
    });
    let Some(Some(winner)) = winner else {
        return Ok(stock);
    };
    if winner.config.disabled.contains(Feature::GenericPlan) {
        if !request.is_generic() {
            return Ok(stock);
        }
        stock.set_root_cost(COST_OF_AN_UNWANTED_PLAN);
        return Ok(tag.attach_to(stock, statement));
    }
    let stock = stock.compact();
    match planner::plan_with(request, &winner.config, Some(&stock))? {
        Some(plan) if plan.fingerprint().shape == winner.plan.shape => {
            tag.shape = Some(winner.plan.shape);
            Ok(tag.attach_to(plan.comparable_with(&stock, request), statement))
        }
        _ => Ok(stock),
    }
}

/// A session can miss the invalidation of a winner that it was just planning, so each run asks.
pub fn replan_if_outdated(statement: StatementId, tag: &PlanTag) {
    let current = store::with(Scope::Shared, |table| {
        Some(table.band(statement, &tag.stock)?.winner()?.plan.shape)
    });
    if tag.shape.is_some() && current.flatten() != tag.shape {
        invalidation::replan_here(statement);
    }
}
