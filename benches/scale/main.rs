//! Ten times the usual size, beside the usual: time and memory may grow no faster than the job.

#[path = "../common/mod.rs"]
mod common;
mod jobs;
mod tracepoint;

use anyhow::Result;
use cvmtune_testkit::Cluster;

use common::table::{Figure, Target};

/// Ten times, and a tenth for noise.
const LINEAR: f64 = 11.0;
/// Growth under this has no ratio worth the name.
const LEAST_MIB: f64 = 1.0;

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

    let mut figures = partitions(&server)?;
    let jobs: [(&str, usize, jobs::Job); 2] = [
        (
            "distinct statements under guarded",
            50_000,
            jobs::statements,
        ),
        ("query files in evaluate", 1000, jobs::files),
    ];
    for (name, size, job) in jobs {
        eprintln!("{size} {name}");
        let [time_ms, peak_mib] =
            common::in_turns(3, |side| job(&server, [size, size / 10][side]))?;
        // Over a job of size 1, or the process's own size would hide the growth.
        let [_, idle_mib] = job(&server, 1)?;
        let added_mib = peak_mib.map(|mib| mib - idle_mib);
        for (what, unit, [ours, tenth], least) in [
            ("Time", "ms", time_ms, 0.0),
            ("Added memory", "MiB", added_mib, LEAST_MIB),
        ] {
            figures.push(Figure {
                name: format!("{what}, {size} {name}"),
                unit,
                ours,
                peer: Some(("a tenth", tenth)),
                target: if ours < least {
                    Target::AtMost(least)
                } else {
                    Target::RatioAtMost(LINEAR)
                },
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

/// Stock's own planning grows faster than the partitions do, so ours is set beside it at each size.
fn partitions(server: &Cluster) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for (mode, most_time) in [("always", 4.0), ("guarded", 1.1)] {
        for count in [100, 1000] {
            eprintln!("{count} partitions under {mode}");
            let [time_ms, peak_mib] = common::in_turns(7, |side| {
                jobs::partitions(server, count, [mode, "off"][side])
            })?;
            for (what, unit, [ours, stock], most) in [
                ("Planning", "ms", time_ms, most_time),
                ("Peak memory,", "MiB", peak_mib, 2.0),
            ] {
                figures.push(Figure {
                    name: format!("{what} {count} partitions under {mode}"),
                    unit,
                    ours,
                    peer: Some(("stock", stock)),
                    target: Target::RatioAtMost(most),
                });
            }
        }
    }
    Ok(figures)
}
