//! A synthetic daemon's state, on a machine where every source works, as none of ours is.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use cvmtune::publish::{ClusterSnapshot, Snapshot, http, metrics};
use cvmtune_advisor::health::Health;
use cvmtune_advisor::overhead::{Breakdown, Cause, Share};
use cvmtune_calibrate::{Excess, Profile};
use cvmtune_client::extension::{Extension, ExtensionState, Guard};
use cvmtune_files::config::ClusterName;
use cvmtune_telemetry::sample::{
    Bounces, Counts, DeviceBounces, Event, KernelReadings, Pool, SystemReadings,
};
use tokio::sync::watch;

use crate::harness::recorded_profile;

const AWKWARD_DEVICE: &str = "disk\"} 1\nfake{\\";

/// One second.
pub fn readings() -> KernelReadings {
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
        postgres: counts.clone(),
        clusters: [("second".parse().unwrap(), counts)].into(),
        bounces: Ok(Bounces {
            devices: [(AWKWARD_DEVICE.into(), device)].into(),
            lost_events: 1,
        }),
        pool: Ok(Pool {
            size_bytes: 4096,
            used_bytes: 0,
            peak_used_bytes: 2048,
            can_grow: Some(false),
            machine_memory_bytes: Some(1 << 30),
        }),
        usage: Default::default(),
    }
}

pub fn full_snapshot() -> Snapshot {
    let recorded = recorded_profile();
    let mut sweep = recorded.sweep;
    let about = |value: f64| vec![value * 0.9, value, value * 1.1];
    sweep.repeats = Some(cvmtune_probe::Repeats {
        latency_ns: Vec::from_iter(sweep.latency_curve.iter().map(|it| about(it.latency_ns))),
        on_small_pages_ns: about(sweep.translation.equal_footprint_ns),
        on_huge_pages_ns: about(40.0),
        stream_bytes_per_second: about(sweep.stream_bytes_per_second),
        copy_bytes_per_second: about(sweep.copy_bytes_per_second),
    });
    let (l3_bytes, at) = (recorded.l3_reported_bytes, recorded.measured_at);
    let mut profile = Profile::new(sweep, recorded.hardware, l3_bytes, at, None).unwrap();
    profile.level.overheads = cvmtune_probe::Overheads::of(|_| Some(100.0));
    let mut snapshot = Snapshot {
        platform: cvmtune_telemetry::platform::detect_here(),
        profile: None,
        excess: None,
        sources: Default::default(),
        tasks: Default::default(),
        sweeps: Default::default(),
        bounced_share: None,
        totals: Default::default(),
        sweep_period: std::time::Duration::from_hours(1),
        is_bouncing: false,
        system: None,
        for_advice: Default::default(),
        clusters: Default::default(),
    };
    let mut cluster = ClusterSnapshot {
        segment: "segment".into(),
        ..Default::default()
    };
    snapshot.platform.l3_reported_bytes = profile.l3_reported_bytes;
    cluster.parameters = Some(profile.parameters());
    snapshot.excess = Some(Excess::over(&profile, &profile));
    snapshot
        .sources
        .insert("probes".into(), Health::of(&Ok(())));
    cluster
        .sources
        .insert("postgres_cgroup".into(), Health::of(&Ok(())));
    cluster.tasks.insert("segment".into(), Health::of(&Ok(())));
    cluster.extension = Some(Extension {
        state: ExtensionState::Live,
        enabled: Some(true),
        modes: ["guarded".into()].into(),
        lacks_query_ids: false,
        guard: Some(Guard {
            recommended: Some(2),
            skipped: Some(1),
            trials: 7,
            saved_seconds: 2.5,
            lost_seconds: 0.25,
            ..Guard::default()
        }),
    });
    snapshot.profile = Some(profile);
    snapshot.for_advice.kernel_settings = Some(Default::default());
    cluster.units =
        serde_json::from_str(include_str!("../fixtures/formats/units-v1-prices.json")).unwrap();
    let fit = &mut cluster.units.as_mut().unwrap().prices.as_mut().unwrap().fit;
    for access in cvmtune_model::cost::Access::ALL {
        fit.access_ns.entry(access).or_default();
    }
    cluster.proved =
        serde_json::from_str(include_str!("../fixtures/formats/settings-proof-v1.json")).unwrap();
    cluster
        .setting_changes
        .insert(cvmtune_model::Setting::SeqPageCost, 1);
    cluster.server_settings = cvmtune_model::Setting::ALL
        .map(|setting| (setting, 1.0))
        .into();
    cluster
        .settings_left_alone
        .insert(cvmtune_model::Setting::SeqPageCost);
    (snapshot.bounced_share, cluster.counter_factor) = (Some(0.5), Some(1.0));
    let share = |cause| Share {
        cause,
        share: 0.05,
        is_measured: false,
        over_baseline: Some(0.01),
    };
    cluster.overhead = Some(Ok(Breakdown {
        seconds: 60.0,
        busy_seconds: 90.0,
        shares: Cause::ALL.map(share).into(),
        absent: Vec::new(),
    }));
    snapshot.clusters.insert(ClusterName::DEFAULT, cluster);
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

pub fn default_cluster(snapshot: &mut Snapshot) -> &mut ClusterSnapshot {
    snapshot.clusters.get_mut(&ClusterName::DEFAULT).unwrap()
}

pub fn with_a_second_cluster(mut snapshot: Snapshot) -> Snapshot {
    let copy = default_cluster(&mut snapshot).clone();
    snapshot.clusters.insert("second".parse().unwrap(), copy);
    snapshot
}

pub fn exported_names() -> BTreeSet<String> {
    let scrape = metrics::render(&full_snapshot(), jiff::Timestamp::now()).unwrap();
    let name = |line: &str| Some(line.strip_prefix("# TYPE ")?.split(' ').next()?.to_owned());
    scrape.lines().filter_map(name).collect()
}

/// By the daemon's own server, until the sender is dropped.
pub fn serve(snapshot: Snapshot) -> (SocketAddr, watch::Sender<Snapshot>) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let listener = runtime
        .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
        .unwrap();
    let address = listener.local_addr().unwrap();
    let (sender, mut receiver) = watch::channel(snapshot);
    runtime.spawn(http::serve(listener, receiver.clone()));
    std::thread::spawn(move || {
        runtime.block_on(async { while receiver.changed().await.is_ok() {} })
    });
    (address, sender)
}
