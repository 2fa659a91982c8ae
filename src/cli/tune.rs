//! Implements `cvmtune tune`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::output::Output;
use super::{files, workload};
use crate::daemon::places::Flags;
use crate::daemon::store;
use cvmtune_calibrate::Tuned;
use cvmtune_workload::runner::Interrupt;
use cvmtune_workload::sources::Query;
use cvmtune_workload::tune::{self, Findings, Options, apply};

/// Search for better cost parameters for your queries, and then for a faster plan for each
///
/// Runs one query at a time, in read-only transactions. Parameters that win are stored for the
/// daemon to publish; plans reach the guard only with --apply. After Ctrl-C nothing is stored or applied.
/// Without the extension it tries PostgreSQL's own settings, and prints those that win.
///
/// A statement from a log or a sample runs only on a login that has no more rights than its own role.
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("task").required(true).args(["paths", "samples", "forget"])))]
#[command(
    override_usage = "cvmtune tune [OPTIONS] <PATH>...\n       cvmtune tune [OPTIONS] --samples\n       cvmtune tune [OPTIONS] --forget"
)]
#[command(after_help = "Examples:
  cvmtune tune --dsn 'dbname=app' queries/ --no-search    # changes nothing
  sudo cvmtune tune --dsn 'dbname=app user=reports' --admin-dsn 'dbname=app user=dba' log/postgresql.json --apply
  sudo cvmtune tune --forget")]
pub struct Args {
    #[command(flatten)]
    workload: workload::Args,
    /// The time limit for the whole run
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = workload::parse_time)]
    budget: Duration,
    /// Have the server's worker search, and adopt its safe winners for sessions under cvmtune.mode = guarded or recommend
    #[arg(long, conflicts_with = "forget")]
    apply: bool,
    /// Leave the parameters as they are, and only look for plans
    #[arg(long)]
    no_search: bool,
    /// Delete the stored parameters, so that the measured ones apply again
    #[arg(long, conflicts_with = "role")]
    forget: bool,
    /// The daemon's state directory, where the parameters are stored [default: as for `settings`]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Args {
    fn state_dir(&self) -> Result<PathBuf> {
        let flags = Flags {
            state_dir: self.state_dir.clone(),
            ..Flags::default()
        };
        flags.state_dir_to_write(&self.workload.config()?, self.workload.dsn.is_some())
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if args.forget {
        return forget(args);
    }
    let mut runner = args.workload.connect()?;
    if let Some(obstacle) = runner.server.no_search.as_ref().filter(|_| args.apply) {
        bail!("cannot hand plans to the guard: {obstacle}");
    }
    let start = runner
        .server
        .prices()
        .filter(|_| runner.server.no_search.is_none());
    let interrupt = runner.options.interrupt.clone();
    let dsn = runner.options.dsn_of_admin().clone();
    let role = args.workload.role.as_deref();
    let applied = args
        .apply
        .then(|| apply::check(&mut runner, role))
        .transpose()?;
    let plans_for = applied.as_ref().map(|it| it.role.as_str());
    let workload = args.workload.read(&mut runner, plans_for)?;
    if let Some(connected) = plans_for.filter(|_| role.is_none()) {
        let is_another_s = |it: &Query| it.origin.role().is_some_and(|role| role != connected);
        let sender = workload.queries.iter().find_map(|it| it.origin.role());
        if let Some(sender) = sender.filter(|_| workload.queries.iter().all(is_another_s)) {
            bail!(
                "the plans would go to {connected}, which sent none of these statements; name the role that gets them, as in {}",
                workload::role_option(sender)
            );
        }
    }
    let state_dir = (!args.no_search && start.is_some())
        .then(|| args.state_dir().and_then(writable))
        .transpose()?;

    interrupt.catch_signals()?;
    let options = Options {
        start,
        budget: args.budget,
        searches: !args.no_search,
        applies: args.apply,
    };
    let progress = workload::progress_bar()?;
    if let Some(warning) = applied
        .as_ref()
        .and_then(|applied| applied.warning.as_ref())
    {
        progress.println(warning);
    }
    let mut findings = tune::tune(&mut runner, workload, &options, &progress);
    drop((runner, progress));

    let mut changes = Ok(());
    if findings.is_whole && !interrupt.has_come() {
        changes = store_parameters(&mut findings, state_dir.as_deref());
        if let Some(mut applied) = applied {
            changes = apply::apply(&dsn, &findings.handovers, &mut applied).and(changes);
            findings.tuning.applied = Some(applied);
        }
    }
    // The findings are printed even if storing or applying them failed.
    let tuning = &findings.tuning;
    args.output.show(tuning, tune::report::document)?;
    changes?;
    if interrupt.has_come() {
        return Ok(Interrupt::EXIT_CODE.into());
    }
    ensure!(findings.is_whole, "stopped early; the report says why");
    let has_any_run =
        !tuning.statements.is_empty() || !tuning.cheap.is_empty() || tuning.stopped.is_some();
    ensure!(has_any_run, "every query failed or was skipped");
    Ok(ExitCode::SUCCESS)
}

fn writable(state_dir: PathBuf) -> Result<PathBuf> {
    files::check_state_dir(&state_dir).with_context(|| {
        format!(
            "cannot store parameters in {}; use sudo, --state-dir or --no-search",
            state_dir.display()
        )
    })?;
    Ok(state_dir)
}

fn store_parameters(findings: &mut Findings, state_dir: Option<&Path>) -> Result<()> {
    let server = &findings.tuning.server;
    if let Some(((found, start), state_dir)) = findings.prices.zip(server.prices()).zip(state_dir) {
        // A file that cannot be used was not in force either.
        let earlier = store::load_tuned(state_dir).ok().flatten();
        store::save_tuned(state_dir, &Tuned::new(found, start, earlier.as_ref()))?;
        findings.tuning.search.stored_in = Some(store::tuned_path(state_dir));
    }
    Ok(())
}

fn forget(args: &Args) -> Result<ExitCode> {
    let state_dir = args.state_dir()?;
    let path = store::tuned_path(&state_dir);
    let existed = path.exists();
    store::clear_tuned(&state_dir)?;
    let report = json!({"kind": "forgetting", "version": 1, "path": path.to_string_lossy(), "deleted": existed});
    args.output.print(&report, |_| match existed {
        true => format!(
            "Deleted {}. Adopted plans stay until SELECT cvmtune.reset().",
            path.display()
        ),
        false => format!("Nothing is stored in {}.", path.display()),
    })?;
    Ok(ExitCode::SUCCESS)
}
