//! The metrics, as Prometheus and its linter see them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Command;

use cvmtune::publish::{Snapshot, metrics};
use cvmtune_telemetry::sample::{Event, KernelReadings, Pool, Unavailable};
use cvmtune_testkit::is_installed;

use crate::harness::Daemon;
use crate::synthetic::{exported_names, full_snapshot, readings, with_a_second_cluster};

fn render(snapshot: &Snapshot) -> String {
    metrics::render(snapshot, jiff::Timestamp::now()).unwrap()
}

#[test]
fn intervals_add_up_and_a_lost_source_leaves_no_zero() {
    let mut snapshot = full_snapshot();
    snapshot.totals.add(readings());
    let scrape = render(&snapshot);
    for line in [
        "cvmtune_cycles_total{scope=\"postgres\"} 60",
        "cvmtune_cycles_per_instruction{scope=\"machine\"} 1.5",
        r#"cvmtune_swiotlb_bounced_bytes_total{device="disk\"} 1\nfake{\\"} 16384"#,
        "cvmtune_swiotlb_lost_events_total 2",
        "cvmtune_guard_trials_total 7",
        "cvmtune_guard_saved_seconds_total 2.5",
        "cvmtune_guard_lost_seconds_total 0.25",
    ] {
        assert!(
            scrape.lines().any(|scraped| scraped == line),
            "no {line} in {scrape}"
        );
    }

    let why = Unavailable {
        cause: "synthetic".into(),
        fix: None,
    };
    let mut lossy = KernelReadings {
        bounces: Err(why.clone()),
        ..readings()
    };
    lossy.postgres.insert(Event::Cycles, Err(why));
    lossy.machine.insert(Event::Instructions, Ok(0.0));
    snapshot.totals.add(lossy);
    let scrape = render(&snapshot);
    for gone in [
        "bounced_bytes",
        "lost_events",
        "cycles_total{scope=\"postgres\"}",
        "cycles_per_instruction",
    ] {
        assert!(!scrape.contains(gone), "{gone} in {scrape}");
    }
    assert!(scrape.contains("cvmtune_cycles_total{scope=\"machine\"} 90\n"));
}

#[test]
fn the_pools_peak_lasts_a_minute() {
    let mut snapshot = full_snapshot();
    for second in 1..=60 {
        let quiet = Pool {
            peak_used_bytes: 0,
            ..readings().pool.unwrap()
        };
        snapshot.totals.add(KernelReadings {
            pool: Ok(quiet),
            ..readings()
        });
        assert_eq!(
            snapshot.totals.pool().unwrap().peak_used_bytes,
            if second < 60 { 2048 } else { 0 }
        );
    }
}

#[test]
fn the_manual_lists_exactly_the_exported_metrics() {
    let manual = include_str!("../../docs/monitoring.md").lines();
    let listed = manual.filter_map(|line| line.strip_prefix("| `")?.split(['`', '{']).next());
    assert_eq!(
        listed
            .filter(|name| name.starts_with("cvmtune_"))
            .map(str::to_owned)
            .collect::<BTreeSet<_>>(),
        exported_names()
    );
}

#[test]
fn promtool_accepts_a_real_scrape_and_a_full_one() {
    if !is_installed("promtool") {
        return;
    }
    let daemon = Daemon::running("");
    for scrape in [
        daemon.get("/metrics").1,
        render(&with_a_second_cluster(full_snapshot())),
    ] {
        fs::write(daemon.path("scrape"), scrape).unwrap();
        let input = File::open(daemon.path("scrape")).unwrap();
        let checked = Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(input)
            .output()
            .unwrap();
        assert!(checked.status.success(), "{checked:?}");
    }
}
