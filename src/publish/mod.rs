//! Serves the daemon's snapshot over HTTP. A scrape measures nothing.

mod exposition;
mod extension;
mod history;
pub mod http;
pub mod metrics;
mod overhead;
pub mod page;
mod settings;
mod snapshot;
mod totals;

pub use history::History;
pub use snapshot::{AdviceFacts, ClusterSnapshot, Snapshot, Sweeps};
pub use totals::Totals;
