//! A PostgreSQL cluster of one test's own, in a temporary directory, on a unix socket only.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use postgres::{Client, NoTls};
use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use crate::process::output_of;
use crate::{ChildGuard, PATIENCE, installation, wait_for};

/// The user that runs the server when the tests run as root, which PostgreSQL refuses.
pub(crate) const NOBODY: u32 = 65_534;
const SUPERUSER: &str = "postgres";
/// The log messages of a failed assertion or of overwritten memory, in a build with assertions.
const FAILED_CHECKS: [&str; 3] = ["TRAP: ", "problem in alloc set", "write past chunk end"];

#[derive(Debug, Default)]
pub struct ClusterBuilder {
    with_extension: bool,
    with_stand_in: bool,
    pg_config: Option<OsString>,
    settings: Vec<(String, String)>,
}

impl ClusterBuilder {
    /// Stages the built extension and points `cvmtune.segment` at [`Cluster::segment`].
    /// Preloading it and `CREATE EXTENSION` are left to the test.
    pub fn with_extension(mut self) -> Self {
        self.with_extension = true;
        self
    }

    /// Stages `custom_paths`, which stands in for another extension with path hooks.
    pub fn with_stand_in(mut self) -> Self {
        self.with_stand_in = true;
        self
    }

    /// Uses the PostgreSQL of this `pg_config`, in place of the one under test.
    pub fn of_installation(mut self, pg_config: OsString) -> Self {
        self.pg_config = Some(pg_config);
        self
    }

    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn start(self) -> Cluster {
        self.start_from(|cluster| drop(output_of(&mut cluster.initdb_command())))
    }

    /// Starts a streaming standby from a base backup, with the primary's settings and then these.
    pub fn start_as_standby_of(self, primary: &Cluster) -> Cluster {
        self.start_from(|standby| {
            let mut backup = standby.server_program("pg_basebackup");
            output_of(backup.args([
                "--write-recovery-conf",
                "--checkpoint=fast",
                "--no-sync",
                "--dbname",
                &primary.dsn(),
            ]));
            let socket_lock = format!(".s.PGSQL.{}.lock", primary.port);
            fs::remove_file(standby.data_dir().join(socket_lock)).unwrap();
        })
    }

    /// Stops `old`, and starts a cluster that pg_upgrade has made from its data.
    pub fn start_as_upgrade_of(self, old: &mut Cluster) -> Cluster {
        old.stop();
        self.start_from(|new| {
            // Both clusters must agree on checksums, and the default changed in PostgreSQL 18.
            output_of(
                old.server_program("pg_checksums")
                    .args(["--enable", "--no-sync"]),
            );
            output_of(new.initdb_command().arg("--data-checksums"));
            let mut upgrade = new.server_program("pg_upgrade");
            upgrade.current_dir(old.data_dir()).arg("--no-sync");
            upgrade.arg("--old-datadir").arg(old.data_dir());
            upgrade.arg("--old-bindir").arg(&old.bin);
            output_of(upgrade.arg("--new-bindir").arg(&new.bin));
        })
    }

    fn start_from(self, fill_data_dir: impl FnOnce(&Cluster)) -> Cluster {
        let directory = TempDir::with_prefix("cvmtune-pg-").unwrap();
        fs::set_permissions(&directory, Permissions::from_mode(0o755)).unwrap();
        let mut cluster = Cluster {
            bin: installation::stage(
                self.pg_config.unwrap_or_else(installation::pg_config),
                &directory.path().join("install"),
                self.with_extension,
            ),
            port: 5432,
            postmaster: None,
            directory,
        };
        if self.with_stand_in {
            installation::add_stand_in(&cluster.bin);
        }
        fs::DirBuilder::new()
            .mode(0o700)
            .create(cluster.data_dir())
            .unwrap();
        if geteuid().is_root() {
            chown(cluster.data_dir(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        fill_data_dir(&cluster);
        cluster.set("listen_addresses", "");
        cluster.set("unix_socket_directories", &text(&cluster.data_dir()));
        cluster.set("fsync", "off");
        if self.with_extension {
            cluster.set("cvmtune.segment", &text(&cluster.segment()));
        }
        for (name, value) in &self.settings {
            cluster.set(name, value);
        }
        cluster.resume();
        cluster
    }
}

/// A private cluster. Dropping it stops the server and removes its files.
#[derive(Debug)]
pub struct Cluster {
    pub(crate) bin: PathBuf,
    port: u16,
    postmaster: Option<ChildGuard>,
    directory: TempDir,
}

impl Cluster {
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default()
    }

    /// A directory for the test's own files, which the server can enter.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// The folder of its PostgreSQL's programs.
    pub fn bin(&self) -> &Path {
        &self.bin
    }

    /// The data directory. It also holds the socket, so that other users cannot connect.
    pub fn data_dir(&self) -> PathBuf {
        self.directory().join("data")
    }

    /// The segment's path, unless the test sets another. No file is there at first.
    pub fn segment(&self) -> PathBuf {
        self.directory().join("run/parameters")
    }

    pub fn postmaster_pid(&self) -> u32 {
        self.postmaster.as_ref().expect("a running server").id()
    }

    pub fn dsn(&self) -> String {
        let host = text(&self.data_dir());
        format!(
            "host='{host}' port={} user={SUPERUSER} dbname=postgres",
            self.port
        )
    }

    #[track_caller]
    pub fn connect(&self) -> Client {
        Client::connect(&self.dsn(), NoTls).expect("a connection")
    }

    /// Runs `sql` in a new session, and returns its rows with `|` between the columns.
    #[track_caller]
    pub fn psql(&self, sql: &str) -> String {
        output_of(self.program("psql").args(["-XqAt", "-c", sql]))
    }

    pub fn pgbench(&self) -> Command {
        self.program("pgbench")
    }

    /// One of PostgreSQL's programs, aimed at this cluster whatever the environment says.
    pub fn program(&self, name: &str) -> Command {
        let mut command = Command::new(self.bin.join(name));
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("PGHOST", self.data_dir())
            .env("PGPORT", self.port.to_string())
            .env("PGUSER", SUPERUSER)
            .current_dir(self.directory())
            .stdin(Stdio::null());
        command
    }

    /// Appends to postgresql.conf, for the next reload or restart.
    pub fn set(&self, name: &str, value: &str) {
        let value = value.replace('\\', r"\\").replace('\'', "''");
        let path = self.data_dir().join("postgresql.conf");
        let mut file = File::options().append(true).open(path).unwrap();
        writeln!(file, "{name} = '{value}'").unwrap();
    }

    /// Returns once new sessions have the new settings. Open ones follow a moment later.
    pub fn reload(&self) {
        let loaded_at = || self.psql("SELECT pg_conf_load_time()");
        let before = loaded_at();
        self.psql("SELECT pg_reload_conf()");
        wait_for("a reload", PATIENCE, || {
            (loaded_at() != before).then_some(())
        });
    }

    /// Restarts the server on a TCP port. Its `pg_hba.conf` should ask for a password first.
    pub fn listen_on_loopback(&mut self, port: u16) {
        self.set("listen_addresses", "127.0.0.1");
        self.set("port", &port.to_string());
        self.port = port;
        self.restart();
    }

    pub fn restart(&mut self) {
        self.stop();
        self.resume();
    }

    /// Stops the server by a fast shutdown, which must succeed.
    pub fn stop(&mut self) {
        let postmaster = self.postmaster.as_mut().expect("a running server");
        postmaster.signal(Signal::INT);
        assert!(postmaster.wait_for_exit().success());
        self.postmaster = None;
    }

    /// Starts a stopped server.
    pub fn resume(&mut self) {
        self.resume_with(&[]);
    }

    /// Starts a stopped server with these arguments on its command line.
    pub fn resume_with(&mut self, arguments: &[&str]) {
        self.resume_in(&[], arguments);
    }

    /// Starts a stopped server with these variables in its environment too.
    pub fn resume_in(&mut self, environment: &[(&str, String)], arguments: &[&str]) {
        assert!(self.postmaster.is_none(), "the server is running");
        let mut options = File::options();
        let log = options.create(true).append(true).open(self.log_path());
        let mut command = self.server_program("postgres");
        command.args(arguments).envs(environment.iter().cloned());
        command.stdout(Stdio::null()).stderr(log.unwrap());
        let dsn = self.dsn();
        let postmaster = self.postmaster.insert(ChildGuard::spawn(&mut command));
        wait_for("PostgreSQL to start", PATIENCE, || {
            assert!(postmaster.is_running(), "PostgreSQL did not start");
            Client::connect(&dsn, NoTls).ok()
        });
    }

    /// All that the server has logged, across restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn assert_no_crash(&self) {
        // If a crash is not logged yet, this query fails or gives the postmaster time to log it.
        self.psql("SELECT 1");
        let log = self.log();
        for sign in ["terminated by signal", "terminating any other", "PANIC:"] {
            assert!(!log.contains(sign), "a server process crashed: {sign}");
        }
    }

    fn log_path(&self) -> PathBuf {
        self.directory().join("server.log")
    }

    fn server_program(&self, name: &str) -> Command {
        let mut command = self.program(name);
        as_server_user(command.arg("-D").arg(self.data_dir()));
        command
    }

    fn initdb_command(&self) -> Command {
        let mut initdb = self.server_program("initdb");
        initdb
            .args(["--no-sync", "--no-locale", "--encoding=UTF8"])
            .args(["--auth=trust", "--username", SUPERUSER])
            // Setting TZ saves initdb a search through every time zone.
            .env("TZ", "GMT");
        initdb
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The server's log:\n{}", self.log());
        }
        if let Some(mut postmaster) = self.postmaster.take() {
            // Unlike a kill, an immediate shutdown ends the backends and frees shared memory.
            postmaster.signal(Signal::QUIT);
            let start = Instant::now();
            while postmaster.is_running() && start.elapsed() < PATIENCE {
                std::thread::sleep(Duration::from_millis(5));
            }
        }
        // A test may pass without noticing that a worker, or a session that it left, has failed.
        if !std::thread::panicking() {
            let log = self.log();
            let has_failed = FAILED_CHECKS.iter().any(|sign| log.contains(sign));
            assert!(!has_failed, "one of the server's own checks failed:\n{log}");
        }
    }
}

pub(crate) fn as_server_user(command: &mut Command) -> &mut Command {
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn text(path: &Path) -> String {
    path.to_str().expect("a UTF-8 TMPDIR").to_owned()
}
