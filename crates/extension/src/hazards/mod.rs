//! Describes a statement and two of its plans for the model's rule on plans that are not safe.

mod evaluations;
mod orders;
mod terms;

use cvmtune_model::search::hazard::{self, Level};
use cvmtune_model::statement::Reason;

pub use self::orders::{is_ordered, while_planning};
use crate::planner::Plan;

/// `levels` are from [`while_planning`] the stock plan.
pub fn of(levels: &[Level], [stock, other]: [&Plan; 2], takes_the_first: bool) -> Option<Reason> {
    let [stock, other] = [stock, other].map(|plan| evaluations::of(plan, takes_the_first));
    hazard::of(levels, &stock, &other)
}
