use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use cvmtune_model::{Parameter, Parameters, Source};
use cvmtune_segment::{Contents, Heartbeat, Snapshot, Writer};
use cvmtune_testkit::{Cluster, ClusterBuilder, PATIENCE, extension_is_built, skip, wait_for};
use postgres::Client;

pub fn preloaded() -> ClusterBuilder {
    Cluster::builder().setting("shared_preload_libraries", "cvmtune")
}

/// A cluster with the extension created, or `None` once the calling test is named as skipped.
pub fn start(builder: ClusterBuilder) -> Option<Cluster> {
    if !extension_is_built() {
        let test = std::thread::current();
        let reason = "the extension is not built; run scripts/build-extension";
        skip(test.name().unwrap_or("an extension test"), reason);
        return None;
    }
    let cluster = builder.with_extension().start();
    cluster.psql("CREATE EXTENSION cvmtune");
    Some(cluster)
}

/// Synthetic parameters, told apart by `alpha_rmp`.
pub fn contents(alpha_rmp: f64) -> Contents {
    Contents {
        parameters: Parameters {
            cache_budget_bytes: Parameter::new(3_145_728.0, Source::Measured),
            eta_dm: Parameter::new(1.9e-5, Source::Adjusted),
            eta_rmp: Parameter::new(0.0077, Source::Tuned),
            alpha_rmp: Parameter::new(alpha_rmp, Source::Config),
            cost_unit_ns: Parameter::new(5_000.0, Source::Default),
        },
        units: Default::default(),
        table: None,
        pressure: None,
        measured_at_unix_seconds: None,
    }
}

/// What a daemon that ran for one heartbeat leaves behind.
pub fn publish(segment: &Path, alpha_rmp: f64) {
    let mut writer = Writer::lock(segment).unwrap();
    writer.publish(&contents(alpha_rmp)).unwrap();
}

/// Leaves a valid segment with the given heartbeat.
pub fn publish_at(segment: &Path, alpha_rmp: f64, heartbeat: Heartbeat) {
    let snapshot = Snapshot {
        contents: contents(alpha_rmp),
        sequence: 1,
        heartbeat,
    };
    let _writer = Writer::lock(segment).unwrap();
    let new = segment.with_extension("new");
    fs::write(&new, snapshot.encode()).unwrap();
    fs::set_permissions(&new, Permissions::from_mode(0o644)).unwrap();
    fs::rename(new, segment).unwrap();
}

#[derive(Debug)]
pub struct Status {
    pub state: String,
    pub reason: Option<String>,
    pub age: Option<Duration>,
}

impl Status {
    pub fn says(&self, words: &str) -> bool {
        self.reason.as_ref().is_some_and(|why| why.contains(words))
    }
}

pub fn status(session: &mut Client) -> Status {
    let sql = "SELECT state, reason, extract(epoch FROM age)::float8 FROM cvmtune.status";
    let row = session.query_one(sql, &[]).unwrap();
    Status {
        state: row.get(0),
        reason: row.get(1),
        age: row.get::<_, Option<f64>>(2).map(Duration::from_secs_f64),
    }
}

pub fn alpha_rmp(session: &mut Client) -> Option<f64> {
    let sql = "SELECT value FROM cvmtune.parameters WHERE name = 'alpha_rmp'";
    session.query_opt(sql, &[]).unwrap().map(|row| row.get(0))
}

#[track_caller]
pub fn wait_for_state(session: &mut Client, state: &str) -> Status {
    wait_for(state, PATIENCE, || {
        Some(status(session)).filter(|status| status.state == state)
    })
}

#[track_caller]
pub fn wait_for_alpha_rmp(session: &mut Client, value: f64) {
    wait_for(&format!("alpha_rmp = {value}"), PATIENCE, || {
        (alpha_rmp(session) == Some(value)).then_some(())
    });
}

#[track_caller]
pub fn wait_for_log(cluster: &Cluster, words: &str, times: usize) {
    wait_for(words, PATIENCE, || {
        (cluster.log().matches(words).count() >= times).then_some(())
    });
}

/// Publishes new values, each just after the look that found the one before, which is the worst
/// moment. Only a query that began over 2 s later can fail this, so a slow machine does not.
pub fn assert_follows_within_two_seconds(segment: &Path, session: &mut Client) {
    for value in [11.0, 12.0, 13.0] {
        publish(segment, value);
        wait_for("a new value", Duration::from_secs(2), || {
            (alpha_rmp(session) == Some(value)).then_some(())
        });
    }
}
