//! Drop-in files, for a synthetic machine whose root is a folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use cvmtune_advisor::advice::{AdviceState, Facts, Item, advise};
use cvmtune_client::connection;
use cvmtune_client::facts::ServerFacts;
use cvmtune_probe::Overheads;
use cvmtune_remedy::apply::{Target, apply, left_to_do, revert};
use cvmtune_remedy::drop_ins;
use cvmtune_telemetry::platform::{HugePagePool, KernelSettings};
use cvmtune_telemetry::sample::ServerProcess;
use cvmtune_testkit::Cluster;
use tempfile::TempDir;

const ITEMS: [Item; 3] = [Item::HugePages, Item::HaltPolling, Item::Allocator];
const SYSCTL_FILE: &str = "etc/sysctl.d/60-cvmtune-huge-pages.conf";

fn facts(root: &Path) -> Facts {
    Facts {
        kernel: KernelSettings {
            hypervisor: Some("KVMKVMKVM".into()),
            memory_bytes: 32 << 30,
            huge_pages: Some(HugePagePool {
                page_bytes: 2 << 20,
                ..Default::default()
            }),
            guest_halt_poll_ns: Some(0),
            ..Default::default()
        },
        overheads: Overheads {
            wakeup_ns: Some(30e3),
            ..Overheads::of(|_| Some(2e3))
        },
        process: Some(ServerProcess {
            unit: Some("patroni.service".into()),
            has_trim_threshold: Some(false),
            minor_faults: 50_000_000,
            cpu_seconds: 1000.0,
            ..Default::default()
        }),
        server: Some(ServerFacts {
            is_near: true,
            huge_pages: "try".into(),
            huge_pages_needed: Some(72),
            shared_memory_type: "mmap".into(),
            ..Default::default()
        }),
        drop_ins: drop_ins::find(root),
        ..Default::default()
    }
}

fn machine() -> TempDir {
    let root = tempfile::tempdir().unwrap();
    for folder in cvmtune_advisor::advice::DROP_IN_FOLDERS {
        fs::create_dir_all(root.path().join(&folder[1..])).unwrap();
    }
    fs::write(
        root.path().join("etc/sysctl.d/99-own.conf"),
        "vm.swappiness = 1",
    )
    .unwrap();
    root
}

fn tree(root: &Path) -> BTreeMap<PathBuf, Option<String>> {
    let paths = walkdir::WalkDir::new(root)
        .into_iter()
        .map(|entry| entry.unwrap().into_path());
    paths
        .map(|path| (path.clone(), fs::read_to_string(path).ok()))
        .collect()
}

fn target(root: &Path, is_dry_run: bool) -> Target<'_> {
    Target {
        root,
        state_dir: root,
        server: None,
        is_dry_run,
    }
}

fn apply_all(root: &Path, is_dry_run: bool) -> anyhow::Result<()> {
    let all = advise(&facts(root));
    apply(
        &Vec::from_iter(all.iter().filter(|it| ITEMS.contains(&it.item))),
        &mut target(root, is_dry_run),
    )
}

#[test]
fn after_a_revert_every_file_is_as_before() {
    let (machine, cluster) = (machine(), Cluster::builder().start());
    let (root, before) = (machine.path(), tree(machine.path()));
    let mut server = connection::connect(&cluster.dsn().into()).unwrap();
    let mut revert_all = |is_dry_run| {
        revert(
            &[],
            &mut Target {
                server: Some(&mut server),
                ..target(root, is_dry_run)
            },
        )
    };
    apply_all(root, true).unwrap();
    assert_eq!(tree(root), before);

    apply_all(root, false).unwrap();
    let applied = tree(root);
    let unit = fs::read_to_string(
        root.join("etc/systemd/system/patroni.service.d/60-cvmtune-allocator.conf"),
    );
    assert!(unit.unwrap().ends_with(
        "\n[Service]\nEnvironment=MALLOC_TRIM_THRESHOLD_=67108864 MALLOC_MMAP_THRESHOLD_=33554432\n"
    ));
    assert_eq!(
        advise(&facts(root))
            .iter()
            .filter(|it| it.state == AdviceState::Applied)
            .count(),
        3
    );
    apply_all(root, false).unwrap();
    assert_eq!(revert_all(true).unwrap().len(), 5);
    assert_eq!(tree(root), applied);

    assert_eq!(
        revert(&[Item::HaltPolling], &mut target(root, false))
            .unwrap()
            .len(),
        3
    );
    assert!(root.join(SYSCTL_FILE).exists());
    revert_all(false).unwrap();
    assert_eq!(tree(root), before);
}

#[test]
fn someone_elses_file_of_the_same_name_is_neither_replaced_nor_removed() {
    let machine = machine();
    fs::write(machine.path().join(SYSCTL_FILE), "vm.swappiness = 2").unwrap();
    let before = tree(machine.path());
    let complaint = format!("{:#}", apply_all(machine.path(), false).unwrap_err());
    assert!(
        complaint.contains("cvmtune did not write it"),
        "{complaint}"
    );
    assert_eq!(revert(&[], &mut target(machine.path(), false)).unwrap(), []);
    assert_eq!(tree(machine.path()), before);
}

#[test]
fn the_pool_is_not_taken_from_a_server_that_would_not_start_without_it() {
    let (machine, cluster) = (machine(), Cluster::builder().start());
    apply_all(machine.path(), false).unwrap();
    assert!(
        revert(&[], &mut target(machine.path(), false))
            .unwrap_err()
            .to_string()
            .contains("--dsn")
    );
    // The new value waits for the very restart that would fail.
    cluster.set("huge_pages", "on");
    let mut server = connection::connect(&cluster.dsn().into()).unwrap();
    let mut target = Target {
        server: Some(&mut server),
        ..target(machine.path(), false)
    };
    let complaint = revert(&[], &mut target).unwrap_err().to_string();
    assert!(complaint.contains("would not start"), "{complaint}");
    assert!(machine.path().join(SYSCTL_FILE).exists());
}

#[test]
fn a_revert_names_the_command_that_rebuilds_this_machines_initramfs() {
    let cluster = Cluster::builder().start();
    let mut server = connection::connect(&cluster.dsn().into()).unwrap();
    let (dracut, debians) = ("dracut -f --regenerate-all", "update-initramfs -u -k all");
    let cases: [(&[&str], _, _); 7] = [
        (&["dracut"], Item::HugePages, Some(dracut)),
        (&["dracut"], Item::HaltPolling, Some(dracut)),
        (&["dracut"], Item::Allocator, None),
        (&["update-initramfs"], Item::HugePages, None),
        (&["update-initramfs"], Item::HaltPolling, Some(debians)),
        (
            &["dracut", "update-initramfs"],
            Item::HugePages,
            Some(debians),
        ),
        (&[], Item::HaltPolling, None),
    ];
    for (tools, item, command) in cases {
        let machine = machine();
        let root = machine.path();
        fs::create_dir_all(root.join("usr/sbin")).unwrap();
        for tool in tools {
            fs::write(root.join("usr/sbin").join(tool), "").unwrap();
        }
        apply_all(root, false).unwrap();
        let mut target = Target {
            server: Some(&mut server),
            ..target(root, false)
        };
        let left = format!(
            "{:?}",
            left_to_do(&revert(&[item], &mut target).unwrap(), root)
        );
        let named = Vec::from_iter([dracut, debians].into_iter().filter(|it| left.contains(it)));
        assert_eq!(named, command.as_slice(), "{tools:?} {item}");
    }
}
