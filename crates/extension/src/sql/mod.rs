//! The functions behind the SQL objects. sql/cvmtune--*.sql declares each as `<name>_wrapper`,
//! and its column types must be the ones returned here.

mod bands;
mod explain;
mod history;
mod proof;
mod samples;
mod statements;
mod verdicts;
mod views;

use cvmtune_model::statement::{StatementId, Table};
use pgrx::prelude::*;

use crate::{server, store};

/// Reads the statements that this role may see.
fn visible<T>(read: impl Fn(&Table, StatementId) -> Option<T>) -> impl Iterator<Item = T> {
    let only_role = (!server::may_read_all_stats()).then(server::role);
    store::read_each(move |table, id| {
        only_role
            .is_none_or(|role| role == id.userid)
            .then(|| read(table, id))?
    })
}

fn refuse(message: impl Into<String>) -> ! {
    ereport!(
        ERROR,
        PgSqlErrorCode::ERRCODE_INVALID_PARAMETER_VALUE,
        message.into()
    );
}
