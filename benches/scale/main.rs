//! Ten times the usual size, beside the usual: time and memory may grow no faster than the job.

#[path = "../common/mod.rs"]
mod common;
mod jobs;
mod tracepoint;

use anyhow::Result;
use cvmtune_testkit::Cluster;

use common::table::{Figure, Target};

fn main() -> Result<()> {
    let own = [
        ("autovacuum", "off"),
        ("jit", "off"),
        ("shared_preload_libraries", "cvmtune"),
        ("cvmtune.above_cost", "0"),
    ];
    let settings = common::PARAMETERS.iter().chain(&own);
    let builder = Cluster::builder().with_extension();
    let server = settings
        .fold(builder, |builder, (name, value)| {
            builder.setting(name, value)
        })
        .start();
    jobs::create_tables(&server);

    let jobs: [(&str, usize, jobs::Job); 4] = [
        ("partitions, planned by stock", 1000, |server, size| {
            jobs::partitions(server, size, "off")
        }),
        ("partitions, planned under always", 1000, |server, size| {
            jobs::partitions(server, size, "always")
        }),
        (
            "distinct statements under guarded",
            50_000,
            jobs::statements,
        ),
        ("query files in evaluate", 1000, jobs::files),
    ];
    let mut figures = Vec::new();
    for (name, size, job) in jobs {
        eprintln!("{size} {name}");
        let measured = common::in_turns(3, |side| job(&server, [size, size / 10][side]))?;
        for ([ours, peer], (what, unit)) in measured
            .into_iter()
            .zip([("Time", "ms"), ("Memory", "MiB")])
        {
            figures.push(Figure {
                name: format!("{what}, {size} {name}"),
                unit,
                ours,
                peer: Some(("a tenth", peer)),
                target: Target::RatioAtMost(10.0),
            });
        }
    }
    server.assert_no_crash();
    match tracepoint::figure() {
        Ok(figure) => figures.push(figure),
        Err(error) => println!("SKIPPED the tracepoint: {error:#}"),
    }
    common::table::print(&figures);
    Ok(())
}
