//! The verdicts, and the plans that they give a client under `guarded` and `recommend`.
//!
//! The planner returns the stock plan or one that has won, and that is the plan that runs. So other
//! extensions' hooks see the real plan.

mod clock;
pub mod file;
mod invalidation;
pub mod isolation;
mod plan_tag;
pub mod planning;
pub mod store;

pub use clock::{ms, note_recovery, now_us};
pub use plan_tag::PlanTag;
