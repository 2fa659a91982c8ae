//! Planning a statement as stock does, and with calibrated costs.

mod abilities;
mod calibrated;
pub mod expressions;
pub mod identity;
pub mod lists;
mod plan;
mod request;
mod shape;
pub mod subplans;
pub mod tree;

pub use calibrated::{Calibrated, calibrate, plan_with};
pub use plan::{MemoryContext, Plan};
pub use request::{Planner, Request};
