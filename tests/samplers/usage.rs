//! A family's usage, from a synthetic `/proc`.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use cvmtune_telemetry::sample::Family;
use cvmtune_testkit::fake_root;

const STAT: &str = "cpu  1 0 1 1 0 0 0 0 0 0\ncpu0 1\nintr 5 0 5\nprocs_blocked 3\n";

/// A process that has run for `seconds`, and waited for half as long. Its ended children ran for `inherited`.
fn process(root: &Path, [pid, parent]: [u32; 2], state: char, seconds: u64, inherited: u64) {
    let folder = root.join(format!("proc/{pid}"));
    fs::create_dir_all(&folder).unwrap();
    let [own, ended] = [seconds, inherited].map(|it| it * procfs::ticks_per_second());
    let rest = " 0".repeat(36);
    let stat = format!(
        "{pid} (a) b) {state} {parent} 0 0 0 0 0 {seconds} {inherited} 0 0 {own} 0 {ended}{rest}\n"
    );
    fs::write(folder.join("stat"), stat).unwrap();
    let ns = seconds * 1_000_000_000;
    fs::write(
        folder.join("schedstat"),
        format!("{ns} {} {seconds}\n", ns / 2),
    )
    .unwrap();
}

#[test]
fn children_count_once_whether_they_start_run_or_end() {
    let folder = fake_root(&[("proc/stat", STAT)]);
    let (root, head) = (folder.path(), 5_000_000);
    process(root, [head, 1], 'S', 1, 0);
    process(root, [head + 1, head], 'S', 100, 0);
    process(root, [head + 9, 1], 'D', 7, 0);
    let (mut family, mut now) = (Family::of(root, head), Instant::now());
    let mut before = family.read(now).unwrap();
    let mut added = || {
        now += Duration::from_secs(10);
        let total = family.read(now).unwrap();
        let it = total.since(std::mem::replace(&mut before, total));
        assert!(!it.is_steal_reported && it.minor_faults == it.cpu_seconds);
        [
            it.cpu_seconds,
            it.seen_cpu_seconds,
            it.core_wait_seconds,
            it.storage_wait_seconds,
        ]
        .map(f64::round)
    };

    process(root, [head + 1, head], 'D', 104, 0);
    process(root, [head + 2, head + 1], 'R', 2, 0);
    process(root, [head + 9, 1], 'D', 17, 0);
    assert_eq!(added(), [6.0, 6.0, 3.0, 10.0]);
    // The child has gone, and its parent was read before it was reaped.
    fs::remove_dir_all(root.join(format!("proc/{}", head + 1))).unwrap();
    assert_eq!(added(), [0.0; 4]);
    process(root, [head, 1], 'S', 1, 105);
    assert_eq!(added(), [1.0, 0.0, 0.0, 0.0]);

    fs::remove_dir_all(root.join(format!("proc/{head}"))).unwrap();
    assert!(family.read(now).unwrap_err().cause.contains("has ended"));
}

#[test]
fn looks_count_the_familys_own_sleepers_and_not_a_neighbours() {
    for (children, blocked) in [(9, 1), (99, 0), (99, 2)] {
        let folder = fake_root(&[("proc/stat", STAT)]);
        let (root, head) = (folder.path(), 5_000_000);
        process(root, [head, 1], 'S', 1, 0);
        (1..=children).for_each(|child| process(root, [head + child, head], 'S', 1, 0));
        let mut family = Family::of(root, head);
        let now = Instant::now();
        let before = family.read(now).unwrap();
        (1..=blocked).for_each(|child| process(root, [head + child, head], 'D', 1, 0));
        let looks = (1..=12).map(|second| family.look(now + Duration::from_secs(second)));
        let added = looks.last().unwrap().unwrap().since(before);
        assert_eq!(
            (added.storage_wait_seconds.round(), added.seconds),
            (f64::from(12 * blocked), 0.0)
        );
    }
}

#[test]
fn a_family_that_was_followed_before_its_birth_counts_from_nothing() {
    let folder = fake_root(&[("proc/stat", STAT)]);
    let (root, head) = (folder.path(), 5_000_000);
    let (family, first) = Family::unborn(root);
    process(root, [head, 1], 'R', 4, 0);
    let total = family.headed_by(head).read(Instant::now()).unwrap();
    let added = total.since(first.unwrap());
    assert_eq!(
        [
            added.cpu_seconds,
            added.core_wait_seconds,
            added.machine_interrupts
        ],
        [4.0, 2.0, 0.0]
    );
}
