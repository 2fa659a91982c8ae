//! A PgBouncer of one test's own, in front of its cluster, on a unix socket only.

use std::fs::{self, File};
use std::process::Command;

use postgres::{Client, NoTls};

use crate::cluster::as_server_user;
use crate::{ChildGuard, Cluster, PATIENCE, is_installed, wait_for};

/// Debian installs PgBouncer here, which is not on an ordinary user's PATH.
const PROGRAM: &str = "/usr/sbin/pgbouncer";

/// A running PgBouncer, which stops when dropped.
pub struct Pooler {
    dsn: String,
    _process: ChildGuard,
}

impl Pooler {
    /// Starts PgBouncer with these lines of pgbouncer.ini. If it is missing, skips the test.
    pub fn start(cluster: &Cluster, settings: &str) -> Option<Self> {
        if !is_installed(PROGRAM) {
            return None;
        }
        let sockets = cluster.data_dir();
        let is_free = |port: &u16| !sockets.join(format!(".s.PGSQL.{port}")).exists();
        let port = (6432..u16::MAX).find(is_free).unwrap();
        let path = |extension| cluster.directory().join(format!("pool-{port}.{extension}"));
        let roles = cluster.psql(r#"SELECT format('"%s" ""', usename) FROM pg_user"#);
        fs::write(path("users"), roles).unwrap();
        let ini = format!(
            "[databases]\n* = host={0}\n\
             [pgbouncer]\nunix_socket_dir = {0}\nlisten_port = {port}\n\
             auth_type = trust\nauth_file = {1}\n{settings}\n",
            sockets.display(),
            path("users").display(),
        );
        fs::write(path("ini"), ini).unwrap();
        let mut command = Command::new(PROGRAM);
        command.arg(path("ini"));
        command.stderr(File::create(path("log")).unwrap());
        let mut process = ChildGuard::spawn(as_server_user(&mut command));
        let dsn = cluster.dsn().replace("port=5432", &format!("port={port}"));
        wait_for("PgBouncer to start", PATIENCE, || {
            let log = fs::read_to_string(path("log")).unwrap();
            assert!(process.is_running(), "PgBouncer did not start:\n{log}");
            Client::connect(&dsn, NoTls).ok()
        });
        Some(Self {
            dsn,
            _process: process,
        })
    }

    pub fn dsn(&self) -> String {
        self.dsn.clone()
    }

    #[track_caller]
    pub fn connect(&self) -> Client {
        Client::connect(&self.dsn, NoTls).expect("a connection")
    }
}
