//! The PostgreSQL extension. It adds the machine's measured costs to the planner's, so that plans
//! suit a confidential VM, and its guard keeps a changed plan only if that proves faster.
//!
//! This is the only code that knows PostgreSQL's structs. One crashed process restarts the whole
//! cluster, so nothing here may crash, and no backend may wait for the daemon. The only locks are on
//! the tables of verdicts and of samples, and cheap statements never take them.

mod explain;
mod feed;
mod guard;
mod hook;
mod paths;
mod planner;
mod replay;
mod sampler;
mod scoped;
mod server;
mod settings;
mod shared;
mod sql;
mod worker;

use pgrx::pg_guard;

pgrx::pg_module_magic!();

#[pg_guard]
pub extern "C-unwind" fn _PG_init() {
    server::stack::note_base();
    settings::define();
    if server::is_preloading() {
        shared::request(
            || {
                [guard::store::reserve, sampler::store::reserve]
                    .iter()
                    .for_each(|reserve| reserve())
            },
            || {
                [guard::store::attach, sampler::store::attach]
                    .iter()
                    .for_each(|attach| attach())
            },
        );
        worker::register();
    }
    guard::isolation::install();
    paths::install();
    hook::install();
}
