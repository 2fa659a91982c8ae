//! Passive measurement: counters, bounce buffers and procfs.

mod reading;

pub use reading::*;
