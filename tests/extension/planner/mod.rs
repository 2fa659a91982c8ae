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
mod prices;
mod random;
mod reads;
pub mod session;
mod units;
