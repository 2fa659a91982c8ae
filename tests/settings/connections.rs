//! Passwords and TLS, on loopback.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::process::Command;

use cvmtune_testkit::Cluster;

use crate::tool::{Tool, outcome};

const CERTIFICATES: &str = "
    for name in ca other; do
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$name -keyout $name.key -out $name.crt
    done
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -CA ca.crt -CAkey ca.key \
        -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE -keyout server.key -out server.crt";

#[test]
fn scram_and_verify_full_by_every_way_of_giving_them() {
    let (mut cluster, tool) = (Cluster::builder().start(), Tool::with_units());
    let data = cluster.data_dir();
    outcome(
        Command::new("sh")
            .args(["-ec", CERTIFICATES])
            .current_dir(&data),
    )
    .unwrap();
    chown(
        data.join("server.key"),
        Some(data.metadata().unwrap().uid()),
        None,
    )
    .unwrap();
    cluster.psql("CREATE ROLE app LOGIN PASSWORD 'hunter:2'");
    fs::write(
        data.join("pg_hba.conf"),
        "local all postgres trust\nhostssl all app 127.0.0.1/32 scram-sha-256\n",
    )
    .unwrap();
    cluster.set("ssl", "on");
    let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr();
    cluster.listen_on_loopback(free.unwrap().port());

    let port = cluster.psql("SHOW port");
    let (ca, other) = (
        data.join("ca.crt").display().to_string(),
        data.join("other.crt").display().to_string(),
    );
    let pairs = |rest: &str| format!("host=localhost port={port} user=app dbname=postgres {rest}");
    let connect = |dsn: &str, variables: &[(&str, &str)]| {
        outcome(tool.command("show", dsn).envs(variables.iter().copied()))
    };
    connect(&pairs("password=hunter:2"), &[]).unwrap();
    connect(&format!("postgres://app:hunter%3A2@localhost:{port}/postgres?sslmode=verify-full&sslrootcert={ca}"), &[]).unwrap();
    connect(
        "",
        &[
            ("PGHOST", "localhost"),
            ("PGPORT", &port),
            ("PGUSER", "app"),
            ("PGDATABASE", "postgres"),
            ("PGPASSWORD", "hunter:2"),
            ("PGSSLMODE", "verify-full"),
            ("PGSSLROOTCERT", &ca),
        ],
    )
    .unwrap();
    let by_address = |mode| {
        pairs(&format!(
            "password=hunter:2 host=127.0.0.1 sslmode={mode} sslrootcert={ca}"
        ))
    };
    connect(&by_address("verify-ca"), &[]).unwrap();

    fs::write(
        tool.path(".pgpass"),
        format!("localhost:{port}:*:app:hunter\\:2\r\n"),
    )
    .unwrap();
    fs::set_permissions(tool.path(".pgpass"), Permissions::from_mode(0o644)).unwrap();
    for (dsn, cause) in [
        (pairs(""), "chmod 600"),
        (pairs("password=hunter3"), "password authentication failed"),
        (pairs("password=hunter:2 sslmode=disable"), "pg_hba.conf"),
        (
            pairs("password=hunter:2 sslmode=verify-full"),
            "root certificate file",
        ),
        (
            pairs(&format!(
                "password=hunter:2 sslmode=verify-full sslrootcert={other}"
            )),
            "certificate verify failed",
        ),
        (by_address("verify-full"), "does not match host name"),
        (pairs("password=a hunter=2"), "unknown key"),
        (pairs("user= password=hunter:2"), "has no value"),
        (
            pairs("password=hunter:2 sslmode=verify-ca sslrootcert=system"),
            "sslrootcert=system",
        ),
        (
            pairs("password=hunter:2 host=/none hostaddr=127.0.0.1 sslmode=verify-full"),
            "root certificate file",
        ),
    ] {
        let refusal = connect(&dsn, &[]).unwrap_err();
        assert!(
            refusal.contains(cause) && !refusal.contains("hunter"),
            "{refusal}"
        );
    }
    fs::set_permissions(tool.path(".pgpass"), Permissions::from_mode(0o600)).unwrap();
    connect(&pairs(""), &[]).unwrap();
}
