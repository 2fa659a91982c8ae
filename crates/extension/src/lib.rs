//! cvmtune's PostgreSQL extension: the only code that knows PostgreSQL's structs.
//!
//! One crashed process restarts the whole cluster, so nothing here may crash, and no backend may
//! wait for the daemon or for another backend.

mod explain;
mod feed;
mod paths;
mod planner;
mod scoped;
mod server;
mod settings;
mod sql;
mod tally;

use pgrx::pg_guard;

pgrx::pg_module_magic!();

#[pg_guard]
pub extern "C-unwind" fn _PG_init() {
    settings::define();
    feed::install();
    paths::install();
    planner::install();
}
