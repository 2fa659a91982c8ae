use std::fs;
use std::path::Path;

use cvmtune_telemetry::sample::{DiskTraffic, Disks};

const VMBUS: &str = "f8b3781a-1e82-4818-a1c3-63d806ec15bb";

/// Synthetic sysfs links and diskstats. Every disk has read `sectors` and written half as many.
fn machine(root: &Path, disks: &[(&str, &str)], sectors: u64) {
    fs::create_dir_all(root.join("proc")).unwrap();
    fs::create_dir_all(root.join("sys/block")).unwrap();
    let mut stats = String::new();
    for (name, above) in disks {
        stats += &format!("8 0 {name} 1 0 {sectors} 0 1 0 {} 0 0 0 0\n", sectors / 2);
        let link = root.join("sys/block").join(name);
        let _ = fs::remove_file(&link);
        if !above.is_empty() {
            std::os::unix::fs::symlink(format!("../devices/{above}/{name}"), link).unwrap();
        }
    }
    fs::write(root.join("proc/diskstats"), stats).unwrap();
}

fn sectors(read: u64) -> DiskTraffic {
    DiskTraffic {
        read_bytes: read * 512,
        written_bytes: read * 256,
    }
}

#[test]
fn each_disk_counts_once_under_its_dma_device() {
    let root = tempfile::tempdir().unwrap();
    let scsi = |lun| format!("LNXSYSTM:00/VMBUS:01/{VMBUS}/host0/target0:0:0/0:0:0:{lun}/block");
    let all = [
        ("vda", "pci0000:00/0000:00:04.0/virtio1/block"),
        ("vda1", ""),
        ("dm-0", "virtual/block"),
        ("md0", "virtual/block"),
        ("nvme0n1", "pci0000:00/0000:00:05.0/nvme/nvme0"),
        ("nvme1n1", "virtual/nvme-subsystem/nvme-subsys1"),
        ("nvme1c1n1", "pci0000:00/0000:00:06.0/nvme/nvme1"),
        ("sda", &scsi(0)),
        ("sdb", &scsi(1)),
    ];
    machine(root.path(), &all, 1000);
    let mut disks = Disks::new(root.path());
    machine(root.path(), &all, 1100);
    let traffic = disks.traffic().unwrap();
    for device in ["0000:00:04.0", "0000:00:05.0", "0000:00:06.0"] {
        assert_eq!(traffic[device], sectors(100), "{device}");
    }
    assert_eq!(traffic[VMBUS], sectors(200));
    assert_eq!(traffic["pci0000:00"], sectors(300));
    assert!(!traffic.contains_key("virtual") && !traffic.contains_key("nvme-subsys1"));
    assert_eq!(disks.traffic().unwrap()[VMBUS], sectors(0));
}

#[test]
fn disks_come_go_and_start_again() {
    let root = tempfile::tempdir().unwrap();
    machine(root.path(), &[("vda", "pci/a/block")], 1000);
    let mut disks = Disks::new(root.path());
    machine(
        root.path(),
        &[("vda", "pci/b/block"), ("vdb", "pci/c/block")],
        10,
    );
    let traffic = disks.traffic().unwrap();
    assert_eq!(
        (traffic.get("a"), traffic["b"], traffic["c"]),
        (None, sectors(10), sectors(10))
    );
    machine(root.path(), &[("vdb", "pci/c/block")], 14);
    let traffic = disks.traffic().unwrap();
    assert_eq!((traffic.get("b"), traffic["c"]), (None, sectors(4)));
}

#[test]
fn totals_since_boot_are_never_taken_for_an_interval() {
    let root = tempfile::tempdir().unwrap();
    let mut disks = Disks::new(root.path());
    assert!(disks.traffic().unwrap_err().cause.contains("diskstats"));
    machine(root.path(), &[("vda", "pci/a/block")], 1000);
    assert!(disks.traffic().is_err());
    assert_eq!(disks.traffic().unwrap()["a"], sectors(0));
}
