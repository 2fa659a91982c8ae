//! Charging paths so that the planner compares them at their calibrated cost.
//!
//! The planner frees a losing path before any hook sees it. So each relation's paths are made
//! again, in passes over classes of equal penalty, and charged before they meet another class.

mod charge;
pub mod cost_trace;
mod hooks;
mod joins;
mod lookups;
mod nodes;
mod overrides;
mod pricing;
mod rows;
mod scans;

pub use charge::DISABLE_COST;
pub use hooks::install;
pub use overrides::{KeepSwitches, is_any_method_disabled};
pub use pricing::{Pricing, is_pricing, suspend_pricing};
