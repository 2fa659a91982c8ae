//! Starting, stopping, the stored profile and the child processes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use cvmtune_calibrate::Profile;
use cvmtune_testkit::{ChildGuard, PATIENCE, Signal, wait_for};
use procfs::process::Process;
use rustix::process::{Pid, geteuid, kill_process};

use crate::harness::{
    BINARY, Daemon, WHATEVER_THE_PRESSURE, old_profile, recorded_profile, refusal,
};

const MEASURED: &str = "cvmtune_sweeps_total{outcome=\"measured\"}";

fn closed_window() -> String {
    let in_hours = |hours| {
        (jiff::ZonedDateTime::now() + jiff::SignedDuration::from_hours(hours))
            .time()
            .strftime("%H:%M")
            .to_string()
    };
    format!("[probes]\nwindow = \"{}-{}\"\n", in_hours(6), in_hours(7))
}

pub fn helper_of(daemon: i32, other_than: i32) -> i32 {
    wait_for("a helper", PATIENCE, || {
        let mut all = procfs::process::all_processes()
            .unwrap()
            .filter_map(|process| process.ok()?.stat().ok());
        all.find(|stat| {
            stat.ppid == daemon && stat.comm == "cvmtune-helper" && stat.pid != other_than
        })
        .map(|stat| stat.pid)
    })
}

#[test]
fn it_measures_publishes_and_reuses_the_profile_after_a_restart() {
    let mut daemon = Daemon::prepare(WHATEVER_THE_PRESSURE);
    daemon.start().wait_until_healthy();
    let profile = Profile::parse(&daemon.get("/profile.json").1).unwrap();
    assert_eq!(daemon.metric(MEASURED), Some(1.0));
    assert_eq!(daemon.metric("cvmtune_eta_dm"), Some(profile.eta_dm));
    let [low, high] = ["low", "high"].map(|end| {
        daemon.metric(&format!(
            "cvmtune_parameter_interval{{parameter=\"eta_dm\",end=\"{end}\"}}"
        ))
    });
    assert!((low.unwrap()..=high.unwrap()).contains(&profile.eta_dm));
    assert_eq!(
        daemon.json("status", &[]).1["intervals"]["eta_dm"]["low"].as_f64(),
        low
    );
    assert_eq!(
        cvmtune_segment::read(&daemon.segment)
            .unwrap()
            .contents
            .parameters,
        profile.parameters()
    );

    assert!(daemon.stop(Signal::TERM).success());
    assert!(
        cvmtune_segment::read(&daemon.segment).is_ok(),
        "the segment stays for PostgreSQL"
    );
    daemon.start().wait_until_healthy();
    assert_eq!(daemon.metric(MEASURED), Some(0.0));
    assert_eq!(
        Profile::parse(&daemon.get("/profile.json").1).unwrap(),
        profile
    );
}

#[test]
fn a_profile_from_other_hardware_is_dropped() {
    let mut profile = recorded_profile();
    profile.hardware.memory_bytes *= 2;
    let mut daemon = Daemon::short_of_memory().with_profile(&profile);
    daemon
        .start()
        .wait_for_metric("cvmtune_sweeps_total{outcome=\"failed\"}", 1.0);
    assert!(
        daemon.log().contains("the hardware has changed"),
        "{}",
        daemon.log()
    );
    assert_eq!(daemon.metric("cvmtune_eta_dm"), None);
    assert!(!daemon.segment.exists());
    let (code, cause) = daemon.get("/healthz");
    assert!(code == 503 && cause.contains("memory"), "{code} {cause}");
}

#[test]
fn a_later_releases_profile_is_kept_aside() {
    let mut daemon = Daemon::short_of_memory().with_profile(&Profile {
        version: 99,
        ..recorded_profile()
    });
    daemon.start().address();
    assert!(daemon.log().contains("version 99"), "{}", daemon.log());
    assert!(
        fs::read_to_string(daemon.path("state/profile.json.unreadable"))
            .unwrap()
            .contains("\"version\": 99")
    );

    daemon.stop(Signal::TERM);
    fs::write(daemon.path("state/profile.json"), "damaged").unwrap();
    daemon.start().address();
    assert_eq!(
        fs::read_dir(daemon.path("state")).unwrap().count(),
        2,
        "both are kept"
    );
}

#[test]
fn a_failed_sweep_keeps_the_last_values_and_shows_their_age() {
    let mut daemon = Daemon::short_of_memory().with_profile(&old_profile());
    daemon
        .start()
        .wait_for_metric("cvmtune_source_up{source=\"probes\"}", 0.0);
    assert_eq!(daemon.get("/healthz").0, 200);
    assert_eq!(daemon.metric("cvmtune_eta_dm"), Some(old_profile().eta_dm));
    assert!(daemon.metric("cvmtune_profile_age_seconds").unwrap() >= 7200.0);
    assert!(
        daemon.json("status", &[]).1["measured_age_seconds"]
            .as_u64()
            .unwrap()
            >= 7200
    );
}

#[test]
fn a_sweep_outside_the_window_is_put_off() {
    let mut daemon = Daemon::prepare(&closed_window()).with_profile(&old_profile());
    daemon
        .start()
        .wait_for_metric("cvmtune_sweeps_total{outcome=\"put_off\"}", 1.0);
    assert_eq!(daemon.metric(MEASURED), Some(0.0));
    assert_eq!(daemon.get("/healthz").0, 200);
}

#[test]
fn a_second_daemon_on_the_segment_is_refused() {
    let daemon = Daemon::running("");
    let second = daemon
        .command("run")
        .args(["--listen", "127.0.0.1:0"])
        .output()
        .unwrap();
    assert!(
        refusal(&second).contains(&daemon.status()["pid"].to_string()),
        "{second:?}"
    );
    assert_eq!(daemon.get("/healthz").0, 200);
}

#[test]
fn a_damaged_segment_is_made_anew() {
    let daemon = Daemon::running("");
    let is_whole = || cvmtune_segment::read(&daemon.segment).ok();
    fs::write(&daemon.segment, "").unwrap();
    wait_for("a new segment after truncation", PATIENCE, is_whole);
    fs::rename(daemon.path("run"), daemon.path("moved")).unwrap();
    wait_for("a new segment and directory", PATIENCE, is_whole);
    assert_eq!(daemon.get("/healthz").0, 200);
}

#[test]
fn the_helper_is_a_program_of_its_own_unless_the_daemon_was_copied_alone() {
    let helpers_program = |daemon: &mut Daemon| {
        daemon.start().wait_until_healthy();
        wait_for("the helper's readings", PATIENCE, || {
            let status = daemon.get("/status.json").1;
            status.contains("swiotlb_pool").then_some(())
        });
        assert!(!daemon.log().contains("the helper process stopped"));
        let helper = Process::new(helper_of(daemon.pid(), 0)).unwrap();
        helper.exe().unwrap().file_name().unwrap().to_owned()
    };
    let daemon = || Daemon::prepare("").with_profile(&recorded_profile());
    assert_eq!(helpers_program(&mut daemon()), "cvmtune-helper");

    let mut alone = daemon();
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    // A copy could still be open for writing in another test's child, and so fail to start.
    fs::hard_link(&alone.program, folder.path().join("cvmtune")).unwrap();
    alone.program = folder.path().join("cvmtune");
    assert_eq!(helpers_program(&mut alone), "cvmtune");
}

#[test]
fn a_killed_helper_is_replaced_and_none_outlives_the_daemon() {
    let mut daemon = Daemon::running("");
    let pid = daemon.pid();
    let first = helper_of(pid, 0);
    kill_process(Pid::from_raw(first).unwrap(), Signal::KILL).unwrap();
    let second = helper_of(pid, first);
    assert!(
        daemon.log().contains("the helper process stopped"),
        "{}",
        daemon.log()
    );

    daemon.stop(Signal::KILL);
    wait_for("the helper to end", PATIENCE, || {
        (!Process::new(second).is_ok_and(|helper| helper.is_alive())).then_some(())
    });
}

#[test]
fn only_the_helper_keeps_capabilities_and_it_keeps_them_across_a_reload() {
    let ours = Process::myself().unwrap().status().unwrap().capprm;
    if !geteuid().is_root() {
        return cvmtune_testkit::skip("only_the_helper_keeps_capabilities", "it needs root");
    }
    let mut daemon = Daemon::running("");
    let pid = daemon.pid();
    let helper = helper_of(pid, 0);
    daemon.reload("[sampling]\ncounters = false\n");
    wait_for("the reload", PATIENCE, || {
        let status = daemon.status();
        status["sources"]["machine_counters"]["cause"]
            .as_str()?
            .contains("off")
            .then_some(())
    });
    for thread in Process::new(pid).unwrap().tasks().unwrap().flatten() {
        let held = thread.status().unwrap();
        assert_eq!(
            [
                held.capprm,
                held.capeff,
                held.capinh,
                held.capbnd.unwrap(),
                held.capamb.unwrap()
            ],
            [0; 5]
        );
    }
    // DAC_READ_SEARCH, IPC_LOCK, SYS_ADMIN and PERFMON.
    let kept = ours & (1 << 2 | 1 << 14 | 1 << 21 | 1 << 38);
    assert_eq!(Process::new(helper).unwrap().status().unwrap().capeff, kept);
}

#[test]
fn it_finds_its_own_places_without_root() {
    let home = tempfile::tempdir().unwrap();
    fs::set_permissions(&home, fs::Permissions::from_mode(0o777)).unwrap();
    let binary = home.path().join("cvmtune");
    assert!(
        Command::new("cp")
            .arg(BINARY)
            .arg(&binary)
            .status()
            .unwrap()
            .success()
    );
    let config = home.path().join("config.toml");
    let overrides =
        "[parameters]\ncache_budget_bytes = 65536\neta_dm = 0\neta_rmp = 0\nalpha_rmp = 0\n";
    fs::write(
        &config,
        format!("listen = \"127.0.0.1:0\"\n{overrides}{}", closed_window()),
    )
    .unwrap();
    let as_user = |subcommand| {
        let mut command = Command::new(&binary);
        command
            .arg(subcommand)
            .arg("--config")
            .arg(&config)
            .env_clear()
            .env("HOME", home.path());
        if geteuid().is_root() {
            command.uid(65534).gid(65534);
        }
        command
    };
    let _daemon = ChildGuard::spawn(as_user("run").stderr(Stdio::null()));
    let segment = home.path().join(".local/state/cvmtune/parameters");
    wait_for("the daemon", PATIENCE, || {
        cvmtune::daemon::places::read_address_note(&segment)
    });
    let status = String::from_utf8(as_user("status").output().unwrap().stdout).unwrap();
    assert!(
        status.starts_with(&format!("live: {}", segment.display())),
        "{status}"
    );
    assert!(
        status.contains("64.0 KiB") && status.contains("not measured yet"),
        "{status}"
    );
}
