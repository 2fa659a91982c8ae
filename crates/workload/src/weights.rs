//! Finds how often a workload's queries are called. A log says so itself, and for SQL files and the
//! extension's samples pg_stat_statements may.

use std::collections::HashMap;

use anyhow::Result;
use cvmtune_client::connection::Row;

use crate::runner::{Failure, Runner};
use crate::sources::{Calls, Query, Weights, Workload};

/// Statements inside functions are left out, as their time is also their callers'.
const OF_THIS_DATABASE: &str =
    "WHERE toplevel AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database())";

/// What pg_stat_statements held before the evaluation, whose own runs it may count too.
pub struct Statistics {
    rows: Vec<Counted>,
    total_ms: f64,
    are_for_samples: bool,
}

struct Counted {
    query_id: i64,
    role: String,
    calls: u64,
    ms: f64,
}

impl Statistics {
    /// Returns the statistics that weigh the workload, if any do. They weigh its samples at once.
    pub fn for_workload(runner: &mut Runner, workload: &mut Workload) -> Option<Self> {
        let are_for_samples = workload.is_sampled;
        (are_for_samples || !workload.is_recorded())
            .then(|| Self::read(runner, are_for_samples))?
            .filter(|it| !are_for_samples || it.weigh_samples(&mut workload.queries))
    }

    /// Says what weighs the queries in the end, and the time that their totals are a part of.
    pub fn settle<'a>(
        statistics: Option<Self>,
        workload: &Workload,
        queries: impl IntoIterator<Item = &'a mut Query>,
    ) -> (Weights, Option<f64>) {
        let queries = Vec::from_iter(queries);
        // On a copy of the database, pg_stat_statements has seen none of the workload.
        let has_calls = queries
            .iter()
            .flat_map(|it| &it.statement)
            .any(|it| it.calls > 0);
        match statistics.filter(|_| has_calls || workload.is_sampled) {
            Some(statistics) => (Weights::PgStatStatements, Some(statistics.total_ms)),
            None if workload.is_sampled => (Weights::Extension, None),
            None if workload.is_recorded() => (Weights::Log, workload.logged_ms),
            None => {
                queries.into_iter().for_each(|it| it.statement = None);
                (Weights::Files, None)
            }
        }
    }

    /// Returns `None` if the view is not there, or this role may not see every statement's id.
    fn read(runner: &mut Runner, are_for_samples: bool) -> Option<Self> {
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
            are_for_samples,
        })
    }

    /// A query that the server has not counted has no calls.
    pub fn weigh(&self, runner: &mut Runner, query: &mut Query) -> Result<(), Failure> {
        if !self.are_for_samples {
            query.statement = Some(self.calls(runner.query_id(query)?, query));
        }
        Ok(())
    }

    /// Replaces the extension's counts if these statistics have all of its statements. They lack
    /// those inside functions, and counts over two different periods cannot be mixed.
    fn weigh_samples(&self, queries: &mut [Query]) -> bool {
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

/// Shares each statement's calls out among its sets of constants.
pub fn calls_of_each(queries: &[&Query]) -> Vec<f64> {
    let mut totals = HashMap::new();
    for query in queries {
        if let Some(statement) = &query.statement {
            *totals.entry(&statement.id).or_insert(0.0) += query.weight_in_its_statement();
        }
    }
    let calls = |query: &&Query| match &query.statement {
        Some(it) => it.calls as f64 * query.weight_in_its_statement() / totals[&it.id],
        None => query.occurrences as f64,
    };
    queries.iter().map(calls).collect()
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
