//! Runs users' queries and programs to measure them: `evaluate`, `tune`, `profile` and `compare`.
//! Every query goes through one runner, which keeps it read-only and within a timeout.

pub mod compare;
pub mod evaluate;
pub mod profile;
pub mod proof;
mod replays;
pub mod runner;
pub mod sources;
mod spikes;
mod stopwatch;
pub mod tpch;
pub mod tune;
mod weights;
