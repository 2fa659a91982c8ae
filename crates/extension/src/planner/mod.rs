//! Which plan a statement gets.

mod cheap;
mod hook;
mod last;
mod plan;
mod request;
mod rule;
mod shape;
mod units;

pub use hook::install;
pub use last::LastPlan;
pub use plan::Plan;
pub use request::Request;
pub use rule::{Calibrated, calibrate};
pub use units::Costs;
