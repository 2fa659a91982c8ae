//! The cost model inside the planner.

mod cheapest;
mod company;
mod everywhere;
mod exact;
mod explain;
mod modes;
mod neutral;
mod random;
pub mod session;
mod units;
