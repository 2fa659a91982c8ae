//! Everything that cvmtune decides: what an operator costs, what to time next, and which plan a
//! statement keeps. The daemon, the commands and the extension all use these same rules.
//!
//! There is no I/O, no `unsafe` and nothing of PostgreSQL's here, so each rule can be tested by
//! simulation, and a fault in one cannot corrupt a backend's memory.

#![forbid(unsafe_code)]

pub mod cost;
pub mod digest;
mod disabled;
pub mod experiment;
#[cfg(feature = "serde")]
pub mod finding;
mod parameters;
mod plan_config;
pub mod proof;
mod row_counts;
pub mod search;
pub mod statement;
pub mod statistics;
mod units;
pub mod work;

pub use disabled::{Disabled, Feature};
pub use parameters::{DEFAULT_COST_UNIT_NS, Name, OutOfRange, Parameter, Parameters, Source};
pub use plan_config::{JoinMethod, PlanConfig, PlanSummary, PlannerSettings};
pub use row_counts::{Count, RowCounts, Tables};
pub use units::{Setting, Units};
