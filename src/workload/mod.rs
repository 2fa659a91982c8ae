//! Data and queries to measure the planner with.

pub mod compare;
pub mod evaluate;
pub mod profile;
pub mod runner;
pub mod sources;
mod statistics;
pub mod tpch;
pub mod tune;
