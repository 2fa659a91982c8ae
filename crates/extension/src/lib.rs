//! The PostgreSQL extension. It adds the machine's measured costs to the planner's, so that plans
//! suit a confidential VM, and its guard keeps a changed plan only if that proves faster.
//!
//! This is the only code that knows PostgreSQL's structs. One crashed process restarts the whole
//! cluster, so nothing here may crash, and no backend may wait for the daemon. The only lock is on
//! the table of statements, and a statement that has never been slow does not take it.

mod backend;
mod explain;
mod feed;
mod guard;
mod hazards;
mod paths;
mod planner;
mod scoped;
mod server;
mod settings;
mod shared;
mod sql;
mod store;
mod worker;

use pgrx::pg_guard;

pgrx::pg_module_magic!();

#[pg_guard]
pub extern "C-unwind" fn _PG_init() {
    server::stack::note_base();
    settings::define();
    if server::is_preloading() {
        shared::request(store::reserve, store::attach);
        worker::register();
    }
    store::invalidation::install();
    guard::isolation::install();
    paths::install();
    backend::install();
}
