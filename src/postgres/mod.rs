//! Talking to PostgreSQL: its own cost units, and its planner settings.

pub mod connection;
pub mod function_cost;
mod interval;
pub mod settings;
mod timing;
pub mod units;

pub use interval::Interval;
