//! A Patroni cluster of one test's own, with its etcd. Everything listens on loopback.

use std::fs::{self, File, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;
use std::process::Command;

use postgres::{Client, NoTls};
use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use crate::cluster::{NOBODY, as_server_user};
use crate::process::output_of;
use crate::{ChildGuard, PATIENCE, installation, is_installed, wait_for};

const PASSWORD: &str = "only-for-this-test";

pub struct Patroni {
    pub members: [Member; 2],
    _etcd: ChildGuard,
    _directory: TempDir,
}

pub struct Member {
    pub name: &'static str,
    pub port: u16,
    pub config_file: PathBuf,
    /// Each member has its own, as it would on a machine of its own.
    pub segment: PathBuf,
    process: ChildGuard,
}

impl Patroni {
    /// Starts a primary and then a standby, with the extension preloaded. Without Patroni, skips the test.
    pub fn start() -> Option<Self> {
        if !is_installed("patroni") || !is_installed("etcd") {
            return None;
        }
        let directory = TempDir::with_prefix("cvmtune-patroni-").unwrap();
        let top = directory.path();
        fs::set_permissions(top, Permissions::from_mode(0o755)).unwrap();
        let bin = installation::stage(installation::pg_config(), &top.join("install"), true);
        let listeners = [(); 6].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [client, peer, api_a, port_a, api_b, port_b] =
            listeners.map(|it| it.local_addr().unwrap().port());
        let url = |port| format!("http://127.0.0.1:{port}");

        let mut etcd = Command::new("etcd");
        etcd.current_dir(top).args([
            "--listen-client-urls",
            &url(client),
            "--advertise-client-urls",
            &url(client),
        ]);
        etcd.args([
            "--listen-peer-urls",
            &url(peer),
            "--initial-advertise-peer-urls",
            &url(peer),
        ]);
        etcd.args(["--initial-cluster", &format!("default={}", url(peer))]);
        let etcd = ChildGuard::spawn(etcd.stderr(File::create(top.join("etcd.log")).unwrap()));

        let start = |name, api: u16, port| {
            let home = top.join(name);
            fs::create_dir(&home).unwrap();
            if geteuid().is_root() {
                chown(&home, Some(NOBODY), Some(NOBODY)).unwrap();
            }
            let (config_file, segment) = (
                top.join(format!("{name}.yml")),
                top.join(format!("run-{name}/parameters")),
            );
            let config = format!(
                "scope: test
name: {name}
etcd3: {{host: '127.0.0.1:{client}'}}
restapi: {{listen: '127.0.0.1:{api}', connect_address: '127.0.0.1:{api}'}}
watchdog: {{mode: 'off'}}
bootstrap:
  initdb: [no-sync, no-locale, {{encoding: UTF8}}]
  dcs:
    loop_wait: 1
    postgresql:
      pg_hba: [host all all 127.0.0.1/32 scram-sha-256, host replication all 127.0.0.1/32 scram-sha-256]
      parameters: {{shared_preload_libraries: cvmtune, fsync: 'off', random_page_cost: 3.5}}
postgresql:
  listen: '127.0.0.1:{port}'
  connect_address: '127.0.0.1:{port}'
  bin_dir: {bin:?}
  data_dir: {:?}
  pgpass: {:?}
  basebackup: [no-sync, {{checkpoint: fast}}]
  parameters: {{unix_socket_directories: '', cvmtune.segment: {segment:?}}}
  authentication:
    superuser: {{username: postgres, password: {PASSWORD}}}
    replication: {{username: replicator, password: {PASSWORD}}}
",
                home.join("data"),
                home.join("pgpass"),
            );
            fs::write(&config_file, config).unwrap();
            let log = File::create(config_file.with_extension("log")).unwrap();
            let mut command = Command::new("patroni");
            command
                .arg(&config_file)
                .env_clear()
                .env("PATH", "/usr/bin:/bin")
                .current_dir(top);
            command.stdout(log.try_clone().unwrap()).stderr(log);
            let process = ChildGuard::spawn(as_server_user(&mut command));
            let member = Member {
                name,
                port,
                config_file,
                segment,
                process,
            };
            member.wait_until("EXISTS (SELECT FROM pg_roles WHERE rolname = 'replicator')");
            member
        };
        let patroni = Self {
            members: [start("a", api_a, port_a), start("b", api_b, port_b)],
            _etcd: etcd,
            _directory: directory,
        };
        patroni.wait_until_settled(&patroni.members[0]);
        Some(patroni)
    }

    /// A server accepts connections a second before Patroni counts it as running, and Patroni
    /// drops a change of the configuration that reaches the member in between.
    fn wait_until_settled(&self, primary: &Member) {
        primary.wait_until("EXISTS (SELECT FROM pg_stat_replication WHERE state = 'streaming')");
        wait_for("both members to run", PATIENCE, || {
            let list = self.control(&["list", "--format", "tsv"]);
            let states = list.split('\t');
            let running = states.filter(|state| matches!(*state, "running" | "streaming"));
            (running.count() == self.members.len()).then_some(())
        });
    }

    /// Runs `patronictl`, which must succeed, and returns what it printed.
    #[track_caller]
    pub fn control(&self, arguments: &[&str]) -> String {
        let mut command = Command::new("patronictl");
        output_of(
            command
                .arg("--config-file")
                .arg(&self.members[0].config_file)
                .args(arguments),
        )
    }

    /// Makes `member` the primary, and waits until the other follows it.
    pub fn switch_over_to(&self, member: &Member) {
        // Patroni refuses a candidate whose position it has not heard of yet.
        wait_for("a switchover", PATIENCE, || {
            let mut command = Command::new("patronictl");
            command.arg("--config-file").arg(&member.config_file);
            command
                .args(["switchover", "--force", "--candidate", member.name])
                .output()
                .unwrap();
            member.holds("NOT pg_is_in_recovery()").then_some(())
        });
        self.wait_until_settled(member);
    }
}

impl Member {
    /// Every role of the test has the same password.
    pub const PASSWORD: &str = PASSWORD;

    pub fn dsn(&self, user: &str) -> String {
        format!(
            "host=127.0.0.1 port={} user={user} password={PASSWORD} dbname=postgres",
            self.port
        )
    }

    #[track_caller]
    pub fn connect(&self) -> Client {
        Client::connect(&self.dsn("postgres"), NoTls).expect("a connection")
    }

    /// Whether the condition is true. It is not while the server is away.
    pub fn holds(&self, condition: &str) -> bool {
        let ask =
            |mut client: Client| client.query_one(&format!("SELECT ({condition}) IS TRUE"), &[]);
        let answer = Client::connect(&self.dsn("postgres"), NoTls).and_then(ask);
        answer.is_ok_and(|row| row.get(0))
    }

    #[track_caller]
    pub fn wait_until(&self, condition: &str) {
        wait_for(condition, 2 * PATIENCE, || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            self.holds(condition).then_some(())
        });
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read_to_string(self.config_file.with_extension("log"));
            eprintln!(
                "The log of Patroni's member {}:\n{}",
                self.name,
                log.unwrap_or_default()
            );
        }
        // Unlike a kill, this has Patroni stop its PostgreSQL.
        self.process.signal(Signal::TERM);
        let start = std::time::Instant::now();
        while self.process.is_running() && start.elapsed() < PATIENCE {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }
}
