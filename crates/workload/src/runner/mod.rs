//! Runs a user's query once: in a read-only transaction that is rolled back, and under a timeout.
//!
//! One connection serves every way of planning, so that all plans meet the same caches.

mod finding;
mod interrupt;
mod planning;
mod rights;
mod role;
mod server;
mod types;
mod volatile;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

pub use self::interrupt::Interrupt;
pub use self::planning::{Plan, Planner};
use self::rights::Rights;
pub use self::server::Server;
use self::volatile::Volatility;
use super::sources::{self, Query, Skipped, Workload};
use cvmtune_client::connection::{self, Canceller, Client, Dsn, Error};
pub use cvmtune_model::digest::{Agreement, Digest};
use cvmtune_model::statement::Reason;

const QUERY_CANCELED: &str = "57014";
/// A shorter `--timeout` does not apply to our own catalog queries.
const LEAST_CATALOG_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Options {
    pub dsn: Dsn,
    /// A connection for the work that takes rights which the queries must not reach. It runs none of them.
    pub admin_dsn: Option<Dsn>,
    pub timeout: Duration,
    pub above_cost: Option<f64>,
    /// The volatile functions that a query may call, each as `name`, `schema.name` or `schema.*`.
    pub allowed_volatile: Vec<String>,
    pub interrupt: Interrupt,
}

impl Options {
    pub fn dsn_of_admin(&self) -> &Dsn {
        self.admin_dsn.as_ref().unwrap_or(&self.dsn)
    }

    /// A server that is slow enough to need a long `--timeout` reads its catalog slowly too.
    fn catalog_timeout(&self) -> Duration {
        self.timeout.max(LEAST_CATALOG_TIMEOUT)
    }
}

pub struct Runner {
    pub server: Server,
    pub is_near: bool,
    pub options: Options,
    /// The names of the queries that may run although they can reach a volatile function.
    pub volatile_queries: HashSet<String>,
    rights: Rights,
    connection: connection::Server,
    _canceller: Arc<Canceller>,
}

pub struct Run {
    pub ms: f64,
    /// The rows are absent if the run was cut off. `ms` is then the limit, and the true time is longer.
    pub rows: Option<Digest>,
}

#[derive(Debug)]
pub enum Failure {
    /// Only this query failed.
    Query(String),
    /// Nothing more can run, for this reason.
    Stop(String),
}

#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Failed {
    pub name: String,
    pub error: String,
}

impl Failure {
    pub fn under(self, planner: &str) -> Self {
        match self {
            Self::Query(error) => Self::Query(format!("under {planner}: {error}")),
            stop => stop,
        }
    }

    /// Makes the error for a job that ends at its first failure.
    pub fn into_error(self, subject: &str) -> anyhow::Error {
        match self {
            Self::Query(cause) => anyhow!("{subject} failed: {cause}"),
            Self::Stop(cause) => anyhow!(cause),
        }
    }
}

impl Runner {
    pub fn connect(options: Options) -> Result<Self> {
        let mut connection = connection::connect(&options.dsn)?;
        let (canceller, server) = set_up(&mut connection, &options)?;
        if let Some(dsn) = &options.admin_dsn {
            check_same_database(&mut connection, dsn)?;
        }
        Ok(Self {
            server,
            is_near: connection.is_near,
            options,
            volatile_queries: HashSet::new(),
            rights: Rights::default(),
            connection,
            _canceller: canceller,
        })
    }

    /// Keeps the queries that this connection may run. None from a log or a sample runs without
    /// this. With a `role`, all are planned and run as that.
    pub fn admit(&mut self, workload: &mut Workload, role: Option<&str>) -> Result<()> {
        self.rights = Rights::admit(&mut self.connection, workload, role)?;
        Ok(())
    }

    /// Runs cvmtune's own SQL on the administrator's connection, or on this one if there is none.
    pub fn ask_as_admin<T>(&mut self, ask: impl FnOnce(&mut Client) -> Result<T>) -> Result<T> {
        match &self.options.admin_dsn {
            Some(dsn) => ask(&mut connection::connect_alone(dsn)?.client),
            None => ask(&mut self.connection.client),
        }
    }

    pub fn reconnect(&mut self) -> Result<()> {
        self.connection.reconnect()?;
        (self._canceller, _) = set_up(&mut self.connection, &self.options)?;
        Ok(())
    }

    /// Runs cvmtune's own SQL.
    pub fn ask<T>(
        &mut self,
        ask: impl FnOnce(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Failure> {
        self.check_interrupt()?;
        ask(&mut self.connection.client).map_err(|error| self.failure(&error))
    }

    /// Returns the query as it may be planned and run, or the reason to skip it.
    pub fn runnable(&mut self, query: &Query) -> Result<Result<Query, Skipped>, Failure> {
        self.check_interrupt()?;
        let timeout = self.options.catalog_timeout();
        let search_path = self.in_transaction(query, &Planner::stock(), timeout, |transaction| {
            let sql = "SELECT pg_catalog.current_schemas(true)::pg_catalog.text[]";
            transaction.query_one(sql, &[])?.try_get(0)
        });
        let volatility = search_path.and_then(|search_path| {
            let mut catalog = self.connection.client.begin_read()?;
            // The planner expects hundreds of names, and would hash the whole of pg_class for them.
            let by_index = ["hashjoin", "mergejoin"].map(|it| format!("enable_{it} = off"));
            catalog.set_local(&[&by_index[..], &[statement_timeout(timeout)]].concat())?;
            let allowed = &self.options.allowed_volatile;
            let changes_role = (self.rights.role_for(query)).is_some_and(|it| it.is_taken_on())
                || query.settings.iter().any(|it| sources::is_role(it));
            volatile::of(
                &mut catalog,
                &query.sql,
                search_path,
                !changes_role,
                allowed,
            )
        });
        Ok(match volatility.map_err(|error| self.failure(&error))? {
            Volatility::None => Ok(self.with_types(query)),
            Volatility::Tolerated => {
                self.volatile_queries.insert(query.name.clone());
                Ok(self.with_types(query))
            }
            Volatility::Refused(reason) => Err(Skipped {
                name: query.name.clone(),
                reason,
                occurrences: query.occurrences,
            }),
        })
    }

    fn with_types(&mut self, query: &Query) -> Query {
        if query.values.is_empty() {
            return query.clone();
        }
        let timeout = self.options.timeout;
        types::with_types(query, |query| {
            self.in_transaction(query, &Planner::stock(), timeout, |transaction| {
                Ok(transaction.prepare(&query.sql)?.parameter_types)
            })
        })
    }

    /// The id under which pg_stat_statements counts the query, if the server makes ids.
    pub fn query_id(&mut self, query: &Query) -> Result<Option<i64>, Failure> {
        let lines = self.explain(query, &Planner::stock(), "VERBOSE")?;
        Ok(lines
            .iter()
            .find_map(|line| line.strip_prefix("Query Identifier: ")?.parse().ok()))
    }

    pub fn plan(&mut self, query: &Query, planner: &Planner) -> Result<Plan, Failure> {
        Ok(Plan::parse(&self.explain(query, planner, "SUMMARY")?))
    }

    /// Whether the query calls a function that may run statements of its own, whose plans EXPLAIN omits.
    pub fn hides_plans(&mut self, query: &Query) -> Result<bool, Failure> {
        let plan = self.explain(query, &Planner::stock(), "VERBOSE")?.concat();
        let names = planning::called_names(&plan);
        let sql = "SELECT EXISTS (SELECT FROM pg_proc JOIN pg_language l ON l.oid = prolang
                   WHERE proname = ANY ($1::text[]::name[]) AND lanname NOT IN ('c', 'internal')
                     AND pronamespace <> 'pg_catalog'::regnamespace)";
        self.ask(|client| client.query_one(sql, &[&names])?.try_get(0))
    }

    fn explain(
        &mut self,
        query: &Query,
        planner: &Planner,
        option: &str,
    ) -> Result<Vec<String>, Failure> {
        self.check_interrupt()?;
        let lines = self.in_transaction(query, planner, self.options.timeout, |transaction| {
            let mut lines = Vec::new();
            let mut statement =
                transaction.prepare(&format!("EXPLAIN ({option}) {}", query.sql))?;
            statement.stream(&query.values, |row| {
                lines.extend(
                    row.filter_map(|(_, line)| Some(String::from_utf8_lossy(line?).into())),
                );
            })?;
            Ok(lines)
        });
        lines.map_err(|error| self.failure(&error))
    }

    /// The time covers planning, execution and fetching every row.
    pub fn run(
        &mut self,
        query: &Query,
        planner: &Planner,
        limit: Duration,
    ) -> Result<Run, Failure> {
        self.run_inside(query, planner, limit, |execute| execute())
    }

    /// `around` is given the part that is timed, and calls it once.
    pub fn run_inside(
        &mut self,
        query: &Query,
        planner: &Planner,
        limit: Duration,
        around: impl FnOnce(&mut dyn FnMut()),
    ) -> Result<Run, Failure> {
        self.check_interrupt()?;
        let limit = Duration::from_millis(whole_ms(limit));
        let begun = Instant::now();
        let run = self.in_transaction(query, planner, limit, |transaction| {
            // The statement is prepared anew each time, so that no plan is cached.
            let mut statement = transaction.prepare(&query.marked_sql())?;
            let mut digest = Digest::new(query.is_ordered());
            let mut took = Err(Error::new("the query was not run"));
            around(&mut || {
                let started = Instant::now();
                let streamed = statement.stream(&query.values, |row| digest.add(row));
                took = streamed.map(|()| started.elapsed());
            });
            Ok(Run {
                ms: took?.as_secs_f64() * 1e3,
                rows: Some(digest),
            })
        });
        match run {
            Err(error) if error.is(QUERY_CANCELED) && begun.elapsed() >= limit => Ok(Run {
                ms: limit.as_secs_f64() * 1e3,
                rows: None,
            }),
            run => run.map_err(|error| self.failure(&error)),
        }
    }

    /// Runs one prepared statement several times, so that the plan cache can choose as it does for
    /// the application. A run that is cut off ends that.
    pub fn run_prepared(
        &mut self,
        query: &Query,
        planner: &Planner,
        times: usize,
    ) -> Result<(), Failure> {
        self.check_interrupt()?;
        let (limit, begun) = (self.options.timeout, Instant::now());
        let ran = self.in_transaction(query, planner, limit, |transaction| {
            let mut statement = transaction.prepare(&query.marked_sql())?;
            (0..times)
                .take_while(|_| begun.elapsed() < limit)
                .try_for_each(|_| statement.stream(&query.values, |_| ()))
        });
        match ran {
            Err(error) if error.is(QUERY_CANCELED) && begun.elapsed() >= limit => Ok(()),
            ran => ran.map_err(|error| self.failure(&error)),
        }
    }

    /// The role that the query runs as.
    pub fn role_of(&mut self, query: &Query) -> Result<String, Failure> {
        let role = self.in_transaction(
            query,
            &Planner::stock(),
            self.options.catalog_timeout(),
            |transaction| {
                transaction
                    .query_one("SELECT current_user::pg_catalog.text", &[])?
                    .try_get(0)
            },
        );
        role.map_err(|error| self.failure(&error))
    }

    /// What the guard's rule has against a candidate's plan.
    pub fn hazard(&mut self, query: &Query, planner: &Planner) -> Result<Option<Reason>, Failure> {
        self.check_interrupt()?;
        let sql = query.with_values_inlined().sql;
        let notes = self.in_transaction(query, planner, self.options.timeout, |transaction| {
            let ask = "SELECT pg_catalog.concat(note) FROM cvmtune.explain($1) WHERE node OPERATOR(pg_catalog.=) 1";
            (transaction.query(ask, &[&sql])?.iter()).map(|row| row.try_get::<String>(0)).collect::<Result<String, _>>()
        });
        Ok(Reason::caution_in(
            &notes.map_err(|error| self.failure(&error))?,
        ))
    }

    /// The user's text goes only through the extended protocol, which takes one statement at most.
    fn in_transaction<T>(
        &mut self,
        query: &Query,
        planner: &Planner,
        limit: Duration,
        work: impl FnOnce(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let role = (self.rights.role_for(query))
            .ok_or_else(|| Error::new("the rights that it ran with have not been checked"))?;
        let mut transaction = self.connection.client.begin("READ ONLY")?;
        // A function would otherwise keep the plans that it made under another arm's settings.
        transaction.batch_execute("DISCARD PLANS; SET LOCAL search_path TO DEFAULT")?;
        role.take_on(&mut transaction)?;
        for setting in &query.settings {
            let is_role = sources::is_role(setting);
            // A role that the user has named is not for a log to change.
            if is_role && self.rights.named.is_taken_on() {
                continue;
            }
            transaction.execute(&format!("SET LOCAL {setting}"))?;
            if is_role {
                role.take_on_again_if_reset(&mut transaction)?;
            }
        }
        role::set_where_allowed(&mut transaction, &query.private_settings)?;
        planning::set_costs(&mut transaction, planner)?;
        let mut ours = planner.settings();
        if matches!(planner, Planner::Candidate(_) | Planner::Sampled)
            && !self.server.is_above_cost_set
        {
            ours.push("cvmtune.above_cost = 0".into());
        }
        ours.push(statement_timeout(limit));
        // Rows are compared as text, in which a lower value would round floats.
        ours.push("extra_float_digits = 3".into());
        transaction.set_local(&ours)?;
        // Dropping the transaction rolls it back.
        work(&mut transaction)
    }

    fn check_interrupt(&self) -> Result<(), Failure> {
        if self.options.interrupt.has_come() {
            return Err(Failure::Stop("interrupted".into()));
        }
        Ok(())
    }

    fn failure(&mut self, error: &Error) -> Failure {
        if let Err(stop) = self.check_interrupt() {
            return stop;
        }
        if self.connection.client.batch_execute("").is_err()
            && let Err(error) = self.reconnect()
        {
            return Failure::Stop(format!("the connection was lost: {error:#}"));
        }
        Failure::Query(error.message.clone())
    }
}

/// Roles' names and query ids mean nothing in another cluster.
fn check_same_database(connection: &mut connection::Server, admin_dsn: &Dsn) -> Result<()> {
    let sql = "SELECT (system_identifier, current_database())::text FROM pg_control_system()";
    let mut admin = connection::connect_alone(admin_dsn).context("--admin-dsn failed")?;
    let [ours, theirs] =
        [connection, &mut admin].map(|it| it.client.query_one(sql, &[])?.try_get::<String>(0));
    ensure!(
        ours? == theirs?,
        "--admin-dsn and --dsn lead to different databases; give both the same one, on one server or on its standby"
    );
    Ok(())
}

fn set_up(
    connection: &mut connection::Server,
    options: &Options,
) -> Result<(Arc<Canceller>, Server)> {
    connection.claim_backend()?;
    let client = &mut connection.client;
    let timeout = statement_timeout(options.catalog_timeout());
    client.batch_execute(&format!("SET {timeout}"))?;
    let server = Server::ask(client, options.above_cost)?;
    // The replays are not the application's calls.
    client.batch_execute(
        "SELECT set_config(name, 'none', false) FROM pg_settings
         WHERE name = 'pg_stat_statements.track' AND has_parameter_privilege(name, 'SET')",
    )?;
    // The connection check ends a query whose client was killed.
    client.batch_execute("SET client_connection_check_interval = '1s'; SET cvmtune.mode = off")?;
    if let Some(above_cost) = server
        .above_cost
        .filter(|_| server.no_calibration.is_none())
    {
        client.batch_execute(&format!("SET cvmtune.above_cost = {above_cost:e}"))?;
    }
    if server.no_search.is_none() {
        client.batch_execute("SET cvmtune.disable = 'none'")?;
    }
    let canceller = Arc::new(connection.canceller());
    options.interrupt.forward_to(Arc::downgrade(&canceller))?;
    Ok((canceller, server))
}

fn statement_timeout(limit: Duration) -> String {
    format!("statement_timeout = {}", whole_ms(limit))
}

/// Rounds a limit up for `statement_timeout`, to which 0 would mean no limit.
fn whole_ms(limit: Duration) -> u64 {
    limit.as_micros().div_ceil(1000).clamp(1, i32::MAX as u128) as u64
}
