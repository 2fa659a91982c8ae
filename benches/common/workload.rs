//! The analytic workloads.

use std::env;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use cvmtune_client::connection::Client;
use cvmtune_report::text;
use cvmtune_workload::tpch;

pub struct Workload {
    pub name: &'static str,
    pub about: &'static str,
    pub data: Data,
    pub scale: f64,
    pub is_cached: bool,
    /// Whether `work_mem`, JIT and parallel workers are as PostgreSQL ships them.
    pub has_default_settings: bool,
    /// Of each plan, for one figure.
    pub runs: usize,
    /// The goal for the total under `guarded`, over stock's.
    pub guarded_goal: f64,
    /// More queries for the guard alone, which stock may not finish.
    pub unfinished: &'static str,
}

pub const TPCH: Workload = Workload {
    name: "tpch",
    about: "TPC-H at scale 1, cached",
    data: Data::Tpch,
    scale: 1.0,
    is_cached: true,
    has_default_settings: false,
    runs: 2,
    guarded_goal: 0.6,
    unfinished: "",
};
pub const JOINS: Workload = Workload {
    name: "joins",
    about: "a synthetic marketplace with skewed, correlated joins of 6 to 10 tables, cached",
    data: Data::Market,
    runs: 3,
    ..TPCH
};
pub const UNCACHED: Workload = Workload {
    name: "uncached",
    about: "that marketplace at a quarter of its size, larger than PostgreSQL's memory",
    scale: 0.25,
    is_cached: false,
    guarded_goal: 0.23,
    ..JOINS
};
pub const STAR: Workload = Workload {
    name: "star",
    about: "reports on a synthetic warehouse, cached, with default work_mem, JIT and workers",
    data: Data::Star,
    has_default_settings: true,
    guarded_goal: 0.7,
    runs: 3,
    ..TPCH
};
pub const WAREHOUSE: Workload = Workload {
    name: "warehouse",
    about: "reports on synthetic wide fact tables with runs, skew and correlated columns, cached",
    data: Data::Warehouse,
    guarded_goal: 0.45,
    unfinished: include_str!("warehouse/unfinished.sql"),
    ..TPCH
};
pub const KEYS: Workload = Workload {
    name: "keys",
    about: "single joins on synthetic keys of three types, cached",
    data: Data::Keys,
    ..TPCH
};

/// Runs each workload, or the one that `BENCH_WORKLOAD` names, at `BENCH_SCALE` times its size.
pub fn run_each(workloads: &[Workload], run: fn(&Workload, f64) -> Result<()>) -> Result<()> {
    let scale = (env::var("BENCH_SCALE")
        .map_or(Ok(1.0), |text| text.parse::<f64>())
        .ok())
    .filter(|scale| (0.01..=10.0).contains(scale))
    .context("BENCH_SCALE must be a number from 0.01 to 10")?;
    let only = env::var("BENCH_WORKLOAD").ok();
    let is_chosen = |workload: &&Workload| {
        (only.as_ref()).is_none_or(|name| name.eq_ignore_ascii_case(workload.name))
    };
    let chosen: Vec<_> = workloads.iter().filter(is_chosen).collect();
    let names = Vec::from_iter(workloads.iter().map(|workload| workload.name)).join(", ");
    ensure!(!chosen.is_empty(), "BENCH_WORKLOAD must be one of {names}");

    let mut has_failed = false;
    for workload in chosen {
        println!("\n== {}: {}", workload.name, workload.about);
        if scale != 1.0 {
            println!("At {scale} of its size: these figures do not count.");
        }
        let start = Instant::now();
        if let Err(error) = run(workload, scale) {
            println!("{} failed: {error:#}", workload.name);
            has_failed = true;
        }
        println!("\n{} took {}.", workload.name, text::age(start.elapsed()));
    }
    ensure!(!has_failed, "a workload failed");
    Ok(())
}

#[derive(Clone, Copy)]
pub enum Data {
    Tpch,
    Market,
    Star,
    Warehouse,
    Keys,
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
            Self::Star => "star",
            Self::Warehouse => "warehouse",
            Self::Keys => "keys",
        }
    }

    pub fn load(self, client: &mut Client, scale: f64) -> Result<()> {
        let sql = match self {
            Self::Tpch => return tpch::load(client, self.schema(), scale),
            Self::Market => include_str!("market/data.sql"),
            Self::Star => include_str!("star/data.sql"),
            Self::Warehouse => include_str!("warehouse/data.sql"),
            Self::Keys => include_str!("keys/data.sql"),
        };
        client.batch_execute(&format!("SET bench.scale = {scale}"))?;
        client.batch_execute(sql)?;
        Ok(client.batch_execute("VACUUM (FREEZE, ANALYZE)")?)
    }

    pub fn statements(self, scale: f64) -> Vec<Statement> {
        let file = match self {
            Self::Tpch => {
                let numbered = tpch::queries(scale).into_iter().map(|query| Statement {
                    name: format!("q{:02}", query.number),
                    sql: query.sql,
                });
                return numbered.collect();
            }
            Self::Market => include_str!("market/queries.sql"),
            Self::Star => include_str!("star/queries.sql"),
            Self::Warehouse => include_str!("warehouse/queries.sql"),
            Self::Keys => "",
        };
        Statement::all_in(file)
    }
}

impl Statement {
    /// Each is under a comment that holds its name.
    pub fn all_in(file: &str) -> Vec<Self> {
        (file.split("-- ").filter_map(|part| part.split_once('\n')))
            .map(|(name, sql)| Self {
                name: name.into(),
                sql: sql.trim().into(),
            })
            .collect()
    }
}
