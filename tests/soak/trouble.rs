//! What is done to the daemon, its segment and PostgreSQL.

use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;
use std::{fs, io};

use cvmtune_client::connection::connect;
use cvmtune_client::settings::{self, worker};
use cvmtune_model::Setting;
use cvmtune_model::proof::{self, Request};
use cvmtune_testkit::{ChildGuard, Cluster, Signal};

use crate::harness::Daemon;

pub struct Stage {
    pub daemon: Daemon,
    pub cluster: Cluster,
}

/// The clients would otherwise keep the replays paused throughout.
pub const CONFIG: &str = "[probes]\nmax_cpu_pressure = 1\n";

pub type Trouble = fn(&mut Stage);

/// Those that end no process.
pub const WHILE_RUNNING: [Trouble; 8] = [
    |stage| stage.damage(|_| Vec::new()),
    |stage| stage.damage(|whole| whole.iter().map(|_| fastrand::u8(..)).collect()),
    |stage| {
        let other = stage.daemon.segment.with_extension("other");
        fs::write(
            &other,
            include_bytes!("../../crates/segment/samples/v1-units.segment"),
        )
        .unwrap();
        stage.while_the_daemon_is_stopped(|segment| fs::rename(other, segment).unwrap());
    },
    |stage| {
        let mut second = stage.daemon.command("run");
        let mut second = ChildGuard::spawn(
            second
                .args(["--listen", "127.0.0.1:0"])
                .stderr(Stdio::piped()),
        );
        assert_eq!(second.wait_for_exit().code(), Some(1));
        let said = io::read_to_string(second.stderr.take().unwrap()).unwrap();
        assert!(said.contains("another cvmtune daemon"), "{said}");
    },
    |stage| {
        stage.daemon.reload(&format!(
            "{CONFIG}[parameters]\neta_rmp = {}\n",
            0.001 + fastrand::f64() / 10.0
        ))
    },
    |stage| stage.cluster.reload(),
    Stage::pull_the_rug,
    Stage::prove_costs,
];

pub const RESTARTS: [Trouble; 3] = [
    |stage| stage.restart_the_daemon(Signal::KILL),
    |stage| stage.restart_the_daemon(Signal::TERM),
    |stage| stage.cluster.restart(),
];

/// Longer than PostgreSQL takes to look again.
const A_LOOK: Duration = Duration::from_millis(1200);

impl Stage {
    /// It would otherwise mend the damage before anyone saw it.
    fn while_the_daemon_is_stopped(&mut self, act: impl FnOnce(&std::path::Path)) {
        self.daemon.signal(Signal::STOP);
        act(&self.daemon.segment);
        sleep(A_LOOK);
        self.daemon.signal(Signal::CONT);
    }

    /// Applies the costs of the last proof if it has succeeded, and otherwise asks for a new one. The units are synthetic.
    fn prove_costs(&mut self) {
        let client = &mut connect(&self.cluster.dsn().into()).unwrap().client;
        let (progress, in_force) = (
            worker::progress(client).unwrap(),
            settings::in_force(client).unwrap(),
        );
        match progress
            .chosen()
            .filter(|_| progress.stage == proof::Stage::Proved)
        {
            Some((_, costs, _)) => {
                worker::protect(client, progress.requested_at_us).unwrap();
                settings::apply(
                    client,
                    &settings::changes(costs.units, &in_force),
                    &self.cluster.directory().join("state"),
                )
                .unwrap();
            }
            None if progress.is_under_way() => {}
            None => {
                let measured = [Setting::SeqPageCost, Setting::RandomPageCost]
                    .map(|it| (it, 5.0 + 500.0 * fastrand::f64().powi(3)));
                let all = settings::candidates(
                    measured.into_iter().collect(),
                    &in_force,
                    None,
                    &Default::default(),
                );
                let request = Request {
                    count_seconds: 3,
                    budget_seconds: 30,
                    ..Request::default()
                };
                worker::request(client, &all, request).unwrap();
            }
        }
    }

    /// Has a statement sampled, and then takes away its table, its grant, its role and its database.
    fn pull_the_rug(&mut self) {
        let cluster = &self.cluster;
        cluster.psql("CREATE ROLE passing");
        cluster.psql("CREATE DATABASE passing");
        let dsn = cluster.dsn() + " dbname=passing";
        let mut client = postgres::Client::connect(&dsn, postgres::NoTls).unwrap();
        let slow = "SELECT count(*), md5(repeat(max(a.id)::text, 5000000)) FROM rug a JOIN rug b USING (id)";
        let steps = [
            "CREATE TABLE rug AS SELECT generate_series(1, 5000) id; GRANT SELECT ON rug TO passing",
            "SET cvmtune.mode = guarded; SET ROLE passing",
            slow,
            slow,
            slow,
            "RESET ROLE; ALTER TABLE rug ADD PRIMARY KEY (id)",
            "REVOKE ALL ON rug FROM passing; DROP ROLE passing",
        ];
        for step in steps {
            client.batch_execute(step).unwrap();
            sleep(Duration::from_millis(fastrand::u64(..200)));
        }
        drop(client);
        cluster.psql("DROP DATABASE passing");
    }

    fn damage(&mut self, damaged: fn(&[u8]) -> Vec<u8>) {
        self.while_the_daemon_is_stopped(|segment| {
            fs::write(segment, damaged(&fs::read(segment).unwrap())).unwrap()
        });
    }

    fn restart_the_daemon(&mut self, signal: Signal) {
        self.daemon.stop(signal);
        sleep(A_LOOK);
        self.daemon.start().wait_until_healthy();
    }
}
