//! Measurements to parameters, and their smoothing. No I/O.

mod bounce_share;
mod counter_factor;
mod excess;
pub mod knee;
mod level;
mod live;
mod profile;
mod tuned;

pub use counter_factor::CounterState;
pub use excess::Excess;
pub use level::Level;
pub use live::{Live, Overrides, Policy};
pub use profile::Profile;
pub use tuned::Tuned;
