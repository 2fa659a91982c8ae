//! The three workloads.

use anyhow::Result;
use cvmtune_client::connection::Client;
use cvmtune_workload::tpch;

pub struct Workload {
    pub name: &'static str,
    pub about: &'static str,
    pub data: Data,
    pub scale: f64,
    pub is_cached: bool,
    /// Of each plan, for one figure.
    pub runs: usize,
    pub tune_budget: &'static str,
}

pub const WORKLOADS: [Workload; 3] = [
    Workload {
        name: "tpch",
        about: "TPC-H at scale 1, cached",
        data: Data::Tpch,
        scale: 1.0,
        is_cached: true,
        runs: 2,
        tune_budget: "15m",
    },
    Workload {
        name: "joins",
        about: "a synthetic marketplace with skewed, correlated joins of 6 to 10 tables, cached",
        data: Data::Market,
        scale: 1.0,
        is_cached: true,
        runs: 3,
        tune_budget: "3m",
    },
    Workload {
        name: "uncached",
        about: "that marketplace at a quarter of its size, larger than PostgreSQL's memory",
        data: Data::Market,
        scale: 0.25,
        is_cached: false,
        runs: 3,
        tune_budget: "3m",
    },
];

#[derive(Clone, Copy)]
pub enum Data {
    Tpch,
    Market,
}

pub struct Statement {
    pub name: String,
    pub sql: String,
}

impl Data {
    pub fn schema(self) -> &'static str {
        match self {
            Self::Tpch => "tpch",
            Self::Market => "market",
        }
    }

    pub fn load(self, client: &mut Client, scale: f64) -> Result<()> {
        match self {
            Self::Tpch => tpch::load(client, self.schema(), scale),
            Self::Market => {
                client.batch_execute(&format!("SET bench.scale = {scale}"))?;
                client.batch_execute(include_str!("market/data.sql"))?;
                Ok(client.batch_execute("VACUUM (FREEZE, ANALYZE)")?)
            }
        }
    }

    pub fn statements(self, scale: f64) -> Vec<Statement> {
        match self {
            Self::Tpch => (tpch::queries(scale).into_iter())
                .map(|query| Statement {
                    name: format!("q{:02}", query.number),
                    sql: query.sql,
                })
                .collect(),
            // Each is under a comment that holds its name.
            Self::Market => (include_str!("market/queries.sql").split("-- "))
                .filter_map(|part| part.split_once('\n'))
                .map(|(name, sql)| Statement {
                    name: name.into(),
                    sql: sql.trim().into(),
                })
                .collect(),
        }
    }
}
