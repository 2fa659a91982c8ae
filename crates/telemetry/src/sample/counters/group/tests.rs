//! The real perf path, with the software clock in place of hardware events.

use std::fs::File;

use cvmtune_testkit::{PATIENCE, skip, wait_for};

use super::*;
use crate::sample::counters::spinner::Spinner;
use crate::sample::perf::online_cpus;

const CLOCK: Event = Event::CpuClockNs;
const PAUSE: Duration = Duration::from_millis(20);

/// What the leader and each sibling added, over all CPUs.
fn raw_counts(group: &mut Group) -> [u64; 2] {
    let cpus: Vec<_> = group
        .cpus
        .iter_mut()
        .map(|cpu| cpu.read().unwrap().counts)
        .collect();
    [0, 1].map(|at| cpus.iter().map(|counts| counts[at]).sum())
}

#[test]
fn a_cgroup_is_counted_only_in_its_bursts() {
    let Some(spinner) = Spinner::start("group-test") else {
        return skip(
            "a_cgroup_is_counted_only_in_its_bursts",
            "making a cgroup needs root",
        );
    };
    let root = Path::new("/");
    let (directory, cpus) = (
        File::open(&spinner.cgroup).unwrap(),
        online_cpus(root).unwrap(),
    );
    let mut group =
        Group::open(root, &[CLOCK, CLOCK], PerfTarget::Cgroup(&directory, &cpus)).unwrap();
    assert!(group.read(PAUSE).unwrap()[&CLOCK].is_err());
    wait_for("both events to count", PATIENCE, || {
        group.start().unwrap();
        std::thread::sleep(PAUSE);
        group.stop().unwrap();
        (!raw_counts(&mut group).contains(&0)).then_some(())
    });
    std::thread::sleep(PAUSE);
    assert_eq!(raw_counts(&mut group), [0, 0]);

    // With only the leader enabled, a sibling that `stop` had left enabled would count.
    let siblings_ns = wait_for("the leader to count", PATIENCE, || {
        (group.cpus.iter_mut()).for_each(|cpu| cpu.leader.enable().unwrap());
        std::thread::sleep(PAUSE);
        group.stop().unwrap();
        let [leader_ns, siblings_ns] = raw_counts(&mut group);
        (leader_ns > 0).then_some(siblings_ns)
    });
    assert_eq!(siblings_ns, 0);
}

#[test]
fn the_machines_pause_is_filled_in() {
    let root = Path::new("/");
    let cpus = online_cpus(root).unwrap();
    // Without a PMU the first event is refused, and the clock must lead in its place.
    let mut group = match Group::open(root, &[Event::Cycles, CLOCK], PerfTarget::Machine(&cpus)) {
        Ok(group) => group,
        Err(why) => {
            assert!(why.fix.is_some(), "{why:?}");
            return skip("the_machines_pause_is_filled_in", &why.cause);
        }
    };
    let second = Duration::from_secs(1);
    wait_for("a clock that fills every CPU's second", PATIENCE, || {
        group.start().unwrap();
        std::thread::sleep(PAUSE);
        group.stop().unwrap();
        std::thread::sleep(PAUSE);
        let counts = group.read(second).ok()?;
        assert_eq!(counts[&Event::Cycles].is_ok(), group.events().len() == 2);
        let busy_cpus = counts[&CLOCK].clone().ok()? / 1e9;
        (0.95..1.05)
            .contains(&(busy_cpus / cpus.len() as f64))
            .then_some(())
    });
}

#[test]
fn a_group_that_was_rotated_gives_way() {
    let synthetic = |running_ms| Totals {
        counts: Vec::new(),
        enabled: Duration::from_millis(950),
        running: Duration::from_millis(running_ms),
    };
    assert_eq!(
        synthetic(949).unshared_time(),
        Ok(Duration::from_millis(949))
    );
    assert_eq!(synthetic(475).unshared_time(), Err(crowded()));
    assert_eq!(synthetic(0).unshared_time(), Err(crowded()));
}
