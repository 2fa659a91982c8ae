//! The arithmetic, on synthetic counts. `make bench ONLY=overhead` checks it against real causes.

use super::*;

const COSTS: Costs = Costs {
    halt_ns: Some(20e3),
    fault_ns: Some(1e3),
    bounced_byte_ns: Some(0.1),
    dtlb_miss_ns: Some(30.0),
};

/// Ten seconds in which PostgreSQL has half of the machine's CPU time, and is busy for 20 s in all.
fn activity(change: impl FnOnce(&mut Usage)) -> Activity {
    let mut usage = Usage {
        seconds: 10.0,
        cpu_seconds: 10.0,
        user_seconds: 8.0,
        task_seconds: 40.0,
        seen_cpu_seconds: 10.0,
        minor_faults: 5e5,
        core_wait_seconds: 4.0,
        storage_wait_seconds: 3.0,
        most_storage_wait_seconds: 10.0,
        timeslices: 1e5,
        machine_busy_seconds: 20.0,
        machine_idle_seconds: 18.0,
        machine_steal_seconds: 2.0,
        machine_interrupts: 1e6,
        is_steal_reported: true,
    };
    change(&mut usage);
    Activity {
        usage,
        copied_bytes: Ok(4e9),
        dtlb_misses: Err(Unavailable::without_fix("no PMU")),
    }
}

fn percents(breakdown: &Breakdown) -> Vec<(&str, f64)> {
    let rounded = |it: &Share| (it.cause.as_str(), (it.share * 1e3).round() / 10.0);
    breakdown.shares.iter().map(rounded).collect()
}

#[test]
fn each_cause_has_its_share_or_a_reason_and_the_largest_is_first() {
    let found = activity(|_| {}).break_down(&COSTS, None, 1.0).unwrap();
    assert_eq!(
        percents(&found),
        [
            ("core_wait", 20.0),
            ("storage_wait", 15.0),
            ("wakeups", 10.0),
            ("steal", 5.0),
            ("page_faults", 2.5),
            ("bounce_copies", 1.0)
        ]
    );
    assert_eq!(found.shares.iter().filter(|it| it.is_measured).count(), 1);
    let screen = cvmtune_report::text::render(&report::document(&Ok(found)));
    assert!(
        screen.ends_with("No figure for address translation: no PMU."),
        "{screen}"
    );
}

#[test]
fn a_vcpu_that_is_never_idle_or_gets_no_interrupt_is_not_woken() {
    let seconds = |change: fn(&mut Usage)| activity(change).seconds_of(Cause::Wakeups, &COSTS);
    assert_eq!(seconds(|_| {}), Ok(2.0));
    assert_eq!(seconds(|it| it.machine_idle_seconds = 0.0), Ok(0.0));
    assert_eq!(seconds(|it| it.machine_interrupts = 5e4), Ok(1.0));
}

#[test]
fn a_sleep_while_nothing_waits_for_storage_is_no_wait_for_it() {
    let forking = activity(|it| it.most_storage_wait_seconds = 0.0);
    assert_eq!(forking.seconds_of(Cause::StorageWait, &COSTS), Ok(0.0));
}

#[test]
fn an_estimate_is_never_more_than_there_was_time_for() {
    let lone = activity(|it| it.task_seconds = 15.0);
    assert_eq!(lone.seconds_of(Cause::StorageWait, &COSTS), Ok(1.0));
    let disturbed_probe = Costs {
        bounced_byte_ns: Some(100.0),
        ..COSTS
    };
    assert_eq!(
        lone.seconds_of(Cause::BounceCopies, &disturbed_probe),
        Ok(3.0)
    );
}

#[test]
fn what_is_not_known_is_absent_and_never_zero() {
    let unseen = activity(|it| (it.seen_cpu_seconds, it.is_steal_reported) = (0.1, false));
    let found = unseen.break_down(&Costs::default(), None, 1.0).unwrap();
    assert_eq!(
        (found.shares.len(), found.absent.len()),
        (1, Cause::ALL.len() - 1)
    );
    assert!(
        activity(|it| *it = Usage::default())
            .break_down(&COSTS, None, 0.0)
            .is_err()
    );

    let brief = activity(|it| {
        (it.cpu_seconds, it.seen_cpu_seconds, it.core_wait_seconds) = (0.01, 1e-4, 2e-5)
    });
    assert_eq!(brief.seconds_of(Cause::CoreWait, &COSTS), Ok(2e-5));

    let half_seen = activity(|it| it.seen_cpu_seconds = 5.0);
    assert_eq!(half_seen.seconds_of(Cause::CoreWait, &COSTS), Ok(8.0));
    let found = half_seen.break_down(&COSTS, None, 1.0).unwrap();
    assert!(found.shares.iter().all(|it| !it.is_measured));
}

#[test]
fn a_baseline_prices_the_same_counts() {
    let plain = Costs {
        halt_ns: Some(5e3),
        bounced_byte_ns: Some(0.0),
        ..COSTS
    };
    let found = activity(|_| {})
        .break_down(&COSTS, Some(&plain), 1.0)
        .unwrap();
    let over = found
        .shares
        .iter()
        .map(|it| Some((it.over_baseline? * 1e3).round()));
    assert_eq!(
        Vec::from_iter(over),
        [None, None, Some(75.0), None, Some(0.0), Some(10.0)]
    );
}

#[test]
fn the_window_forgets_and_grows_for_a_quiet_server() {
    let mut recent = Recent::default();
    assert_eq!(recent.last(60.0, 10.0), None);
    (0..1000).for_each(|_| recent.add(activity(|_| {})));
    (0..6).for_each(|_| recent.add(activity(|it| it.core_wait_seconds = 0.0)));
    let last = |recent: &Recent, seconds| recent.last(seconds, 10.0).unwrap().usage;
    assert_eq!(
        (
            last(&recent, 60.0).seconds,
            last(&recent, 60.0).core_wait_seconds
        ),
        (60.0, 0.0)
    );
    assert_eq!(last(&recent, f64::MAX).seconds, 3600.0);

    let idle = Usage {
        seconds: 10.0,
        ..Usage::default()
    };
    (0..20).for_each(|_| recent.add(activity(|it| *it = idle)));
    assert_eq!(last(&recent, 60.0).seconds, 210.0);
}
