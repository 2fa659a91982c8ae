//! Finds in pg_stat_statements how often the queries of a SQL file, or the extension's samples, are called.

use anyhow::Result;
use cvmtune_client::connection::Row;

use crate::runner::{Failure, Runner};
use crate::sources::{Calls, Query};

/// Statements inside functions are left out, as their time is also their callers'.
const OF_THIS_DATABASE: &str =
    "WHERE toplevel AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database())";

/// What pg_stat_statements held before the evaluation, whose own runs it may count too.
pub struct Statistics {
    rows: Vec<Counted>,
    pub total_ms: f64,
}

struct Counted {
    query_id: i64,
    role: String,
    calls: u64,
    ms: f64,
}

impl Statistics {
    /// Returns `None` if the view is not there, or this role may not see every statement's id.
    pub fn read(runner: &mut Runner) -> Option<Self> {
        let read = runner.ask_as_admin(|client| {
            let sql = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'pg_stat_statements'
                       AND pg_has_role('pg_read_all_stats', 'USAGE')";
            let schema: String = client.query_one(sql, &[])?.try_get(0)?;
            let sql = format!(
                "SELECT queryid, pg_get_userbyid(userid)::text, sum(calls)::int8, sum(total_exec_time + total_plan_time)
                 FROM {schema}.pg_stat_statements(false) {OF_THIS_DATABASE} GROUP BY 1, 2"
            );
            let rows = client.query(&sql, &[])?;
            rows.iter().map(Counted::of).collect()
        });
        let rows: Vec<Counted> = read.ok()?;
        Some(Self {
            total_ms: rows.iter().map(|it| it.ms).sum(),
            rows,
        })
    }

    /// A query that the server has not counted has no calls.
    pub fn calls_of(&self, runner: &mut Runner, query: &Query) -> Result<Calls, Failure> {
        Ok(self.calls(runner.query_id(query)?, query))
    }

    /// Replaces the extension's counts if these statistics have all of its statements. They lack
    /// those inside functions, and counts over two different periods cannot be mixed.
    pub fn weigh_samples(&self, queries: &mut [Query]) -> bool {
        let counted = |query: &Query| self.calls(query.logged_query_id, query);
        let knows_all = queries.iter().all(|query| counted(query).calls > 0);
        for query in queries.iter_mut().filter(|_| knows_all) {
            query.statement = Some(counted(query));
        }
        knows_all
    }

    /// A sample stands for its own role's calls, and a file's query for every role's.
    fn calls(&self, id: Option<i64>, query: &Query) -> Calls {
        let role = query.origin.role();
        let is_own =
            |it: &&Counted| Some(it.query_id) == id && role.is_none_or(|role| role == it.role);
        let own = || self.rows.iter().filter(is_own);
        Calls {
            id: match (&query.statement, id) {
                (Some(statement), _) => statement.id.clone(),
                (None, Some(id)) => id.to_string(),
                (None, None) => query.name.clone(),
            },
            calls: own().map(|it| it.calls).sum(),
            total_ms: Some(own().fold(0.0, |sum, it| sum + it.ms)),
        }
    }
}

impl Counted {
    fn of(row: &Row) -> Result<Self> {
        Ok(Self {
            query_id: row.try_get(0)?,
            role: row.try_get(1)?,
            calls: row.try_get::<i64>(2)?.unsigned_abs(),
            ms: row.try_get(3)?,
        })
    }
}
