//! Sets up what `evaluate`, `tune` and `settings apply` share: a server, and queries to run on it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::cluster::Choice;
use crate::daemon::config::Config;
use cvmtune_client::connection::Dsn;
use cvmtune_report::text::printable;
use cvmtune_workload::runner::{Interrupt, Options, Runner};
use cvmtune_workload::sources::{self, LogFilter, Workload};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// SQL files or PostgreSQL's logs, gzipped or not; folders of them; or - for the standard input
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Take the statements that the extension has sampled, in place of a log
    #[arg(long)]
    pub samples: bool,
    /// The connection string, as psql takes it [default: postgres.dsn in the config, then the PG* variables]
    #[arg(long)]
    pub dsn: Option<Dsn>,
    /// A second connection, which reads --samples and pg_stat_statements, and makes any change to the server. It runs none of the queries [default: as --dsn]
    #[arg(long, value_name = "DSN")]
    pub admin_dsn: Option<Dsn>,
    /// The role that runs the queries, and that gets the plans of `tune --apply`. For a log that names no role, it is also the one that sent them [default: a logged or sampled statement's own role, or else the connection's]
    #[arg(long)]
    pub role: Option<String>,
    /// The config file [default: /etc/cvmtune/cvmtune.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub choice: Choice,
    /// The time limit for one run of a query
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_time)]
    timeout: Duration,
    /// Apply cvmtune's costs only to queries whose estimated cost is at least this [default: the server's cvmtune.above_cost]
    #[arg(long, value_name = "COST", value_parser = parse_cost)]
    above_cost: Option<f64>,
    /// How many sets of constants to sample from a log, for each statement
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    constants: u16,
    /// Use the log's statements for this database [default: the connection's database]
    #[arg(long, value_name = "NAME")]
    log_database: Option<String>,
    /// The log_line_prefix that a stderr log was written with [default: the server's]
    #[arg(long, value_name = "PREFIX")]
    log_line_prefix: Option<String>,
    #[command(flatten)]
    volatile: AllowVolatile,
}

#[derive(clap::Args)]
pub struct AllowVolatile {
    /// Also run the queries that call these volatile functions. Write each as NAME, SCHEMA.NAME or SCHEMA.*
    #[arg(long, value_name = "FUNCTION,…", value_delimiter = ',')]
    pub allow_volatile: Vec<String>,
}

pub fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let range = Duration::from_millis(1)..=Duration::from_hours(7 * 24);
    (humantime::parse_duration(text)
        .ok()
        .filter(|time| range.contains(time)))
    .ok_or("write a time from 1ms to 7d with its unit, such as 90s or 10m")
}

fn parse_cost(text: &str) -> Result<f64, &'static str> {
    (text.parse().ok().filter(|cost| (0.0..1e300).contains(cost)))
        .ok_or("write a planner cost of 0 or more")
}

impl Args {
    pub fn config(&self) -> Result<Config> {
        self.choice.config(self.config.as_deref())
    }

    pub fn connect(&self) -> Result<Runner> {
        Runner::connect(Options {
            dsn: self.config()?.dsn_unless_given(self.dsn.as_ref()),
            admin_dsn: self.admin_dsn.clone(),
            timeout: self.timeout,
            above_cost: self.above_cost,
            allowed_volatile: self.volatile.allow_volatile.clone(),
            interrupt: Interrupt::default(),
        })
    }

    /// Returns the queries that the connection may run. `plans_for` is the role that gets plans from them.
    pub fn read(&self, runner: &mut Runner, plans_for: Option<&str>) -> Result<Workload> {
        // A plan is handed over for one role, so it must come from that role's samples.
        match self.read_as(runner, plans_for, plans_for.or(self.role.as_deref())) {
            // The other roles' samples show which role the user may have meant.
            Err(_) if self.samples && self.role.is_none() && plans_for.is_some() => {
                self.read_as(runner, plans_for, None)
            }
            read => read,
        }
    }

    fn read_as(
        &self,
        runner: &mut Runner,
        plans_for: Option<&str>,
        sampled_role: Option<&str>,
    ) -> Result<Workload> {
        let mut workload = match self.samples {
            true => runner.ask_as_admin(|client| sources::samples::read(client, sampled_role))?,
            false => self.read_paths(runner)?,
        };
        let mut advice = String::new();
        let refusal = match runner.admit(&mut workload, self.role.as_deref()) {
            Err(refusal) if workload.queries.is_empty() => refusal,
            admitted => return admitted.map(|()| workload),
        };
        if self.admin_dsn.is_none() && (self.samples || plans_for.is_some()) {
            advice +=
                "\nThen give the present connection as --admin-dsn, which runs none of the queries";
        }
        let sender = workload.refused.iter().find_map(|it| it.role.as_deref());
        if let Some(sender) = sender.filter(|_| plans_for.is_some() && self.role.is_none()) {
            advice += &format!(
                "\nAlso name the role that gets the plans, as in {}",
                role_option(sender)
            );
        }
        bail!("{refusal}{advice}")
    }

    fn read_paths(&self, runner: &Runner) -> Result<Workload> {
        let filter = LogFilter {
            database: self
                .log_database
                .as_ref()
                .unwrap_or(&runner.server.database)
                .clone(),
            constants_per_statement: self.constants.into(),
            servers_line_prefix: runner.server.log_line_prefix.clone(),
            line_prefix: self.log_line_prefix.clone(),
        };
        let _spinner = spinner("Reading the queries");
        sources::read(&self.paths, &filter)
    }
}

/// Writes the option so that it can be pasted into a shell.
pub fn role_option(role: &str) -> String {
    match role
        .chars()
        .all(|it| it.is_ascii_alphanumeric() || it == '_')
    {
        true => format!("--role {role}"),
        false => format!("--role='{}'", printable(role).replace('\'', r"'\''")),
    }
}

/// The indicator shows only on a terminal, and only until it is dropped.
pub fn spinner(message: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner()
        .with_message(message)
        .with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(250));
    spinner
}

pub fn progress_bar() -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{elapsed_precise} {bar:24} {pos}/{len} {wide_msg}")?;
    Ok(spinner("").with_style(style))
}
