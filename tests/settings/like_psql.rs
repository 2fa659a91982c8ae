//! Each way of connecting has the same outcome in cvmtune as in psql.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::process::Command;
use std::time::{Duration, Instant};

use cvmtune_client::connection::connect;
use cvmtune_testkit::Cluster;

use self::Expected::{Encrypted, Plain, Refused};
use crate::tool::{Tool, outcome};

/// `openssl x509 -req` makes version 1 certificates, as in PostgreSQL's manual.
const CERTIFICATES: &str = "
    umask 077
    key() { openssl req -new -nodes -newkey ec -pkeyopt ec_paramgen_curve:$2 -keyout $1.key -out $1.csr -subj /CN=$3; }
    sign() { key $@; openssl x509 -req -in $1.csr -CA ca.crt -CAkey ca.key -out $1.crt; }
    openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=ca -keyout ca.key -out ca.crt
    sign v1 P-256 localhost
    sign client P-256 certified
    openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:secp521r1 -subj /CN=localhost -keyout p521.key -out p521.crt
    mkdir -p $HOME/own/.postgresql
    cp client.crt $HOME/own/.postgresql/postgresql.crt
    cp client.key $HOME/own/.postgresql/postgresql.key
    cp client.* $HOME
    echo '*:*:*:app:hunter\\:2' > $HOME/own/.pgpass";
const HBA: &str = "
local all postgres trust
hostssl all certified 127.0.0.1/32 cert
hostssl all plain 127.0.0.1/32 reject
host all app,plain 127.0.0.1/32 scram-sha-256
";

#[derive(Debug)]
enum Expected {
    Encrypted,
    Plain,
    /// Both give this cause.
    Refused(&'static str),
}

/// Each has a DSN, environment variables and an outcome. The server has a version 1 certificate.
#[rustfmt::skip]
const FORMS: &[(&str, &str, Expected)] = &[
    ("$APP", "", Encrypted),
    ("$APP sslmode=require", "", Encrypted),
    ("$APP sslmode=verify-ca sslrootcert=$DATA/ca.crt", "", Encrypted),
    ("$APP sslmode=verify-full sslrootcert=$DATA/ca.crt", "", Encrypted),
    ("$APP sslmode=verify-full sslrootcert=$DATA/p521.crt", "", Refused("certificate verify failed")),
    ("$APP sslmode=allow", "", Plain),
    ("$APP", "PGSSLMODE=disable", Plain),
    ("$APP channel_binding=require", "", Encrypted),
    ("$APP user=plain", "", Plain),
    ("$APP user=plain sslmode=require", "", Refused("pg_hba.conf rejects")),
    ("$AT user=certified sslcert=$HOME/client.crt sslkey=$HOME/client.key", "", Encrypted),
    ("$AT user=certified", "HOME=$HOME/own", Encrypted),
    ("$AT user=certified", "", Refused("valid client certificate")),
    ("$AT user=app", "HOME=$HOME/own", Encrypted),
    ("$AT user=app passfile=$HOME/own/.pgpass", "", Encrypted),
    ("$AT user=app", "PGPASSWORD=hunter:2", Encrypted),
    ("$AT user=app", "", Refused("no password supplied")),
    ("$APP password=hunter3", "", Refused("password authentication failed")),
    ("service=shop", "", Plain),
    ("service=shop sslmode=require", "", Encrypted),
    ("", "PGSERVICE=shop", Plain),
    ("$APP service=absent", "", Refused("definition of service")),
    ("$APP target_session_attrs=primary", "", Encrypted),
    ("$APP target_session_attrs=prefer-standby", "", Encrypted),
    ("$APP target_session_attrs=standby", "", Refused("not in hot standby")),
    ("$APP client_encoding=UTF8", "", Encrypted),
    ("$APP client_encoding=LATIN1", "", Encrypted),
    ("$APP gssencmode=disable", "", Encrypted),
    ("$APP", "PGGSSENCMODE=require", Refused("GSSAPI")),
    ("$APP keepalives_idle=5 tcp_user_timeout=9000 options='-c jit=off'", "", Encrypted),
    ("$APP host=$HOME,localhost", "", Encrypted),
    ("postgres://app:hunter%3A2@localhost:$PORT/postgres", "", Encrypted),
    ("postgresql://app@localhost:$PORT/postgres?password=hunter:2&sslmode=disable", "", Plain),
    ("postgresql:///postgres?host=$DATA&port=$PORT&user=postgres", "", Plain),
    ("postgres", "PGHOST=$DATA PGPORT=$PORT PGUSER=postgres", Plain),
];

#[rustfmt::skip]
const WITH_A_P521_KEY: &[(&str, &str, Expected)] = &[
    ("$APP", "", Encrypted),
    ("$APP sslmode=require", "", Encrypted),
    ("$APP sslmode=verify-full sslrootcert=$DATA/p521.crt", "", Encrypted),
];

struct Place {
    cluster: Cluster,
    tool: Tool,
    port: u16,
}

impl Place {
    fn start() -> Self {
        let builder = Cluster::builder().setting("log_connections", "on");
        let (mut cluster, tool) = (builder.start(), Tool::with_units());
        let data = cluster.data_dir();
        let mut script = Command::new("sh");
        script
            .args(["-ec", CERTIFICATES])
            .env("HOME", tool.path(""));
        outcome(script.current_dir(&data)).unwrap();
        for file in ["ca.crt", "v1.crt", "v1.key", "p521.crt", "p521.key"] {
            chown(data.join(file), Some(data.metadata().unwrap().uid()), None).unwrap();
        }
        cluster.psql(
            "CREATE USER app PASSWORD 'hunter:2'; CREATE USER plain PASSWORD 'hunter:2'; CREATE USER certified",
        );
        fs::write(data.join("pg_hba.conf"), HBA).unwrap();
        cluster.set("ssl", "on");
        cluster.set("ssl_ca_file", "ca.crt");
        cluster.set("ssl_cert_file", "v1.crt");
        cluster.set("ssl_key_file", "v1.key");
        let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr();
        let port = free.unwrap().port();
        cluster.listen_on_loopback(port);
        let service = format!(
            "[shop]\nhost=localhost\nport={port}\ndbname=postgres\nuser=app\npassword=hunter:2\nsslmode=disable\napplication_name=shop\n"
        );
        fs::write(tool.path(".pg_service.conf"), service).unwrap();
        Self {
            cluster,
            tool,
            port,
        }
    }

    fn expand(&self, text: &str) -> String {
        text.replace("$APP", "$AT user=app password=hunter:2")
            .replace("$AT", "host=localhost port=$PORT dbname=postgres")
            .replace("$PORT", &self.port.to_string())
            .replace("$DATA", self.cluster.data_dir().to_str().unwrap())
            .replace("$HOME", self.tool.path("").to_str().unwrap())
    }

    /// Returns the server's log line for the connection, or the program's complaint.
    fn run(&self, command: &mut Command, variables: &str) -> Result<String, String> {
        let variables = self.expand(&format!("HOME=$HOME {variables}"));
        let variables = variables.split(' ').filter_map(|pair| pair.split_once('='));
        outcome(command.env_clear().envs(variables))?;
        let log = self.cluster.log();
        let (_, latest) = log.rsplit_once("connection authorized").unwrap();
        Ok(latest.lines().next().unwrap().into())
    }

    fn ours(&self, dsn: &str, variables: &str) -> Result<String, String> {
        self.run(&mut self.tool.command("show", &self.expand(dsn)), variables)
    }

    fn psql(&self, dsn: &str, variables: &str) -> Result<String, String> {
        let mut psql = self.cluster.program("psql");
        self.run(
            psql.args(["-Xwc", "SELECT", "-d", &self.expand(dsn)]),
            variables,
        )
    }

    fn assert_agreement(&self, forms: &[(&str, &str, Expected)]) {
        for (dsn, variables, expected) in forms {
            let both = [self.psql(dsn, variables), self.ours(dsn, variables)];
            let is_expected = |outcome: &Result<String, String>| match (outcome, expected) {
                (Ok(line), Encrypted) => line.contains("SSL enabled"),
                (Ok(line), Plain) => !line.contains("SSL enabled"),
                (Err(error), Refused(cause)) => error.contains(cause) && !error.contains("hunter"),
                _ => false,
            };
            assert!(
                both.iter().all(is_expected),
                "{variables} {dsn}: {expected:?}, {both:#?}"
            );
            if let [Ok(psqls), Ok(ours)] = both {
                assert_eq!(
                    psqls.replace("=psql", "=cvmtune"),
                    ours,
                    "{variables} {dsn}"
                );
            }
        }
    }
}

#[test]
fn every_form_has_the_outcome_that_it_has_in_psql() {
    let mut place = Place::start();
    place.assert_agreement(FORMS);
    place.assert_agreement(&[
        ("$APP application_name=mine", "", Encrypted),
        ("$APP", "PGAPPNAME=mine", Encrypted),
    ]);
    place.cluster.set("ssl_cert_file", "p521.crt");
    place.cluster.set("ssl_key_file", "p521.key");
    place.cluster.restart();
    place.assert_agreement(WITH_A_P521_KEY);
}

#[test]
fn the_machines_roots_verify_the_server_with_any_libpq() {
    let place = Place::start();
    let dsn = "$APP sslrootcert=system";
    place.ours(dsn, "SSL_CERT_FILE=$DATA/ca.crt").unwrap();
    let refusal = place.ours(dsn, "SSL_CERT_FILE=$DATA/p521.crt").unwrap_err();
    assert!(refusal.contains("certificate verify failed"), "{refusal}");
}

#[test]
fn no_piece_of_a_mistyped_dsn_is_printed_or_logged() {
    let place = Place::start();
    for dsn in [
        "$AT password=a hunter2",
        "$AT password='hunter2",
        "$AT sslmode= password=hunter2",
        "$AT service= password=hunter2",
        "$AT application_name= password=hunter2",
        "$AT user= PASSWORD=hunter2",
        "$AT sslmode=hunter2",
        "$AT connect_timeout=hunter2",
        "postgres:/app:hunter2@localhost:$PORT",
        "postgres://app:hunter%2@localhost:$PORT",
        "postgres://app:hunter2@[::1",
        "postgres://localhost:hunter/2@localhost:$PORT/postgres",
        "postgres://app:a@hunter2@localhost:$PORT/postgres?hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert=$DATA/ca.crt",
        "postgres://app@localhost:$PORT/postgres&password=hunter2",
    ] {
        let refusal = place.ours(dsn, "").unwrap_err();
        assert!(!refusal.contains("hunter"), "{dsn}: {refusal}");
    }
    assert!(!place.cluster.log().contains("hunter"));
}

#[test]
fn the_connect_timeout_is_ten_seconds_unless_the_user_sets_one() {
    let (silent, tool) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        Tool::with_units(),
    );
    let at = format!(
        "host=127.0.0.1 port={}",
        silent.local_addr().unwrap().port()
    );
    fs::write(
        tool.path(".pg_service.conf"),
        "[slow]\nconnect_timeout=14\n",
    )
    .unwrap();
    std::thread::scope(|scope| {
        for (key, variable, seconds) in [
            ("", None, 10),
            ("connect_timeout=14", None, 14),
            ("service=slow", None, 14),
            ("", Some(("PGCONNECT_TIMEOUT", "14")), 14),
        ] {
            let mut command = tool.command("show", &format!("{at} {key}"));
            scope.spawn(move || {
                let started = Instant::now();
                let refusal = outcome(command.envs(variable)).unwrap_err();
                assert!(refusal.contains("timeout expired"), "{refusal}");
                // libpq counts whole seconds.
                assert!(
                    started.elapsed() >= Duration::from_secs(seconds - 1),
                    "{key}"
                );
            });
        }
    });
}

#[test]
fn a_library_that_cannot_be_loaded_names_its_package() {
    let tool = Tool::with_units();
    fs::write(tool.path("libpq.so.5"), "").unwrap();
    let mut command = tool.command("show", &format!("host={}", tool.path("").display()));
    let refusal = outcome(command.env("LD_LIBRARY_PATH", tool.path(""))).unwrap_err();
    assert!(refusal.contains("install libpq5"), "{refusal}");
}

#[test]
fn text_is_utf8_whatever_the_dsn_asks_for() {
    let cluster = Cluster::builder().start();
    for key in [
        "client_encoding=LATIN1",
        "options='-c client_encoding=LATIN1'",
    ] {
        let mut server = connect(&format!("{} {key}", cluster.dsn()).into()).unwrap();
        let row = server.client.query_one("SELECT chr(233)", &[]).unwrap();
        assert_eq!(row.try_get::<&str>(0).unwrap(), "é");
        assert!(server.is_near && server.client.execute("SELECT '\0'").is_err());
    }
}
