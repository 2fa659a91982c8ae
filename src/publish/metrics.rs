//! Builds every metric from a snapshot. `docs/monitoring.md` lists them.

use cvmtune_model::Name;
use cvmtune_probe::{Interval, Overhead, Uncertainty};
use jiff::Timestamp;

use super::exposition::{Exposition, Family};
use super::totals::{CounterTotals, Totals};
use super::{ClusterSnapshot, Snapshot};
use cvmtune_advisor::health::Healths;
use cvmtune_telemetry::sample::{DeviceBounces, Event, SystemReadings};

const NS_PER_SECOND: f64 = 1e9;

pub fn render(snapshot: &Snapshot, now: Timestamp) -> prometheus::Result<String> {
    let mut out = Exposition::default();
    daemon(&mut out, snapshot);
    healths(&mut out, &snapshot.sources, &snapshot.tasks);
    probes(&mut out, snapshot, now);
    counters(&mut out, snapshot.totals.of_machine());
    for (name, cluster) in &snapshot.clusters {
        out.of_cluster(name, |out| {
            healths(out, &cluster.sources, &cluster.tasks);
            parameters(out, cluster);
            intervals(out, snapshot, cluster);
            advice(out, snapshot, cluster);
            if let Some(Ok(breakdown)) = &cluster.overhead {
                super::overhead::render(out, breakdown);
            }
            super::settings::render(out, cluster, now);
            if let Some(extension) = &cluster.extension {
                super::extension::render(out, extension);
            }
            counters(out, snapshot.totals.of_cluster(name));
        });
    }
    swiotlb(&mut out, &snapshot.totals);
    if let Some(readings) = &snapshot.system {
        system(&mut out, readings);
    }
    out.encode()
}

fn daemon(out: &mut Exposition, snapshot: &Snapshot) {
    let platform = &snapshot.platform;
    out.family("build_info", "The daemon's release.")
        .series(&[("version", env!("CARGO_PKG_VERSION"))], 1.0);
    out.family(
        "platform_info",
        "The confidential technology detected. Not attestation.",
    )
    .series(
        &[
            ("technology", platform.technology.as_str()),
            ("certainty", platform.certainty.as_str()),
        ],
        1.0,
    );
    out.single(
        "confidential",
        "1 in a confidential VM, even a probable one: platform_info has the certainty.",
        f64::from(platform.technology.is_confidential()),
    );
    out.single(
        "l3_reported_bytes",
        "One L3 instance, as CPUID reports it.",
        platform.l3_reported_bytes.map(|bytes| bytes as f64),
    );
    out.single(
        "bounced_share",
        "Smoothed disk reads mapped through bounce buffers, over the reference scan rate, from 0 to 1.",
        snapshot.bounced_share,
    );
}

fn healths(out: &mut Exposition, sources: &Healths, tasks: &Healths) {
    for (label, healths, help) in [
        (
            "source",
            sources,
            "1 while the source gives readings. `cvmtune doctor` says why not.",
        ),
        (
            "task",
            tasks,
            "1 when the task last succeeded. `cvmtune doctor` says why not.",
        ),
    ] {
        let mut family = out.family(&format!("{label}_up"), help);
        for (name, health) in healths {
            family.series(&[(label, name.as_str())], f64::from(health.up));
        }
    }
}

fn parameters(out: &mut Exposition, cluster: &ClusterSnapshot) {
    let parameters = cluster.parameters;
    let value = |name: Name| parameters.map(|parameters| parameters[name].value);
    out.single(
        "cache_budget_bytes",
        "The cache that one backend really gets.",
        value(Name::CacheBudgetBytes),
    );
    out.single(
        "eta_dm",
        "Planner cost of moving a byte that does not fit the cache.",
        value(Name::EtaDm),
    );
    out.single(
        "eta_rmp",
        "Planner cost of translating one random access.",
        value(Name::EtaRmp),
    );
    out.single(
        "alpha_rmp",
        "What a cache miss adds to a memory access, as a multiple of a TLB miss's cost.",
        value(Name::AlphaRmp),
    );
    out.single(
        "cost_unit_seconds",
        "The time in one planner cost unit.",
        value(Name::CostUnitNs).map(|ns| ns / NS_PER_SECOND),
    );
    let mut sources = out.family("parameter_info", "Where each parameter came from.");
    for (name, parameter) in parameters.iter().flat_map(|parameters| parameters.iter()) {
        sources.series(
            &[
                ("parameter", name.as_str()),
                ("source", parameter.source.as_str()),
            ],
            1.0,
        );
    }
    out.single(
        "parameter_changes_total",
        "Times that the published set changed.",
        cluster.parameter_changes as f64,
    );
    out.single(
        "eta_rmp_factor",
        "What PostgreSQL's counters multiply eta_rmp by.",
        cluster.counter_factor,
    );
}

fn intervals(out: &mut Exposition, snapshot: &Snapshot, cluster: &ClusterSnapshot) {
    let mut family = out.family(
        "parameter_interval",
        "The ends of a measured parameter's interval, in the parameter's unit.",
    );
    for (name, uncertainty) in snapshot.intervals(cluster) {
        if let Uncertainty::Within(interval) = uncertainty {
            ends(&mut family, ("parameter", &name), interval);
        }
    }
}

fn ends(family: &mut Family, label: (&str, &str), interval: Interval) {
    family
        .series(&[label, ("end", "low")], interval.low)
        .series(&[label, ("end", "high")], interval.high);
}

fn probes(out: &mut Exposition, snapshot: &Snapshot, now: Timestamp) {
    out.family("sweeps_total", "Sweeps of the probes, by outcome.")
        .series(&[("outcome", "measured")], snapshot.sweeps.measured as f64)
        .series(&[("outcome", "failed")], snapshot.sweeps.failed as f64)
        .series(&[("outcome", "put_off")], snapshot.sweeps.put_off as f64);
    let Some(profile) = &snapshot.profile else {
        return;
    };
    let level = &profile.level;
    out.single(
        "profile_age_seconds",
        "Time since the last sweep that measured.",
        profile.age(now).map(|age| age.as_secs() as f64),
    );
    out.single(
        "cache_latency_seconds",
        "A random load from the last cache level.",
        level.cache_latency_ns / NS_PER_SECOND,
    );
    out.single(
        "dram_latency_seconds",
        "A random load from memory.",
        level.dram_latency_ns / NS_PER_SECOND,
    );
    out.single(
        "translation_seconds",
        "What a TLB miss adds to a load.",
        level.translation_ns / NS_PER_SECOND,
    );
    out.single(
        "bandwidth_bytes_per_second",
        "One thread reading memory in order.",
        level.bandwidth_bytes_per_second,
    );
    out.single(
        "copy_bytes_per_second",
        "One thread copying memory.",
        level.copy_bytes_per_second,
    );
    if let Some(within) = level.intervals {
        let mut family = out.family(
            "probe_interval",
            "The ends of a measurement's interval, in the unit of the metric that it names.",
        );
        let seconds = |interval: Interval| interval.map(|ns| ns / NS_PER_SECOND);
        for (name, interval) in [
            ("cache_latency_seconds", seconds(within.cache_latency_ns)),
            ("dram_latency_seconds", seconds(within.dram_latency_ns)),
            ("translation_seconds", seconds(within.translation_ns)),
            (
                "bandwidth_bytes_per_second",
                within.bandwidth_bytes_per_second,
            ),
            ("copy_bytes_per_second", within.copy_bytes_per_second),
        ] {
            ends(&mut family, ("measurement", name), interval);
        }
    }
    let mut overheads = out.family(
        "overhead_seconds",
        "One trap to the host, wake-up, first touch of a page or read of the clock.",
    );
    for overhead in Overhead::ALL {
        let ns = level.overheads.ns(overhead);
        overheads.series(
            &[("kind", overhead.as_str())],
            ns.map(|ns| ns / NS_PER_SECOND),
        );
    }
    let mut curve = out.family(
        "chase_latency_seconds",
        "A random load in the last sweep, by working set.",
    );
    for point in &profile.sweep.latency_curve {
        curve.series(
            &[("size_bytes", &point.size_bytes.to_string())],
            point.latency_ns / NS_PER_SECOND,
        );
    }
    if let Some(excess) = snapshot.excess {
        out.single(
            "excess_dram_latency_seconds",
            "DRAM latency less the baseline machine's.",
            excess.dram_latency_ns / NS_PER_SECOND,
        );
        out.single(
            "excess_translation_seconds",
            "Translation time less the baseline machine's.",
            excess.translation_ns / NS_PER_SECOND,
        );
        out.single(
            "excess_bandwidth_bytes_per_second",
            "Bandwidth less the baseline machine's.",
            excess.bandwidth_bytes_per_second,
        );
    }
}

fn advice(out: &mut Exposition, snapshot: &Snapshot, cluster: &ClusterSnapshot) {
    let mut family = out.family(
        "advice_open",
        "1 while a change is advised and not in effect. `cvmtune advise` gives the change.",
    );
    let mut all = snapshot.advice(cluster);
    all.sort_by_key(|advice| advice.item);
    for advice in all {
        family.series(
            &[("item", advice.item.as_str())],
            advice.is_open().map(f64::from),
        );
    }
}

fn counters(out: &mut Exposition, scope: Option<CounterTotals>) {
    let Some(scope) = scope else { return };
    for (event, name, help, divisor) in [
        (Event::Cycles, "cycles_total", "CPU cycles.", 1.0),
        (
            Event::Instructions,
            "instructions_total",
            "Instructions retired.",
            1.0,
        ),
        (
            Event::DtlbMisses,
            "dtlb_misses_total",
            "Data TLB misses.",
            1.0,
        ),
        (
            Event::ItlbMisses,
            "itlb_misses_total",
            "Instruction TLB misses.",
            1.0,
        ),
        (
            Event::CacheMisses,
            "cache_misses_total",
            "Misses of the last cache level.",
            1.0,
        ),
        (
            Event::CpuClockNs,
            "cpu_clock_seconds_total",
            "Time on a CPU; for the machine, idle time too.",
            NS_PER_SECOND,
        ),
    ] {
        let total = scope.total(event).map(|total| total / divisor);
        out.family(name, help)
            .series(&[("scope", scope.name)], total);
    }
    out.family(
        "cycles_per_instruction",
        "CPI in the last sampling interval; for postgres, in that interval's burst.",
    )
    .series(&[("scope", scope.name)], scope.cycles_per_instruction());
}

fn swiotlb(out: &mut Exposition, totals: &Totals) {
    if let Some((devices, lost_events)) = totals.bounces() {
        let mut by_device = |name, help, field: fn(&DeviceBounces) -> u64| {
            let mut family = out.family(name, help);
            for (device, bounces) in devices {
                family.series(&[("device", device)], field(bounces) as f64);
            }
        };
        by_device(
            "swiotlb_bounced_bytes_total",
            "Bytes mapped through bounce buffers. A buffer that is mapped once and reused, as in gVNIC's receive path, counts once.",
            |device| device.bytes,
        );
        by_device(
            "swiotlb_estimated_bytes_total",
            "The part of the mapped bytes that is estimated, for lost events.",
            |device| device.estimated_bytes,
        );
        by_device(
            "swiotlb_mappings_total",
            "Mappings through bounce buffers.",
            |device| device.mappings,
        );
        out.single(
            "swiotlb_lost_events_total",
            "Mappings that the ring had no room for.",
            lost_events as f64,
        );
    }
    if let Some(pool) = totals.pool() {
        out.single(
            "swiotlb_pool_size_bytes",
            "The bounce buffer pool.",
            pool.size_bytes as f64,
        );
        out.single(
            "swiotlb_pool_used_bytes",
            "The pool's use now.",
            pool.used_bytes as f64,
        );
        out.single(
            "swiotlb_pool_peak_used_bytes",
            "The pool's highest use seen in the last minute.",
            pool.peak_used_bytes as f64,
        );
        out.single(
            "swiotlb_pool_can_grow",
            "1 when the kernel adds to a full pool by itself.",
            pool.can_grow.map(f64::from),
        );
    }
}

fn system(out: &mut Exposition, readings: &SystemReadings) {
    if let Ok(cpu) = &readings.cpu {
        out.single(
            "steal_seconds_total",
            "CPU time that the host gave to others.",
            cpu.steal_seconds,
        );
    }
    if let Ok(pressure) = &readings.pressure {
        out.family(
            "pressure_stall_seconds_total",
            "Time in which some task waited for the resource.",
        )
        .series(&[("resource", "cpu")], pressure.cpu.total_seconds)
        .series(&[("resource", "io")], pressure.io.total_seconds)
        .series(&[("resource", "memory")], pressure.memory.total_seconds);
    }
    if let Ok(faults) = &readings.faults {
        out.family("page_faults_total", "Page faults on the machine.")
            .series(&[("kind", "major")], faults.major as f64)
            .series(&[("kind", "minor")], faults.minor as f64);
    }
    if let Ok(memory) = &readings.memory {
        let bytes = |bytes: Option<u64>| bytes.map(|bytes| bytes as f64);
        out.single(
            "memory_size_bytes",
            "The machine's memory.",
            memory.total_bytes as f64,
        );
        out.single(
            "memory_available_bytes",
            "Memory that can be had without swapping.",
            memory.available_bytes as f64,
        );
        out.family("huge_pages_bytes", "Memory in huge pages.")
            .series(
                &[("kind", "transparent")],
                bytes(memory.transparent_huge_bytes),
            )
            .series(&[("kind", "reserved")], bytes(memory.reserved_huge_bytes))
            .series(
                &[("kind", "reserved_free")],
                bytes(memory.reserved_huge_free_bytes),
            );
    }
}
