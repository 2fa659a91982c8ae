//! What cvmtune keeps: it outlives a kill in mid-write, and today's formats open in every release.
#![cfg(test)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use cvmtune::daemon::store;
use cvmtune::selftest::Bundle;
use cvmtune_calibrate::{Profile, Tuned};
use cvmtune_client::settings::proved::Proved;
use cvmtune_client::units::Measurement;
use cvmtune_model::cost::Formula;
use cvmtune_model::statement::{Archive, NotesFile};
use cvmtune_telemetry::platform::Hardware;
use cvmtune_testkit::{STEPS_OF_A_WRITE, is_installed, killed_at};
use cvmtune_workload::evaluate::Evaluation;
use cvmtune_workload::profile::WorkloadProfile;
use serde::Serialize;
use serde_json::Value;

fn samples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/formats")
}

fn sample(name: &str) -> String {
    fs::read_to_string(samples().join(name)).unwrap()
}

/// Later releases may add to it.
fn holds_all_of(found: &Value, stored: &Value) -> bool {
    match stored {
        Value::Object(fields) => fields
            .iter()
            .all(|(key, field)| holds_all_of(&found[key], field)),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .all(|(at, item)| holds_all_of(&found[at], item)),
        Value::Number(number) => found.as_f64() == number.as_f64(),
        _ => found == stored,
    }
}

/// A verdict loses the state of the trials that clients ran in 0.1.0, which nothing has read since.
fn migrated(mut file: Value) -> Value {
    let verdicts = file.get_mut("verdicts").and_then(Value::as_array_mut);
    for verdict in verdicts.into_iter().flatten() {
        let fields = verdict.as_object_mut().unwrap();
        for name in ["basis", "reading", "reopening_owed", "resting_since_us"] {
            fields.remove(name);
        }
        if verdict["reason"] == "faster" {
            verdict["reason"] = "faster_in_replay".into();
        }
    }
    file
}

#[track_caller]
fn assert_opens_whole<T: Serialize>(name: &str, open: impl FnOnce(&str) -> T) {
    let text = sample(name);
    // Going through text keeps an f32 as it is written to a file.
    let found: Value = serde_json::from_str(&serde_json::to_string(&open(&text)).unwrap()).unwrap();
    assert!(
        holds_all_of(&found, &migrated(serde_json::from_str(&text).unwrap())),
        "{name}: {found:#}"
    );
}

/// Never regenerate a sample: users have files like it.
#[test]
fn each_sample_opens_whole() {
    for name in ["profile-v1.json", "profile-v1-overheads.json"] {
        assert_opens_whole(name, |text| Profile::parse(text).unwrap());
    }
    assert_opens_whole("selftest-v1.json", |_| {
        Bundle::read(&samples().join("selftest-v1.json")).unwrap()
    });
    assert_opens_whole("verified-advice-v1.json", |text| {
        serde_json::from_str::<cvmtune_remedy::verify::store::File>(text).unwrap()
    });
    for name in ["units-v1.json", "units-v1-prices.json"] {
        assert_opens_whole(name, |_| Measurement::read(&samples().join(name)).unwrap());
    }
    assert_opens_whole("settings-proof-v1.json", |text| {
        serde_json::from_str::<Proved>(text).unwrap()
    });
    assert_opens_whole("evaluation-v1.json", |text| {
        serde_json::from_str::<Evaluation>(text).unwrap()
    });
    assert_opens_whole("workload-profile-v1.json", |text| {
        serde_json::from_str::<WorkloadProfile>(text).unwrap()
    });
    for name in ["verdicts-v1.json", "verdicts-v1-searched.json"] {
        assert_opens_whole(name, |text| {
            let mut archive = Archive::parse(text.as_bytes()).unwrap();
            assert_eq!(archive.bands(15).unwrap().len(), archive.verdicts.len());
            for record in &mut archive.verdicts {
                *record = record.to_band().unwrap().record().unwrap();
            }
            archive
        });
    }
    assert_opens_whole("statements-v1.json", |text| {
        NotesFile::parse(text.as_bytes()).unwrap()
    });
    assert_opens_whole("tuned-v1.json", |text| {
        let mut file: Value = serde_json::from_str(text).unwrap();
        let theirs: Hardware = serde_json::from_value(file["hardware"].take()).unwrap();
        file["hardware"] = serde_json::to_value(Hardware::here()).unwrap();
        let state = tempfile::tempdir().unwrap();
        fs::write(store::tuned_path(state.path()), file.to_string()).unwrap();
        let mut found = serde_json::to_value(store::load_tuned(state.path()).unwrap()).unwrap();
        found["hardware"] = serde_json::to_value(theirs).unwrap();
        found
    });
}

#[test]
fn a_stored_winner_is_planned_again_if_it_has_prices_under_any_formula() {
    let searched = sample("verdicts-v1-searched.json");
    let to_migrate = |text: &str| {
        let bands = Archive::parse(text.as_bytes()).unwrap().bands(15).unwrap();
        Vec::from_iter(
            bands
                .iter()
                .filter_map(|band| Some(band.winner_to_migrate()?.config.prices?.formula)),
        )
    };
    assert!(matches!(
        to_migrate(&searched)[..],
        [Formula::Table(_), Formula::Table(_)]
    ));
    let mut first: Value = serde_json::from_str(&sample("verdicts-v1.json")).unwrap();
    assert_eq!(to_migrate(&first.to_string()), []);
    // Release 0.1.0 stored a winner's prices as it did its basis's, and 0.2.0 added the name.
    let (mut prices, place) = (
        first["verdicts"][0]["basis"]["prices"].clone(),
        "/verdicts/0/winner/candidate/recipe/penalties",
    );
    for _ in 0..2 {
        *first.pointer_mut(place).unwrap() = prices.clone();
        assert_eq!(to_migrate(&first.to_string()), [Formula::Knee]);
        prices["formula"] = "flat".into();
    }
}

#[test]
fn the_manual_lists_each_sample() {
    let manual = include_str!("../docs/upgrade.md");
    for entry in fs::read_dir(samples()).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
}

/// The settings backup and the verdicts have such tests of their own, beside a server.
#[test]
fn a_kill_at_any_step_of_a_write_leaves_the_old_file_or_the_new() {
    const NAME: &str = "a_kill_at_any_step_of_a_write_leaves_the_old_file_or_the_new";
    let profile = Profile::parse(&sample("profile-v1.json")).unwrap();
    let tuned: Tuned = serde_json::from_str(&sample("tuned-v1.json")).unwrap();
    let units = Measurement::read(&samples().join("units-v1.json")).unwrap();
    let write_all = |state: &Path| {
        store::save_profile(state, &profile).unwrap();
        store::save_tuned(state, &tuned).unwrap();
        cvmtune_files::stored::write(&state.join("units.json"), &units).unwrap();
    };
    if let Some(state) = std::env::var_os("VICTIMS_STATE") {
        return write_all(state.as_ref());
    }
    if !is_installed("strace") {
        return;
    }
    let names = ["profile.json", "tuned.json", "units.json"];
    let folder = tempfile::tempdir().unwrap();
    let state = folder.path();
    let read_all = || names.map(|name| fs::read_to_string(state.join(name)).unwrap());
    write_all(state);
    let new = read_all();
    let mut victim = Command::new(std::env::current_exe().unwrap());
    victim
        .args(["--exact", NAME, "--test-threads=1"])
        .env("VICTIMS_STATE", state);
    for step in STEPS_OF_A_WRITE {
        for nth in 1.. {
            names
                .iter()
                .for_each(|name| fs::write(state.join(name), "old").unwrap());
            if !killed_at(step, nth, &victim) {
                assert!(nth > names.len(), "{step}");
                break;
            }
            for (found, new) in read_all().iter().zip(&new) {
                assert!(found == "old" || found == new, "{step} {nth}: {found}");
            }
        }
        assert_eq!(read_all(), new);
        assert_eq!(fs::read_dir(state).unwrap().count(), names.len());
    }
}
