//! The `cvmtune` command and daemon, which put the other crates to work. `docs/architecture.md`
//! has the map.

pub mod cli;
pub mod daemon;
pub mod doctor;
pub mod publish;
pub mod selftest;
