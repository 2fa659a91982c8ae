//! The advice, when a daemon knows where the time has lately gone.

use super::*;
use crate::overhead::{Breakdown, Cause, Share};

fn overhead(wakeups: f64, page_faults: f64) -> Breakdown {
    let share = |(cause, share)| Share {
        cause,
        share,
        is_measured: false,
        over_baseline: None,
    };
    Breakdown {
        seconds: 900.0,
        busy_seconds: 900.0,
        shares: [(Cause::Wakeups, wakeups), (Cause::PageFaults, page_faults)]
            .map(share)
            .into(),
        absent: Vec::new(),
    }
}

/// The shares of wake-ups and of faults, one after another.
fn after(shares: &[(f64, f64)]) -> Facts {
    let mut recent = RecentPast::default();
    for &(wakeups, page_faults) in shares {
        recent.take_overhead(overhead(wakeups, page_faults));
    }
    changed(|it| {
        it.kernel.unaccepted_bytes = None;
        it.huge_page_saving_ns = Some(cvmtune_probe::Interval {
            low: -1.0,
            high: 5.0,
        });
        it.take_recent_past(recent);
    })
}

#[test]
fn the_largest_share_ranks_first_and_an_item_without_one_is_not_advised() {
    assert_eq!(
        open_items(&after(&[(0.2, 0.05)])),
        "halt_polling huge_pages allocator"
    );
    assert_eq!(
        open_items(&after(&[(0.05, 0.2)])),
        "huge_pages allocator halt_polling"
    );
    assert_eq!(open_items(&after(&[(0.001, 0.001)])), "");
    let gain = judge(Item::HaltPolling, &after(&[(0.2, 0.0)]))
        .change
        .unwrap()
        .gain;
    assert_eq!(gain.speedup, Some(1.25));
}

#[test]
fn a_share_that_hovers_about_the_threshold_changes_nothing() {
    assert_eq!(open_items(&after(&[(0.029, 0.0)])), "");
    assert_eq!(
        open_items(&after(&[(0.031, 0.0), (0.029, 0.0), (0.015, 0.0)])),
        "halt_polling"
    );
    assert_eq!(
        open_items(&after(&[(0.031, 0.0), (0.005, 0.0), (0.029, 0.0)])),
        ""
    );
}

#[test]
fn old_spills_and_reads_are_no_reason_for_more_memory() {
    let with_earlier = |change: fn(&mut Statistics)| {
        let mut facts = aws_snp();
        let mut earlier = server(&mut facts).statistics;
        change(&mut earlier);
        facts.take_recent_past(RecentPast {
            statistics: Some(earlier),
            ..RecentPast::default()
        });
        [Item::SharedBuffers, Item::WorkMem].map(|item| judge(item, &facts).state)
    };
    assert_eq!(
        with_earlier(|it| it.active_seconds -= 600.0),
        [AdviceState::Right; 2]
    );
    // The statistics were reset since, so their totals are recent.
    assert_eq!(
        with_earlier(|it| it.temp_files *= 2.0),
        [AdviceState::Open; 2]
    );
}

#[test]
fn no_restart_is_advised_for_reads_that_take_next_to_no_time() {
    for (read_bytes, state) in [(1e12, AdviceState::Open), (1.5e11, AdviceState::NoGain)] {
        let mut facts = aws_snp();
        server(&mut facts).statistics.read_bytes = read_bytes;
        facts.recent.take_overhead(overhead(0.0, 0.0));
        assert_eq!(judge(Item::SharedBuffers, &facts).state, state);
    }
}

#[test]
fn no_restart_is_advised_for_io_workers_while_wakeups_take_next_to_no_time() {
    for (wakeups, state) in [(0.1, AdviceState::Open), (0.001, AdviceState::NoGain)] {
        let mut facts = aws_snp();
        server(&mut facts).io_method = Some("worker".into());
        facts.recent.take_overhead(overhead(wakeups, 0.0));
        assert_eq!(judge(Item::IoMethod, &facts).state, state);
    }
}
