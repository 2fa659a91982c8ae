//! Planning a statement as stock does, and with calibrated costs.

mod calibrated;
pub mod expressions;
pub mod identity;
mod last;
mod plan;
mod request;
mod shape;
pub mod tree;

pub use calibrated::{Calibrated, calibrate, plan_with};
pub use last::LastPlan;
pub use plan::{MemoryContext, Plan};
pub use request::{Planner, Request};
