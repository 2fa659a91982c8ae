//! Turns the probes' and the samplers' measurements into cost parameters, and smooths them so
//! that noise does not change plans. It also fits the operators' prices to timings of PostgreSQL.
//! It does no I/O, so recorded measurements can be replayed through it.

mod bounce_share;
mod counter_factor;
mod excess;
mod fit;
mod intervals;
mod knee;
mod level;
mod live;
mod miss_curve;
mod parameter_intervals;
mod price_table;
mod profile;
mod steady;
mod tuned;

pub use counter_factor::CounterState;
pub use excess::Excess;
pub use fit::{Check, Fit, Timing};
pub use intervals::Intervals;
pub use level::Level;
pub use live::{Live, Overrides, Policy};
pub use parameter_intervals::{OLD_PROFILE, parameter_intervals};
pub use price_table::{FitLevel, ReadTimes};
pub use profile::{Profile, References};
pub use tuned::{FourParameters, Tuned};
