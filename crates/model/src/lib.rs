//! cvmtune's cost model. No I/O, no `unsafe`, nothing of PostgreSQL's.

#![forbid(unsafe_code)]

pub mod cost;
pub mod guard;
mod parameters;
mod units;

pub use parameters::{DEFAULT_COST_UNIT_NS, Name, OutOfRange, Parameter, Parameters, Source};
pub use units::{Setting, Units};
