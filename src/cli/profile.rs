//! Implements `cvmtune profile`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::cluster::Choice;
use super::files;
use super::output::Output;
use super::workload::{AllowVolatile, parse_time};
use crate::daemon::places::Flags;
use crate::daemon::store;
use cvmtune_client::connection::Dsn;
use cvmtune_report::text::printable;
use cvmtune_workload::profile::{self, Join, Options, Program, Queries, Subject, Watched};
use cvmtune_workload::runner::{self, Interrupt, Runner};
use cvmtune_workload::sources::{self, LogFilter};

/// Measure the time, waits, counters and bounced I/O of a command, a process or queries
///
/// A command begins a phase by writing the line `phase NAME` to descriptor 3, and reports a figure
/// of its own with `value NAME NUMBER`. Counting bounced I/O and the kernel's work needs sudo.
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("subject").required(true).args(["command", "pid", "query"])))]
#[command(override_usage = "cvmtune profile [OPTIONS] -- <COMMAND>...
       cvmtune profile [OPTIONS] --pid <PID>
       cvmtune profile [OPTIONS] --dsn <DSN> --query <FILE>")]
#[command(after_help = "Examples:
  cvmtune profile --runs 5 -o plain.json -- sh -c 'echo phase load >&3; ./load; echo phase query >&3; ./query'
  sudo cvmtune profile --pid 4242 --duration 1m -o server.json
  sudo cvmtune profile --dsn 'user=app dbname=app' --query join.sql --joins --html joins.html")]
pub struct Args {
    /// The command and its arguments. The processes that it starts are counted too
    #[arg(last = true)]
    command: Vec<OsString>,
    /// Watch this process and its descendants, until it ends or Ctrl-C
    #[arg(long, value_parser = clap::value_parser!(i32).range(1..))]
    pid: Option<i32>,
    /// With --pid: how long a run lasts
    #[arg(long, value_name = "TIME", conflicts_with_all = ["command", "query"], value_parser = parse_time)]
    duration: Option<Duration>,
    /// Run this file's queries read-only under the stock planner, counting the backend and its workers
    #[arg(long, value_name = "FILE")]
    query: Option<PathBuf>,
    /// The connection string, as psql takes it [default: postgres.dsn in the config, then the PG* variables]
    #[arg(long, conflicts_with_all = ["command", "pid"])]
    dsn: Option<Dsn>,
    /// The role that runs the queries. For a log that names no role, it is also the one that sent them
    #[arg(long, conflicts_with_all = ["command", "pid"])]
    role: Option<String>,
    /// If the file is a log: take this database's statements [default: the connection's]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["command", "pid"])]
    log_database: Option<String>,
    /// If the file is a stderr log: the log_line_prefix that it was written with [default: the server's]
    #[arg(long, value_name = "PREFIX", conflicts_with_all = ["command", "pid"])]
    log_line_prefix: Option<String>,
    /// If the file is a log: how many sets of constants to run for each statement
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with_all = ["command", "pid"], value_parser = clap::value_parser!(u16).range(1..=1000))]
    constants: u16,
    /// The config file [default: /etc/cvmtune/cvmtune.toml, if it exists]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["command", "pid"])]
    config: Option<PathBuf>,
    #[command(flatten)]
    choice: Choice,
    /// Run the queries with one join method at a time; all three unless some are named
    #[arg(long, value_name = "METHOD,…", conflicts_with_all = ["command", "pid"], value_delimiter = ',', ignore_case = true)]
    #[arg(num_args = 0..=1, default_missing_values = ["hash", "nestloop", "merge"])]
    joins: Vec<Join>,
    /// The time limit for one query
    #[arg(long, value_name = "TIME", default_value = "10m", conflicts_with_all = ["command", "pid"], value_parser = parse_time)]
    timeout: Duration,
    #[command(flatten)]
    volatile: AllowVolatile,
    /// How many times to measure
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000))]
    runs: u16,
    /// How many warm-up runs to make first. They are not reported
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with = "pid")]
    warmup: u8,
    /// A shell command to run, unmeasured, before each run and each join method
    #[arg(long, value_name = "COMMAND")]
    prepare: Option<String>,
    /// What to call it in reports [default: the program's or the file's name]
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    /// Write the JSON, for `cvmtune compare`
    #[arg(
        short = 'o',
        long = "output",
        visible_alias = "save",
        value_name = "FILE"
    )]
    save: Option<PathBuf>,
    /// Also write the HTML report
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let named: Vec<PathBuf> = args.command.iter().take(1).map(Into::into).collect();
    let inputs = named.iter().chain(&args.query).chain(&args.config);
    files::check_outputs(args.save.iter().chain(&args.html), inputs)?;
    let interrupt = Interrupt::default();
    let (name, subject) = subject(args, &interrupt)?;
    interrupt.catch_signals()?;
    let options = Options {
        label: args.label.clone().unwrap_or(name),
        runs: args.runs.into(),
        warm_up_runs: args.warmup.into(),
        prepare: args.prepare.clone(),
        interrupt: interrupt.clone(),
        stored_overheads: stored_overheads(args).unwrap_or_default(),
    };
    let profile = profile::profile(subject, &options)?;
    // A profile with no runs must not overwrite an earlier file.
    if !profile.runs.is_empty() {
        let outputs = [
            files::write(args.save.as_deref(), || {
                Ok(serde_json::to_string_pretty(&profile)?)
            }),
            files::write_page(args.html.as_deref(), "cvmtune profile", || {
                profile::report::document(&profile)
            }),
            args.output.show(&profile, profile::report::document),
        ];
        outputs.into_iter().collect::<Result<()>>()?;
    }
    match &profile.stopped {
        None => Ok(ExitCode::SUCCESS),
        Some(_) if interrupt.has_come() => Ok(Interrupt::EXIT_CODE.into()),
        Some(why) => bail!("{}", printable(why)),
    }
}

fn stored_overheads(args: &Args) -> Option<cvmtune_probe::Overheads> {
    let config = args.choice.config(args.config.as_deref()).ok()?;
    let read = |state_dir: PathBuf| store::read_profile_of_this_machine(&state_dir);
    let stored = Flags::default()
        .state_dirs_to_read(&config)
        .into_iter()
        .filter_map(read)
        .next_back()?;
    Some(stored.level.overheads)
}

fn subject(args: &Args, interrupt: &Interrupt) -> Result<(String, Subject)> {
    let name_of = |path: &Path| {
        path.file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    if let Some(pid) = args.pid {
        if args.runs > 1 && args.duration.is_none() {
            bail!("several runs of one process need --duration");
        }
        let watched = Watched::find(pid, args.duration)?;
        return Ok((watched.name.clone(), Subject::Process(watched)));
    }
    if let Some(path) = &args.query {
        return Ok((
            name_of(path),
            Subject::Queries(Box::new(queries(args, path, interrupt)?)),
        ));
    }
    let (name, arguments) = args
        .command
        .split_first()
        .context("give a command after --")?;
    let program = Program {
        name: name.clone(),
        arguments: arguments.into(),
        prints_to_stderr: args.output.json,
    };
    Ok((name_of(name.as_ref()), Subject::Command(program)))
}

fn queries(args: &Args, path: &Path, interrupt: &Interrupt) -> Result<Queries> {
    let config = args.choice.config(args.config.as_deref())?;
    let mut runner = Runner::connect(runner::Options {
        dsn: config.dsn_unless_given(args.dsn.as_ref()),
        admin_dsn: None,
        timeout: args.timeout,
        above_cost: None,
        allowed_volatile: args.volatile.allow_volatile.clone(),
        interrupt: interrupt.clone(),
    })?;
    let filter = LogFilter {
        database: (args.log_database.clone()).unwrap_or_else(|| runner.server.database.clone()),
        constants_per_statement: args.constants.into(),
        servers_line_prefix: runner.server.log_line_prefix.clone(),
        line_prefix: args.log_line_prefix.clone(),
    };
    let mut workload = sources::read(&[path.into()], &filter)?;
    runner.admit(&mut workload, args.role.as_deref())?;
    // Folders are left out, so that phases have the same names on two machines.
    let folder = format!("{}/", path.parent().unwrap_or(path).display());
    let mut queries = Vec::new();
    for query in &workload.queries {
        match runner
            .runnable(query)
            .map_err(|failure| failure.into_error(&query.name))?
        {
            Ok(query) => queries.push(query),
            Err(skipped) => workload.skipped.push(skipped),
        }
    }
    if queries.is_empty() {
        bail!(workload.why_nothing_runs("every query is skipped"));
    }
    for query in &mut queries {
        query.name = query
            .name
            .strip_prefix(&folder)
            .unwrap_or(&query.name)
            .into();
    }
    let skipped = workload
        .skipped
        .iter()
        .map(|skipped| format!("Skipped {}.", skipped.describe()));
    let folded = (queries.iter().filter(|query| query.occurrences > 1)).map(|query| {
        format!(
            "{} appears {} times, and is run only once.",
            query.name, query.occurrences
        )
    });
    let notes = skipped.chain(folded).collect();
    let mut joins = Vec::new();
    for &join in &args.joins {
        if !joins.contains(&join) {
            joins.push(join);
        }
    }
    Ok(Queries {
        runner,
        queries,
        joins,
        notes,
    })
}
