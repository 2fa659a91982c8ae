//! The rules, on synthetic machines that are modelled on each cloud's confidential VMs.

mod harm;
mod recent;

use cvmtune_client::facts::{ServerFacts, Statistics};
use cvmtune_model::experiment::Rounds;
use cvmtune_probe::Overheads;
use cvmtune_telemetry::platform::{
    CryptVolume, HugePagePool, KernelRelease, KernelSettings, Version,
};
use cvmtune_telemetry::sample::{Pool, ServerProcess};
use proptest::prelude::*;

use super::*;

type Edit = fn(&mut Facts);

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// SEV-SNP under KVM, with 32 GiB and a PostgreSQL 16 whose 8 GiB of buffers hold its data.
fn gcp_snp() -> Facts {
    Facts {
        kernel: KernelSettings {
            hypervisor: Some("KVMKVMKVM".into()),
            release: linux([6, 12, 30]),
            idle_share: Some(0.7),
            memory_bytes: 32 * GIB,
            available_bytes: 20 * GIB,
            unaccepted_bytes: Some(12 * GIB),
            huge_pages: Some(pool(0, 0)),
            guest_halt_poll_ns: Some(200_000),
            clock_source: Some("tsc".into()),
            ..KernelSettings::default()
        },
        is_bouncing: true,
        pool: Some(Pool {
            size_bytes: GIB,
            used_bytes: MIB,
            peak_used_bytes: 30 * MIB,
            can_grow: Some(false),
            machine_memory_bytes: Some(32 * GIB),
        }),
        overheads: Overheads {
            host_trap_ns: Some(7e3),
            wakeup_ns: Some(30e3),
            awake_wakeup_ns: Some(5e3),
            first_touch_ns: Some(2e3),
            clock_read_ns: Some(30.0),
        },
        copy_bytes_per_second: Some(1e10),
        process: Some(ServerProcess {
            unit: Some("postgresql-16.service".into()),
            shared_memory_bytes: Some(8399 * MIB),
            has_trim_threshold: Some(false),
            minor_faults: 50_000_000,
            cpu_seconds: 1000.0,
            ..ServerProcess::default()
        }),
        server: Some(ServerFacts {
            major: 16,
            is_near: true,
            shared_buffers_bytes: 8 * GIB,
            work_mem_bytes: Some(4 * MIB),
            max_connections: 100,
            huge_pages: "try".into(),
            huge_pages_needed: Some(4200),
            shared_memory_type: "mmap".into(),
            statistics: Statistics {
                hit_bytes: 1e13,
                read_bytes: 6e9,
                active_seconds: 2000.0,
                ..Statistics::default()
            },
            data_bytes: Some(6 * GIB),
            ..ServerFacts::default()
        }),
        are_units_whole: Some(true),
        ..Facts::default()
    }
}

fn linux(upstream: Version) -> Option<KernelRelease> {
    Some(KernelRelease {
        name: upstream.map(|it| it.to_string()).join("."),
        upstream,
        hides_patch_level: false,
    })
}

/// A kernel that is named as RHEL's are.
fn vendors(major: u32, minor: u32) -> Option<KernelRelease> {
    Some(KernelRelease {
        name: format!("{major}.{minor}.0-427"),
        upstream: [major, minor, 0],
        hides_patch_level: true,
    })
}

fn pool(pages: u64, spare_pages: u64) -> HugePagePool {
    HugePagePool {
        page_bytes: 2 * MIB,
        pages,
        spare_pages,
    }
}

fn changed(change: impl FnOnce(&mut Facts)) -> Facts {
    let mut facts = gcp_snp();
    change(&mut facts);
    facts
}

fn server(facts: &mut Facts) -> &mut ServerFacts {
    facts.server.as_mut().unwrap()
}

/// SEV-SNP with a default PostgreSQL 18, whose statistics show re-reads and spills.
fn aws_snp() -> Facts {
    changed(|facts| {
        facts.kernel.unaccepted_bytes = None;
        facts.kernel.has_haltpoll_driver = true;
        facts.are_units_whole = None;
        let server = server(facts);
        (server.major, server.io_method, server.has_io_uring) = (18, Some("worker".into()), true);
        (server.shared_buffers_bytes, server.huge_pages_needed) = (128 * MIB, Some(75));
        let totals = &mut server.statistics;
        (totals.read_bytes, totals.temp_files, totals.temp_bytes) = (1e12, 1000.0, 1e10);
    })
}

/// SEV-SNP under Hyper-V, on an encrypted volume, with a small pool that is nearly full.
fn azure_snp() -> Facts {
    changed(|facts| {
        facts.kernel.hypervisor = Some("Microsoft Hv".into());
        facts.kernel.unaccepted_bytes = Some(0);
        facts.kernel.crypt_volumes = vec![CryptVolume {
            name: "pg data;x".into(),
            is_luks2: true,
            flags: Some([].into()),
        }];
        facts.pool = facts.pool.map(|pool| Pool {
            size_bytes: 32 * MIB,
            ..pool
        });
    })
}

/// TDX with a slow clock, and PostgreSQL in a pod that was given no huge pages.
fn gke_tdx() -> Facts {
    changed(|facts| {
        facts.is_tdx = true;
        facts.kernel.clock_source = Some("acpi_pm".into());
        facts.kernel.available_clock_sources =
            ["kvm-clock", "tsc", "acpi_pm"].map(Into::into).into();
        facts.overheads.clock_read_ns = Some(9e3);
        facts.least_hugetlb_limit_bytes = Some(0);
        facts.process.as_mut().unwrap().limits.memory_bytes = Some(12 * GIB);
    })
}

fn open_items(facts: &Facts) -> String {
    let open = advise(facts)
        .into_iter()
        .filter(|it| it.state == AdviceState::Open);
    Vec::from_iter(open.map(|it| it.item.as_str())).join(" ")
}

/// The steps as the screen shows them.
#[track_caller]
fn steps(item: Item, facts: &Facts) -> String {
    let change = judge(item, facts).change.unwrap();
    Vec::from_iter(
        report::steps("", &change.steps)
            .into_iter()
            .map(|it| it.text),
    )
    .join("\n")
}

fn can_apply(item: Item, facts: &Facts) -> bool {
    judge(item, facts)
        .change
        .is_some_and(|change| change.can_be_applied())
}

#[test]
fn each_cloud_gets_its_own_advice_with_the_largest_gain_first() {
    assert_eq!(
        open_items(&gcp_snp()),
        "halt_polling huge_pages allocator unaccepted_memory"
    );
    assert_eq!(
        open_items(&aws_snp()),
        "halt_polling shared_buffers work_mem huge_pages allocator io_method cost_units"
    );
    assert_eq!(
        open_items(&azure_snp()),
        "bounce_pool huge_pages allocator dm_crypt"
    );
    assert_eq!(
        open_items(&gke_tdx()),
        "halt_polling unaccepted_memory clock_source"
    );
}

#[test]
fn each_change_is_exact() {
    for (item, facts, step) in [
        (
            Item::HugePages,
            gcp_snp(),
            "/etc/sysctl.d/60-cvmtune-huge-pages.conf:\n  vm.nr_hugepages = 4339\n",
        ),
        (
            Item::HugePages,
            changed(|it| it.server = None),
            "vm.nr_hugepages = 4339\n",
        ),
        (
            Item::HaltPolling,
            gcp_snp(),
            "options cpuidle_haltpoll force=1",
        ),
        (
            Item::HaltPolling,
            aws_snp(),
            "Add cpuidle_haltpoll.force=1 to the kernel's",
        ),
        (
            Item::Allocator,
            gcp_snp(),
            "postgresql-16.service.d/60-cvmtune-allocator.conf",
        ),
        (
            Item::SharedBuffers,
            aws_snp(),
            "ALTER SYSTEM SET shared_buffers = '7680MB';",
        ),
        (
            Item::WorkMem,
            aws_snp(),
            "ALTER SYSTEM SET work_mem = '29MB';",
        ),
        (
            Item::IoMethod,
            aws_snp(),
            "ALTER SYSTEM SET io_method = 'sync';",
        ),
        (Item::BouncePool, azure_snp(), "swiotlb=65536"),
        (
            Item::DmCrypt,
            azure_snp(),
            "--perf-no_write_workqueue -- 'pg data;x'",
        ),
        (Item::UnacceptedMemory, gcp_snp(), "accept_memory=eager"),
        (Item::ClockSource, gke_tdx(), "clocksource=tsc"),
    ] {
        assert!(
            steps(item, &facts).contains(step),
            "{}",
            steps(item, &facts)
        );
    }
    let gain = judge(Item::HaltPolling, &gcp_snp()).change.unwrap().gain;
    assert_eq!((gain.basis, gain.speedup), (Basis::Estimated, Some(2.0)));
}

#[test]
fn debian_gets_the_allocators_variables_in_its_own_file() {
    let facts = changed(|it| {
        it.process.as_mut().unwrap().unit = Some("postgresql@16-my-db.service".into())
    });
    assert!(steps(Item::Allocator, &facts).contains("/etc/postgresql/16/my-db/environment"));
    assert!(!can_apply(Item::Allocator, &facts));
}

#[test]
fn a_pool_is_never_advised_where_it_could_do_harm() {
    assert!(can_apply(Item::HugePages, &gcp_snp()));
    let harms: [Edit; 11] = [
        |it| it.server = None,
        |it| it.servers_on_small_pages = 2,
        |it| it.least_hugetlb_limit_bytes = Some(8 * GIB),
        |it| it.kernel.memory_bytes = 12 * GIB,
        |it| it.kernel.huge_pages = Some(pool(8000, 0)),
        |it| it.kernel.nr_hugepages_file = Some("/etc/sysctl.conf".into()),
        |it| it.process = None,
        |it| server(it).is_near = false,
        |it| server(it).has_own_huge_page_size = true,
        |it| server(it).shared_memory_type = "sysv".into(),
        |it| server(it).pending_restart = ["shared_buffers".into()].into(),
    ];
    for (number, harm) in harms.into_iter().enumerate() {
        assert!(!can_apply(Item::HugePages, &changed(harm)), "{number}");
    }
}

#[test]
fn the_pool_keeps_what_others_use_and_huge_pages_is_never_on() {
    let facts = changed(|it| {
        it.kernel.huge_pages = Some(pool(100, 0));
        server(it).huge_pages = "off".into();
    });
    let steps = steps(Item::HugePages, &facts);
    assert!(
        steps.starts_with("ALTER SYSTEM SET huge_pages = 'try';") && steps.contains("= 4439"),
        "{steps}"
    );
}

#[test]
fn huge_pages_go_from_open_to_applied_to_right() {
    let mut facts = gcp_snp();
    let path = "/etc/sysctl.d/60-cvmtune-huge-pages.conf";
    let mut state_with = |text: &str| {
        facts
            .drop_ins
            .insert(path.into(), (Item::HugePages, text.into()));
        judge(Item::HugePages, &facts).state
    };
    assert_eq!(state_with("vm.nr_hugepages = 80"), AdviceState::Open);
    assert_eq!(state_with("vm.nr_hugepages = 4339"), AdviceState::Applied);
    facts.process.as_mut().unwrap().is_on_huge_pages = true;
    assert_eq!(judge(Item::HugePages, &facts).state, AdviceState::Right);
}

#[test]
fn nothing_is_applied_that_could_keep_the_server_from_starting() {
    assert!(can_apply(Item::SharedBuffers, &aws_snp()) && can_apply(Item::IoMethod, &aws_snp()));
    let harms: [(Item, Edit); 8] = [
        (Item::SharedBuffers, |it| {
            server(it).huge_pages = "on".into()
        }),
        (Item::SharedBuffers, |it| {
            server(it).shared_memory_type = "sysv".into()
        }),
        (Item::SharedBuffers, |it| {
            server(it).pending_restart = ["huge_pages".into()].into()
        }),
        (Item::SharedBuffers, |it| {
            server(it).on_command_line = ["shared_buffers".into()].into()
        }),
        (Item::SharedBuffers, |it| {
            it.kernel.is_overcommit_strict = true
        }),
        (Item::SharedBuffers, |it| {
            it.kernel.huge_pages = Some(pool(80, 5))
        }),
        (Item::SharedBuffers, |it| it.process = None),
        (Item::IoMethod, |it| server(it).data_bytes = Some(100 * GIB)),
    ];
    for (number, (item, harm)) in harms.into_iter().enumerate() {
        let mut facts = aws_snp();
        harm(&mut facts);
        assert!(
            judge(item, &facts).change.unwrap().refusal.is_some(),
            "{number}"
        );
    }
}

#[test]
fn memory_settings_fit_the_cgroup_and_are_not_raised_twice() {
    let mut facts = aws_snp();
    facts.process.as_mut().unwrap().limits.memory_bytes = Some(8 * GIB);
    assert!(steps(Item::SharedBuffers, &facts).contains("'2048MB'"));
    assert!(steps(Item::WorkMem, &facts).contains("'13MB'"));

    // The statistics still cover the time before the change.
    let mut facts = aws_snp();
    (
        server(&mut facts).shared_buffers_bytes,
        server(&mut facts).work_mem_bytes,
    ) = (7680 * MIB, Some(29 * MIB));
    assert_eq!(
        [Item::SharedBuffers, Item::WorkMem].map(|it| judge(it, &facts).change),
        [None, None]
    );
}

#[test]
fn halt_polling_is_advised_only_where_it_can_work_and_gain() {
    let cases: [(Edit, AdviceState); 7] = [
        (
            |it| it.kernel.cpuidle_driver = Some("haltpoll".into()),
            AdviceState::Right,
        ),
        (
            |it| it.kernel.cpuidle_driver = Some("acpi_idle".into()),
            AdviceState::NotApplicable,
        ),
        (|it| it.kernel.hypervisor = None, AdviceState::NotApplicable),
        (
            |it| it.kernel.idle_share = Some(0.02),
            AdviceState::NotApplicable,
        ),
        (
            |it| it.kernel.command_line = vec!["idle=poll".into()],
            AdviceState::Right,
        ),
        (|it| it.overheads.wakeup_ns = Some(6e3), AdviceState::Right),
        (|it| it.overheads.wakeup_ns = None, AdviceState::Unknown),
    ];
    for (number, (change, state)) in cases.into_iter().enumerate() {
        assert_eq!(
            judge(Item::HaltPolling, &changed(change)).state,
            state,
            "{number}"
        );
    }
    let switched_off = changed(|it| {
        (it.kernel.cpuidle_driver, it.kernel.guest_halt_poll_ns) =
            (Some("haltpoll".into()), Some(0));
    });
    assert!(steps(Item::HaltPolling, &switched_off).contains("guest_halt_poll_ns - - - - 200000"));
    assert!(
        judge(Item::HaltPolling, &switched_off)
            .measured
            .contains("may have had a reason")
    );
}

#[test]
fn without_root_or_a_connection_it_says_what_each_would_add() {
    let mut facts = azure_snp();
    (
        facts.server,
        facts.pool,
        facts.kernel.crypt_volumes[0].flags,
    ) = (None, None, None);
    facts.process = Some(ServerProcess::default());
    let screen = cvmtune_report::text::render(&report::document(&advise(&facts), "--dsn"));
    for line in [
        "1. huge_pages: put shared_buffers on huge pages (needs a boot)",
        "Already right: unaccepted_memory, clock_source, cost_units.",
        "`sudo cvmtune advise` would add to: bounce_pool, allocator, dm_crypt.",
        "A connection (--dsn) would add to: huge_pages, shared_buffers, work_mem, io_method.",
    ] {
        assert!(screen.lines().any(|it| it == line), "no {line} in {screen}");
    }
    assert!(!can_apply(Item::HugePages, &facts));
}

#[test]
fn a_cost_with_no_safe_change_is_shown_and_not_called_right() {
    let mut facts = aws_snp();
    (
        server(&mut facts).shared_buffers_bytes,
        server(&mut facts).data_bytes,
    ) = (8 * GIB, Some(100 * GIB));
    facts.least_hugetlb_limit_bytes = Some(0);
    let screen = cvmtune_report::text::render(&report::document(&advise(&facts), "--dsn"));
    for line in [
        "shared_buffers has no safe change",
        "huge_pages has no safe change",
    ] {
        assert!(screen.contains(line), "{screen}");
    }
}

#[test]
fn pages_of_a_gibibyte_get_no_spares() {
    let facts = changed(|it| {
        it.kernel.huge_pages = Some(HugePagePool {
            page_bytes: GIB,
            ..pool(0, 0)
        });
        server(it).huge_pages_needed = Some(9);
    });
    assert!(steps(Item::HugePages, &facts).contains("vm.nr_hugepages = 9\n"));
}

/// The times with the change are these, over those without.
fn verified(trial: Trial, ratios: [f64; 2]) -> Verified {
    let rounds: Rounds = ratios
        .iter()
        .cycle()
        .take(10)
        .map(|&ratio| (1.0, ratio))
        .collect();
    Verified {
        trial,
        verified_at: jiff::Timestamp::UNIX_EPOCH,
        outcomes: vec![Outcome::of(Load::Transactional, &rounds, 2)],
    }
}

#[test]
fn a_trial_replaces_the_expected_gain_and_one_without_gain_ends_the_advice() {
    let after = |trial, ratios| {
        judge(
            Item::HugePages,
            &changed(|it| it.verified = vec![verified(trial, ratios)]),
        )
    };
    let same = || Trial::of_huge_pages(8 * GIB);

    let gain = after(same(), [0.8, 0.8]).change.unwrap().gain;
    assert_eq!(gain.basis, Basis::Verified);
    assert!(
        gain.text.contains("+25% (+21% to +29%) for lookups"),
        "{}",
        gain.text
    );
    let no_gain = after(same(), [0.99, 1.01]);
    assert_eq!(
        (no_gain.state, no_gain.is_open()),
        (AdviceState::NoGain, Some(false))
    );
    let noisy = after(same(), [0.5, 1.5]);
    assert_eq!(
        (noisy.state, noisy.change.unwrap().gain.basis),
        (AdviceState::Open, Basis::None)
    );
    // The server has had other buffers since.
    assert_eq!(
        after(Trial::of_huge_pages(128 * MIB), [1.0, 1.0]).state,
        AdviceState::Open
    );
}

proptest! {
    #[test]
    fn no_size_makes_a_rule_panic(sizes in prop::array::uniform12(prop_oneof![Just(0), Just(u64::MAX), any::<u64>(), 0..GIB])) {
        let mut facts = aws_snp();
        (facts.kernel.memory_bytes, facts.kernel.available_bytes) = (sizes[0], sizes[1]);
        facts.kernel.huge_pages = Some(pool(sizes[2], sizes[3]));
        let server = server(&mut facts);
        (server.shared_buffers_bytes, server.max_connections) = (sizes[4], sizes[5]);
        (server.work_mem_bytes, server.data_bytes) = (Some(sizes[6]), Some(sizes[7]));
        server.huge_pages_needed = Some(sizes[8]);
        let totals = &mut server.statistics;
        (totals.read_bytes, totals.temp_bytes, totals.active_seconds) = (sizes[9] as f64, sizes[10] as f64, sizes[11] as f64);
        prop_assert_eq!(advise(&facts).len(), Item::ALL.len());
    }
}

#[test]
fn a_saving_within_its_interval_is_no_reason_for_huge_pages() {
    let judged = |low| {
        let saving_ns = Some(cvmtune_probe::Interval { low, high: 15.0 });
        let facts = changed(|facts| facts.huge_page_saving_ns = saving_ns);
        let judged = rules::judge(Item::HugePages, &facts);
        (judged.measured, judged.change.unwrap().gain.text)
    };
    let (measured, gain) = judged(9.0);
    assert!(measured.contains("take 9.00 to 15.0 ns off"), "{measured}");
    assert!(!gain.contains("Expect"), "{gain}");
    let (measured, gain) = judged(-2.0);
    assert!(measured.contains("take nothing off"), "{measured}");
    assert!(gain.contains("Expect little here"), "{gain}");
}
