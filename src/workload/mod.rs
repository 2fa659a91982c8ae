//! Data and queries to measure the planner with.

pub mod tpch;
