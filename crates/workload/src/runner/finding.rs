//! Makes the guard's finding for one query, from the client's side.

use cvmtune_client::connection::{Client, Error};
use cvmtune_model::finding::{self, Catalog, FACTS_SQL, HYPOPG_SCHEMA_SQL, Hypothesis, Seen};
use serde_json::Value;

use super::{Planner, Run, Runner};
use crate::sources::Query;

struct Lookups<'a> {
    runner: &'a mut Runner,
    query: &'a Query,
    /// The costs by which an index's gain is estimated.
    costs: Planner,
}

fn explain(transaction: &mut Client, query: &Query, options: &str) -> Result<Value, Error> {
    let mut json = Vec::new();
    let mut statement =
        transaction.prepare(&format!("EXPLAIN ({options}, FORMAT JSON) {}", query.sql))?;
    statement.stream(&query.values, |row| {
        json.extend(row.filter_map(|(_, text)| text).flatten())
    })?;
    let plans: Value = serde_json::from_str(&String::from_utf8_lossy(&json)).unwrap_or_default();
    Ok(plans[0].clone())
}

impl Runner {
    /// `stock` is a run of the stock plan. If that finished, the plan runs once more.
    pub fn finding(&mut self, query: &Query, stock: &Run, costs: Planner) -> Option<String> {
        let options = match stock.rows {
            Some(_) => "VERBOSE, ANALYZE, TIMING OFF",
            None => "VERBOSE",
        };
        let explained = self.in_transaction(query, &Planner::stock(), self.options.timeout, |transaction| {
            let sql = "SELECT EXISTS (SELECT FROM pg_catalog.pg_policy WHERE pg_catalog.row_security_active(polrelid))";
            Ok((explain(transaction, query, options)?, transaction.query_one(sql, &[])?.try_get::<bool>(0)?))
        });
        let (explained, may_have_policies) = explained.ok()?;
        let time = |name: &str| explained[name].as_f64().unwrap_or_default();
        let seen = Seen {
            plan: &explained["Plan"],
            is_stock: true,
            has_row_security: may_have_policies,
            planning_ms: time("Planning Time"),
            run_ms: time("Execution Time"),
        };
        Some(finding::of(
            &seen,
            &mut Lookups {
                runner: self,
                query,
                costs,
            },
        ))
    }
}

impl Catalog for Lookups<'_> {
    fn facts(&mut self, tables: &str) -> Option<String> {
        let ask = |client: &mut Client| {
            client
                .begin_read()?
                .query_one(FACTS_SQL, &[&tables])?
                .try_get(0)
        };
        self.runner.ask(ask).ok()
    }

    fn suppose(&mut self, index: &str) -> Option<Hypothesis> {
        let (query, timeout) = (self.query, self.runner.options.catalog_timeout());
        let ask = |client: &mut Client| {
            client
                .query_one(HYPOPG_SCHEMA_SQL, &[])?
                .try_get::<String>(0)
        };
        let schema = self.runner.ask(ask).ok()?;
        let costs = self
            .runner
            .in_transaction(query, &self.costs, timeout, |transaction| {
                let cost = |it: &mut Client| {
                    Ok(explain(it, query, "COSTS")?["Plan"]["Total Cost"].as_f64())
                };
                let without = cost(transaction)?;
                transaction.query(&finding::supposing_sql(&schema), &[&index])?;
                Ok(without.zip(cost(transaction)?))
            });
        // A hypothetical index outlives its transaction, and would be in every later plan.
        let reset = format!("SELECT {schema}.hypopg_reset()");
        self.runner
            .ask(|client| client.batch_execute(&reset))
            .ok()?;
        Some(Hypothesis::of(costs.ok()??.into()))
    }
}
