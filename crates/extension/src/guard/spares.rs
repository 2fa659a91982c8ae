//! Plans that may run in the place of the one that the planner returned.
//!
//! Nothing says when that one is freed, so only the latest few are kept. A plan that has lost its
//! spares is made again.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem::ManuallyDrop;

use cvmtune_model::guard::StatementId;
use pgrx::pg_sys::PlannedStmt;

use crate::planner::Plan;

const KEPT: usize = 32;

struct Spares {
    ticket: u32,
    /// The statement, and whether the plans are for one set of its parameters.
    owner: (StatementId, bool),
    /// Each with its shape, or none for the stock plan.
    plans: Vec<(Option<u32>, Plan)>,
}

thread_local! {
    /// Not dropped at exit, when the server's memory is past using.
    static RECENT: ManuallyDrop<RefCell<VecDeque<Spares>>> = ManuallyDrop::default();
    static LAST_TICKET: Cell<u32> = const { Cell::new(0) };
}

/// Returns their ticket. They must have the relations of the plan that is `returned`.
pub fn keep(
    owner: (StatementId, bool),
    returned: &mut Plan,
    plans: Vec<(Option<u32>, Plan)>,
) -> u32 {
    plans
        .iter()
        .for_each(|(_, spare)| returned.answer_for(spare));
    let plans = plans
        .into_iter()
        .map(|(shape, plan)| (shape, plan.lasting()))
        .collect();
    let ticket = LAST_TICKET.get().wrapping_add(1);
    LAST_TICKET.set(ticket);
    RECENT.with(|recent| {
        let mut recent = recent.borrow_mut();
        recent.retain(|spares| spares.owner != owner);
        recent.truncate(KEPT - 1);
        recent.push_front(Spares {
            ticket,
            owner,
            plans,
        });
    });
    ticket
}

pub fn are_kept(ticket: u32) -> bool {
    RECENT.with(|recent| recent.borrow().iter().any(|spares| spares.ticket == ticket))
}

/// In the current memory context.
pub fn copy(ticket: u32, shape: Option<u32>) -> Option<*mut PlannedStmt> {
    RECENT.with(|recent| {
        let recent = recent.borrow();
        let spares = recent.iter().find(|spares| spares.ticket == ticket)?;
        let (_, plan) = spares.plans.iter().find(|(own, _)| *own == shape)?;
        Some(plan.copy())
    })
}
