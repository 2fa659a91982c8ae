//! The writer and the reader against real files.
#![cfg(test)]

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use cvmtune_segment::{Contents, LIVE_WITHIN, Snapshot, WriteError, Writer, read};
use rustix::fs::{CWD, Mode, mkfifoat};
use tempfile::TempDir;

const SAMPLE: &[u8] = include_bytes!("../samples/v1.segment");

fn contents() -> Contents {
    Snapshot::decode(SAMPLE).unwrap().contents
}

fn place() -> (TempDir, PathBuf) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("parameters");
    (directory, path)
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().mode() & 0o7777
}

fn resize(path: &Path, bytes: u64) {
    let file = File::options().write(true).open(path).unwrap();
    file.set_len(bytes).unwrap();
}

fn vacate(path: &Path) -> &Path {
    fs::remove_file(path).unwrap();
    path
}

/// A part of the reader's reason, and the damage that causes it.
type Damage = (&'static str, fn(&Path));
const DAMAGE: [Damage; 9] = [
    ("cut short", |path| resize(path, 50)),
    ("over the limit", |path| resize(path, 1 << 32)),
    ("checksum", |path| resize(path, 900)),
    ("does not exist", |path| fs::remove_file(path).unwrap()),
    ("not a cvmtune", |path| fs::write(path, [7; 136]).unwrap()),
    ("a directory", |path| fs::create_dir(vacate(path)).unwrap()),
    ("link", |path| symlink("elsewhere", vacate(path)).unwrap()),
    ("a FIFO", |path| {
        mkfifoat(CWD, vacate(path), Mode::RUSR | Mode::WUSR).unwrap();
    }),
    ("mode 0664", |path| {
        fs::set_permissions(path, Permissions::from_mode(0o664)).unwrap();
    }),
];

#[test]
fn what_is_published_is_read_by_anyone_whatever_the_umask() {
    rustix::process::umask(Mode::from_raw_mode(0o077));
    let (directory, _) = place();
    let path = directory.path().join("a/b/parameters.v1");
    let mut writer = Writer::lock(&path).unwrap();
    writer.publish(&contents()).unwrap();
    let inode = path.metadata().unwrap().ino();
    writer.publish(&contents()).unwrap();

    let snapshot = read(&path).unwrap();
    assert_eq!((snapshot.contents, snapshot.sequence), (contents(), 2));
    assert!(snapshot.heartbeat_age() < LIVE_WITHIN);
    assert_eq!(path.metadata().unwrap().ino(), inode);
    let modes = ["a", "a/b", "a/b/parameters.v1", "a/b/parameters.v1.lock"]
        .map(|name| mode(&directory.path().join(name)));
    assert_eq!(modes, [0o755, 0o755, 0o644, 0o600]);
}

#[test]
fn damage_is_named_and_then_fixed_by_a_running_or_a_new_daemon() {
    for restart in [false, true] {
        for (reason, damage) in DAMAGE {
            let (_directory, path) = place();
            let mut writer = Writer::lock(&path).unwrap();
            writer.publish(&contents()).unwrap();
            damage(&path);
            let refusal = read(&path).unwrap_err().to_string();
            assert!(refusal.contains(reason), "{reason}: {refusal}");
            if restart {
                drop(writer);
                writer = Writer::lock(&path).unwrap();
            }
            writer.publish(&contents()).unwrap();
            assert_eq!(read(&path).unwrap().contents, contents(), "{reason}");
        }
    }
}

#[test]
fn a_second_daemon_is_refused_even_after_damage_to_the_lock() {
    let (_directory, path) = place();
    let mut writer = Writer::lock(&path).unwrap();
    for (reason, damage) in DAMAGE {
        damage(&path.with_added_extension("lock"));
        writer.publish(&contents()).unwrap();
        let refusal = Writer::lock(&path).unwrap_err().to_string();
        let holder = format!("(pid {})", std::process::id());
        assert!(refusal.contains(&holder), "{reason}: {refusal}");
    }
}

#[test]
fn a_daemon_that_lost_its_lock_writes_nothing_until_it_is_free() {
    let (directory, path) = place();
    let mut first = Writer::lock(&path).unwrap();
    fs::remove_dir_all(directory.path()).unwrap();
    let second = Writer::lock(&path).unwrap();
    let refusal = first.publish(&contents());
    assert!(matches!(refusal, Err(WriteError::Locked { .. })));
    assert!(!path.exists());

    drop(second);
    fs::remove_dir_all(directory.path()).unwrap();
    first.publish(&contents()).unwrap();
    assert_eq!(read(&path).unwrap().contents, contents());
}

#[test]
fn an_earlier_segment_stays_until_the_first_publish() {
    let (_directory, path) = place();
    fs::write(&path, SAMPLE).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
    let mut writer = Writer::lock(&path).unwrap();
    assert_eq!(fs::read(&path).unwrap(), SAMPLE);
    assert!(read(&path).unwrap().heartbeat_age() >= LIVE_WITHIN);
    writer.publish(&contents()).unwrap();
    assert_eq!(read(&path).unwrap().sequence, 43);
}

#[test]
fn a_mistyped_path_loses_nothing() {
    for name in ["parameters", "parameters.lock"] {
        let (directory, path) = place();
        let precious = directory.path().join(name);
        fs::write(&precious, "someone's data").unwrap();
        for _ in 0..2 {
            let refusal = Writer::lock(&path).unwrap_err();
            assert!(matches!(refusal, WriteError::Foreign { path, .. } if path == precious));
        }
        assert_eq!(fs::read(&precious).unwrap(), b"someone's data");
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    }
}

#[test]
fn a_directory_is_not_a_segment() {
    let (_directory, path) = place();
    let refusal = Writer::lock(&path.join(""));
    assert!(matches!(refusal, Err(WriteError::NoFileName(_))));
    fs::create_dir(&path).unwrap();
    let refusal = Writer::lock(&path);
    assert!(matches!(refusal, Err(WriteError::Foreign { .. })));
}

#[test]
fn a_bad_value_is_not_published() {
    let (_directory, path) = place();
    let mut writer = Writer::lock(&path).unwrap();
    writer.publish(&contents()).unwrap();
    let mut bad = contents();
    bad.parameters.eta_dm.value = f64::NAN;
    assert!(matches!(writer.publish(&bad), Err(WriteError::Value(_))));
    assert_eq!(read(&path).unwrap().contents, contents());
}
