//! A daemon that is short of disk, processors or descriptors, or that clients besiege.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cvmtune_testkit::{PATIENCE, skip, wait_for};
use procfs::process::Process;
use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};

use crate::harness::{Daemon, WHATEVER_THE_PRESSURE, old_profile, recorded_profile};

const MEASURED: &str = "cvmtune_sweeps_total{outcome=\"measured\"}";
const STORE_UP: &str = "cvmtune_task_up{task=\"store\"}";

/// It has measured, says that it cannot store that, publishes it anyway, and has lost nothing.
fn assert_does_without_storing(daemon: &Daemon, state: &Path, stored: &[u8], cause: &str) {
    daemon.wait_for_metric(STORE_UP, 0.0);
    assert_eq!(daemon.metric(MEASURED), Some(1.0));
    assert_eq!(daemon.get("/healthz").0, 200);
    let said = daemon.status().to_string();
    assert!(said.contains(cause), "{said}");
    assert_eq!(fs::read(state.join("profile.json")).unwrap(), stored);
    assert!(!state.join("profile.json.new").exists());
}

fn wait_for_a_heartbeat(daemon: &Daemon) {
    let sequence = || Some(cvmtune_segment::read(&daemon.segment).ok()?.sequence);
    let before = wait_for("a segment", PATIENCE, sequence);
    wait_for("a heartbeat", PATIENCE, || {
        sequence().filter(|now| *now > before)
    });
}

#[test]
fn a_read_only_state_directory_costs_only_the_saving() {
    let mut daemon = Daemon::prepare(WHATEVER_THE_PRESSURE).with_profile(&old_profile());
    let state = daemon.path("state");
    let stored = fs::read(state.join("profile.json")).unwrap();
    fs::set_permissions(&state, Permissions::from_mode(0o555)).unwrap();
    assert_does_without_storing(daemon.start(), &state, &stored, "Permission denied");
    fs::set_permissions(&state, Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn a_full_disk_loses_nothing_and_the_segment_returns_with_the_room() {
    if !geteuid().is_root() {
        return skip(
            "a_full_disk_loses_nothing",
            "it needs root, to mount a small disk",
        );
    }
    let daemon = Daemon::prepare(WHATEVER_THE_PRESSURE).with_profile(&old_profile());
    let (state, run) = (daemon.path("state"), daemon.path("run"));
    let stored = fs::read(state.join("profile.json")).unwrap();
    // The mounts live and die with the daemon's own namespace.
    let script = r#"cd "$0" && mount -t tmpfs -o size=64k,mode=755 small "$0" && cp profile.json "$0" &&
        mkdir "$1" && mount -t tmpfs -o size=64k,mode=755 small "$1" &&
        { cat /dev/zero >"$0/filler"; shift; exec "$@"; }"#;
    let [state_text, run_text] = [&state, &run].map(|path| path.to_str().unwrap());
    let mut daemon = daemon.under(&[
        "unshare", "--mount", "sh", "-c", script, state_text, run_text,
    ]);
    let root = format!("/proc/{}/root", daemon.start().pid());
    let inside = |path: &Path| PathBuf::from(format!("{root}{}", path.display()));
    daemon.segment = inside(&daemon.segment);
    assert_does_without_storing(&daemon, &inside(&state), &stored, "No space left");

    let filler = inside(&run).join("filler");
    assert!(fs::write(&filler, [0; 1 << 17]).is_err());
    wait_for_a_heartbeat(&daemon);
    // Renamed, so that it frees no room.
    fs::rename(&daemon.segment, inside(&run).join("aside")).unwrap();
    let cause = wait_for("the fault", PATIENCE, || {
        Some(daemon.get("/healthz")).filter(|answer| answer.0 == 503)
    });
    assert!(cause.1.contains("No space left"), "{cause:?}");
    fs::remove_file(filler).unwrap();
    wait_for_a_heartbeat(&daemon);
    daemon.wait_until_healthy();
}

#[test]
fn one_cpu_and_few_descriptors_are_enough_to_measure_and_serve() {
    let cpu = rustix::thread::sched_getcpu().to_string();
    let wrapper = ["taskset", "--cpu-list", &cpu, "prlimit", "--nofile=24"];
    let mut daemon = Daemon::prepare(WHATEVER_THE_PRESSURE).under(&wrapper);
    daemon.start().wait_for_metric(STORE_UP, 1.0);
    daemon.wait_for_metric(MEASURED, 1.0);

    let _idle: Vec<_> = (0..100)
        .map(|_| TcpStream::connect(daemon.address()).unwrap())
        .collect();
    assert!(daemon.metric("cvmtune_eta_dm").is_some());
    // Clients may not take the descriptors that the daemon's own work needs.
    fs::remove_file(&daemon.segment).unwrap();
    wait_for_a_heartbeat(&daemon);
}

#[test]
fn idle_slow_and_oversized_clients_leave_sampling_and_the_next_scrape_unharmed() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )
    .unwrap();
    let mut daemon = Daemon::prepare("").with_profile(&recorded_profile());
    daemon.start().wait_until_healthy();
    let address = daemon.address();
    let send = |request: &str| {
        let mut client = TcpStream::connect(address).unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        // The daemon may hang up first.
        let _ = client.write_all(request.as_bytes());
        client
    };
    let _idle: Vec<_> = (0..1000).map(|_| send("")).collect();
    let mut slow: Vec<_> = (0..20)
        .map(|_| send("GET /metrics HTTP/1.1\r\nx: "))
        .collect();
    let _never_reading: Vec<_> = (0..5)
        .map(|_| send(&"GET /metrics HTTP/1.1\r\n\r\n".repeat(2000)))
        .collect();
    let with_header = |bytes| {
        send(&format!(
            "GET /healthz HTTP/1.1\r\nx: {}\r\n\r\n",
            "y".repeat(bytes)
        ))
    };
    for (bytes, status) in [(16_000, b"HTTP/1.1 200"), (17_000, b"HTTP/1.1 431")] {
        let mut answer = [0; 12];
        with_header(bytes).read_exact(&mut answer).unwrap();
        assert_eq!(&answer, status);
    }
    with_header(10 << 20);

    let faults = || daemon.metric("cvmtune_page_faults_total{kind=\"minor\"}");
    let before = faults();
    wait_for("a new sample", PATIENCE, || {
        slow.iter_mut().for_each(|client| drop(client.write(b"y")));
        faults().filter(|&now| Some(now) > before)
    });
    wait_for_a_heartbeat(&daemon);
    assert!(Process::new(daemon.pid()).unwrap().fd_count().unwrap() < 100);
    assert_eq!(daemon.get("/nothing").0, 404);
}
