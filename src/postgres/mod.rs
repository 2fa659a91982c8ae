//! Talking to PostgreSQL: its own cost units, its planner settings, and the extension.

pub mod connection;
pub mod extension;
pub mod function_cost;
mod interval;
pub mod settings;
mod timing;
pub mod units;

pub use interval::Interval;
