//! Synthetic readings replayed through the daemon's own logic: what moves the parameters, and
//! what must not.

#![cfg(test)]

use std::collections::BTreeMap;

use cvmtune::daemon::config::Config;
use cvmtune_calibrate::{Live, Policy, Profile};
use cvmtune_client::units::Measurement;
use cvmtune_model::cost::{Join, Memory, Prices, Rows, Table};
use cvmtune_model::{Name, Parameter, Parameters, Source};
use cvmtune_telemetry::sample::{
    Bounces, Counts, DeviceBounces, DiskTraffic, Event, KernelReadings, Unavailable,
};

const DISK: &str = "0000:00:04.0";
const NETWORK: &str = "0000:00:05.0";
const MIB: u64 = 1 << 20;
const STEP_SECONDS: u64 = 10;
const HOUR: u64 = 3600;

/// CPI, then dTLB, iTLB and cache misses a cycle, from Zhang, Li and Sabek.
const PLAIN_VM: [f64; 4] = [1.28, 1.51e-4, 1.11e-3, 2.65e-3];
const SEV_SNP: [f64; 4] = [2.33, 1.93e-4, 3.30e-3, 2.09e-3];

/// A second's activity.
#[derive(Default, Clone, Copy)]
struct Load {
    read_bytes: u64,
    written_bytes: u64,
    network_bytes: u64,
    disk_bypasses_swiotlb: bool,
    /// Cycles, and the rates above.
    postgres: Option<(f64, [f64; 4])>,
}

fn queries(rates: [f64; 4]) -> Load {
    Load {
        postgres: Some((2e9, rates)),
        ..Load::default()
    }
}

struct Replay {
    live: Live,
    profile: Profile,
    policy: Policy,
    published: Parameters,
    changes: u32,
}

impl Replay {
    fn new() -> Self {
        Self::of(Profile::parse(include_str!("fixtures/formats/profile-v1.json")).unwrap())
    }

    fn of(profile: Profile) -> Self {
        let policy = Config::default().policy();
        let mut live = Live::new(None, None, &policy);
        let published = live.update(Some(&profile), &policy).unwrap();
        Self {
            live,
            profile,
            policy,
            published,
            changes: 0,
        }
    }

    fn publish(&mut self) -> Parameters {
        let next = self.live.update(Some(&self.profile), &self.policy).unwrap();
        self.changes += u32::from(next != self.published);
        self.published = next;
        next
    }

    fn run(&mut self, seconds: u64, mut load: impl FnMut(&Parameters) -> Load) -> Parameters {
        for _ in 0..seconds / STEP_SECONDS {
            let (readings, disks) = readings(load(&self.published));
            // As they will cross the helper's pipe.
            let readings =
                serde_json::from_str(&serde_json::to_string(&readings).unwrap()).unwrap();
            self.live
                .observe(&readings, &readings.postgres, &disks, &self.policy);
            self.publish();
        }
        self.published
    }

    fn sweep(&mut self, latency_factor: f64) -> Parameters {
        let mut sweep = Replay::new().profile.sweep;
        sweep
            .latency_curve
            .iter_mut()
            .for_each(|point| point.latency_ns *= latency_factor);
        sweep.stream_bytes_per_second /= latency_factor;
        let old = &self.profile;
        self.profile = Profile::new(
            sweep,
            old.hardware.clone(),
            old.l3_reported_bytes,
            old.measured_at,
            Some(old),
        )
        .unwrap();
        self.publish()
    }
}

fn readings(load: Load) -> (KernelReadings, BTreeMap<String, DiskTraffic>) {
    let device = |name: &str, bytes: u64| {
        (
            name.to_owned(),
            DeviceBounces {
                bytes: bytes * STEP_SECONDS,
                mappings: bytes / 4096,
                estimated_bytes: 0,
            },
        )
    };
    let disk_bytes = if load.disk_bypasses_swiotlb {
        0
    } else {
        load.read_bytes + load.written_bytes
    };
    let postgres = load
        .postgres
        .map_or(Counts::new(), |(cycles, [cpi, dtlb, itlb, cache])| {
            let a_cycle = [
                (Event::Cycles, 1.0),
                (Event::Instructions, 1.0 / cpi),
                (Event::DtlbMisses, dtlb),
                (Event::ItlbMisses, itlb),
                (Event::CacheMisses, cache),
            ];
            a_cycle
                .map(|(event, rate)| (event, Ok(rate * cycles * STEP_SECONDS as f64)))
                .into()
        });
    let readings = KernelReadings {
        interval_seconds: STEP_SECONDS as f64,
        machine: Counts::new(),
        postgres,
        clusters: Default::default(),
        usage: Default::default(),
        bounces: Ok(Bounces {
            devices: [
                device(DISK, disk_bytes),
                device(NETWORK, load.network_bytes),
            ]
            .into(),
            lost_events: 0,
        }),
        pool: Err(Unavailable {
            cause: "synthetic".into(),
            fix: None,
        }),
    };
    let traffic = DiskTraffic {
        read_bytes: load.read_bytes * STEP_SECONDS,
        written_bytes: load.written_bytes * STEP_SECONDS,
    };
    (readings, [(DISK.to_owned(), traffic)].into())
}

#[test]
fn bounced_reads_raise_eta_dm_alone_and_it_settles_back() {
    let mut replay = Replay::new();
    let level = replay.published;
    let scanning = replay.run(600, |_| Load {
        read_bytes: 400 * MIB,
        ..Load::default()
    });

    let two_copies = 2e9 / replay.profile.level.copy_bytes_per_second / 5000.0;
    let ratio = scanning.eta_dm.value / (level.eta_dm.value + two_copies);
    assert!((1.0 / 1.15..=1.0 + 1e-9).contains(&ratio), "{ratio}");
    assert_eq!(scanning.eta_dm.source, Source::Adjusted);
    assert_eq!(
        Parameters {
            eta_dm: level.eta_dm,
            ..scanning
        },
        level
    );
    assert_eq!(replay.run(600, |_| Load::default()), level);
}

#[test]
fn a_disks_bounces_are_split_between_its_reads_and_writes() {
    let mut replay = Replay::new();
    replay.run(HOUR, |_| Load {
        read_bytes: 50 * MIB,
        written_bytes: 300 * MIB,
        ..Load::default()
    });
    assert!((replay.live.bounced_share(&replay.policy) - 0.25).abs() < 1e-6);
}

#[test]
fn network_writes_and_unbounced_reads_move_nothing() {
    let mut replay = Replay::new();
    replay.run(HOUR, |_| Load {
        network_bytes: 900 * MIB,
        ..Load::default()
    });
    replay.run(HOUR, |_| Load {
        written_bytes: 900 * MIB,
        ..Load::default()
    });
    let beside_network = Load {
        read_bytes: 900 * MIB,
        network_bytes: 900 * MIB,
        ..Load::default()
    };
    replay.run(HOUR, |_| Load {
        disk_bypasses_swiotlb: true,
        ..beside_network
    });
    assert_eq!(replay.changes, 0);
}

#[test]
fn the_papers_counters_raise_eta_rmp_alone_and_slowly() {
    let mut replay = Replay::new();
    let level = replay.run(HOUR, |_| queries(PLAIN_VM));
    assert_eq!(replay.run(590, |_| queries(SEV_SNP)), level);

    let raised = replay.run(HOUR, |_| queries(SEV_SNP));
    assert!(
        (1.45..=1.5).contains(&(raised.eta_rmp.value / level.eta_rmp.value)),
        "{raised:?}"
    );
    assert_eq!(raised.eta_rmp.source, Source::Adjusted);
    assert_eq!(
        Parameters {
            eta_rmp: level.eta_rmp,
            ..raised
        },
        level
    );
}

#[test]
fn lighter_counters_lower_eta_rmp_to_its_limit() {
    let mut replay = Replay::new();
    let level = replay.run(HOUR, |_| queries(SEV_SNP));
    let lowered = replay.run(6 * HOUR, |_| queries(PLAIN_VM));
    assert!((0.8..0.85).contains(&(lowered.eta_rmp.value / level.eta_rmp.value)));
}

#[test]
fn the_factor_survives_a_restart_but_not_the_loss_of_the_counters() {
    let mut replay = Replay::new();
    let level = replay.run(HOUR, |_| queries(PLAIN_VM));
    let raised = replay.run(HOUR, |_| queries(SEV_SNP));
    replay.profile.counters = replay.live.counter_state();
    replay.live = Live::new(Some(&replay.profile), None, &replay.policy);
    assert_eq!(replay.run(HOUR, |_| Load::default()), raised);
    assert_eq!(replay.run(6 * HOUR, |_| Load::default()), level);
}

#[test]
fn an_idle_database_sets_no_baseline() {
    let mut replay = Replay::new();
    replay.run(24 * HOUR, |_| Load {
        postgres: Some((1e6, SEV_SNP)),
        ..Load::default()
    });
    assert_eq!(replay.live.counter_state(), None);
}

/// The recorded profile, once this release's sweeps have become the majority.
fn swept_by_this_release() -> Profile {
    let mut replay = Replay::new();
    replay.sweep(1.0);
    replay.sweep(1.0);
    replay.profile
}

#[test]
fn new_sweeps_correct_a_released_profile_that_counts_translation_twice() {
    let (old, new) = (Replay::new().profile, swept_by_this_release());
    let left_out_ns = |it: &Profile| {
        let miss_ns = it.eta_rmp * it.alpha_rmp * it.cost_unit_ns;
        (it.level.dram_latency_ns - it.level.cache_latency_ns - miss_ns).round()
    };
    assert_eq!(new.eta_rmp, old.eta_rmp);
    // Of the recorded 177.5 ns of translation, huge pages saved 133.9.
    assert_eq!([left_out_ns(&old), left_out_ns(&new)], [0.0, 44.0]);
}

#[test]
fn noise_alone_changes_nothing() {
    for seed in 0..5 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut replay = Replay::of(swept_by_this_release());
        for hour in 0..24 {
            replay.run(HOUR, |_| Load {
                read_bytes: random.u64(0..4 * MIB),
                ..queries(PLAIN_VM.map(|rate| rate * (0.7 + 0.6 * random.f64())))
            });
            let neighbour = if hour % 6 == 0 { 3.0 } else { 1.0 };
            replay.sweep(neighbour * (0.95 + 0.1 * random.f64()));
        }
        assert_eq!(replay.changes, 0, "seed {seed}");
    }
}

#[test]
fn a_lasting_change_in_the_probes_is_followed() {
    let mut replay = Replay::new();
    let level = replay.published.eta_dm.value;
    assert_eq!(replay.sweep(2.0).eta_dm.value, level);
    assert!((replay.sweep(2.0).eta_dm.value / level - 2.0).abs() < 1e-9);
}

/// The plan mix follows `eta_rmp`: `burden` maps its ratio to the level to a ratio of the counters.
fn changes_on_the_last_days(burden: impl Fn(f64) -> f64) -> (u32, Replay) {
    let mut replay = Replay::new();
    let level = replay.run(HOUR, |_| queries(PLAIN_VM)).eta_rmp.value;
    let mix = |now: &Parameters| {
        let [cpi, dtlb, itlb, cache] = PLAIN_VM;
        queries([cpi * burden(now.eta_rmp.value / level), dtlb, itlb, cache])
    };
    replay.run(4 * HOUR, mix);
    assert!(replay.changes > 0, "the loop was never disturbed");
    replay.changes = 0;
    replay.run(48 * HOUR, mix);
    (replay.changes, replay)
}

#[test]
fn the_closed_loop_settles_however_the_plans_respond() {
    for gain in [-4.0, -1.0, -0.3, 0.5, 2.0] {
        assert_eq!(
            changes_on_the_last_days(|ratio| 1.4 * ratio.powf(gain)).0,
            0,
            "gain {gain}"
        );
    }
    for threshold in [1.01, 1.1, 1.2, 1.3, 1.45] {
        let flip = |ratio| if ratio < threshold { 2.0 } else { 0.6 };
        assert_eq!(
            changes_on_the_last_days(flip).0,
            0,
            "one plan flips at {threshold}"
        );
    }
}

#[test]
fn a_loop_that_came_to_rest_still_follows_an_outside_change() {
    let (_, mut replay) = changes_on_the_last_days(|ratio| if ratio < 1.1 { 2.0 } else { 0.6 });
    replay.run(2 * HOUR, |_| queries(SEV_SNP.map(|rate| rate * 2.0)));
    assert!(replay.live.counter_state().unwrap().factor > 1.28);
}

#[test]
fn an_override_is_exact_however_small_the_change() {
    let mut replay = Replay::new();
    let level = replay.published;
    let value = level.eta_dm.value * 1.001;
    replay.policy.overrides = vec![(Name::EtaDm, value)];
    let scanning = replay.run(600, |_| Load {
        read_bytes: 400 * MIB,
        ..Load::default()
    });
    assert_eq!(scanning.eta_dm, Parameter::new(value, Source::Config));

    replay.policy.overrides = vec![(Name::CostUnitNs, 5100.0)];
    let repriced = replay.run(HOUR, |_| Load::default());
    assert!((repriced.eta_rmp.value * 5100.0 - level.eta_rmp.value * 5000.0).abs() < 1e-9);
}

#[test]
fn nothing_is_published_until_every_parameter_is_measured_or_set() {
    let mut policy = Config::default().policy();
    let mut live = Live::new(None, None, &Config::default().policy());
    for name in [
        Name::EtaDm,
        Name::EtaRmp,
        Name::AlphaRmp,
        Name::CacheBudgetBytes,
    ] {
        assert_eq!(live.update(None, &policy), None);
        policy.overrides.push((name, *name.range().start()));
    }
    assert!(live.update(None, &policy).is_some());
}

#[test]
fn a_restart_in_mid_scan_keeps_eta_dm_and_lets_it_settle() {
    let mut replay = Replay::new();
    let level = replay.published;
    let scan = Load {
        read_bytes: 100 * MIB,
        ..Load::default()
    };
    let raised = replay.run(600, |_| scan);
    assert!(raised.eta_dm.value > level.eta_dm.value);
    replay.live = Live::new(Some(&replay.profile), Some(raised), &replay.policy);
    assert_eq!(replay.publish(), raised);
    assert_eq!(replay.run(600, |_| Load::default()), level);
}

#[test]
fn the_first_quiet_sweep_replaces_a_provisional_one() {
    let mut replay = Replay::new();
    replay.profile.provisional = true;
    let busy = replay.profile.level.bandwidth_bytes_per_second;
    replay.sweep(0.5);
    assert_eq!(replay.profile.level.bandwidth_bytes_per_second, busy * 2.0);
    assert!(!replay.profile.provisional);
}

#[test]
fn a_profile_with_an_impossible_parameter_is_refused() {
    let damaged = Profile {
        eta_dm: -1.0,
        ..Replay::new().profile
    };
    let refusal = Profile::parse(&serde_json::to_string(&damaged).unwrap()).unwrap_err();
    assert!(format!("{refusal:#}").contains("eta_dm must be from 0 to 1"));
}

#[test]
fn bounces_move_nothing_where_page_costs_include_storage() {
    let mut replay = Replay::new();
    replay.policy.pages_include_storage = true;
    replay.run(600, |_| Load {
        read_bytes: 100 * MIB,
        ..Load::default()
    });
    assert_eq!(replay.changes, 0);
}

impl Replay {
    /// The time that the published prices add to one probe of a hash table of this size.
    fn probe_ns(&mut self, table_bytes: u64) -> f64 {
        let published = self.publish();
        let table = self.live.table(Some(&self.profile), &self.policy);
        let rows = |count| Rows {
            count,
            width_bytes: 24.0,
        };
        let join = Join {
            outer: rows(1.0),
            inner: rows(table_bytes as f64 / 64.0),
            rows_out: 0.0,
        };
        let charge = Prices::new(&published, table).hash_join(
            join,
            Default::default(),
            (1.0, 1.0),
            Memory::AMPLE,
        );
        (charge.total() - charge.startup) * published.cost_unit_ns.value
    }

    /// Takes the synthetic fit as the daemon does, which stores the level of that moment.
    fn with_a_fit() -> Self {
        let mut replay = Self::new();
        let units: Measurement =
            serde_json::from_str(include_str!("fixtures/formats/units-v1-prices.json")).unwrap();
        replay.policy.fit = units.fit().cloned();
        replay.policy.measured_cost_unit_ns = units.trusted_cost_unit_ns();
        assert!(
            replay
                .live
                .note_references(&mut replay.profile, &replay.policy)
        );
        replay
    }
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!(
        (found / expected - 1.0).abs() < 0.01,
        "{found}, not {expected}"
    );
}

#[test]
fn the_probes_alone_price_a_miss_and_nothing_inside_the_cache() {
    let mut replay = Replay::new();
    let level = replay.profile.level;
    let miss_ns = level.translation_ns + level.dram_latency_ns - level.cache_latency_ns;
    assert_eq!(replay.probe_ns(200 << 10), 0.0);
    assert!(replay.probe_ns(MIB) < miss_ns / 20.0);
    assert!((0.9..1.01).contains(&(replay.probe_ns(256 * MIB) / miss_ns)));
}

#[test]
fn a_knee_that_moves_along_one_curve_moves_no_price() {
    for mut replay in [Replay::new(), Replay::with_a_fit()] {
        let before = replay.probe_ns(4 * MIB);
        let budget = replay.published.cache_budget_bytes.value;
        for level in &mut replay.profile.recent_levels {
            level.cache_budget_bytes *= 4;
        }
        assert_near(replay.probe_ns(4 * MIB), before);
        assert_eq!(replay.published.cache_budget_bytes.value, 4.0 * budget);
        // An override of the budget does shift the curve.
        replay.policy.overrides = vec![(Name::CacheBudgetBytes, 16.0 * budget)];
        assert_near(replay.probe_ns(16 * MIB), before);
        // It shifts it by as much after a restart, wherever the knee is by then.
        assert!(
            replay
                .live
                .note_references(&mut replay.profile, &replay.policy)
        );
        replay.profile.recent_levels = Replay::new().profile.recent_levels;
        replay.live = Live::new(Some(&replay.profile), None, &replay.policy);
        assert_near(replay.probe_ns(16 * MIB), before);
    }
}

#[test]
fn a_fit_is_published_as_fitted_and_its_misses_move_with_sweeps_and_counters() {
    let mut replay = Replay::with_a_fit();
    assert_near(replay.probe_ns(64 * MIB), 272.0);

    for level in &mut replay.profile.recent_levels {
        level.cache_latency_ns *= 1.5;
        level.dram_latency_ns *= 1.5;
        level.translation_ns *= 1.5;
    }
    assert_near(replay.probe_ns(64 * MIB), 16.0 + 1.5 * 256.0);
    assert_near(replay.probe_ns(MIB), 16.0);

    let mut replay = Replay::with_a_fit();
    let level = replay.run(HOUR, |_| queries(PLAIN_VM)).eta_rmp.value;
    let factor = replay.run(6 * HOUR, |_| queries(SEV_SNP)).eta_rmp.value / level;
    assert!(factor > 1.3);
    assert_near(replay.probe_ns(64 * MIB), 16.0 + factor * 256.0);
}

#[test]
fn a_fit_keeps_its_costs_when_the_unit_is_measured_under_a_load_or_not_trusted() {
    let cost =
        |replay: &mut Replay| replay.probe_ns(64 * MIB) / replay.published.cost_unit_ns.value;
    let mut replay = Replay::with_a_fit();
    let quiet = cost(&mut replay);
    for unit_ns in [replay.policy.measured_cost_unit_ns.map(|ns| 2.0 * ns), None] {
        replay.policy.measured_cost_unit_ns = unit_ns;
        assert_near(cost(&mut replay), quiet);
    }
}

#[test]
fn an_override_of_the_cost_unit_leaves_no_trace_in_a_fit() {
    let mut replay = Replay::with_a_fit();
    replay.profile.fit_level = None;
    replay.policy.overrides = vec![(Name::CostUnitNs, 10_000.0)];
    (replay.live).note_references(&mut replay.profile, &replay.policy);
    replay.policy.overrides.clear();
    assert_near(replay.probe_ns(64 * MIB), 272.0);
}

#[test]
fn under_a_fit_only_a_table_that_is_read_from_storage_pays_for_bouncing() {
    let mut replay = Replay::with_a_fit();
    let heap = Table {
        pages: 1e5,
        tuples: 1e6,
        page_bytes: 8192.0,
        ..Table::default()
    };
    let mut cold = heap;
    cold.residency.from_storage = 1.0;
    let mut scan_after = |read_bytes| {
        let published = replay.run(600, |_| Load {
            read_bytes,
            ..Load::default()
        });
        let table = replay.live.table(Some(&replay.profile), &replay.policy);
        let prices = Prices::new(&published, table);
        [heap, cold].map(|it| prices.sequential_scan(it, 0.0, 1.0).total())
    };
    assert!(scan_after(0).iter().all(|cost| *cost < 1e-6));
    let [cached, cold] = scan_after(400 * MIB);
    assert!(cached < 1e-6 && cold > 1000.0, "{cached} {cold}");
}

#[test]
fn translation_that_huge_pages_leave_in_the_curve_counts_once() {
    let recorded = Replay::new().profile;
    let of_translation = |on_small_ns, saved_ns| {
        let mut sweep = recorded.sweep.clone();
        sweep.huge_pages = true;
        sweep.translation.equal_footprint_ns = on_small_ns;
        sweep.translation.small_against_huge_ns = Some(saved_ns);
        let profile = Profile::new(
            sweep,
            recorded.hardware.clone(),
            None,
            recorded.measured_at,
            None,
        )
        .unwrap();
        let load_ns = profile.eta_rmp * (1.0 + profile.alpha_rmp) * profile.cost_unit_ns;
        let in_curve_ns = profile.level.dram_latency_ns - profile.level.cache_latency_ns;
        (
            profile.has_small_host_pages(),
            (load_ns - in_curve_ns).round(),
        )
    };
    assert_eq!(of_translation(40.0, 38.0), (false, 40.0));
    assert_eq!(of_translation(40.0, 25.0), (false, 25.0));
    assert_eq!(of_translation(40.0, 2.0), (true, 2.0));
    assert_eq!(of_translation(40.0, -3.0), (true, 0.0));
    // Noise can make both differences negative. The sweep still counts, at the least translation.
    assert_eq!(of_translation(-5.0, -20.0), (false, 5.0));
}
