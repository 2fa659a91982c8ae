//! Implements `cvmtune evaluate`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;

use super::output::{self, Output};
use super::{files, settings, workload};
use cvmtune_telemetry::platform::Hardware;
use cvmtune_workload::evaluate::{self, Arm, Options};
use cvmtune_workload::runner::{Interrupt, Runner};
use cvmtune_workload::sources::Workload;
use cvmtune_workload::tpch::schema;

const BUDGET_FOR_A_LOG: Duration = Duration::from_mins(8);

/// Say how much cvmtune would save, from a log, SQL files or the extension's samples
///
/// It times your queries with PostgreSQL's own plans, with pgtune's settings and with cvmtune's plans.
/// Without the extension, it tries PostgreSQL's own planner settings, and prints those that help.
///
/// Each query runs some 20 to 70 times, one at a time, in read-only transactions. The server's
/// settings and adopted plans stay as they are. Ctrl-C cancels the query and reports what is finished.
///
/// A statement from a log or a sample runs only on a login that has no more rights than its own role.
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("queries").required(true).args(["paths", "samples", "tpch"])))]
#[command(
    override_usage = "cvmtune evaluate [OPTIONS] <PATH>...\n       cvmtune evaluate [OPTIONS] --samples\n       cvmtune evaluate [OPTIONS] --tpch <SCALE>"
)]
#[command(after_help = "Examples:
  cvmtune evaluate --dsn 'dbname=app user=app' /var/log/postgresql/postgresql-15-main.log
  cvmtune evaluate --dsn 'dbname=app user=app' --admin-dsn 'dbname=app user=dba' --samples
  cvmtune evaluate --dsn 'dbname=app' queries/ --html report.html
  cvmtune evaluate --dsn 'dbname=app user=app' log/postgresql.json --arms guarded --timeout 5m
  cvmtune evaluate --dsn 'dbname=scratch' --tpch 1 --json > result.json")]
pub struct Args {
    #[command(flatten)]
    workload: workload::Args,
    /// Load TPC-H into the schema cvmtune_tpch, run it, and drop it. Scale 1 takes about 1.5 GB
    #[arg(long, value_name = "SCALE", conflicts_with_all = ["role", "admin_dsn"])]
    tpch: Option<f64>,
    /// Keep TPC-H's schema, which the next run at that scale then uses
    #[arg(long, conflicts_with_all = ["paths", "samples"])]
    keep: bool,
    /// How many times to time each query in each way of planning
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=1000))]
    runs: u16,
    /// The ways of planning to compare with PostgreSQL's own [default: all; `settings` runs only if `guarded` cannot]
    #[arg(long, value_name = "ARM,…", value_delimiter = ',', ignore_case = true)]
    arms: Vec<Arm>,
    /// Start no more queries after this long. From a log or samples, those that took the most time go first [default: 8m for a log or samples]
    #[arg(long, value_name = "TIME", value_parser = workload::parse_time)]
    budget: Option<Duration>,
    /// Also print every total, each query's times, and the statements that were left out
    #[arg(long)]
    details: bool,
    /// Time every way of planning separately, even where two give the same plan
    #[arg(long)]
    no_sharing: bool,
    /// The server's memory, for pgtune's settings [default: this machine's, if the server is here]
    #[arg(long, value_name = "SIZE")]
    memory: Option<ByteSize>,
    /// Also write the HTML report
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write the JSON
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let inputs = args.workload.paths.iter().chain(&args.workload.config);
    files::check_outputs(args.html.iter().chain(&args.save), inputs)?;
    let mut runner = args.workload.connect()?;
    if args.arms.is_empty()
        || args
            .arms
            .iter()
            .any(|arm| [Arm::Units, Arm::Both, Arm::Guarded].contains(arm))
    {
        runner = offer_units(&args.workload, runner)?;
    }
    let Some(scale) = args.tpch else {
        let workload = args.workload.read(&mut runner, None)?;
        return evaluate_and_report(args, runner, workload);
    };
    let dsn = runner.options.dsn.clone();
    let spinner = workload::spinner("Loading TPC-H");
    let is_new = schema::provide(&dsn, scale)?;
    drop(spinner);
    let outcome = evaluate_and_report(args, runner, schema::workload(scale));
    let removal = if is_new && !args.keep {
        schema::remove(&dsn)
    } else {
        Ok(())
    };
    removal.and(outcome)
}

/// Offers to measure the cost units if the server lacks only those, and there is someone to ask.
fn offer_units(workload: &workload::Args, runner: Runner) -> Result<Runner> {
    const QUESTION: &str = "No cost units are published, and the best plans need them. Measure them now? \
            That keeps one backend busy for up to 90 s, and the daemon then publishes them.";
    let reads_stdin = workload.paths.iter().any(|path| path.as_os_str() == "-");
    if !runner.server.lacks_only_units()
        || !runner.is_near
        || reads_stdin
        || !output::agrees(QUESTION)?
    {
        return Ok(runner);
    }
    drop(runner);
    if let Err(error) = settings::measure_and_store(
        workload.dsn.clone(),
        workload.config.clone(),
        workload.choice.clone(),
    ) {
        eprintln!("Going on without them: {error:#}.");
        return workload.connect();
    }
    // The daemon and the extension each look about once a second.
    std::thread::sleep(Duration::from_secs(4));
    workload.connect()
}

fn evaluate_and_report(args: &Args, mut runner: Runner, workload: Workload) -> Result<ExitCode> {
    let interrupt = runner.options.interrupt.clone();
    interrupt.catch_signals()?;
    let memory_here = || runner.is_near.then(|| Hardware::here().memory_bytes);
    let options = Options {
        arms: match args.arms[..] {
            [] => {
                let all = [
                    Arm::Pgtune,
                    Arm::WorkMem,
                    Arm::Units,
                    Arm::Penalties,
                    Arm::Both,
                    Arm::Guarded,
                ];
                all.into_iter()
                    .chain(runner.server.no_search.as_ref().map(|_| Arm::Settings))
                    .collect()
            }
            _ => args.arms.clone(),
        },
        budget: args
            .budget
            .or(workload.is_recorded().then_some(BUDGET_FOR_A_LOG)),
        runs: args.runs.into(),
        memory_bytes: args.memory.map(|size| size.0).or_else(memory_here),
        shares_runs: !args.no_sharing,
        is_users_own: args.tpch.is_none(),
    };
    let evaluation =
        evaluate::evaluate(&mut runner, workload, &options, &workload::progress_bar()?);
    drop(runner);

    // A failure of one output does not cost the others.
    let outputs = [
        args.output.show(
            &evaluation,
            if args.details {
                evaluate::report::document
            } else {
                evaluate::report::summary
            },
        ),
        files::write(args.save.as_deref(), || {
            Ok(serde_json::to_string_pretty(&evaluation)?)
        }),
        files::write_page(args.html.as_deref(), "cvmtune evaluation", || {
            evaluate::report::document(&evaluation)
        }),
    ];
    outputs.into_iter().collect::<Result<()>>()?;
    if interrupt.has_come() {
        return Ok(Interrupt::EXIT_CODE.into());
    }
    ensure!(
        evaluation.stopped.is_none(),
        "stopped early; the report says why"
    );
    ensure!(
        !evaluation.queries.is_empty(),
        "every query failed or was skipped"
    );
    Ok(ExitCode::SUCCESS)
}
