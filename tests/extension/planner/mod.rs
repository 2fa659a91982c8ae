//! The cost model inside the planner.

mod approximate;
mod cheapest;
mod company;
mod everywhere;
mod exact;
mod explain;
mod locks;
mod modes;
mod neutral;
mod notices;
pub mod prices;
mod random;
pub mod reads;
pub mod session;
mod subplans;
mod units;
