//! Private servers for cvmtune's tests and benchmarks, and the means to wait for them.
//!
//! A helper that cannot do its job panics with the cause, which fails the test that called it.

#![forbid(unsafe_code)]
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod browser;
mod cluster;
pub mod costly_pages;
mod fake_root;
mod handover;
mod installation;
mod kill;
mod patroni;
mod pooler;
mod process;
mod publisher;
mod regress;
mod skip;
mod wait;

pub use browser::browse;
pub use cluster::{Cluster, ClusterBuilder};
pub use fake_root::fake_root;
pub use handover::import_of_the_last_plan;
pub use installation::extension_is_built;
pub use kill::{STEPS_OF_A_WRITE, kill_at, killed_at};
pub use patroni::{Member, Patroni};
pub use pooler::Pooler;
pub use process::{ChildGuard, is_installed};
pub use publisher::Publisher;
pub use regress::Regression;
pub use rustix::process::Signal;
pub use skip::{skip, skip_even_in_ci};
pub use wait::{PATIENCE, wait_for};
