//! The plans that the verdicts give a client under `guarded` and `recommend`.
//!
//! The planner returns the stock plan or one that has won, and that is the plan that runs. So other
//! extensions' hooks see the real plan.

pub mod isolation;
mod plan_tag;
pub mod planning;

pub use plan_tag::PlanTag;
