//! The synthetic machines on which a piece of advice would do harm, or nothing.

use cvmtune_telemetry::platform::CryptFlag::{self, *};

use super::*;

fn screen(facts: &Facts) -> String {
    let screen = cvmtune_report::text::render(&report::document(&advise(facts), "--dsn"));
    Vec::from_iter(screen.split_whitespace()).join(" ")
}

fn encrypted(release: Option<KernelRelease>, flags: &[CryptFlag]) -> Facts {
    let mut facts = azure_snp();
    facts.kernel.release = release;
    facts.kernel.crypt_volumes[0].flags = Some(flags.iter().copied().collect());
    facts
}

#[test]
fn the_workqueues_are_bypassed_only_on_a_kernel_that_is_known_to_be_fixed() {
    let state = |release| judge(Item::DmCrypt, &encrypted(release, &[])).state;
    for fixed in [
        [5, 15, 169],
        [6, 1, 79],
        [6, 6, 18],
        [6, 7, 6],
        [6, 8, 0],
        [7, 0, 0],
    ] {
        assert_eq!(state(linux(fixed)), AdviceState::Open, "{fixed:?}");
    }
    for flawed in [
        [5, 9, 0],
        [5, 10, 230],
        [5, 15, 168],
        [5, 19, 200],
        [6, 1, 78],
        [6, 5, 99],
        [6, 6, 17],
        [6, 7, 5],
    ] {
        assert_eq!(state(linux(flawed)), AdviceState::Blocked, "{flawed:?}");
    }
    for unknown in [
        None,
        vendors(4, 18),
        vendors(5, 14),
        vendors(5, 15),
        vendors(6, 1),
    ] {
        assert_eq!(state(unknown.clone()), AdviceState::Blocked, "{unknown:?}");
    }
    assert_eq!(state(vendors(6, 12)), AdviceState::Open);
    assert_eq!(state(linux([5, 4, 280])), AdviceState::NotApplicable);
}

#[test]
fn a_flag_that_can_corrupt_data_here_is_reported_before_all_else() {
    let flags = [AllowDiscards, NoReadWorkqueue, NoWriteWorkqueue];
    let facts = encrypted(linux([6, 1, 76]), &flags);
    let shown = screen(&facts);
    assert!(
        shown.starts_with("1. dm_crypt: take it back, as it is not safe on this kernel"),
        "{shown}"
    );
    let command =
        "cryptsetup refresh --persistent --allow-discards --perf-no_write_workqueue -- 'pg data;x'";
    assert!(
        shown.contains(command) && shown.contains("made from 6.1.76"),
        "{shown}"
    );

    let shown = screen(&encrypted(vendors(5, 14), &flags));
    assert!(
        shown.contains("dm_crypt is not judged. no_read_workqueue is set for"),
        "{shown}"
    );
    let state = |release, flags| judge(Item::DmCrypt, &encrypted(release, flags)).state;
    assert_eq!(state(linux([6, 1, 79]), &flags), AdviceState::Right);
    assert_eq!(
        state(linux([6, 1, 76]), &[NoWriteWorkqueue]),
        AdviceState::Blocked
    );
}

#[test]
fn a_volume_keeps_the_flags_that_it_has() {
    assert_eq!(
        steps(
            Item::DmCrypt,
            &encrypted(linux([6, 8, 0]), &[AllowDiscards])
        ),
        "cryptsetup refresh --persistent --allow-discards --perf-no_read_workqueue --perf-no_write_workqueue -- 'pg data;x'"
    );
}

#[test]
fn halt_polling_is_neither_advised_nor_called_right_where_it_is_defeated() {
    let defeats: [(Edit, &str); 4] = [
        (|it| it.kernel.is_cpuidle_off = true, "cpuidle.off"),
        (
            |it| it.kernel.guest_halt_poll_ns = None,
            "lacks the haltpoll governor",
        ),
        (
            |it| it.kernel.available_cpuidle_governors = vec!["menu".into()],
            "lacks the haltpoll governor",
        ),
        (
            |it| {
                it.kernel.pinned_cpuidle_governor = Some("teo".into());
                it.kernel.cpuidle_governor = Some("teo".into());
            },
            "set to teo",
        ),
    ];
    for (defeat, why) in defeats {
        for driver in [None, Some("haltpoll".into())] {
            let mut facts = changed(defeat);
            facts.kernel.cpuidle_driver = driver;
            let advice = judge(Item::HaltPolling, &facts);
            assert!(
                advice.state == AdviceState::NotApplicable && advice.measured.contains(why),
                "{advice:?}"
            );
        }
    }
    // The driver replaces a governor that is only the default.
    let facts = changed(|it| {
        it.kernel.cpuidle_governor = Some("menu".into());
        it.kernel.available_cpuidle_governors = vec!["menu".into(), "haltpoll".into()];
    });
    assert!(can_apply(Item::HaltPolling, &facts));
}

#[test]
fn tdx_gets_halt_polling_only_on_a_kernel_that_halts_safely() {
    let state = |mut facts: Facts, release| {
        facts.kernel.release = release;
        judge(Item::HaltPolling, &facts).state
    };
    for release in [linux([6, 1, 197]), linux([6, 2, 16]), vendors(5, 14), None] {
        assert_eq!(state(gke_tdx(), release.clone()), AdviceState::Blocked);
        assert_eq!(state(gcp_snp(), release), AdviceState::Open);
    }
    assert_eq!(state(gke_tdx(), linux([6, 3, 0])), AdviceState::Open);
}

#[test]
fn halt_polling_is_taken_back_on_tdx_with_an_old_kernel() {
    let mut facts = gke_tdx();
    facts.kernel.release = linux([6, 1, 197]);
    let mut applied = facts.clone();
    let path = "/etc/modules-load.d/60-cvmtune-halt-polling.conf";
    (applied.drop_ins).insert(path.into(), (Item::HaltPolling, "cpuidle_haltpoll".into()));
    facts.kernel.cpuidle_driver = Some("haltpoll".into());
    for (facts, step) in [
        (&facts, "Add cpuidle.off=1"),
        (&applied, "--revert halt_polling"),
    ] {
        let shown = screen(facts);
        assert!(
            shown.starts_with("1. halt_polling: take it back") && shown.contains(step),
            "{shown}"
        );
        assert!(!can_apply(Item::HaltPolling, facts));
    }
    facts.kernel.release = vendors(5, 14);
    assert_eq!(judge(Item::HaltPolling, &facts).state, AdviceState::Unknown);
}

#[test]
fn a_change_to_a_file_that_dracut_has_copied_rebuilds_the_initramfs() {
    let rebuilds = |item, mut facts: Facts| {
        facts.kernel.initramfs_tools.has_dracut = true;
        steps(item, &facts).contains("dracut -f")
    };
    let mut luks1 = azure_snp();
    luks1.kernel.crypt_volumes[0].is_luks2 = false;
    assert!(rebuilds(Item::DmCrypt, luks1) && !rebuilds(Item::DmCrypt, azure_snp()));
    assert!(rebuilds(
        Item::DmCrypt,
        encrypted(linux([6, 1, 76]), &[NoReadWorkqueue])
    ));

    let theirs = changed(|it| it.kernel.nr_hugepages_file = Some("/etc/sysctl.conf".into()));
    let ours = changed(|it| {
        let path = "/etc/sysctl.d/60-cvmtune-huge-pages.conf";
        (it.drop_ins).insert(
            path.into(),
            (Item::HugePages, "vm.nr_hugepages = 30000".into()),
        );
    });
    assert!(rebuilds(Item::HugePages, theirs) && rebuilds(Item::HugePages, ours));
    assert!(!rebuilds(Item::HugePages, gcp_snp()));
}

fn under_patroni(unit: Option<&str>) -> Facts {
    let mut facts = aws_snp();
    server(&mut facts).is_under_patroni = true;
    facts.process.as_mut().unwrap().unit = unit.map(Into::into);
    facts
}

#[test]
fn the_allocators_variables_go_to_patroni_and_need_its_own_restart() {
    let facts = under_patroni(Some("patroni@16-main.service"));
    let (shown, path) = (
        screen(&facts),
        "/etc/systemd/system/patroni@16-main.service.d/60-cvmtune-allocator.conf",
    );
    let restart = "`systemctl restart patroni@16-main.service`";
    for words in [
        path,
        restart,
        "needs a restart of Patroni itself",
        "switch over first",
    ] {
        assert!(shown.contains(words), "no {words} in {shown}");
    }
    let json = serde_json::to_value(judge(Item::Allocator, &facts)).unwrap();
    assert_eq!(json["change"]["takes_effect"], "restart");
    let after_revert = steps_after_removing(&[path], facts.kernel.initramfs_tools);
    assert!(format!("{after_revert:?}").contains(restart));

    for unit in [
        None,
        Some("postgresql@16-main.service"),
        Some("postgresql-16.service"),
    ] {
        let facts = under_patroni(unit);
        assert!(steps(Item::Allocator, &facts).contains("Patroni's own environment"));
        assert!(!can_apply(Item::Allocator, &facts));
    }
}

#[test]
fn no_step_goes_behind_patronis_back() {
    let mut facts = under_patroni(Some("patroni.service"));
    assert!(can_apply(Item::HugePages, &facts));
    server(&mut facts).huge_pages = "off".into();
    let shown = screen(&facts);
    assert!(
        !shown.contains("ALTER SYSTEM") && !shown.contains("stop PostgreSQL"),
        "{shown}"
    );
    for item in [
        Item::HugePages,
        Item::SharedBuffers,
        Item::WorkMem,
        Item::IoMethod,
    ] {
        assert!(steps(item, &facts).contains(&format!("edit-config --pg {item}=")));
        assert!(!can_apply(item, &facts), "{item}");
    }
}
