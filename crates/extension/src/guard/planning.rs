//! Plans a statement that may have a winner.
//!
//! The stock plan is always made first, and alone picks the band. A winner that disables a method
//! looks alike for all values, so it could not tell the values that it has won for.
//!
//! When the role changes, a cached winner is planned again, but a cached stock plan or a move to
//! custom plans is not. So a session that prepares a statement as one role can miss another role's
//! winner, or keep its custom plans.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cvmtune_model::statement::{Candidate, PlanFingerprint, StatementId, Table};
use pgrx::warning;

use super::{PlanTag, isolation};
use crate::planner::{self, Plan, Request};
use crate::server::errors::Raised;
use crate::server::plan_cache::{self, COST_OF_AN_UNWANTED_PLAN};
use crate::server::stopwatch::Stopwatch;
use crate::server::{Costs, Replaced};
use crate::shared::tally::{self, Counter};
use crate::{server, settings, store};

static HAS_WARNED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The generic plan of each statement that this backend has moved to custom plans.
    static REPLACED: RefCell<HashMap<StatementId, PlanFingerprint>> = RefCell::default();
}

/// Whether [`plan`] has anything to do. It takes no lock, and neither panics nor raises.
pub fn is_needed(request: &Request, statement: StatementId) -> bool {
    store::has_bands(statement) || may_inherit(request, statement) || is_warning_due()
}

pub fn plan(request: &Request, statement: StatementId) -> Result<Plan, Raised> {
    let kept = keep_costs(statement);
    let mut plan = plan_under_its_costs(request, statement)?;
    if kept.is_some() {
        plan.depend_on_role();
    }
    Ok(plan)
}

/// Puts the earlier costs in force for a statement that keeps them, until the result is dropped.
pub fn keep_costs(statement: StatementId) -> Option<Replaced> {
    let costs = store::read(|table| table.kept_costs(statement))??;
    Some(Costs::for_the_server(costs).apply())
}

fn plan_under_its_costs(request: &Request, statement: StatementId) -> Result<Plan, Raised> {
    if has_a_winner(statement) || may_inherit(request, statement) {
        tally::add(Counter::Copied, 1);
        let is_replaced = REPLACED.with_borrow(|all| all.contains_key(&statement));
        let began = is_replaced.then(Stopwatch::with_exact_cpu);
        let stock = request.plan_a_copy()?;
        return choose(
            request,
            statement,
            stock,
            began.map_or(0.0, |it| it.cpu_ms()),
        );
    }
    let stock = request.plan_in_place()?;
    if is_warning_due() && stock.cost() >= settings::above_cost() {
        HAS_WARNED.store(true, Relaxed);
        warning!(
            "cvmtune keeps the stock plans, as it is not in shared_preload_libraries; add it at the end of that list, and restart"
        );
    }
    Ok(stock)
}

pub fn has_a_winner(statement: StatementId) -> bool {
    let is_adopted = |consent| {
        let has_one = |table: &Table| table.has(statement, |band| band.winner(consent).is_some());
        store::has_bands(statement) && store::read(has_one) == Some(true)
    };
    settings::consent().is_some_and(is_adopted) && !server::is_in_parallel_mode()
}

/// Returns the winner of the stock plan's band, with a tag, or else the stock plan.
pub fn choose(
    request: &Request,
    statement: StatementId,
    mut stock: Plan,
    planning_ms: f64,
) -> Result<Plan, Raised> {
    let mut tag = PlanTag::plain(stock.fingerprint());
    let has_none = |table: &Table| {
        table
            .inheritance(statement, request.queryid(), &tag.stock)
            .is_empty()
    };
    if may_inherit(request, statement) && store::read(has_none) == Some(false) {
        store::write(|table| table.inherit(statement, request.queryid(), &tag.stock));
    }
    let Some(winner) = winner(statement, &tag.stock) else {
        return Ok(match tag_of_a_custom_plan(request, statement) {
            Some(tag) => PlanTag {
                planning_ms: planning_ms as f32,
                ..tag
            }
            .attach_to(stock, statement),
            None => stock,
        });
    };
    if server::is_serializable() {
        // The tag has it planned again after a run at another level.
        return Ok(tag.attach_to(stock, statement));
    }
    if winner.is_custom() {
        if !request.is_generic() {
            return Ok(stock);
        }
        REPLACED.with_borrow_mut(|all| all.insert(statement, tag.stock));
        plan_cache::note_custom_costs();
        stock.set_root_cost(COST_OF_AN_UNWANTED_PLAN);
        return Ok(isolation::keep_out(tag.attach_to(stock, statement)));
    }
    if (winner.stock_expressions).is_some_and(|judged| judged != stock.hash_of_expressions()) {
        return Ok(stock);
    }
    let stock = stock.compact();
    match planner::plan_with(request, &winner.config, &stock)? {
        Some(plan) if plan.fingerprint().is_the_plan_of(&winner.plan) => {
            if winner.plan.lasting_shape == 0 {
                let own = plan.fingerprint();
                store::write(|table| {
                    table.update(statement, &tag.stock, |band| {
                        band.note_shapes(&tag.stock, &own)
                    })
                });
            }
            (tag.shape, tag.work_mem_kib) = (Some(winner.plan.shape), winner.config.work_mem_kib);
            let plan = plan.comparable_with(&stock, request);
            Ok(isolation::keep_out(tag.attach_to(plan, statement)))
        }
        _ => Ok(stock),
    }
}

/// A custom plan that we have caused is the generic plan's winner, and is watched and counted as that.
fn tag_of_a_custom_plan(request: &Request, statement: StatementId) -> Option<PlanTag> {
    let generic = REPLACED.with_borrow(|all| all.get(&statement).copied())?;
    let winner = winner(statement, &generic).filter(Candidate::is_custom)?;
    (request.has_values() && !server::is_serializable()).then_some(PlanTag {
        shape: Some(winner.plan.shape),
        ..PlanTag::plain(generic)
    })
}

/// A session can miss the invalidation of a winner that it was just planning, so each run asks.
pub fn is_outdated(plan: &Plan, tag: &PlanTag, winner: Option<&Candidate>) -> bool {
    // Only `plan_cache_mode` makes that one run, and would do so again.
    let is_its_generic_plan =
        plan.cost() >= COST_OF_AN_UNWANTED_PLAN && winner.is_some_and(Candidate::is_custom);
    winner.map(|it| it.plan.shape) != tag.shape && !is_its_generic_plan
}

fn winner(statement: StatementId, stock: &PlanFingerprint) -> Option<Candidate> {
    let consent = settings::consent().filter(|_| settings::is_guarded_at(stock.cost))?;
    store::read(|table| table.winner(statement, stock, consent).copied())?
}

fn may_inherit(request: &Request, statement: StatementId) -> bool {
    statement
        .stored_ids(request.queryid())
        .any(store::has_bands)
        && !server::is_in_parallel_mode()
}

fn is_warning_due() -> bool {
    store::marks().is_none() && !HAS_WARNED.load(Relaxed)
}
