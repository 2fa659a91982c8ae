//! The `cvmtune` command and daemon. `docs/architecture.md` maps the modules.

pub use cvmtune_probe as probe;

pub mod calibrate;
pub mod cli;
pub mod daemon;
pub mod doctor;
pub mod input;
pub mod platform;
pub mod postgres;
pub mod publish;
pub mod report;
pub mod sample;
pub mod stored;
pub mod workload;
