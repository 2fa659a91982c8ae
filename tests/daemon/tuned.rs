//! Tuned parameters in the daemon. The values are synthetic.

use std::fs;

use cvmtune::daemon::store::{clear_tuned, load_tuned, save_tuned, tuned_path};
use cvmtune_calibrate::Tuned;
use cvmtune_model::cost::{Formula, Prices};
use cvmtune_model::{Name, Parameter, Parameters, Source};
use cvmtune_telemetry::platform::Hardware;
use cvmtune_testkit::Signal;
use serde_json::{Value, json};

use crate::harness::{Daemon, finding};

const TASK: &str = "cvmtune_task_up{task=\"tuned\"}";

/// Its `eta_dm` is inside the dead band of the measured one, which must not hold it back.
fn tuned() -> Tuned {
    let start = Prices {
        formula: Formula::Knee,
        cache_budget_bytes: 4e6,
        eta_dm: 1e-5,
        eta_rmp: 0.01,
        alpha_rmp: 1.0,
    };
    let found = Prices {
        cache_budget_bytes: 2e6,
        eta_dm: 1.01e-5,
        eta_rmp: 0.04,
        alpha_rmp: 7.0,
        ..start
    };
    Tuned::new(found, start, None)
}

fn published_once(daemon: &Daemon, source: Source) -> Parameters {
    daemon.published_soon(source.as_str(), |contents| {
        Some(contents.parameters).filter(|parameters| parameters.eta_dm.source == source)
    })
}

#[test]
fn tuned_values_scale_the_measured_ones_under_the_config_and_outlast_a_restart() {
    let mut daemon = Daemon::running("[parameters]\nalpha_rmp = 3\n");
    let (measured, tuned) = (published_once(&daemon, Source::Measured), tuned());
    save_tuned(&daemon.path("state"), &tuned).unwrap();
    let scaled = |name| {
        Parameter::new(
            measured[name].value * tuned.scale(name).unwrap(),
            Source::Tuned,
        )
    };
    assert_eq!(tuned.scale(Name::CacheBudgetBytes), Some(0.5));
    let expected = Parameters {
        cache_budget_bytes: scaled(Name::CacheBudgetBytes),
        eta_dm: scaled(Name::EtaDm),
        eta_rmp: scaled(Name::EtaRmp),
        alpha_rmp: Parameter::new(3.0, Source::Config),
        ..measured
    };
    assert_eq!(published_once(&daemon, Source::Tuned), expected);

    daemon.stop(Signal::TERM);
    daemon.start().wait_for_metric(TASK, 1.0);
    daemon.reload("[parameters]\nalpha_rmp = 3\n");
    assert_eq!(published_once(&daemon, Source::Tuned), expected);
    let report = daemon.json("doctor", &[]).1;
    let detail = finding(&report, "tuned")["detail"].as_str().unwrap();
    assert!(
        detail.ends_with("the config overrides alpha_rmp"),
        "{detail}"
    );
    assert_eq!(
        daemon.json("status", &[]).1["tuned_at"],
        json!(tuned.tuned_at)
    );

    for _twice in 0..2 {
        clear_tuned(&daemon.path("state")).unwrap();
    }
    assert_eq!(published_once(&daemon, Source::Measured), measured);
    assert_eq!(daemon.metric(TASK), None);
}

#[test]
fn a_foreign_or_damaged_file_is_left_alone_and_explained() {
    let daemon = Daemon::running("");
    let state = daemon.path("state");
    save_tuned(&state, &tuned()).unwrap();
    let whole = fs::read_to_string(tuned_path(&state)).unwrap();
    let with = |pointer: &str, value: Value| {
        let mut file: Value = serde_json::from_str(&whole).unwrap();
        *file.pointer_mut(pointer).unwrap() = value;
        file.to_string()
    };
    for (contents, cause) in [
        (
            with("/hardware/cpu_model", json!("Z80")),
            "CPU model changed from Z80",
        ),
        (with("/eta_dm", json!(-1)), "eta_dm must be from 0 to 1"),
        (with("/version", json!(2)), "it has version 2"),
        ("{".into(), "cannot use"),
    ] {
        save_tuned(&state, &tuned()).unwrap();
        published_once(&daemon, Source::Tuned);
        cvmtune_files::stored::replace(&tuned_path(&state), contents.as_bytes()).unwrap();
        published_once(&daemon, Source::Measured);

        assert_eq!(daemon.metric(TASK), Some(0.0));
        let status = daemon.command("status").output().unwrap();
        assert!(
            String::from_utf8_lossy(&status.stdout).contains(cause),
            "{status:?}"
        );
        let report = daemon.json("doctor", &[]).1;
        let found = finding(&report, "daemon_tuned");
        assert!(found["detail"].as_str().unwrap().contains(cause), "{found}");
        assert_eq!(fs::read_to_string(tuned_path(&state)).unwrap(), contents);
    }
}

#[test]
fn version_1_is_read_and_a_value_out_of_range_does_not_replace_it() {
    let state = tempfile::tempdir().unwrap();
    let file = json!({
        "version": 1, "tuned_at": "2026-01-01T00:00:00Z", "hardware": Hardware::here(),
        "cache_budget_bytes": 4194304, "eta_dm": 2e-5, "eta_rmp": 0.01, "alpha_rmp": 2,
    });
    fs::write(tuned_path(state.path()), file.to_string()).unwrap();
    let mut bad = tuned();
    bad.values.eta_rmp = f64::NAN;
    assert!(save_tuned(state.path(), &bad).is_err());
    assert_eq!(
        load_tuned(state.path()).unwrap().unwrap().values.eta_rmp,
        0.01
    );
}

#[test]
fn values_that_an_earlier_release_stored_stay_in_force_and_get_their_scales() {
    let daemon = Daemon::running("");
    let (measured, state) = (
        published_once(&daemon, Source::Measured),
        daemon.path("state"),
    );
    let mut file: Value =
        serde_json::from_str(include_str!("../fixtures/formats/tuned-v1.json")).unwrap();
    file["hardware"] = json!(Hardware::here());
    let stored: Tuned = serde_json::from_value(file.clone()).unwrap();
    cvmtune_files::stored::replace(&tuned_path(&state), file.to_string().as_bytes()).unwrap();
    let published = published_once(&daemon, Source::Tuned);
    let migrated = load_tuned(&state).unwrap().unwrap();
    assert_eq!(
        (migrated.values, migrated.tuned_at),
        (stored.values, stored.tuned_at)
    );
    for name in [
        Name::CacheBudgetBytes,
        Name::EtaDm,
        Name::EtaRmp,
        Name::AlphaRmp,
    ] {
        let value = stored.values.get(name).unwrap();
        for now in [
            published[name].value,
            measured[name].value * migrated.scale(name).unwrap(),
        ] {
            assert!(
                (now / value - 1.0).abs() < 1e-9,
                "{name:?}: {now} for {value}"
            );
        }
    }
}
