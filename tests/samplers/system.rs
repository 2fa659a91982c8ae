use std::path::Path;

use cvmtune_telemetry::sample::{Cpu, Faults, Memory, Stall, SystemReadings};

#[test]
fn procfs_is_read_in_base_units() {
    let readings =
        SystemReadings::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/sample"));
    assert_eq!(
        readings.cpu,
        Ok(Cpu {
            steal_seconds: 12.5
        })
    );
    assert_eq!(
        readings.faults,
        Ok(Faults {
            minor: 4880,
            major: 120
        })
    );
    let pressure = readings.pressure.unwrap();
    assert_eq!(
        pressure.cpu,
        Stall {
            recent_ratio: 0.1234,
            total_seconds: 2.5
        }
    );
    assert_eq!(
        pressure.io,
        Stall {
            recent_ratio: 0.5,
            total_seconds: 7.0
        }
    );
    let memory = Memory {
        total_bytes: 8 << 30,
        available_bytes: 4 << 30,
        transparent_huge_bytes: Some(6 << 20),
        reserved_huge_bytes: Some(200 << 20),
        reserved_huge_free_bytes: Some(50 << 20),
    };
    assert_eq!(readings.memory, Ok(memory));
}

#[test]
fn a_missing_or_broken_file_costs_only_its_own_reading() {
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir(root.path().join("proc")).unwrap();
    std::fs::write(root.path().join("proc/vmstat"), "pgfault 9\npgmajfault 2\n").unwrap();
    std::fs::write(root.path().join("proc/meminfo"), "MemTotal: many\n").unwrap();
    let readings = SystemReadings::read(root.path());
    assert_eq!(readings.faults, Ok(Faults { minor: 7, major: 2 }));
    assert!(readings.cpu.unwrap_err().cause.contains("proc/stat"));
    assert!(readings.memory.unwrap_err().cause.contains("proc/meminfo"));
    assert!(
        readings
            .pressure
            .unwrap_err()
            .fix
            .unwrap()
            .contains("psi=1")
    );
}

#[test]
fn this_machine_is_read() {
    let readings = SystemReadings::read(Path::new("/"));
    let memory = readings.memory.unwrap();
    assert!((1..=memory.total_bytes).contains(&memory.available_bytes));
    assert!(readings.faults.unwrap().minor > 0);
    assert!(readings.cpu.is_ok());
}
