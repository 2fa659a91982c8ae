//! The metrics, as Prometheus and its linter see them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use cvmtune::calibrate::Excess;
use cvmtune::postgres::extension::{Extension, Guard, State};
use cvmtune::publish::health::Health;
use cvmtune::publish::{Snapshot, metrics};
use cvmtune::sample::{
    Bounces, Counts, DeviceBounces, Event, KernelReadings, Pool, SystemReadings, Unavailable,
};
use cvmtune_testkit::{ChildGuard, PATIENCE, skip, wait_for};

use crate::harness::{Daemon, get, recorded_profile};

const AWKWARD_DEVICE: &str = "disk\"} 1\nfake{\\";

fn is_installed(program: &str, test_name: &str) -> bool {
    let found = Command::new(program).arg("--version").output().is_ok();
    if !found {
        skip(test_name, &format!("{program} is not installed"));
    }
    found
}

/// Synthetic: a second on a machine where every source works.
fn readings() -> KernelReadings {
    let counts: Counts = Event::ALL
        .map(|event| (event, Ok(if event == Event::Cycles { 30.0 } else { 20.0 })))
        .into();
    let device = DeviceBounces {
        bytes: 8192,
        mappings: 2,
        estimated_bytes: 4096,
    };
    KernelReadings {
        interval_seconds: 1.0,
        machine: counts.clone(),
        postgres: counts,
        bounces: Ok(Bounces {
            devices: [(AWKWARD_DEVICE.into(), device)].into(),
            lost_events: 1,
        }),
        pool: Ok(Pool {
            size_bytes: 4096,
            used_bytes: 0,
            peak_used_bytes: 2048,
        }),
    }
}

fn full_snapshot() -> Snapshot {
    let profile = recorded_profile();
    let mut snapshot = Snapshot::new(cvmtune::platform::detect_here(), "segment".as_ref());
    snapshot.status.platform.l3_reported_bytes = profile.l3_reported_bytes;
    snapshot.status.parameters = Some(profile.parameters());
    snapshot.status.excess = Some(Excess::over(&profile, &profile));
    snapshot
        .status
        .sources
        .insert("probes".into(), Health::of(&Ok(())));
    snapshot
        .status
        .tasks
        .insert("segment".into(), Health::of(&Ok(())));
    snapshot.status.extension = Some(Extension {
        state: State::Live,
        enabled: Some(true),
        modes: ["guarded".into()].into(),
        lacks_query_ids: false,
        guard: Some(Guard {
            trials: 7,
            saved_seconds: 2.5,
            lost_seconds: 0.25,
            ..Guard::default()
        }),
    });
    snapshot.profile = Some(profile);
    snapshot.units =
        serde_json::from_str(include_str!("../fixtures/formats/units-v1.json")).unwrap();
    snapshot
        .setting_changes
        .insert(cvmtune_model::Setting::SeqPageCost, 1);
    snapshot
        .settings_left_alone
        .insert(cvmtune_model::Setting::SeqPageCost);
    (snapshot.bounced_share, snapshot.counter_factor) = (Some(0.5), Some(1.0));
    snapshot.totals.add(readings());
    let stall = serde_json::json!({"recent_ratio": 0.1, "total_seconds": 1.0});
    let system = serde_json::json!({
        "cpu": {"Ok": {"steal_seconds": 1.0}},
        "pressure": {"Ok": {"cpu": stall, "memory": stall, "io": stall}},
        "faults": {"Ok": {"minor": 2, "major": 1}},
        "memory": {"Ok": {"total_bytes": 8, "available_bytes": 4, "transparent_huge_bytes": 2}},
    });
    snapshot.system = Some(serde_json::from_value::<SystemReadings>(system).unwrap());
    snapshot
}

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
            size_bytes: 4096,
            used_bytes: 0,
            peak_used_bytes: 0,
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
    let scrape = render(&full_snapshot());
    let exported: BTreeSet<_> = scrape
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
        .collect();
    let manual = include_str!("../../docs/metrics.md").lines();
    let listed = manual.filter_map(|line| line.strip_prefix("| `")?.split(['`', '{']).next());
    assert_eq!(
        listed
            .filter(|name| name.starts_with("cvmtune_"))
            .collect::<BTreeSet<_>>(),
        exported
    );
}

#[test]
fn promtool_accepts_a_real_scrape_and_a_full_one() {
    if !is_installed("promtool", "promtool_accepts_a_real_scrape_and_a_full_one") {
        return;
    }
    let daemon = Daemon::running("");
    for scrape in [daemon.get("/metrics").1, render(&full_snapshot())] {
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

#[test]
fn a_real_prometheus_scrapes_the_daemon() {
    if !is_installed("prometheus", "a_real_prometheus_scrapes_the_daemon") {
        return;
    }
    let daemon = Daemon::running("[parameters]\ncache_budget_bytes = \"3 MiB\"\n");
    let config = format!(
        "scrape_configs: [{{job_name: cvmtune, scrape_interval: 1s, static_configs: [{{targets: ['{}']}}]}}]",
        daemon.address()
    );
    fs::write(daemon.path("prometheus.yml"), config).unwrap();
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let _prometheus = ChildGuard::spawn(
        Command::new("prometheus")
            .arg(format!(
                "--config.file={}",
                daemon.path("prometheus.yml").display()
            ))
            .arg(format!(
                "--storage.tsdb.path={}",
                daemon.path("tsdb").display()
            ))
            .arg(format!("--web.listen-address={address}"))
            .stderr(Stdio::null()),
    );
    let value = wait_for("Prometheus to hold the series", PATIENCE, || {
        let (_, answer) = get(&format!(
            "http://{address}/api/v1/query?query=cvmtune_cache_budget_bytes"
        ))
        .ok()?;
        let answer: serde_json::Value = serde_json::from_str(&answer).ok()?;
        answer["data"]["result"][0]["value"][1]
            .as_str()
            .map(str::to_owned)
    });
    assert_eq!(value, "3145728");
}
