//! `cvmtune.mode = guarded`. The model decides, and this module gives it plans and run times.
//!
//! The planner returns the stock plan, or one that has won. A plan on trial is kept aside, and
//! the executor runs it in the stock plan's place when it is that plan's turn. So the limits hold
//! however often a plan is cached and run.

pub mod accepted;
mod conditions;
mod executor;
pub mod file;
mod invalidation;
mod open;
mod plan_tag;
pub mod planning;
mod receiver;
mod run;
mod spares;
pub mod store;

pub use conditions::{ms, note_recovery, now_us};
pub use executor::install;
pub use plan_tag::PlanTag;
