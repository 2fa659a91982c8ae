//! How fast a log is read, in how much memory, and how soon it gives its answer.

#[path = "../common/mod.rs"]
mod common;
mod traffic;

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use common::table::{self, Figure, Target};
use cvmtune_testkit::Cluster;

const LARGE_BYTES: u64 = 1_000_000_000;

struct Run {
    seconds: f64,
    peak_mib: f64,
    printed: String,
}

fn evaluate(server: &Cluster, log: &Path, options: &[&str]) -> Result<Run> {
    let (config, printed) = (log.with_extension("toml"), log.with_extension("txt"));
    fs::write(&config, "")?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_cvmtune"));
    command
        .args(["evaluate", "--dsn", &(server.dsn() + " user=app")])
        .arg(log)
        .args(options)
        .arg("--config")
        .arg(config);
    let [seconds, peak_mib] =
        common::process::seconds_and_peak_mib(command.stdout(File::create(&printed)?))?;
    Ok(Run {
        seconds,
        peak_mib,
        printed: fs::read_to_string(printed)?,
    })
}

fn main() -> Result<()> {
    let server = Cluster::builder()
        .setting("log_line_prefix", traffic::PREFIX)
        .start();
    server.psql(traffic::TABLES);
    server.psql("CREATE ROLE app LOGIN IN ROLE pg_read_all_data");
    let [small, large] = ["small.log", "large.log"].map(|name| server.directory().join(name));
    traffic::write(&server, &small, LARGE_BYTES / 10)?;
    traffic::write(&server, &large, LARGE_BYTES)?;

    eprintln!("Reading 100 MB and 1 GB");
    // With these options one query is timed once, so nearly all of the time is the reading's.
    let read = |log| evaluate(&server, log, &["--budget=1ms", "--runs=1", "--arms=pgtune"]);
    let [seconds, peak_mib] = common::in_turns(3, |side| {
        read([&large, &small][side]).map(|run| [run.seconds, run.peak_mib])
    })?;
    eprintln!("From 1 GB to the answer, with the default options");
    let whole = evaluate(&server, &large, &[])?;
    println!("{}", whole.printed);

    let figure = |name: &str, unit, ours, peer, target| Figure {
        name: name.into(),
        unit,
        ours,
        peer,
        target,
    };
    table::print(&[
        figure(
            "Reading 1 GB, which is 10 s at 100 MB/s",
            "s",
            seconds[0],
            None,
            Target::AtMost(10.0),
        ),
        figure(
            "The same, beside a tenth",
            "s",
            seconds[0],
            Some(("100 MB", seconds[1])),
            Target::RatioAtMost(10.0),
        ),
        figure(
            "Its peak memory",
            "MiB",
            peak_mib[0],
            Some(("100 MB", peak_mib[1])),
            Target::RatioAtMost(1.0),
        ),
        figure(
            "From 1 GB to the answer",
            "s",
            whole.seconds,
            None,
            Target::AtMost(600.0),
        ),
        figure(
            "Its peak memory",
            "MiB",
            whole.peak_mib,
            None,
            Target::AtMost(200.0),
        ),
    ]);
    Ok(())
}
