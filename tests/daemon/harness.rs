//! A daemon in a directory of its own, on a free loopback port.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Output};

use cvmtune_calibrate::Profile;
use cvmtune_segment::Contents;
use cvmtune_telemetry::platform::Hardware;
use cvmtune_testkit::{ChildGuard, Cluster, PATIENCE, Signal, wait_for};
use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_cvmtune");
pub const WHATEVER_THE_PRESSURE: &str = "[probes]\nmax_cpu_pressure = 1\nmax_memory_pressure = 1\n";

/// A recorded profile, relabelled as this machine's, so that a test need not wait for a sweep.
pub fn recorded_profile() -> Profile {
    let recorded = Profile::parse(include_str!("../fixtures/formats/profile-v1.json")).unwrap();
    Profile {
        hardware: Hardware::here(),
        measured_at: jiff::Timestamp::now(),
        ..recorded
    }
}

/// One that is due for a sweep.
pub fn old_profile() -> Profile {
    Profile {
        measured_at: jiff::Timestamp::now() - jiff::SignedDuration::from_hours(2),
        ..recorded_profile()
    }
}

/// The daemon gives up root's right to enter any folder, and the socket is in the data folder.
pub fn open_to_the_daemon(cluster: Cluster) -> Cluster {
    let group = rustix::process::getegid().as_raw();
    std::os::unix::fs::chown(cluster.data_dir(), None, Some(group)).unwrap();
    fs::set_permissions(cluster.data_dir(), Permissions::from_mode(0o750)).unwrap();
    cluster
}

pub struct Daemon {
    process: Option<ChildGuard>,
    pub segment: PathBuf,
    pub program: PathBuf,
    dir: TempDir,
    /// A command that runs the rest of its arguments in its own place.
    wrapper: Vec<String>,
}

impl Daemon {
    /// Not started, and with no profile.
    pub fn prepare(config: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let daemon = Self {
            process: None,
            segment: dir.path().join("run/parameters"),
            program: BINARY.into(),
            dir,
            wrapper: Vec::new(),
        };
        fs::write(daemon.path("config.toml"), config).unwrap();
        daemon
    }

    /// With too little memory for any sweep, so that one fails at once.
    pub fn short_of_memory() -> Self {
        Self::prepare(WHATEVER_THE_PRESSURE).under(&["prlimit", "--data=50000000"])
    }

    /// Returns what `find` finds in the segment, by the second write from now at the latest.
    /// It counts writes and not seconds, as a busy machine can delay any of them.
    #[track_caller]
    pub fn published_soon<T>(&self, what: &str, find: impl Fn(Contents) -> Option<T>) -> T {
        let read = || cvmtune_segment::read(&self.segment).unwrap();
        let first = read().sequence;
        wait_for(what, PATIENCE, || {
            let snapshot = read();
            let found = find(snapshot.contents);
            assert!(
                found.is_some() || snapshot.sequence < first + 2,
                "{what} came late"
            );
            found
        })
    }

    pub fn under(mut self, wrapper: &[&str]) -> Self {
        self.wrapper = wrapper.iter().map(|&word| word.into()).collect();
        self
    }

    pub fn with_profile(self, profile: &Profile) -> Self {
        cvmtune::daemon::store::save_profile(&self.path("state"), profile).unwrap();
        self
    }

    pub fn running(config: &str) -> Self {
        let mut daemon = Self::prepare(config).with_profile(&recorded_profile());
        daemon.start().wait_until_healthy();
        daemon
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = Command::new(&self.program);
        if let [program, arguments @ ..] = &self.wrapper[..] {
            command = Command::new(program);
            command.args(arguments).arg(&self.program);
        }
        command
            .arg(subcommand)
            .arg("--config")
            .arg(self.path("config.toml"));
        command
            .arg("--segment")
            .arg(&self.segment)
            .arg("--state-dir")
            .arg(self.path("state"));
        command
    }

    pub fn start(&mut self) -> &mut Self {
        let _ = fs::remove_file(cvmtune::daemon::places::address_note(&self.segment));
        let log = File::create(self.path("log")).unwrap();
        self.process = Some(ChildGuard::spawn(
            self.command("run")
                .args(["--listen", "127.0.0.1:0"])
                .stderr(log),
        ));
        self
    }

    pub fn stop(&mut self, signal: Signal) -> std::process::ExitStatus {
        let mut process = self.process.take().unwrap();
        process.signal(signal);
        process.wait_for_exit()
    }

    pub fn reload(&mut self, config: &str) {
        fs::write(self.path("config.toml"), config).unwrap();
        self.signal(Signal::HUP);
    }

    pub fn signal(&mut self, signal: Signal) {
        self.process.as_mut().unwrap().signal(signal);
    }

    pub fn pid(&self) -> i32 {
        self.process.as_ref().unwrap().id() as i32
    }

    pub fn address(&self) -> std::net::SocketAddr {
        wait_for("the daemon to listen", PATIENCE, || {
            cvmtune::daemon::places::read_address_note(&self.segment)
        })
    }

    pub fn get(&self, route: &str) -> (u16, String) {
        get(&format!("http://{}{route}", self.address())).unwrap()
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.get("/status.json").1).unwrap()
    }

    /// `series` is a name with its labels, as the scrape prints it.
    pub fn metric(&self, series: &str) -> Option<f64> {
        let scrape = self.get("/metrics").1;
        scrape
            .lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    pub fn wait_for_metric(&self, series: &str, value: f64) {
        wait_for(&format!("{series} = {value}"), PATIENCE, || {
            (self.metric(series) == Some(value)).then_some(())
        });
    }

    pub fn wait_until_healthy(&self) {
        wait_for("/healthz", PATIENCE, || {
            (self.get("/healthz").0 == 200).then_some(())
        });
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    /// Whether it succeeded, and what it printed.
    pub fn json(&self, subcommand: &str, arguments: &[&str]) -> (bool, Value) {
        let output = self
            .command(subcommand)
            .arg("--json")
            .args(arguments)
            .output()
            .unwrap();
        let printed =
            serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        (output.status.success(), printed)
    }
}

impl Drop for Daemon {
    /// The log goes with the folder, and it is all that says why a wait was in vain.
    fn drop(&mut self) {
        if std::thread::panicking()
            && let Ok(log) = fs::read_to_string(self.path("log"))
        {
            eprintln!("The daemon's log:\n{log}");
        }
    }
}

pub fn get(url: &str) -> Result<(u16, String), ureq::Error> {
    let client = ureq::Agent::config_builder()
        .proxy(None)
        .http_status_as_error(false);
    let mut response = client
        .timeout_global(Some(PATIENCE))
        .build()
        .new_agent()
        .get(url)
        .call()?;
    Ok((
        response.status().as_u16(),
        response.body_mut().read_to_string()?,
    ))
}

pub fn refusal(output: &Output) -> String {
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8_lossy(&output.stderr).into_owned()
}

pub fn finding<'a>(report: &'a Value, name: &str) -> &'a Value {
    let findings = report["findings"].as_array().unwrap();
    findings
        .iter()
        .find(|finding| finding["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {report:#}"))
}
