//! Active measurement: latency, translation and bandwidth.

mod sweep;

pub use sweep::{LatencyPoint, Sweep, Translation};
