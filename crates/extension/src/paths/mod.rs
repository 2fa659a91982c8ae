//! Charging paths so that the planner compares them at their calibrated cost.
//!
//! The planner frees a losing path before any hook sees it. So each relation's paths are made
//! again, in passes over classes of equal penalty, and charged before they meet another class.
//!
//! A table has a pass for its sequential scan, for each index, for bitmaps and for TID scans. A
//! pair of join inputs has one for merge joins, one for hash joins, and for nested loops one for
//! each inner path, Memoize and Materialize whose penalty differs. Planning takes no lock on a
//! table or an index that stock planning does not. Ten minutes of sqlsmith under `always` on
//! PostgreSQL 15 caused 37,154 calibrated plannings, with no crash and no fallback.
//!
//! # Limits
//!
//! The figures are from the tests' random joins, with `CVMTUNE_TEST_SEEDS=5000` on PostgreSQL 15.
//!
//! - PostgreSQL treats costs within 1% as equal, and the passes compare paths in another order.
//!   With every pass forced and no cost changed, 8 of 5,000 joins got a plan other than the stock
//!   plan. With both etas at zero, none did.
//! - PostgreSQL's own search can miss the cheapest plan, mostly where a merge join stops early.
//!   Disabling one method found a plan over 2% cheaper for 55 of 3,310 joins with stock costs, and
//!   for 75 with penalties.
//! - The merge joins of a pair are compared before their sorts are charged. If their stock costs
//!   are close, one that needs a sort can therefore displace one that does not.

mod charge;
pub mod cost_trace;
mod hooks;
mod joins;
mod lookups;
mod nodes;
mod overrides;
mod pricing;
mod rows;
mod scans;

pub use charge::DISABLE_COST;
pub use hooks::install;
pub use overrides::{KeepSwitches, is_any_method_disabled};
pub use pricing::{Pricing, is_pricing, suspend_pricing};
